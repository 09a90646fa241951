//! The controller's initial state: nodes, pod templates and rebalancer settings.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::{
    Cluster, Flow, NodeId, NodeSpec, ObjectName, Peer, RolloutStatus, RoundTrip, Template,
    Timestamp, WorkloadKey,
};
use crate::decide::place;
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::history::MoveHistory;
use crate::decide::rebalance::settings::{Allow, Limits, Settings};
use crate::sim::network::Network;
use crate::sim::replay::Window;
use crate::sim::world::{World, resources};

/// Nodes and pods are in the world's order. No pod runs yet.
pub struct InitialState {
    pub cluster: Cluster,
    pub nodes: Vec<NodeId>,
    pub pods: Vec<Arc<Template>>,
    pub placement: place::Settings,
    pub gate: Gate,
}

impl InitialState {
    /// Every pod is a settled Deployment of one replica, which may move by Surge.
    pub fn synthetic(world: &World) -> Self {
        let mut cluster = Cluster::default();
        let nodes = add_nodes(&mut cluster, world);
        let pods = add_workloads(&mut cluster, world);
        connect(&mut cluster, &nodes, &world.network);
        let shipped = place::Settings::default();
        Self {
            cluster,
            nodes,
            pods,
            placement: place::Settings {
                objective: world.scenario.objective,
                shortlist: world.scenario.shortlist.unwrap_or(shipped.shortlist),
                ..shipped
            },
            gate: open_gate(world.scenario.moves_per_step),
        }
    }

    /// Takes nodes and pods from the recording, and settings from the user's config.
    pub fn recorded(window: &Window) -> Self {
        let (cluster, nodes) = window.empty_cluster();
        let pods = window
            .pod_histories
            .iter()
            .map(|history| history.template.clone());
        Self {
            cluster,
            nodes,
            pods: pods.collect(),
            placement: window.recording.config.placement.clone(),
            gate: window.gate(),
        }
    }
}

fn pod_name(pod: usize) -> ObjectName {
    ObjectName::new("default", &format!("pod-{pod}"))
}

fn add_nodes(cluster: &mut Cluster, world: &World) -> Vec<NodeId> {
    let add = |(index, (&allocatable, &speed))| {
        cluster.apply_node(NodeSpec {
            speed,
            ..NodeSpec::new(format!("node-{index}"), resources(allocatable))
        })
    };
    let nodes = world.nodes.iter().zip(&world.speeds);
    nodes.enumerate().map(add).collect()
}

fn add_workloads(cluster: &mut Cluster, world: &World) -> Vec<Arc<Template>> {
    let templates = world.pods.iter().enumerate().map(|(index, pod)| {
        let workload = WorkloadKey {
            kind: "Deployment".into(),
            name: pod_name(index),
        };
        let rollout = RolloutStatus {
            settled: true,
            pinned: false,
            may_overlap: true,
            ..RolloutStatus::default()
        };
        cluster.catalog.rollouts.insert(workload.clone(), rollout);
        let mut template = Template::new(workload, pod.request);
        template.mobility.tier = pod.tier;
        Arc::new(template)
    });
    templates.collect()
}

fn connect(cluster: &mut Cluster, nodes: &[NodeId], network: &Network) {
    let flows = network.links.iter().map(|link| Flow {
        from: pod_name(link.pods[0]),
        to: Peer {
            name: pod_name(link.pods[1]),
            traffic: link.traffic,
        },
    });
    cluster.set_flows(flows.collect());
    let rows = nodes.iter().zip(&network.round_trips);
    let round_trips = rows.flat_map(|(&from, row)| {
        let cells = nodes.iter().zip(row);
        cells.map(move |(&to, &millis)| RoundTrip { from, to, millis })
    });
    cluster.set_round_trips(round_trips.collect());
}

/// Uses the default settings, except that one sample is enough to trigger a move and only the moves
/// per round are capped.
fn open_gate(moves: usize) -> Gate {
    let settings = Settings {
        sustain: Duration::ZERO,
        limits: Limits {
            in_flight: moves,
            in_flight_per_node: moves,
            in_flight_per_namespace: moves,
            per_hour: usize::MAX,
            ..Limits::default()
        },
        allow: Allow {
            surge: true,
            ..Allow::default()
        },
        ..Settings::default()
    };
    Gate {
        settings,
        history: MoveHistory::default(),
        in_flight: Vec::new(),
        steerable: [Default::default()].into(),
        closed: None,
        tripped: Default::default(),
        held_back: Default::default(),
        now: Timestamp::default(),
    }
}
