//! Keeps an HPA scaling at the same load: its target times the request stays what it was.

use super::advice::{Bound, ContainerAdvice, HpaChange, TargetChange};
use super::resource::Resource;
use crate::store::recording::resources::{Hpa, Role, UtilizationTarget};

/// A target is a whole percentage. This is how far rounding may shift the load at which it scales.
const MAX_ROUNDING_ERROR: f64 = 0.005;
/// The HPA rounds utilization down to a whole percentage, which shifts a lower target by over a twentieth.
const MIN_PERCENT: u64 = 20;
/// Each try takes a change this much of the way back, so that a hundred undo it.
const RETREAT: u64 = 100;

/// A request whose exact target is not near a whole percentage is first moved back toward its present value.
pub fn retarget(hpas: &[Hpa], containers: &mut [ContainerAdvice]) -> Vec<HpaChange> {
    for resource in Resource::ALL {
        let targets = hpas.iter().flat_map(Hpa::utilization_targets);
        let targets = Vec::from_iter(targets.filter(|it| it.resource == resource.key()));
        for target in &targets {
            let is_unset =
                |it: &ContainerAdvice| counts(target, it) && resource.of(it.spec.requests) == 0;
            if containers.iter().any(is_unset) {
                let counted = containers.iter_mut().filter(|it| counts(target, it));
                for container in counted.filter(|it| it.changes(resource)) {
                    container.hold(
                        resource,
                        resource.of(container.spec.requests),
                        Bound::IdleHpa,
                    );
                }
            }
        }
        let is_too_low = |containers: &[ContainerAdvice]| {
            let lowest = |it: &UtilizationTarget| it.percent.min(MIN_PERCENT) as f64;
            (targets.iter()).any(|it| exact_percent(it, resource, containers).round() < lowest(it))
        };
        if is_too_low(containers) {
            for container in containers.iter_mut().filter(|it| it.changes(resource)) {
                container.hold(resource, resource.of(container.advised), Bound::HpaTarget);
            }
        }
        let is_exact = |containers: &[ContainerAdvice]| {
            let mut exact = targets
                .iter()
                .map(|it| exact_percent(it, resource, containers));
            exact.all(|it| {
                (it.round() - it).abs() <= MAX_ROUNDING_ERROR * it && it <= f64::from(i32::MAX)
            })
        };
        for tries_left in (1..=RETREAT).rev() {
            if is_exact(containers) && !is_too_low(containers) {
                break;
            }
            containers
                .iter_mut()
                .for_each(|it| retreat(it, resource, tries_left));
        }
    }
    let change = |hpa: &Hpa| {
        let mut metrics = serde_json::Value::from(hpa.metrics.clone());
        let mut targets = Vec::new();
        for target in hpa.utilization_targets() {
            let resource = Resource::ALL
                .into_iter()
                .find(|it| it.key() == target.resource);
            let Some(resource) = resource else { continue };
            let to_percent = exact_percent(&target, resource, containers).round() as u64;
            if to_percent != target.percent {
                *metrics.pointer_mut(&target.pointer)? = to_percent.into();
                targets.push(TargetChange {
                    resource,
                    from_percent: target.percent,
                    to_percent,
                });
            }
        }
        let hpa = Hpa {
            name: hpa.name.clone(),
            metrics: std::mem::take(metrics.as_array_mut()?),
        };
        (!targets.is_empty()).then_some(HpaChange { hpa, targets })
    };
    hpas.iter().filter_map(change).collect()
}

/// The HPA counts sidecars, and no other init containers.
fn counts(target: &UtilizationTarget, container: &ContainerAdvice) -> bool {
    container.spec.role != Role::Init
        && target
            .container
            .is_none_or(|name| *name == *container.spec.name)
}

fn exact_percent(
    target: &UtilizationTarget,
    resource: Resource,
    containers: &[ContainerAdvice],
) -> f64 {
    let counted = || containers.iter().filter(|it| counts(target, it));
    let before: f64 = counted()
        .map(|it| resource.of(it.spec.requests) as f64)
        .sum();
    let after: f64 = counted().map(|it| resource.of(it.advised) as f64).sum();
    target.percent as f64 * if after > 0.0 { before / after } else { 1.0 }
}

fn retreat(container: &mut ContainerAdvice, resource: Resource, tries_left: u64) {
    let current = resource.of(container.spec.requests);
    let advised = resource.of_mut(&mut container.advised);
    let change = advised.abs_diff(current);
    let back = (change / tries_left / resource.unit()).max(1) * resource.unit();
    let left = if tries_left == 1 {
        0
    } else {
        change.saturating_sub(back)
    };
    *advised = if *advised > current {
        current + left
    } else {
        current - left
    };
}
