//! Small recorded clusters, for the tests of the advice and of its report.

mod report;
mod rules;

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::advise::advice::{Bound, Reason, Scope};
use crate::advise::patches::Folder;
use crate::advise::resource::MIB;
use crate::advise::*;
use crate::cluster::{NodeSpec, ObjectName, Operator, Resources, Selector, Template, Usage};
use crate::sim::world::Config;
use crate::store::recording::resources::{
    Container, ContainerKey, ContainerReading, Hpa, LimitRange, Manifests, NamespaceLimits, Role,
    WorkloadResources,
};
use crate::store::recording::{BoundPod, Frame, Timeline};

const STEP: Duration = Duration::from_mins(30);
/// Two days.
const STEPS: usize = 96;
const NODES: usize = 4;

fn amounts(millicores: u64, mebibytes: u64) -> Resources {
    Resources {
        millicores,
        bytes: mebibytes * MIB,
    }
}

fn using(cores: f32, mebibytes: usize) -> Usage {
    Usage {
        cpu: cores,
        memory: (mebibytes as u64 * MIB) as f32,
    }
}

type Load = fn(usize) -> Usage;

/// A Deployment with a replica on each of the first nodes.
struct App {
    /// Its requests are the overhead, to which the containers' are added.
    template: Template,
    containers: Vec<(Container, Load)>,
    hpas: Vec<Hpa>,
    replicas: usize,
    life: Range<usize>,
    steps_per_rollout: usize,
    oom_killed_at: Option<usize>,
}

/// It requests two cores and 2,000 MiB, and uses 0.34 and 400.
fn container(name: &str) -> (Container, Load) {
    let spec = Container {
        name: name.into(),
        role: Role::App,
        injected: false,
        requests: amounts(2000, 2000),
        limits: Resources::default(),
        cpu_managed_by: None,
        memory_managed_by: None,
    };
    (spec, |_| using(0.339, 400))
}

fn app(name: &str) -> App {
    let workload = WorkloadKey {
        kind: "Deployment".into(),
        name: ObjectName::new("shop", name),
    };
    let mut template = Template::new(workload, Resources::default());
    template.rules.node_selector =
        Selector(vec![("disk".into(), Operator::In(vec!["ssd".into()]))]);
    App {
        template,
        containers: vec![container("main")],
        hpas: Vec::new(),
        replicas: NODES,
        life: 0..STEPS,
        steps_per_rollout: STEPS,
        oom_killed_at: None,
    }
}

impl App {
    fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }

    fn spec(self, edit: impl FnOnce(&mut Container)) -> Self {
        self.with(|it| edit(&mut it.containers[0].0))
    }

    fn load(self, load: Load) -> Self {
        self.with(|it| it.containers[0].1 = load)
    }

    fn hpa(self, metrics: Value) -> Self {
        let hpa = Hpa {
            name: "scaler".into(),
            metrics: serde_json::from_value(metrics).unwrap(),
        };
        self.with(|it| it.hpas.push(hpa))
    }

    fn add_to(&self, frame: &mut Frame, step: usize) {
        let workload = &self.template.workload;
        let (mut template, mut used) = (self.template.clone(), Usage::default());
        for (spec, load) in self.containers.iter().filter(|it| it.0.role != Role::Init) {
            template.requests = template.requests + spec.requests;
            used += load(step);
            frame.containers.push(ContainerReading {
                container: ContainerKey {
                    workload: workload.clone(),
                    name: spec.name.clone(),
                },
                usage: Some(load(step)),
                oom_killed: self.oom_killed_at == Some(step),
            });
        }
        for (node, node_use) in &mut frame.nodes[..self.replicas] {
            let name = format!(
                "{}-{}-{}",
                workload.name.name(),
                step / self.steps_per_rollout,
                node.name
            );
            let pod = BoundPod {
                name: ObjectName::new("shop", &name),
                node: node.name.clone(),
                template: Arc::new(template.clone()),
                unknown: None,
            };
            *node_use.get_or_insert_default() += used;
            frame.pods.push((pod, Some(used)));
        }
    }
}

/// Four nodes of 16 cores, for two days.
struct Scene {
    apps: Vec<App>,
    limits: NamespaceLimits,
    steps: usize,
    edit: fn(&mut Frame),
}

fn scene(apps: impl IntoIterator<Item = App>) -> Scene {
    Scene {
        apps: apps.into_iter().collect(),
        limits: NamespaceLimits {
            name: "shop".into(),
            ..NamespaceLimits::default()
        },
        steps: STEPS,
        edit: |_| (),
    }
}

impl Scene {
    fn frames(&self) -> impl Iterator<Item = Frame> {
        let workloads = self.apps.iter().map(|app| WorkloadResources {
            workload: app.template.workload.clone(),
            containers: app.containers.iter().map(|it| it.0.clone()).collect(),
            overhead: app.template.requests,
            hpas: app.hpas.clone(),
            max_replicas: 8 * app.hpas.len() as u64,
        });
        let manifests = Arc::new(Manifests {
            workloads: workloads.collect(),
            namespaces: vec![self.limits.clone()],
        });
        let node = |index: usize| NodeSpec {
            labels: [("disk", "ssd")].into_iter().collect(),
            ..NodeSpec::new(format!("n{index}"), amounts(16_000, 64_000))
        };
        let frame = move |step: usize| {
            let mut frame = Frame {
                at: Timestamp::default() + STEP * step as u32,
                nodes: (0..NODES)
                    .map(|it| (Arc::new(node(it)), Some(Usage::default())))
                    .collect(),
                manifests: manifests.clone(),
                ..Frame::default()
            };
            let running = self.apps.iter().filter(|it| it.life.contains(&step));
            running.for_each(|app| app.add_to(&mut frame, step));
            (self.edit)(&mut frame);
            frame
        };
        (0..self.steps).map(frame)
    }

    fn recording(&self) -> Recording {
        Recording::new(Timeline::of(self.frames(), STEP), Config::default())
    }

    /// Of the first workload by name.
    fn advice(&self) -> WorkloadAdvice {
        Subject::recorded(&self.recording())
            .unwrap()
            .advice()
            .remove(0)
    }

    fn report(&self) -> Report {
        let recording = self.recording();
        let subject = Subject::recorded(&recording).unwrap();
        advise("<scene>".into(), &[(&subject, 0)], None, || ()).unwrap()
    }
}

fn advice(app: App) -> WorkloadAdvice {
    scene([app]).advice()
}

fn daemon() -> App {
    app("agent")
        .spec(|it| it.requests = amounts(400, 460))
        .with(|it| {
            it.template.workload.kind = "DaemonSet".into();
            it.template.mobility.system_pod = true;
        })
}

fn cpu_target(percent: u64) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

fn next_step() -> NextStep {
    NextStep {
        purpose: "Next".into(),
        command: "true".into(),
    }
}
