//! The controller in a recorded world, where nodes, pods and rules are the team's own.

use super::{Controller, TrackedPod};
use crate::sim::replay::Window;

impl Controller {
    pub(super) fn recast(self, window: Option<&Window>) -> Self {
        let Some(window) = window else {
            return self;
        };
        let (cluster, nodes) = window.empty_cluster();
        let pods = window.lives.iter().map(|life| TrackedPod {
            template: life.template.clone(),
            running: None,
        });
        Self {
            cluster,
            nodes,
            pods: pods.collect(),
            placement: window.recording.terms.placement.clone(),
            gate: window.gate(),
            ..self
        }
    }
}
