//! The API server's audit log, limited to selected clients so that other clients add no overhead.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::Sandbox;
use super::scratch::write_file;

const USER: &str = "audited";
const LOG: &str = "audit.log";

/// A request to write, whether or not it worked.
#[derive(Clone, Debug)]
pub struct Write {
    /// The label given to [`Sandbox::audited_kubeconfig`].
    pub by: String,
    pub received: Timestamp,
    /// Such as `leases` or `pods/eviction`.
    pub resource: String,
    /// The object or the patch that was sent.
    pub body: Value,
    pub succeeded: bool,
}

/// The line of the token file for the user whose requests are recorded.
pub(super) fn user(admin_token: &str) -> String {
    format!("{admin_token}-{USER},{USER},{USER},system:masters\n")
}

pub(super) fn flags(folder: &Path) -> Result<[String; 2]> {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Request", "users": [USER], "verbs": ["create", "update", "patch", "delete", "get", "list"]}],
    });
    let policy = write_file(folder, "audit-policy.yaml", &policy.to_string())?;
    Ok([
        format!("--audit-policy-file={}", policy.display()),
        format!("--audit-log-path={}", folder.join(LOG).display()),
    ])
}

impl Sandbox {
    /// A kubeconfig with the permissions of a service account in `default`. Its writes are tagged
    /// with `label`.
    pub fn audited_kubeconfig(&self, account: &str, label: &str) -> Result<PathBuf> {
        self.edit_kubeconfig(self.kubeconfig(), |kubeconfig| {
            let user = &mut kubeconfig["users"][0]["user"];
            *user = json!({
                "token": format!("{}-{USER}", user["token"].as_str().unwrap_or_default()),
                "as": format!("system:serviceaccount:default:{account}"),
                "as-groups": [label],
            });
        })
    }

    /// The audited writes, in the order in which they arrived.
    pub fn audited_writes(&self) -> Result<Vec<Write>> {
        let events = self.audit_events()?;
        let is_read = |event: &Value| event["verb"] == "get" || event["verb"] == "list";
        let mut writes = events
            .iter()
            .filter(|event| !is_read(event))
            .map(|event| parse(event).with_context(|| format!("reading {event}")))
            .collect::<Result<Vec<_>>>()?;
        writes.sort_by_key(|write| write.received);
        Ok(writes)
    }

    /// The path of every request so far except watches, in the order of the responses.
    pub fn audited_requests(&self) -> Result<Vec<String>> {
        let events = self.audit_events()?;
        let paths = events
            .iter()
            .filter_map(|event| event["requestURI"].as_str());
        Ok(paths.map(str::to_owned).collect())
    }

    fn audit_events(&self) -> Result<Vec<Value>> {
        let log = std::fs::read_to_string(self.dir().join(LOG))?;
        // The last line may be half written.
        let lines = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        Ok(lines.map(serde_json::from_str).collect::<Result<_, _>>()?)
    }
}

fn parse(event: &Value) -> Result<Write> {
    let text = |pointer| event.pointer(pointer).and_then(Value::as_str);
    let resource = ["/objectRef/resource", "/objectRef/subresource"].map(text);
    Ok(Write {
        by: text("/impersonatedUser/groups/0")
            .unwrap_or_default()
            .into(),
        received: text("/requestReceivedTimestamp")
            .context("no time")?
            .parse()?,
        resource: Vec::from_iter(resource.into_iter().flatten()).join("/"),
        body: event["requestObject"].clone(),
        succeeded: event["responseStatus"]["code"]
            .as_u64()
            .is_some_and(|code| code < 300),
    })
}
