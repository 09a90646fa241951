//! Carries out PodMigrations.
//!
//! `workers` gives each a task, and wakes it when a watch shows a change that concerns it. Its
//! `Reconciler` then takes one step, through the `Environment` trait. `live` implements that trait
//! against the API server, and `faults` against a simulated one that misbehaves.

mod admission;
mod checkpoints;
mod environment;
#[cfg(test)]
mod faults;
mod last_look;
mod live;
mod messages;
mod not_ready;
mod observer;
mod owner;
mod recreate;
mod step;
mod stopwatch;
mod store;
mod workers;

pub use self::admission::Admission;
pub use self::checkpoints::Checkpoints;
pub use self::live::LiveEnvironment;
pub use self::observer::Observer;
pub use self::store::MoveStore;
pub use self::workers::Workers;
