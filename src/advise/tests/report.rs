//! The replay, the patches and the page.

use super::*;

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

#[test]
fn a_saving_that_no_patch_delivers_is_named() {
    let rollout = app("canary").with(|it| it.template.workload.kind = "Rollout".into());
    let caveats = scene([rollout, app("web")]).report().caveats();
    assert!(
        caveats[0].ends_with("by hand: Rollout shop/canary."),
        "{caveats:?}"
    );
}
