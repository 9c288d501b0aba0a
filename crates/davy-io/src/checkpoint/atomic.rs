//! Writes a file so that its path has either all of it or what it had before.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use davy_core::Result;

/// The system's own limit.
const MAX_LINKS: usize = 40;

pub type Out<'a> = BufWriter<&'a File>;

/// Whether `path` is a device or a pipe, which must be written and not replaced, and may not seek.
pub fn is_special(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| !found.is_file())
}

/// Where the symbolic links at `path` lead, whether or not a file is there.
fn follow(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(next) = fs::read_link(&path) else { break };
        path.pop();
        path.push(next);
    }
    Ok(path)
}

fn fill(file: &File, write: impl FnOnce(&mut Out) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    write(&mut out)?;
    Ok(out.into_inner().map(drop).map_err(|failure| failure.into_error())?)
}

fn inherit(file: &File, old: &Metadata) -> io::Result<()> {
    // Only some users may give a file away, and the others may still save.
    let _ = fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())));
    file.set_permissions(old.permissions())
}

/// Calls `write` with a new file beside `path`, and gives it that name once it is on the disk.
pub fn replace(path: &Path, write: impl FnOnce(&mut Out) -> Result<()>) -> Result<()> {
    // Renaming would get past a file's write protection, so that is tried first.
    let old = match File::options().write(true).open(path) {
        Ok(file) => Some((file.metadata()?, file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error.into()),
    };
    match &old {
        Some((found, file)) if !found.is_file() => return fill(file, write),
        // An empty file has nothing to lose, and its maker, such as `NamedTemporaryFile`, may hold it open.
        Some((found, file)) if found.len() == 0 => {
            return fill(file, write)
                .and_then(|()| Ok(file.sync_all()?))
                .inspect_err(|_| drop(file.set_len(0)));
        }
        _ => {}
    }
    let target = follow(path)?;
    let folder = target.parent().unwrap_or(&target);
    let draft =
        tempfile::Builder::new().prefix(".davy-draft-").make_in(folder, |name| File::create_new(name))?;
    old.map_or(Ok(()), |(found, _)| inherit(draft.as_file(), &found))?;
    fill(draft.as_file(), write)?;
    draft.as_file().sync_all()?;
    draft.persist(&target).map_err(|failure| failure.error)?;
    // Makes the new name last through a power cut, on the file systems that can.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}
