//! The advice for one workload: each container's requests, and why.

use std::fmt;

use super::resource::Resource;
use crate::cluster::{Name, Resources, WorkloadKey};
use crate::store::recording::resources::{Container, Hpa, Role};

pub struct WorkloadAdvice {
    pub workload: WorkloadKey,
    pub pool: String,
    pub mean_replicas: f64,
    /// Of one pod, as the scheduler counts them.
    pub requested: Resources,
    pub advised: Resources,
    pub used: Used,
    pub scope: Scope,
    pub containers: Vec<ContainerAdvice>,
    /// Those whose targets change with the requests.
    pub hpas: Vec<HpaChange>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Containers,
    /// The recording does not tell its containers apart for long enough, so one nameless container stands for the pod.
    WholePod,
}

#[derive(Clone, Copy, Default)]
pub struct Used {
    pub mean_millicores: u64,
    pub peak: Resources,
}

pub struct ContainerAdvice {
    pub spec: Container,
    pub used: Used,
    pub advised: Resources,
    pub cpu_reason: Reason,
    pub memory_reason: Reason,
}

pub struct HpaChange {
    /// With the new targets.
    pub hpa: Hpa,
    pub targets: Vec<TargetChange>,
}

pub struct TargetChange {
    pub resource: Resource,
    pub from_percent: u64,
    pub to_percent: u64,
}

/// What decided a request. Amounts are in the resource's unit.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Sized,
    CloseEnough,
    TooLittleHistory,
    InitContainer,
    Guaranteed { needs: u64 },
    Managed { by: Name, needs: u64 },
    OomKilled,
    Growing,
    Bounded { by: Bound, needs: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    Limit,
    LimitRange,
    Quota,
    NodeSize,
    /// An HPA cannot compute utilization while a request is unset, and would begin to scale.
    IdleHpa,
    HpaTarget,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Limit => "its limit",
            Self::LimitRange => "a LimitRange",
            Self::Quota => "the ResourceQuota",
            Self::NodeSize => "the size of its nodes",
            Self::IdleHpa => "an HPA that lacks a request to scale by",
            Self::HpaTarget => "an HPA whose target would be too low to be exact",
        })
    }
}

impl ContainerAdvice {
    pub fn reason(&self, resource: Resource) -> &Reason {
        match resource {
            Resource::Cpu => &self.cpu_reason,
            Resource::Memory => &self.memory_reason,
        }
    }

    pub fn set(&mut self, resource: Resource, amount: u64, reason: Reason) {
        *resource.of_mut(&mut self.advised) = amount;
        match resource {
            Resource::Cpu => self.cpu_reason = reason,
            Resource::Memory => self.memory_reason = reason,
        }
    }

    /// Moves the advice to `amount` for the sake of a bound.
    pub fn hold(&mut self, resource: Resource, amount: u64, by: Bound) {
        let needs = match *self.reason(resource) {
            Reason::Bounded { needs, .. } => needs,
            _ => resource.of(self.advised),
        };
        self.set(resource, amount, Reason::Bounded { by, needs });
    }

    pub fn changes(&self, resource: Resource) -> bool {
        resource.of(self.advised) != resource.of(self.spec.requests)
    }

    pub fn why(&self, resource: Resource) -> String {
        let amount = |needs: &u64| resource.rounded(*needs);
        match (self.reason(resource), resource) {
            (Reason::Sized, Resource::Cpu) => "busy hours and bursts".into(),
            (Reason::Sized, Resource::Memory) => "peak and margin".into(),
            (Reason::CloseEnough, _) => "already about right".into(),
            (Reason::TooLittleHistory, _) => "too little history for advice; it takes a day".into(),
            (Reason::InitContainer, _) => "init containers are not sized".into(),
            (Reason::Guaranteed { needs }, _) => {
                format!(
                    "needs {}, but the pod is Guaranteed and its limit would have to change too",
                    amount(needs)
                )
            }
            (Reason::Managed { by, needs }, _) => {
                format!("needs {}, but is left to {by}", amount(needs))
            }
            (Reason::OomKilled, _) => "was OOM-killed, so never lowered; check its limit".into(),
            (Reason::Growing, _) => "still growing, so never lowered".into(),
            (Reason::Bounded { by, needs }, _) => {
                format!("needs {}, but is held by {by}", amount(needs))
            }
        }
    }

    /// Both resources in one line.
    pub fn summary(&self) -> String {
        let [cpu, memory] = Resource::ALL.map(|it| self.why(it));
        if cpu == memory {
            cpu
        } else {
            format!("CPU: {cpu}. Memory: {memory}")
        }
    }
}

impl WorkloadAdvice {
    pub fn has_changes(&self) -> bool {
        (self.containers.iter()).any(|it| it.advised != it.spec.requests)
    }

    pub fn lacks_history(&self) -> bool {
        let mut running = self
            .containers
            .iter()
            .filter(|it| it.spec.role != Role::Init);
        running.all(|it| it.cpu_reason == Reason::TooLittleHistory)
    }
}

impl fmt::Display for HpaChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets = self.targets.iter().map(|it| {
            format!(
                "{} from {}% to {}%",
                it.resource.key(),
                it.from_percent,
                it.to_percent
            )
        });
        let targets = Vec::from_iter(targets).join(" and ");
        write!(
            f,
            "HPA {} scales at the same load with its target for {targets}",
            self.hpa.name
        )
    }
}

/// What the containers add up to for the scheduler: the most that runs at once.
pub fn pod_total(
    containers: &[ContainerAdvice],
    part: fn(&ContainerAdvice) -> Resources,
) -> Resources {
    let (mut sidecars, mut starting, mut apps) = Default::default();
    for container in containers {
        match container.spec.role {
            Role::App => apps = part(container) + apps,
            Role::Sidecar => sidecars = part(container) + sidecars,
            Role::Init => starting = (part(container) + sidecars).max(starting),
        }
    }
    Resources::max(apps + sidecars, starting)
}
