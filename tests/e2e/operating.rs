//! Shadow mode, opt-outs, `explain`, `doctor` and the status page.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::process::Command;
use trimtab::sandbox::{Sandbox, Workload, find_program, wait_until};

use crate::stage::*;

/// Runs a subcommand as the cluster's administrator: its exit status, and all that it printed.
async fn run(sandbox: &Sandbox, arguments: &str) -> Result<(i32, String)> {
    let output = Command::new(binary())
        .env_clear()
        .env("KUBECONFIG", sandbox.kubeconfig())
        .args(arguments.split(' '))
        .output()
        .await?;
    Ok((
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

/// The words of the line that starts with `first`.
fn line<'a>(text: &'a str, first: &str) -> Vec<&'a str> {
    text.lines()
        .find(|line| line.starts_with(first))
        .unwrap_or_else(|| panic!("no {first:?} in\n{text}"))
        .split_whitespace()
        .collect()
}

async fn finding(sandbox: &Sandbox, check: &str) -> Result<Value> {
    let (_, output) = run(sandbox, "doctor --json").await?;
    let findings: Vec<Value> = serde_json::Deserializer::from_str(&output)
        .into_iter()
        .next()
        .unwrap()?;
    ensure!(
        findings
            .iter()
            .all(|finding| (finding["verdict"] == "ok") == finding["remedy"].is_null()),
        "{output}"
    );
    Ok(findings
        .into_iter()
        .find(|finding| finding["check"] == check)
        .unwrap())
}

#[tokio::test]
async fn shadow_mode_and_opt_outs_leave_the_choice_to_the_scheduler() -> Result<()> {
    let sandbox = cluster(&[("hot", 9.5), ("cool", 1.5)]).await?;
    sandbox.install_crds().await?;
    let rebalancer =
        json!({"mode": "active", "interval": "300ms", "sustain": "0s", "minPodAge": "0s"});
    let shadow = json!({"usage": {"interval": "200ms"}, "extender": {"mode": "shadow"}, "rebalancer": rebalancer});
    let mut stage = Stage::start(sandbox, &shadow.to_string()).await?;
    let placed = stage.deploy(small("web").uses("300m", "64Mi"), 8).await?;
    assert!(placed["hot"] >= 3, "{placed:?}");
    wait_for_value(&stage.trimtab, "trimtab_shadow_choices_total", 8.0)
    .await?;
    assert_eq!(
        stage
            .trimtab
            .metric(r#"trimtab_shadow_choices_total{choice="worse"}"#)
            .await?,
        placed["hot"] as f64
    );
    assert!(
        stage
            .decisions("web")
            .await?
            .iter()
            .all(|decision| decision.ends_with("mode=shadow"))
    );
    wait_for_metric(&stage.trimtab, "trimtab_dry_run_moves_total", |moves| {
        moves > 0.0
    })
    .await?;
    assert_eq!(
        count_by_node(&stage.sandbox.placements("app=web").await?),
        placed
    );

    stage.trimtab.terminate().await?;
    let selector = json!({"matchLabels": {"team": "a"}});
    for (name, labels) in [
        ("in", json!({"team": "a"})),
        ("out", json!({"team": "a", "trimtab.dev/place": "false"})),
    ] {
        stage.sandbox.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})).await?;
    }
    let trimtab = stage
        .sandbox
        .start_trimtab(
            binary(),
            &json!({"extender": {"namespaceSelector": selector}}).to_string(),
        )
        .await?;
    let nodes = ["hot", "cool"];
    assert_eq!(
        scores(&trimtab, &small("a").namespace("in"), &nodes).await?,
        [0, 10]
    );
    for excluded in [
        small("b"),
        small("c").namespace("out"),
        small("d")
            .namespace("in")
            .label("trimtab.dev/place", "false"),
    ] {
        assert_eq!(scores(&trimtab, &excluded, &nodes).await?, [0, 0]);
    }
    Ok(())
}

