//! A disk that keeps count of the size of its files, for a store with a size limit.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Disk, DiskFile};

pub(crate) struct MeteredDisk {
    inner: Arc<dyn Disk>,
    sizes: Mutex<HashMap<String, Arc<FileSize>>>,
    total: Arc<AtomicU64>,
}

/// One file's share of the total. It counts until the file is both removed and closed.
struct FileSize {
    size: AtomicU64,
    total: Arc<AtomicU64>,
}

impl FileSize {
    fn new(size: u64, total: &Arc<AtomicU64>) -> Arc<Self> {
        total.fetch_add(size, Relaxed);
        Arc::new(Self {
            size: size.into(),
            total: Arc::clone(total),
        })
    }

    fn grow_to(&self, size: u64) {
        let before = self.size.fetch_max(size, Relaxed);
        self.total.fetch_add(size.saturating_sub(before), Relaxed);
    }

    fn set(&self, size: u64) {
        self.total.fetch_add(size, Relaxed);
        self.total.fetch_sub(self.size.swap(size, Relaxed), Relaxed);
    }
}

impl Drop for FileSize {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl MeteredDisk {
    /// `files` is the disk's listing.
    pub(crate) fn new(inner: Arc<dyn Disk>, files: &[(String, u64)]) -> Self {
        let total = Arc::default();
        let sizes = (files.iter()).map(|(name, size)| (name.clone(), FileSize::new(*size, &total)));
        Self {
            inner,
            sizes: Mutex::new(sizes.collect()),
            total,
        }
    }

    /// The size of all files, kept current.
    pub(crate) fn total(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.total)
    }
}

impl Disk for MeteredDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.inner.list()
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn DiskFile>> {
        let inner = self.inner.open(name, create)?;
        let mut sizes = self.sizes.lock();
        let size = sizes.entry(name.to_owned());
        let size = Arc::clone(size.or_insert_with(|| FileSize::new(0, &self.total)));
        if create {
            size.set(0);
        }
        Ok(Box::new(MeteredFile { inner, size }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.inner.rename(from, to)?;
        let mut sizes = self.sizes.lock();
        if let Some(size) = sizes.remove(from) {
            sizes.insert(to.to_owned(), size);
        }
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.inner.remove(name)?;
        self.sizes.lock().remove(name);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.inner.sync()
    }

    fn available(&self) -> io::Result<u64> {
        self.inner.available()
    }

    fn locate(&self, name: &str) -> String {
        self.inner.locate(name)
    }
}

struct MeteredFile {
    inner: Box<dyn DiskFile>,
    size: Arc<FileSize>,
}

impl DiskFile for MeteredFile {
    fn size(&self) -> io::Result<u64> {
        self.inner.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.inner.read_at(buffer, offset)
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
        self.inner.try_read_at(buffer, offset)
    }

    fn prefetch(&self, offset: u64, length: u64) {
        self.inner.prefetch(offset, length);
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.size.grow_to(offset + bytes.len() as u64);
        self.inner.write_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.inner.truncate(size)?;
        self.size.set(size);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.inner.sync()
    }
}
