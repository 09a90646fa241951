//! Writes the advice as strategic merge patches, with a kustomize component and trimtab's Helm values.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::advice::{HpaChange, Scope, WorkloadAdvice};
use super::report::Report;
use super::resource::Resource;
use super::text::printable;
use crate::cluster::{ObjectName, is_object_name};
use crate::store::output::write_file;
use crate::store::recording::resources::Role;

pub const VALUES_FILE: &str = "trimtab-values.yaml";
const KUSTOMIZATION_FILE: &str = "kustomization.yaml";
/// Marks the files that a later run may replace or delete.
const HEADER: &str =
    "# Written by `trimtab advise`, which replaces or deletes this file when it runs again.\n";
/// Below the usual limit of 255 bytes, with room for a number and the extension.
const MAX_STEM_BYTES: usize = 230;

#[derive(Default)]
pub struct Written {
    pub workloads: usize,
    pub hpas: usize,
    /// The workloads that have advice, and no manifest that a patch could change.
    pub by_hand: usize,
}

/// A folder for patches, of which trimtab may replace only its own files.
pub struct Folder(PathBuf);

impl Folder {
    /// Call this before long work, so that a bad path does not waste it.
    pub fn create(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
        let folder = Self(path.to_owned());
        for name in [KUSTOMIZATION_FILE, VALUES_FILE] {
            folder.check_replaceable(name)?;
        }
        Ok(folder)
    }

    fn check_replaceable(&self, name: &str) -> Result<()> {
        let path = self.0.join(name);
        ensure!(
            !path.exists() || is_own(&path),
            "{} was not written by trimtab; give --patches a folder of its own",
            path.display()
        );
        Ok(crate::store::output::check_writable(&path)?)
    }

    /// `config` is the config file that the replay ran under, as it is written.
    pub fn write(&self, report: &Report, config: &Value) -> Result<Written> {
        let (mut files, mut written) = (BTreeMap::new(), Written::default());
        let mut entries = Vec::new();
        for advice in report.workloads.iter().filter(|it| it.has_changes()) {
            let Some(patches) = patches(advice) else {
                written.by_hand += 1;
                continue;
            };
            written.workloads += 1;
            written.hpas += advice.hpas.len();
            for patch in patches {
                let mut name = format!("{}.yaml", patch.stem);
                if files.contains_key(&name) {
                    name = format!("{}.{}.yaml", patch.stem, files.len());
                }
                entries.push(json!({"path": name, "target": patch.target()}));
                files.insert(name, yaml(&patch.comments, &patch.body)?);
            }
        }
        let component = json!({
            "apiVersion": "kustomize.config.k8s.io/v1alpha1",
            "kind": "Component",
            "patches": entries,
        });
        files.insert(KUSTOMIZATION_FILE.into(), yaml(&[], &component)?);
        let purpose = "The replay assumed that trimtab places these pods, and moves them under these settings.";
        files.insert(
            VALUES_FILE.into(),
            yaml(&[purpose.into()], &helm_values(config))?,
        );

        files
            .keys()
            .try_for_each(|name| self.check_replaceable(name))?;
        for (name, content) in &files {
            write_file(&self.0.join(name), content)?;
        }
        // An earlier run's patch may be unsafe by now.
        for entry in fs::read_dir(&self.0)? {
            let (path, name) = entry.map(|it| (it.path(), it.file_name()))?;
            if !files.contains_key(&*name.to_string_lossy()) && is_own(&path) {
                fs::remove_file(&path)
                    .with_context(|| format!("cannot delete {}", path.display()))?;
            }
        }
        Ok(written)
    }
}

fn is_own(path: &Path) -> bool {
    let mut start = [0; HEADER.len()];
    let mut read = || File::open(path)?.read_exact(&mut start);
    path.is_file() && read().is_ok() && start == HEADER.as_bytes()
}

fn yaml(comments: &[String], body: &Value) -> Result<String> {
    // YAML 1.1, which kubectl reads, also ends a line at these two.
    let line = |text: &String| {
        format!(
            "# {}\n",
            printable(text).replace(['\u{2028}', '\u{2029}'], " ")
        )
    };
    let comments = String::from_iter(comments.iter().map(line));
    Ok(format!(
        "{HEADER}{comments}{}",
        serde_saphyr::to_string(body)?
    ))
}

struct Patch {
    stem: String,
    comments: Vec<String>,
    body: Value,
}

impl Patch {
    /// With a target, kustomize skips a patch whose object is in another base. The name is a regular expression.
    fn target(&self) -> Value {
        let metadata = &self.body["metadata"];
        let name = metadata["name"].as_str().map(|it| it.replace('.', "[.]"));
        json!({"kind": self.body["kind"], "namespace": metadata["namespace"], "name": name})
    }

