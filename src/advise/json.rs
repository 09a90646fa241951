//! The report as JSON. Requests are for one pod, in cores and bytes.

use serde_json::{Value, json};

use super::advice::{ContainerAdvice, Scope, Used, WorkloadAdvice};
use super::proof::Case;
use super::report::Report;
use super::resource::Resource;
use crate::cluster::Resources;

impl Report {
    pub fn json(&self) -> Value {
        let outcome = |case: Case| {
            let result = &self.cases[case as usize];
            let mut outcome = json!(result.mean);
            outcome["margin"] = json!(result.margin);
            outcome
        };
        let hot_workloads = self.hot_workloads.iter().map(|(workload, hours)| {
            json!({"workload": workload.name, "kind": workload.kind, "hot_node_hours": hours})
        });
        let mut report = json!({
            "cluster": self.name,
            "fitted_hours": self.fitted_hours,
            "replayed_hours": self.replayed_hours,
            "seeds": self.seeds,
            "recorded_node_hours": self.recorded_node_hours,
            "stock": outcome(Case::Stock),
            "advised": outcome(Case::Advised),
            "advised_without_trimtab": outcome(Case::AdvisedWithoutTrimtab),
            "vpa": outcome(Case::Vpa),
            "stock_rolled_out": outcome(Case::StockRolledOut),
            "workloads": Vec::from_iter(self.workloads.iter().map(workload)),
            "pools": self.pools,
            "namespaces": self.namespaces,
            "hot_workloads": Vec::from_iter(hot_workloads),
            "warnings": self.caveats(),
        });
        if let Some(saving) = self.monthly_saving() {
            report["monthly_saving"] = json!(saving);
        }
        report
    }
}

fn amounts(requested: Resources, used: Used, advised: Resources) -> Value {
    let cores = |millicores: u64| millicores as f64 / 1000.0;
    json!({
        "cpu_request": cores(requested.millicores),
        "memory_request": requested.bytes,
        "mean_cpu": cores(used.mean_millicores),
        "peak_cpu": cores(used.peak.millicores),
        "peak_memory": used.peak.bytes,
        "advised_cpu": cores(advised.millicores),
        "advised_memory": advised.bytes,
    })
}

fn workload(advice: &WorkloadAdvice) -> Value {
    let named = advice
        .containers
        .iter()
        .filter(|_| advice.scope == Scope::Containers);
    let mut workload = amounts(advice.requested, advice.used, advice.advised);
    workload["workload"] = json!(advice.workload.name);
    workload["kind"] = json!(advice.workload.kind);
    workload["pool"] = json!(advice.pool);
    workload["replicas"] = json!(advice.mean_replicas);
    workload["notes"] = json!(advice.notes());
    workload["containers"] = named.map(container).collect();
    workload
}

fn container(advice: &ContainerAdvice) -> Value {
    let mut container = amounts(advice.spec.requests, advice.used, advice.advised);
    container["name"] = json!(advice.spec.name);
    container["cpu_reason"] = json!(advice.why(Resource::Cpu));
    container["memory_reason"] = json!(advice.why(Resource::Memory));
    container
}
