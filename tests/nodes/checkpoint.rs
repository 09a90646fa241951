//! The strategy Checkpoint, with real CRIU.

use std::fs;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::counter::*;
use crate::harness::{App, Burn, Cluster, ClusterSpec, CpuLimit, Node, eventually, node_name, run};
use crate::migration::{Migration, NAMESPACE, has_ended};
use crate::scenario::with_cluster;

/// Ends with SIGKILL each process of the node that has this subcommand.
async fn kill(node: &Node, subcommand: &str) -> Result<()> {
    let script = r#"found=1
        for process in /proc/[0-9]*; do
            if mapfile -d '' words <"$process/cmdline" && [[ ${words[1]} == "$0" ]]; then
                kill -9 "${process#/proc/}" && found=0
            fi
        done
        exit $found"#;
    let mut bash = node.command("bash");
    run(bash.args(["-c", script, subcommand]), "").await?;
    Ok(())
}

/// A second container beside the restored one would find the port taken, and exit.
async fn assert_never_restarted(cluster: &Cluster, pod: &str) -> Result<()> {
    let last_state = "--output=jsonpath={.status.containerStatuses[0].lastState.terminated.reason}";
    let get = format!("get pod {pod} --namespace={NAMESPACE} {last_state}");
    assert_ne!(cluster.kubectl(&get).await?, "Error");
    Ok(())
}

async fn request(cluster: &Cluster, counter: &Counter) -> Result<(Pod, Migration)> {
    let pod = counter.pod(cluster).await?;
    let migration = Migration::request(cluster, &pod, "Checkpoint").await?;
    Ok((pod, migration))
}

#[test]
fn a_pod_keeps_its_memory_and_neither_a_restart_nor_another_pod_gets_it() -> Result<()> {
    with_cluster(ClusterSpec::default(), async |cluster| {
        let image = install_with_agents(cluster, json!({})).await?;
        let args = ["--memory-mib=256".into()];
        let mut counter = Counter::start(cluster, &image, "cache", &args, json!({})).await?;
        let checksum = counter.get(cluster, "/checksum").await?;
        // The second move is of a restored container.
        for _ in 0..2 {
            let (_, migration) = request(cluster, &counter).await?;
            migration.assert_ends("Succeeded", "Landed").await?;
            let checkpoint = &migration.status().await?["checkpoint"];
            assert!(
                checkpoint["state"] == "Restored"
                    && checkpoint["sizeBytes"].as_u64() > Some(256 << 20)
                    && checkpoint["pauseMillis"].as_u64() > checkpoint["transferMillis"].as_u64()
                    && checkpoint["lostWorkMillis"] == 0,
                "{checkpoint}"
            );
            assert_eq!(node_name(&counter.pod(cluster).await?), migration.target);
            assert!(counter.has_kept_its_state(cluster).await?);
            assert_eq!(counter.get(cluster, "/checksum").await?, checksum);
            assert_never_restarted(cluster, "cache").await?;
            migration.delete().await?;
            assert_no_checkpoint_is_left(cluster).await?;
        }
        cluster
            .kubectl(&format!("logs cache --namespace={NAMESPACE}"))
            .await?;

        // A refused create holds the move while the checkpoint lies on the target.
        let (_, migration) = request(cluster, &counter).await?;
        migration
            .status_when(|it| it["checkpoint"].is_object())
            .await?;
        let quota = format!("quota none --namespace={NAMESPACE}");
        cluster
            .kubectl(&format!("create {quota} --hard=pods=0"))
            .await?;
        migration
            .status_when(|it| it["reason"] == "CreateRefused")
            .await?;
        let target = cluster.node(&migration.target)?;
        let folder = fs::read_dir(target.path(CHECKPOINTS))?.next();
        let uid = folder.context("the target has no checkpoint")??.file_name();
        let archive = format!("{CHECKPOINTS}/{}/checkpoint.tar", uid.display());
        assert!(target.path(&archive).exists());
        let images = run(
            target
                .command("ctr")
                .args(["--namespace=k8s.io", "images", "list"]),
            "",
        )
        .await?;
        assert!(!images.contains("checkpoint"), "{images}");
        for (name, image, refusal) in [
            ("absolute", &archive[..], "InvalidImageName"),
            ("relative", &archive[1..], "ErrImageNeverPull"),
        ] {
            let container = json!({"name": "app", "image": image, "imagePullPolicy": "Never"});
            let mut thief = App::new("default", name).bare_pod();
            thief["spec"] = json!({"nodeName": target.name, "containers": [container]});
            cluster.apply(&[thief]).await?;
            eventually("the kubelet refuses the archive as an image", async || {
                let pod = cluster.kubectl(&format!("get pod {name}")).await?;
                ensure!(pod.contains(refusal), "{pod}");
                Ok(())
            })
            .await?;
        }
        cluster.kubectl(&format!("delete {quota}")).await?;
        migration.assert_ends("Succeeded", "Landed").await?;
        assert!(counter.has_kept_its_state(cluster).await?);

        _ = counter.try_get(cluster, "/exit").await;
        assert!(!counter.has_kept_its_state(cluster).await?);
        assert_no_checkpoint_is_left(cluster).await
    })
}

