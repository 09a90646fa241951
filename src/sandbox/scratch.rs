//! A temporary folder that goes away even when this process is killed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// `read` returns when our end of the pipe closes. The pause lets the programs die first.
const CLEANUP_SCRIPT: &str = r#"trap '' HUP INT TERM; read -r _; sleep 1; rm -rf -- "$1""#;

pub(super) struct ScratchDir {
    dir: TempDir,
    janitor: Child,
}

impl ScratchDir {
    pub fn create() -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("trimtab-sandbox-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("creating the sandbox's folder")?;
        let janitor = Command::new("/bin/sh")
            .args(["-c", CLEANUP_SCRIPT, "janitor"])
            .arg(dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("starting /bin/sh")?;
        Ok(Self { dir, janitor })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// A new folder for one run of a program: `NAME-1`, then `NAME-2`.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let mut run = 0;
        loop {
            run += 1;
            let folder = self.path().join(format!("{name}-{run}"));
            match fs::create_dir(&folder) {
                Ok(()) => return Ok(folder),
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error).context(format!("creating {}", folder.display())),
            }
        }
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

pub(super) fn write_file(folder: &Path, name: &str, text: &str) -> Result<PathBuf> {
    let path = folder.join(name);
    fs::write(&path, text).with_context(|| format!("writing {}", path.display()))?;
    Ok(path)
}
