//! The defaults and bounds that LimitRanges and ResourceQuotas put on requests.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{
    self as core, LimitRangeItem, LimitRangeSpec, ResourceQuota, ResourceQuotaSpec,
    ResourceQuotaStatus, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ApiResource;
use serde::de::IgnoredAny;

use super::Lister;
use crate::cluster::{Resources, parse_quantity};
use crate::store::recording::resources::{Bounds, LimitRange, NamespaceLimits};

type Quantities = Option<BTreeMap<String, Quantity>>;

/// By namespace.
#[derive(Default)]
pub struct Limits {
    ranges: BTreeMap<String, Vec<LimitRangeItem>>,
    quotas: BTreeMap<String, Vec<Quota>>,
}

struct Quota {
    hard: Quantities,
    used: Quantities,
}

fn quantity(quantities: &Quantities, key: &str) -> Option<f64> {
    // What the API server accepts and the parser does not is too large for any node.
    Some(parse_quantity(&quantities.as_ref()?.get(key)?.0).unwrap_or(f64::MAX))
}

/// In millicores or in bytes.
fn amount(quantities: &Quantities, key: &str) -> Option<u64> {
    let scale = if key.ends_with("cpu") { 1000.0 } else { 1.0 };
    Some((quantity(quantities, key)? * scale).round() as u64)
}

pub fn resources_of(quantities: &Quantities) -> Resources {
    Resources {
        millicores: amount(quantities, "cpu").unwrap_or(0),
        bytes: amount(quantities, "memory").unwrap_or(0),
    }
}

impl Limits {
    pub(super) async fn list(lister: &mut Lister<'_>) -> Result<Self> {
        let mut all = Self::default();
        let add = |metadata: ObjectMeta, spec: LimitRangeSpec, _: Option<IgnoredAny>| {
            let ranges = all.ranges.entry(metadata.namespace.unwrap_or_default());
            ranges.or_default().extend(spec.limits);
        };
        (lister.each(ApiResource::erase::<core::LimitRange>(&()), add)).await?;
        let add =
            |metadata: ObjectMeta, spec: ResourceQuotaSpec, status: Option<ResourceQuotaStatus>| {
                let quotas = all.quotas.entry(metadata.namespace.unwrap_or_default());
                quotas.or_default().push(Quota {
                    hard: spec.hard,
                    used: status.and_then(|it| it.used),
                });
            };
        (lister.each(ApiResource::erase::<ResourceQuota>(&()), add)).await?;
        Ok(all)
    }

    fn items(&self, namespace: &str, type_: &str) -> impl Iterator<Item = &LimitRangeItem> {
        let all = self.ranges.get(namespace).into_iter().flatten();
        all.filter(move |item| item.type_ == type_)
    }

    /// A request defaults to the container's own limit, and only then to a LimitRange's default.
    pub fn with_defaults(
        &self,
        namespace: &str,
        stated: Option<&ResourceRequirements>,
    ) -> ResourceRequirements {
        let fill = |own: &mut Quantities, defaults: &Quantities| {
            for (resource, amount) in defaults.iter().flatten() {
                let own = own.get_or_insert_default();
                own.entry(resource.clone()).or_insert(amount.clone());
            }
        };
        let mut effective = stated.cloned().unwrap_or_default();
        fill(&mut effective.requests, &effective.limits);
        for item in self.items(namespace, "Container") {
            fill(&mut effective.limits, &item.default);
            fill(&mut effective.requests, &item.default_request);
        }
        effective
    }

    pub fn of(&self, namespace: &str) -> NamespaceLimits {
        let bounds = |resource| Bounds {
            container: self.tightest(namespace, "Container", resource),
            pod: self.tightest(namespace, "Pod", resource),
            quota_left: self.quota_left(namespace, resource),
        };
        NamespaceLimits {
            name: namespace.into(),
            cpu: bounds("cpu"),
            memory: bounds("memory"),
        }
    }

    fn tightest(&self, namespace: &str, type_: &str, resource: &str) -> LimitRange {
        let items = || self.items(namespace, type_);
        let ratios = items().filter_map(|it| quantity(&it.max_limit_request_ratio, resource));
        LimitRange {
            min: items().filter_map(|it| amount(&it.min, resource)).max(),
            max: items().filter_map(|it| amount(&it.max, resource)).min(),
            max_limit_request_ratio: ratios.reduce(f64::min),
        }
    }

    /// Every quota counts, whatever its scopes.
    fn quota_left(&self, namespace: &str, resource: &str) -> Option<u64> {
        let keys = [resource.to_owned(), format!("requests.{resource}")];
        let quotas = self.quotas.get(namespace)?.iter();
        let left = quotas.flat_map(|quota| {
            keys.iter().filter_map(|key| {
                let used = amount(&quota.used, key).unwrap_or(0);
                Some(amount(&quota.hard, key)?.saturating_sub(used))
            })
        });
        left.min()
    }
}
