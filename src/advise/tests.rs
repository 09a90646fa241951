use std::fs;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use super::advice::{Bound, Reason, Scope};
use super::patches::Folder;
use super::resource::MIB;
use super::*;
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

#[test]
fn steady_use_is_sized_with_its_margins_and_a_small_change_is_not_worth_a_rollout() {
    assert_eq!(advice(app("web")).advised, amounts(400, 460));
    let close = advice(app("web").spec(|it| it.requests = amounts(420, 430)));
    assert_eq!(close.advised, amounts(420, 430));
    let unset = advice(app("web").spec(|it| it.requests = Resources::default()));
    assert_eq!(unset.advised, amounts(400, 460));
}

#[test]
fn a_burst_is_reserved_in_part_and_more_so_for_a_pod_that_cannot_move() {
    // The busy hours are another workload's.
    let cores = |is_pinned| {
        let bursty = app("bursty").load(|step| using(if step % 48 == 0 { 4.0 } else { 0.2 }, 400));
        let bursty = bursty.with(|it| it.template.mobility.local_storage = is_pinned);
        let daily = app("daily").load(|step| using(if step % 48 > 24 { 6.0 } else { 0.2 }, 400));
        scene([bursty, daily]).advice().advised.millicores
    };
    let (movable, pinned) = (cores(false), cores(true));
    assert!(
        1000 < movable && movable < pinned && pinned < 2000,
        "{movable} {pinned}"
    );
}

#[test]
fn a_pod_that_peaks_with_its_pool_is_given_more_than_one_that_peaks_apart() {
    let cores = |own: Load| {
        let others = app("others").load(|step| using(if step % 48 < 12 { 6.0 } else { 1.0 }, 400));
        scene([app("a").load(own), others])
            .advice()
            .advised
            .millicores
    };
    let together = cores(|step| using(if step % 48 < 12 { 0.8 } else { 0.2 }, 400));
    let apart = cores(|step| using(if step % 48 >= 36 { 0.8 } else { 0.2 }, 400));
    assert!(together == 945 && apart < 500, "{together} {apart}");
}

#[test]
fn memory_covers_a_late_peak_and_is_not_lowered_after_an_oom_kill_or_while_it_grows() {
    let spike = advice(app("web").load(|step| using(0.3, if step == 70 { 1000 } else { 400 })));
    assert_eq!(spike.advised.bytes, 1150 * MIB);

    let memory = |app: App| {
        let advice = advice(app);
        assert!(advice.advised.millicores < 2000);
        (
            advice.advised.bytes / MIB,
            advice.containers[0].memory_reason.clone(),
        )
    };
    assert_eq!(
        memory(app("web").with(|it| it.oom_killed_at = Some(90))),
        (2000, Reason::OomKilled)
    );
    assert_eq!(
        memory(app("web").load(|step| using(0.3, 400 + step))),
        (2000, Reason::Growing)
    );
    let reset_by_rollouts = app("web").load(|step| using(0.3, 400 + 5 * (step % 16)));
    assert_eq!(
        memory(reset_by_rollouts.with(|it| it.steps_per_rollout = 16)),
        (2000, Reason::Growing)
    );
    let warmed_up = app("web").load(|step| using(0.3, 40 * (1 + step).min(10)));
    assert_eq!(memory(warmed_up), (460, Reason::Sized));
}

#[test]
fn too_little_history_gives_no_advice_and_says_so() {
    let young = scene([app("new").with(|it| it.life = 60..STEPS), app("old")]).report();
    let advice = &young.json()["workloads"];
    assert_eq!(
        [&advice[0]["advised_cpu"], &advice[1]["advised_cpu"]],
        [2.0, 0.4]
    );
    assert!(
        advice[0]["notes"][0]
            .to_string()
            .contains("too little history")
    );

    let short = Scene {
        steps: 20,
        ..scene([app("web")])
    }
    .report();
    assert!(short.saving().starts_with("There is too little history"));
    assert!(!short.workloads[0].has_changes());
}

#[test]
fn a_guaranteed_pod_and_a_managed_request_get_a_note_and_no_change() {
    let guaranteed = advice(app("web").spec(|it| it.limits = it.requests));
    assert!(
        !guaranteed.has_changes()
            && guaranteed.notes()[0].contains("needs 400m, but the pod is Guaranteed")
    );
    let managed =
        advice(app("web").spec(|it| it.cpu_managed_by = Some("VerticalPodAutoscaler v".into())));
    assert_eq!(managed.advised, amounts(2000, 460));
    assert!(managed.notes()[0].contains("left to VerticalPodAutoscaler v"));
}

