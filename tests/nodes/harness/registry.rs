//! A registry beside the API server, for the one image that has to be pulled: that of a pod to restore.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::cluster::Cluster;
use super::images::Image;
use super::network::HARNESS_IP;
use super::process::{eventually, run, spawn, tool};

impl Cluster {
    /// Returns the name of the workload's image there.
    pub async fn start_registry(&self) -> Result<String> {
        let (dir, address) = (self.dir(), format!("{HARNESS_IP}:5000"));
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": "registry"}},
            "http": {"addr": address, "tls": {"certificate": "apiserver.pem", "key": "apiserver.pem"}},
        });
        fs::write(dir.join("registry.json"), config.to_string())?;
        let mut registry = tool("docker-registry")?;
        registry.current_dir(dir).args(["serve", "registry.json"]);
        spawn(&mut registry, dir, "registry")?;

        let (node, name) = (
            self.control_plane_node(),
            format!("{address}/workload:test"),
        );
        let ctr = async |arguments: &[&str]| {
            let mut ctr = node.command("ctr");
            run(
                ctr.args(["--namespace=k8s.io", "images"]).args(arguments),
                "",
            )
            .await
        };
        eventually("the registry has the image", async || {
            ctr(&["push", "--local", &name, Image::WORKLOAD]).await
        })
        .await?;
        Ok(name)
    }
}
