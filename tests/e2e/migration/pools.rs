//! A cluster with pools, on nodes that are full by requests.

use trimtab::sandbox::{NodeSpec, SchedulerSpec};

use super::*;

const NODE_POOL: &str = "karpenter.sh/nodepool";

async fn set_budget(sandbox: &Sandbox, nodes: &str) -> Result<()> {
    let spec = json!({"disruption": {"budgets": [{"nodes": "100%"}, {"nodes": nodes, "schedule": "* * * * *", "duration": "1h"}]}});
    let pool = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "general"}, "spec": spec});
    wait_until("NodePools are served", TIMEOUT, async || {
        sandbox.apply(pool.clone()).await.map(|()| true)
    })
    .await
}

async fn get(harness: &Harness, path: &str) -> Result<String> {
    let url = format!("http://{}/{path}", harness.trimtab.admin_addr());
    Ok(http_client()?.get(url).send().await?.text().await?)
}

#[tokio::test]
async fn a_chain_relieves_a_full_pool_once_its_budget_allows_and_avoids_spot() -> Result<()> {
    let sandbox = cluster(&[]).await?;
    sandbox.install_crds().await?;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let spec = json!({"group": "karpenter.sh", "scope": "Cluster", "names": {"plural": "nodepools", "kind": "NodePool"}, "versions": [version]});
    sandbox.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "nodepools.karpenter.sh"}, "spec": spec})).await?;
    set_budget(&sandbox, "0").await?;
    let mut config: Value = serde_json::from_str(&settings(json!({"cooldown": "1h"})))?;
    config["pools"] = json!({"genral": {"objective": "pack"}});
    let harness = Harness::start(sandbox, &config.to_string()).await?;
    let sandbox = &harness.sandbox;

    // Each workload fills the only node that has room for it. Then `other` has 2 cores unrequested.
    let general = |name| node(name).label(NODE_POOL, "general");
    let ballast = |on, cpu| {
        service(&format!("on-{on}"), "0")
            .requests(cpu, "64Mi")
            .on_node(on)
            .pod()
    };
    sandbox.add_nodes([general("hot")]).await?;
    harness
        .deploy(service("hog", "4800m").requests("4500m", "64Mi"), 2)
        .await?;
    sandbox.add_nodes([general("cool")]).await?;
    harness
        .deploy(service("idle", "50m").requests("2", "64Mi"), 2)
        .await?;
    sandbox.create(&ballast("cool", "3")?).await?;
    sandbox.create(&ballast("other", "8")?).await?;
    let scratch = json!({"volumes": [{"name": "scratch", "emptyDir": {}}], "nodeSelector": {NODE_POOL: "gpu"}});
    let gpu = NodeSpec::new("gpu", 96, 1 << 40).label(NODE_POOL, "gpu");
    let spot = general("spot").label("karpenter.sh/capacity-type", "spot");
    sandbox
        .add_nodes([
            general("other"),
            spot,
            gpu.taint("gpu", "true", "NoSchedule"),
        ])
        .await?;
    let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
    harness
        .deploy(service("train", "1").spec(scratch).spec(tolerant), 2)
        .await?;
    next_sample(&harness.trimtab).await?;
    harness.rounds(4).await?;

    assert!(harness.statuses().await?.is_empty());
    assert!(
        get(&harness, "explain/workload/default/hog")
            .await?
            .contains("(NodePoolBudget)")
    );
    let train = get(&harness, "explain/workload/default/train").await?;
    assert!(
        train.contains("allow 1 of 5 nodes")
            && train.contains("That takes rebalancer.allow.emptyDir."),
        "{train}"
    );
    let coverage = finding(&harness.trimtab, "coverage").await?["detail"].to_string();
    assert!(
        coverage.contains("4 of 8 pods (50%) can move")
            && coverage.contains("allow.emptyDir would add"),
        "{coverage}"
    );
    let pools = finding(&harness.trimtab, "pools").await?;
    assert!(
        pools["verdict"] == "warn" && pools["detail"].to_string().contains("no node is in genral")
    );
    assert!(get(&harness, "").await?.contains("Nodes: general"));

    set_budget(sandbox, "10%").await?;
    let relieved = wait_until("two moves have landed", TIMEOUT, async || {
        let statuses = harness.statuses().await?;
        ensure!(statuses.len() == 2, "{statuses:?}");
        Ok(statuses.iter().all(|status| status["reason"] == "Landed"))
    });
    relieved.await.with_context(|| harness.trimtab.log())?;
    for (app, nodes) in [("hog", ["cool", "hot"]), ("idle", ["cool", "other"])] {
        let placements = sandbox.placements(&format!("app={app}")).await?;
        assert_eq!(
            Vec::from_iter(count_by_node(&placements).into_keys()),
            nodes
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_dry_run_lists_every_move_before_any_pod_is_handed_over() -> Result<()> {
    let sandbox = cluster(&[("hot", 0.1)]).await?;
    sandbox.install_crds().await?;
    let rebalancer = json!({"mode": "dry-run", "schedulerNames": ["trimtab"], "allow": {"surge": true}, "limits": {"perHour": 3}});
    let mut config: Value = serde_json::from_str(&settings(rebalancer))?;
    config["secondScheduler"] = json!({});
    let trimtab = sandbox.start_trimtab(binary(), &config.to_string()).await?;
    let harness = Harness::around(sandbox, trimtab, SchedulerSpec::stock()).await?;
    for (index, cpu) in ["3", "1500m", "1400m", "1400m", "1400m", "1300m"]
        .into_iter()
        .enumerate()
    {
        harness
            .deploy(service(&format!("w{index}"), cpu), 1)
            .await?;
    }
    harness
        .grow(&[("a", 0.0), ("b", 0.0), ("c", 0.0), ("d", 0.0)])
        .await?;

    // A node may have only two moves in flight.
    wait_for_value(&harness.trimtab, "trimtab_planned_moves", 3.0).await?;
    let note = harness
        .event("WouldMigrate")
        .await?
        .message
        .unwrap_or_default();
    assert!(
        note.contains("must first be under a scheduler that calls trimtab"),
        "{note}"
    );
    let page = get(&harness, "").await?;
    let (planned, _) = page.split_once("What can move").context("no coverage")?;
    assert!(
        planned.contains("<td>default/w0-") && planned.contains("hot (101% → 71%)"),
        "{planned}"
    );
    let limits = finding(&harness.trimtab, "limits").await?;
    assert!(
        limits["remedy"].to_string().contains("limits.perHour: 6"),
        "{limits}"
    );
    Ok(())
}
