//! A cluster of real kubelets, containerd and kube-proxy, inside namespaces of its own.
//!
//! [`isolate`] runs this program again in those namespaces, and there [`Cluster::start`] starts the
//! cluster. Nothing here knows the tests, so a benchmark can include it with `#[path]`.
//! docs/reference/real-nodes.md says how it is isolated.

mod app;
mod cgroups;
mod chart;
mod cluster;
mod control_plane;
mod images;
mod isolation;
mod kubelet;
mod network;
mod node;
mod paths;
mod pki;
mod pods;
mod process;
mod prometheus;
mod registry;
mod scheduler;
mod traffic;

pub use app::{App, Burn};
pub use cgroups::CpuLimit;
pub use chart::{Chart, merge};
pub use cluster::{Cluster, ClusterSpec};
pub use images::Image;
pub use isolation::isolate;
pub use node::Node;
pub use paths::{repository, tools};
pub use pods::{is_ready, node_name};
pub use process::{eventually, run};
#[allow(unused_imports, reason = "a benchmark uses it")]
pub use prometheus::prometheus_url;
pub use prometheus::root_cgroup_queries;
pub use traffic::{Traffic, http_get};
