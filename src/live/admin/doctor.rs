//! Checks of everything that trimtab depends on. Each warning or failure says how to fix it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use futures::future::OptionFuture;
use kube::Client;
use serde::{Deserialize, Serialize};

use super::clock;
use super::finding::{Check, Finding};
use super::format::ago;
use super::next_step;
use super::owner_references;
use super::pre_stop;
use super::prometheus;
use super::rbac;
use super::rebalancing;
use super::schema;
use super::setup::Setup;
use crate::cluster::{Cluster, Name, Timestamp};
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::Index;
use crate::live::index::control::Control;
use crate::live::index::second_scheduler;
use crate::live::index::steering::{MIGRATIONS, REPORT_EVERY};
use crate::live::models::ModelStatus;
use crate::live::rebalancer::Mode;
use crate::live::runtime::clock::now;
use crate::live::runtime::error::describe;
use crate::live::runtime::within_deadline;
use crate::live::scaler;
use crate::live::sources::Sources;
use crate::live::sources::usage::SourceKind;

/// The minor that the tests run against, and one to each side.
const KNOWN_MINORS: RangeInclusive<u32> = 33..=35;

const ERRORS_SHOWN: usize = 5;

#[derive(Deserialize, Serialize)]
pub struct Report {
    pub version: String,
    pub second_scheduler: Option<second_scheduler::Settings>,
    pub findings: Vec<Finding>,
}

pub async fn examine(
    index: &Index,
    sources: &Sources,
    client: &Client,
    setup: &Setup,
    model: &ModelStatus,
) -> Report {
    let second = (setup.second_scheduler.as_ref())
        .map(|settings| super::second_scheduler::check(index, client, settings));
    let (version, clock, outdated, lacking, prometheus, surge, pre_stop, second) = tokio::join!(
        kubernetes_version(client),
        clock::check(client),
        within_deadline(schema::missing::<PodMigration>(client)),
        within_deadline(rbac::missing(client, setup)),
        prometheus::check(client, sources, index),
        owner_references::check(index, client, setup),
        pre_stop::check(index, client, setup),
        OptionFuture::from(second),
    );
    let control = index.control.lock().clone();
    let mut findings = vec![
        version,
        clock,
        permissions(lacking),
        watches(index),
        crds(index, setup, outdated),
        model_in_use(model),
    ];
    if setup.scaling != scaler::Mode::Off {
        findings.push(scalers(within_deadline(scaler::troubles(client)).await));
    }
    {
        let (cluster, now) = (index.cluster.snapshot(), now());
        let is_second_up = index.second_scheduler.is_up();
        let next_step =
            next_step::before_first_call(setup, &cluster, client.default_namespace(), is_second_up);
        findings.extend([
            usage(index, &cluster, setup, now),
            latency(index, &cluster, setup),
            calls(
                &cluster,
                &control,
                index.steering.schedulers(),
                next_step,
                now,
            ),
            rebalancing::pools(&cluster, setup),
        ]);
    }
    if setup.rebalancer != Mode::Off {
        let (cluster, gate) = (index.cluster.snapshot(), rebalancing::gate(index, setup));
        let judge = move || rebalancing::coverage(&rebalancing::coverage_of(&cluster, &gate));
        findings.extend(tokio::task::spawn_blocking(judge).await);
    }
    findings.extend(prometheus);
    findings.push(switches(&control, setup));
    findings.extend([surge, pre_stop, second].into_iter().flatten());
    Report {
        version: env!("CARGO_PKG_VERSION").into(),
        second_scheduler: setup.second_scheduler.clone(),
        findings,
    }
}

