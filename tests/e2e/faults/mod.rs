//! The failures of docs/reference/reliability.md: pods are still scheduled, nothing unsafe is evicted, and
//! trimtab recovers with no restart.

mod api_server;
mod clocks;
mod isolation;
mod metrics;
mod nodes;
mod ports;
mod replicas;
mod requests;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use trimtab::sandbox::{Sandbox, SchedulerSpec, TcpProxy, Trimtab, wait_until};

use crate::harness::*;
use crate::migration::*;

const IS_LEADER: &str = "trimtab_leader";
const UNMEASURED_PODS: &str = r#"trimtab_unmovable_pods{reason="StaleMetrics"}"#;

/// One node named `source`, the CRDs, and the chart's account for these settings.
async fn prepared_sandbox(settings: &str) -> Result<Sandbox> {
    let sandbox = cluster(&[("source", 0.0)]).await?;
    sandbox.install_crds().await?;
    grant_chart_rbac(&sandbox, settings).await?;
    Ok(sandbox)
}

/// A trimtab whose writes are audited under `name`, and its TCP proxy to the API server.
async fn replica(sandbox: &Sandbox, name: &str, settings: &str) -> Result<(Trimtab, TcpProxy)> {
    let audited = sandbox.audited_kubeconfig("trimtab", name)?;
    let (proxy, kubeconfig) = sandbox.through_a_cable(&audited).await?;
    let env = [("KUBECONFIG", kubeconfig.as_os_str())];
    Ok((
        sandbox
            .start_trimtab_with_env(binary(), settings, &env)
            .await?,
        proxy,
    ))
}

async fn delete_node(sandbox: &Sandbox, name: &str) -> Result<()> {
    Api::<Node>::all(sandbox.client())
        .delete(name, &Default::default())
        .await?;
    Ok(())
}

impl Harness {
    /// Takes a lone replica's move to where the old pod is detached and the new one is not Ready
    /// until readiness is released. Returns the old pod.
    async fn surge_halfway(&self, app: &str, target: &str) -> Result<Pod> {
        self.sandbox.hold_readiness(true);
        let old = self
            .request_for(app, app, json!({"targetNode": target}))
            .await?;
        self.status_when(app, |status| !status["replacement"].is_null())
            .await?;
        Ok(old)
    }

    async fn still_serves(&self, old: &Pod) -> Result<bool> {
        let pods = Api::<Pod>::default_namespaced(self.sandbox.client());
        Ok(pods
            .get_opt(&old.name_any())
            .await?
            .is_some_and(|pod| is_serving(&pod)))
    }

    /// Deploys pods until the model has placed one. On a busy machine the scheduler's call can time out.
    async fn wait_until_steered(&self, prefix: &str) -> Result<()> {
        let mut attempt = 0;
        wait_until("the model places a pod", TIMEOUT, async || {
            attempt += 1;
            let app = format!("{prefix}-{attempt}");
            self.deploy(small(&app), 1).await?;
            let decision = self.decisions(&app).await?.concat();
            ensure!(
                decision.contains("policy=model"),
                "the last has {decision:?}"
            );
            Ok(true)
        })
        .await
    }
}
