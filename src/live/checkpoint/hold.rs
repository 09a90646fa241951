//! The init container that keeps the kubelet from starting a copy's container while an agent restores it.
//!
//! The agent stops it. Failing that, it ends at a fixed time and the pod starts afresh. Once that time has
//! passed, as after a reboot, it ends at once.

use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::Timestamp;

pub const CONTAINER: &str = "trimtab-restore";
pub const COMMAND: &str = "await-restore";
pub const MAX_WAIT: Duration = Duration::from_secs(45);
/// The user of trimtab's image.
const USER: u32 = 65532;

/// Replaces any that an earlier move has left. Its resources are the container's, so the pod's QoS class and
/// its share of a quota stay as they are.
pub fn add(spec: &mut Value, image: &str) {
    let own = &spec["containers"][0];
    let user = [&own["securityContext"], &spec["securityContext"]];
    let user = user
        .iter()
        .find_map(|context| context["runAsUser"].as_u64());
    spec["initContainers"] = json!([{
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": [COMMAND, "0"],
        "resources": own["resources"],
        "terminationMessagePath": own["terminationMessagePath"],
        "securityContext": {
            "runAsUser": user.filter(|&user| user != 0).unwrap_or(USER.into()),
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }]);
}

/// Call this as the copy is created.
pub fn start_waiting(spec: &mut Value, now: Timestamp) {
    if let Some(until) = spec.pointer_mut("/initContainers/0/args/1") {
        *until = (now + MAX_WAIT).millis().to_string().into();
    }
}
