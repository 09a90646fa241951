//! How far a bound pod has come in starting, by its status.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};

use super::pod::ready_at;
use super::rules::containers;
use crate::cluster::{StartFailure, StartStatus};
use crate::live::runtime::object::{list, text};

/// The kubelet's reasons for rejecting a pod that other pods need not fear.
const POD_SPECIFIC_REASONS: [&str; 9] = [
    "AppArmor",
    "InvalidNodeInfo",
    "NodePorts",
    "PodOSNotSupported",
    "PodOSSelectorNodeLabelDoesNotMatch",
    "SMTAlignmentError",
    "SupplementalGroupsPolicyNotSupported",
    "SysctlForbidden",
    "TopologyAffinityError",
];

/// For a pod that has not finished.
pub fn start_status(pod: &Pod) -> StartStatus {
    let statuses = || pod.status.iter().flat_map(container_statuses);
    if ready_at(pod).is_some() {
        StartStatus::Ready
    } else if let Some(failure) = statuses().find_map(waiting_failure) {
        StartStatus::Failed(failure)
    } else if statuses().any(has_run) {
        StartStatus::Running
    } else {
        StartStatus::Creating
    }
}

/// For a pod in phase Failed. `None` if it ran, or if it ended for a reason other than its kubelet's refusal.
pub fn rejection(pod: &Pod) -> Option<StartFailure> {
    let status = pod.status.as_ref()?;
    let reason = text(&status.reason);
    // The kubelet writes no container statuses for a pod that it does not admit.
    let was_admitted = container_statuses(status).any(|container| {
        has_run(container) || !text(&status.message).starts_with("Pod was rejected")
    });
    if was_admitted
        || matches!(reason, "" | "DeadlineExceeded")
        || pod.metadata.deletion_timestamp.is_some()
    {
        return None;
    }
    let resources = pod.spec.iter().flat_map(containers);
    let mut limits =
        resources.filter_map(|container| container.resources.as_ref()?.limits.as_ref());
    let needs_device = limits.any(|limits| limits.keys().any(|resource| resource.contains('/')));
    Some(if needs_device || POD_SPECIFIC_REASONS.contains(&reason) {
        StartFailure::Unsupported
    } else {
        StartFailure::Rejected
    })
}

fn container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let init = list(&status.init_container_statuses).iter();
    init.chain(list(&status.container_statuses))
}

fn has_run(container: &ContainerStatus) -> bool {
    let mut states = container.state.iter().chain(&container.last_state);
    states.any(|state| state.running.is_some() || state.terminated.is_some())
}

fn waiting_failure(container: &ContainerStatus) -> Option<StartFailure> {
    match text(&container.state.as_ref()?.waiting.as_ref()?.reason) {
        "CreateContainerError" | "RunContainerError" => Some(StartFailure::RuntimeError),
        "ErrImagePull"
        | "ImagePullBackOff"
        | "ErrImageNeverPull"
        | "ImageInspectError"
        | "RegistryUnavailable" => Some(StartFailure::ImagePull),
        "CrashLoopBackOff" => Some(StartFailure::CrashLoop),
        _ => None,
    }
}
