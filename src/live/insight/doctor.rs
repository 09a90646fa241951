//! Checks of everything that trimtab depends on. Each finding that is not well says how to mend it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use serde::{Deserialize, Serialize};

use super::finding::{Check, Finding};
use super::{ago, clock, rights, schema};
use crate::cluster::{Cluster, Timestamp};
use crate::live::config::Config;
use crate::live::control::Control;
use crate::live::migration::PodMigration;
use crate::live::models::InUse;
use crate::live::rebalancer::Mode;
use crate::live::scaler;
use crate::live::state::{State, now};
use crate::live::steering::{MIGRATIONS, REPORT_EVERY};
use crate::live::usage::SourceKind;
use crate::live::{second_scheduler, within_deadline};

/// The minor that the tests run against, and one to each side.
const KNOWN_MINORS: RangeInclusive<u32> = 33..=35;

#[derive(Deserialize, Serialize)]
pub struct Report {
    pub version: String,
    pub second_scheduler: Option<second_scheduler::Settings>,
    pub findings: Vec<Finding>,
}

pub async fn examine(state: &State, client: &Client, config: &Config, model: &InUse) -> Report {
    let (version, clock, outdated, lacking) = tokio::join!(
        kubernetes_version(client),
        clock::check(client),
        within_deadline(schema::missing::<PodMigration>(client)),
        within_deadline(rights::missing(client, config))
    );
    let control = state.control.lock().clone();
    let mut findings = vec![
        version,
        clock,
        permissions(lacking),
        watches(state),
        crds(state, config, outdated),
        model_in_use(model),
    ];
    if config.scaling.mode != scaler::Mode::Off {
        findings.push(scalers(within_deadline(scaler::troubles(client)).await));
    }
    {
        let (cluster, now) = (state.snapshot(), now());
        findings.extend([
            usage(state, &cluster, config, now),
            latency(state, &cluster, config),
            calls(&cluster, &control, config, now),
        ]);
    }
    findings.push(switches(&control, config));
    if let Some(settings) = &config.second_scheduler {
        findings.push(second_scheduler(state, settings));
    }
    Report {
        version: env!("CARGO_PKG_VERSION").into(),
        second_scheduler: config.second_scheduler.clone(),
        findings,
    }
}

pub async fn kubernetes_version(client: &Client) -> Finding {
    let check = Check("API server");
    let info = match within_deadline(async { Ok(client.apiserver_version().await?) }).await {
        Ok(info) => info,
        Err(cause) => {
            return check.fail(
                format!("{cause:#}"),
                "check KUBECONFIG, and that `kubectl version` reaches the cluster",
            );
        }
    };
    let (version, oldest, newest) = (info.git_version, KNOWN_MINORS.start(), KNOWN_MINORS.end());
    // Managed clusters report minors such as "34+".
    match info.minor.trim_end_matches('+').parse() {
        Ok(minor) if KNOWN_MINORS.contains(&minor) => check.ok(format!("Kubernetes {version}")),
        _ => check.warn(
            format!("Kubernetes {version} is outside 1.{oldest} to 1.{newest}"),
            "try it in shadow mode first, \
             and give a second scheduler the cluster's own minor version",
        ),
    }
}

fn permissions(lacking: Result<Vec<String>>) -> Finding {
    let check = Check("permissions");
    match lacking {
        Ok(lacking) if lacking.is_empty() => check.ok("all that the config needs"),
        Ok(lacking) => check.fail(
            format!("may not {}", lacking.join(", ")),
            "grant these; the chart does when its values enable the same features",
        ),
        Err(cause) => check.fail(
            format!("cannot ask for them: {cause:#}"),
            "check the account's token",
        ),
    }
}

fn watches(state: &State) -> Finding {
    let unlisted: Vec<_> = state
        .unlisted
        .lock()
        .iter()
        .copied()
        .filter(|&what| what != MIGRATIONS)
        .collect();
    match unlisted[..] {
        [] => Check("watches").ok("all have their first list"),
        _ => Check("watches").fail(
            format!("no list yet of {}", unlisted.join(", ")),
            "mend the permissions; the log has the API server's answer",
        ),
    }
}

fn crds(state: &State, config: &Config, outdated: Result<Vec<String>>) -> Finding {
    let (check, remedy) = (Check("CRDs"), "kubectl apply -f manifests/crds");
    let trouble = match (outdated, state.unlisted.lock().contains(MIGRATIONS)) {
        (Ok(lacking), _) if !lacking.is_empty() => format!(
            "the PodMigration CRD is older than this trimtab and lacks {}",
            lacking.join(", ")
        ),
        (_, true) => "PodMigrations cannot be listed".to_owned(),
        (Ok(_), false) => return check.ok("PodMigration is served"),
        (Err(cause), false) => {
            let detail = format!("PodMigration is served, but its schema is unknown: {cause:#}");
            return check.warn(detail, remedy);
        }
    };
    match config.rebalancer.mode {
        Mode::Active => check.fail(format!("{trouble}, so nothing can move"), remedy),
        _ => check.warn(format!("{trouble}; only active mode needs them"), remedy),
    }
}

fn scalers(troubles: Result<Vec<String>>) -> Finding {
    let check = Check("scaling");
    match troubles {
        Ok(troubles) if troubles.is_empty() => check.ok("every ServiceScaler is Ready"),
        Ok(troubles) => check.warn(
            format!("not Ready: {}", troubles.join(", ")),
            "`kubectl describe servicescaler` gives the cause",
        ),
        Err(cause) => check.fail(format!("{cause:#}"), "kubectl apply -f manifests/crds"),
    }
}

