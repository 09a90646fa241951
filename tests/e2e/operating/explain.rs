//! `trimtab explain`, and the status page in a real browser.

use kube::ResourceExt;
use trimtab::sandbox::{Workload, find_program, wait_until};

use super::*;

/// The words of the line that starts with `first`.
fn line<'a>(text: &'a str, first: &str) -> Vec<&'a str> {
    text.lines()
        .find(|line| line.starts_with(first))
        .unwrap_or_else(|| panic!("no {first:?} in\n{text}"))
        .split_whitespace()
        .collect()
}

#[tokio::test]
async fn explain_and_the_status_page_show_why_and_nothing_of_a_pods_spec() -> Result<()> {
    let sandbox = cluster(&[("hot", 2.0)]).await?;
    sandbox.install_crds().await?;
    let settings =
        "{usage: {interval: 200ms}, rebalancer: {interval: 300ms, sustain: 0s, minPodAge: 0s}}";
    let harness = Harness::start(sandbox, settings).await?;
    let secretive = json!({"containers": [{"name": "main", "image": "sandbox.invalid/app:1", "env": [{"name": "KEY", "value": "hunter2"}]}]});
    let web = Workload::new("web")
        .spec(secretive)
        .requests("250m", "64Mi")
        .uses("2", "1Gi")
        .started_ago("1h");
    harness.deploy(web, 3).await?;
    harness
        .sandbox
        .create(
            &small("pinned")
                .uses("1500m", "1Gi")
                .annotation("trimtab.dev/migrate", "false")
                .pod()?,
        )
        .await?;
    harness.sandbox.wait_for_ready("app=pinned", 1).await?;
    set_cores(&harness.sandbox, &[("cool", 1.0), ("mild", 4.0)]);
    harness
        .sandbox
        .add_nodes(["cool", "mild"].map(node))
        .await?;
    wait_for_metric(&harness.trimtab, "trimtab_planned_moves", |moves| {
        moves > 0.0
    })
    .await?;
    next_sample(&harness.trimtab).await?;

    let pod = harness.pods("web").await?[0].name_any();
    let (status, of_pod) = run(&harness.sandbox, &format!("explain pod default/{pod}")).await?;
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
    let (_, of_node) = run(&harness.sandbox, "explain node hot").await?;
    println!("{of_node}");
    assert_eq!(
        (line(&of_node, "requested")[1], line(&of_node, "used")[1]),
        ("8%", "95%")
    );
    assert_eq!(line(&of_node, "default/pinned").last(), Some(&"(OptedOut)"));
    let (_, of_workload) = run(&harness.sandbox, "explain workload default/web").await?;
    assert!(
        of_workload.contains("Migration: 3 of them can move."),
        "{of_workload}"
    );
    for (arguments, cause) in [
        ("explain pod web", "NAMESPACE/NAME"),
        ("explain pod default/absent", "does not exist"),
        ("explain node absent", "does not exist"),
        ("explain workload default/absent", "does not exist"),
    ] {
        let (status, output) = run(&harness.sandbox, arguments).await?;
        assert!(
            status == 2 && output.contains(cause),
            "{arguments}: {output}"
        );
    }

    let markup = "<img src=x onerror=alert(1)>";
    harness.sandbox.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "trimtab-state"}, "data": {"breaker": markup}})).await?;
    wait_for_value(&harness.trimtab, "trimtab_breaker_tripped", 1.0).await?;
    run(&harness.sandbox, "pause --reason <b>upgrades").await?;
    wait_for_value(&harness.trimtab, "trimtab_paused", 1.0).await?;
    let page = format!("http://{}/", harness.trimtab.admin_addr());
    let dom = browse(&harness.sandbox, &page).await?;
    assert!(
        dom.contains("&lt;img src=x onerror=alert(1)&gt;")
            && !dom.contains("<img")
            && dom.contains("Paused: &lt;b&gt;upgrades."),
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

    run(&harness.sandbox, "resume").await?;
    let http = http_client()?;
    let planned = format!("<td>default/{}", &pod[..pod.len() - 5]);
    wait_until("the page lists the dry run's move", TIMEOUT, async || {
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
    let output = tokio::time::timeout(TIMEOUT, chromium.kill_on_drop(true).output()).await??;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}