#[test]
fn advice_stays_within_limits_limit_ranges_quotas_and_nodes() {
    let cpu = |app: App, edit: fn(&mut crate::store::recording::resources::Bounds)| {
        let mut scene = scene([app]);
        edit(&mut scene.limits.cpu);
        let advice = scene.advice();
        let Reason::Bounded { by, .. } = advice.containers[0].cpu_reason else {
            panic!("{:?}", advice.notes());
        };
        (advice.advised.millicores, by)
    };
    let limited = || app("web").spec(|it| it.limits.millicores = 3000);
    let hungry = |app: App| app.load(|_| using(14.0, 400));
    const RATIO: LimitRange = LimitRange {
        min: None,
        max: None,
        max_limit_request_ratio: Some(4.0),
    };
    assert_eq!(cpu(hungry(limited()), |_| ()), (3000, Bound::Limit));
    assert_eq!(
        cpu(limited(), |it| it.container = RATIO),
        (750, Bound::LimitRange)
    );
    assert_eq!(
        cpu(limited(), |it| it.pod = RATIO),
        (750, Bound::LimitRange)
    );
    assert_eq!(
        cpu(app("web"), |it| it.container.min = Some(600)),
        (600, Bound::LimitRange)
    );
    assert_eq!(
        cpu(app("web"), |it| it.pod.min = Some(700)),
        (700, Bound::LimitRange)
    );
    assert_eq!(
        cpu(hungry(app("web")), |it| it.pod.max = Some(5000)),
        (5000, Bound::LimitRange)
    );
    assert_eq!(cpu(hungry(app("web")), |_| ()), (14_000, Bound::NodeSize));
    // Four replicas and one more for the rollout.
    assert_eq!(
        cpu(hungry(app("web")), |it| it.quota_left = Some(7000)),
        (3000, Bound::Quota)
    );

    // An HPA may make that eight, and two more.
    let scaled = hungry(app("web")).hpa(json!([]));
    assert_eq!(
        cpu(scaled, |it| it.quota_left = Some(7000)),
        (2300, Bound::Quota)
    );
    let beside_daemon = scene([
        hungry(app("web")),
        daemon().spec(|it| it.requests.millicores = 5000),
    ]);
    let advice = &beside_daemon.report().workloads[1];
    assert_eq!(advice.advised.millicores, 11_000);

    let mut shared = scene([hungry(app("a")), hungry(app("b"))]);
    shared.limits.cpu.quota_left = Some(7000);
    let raised = shared
        .report()
        .workloads
        .into_iter()
        .map(|it| it.advised.millicores);
    assert_eq!(Vec::from_iter(raised), [3000, 2200]);
}

#[test]
fn an_hpa_scales_at_the_same_load_whichever_way_the_request_goes() {
    let loads: [Load; 4] = [
        |_| using(0.339, 400),
        |_| using(0.01, 400),
        |_| using(3.1, 400),
        |_| using(9.0, 400),
    ];
    for (load, percent) in loads.into_iter().flat_map(|it| [(it, 80), (it, 13)]) {
        let with_proxy = app("web")
            .load(load)
            .with(|it| it.containers.push(container("proxy")));
        let other = json!({"type": "External", "external": {"metric": {"name": "queue"}}});
        let advice = advice(with_proxy.hpa(json!([other, cpu_target(percent)])));
        let unchanged = vec![other.clone(), cpu_target(percent)];
        let metrics = advice.hpas.first().map_or(&unchanged, |it| &it.hpa.metrics);
        let target = metrics[1]["resource"]["target"]["averageUtilization"]
            .as_f64()
            .unwrap();
        let ratio = target * advice.advised.millicores as f64 / (percent * 4000) as f64;
        assert!(
            (ratio - 1.0).abs() <= 0.005 && metrics[0] == other,
            "{percent}: {:?}",
            advice.notes()
        );
    }

    let of_main = json!({"type": "ContainerResource", "containerResource": {"name": "memory", "container": "main", "target": {"averageUtilization": 46}}});
    let two = || app("web").with(|it| it.containers.push(container("proxy")));
    assert_eq!(
        advice(two().hpa(json!([of_main]))).hpas[0].targets[0].to_percent,
        200
    );
    let idle = advice(
        two()
            .spec(|it| it.requests.millicores = 0)
            .hpa(json!([cpu_target(80)])),
    );
    assert_eq!((idle.advised, idle.hpas.len()), (amounts(2000, 920), 0));
}