#[tokio::test]
async fn doctor_follows_a_cluster_from_broken_to_well_and_past_an_uninstall() -> Result<()> {
    let sandbox = cluster(&[("a", 1.0), ("b", 1.0)]).await?;
    sandbox.load().fail_api(true);
    let (status, output) = run(&sandbox, "doctor").await?;
    assert!(
        status == 1 && output.contains("no trimtab is running in namespace default"),
        "{output}"
    );
    assert!(
        output.contains("to mend: install or mend metrics-server")
            && output.contains("kubectl apply -f manifests/crds"),
        "{output}"
    );

    // An account that may only read nodes and pods.
    let rbac = "rbac.authorization.k8s.io/v1";
    let rules = json!([{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list", "watch"]}]);
    sandbox.apply(json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": rules})).await?;
    let binding = json!({"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": "reader"},
        "roleRef": {"kind": "ClusterRole", "name": "reader"}, "subjects": [{"kind": "User", "name": "reader"}]});
    sandbox.apply(binding).await?;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(sandbox.kubeconfig())?)?;
    kubeconfig["users"][0]["user"]["as"] = json!("reader");
    let path = sandbox.dir().join("reader");
    std::fs::write(&path, kubeconfig.to_string())?;
    let weak = sandbox
        .start_trimtab_with_env(
            binary(),
            "model: {path: absent.onnx}",
            &[("KUBECONFIG", path.as_os_str())],
        )
        .await?;
    let (status, output) = run(
        &sandbox,
        &format!("doctor --url http://{}", weak.admin_addr()),
    )
    .await?;
    assert!(
        status == 1
            && output.contains("create pods/binding")
            && !output.contains("list nodes,")
            && output.contains("absent.onnx"),
        "{output}"
    );
    drop(weak);

    sandbox.load().fail_api(false);
    sandbox.install_crds().await?;
    let mut stage = Stage::start(sandbox, QUICK).await?;
    wait_for_value(&stage.trimtab, "trimtab_leader", 1.0).await?;
    assert_eq!(
        finding(&stage.sandbox, "scheduler").await?["detail"],
        "no scheduler named default-scheduler or trimtab has called"
    );
    stage.deploy(small("web"), 2).await?;
    next_sample(&stage.trimtab).await?;
    let (status, output) = run(&stage.sandbox, "doctor").await?;
    assert!(
        status == 0
            && output.lines().all(|line| line.starts_with("OK "))
            && output.contains("2 of 2 nodes and 2 of 2 pods"),
        "{output}"
    );

    stage
        .sandbox
        .create(&small("left-behind").scheduler("trimtab").deployment()?)
        .await?;
    stage.trimtab.terminate().await?;
    let workloads = finding(&stage.sandbox, "workloads").await?;
    assert!(
        workloads["verdict"] == "fail"
            && workloads["detail"]
                .to_string()
                .contains("Deployment default/left-behind"),
        "{workloads}"
    );
    Ok(())
}

#[tokio::test]
async fn explain_and_the_status_page_show_why_and_nothing_of_a_pods_spec() -> Result<()> {
    let sandbox = cluster(&[("hot", 2.0)]).await?;
    sandbox.install_crds().await?;
    let settings =
        "{usage: {interval: 200ms}, rebalancer: {interval: 300ms, sustain: 0s, minPodAge: 0s}}";
    let stage = Stage::start(sandbox, settings).await?;
    let secretive = json!({"containers": [{"name": "main", "image": "sandbox.invalid/app:1", "env": [{"name": "KEY", "value": "hunter2"}]}]});
    let web = Workload::new("web")
        .spec(secretive)
        .requests("250m", "64Mi")
        .uses("2", "1Gi")
        .started_ago("1h");
    stage.deploy(web, 3).await?;
    stage
        .sandbox
        .create(
            &small("pinned")
                .uses("1500m", "1Gi")
                .annotation("trimtab.dev/migrate", "false")
                .pod()?,
        )
        .await?;
    stage.sandbox.wait_for_ready("app=pinned", 1).await?;
    set_cores(&stage.sandbox, &[("cool", 1.0), ("mild", 4.0)]);
    stage.sandbox.add_nodes(["cool", "mild"].map(node)).await?;
    wait_for_metric(&stage.trimtab, "trimtab_planned_moves", |moves| moves > 0.0).await?;
    next_sample(&stage.trimtab).await?;

    let pod = stage.pods("web").await?[0].name_any();
    let (status, of_pod) = run(&stage.sandbox, &format!("explain pod default/{pod}")).await?;
    println!("{of_pod}");
    assert_eq!(
        (status, line(&of_pod, "requests"), line(&of_pod, "uses")),
        (
            0,
            vec!["requests", "250m", "64Mi"],
            vec!["uses", "2000m", "1024Mi"]
        )
    );
    assert!(
        of_pod.contains("Placement: policy=model")
            && of_pod.contains("would move, but this is a dry run: cool would gain")
    );
    assert_eq!(line(&of_pod, "cool")[..3], ["cool", "10", "30%"]);
    let (hot, mild) = (line(&of_pod, "hot"), line(&of_pod, "mild"));
    assert!(
        hot[2] == "95%" && hot[7] == "+25.0" && hot[4].parse::<f32>()? > mild[4].parse::<f32>()?
    );
    let (_, of_node) = run(&stage.sandbox, "explain node hot").await?;
    println!("{of_node}");
    assert_eq!(
        (line(&of_node, "requested")[1], line(&of_node, "used")[1]),
        ("8%", "95%")
    );
    assert_eq!(line(&of_node, "default/pinned").last(), Some(&"(OptedOut)"));
    for (arguments, cause) in [
        ("explain pod web", "NAMESPACE/NAME"),
        ("explain pod default/absent", "does not exist"),
        ("explain node absent", "does not exist"),
    ] {
        let (status, output) = run(&stage.sandbox, arguments).await?;
        assert!(
            status == 2 && output.contains(cause),
            "{arguments}: {output}"
        );
    }

    let markup = "<img src=x onerror=alert(1)>";
    stage.sandbox.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "trimtab-state"}, "data": {"breaker": markup}})).await?;
    wait_for_value(&stage.trimtab, "trimtab_breaker_tripped", 1.0)
    .await?;
    let page = format!("http://{}/", stage.trimtab.admin_addr());
    let dom = browse(&stage.sandbox, &page).await?;
    assert!(
        dom.contains("&lt;img src=x onerror=alert(1)&gt;") && !dom.contains("<img"),
        "{dom}"
    );
    assert!(
        dom.contains(r#"<div class="hot" title="memory 20%">95%<small>now"#)
            && dom.contains("<td>default/pinned</td>"),
        "{dom}"
    );
    assert!(
        ["<script", "<link", " src=\"", " href=\""]
            .iter()
            .all(|asset| !dom.contains(asset))
    );
    assert!(
        [&dom, &of_pod, &of_node]
            .iter()
            .all(|text| !text.contains("hunter2") && !text.contains("sandbox.invalid"))
    );

    run(&stage.sandbox, "resume").await?;
    let http = http_client()?;
    let planned = format!("<td>default/{}", &pod[..pod.len() - 5]);
    wait_until("the page lists the dry run's move", PATIENCE, async || {
        let text = http.get(&page).send().await?.text().await?;
        Ok(text
            .split("Recent migrations")
            .next()
            .unwrap()
            .contains(&planned))
    })
    .await?;
    assert_eq!(http.post(&page).send().await?.status(), 405);
    Ok(())
}

/// The document as Chromium has built it.
async fn browse(sandbox: &Sandbox, url: &str) -> Result<String> {
    let mut chromium = Command::new(find_program("chromium")?);
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-proxy-server";
    chromium
        .args(quiet.split(' '))
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    // It will not start as root otherwise.
    chromium.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    chromium
        .arg(format!(
            "--user-data-dir={}",
            sandbox.dir().join("browser").display()
        ))
        .args(["--dump-dom", url]);
    let output = tokio::time::timeout(PATIENCE, chromium.kill_on_drop(true).output()).await??;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}
