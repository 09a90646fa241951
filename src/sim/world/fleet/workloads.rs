//! What runs on the fleet: DaemonSets, Deployments with their HPAs and rollouts, StatefulSets and CronJobs.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64;

use super::nodes::{Fleet, NodePool};
use super::{GIB, HOSTNAME_LABEL, ZONE_LABEL};
use crate::cluster::{
    Catalog, NodeSpec, ObjectName, Operator, Pdb, PodTerm, Resources, Selector, Spread, Template,
    Tier, Toleration, Usage, WorkloadKey,
};
use crate::sim::generator::lognormal;
use crate::sim::scenario::Scenario;
use crate::sim::world::draw::{Shapes, settled};
use crate::sim::world::{DrawError, Load, Pod};
use crate::store::trace::Trace;

const NAMESPACES: usize = 8;
const REPLICAS: [usize; 12] = [1, 1, 2, 2, 3, 3, 3, 4, 6, 6, 6, 9];
const MILLICORES: [u64; 12] = [
    100, 250, 500, 500, 500, 1000, 1000, 1000, 1000, 1500, 2000, 2000,
];
const DAEMON_MILLICORES: [u64; 5] = [25, 30, 100, 100, 200];
/// The millicores that each requests, the cores that it uses, and its period and duration in minutes.
const CRON_JOBS: [(u64, f32, u64, u64); 4] = [
    (250, 0.2, 15, 5),
    (1000, 2.5, 180, 20),
    (2000, 3.5, 240, 30),
    (2000, 4.5, 1440, 90),
];
/// One Deployment in this many uses a multiple of its request.
const HOG_EVERY: usize = 25;
/// A pod's use stays below this multiple of the mean that it was drawn for, and below `MAX_CORES`.
const MAX_PEAK: f32 = 4.0;
const MAX_CORES: f32 = 6.0;
const SCALE_DOWN_WINDOW: Duration = Duration::from_secs(1800);

/// Replicas that share a template and the shape of their load.
struct Workload<'a> {
    template: Arc<Template>,
    /// With a mean of about one core.
    shape: Load<'a>,
    /// A replica's mean use, before all are scaled to the scenario's.
    cores: f32,
    lives: Vec<Range<usize>>,
}

pub struct Workloads<'a, 's> {
    scenario: &'s Scenario,
    shapes: Shapes<'a>,
    rng: Pcg64,
    catalog: Catalog,
    services: Vec<Workload<'a>>,
    /// The pods whose use is the same all the time.
    steady: Vec<Pod<'a>>,
    cores: f32,
}

impl<'a, 's> Workloads<'a, 's> {
    pub fn new(scenario: &'s Scenario, trace: &'a Trace, rng: Pcg64) -> Result<Self, DrawError> {
        Ok(Self {
            shapes: Shapes::of(scenario, trace)?,
            scenario,
            rng,
            catalog: Catalog::default(),
            services: Vec::new(),
            steady: Vec::new(),
            cores: 0.0,
        })
    }

    pub fn fill(&mut self, fleet: &Fleet) {
        let millicores = |node: &Arc<NodeSpec>| node.allocatable.millicores;
        self.cores = fleet.initial().iter().map(millicores).sum::<u64>() as f32 / 1000.0;
        self.add_daemon_sets(fleet.nodes.len());

        let for_daemons: u64 = DAEMON_MILLICORES.iter().sum();
        let general = fleet.initial_in(NodePool::General);
        let room = |node| self.scenario.requested * millicores(node) as f32 - for_daemons as f32;
        let mut room: f32 = general.map(room).sum();
        while room > 0.0 {
            room -= self.add_deployment() as f32;
        }
        // Two of these fill a node's memory.
        for _ in 0..2 * fleet.initial_in(NodePool::Memory).count() / 3 {
            let template = self.template("StatefulSet", NodePool::Memory, 3000, 26 * GIB);
            self.add_service(spread(template, ZONE_LABEL, true), 3, 0.35);
        }
        let mut template = self.template("Deployment", NodePool::Gpu, 4000, 16 * GIB);
        with_empty_dir(&mut template);
        self.add_service(template, fleet.initial_in(NodePool::Gpu).count(), 0.25);
        for job in CRON_JOBS
            .into_iter()
            .cycle()
            .take(fleet.initial_nodes.div_ceil(15))
        {
            self.add_cron_job(job);
        }
    }

