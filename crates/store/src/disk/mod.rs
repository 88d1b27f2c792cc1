//! Every file operation goes through here, so that tests can drop, tear, reorder and fail any.

pub(crate) mod metered;
pub(crate) mod overlay;
#[cfg(any(test, feature = "simulation"))]
pub(crate) mod simulated;
pub(crate) mod system;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::format::Kind;

/// A directory of files. No change is durable until the matching sync has succeeded.
pub trait Disk: Send + Sync {
    /// Every file's name and size.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    /// Opens a file for reading and writing. With `create`, a missing one is made and an existing
    /// one is emptied.
    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file in one step, replacing any other of that name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the names in the directory durable.
    fn sync(&self) -> io::Result<()>;
    /// How many more bytes can be written.
    fn available(&self) -> io::Result<u64>;
    /// Where an operator finds the file.
    fn locate(&self, name: &str) -> String;
}

/// An open file.
pub trait DiskFile: Send + Sync {
    /// Its size.
    fn size(&self) -> io::Result<u64>;
    /// Fills the whole buffer, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Like [`Self::read_at`], but returns false instead of waiting for the device.
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
        self.read_at(buffer, offset).map(|()| true)
    }
    /// Starts to bring a stretch of the file into memory.
    fn prefetch(&self, _offset: u64, _length: u64) {}
    /// Writes all the bytes, growing the file if need be.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Cuts the file short.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes its contents and size durable.
    fn sync(&self) -> io::Result<()>;
}

/// A disk whose errors name the file.
#[derive(Clone)]
pub(crate) struct Directory(Arc<dyn Disk>);

impl Directory {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    fn explain<T>(&self, action: &'static str, name: &str, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|cause| Error::Io {
            action,
            file: self.locate(name),
            cause,
        })
    }

    pub(crate) fn locate(&self, name: &str) -> String {
        self.0.locate(name)
    }

    pub(crate) fn damaged(&self, name: &str, detail: impl Into<String>) -> Error {
        Error::Damaged {
            file: self.locate(name),
            detail: detail.into(),
        }
    }

    pub(crate) fn list(&self) -> Result<Vec<(String, u64)>> {
        self.explain("list", "", self.0.list())
    }

    /// The numbers of the files of this kind.
    pub(crate) fn numbered(&self, kind: Kind) -> Result<BTreeSet<u64>> {
        let files = self.list()?.into_iter();
        Ok(files
            .filter_map(|(name, _)| kind.number_in(&name))
            .collect())
    }

    pub(crate) fn open(&self, name: &str) -> Result<File> {
        self.file(name, self.explain("open", name, self.0.open(name, false))?)
    }

    pub(crate) fn create(&self, name: &str) -> Result<File> {
        self.file(name, self.explain("create", name, self.0.open(name, true))?)
    }

    fn file(&self, name: &str, inner: Box<dyn DiskFile>) -> Result<File> {
        Ok(File {
            directory: self.clone(),
            name: name.to_owned(),
            inner,
        })
    }

    /// Renames durably.
    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.explain("rename", from, self.0.rename(from, to))?;
        self.sync()
    }

    /// Removes the file if it is there.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        match self.0.remove(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => self.explain("remove", name, outcome),
        }
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.explain("sync", "", self.0.sync())
    }

    pub(crate) fn available(&self) -> Result<u64> {
        self.explain("measure the free space in", "", self.0.available())
    }
}

/// A file whose errors name it.
pub(crate) struct File {
    directory: Directory,
    name: String,
    inner: Box<dyn DiskFile>,
}

impl File {
    pub(crate) fn size(&self) -> Result<u64> {
        (self.directory).explain("measure", &self.name, self.inner.size())
    }

    /// Replaces the buffer's contents with this stretch of the file.
    pub(crate) fn read(&self, buffer: &mut Vec<u8>, offset: u64, length: usize) -> Result<()> {
        buffer.resize(length, 0);
        (self.directory).explain("read", &self.name, self.inner.read_at(buffer, offset))
    }

    /// Like [`Self::read`], but returns false instead of waiting for the device.
    pub(crate) fn try_read(
        &self,
        buffer: &mut Vec<u8>,
        offset: u64,
        length: usize,
    ) -> Result<bool> {
        buffer.resize(length, 0);
        (self.directory).explain("read", &self.name, self.inner.try_read_at(buffer, offset))
    }

    pub(crate) fn prefetch(&self, offset: u64, length: usize) {
        self.inner.prefetch(offset, length as u64);
    }

    pub(crate) fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size()? as usize];
        (self.directory).explain("read", &self.name, self.inner.read_at(&mut bytes, 0))?;
        Ok(bytes)
    }

    pub(crate) fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        (self.directory).explain("write", &self.name, self.inner.write_at(bytes, offset))
    }

    pub(crate) fn truncate(&self, size: u64) -> Result<()> {
        (self.directory).explain("truncate", &self.name, self.inner.truncate(size))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        (self.directory).explain("sync", &self.name, self.inner.sync())
    }

    /// Gives the file its final name, once its contents are durable.
    pub(crate) fn publish(&mut self, name: String) -> Result<()> {
        self.sync()?;
        self.directory.rename(&self.name, &name)?;
        self.name = name;
        Ok(())
    }
}
