//! A pod without its managed fields, which are half of its JSON and more of the work of parsing it.

use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};

use crate::live::runtime::lean::Lean;

pub type LeanPod = Lean<Pod, PodSpec, PodStatus>;

impl From<LeanPod> for Pod {
    fn from(lean: LeanPod) -> Self {
        Self {
            metadata: lean.metadata,
            spec: lean.spec,
            status: lean.status,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::live::index::convert;

    #[test]
    fn a_pod_with_a_huge_grace_period_is_terminating_and_keeps_its_requests() {
        let read = |deleted: &str| {
            let lean: LeanPod = serde_json::from_value(json!({
                "metadata": {"name": "slow", "deletionTimestamp": deleted},
                "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "2"}}}]},
            }))
            .unwrap();
            convert::pod(&lean.into()).unwrap()
        };
        let (huge, usual) = (read("9999-12-31T23:59:59Z"), read("2030-01-01T00:00:00Z"));
        assert!(huge.terminating);
        assert_eq!(huge.template.requests, usual.template.requests);
    }
}
