//! Services whose CPU use and metrics follow a request rate, and helpers for their ServiceScalers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab::sandbox::{MIB, Sandbox, Usage, Workload, wait_until};

use crate::harness::TIMEOUT;
use crate::install::chart;

/// Each service, and its calls for one request. A replica serves 10 calls a second.
pub const CHAIN: [(&str, f64); 3] = [("front", 1.0), ("cart", 2.0), ("db", 1.0)];
const CORES: f64 = 0.1;

#[derive(Default)]
struct State {
    rate: f64,
    ready: BTreeMap<String, i32>,
    /// The fewest and the most replicas that each Deployment has asked for.
    extremes: BTreeMap<String, (i32, i32)>,
}

impl State {
    fn utilization(&self, service: &str) -> Option<f64> {
        let (_, calls) = CHAIN.iter().find(|(name, _)| *name == service)?;
        let ready = self.ready.get(service).map_or(1, |&ready| ready.max(1));
        Some(calls * self.rate / 10.0 / f64::from(ready))
    }
}

#[derive(Clone, Default)]
pub struct SampleApp(Arc<Mutex<State>>);

pub fn workload(name: &str) -> Workload {
    Workload::new(name)
        .requests("100m", "100Mi")
        .series(name)
        .started_ago("1h")
}

impl SampleApp {
    pub fn set_rate(&self, rate: f64) {
        self.0.lock().rate = rate;
    }

    pub fn extremes(&self, service: &str) -> (i32, i32) {
        self.0.lock().extremes[service]
    }

    pub fn usage(&self, service: &str) -> Option<Usage> {
        Some(Usage::new(
            CORES * self.0.lock().utilization(service)?.min(1.0),
            50 * MIB,
        ))
    }

    pub fn series(&self) -> String {
        let (state, mut latency) = (self.0.lock(), 0.0);
        let lines = CHAIN.iter().rev().map(|&(name, calls)| {
            let used = state.utilization(name).unwrap_or(0.0);
            latency += 0.01 / (1.0 - used.min(0.95));
            let (rate, queue) = (calls * state.rate, 100.0 * (used - 1.0).max(0.0));
            format!("calls{{app=\"{name}\"}} {rate}\nlatency{{app=\"{name}\"}} {latency}\nqueue{{app=\"{name}\"}} {queue}\n")
        });
        lines.collect()
    }

    /// Spreads the load over the replicas that are ready. Returns only on a fault.
    pub async fn follow(&self, sandbox: &Sandbox) -> Result<()> {
        let api = Api::<Deployment>::default_namespaced(sandbox.client());
        loop {
            for deployment in api.list(&ListParams::default()).await? {
                let (name, mut state) = (deployment.name_any(), self.0.lock());
                let wanted = deployment.spec.and_then(|spec| spec.replicas).unwrap_or(0);
                let (fewest, most) = state
                    .extremes
                    .entry(name.clone())
                    .or_insert((wanted, wanted));
                (*fewest, *most) = (wanted.min(*fewest), wanted.max(*most));
                let ready = deployment.status.and_then(|status| status.ready_replicas);
                state.ready.insert(name, ready.unwrap_or(0));
            }
            tokio::time::sleep(Duration::from_millis(150)).await;
        }
    }
}

/// Applies a manifest whose CRD may not be served yet.
pub async fn apply(sandbox: &Sandbox, manifest: Value) -> Result<()> {
    wait_until("it is applied", TIMEOUT, async || {
        sandbox.apply(manifest.clone()).await.map(|()| true)
    })
    .await
}

pub async fn install_scaler_crd(sandbox: &Sandbox) -> Result<()> {
    let rendered = chart::render(
        "default",
        &json!({"config": {"scaling": {"mode": "active"}}}),
    )
    .await?;
    let crd = chart::find(
        &rendered,
        "CustomResourceDefinition",
        "servicescalers.trimtab.dev",
    );
    sandbox.apply(crd.clone()).await
}

pub fn scaler(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "trimtab.dev/v1alpha1", "kind": "ServiceScaler", "metadata": {"name": name}, "spec": spec})
}

pub fn api(sandbox: &Sandbox, group: &str, version: &str, kind: &str) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    Api::default_namespaced_with(sandbox.client(), &resource)
}

pub async fn replicas(sandbox: &Sandbox, name: &str) -> Result<i32> {
    let deployment = Api::<Deployment>::default_namespaced(sandbox.client())
        .get(name)
        .await?;
    deployment
        .spec
        .and_then(|spec| spec.replicas)
        .context("no replicas")
}

/// Waits for a ServiceScaler's status to be as wanted, and returns it.
pub async fn status(
    sandbox: &Sandbox,
    name: &str,
    wanted: impl Fn(&Value) -> bool,
) -> Result<Value> {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "trimtab.dev",
        "v1alpha1",
        "ServiceScaler",
    ));
    let (api, mut status) = (
        Api::<DynamicObject>::namespaced_with(sandbox.client(), namespace, &kind),
        Value::Null,
    );
    wait_until(
        &format!("{name} has the status wanted"),
        TIMEOUT,
        async || {
            status = api.get(name).await?.data["status"].take();
            ensure!(wanted(&status), "it is {status}");
            Ok(true)
        },
    )
    .await?;
    Ok(status)
}

/// Waits for a condition to have this reason, and returns its message.
pub async fn condition(sandbox: &Sandbox, name: &str, type_: &str, reason: &str) -> Result<String> {
    let message = |status: &Value| {
        let mut conditions = status["conditions"].as_array()?.iter();
        let found = conditions.find(|it| it["type"] == type_ && it["reason"] == reason)?;
        let expected = if reason == type_ { "True" } else { "False" };
        (found["status"] == expected).then(|| found["message"].as_str().map(String::from))?
    };
    message(&status(sandbox, name, |status| message(status).is_some()).await?).context("no message")
}

pub fn count(status: &Value, field: &str) -> i64 {
    status[field].as_i64().unwrap_or(-1)
}
