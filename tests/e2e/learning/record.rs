//! Recording a real control plane: live, from inside the server, and from Prometheus.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use trimtab::sandbox::{PrometheusSpec, Workload};

use super::*;

/// Three replicas take `hot` to 95%. They may go to `cool`, and not to `barred`.
async fn crowded() -> Result<Sandbox> {
    let sandbox = cluster(&[("hot", 0.5), ("cool", 2.0)]).await?;
    sandbox
        .add_node(node("barred").taint("team", "other", "NoSchedule"))
        .await?;
    let web = Workload::new("web").requests("2", "1Gi").uses("3", "1Gi");
    sandbox
        .create(&web.started_ago("1h").replicas(3).deployment()?)
        .await?;
    // There is no scheduler here, and a template that named the node would pin its pods.
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::default_namespaced(sandbox.client());
    wait_until("the pods exist", TIMEOUT, async || {
        Ok(pods.list(&Default::default()).await?.items.len() == 3)
    })
    .await?;
    for pod in pods.list(&Default::default()).await? {
        let name = pod.metadata.name.unwrap();
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "hot"}});
        pods.create_subresource::<_, Value>("binding", &name, &Default::default(), &binding)
            .await?;
    }
    sandbox.wait_for_ready("app=web", 3).await?;
    wait_until("the load shows", TIMEOUT, async || {
        Ok(sandbox.load().node_usage()["hot"].cores > 9.0)
    })
    .await?;
    Ok(sandbox)
}

/// The whole lines of a recording's segments.
pub fn lines(folder: &Path) -> Vec<Value> {
    let read = |file: PathBuf| {
        let mut text = Vec::new();
        let _ = flate2::read::MultiGzDecoder::new(&fs::read(file).unwrap_or_default()[..])
            .read_to_end(&mut text);
        let lines = text.split(|&byte| byte == b'\n');
        lines.flat_map(serde_json::from_slice).collect::<Vec<_>>()
    };
    files(folder).into_iter().flat_map(read).collect()
}

/// Checks a replay of `crowded`, and gives its report.
async fn assert_relieved(user: &User, recording: &str) -> Result<Value> {
    let report = user
        .json(&format!(
            "simulate --recording {recording} --policy trimtab --log log"
        ))
        .await?;
    let [recorded, trimtab] = [0, 1].map(|index| &report["results"][index]);
    let hours = number(&report["hours"]);
    assert!(
        (number(&recorded["hot_node_hours"]) - hours).abs() < 1e-9,
        "{report:#}"
    );
    assert!(
        number(&trimtab["hot_node_hours_avoided"]) >= 0.49 * hours,
        "{report:#}"
    );
    assert!(
        number(&report["fidelity"]["mean_error"]) < 0.01,
        "{report:#}"
    );
    let log = fs::read_to_string(user.path("log/placements-trimtab.csv"))?;
    assert!(
        log.contains(",cool,move") && !log.contains("barred"),
        "{log}"
    );
    Ok(report)
}

