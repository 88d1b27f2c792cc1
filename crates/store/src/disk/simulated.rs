//! A disk in memory that fails in every way that POSIX allows, reproducibly from a seed.
//!
//! At a power loss each unsynced sector, each file's size and each unsynced change of name is kept
//! or lost on its own. A failed sync forgets that its sectors were dirty, as Linux does: they still
//! read back, and no later sync saves them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Disk, DiskFile};

/// Far smaller than a real sector, so that small commits tear too.
const SECTOR: usize = 64;

/// What happens to the operation that a fault is set for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is done in part or not at all, and every later one fails until a restart.
    Crash,
    /// It alone fails.
    Error,
}

/// A simulated directory. Clones are the same disk.
#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Clone)]
struct State {
    random: fastrand::Rng,
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
    /// The fault, and how many changing operations succeed before it.
    fault: Option<(Fault, u64)>,
    /// How many reads, opens and listings succeed, and how many fail after those.
    read_faults: (u64, u64),
    failed_reads: u64,
    is_out_of_descriptors: bool,
    has_crashed: bool,
    capacity: u64,
    ignores_syncs: bool,
    cold_reads: u64,
}

#[derive(Clone, Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
    /// The sectors that a read would have to wait for.
    evicted: BTreeSet<usize>,
}

#[derive(Clone)]
struct NameChange {
    file: usize,
    removed: Option<String>,
    added: Option<String>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        if let Some(name) = &self.removed
            && names.get(name) == Some(&self.file)
        {
            names.remove(name);
        }
        if let Some(name) = &self.added {
            names.retain(|_, file| *file != self.file);
            names.insert(name.clone(), self.file);
        }
    }
}

fn sectors(offset: usize, length: usize) -> Range<usize> {
    offset / SECTOR..(offset + length).div_ceil(SECTOR)
}

impl Contents {
    /// Returns whether any of it was evicted.
    fn bring_in(&mut self, offset: usize, length: usize) -> bool {
        let before = self.evicted.len();
        if before > 0 {
            sectors(offset, length).for_each(|sector| _ = self.evicted.remove(&sector));
        }
        self.evicted.len() < before
    }

    /// Makes the chosen dirty sectors durable, and forgets the others.
    fn save(&mut self, size: usize, mut is_chosen: impl FnMut() -> bool) {
        self.durable.resize(size, 0);
        for sector in std::mem::take(&mut self.dirty) {
            let end = ((sector + 1) * SECTOR).min(size).min(self.visible.len());
            let range = (sector * SECTOR).min(end)..end;
            if is_chosen() {
                self.durable[range.clone()].copy_from_slice(&self.visible[range]);
            }
        }
    }
}

impl State {
    /// Counts one changing operation, and says whether it fails.
    fn step(&mut self) -> io::Result<()> {
        match &mut self.fault {
            _ if self.has_crashed => {}
            None => return Ok(()),
            Some((_, left @ 1..)) => {
                *left -= 1;
                return Ok(());
            }
            Some((fault, _)) => {
                self.has_crashed = *fault == Fault::Crash;
                self.fault = None;
            }
        }
        Err(io::Error::other("simulated failure"))
    }

    /// Counts one operation that changes nothing, and says whether it fails.
    fn read_step(&mut self, needs_descriptor: bool) -> io::Result<()> {
        let cause = match &mut self.read_faults {
            _ if needs_descriptor && self.is_out_of_descriptors => "simulated lack of descriptors",
            (_, 0) => return Ok(()),
            (0, failures) => {
                *failures -= 1;
                "simulated read failure"
            }
            (successes, _) => {
                *successes -= 1;
                return Ok(());
            }
        };
        self.failed_reads += 1;
        Err(io::Error::other(cause))
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        let file = self.names.get(name).copied();
        file.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn rename(&mut self, file: usize, removed: Option<&str>, added: Option<&str>) {
        let change = NameChange {
            file,
            removed: removed.map(str::to_owned),
            added: added.map(str::to_owned),
        };
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }

    fn used(&self) -> u64 {
        let size = |file: &usize| self.files[*file].visible.len() as u64;
        self.names.values().map(size).sum()
    }
}

impl SimulatedDisk {
    /// An empty disk of unlimited size.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            files: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            fault: None,
            read_faults: (0, 0),
            failed_reads: 0,
            is_out_of_descriptors: false,
            has_crashed: false,
            capacity: u64::MAX,
            ignores_syncs: false,
            cold_reads: 0,
        })))
    }

    /// Lets this many writes, syncs and changes of name succeed, and fails the next.
    pub fn fail_after(&self, operations: u64, fault: Fault) {
        self.0.lock().fault = Some((fault, operations));
    }

    /// Lets `after` reads, opens and listings succeed, and fails the next `count`.
    pub fn fail_reads(&self, after: u64, count: u64) {
        self.0.lock().read_faults = (after, count);
    }

    /// While this is set, no file can be opened, created or listed. Open files go on working.
    pub fn set_out_of_descriptors(&self, is_out: bool) {
        self.0.lock().is_out_of_descriptors = is_out;
    }

    /// How many operations have failed through the two calls above.
    pub fn failed_reads(&self) -> u64 {
        self.0.lock().failed_reads
    }

    /// Drops every file from the page cache.
    pub fn evict(&self) {
        for file in &mut self.0.lock().files {
            file.evicted = sectors(0, file.visible.len()).collect();
        }
    }

    /// How many reads have waited for what was evicted and not prefetched.
    pub fn cold_reads(&self) -> u64 {
        self.0.lock().cold_reads
    }

    /// The process starts again on a machine that kept running: unsynced changes stay visible.
    pub fn restart(&self) {
        let mut state = self.0.lock();
        (state.fault, state.has_crashed) = (None, false);
        (state.read_faults, state.is_out_of_descriptors) = ((0, 0), false);
    }

    /// The machine loses power and starts again.
    pub fn lose_power(&self) {
        self.restart();
        let state = &mut *self.0.lock();
        // Sometimes nothing survives, sometimes everything, mostly some.
        let odds = state.random.u8(..=4);
        let mut survives = || state.random.u8(..4) < odds;
        for change in state.unsynced_names.drain(..) {
            if survives() {
                change.apply(&mut state.durable_names);
            }
        }
        state.names.clone_from(&state.durable_names);
        for file in &mut state.files {
            let size = if survives() {
                file.visible.len()
            } else {
                file.durable.len()
            };
            file.save(size, &mut survives);
            file.visible.clone_from(&file.durable);
        }
    }

    /// Another disk in the same state.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    /// Makes every later sync of a file report success and do nothing.
    pub fn ignore_syncs(&self) {
        self.0.lock().ignores_syncs = true;
    }

    /// Sets how many bytes all files together may hold.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity = bytes;
    }

    /// How many bytes all files together hold.
    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    /// The name of every file that holds these bytes, with their first offset in it.
    pub fn search(&self, bytes: &[u8]) -> Vec<(String, usize)> {
        let state = self.0.lock();
        let locate = |(name, file): (&String, &usize)| {
            let offset = memchr::memmem::find(&state.files[*file].visible, bytes)?;
            Some((name.clone(), offset))
        };
        state.names.iter().filter_map(locate).collect()
    }

    /// Flips one bit of a file.
    ///
    /// # Panics
    /// If the file does not reach that far.
    pub fn flip_bit(&self, name: &str, offset: usize) {
        let state = &mut *self.0.lock();
        let file = &mut state.files[state.names[name]];
        file.visible[offset] ^= 1;
        if let Some(byte) = file.durable.get_mut(offset) {
            *byte ^= 1;
        }
    }
}

