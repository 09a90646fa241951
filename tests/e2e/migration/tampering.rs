//! Nothing that a user writes on a PodMigration loses a pod, evades a cap, or creates a pod.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;

use super::*;

async fn edit(harness: &Harness, name: &str, metadata: Value) -> Result<()> {
    let patch = Patch::Merge(json!({"metadata": metadata}));
    migrations(&harness.sandbox)
        .patch(name, &Default::default(), &patch)
        .await?;
    Ok(())
}

async fn set_status(harness: &Harness, name: &str, status: Value) -> Result<()> {
    let patch = Patch::Merge(json!({"status": status}));
    migrations(&harness.sandbox)
        .patch_status(name, &Default::default(), &patch)
        .await?;
    Ok(())
}

async fn delete(harness: &Harness, name: &str) -> Result<()> {
    migrations(&harness.sandbox)
        .delete(name, &Default::default())
        .await?;
    Ok(())
}

async fn until_gone(harness: &Harness, name: &str) -> Result<()> {
    wait_until("the PodMigration is gone", TIMEOUT, async || {
        Ok(migrations(&harness.sandbox).get_opt(name).await?.is_none())
    })
    .await
}

fn recreating() -> String {
    let limits = json!({"inFlightPerNamespace": 4, "inFlightPerNode": 4});
    manual_settings(json!({"allow": {"recreateIn": ["default"]}, "limits": limits}))
}

#[tokio::test]
async fn a_surge_counts_against_the_cap_even_if_it_is_deleted() -> Result<()> {
    let harness = one_node(&manual_settings(json!({"limits": {"perHour": 2}}))).await?;
    for app in ["one", "two", "three"] {
        harness.deploy(opted_in(app), 1).await?;
    }
    harness.grow(&[("target", 0.0)]).await?;
    harness.sandbox.hold_readiness(true);
    for (app, is_forced) in [("one", false), ("two", true)] {
        let old = harness.request_for("again", app, json!({})).await?;
        harness
            .status_when("again", |it| !it["replacement"].is_null())
            .await?;
        if is_forced {
            edit(&harness, "again", json!({"finalizers": null})).await?;
        }
        delete(&harness, "again").await?;
        until_gone(&harness, "again").await?;
        assert_eq!(harness.sole_pod(app).await?.uid(), old.uid());
    }
    assert_eq!(
        harness.try_move("again", "three", json!({})).await?,
        "HourlyCap"
    );
    Ok(())
}

#[tokio::test]
async fn a_recreated_pod_comes_back_whatever_is_done_to_its_podmigration() -> Result<()> {
    let mut harness = one_node(&recreating()).await?;
    let apps = ["replaced", "labelled", "finished", "rewritten"];
    for app in apps {
        harness.sandbox.create(&opted_in(app).pod()?).await?;
    }
    harness.sandbox.wait_for_ready("app", apps.len()).await?;
    harness.grow(&[("target", 0.0)]).await?;
    // Under this policy, each move stays between the eviction and the copy.
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    admit_only(&harness.sandbox, rule.clone(), "request.dryRun").await?;
    let pods = Api::<Pod>::default_namespaced(harness.sandbox.client());
    let mut trials = 0;
    wait_until("the policy is in force", TIMEOUT, async || {
        trials += 1;
        let trial = small(&format!("trial-{trials}")).scheduler("none").pod()?;
        Ok(pods.create(&Default::default(), &trial).await.is_err())
    })
    .await?;

    for (index, app) in apps.into_iter().enumerate() {
        harness.request_for(app, app, json!({})).await?;
        let status = harness
            .status_when(app, |it| it["reason"] == "CreateRefused")
            .await?;
        assert!(status["savedPod"].is_null() && harness.pods(app).await?.is_empty());
        harness.trimtab.kill();
        match index {
            // This is what `kubectl replace` does to the metadata.
            0 => {
                edit(&harness, app, json!({"finalizers": null})).await?;
                delete(&harness, app).await?;
            }
            1 => {
                edit(
                    &harness,
                    app,
                    json!({"labels": {"trimtab.dev/finished": "false"}}),
                )
                .await?
            }
            2 => {
                edit(
                    &harness,
                    app,
                    json!({"labels": {"trimtab.dev/finished": "true"}}),
                )
                .await?
            }
            _ => set_status(&harness, app, json!({"phase": "Succeeded", "plan": null})).await?,
        }
        harness.trimtab.restart().await?;
    }
    admit_only(&harness.sandbox, rule, "true").await?;
    for app in apps {
        assert_eq!(
            harness.sole_pod(app).await?.annotations()["trimtab.dev/migrate"],
            "true"
        );
    }
    Ok(())
}

/// Writes a Recreate whose pod is gone and whose status holds the copy, as the first release left it.
async fn leave_in_flight(harness: &Harness, name: &str) -> Result<()> {
    let now = format!("{:.6}", jiff::Timestamp::now());
    let mut pod = json!(opted_in(name).pod()?);
    harness.request(name, json!({"podName": name})).await?;
    let uid = migrations(&harness.sandbox).get(name).await?.uid();
    pod["metadata"]["annotations"]["trimtab.dev/recreated-by"] = json!(uid);
    let plan = json!({
        "made": now, "strategy": "Recreate", "source": "source", "target": "target", "costBefore": 1.0,
        "podUID": "gone", "workloadKind": "Pod", "workloadName": name, "scheduler": "default-scheduler",
        "replicas": 1, "youngestCreated": now, "youngestUIDs": ["gone"],
    });
    let status =
        json!({"phase": "Replacing", "phaseSince": now, "plan": plan, "savedPod": pod.to_string()});
    set_status(harness, name, status).await
}

#[tokio::test]
async fn a_pod_in_a_status_is_created_only_at_the_upgrade() -> Result<()> {
    let mut harness = one_node(&recreating()).await?;
    harness.grow(&[("target", 0.0)]).await?;
    harness.rounds(1).await?;
    harness.trimtab.kill();
    // The first release had no such ConfigMap.
    Api::<ConfigMap>::default_namespaced(harness.sandbox.client())
        .delete("trimtab-moves", &Default::default())
        .await?;
    leave_in_flight(&harness, "adopted").await?;
    harness.trimtab.restart().await?;
    harness.sole_pod("adopted").await?;

    harness.trimtab.kill();
    leave_in_flight(&harness, "forged").await?;
    harness.trimtab.restart().await?;
    assert_eq!(harness.outcome("forged").await?, "PodGone");
    assert!(harness.pods("forged").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn podmigrations_are_bounded_in_size_and_in_age() -> Result<()> {
    let harness = one_node(&manual_settings(json!({"keepFor": "2s"}))).await?;
    let huge = json!({"podName": "web", "podUID": "x".repeat(1 << 20)});
    let refusal = harness.request("huge", huge).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("podUID"), "{refusal:#}");

    for name in ["labelled", "postdated", "holding"] {
        let metadata = json!({"name": name, "labels": {"trimtab.dev/finished": "true"}});
        harness.sandbox.apply(json!({"apiVersion": "trimtab.dev/v1alpha1", "kind": "PodMigration", "metadata": metadata, "spec": {"podName": "web"}})).await?;
    }
    let future = json!({"phase": "Failed", "phaseSince": "2999-01-01T00:00:00.000000Z"});
    set_status(&harness, "postdated", future).await?;
    set_status(
        &harness,
        "holding",
        json!({"phase": "Failed", "savedPod": "{}"}),
    )
    .await?;
    for name in ["labelled", "postdated", "holding"] {
        until_gone(&harness, name).await?;
    }
    Ok(())
}
