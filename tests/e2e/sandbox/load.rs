//! The simulated load, as the metrics API and Prometheus report it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;
use trimtab::sandbox::{GIB, MIB, NodeSpec, PrometheusSpec, Usage, Workload};

use super::*;

const NODE_METRICS: &str = "/apis/metrics.k8s.io/v1beta1/nodes";

fn get(sandbox: &Sandbox, path: &str) -> Result<Value> {
    let body = kubectl(sandbox, &format!("get --raw {path}"))?;
    Ok(serde_json::from_str(&body)?)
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
    wait_until("the annotation is read again", TIMEOUT, async || {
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
    wait_until("the change is scraped", TIMEOUT, async || {
        expect(&busy_share, 0.625).await
    })
    .await?;

    prometheus.stop();
    assert!(prometheus.query("up").await.is_err());
    Ok(())
}
