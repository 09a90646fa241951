//! The kustomize bases and the chart's other values.

use std::fs;

use super::*;

const BASES: [&str; 3] = ["second-scheduler", "service", "kubeadm"];

#[tokio::test]
async fn the_bases_are_what_the_chart_renders_and_hold_no_secret() -> Result<()> {
    let fresh = tempfile::tempdir()?;
    run(
        Command::new(repository("scripts/render-manifests")).arg(fresh.path()),
        "",
    )
    .await?;
    let bases = BASES
        .iter()
        .chain(&["monitoring", "learning"])
        .map(|base| format!("kustomize/{base}/rendered.yaml"));
    let crds =
        ["crds/podmigrations", "files/servicescalers"].map(|crd| format!("chart/{crd}.yaml"));
    assert_eq!(
        fs::read_dir(repository("manifests/crds"))?.count(),
        crds.len()
    );
    for file in bases.chain(crds) {
        let committed = fs::read_to_string(repository("manifests").join(&file))?;
        let current = committed == fs::read_to_string(fresh.path().join(&file))?;
        assert!(
            current,
            "manifests/{file} is out of date: run scripts/render-manifests"
        );
        assert!(!committed.contains("kind: Secret"), "{file}");
    }
    assert_eq!(
        read_yaml("manifests/chart/Chart.yaml")?["appVersion"],
        env!("CARGO_PKG_VERSION")
    );
    Ok(())
}

#[tokio::test]
async fn the_chart_configures_the_scheduler_as_the_shipped_files_do() -> Result<()> {
    for (values, file) in [
        (json!({"attach": "control-plane"}), "default-scheduler"),
        (json!({"attach": "second-scheduler"}), "second-scheduler"),
        (
            json!({"attach": "control-plane", "prioritizeOnly": true}),
            "prioritize-only",
        ),
    ] {
        let objects = chart::render("kube-system", &values).await?;
        let config =
            &chart::find(&objects, "ConfigMap", "trimtab-scheduler")["data"]["scheduler.yaml"];
        assert_eq!(
            serde_saphyr::from_str::<Value>(text(config))?,
            read_yaml(&format!("scheduler-config/{file}.yaml"))?
        );
    }
    Ok(())
}

#[tokio::test]
async fn values_stay_text_and_wrong_ones_are_refused_by_name() -> Result<()> {
    let awkward = "a: \"b\" # {{ .c }}\n- d";
    let values = json!({
        "podAnnotations": {"note": awkward},
        "podLabels": {"team": "true", "app.kubernetes.io/name": "other"},
        "image": {"tag": "1.10"},
        "config": {"rebalancer": {"mode": "off", "health": {"latencyQuery": awkward}}},
    });
    let objects = chart::render("123", &values).await?;
    let deployment = chart::find(&objects, "Deployment", "trimtab");
    let pod = &deployment["spec"]["template"];
    assert_eq!(deployment["metadata"]["namespace"], "123");
    assert_eq!(pod["metadata"]["annotations"]["note"], awkward);
    assert_eq!(pod["metadata"]["labels"]["team"], "true");
    assert_eq!(
        pod["metadata"]["labels"]["app.kubernetes.io/name"],
        "trimtab"
    );
    assert_eq!(pod["spec"]["containers"][0]["image"], "trimtab:1.10");
    assert!(text(&pod["spec"]["containers"][1]["image"]).ends_with("/kube-scheduler:v1.34.1"));
    let config = chart::settings(text(
        &chart::find(&objects, "ConfigMap", "trimtab")["data"]["config.yaml"],
    ))?;
    assert_eq!(config["rebalancer"]["health"]["latencyQuery"], awkward);
    assert_eq!(config["rebalancer"]["mode"], "off");

    for (values, cause) in [
        (json!({"replica": 3}), "replica"),
        (json!({"config": {"rebalancer": {"mode": false}}}), "mode"),
        (
            json!({"secondScheduler": {"name": "default-scheduler"}}),
            "name",
        ),
        (
            json!({"attach": "service", "webhook": {"enabled": true}}),
            "needs attach",
        ),
        (
            json!({"webhook": {"enabled": true}, "tls": {"issuer": "existing"}}),
            "tls.caBundle",
        ),
    ] {
        let error = chart::render("default", &values)
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{values}: {error}");
    }
    Ok(())
}

/// An operator's kind, without its schema.
fn stub_crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

#[tokio::test]
async fn every_base_and_the_chart_with_everything_on_apply_to_the_api_server() -> Result<()> {
    let sandbox = cluster(&[("master", 0.0), ("worker", 0.0)]).await?;
    for (group, kinds) in [
        (
            "monitoring.coreos.com",
            ["ServiceMonitor", "PrometheusRule"],
        ),
        ("cert-manager.io", ["Issuer", "Certificate"]),
    ] {
        for kind in kinds {
            sandbox.apply(stub_crd(group, kind)).await?;
        }
    }
    kubectl(
        &sandbox,
        "label node master node-role.kubernetes.io/control-plane=",
    )
    .await?;
    kubectl(
        &sandbox,
        "taint node master node-role.kubernetes.io/control-plane:NoSchedule",
    )
    .await?;
    let apply = || {
        let mut kubectl = admin("kubectl", &sandbox).unwrap();
        kubectl.args(["apply", "--validate=strict", "--warnings-as-errors"]);
        kubectl
    };
    let pods_are = async |count: usize| {
        wait_until(&format!("{count} pods are admitted"), TIMEOUT, async || {
            Ok(kubectl(&sandbox, "get pods -n kube-system -o name")
                .await?
                .lines()
                .count()
                == count)
        })
        .await
    };

    for (base, pods) in BASES.into_iter().zip([2, 2, 1]) {
        run(
            apply()
                .arg("-k")
                .arg(repository("manifests/kustomize").join(base)),
            "",
        )
        .await?;
        pods_are(pods).await?;
        kubectl(
            &sandbox,
            "delete deployments,daemonsets --all -n kube-system",
        )
        .await?;
        pods_are(0).await?;
    }
    run(
        apply()
            .arg("-k")
            .arg(repository("manifests/kustomize/monitoring")),
        "",
    )
    .await?;

    let (on, peers) = (json!({"enabled": true}), json!([{"namespaceSelector": {}}]));
    for attach in ["second-scheduler", "service"] {
        let values = json!({
            "attach": attach,
            "webhook": {"enabled": attach == "second-scheduler"},
            "tls": {"issuer": "cert-manager"},
            "serviceMonitor": on, "alerts": on, "dashboard": on,
            "networkPolicy": {"adminFrom": peers, "extenderFrom": peers, "webhookFrom": peers},
            "secondScheduler": {"percentageOfNodesToScore": 100},
            "imagePullSecrets": [{"name": "pull"}],
            "tolerations": [{"operator": "Exists"}],
            "extraVolumes": [{"name": "model", "configMap": {"name": "model"}}],
            "extraVolumeMounts": [{"name": "model", "mountPath": "/model"}],
            "config": {"rebalancer": {"mode": "active", "allow": {"surge": true, "recreateIn": ["default"]}}},
        });
        let objects = chart::render("kube-system", &values).await?;
        assert!(objects.iter().all(|object| object["kind"] != "Secret"));
        assert_eq!(
            chart::find(&objects, "Certificate", "trimtab-tls")["spec"]["dnsNames"],
            json!(["trimtab.kube-system.svc"])
        );
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        run(apply().args(["-f", "-"]), &list.to_string()).await?;
    }
    Ok(())
}
