//! The real kubeadm writes the scheduler's static pod from the shipped patch, or the shipped settings.

use std::fs;

use super::*;

async fn static_pod(mut cluster: Value, patches: Value) -> Result<Value> {
    let home = tempfile::tempdir()?;
    // With a version and a socket given, kubeadm looks nothing up. This phase only writes a file.
    cluster["kubernetesVersion"] = json!("v1.34.3");
    let init = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "InitConfiguration",
        "nodeRegistration": {"name": "master", "criSocket": format!("unix://{}/none", home.path().display())},
        "patches": patches,
    });
    let config = home.path().join("kubeadm.yaml");
    fs::write(&config, format!("{init}\n---\n{cluster}\n"))?;
    let mut kubeadm = tool("kubeadm", home.path())?;
    kubeadm.env("KUBEADM_INIT_DRYRUN_DIR", home.path());
    kubeadm
        .args([
            "init",
            "phase",
            "control-plane",
            "scheduler",
            "--dry-run",
            "--config",
        ])
        .arg(config);
    run(&mut kubeadm, "").await?;
    Ok(serde_saphyr::from_str(&fs::read_to_string(
        home.path().join("kube-scheduler.yaml"),
    )?)?)
}

#[tokio::test]
async fn kubeadm_gives_the_scheduler_its_config_and_keeps_the_rest() -> Result<()> {
    let plain = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration"});
    for (cluster, patches) in [
        (
            plain,
            json!({"directory": repository("manifests/kubeadm/patches")}),
        ),
        (
            read_yaml("manifests/kubeadm/cluster-configuration.yaml")?,
            Value::Null,
        ),
    ] {
        let pod = static_pod(cluster, patches).await?;
        let scheduler = &pod["spec"]["containers"][0];
        for flag in [
            "--config=/etc/kubernetes/trimtab/scheduler.yaml",
            "--leader-elect=true",
        ] {
            assert!(
                items(&scheduler["command"]).any(|given| given == flag),
                "{scheduler}"
            );
        }
        for path in ["/etc/kubernetes/trimtab", "/etc/kubernetes/scheduler.conf"] {
            let mount = items(&scheduler["volumeMounts"])
                .find(|mount| mount["mountPath"] == path)
                .context(path)?;
            let volume = items(&pod["spec"]["volumes"])
                .find(|volume| volume["name"] == mount["name"])
                .context(path)?;
            assert_eq!(volume["hostPath"]["path"], path);
        }
    }
    Ok(())
}
