use proptest::prelude::*;

use super::events::{Event, events};
use super::fixture::*;
use super::*;

#[test]
fn a_guess_moves_with_the_binding_and_is_counted_once() {
    let mut f = Fixture::measured(&[("a", 1.0), ("b", 1.0)]);
    let new = pod("new", &template("web", 2000));
    f.cluster.assume(&new, f.id("a"), f.now);
    f.cluster.assume(&new, f.id("a"), f.now);
    assert_eq!((f.cores("a"), f.cores("b")), (3.0, 1.0));
    f.cluster.finish_binding(&new.uid, f.id("b"), f.now);
    assert_eq!((f.cores("a"), f.cores("b")), (1.0, 3.0));
    f.run(new.clone(), "b");
    f.cluster.assume(&new, f.id("a"), f.now);
    assert_eq!(
        (f.cores("a"), f.cores("b"), f.cluster.assumed_pods()),
        (1.0, 3.0, 0)
    );
}

#[test]
fn a_guess_that_is_never_bound_expires() {
    let mut f = Fixture::measured(&[("a", 1.0)]);
    f.cluster
        .assume(&pod("new", &template("web", 2000)), f.id("a"), f.now);
    f.wait(11);
    assert_eq!(f.cores("a"), 1.0);
}

#[test]
fn a_start_up_spike_loads_the_node_but_sets_no_expectation() {
    let mut f = Fixture::measured(&[("a", 1.0)]);
    let web = template("web", 500);
    f.run(
        PodSpec {
            started: Some(f.now),
            ..pod("new", &web)
        },
        "a",
    );
    f.sample(&[("a", 1.0), ("new", 0.0)]);
    assert_eq!(f.cores("a"), 1.5);
    f.sample(&[("a", 5.0), ("new", 4.0)]);
    assert_eq!(f.cores("a"), 5.0);
    assert_eq!(f.cluster.expected_use(&web).basis, Basis::Request);

    f.wait(60);
    f.sample(&[("a", 1.25), ("new", 0.25)]);
    assert_eq!(f.cores("a"), 1.25);
    assert_eq!(f.cluster.expected_use(&web).profile.peak, 0.25);
}

#[test]
fn without_pod_metrics_a_pod_is_released_by_a_node_sample_after_its_warm_up() {
    let mut f = Fixture::measured(&[("a", 1.0)]);
    f.run(
        PodSpec {
            started: Some(f.now),
            ..pod("new", &template("web", 2000))
        },
        "a",
    );
    f.sample(&[("a", 1.0)]);
    assert_eq!(f.cores("a"), 3.0);
    f.wait(60);
    f.sample(&[("a", 1.5)]);
    assert_eq!(f.cores("a"), 1.5);
}

#[test]
fn expected_use_comes_from_the_workload_then_the_request_then_a_default() {
    let mut f = Fixture::measured(&[("a", 0.0)]);
    let expected = |f: &Fixture, template| f.cluster.expected_use(&template).profile.latest;
    assert_eq!(expected(&f, template("web", 0)), 0.1);
    assert_eq!(expected(&f, template("web", 300)), 0.3);

    f.run(pod("one", &template("web", 300)), "a");
    f.run(pod("two", &template("web", 300)), "a");
    f.sample(&[("a", 4.0), ("one", 1.0), ("two", 3.0)]);
    assert_eq!(expected(&f, template("web", 300)), 2.0);

    f.cluster.remove_pod(&Uid("one".into()), f.now);
    f.cluster.remove_pod(&Uid("two".into()), f.now);
    f.sample(&[("a", 0.0)]);
    assert_eq!(
        expected(&f, template("web", 50)),
        2.0,
        "a rollout keeps the figures"
    );
    f.wait(2 * 86_400);
    f.sample(&[("a", 0.0)]);
    assert_eq!(expected(&f, template("web", 50)), 0.05);
}

