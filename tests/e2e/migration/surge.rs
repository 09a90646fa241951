//! A lone replica moves without a moment's downtime.

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Patch, PatchParams};

use super::*;

#[tokio::test]
async fn a_lone_replica_is_ready_throughout_a_move_a_rollback_and_a_rollout() -> Result<()> {
    let mut stage = one_node(&by_hand(
        json!({"timeout": "5s", "limits": {"missesInARow": 9}}),
    ))
    .await?;
    for app in ["lone", "stuck", "rolled", "guarded", "stray"] {
        // Not backdated: of two Ready pods, a ReplicaSet keeps the one that has been Ready longer.
        stage
            .deploy(small(app).annotation("trimtab.dev/migrate", "true"), 1)
            .await?;
    }
    stage.grow(&[("target", 0.0)]).await?;
    let budget = |app: &str, least: u32| {
        let spec = json!({"minAvailable": least, "selector": {"matchLabels": {"app": app}}});
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec})
    };
    stage.sandbox.apply(budget("lone", 1)).await?;
    stage.sandbox.apply(budget("guarded", 2)).await?;
    let low_water = LowWater::start(&stage.sandbox).await;
    let deployments = Api::<Deployment>::default_namespaced(stage.sandbox.client());

    assert_eq!(
        stage
            .try_move("by-eviction", "lone", json!({"strategy": "Evict"}))
            .await?,
        "LoneReplica"
    );
    let generation = deployments.get("lone").await?.metadata.generation;
    assert_eq!(stage.try_move("lone", "lone", json!({})).await?, "Landed");
    assert_eq!(node_of(&stage.sole_pod("lone").await?), "target");
    assert_eq!(
        deployments.get("lone").await?.metadata.generation,
        generation,
        "its spec was never touched"
    );

    // The API server answers 429 for this one, even once its replacement is Ready.
    let guarded = stage.request_for("guarded", "guarded", json!({})).await?;
    stage
        .status_when("guarded", |status| !status["replacement"].is_null())
        .await?;
    stage.sandbox.wait_for_ready("app=guarded", 2).await?;
    stage.sandbox.hold_readiness(true);
    let stuck = stage.request_for("stuck", "stuck", json!({})).await?;
    assert_eq!(
        [
            stage.outcome("guarded").await?,
            stage.outcome("stuck").await?
        ],
        ["RolledBack"; 2]
    );
    assert_eq!(stage.sole_pod("guarded").await?.labels(), guarded.labels());
    let restored = stage.sole_pod("stuck").await?;
    assert_eq!(
        (restored.uid(), restored.labels(), restored.annotations()),
        (stuck.uid(), stuck.labels(), stuck.annotations())
    );

    // After a rollout, the old ReplicaSet would delete the pod if it were given back.
    let old = stage.request_for("rolled", "rolled", json!({})).await?;
    stage
        .status_when("rolled", |status| !status["replacement"].is_null())
        .await?;
    let new_template = json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}});
    deployments
        .patch(
            "rolled",
            &PatchParams::default(),
            &Patch::Merge(new_template),
        )
        .await?;
    stage.phase("rolled", "RollingBack").await?;
    stage.rounds(3).await?;
    assert!(
        stage
            .pods("rolled")
            .await?
            .iter()
            .any(|pod| pod.uid() == old.uid() && is_serving(pod))
    );
    stage.sandbox.hold_readiness(false);
    stage.outcome("rolled").await?;
    assert_eq!(stage.sole_pod("rolled").await?.labels()["version"], "2");

    // A move that is deleted by force leaves its pod to the sweep, which runs even with the mode off.
    stage.sandbox.hold_readiness(true);
    let stray = stage.request_for("stray", "stray", json!({})).await?;
    stage
        .status_when("stray", |status| !status["replacement"].is_null())
        .await?;
    stage.trimtab.kill();
    migrations(&stage.sandbox)
        .patch(
            "stray",
            &PatchParams::default(),
            &Patch::Merge(json!({"metadata": {"finalizers": null}})),
        )
        .await?;
    migrations(&stage.sandbox)
        .delete("stray", &Default::default())
        .await?;
    stage.trimtab = stage
        .sandbox
        .start_trimtab(binary(), &settings(json!({"mode": "off"})))
        .await?;
    assert_eq!(stage.sole_pod("stray").await?.uid(), stray.uid());

    assert_eq!(
        ["lone", "stuck", "rolled", "guarded", "stray"].map(|app| low_water.of(app)),
        [1; 5]
    );
    Ok(())
}
