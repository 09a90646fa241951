//! The images that nodes are given. They are imported, and not pulled.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::process::Command;
use trimtab::sandbox::find_program;

use super::paths::{repository, script, tools, trimtab_binary, workload_binary};
use super::process::{run, tool};

pub enum Image {
    /// The Dockerfile in `source`, with `binary` in place of a compilation.
    Trimtab {
        source: PathBuf,
        binary: PathBuf,
        tag: String,
    },
    /// One program, at `path` in the image.
    Program {
        binary: PathBuf,
        path: &'static str,
        name: String,
    },
}

impl Image {
    pub(super) const WORKLOAD: &str = "localhost/workload:test";
    pub(super) const TRIMTAB_REPOSITORY: &str = "localhost/trimtab";
    pub(super) const TRIMTAB_TAG: &str = "test";

    /// What every node has. kube-scheduler has the name that kubeadm and the chart ask for.
    pub(super) async fn defaults() -> Result<[Self; 3]> {
        Ok([
            Self::Program {
                binary: workload_binary(),
                path: "/workload",
                name: Self::WORKLOAD.into(),
            },
            Self::Program {
                binary: find_program("kube-scheduler")?,
                path: "/usr/local/bin/kube-scheduler",
                name: format!(
                    "registry.k8s.io/kube-scheduler:{}",
                    kubernetes_version().await?
                ),
            },
            Self::Trimtab {
                source: repository(""),
                binary: trimtab_binary().into(),
                tag: Self::TRIMTAB_TAG.into(),
            },
        ])
    }

    /// Returns the archive, which is kept in cargo's target folder until its inputs change.
    pub(super) async fn build(&self, cluster_dir: &Path) -> Result<PathBuf> {
        let (kind, inputs, name) = match self {
            Self::Trimtab {
                source,
                binary,
                tag,
            } => {
                let name = format!("{}:{tag}", Self::TRIMTAB_REPOSITORY);
                ("trimtab", [source.as_path(), binary], name)
            }
            Self::Program { binary, path, name } => {
                ("program", [binary, Path::new(path)], name.clone())
            }
        };
        let cache = trimtab_binary().with_file_name("images");
        fs::create_dir_all(&cache)?;
        let file_name = name.replace(['/', ':'], "_");
        let archive = cache.join(format!("{file_name}.tar"));
        let work = tempfile::tempdir_in(cluster_dir)?;
        let mut command = Command::new("unshare");
        command.arg("--mount").arg(script("build-image.sh"));
        command.args([&archive, work.path()]);
        command.arg(kind).args(inputs).arg(&name);
        command.env("BUILDAH", tools("bin/buildah")?);
        run(&mut command, "").await?;
        Ok(archive)
    }
}

/// Such as `v1.34.3`.
pub(super) async fn kubernetes_version() -> Result<String> {
    let output = run(tool("kube-apiserver")?.arg("--version"), "").await?;
    let version = output.split_whitespace().nth(1);
    let version = version.and_then(|version| version.split(['-', '+']).next());
    Ok(version.context("kube-apiserver gives no version")?.into())
}