#[test]
fn the_pods_of_a_rollout_go_on_with_their_workloads_forecast() {
    let mut f = Fixture::measured(&[("a", 0.0)]);
    let live = |f: &mut Fixture, name, slots| {
        for _ in 0..slots {
            f.wait(285);
            let cores = if f.now.slot_of_hour() == 4 { 4.0 } else { 1.0 };
            f.sample(&[("a", cores), (name, cores)]);
        }
    };
    f.run(pod("old", &template("web", 300)), "a");
    live(&mut f, "old", 288);
    f.cluster.remove_pod(&Uid("old".into()), f.now);
    f.run(pod("new", &template("web", 200)), "a");
    live(&mut f, "new", 2);
    let hour = f.cluster.node(f.id("a")).load().forecast.hour();
    let peak = hour.into_iter().fold(0.0, f32::max);
    assert!(f.cores("a") == 1.0 && peak > 2.5, "{hour:?}");
}

#[test]
fn a_departure_is_credited_at_once_and_a_lagging_sample_does_not_undo_that() {
    let mut f = Fixture::measured(&[("a", 1.0)]);
    f.run(pod("big", &template("web", 100)), "a");
    f.sample(&[("a", 7.0), ("big", 6.0)]);
    f.wait(20);
    f.cluster.remove_pod(&Uid("big".into()), f.now);
    assert_eq!(f.cores("a"), 1.0);
    f.sample_taken(f.now - Duration::from_secs(5), &[("a", 7.0)]);
    assert_eq!(f.cores("a"), 1.0);
}

#[test]
fn absurd_readings_are_refused_and_a_repeated_sample_goes_stale() {
    let mut f = Fixture::measured(&[("a", 1.0)]);
    let taken = f.now;
    assert_eq!(
        [f32::NAN, -1.0, 1e9, f32::INFINITY].map(|cores| f.sample(&[("a", cores)])),
        [1; 4]
    );
    f.wait(180);
    f.sample_taken(taken, &[("a", 1.0)]);
    assert_eq!((f.cores("a"), f.cluster.totals().nodes), (1.0, 0));
}

#[test]
fn one_stamp_from_the_future_does_not_hide_later_samples() {
    let mut f = Fixture::measured(&[("a", 1.0)]);
    f.sample_taken(f.now + Duration::from_secs(86_400), &[("a", 2.0)]);
    f.sample(&[("a", 3.0)]);
    assert_eq!(f.cores("a"), 3.0);
}

#[test]
fn a_pod_may_be_seen_before_its_node() {
    let mut f = Fixture::measured(&[]);
    f.run(pod("early", &template("web", 2000)), "a");
    assert_eq!(f.cluster.node_id("a"), None);
    f.cluster.apply_node(node("a"));
    assert_eq!(f.cores("a"), 2.0);
}

