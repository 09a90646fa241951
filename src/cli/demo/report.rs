//! What the demo prints.

use std::net::SocketAddr;
use std::path::Path;

use super::placement::{CORES, Comparison, Measurement, NODES, PODS, node_name};
use super::stress::Rebalancing;

const BAR_WIDTH: usize = 20;

fn bar(utilization: f32) -> String {
    let filled = ((utilization * BAR_WIDTH as f32).round() as usize).min(BAR_WIDTH);
    format!(
        "{}{} {:>3.0}%",
        "█".repeat(filled),
        "·".repeat(BAR_WIDTH - filled),
        100.0 * utilization
    )
}

fn row(label: &str, left: &str, right: &str) -> String {
    format!("{label:<16}{left:<30}{right}\n")
}

pub fn placement(comparison: &Comparison, source: &str) -> String {
    let Comparison {
        stock,
        trimtab,
        placed_by_model,
    } = comparison;
    let figure = |label: &str, show: &dyn Fn(&Measurement) -> String| {
        row(label, &show(stock), &show(trimtab))
    };
    let mut text = format!("\n{PODS} pods on {NODES} nodes of {CORES} cores; load: {source}\n\n");
    text += &row("CPU use", "stock scheduler", "with trimtab");
    for node in 0..NODES {
        text += &figure(&node_name(node), &|side| bar(side.nodes[node]));
    }
    text += "\n";
    text += &figure("mean use", &|side| {
        format!("{:.0}%", 100.0 * side.figures.utilization)
    });
    text += &figure("hottest node", &|side| {
        format!(
            "{:.0}%",
            100.0 * side.nodes.iter().copied().fold(0.0, f32::max)
        )
    });
    text += &figure("imbalance", &|side| {
        format!("{:.3}", side.figures.imbalance)
    });
    text += &figure("queueing delay", &|side| {
        format!("{:.1}x", side.figures.delay)
    });
    text + &format!(
        "\nThe model ranked {placed_by_model} pods, by what it saw their Deployments use in the first run."
    )
}

pub fn rebalancing(rebalancing: &Rebalancing) -> String {
    let Rebalancing {
        node,
        before,
        after,
        moves,
        landed,
        took,
    } = rebalancing;
    let mut text = format!("\nA stress pod that may not be moved starts on {node}\n\n");
    text += &row("CPU use", "before any move", "after rebalancing");
    for (index, (&before, &after)) in before.iter().zip(after).enumerate() {
        text += &row(&node_name(index), &bar(before), &bar(after));
    }
    text + &format!(
        "\nPods moved in {} s: {moves}. Landed on the node planned: {landed}.",
        took.as_secs()
    )
}

pub fn access(kubeconfig: &Path, kubectl: &Path, admin: SocketAddr) -> String {
    let quoted = |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    let (kubeconfig, kubectl) = (quoted(kubeconfig), quoted(kubectl));
    format!(
        "\nThe cluster stays up until Ctrl-C, and trimtab's status page is at http://{admin}/.\nIn another terminal:\n\n  export KUBECONFIG={kubeconfig}\n  {kubectl} top nodes\n  {kubectl} get pods,podmigrations -o wide"
    )
}
