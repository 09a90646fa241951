//! Holds every policy's moves to the same rules, with the rebalancer's own gate.

use crate::decide::rebalance::fit;
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::history::AdmittedMove;
use crate::decide::rebalance::refusal::Refusal;
use crate::sim::scheduler::Scheduler;
use crate::sim::world::World;

pub struct MoveRules {
    pub gate: Gate,
}

impl MoveRules {
    /// In a scenario that sets no hourly cap, only trimtab keeps the one that it ships with.
    pub fn new(world: &World) -> Self {
        let mut gate = world.gate();
        if world.recorded.is_none() && world.scenario.moves_per_hour.is_none() {
            gate.settings.limits.per_hour = usize::MAX;
        }
        Self { gate }
    }

    pub fn allow(&self, scheduler: &Scheduler, pod: usize) -> bool {
        let cluster = scheduler.cluster();
        scheduler.pod_id(pod).is_some_and(|id| {
            // Stale metrics are checked last and can be ignored: this cluster gets no metrics, and
            // each policy has its own.
            let eligible = self.gate.eligible(cluster, cluster.pod(id), None);
            matches!(eligible, Ok(_) | Err(Refusal::StaleMetrics))
                && fit::can_evaluate(cluster, cluster.pod(id)).is_ok()
        })
    }

    /// Counts the move against the hourly cap and its workload's cooldown, if they allow it.
    pub fn admit(&mut self, scheduler: &Scheduler, pod: usize) -> bool {
        let is_allowed = self.gate.moves_left_this_hour() > 0 && self.allow(scheduler, pod);
        if let Some(id) = scheduler.pod_id(pod).filter(|_| is_allowed) {
            let gate = &mut self.gate;
            let admitted = AdmittedMove::of(scheduler.cluster().pod(id).spec(), Default::default());
            (gate.history).add_finished(admitted, gate.settings.cooldown, gate.now);
        }
        is_allowed
    }
}
