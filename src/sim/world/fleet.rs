//! The `fleet` scenario: a cluster as people run one. docs/reference/simulation.md describes it.

mod nodes;
mod workloads;

use rand::SeedableRng;
use rand_pcg::Pcg64;

use self::nodes::Fleet;
use self::workloads::Workloads;
use super::{DrawError, World};
use crate::cluster::HOSTNAME_LABEL;
use crate::sim::network::Network;
use crate::sim::scenario::Scenario;
use crate::store::trace::Trace;

const GIB: u64 = 1 << 30;
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const GPU: &str = "nvidia.com/gpu";

pub fn draw<'a>(scenario: &Scenario, trace: &'a Trace, seed: u64) -> Result<World<'a>, DrawError> {
    let mut rng = Pcg64::seed_from_u64(seed);
    let fleet = Fleet::draw(scenario.nodes, &mut rng);
    let mut workloads = Workloads::new(scenario, trace, rng)?;
    workloads.fill(&fleet);
    let (pods, catalog, restarts) = workloads.finish();
    Ok(World {
        scenario: scenario.clone(),
        seed,
        initial_nodes: fleet.initial_nodes,
        nodes: fleet.nodes,
        pods,
        catalog,
        config: scenario.config(),
        network: Network::default(),
        restarts,
        recorded: None,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::sim::generator::Generator;
    use crate::sim::policy::DefaultScheduler;
    use crate::sim::scenario::{Base, Scenario};
    use crate::sim::simulation::{Cause, run};

    #[test]
    fn it_is_full_by_requests_and_idle_by_use_under_the_shipped_rules() {
        let trace = Generator::default().trace(0);
        let world = Scenario::built_in(Base::Fleet).draw(&trace, 0).unwrap();
        assert_eq!(world.config.rules, Default::default());
        let pools = BTreeSet::from_iter(world.nodes.iter().filter_map(|it| it.pool_name()));
        assert_eq!(pools, ["general", "gpu", "memory"].into());

        let run = run(&world, &mut DefaultScheduler);
        let metrics = run.metrics;
        assert!(
            (0.8..0.9).contains(&metrics.requested)
                && (0.27..0.35).contains(&metrics.utilization)
                && (52.0..66.0).contains(&metrics.nodes_in_use)
                && metrics.unfit_pods == 0.0,
            "{metrics:?}"
        );
        for cause in [Cause::Start, Cause::Restart, Cause::Drain] {
            let mut later = run.placements.iter().filter(|it| it.step > 0);
            assert!(later.any(|it| it.cause == cause), "{cause:?}");
        }
        for placement in &run.placements {
            let rules = &world.pods[placement.pod].template.rules;
            assert!(rules.admits(&world.nodes[placement.node]), "{placement:?}");
        }
    }
}
