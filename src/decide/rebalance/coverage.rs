//! How much of a cluster can move under the rules, and which opt-in would add the most.
//!
//! The gate itself is asked with each opt-in turned on, so no rule is stated twice.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use serde::Serialize;

use super::gate::Gate;
use super::refusal::Refusal;
use super::settings::Allow;
use crate::cluster::{Cluster, Pod, PodId, WorkloadKey};

/// A key under `rebalancer.allow`. Of two that free the same pods, the narrower comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OptIn {
    SafeToEvict,
    EmptyDir,
    LocalStorage,
    InlineCsiDrivers,
    Surge,
    Jobs,
    StatefulSets,
    OtherOwners,
    RecreateIn,
}

impl OptIn {
    const ALL: [Self; 9] = [
        Self::SafeToEvict,
        Self::EmptyDir,
        Self::LocalStorage,
        Self::InlineCsiDrivers,
        Self::Surge,
        Self::Jobs,
        Self::StatefulSets,
        Self::OtherOwners,
        Self::RecreateIn,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::SafeToEvict => "rebalancer.allow.safeToEvict",
            Self::EmptyDir => "rebalancer.allow.emptyDir",
            Self::LocalStorage => "rebalancer.allow.localStorage",
            Self::InlineCsiDrivers => "rebalancer.allow.inlineCsiDrivers",
            Self::Surge => "rebalancer.allow.surge",
            Self::Jobs => "rebalancer.allow.jobs",
            Self::StatefulSets => "rebalancer.allow.statefulSets",
            Self::OtherOwners => "rebalancer.allow.otherOwners",
            Self::RecreateIn => "rebalancer.allow.recreateIn",
        }
    }

    /// Turns it on or off, as far as it concerns this pod.
    fn set(self, allow: &mut Allow, from: &Allow, pod: &Pod, on: bool) {
        let pod = pod.spec();
        match self {
            Self::SafeToEvict => allow.safe_to_evict = on || from.safe_to_evict,
            Self::EmptyDir => allow.empty_dir = on || from.empty_dir,
            Self::LocalStorage => allow.local_storage = on || from.local_storage,
            Self::Surge => allow.surge = on || from.surge,
            Self::Jobs => allow.jobs = on || from.jobs,
            Self::StatefulSets => allow.stateful_sets = on || from.stateful_sets,
            Self::OtherOwners => allow.other_owners = on || from.other_owners,
            Self::InlineCsiDrivers if on => {
                (allow.inline_csi_drivers).clone_from(&pod.template.mobility.inline_csi_drivers);
            }
            Self::InlineCsiDrivers => allow
                .inline_csi_drivers
                .clone_from(&from.inline_csi_drivers),
            Self::RecreateIn if on => allow.recreate_in = vec![pod.name.namespace().into()],
            Self::RecreateIn => allow.recreate_in.clone_from(&from.recreate_in),
        }
    }
}

impl Serialize for OptIn {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.key())
    }
}

/// Why a pod cannot move, and what would change that.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Obstacle {
    #[serde(rename = "reason")]
    pub refusal: Refusal,
    /// Together these would let it move. There are none if no opt-in can.
    pub needs: Vec<OptIn>,
}

impl Obstacle {
    /// What to change, for a person.
    pub fn remedy(&self) -> Option<String> {
        if !self.needs.is_empty() {
            let keys: Vec<_> = self.needs.iter().map(|it| it.key()).collect();
            return Some(keys.join(" and "));
        }
        let remedy = match self.refusal {
            Refusal::BarePod => {
                "trimtab.dev/migrate: \"true\" on the pod and rebalancer.allow.recreateIn"
            }
            Refusal::NotSelected => {
                "a change to rebalancer.excludedNamespaces, or to a namespaceSelector or podSelector"
            }
            Refusal::NotSteerable => {
                "new pods under a scheduler of rebalancer.schedulerNames that calls trimtab"
            }
            Refusal::DisruptionBudget => "one PodDisruptionBudget, which allows a disruption",
            _ => return None,
        };
        Some(remedy.into())
    }
}

/// Asks a gate what opt-ins would change.
pub struct WhatIf<'a> {
    cluster: &'a Cluster,
    allowed: &'a Allow,
    gate: Gate,
}

impl<'a> WhatIf<'a> {
    pub fn new(cluster: &'a Cluster, gate: &'a Gate) -> Self {
        Self {
            cluster,
            allowed: &gate.settings.allow,
            gate: Gate::new(gate.settings.clone(), gate.steerable.clone(), gate.now),
        }
    }

    fn refusal_with(&mut self, pod: &Pod, opt_ins: &[OptIn]) -> Option<Refusal> {
        for opt_in in OptIn::ALL {
            let on = opt_ins.contains(&opt_in);
            opt_in.set(&mut self.gate.settings.allow, self.allowed, pod, on);
        }
        self.gate.could_move(self.cluster, pod).err()
    }

