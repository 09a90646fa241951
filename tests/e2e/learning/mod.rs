//! Learning from one's own cluster: `record`, `advise`, `import`, `simulate --recording`, `train` and `model`.

mod advise;
mod cycle;
mod external_model;
mod hostile_model;
mod import;
mod limits;
mod record;
mod shared_prometheus;
mod store;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;
use trimtab::sandbox::{S3, Sandbox, Trimtab, wait_until};

use crate::harness::*;

/// Someone at a shell, in a folder of their own, who knows no cluster or bucket but those given.
struct User {
    home: tempfile::TempDir,
    env: Vec<(&'static str, OsString)>,
}

impl User {
    fn new() -> Result<Self> {
        let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools").into();
        let mut env = vec![(
            "TRIMTAB_TOOLS",
            std::env::var_os("TRIMTAB_TOOLS").unwrap_or(tools),
        )];
        env.extend(std::env::var_os("ORT_DYLIB_PATH").map(|path| ("ORT_DYLIB_PATH", path)));
        Ok(Self {
            home: tempfile::tempdir()?,
            env,
        })
    }

    /// Uses only the RBAC permissions that the chart grants.
    async fn of(sandbox: &Sandbox) -> Result<Self> {
        let mut user = Self::new()?;
        user.env
            .push(("KUBECONFIG", grant_chart_rbac(sandbox, "").await?.into()));
        Ok(user)
    }

    fn with_keys(mut self, s3: &S3) -> Self {
        self.env
            .extend(s3.env().map(|(name, value)| (name, value.into())));
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        fs::create_dir_all(self.path(name).with_file_name(""))?;
        Ok(fs::write(self.path(name), content)?)
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(binary());
        command
            .env_clear()
            .env("HOME", self.home.path())
            .envs(self.env.clone());
        command
            .current_dir(self.home.path())
            .args(args.split_whitespace());
        // The networks are too small for more threads, which only wait for each other.
        command.env("RAYON_NUM_THREADS", "1").kill_on_drop(true);
        command
    }

    /// Gives stdout and stderr, if the exit status is the one expected.
    async fn exits(&self, status: i32, args: &str) -> Result<(String, String)> {
        let output = self.command(args).output().await?;
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        ensure!(
            output.status.code() == Some(status),
            "{args}: {}\n{stdout}{stderr}",
            output.status
        );
        Ok((stdout, stderr))
    }

    async fn run(&self, args: &str) -> Result<String> {
        Ok(self.exits(0, args).await?.0)
    }

    async fn json(&self, args: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.run(&format!("{args} --json")).await?,
        )?)
    }

    async fn is_refused(&self, args: &str, cause: &str) -> Result<()> {
        let (_, stderr) = self.exits(2, args).await?;
        ensure!(stderr.contains(cause), "{args}: {stderr}");
        Ok(())
    }

    async fn serve(&self, sandbox: &Sandbox, settings: &Value) -> Result<Trimtab> {
        let env: Vec<(_, &OsStr)> = self
            .env
            .iter()
            .map(|(name, value)| (*name, &**value))
            .collect();
        sandbox
            .start_trimtab_with_env(binary(), &settings.to_string(), &env)
            .await
    }
}

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

/// The first digest in a command's output.
fn digest_in(text: &str) -> String {
    let start = text
        .find("sha256:")
        .unwrap_or_else(|| panic!("no digest in {text}"));
    text[start..start + 71].to_owned()
}

async fn wait_for_model(trimtab: &Trimtab, name: &str) -> Result<()> {
    let selector = format!("trimtab_model_info{{model=\"{name}\"}}");
    wait_for_value(trimtab, &selector, 1.0).await?;
    ensure!(
        trimtab.metric("trimtab_model_info").await? == 1.0,
        "two models claim to be in use"
    );
    Ok(())
}

/// The files of a folder, by name.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}
