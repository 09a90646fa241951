//! The sandbox itself. A control plane costs seconds, so each test walks through several steps.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Api;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::time::sleep;
use trimtab::sandbox::{
    GIB, MIB, NodeSpec, PrometheusSpec, Sandbox, SchedulerSpec, Usage, Workload, find_program,
    wait_until,
};

const PATIENCE: Duration = Duration::from_secs(60);
const NODE_METRICS: &str = "/apis/metrics.k8s.io/v1beta1/nodes";

/// Blocks the test's only thread, which the sandbox must not depend on.
fn kubectl(sandbox: &Sandbox, args: &str) -> Result<String> {
    let output = std::process::Command::new(find_program("kubectl")?)
        .env_clear()
        .env("HOME", sandbox.dir())
        .env("KUBECONFIG", sandbox.kubeconfig())
        .arg("--request-timeout=30s")
        .args(args.split(' '))
        .output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "kubectl {args}: {stderr}");
    let stdout = String::from_utf8(output.stdout)?;
    Ok(stdout.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn get(sandbox: &Sandbox, path: &str) -> Result<Value> {
    let body = kubectl(sandbox, &format!("get --raw {path}"))?;
    Ok(serde_json::from_str(&body)?)
}

/// The command lines that mention `dir`.
fn processes_in(dir: &Path) -> Result<Vec<String>> {
    let dir = dir.to_string_lossy();
    Ok(fs::read_dir("/proc")?
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("cmdline")).ok())
        .filter(|command| command.contains(&*dir))
        .collect())
}

#[tokio::test]
async fn load_is_reported_by_the_metrics_api_and_by_prometheus() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let busy = sandbox.add_node(NodeSpec::new("busy", 4, 8 * GIB)).await?;
    let quiet = NodeSpec::new("quiet", 2, 4 * GIB).zone("b");
    assert_ne!(sandbox.add_node(quiet).await?, busy);

    let load = sandbox.load();
    load.set_background("busy", Usage::new(0.5, GIB));
    load.replay(|key, _| (key == "trace").then_some(Usage::new(0.25, 512 * MIB)));
    let pod = |name| {
        Workload::new(name)
            .requests("250m", "512Mi")
            .on_node("busy")
    };
    for workload in [
        pod("plain"),
        pod("annotated").uses("1.5", "1Gi"),
        pod("replayed").requests("1m", "1Mi").series("trace"),
    ] {
        sandbox.create(&workload.pod()?).await?;
    }
    sandbox.wait_for_ready("app", 3).await?;
    assert_eq!(load.node_usage()["busy"], Usage::new(2.5, 3 * GIB));

    kubectl(
        &sandbox,
        "annotate --overwrite pod annotated trimtab.dev/sandbox-cpu=2",
    )?;
    wait_until("the annotation is read again", PATIENCE, async || {
        Ok(load.node_usage()["busy"].cores == 3.0)
    })
    .await?;

    kubectl_top_shows_the_load(&sandbox)?;
    faults_reach_the_metrics_api(&sandbox).await?;
    prometheus_holds_past_and_present(&sandbox, &format!("{busy}:9100")).await
}

fn kubectl_top_shows_the_load(sandbox: &Sandbox) -> Result<()> {
    let top = |what| kubectl(sandbox, &format!("top {what} --no-headers"));
    assert_eq!(
        top("nodes")?,
        "busy 3000m 75% 3072Mi 37% quiet 0m 0% 0Mi 0%"
    );
    assert_eq!(top("pods -A -l app=plain")?, "default plain 250m 512Mi");
    assert_eq!(top("pod annotated")?, "annotated 2000m 1024Mi");
    assert_eq!(top("pods -n kube-system")?, "");
    assert_eq!(
        get(sandbox, &format!("{NODE_METRICS}/busy"))?["usage"],
        json!({"cpu": "3000000000n", "memory": "3145728Ki"}),
    );
    Ok(())
}

async fn faults_reach_the_metrics_api(sandbox: &Sandbox) -> Result<()> {
    let load = sandbox.load();
    let quiet = || get(sandbox, &format!("{NODE_METRICS}/quiet"));

    load.freeze();
    let frozen = quiet()?;
    load.set_background("quiet", Usage::new(1.0, 0));
    sleep(Duration::from_millis(1100)).await;
    assert_eq!(quiet()?, frozen);
    assert_eq!(load.node_usage()["quiet"].cores, 1.0);
    load.thaw();
    assert_eq!(quiet()?["usage"]["cpu"], "1000000000n");
    assert_ne!(quiet()?["timestamp"], frozen["timestamp"]);

    load.backdate(Duration::from_secs(600));
    let stamped: Timestamp = quiet()?["timestamp"].as_str().context("no time")?.parse()?;
    assert_eq!(Timestamp::now().duration_since(stamped).as_mins(), 10);
    load.backdate(Duration::ZERO);

    load.hide("quiet");
    assert!(quiet().is_err_and(|error| error.to_string().contains("NotFound")));
    load.show("quiet");

    load.fail_api(true);
    assert!(quiet().is_err_and(|error| error.to_string().contains("ServiceUnavailable")));
    load.fail_api(false);
    assert_eq!(quiet()?["metadata"]["name"], "quiet");
    Ok(())
}

