//! Whether a Job replaces a pod that is evicted.

use serde_json::Value;

use super::items;

pub fn why_not_replaced(spec: &Value, status: &Value) -> Option<String> {
    let count = |field: &Value| field.as_i64().unwrap_or(0);
    if spec["completions"].is_null() && count(&status["succeeded"]) > 0 {
        return Some("its Job starts no more pods, since one has succeeded".into());
    }
    // The first rule that matches decides. An evicted pod's exit code is not known beforehand.
    let on_eviction = |rule: &Value| {
        items(&rule["onPodConditions"])
            .iter()
            .any(|it| it["type"] == "DisruptionTarget" && it["status"] == "True")
    };
    for rule in items(&spec["podFailurePolicy"]["rules"]) {
        match (rule["action"].as_str(), on_eviction(rule)) {
            (Some("Ignore"), true) => return None,
            (Some("Count"), true) => break,
            (Some("FailJob" | "FailIndex"), matches)
                if matches || rule["onExitCodes"].is_object() =>
            {
                return Some("the eviction could fail its Job, by the podFailurePolicy".into());
            }
            _ => {}
        }
    }
    // No index has failed more often than the whole Job.
    let limit = spec["backoffLimitPerIndex"]
        .as_i64()
        .into_iter()
        .chain(spec["backoffLimit"].as_i64())
        .min()?;
    let failed =
        count(&status["failed"]) + items(&status["uncountedTerminatedPods"]["failed"]).len() as i64;
    (failed >= limit)
        .then(|| format!("the eviction would take its Job past the backoffLimit of {limit}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_that_an_eviction_would_end_is_refused() {
        let evicted = |action| json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
        let any_exit =
            json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}});
        for (spec, status, is_refused) in [
            (json!({"backoffLimit": 6}), json!({"failed": 5}), false),
            (json!({"backoffLimit": 6}), json!({"failed": 6}), true),
            (json!({"backoffLimit": 0}), json!({}), true),
            (
                json!({"backoffLimit": 99, "backoffLimitPerIndex": 0}),
                json!({}),
                true,
            ),
            (
                json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [evicted("Ignore"), any_exit]}}),
                json!({}),
                false,
            ),
            (
                json!({"backoffLimit": 6, "podFailurePolicy": {"rules": [any_exit, evicted("Ignore")]}}),
                json!({}),
                true,
            ),
            (json!({"backoffLimit": 6}), json!({"succeeded": 1}), true),
            (
                json!({"backoffLimit": 6, "completions": 3}),
                json!({"succeeded": 1}),
                false,
            ),
        ] {
            assert_eq!(
                why_not_replaced(&spec, &status).is_some(),
                is_refused,
                "{spec} {status}"
            );
        }
    }
}