    /// `None` if the pod can move.
    pub fn obstacle(&mut self, pod: &Pod) -> Option<Obstacle> {
        let refusal = self.refusal_with(pod, &[])?;
        let mut needs = OptIn::ALL.to_vec();
        // Its scheduler is a matter apart from the opt-ins, so they are named all the same.
        let at_best = self.refusal_with(pod, &needs);
        if let Some(refusal) = at_best.filter(|&it| it != Refusal::NotSteerable) {
            let needs = Vec::new();
            return Some(Obstacle { refusal, needs });
        }
        for opt_in in OptIn::ALL.into_iter().rev() {
            let mut fewer = needs.clone();
            fewer.retain(|&other| other != opt_in);
            if self.refusal_with(pod, &fewer) == at_best {
                needs = fewer;
            }
        }
        Some(Obstacle { refusal, needs })
    }
}

/// Some pods, and the CPU that they use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amount {
    pub pods: usize,
    pub cores: f32,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.pods += other.pods;
        self.cores += other.cores;
    }
}

/// The pods of one workload that cannot move.
#[derive(Clone, Debug, Serialize)]
pub struct FixedWorkload {
    #[serde(serialize_with = "as_text")]
    pub workload: WorkloadKey,
    #[serde(flatten)]
    pub amount: Amount,
    /// That of the first such pod.
    #[serde(flatten)]
    pub obstacle: Obstacle,
}

fn as_text<S: serde::Serializer>(workload: &WorkloadKey, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(workload)
}

/// System pods are left out, since nothing would make them move.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Coverage {
    pub total: Amount,
    pub movable: Amount,
    /// The one that uses most CPU comes first.
    pub fixed: Vec<FixedWorkload>,
    /// What each opt-in would add by itself.
    pub unlocks: BTreeMap<OptIn, Amount>,
}

impl Coverage {
    pub fn of(cluster: &Cluster, gate: &Gate, cores: impl Fn(PodId) -> f32) -> Self {
        let (mut coverage, mut what_if) = (Self::default(), WhatIf::new(cluster, gate));
        let mut judged: Vec<_> = gate.mobility(cluster).collect();
        judged.retain(|&(_, verdict)| verdict != Err(Refusal::SystemPod));
        let alike = |a: &(PodId, _), b: &(PodId, _)| {
            a.1 == b.1 && cluster.pod(a.0).shares_template_with(cluster.pod(b.0))
        };
        for replicas in judged.chunk_by(alike) {
            let (pod, verdict) = (cluster.pod(replicas[0].0), replicas[0].1);
            let amount = Amount {
                pods: replicas.len(),
                cores: replicas.iter().map(|&(id, _)| cores(id)).sum(),
            };
            coverage.total += amount;
            let Some(obstacle) = verdict.err().and_then(|_| what_if.obstacle(pod)) else {
                coverage.movable += amount;
                continue;
            };
            for opt_in in OptIn::ALL.into_iter().filter(|_| obstacle.needs.len() == 1) {
                if what_if.refusal_with(pod, &[opt_in]).is_none() {
                    *coverage.unlocks.entry(opt_in).or_default() += amount;
                }
            }
            let workload = pod.spec().template.workload.clone();
            match coverage.fixed.last_mut() {
                Some(last) if last.workload == workload => last.amount += amount,
                _ => coverage.fixed.push(FixedWorkload {
                    workload,
                    amount,
                    obstacle,
                }),
            }
        }
        (coverage.fixed).sort_by(|a, b| b.amount.cores.total_cmp(&a.amount.cores));
        coverage
    }

    /// The opt-in that adds the most CPU.
    pub fn best_unlock(&self) -> Option<(OptIn, Amount)> {
        let unlocks = self
            .unlocks
            .iter()
            .rev()
            .map(|(&key, &amount)| (key, amount));
        unlocks.max_by(|(_, a), (_, b)| a.cores.total_cmp(&b.cores).then(a.pods.cmp(&b.pods)))
    }

    /// A workload's share and obstacle, for a list. Its name may hold anything, so it stays on one line.
    pub fn describe(&self, fixed: &FixedWorkload) -> String {
        let name = fixed.workload.to_string().replace(char::is_control, " ");
        let why = (fixed.obstacle.remedy())
            .map_or(fixed.obstacle.refusal.name(), |it| format!("needs {it}"));
        format!(
            "{name} ({:.0}% of the CPU use, {why})",
            self.cpu_percent(fixed.amount)
        )
    }

    /// The part of all the CPU use, in percent.
    pub fn cpu_percent(&self, part: Amount) -> f32 {
        100.0 * part.cores / self.total.cores.max(f32::MIN_POSITIVE)
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (movable, total) = (self.movable.pods, self.total.pods);
        if total == 0 {
            return f.write_str("There are no pods but system pods.");
        }
        write!(
            f,
            "{movable} of {total} pods ({:.0}%) can move, with {:.0}% of the CPU use, system pods aside.",
            100.0 * movable as f32 / total as f32,
            self.cpu_percent(self.movable)
        )?;
        self.best_unlock().map_or(Ok(()), |(opt_in, amount)| {
            write!(
                f,
                " {} would add the most: {} of the pods and {:.0}% of the CPU use.",
                opt_in.key(),
                amount.pods,
                self.cpu_percent(amount)
            )
        })
    }
}
