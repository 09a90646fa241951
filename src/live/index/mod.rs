//! What every replica knows of the cluster. Watches and metric sources write it, and all else reads it.

pub mod catalog;
pub mod changes;
pub mod cluster;
pub mod control;
pub mod convert;
pub mod devices;
pub mod scope;
pub mod second_scheduler;
pub mod shadow;
pub mod steering;
pub mod watch;

use kube::Client;
use tokio::task::JoinSet;

use self::changes::Changes;
use self::cluster::SharedCluster;
use self::control::SharedControl;
use self::second_scheduler::SecondScheduler;
use self::steering::Steering;
use self::watch::Watches;
use crate::cluster::Name;
use crate::live::runtime::polls::Polls;
use crate::live::runtime::readiness::Readiness;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub cluster: crate::cluster::Settings,
    /// The schedulers whose calls count.
    pub scheduler_names: Vec<Name>,
    pub second_scheduler: Option<second_scheduler::Settings>,
}

/// A bundle of handles, each with a lock of its own. Clones share their contents.
#[derive(Clone)]
pub struct Index {
    pub cluster: SharedCluster,
    pub control: SharedControl,
    pub steering: Steering,
    pub second_scheduler: SecondScheduler,
    pub changes: Changes,
    pub readiness: Readiness,
    pub polls: Polls,
}

impl Default for Index {
    fn default() -> Self {
        Self::new(Settings::default())
    }
}

impl Index {
    /// It stays empty until its watches are started.
    pub fn new(settings: Settings) -> Self {
        let control = SharedControl::default();
        Self {
            cluster: SharedCluster::new(settings.cluster),
            steering: Steering::new(settings.scheduler_names, control.clone()),
            control,
            second_scheduler: SecondScheduler::new(settings.second_scheduler),
            changes: Changes::default(),
            readiness: Readiness::default(),
            polls: Polls::default(),
        }
    }

    /// Watches nodes, pods and namespaces.
    pub fn watch_cluster(&self, tasks: &mut JoinSet<()>, client: &Client) {
        self.cluster.watch(&mut self.watches(tasks, client));
    }

    /// Watches PDBs, volumes, owners and HPAs, which only moves and recordings need.
    pub fn watch_catalog(&self, tasks: &mut JoinSet<()>, client: &Client) {
        catalog::watch(&mut self.watches(tasks, client), &self.cluster);
    }

    /// Watches the objects that exist only where trimtab is installed.
    pub fn watch_own_objects(&self, tasks: &mut JoinSet<()>, client: &Client) {
        let mut watches = self.watches(tasks, client);
        self.control.watch(&mut watches);
        self.steering.watch(&mut watches);
        self.second_scheduler.watch(&mut watches);
    }

    fn watches<'a>(&'a self, tasks: &'a mut JoinSet<()>, client: &'a Client) -> Watches<'a> {
        Watches {
            tasks,
            client,
            readiness: &self.readiness,
            changes: &self.changes,
        }
    }
}
