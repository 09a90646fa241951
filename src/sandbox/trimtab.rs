//! `trimtab serve` as a process of its own, pointed at the sandbox.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::port::Port;
use super::scratch::write_file;
use super::{Process, Sandbox, json};

/// A running `trimtab serve`. Dropping it kills it.
pub struct Trimtab {
    process: Process,
    launch: Launch,
    extender: Port,
    admin: Port,
    http: reqwest::Client,
}

/// The arguments needed to restart the same server.
struct Launch {
    binary: PathBuf,
    folder: PathBuf,
    config: PathBuf,
    env: Vec<(OsString, OsString)>,
}

impl Launch {
    fn spawn(&self) -> Result<Process> {
        let mut command = Command::new(&self.binary);
        command.args(["serve", "--config"]).arg(&self.config);
        for proxy in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            command.env_remove(proxy).env_remove(proxy.to_lowercase());
        }
        command.envs(self.env.iter().cloned());
        Process::spawn("trimtab", command, &self.folder, Vec::new())
    }
}

impl Sandbox {
    /// Runs `binary serve` on free ports, and returns once it is ready. `settings` is its
    /// configuration as YAML or JSON, and may be empty.
    pub async fn start_trimtab(&self, binary: &Path, settings: &str) -> Result<Trimtab> {
        self.start_trimtab_with_env(binary, settings, &[]).await
    }

    /// As [`Self::start_trimtab`], with more environment variables, which may replace `KUBECONFIG`.
    pub async fn start_trimtab_with_env(
        &self,
        binary: &Path,
        settings: &str,
        env: &[(&str, &OsStr)],
    ) -> Result<Trimtab> {
        let (extender, admin) = (Port::reserve()?, Port::reserve()?);
        let mut config: Value = serde_saphyr::from_str(settings).context("reading the settings")?;
        json::merge(
            &mut config,
            json!({"extender": {"listen": extender.addr()}, "admin": {"listen": admin.addr()}}),
        );

        let folder = self.scratch.folder("trimtab")?;
        let launch = Launch {
            binary: binary.to_owned(),
            config: write_file(&folder, "config.yaml", &format!("{config:#}"))?,
            folder,
            env: [("KUBECONFIG", self.kubeconfig().as_os_str())]
                .iter()
                .chain(env)
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
        };
        let trimtab = Trimtab {
            process: launch.spawn()?,
            launch,
            extender,
            admin,
            http: self.identity.http_client()?,
        };
        trimtab.wait_ready().await?;
        Ok(trimtab)
    }
}

impl Trimtab {
    pub fn extender_addr(&self) -> SocketAddr {
        self.extender.addr()
    }

    pub fn admin_addr(&self) -> SocketAddr {
        self.admin.addr()
    }

    /// Its stdout and stderr, across restarts.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// The sum of the series that match `name` or `name{label="value",…}`. Labels may come in
    /// any order or be left out. No match gives 0, as counters appear at their first increment.
    pub async fn metric(&self, selector: &str) -> Result<f64> {
        sum_series(&self.get("/metrics").await?, selector)
    }

    /// The peak resident set size in bytes, as the kernel reports it.
    pub fn peak_memory(&self) -> Result<usize> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("no VmHWM")?.trim().parse::<usize>()? << 10)
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.process.terminate().await
    }

    /// Sends SIGSTOP: connections are accepted and never answered.
    pub fn suspend(&self) -> Result<()> {
        self.process.signal(Signal::STOP)
    }

    /// Undoes [`Self::suspend`].
    pub fn resume(&self) -> Result<()> {
        self.process.signal(Signal::CONT)
    }

    /// Kills it if it still runs, and starts it again on the same ports.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        self.process = self.launch.spawn()?;
        self.wait_ready().await
    }

    async fn wait_ready(&self) -> Result<()> {
        self.process
            .wait_ready(async || self.get("/readyz").await.map(|_| true))
            .await
    }

    async fn get(&self, path: &str) -> Result<String> {
        let url = format!("http://{}{path}", self.admin_addr());
        let response = self.http.get(url).send().await?;
        Ok(response.error_for_status()?.text().await?)
    }
}

fn sum_series(exposition: &str, selector: &str) -> Result<f64> {
    let (wanted_name, wanted_labels) = split_series(selector);
    let mut sum = 0.0;
    for (series, value) in exposition.lines().filter_map(|line| line.rsplit_once(' ')) {
        let (name, labels) = split_series(series);
        if name == wanted_name && wanted_labels.iter().all(|label| labels.contains(label)) {
            let value = value.parse::<f64>();
            sum += value.with_context(|| format!("reading the value of {series}"))?;
        }
    }
    Ok(sum)
}

fn split_series(series: &str) -> (&str, Vec<&str>) {
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let labels = labels.trim_end_matches('}').split_terminator(',');
    (name, labels.map(str::trim).collect())
}

#[cfg(test)]
mod tests {
    use super::sum_series;

    #[test]
    fn a_metric_is_the_sum_of_the_series_that_carry_the_given_labels() {
        let exposition = "# TYPE calls counter\n\
            calls{verb=\"bind\",code=\"200\"} 1\n\
            calls{verb=\"filter\",code=\"200\"} 2\n\
            calls_failed 4\n";
        let sum = |selector| sum_series(exposition, selector).unwrap();
        assert_eq!(sum("calls"), 3.0);
        assert_eq!(sum(r#"calls{code="200", verb="filter"}"#), 2.0);
        assert_eq!(sum(r#"calls{verb="prioritize"}"#), 0.0);
        assert_eq!(sum("calls_failed"), 4.0);
    }
}