#[test]
fn a_recording_without_containers_gets_advice_for_whole_pods_and_no_patch() {
    let two = app("web").with(|it| it.containers.push(container("proxy")));
    let mut old = scene([two]);
    let edits: [fn(&mut Frame); 2] = [
        |it| it.containers.clear(),
        |it| it.manifests = Arc::default(),
    ];
    for edit in edits {
        old.edit = edit;
        let report = old.report();
        let advice = &report.workloads[0];
        assert_eq!(
            (advice.scope, advice.advised),
            (Scope::WholePod, amounts(800, 920))
        );
        let folder = tempfile::tempdir().unwrap();
        let written = Folder::create(folder.path())
            .unwrap()
            .write(&report, &Value::Null)
            .unwrap();
        assert_eq!((written.workloads, written.by_hand), (0, 1));
    }
}

#[test]
fn the_replay_frees_nodes_and_knows_nothing_of_the_later_half() {
    let apps = || ["a", "b", "c", "d", "e", "f"].map(app);
    let report = scene(apps()).report();
    assert_eq!(report.outcome(Case::Stock).node_hours, 96.0);
    assert_eq!(report.outcome(Case::StockRolledOut).node_hours, 96.0);
    for result in &report.cases[1..4] {
        assert_eq!(result.first.nodes_by_step.last(), Some(&1));
        assert_eq!(
            (result.mean.hot_node_hours, result.mean.pods_over_memory),
            (0.0, 0.0)
        );
    }
    assert!(report.json()["stock"].get("cost").is_none());

    let doubling: Load = |step| {
        if step < 60 {
            using(0.339, 400)
        } else {
            using(0.7, 800)
        }
    };
    let surprised = scene(apps().map(|it| it.load(doubling))).report();
    let alone = surprised.outcome(Case::AdvisedWithoutTrimtab);
    assert_eq!((alone.hot_node_hours, alone.pods_over_memory), (18.0, 24.0));
    assert_eq!(surprised.workloads[0].advised.millicores, 825);
}

#[test]
fn the_autoscaler_adds_nodes_with_their_daemons_even_where_labels_were_not_recorded() {
    let hungry = ["a", "b"].map(|name| app(name).load(|_| using(7.5, 400)));
    let mut scene = scene(hungry.into_iter().chain([daemon()]));
    scene.edit = |frame| {
        for (node, _) in &mut frame.nodes[1..] {
            Arc::make_mut(node).labels = Default::default();
            frame.guessed_nodes.insert(node.name.clone());
        }
    };
    let report = scene.report();
    let advised = &report.cases[Case::Advised as usize];
    assert_eq!(advised.first.nodes_by_step.last(), Some(&8));
    assert_eq!(
        (advised.mean.unfit_pods, advised.mean.hot_node_hours),
        (0.0, 0.0)
    );
    assert!(report.outcome(Case::Stock).hot_node_hours > 0.0);
    assert_eq!(report.hot_workloads[0].0.name.name(), "a");

    let recording = scene.recording();
    let world = Subject::recorded(&recording).unwrap().replayed;
    let daemons = world.pods.iter().filter(|it| it.usage(STEPS - 1).cpu > 0.0);
    assert_eq!(
        Vec::from_iter(daemons.filter_map(|it| it.own_node())),
        Vec::from_iter(0..8)
    );
}

#[test]
fn patches_name_only_what_changes_and_replace_only_their_own_files() {
    let sidecar = app("web").with(|it| {
        it.containers
            .extend(["mesh", "setup", "1e3", "injected"].map(container));
        it.containers[4].0.injected = true;
        (it.containers[1].0.role, it.containers[2].0.role) = (Role::Sidecar, Role::Init);
        it.containers[0].0.memory_managed_by = Some("x".into());
    });
    let cron = app("report").with(|it| it.template.workload.kind = "CronJob".into());
    let report = scene([sidecar, cron, app("../../escape")]).report();
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| -> Value {
        serde_saphyr::from_str(&fs::read_to_string(folder.path().join(name)).unwrap()).unwrap()
    };
    fs::write(folder.path().join("mine.yaml"), "a: 1").unwrap();
    let config = json!({"prometheus": {"url": "http://secret"}, "rebalancer": {"mode": "off", "allow": {"emptyDir": true}}});
    let write = |report: &Report| Folder::create(folder.path())?.write(report, &config);
    let written = write(&report).unwrap();
    assert_eq!((written.workloads, written.by_hand), (2, 1));

    let both =
        |name| json!({"name": name, "resources": {"requests": {"cpu": "400m", "memory": "460Mi"}}});
    assert_eq!(
        read("shop.deployment.web.yaml")["spec"]["template"]["spec"],
        json!({
            "initContainers": [both("mesh"), {"name": "setup"}],
            "containers": [{"name": "main", "resources": {"requests": {"cpu": "400m"}}}, both("1e3")],
        })
    );
    let job = &read("shop.cronjob.report.yaml")["spec"]["jobTemplate"];
    assert_eq!(
        job["spec"]["template"]["spec"]["containers"][0],
        both("main")
    );
    assert_eq!(
        read("trimtab-values.yaml")["config"],
        json!({"extender": {"mode": "active"}, "rebalancer": {"mode": "active", "allow": {"emptyDir": true}}})
    );

    write(&scene([app("web")]).report()).unwrap();
    assert_eq!(
        read("kustomization.yaml")["patches"],
        json!([{"path": "shop.deployment.web.yaml", "target": {"kind": "Deployment", "namespace": "shop", "name": "web"}}])
    );
    assert!(!folder.path().join("shop.cronjob.report.yaml").exists());
    assert_eq!(read("mine.yaml"), json!({"a": 1}));
    fs::write(folder.path().join("kustomization.yaml"), "resources: []").unwrap();
    assert!(write(&report).is_err_and(|it| it.to_string().contains("not written by trimtab")));
}

