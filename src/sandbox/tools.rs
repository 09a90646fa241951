//! Finds the programs that `scripts/setup` installs.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// Looks in `$TRIMTAB_TOOLS/bin`, then `.tools/bin`, then `PATH`.
pub fn find_program(name: &str) -> Result<PathBuf> {
    let tools = env::var_os("TRIMTAB_TOOLS").map(|tools| Path::new(&tools).join("bin"));
    let search_path = env::var_os("PATH").unwrap_or_default();
    let program = tools
        .into_iter()
        .chain([PathBuf::from(".tools/bin")])
        .chain(env::split_paths(&search_path))
        .map(|folder| folder.join(name))
        .find(|candidate| is_executable(candidate))
        .with_context(|| {
            format!("{name} is not in $TRIMTAB_TOOLS/bin, .tools/bin or PATH: run scripts/setup")
        })?;
    Ok(path::absolute(program)?)
}

/// A command with an empty environment: no proxy, `ETCD_*` setting or real cluster leaks in.
pub(super) fn command(name: &str) -> Result<Command> {
    let mut command = Command::new(find_program(name)?);
    command.env_clear();
    Ok(command)
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
