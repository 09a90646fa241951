//! A while after a move: what it really gained, whether the workload suffered, and at last clean-up.

use anyhow::{Context, Result};
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use serde::Deserialize;

use super::Leader;
use crate::cluster::{Cluster, Timestamp};
use crate::decide::objective::Weights;
use crate::decide::place::Fraction;
use crate::decide::rebalance::migration::Phase;
use crate::decide::value::{NodeState, Surroundings};
use crate::live::migration::{Plan, PodMigration};
use crate::live::prometheus::When;
use crate::live::state::{now, timestamp};
use crate::live::within_deadline;

const MOST_KEPT: usize = 1000;
/// An error ratio has to rise by this much too, so that one error against none is no regression.
const LEAST_RISE_IN_ERRORS: f64 = 0.01;

/// Queries in which `$namespace` and `$workload` stand for the moved workload.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Health {
    latency_query: String,
    error_query: String,
    tolerance: Fraction,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            latency_query: String::new(),
            error_query: String::new(),
            tolerance: Fraction::percent(25),
        }
    }
}

impl Health {
    pub fn is_configured(&self) -> bool {
        !self.latency_query.is_empty() || !self.error_query.is_empty()
    }
}

/// The objective's cost of some nodes at their latest use. `None` unless all have fresh metrics.
pub fn cost_of(cluster: &Cluster, nodes: [&str; 2], now: Timestamp) -> Option<f32> {
    let surroundings = Surroundings::of(cluster, now)?;
    let cost = |name| {
        let node = Some(cluster.node(cluster.node_id(name)?))
            .filter(|node| cluster.is_measured(node, now))?;
        let state = NodeState::of(cluster, node, now);
        Some(
            state.capacity.cpu / surroundings.mean_capacity.cpu
                * Weights::default().node_cost(state.cpu(), surroundings.per_core.latest),
        )
    };
    nodes.into_iter().map(cost).sum()
}

pub fn rounded(gain: f32) -> f64 {
    (f64::from(gain) * 1000.0).round() / 1000.0
}

impl Leader {
    pub(super) async fn review(&mut self) -> Result<()> {
        let finished = self
            .app
            .state
            .steering
            .lock()
            .latest(PodMigration::is_finished);
        for (newer, migration) in finished.into_iter().enumerate() {
            let Some(status) = &migration.status else {
                continue;
            };
            let age = now().since(migration.phase_since().unwrap_or_default());
            let unreviewed = migration
                .plan()
                .filter(|_| status.phase == Phase::Succeeded && status.reviewed.is_none());
            let settings = &self.app.config.rebalancer;
            // Whatever fails would fail for the rest too, and moves in flight are waiting.
            match unreviewed {
                Some(_) if age < settings.review_after => {}
                Some(plan) if age < settings.review_after.saturating_add(settings.keep_for) => {
                    within_deadline(self.measure(&migration, plan)).await?
                }
                // A saved pod that was never restored is somebody's only copy.
                _ if (age >= settings.keep_for || newer >= MOST_KEPT)
                    && status.saved_pod.is_none() =>
                {
                    within_deadline(self.delete(&migration)).await?
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn delete(&self, migration: &PodMigration) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: migration.uid(),
            resource_version: None,
        });
        self.api_of(migration)?
            .delete_opt(&migration.name_any(), &params)
            .await?;
        Ok(())
    }

    async fn measure(&mut self, migration: &PodMigration, plan: &Plan) -> Result<()> {
        // The cost before is only known for the planned pair.
        let after = cost_of(
            &self.app.state.snapshot(),
            [&plan.source, &plan.target],
            now(),
        )
        .filter(|_| migration.is_on_target() == Some(true));
        let gain = after.map(|after| rounded(plan.cost_before as f32 - after));
        let migration = self
            .write_status(migration.clone(), |status| {
                status.measured_gain = status.measured_gain.or(gain)
            })
            .await?;

        if let Some(harm) = self.harm(&migration, plan).await? {
            self.app.events.publish(
                migration.object_ref(&()),
                EventType::Warning,
                "WorkloadSuffered",
                &harm,
            );
            self.store(
                self.record.clone(),
                Some(format!("PodMigration {}: {harm}", migration.name())),
            )
            .await?;
        }
        self.write_status(migration, |status| status.reviewed = Some(true))
            .await
            .map(drop)
    }

    /// Compares the workload's figures at the plan and at the review. A figure that is missing proves nothing.
    async fn harm(&self, migration: &PodMigration, plan: &Plan) -> Result<Option<String>> {
        let (Some(prometheus), health) = (&self.app.prometheus, &self.app.config.rebalancer.health)
        else {
            return Ok(None);
        };
        let reviewed_at =
            migration.phase_since().unwrap_or_default() + self.app.config.rebalancer.review_after;
        let checks = [
            ("latency", &health.latency_query, 0.0),
            ("error ratio", &health.error_query, LEAST_RISE_IN_ERRORS),
        ];
        for (figure, query, least_rise) in
            checks.into_iter().filter(|(_, query, _)| !query.is_empty())
        {
            let query = fill_in(query, migration.namespace_name(), &plan.workload_name);
            let worst = async |at| {
                let series = prometheus
                    .query(&query, When::At(at))
                    .await
                    .with_context(|| format!("rebalancer.health, {figure}"))?;
                anyhow::Ok(
                    series
                        .iter()
                        .filter_map(|series| series.amount())
                        .reduce(f64::max),
                )
            };
            if let (Some(before), Some(after)) = (
                worst(timestamp(plan.made.0)).await?,
                worst(reviewed_at).await?,
            ) && after > before * f64::from(1.0 + health.tolerance.get()) + least_rise
            {
                return Ok(Some(format!(
                    "the {figure} of {} rose from {before:.4} to {after:.4}",
                    migration.workload(plan)
                )));
            }
        }
        Ok(None)
    }
}

/// An owner's name is whatever a pod's author wrote, so it must not be able to leave its quotes.
fn fill_in(query: &str, namespace: &str, workload: &str) -> String {
    let tame = |name: &str| {
        name.replace(
            |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '.' | ':'),
            "_",
        )
    };
    query
        .replace("$namespace", &tame(namespace))
        .replace("$workload", &tame(workload))
}

#[test]
fn a_name_stays_inside_its_quotes() {
    let filled = fill_in(
        r#"p99{ns="$namespace",app="$workload"}"#,
        "shop",
        r#"a"} or up{b="\"#,
    );
    assert_eq!(filled, r#"p99{ns="shop",app="a___or_up_b___"}"#);
}
