//! `kill -9` in each phase of each strategy.

use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};

use super::*;

/// When to kill: on seeing a phase stored, or on seeing the pod touched while in it.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Entering(&'static str),
    Touching(&'static str),
}
use Moment::{Entering, Touching};

impl Stage {
    /// Returns the phase that was stored when trimtab died.
    pub(super) async fn kill_during(
        &mut self,
        name: &str,
        app: &str,
        moment: Moment,
    ) -> Result<Value> {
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
            match moment {
                Entering(phase) => {
                    while !matches!(moves.try_next().await?.context("the watch ended")?, WatchEvent::Modified(seen) if seen.data["status"]["phase"] == phase)
                    {
                    }
                }
                Touching(_) => _ = pods.try_next().await?,
            }
            anyhow::Ok(())
        };
        let arrived = tokio::time::timeout(PATIENCE, arrived).await;
        self.trimtab.kill();
        let mut status = migrations(&self.sandbox).get(name).await?.data["status"].take();
        arrived.with_context(|| format!("{moment:?} never came: {status}"))??;
        Ok(status["phase"].take())
    }
}

async fn survives(replicas: Option<usize>, moments: &[Moment]) -> Result<()> {
    // A new leader takes over well within `timeout`.
    let mut stage = one_node(&by_hand(
        json!({"timeout": "8s", "allow": {"recreateIn": ["default"]}}),
    ))
    .await?;
    // A busy machine may be late with the kill, so each moment has spare workloads.
    let apps: Vec<_> = (0..moments.len() + 4)
        .map(|index| format!("app-{index}"))
        .collect();
    for app in &apps {
        match replicas {
            Some(replicas) => {
                _ = stage
                    .sandbox
                    .create(&opted_in(app).replicas(replicas as u32).deployment()?)
                    .await?
            }
            None => _ = stage.sandbox.create(&opted_in(app).pod()?).await?,
        }
    }
    let each = replicas.unwrap_or(1);
    stage
        .sandbox
        .wait_for_ready("app", each * apps.len())
        .await?;
    stage.grow(&[("target", 0.0)]).await?;
    let low_water = LowWater::start(&stage.sandbox).await;

    let mut spare = apps.iter();
    for &moment in moments {
        let (Entering(phase) | Touching(phase)) = moment;
        loop {
            let app = spare
                .next()
                .with_context(|| format!("never killed it at {moment:?}"))?;
            stage.sandbox.hold_readiness(phase == "RollingBack");
            let died_in = stage.kill_during(app, app, moment).await?;
            stage.trimtab.restart().await?;
            let outcome = stage.outcome(app).await?;
            stage.sandbox.hold_readiness(false);
            // A replacement made while trimtab was dead is placed without it, which trips the breaker.
            let expected: &[&str] = if phase == "RollingBack" {
                &["RolledBack"]
            } else {
                &["Landed", "Unseen"]
            };
            assert!(
                expected.contains(&outcome.as_str()),
                "{moment:?} ended as {outcome}"
            );
            assert_eq!(
                stage.trimtab.metric("trimtab_breaker_tripped").await?,
                f64::from(outcome == "Unseen")
            );
            if outcome == "Unseen" {
                stage.command("resume").await?;
                assert_eq!(
                    stage
                        .try_move(&format!("{app}-again"), &apps[apps.len() - 1], json!({}))
                        .await?,
                    "NotSteerable"
                );
                stage.deploy(small(&format!("{app}-caller")), 1).await?;
                next_sample(&stage.trimtab).await?;
            }

            stage
                .sandbox
                .wait_for_ready(&format!("app={app}"), each)
                .await?;
            if each == 1 {
                let pod = stage.sole_pod(app).await?;
                assert_eq!(pod.annotations()["trimtab.dev/migrate"], "true");
            }
            assert_eq!(stage.pods(app).await?.len(), each);
            assert!(replicas.is_none() || low_water.of(app) >= 1, "{moment:?}");
            let closed = async || {
                migrations(&stage.sandbox).get(app).await.map(|done| {
                    done.finalizers().is_empty() && done.data["status"]["savedPod"].is_null()
                })
            };
            wait_until("the move lets go", PATIENCE, async || Ok(closed().await?)).await?;
            if died_in == phase {
                break;
            }
        }
    }
    Ok(())
}

const EVICTION: [Moment; 4] = [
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
    let mut stage = one_node(&by_hand(json!({"allow": {"recreateIn": ["default"]}}))).await?;
    let old = stage.sandbox.create(&opted_in("bare").pod()?).await?;
    stage.sandbox.wait_for_ready("app=bare", 1).await?;
    stage.grow(&[("target", 0.0)]).await?;
    // Keeps trimtab's own eviction from getting in before the kill.
    deny(
        &stage.sandbox,
        "request.kind.kind != 'Eviction' && object.metadata.name != 'trial'",
        "trial",
    )
    .await?;
    // A busy machine may be late with the kill.
    let mut names = ["first", "second", "third"].into_iter();
    let name = loop {
        let name = names.next().context("always killed it too late")?;
        if stage
            .kill_during(name, "bare", Entering("Evicting"))
            .await?
            == "Evicting"
        {
            break name;
        }
        stage.trimtab.restart().await?;
    };
    for _ in 0..2 {
        stage.trimtab.restart().await?;
        wait_for_metric(&stage.trimtab, PLANS, |plans| plans > 0.0).await?;
        stage.phase(name, "RollingBack").await?;
    }
    Api::<Pod>::default_namespaced(stage.sandbox.client())
        .delete("bare", &Default::default())
        .await?;
    assert_eq!(stage.outcome(name).await?, "Landed");
    assert_ne!(stage.sole_pod("bare").await?.uid(), old.uid());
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
