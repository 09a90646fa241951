//! The load as node-exporter and cAdvisor series, labelled as in kube-prometheus-stack.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::Usage;
use super::load::Snapshot;
use super::object_info::{NodeInfo, PodInfo};

/// How a core's busy time divides among the modes other than idle.
const BUSY_MODES: [(&str, f64); 7] = [
    ("user", 0.8),
    ("system", 0.2),
    ("iowait", 0.0),
    ("irq", 0.0),
    ("nice", 0.0),
    ("softirq", 0.0),
    ("steal", 0.0),
];

/// Gives more series in the text format, without timestamps, from the time since the first sample.
pub(super) type ExtraSeries = Box<dyn Fn(Duration) -> String + Send>;

/// Integrates rates of use into counters, from one scrape to the next.
pub(super) struct Exporter {
    extra: Option<ExtraSeries>,
    first_scrape: Timestamp,
    last_scrape: Timestamp,
    counters: HashMap<String, f64>,
}

impl Exporter {
    pub fn new(first_scrape: Timestamp, extra: Option<ExtraSeries>) -> Self {
        Self {
            extra,
            first_scrape,
            last_scrape: first_scrape,
            counters: HashMap::new(),
        }
    }

    /// One sample of every series, a line each, as if `load` had held since the last scrape.
    pub fn scrape(&mut self, load: &Snapshot, now: Timestamp) -> String {
        let mut page = Page {
            text: String::new(),
            seconds: now.duration_since(self.last_scrape).as_secs_f64().max(0.0),
            counters: &mut self.counters,
        };
        let mut kubelets = HashMap::new();
        for (node, usage) in &load.nodes {
            page.node_exporter(node, *usage);
            let kubelet = kubelet_labels(node);
            page.cgroup(&format!(r#"{kubelet},id="/""#), *usage);
            kubelets.insert(&node.name, kubelet);
        }
        for (pod, usage) in &load.pods {
            if let Some(kubelet) = kubelets.get(&pod.node) {
                page.cadvisor(kubelet, pod, *usage);
            }
        }
        let mut text = page.text;
        if let Some(extra) = &self.extra {
            let extra = extra(now.duration_since(self.first_scrape).unsigned_abs());
            let lines = extra.lines().map(str::trim);
            for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
                text.extend([line, "\n"]);
            }
        }
        self.last_scrape = now;
        text
    }
}

fn kubelet_labels(node: &NodeInfo) -> String {
    let NodeInfo { name, address, .. } = node;
    format!(
        "job=\"kubelet\",metrics_path=\"/metrics/cadvisor\",endpoint=\"https-metrics\",\
         instance=\"{address}:10250\",node=\"{name}\""
    )
}

struct Page<'a> {
    text: String,
    /// The time since the last scrape.
    seconds: f64,
    counters: &'a mut HashMap<String, f64>,
}

impl Page<'_> {
    /// These series carry no node name, and their `pod` is the exporter's own.
    fn node_exporter(&mut self, node: &NodeInfo, usage: Usage) {
        let NodeInfo { name, address, .. } = node;
        let target = format!(
            "job=\"node-exporter\",instance=\"{address}:9100\",endpoint=\"http-metrics\",\
             namespace=\"monitoring\",container=\"node-exporter\",pod=\"node-exporter-{}\"",
            address.replace('.', "-"),
        );
        let cpus = node.capacity.cores.ceil();
        let busy = (usage.cores / cpus).clamp(0.0, 1.0);
        for cpu in 0..cpus as u32 {
            let busy_modes = BUSY_MODES.map(|(mode, share)| (mode, share * busy));
            for (mode, rate) in busy_modes.into_iter().chain([("idle", 1.0 - busy)]) {
                let labels = format!(r#"{target},cpu="{cpu}",mode="{mode}""#);
                self.counter("node_cpu_seconds_total", &labels, rate);
            }
        }
        let total = node.capacity.memory_bytes;
        let available = total.saturating_sub(usage.memory_bytes);
        self.gauge("node_memory_MemTotal_bytes", &target, total);
        self.gauge("node_memory_MemAvailable_bytes", &target, available);
        let uname = format!(r#"{target},nodename="{name}""#);
        self.gauge("node_uname_info", &uname, 1);
        self.gauge("up", &target, 1);
    }

    fn cadvisor(&mut self, kubelet: &str, pod: &PodInfo, usage: Usage) {
        let cgroup = |child: &str, container: &str, image: &str| {
            format!(
                "{kubelet},namespace=\"{}\",pod=\"{}\",id=\"/kubepods/pod{}{child}\",\
                 container=\"{container}\",image=\"{image}\"",
                pod.namespace, pod.name, pod.uid,
            )
        };
        // Both series repeat the pod's usage, so a query that does not exclude them counts it
        // twice.
        self.cgroup(&cgroup("", "", ""), usage);
        self.cgroup(&cgroup("/pause", "POD", "sandbox.invalid/pause:1"), usage);
        for container in &pod.containers {
            let child = format!("/{}", container.name);
            let labels = cgroup(&child, &container.name, &container.image);
            self.cgroup(&labels, pod.container_share(usage));
        }
    }

    fn cgroup(&mut self, labels: &str, usage: Usage) {
        let cpu_labels = format!(r#"{labels},cpu="total""#);
        self.counter(
            "container_cpu_usage_seconds_total",
            &cpu_labels,
            usage.cores,
        );
        self.gauge(
            "container_memory_working_set_bytes",
            labels,
            usage.memory_bytes,
        );
    }

    fn counter(&mut self, name: &str, labels: &str, per_second: f64) {
        let series = format!("{name}{{{labels}}}");
        self.text.push_str(&series);
        let total = self.counters.entry(series).or_default();
        *total += per_second * self.seconds;
        self.text.push_str(&format!(" {total}\n"));
    }

    fn gauge(&mut self, name: &str, labels: &str, value: u64) {
        self.text.push_str(&format!("{name}{{{labels}}} {value}\n"));
    }
}
