//! The utilization of a service's pods, without the spikes of their start-up.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::api::ObjectMeta;

use super::status::ConditionError;
use crate::cluster::{self, Cluster, Pod, Resources, Timestamp, Usage, WorkloadKey};
use crate::decide::scale::Reading;
use crate::live::api::names::TEMPLATE_HASH;
use crate::live::index::convert;
use crate::live::runtime::object;

/// Deployments, StatefulSets and Argo Rollouts tell their revisions apart by these labels.
const REVISION_LABELS: [&str; 3] = [
    TEMPLATE_HASH,
    "controller-revision-hash",
    "rollouts-pod-template-hash",
];

/// The HPA's default `--horizontal-pod-autoscaler-cpu-initialization-period`.
const INITIALIZATION_PERIOD: Duration = Duration::from_secs(300);

pub struct Replicas {
    /// The signals from Prometheus are added later.
    pub reading: Option<Reading>,
    pub error: Option<ConditionError>,
    /// The number of pods that are not Ready, or have yet to warm up.
    pub starting: u32,
    pub start_up: Duration,
    /// The mean CPU request of the pods that serve, if all have one.
    pub millicores: Option<i64>,
    /// Whether every container has a memory request. If not, the reading's memory is 0.
    pub requests_memory: bool,
    pub oldest_sample: Option<Timestamp>,
    pub rolling_out: bool,
    pub workloads: BTreeSet<WorkloadKey>,
}

impl Replicas {
    pub fn measure(
        cluster: &Cluster,
        settings: &cluster::Settings,
        pods: &[ObjectMeta],
        now: Timestamp,
    ) -> Self {
        let bound = pods
            .iter()
            .filter_map(|pod| cluster.pod_id(&object::uid(pod)));
        // As in the HPA, a pod that has stopped being Ready still counts, since overload fails its probes.
        let is_overloaded = |pod: &Pod| {
            pod.has_been_ready()
                && !pod.spec().terminating
                && pod.spec().age(now) > INITIALIZATION_PERIOD
        };
        let serving: Vec<_> = bound
            .map(|id| cluster.pod(id))
            .filter(|pod| pod.spec().is_serving() || is_overloaded(pod))
            .collect();
        let requests = || {
            serving
                .iter()
                .map(|pod| pod.spec().template.running_requests())
        };
        let total = requests().fold(Resources::default(), |sum, it| sum + it);
        let count = serving.len().max(1) as u64;
        let requests_memory = requests().all(|it| it.bytes > 0);
        let mean_request = Resources {
            millicores: total.millicores / count,
            bytes: if requests_memory {
                total.bytes / count
            } else {
                0
            },
        };
        let mut warm = Vec::new();
        let mut warming = Vec::new();
        let mut sample_times = Vec::new();
        let mut overdue = 0;
        for pod in &serving {
            // The warm-up counts from readiness, since a sample soon after it still covers the start-up.
            let spec = pod.spec();
            let warm_from = spec.started.unwrap_or(now).max(spec.created)
                + spec.ready_after.unwrap_or_default()
                + settings.warm_up;
            match utilization(cluster, pod, mean_request.into(), settings, now) {
                Some((share, at)) => {
                    sample_times.push(at);
                    if at >= warm_from {
                        warm.push(share);
                    } else {
                        warming.push(share);
                    }
                }
                None => overdue += usize::from(now > warm_from + settings.stale_after),
            }
        }

        let requests_cpu = requests().all(|it| it.millicores > 0);
        let error = if !requests_cpu {
            Some(ConditionError::new(
                "NoCpuRequest",
                "a container of its pods requests no CPU, so a replica's capacity is unknown"
                    .into(),
            ))
        } else if warm.is_empty() {
            Some(ConditionError::new(
                "NoSamples",
                "no serving pod has a fresh sample from after its warm-up".into(),
            ))
        } else if overdue > 0 {
            Some(ConditionError::new(
                "MissingSamples",
                format!("{overdue} of its pods have no fresh sample"),
            ))
        } else {
            None
        };
        let mut start_ups: Vec<_> = serving.iter().filter_map(|pod| start_up(pod)).collect();
        start_ups.sort();
        Self {
            reading: (requests_cpu && !warm.is_empty()).then(|| Reading {
                unmeasured: (serving.len() - sample_times.len()) as u32,
                ..reading(&warm, &warming)
            }),
            oldest_sample: sample_times.iter().min().copied(),
            error,
            requests_memory,
            millicores: (requests_cpu && !serving.is_empty())
                .then_some(mean_request.millicores as i64),
            starting: (pods.len() - warm.len() - overdue) as u32,
            start_up: start_ups
                .get(start_ups.len() / 2)
                .copied()
                .unwrap_or_default(),
            rolling_out: pods
                .iter()
                .filter_map(revision)
                .collect::<BTreeSet<_>>()
                .len()
                > 1,
            workloads: pods.iter().map(convert::workload).collect(),
        }
    }
}

/// A pod that warms up carries load too, but counts for no more than the others' mean.
fn reading(warm: &[Usage], warming: &[Usage]) -> Reading {
    let mean = |part: fn(&Usage) -> f32| {
        let usual = warm.iter().map(part).sum::<f32>() / warm.len() as f32;
        let early: f32 = warming.iter().map(|share| part(share).min(usual)).sum();
        (usual * warm.len() as f32 + early) / (warm.len() + warming.len()) as f32
    };
    Reading {
        serving: (warm.len() + warming.len()) as u32,
        cpu: mean(|share| share.cpu),
        memory: mean(|share| share.memory),
        ..Reading::default()
    }
}