    /// Returns the pods, the catalog, and the restarts that rollouts make.
    pub fn finish(mut self) -> (Vec<Pod<'a>>, Catalog, Vec<Vec<usize>>) {
        let (scenario, steps) = (self.scenario, self.scenario.steps());
        let lives = |it: &Workload| it.lives.iter().map(Range::len).sum::<usize>() as f32;
        let used = |it: &Workload| it.cores * it.shape.mean(|it| it.cpu) * lives(it) / steps as f32;
        let scale = scenario.cpu_use * self.cores / self.services.iter().map(used).sum::<f32>();

        let mut pods = std::mem::take(&mut self.steady);
        for service in &self.services {
            let requested = Usage::from(service.template.requests).memory;
            let memory = requested * scenario.memory_use * self.rng.random_range(0.6..1.4);
            for life in &service.lives {
                let cores = scale * service.cores * self.rng.random_range(0.85..1.15);
                let load = service
                    .shape
                    .scaled(Usage { cpu: cores, memory }, life.clone());
                pods.push(pod(&service.template, pods.len(), life.clone(), load));
            }
        }
        pods.sort_by_key(|pod| pod.life.start);

        let mut restarts = vec![Vec::new(); steps];
        let chance = scenario
            .step
            .div_duration_f64(scenario.restart_every)
            .min(1.0);
        for Workload { template, .. } in &self.services {
            let own = (0..pods.len()).filter(|&pod| Arc::ptr_eq(&pods[pod].template, template));
            let own = Vec::from_iter(own.filter(|_| &*template.workload.kind == "Deployment"));
            for restarting in &mut restarts[scenario.history_steps()..] {
                if self.rng.random_bool(chance) {
                    restarting.extend(&own);
                }
            }
        }
        (pods, self.catalog, restarts)
    }

    fn template(&mut self, kind: &str, pool: NodePool, millicores: u64, bytes: u64) -> Template {
        let name = format!(
            "{}-{}",
            kind.to_lowercase(),
            self.catalog.rollouts.values().count()
        );
        let namespace = format!("team-{}", self.rng.random_range(0..NAMESPACES));
        let workload = WorkloadKey {
            kind: kind.into(),
            name: ObjectName::new(&namespace, &name),
        };
        self.catalog.rollouts.insert(workload.clone(), settled());
        Template {
            labels: [("app", name)].into_iter().collect(),
            rules: pool.rules(),
            ..Template::new(workload, Resources { millicores, bytes })
        }
    }

    fn add_daemon_sets(&mut self, nodes: usize) {
        for millicores in DAEMON_MILLICORES {
            let mut template = self.template("DaemonSet", NodePool::General, millicores, GIB / 8);
            template.mobility.system_pod = true;
            template.rules.node_selector = Selector::default();
            template.rules.tolerations = vec![Toleration::default()];
            let template = Arc::new(template);
            for node in 0..nodes {
                let cores = 0.2 * millicores as f32 / 1000.0;
                let pod = self.steady_pod(&template, cores, 0..self.scenario.steps());
                self.steady.push(Pod {
                    home: Some(node),
                    ..pod
                });
            }
        }
    }

    /// Returns the millicores that its replicas request.
    fn add_deployment(&mut self) -> u64 {
        let replicas = REPLICAS.choose(&mut self.rng).copied().unwrap_or(1);
        let millicores = MILLICORES.choose(&mut self.rng).copied().unwrap_or(1);
        let bytes = millicores * self.rng.random_range(2..=3) * GIB / 1000;
        let mut template = self.template("Deployment", NodePool::General, millicores, bytes);
        let rng = &mut self.rng;
        if rng.random_bool(0.4) {
            with_empty_dir(&mut template);
        }
        if rng.random_bool(0.15) {
            template.mobility.tier = Tier::High;
        }
        if rng.random_bool(0.02) {
            template.mobility.disruption.protected_for = Duration::MAX;
        }
        if replicas > 1 && rng.random_bool(0.7) {
            template = spread(template, ZONE_LABEL, rng.random_bool(0.3));
            template = spread(template, HOSTNAME_LABEL, false);
        }
        if replicas > 1 && rng.random_bool(0.7) {
            let (name, pdb) = (&template.workload.name, one_at_a_time(&template));
            let in_namespace = self.catalog.pdbs.entry(name.namespace().into());
            in_namespace.or_default().insert(name.name().into(), pdb);
        }
        let used = if self.services.len() % HOG_EVERY == HOG_EVERY - 1 {
            rng.random_range(1.0..3.0)
        } else {
            0.25 * lognormal(rng, 0.5)
        };
        let has_hpa = replicas > 2 && rng.random_bool(0.3);
        let window = self.scenario.steps_in(SCALE_DOWN_WINDOW);
        let service = self.add_service(template, replicas, used);
        if has_hpa {
            service.add_hpa(window);
        }
        replicas as u64 * millicores
    }