pub async fn kubernetes_version(client: &Client) -> Finding {
    let check = Check("API server");
    let info = match within_deadline(async { Ok(client.apiserver_version().await?) }).await {
        Ok(info) => info,
        Err(cause) => {
            return check.fail(
                describe(&*cause),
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
            format!("cannot ask for them: {}", describe(&*cause)),
            "check the account's token",
        ),
    }
}

fn watches(index: &Index) -> Finding {
    let unlisted: Vec<_> = index
        .readiness
        .unlisted()
        .into_iter()
        .filter(|&what| what != MIGRATIONS)
        .collect();
    let mut stale = index.readiness.stale_watches();
    stale.retain(|what| !index.readiness.unlisted().contains(what));
    let unreadable = index.readiness.unreadable();
    let check = Check("watches");
    let remedy = "fix the permissions; the log has the API server's answer";
    if !unlisted.is_empty() {
        check.fail(format!("no list yet of {}", unlisted.join(", ")), remedy)
    } else if !stale.is_empty() {
        check.fail(
            format!("cannot watch {} any more", stale.join(", ")),
            remedy,
        )
    } else if !unreadable.is_empty() {
        check.warn(
            format!("skipping {}", first_few(&unreadable)),
            "fix or delete these objects",
        )
    } else {
        check.ok("all have their first list")
    }
}

fn crds(index: &Index, setup: &Setup, outdated: Result<Vec<String>>) -> Finding {
    let (check, remedy) = (Check("CRDs"), "kubectl apply -f manifests/crds");
    let trouble = match (outdated, index.readiness.unlisted().contains(MIGRATIONS)) {
        (Ok(lacking), _) if !lacking.is_empty() => format!(
            "the PodMigration CRD is older than this trimtab and lacks {}",
            lacking.join(", ")
        ),
        (_, true) => "PodMigrations cannot be listed".to_owned(),
        (Ok(_), false) => return check.ok("PodMigration is served"),
        (Err(cause), false) => {
            let detail = format!(
                "PodMigration is served, but its schema is unknown: {}",
                describe(&*cause)
            );
            return check.warn(detail, remedy);
        }
    };
    match setup.rebalancer {
        Mode::Active => check.fail(format!("{trouble}, so nothing can move"), remedy),
        _ => check.warn(format!("{trouble}; only active mode needs them"), remedy),
    }
}

/// What the rebalancer's loops are failing at.
pub fn retries(errors: &[String]) -> Finding {
    let check = Check("rebalancer");
    if errors.is_empty() {
        return check.ok("none of its work is failing");
    }
    check.warn(
        first_few(errors),
        "fix the cause; each is retried, and other moves go on meanwhile",
    )
}

fn first_few(all: &[String]) -> String {
    let shown = all[..all.len().min(ERRORS_SHOWN)].join("; ");
    match all.len().saturating_sub(ERRORS_SHOWN) {
        0 => shown,
        more => format!("{shown}; and {more} more, which the log has"),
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
        Err(cause) => check.fail(describe(&*cause), "kubectl apply -f manifests/crds"),
    }
}

fn model_in_use(model: &ModelStatus) -> Finding {
    match &model.error {
        _ if !model.dropped.is_empty() => Check("model").fail(
            model.dropped.join("; "),
            "it is tried again later; run `trimtab model rollback`, or supply a sound model",
        ),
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
            "fix or remove model.path; for onnx-runtime, set ORT_DYLIB_PATH",
        ),
    }
}

fn usage(index: &Index, cluster: &Cluster, setup: &Setup, now: Timestamp) -> Finding {
    let check = Check("metrics");
    let remedy = match setup.usage {
        SourceKind::MetricsApi => {
            "install or fix metrics-server, until `kubectl top nodes` and `kubectl top pods` list them all"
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
    let fault = index
        .polls
        .error("usage")
        .or(index.polls.error("pod_usage"))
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

fn latency(index: &Index, cluster: &Cluster, setup: &Setup) -> Finding {
    let check = Check("latency");
    let zones: BTreeSet<_> = cluster
        .nodes()
        .filter_map(|(_, node)| node.spec().labels.get(&setup.zone_label))
        .collect();
    match (
        index
            .polls
            .error("latency")
            .or(index.polls.error("traffic")),
        cluster.measured_pairs(),
        zones.len(),
    ) {
        (Some(cause), ..) => check.warn(
            cause,
            "fix network.latencyQuery and network.trafficQuery, or set them to \"\"",
        ),
        (None, 0, 0) => {
            check.ok("nothing is measured and no node has a zone, so all nodes count as one zone")
        }
        (None, 0, zones) => check.ok(format!("assumed from the labels of {zones} zones")),
        (None, pairs, _) => check.ok(format!("measured for {pairs} pairs of nodes")),
    }
}

fn calls(
    cluster: &Cluster,
    control: &Control,
    schedulers: &[Name],
    next_step: String,
    now: Timestamp,
) -> Finding {
    let check = Check("scheduler");
    let Some((name, &called)) = control.schedulers.iter().max_by_key(|&(_, at)| at) else {
        let names: Vec<_> = schedulers.iter().map(|name| &**name).collect();
        return check.fail(
            format!("no scheduler named {} has called", names.join(" or ")),
            next_step,
        );
    };
    let unasked = cluster.pods().map(|(_, pod)| pod.spec()).filter(|pod| {
        let mobility = &pod.template.mobility;
        mobility.scheduler == *name
            && !mobility.system_pod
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
            next_step::CHECK_SCHEDULER_CONFIG,
        ),
    }
}

fn switches(control: &Control, setup: &Setup) -> Finding {
    let check = Check("mode");
    let trips: Vec<_> = control.trips().iter().map(ToString::to_string).collect();
    match trips[..] {
        _ if control.paused => {
            let reason = Some(&control.pause_reason).filter(|it| !it.is_empty());
            let reason = reason.map(|it| format!(": {it}")).unwrap_or_default();
            check.warn(format!("trimtab is paused{reason}"), "trimtab resume")
        }
        [] => check.ok(setup.modes()),
        _ => check.warn(
            format!("the breaker has tripped: {}", first_few(&trips)),
            "look into that, then run `trimtab resume`",
        ),
    }
}