#[tokio::test]
async fn a_live_recording_survives_a_kill_and_the_servers_own_keeps_to_its_cap() -> Result<()> {
    let sandbox = crowded().await?;
    let user = User::of(&sandbox).await?;
    let intervals = |folder| {
        lines(&user.path(folder))
            .iter()
            .filter(|line| line["at"].is_string())
            .count()
    };
    let settings = json!({
        "usage": {"interval": "200ms"},
        "recording": {"path": user.path("served"), "interval": "100ms", "rotateEvery": "1s", "maxSize": "16Ki"},
    });
    let trimtab = user.serve(&sandbox, &settings).await?;

    let mut recorder = user.command("record --out live --interval 1s").spawn()?;
    wait_until("five intervals are on disk", TIMEOUT, async || {
        Ok(intervals("live") >= 5)
    })
    .await?;
    recorder.kill().await?;
    let (before, segment) = (intervals("live"), files(&user.path("live")).pop().unwrap());
    let content = fs::read(&segment)?;
    fs::write(&segment, &content[..content.len() - 30])?;
    assert_eq!(intervals("live"), before - 1);
    assert!(
        user.run("record --out live --interval 1s --duration 1s")
            .await?
            .starts_with("Recorded")
    );
    let report = assert_relieved(&user, "live").await?;
    assert!(
        report["warnings"][0]
            .as_str()
            .unwrap()
            .contains("is truncated"),
        "{report:#}"
    );
    assert!(
        (number(&report["hours"]) * 3600.0).round() as usize >= before,
        "{report:#}"
    );
    assert_eq!((&report["nodes"], &report["pods"]), (&json!(3), &json!(3)));
    // The empty node that these pods may use is needed to relieve theirs.
    assert_eq!(report["removable_nodes"]["nodes"], json!([]));

    let oldest = files(&user.path("served")).remove(0);
    let writes = |outcome| format!("trimtab_recording_writes_total{{outcome=\"{outcome}\"}}");
    wait_until("the oldest file is deleted", TIMEOUT, async || {
        Ok(!oldest.exists())
    })
    .await?;
    assert!(trimtab.metric(&writes("ok")).await? > 10.0);
    trimtab.suspend()?;
    let sizes: Vec<_> = files(&user.path("served"))
        .iter()
        .flat_map(fs::metadata)
        .map(|it| it.len())
        .collect();
    assert!(
        sizes.len() > 3 && sizes.iter().sum::<u64>() <= 16 << 10,
        "{sizes:?}"
    );
    assert_relieved(&user, "served").await?;
    trimtab.resume()?;

    // Without its folder it cannot record, and answers the scheduler all the same.
    fs::rename(user.path("served"), user.path("moved"))?;
    wait_for_metric(&trimtab, &writes("failed"), |count| count > 0.0).await?;
    assert_eq!(
        scores(&trimtab, &small("probe"), &["hot", "cool"]).await?,
        [0, 10]
    );
    fs::create_dir(user.path("served"))?;
    wait_until("it records again", TIMEOUT, async || {
        Ok(intervals("served") > 1)
    })
    .await
}

