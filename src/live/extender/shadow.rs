//! Shadow mode's tally. The scheduler may call any replica, so each adds its counts to a stored one.

use std::sync::Arc;
use std::time::Duration;

use metrics::counter;

use super::Extender;
use super::decision::{Choice, Placement};
use crate::live::index::control::StateConfigMaps;
use crate::live::index::shadow::ShadowTally;
use crate::live::runtime::error::describe;
use crate::live::runtime::log::RateLimitedLog;
use crate::live::runtime::within_deadline;

const SHARE_EVERY: Duration = Duration::from_secs(10);

impl Extender {
    pub(super) fn count_shadow_choice(&self, placement: &Placement) {
        counter!("trimtab_shadow_choices_total", "choice" => placement.choice.name()).increment(1);
        let mut tally = self.shadow.lock();
        tally.pods += 1;
        tally.worse += u64::from(placement.choice == Choice::Worse);
        tally.overloading += u64::from(placement.overloads);
    }

    /// The stored tally, with what this replica has yet to add to it.
    pub fn shadow_tally(&self) -> ShadowTally {
        let stored = self.index.control.lock().shadow;
        stored + *self.shadow.lock()
    }

    pub async fn share_shadow_tally(self: Arc<Self>) {
        let config_maps = StateConfigMaps::new(self.client.clone());
        let mut log = RateLimitedLog::default();
        loop {
            tokio::time::sleep(SHARE_EVERY).await;
            let own = *self.shadow.lock();
            if own.pods == 0 {
                continue;
            }
            match within_deadline(config_maps.add_shadow(own)).await {
                Ok(stored) => {
                    self.index.control.lock().shadow = stored;
                    let mut unshared = self.shadow.lock();
                    *unshared = *unshared - own;
                }
                Err(cause) => log.warn(format!(
                    "cannot share shadow mode's tally: {}",
                    describe(&*cause)
                )),
            }
        }
    }
}