async fn prometheus_holds_past_and_present(sandbox: &Sandbox, busy: &str) -> Result<()> {
    let spec = PrometheusSpec::default()
        .tls()
        .past(Duration::from_secs(3 * 3600))
        .extra_series(|elapsed| format!("calls_total {}", 7.0 * elapsed.as_secs_f64()));
    let mut prometheus = sandbox.start_prometheus(spec).await?;
    assert!(prometheus.url().starts_with("https://127.0.0.1:"));
    let expect = async |promql: &str, expected: f64| {
        let result = prometheus.query(promql).await?;
        let close = matches!(result[..], [(_, value)] if (value / expected - 1.0).abs() < 0.05);
        ensure!(close, "{promql} gave {result:?}, not {expected}");
        Ok(true)
    };

    let node = format!(r#"job="node-exporter",instance="{busy}""#);
    let idle = format!(r#"node_cpu_seconds_total{{{node},mode="idle"}}"#);
    let pod = r#"job="kubelet",metrics_path="/metrics/cadvisor",node="busy",pod="annotated""#;
    let container = format!(r#"{pod},container!="",container!="POD""#);
    for offset in ["", "offset 170m"] {
        let cpu = |labels| {
            format!("sum(rate(container_cpu_usage_seconds_total{{{labels}}}[5m] {offset}))")
        };
        expect(&format!("1 - avg(rate({idle}[5m] {offset}))"), 0.75).await?;
        expect(
            &format!("node_memory_MemAvailable_bytes{{{node}}} {offset}"),
            (5 * GIB) as f64,
        )
        .await?;
        expect(
            &format!("container_memory_working_set_bytes{{{container}}} {offset}"),
            GIB as f64,
        )
        .await?;
        expect(&cpu(container.as_str()), 2.0).await?;
        expect(&cpu(pod), 6.0).await?;
        expect(&format!("rate(calls_total[5m] {offset})"), 7.0).await?;
    }

    sandbox.load().set_background("busy", Usage::default());
    let busy_share = format!("1 - avg(irate({idle}[1m]))");
    wait_until("the change is scraped", PATIENCE, async || {
        expect(&busy_share, 0.625).await
    })
    .await?;

    prometheus.stop();
    assert!(prometheus.query("up").await.is_err());
    Ok(())
}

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
    wait_until("the deleted node has no load", PATIENCE, async || {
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
        PATIENCE,
        async || {
            let ready = "get endpointslices -o jsonpath={..conditions.ready}";
            let allowed = "get pdb web -o jsonpath={.status.disruptionsAllowed}";
            Ok(kubectl(sandbox, ready)? == "true true true true"
                && kubectl(sandbox, allowed)? == "1")
        },
    )
    .await?;

    kubectl(sandbox, "delete deployment web")?;
    wait_until("its pods are gone", PATIENCE, async || {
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

#[test]
fn a_missing_program_is_an_error_that_names_the_setup_script() {
    let error = find_program("kube-nonesuch").unwrap_err().to_string();
    assert!(error.contains("kube-nonesuch") && error.contains("scripts/setup"));
}

/// The test runs itself again as the sandbox's owner, which dies without running destructors.
#[tokio::test]
async fn an_owner_ended_by_a_signal_leaves_nothing_behind() -> Result<()> {
    const THIS_TEST: &str = "sandbox::an_owner_ended_by_a_signal_leaves_nothing_behind";
    const OWNER: &str = "TRIMTAB_TEST_SANDBOX_OWNER";
    if env::var_os(OWNER).is_some() {
        let sandbox = Sandbox::start().await?;
        eprintln!("{}", sandbox.dir().display());
        tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
        return Ok(());
    }

    for signal in [Signal::TERM, Signal::KILL] {
        let mut owner = std::process::Command::new(env::current_exe()?);
        owner
            .args(["--exact", THIS_TEST, "--nocapture"])
            .env(OWNER, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut owner = Command::from(owner).kill_on_drop(true).spawn()?;
        let stderr = BufReader::new(owner.stderr.take().context("no stderr")?);
        let dir = PathBuf::from(stderr.lines().next_line().await?.context("no output")?);
        assert!(dir.is_dir() && processes_in(&dir)?.len() >= 3, "{dir:?}");

        // To the whole group, as a terminal sends Ctrl-C.
        let group = owner.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        kill_process_group(group.context("no process id")?, signal)?;
        assert_eq!(owner.wait().await?.code(), None);
        wait_until("nothing is left", PATIENCE, async || {
            let left = processes_in(&dir)?;
            ensure!(left.is_empty(), "{left:?}");
            Ok(!dir.exists())
        })
        .await?;
    }
    Ok(())
}
