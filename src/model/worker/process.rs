//! Starts and stops a worker's process, and tells why it ended.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::child::{OUT_OF_MEMORY, OUT_OF_TIME};
use crate::model::limits::{MAX_SILENCE, Overrun};

/// The hidden subcommand that a worker runs.
pub const WORKER_COMMAND: &str = "model-worker";

/// A handle that never waits for a call in progress.
#[derive(Clone)]
pub struct WorkerProcess(Arc<Shared>);

struct Shared {
    child: Mutex<Child>,
    /// Why the parent killed it, if it did.
    stopped_for: OnceLock<Overrun>,
}

impl WorkerProcess {
    /// The worker gets the other end of the socket as its stdin.
    pub(super) fn spawn() -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(MAX_SILENCE))?;
        // Unlike the program's path, this link still leads to the same version after an upgrade.
        let mut command = if cfg!(target_os = "linux") {
            Command::new("/proc/self/exe")
        } else {
            Command::new(std::env::current_exe()?)
        };
        if cfg!(test) {
            command.args(["--exact", "--ignored", "model::worker::child::as_a_test"]);
        } else {
            command.arg0("trimtab").arg(WORKER_COMMAND);
        }
        let child = command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C must not end it while the server finishes its requests.
            .process_group(0)
            .spawn()?;
        let shared = Shared {
            child: Mutex::new(child),
            stopped_for: OnceLock::new(),
        };
        Ok((Self(Arc::new(shared)), ours))
    }

    /// Why the process has ended, if it has.
    pub fn overrun(&self) -> Option<Overrun> {
        let status = self.0.child.lock().try_wait().ok()??;
        Some(self.cause(status))
    }

    /// Makes the call in progress fail, and all later ones.
    pub fn kill(&self) {
        // This fails only if it is already gone.
        _ = self.0.child.lock().kill();
    }

    pub(super) fn stop(&self, cause: Overrun) -> Overrun {
        _ = self.0.stopped_for.set(cause);
        self.reap()
    }

    /// Kills the process unless it has ended, and returns why it ended.
    pub(super) fn reap(&self) -> Overrun {
        self.kill();
        let status = self.0.child.lock().wait();
        status.map_or(Overrun::Silent, |status| self.cause(status))
    }

    fn cause(&self, status: ExitStatus) -> Overrun {
        if let Some(cause) = self.0.stopped_for.get() {
            cause.clone()
        } else if status.signal() == Some(OUT_OF_TIME.as_raw()) {
            Overrun::Time
        } else if status.code() == Some(OUT_OF_MEMORY) {
            Overrun::Memory
        } else {
            Overrun::Crashed(status)
        }
    }
}
