use anyhow::Result;
use rand::SeedableRng;
use rand_pcg::Pcg64;

use super::compare::{PolicyName, PolicyRunner, compare};
use super::curve::Curve;
use super::environment::Environment;
use super::frontier::{Trial, interpolate};
use super::generator::{self, Load};
use super::hpa::{self, Hpa};
use super::run::{Scaler, ScalingMetrics, run};
use super::world::{Variation, World};
use super::*;
use crate::model::Engine;
use crate::store::calls::{Application, Callee};
use crate::store::requests::Requests;

/// A service that calls another twice. A replica of either serves 10 requests a second, and starts in a minute.
fn pair(rates: &[f32]) -> World<'_> {
    let services = vec![
        Callee {
            from_users: 1.0,
            callers: vec![],
        },
        Callee {
            from_users: 0.0,
            callers: vec![(0, 2.0)],
        },
    ];
    let mut world = World::default();
    world.add(
        &Application { services },
        rates,
        Variation::default(),
        &mut Pcg64::seed_from_u64(0),
    );
    for service_model in &mut world.service_models {
        (service_model.rate_per_replica, service_model.start_up_steps) = (10.0, 4);
    }
    world
}

struct Fixed(Vec<u32>);

impl Scaler for Fixed {
    fn replicas(&mut self, _: &Environment) -> Result<Vec<u32>> {
        Ok(self.0.clone())
    }
}

fn assert_near(found: f64, expected: f64) {
    assert!(
        (found - expected).abs() <= 1e-4 * expected,
        "{found} is not {expected}"
    );
}

#[test]
fn the_metrics_of_a_steady_run_match_a_hand_calculation() {
    let rates = [40.0; 240];
    // Half used, and 80% used: 20 ms and 50 ms, within the 80 ms allowed.
    let metrics = run(&pair(&rates), &mut Fixed(vec![8, 10])).unwrap().metrics;
    assert_near(metrics.replica_hours, 18.0);
    assert_near(metrics.mean_delay_ms, 70.0);
    assert_near(metrics.utilization, 12.0 / 18.0);
    assert_near(metrics.actions_per_service_day, 12.0);
    assert_eq!(metrics.success_rate, 1.0);
    assert_eq!(
        run(&pair(&rates), &mut Fixed(vec![5, 10]))
            .unwrap()
            .metrics
            .success_rate,
        0.0
    );
}

#[test]
fn success_is_weighted_by_requests() {
    let metrics = run(&pair(&[40.0, 10.0, 10.0]), &mut Fixed(vec![5, 10]))
        .unwrap()
        .metrics;
    assert_near(metrics.success_rate, 20.0 / 60.0);
}

#[test]
fn a_queue_holds_fifteen_seconds_and_callees_get_only_what_was_served() {
    let world = pair(&[10.0, 60.0, 60.0, 60.0]);
    let mut environment = Environment::new(&world);
    environment.serve();
    assert!(
        environment.services()[0].reading.is_none(),
        "metrics are 30 s old"
    );
    environment.serve();
    assert_eq!(environment.services()[0].reading.unwrap().rate, Some(10.0));
    environment.serve();
    let [caller, callee] = [0, 1].map(|service| environment.services()[service].reading.unwrap());
    assert_eq!(
        (caller.cpu, caller.queue, callee.rate),
        (1.0, Some(300.0), Some(40.0))
    );
    assert_near(caller.errors.unwrap().into(), 1.0 / 3.0);
    assert_near(
        (caller.latency.unwrap() - callee.latency.unwrap()).into(),
        15.0 + 8.4,
    );
}

#[test]
fn a_replica_is_paid_for_at_once_and_ready_later() {
    let world = pair(&[10.0; 10]);
    let mut environment = Environment::new(&world);
    environment.scale(0, 5);
    environment.scale(0, 4);
    let ready = [(); 5].map(|()| {
        let ready = environment.ready(0);
        environment.serve();
        ready
    });
    assert_eq!((environment.replicas(0), ready), (4, [2, 2, 2, 2, 4]));
}

#[test]
fn the_hpa_follows_its_published_rule() {
    let hpa = Hpa::new(hpa::Settings::default());
    for (replicas, measured, recommendation) in [
        (10, (0.87, 10), 10),
        (10, (0.73, 10), 10),
        (10, (0.9, 10), 12),
        (10, (0.5, 10), 7),
        (12, (1.0, 10), 12),
    ] {
        assert_eq!(
            hpa.recommendation(replicas, measured),
            recommendation,
            "{measured:?}"
        );
    }

    let rates = [[40.0; 10], [400.0; 10], [8.0; 10], [8.0; 10], [8.0; 10]].concat();
    let (world, mut hpa) = (pair(&rates), Hpa::new(hpa::Settings::default()));
    let mut environment = Environment::new(&world);
    let counts = rates.iter().map(|_| {
        let wanted = hpa.replicas(&environment).unwrap()[0];
        environment.scale(0, wanted);
        environment.serve();
        wanted
    });
    let counts: Vec<_> = counts.collect();
    assert_eq!(counts[11..16], [8, 16, 32, 50, 50], "it at most doubles");
    assert_eq!(
        counts[40..42],
        [50, 1],
        "it waits 300 s after its last high wish"
    );
}

