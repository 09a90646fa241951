//! trimtab's own admission checks agree with a real API server.

use std::time::Duration;

use k8s_openapi::api::core::v1::ServiceAccount;

use super::*;
use crate::sandbox::{Sandbox, wait_until};

/// A pod that meets the restricted standard, with `change` at a JSON pointer into its spec.
fn pod(path: &str, change: Value) -> Value {
    let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let mut spec = json!({
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": "main", "image": "sandbox.invalid/app:1", "securityContext": context}],
    });
    let (parent, key) = path.rsplit_once('/').unwrap();
    spec.pointer_mut(parent).unwrap()[key] = change;
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec})
}

async fn add_namespace(sandbox: &Sandbox, name: &str, labels: Value) -> Result<()> {
    sandbox.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})).await?;
    let accounts = Api::<ServiceAccount>::namespaced(sandbox.client(), name);
    wait_until("it has its account", Duration::from_secs(60), async || {
        Ok(accounts.get_opt("default").await?.is_some())
    })
    .await
}

async fn refusal(sandbox: &Sandbox, namespace: &str, pod: &Value) -> Result<Option<String>> {
    let dry_run = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let created = untyped_pods(&sandbox.client(), namespace)
        .create(&dry_run, &typed(pod)?)
        .await;
    Ok(created.err().map(|error| error.to_string()))
}

#[tokio::test]
async fn pod_security_is_judged_as_the_api_server_does() -> Result<()> {
    const CONTEXT: &str = "/containers/0/securityContext";
    let in_container = |key: &str, change| pod(&format!("{CONTEXT}/{key}"), change);
    let pods = [
        pod("/hostname", json!("sound")),
        pod("/hostNetwork", json!(true)),
        pod("/hostPID", json!(true)),
        pod(
            "/volumes",
            json!([{"name": "v", "hostPath": {"path": "/"}}]),
        ),
        pod(
            "/volumes",
            json!([{"name": "v", "nfs": {"path": "/", "server": "nfs.invalid"}}]),
        ),
        pod("/volumes", json!([{"name": "v", "emptyDir": {}}])),
        pod(
            "/initContainers",
            json!([{"name": "init", "image": "sandbox.invalid/app:1"}]),
        ),
        pod("/securityContext/runAsNonRoot", Value::Null),
        pod("/securityContext/runAsUser", json!(0)),
        pod("/securityContext/seccompProfile", Value::Null),
        pod(
            "/securityContext/sysctls",
            json!([{"name": "net.ipv4.tcp_wmem", "value": "1"}]),
        ),
        pod(
            "/securityContext/sysctls",
            json!([{"name": "net.core.somaxconn", "value": "1"}]),
        ),
        pod(
            "/securityContext/appArmorProfile",
            json!({"type": "Unconfined"}),
        ),
        pod("/containers/0/ports", json!([{"containerPort": 80}])),
        pod(
            "/containers/0/ports",
            json!([{"containerPort": 80, "hostPort": 80}]),
        ),
        pod(
            "/containers/0/livenessProbe",
            json!({"tcpSocket": {"port": 80, "host": "other.invalid"}}),
        ),
        pod(CONTEXT, json!({"privileged": true})),
        in_container("allowPrivilegeEscalation", Value::Null),
        in_container("runAsNonRoot", json!(false)),
        in_container("seccompProfile", json!({"type": "Unconfined"})),
        in_container(
            "seLinuxOptions",
            json!({"type": "container_t", "level": "s0"}),
        ),
        in_container("seLinuxOptions", json!({"type": "spc_t"})),
        in_container("capabilities/add", json!(["NET_BIND_SERVICE"])),
        in_container("capabilities/add", json!(["CHOWN"])),
        in_container("capabilities/add", json!(["NET_ADMIN"])),
        in_container("capabilities/drop", json!(["NET_RAW"])),
    ];
    let sandbox = Sandbox::start().await?;
    let mut refused = Vec::new();
    for level in ["privileged", "baseline", "restricted"] {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        add_namespace(&sandbox, level, labels.clone()).await?;
        let mut count = 0;
        for pod in &pods {
            // The API server drops nulls.
            let spec = json!(typed::<Pod>(pod)?.spec);
            let ours = pod_security::violation(&typed(&labels)?, &Default::default(), &spec);
            let theirs = refusal(&sandbox, level, pod).await?;
            assert_eq!(
                ours.is_some(),
                theirs.is_some(),
                "{level}: {ours:?} against {theirs:?} for {spec}"
            );
            count += usize::from(ours.is_some());
        }
        refused.push(count);
    }
    assert_eq!(refused, [0, 11, 20]);
    Ok(())
}

#[tokio::test]
async fn quotas_and_limit_ranges_are_judged_as_the_api_server_does() -> Result<()> {
    let quota = |spec| ("ResourceQuota", spec);
    let range = |limits| ("LimitRange", json!({"limits": [limits]}));
    let classy = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]});
    let policies = [
        quota(json!({"hard": {"pods": "0"}})),
        quota(json!({"hard": {"requests.cpu": "500m"}})),
        quota(json!({"hard": {"limits.cpu": "4"}})),
        quota(json!({"hard": {"pods": "0"}, "scopes": ["BestEffort"]})),
        quota(json!({"hard": {"pods": "0"}, "scopes": ["Terminating"]})),
        quota(json!({"hard": {"pods": "0"}, "scopeSelector": classy})),
        range(json!({"type": "Container", "max": {"cpu": "1"}})),
        range(json!({"type": "Container", "min": {"cpu": "600m"}})),
        range(json!({"type": "Container", "default": {"cpu": "400m"}})),
        range(json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}})),
        range(json!({"type": "Pod", "max": {"cpu": "1"}})),
    ];
    let resources = [
        json!({}),
        json!({"requests": {"cpu": "500m"}}),
        json!({"limits": {"cpu": "1"}}),
        json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "2"}}),
    ];
    let sandbox = Sandbox::start().await?;
    let (client, all) = (sandbox.client(), ListParams::default());
    let mut refused = Vec::new();
    for (index, (kind, spec)) in policies.into_iter().enumerate() {
        let namespace = format!("case-{index}");
        add_namespace(&sandbox, &namespace, json!({})).await?;
        sandbox.apply(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "policy", "namespace": namespace}, "spec": spec})).await?;
        let mut count = 0;
        for resources in &resources {
            let pod = pod("/containers/0/resources", resources.clone());
            let live = typed(&pod)?;
            // Admission learns of a new policy through a watch.
            wait_until("both judge alike", Duration::from_secs(60), async || {
                let quotas: Vec<quota::Quota> = Api::namespaced(client.clone(), &namespace)
                    .list(&all)
                    .await?
                    .items;
                let ranges = Api::namespaced(client.clone(), &namespace)
                    .list(&all)
                    .await?
                    .items;
                let estimate = typed(&manifest::estimate(&live, Some(&pod), &ranges))?;
                let ours = quota::violation(&quotas, &estimate, &[])?
                    .or(limit_range::violation(&ranges, &estimate)?);
                let theirs = refusal(&sandbox, &namespace, &pod).await?;
                anyhow::ensure!(
                    ours.is_some() == theirs.is_some(),
                    "{spec}, {resources}: {ours:?} against {theirs:?}"
                );
                count += usize::from(ours.is_some());
                Ok(true)
            })
            .await?;
        }
        refused.push(count);
    }
    assert_eq!(refused, [4, 2, 2, 1, 0, 0, 1, 2, 1, 3, 3]);
    Ok(())
}
