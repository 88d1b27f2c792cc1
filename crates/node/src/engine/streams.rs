//! All streams, by id and by name.
//!
//! Invariant: while a checkpoint is gathered, a stream is saved before it first changes.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use buslane_store::codec::{Decoder, Malformed};
use buslane_store::{Notes, Snapshot};
use buslane_wire::jetstream::{ApiError, ErrorCode};
use foldhash::HashMap;

use super::journal::{self, Note};
use super::stream::Stream;
use super::timeline::Timeline;
use crate::routing::StreamId;

#[derive(Default)]
pub(super) struct Streams {
    by_id: HashMap<StreamId, Box<Stream>>,
    by_name: BTreeMap<Arc<str>, StreamId>,
    /// The stream that was last found by name, since acknowledgements come in runs.
    recent: Option<(Arc<str>, StreamId)>,
    /// What replayed notes say of the clock, until the engine takes it.
    pub(super) timeline: Timeline,
    /// Counts the checkpoints that have begun.
    round: u32,
    /// The notes so far for the current one, and the name up to which every stream is in them.
    saving: Option<(Snapshot, Arc<str>)>,
}

/// Gives the store the notes of a checkpoint.
pub(super) struct Saver<'a> {
    pub(super) streams: &'a mut Streams,
    pub(super) timeline: &'a Timeline,
}

impl Notes for Saver<'_> {
    fn begin(&mut self) {
        let mut notes = Snapshot::default();
        self.timeline.write_notes(notes.bytes());
        self.streams.round = self.streams.round.wrapping_add(1);
        self.streams.saving = Some((notes, "".into()));
    }

    fn save_some(&mut self, count: usize) -> Option<Snapshot> {
        let streams = &mut *self.streams;
        let (notes, last) = streams.saving.as_mut()?;
        let after = (Bound::Excluded(Arc::clone(last)), Bound::Unbounded);
        let mut left = streams.by_name.range::<Arc<str>, _>(after);
        for (name, id) in left.by_ref().take(count) {
            if let Some(stream) = streams.by_id.get_mut(id) {
                stream.save_once(streams.round, notes);
            }
            *last = Arc::clone(name);
        }
        let whole = streams.saving.take_if(|_| left.next().is_none());
        whole.map(|(notes, _)| notes)
    }
}

impl Streams {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    #[inline]
    pub(super) fn get(&mut self, id: StreamId) -> Option<&mut Stream> {
        let stream = self.by_id.get_mut(&id)?;
        if let Some((notes, _)) = &mut self.saving {
            stream.save_once(self.round, notes);
        }
        Some(stream)
    }

    #[inline]
    pub(super) fn named(&mut self, name: &str) -> Option<&mut Stream> {
        if (self.recent.as_ref()).is_none_or(|(recent, _)| **recent != *name) {
            let (name, id) = self.by_name.get_key_value(name)?;
            self.recent = Some((Arc::clone(name), *id));
        }
        self.get(self.recent.as_ref()?.1)
    }

    pub(super) fn require(&mut self, name: &str) -> Result<&mut Stream, ApiError> {
        (self.named(name)).ok_or_else(|| ErrorCode::STREAM_NOT_FOUND.into())
    }

    /// In order.
    pub(super) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_name.keys()
    }

    /// The first name from `start` on.
    pub(super) fn first_name(&self, start: Bound<&str>) -> Option<&Arc<str>> {
        let mut names = self.by_name.range::<str, _>((start, Bound::Unbounded));
        names.next().map(|(name, _)| name)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stream> {
        self.by_id.values().map(Box::as_ref)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.by_id.values_mut().map(|stream| {
            if let Some((notes, _)) = &mut self.saving {
                stream.save_once(self.round, notes);
            }
            &mut **stream
        })
    }

    pub(super) fn insert(&mut self, mut stream: Stream) {
        stream.saved_in = self.round;
        self.by_name.insert(Arc::clone(&stream.name), stream.id);
        self.by_id.insert(stream.id, Box::new(stream));
    }

    pub(super) fn take(&mut self, id: StreamId) -> Option<Box<Stream>> {
        self.get(id)?;
        let stream = self.by_id.remove(&id)?;
        self.by_name.remove(&stream.name);
        self.recent = None;
        Some(stream)
    }

    /// The notes that bring every stream back.
    pub(super) fn write_notes(&self, out: &mut Snapshot) {
        self.timeline.write_notes(out.bytes());
        let streams = self.by_name.values().filter_map(|id| self.by_id.get(id));
        streams.for_each(|stream| stream.write_notes(out));
    }

    pub(super) fn replay(&mut self, notes: &[u8]) -> Result<(), Malformed> {
        let mut input = Decoder::new(notes);
        while !input.is_empty() {
            let (id, note) = Note::decode(&mut input)?;
            self.replay_one(id, note)?;
        }
        Ok(())
    }

    /// Replays the notes that make sense although earlier ones may be lost. Returns whether all do.
    pub(super) fn replay_for_repair(&mut self, notes: &[u8]) -> bool {
        let (mut input, mut is_whole) = (Decoder::new(notes), true);
        while let Ok((id, note)) = Note::decode(&mut input) {
            is_whole &= self.replay_one(id, note).is_ok();
        }
        is_whole
    }

    fn replay_one(&mut self, id: StreamId, note: Note<'_>) -> Result<(), Malformed> {
        match (self.get(id), note) {
            (None, Note::Stream { created, config }) if id == journal::CLOCK => {
                (self.timeline).replay(created, journal::decode_clock_offset(config)?);
            }
            (None, Note::StreamGone) if id == journal::CLOCK => {}
            (Some(_), Note::StreamGone) => drop(self.take(id)),
            (Some(stream), note) => stream.replay(note)?,
            (None, Note::Stream { created, config }) => {
                let stream = Stream::restore(id, created, journal::from_json(config)?);
                // Only a repair meets a name that is still in use: its deletion was lost.
                if let Some(earlier) = self.by_name.get(&stream.name).copied() {
                    self.take(earlier);
                }
                self.insert(stream);
            }
            (None, _) => return Err(Malformed),
        }
        Ok(())
    }
}
