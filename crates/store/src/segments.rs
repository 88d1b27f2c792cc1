//! The segment files: how much of each is live, and how an entry in one is found and read.
//!
//! Open files and index pages are held in caches of fixed size, so memory does not follow the
//! amount stored. An index file that is missing or damaged is rebuilt from its segment.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use lru::LruCache;

use crate::disk::{Directory, File};
use crate::error::{Error, Result};
use crate::format::Kind;
use crate::format::index::{self, MemoryIndex, PageDirectory, Slot};
use crate::format::record::{self, Record};
use crate::format::segment::{HEADER, Header};
use crate::prefetch::Reader;
use crate::windows::{Access, Source, Windows, block_around};
use crate::{Entry, LaneId, Work};

/// Each takes up to two file descriptors.
const OPEN_SEGMENTS: NonZeroUsize = NonZeroUsize::new(96).unwrap();
/// About 10 MiB.
const CACHED_PAGES: NonZeroUsize = NonZeroUsize::new(2048).unwrap();

#[derive(Default)]
pub(crate) struct Segment {
    /// The file's size. For the segment being written, the part that is committed.
    pub(crate) size: u64,
    pub(crate) live_bytes: u64,
    /// Present until the index file is written.
    pub(crate) index: Option<Arc<MemoryIndex>>,
    /// It had no index file when the store was opened, and no job has tried to make one.
    pub(crate) lacks_index: bool,
}

struct OpenSegment {
    file: Arc<File>,
    header: Header,
    index: Option<(Arc<File>, PageDirectory)>,
}

#[derive(Default)]
struct Page {
    segment: u64,
    slots: Arc<[Slot]>,
}

impl Page {
    /// Finds a slot that follows the page's first, or precedes its last, without a gap.
    #[inline]
    fn find(&self, segment: u64, place: (LaneId, u64)) -> Option<usize> {
        let (first, last) = self
            .slots
            .first()
            .zip(self.slots.last())
            .filter(|_| self.segment == segment)?;
        let index = match first.lane == place.0 {
            true => place.1.checked_sub(first.sequence)? as usize,
            false => {
                (self.slots.len() - 1).checked_sub(last.sequence.checked_sub(place.1)? as usize)?
            }
        };
        (self.slots.get(index)?.place() == place).then_some(index)
    }
}

pub(crate) struct Segments {
    directory: Directory,
    pub(crate) table: HashMap<u64, Segment>,
    /// Bytes written or freed since maintenance last looked.
    pub(crate) churn: u64,
    pub(crate) work: Work,
    open: LruCache<u64, OpenSegment>,
    pages: LruCache<(u64, usize), Arc<[Slot]>>,
    /// The page that was used last. A reader asks for each of its slots in turn, and more than once.
    recent: Page,
    windows: Windows,
    pub(crate) reader: Reader,
}

impl Segments {
    pub(crate) fn new(directory: Directory) -> Self {
        Self {
            directory,
            table: HashMap::default(),
            churn: 0,
            work: Work::default(),
            open: LruCache::new(OPEN_SEGMENTS),
            pages: LruCache::new(CACHED_PAGES),
            recent: Page::default(),
            windows: Windows::default(),
            reader: Reader::default(),
        }
    }

    #[inline]
    pub(crate) fn entry(&mut self, id: u64) -> &mut Segment {
        self.table.entry(id).or_default()
    }

    #[inline]
    pub(crate) fn gain(&mut self, id: u64, bytes: u64) {
        self.entry(id).live_bytes += bytes;
    }

    #[inline]
    pub(crate) fn lose(&mut self, id: u64, bytes: u64) {
        self.entry(id).live_bytes -= bytes;
        self.churn += bytes;
    }

    /// Makes the next step of maintenance look for work, however little has changed.
    pub(crate) fn request_maintenance(&mut self) {
        self.churn = u64::MAX / 2;
    }

    /// The index of the segment that is being written.
    #[inline]
    pub(crate) fn growing_index(&mut self, id: u64) -> &mut MemoryIndex {
        Arc::make_mut(self.entry(id).index.get_or_insert_default())
    }

    /// Drops and closes a segment whose files are about to be removed.
    pub(crate) fn forget(&mut self, id: u64) {
        self.table.remove(&id);
        self.open.pop(&id);
    }

    /// The segment's index file has been written, and serves from now on.
    pub(crate) fn index_written(&mut self, id: u64) {
        self.entry(id).index = None;
        self.open.pop(&id);
    }

    pub(crate) fn header(&mut self, id: u64) -> Result<Header> {
        Ok(open(&mut self.open, &self.directory, id)?.header)
    }

    /// Slots in order, of which the first is that of this live entry. Later ones may belong to
    /// other lanes.
    #[inline]
    pub(crate) fn run(&mut self, id: u64, lane: LaneId, sequence: u64) -> Result<&[Slot]> {
        let place = (lane, sequence);
        if let Some(index) = self.recent.find(id, place) {
            return Ok(&self.recent.slots[index..]);
        }
        let mut has_page = false;
        if self.entry(id).index.is_none() {
            has_page = self.load_page(id, place)?;
            if !has_page {
                self.rebuild_index(id)?;
            }
        }
        let slots = match has_page.then_some(&self.recent.slots) {
            Some(slots) => &slots[slots.partition_point(|slot| slot.place() < place)..],
            None => (self.table.get(&id).and_then(|found| found.index.as_ref()))
                .map_or(&[][..], |index| index.run(lane, sequence)),
        };
        if slots.first().map(Slot::place) != Some(place) {
            let detail = format!("entry {sequence} of lane {lane} is missing from it");
            return Err(self.directory.damaged(&Kind::Segment.name(id), detail));
        }
        Ok(slots)
    }