#[test]
fn the_planner_moves_an_annotated_pod_with_its_memory() -> Result<()> {
    let spec = ClusterSpec {
        cpu: CpuLimit::Quota { millicores: 400 },
        ..ClusterSpec::default()
    };
    with_cluster(spec, async |cluster| {
        let image = install_with_agents(cluster, json!({"sustain": "6s"})).await?;
        cluster.kubectl("cordon node-2").await?;
        let neighbour = App {
            burn: Some(Burn {
                millicores: vec![200],
                step: std::time::Duration::from_secs(1),
                start: std::time::SystemTime::now(),
            }),
            ..App::new(NAMESPACE, "neighbour")
        };
        cluster.apply(&[neighbour.bare_pod()]).await?;
        let annotated = json!({"metadata": {"annotations": {"trimtab.dev/strategy": "Checkpoint"}}, "spec": {"restartPolicy": "Never"}});
        let args = ["--burn=150".into()];
        let mut counter = Counter::start(cluster, &image, "job", &args, annotated).await?;
        cluster.kubectl("uncordon node-2").await?;

        let get = format!("get podmigrations --namespace={NAMESPACE} --output=json");
        let status = eventually("a planned move has ended", async || {
            let list: Value = serde_json::from_str(&cluster.kubectl(&get).await?)?;
            let status = list["items"][0]["status"].clone();
            ensure!(has_ended(&status), "it is {status}");
            Ok(status)
        })
        .await?;
        assert_eq!(status["checkpoint"]["state"], "Restored", "{status:#}");
        assert_eq!(node_name(&counter.pod(cluster).await?), "node-2");
        assert!(counter.has_kept_its_state(cluster).await?);
        Ok(())
    })
}

#[test]
fn a_node_without_criu_and_large_files_are_refused_and_a_failed_restore_starts_afresh() -> Result<()>
{
    with_cluster(ClusterSpec::default(), async |cluster| {
        let image = install_with_agents(cluster, json!({})).await?;
        let never = json!({"spec": {"restartPolicy": "Never"}});
        let mut counter = Counter::start(cluster, &image, "job", &[], never).await?;
        let pod = counter.pod(cluster).await?;
        let target = cluster
            .workers()
            .iter()
            .find(|it| it.name != node_name(&pod));
        let target = target.context("there is one worker")?;
        let [criu, hidden] = ["/usr/sbin/criu", "/usr/sbin/hidden"].map(|it| target.path(it));
        fs::rename(&criu, &hidden)?;
        let (_, migration) = request(cluster, &counter).await?;
        migration.assert_ends("Blocked", "Preflight").await?;
        let message = migration.status().await?["message"].to_string();
        assert!(
            message.contains(&format!("{} has no usable CRIU", target.name)),
            "{message}"
        );
        assert!(counter.has_kept_its_state(cluster).await?);
        migration.delete().await?;

        fs::rename(&hidden, &criu)?;
        target.write("/etc/criu/runc.conf", "images-dir /nowhere\n")?;
        let (_, migration) = request(cluster, &counter).await?;
        migration.assert_ends("Failed", "StateLost").await?;
        assert!(!counter.has_kept_its_state(cluster).await?);
        let large = Counter::start(cluster, &image, "large", &[], json!({})).await?;
        assert_large_files_are_refused(cluster, &large).await?;
        assert_no_checkpoint_is_left(cluster).await
    })
}

