//! The metrics that describe a state. They are worked out when they are scraped.

use metrics::gauge;

use super::diagnostics::Diagnostics;
use crate::decide::rebalance::migration::Phase;
use crate::live::runtime::clock::now;

impl Diagnostics {
    pub fn set_gauges(&self) {
        self.set_cluster_gauges();
        let control = self.index.control.lock().clone();
        gauge!("trimtab_leader").set(u8::from(self.election.is_leader()));
        gauge!("trimtab_paused").set(u8::from(control.paused));
        gauge!("trimtab_breaker_tripped").set(u8::from(!control.trips().is_empty()));
        gauge!("trimtab_halted_namespaces").set(control.namespace_breakers.len() as f64);
        gauge!("trimtab_unreadable_objects").set(self.index.readiness.unreadable().len() as f64);
        if self.setup.second_scheduler.is_some() {
            gauge!("trimtab_second_scheduler_up")
                .set(u8::from(self.index.second_scheduler.is_up()));
            let stranded = self
                .index
                .second_scheduler
                .stranded_pods(&self.index.cluster.snapshot());
            gauge!("trimtab_stranded_pods").set(stranded as f64);
        }

        let (mut in_flight, mut placed, mut landed) = (0, 0, 0);
        for migration in self.index.steering.migrations(|_| true) {
            in_flight += u32::from(migration.phase().is_in_flight());
            if let (Phase::Succeeded | Phase::Failed, Some(on_target)) =
                (migration.phase(), migration.is_on_target())
            {
                placed += 1;
                landed += u32::from(on_target);
            }
        }
        gauge!("trimtab_migrations_in_flight").set(in_flight);
        // NaN while there are none.
        gauge!("trimtab_landing_rate").set(f64::from(landed) / f64::from(placed));
    }

    fn set_cluster_gauges(&self) {
        let (cluster, now) = (self.index.cluster.snapshot(), now());
        let totals = cluster.totals();
        gauge!("trimtab_nodes", "metrics" => "fresh").set(totals.nodes as f64);
        gauge!("trimtab_nodes", "metrics" => "missing")
            .set(cluster.nodes().count().saturating_sub(totals.nodes) as f64);
        gauge!("trimtab_pods").set(cluster.pods().len() as f64);
        gauge!("trimtab_pods_reserved").set(cluster.assumed_pods() as f64);
        gauge!("trimtab_round_trips").set(cluster.measured_pairs() as f64);
        if let Some(age) = cluster
            .nodes()
            .filter_map(|(_, node)| cluster.sample_age(node, now))
            .min()
        {
            gauge!("trimtab_usage_age_seconds").set(age);
        }
        gauge!("trimtab_imbalance").set(cluster.imbalance(now));
    }
}
