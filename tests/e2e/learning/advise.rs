//! From a real cluster and its Prometheus to patches, and back into that cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use trimtab::sandbox::{MIB, PrometheusSpec, SchedulerSpec, Usage, Workload, find_program};

use super::record::lines;
use super::*;
use crate::install::chart;

async fn kubectl(sandbox: &Sandbox, user: &User, args: &str) -> Result<String> {
    let mut command = Command::new(find_program("kubectl")?);
    command
        .env_clear()
        .env("HOME", user.home.path())
        .env("KUBECONFIG", sandbox.kubeconfig());
    let output = command
        .current_dir(user.home.path())
        .args(args.split(' '))
        .output()
        .await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "kubectl {args}: {stderr}");
    Ok(String::from_utf8(output.stdout)?)
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec})
}

fn target(name: &str) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name})
}

fn deployment(workload: Workload, resources: &[Value]) -> Result<Value> {
    let containers = ["main", "proxy"].into_iter().zip(resources);
    let containers = containers
        .map(|(name, it)| json!({"name": name, "image": "sandbox.invalid/app:1", "resources": it}));
    let workload = workload
        .started_ago("1h")
        .spec(json!({"containers": Vec::from_iter(containers)}));
    Ok(json!(workload.deployment()?))
}

/// `web` and `twin` are alike, and each has an HPA. Each of the others has one reason not to be sized as it asks.
fn manifests() -> Result<Vec<Value>> {
    let requests = |cpu| json!({"requests": {"cpu": cpu, "memory": "1Gi"}});
    let mut all = Vec::new();
    for name in ["web", "twin"] {
        let workload = Workload::new(name).series("web").replicas(2);
        all.push(deployment(workload, &[requests("2"), requests("1")])?);
        let cpu = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}});
        let spec = json!({"scaleTargetRef": target(name), "minReplicas": 2, "maxReplicas": 20, "metrics": [cpu]});
        all.push(object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            name,
            spec,
        ));
    }
    for (name, cores, resources) in [
        (
            "guaranteed",
            "100m",
            json!({"limits": {"cpu": "1", "memory": "1Gi"}}),
        ),
        (
            "hungry",
            "1400m",
            json!({"requests": {"cpu": "200m", "memory": "1Gi"}, "limits": {"cpu": "1500m"}}),
        ),
        ("idle", "10m", requests("1")),
        ("killed", "250m", requests("1")),
        ("vertical", "250m", requests("1")),
    ] {
        all.push(deployment(
            Workload::new(name).uses(cores, "200Mi"),
            &[resources],
        )?);
    }
    let limits = json!({"limits": [{"type": "Container", "min": {"cpu": "150m"}}]});
    all.push(object("v1", "LimitRange", "floor", limits));
    Ok(all)
}

