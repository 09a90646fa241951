use clap::Parser;

use super::*;
use crate::sim::scaling::generator;
use crate::sim::scaling::world::{Variation, World};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Hyperparameters,
}

/// Trains on one small world, and gives the cost there over that of the untrained policy.
fn cost_after_training(flags: &[&str], success_rate: f32) -> f64 {
    let settings = Flags::parse_from([""].iter().chain(flags)).settings;
    let rng = &mut Pcg64::seed_from_u64(0);
    // The policy leaves the actor little say where the load is smooth.
    let rates: Vec<_> = (0..200).map(|_| rng.random_range(60.0..140.0)).collect();
    let mut world = World {
        history: 40,
        ..World::default()
    };
    for _ in 0..10 {
        world.add(
            &generator::application(2..=3, rng),
            &rates,
            Variation {
                success_rate,
                ..Variation::default()
            },
            rng,
        );
    }
    let mut learner = Learner::new(&settings, rng).unwrap();
    let cost = |learner: &Learner| {
        episode::play(&world, &learner.actor.to_dense().unwrap(), &settings, None)
            .unwrap()
            .cost
    };
    let before = cost(&learner);
    for _ in 0..25 {
        let played = episode::play(
            &world,
            &learner.actor.to_dense().unwrap(),
            &settings,
            Some(rng),
        )
        .unwrap();
        let mut targets = learner.targets(&played).unwrap();
        learner.fit_critic(&targets, rng).unwrap();
        learner.improve_actor(&mut targets, rng).unwrap();
    }
    cost(&learner) / before
}

#[test]
fn agents_learn_to_shed_replicas_where_failure_is_free() {
    let cost = cost_after_training(&["--delta=0", "--beta=0", "--action-cost=0"], 0.995);
    assert!(cost < 0.9, "{cost}");
}

#[test]
fn agents_that_aim_too_low_learn_to_keep_headroom_where_failure_is_dear() {
    let cost = cost_after_training(&["--delta=100"], 0.5);
    assert!(cost < 0.7, "{cost}");
}
