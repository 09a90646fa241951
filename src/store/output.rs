//! Writes output files atomically: each appears whole, or the old one stays as it was.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// As in Linux.
const MAX_SYMLINKS: usize = 40;

/// What is written takes effect at `commit`. Every error names the file.
pub struct AtomicFile {
    path: PathBuf,
    file: BufWriter<File>,
    /// The temporary file and the one that it will replace. A stream has neither.
    rename: Option<(TempPath, PathBuf)>,
}

enum Destination {
    /// A regular file or a new one, after following symlinks.
    File(PathBuf),
    Stdout,
    /// A device, a FIFO or an inherited descriptor is there to be written to, and not to be replaced.
    Stream,
}

impl AtomicFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let open = || {
            Ok(match Destination::of(path)? {
                Destination::File(target) => {
                    let (file, temporary) = replacement_for(&target)?;
                    (file, Some((temporary, target)))
                }
                // Opening it anew would give a second offset, and printed text would overwrite ours.
                Destination::Stdout => (io::stdout().as_fd().try_clone_to_owned()?.into(), None),
                Destination::Stream => (File::options().append(true).open(path)?, None),
            })
        };
        let (file, rename) = open().map_err(cannot_write(path))?;
        Ok(Self {
            path: path.to_owned(),
            file: BufWriter::new(file),
            rename,
        })
    }

    pub fn commit(mut self) -> io::Result<()> {
        self.flush()?;
        let Some((temporary, target)) = self.rename else {
            return Ok(());
        };
        // Some file systems report a full disk only at the sync.
        let synced = self.file.get_ref().sync_all();
        synced
            .and_then(|()| Ok(temporary.persist(target)?))
            .map_err(cannot_write(&self.path))
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(cannot_write(&self.path))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(cannot_write(&self.path))
    }
}

pub fn write_file(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let mut file = AtomicFile::create(path)?;
    file.write_all(content.as_ref())?;
    file.commit()
}

/// Changes nothing. It leaves a stream unopened, since closing a FIFO would end its reader.
pub fn check_writable(path: &Path) -> io::Result<()> {
    let check = || match Destination::of(path)? {
        Destination::File(target) => replacement_for(&target).map(drop),
        Destination::Stdout | Destination::Stream => Ok(()),
    };
    check().map_err(cannot_write(path))
}

pub fn is_stdout(path: &Path) -> bool {
    matches!(Destination::of(path), Ok(Destination::Stdout))
}

impl Destination {
    /// Follows symlinks one at a time, because the last may dangle, and because one that stands for
    /// a descriptor must not be followed to the file behind it.
    fn of(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Err(io::Error::other("it is a folder"));
        }
        let descriptors = Path::new("/dev/fd").canonicalize().ok();
        let mut path = std::path::absolute(path)?;
        for _ in 0..MAX_SYMLINKS {
            let folder = path.parent().unwrap_or(&path).canonicalize()?;
            if descriptors.as_ref() == Some(&folder) && path.exists() {
                return Ok(if path.ends_with("1") {
                    Self::Stdout
                } else {
                    Self::Stream
                });
            }
            match path.read_link() {
                Ok(target) => path = folder.join(target),
                Err(_) if path.exists() && !path.is_file() => return Ok(Self::Stream),
                Err(_) => return Ok(Self::File(path)),
            }
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }
}

/// A temporary file beside `target`, with the mode and owner of the file that is there.
fn replacement_for(target: &Path) -> io::Result<(File, TempPath)> {
    // A rename would replace even a file that the user has made read-only.
    let old = match File::options().write(true).open(target) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => None,
        opened => Some(opened?.metadata()?),
    };
    let mode = old.as_ref().map_or(0o666, |old| old.mode() & 0o777);
    let (file, temporary) = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(target.parent().unwrap_or(target))?
        .into_parts();
    if let Some(old) = old {
        // Only root may give a file away, and some file systems have no owners or modes.
        _ = fchown(&file, None, Some(old.gid()));
        _ = file.set_permissions(Permissions::from_mode(mode));
        _ = fchown(&file, Some(old.uid()), None);
    }
    Ok((file, temporary))
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| {
        let message = format!("cannot write {}: {cause}", path.display());
        io::Error::new(cause.kind(), message)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_pipe_is_written_to_although_its_folder_takes_no_files() {
        // This is the path that a shell passes for `--out >(gzip)`.
        let (reader, writer) = io::pipe().unwrap();
        let path = PathBuf::from(format!("/dev/fd/{}", writer.as_raw_fd()));
        assert!(check_writable(&path).is_ok());
        assert!(check_writable(Path::new("/dev/fd/model.onnx")).is_err());

        write_file(&path, "model").unwrap();
        drop(writer);
        assert_eq!(io::read_to_string(reader).unwrap(), "model");
    }

    #[test]
    fn a_symlink_stays_even_if_it_dangles_and_its_target_keeps_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let [link, target] = ["link", "target"].map(|name| folder.path().join(name));
        symlink("target", &link).unwrap();
        write_file(&link, "first").unwrap();
        fs::set_permissions(&target, Permissions::from_mode(0o660)).unwrap();
        write_file(&link, "second").unwrap();

        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&target).unwrap(), "second");
        assert_eq!(target.metadata().unwrap().mode() & 0o777, 0o660);
    }
}
