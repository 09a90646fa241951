//! The alerts and the dashboard, against promtool and a real Prometheus.

use std::collections::BTreeSet;
use std::fs;

use trimtab::sandbox::PrometheusSpec;

use super::*;

/// The alerts, and the dashboard's queries, as the chart ships them.
async fn shipped(alerts: Value) -> Result<(Value, Vec<String>)> {
    let objects = chart::render(
        "default",
        &json!({"alerts": alerts, "dashboard": {"enabled": true}}),
    )
    .await?;
    let dashboard =
        &chart::find(&objects, "ConfigMap", "trimtab-dashboard")["data"]["trimtab.json"];
    let dashboard: Value = serde_json::from_str(text(dashboard))?;
    let queries = items(&dashboard["panels"])
        .flat_map(|panel| items(&panel["targets"]))
        .map(|target| text(&target["expr"]).replace("$__rate_interval", "1m"));
    Ok((
        chart::find(&objects, "PrometheusRule", "trimtab").clone(),
        queries.collect(),
    ))
}

fn alerts(object: &Value) -> impl Iterator<Item = &Value> {
    items(&object["spec"]["groups"]).flat_map(|group| items(&group["rules"]))
}

fn metric_names(source: &str) -> impl Iterator<Item = &str> {
    source
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("trimtab_"))
}

#[tokio::test]
async fn promtool_accepts_the_alerts_and_they_fire_when_they_should() -> Result<()> {
    let (object, _) = shipped(json!({
        "enabled": true,
        "labels": {"release": "monitoring"},
        "alertLabels": {"team": "platform"},
        "runbookUrl": "wiki/runbooks",
        "disabled": ["TrimtabPaused"],
    }))
    .await?;
    assert_eq!(object["metadata"]["labels"]["release"], "monitoring");
    assert!(alerts(&object).all(|alert| alert["alert"] != "TrimtabPaused"));

    let home = tempfile::tempdir()?;
    fs::write(home.path().join("rules.yaml"), object["spec"].to_string())?;
    fs::write(
        home.path().join("cases.yaml"),
        include_str!("alert-cases.yaml"),
    )?;
    for arguments in [
        ["check", "rules", "rules.yaml"],
        ["test", "rules", "cases.yaml"],
    ] {
        run(
            tool("promtool", home.path())?
                .current_dir(home.path())
                .args(arguments),
            "",
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn every_alert_has_a_runbook_and_every_query_names_declared_metrics() -> Result<()> {
    let (object, mut queries) = shipped(json!({"enabled": true})).await?;
    let runbooks = fs::read_to_string(repository("docs/reference/runbooks.md"))?;
    let headings: BTreeSet<_> = runbooks
        .lines()
        .filter_map(|line| line.strip_prefix("## "))
        .map(|heading| format!("docs/reference/runbooks.md#{}", heading.to_lowercase()))
        .collect();
    let links = alerts(&object).map(|alert| text(&alert["annotations"]["runbook_url"]).to_owned());
    assert_eq!(links.collect::<BTreeSet<_>>(), headings);

    let telemetry = fs::read_to_string(repository("src/live/runtime/telemetry.rs"))?;
    let declared: BTreeSet<_> = telemetry
        .split("describe_")
        .skip(1)
        .filter_map(|call| metric_names(call).next())
        .collect();
    queries.extend(alerts(&object).map(|alert| text(&alert["expr"]).to_owned()));
    for query in &queries {
        assert_ne!(metric_names(query).count(), 0, "{query}");
        for name in metric_names(query) {
            assert!(
                declared.contains(name.trim_end_matches("_bucket")),
                "{name} is not declared"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_query_runs_on_a_real_prometheus_that_scrapes_trimtab() -> Result<()> {
    /// Counters of things that do not happen here.
    const ABSENT: [&str; 4] = [
        "trimtab_fallbacks_total",
        "trimtab_shadow_choices_total",
        "trimtab_webhook_requests_total",
        "trimtab_dry_run_moves_total",
    ];
    let sandbox = cluster(&[("a", 1.0), ("b", 2.0)]).await?;
    sandbox.install_crds().await?;
    let rebalancer = json!({"mode": "active", "interval": "500ms", "sustain": "24h", "minPodAge": "0s", "notice": "200ms"});
    let settings =
        json!({"usage": {"interval": "200ms"}, "secondScheduler": {}, "rebalancer": rebalancer});
    let harness = Harness::start(sandbox, &settings.to_string()).await?;
    let (sandbox, admin) = (&harness.sandbox, harness.trimtab.admin_addr());
    let work = async {
        let mut stranded = small("stranded").pod()?;
        stranded.spec.as_mut().unwrap().scheduler_name = Some("trimtab".into());
        sandbox.create(&stranded).await?;
        harness
            .deploy(small("web").uses("100m", "64Mi").started_ago("1h"), 2)
            .await?;
        let pod = &harness.pods("web").await?[0].metadata.name;
        migrate(sandbox, json!({"podName": pod}), "Landed").await
    };
    let (prometheus, (), (object, panels)) = tokio::try_join!(
        sandbox.start_prometheus(PrometheusSpec::default().scrape(admin)),
        work,
        shipped(json!({"enabled": true})),
    )?;

    for query in &panels {
        let expects_data = metric_names(query).all(|name| !ABSENT.contains(&name));
        wait_until(&format!("{query} has data"), TIMEOUT, async || {
            Ok(!prometheus.query(query).await?.is_empty() || !expects_data)
        })
        .await?;
    }
    wait_until(
        "only the second scheduler's alerts hold",
        TIMEOUT,
        async || {
            let mut holding = Vec::new();
            for alert in alerts(&object) {
                if !prometheus.query(text(&alert["expr"])).await?.is_empty() {
                    holding.push(text(&alert["alert"]));
                }
            }
            // That one depends on how busy this machine is.
            holding.retain(|&name| name != "TrimtabSlow");
            ensure!(
                holding == ["TrimtabSecondSchedulerDown", "TrimtabPodsStranded"],
                "{holding:?} do"
            );
            Ok(true)
        },
    )
    .await?;

    let http = http_client()?;
    let metrics = http
        .get(format!("http://{admin}/metrics"))
        .send()
        .await?
        .text()
        .await?;
    run(
        tool("promtool", sandbox.dir())?.args(["check", "metrics"]),
        &metrics,
    )
    .await
    .map(drop)
}
