//! What is advised, and what holds the advice back.

use super::*;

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
fn a_daemonset_and_a_pod_that_both_grow_still_fit_on_one_node() {
    let millicores = |daemon_load: Load| {
        let apps = [
            daemon().load(daemon_load),
            app("web").load(|_| using(9.0, 400)),
        ];
        let advice = scene(apps).report().workloads;
        [0, 1].map(|it| advice[it].advised.millicores)
    };
    assert_eq!(millicores(|_| using(5.949, 400)), [7000, 9000]);
    // The pod keeps the two cores that it has.
    assert_eq!(millicores(|_| using(13.0, 400)), [14_000, 2000]);
}

#[test]
fn containers_whose_readings_do_not_account_for_the_pod_are_not_sized_apart() {
    let early_peak = || {
        let app = app("web").load(|step| using(0.3, if step == 10 { 1500 } else { 400 }));
        app.with(|it| it.containers.push(container("proxy")))
    };
    assert_eq!(advice(early_peak()).scope, Scope::Containers);
    fn step(frame: &Frame) -> u32 {
        (frame.at.since(Timestamp::default())).div_duration_f32(STEP) as u32
    }
    let gaps: [fn(&mut Frame); 3] = [
        |it| it.containers.truncate(if step(it) < 40 { 0 } else { 2 }),
        |it| it.containers.truncate(if step(it) < 90 { 1 } else { 2 }),
        |it| {
            it.containers
                .truncate(if step(it) % 80 == 10 { 2 } else { 0 })
        },
    ];
    for edit in gaps {
        let advice = Scene {
            edit,
            ..scene([early_peak()])
        }
        .advice();
        assert_eq!(
            (advice.scope, advice.advised.bytes),
            (Scope::WholePod, 2185 * MIB)
        );
    }
}

#[test]
fn a_leak_is_seen_beneath_a_daily_swing() {
    let reason = |load: Load| {
        advice(app("web").load(load)).containers[0]
            .memory_reason
            .clone()
    };
    fn swing(step: usize) -> usize {
        if step % 48 < 24 { 700 } else { 400 }
    }
    assert_eq!(
        reason(|step| using(0.3, swing(step) + step)),
        Reason::Growing
    );
    assert_eq!(reason(|step| using(0.3, swing(step))), Reason::Sized);
}

#[test]
fn a_statefulset_is_not_lowered_below_what_its_leader_uses() {
    let database = app("db").with(|it| it.template.workload.kind = "StatefulSet".into());
    let mut scene = scene([database.spec(|it| it.requests.millicores = 4000)]);
    scene.edit = |frame| frame.pods[0].1 = Some(using(3.0, 400));
    assert_eq!(scene.advice().advised.millicores, 3000);
}

#[test]
fn a_pods_total_is_its_templates_and_its_overhead_whatever_older_pods_requested() {
    let mut resized = scene([app("web").with(|it| it.template.requests = amounts(250, 120))]);
    resized.edit = |frame| {
        for (pod, _) in &mut frame.pods {
            Arc::make_mut(&mut pod.template).requests = amounts(6000, 8000);
        }
    };
    assert_eq!(resized.advice().advised, amounts(650, 580));
}

#[test]
fn a_raise_neither_makes_a_pod_guaranteed_nor_an_hpas_target_tiny() {
    let hungry = || app("web").load(|_| using(9.0, 1800));
    let limited = advice(hungry().spec(|it| it.limits = amounts(3000, 2000)));
    assert_eq!(limited.advised, amounts(2995, 2000));

    let scaled = advice(hungry().hpa(json!([cpu_target(60)])));
    assert_eq!(scaled.hpas[0].targets[0].to_percent, 20);
    assert!(matches!(
        scaled.containers[0].cpu_reason,
        Reason::Bounded {
            by: Bound::HpaTarget,
            ..
        }
    ));
}
