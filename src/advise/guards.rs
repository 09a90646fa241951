//! The rules that make advice safe to apply. They only ever move a request back toward its present value,
//! or to the nearest that the API server would admit.

use std::collections::BTreeMap;

use super::advice::{Bound, ContainerAdvice, Reason, Used, WorkloadAdvice, pod_total};
use super::resource::Resource;
use crate::cluster::{Name, Resources};
use crate::store::recording::resources::{
    Container, LimitRange, NamespaceLimits, ResourceCatalog, Role,
};

/// A smaller change, as a part of the request, is not worth a rollout.
const MIN_CHANGE: f64 = 0.1;
/// The default `maxSurge` of a Deployment is one in this many replicas.
const REPLICAS_PER_SURGE: u64 = 4;

#[derive(Clone, Copy)]
pub struct Need {
    pub requests: Resources,
    pub used: Used,
    pub is_growing: bool,
    pub was_oom_killed: bool,
    pub is_guaranteed: bool,
}

/// `need` is `None` for a container that has too little history.
pub fn within_own_bounds(
    spec: Container,
    need: Option<Need>,
    limits: Option<&NamespaceLimits>,
) -> ContainerAdvice {
    let not_sized = match spec.role {
        Role::Init => Reason::InitContainer,
        Role::App | Role::Sidecar => Reason::TooLittleHistory,
    };
    let mut advice = ContainerAdvice {
        used: need.map(|it| it.used).unwrap_or_default(),
        advised: spec.requests,
        cpu_reason: not_sized.clone(),
        memory_reason: not_sized,
        spec,
    };
    if let Some(need) = need {
        for resource in Resource::ALL {
            let range = limits.map(|it| resource.bounds(it).container);
            let (amount, reason) = decide(&advice.spec, need, resource, range.unwrap_or_default());
            advice.set(resource, amount, reason);
        }
    }
    advice
}

fn decide(spec: &Container, need: Need, resource: Resource, range: LimitRange) -> (u64, Reason) {
    let (current, limit) = (resource.of(spec.requests), resource.of(spec.limits));
    let needs = resource.of(need.requests);
    let needs = needs
        .checked_next_multiple_of(resource.unit())
        .unwrap_or(needs);
    if let Some(by) = resource.manager(spec).cloned() {
        return (current, Reason::Managed { by, needs });
    }
    let at_risk = match resource {
        Resource::Memory if need.was_oom_killed => Some(Reason::OomKilled),
        Resource::Memory if need.is_growing => Some(Reason::Growing),
        _ => None,
    };
    if let Some(reason) = at_risk.clone().filter(|_| needs <= current) {
        return (current, reason);
    }
    if need.is_guaranteed {
        return (current, Reason::Guaranteed { needs });
    }
    if needs.abs_diff(current) as f64 <= MIN_CHANGE * current as f64 {
        return (current, at_risk.unwrap_or(Reason::CloseEnough));
    }
    let bounded = |amount, by| (amount, Reason::Bounded { by, needs });
    let lowest = lowest_admitted(range, limit, resource);
    match range.max {
        _ if needs < current && needs < lowest => bounded(lowest.min(current), Bound::LimitRange),
        _ if limit > 0 && needs > limit => bounded(limit.max(current), Bound::Limit),
        Some(max) if needs > current && needs > max => bounded(max.max(current), Bound::LimitRange),
        _ => (needs, at_risk.unwrap_or(Reason::Sized)),
    }
}

fn lowest_admitted(range: LimitRange, limit: u64, resource: Resource) -> u64 {
    let ratio = range.max_limit_request_ratio.filter(|&it| it >= 1.0);
    let by_ratio = ratio.map_or(0.0, |ratio| limit as f64 / ratio);
    let units = (by_ratio / resource.unit() as f64).ceil() as u64;
    units
        .saturating_mul(resource.unit())
        .max(range.min.unwrap_or(0))
}

