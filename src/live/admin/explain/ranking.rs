//! The nodes as they would rank if a pod were placed anew, and what puts each behind the first.

use std::fmt::Write;

use anyhow::Result;

use super::Explainer;
use crate::cluster::{NodeId, PodId, PodSpec, Template};
use crate::decide::locality::{self, LocalityCost};
use crate::decide::place::{Candidate, Concern, SchedulingRequest, Settings};
use crate::decide::rebalance::fit::{Fit, anti_affinity};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::scorer::Scorer;
use crate::live::admin::format::percent;

const NODES_SHOWN: usize = 10;

struct Row {
    candidate: Candidate,
    /// In points of CPU use: the load, the model's correction, the peers and the replicas.
    costs: [f32; 4],
}

impl Explainer {
    pub(super) fn ranking(&mut self, spec: &PodSpec, id: Option<PodId>) -> Result<()> {
        let home = id.map(|id| self.cluster.pod(id).node());
        let nodes = self.open_nodes(&spec.template, id);
        self.cluster.remove_pod(&spec.uid, self.gate.now);
        let Some(rows) = self.rank(&spec.template, &nodes) else {
            return Ok(writeln!(
                self.text,
                "\nNo node with fresh metrics can take it, so trimtab has no opinion."
            )?);
        };
        writeln!(
            self.text,
            "\nIf it were placed now, on one of {} nodes that can take it. \
             The last four columns say what puts a node\n\
             behind the first, in points of CPU use.\n\n\
             node\tscore\tCPU\tmemory\tload\tmodel\tpeers\treplicas",
            rows.len()
        )?;
        for (rank, row) in rows.iter().enumerate() {
            let is_home = Some(row.candidate.node) == home;
            if rank < NODES_SHOWN || is_home {
                self.row(row, &rows[0], is_home)?;
            }
        }
        Ok(())
    }

    /// The pod's own node, and the nodes that the scheduler would find feasible for it.
    fn open_nodes(&self, template: &Template, id: Option<PodId>) -> Vec<NodeId> {
        let (cluster, running) = (&self.cluster, id.map(|id| self.cluster.pod(id)));
        let fit = running.and_then(|pod| {
            let anti_affinity: Vec<_> = anti_affinity(cluster).collect();
            Fit::new(cluster, pod, Strategy::Evict, &anti_affinity).ok()
        });
        let open = cluster.nodes().filter(|&(id, node)| match &fit {
            _ if running.is_some_and(|pod| pod.node() == id) => true,
            Some(fit) => matches!(
                fit.check(id),
                Ok(()) | Err(Refusal::Spot | Refusal::Platform | Refusal::NodeFailing)
            ),
            None => {
                node.spec().schedulable
                    && (node.requested() + template.requests).fits_in(node.spec().allocatable)
                    && template.rules.selects(node.spec())
                    && template.rules.may_run_despite_taints(node.spec())
            }
        });
        open.map(|(id, _)| id).collect()
    }

    /// Best first. `None` if no node has fresh metrics.
    fn rank(&self, pod: &Template, nodes: &[NodeId]) -> Option<Vec<Row>> {
        let (cluster, now) = (&self.cluster, self.gate.now);
        // Every node is valued, since the pod's own is shown wherever it ranks.
        let settings = &Settings {
            shortlist: 0,
            ..self.diagnostics.setup.placement.clone()
        };
        let request = SchedulingRequest {
            cluster,
            settings,
            pod,
            nodes,
            now,
        };
        let mut scorer = self.diagnostics.models.for_explain.lock();
        let ranking = request.rank(&mut scorer)?;
        let analytic = request.rank(&mut Scorer::analytic())?;
        let averages = request.averages()?;

        let load = &ranking.expected.profile;
        let full_load = locality::cost_of_full_load(load, &averages);
        let peers = cluster.peers(pod);
        let locality_cost = LocalityCost::new(
            cluster,
            pod,
            &peers,
            (load, &averages),
            &scorer.weights(),
            settings,
        );
        let row = |(learned, plain): (&Candidate, &Candidate)| {
            let (all, peers) = (
                locality_cost.cost(learned.node),
                locality_cost.peer_distance_cost(learned.node),
            );
            let costs = [-plain.q - all, plain.q - learned.q, peers, all - peers];
            Row {
                candidate: *learned,
                costs: costs.map(|cost| 100.0 * cost / full_load),
            }
        };
        let both = ranking.candidates.iter().zip(&analytic.candidates);
        let mut rows: Vec<_> = both.map(row).collect();
        rows.sort_by(|Row { candidate: a, .. }, Row { candidate: b, .. }| {
            b.score.cmp(&a.score).then(b.q.total_cmp(&a.q))
        });
        Some(rows)
    }

    fn row(&mut self, row: &Row, first: &Row, is_home: bool) -> Result<()> {
        let candidate = &row.candidate;
        let name = &self.cluster.node(candidate.node).spec().name;
        let (cpu, memory) = (percent(candidate.cpu), percent(candidate.memory));
        write!(self.text, "{name}\t{}\t{cpu}\t{memory}", candidate.score)?;
        for (cost, first) in row.costs.into_iter().zip(first.costs) {
            write!(self.text, "\t{:+.1}", cost - first)?;
        }
        let notes = [
            is_home.then_some("here now"),
            (!candidate.measured).then_some("no metrics"),
            candidate.overloaded.then_some("past a ceiling"),
            (candidate.uncertainty > 0.0).then_some("has pods of unknown use"),
            match candidate.concern {
                Some(Concern::Failing) => Some("pods fail to start"),
                Some(Concern::OtherSystem) => Some("another OS"),
                Some(Concern::OtherArchitecture) => Some("another architecture"),
                None => (!candidate.preferred).then_some("less preferred"),
            },
        ];
        let notes: Vec<_> = notes.into_iter().flatten().collect();
        Ok(writeln!(self.text, "\t{}", notes.join(", "))?)
    }
}