#[test]
fn a_checkpoint_that_would_fill_either_nodes_disk_is_refused() -> Result<()> {
    with_cluster(ClusterSpec::default(), async |cluster| {
        for node in cluster.workers() {
            fs::create_dir_all(node.path(CHECKPOINTS))?;
            let disk = ["--types=tmpfs", "--options=size=1G", "small", CHECKPOINTS];
            run(node.command("mount").args(disk), "").await?;
        }
        let image = install_with_agents(cluster, json!({"limits": {"missesInARow": 10}})).await?;
        for side in ["source", "target"] {
            let args = ["--memory-mib=64".into()];
            let mut counter = Counter::start(cluster, &image, side, &args, json!({})).await?;
            let pod = counter.pod(cluster).await?;
            let is_full = |node: &&Node| (node.name == node_name(&pod)) == (side == "source");
            let full = cluster.workers().iter().find(is_full);
            let full = full.context("there is one worker")?;
            // This leaves room for the checkpoint, but not above 15% of the disk.
            let ballast = format!("{CHECKPOINTS}/ballast");
            let length = ["--length=750MiB", &ballast];
            run(full.command("fallocate").args(length), "").await?;

            let (_, migration) = request(cluster, &counter).await?;
            migration.assert_ends("Blocked", "CheckpointFailed").await?;
            let message = migration.status().await?["message"].to_string();
            let cause = format!("{} can spare 120 without DiskPressure", full.name);
            assert!(message.contains(&cause), "{message}");
            assert_eq!(counter.pod(cluster).await?.uid(), pod.uid());
            assert!(counter.has_kept_its_state(cluster).await?);
            migration.delete().await?;
            fs::remove_file(full.path(&ballast))?;
        }
        assert_no_checkpoint_is_left(cluster).await
    })
}

#[test]
fn memory_is_kept_in_a_tainted_pool_through_a_new_containerd_a_cordon_and_a_cancelled_move()
-> Result<()> {
    with_cluster(ClusterSpec::default(), async |cluster| {
        for Node { name, .. } in cluster.workers() {
            cluster
                .kubectl(&format!("taint node {name} pool=batch:NoSchedule"))
                .await?;
        }
        let image = install_with_agents(cluster, json!({})).await?;
        let tolerant = json!({"spec": {"tolerations": [{"key": "pool", "operator": "Exists"}]}});
        let args = ["--memory-mib=256".into()];
        let mut counter = Counter::start(cluster, &image, "job", &args, tolerant.clone()).await?;

        let pod = counter.pod(cluster).await?;
        let source = cluster.node(node_name(&pod))?;
        source.restart_containerd().await?;
        eventually("the agent has restarted", async || {
            let agents = cluster
                .ready_pods(AGENTS, cluster.workers().len() + 1)
                .await?;
            let mut containers = agents
                .into_iter()
                .filter_map(|it| it.status?.container_statuses?.pop());
            ensure!(containers.any(|it| it.restart_count > 0));
            Ok(())
        })
        .await?;
        crate::install::wait_for_usage(cluster).await?;

        let (_, migration) = request(cluster, &counter).await?;
        until_frozen(source, &migration).await?;
        cluster
            .kubectl(&format!("cordon {}", migration.target))
            .await?;
        migration.assert_ends("Blocked", "CheckpointFailed").await?;
        assert_eq!(counter.pod(cluster).await?.uid(), pod.uid());
        assert!(counter.has_kept_its_state(cluster).await?);
        cluster
            .kubectl(&format!("uncordon {}", migration.target))
            .await?;
        migration.delete().await?;

        // The first pod has to wait after its failed move.
        let mut counter = Counter::start(cluster, &image, "other", &args, tolerant).await?;
        let (_, migration) = request(cluster, &counter).await?;
        while migration.status().await?["phase"] != "Replacing" {
            ensure!(!has_ended(&migration.status().await?));
        }
        let target = migration.target.clone();
        migration.delete().await?;
        assert_eq!(node_name(&counter.pod(cluster).await?), target);
        assert!(counter.has_kept_its_state(cluster).await?);
        assert_no_checkpoint_is_left(cluster).await
    })
}