async fn add_vpa(sandbox: &Sandbox) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "verticalpodautoscalers.autoscaling.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "autoscaling.k8s.io", "scope": "Namespaced",
            "names": {"kind": "VerticalPodAutoscaler", "plural": "verticalpodautoscalers"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    sandbox.apply(crd).await?;
    let memory_only =
        json!({"containerPolicies": [{"containerName": "*", "controlledResources": ["memory"]}]});
    for (name, spec) in [
        (
            "vertical",
            json!({"targetRef": target("vertical"), "resourcePolicy": memory_only}),
        ),
        (
            "advisory",
            json!({"targetRef": target("idle"), "updatePolicy": {"updateMode": "Off"}}),
        ),
    ] {
        let vpa = object("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", name, spec);
        wait_until("VPAs are served", TIMEOUT, async || {
            sandbox.apply(vpa.clone()).await.map(|()| true)
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn patches_from_a_real_cluster_apply_roll_the_pods_and_leave_the_hpa_scaling_alike()
-> Result<()> {
    let sandbox = cluster(&[("a", 0.2), ("b", 0.2), ("c", 0.2)]).await?;
    let mut scheduler = sandbox.start_scheduler(SchedulerSpec::stock()).await?;
    let is_busy = Arc::new(AtomicBool::new(false));
    let busy = is_busy.clone();
    sandbox.load().replay(move |_, _| {
        let cores = if busy.load(Ordering::Relaxed) {
            3.6
        } else {
            0.6
        };
        Some(Usage::new(cores, 600 * MIB))
    });
    let manifests = manifests()?;
    for manifest in &manifests {
        sandbox.apply(manifest.clone()).await?;
    }
    add_vpa(&sandbox).await?;
    let pods = sandbox.wait_for_ready("app", 9).await?;
    let killed = pods
        .into_keys()
        .find(|it| it.starts_with("killed"))
        .unwrap();

    // The chart's account may read what advice needs only where the server records.
    let mut user = User::of(&sandbox).await?;
    let (_, log) = user.exits(0, "record --out denied --duration 1ms").await?;
    assert!(
        log.contains("cannot list limitranges, so `trimtab advise` can write no patches"),
        "{log}"
    );
    user.env = vec![(
        "KUBECONFIG",
        grant_chart_rbac(&sandbox, "recording: {path: /data}")
            .await?
            .into(),
    )];
    user.env.extend(User::new()?.env);

    let oom = format!(
        r#"kube_pod_container_status_last_terminated_reason{{namespace="default",pod="{killed}",container="main",reason="OOMKilled"}} 1"#
    );
    let past = PrometheusSpec::default().past(Duration::from_hours(24));
    let prometheus = sandbox
        .start_prometheus(past.extra_series(move |_| oom.clone()))
        .await?;
    user.run(&format!(
        "record --prometheus {} --since 1430m --interval 10m --out past",
        prometheus.url()
    ))
    .await?;
    user.write("prices.csv", "instance_type,price\ncore,0.04\nGiB,0.005")?;
    let report = user.json("advise --recording past --seeds 1 --patches base/advice --prices prices.csv --report advice.html").await?;
    let advised = |name: &str| {
        let mut all = report["workloads"].as_array().unwrap().iter();
        let it = all
            .find(|it| it["workload"] == format!("default/{name}"))
            .unwrap();
        (
            number(&it["advised_cpu"]),
            it["advised_memory"].as_u64().unwrap() / MIB,
        )
    };
    assert_eq!(
        ["web", "guaranteed", "hungry", "idle", "killed", "vertical"].map(advised),
        [
            (0.71, 690),
            (1.0, 1024),
            (1.5, 230),
            (0.15, 230),
            (0.295, 1024),
            (0.295, 1024)
        ],
        "{report:#}"
    );
    let [stock, with_advice] = ["stock", "advised"].map(|it| &report[it]);
    assert!(
        number(&with_advice["node_hours"]) < 0.6 * number(&stock["node_hours"]),
        "{report:#}"
    );
    assert!((number(&stock["cost"]) / number(&stock["node_hours"]) - 0.6).abs() < 1e-6);
    assert!(fs::read_to_string(user.path("advice.html"))?.contains("saved a month"));

    let values = fs::read_to_string(user.path("base/advice/trimtab-values.yaml"))?;
    let mut values: Value = serde_saphyr::from_str(&values)?;
    values["image"]["repository"] = "trimtab".into();
    chart::find(
        &chart::render("trimtab", &values).await?,
        "ClusterRole",
        "trimtab-evict",
    );

    user.write(
        "base/all.json",
        json!({"apiVersion": "v1", "kind": "List", "items": manifests}).to_string(),
    )?;
    user.write(
        "base/kustomization.yaml",
        "{resources: [all.json], components: [advice]}",
    )?;
    let built = kubectl(&sandbox, &user, "kustomize base").await?;
    assert!(
        built.contains("cpu: 355m") && built.contains("averageUtilization: 211"),
        "{built}"
    );

    for patch in files(&user.path("base/advice")) {
        let name = patch.file_name().unwrap().to_str().unwrap();
        if name.starts_with("default.") && !name.contains("twin") {
            kubectl(
                &sandbox,
                &user,
                &format!("patch -f base/advice/{name} --patch-file base/advice/{name}"),
            )
            .await?;
        }
    }
    kubectl(&sandbox, &user, "rollout status deployment --timeout=60s").await?;
    sandbox.wait_for_ready("app", 9).await?;
    let cpu =
        "get pods -l app!=twin -o jsonpath={.items[*].spec.containers[*].resources.requests.cpu}";
    wait_until("only the new pods are left", TIMEOUT, async || {
        Ok(kubectl(&sandbox, &user, cpu).await? == "1 1500m 150m 295m 295m 355m 355m 355m 355m")
    })
    .await?;

    // New pods stay Pending, so the load stays 7.2 cores, which is 4.8 replicas' worth at the old target.
    scheduler.kill();
    is_busy.store(true, Ordering::Relaxed);
    let _hpa_controller = sandbox.start_hpa_controller()?;
    let replicas =
        "get hpa -o jsonpath={.items[*].status.currentReplicas},{.items[*].status.desiredReplicas}";
    wait_until(
        "both HPAs have settled at five replicas",
        TIMEOUT,
        async || {
            let replicas = kubectl(&sandbox, &user, replicas).await?;
            ensure!(replicas == "5 5,5 5", "{replicas}");
            Ok(true)
        },
    )
    .await?;

    // A live recording has the containers too, and the kills that pods show.
    let status = json!({"status": {"containerStatuses": [{
        "name": "main", "image": "app", "imageID": "", "ready": true, "restartCount": 1,
        "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
    }]}});
    let pod = sandbox
        .placements("app=guaranteed")
        .await?
        .pop_first()
        .unwrap()
        .0;
    kubectl(
        &sandbox,
        &user,
        &format!("patch pod {pod} --subresource status --type merge -p {status}"),
    )
    .await?;
    user.run("record --out live --duration 1ms").await?;
    let line = &lines(&user.path("live"))[1];
    let id = line["oomKills"][0].as_u64().unwrap() as usize;
    assert_eq!(
        line["containers"][id][1]["workload"]["name"],
        "default/guaranteed"
    );
    assert_eq!(line["containerUse"][id], json!([id, 0.1, 200 * MIB]));
    assert_eq!(line["workloads"].as_array().unwrap().len(), 7);
    Ok(())
}

#[tokio::test]
async fn other_kinds_take_their_patches_and_an_hpa_is_left_alone_where_no_pod_would_roll()
-> Result<()> {
    let sandbox = cluster(&[("a", 0.2)]).await?;
    let _scheduler = sandbox.start_scheduler(SchedulerSpec::stock()).await?;
    let requests = [json!({"requests": {"cpu": "1", "memory": "1Gi"}})];
    for (kind, name) in [
        ("DaemonSet", "agent"),
        ("StatefulSet", "db"),
        ("StatefulSet", "manual"),
    ] {
        let like = deployment(Workload::new(name).uses("250m", "200Mi"), &requests)?;
        let mut spec =
            json!({"selector": like["spec"]["selector"], "template": like["spec"]["template"]});
        if name == "manual" {
            spec["updateStrategy"] = json!({"type": "OnDelete"});
        }
        sandbox.apply(object("apps/v1", kind, name, spec)).await?;
    }
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "manual"});
    let hpa = json!({"scaleTargetRef": target, "maxReplicas": 2});
    sandbox
        .apply(object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "manual",
            hpa,
        ))
        .await?;
    sandbox.wait_for_ready("app", 3).await?;

    let mut user = User::new()?;
    user.env.push(("KUBECONFIG", sandbox.kubeconfig().into()));
    let past = PrometheusSpec::default().past(Duration::from_hours(24));
    let prometheus = sandbox.start_prometheus(past).await?;
    let url = prometheus.url();
    user.run(&format!(
        "record --prometheus {url} --since 1430m --interval 10m --out past"
    ))
    .await?;
    let report = user
        .json("advise --recording past --seeds 1 --patches advice")
        .await?;
    assert!(
        report["workloads"][2]["notes"]
            .to_string()
            .contains("not restart its pods"),
        "{report:#}"
    );
    assert_eq!(files(&user.path("advice")).len(), 4);
    for (kind, name) in [("daemonset", "agent"), ("statefulset", "db")] {
        let file = format!("advice/default.{kind}.{name}.yaml");
        kubectl(
            &sandbox,
            &user,
            &format!("patch -f {file} --patch-file {file}"),
        )
        .await?;
    }
    let cpu = "get pods -o jsonpath={.items[*].spec.containers[*].resources.requests.cpu}";
    wait_until("the patched workloads have rolled", TIMEOUT, async || {
        Ok(kubectl(&sandbox, &user, cpu).await? == "295m 295m 1")
    })
    .await
}

#[tokio::test]
async fn bad_input_is_refused_before_the_work() -> Result<()> {
    let user = User::new()?;
    user.write("types.csv", "instance_type,price\nm6i.large,0.1")?;
    user.write("mine/kustomization.yaml", "resources: []")?;
    for (args, cause) in [
        ("", "--recording"),
        ("--recording missing", "missing"),
        ("--scenario fleet --patches out", "cannot be used with"),
        ("--scenario fleet --prices types.csv", "no node has a price"),
        ("--scenario fleet --prices none.csv", "none.csv"),
        (
            "--recording missing --patches mine",
            "was not written by trimtab",
        ),
    ] {
        user.is_refused(&format!("advise {args}"), cause).await?;
    }
    Ok(())
}
