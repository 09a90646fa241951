//! Narrows the candidate nodes for a moved pod's replacement. It never leaves the pod without a node.

use super::fit;
use super::soft_constraints::SoftConstraints;
use crate::cluster::{NodeId, PodSpec};
use crate::decide::place::SchedulingRequest;
use crate::decide::value::NodeState;

/// For each offered node, whether the replacement may go there.
///
/// That is the target, if it is offered and still has room; else the nodes other than the source that
/// the pod's soft constraints score no lower; else any. Spot nodes that are new to the workload, and then
/// nodes where it may not start, come last.
pub fn narrow(
    request: &SchedulingRequest,
    pod: &PodSpec,
    source: Option<NodeId>,
    target: Option<NodeId>,
) -> Vec<bool> {
    let cluster = request.cluster;
    let expected = cluster.expected_use(request.pod).profile;
    let mean = request.mean_utilization();
    let has_room = |id: NodeId| {
        let node = cluster.node(id);
        let state = NodeState::among(cluster, node, mean, request.now).with(&expected);
        request.settings.on(node).overload(&state).is_none()
    };
    let soft_constraints = SoftConstraints::new(cluster, pod);
    let failing = cluster.failing_nodes(request.pod, request.now);
    let home = source.or(target).map(|id| cluster.node(id).platform());
    let runs_on = |id| home.is_none_or(|home| cluster.runs_on(request.pod, home, cluster.node(id)));
    let may_start = |id| !failing.contains_key(&id) && runs_on(id);
    // The source may be gone by now, and the target then tells what the plan allowed.
    let mut planned = source.iter().chain(&target);
    let accepts_spot =
        planned.any(|&id| cluster.node(id).is_spot()) || fit::runs_on_spot(cluster, request.pod);
    let is_as_durable = |id| accepts_spot || !cluster.node(id).is_spot();
    let acceptable = |id: NodeId| {
        let node = cluster.node(id).spec();
        !node.is_leaving()
            && may_start(id)
            && is_as_durable(id)
            && source.is_none_or(|source| {
                id != source && soft_constraints.at_least(node, cluster.node(source).spec())
            })
    };
    let choices: [&dyn Fn(NodeId) -> bool; 6] = [
        &|id| {
            Some(id) == target
                && may_start(id)
                && has_room(id)
                && !cluster.node(id).spec().is_leaving()
        },
        &|id| acceptable(id) && has_room(id),
        &acceptable,
        &|id| may_start(id) && is_as_durable(id),
        &may_start,
        &runs_on,
    ];
    choices
        .into_iter()
        .map(|choice| {
            request
                .nodes
                .iter()
                .map(|&id| choice(id))
                .collect::<Vec<_>>()
        })
        .find(|mask| mask.contains(&true))
        .unwrap_or_else(|| vec![true; request.nodes.len()])
}