/// `requested` is the pods' mean, so that the shares average to total use over total requests, as in the HPA.
fn utilization(
    cluster: &Cluster,
    pod: &Pod,
    requested: Usage,
    settings: &cluster::Settings,
    now: Timestamp,
) -> Option<(Usage, Timestamp)> {
    let node = cluster.node(pod.node());
    let fresh = |sample: &cluster::Reading| {
        now.since(sample.at) <= settings.stale_after && cluster.is_measured(node, now)
    };
    let sample = pod.reading().filter(fresh)?;
    let share = |used: f32, requested: f32| {
        if requested > 0.0 {
            used / requested
        } else {
            0.0
        }
    };
    let shares = Usage {
        cpu: share(sample.usage.cpu / node.spec().speed, requested.cpu),
        memory: share(sample.usage.memory, requested.memory),
    };
    Some((shares, sample.at))
}

fn start_up(pod: &Pod) -> Option<Duration> {
    let spec = pod.spec();
    // A later start is a restart, and says nothing about scheduling and pulling.
    let waited = Some(spec.started?.since(spec.created)).filter(|waited| waited.as_secs() < 600);
    Some(waited.unwrap_or_default() + spec.ready_after?)
}

fn revision(pod: &ObjectMeta) -> Option<&String> {
    REVISION_LABELS
        .iter()
        .find_map(|&key| pod.labels.as_ref()?.get(key))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixture::{self, Fixture};

    #[test]
    fn a_pod_is_warm_a_while_after_it_is_ready_and_two_revisions_are_a_rollout() {
        let mut world = Fixture::measured(&[("node", 1.0)]);
        let template = fixture::template("web", 1000);
        let mut slow = fixture::pod("slow", &template);
        slow.started = Some(world.now);
        slow.created = world.now;
        slow.ready_after = Some(Duration::from_secs(90));
        for pod in [
            slow,
            fixture::pod("old", &template),
            fixture::pod("silent", &template),
        ] {
            world.run(pod, "node");
        }
        world.wait(90);
        world.sample(&[("node", 4.0), ("old", 0.5), ("slow", 3.0)]);
        let measure = |hashes: [&str; 3]| {
            let meta = |(uid, hash): (&str, &str)| ObjectMeta {
                uid: Some(uid.into()),
                labels: Some([(TEMPLATE_HASH.into(), hash.into())].into()),
                ..ObjectMeta::default()
            };
            let pods: Vec<_> = ["slow", "old", "silent"]
                .into_iter()
                .zip(hashes)
                .map(meta)
                .collect();
            Replicas::measure(
                &world.cluster,
                &cluster::Settings::default(),
                &pods,
                world.now,
            )
        };
        let seen = measure(["a"; 3]);
        let reading = seen.reading.unwrap();
        assert_eq!(
            (
                reading.cpu,
                reading.serving,
                reading.unmeasured,
                seen.starting
            ),
            (0.5, 2, 1, 1)
        );
        assert_eq!(seen.error.unwrap().reason, "MissingSamples");
        assert!(!seen.rolling_out && measure(["b", "a", "a"]).rolling_out);
    }

    #[test]
    fn use_is_over_total_requests_and_a_pod_that_has_stopped_being_ready_counts() {
        let mut world = Fixture::measured(&[("node", 1.0)]);
        let [large, small] = [900, 100].map(|it| fixture::template("web", it));
        let unready = |name| cluster::PodSpec {
            ready_after: None,
            ..fixture::pod(name, &large)
        };
        for pod in [
            fixture::pod("small", &small),
            fixture::pod("busy", &large),
            unready("busy"),
            unready("never"),
        ] {
            world.run(pod, "node");
        }
        world.wait(600);
        world.sample(&[("node", 4.0), ("small", 0.2), ("busy", 0.3), ("never", 2.0)]);
        let pods = ["small", "busy", "never"].map(|uid| ObjectMeta {
            uid: Some(uid.into()),
            ..ObjectMeta::default()
        });
        let seen = Replicas::measure(
            &world.cluster,
            &cluster::Settings::default(),
            &pods,
            world.now,
        );
        let reading = seen.reading.unwrap();
        assert_eq!((reading.serving, reading.cpu, seen.starting), (2, 0.5, 1));
    }

    #[test]
    fn memory_is_not_judged_while_only_some_pods_request_it() {
        let mut world = Fixture::measured(&[("node", 1.0)]);
        let (new, mut old) = (fixture::template("web", 100), fixture::template("web", 100));
        old.requests.bytes = 0;
        world.run(fixture::pod("new", &new), "node");
        world.run(fixture::pod("old", &old), "node");
        world.sample(&[("node", 1.0), ("new", 0.1), ("old", 0.1)]);
        let measure = |uids: &[&str]| {
            let meta = |uid: &&str| ObjectMeta {
                uid: Some(uid.to_string()),
                ..ObjectMeta::default()
            };
            let pods = Vec::from_iter(uids.iter().map(meta));
            let seen = Replicas::measure(
                &world.cluster,
                &cluster::Settings::default(),
                &pods,
                world.now,
            );
            (seen.requests_memory, seen.reading.unwrap().memory > 0.0)
        };
        assert_eq!(
            [measure(&["new"]), measure(&["new", "old"])],
            [(true, true), (false, false)]
        );
    }

    #[test]
    fn a_start_up_spike_is_masked_and_a_new_pods_real_load_is_not() {
        let share = |cpu| Usage { cpu, memory: 0.0 };
        let seen = reading(&[share(0.4), share(0.6)], &[share(3.0), share(0.1)]);
        assert_eq!((seen.serving, seen.cpu), (4, 0.4));
    }
}