#[test]
fn the_frontier_is_the_cheapest_blend_at_the_success_rate() {
    let points = [
        (0.9, 100.0),
        (0.98, 110.0),
        (0.985, 150.0),
        (1.0, 130.0),
        (1.0, 200.0),
    ]
    .map(|(success_rate, replica_hours)| Trial {
        setting: String::new(),
        metrics: ScalingMetrics {
            success_rate,
            replica_hours,
            ..ScalingMetrics::default()
        },
    });
    let hours = |points: &[Trial], success| interpolate(points, success).unwrap().replica_hours;
    assert_near(hours(&points, 0.99), 120.0);
    assert_eq!(hours(&points, 0.5), 100.0);
    assert_eq!(hours(&points[..3], 0.999), 150.0);
}

#[test]
fn a_world_is_drawn_as_the_benchmark_says() {
    let days = |days: usize| Requests {
        series: vec![(0..days * STEPS_PER_DAY).map(|step| step as f32).collect()],
    };
    let (week, applications) = (days(7), generator::applications(generator::SERVICES));
    let world = World::draw(&week, &applications, Variation::default(), 0).unwrap();
    assert_eq!(
        (world.apps.len(), world.history, world.steps()),
        (5, STEPS_PER_DAY, 3 * STEPS_PER_DAY)
    );
    for app in &world.apps {
        assert_eq!(app.rates[0] as usize % STEPS_PER_DAY, 0);
        for service_model in &world.service_models[app.services.clone()] {
            assert!((10.0..=40.0).contains(&service_model.load(app.rates[world.steps() - 1])));
            assert!((30..=120).contains(&service_model.start_up().as_secs()));
        }
    }
    let refusal = World::draw(&days(1), &applications, Variation::default(), 0)
        .err()
        .unwrap();
    assert!(refusal.to_string().contains("24.0 hours"));
}

#[test]
fn the_shipped_agents_ride_out_flash_crowds_better_than_the_hpa_on_either_engine() {
    let (crowds, applications) = (
        generator::requests(Load::FlashCrowd, 0),
        generator::applications(3..=3),
    );
    let worlds = [World::draw(&crowds, &applications, Variation::default(), 0).unwrap()];
    let play = |engine, policies: &[PolicyName]| {
        let runner = PolicyRunner {
            model: None,
            independent_model: None,
            engine,
        };
        compare(&worlds, policies, &runner, || ()).unwrap()
    };
    let results = play(Engine::OnnxRuntime, &[PolicyName::Hpa, PolicyName::Trimtab]);
    let [hpa, own] = [0, 1].map(|index| results[index].metrics);
    assert!(
        own.success_rate > hpa.success_rate.max(0.95) && own.mean_delay_ms < hpa.mean_delay_ms,
        "{own:?} {hpa:?}"
    );
    let built_in = play(Engine::BuiltIn, &[PolicyName::Trimtab])[0].metrics;
    assert!((built_in.replica_hours / own.replica_hours - 1.0).abs() < 0.002);
}

#[test]
fn services_that_slow_down_unlike_a_queue_still_meet_their_objective() {
    let (load, applications) = (
        generator::requests(Load::Daily, 0),
        generator::applications(2..=2),
    );
    let runner = PolicyRunner {
        model: None,
        independent_model: None,
        engine: Engine::BuiltIn,
    };
    for curve in [Curve::Steep, Curve::Cliff, Curve::EarlyKnee] {
        let variation = Variation {
            curve,
            ..Variation::default()
        };
        let mut world = World::draw(&load, &applications, variation, 0).unwrap();
        for app in &mut world.apps {
            app.rates = &app.rates[..2 * STEPS_PER_DAY];
        }
        let policies = [PolicyName::Trimtab, PolicyName::Forecast];
        let results = compare(&[world], &policies, &runner, || ()).unwrap();
        let [own, by_cpu] = [0, 1].map(|index| results[index].metrics);
        // The forecast takes every service for a queue, so it either fails or pays too much.
        let is_better = by_cpu.success_rate < 0.9 || own.replica_hours < by_cpu.replica_hours;
        assert!(
            own.success_rate > 0.99 && is_better,
            "{curve:?}: {own:?} {by_cpu:?}"
        );
    }
}