    /// `None` for a name that no cluster could have, which must not become a path.
    fn new(
        api_version: &str,
        kind: &str,
        name: &ObjectName,
        spec: Value,
        comments: Vec<String>,
    ) -> Option<Self> {
        let (namespace, name) = (name.namespace(), name.name());
        let stem = format!("{namespace}.{}.{name}", kind.to_lowercase());
        (is_object_name(namespace) && is_object_name(name)).then(|| Self {
            stem: format!("{stem:.MAX_STEM_BYTES$}"),
            comments,
            body: json!({
                "apiVersion": api_version,
                "kind": kind,
                "metadata": {"name": name, "namespace": namespace},
                "spec": spec,
            }),
        })
    }
}

pub(super) fn can_patch(advice: &WorkloadAdvice) -> bool {
    patches(advice).is_some()
}

/// The workload's patch and those of its HPAs, or none of them.
fn patches(advice: &WorkloadAdvice) -> Option<Vec<Patch>> {
    if advice.scope == Scope::WholePod {
        return None;
    }
    let template = json!({"template": {"spec": pod_spec(advice)}});
    let (kind, name) = (&*advice.workload.kind, &advice.workload.name);
    let (api_version, spec) = match kind {
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" => ("apps/v1", template),
        "CronJob" => ("batch/v1", json!({"jobTemplate": {"spec": template}})),
        _ => return None,
    };
    let mut comments = Vec::new();
    for container in &advice.containers {
        let changed = Resource::ALL
            .into_iter()
            .filter(|&it| container.changes(it));
        comments.extend(changed.map(|resource| {
            let used = match resource {
                Resource::Cpu => format!("mean {}m, ", container.used.mean_millicores),
                Resource::Memory => String::new(),
            };
            format!(
                "{}: {} was {} ({used}peak {}): {}.",
                container.spec.name,
                resource.key(),
                resource.rounded(resource.of(container.spec.requests)),
                resource.rounded(resource.of(container.used.peak)),
                container.why(resource)
            )
        }));
    }
    comments.extend(
        (advice.hpas.iter()).map(|it| format!("Also apply the patch of HPA {}.", it.hpa.name)),
    );
    let own = Patch::new(api_version, kind, name, spec, comments);
    let hpas = advice.hpas.iter().map(|it| hpa_patch(name.namespace(), it));
    [own].into_iter().chain(hpas).collect()
}

/// A list with a change names all its containers, because kustomize would move those that it names to the front.
fn pod_spec(advice: &WorkloadAdvice) -> BTreeMap<&str, Vec<Value>> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for container in advice.containers.iter().filter(|it| !it.spec.injected) {
        let mut patch = json!({"name": container.spec.name});
        for resource in Resource::ALL
            .into_iter()
            .filter(|&it| container.changes(it))
        {
            let quantity = resource.quantity(resource.of(container.advised));
            patch["resources"]["requests"][resource.key()] = quantity.into();
        }
        let list = match container.spec.role {
            Role::App => "containers",
            Role::Sidecar | Role::Init => "initContainers",
        };
        lists.entry(list).or_default().push(patch);
    }
    lists.retain(|_, list| list.iter().any(|it| it.get("resources").is_some()));
    lists
}

fn hpa_patch(namespace: &str, change: &HpaChange) -> Option<Patch> {
    // Until the pods have rolled, the lower of the two targets errs toward more replicas.
    let order = if change
        .targets
        .iter()
        .all(|it| it.to_percent < it.from_percent)
    {
        "Apply it before the workload's patch, or with it."
    } else {
        "Apply it once the pods have rolled, or with the workload's patch if they roll within the scale-down window."
    };
    Patch::new(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        &ObjectName::new(namespace, &change.hpa.name),
        json!({"metrics": change.hpa.metrics}),
        vec![format!("{change}."), order.into()],
    )
}

/// The keys of the config that a replay heeds, in the modes that it runs in.
fn helm_values(config: &Value) -> Value {
    let mut kept = json!({"extender": {"mode": "active"}, "rebalancer": {}});
    for key in ["objective", "pools", "placement", "rebalancer"] {
        if !config[key].is_null() {
            kept[key] = config[key].clone();
        }
    }
    for key in ["namespaceSelector", "podSelector"] {
        if !config["extender"][key].is_null() {
            kept["extender"][key] = config["extender"][key].clone();
        }
    }
    kept["rebalancer"]["mode"] = "active".into();
    json!({"config": kept})
}
