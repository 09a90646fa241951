//! Narrows the candidate nodes for a moved pod's replacement. It never leaves the pod without a node.

use super::soft_constraints::SoftConstraints;
use crate::cluster::{NodeId, PodSpec};
use crate::decide::place::SchedulingRequest;
use crate::decide::value::NodeState;

/// For each offered node, whether the replacement may go there.
///
/// That is the target, if it is offered and still has room; else the nodes other than the source that
/// the pod's soft constraints score no lower; else any. Nodes where it may not start come last.
pub fn narrow(
    request: &SchedulingRequest,
    pod: &PodSpec,
    source: Option<NodeId>,
    target: Option<NodeId>,
) -> Vec<bool> {
    let cluster = request.cluster;
    let expected = cluster.expected_use(request.pod).profile;
    let has_room = |id: NodeId| {
        request
            .settings
            .overload(&NodeState::of(cluster, cluster.node(id), request.now).with(&expected))
            .is_none()
    };
    let soft_constraints = SoftConstraints::new(cluster, pod);
    let failing = cluster.failing_nodes(request.pod, request.now);
    let home = source.or(target).map(|id| cluster.node(id).platform());
    let runs_on = |id| home.is_none_or(|home| cluster.runs_on(request.pod, home, cluster.node(id)));
    let may_start = |id| !failing.contains_key(&id) && runs_on(id);
    let acceptable = |id: NodeId| {
        let node = cluster.node(id).spec();
        !node.is_leaving()
            && may_start(id)
            && source.is_none_or(|source| {
                id != source && soft_constraints.at_least(node, cluster.node(source).spec())
            })
    };
    let choices: [&dyn Fn(NodeId) -> bool; 5] = [
        &|id| {
            Some(id) == target
                && may_start(id)
                && has_room(id)
                && !cluster.node(id).spec().is_leaving()
        },
        &|id| acceptable(id) && has_room(id),
        &acceptable,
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