    /// `used` is the part of its CPU request that a replica uses on average.
    fn add_service(&mut self, template: Template, replicas: usize, used: f32) -> &mut Workload<'a> {
        let mut shape = self.shapes.draw(&mut self.rng);
        // Half of a service's use is there all the time.
        shape.factor = 0.5 / shape.mean(|it| it.cpu).max(f32::EPSILON);
        (shape.floor.cpu, shape.limit.cpu) = (0.5, MAX_PEAK);
        self.services.push_mut(Workload {
            cores: used * Usage::from(template.requests).cpu,
            template: Arc::new(template),
            shape,
            lives: vec![0..self.scenario.steps(); replicas],
        })
    }

    fn add_cron_job(&mut self, (millicores, cores, period, duration): (u64, f32, u64, u64)) {
        let template = Arc::new(self.template("CronJob", NodePool::General, millicores, 2 * GIB));
        let in_steps = |minutes| self.scenario.steps_in(Duration::from_mins(minutes)).max(1);
        let (period, duration, steps) =
            (in_steps(period), in_steps(duration), self.scenario.steps());
        for first in (self.rng.random_range(0..period)..steps).step_by(period) {
            let pod = self.steady_pod(&template, cores, first..steps.min(first + duration));
            self.steady.push(pod);
        }
    }

    fn steady_pod(&mut self, template: &Arc<Template>, cpu: f32, life: Range<usize>) -> Pod<'a> {
        let memory = self.scenario.memory_use * Usage::from(template.requests).memory;
        let mut shape = self.shapes.draw(&mut self.rng);
        (shape.floor.cpu, shape.factor) = (1.0, 0.0);
        let load = shape.scaled(Usage { cpu, memory }, life.clone());
        pod(template, self.steady.len(), life, load)
    }
}

impl Workload<'_> {
    /// Adds replicas, up to half as many again, for as long as the load is that much above its mean.
    fn add_hpa(&mut self, window: usize) {
        let (replicas, steps) = (self.lives.len(), self.shape.replayed.len());
        for extra in 1..=replicas / 2 {
            let level = 1.0 + extra as f32 / replicas as f32;
            let mut lives = Vec::<Range<usize>>::new();
            // The HPA sees a step's load only after it.
            for step in (1..steps).filter(|step| self.shape.at(step - 1).cpu > level) {
                let end = steps.min(step + window.max(1));
                match lives.last_mut() {
                    Some(life) if life.end >= step => life.end = end,
                    _ => lives.push(step..end),
                }
            }
            self.lives.extend(lives);
        }
    }
}

impl Load<'_> {
    /// This shape during `life`, at `mean.cpu` times its size. Memory is constant.
    fn scaled(&self, mean: Usage, life: Range<usize>) -> Self {
        let times = |cpu: f32| Usage {
            cpu: (cpu * mean.cpu).min(MAX_CORES),
            ..mean
        };
        Self {
            series: self.series,
            offset: self.offset + life.start,
            factor: self.factor * mean.cpu,
            floor: times(self.floor.cpu),
            limit: times(self.limit.cpu),
            replayed: &self.replayed[life],
        }
    }
}

fn pod<'a>(template: &Arc<Template>, number: usize, life: Range<usize>, load: Load<'a>) -> Pod<'a> {
    let workload = &template.workload.name;
    Pod {
        name: ObjectName::new(
            workload.namespace(),
            &format!("{}-{number}", workload.name()),
        ),
        template: template.clone(),
        home: None,
        life,
        load,
    }
}

fn with_empty_dir(template: &mut Template) {
    template.mobility.local_storage = true;
    template.mobility.empty_dir_only = true;
}

fn own_pods(template: &Template) -> Selector {
    let name = template.workload.name.name().into();
    Selector(vec![("app".into(), Operator::In(vec![name]))])
}

fn one_at_a_time(template: &Template) -> Pdb {
    Pdb {
        pods: own_pods(template),
        disruptions_allowed: 1,
        forbids_all: false,
    }
}

fn spread(mut template: Template, over: &str, required: bool) -> Template {
    let pods = PodTerm {
        labels: Some(own_pods(&template)),
        namespaces: vec![template.workload.name.namespace().into()],
        namespace_labels: None,
        topology_key: over.into(),
    };
    template.rules.spreads.push(Spread {
        pods,
        max_skew: 1,
        min_domains: 1,
        required,
        honours_affinity: true,
        honours_taints: false,
    });
    template
}
