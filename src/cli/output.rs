//! Writing the files that a subcommand is asked for.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The file appears whole or not at all, and a failure leaves an earlier one as it was.
pub fn replace_file<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let cannot = || format!("cannot write {}", path.display());
    ensure!(!path.is_dir(), "{} is a folder", path.display());
    // A device or a pipe is there to be written to, and not to be replaced.
    if path.exists() && !path.is_file() {
        return write(&mut File::create(path).with_context(cannot)?);
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = target.parent().filter(|it| !it.as_os_str().is_empty());
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder.unwrap_or(Path::new(".")))
        .with_context(cannot)?;
    let result = write(draft.as_file_mut())?;
    draft.persist(&target).with_context(cannot)?;
    Ok(result)
}
