//! One world played by the agents, and what each of their actions earned.

use anyhow::Result;
use rand::RngExt;
use rand_pcg::Pcg64;

use super::Hyperparameters;
use super::lookahead::{self, Lookahead};
use crate::decide::scale::observation::{
    self, ACTIONS, FEATURE_COUNT, Features, Leaning, Observation,
};
use crate::decide::scale::{Action, Decision};
use crate::model::Dense;
use crate::sim::scaling::environment::{Environment, StepResult};
use crate::sim::scaling::run::AgentGroup;
use crate::sim::scaling::world::{App, World};

/// The critic also sees the lookahead, and the agent's share of the application's load and replicas.
pub const STATE_WIDTH: usize = FEATURE_COUNT + lookahead::WIDTH + 3;
/// The log odds of an action that the guards would not allow.
const MASKED_LOGIT: f32 = -1e3;
/// Delay is capped at this multiple of the latency objective.
const MAX_DELAY: f32 = 4.0;
/// Replicas are counted from this multiple of the mean load, which keeps values near zero.
const USUAL_HEADROOM: f32 = 2.0;

#[derive(Clone, Copy)]
pub struct Choice {
    /// The actor's features come first.
    pub state: [f32; STATE_WIDTH],
    pub priors: [f32; 2],
    /// An index into `ACTIONS`.
    pub action: usize,
    pub probability: f32,
    /// The probability of any but the likeliest action.
    pub uncertainty: f32,
    pub reward: f32,
}

#[derive(Default)]
pub struct Episode {
    /// Holds one choice for each service and scored step. It is empty unless the agents explored.
    pub choices: Vec<Choice>,
    pub services: usize,
    /// Minus the applications' whole reward.
    pub cost: f64,
}

/// An application, with the units that make one of any size weigh the same.
struct AppState<'a> {
    app: &'a App<'a>,
    mean_rate: f32,
    /// What each service would keep busy at the mean rate.
    loads: Vec<f32>,
    size: f32,
    lookahead: Lookahead,
}

/// Agents draw their actions from `explore`, or else choose them as they would in a cluster.
pub fn play(
    world: &World,
    actor: &Dense,
    settings: &Hyperparameters,
    mut explore: Option<&mut Pcg64>,
) -> Result<Episode> {
    let mut environment = Environment::new(world);
    let mut group = AgentGroup::new(world, !settings.independent);
    let mut apps: Vec<_> = world
        .apps
        .iter()
        .map(|app| AppState::new(world, app))
        .collect();
    let mut episode = Episode {
        services: world.service_models.len(),
        ..Episode::default()
    };
    for step in 0..world.steps() {
        let services = environment.services();
        let mut round = group.begin_round(&services, environment.clock(), 0.0);
        let visible = |observation: &Observation| {
            let mut features = observation.features;
            features[settings.observation_size..].fill(0.0);
            features
        };
        let rows: Vec<_> = round.observations.iter().map(visible).collect();
        let leanings = actor.run(rows.as_flattened(), FEATURE_COUNT)?;
        let (leanings, _) = leanings.as_chunks();

        let mut choices = Vec::new();
        let actions: Vec<Action> = match &mut explore {
            Some(rng) => {
                let seen = round.observations.iter().zip(&rows).zip(leanings);
                choices.extend(seen.map(|((seen, row), &leaning)| draw(seen, row, leaning, rng)));
                choices
                    .iter()
                    .map(|choice| ACTIONS[choice.action])
                    .collect()
            }
            None => round.choose(leanings),
        };
        let scored = step >= world.history;
        if scored && explore.is_some() {
            apps.iter_mut()
                .for_each(|app| app.fill_critic_state(&environment, settings, &mut choices));
        }

        let decisions = round.carry_out(&actions);
        let scale =
            |(service, decision): (usize, &Decision)| environment.scale(service, decision.replicas);
        let changed: Vec<_> = decisions.iter().enumerate().map(scale).collect();
        let served = environment.serve();
        if scored {
            for (app, served) in apps.iter().zip(&served) {
                episode.cost +=
                    app.assign_rewards(&environment, served, &changed, settings, &mut choices);
            }
            episode.choices.append(&mut choices);
        }
    }
    Ok(episode)
}

impl<'a> AppState<'a> {
    fn new(world: &World, app: &'a App) -> Self {
        let mean_rate = (app.rates.iter().sum::<f32>() / app.rates.len() as f32).max(1e-9);
        let service_models = world.service_models[app.services.clone()].iter();
        let loads: Vec<_> = service_models
            .map(|service_model| service_model.load(mean_rate))
            .collect();
        Self {
            app,
            mean_rate,
            size: loads.iter().map(|load| 1.0 + load).sum(),
            loads,
            lookahead: Lookahead::default(),
        }
    }

    fn fill_critic_state(
        &mut self,
        environment: &Environment,
        settings: &Hyperparameters,
        choices: &mut [Choice],
    ) {
        let failures = match settings.independent {
            true => Default::default(),
            false => self
                .lookahead
                .failures(environment, self.app, self.mean_rate),
        };
        let failures = failures.map(|failed| failed.min(16.0) / 2.0);
        for (service, &load) in self.app.services.clone().zip(&self.loads) {
            let spare = environment.replicas(service) as f32 - USUAL_HEADROOM * load;
            let shares = [load, spare, 10.0].map(|replicas| 2.0 * replicas / self.size);
            let (lookahead, own) =
                choices[service].state[FEATURE_COUNT..].split_at_mut(lookahead::WIDTH);
            lookahead.copy_from_slice(&failures);
            own.copy_from_slice(&shares);
        }
    }

    /// Returns the step's cost. Each agent bears all of the delay and the failures, but only its own
    /// replicas: the others' are noise to it.
    fn assign_rewards(
        &self,
        environment: &Environment,
        served: &StepResult,
        changed: &[bool],
        settings: &Hyperparameters,
        choices: &mut [Choice],
    ) -> f64 {
        let lateness = served.latency / self.app.objective;
        // Failure sets in over a band around the objective, so that a near miss teaches something too.
        let failed = (0.5 + 3.0 * (1.0 - 1.0 / lateness)).clamp(0.0, 1.0);
        let shared = served.rate / self.mean_rate
            * (settings.beta * lateness.min(MAX_DELAY) + settings.delta * failed);
        let mut cost = shared;
        for (service, load) in self.app.services.clone().zip(&self.loads) {
            let changing = settings.action_cost * f32::from(changed[service]) * (1.0 + load);
            let own =
                (settings.alpha * environment.replicas(service) as f32 + changing) / self.size;
            cost += own;
            if let Some(choice) = choices.get_mut(service) {
                choice.reward = settings.alpha * USUAL_HEADROOM * load / self.size - own - shared;
            }
        }
        f64::from(cost)
    }
}

fn draw(seen: &Observation, features: &Features, leaning: Leaning, rng: &mut Pcg64) -> Choice {
    let priors = [0, 1].map(|way| {
        if seen.open[way] {
            seen.priors[way]
        } else {
            MASKED_LOGIT
        }
    });
    let chances = observation::chances(priors, leaning);
    let action = match rng.random::<f32>() {
        drawn if drawn < chances[1] => 1,
        drawn if drawn < chances[1] + chances[2] => 2,
        _ => 0,
    };
    let mut state = [0.0; STATE_WIDTH];
    state[..FEATURE_COUNT].copy_from_slice(features);
    Choice {
        state,
        priors,
        action,
        probability: chances[action],
        uncertainty: 1.0 - chances.into_iter().fold(0.0, f32::max),
        reward: 0.0,
    }
}