async fn assert_large_files_are_refused(cluster: &Cluster, counter: &Counter) -> Result<()> {
    let pod = counter.pod(cluster).await?;
    let status = json!(pod.status);
    let id = status["containerStatuses"][0]["containerID"].as_str();
    let id = id
        .and_then(|it| it.strip_prefix("containerd://"))
        .context("it has no container")?;
    let file = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/rootfs/large");
    let node = cluster.node(node_name(&pod))?;
    run(
        node.command("fallocate").args(["--length=2100MiB", &file]),
        "",
    )
    .await?;
    // containerd counts a writable layer every ten seconds.
    tokio::time::sleep(std::time::Duration::from_secs(15)).await;
    let (_, migration) = request(cluster, counter).await?;
    migration.assert_ends("Blocked", "CheckpointFailed").await?;
    let message = migration.status().await?["message"].to_string();
    assert!(message.contains("changed files are too large"), "{message}");
    run(node.command("rm").arg(&file), "").await?;
    migration.delete().await
}

/// The source's agent notes the container just before it freezes it.
async fn until_frozen(source: &Node, migration: &Migration) -> Result<()> {
    loop {
        for folder in fs::read_dir(source.path(CHECKPOINTS))? {
            let state = fs::read(folder?.path().join("state.json")).unwrap_or_default();
            if serde_json::from_slice::<Value>(&state).is_ok_and(|it| it["frozen"].is_string()) {
                return Ok(());
            }
        }
        let status = migration.status().await?;
        ensure!(!has_ended(&status), "it ended unfrozen: {status}");
    }
}

/// `victim` is the leader, or the agent of the source or the target.
async fn kill_in_each_phase(cluster: &Cluster, victim: &str) -> Result<()> {
    let image = install_with_agents(cluster, json!({"limits": {"missesInARow": 10}})).await?;
    let args = ["--memory-mib=64".into()];
    type IsReached = fn(&Value) -> bool;
    let phases: [(&str, IsReached); 3] = [
        ("taking", |it| it["checkpoint"].is_object()),
        ("evicted", |it| it["phase"] == "Replacing"),
        ("restoring", |it| it["replacement"]["node"].is_string()),
    ];
    for (name, is_reached) in phases {
        let mut counter = Counter::start(cluster, &image, name, &args, json!({})).await?;
        let (pod, migration) = request(cluster, &counter).await?;
        while !is_reached(&migration.status().await?) {
            ensure!(
                !has_ended(&migration.status().await?),
                "it ended before {name}"
            );
        }
        if name == "taking" {
            until_frozen(cluster.node(node_name(&pod))?, &migration).await?;
        }
        if name == "restoring" {
            // About now, the agent is creating the container.
            tokio::time::sleep(std::time::Duration::from_millis(900)).await;
        }
        match victim {
            "leader" => kill(cluster.control_plane_node(), "serve").await?,
            "source" => kill(cluster.node(node_name(&pod))?, "checkpoint-agent").await?,
            _ => kill(cluster.node(&migration.target)?, "checkpoint-agent").await?,
        }
        let status = migration.status_when(has_ended).await?;
        println!(
            "{victim}, {name}: {} {}",
            status["reason"], status["checkpoint"]
        );
        let is_copy = counter.pod(cluster).await?.uid() != pod.uid();
        let has_kept = counter.has_kept_its_state(cluster).await?;
        // The status tells the truth, and a pod that was not replaced has lost nothing.
        assert_eq!(is_copy, status["replacement"].is_object(), "{status:#}");
        assert_eq!(has_kept, status["reason"] != "StateLost", "{status:#}");
        assert_never_restarted(cluster, name).await?;
        assert_no_checkpoint_is_left(cluster).await?;

        // New pods have no back-off from the crash.
        let (victims, count) = match victim {
            "leader" => ("app.kubernetes.io/name=trimtab", 2),
            _ => (AGENTS, cluster.workers().len() + 1),
        };
        let delete = format!("delete pods --namespace=trimtab --selector={victims}");
        cluster.kubectl(&delete).await?;
        cluster.ready_pods(victims, count).await?;
        crate::install::wait_for_usage(cluster).await?;
    }
    Ok(())
}

#[test]
fn killing_the_leader_loses_no_pod_and_leaves_no_checkpoint() -> Result<()> {
    with_cluster(ClusterSpec::default(), async |it| {
        kill_in_each_phase(it, "leader").await
    })
}

#[test]
fn killing_the_sources_agent_loses_no_pod_and_leaves_no_checkpoint() -> Result<()> {
    with_cluster(ClusterSpec::default(), async |it| {
        kill_in_each_phase(it, "source").await
    })
}

#[test]
fn killing_the_targets_agent_loses_no_pod_and_leaves_no_checkpoint() -> Result<()> {
    with_cluster(ClusterSpec::default(), async |it| {
        kill_in_each_phase(it, "target").await
    })
}