#[test]
fn round_trips_are_weighted_by_traffic_and_measurements_beat_topology() {
    let mut f = Fixture::measured(&[]);
    for (name, region, zone) in [
        ("a", "eu", "1"),
        ("b", "eu", "1"),
        ("c", "eu", "2"),
        ("d", "us", "1"),
    ] {
        let labels = [
            ("topology.kubernetes.io/region", region),
            ("topology.kubernetes.io/zone", zone),
        ];
        f.cluster.apply_node(NodeSpec {
            labels: labels.into_iter().collect(),
            ..node(name)
        });
    }
    f.run(pod("db-0", &template("db", 100)), "a");
    let peer = |name, traffic| Peer {
        name: ObjectName::new("ns", name),
        traffic,
    };
    f.run(
        pod(
            "caller-0",
            &Template {
                talks_to: vec![peer("web", 1.0)],
                ..template("caller", 100)
            },
        ),
        "c",
    );
    let web = Template {
        talks_to: vec![peer("db", 3.0), peer("absent", 9.0)],
        ..template("web", 100)
    };

    let micros = |f: &Fixture| {
        let peers = f.cluster.peers(&web);
        ["a", "b", "c", "d"]
            .map(|node| (1000.0 * f.cluster.distances(&peers).from(f.id(node))).round())
    };
    assert_eq!(micros(&f), [250.0, 325.0, 750.0, 150_000.0]);
    f.cluster.set_round_trips(RoundTrips::from_iter([RoundTrip {
        from: f.id("a"),
        to: f.id("b"),
        millis: 20.0,
    }]));
    assert_eq!(micros(&f), [250.0, 15_250.0, 750.0, 150_000.0]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_order_of_events_leaks_or_goes_negative(events in prop::collection::vec((0..7, 0..5, 0..2_usize), 0..80)) {
        let mut f = Fixture::measured(&[("a", 0.0), ("b", 0.0)]);
        let pods: Vec<_> = (0..5).map(|n| pod(&format!("p{n}"), &template(&format!("w{}", n % 2), 1000))).collect();
        for (event, which, on) in events {
            let (pod, name) = (&pods[which as usize], ["a", "b"][on]);
            match (event, f.cluster.node_id(name)) {
                (0, Some(node)) => f.cluster.assume(pod, node, f.now),
                (1, Some(node)) => f.cluster.finish_binding(&pod.uid, node, f.now),
                (2, _) => _ = f.run(pod.clone(), name),
                (3, _) => f.cluster.remove_pod(&pod.uid, f.now),
                (4, _) => f.cluster.remove_node(name),
                (5, _) => _ = f.cluster.apply_node(node(name)),
                _ => f.wait(7),
            }
            let counted: f32 = f.cluster.nodes.values().map(|node| node.load().latest).sum();
            prop_assert_eq!(counted, (f.cluster.pods().len() + f.cluster.assumed_pods()) as f32);
        }
        pods.iter().for_each(|pod| f.cluster.remove_pod(&pod.uid, f.now));
        ["a", "b"].iter().for_each(|name| f.cluster.remove_node(name));
        prop_assert_eq!((f.cluster.nodes.len(), f.cluster.workloads.all.len(), f.cluster.assumed_pods()), (0, 0, 0));
    }
}

/// Checks the assumed pods, and every sum and index, against the pods that they are about.
fn audit(cluster: &Cluster) {
    let assumed_pods = |id| cluster.nodes[id].assumed_pods.iter();
    let mut counted = 0;
    for (id, node) in cluster.nodes.iter() {
        assert!(
            node.listed || node.pods.len() + node.assumed_pods.len() > 0,
            "a node leaked"
        );
        assert_eq!(cluster.node_ids.any(&node.spec().name), Some(id));
        assert_eq!(
            cluster.node_id(&node.spec().name),
            node.listed.then_some(id)
        );
        let pods = || node.pods.iter().map(|&pod| &cluster.pods[pod]);
        assert!(pods().all(|pod| pod.node == id));
        let occupancy = pods().fold(node::Occupancy::default(), |sum, pod| {
            sum.with(&pod.spec.template)
        });
        assert_eq!(node.occupancy, occupancy);
        assert!(node.unknown_pods as usize <= node.pods.len() + node.assumed_pods.len());

        let daemons = node
            .unexplained
            .as_ref()
            .map_or(0.0, |history| history.profile().latest);
        let parts = pods()
            .map(|pod| cluster.load_of(pod).latest)
            .chain(assumed_pods(id).map(|(_, expected)| expected.profile.latest))
            .chain([daemons]);
        let parts: Vec<_> = parts.collect();
        assert!(
            parts.iter().all(|&cores| cores >= 0.0) && node.load().memory >= 0.0,
            "{parts:?}"
        );
        assert!(
            (node.load().latest - parts.iter().sum::<f32>()).abs() < 1e-3,
            "{} is not the sum of {parts:?}",
            node.load().latest
        );
        assert!(
            assumed_pods(id)
                .all(|(uid, _)| cluster.assumed.contains_key(uid) && cluster.pod_id(uid).is_none()),
            "a pod counts twice"
        );
        counted += node.pods.len() + node.assumed_pods.len();
    }
    assert_eq!(counted, cluster.pods().len() + cluster.assumed_pods());

    let keys = ["w0", "w1"].map(|name| template(name, 0).workload);
    let replicas = keys.iter().flat_map(|key| cluster.replicas(key).values());
    assert_eq!(replicas.sum::<u32>() as usize, counted);
    let everyone = PodTerm {
        labels: Some(Selector::default()),
        namespaces: vec!["ns".into()],
        ..PodTerm::default()
    };
    assert_eq!(
        cluster.pods_matching(&everyone).count(),
        cluster.pods().len()
    );
    for key in &keys {
        let unbound = &cluster.catalog.pending;
        assert_eq!(
            unbound.any_of(key),
            unbound.values().any(|pod| pod.workload == *key)
        );
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_books_balance_after_every_event_and_end_empty(events in events()) {
        let mut f = Fixture::measured(&[("a", 1.0), ("b", 1.0)]);
        for event in &events {
            event.apply(&mut f);
            audit(&f.cluster);
        }
        let (snapshot, as_it_was) = (f.cluster.clone(), format!("{:?}", f.cluster));
        f.wait(60);
        prop_assert_eq!(f.cluster.assumed_pods(), 0);

        Event::teardown().for_each(|event| event.apply(&mut f));
        let cluster = &f.cluster;
        let left = [cluster.nodes.len(), cluster.node_ids.len(), cluster.pod_ids.values().count(), cluster.pods_by_name.values().count(), cluster.catalog.pending.values().count(), cluster.workloads.entries()];
        prop_assert_eq!(left, [0; 6]);
        prop_assert!(format!("{snapshot:?}") == as_it_was, "a clone changed");
    }
}

#[test]
fn a_pod_whose_readiness_flaps_keeps_its_first_start_up_time() {
    let mut f = Fixture::measured(&[("a", 1.0)]);
    let seen = [Some(5), None, Some(400)].map(|seconds| {
        let pod = PodSpec {
            ready_after: seconds.map(Duration::from_secs),
            ..pod("flapping", &template("web", 100))
        };
        let id = f.run(pod, "a");
        f.cluster.pod(id).spec().ready_after.map(|it| it.as_secs())
    });
    assert_eq!(seen, [Some(5), None, Some(5)]);
}

#[test]
fn daemons_and_page_cache_load_a_node_only_beyond_what_is_reserved_for_them() {
    // The node has 10 GiB, of which 6 are allocatable. Its pod requests 3.
    let memory_load = |node_gib: u64, pod_gib: Option<u64>| {
        let mut f = Fixture::measured(&[]);
        let mut spec = node("a");
        (spec.allocatable.bytes, spec.reserved.bytes) = (6 * GIB, 4 * GIB);
        f.cluster.apply_node(spec);
        let mut web = template("web", 100);
        web.requests.bytes = 3 * GIB;
        let id = f.run(pod("web", &web), "a");
        let reading = |gib: u64| Reading {
            at: f.now,
            usage: Usage {
                cpu: 0.0,
                memory: (gib * GIB) as f32,
            },
        };
        let sample = Sample {
            nodes: vec![(f.id("a"), reading(node_gib))],
            pods: pod_gib.map(|gib| (id, reading(gib))).into_iter().collect(),
        };
        f.cluster.observe(&sample, f.now);
        f.cluster.node(f.id("a")).load().memory / GIB as f32
    };
    assert_eq!(
        memory_load(7, Some(4)),
        4.0,
        "healthy, at 117% of allocatable"
    );
    assert_eq!(memory_load(7, Some(6)), 6.0, "full of pods");
    assert_eq!(memory_load(10, Some(2)), 6.0, "full of a runaway daemon");
    assert_eq!(memory_load(4, None), 3.0, "an unmeasured pod is no daemon");
}