#[tokio::test]
async fn the_past_comes_from_prometheus_in_pages_that_it_allows() -> Result<()> {
    let sandbox = crowded().await?;
    let names: Vec<_> = sandbox.placements("app=web").await?.into_keys().collect();
    // What kube-state-metrics and cAdvisor would have, with an idle job that has gone since.
    let series = move |elapsed: Duration| {
        let mut text = String::new();
        for node in ["hot", "cool"] {
            text +=
                &format!("kube_node_status_allocatable{{node=\"{node}\",resource=\"cpu\"}} 10\n");
            text += &format!(
                "kube_node_status_allocatable{{node=\"{node}\",resource=\"memory\"}} 4e10\n"
            );
        }
        let replicas = names.iter().map(|pod| (&**pod, "hot", "ReplicaSet", 2.0));
        let job =
            (elapsed.as_secs() < 300).then_some(("backup-29012340-x2x9k", "cool", "Job", 0.25));
        for (pod, node, kind, cores) in replicas.chain(job) {
            let labels = format!(r#"namespace="default",pod="{pod}",node="{node}""#);
            let owner = pod.rsplit_once('-').unwrap().0;
            text += &format!(
                "kube_pod_info{{{labels},created_by_kind=\"{kind}\",created_by_name=\"{owner}\"}} 1\n"
            );
            text += &format!(
                "kube_pod_container_resource_requests{{{labels},container=\"main\",resource=\"cpu\"}} {cores}\n"
            );
            if kind == "Job" {
                for (container, policy, cores) in [("proxy", "Always", 0.125), ("setup", "", 0.5)] {
                    let labels = format!("{labels},container=\"{container}\"");
                    text += &format!(
                        "kube_pod_init_container_info{{{labels},restart_policy=\"{policy}\"}} 1\n"
                    );
                    text += &format!(
                        "kube_pod_init_container_resource_requests{{{labels},resource=\"cpu\"}} {cores}\n"
                    );
                }
                text += &format!(
                    "container_memory_working_set_bytes{{{labels},container=\"main\"}} 1e6\n"
                );
            }
        }
        // Listed, but finished.
        text += "kube_pod_info{namespace=\"default\",pod=\"done\",node=\"cool\"} 1\n";
        text + "kube_pod_status_phase{namespace=\"default\",pod=\"done\",phase=\"Succeeded\"} 1\n"
    };
    let spec = PrometheusSpec::default()
        .past(Duration::from_secs(30 * 60))
        .most_samples(1200);
    let mut prometheus = sandbox.start_prometheus(spec.extra_series(series)).await?;
    let user = User::of(&sandbox).await?;
    let pull = format!("record --prometheus {} --since 29m", prometheus.url());

    let mut command = user.command(&format!("{pull} --out past"));
    let output = command.env("RUST_LOG", "trimtab=debug").output().await?;
    let log = String::from_utf8(output.stderr)?;
    assert!(log.contains("too many samples"), "{log}");
    assert_eq!(output.stdout, b"Recorded 117 intervals in past.\n", "{log}");
    let report = assert_relieved(&user, "past").await?;
    assert_eq!((&report["nodes"], &report["pods"]), (&json!(3), &json!(4)));

    let (_, log) = user
        .exits(0, &format!("{pull} --out bare --no-cluster"))
        .await?;
    assert!(
        log.contains("4 pods have no spec") && log.contains("are left out"),
        "{log}"
    );
    let report = assert_relieved(&user, "bare").await?;
    assert_eq!(report["nodes"], 2);
    assert_eq!(
        report["unknown"],
        json!({"node_constraints": 2, "pod_constraints": 4, "pod_requests": 0, "pod_use": 1})
    );
    let templates = &lines(&user.path("bare"))[1]["templates"];
    let described = |at: usize| {
        ["kind", "workload", "millicores"]
            .map(|key| templates[at][key].to_string())
            .join(" ")
    };
    assert_eq!(described(0), r#""CronJob" "default/backup" 625"#);
    assert_eq!(described(1), r#""Deployment" "default/web" 2000"#);

    user.is_refused("record --since 7d --out past", "needs --prometheus")
        .await?;
    prometheus.stop();
    let (_, log) = user
        .exits(1, &format!("{pull} --out none --no-cluster"))
        .await?;
    assert!(
        log.contains("from Prometheus") && files(&user.path("none")).is_empty(),
        "{log}"
    );
    Ok(())
}

#[tokio::test]
async fn intervals_lost_across_a_rotation_are_not_counted_and_fail_the_command() -> Result<()> {
    let sandbox = cluster(&[("only", 1.0)]).await?;
    let user = User::of(&sandbox).await?;
    let (folder, away) = (user.path("live"), user.path("away"));
    let mut recorder = user
        .command("record --out live --interval 100ms --rotate-every 300ms")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log = BufReader::new(recorder.stderr.take().unwrap()).lines();
    let intervals = || {
        lines(&folder)
            .iter()
            .filter(|line| line["at"].is_string())
            .count()
    };
    wait_until("two intervals are on disk", TIMEOUT, async || {
        Ok(intervals() >= 2)
    })
    .await?;

    fs::rename(&folder, &away)?;
    // Each file is warned of once, so by the third warning the second file has been given up.
    let mut warnings = 0;
    while warnings < 3 {
        let line = tokio::time::timeout(TIMEOUT, log.next_line()).await??;
        warnings += usize::from(line.unwrap().contains("cannot write"));
    }
    fs::rename(&away, &folder)?;
    kill_process(
        Pid::from_raw(recorder.id().unwrap() as i32).unwrap(),
        Signal::TERM,
    )?;

    let output = recorder.wait_with_output().await?;
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(
        String::from_utf8(output.stdout)?,
        format!("Recorded {} intervals in live.\n", intervals())
    );
    Ok(())
}