#[test]
fn names_stay_text_on_the_page_and_in_the_terminal() {
    let report = scene([app("<script>\u{1b}[2J\tx")]).report();
    let (page, text) = (
        report.html(&next_step()),
        report.text(&next_step()).unwrap(),
    );
    assert!(
        !page.contains("<script>") && !page.contains("<scene>") && page.contains("&lt;script&gt;")
    );
    assert!(text.contains("shop/<script> [2J x\t"), "{text}");
}

#[test]
fn the_vpa_rule_is_a_recent_percentile_with_its_margin_and_floors() {
    let by_vpa = |load: Load| {
        let recording = scene([app("web").load(load)]).recording();
        let (_, requests) = Subject::recorded(&recording).unwrap().requests_to_replay();
        requests.into_values().next().unwrap()
    };
    assert_eq!(by_vpa(|_| using(0.001, 10)), amounts(25, 250));
    // Five steps of 48 are just over a tenth, so they count when they are recent and not when they are old.
    assert_eq!(
        by_vpa(|step| using(if step < 5 { 4.0 } else { 2.0 }, 1000)).millicores,
        2300
    );
    assert_eq!(
        by_vpa(|step| using(if step >= 43 { 4.0 } else { 2.0 }, 1000)).millicores,
        4600
    );
}

#[test]
fn steps_without_readings_and_many_replicas_do_not_make_up_a_history() {
    let mut blind = scene([app("web")]);
    blind.edit = |frame| {
        if frame.at > Timestamp::default() {
            frame.pods.iter_mut().for_each(|it| it.1 = None);
        }
    };
    let mut rare = scene([app("web")]);
    rare.edit = |frame| {
        if frame.at.aligned_to(DAY) != frame.at {
            frame.pods.clear();
        }
    };
    assert!(blind.advice().lacks_history() && rare.advice().lacks_history());
}

#[test]
fn a_peak_of_memory_within_a_step_is_covered_and_the_last_days_cpu_is_a_floor() {
    let frames = scene([app("web").load(|step| using(0.3, if step == 70 { 1000 } else { 400 }))]);
    let frames = frames.frames().map(|frame| Frame {
        containers: Vec::new(),
        ..frame
    });
    let recording = Recording::new(Timeline::of(frames, 2 * STEP), Config::default());
    assert_eq!(
        Subject::recorded(&recording).unwrap().advice()[0]
            .advised
            .bytes,
        1150 * MIB
    );

    let risen = app("a").load(|step| using(if step < 48 { 0.05 } else { 0.9 }, 400));
    let early = app("b").load(|step| using(if step < 20 { 8.0 } else { 0.1 }, 400));
    assert_eq!(scene([risen, early]).advice().advised.millicores, 1060);
}

#[test]
fn a_workload_that_was_resized_since_is_replayed_at_its_advice() {
    let mut resized = scene([app("web").with(|it| it.steps_per_rollout = 48)]);
    resized.edit = |frame| {
        for (pod, _) in frame
            .pods
            .iter_mut()
            .filter(|it| it.0.name.name().starts_with("web-0"))
        {
            Arc::make_mut(&mut pod.template).requests = amounts(500, 4000);
        }
    };
    let (advised, _) = Subject::recorded(&resized.recording())
        .unwrap()
        .requests_to_replay();
    assert_eq!(Vec::from_iter(advised.into_values()), [amounts(400, 460)]);
}
