//! The gauges of each ServiceScaler.

use metrics::{describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::status::StatusUpdate;
use crate::live::api::service_scaler::ServiceScaler;

/// Renders them in Prometheus's text format. It uses a recorder of its own, since the global one
/// would keep the series of a ServiceScaler that has been deleted.
pub fn render(updates: &[(&ServiceScaler, StatusUpdate)]) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        describe_gauge!(
            "trimtab_recommended_replicas",
            "What a ServiceScaler's agent recommends."
        );
        describe_gauge!(
            "trimtab_scaler_ready",
            "1 if none of a ServiceScaler's conditions is false."
        );
        describe_gauge!(
            "trimtab_scaler_wanted_replica_hours",
            "What a ServiceScaler and the HPA beside it have each wanted so far."
        );
        describe_gauge!(
            "trimtab_scaler_short_seconds",
            "How long each would have had too few replicas."
        );
        for (scaler, update) in updates {
            let name = scaler.name();
            // Prometheus would rename a label called `namespace`, since the scrape target has one.
            let labels = [
                ("scaler_namespace", name.namespace().to_owned()),
                ("scaler", name.name().to_owned()),
            ];
            gauge!("trimtab_scaler_ready", &labels).set(u8::from(update.first_error().is_none()));
            if let Some(decision) = update.decision {
                gauge!("trimtab_recommended_replicas", &labels).set(decision.replicas);
            }
            let sides = update.comparison.iter();
            for (by, score) in sides.flat_map(|it| [("trimtab", &it.trimtab), ("hpa", &it.hpa)]) {
                let labels = [&labels[..], &[("by", by.to_owned())]].concat();
                gauge!("trimtab_scaler_wanted_replica_hours", &labels).set(score.replica_hours);
                gauge!("trimtab_scaler_short_seconds", &labels).set(score.short_seconds);
            }
        }
    });
    recorder.handle().render()
}