fn model_in_use(model: &InUse) -> Finding {
    match &model.fault {
        None if let Some(cause) = &model.refusal => Check("model").warn(
            format!(
                "{} stays in use, since this was refused: {cause}",
                model.name
            ),
            "run `trimtab model rollback`, or promote or pin a sound version",
        ),
        None => Check("model").ok(format!(
            "{}, run by the {} engine",
            model.name, model.engine
        )),
        Some(cause) => Check("model").fail(
            format!("{cause}; the analytic policy ranks instead"),
            "mend or remove model.path; for onnx-runtime, set ORT_DYLIB_PATH",
        ),
    }
}

fn usage(state: &State, cluster: &Cluster, config: &Config, now: Timestamp) -> Finding {
    let check = Check("metrics");
    let remedy = match config.usage.source {
        SourceKind::MetricsApi => {
            "install or mend metrics-server, until `kubectl top nodes` and `kubectl top pods` list them all"
        }
        SourceKind::Prometheus => {
            "check prometheus.url, and that usage.queries return a series for each node and pod"
        }
    };
    let stamps: Vec<_> = cluster
        .nodes()
        .filter(|(_, node)| cluster.is_measured(node, now))
        .filter_map(|(_, node)| node.sampled_at())
        .collect();
    let nodes = cluster.nodes().count();
    let running = || {
        cluster
            .pods()
            .filter(|(_, pod)| pod.spec().started.is_some())
    };
    let (pods, measured_pods) = (
        running().count(),
        running().filter(|(_, pod)| pod.is_measured()).count(),
    );
    let fault = state
        .fault("usage")
        .or(state.fault("pod_usage"))
        .map(|cause| format!(": {cause}"))
        .unwrap_or_default();
    let Some(&oldest) = stamps.iter().min() else {
        return check.fail(
            format!("none of {nodes} nodes has a fresh sample{fault}"),
            remedy,
        );
    };
    let detail = format!(
        "{} of {nodes} nodes and {measured_pods} of {pods} pods; the oldest sample was taken {}{fault}",
        stamps.len(),
        ago(oldest, now)
    );
    if stamps.len() == nodes && measured_pods * 10 >= pods * 9 && fault.is_empty() {
        check.ok(detail)
    } else {
        check.warn(detail, remedy)
    }
}

fn latency(state: &State, cluster: &Cluster, config: &Config) -> Finding {
    let check = Check("latency");
    let zones: BTreeSet<_> = cluster
        .nodes()
        .filter_map(|(_, node)| node.spec().labels.get(&config.topology.zone_label))
        .collect();
    match (
        state.fault("latency").or(state.fault("traffic")),
        cluster.measured_pairs(),
        zones.len(),
    ) {
        (Some(cause), ..) => check.warn(
            cause,
            "mend network.latencyQuery and network.trafficQuery, or set them to \"\"",
        ),
        (None, 0, 0) => {
            check.ok("nothing is measured and no node has a zone, so all nodes count as one zone")
        }
        (None, 0, zones) => check.ok(format!("assumed from the labels of {zones} zones")),
        (None, pairs, _) => check.ok(format!("measured for {pairs} pairs of nodes")),
    }
}

fn calls(cluster: &Cluster, control: &Control, config: &Config, now: Timestamp) -> Finding {
    let check = Check("scheduler");
    let remedy = "start kube-scheduler with a config from scheduler-config/ whose urlPrefix reaches trimtab, and create a pod; at -v=5 it logs why a call failed";
    let Some((name, &called)) = control.schedulers.iter().max_by_key(|&(_, at)| at) else {
        let names: Vec<_> = config
            .rebalancer
            .scheduler_names
            .iter()
            .map(|name| &**name)
            .collect();
        return check.fail(
            format!("no scheduler named {} has called", names.join(" or ")),
            remedy,
        );
    };
    let unasked = cluster.pods().map(|(_, pod)| pod.spec()).filter(|pod| {
        let mobility = &pod.template.mobility;
        mobility.scheduler == *name
            && !mobility.fixture
            && pod.created > called + REPORT_EVERY + Duration::from_secs(60)
    });
    match unasked.count() {
        0 => check.ok(format!("{name} calls; last noted {}", ago(called, now))),
        // Pods that name their node look the same, so this is no proof.
        pods => check.warn(
            format!(
                "{name} last called {}, and {pods} of its pods have been placed since",
                ago(called, now)
            ),
            remedy,
        ),
    }
}

fn second_scheduler(state: &State, settings: &second_scheduler::Settings) -> Finding {
    let check = Check("second scheduler");
    if state.second_scheduler_is_up() {
        return check.ok("its Lease is fresh");
    }
    let lease = format!("{}/{}", settings.lease_namespace, settings.lease_name);
    let stranded = state.stranded_pods(settings);
    check.fail(
        format!("the Lease {lease} is not being renewed; {stranded} pods wait for it"),
        "read the log of the kube-scheduler container beside trimtab",
    )
}

fn switches(control: &Control, config: &Config) -> Finding {
    let check = Check("mode");
    match &control.breaker {
        _ if control.paused => check.warn("trimtab is paused", "trimtab resume"),
        Some(reason) => check.warn(
            format!("the breaker has tripped: {reason}"),
            "look into that, then run `trimtab resume`",
        ),
        None => check.ok(config.modes()),
    }
}
