//! The chart's default install mode, from `helm install` to `helm uninstall`.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::release::{NAMESPACE, Release, assert_never_forbidden};
use super::*;

/// The scheduler that admission gives to a new pod.
async fn scheduler_in(sandbox: &Sandbox, namespace: &str) -> Result<String> {
    let flags = "--dry-run=server -o jsonpath={.spec.schedulerName}";
    kubectl(
        sandbox,
        &format!("run probe --image=app -n {namespace} {flags}"),
    )
    .await
}

#[tokio::test]
async fn a_labelled_namespace_is_placed_moved_and_let_go_under_the_shipped_account() -> Result<()> {
    let sandbox = cluster(&[("hot", 8.5), ("cool", 1.0)]).await?;
    let rebalancer = json!({"mode": "active", "interval": "500ms", "sustain": "24h", "minPodAge": "0s", "cooldown": "0s", "notice": "200ms"});
    let values = json!({
        "webhook": {"enabled": true},
        "rbac": {"surge": true},
        "config": {"usage": {"interval": "200ms"}, "rebalancer": rebalancer},
    });
    let release = Release::install(&sandbox, values).await?;
    let (mut trimtab, scheduler) =
        tokio::try_join!(release.start("trimtab"), release.start("kube-scheduler"))?;

    assert_eq!(
        scheduler_in(&sandbox, "default").await?,
        "default-scheduler"
    );
    kubectl(
        &sandbox,
        "label namespace default kube-system trimtab.dev/scheduler=enabled",
    )
    .await?;
    wait_until("the webhook acts", TIMEOUT, async || {
        Ok(scheduler_in(&sandbox, "default").await? == "trimtab")
    })
    .await
    .with_context(|| trimtab.log())?;
    assert_eq!(
        scheduler_in(&sandbox, "kube-system").await?,
        "default-scheduler"
    );

    // No other scheduler runs, so only the webhook can get this pod a node.
    let web = small("web").uses("100m", "64Mi").started_ago("1h");
    sandbox.create(&web.deployment()?).await?;
    let placements = sandbox.wait_for_ready("app=web", 1).await?;
    assert_eq!(count_by_node(&placements), only("cool", 1));
    let name = placements.keys().next().unwrap();
    let pods = kube::Api::<Pod>::default_namespaced(sandbox.client());
    assert!(
        pods.get(name)
            .await?
            .annotations()
            .contains_key("trimtab.dev/decision")
    );

    release.assert_healthy().await?;

    sandbox.add_nodes([node("spare")]).await?;
    sandbox.hold_readiness(true);
    let detached = async || {
        anyhow::Ok(
            pods.get(name)
                .await?
                .labels()
                .contains_key("trimtab.dev/migration"),
        )
    };
    migrate(
        &sandbox,
        json!({"podName": name, "strategy": "Surge", "targetNode": "spare"}),
        "Surging",
    )
    .await?;
    wait_until("the pod is detached", TIMEOUT, detached).await?;
    assert!(trimtab.terminate().await?.success());
    assert_never_forbidden(&trimtab);
    assert_never_forbidden(&scheduler);
    assert_eq!(
        scheduler_in(&sandbox, "default").await?,
        "default-scheduler",
        "the webhook fails open"
    );

    // With no replica left, the hook has to undo the move itself.
    let mut helm = admin("helm", &sandbox)?;
    let uninstall = run(
        helm.args(["uninstall", "trimtab", "-n", NAMESPACE, "--timeout=90s"]),
        "",
    );
    let hook = async {
        let pod = release.pod("drain").await?;
        let drain = release.command(&pod, &pod["spec"]["containers"][0]).await?;
        run(Command::from(drain).kill_on_drop(true), "").await?;
        let name = text(&pod["metadata"]["name"]);
        let done = json!({"status": {"phase": "Succeeded"}});
        kubectl(
            &sandbox,
            &format!("patch pod {name} -n {NAMESPACE} --subresource=status -p {done}"),
        )
        .await
    };
    tokio::try_join!(uninstall, hook)?;
    assert!(!detached().await?);
    assert_eq!(sandbox.wait_for_ready("app=web", 1).await?, placements);
    let kinds = "deployments,secrets,roles,rolebindings,clusterroles,clusterrolebindings,mutatingwebhookconfigurations";
    let left = format!("get {kinds} -A -o name -l app.kubernetes.io/name=trimtab");
    assert_eq!(kubectl(&sandbox, &left).await?, "");
    assert_eq!(kubectl(&sandbox, "get podmigrations -A -o name").await?, "");
    Ok(())
}
