//! Reads the disruption budgets of Karpenter's NodePools, and keeps those that are active now in the catalog.
//!
//! They are polled, and only while a node belongs to one, since most clusters do not serve the kind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use croner::parser::CronParser;
use jiff::tz::TimeZone;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Allowance, Cluster, NODE_POOL_LABEL, Name, NodePoolBudgets};
use crate::live::index::cluster::SharedCluster;
use crate::live::runtime::retry::Errors;
use crate::live::runtime::within_deadline;

/// Like consolidation, a move is made by choice and for efficiency.
const REASON: &str = "Underutilized";
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(10);
const NO_DISRUPTION: Allowance = Allowance::Nodes(0);

/// Each NodePool's `spec.disruption.budgets`.
type Budgets = BTreeMap<Name, Value>;

/// Pods stay on Karpenter's nodes until the first poll has answered. After that, the last answer holds.
pub fn follow(
    client: Client,
    cluster: SharedCluster,
    interval: Duration,
    errors: &Errors,
) -> impl Future<Output = ()> + use<> {
    cluster.lock().catalog.node_pool_budgets = NodePoolBudgets::Unknown;
    let error = errors.slot("list Karpenter's NodePools".into());
    async move {
        let mut known = None;
        loop {
            let is_used = has_karpenter_nodes(&cluster.snapshot());
            if is_used {
                match within_deadline(list(&client)).await {
                    Ok(budgets) => {
                        known = Some(budgets);
                        error.clear();
                    }
                    Err(cause) => error.set(&cause),
                }
            }
            if let Some(budgets) = &known {
                let active = active_at(budgets, jiff::Timestamp::now());
                cluster.lock().catalog.node_pool_budgets = active;
            }
            let longest = if is_used { MAX_INTERVAL } else { MIN_INTERVAL };
            tokio::time::sleep(interval.clamp(MIN_INTERVAL, longest)).await;
        }
    }
}

fn has_karpenter_nodes(cluster: &Cluster) -> bool {
    let mut labels = cluster.nodes().map(|(_, node)| &node.spec().labels);
    labels.any(|labels| labels.get(NODE_POOL_LABEL).is_some())
}

/// Discovery needs no permission, so it tells a cluster without Karpenter from an account that may not list.
async fn list(client: &Client) -> Result<Budgets> {
    let groups = client.list_api_groups().await?.groups;
    let karpenter = groups.into_iter().find(|it| it.name == "karpenter.sh");
    let Some(served) = karpenter.and_then(|it| it.preferred_version) else {
        return Ok(Budgets::new());
    };
    let kind = GroupVersionKind::gvk("karpenter.sh", &served.version, "NodePool");
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let budgets = |pool: DynamicObject| {
        let budgets = pool.data["spec"]["disruption"]["budgets"].clone();
        (pool.name_any().into(), budgets)
    };
    let pools = api.list(&ListParams::default().match_any()).await?;
    Ok(pools.into_iter().map(budgets).collect())
}

/// As in Karpenter, a budget that cannot be read allows nothing.
fn active_at(budgets: &Budgets, now: jiff::Timestamp) -> NodePoolBudgets {
    let active = |listed: &Value| match Option::<Vec<Budget>>::deserialize(listed) {
        Ok(listed) => {
            let listed = listed.iter().flatten().filter(|it| it.applies(now));
            Vec::from_iter(listed.map(|it| it.allowance().unwrap_or(NO_DISRUPTION)))
        }
        Err(_) => vec![NO_DISRUPTION],
    };
    let by_pool = budgets.iter().map(|(pool, it)| (pool.clone(), active(it)));
    NodePoolBudgets::Active(Arc::new(by_pool.collect()))
}

#[derive(Deserialize)]
struct Budget {
    nodes: String,
    #[serde(default)]
    reasons: Vec<String>,
    schedule: Option<String>,
    duration: Option<String>,
}

impl Budget {
    fn applies(&self, now: jiff::Timestamp) -> bool {
        (self.reasons.is_empty() || self.reasons.iter().any(|reason| reason == REASON))
            && self.is_in_schedule(now).unwrap_or(true)
    }

    /// `None` if it has no schedule, or one that cannot be read.
    fn is_in_schedule(&self, now: jiff::Timestamp) -> Option<bool> {
        // Karpenter's parser also reads `0/10` as every tenth, and `@midnight` as `@daily`.
        let schedule = self.schedule.as_ref()?.replace("@midnight", "@daily");
        let cron = CronParser::builder().sloppy_ranges(true).build();
        let duration = humantime::parse_duration(self.duration.as_ref()?).ok()?;
        let since = now.checked_sub(duration).ok()?.to_zoned(TimeZone::UTC);
        let next = cron
            .parse(&schedule)
            .ok()?
            .find_next_occurrence(&since, false);
        Some(next.ok()?.timestamp() <= now)
    }

    fn allowance(&self) -> Option<Allowance> {
        match self.nodes.strip_suffix('%') {
            Some(percent) => percent.parse().ok().map(Allowance::Percent),
            None => self.nodes.parse().ok().map(Allowance::Nodes),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn active(budgets: Value, at: &str) -> Vec<Allowance> {
        let budgets = [("pool".into(), budgets)].into();
        let NodePoolBudgets::Active(active) = active_at(&budgets, at.parse().unwrap()) else {
            unreachable!()
        };
        active["pool"].clone()
    }

    #[test]
    fn a_budget_counts_within_its_schedule_and_for_its_reasons() {
        let budgets = json!([
            {"nodes": "10%"},
            {"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h0m0s"},
            {"nodes": "0", "reasons": ["Drifted", "Empty"]},
            {"nodes": "3", "reasons": ["Underutilized"], "schedule": "@daily", "duration": "10m"},
        ]);
        let always = Allowance::Percent(10);
        // The fifth is a Monday.
        for (at, expected) in [
            ("2026-01-05T08:59:59Z", vec![always]),
            ("2026-01-05T09:00:00Z", vec![always, NO_DISRUPTION]),
            ("2026-01-05T16:59:59.5Z", vec![always, NO_DISRUPTION]),
            ("2026-01-05T17:00:01Z", vec![always]),
            ("2026-01-04T12:00:00Z", vec![always]),
            ("2026-01-04T00:05:00Z", vec![always, Allowance::Nodes(3)]),
        ] {
            assert_eq!(active(budgets.clone(), at), expected, "{at}");
        }
    }

    #[test]
    fn what_cannot_be_read_allows_nothing_and_no_budget_allows_all() {
        let at = "2026-01-05T12:00:00Z";
        for budgets in [
            json!([{"nodes": "some"}]),
            json!([{"nodes": "0", "schedule": "at nine", "duration": "1h"}]),
            json!("none"),
        ] {
            assert_eq!(active(budgets, at), [NO_DISRUPTION]);
        }
        assert_eq!(active(Value::Null, at), []);
    }
}
