//! A disk over another that it only reads, so that a store can be opened without being changed.
//!
//! A file is copied at its first write, to a temporary file that has no name.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Disk, DiskFile};

const COPY_BYTES: u64 = 1 << 20;

/// Shows `base` with the changes that were made through this value, which end with it.
pub struct OverlayDisk {
    base: Box<dyn Disk>,
    files: Mutex<HashMap<String, Arc<Content>>>,
}

#[derive(Default)]
struct Content {
    /// Its name and size on the base disk.
    original: Option<(String, u64)>,
    copy: OnceLock<File>,
}

impl Content {
    fn size(&self) -> io::Result<u64> {
        let original = self.original.as_ref().map_or(0, |(_, size)| *size);
        self.copy.get().map_or(Ok(original), DiskFile::size)
    }
}

impl OverlayDisk {
    /// Nothing else may change `base` meanwhile.
    pub fn new(base: impl Disk + 'static) -> io::Result<Self> {
        let entry = |(name, size): (String, u64)| {
            let (original, copy) = (Some((name.clone(), size)), OnceLock::new());
            (name, Arc::new(Content { original, copy }))
        };
        Ok(Self {
            files: Mutex::new(base.list()?.into_iter().map(entry).collect()),
            base: Box::new(base),
        })
    }

    fn take(&self, name: &str) -> io::Result<Arc<Content>> {
        Ok((self.files.lock().remove(name)).ok_or(io::ErrorKind::NotFound)?)
    }
}

impl Disk for OverlayDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let files = self.files.lock();
        (files
            .iter()
            .map(|(name, one)| Ok((name.clone(), one.size()?))))
        .collect()
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn DiskFile>> {
        let mut files = self.files.lock();
        if create {
            let copy = OnceLock::from(tempfile::tempfile()?);
            let original = None;
            files.insert(name.to_owned(), Arc::new(Content { original, copy }));
        }
        let content = files.get(name).ok_or(io::ErrorKind::NotFound)?.clone();
        let original = (content.original.as_ref()).map(|(name, _)| self.base.open(name, false));
        Ok(Box::new(OverlayFile {
            original: original.transpose()?,
            content,
        }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let content = self.take(from)?;
        self.files.lock().insert(to.to_owned(), content);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.take(name).map(drop)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    /// A full base disk is no reason not to read it.
    fn available(&self) -> io::Result<u64> {
        Ok(1 << 60)
    }

    fn locate(&self, name: &str) -> String {
        self.base.locate(name)
    }
}

struct OverlayFile {
    content: Arc<Content>,
    original: Option<Box<dyn DiskFile>>,
}

impl OverlayFile {
    fn writable(&self) -> io::Result<&File> {
        if let Some(copy) = self.content.copy.get() {
            return Ok(copy);
        }
        let (copy, size, mut piece) = (tempfile::tempfile()?, self.content.size()?, Vec::new());
        for offset in (0..size).step_by(COPY_BYTES as usize) {
            piece.resize(COPY_BYTES.min(size - offset) as usize, 0);
            self.read_at(&mut piece, offset)?;
            DiskFile::write_at(&copy, &piece, offset)?;
        }
        Ok(self.content.copy.get_or_init(|| copy))
    }
}

impl DiskFile for OverlayFile {
    fn size(&self) -> io::Result<u64> {
        self.content.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match (self.content.copy.get(), &self.original) {
            (Some(copy), _) => DiskFile::read_at(copy, buffer, offset),
            (None, Some(original)) => original.read_at(buffer, offset),
            (None, None) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        DiskFile::write_at(self.writable()?, bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.writable()?.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
