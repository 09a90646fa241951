//! `kill -9` in each phase of each strategy.

use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};

use super::*;

/// When to kill: on seeing a phase stored, or on seeing the pod touched while in it.
#[derive(Clone, Copy, Debug)]
enum CrashTrigger {
    Entering(&'static str),
    Touching(&'static str),
}
use CrashTrigger::{Entering, Touching};

impl Harness {
    /// Returns the phase that was stored when trimtab died.
    async fn kill_during(&mut self, name: &str, app: &str, trigger: CrashTrigger) -> Result<Value> {
        let pod = self.first_pod(app).await?;
        let named = |name: &str| WatchParams::default().fields(&format!("metadata.name={name}"));
        let version = Api::<Pod>::all(self.sandbox.client())
            .list(&ListParams::default().limit(1))
            .await?
            .metadata
            .resource_version
            .unwrap();
        let listed = migrations(&self.sandbox)
            .list(&ListParams::default())
            .await?
            .metadata
            .resource_version
            .unwrap();
        let moves = migrations(&self.sandbox)
            .watch(&named(name), &listed)
            .await?;
        let pods = Api::<Pod>::default_namespaced(self.sandbox.client())
            .watch(&named(&pod.name_any()), &version)
            .await?;
        self.request(name, json!({"podName": pod.name_any()}))
            .await?;
        let (mut moves, mut pods) = (std::pin::pin!(moves), std::pin::pin!(pods));
        let arrived = async {
            match trigger {
                Entering(phase) => {
                    while !matches!(moves.try_next().await?.context("the watch ended")?, WatchEvent::Modified(seen) if seen.data["status"]["phase"] == phase)
                    {
                    }
                }
                Touching(_) => _ = pods.try_next().await?,
            }
            anyhow::Ok(())
        };
        let arrived = tokio::time::timeout(TIMEOUT, arrived).await;
        self.trimtab.kill();
        let mut status = migrations(&self.sandbox).get(name).await?.data["status"].take();
        arrived.with_context(|| format!("{trigger:?} never came: {status}"))??;
        Ok(status["phase"].take())
    }
}

async fn survives(replicas: Option<usize>, triggers: &[CrashTrigger]) -> Result<()> {
    // A new leader takes over well within `timeout`.
    let mut harness = one_node(&manual_settings(
        json!({"timeout": "8s", "allow": {"recreateIn": ["default"]}}),
    ))
    .await?;
    // A busy machine may be late with the kill, so each moment has spare workloads.
    let apps: Vec<_> = (0..triggers.len() + 4)
        .map(|index| format!("app-{index}"))
        .collect();
    for app in &apps {
        match replicas {
            Some(replicas) => {
                _ = harness
                    .sandbox
                    .create(&opted_in(app).replicas(replicas as u32).deployment()?)
                    .await?
            }
            None => _ = harness.sandbox.create(&opted_in(app).pod()?).await?,
        }
    }
    let each = replicas.unwrap_or(1);
    harness
        .sandbox
        .wait_for_ready("app", each * apps.len())
        .await?;
    harness.grow(&[("target", 0.0)]).await?;
    let min_available = MinAvailable::start(&harness.sandbox).await;

    let mut spare = apps.iter();
    for &trigger in triggers {
        let (Entering(phase) | Touching(phase)) = trigger;
        loop {
            let app = spare
                .next()
                .with_context(|| format!("never killed it at {trigger:?}"))?;
            harness.sandbox.hold_readiness(phase == "RollingBack");
            let died_in = harness.kill_during(app, app, trigger).await?;
            harness.trimtab.restart().await?;
            let outcome = harness.outcome(app).await?;
            harness.sandbox.hold_readiness(false);
            // A replacement made while trimtab was dead is placed without it, which trips the breaker.
            let expected: &[&str] = if phase == "RollingBack" {
                &["RolledBack"]
            } else {
                &["Landed", "Unseen"]
            };
            assert!(
                expected.contains(&outcome.as_str()),
                "{trigger:?} ended as {outcome}"
            );
            assert_eq!(
                harness.trimtab.metric("trimtab_breaker_tripped").await?,
                f64::from(outcome == "Unseen")
            );
            if outcome == "Unseen" {
                harness.command("resume").await?;
                assert_eq!(
                    harness
                        .try_move(&format!("{app}-again"), &apps[apps.len() - 1], json!({}))
                        .await?,
                    "NotSteerable"
                );
                harness.deploy(small(&format!("{app}-caller")), 1).await?;
                next_sample(&harness.trimtab).await?;
            }

            harness
                .sandbox
                .wait_for_ready(&format!("app={app}"), each)
                .await?;
            if each == 1 {
                let pod = harness.sole_pod(app).await?;
                assert_eq!(pod.annotations()["trimtab.dev/migrate"], "true");
            }
            assert_eq!(harness.pods(app).await?.len(), each);
            assert!(
                replicas.is_none() || min_available.of(app) >= 1,
                "{trigger:?}"
            );
            let closed = async || {
                migrations(&harness.sandbox).get(app).await.map(|done| {
                    done.finalizers().is_empty() && done.data["status"]["savedPod"].is_null()
                })
            };
            wait_until("the move lets go", TIMEOUT, async || Ok(closed().await?)).await?;
            if died_in == phase {
                break;
            }
        }
    }
    Ok(())
}

const EVICTION: [CrashTrigger; 4] = [
    Entering("Planned"),
    Entering("Evicting"),
    Touching("Evicting"),
    Entering("Replacing"),
];

#[tokio::test]
async fn evict_survives() -> Result<()> {
    survives(Some(2), &EVICTION).await
}

#[tokio::test]
async fn recreate_survives() -> Result<()> {
    survives(None, &EVICTION).await
}

#[tokio::test]
async fn recreate_keeps_its_copy_while_an_eviction_from_before_a_crash_may_still_land() -> Result<()>
{
    let mut harness = one_node(&manual_settings(
        json!({"allow": {"recreateIn": ["default"]}}),
    ))
    .await?;
    let old = harness.sandbox.create(&opted_in("bare").pod()?).await?;
    harness.sandbox.wait_for_ready("app=bare", 1).await?;
    harness.grow(&[("target", 0.0)]).await?;
    // Keeps trimtab's own eviction from getting in before the kill.
    deny(
        &harness.sandbox,
        "request.kind.kind != 'Eviction' && object.metadata.name != 'trial'",
        "trial",
    )
    .await?;
    // A busy machine may be late with the kill.
    let mut names = ["first", "second", "third"].into_iter();
    let name = loop {
        let name = names.next().context("always killed it too late")?;
        if harness
            .kill_during(name, "bare", Entering("Evicting"))
            .await?
            == "Evicting"
        {
            break name;
        }
        harness.trimtab.restart().await?;
    };
    for _ in 0..2 {
        harness.trimtab.restart().await?;
        wait_for_metric(&harness.trimtab, PLANS, |plans| plans > 0.0).await?;
        harness.phase(name, "RollingBack").await?;
    }
    Api::<Pod>::default_namespaced(harness.sandbox.client())
        .delete("bare", &Default::default())
        .await?;
    assert_eq!(harness.outcome(name).await?, "Landed");
    assert_ne!(harness.sole_pod("bare").await?.uid(), old.uid());
    Ok(())
}

#[tokio::test]
async fn surge_survives() -> Result<()> {
    survives(
        Some(1),
        &[
            Entering("Planned"),
            Entering("Surging"),
            Touching("Surging"),
            Entering("Replacing"),
            Entering("RollingBack"),
        ],
    )
    .await
}