/// A pod that became Guaranteed could be given exclusive cores, and could never be advised again.
pub fn keep_burstable(containers: &mut [ContainerAdvice]) {
    if !is_guaranteed(containers.iter().map(|it| (it.advised, it.spec.limits))) {
        return;
    }
    for container in containers {
        if let Some(resource) = Resource::ALL.into_iter().find(|&it| container.changes(it)) {
            let below = resource
                .of(container.advised)
                .saturating_sub(resource.unit());
            let amount = below.max(resource.of(container.spec.requests));
            return container.hold(resource, amount, Bound::Limit);
        }
    }
}

/// Takes each container's requests and limits.
pub fn is_guaranteed(mut containers: impl Iterator<Item = (Resources, Resources)>) -> bool {
    containers
        .all(|(requests, limits)| requests == limits && limits.millicores > 0 && limits.bytes > 0)
}

/// The bounds on a whole pod, and the quota that earlier workloads' raises have left.
pub struct Room<'a> {
    catalog: &'a ResourceCatalog,
    taken: BTreeMap<Name, Resources>,
}

impl<'a> Room<'a> {
    pub fn new(catalog: &'a ResourceCatalog) -> Self {
        let taken = BTreeMap::new();
        Self { catalog, taken }
    }

    pub fn limit(
        &self,
        advice: &mut WorkloadAdvice,
        replicas: u64,
        overhead: Resources,
        room_on_nodes: Resources,
    ) {
        let namespace = advice.workload.name.namespace();
        let limits = self.catalog.namespaces.get(namespace);
        let taken = self.taken.get(namespace).copied().unwrap_or_default();
        let containers = &mut advice.containers;
        for resource in Resource::ALL {
            let bounds = limits.map(|it| *resource.bounds(it)).unwrap_or_default();
            // The template counts, which may have changed since the recorded pods were made.
            let requested = resource.of(pod_total(containers, |it| it.spec.requests) + overhead);

            let limit = resource.of(pod_total(containers, |it| it.spec.limits));
            let lowest = lowest_admitted(bounds.pod, limit, resource);
            let may_lower = resource
                .of(pod_total(containers, |it| it.spec.requests))
                .saturating_sub(lowest);
            cap_changes(
                containers,
                resource,
                Direction::Down,
                may_lower,
                Bound::LimitRange,
            );

            // Savings are not counted toward the quota, since each patch may be applied alone.
            let surge = replicas.div_ceil(REPLICAS_PER_SURGE);
            let by_quota = bounds.quota_left.map(|left| {
                let reserved = resource
                    .of(taken)
                    .saturating_add(surge.saturating_mul(requested));
                left.saturating_sub(reserved) / (replicas + surge).max(1)
            });
            for (room, bound) in [
                (
                    Some(resource.of(room_on_nodes).saturating_sub(requested)),
                    Bound::NodeSize,
                ),
                (
                    bounds.pod.max.map(|it| it.saturating_sub(requested)),
                    Bound::LimitRange,
                ),
                (by_quota, Bound::Quota),
            ] {
                cap_changes(
                    containers,
                    resource,
                    Direction::Up,
                    room.unwrap_or(u64::MAX),
                    bound,
                );
            }
        }
    }

    pub fn take(&mut self, advice: &WorkloadAdvice, replicas: u64) {
        let taken = self.taken.entry(advice.workload.name.namespace().into());
        let taken = taken.or_default();
        for container in &advice.containers {
            let raise = container.advised - container.spec.requests;
            *taken = *taken
                + Resources {
                    millicores: raise.millicores.saturating_mul(replicas),
                    bytes: raise.bytes.saturating_mul(replicas),
                };
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Up,
    Down,
}

/// Cuts back the changes in one direction until they add up to at most `room`.
fn cap_changes(
    containers: &mut [ContainerAdvice],
    resource: Resource,
    direction: Direction,
    mut room: u64,
    by: Bound,
) {
    for container in containers {
        let (current, advised) = (
            resource.of(container.spec.requests),
            resource.of(container.advised),
        );
        let change = match direction {
            Direction::Up => advised.saturating_sub(current),
            Direction::Down => current.saturating_sub(advised),
        };
        let allowed = if change > room {
            room - room % resource.unit()
        } else {
            change
        };
        room -= allowed;
        if allowed < change {
            let amount = match direction {
                Direction::Up => current + allowed,
                Direction::Down => current - allowed,
            };
            container.hold(resource, amount, by);
        }
    }
}
