//! The scaling model, in a form that can be replaced while the scaler holds it.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::decide::scale::Actor;
use crate::decide::scale::observation::{Features, Leaning};
use crate::decide::scorer::ModelError;
use crate::model::ScalingNetwork;

#[derive(Clone, Default)]
pub struct SharedActor(Arc<Mutex<Option<ScalingNetwork>>>);

impl SharedActor {
    pub fn set(&self, network: Option<ScalingNetwork>) {
        *self.0.lock() = network;
    }
}

impl Actor for SharedActor {
    fn leanings(&mut self, rows: &[Features]) -> Result<Vec<Leaning>, ModelError> {
        match &mut *self.0.lock() {
            Some(network) => network.leanings(rows),
            None => Err(ModelError("no model is loaded".into())),
        }
    }

    fn extra_headroom(&self) -> f32 {
        self.0.lock().as_ref().map_or(0.0, Actor::extra_headroom)
    }
}
