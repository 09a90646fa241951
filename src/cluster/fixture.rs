//! Small clusters for tests.

use std::sync::Arc;

use super::*;

pub const GIB: u64 = 1 << 30;

/// Property tests that try the same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// A cluster of 10-core nodes with a clock, so that one core reads as 10%.
pub struct Fixture {
    pub cluster: Cluster,
    pub now: Timestamp,
}

pub fn node(name: &str) -> NodeSpec {
    NodeSpec::new(
        name,
        Resources {
            millicores: 10_000,
            bytes: 40 * GIB,
        },
    )
}

pub fn template(workload: &str, millicores: u64) -> Template {
    let workload = WorkloadKey {
        kind: "Deployment".into(),
        name: ObjectName::new("ns", workload),
    };
    Template::new(
        workload,
        Resources {
            millicores,
            bytes: GIB / 10,
        },
    )
}

/// A pod that started long ago.
pub fn pod(name: &str, template: &Template) -> PodSpec {
    PodSpec::running(
        Uid(name.into()),
        ObjectName::new("ns", name),
        Timestamp::default(),
        Arc::new(template.clone()),
    )
}

impl Fixture {
    /// Nodes that have just been measured at these cores.
    pub fn measured(nodes: &[(&str, f32)]) -> Self {
        let mut fixture = Self {
            cluster: Cluster::default(),
            now: Timestamp::from_secs(1_000_000),
        };
        for (name, _) in nodes {
            fixture.cluster.apply_node(node(name));
        }
        fixture.sample(nodes);
        fixture
    }

    pub fn id(&self, node: &str) -> NodeId {
        self.cluster.node_id(node).unwrap()
    }

    pub fn cores(&self, node: &str) -> f32 {
        self.cluster.node(self.id(node)).load().latest
    }

    pub fn run(&mut self, pod: PodSpec, node: &str) -> PodId {
        self.cluster.apply_pod(pod, node, self.now)
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.cluster.tick(self.now);
    }

    /// Measures nodes and pods, by name, 15 s from now. Returns how many readings were refused.
    pub fn sample(&mut self, cores: &[(&str, f32)]) -> usize {
        self.wait(15);
        self.sample_taken(self.now, cores)
    }

    pub fn sample_taken(&mut self, at: Timestamp, cores: &[(&str, f32)]) -> usize {
        let mut sample = Sample::default();
        for &(name, cpu) in cores {
            let reading = |bytes: u64| Reading {
                at,
                usage: Usage {
                    cpu,
                    memory: bytes as f32,
                },
            };
            match self.cluster.pod_named(&ObjectName::new("ns", name)) {
                Some(pod) => sample.pods.push((pod, reading(GIB / 10))),
                None => sample.nodes.push((self.id(name), reading(8 * GIB))),
            }
        }
        self.cluster.observe(&sample, self.now)
    }
}
