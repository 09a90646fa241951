//! Writing a subcommand's results, to stdout and to the files that it is asked for.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Failure;

/// Prints text whose columns are separated by tabs.
pub fn print_columns(text: &str) -> Result<(), Failure> {
    let mut columns = tabwriter::TabWriter::new(io::stdout().lock());
    columns.write_all(text.as_bytes())?;
    Ok(columns.flush()?)
}

pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    let text = serde_json::to_string_pretty(value)?;
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Call this before long work, so that a bad path does not waste it.
pub fn check_writable(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<(), Failure> {
    let check = |path: &Path| {
        ensure!(!path.is_dir(), "{} is a folder", path.display());
        if !is_stream(path) {
            tempfile::tempfile_in(folder_of(path)).with_context(|| cannot_write(path))?;
        }
        Ok(())
    };
    let checked = paths.into_iter().try_for_each(|path| check(path.as_ref()));
    checked.map_err(Failure::input)
}

/// The file appears whole or not at all, and a failure leaves an earlier one as it was.
pub fn replace_file<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let cannot = || cannot_write(path);
    ensure!(!path.is_dir(), "{} is a folder", path.display());
    if is_stream(path) {
        return write(&mut File::create(path).with_context(cannot)?);
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut temporary = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder_of(&target))
        .with_context(cannot)?;
    let result = write(temporary.as_file_mut())?;
    temporary.persist(&target).with_context(cannot)?;
    Ok(result)
}

/// A device or a pipe is there to be written to, and not to be replaced.
fn is_stream(path: &Path) -> bool {
    path.exists() && !path.is_file()
}

fn folder_of(file: &Path) -> &Path {
    let folder = file.parent().filter(|it| !it.as_os_str().is_empty());
    folder.unwrap_or(Path::new("."))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_pipe_is_written_to_although_its_folder_takes_no_files() {
        // This is the path that a shell passes for `--out >(gzip)`.
        let (reader, writer) = io::pipe().unwrap();
        let path = format!("/dev/fd/{}", writer.as_raw_fd());
        assert!(check_writable([&path]).is_ok());
        assert!(check_writable(["/dev/fd/model.onnx"]).is_err());

        replace_file(Path::new(&path), |file| Ok(file.write_all(b"model")?)).unwrap();
        drop(writer);
        assert_eq!(io::read_to_string(reader).unwrap(), "model");
    }
}
