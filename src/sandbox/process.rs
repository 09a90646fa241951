//! A child process that cannot outlive this one.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use rustix::process::{self as os, Pid, Signal};

use super::port::Port;
use super::wait::wait_until;

/// Generous, because many sandboxes may share few cores.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const QUOTED_LOG_LINES: usize = 20;

/// A running program. Dropping it kills it.
pub struct Process {
    name: &'static str,
    child: Mutex<Child>,
    log: PathBuf,
    _ports: Vec<Port>,
}

impl Process {
    /// Appends the program's output to `folder/NAME.log`, and holds `ports` while it lives.
    pub(super) fn spawn(
        name: &'static str,
        mut command: Command,
        folder: &Path,
        ports: Vec<Port>,
    ) -> Result<Self> {
        let log = folder.join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log);
        let output = output.with_context(|| format!("opening {}", log.display()))?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            // Only the parent should receive Ctrl-C, because it may still need the cluster while it
            // shuts down.
            .process_group(0);
        let program = PathBuf::from(command.get_program());
        let child = spawn_with_death_signal(command)
            .with_context(|| format!("running {}", program.display()))?;
        Ok(Self {
            name,
            child: Mutex::new(child),
            log,
            _ports: ports,
        })
    }

    /// Polls `ready`. If the program exits or takes too long, the error quotes its log.
    pub async fn wait_ready(&self, mut ready: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
        let description = format!("{} is ready", self.name);
        let outcome = wait_until(&description, START_TIMEOUT, async || {
            Ok(self.exit_status().is_some() || ready().await?)
        })
        .await;
        let failure = match (self.exit_status(), outcome) {
            (None, Ok(())) => return Ok(()),
            (Some(status), _) => format!("{} stopped while starting ({status})", self.name),
            (None, Err(error)) => error.to_string(),
        };
        Err(self.error_with_log(&failure))
    }

    /// All that the program has written to stdout and stderr.
    pub fn log(&self) -> String {
        match fs::read(&self.log) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("(cannot read {}: {error})", self.log.display()),
        }
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        let child = self.child.get_mut();
        // These fail only if it is already gone.
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        let description = format!("{} exits", self.name);
        wait_until(&description, STOP_TIMEOUT, async || {
            Ok(self.exit_status().is_some())
        })
        .await
        .map_err(|error| self.error_with_log(&error.to_string()))?;
        Ok(self.child.get_mut().wait()?)
    }

    pub(super) fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.child.lock();
        // Once reaped, its id may belong to another process.
        if child.try_wait()?.is_none() {
            os::kill_process(Pid::from_child(&child), signal)?;
        }
        Ok(())
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    fn error_with_log(&self, failure: &str) -> anyhow::Error {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let end = lines[lines.len().saturating_sub(QUOTED_LOG_LINES)..].join("\n");
        anyhow!("{failure}; its log ends:\n{end}")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

type SpawnRequest = (Command, mpsc::Sender<io::Result<Child>>);

/// The parent-death signal fires when the spawning *thread* ends, so one thread that never
/// ends spawns everything.
static SPAWNER: LazyLock<mpsc::Sender<SpawnRequest>> = LazyLock::new(|| {
    let (sender, requests) = mpsc::channel::<SpawnRequest>();
    thread::spawn(move || {
        for (mut command, reply) in requests {
            let _ = reply.send(command.spawn());
        }
    });
    sender
});

/// Spawns a child that the kernel kills when this process ends, however it ends.
#[allow(unsafe_code)]
fn spawn_with_death_signal(mut command: Command) -> Result<Child> {
    let parent = os::getpid();
    let tie_to_parent = move || {
        os::set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before the signal was set.
        if os::getppid() == Some(parent) {
            Ok(())
        } else {
            Err(rustix::io::Errno::SRCH.into())
        }
    };
    // SAFETY: the hook makes two system calls and neither allocates nor locks, so it may run
    // between fork and exec.
    unsafe { command.pre_exec(tie_to_parent) };

    let (reply, child) = mpsc::channel();
    SPAWNER
        .send((command, reply))
        .map_err(|_| anyhow!("the spawning thread is gone"))?;
    Ok(child.recv()??)
}
