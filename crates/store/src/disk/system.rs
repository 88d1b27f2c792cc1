//! The real file system.
//!
//! A store is locked twice. The lock on the directory is the one that every release takes, but NFS
//! does not show it to other hosts. The lock on a file that is open for writing reaches them.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Disk, DiskFile};
use crate::Error;

/// Always empty, and never removed: two processes could otherwise each lock a file of this name.
const LOCK_FILE: &str = "lock";

/// A directory of the real file system. A lock on it lasts until the value is dropped.
pub struct SystemDisk {
    path: PathBuf,
    directory: File,
    lock_file: Option<File>,
    is_writable: bool,
}

fn explain(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    let file = path.display().to_string();
    move |cause| Error::Io {
        action,
        file,
        cause,
    }
}

fn explain_lock(outcome: Result<(), TryLockError>, path: &Path) -> Result<(), Error> {
    outcome.map_err(|error| match error {
        TryLockError::WouldBlock => Error::Locked(path.display().to_string()),
        TryLockError::Error(cause) => explain("lock", path)(cause),
    })
}

impl SystemDisk {
    /// Creates the directory if it is missing, readable by its owner only, and locks it.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut builder = DirBuilder::new();
        let created = builder.recursive(true).mode(0o700).create(path);
        created.map_err(explain("create", path))?;
        let mut disk = Self::inspect(path, false)?;
        explain_lock(disk.directory.try_lock(), path)?;
        let (lock_path, mut options) = (path.join(LOCK_FILE), OpenOptions::new());
        options.read(true).write(true).create(true).mode(0o600);
        let lock_file = (options.open(&lock_path)).map_err(explain("create", &lock_path))?;
        explain_lock(lock_file.try_lock(), path)?;
        (disk.lock_file, disk.is_writable) = (Some(lock_file), true);
        // The directory is only as durable as the path to it. A parent that this process may not
        // read or sync is not one that it has just made.
        for parent in disk.path.ancestors().skip(1) {
            let _ = File::open(parent).and_then(|parent| parent.sync_all());
        }
        Ok(disk)
    }

    /// Opens a directory that exists, for reading its files. It writes nothing, even to lock.
    pub fn inspect(path: &Path, must_lock: bool) -> Result<Self, Error> {
        let directory = File::open(path).map_err(explain("open", path))?;
        let mut lock_file = None;
        if must_lock {
            explain_lock(directory.try_lock(), path)?;
            let lock_path = path.join(LOCK_FILE);
            match File::open(&lock_path) {
                Ok(file) => explain_lock(lock_file.insert(file).try_lock_shared(), path)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(explain("open", &lock_path)(error)),
            }
        }
        Ok(Self {
            path: fs::canonicalize(path).map_err(explain("resolve", path))?,
            directory,
            lock_file,
            is_writable: false,
        })
    }
}

impl Disk for SystemDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name != LOCK_FILE {
                files.push((name, entry.metadata()?.len()));
            }
        }
        Ok(files)
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn DiskFile>> {
        let mut options = OpenOptions::new();
        options.read(true).write(self.is_writable).mode(0o600);
        options.create(create).truncate(create);
        Ok(Box::new(options.open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn available(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.directory)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }

    fn locate(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    #[cfg(target_os = "linux")]
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
        use rustix::io::{Errno, ReadWriteFlags, preadv2};
        let (length, parts) = (buffer.len(), &mut [io::IoSliceMut::new(buffer)]);
        match preadv2(self, parts, offset, ReadWriteFlags::NOWAIT) {
            Ok(count) => Ok(count == length),
            Err(Errno::AGAIN) => Ok(false),
            // Not every file system has such reads.
            Err(_) => self.read_exact_at(buffer, offset).map(|()| true),
        }
    }

    #[cfg(target_os = "linux")]
    fn prefetch(&self, offset: u64, length: u64) {
        use rustix::fs::{Advice, fadvise};
        let _ = fadvise(self, offset, length.try_into().ok(), Advice::WillNeed);
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
