//! A node's operating system and architecture, and the evidence that a pod runs on them.
//!
//! The scheduler does not look inside images, so it binds a Linux pod without a selector to a Windows node.

use super::{Cluster, Labels, Node, NodeSpec, Operator, Pod, Rules, Selector, Template};

pub(super) const OS_LABEL: &str = "kubernetes.io/os";
const ARCH_LABEL: &str = "kubernetes.io/arch";
const SYSTEMS: [&str; 2] = ["linux", "windows"];
const ARCHITECTURES: [&str; 8] = [
    "amd64", "arm64", "arm", "ppc64le", "s390x", "riscv64", "loong64", "386",
];

/// Positions in the lists above, so the more common is the lesser. A missing label counts as the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Platform {
    pub os: u8,
    pub arch: u8,
}

impl Platform {
    pub(super) fn of(labels: &Labels) -> Self {
        let position = |key, known: &[&str]| {
            labels.get(key).map_or(0, |value| {
                known.iter().take_while(|&&name| name != value).count() as u8
            })
        };
        Self {
            os: position(OS_LABEL, &SYSTEMS),
            arch: position(ARCH_LABEL, &ARCHITECTURES),
        }
    }
}

impl Cluster {
    /// Whether there is evidence that a pod which runs on `home` also runs on this node's platform.
    pub fn runs_on(&self, pod: &Template, home: Platform, node: &Node) -> bool {
        let platform = node.platform();
        let named = |key| names_label(&pod.rules, key, node.spec());
        ((platform.os == home.os || named(OS_LABEL))
            && (platform.arch == home.arch || named(ARCH_LABEL)))
            || self.is_ready_on(pod, platform)
    }

    pub fn is_ready_on(&self, pod: &Template, platform: Platform) -> bool {
        self.ready_replicas(pod)
            .any(|replica| self.node(replica.node()).platform() == platform)
    }

    /// Another revision may have another image, so it does not count.
    pub(super) fn ready_replicas<'a>(&'a self, pod: &'a Template) -> impl Iterator<Item = &'a Pod> {
        self.pods_of(&pod.workload).filter(|other| {
            let other = other.spec();
            other.is_serving() && other.template.revision() == pod.revision()
        })
    }
}

/// Whether a required selector lists the node's value of a label. `NotIn` and `Exists` promise nothing.
fn names_label(rules: &Rules, key: &str, node: &NodeSpec) -> bool {
    let lists = |selector: &Selector| {
        selector.0.iter().any(|(tested, operator)| {
            **tested == *key
                && matches!(operator, Operator::In(_))
                && operator.passes(node.labels.get(key))
        })
    };
    let mut terms = rules.required_nodes.iter().flatten();
    lists(&rules.node_selector) || terms.any(|term| lists(&term.labels) && term.matches(node))
}
