//! The admin port, on which trimtab tells people about itself: gauges, `explain`, `doctor` and a status
//! page. `client` and `diagnosis` are the command line's side of it.

pub mod client;
mod clock;
mod dependants;
mod diagnosis;
mod diagnostics;
mod doctor;
mod explain;
mod finding;
mod forecast;
mod format;
mod gauges;
mod next_step;
mod owner_references;
mod page;
mod pre_stop;
mod prometheus;
mod rbac;
mod rebalancing;
mod routes;
mod schema;
mod second_scheduler;
mod setup;
mod throttle;

pub use self::diagnosis::{LocalCheck, diagnose};
pub use self::diagnostics::Diagnostics;
pub use self::finding::Severity;
pub use self::routes::{Settings, routes};
pub use self::setup::Setup;
