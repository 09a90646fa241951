//! The nodes that are avoided because pods have failed to start there.

use std::fmt::Write;

use anyhow::Result;

use super::Explainer;
use super::pod::one_line;
use crate::cluster::{Backoff, NodeId, Template};
use crate::live::admin::format::ago;

const BACKOFFS_SHOWN: usize = 10;

impl Explainer {
    pub(super) fn node_backoffs(&self, node: NodeId, text: &mut String) -> Result<()> {
        let backoffs = self.cluster.backoffs_of(node, self.gate.now);
        for (workload, backoff) in backoffs.take(BACKOFFS_SHOWN) {
            let who = workload.map_or("New pods".into(), |workload| {
                format!("Pods of {}", one_line(&workload.to_string()))
            });
            writeln!(text, "{who} and moves avoid it {}", self.describe(backoff))?;
        }
        Ok(())
    }

    pub(super) fn pod_backoffs(&mut self, pod: &Template) -> Result<()> {
        let failing = self.cluster.failing_nodes(pod, self.gate.now);
        for (node, backoff) in failing.into_iter().take(BACKOFFS_SHOWN) {
            // The node may have gone since the last tick.
            if let Some((_, node)) = self.cluster.nodes().find(|&(id, _)| id == node) {
                let why = self.describe(backoff);
                writeln!(self.text, "Avoids: {} {why}", node.spec().name)?;
            }
        }
        Ok(())
    }

    fn describe(&self, backoff: Backoff) -> String {
        let now = self.gate.now;
        format!(
            "for another {}s, because {} there {} (NodeFailing).",
            backoff.until.since(now).as_secs() + 1,
            backoff.cause,
            ago(backoff.failed_at, now)
        )
    }
}