    /// Makes the page for this place the recent one. False means that the index is missing, damaged
    /// or unreadable. A lack of descriptors is an error instead: the index is not at fault.
    fn load_page(&mut self, id: u64, place: (LaneId, u64)) -> Result<bool> {
        let segment = open(&mut self.open, &self.directory, id)?;
        let salt = segment.header.salt;
        if segment.index.is_none() {
            let file = match self.directory.open(&Kind::Index.name(id)) {
                Err(error) if error.is_not_found() => return Ok(false),
                outcome => outcome?,
            };
            segment.index = read_page_directory(&file, salt).map(|pages| (Arc::new(file), pages));
        }
        let page =
            (segment.index.as_ref()).and_then(|(file, pages)| Some((file, pages.page_for(place)?)));
        let Some((file, (offset, length))) = page else {
            return Ok(false);
        };
        let slots = match self.pages.get(&(id, offset)) {
            Some(slots) => Arc::clone(slots),
            None => {
                let mut bytes = Vec::new();
                let slots = match self.reader.read(file, &mut bytes, offset..offset + length) {
                    Err(Error::NotCached) => return Err(Error::NotCached),
                    read => read
                        .ok()
                        .and_then(|()| index::decode_page(&bytes, salt, offset).ok()),
                };
                let Some(slots) = slots.map(Arc::<[Slot]>::from) else {
                    return Ok(false);
                };
                self.pages.put((id, offset), Arc::clone(&slots));
                slots
            }
        };
        self.recent = Page { segment: id, slots };
        Ok(true)
    }

    /// Marks stretches of a segment to be prefetched.
    pub(crate) fn want(&mut self, id: u64, ranges: Vec<Range<usize>>) -> Result<()> {
        let limit = self.entry(id).size as usize;
        let segment = open(&mut self.open, &self.directory, id)?;
        for range in ranges.into_iter().filter(|range| range.end <= limit) {
            self.reader.want(&segment.file, block_around(range, limit));
        }
        Ok(())
    }

    #[cold]
    fn rebuild_index(&mut self, id: u64) -> Result<()> {
        let segment = open(&mut self.open, &self.directory, id)?;
        let index = scan_for_index(&segment.file, segment.header)?;
        let segment = self.entry(id);
        (segment.index, segment.lacks_index) = (Some(Arc::new(index)), false);
        self.request_maintenance();
        Ok(())
    }

    /// Reads and checks a committed entry.
    #[inline]
    pub(crate) fn read(&mut self, id: u64, slot: &Slot, access: Access) -> Result<Entry<'_>> {
        let limit = self.entry(id).size as usize;
        let segment = open(&mut self.open, &self.directory, id)?;
        let range = slot.offset as usize..slot.offset as usize + slot.length as usize;
        let source = Source {
            reader: &mut self.reader,
            file: &segment.file,
            segment: id,
        };
        let bytes = match range.end <= limit {
            true => self.windows.read(source, range, limit, access)?,
            false => &[],
        };
        verify(bytes, &segment.header, slot, &self.directory)
    }
}

/// A damaged entry is missed only if someone asks for it.
pub(crate) fn scan_for_index(file: &File, header: Header) -> Result<MemoryIndex> {
    let mut index = MemoryIndex::default();
    for record in record::intact_records(&file.read_all()?, header) {
        if let Record::Entry(_, slot, _) = record {
            index.push(slot);
        }
    }
    index.sort();
    Ok(index)
}

fn read_page_directory(file: &File, salt: u64) -> Option<PageDirectory> {
    let mut bytes = Vec::new();
    file.read(&mut bytes, 0, index::COUNT).ok()?;
    let length = PageDirectory::length(&bytes, salt).ok()?;
    file.read(&mut bytes, 0, length).ok()?;
    PageDirectory::decode(&bytes, salt).ok()
}

/// Checks that these bytes are the entry that the slot describes.
#[inline]
pub(crate) fn verify<'a>(
    bytes: &'a [u8],
    header: &Header,
    slot: &Slot,
    directory: &Directory,
) -> Result<Entry<'a>> {
    let entry = match record::decode(bytes, header, slot.offset as usize) {
        Ok((Record::Entry(_, found, data), _)) if found == *slot => data.verify(slot).ok(),
        _ => None,
    };
    entry.ok_or_else(|| Error::DamagedEntry {
        lane: slot.lane,
        sequence: slot.sequence,
        file: directory.locate(&Kind::Segment.name(header.id)),
    })
}

#[inline]
fn open<'a>(
    cache: &'a mut LruCache<u64, OpenSegment>,
    directory: &Directory,
    id: u64,
) -> Result<&'a mut OpenSegment> {
    cache.try_get_or_insert_mut(id, || {
        let name = Kind::Segment.name(id);
        let (file, mut bytes) = (directory.open(&name)?, Vec::new());
        file.read(&mut bytes, 0, HEADER)?;
        match Header::decode(&bytes) {
            Ok(header) if header.id == id => Ok(OpenSegment {
                file: Arc::new(file),
                header,
                index: None,
            }),
            _ => Err(directory.damaged(&name, "its header cannot be read")),
        }
    })
}