impl Disk for SimulatedDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut state = self.0.lock();
        state.read_step(true)?;
        let size = |file: usize| state.files[file].visible.len() as u64;
        let names = state.names.iter();
        Ok(names
            .map(|(name, file)| (name.clone(), size(*file)))
            .collect())
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.0.lock();
        state.read_step(true)?;
        if create {
            state.step()?;
            if let Ok(file) = state.find(name) {
                state.files[file].visible.clear();
            } else {
                state.files.push(Contents::default());
                let file = state.files.len() - 1;
                state.rename(file, None, Some(name));
            }
        }
        let (disk, file) = (self.clone(), state.find(name)?);
        Ok(Box::new(SimulatedFile { disk, file }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.step()?;
        let file = state.find(from)?;
        state.rename(file, Some(from), Some(to));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        let file = state.find(name)?;
        state.step()?;
        state.rename(file, Some(name), None);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.0.lock();
        state.step()?;
        state.durable_names.clone_from(&state.names);
        state.unsynced_names.clear();
        Ok(())
    }

    fn available(&self) -> io::Result<u64> {
        let state = self.0.lock();
        Ok(state.capacity.saturating_sub(state.used()))
    }

    fn locate(&self, name: &str) -> String {
        format!("simulated/{name}")
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    file: usize,
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().files[self.file].visible.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        state.read_step(false)?;
        state.cold_reads +=
            u64::from(state.files[self.file].bring_in(offset as usize, buffer.len()));
        let range = offset as usize..offset as usize + buffer.len();
        let bytes = state.files[self.file].visible.get(range);
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
        let state = self.disk.0.lock();
        let wanted = sectors(offset as usize, buffer.len());
        if state.files[self.file]
            .evicted
            .range(wanted)
            .next()
            .is_some()
        {
            return Ok(false);
        }
        drop(state);
        self.read_at(buffer, offset).map(|()| true)
    }

    fn prefetch(&self, offset: u64, length: u64) {
        self.disk.0.lock().files[self.file].bring_in(offset as usize, length as usize);
    }

    fn write_at(&self, mut bytes: &[u8], offset: u64) -> io::Result<()> {
        let state = &mut *self.disk.0.lock();
        let (start, had_crashed) = (offset as usize, state.has_crashed);
        let growth = (start + bytes.len()).saturating_sub(state.files[self.file].visible.len());
        if growth > 0 && state.used() + growth as u64 > state.capacity {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let outcome = state.step();
        if outcome.is_err() {
            bytes = &bytes[..state.random.usize(..=bytes.len())];
        }
        if !had_crashed && !bytes.is_empty() {
            let (file, end) = (&mut state.files[self.file], start + bytes.len());
            file.visible.resize(end.max(file.visible.len()), 0);
            file.visible[start..end].copy_from_slice(bytes);
            file.dirty.extend(sectors(start, bytes.len()));
            file.bring_in(start, bytes.len());
        }
        outcome
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        state.step()?;
        state.files[self.file].visible.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.0.lock();
        let outcome = state.step();
        let file = &mut state.files[self.file];
        if state.ignores_syncs {
            return outcome;
        } else if outcome.is_ok() {
            file.save(file.visible.len(), || true);
        } else if !state.has_crashed {
            file.save(file.durable.len(), || state.random.bool());
        }
        outcome
    }
}
