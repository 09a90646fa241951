//! Pods under the real controllers and each scheduler config.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Api;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use trimtab::sandbox::{GIB, NodeSpec, SchedulerSpec, Usage, Workload};

use super::*;

#[tokio::test]
async fn workloads_run_under_each_scheduler_and_a_panic_leaves_nothing_behind() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let node = |name| NodeSpec::new(name, 4, 8 * GIB);
    let tainted = node("tainted").taint("dedicated", "gpu", "NoSchedule");
    sandbox.add_nodes([node("a"), node("b"), tainted]).await?;

    controllers_and_the_stock_scheduler_run_pods(&sandbox).await?;
    the_shipped_configurations_call_the_extender(&sandbox).await?;
    readiness_can_be_delayed(&sandbox).await?;
    a_failed_start_quotes_the_log(&sandbox).await?;

    let many = (0..500).map(|index| NodeSpec::new(format!("node-{index}"), 4, GIB));
    sandbox.add_nodes(many).await?;
    let nodes = Api::<Node>::all(sandbox.client());
    nodes.delete("node-0", &Default::default()).await?;
    wait_until("the deleted node has no load", TIMEOUT, async || {
        Ok(sandbox.load().node_usage().len() == 502)
    })
    .await?;

    let dir = sandbox.dir().to_owned();
    assert!(processes_in(&dir)?.len() >= 3);
    let failed_test = tokio::spawn(async move {
        let _sandbox = sandbox;
        panic!("a deliberate failure");
    });
    assert!(failed_test.await.is_err_and(|error| error.is_panic()));
    assert_eq!(processes_in(&dir)?, [""; 0]);
    assert!(!dir.exists());
    Ok(())
}

async fn controllers_and_the_stock_scheduler_run_pods(sandbox: &Sandbox) -> Result<()> {
    let _scheduler = sandbox.start_scheduler(SchedulerSpec::stock()).await?;
    let web = Workload::new("web").requests("1", "1Gi").replicas(4);
    sandbox.create(&web.deployment()?).await?;
    let placements = sandbox.wait_for_ready("app=web", 4).await?;
    assert!(placements.values().all(|node| node != "tainted"));
    assert_eq!(sandbox.placements("app=web").await?, placements);

    kubectl(sandbox, "expose deployment web --port=80")?;
    kubectl(
        sandbox,
        "create pdb web --selector=app=web --min-available=3",
    )?;
    wait_until(
        "the Service and the budget count the pods",
        TIMEOUT,
        async || {
            let ready = "get endpointslices -o jsonpath={..conditions.ready}";
            let allowed = "get pdb web -o jsonpath={.status.disruptionsAllowed}";
            Ok(kubectl(sandbox, ready)? == "true true true true"
                && kubectl(sandbox, allowed)? == "1")
        },
    )
    .await?;

    kubectl(sandbox, "delete deployment web")?;
    wait_until("its pods are gone", TIMEOUT, async || {
        Ok(kubectl(sandbox, "get pods -o name")?.is_empty())
    })
    .await?;
    assert_eq!(sandbox.load().node_usage()["a"], Usage::default());
    Ok(())
}

async fn the_shipped_configurations_call_the_extender(sandbox: &Sandbox) -> Result<()> {
    // It favours node b and refuses to bind, which an ignorable extender cannot enforce.
    let calls = Arc::new(Mutex::new(Vec::new()));
    let verb = |name: &'static str, answer: fn(Value) -> Value| {
        let calls = calls.clone();
        post(async move |Json(request)| {
            calls.lock().push(name);
            Json(answer(request))
        })
    };
    let extender = Router::new()
        .route(
            "/filter",
            verb(
                "filter",
                |request| json!({"NodeNames": request["NodeNames"]}),
            ),
        )
        .route(
            "/prioritize",
            verb("prioritize", |_| json!([{"Host": "b", "Score": 10}])),
        )
        .route("/bind", verb("bind", |_| json!({"Error": "refused"})));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let addr = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, extender).into_future());

    for (name, spec) in [
        ("default-scheduler", SchedulerSpec::default_scheduler(addr)),
        (
            "trimtab",
            SchedulerSpec::second_scheduler(addr).unthrottled(),
        ),
    ] {
        let _scheduler = sandbox.start_scheduler(spec).await?;
        let pod = Workload::new(name).requests("1", "1Gi").scheduler(name);
        sandbox.create(&pod.pod()?).await?;
        let placed = sandbox.wait_for_ready(&format!("app={name}"), 1).await?;
        assert_eq!(placed, BTreeMap::from([(name.into(), "b".into())]));
        assert_eq!(
            std::mem::take(&mut *calls.lock()),
            ["filter", "prioritize", "bind"]
        );
    }
    Ok(())
}

async fn readiness_can_be_delayed(sandbox: &Sandbox) -> Result<()> {
    let pod = |name| Workload::new(name).label("test", "readiness").on_node("a");
    let pods = Api::<Pod>::default_namespaced(sandbox.client());
    sandbox.hold_readiness(true);
    sandbox
        .create(&pod("held").started_ago("1h").pod()?)
        .await?;
    kubectl(
        sandbox,
        "wait pod/held --for=jsonpath={.status.phase}=Running",
    )?;
    let ready = "get pod held -o jsonpath={.status.containerStatuses[0].ready}";
    assert_eq!(kubectl(sandbox, ready)?, "false");
    sandbox.hold_readiness(false);
    sandbox.wait_for_ready("app=held", 1).await?;
    let started = pods
        .get("held")
        .await?
        .status
        .and_then(|status| status.start_time);
    assert_eq!(
        Timestamp::now()
            .duration_since(started.context("no start")?.0)
            .as_hours(),
        1
    );

    let created = Timestamp::now();
    sandbox
        .create(&pod("stuck").ready_after("never").pod()?)
        .await?;
    sandbox
        .create(&pod("slow").ready_after("1s").pod()?)
        .await?;
    let ready = sandbox.wait_for_ready("test=readiness", 2).await?;
    assert!(ready.keys().eq(["held", "slow"]), "{ready:?}");
    assert!(Timestamp::now().duration_since(created) >= SignedDuration::from_secs(1));
    Ok(())
}

async fn a_failed_start_quotes_the_log(sandbox: &Sandbox) -> Result<()> {
    // `echo` stands in for a server that says something and exits.
    let echo = find_program("echo")?;
    let outcome = sandbox.start_trimtab(&echo, "admin: {other: 1}").await;
    let error = outcome.err().context("it started")?.to_string();
    let (_, config) = error
        .split_once("log ends:\nserve --config ")
        .context(error.clone())?;

    let config: Value = serde_json::from_str(&fs::read_to_string(config)?)?;
    assert_eq!(config["admin"]["other"], 1);
    for server in ["admin", "extender"] {
        let listen = config[server]["listen"].as_str();
        assert!(
            listen.is_some_and(|addr| addr.starts_with("127.0.0.1:")),
            "{config}"
        );
    }
    Ok(())
}
