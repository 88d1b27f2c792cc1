//! The messages that a consumer has yet to deliver for the first time.

use std::collections::VecDeque;

use buslane_store::{LaneId, Store};
use buslane_wire::jetstream::{ConsumerConfig, DeliverPolicy};

use super::config::patterns;
use crate::engine::context::{Context, StoreResult};
use crate::engine::filter::Filter;

pub(super) struct Backlog {
    pub(super) filter: Filter,
    /// Up to this sequence only the last message of each subject is delivered.
    selection_end: u64,
    /// Those messages, in order. They are looked up when first needed.
    selection: Option<VecDeque<u64>>,
    /// The size of the backlog. It is counted when first needed, and from then on kept exact.
    count: Option<u64>,
}

impl Backlog {
    pub(super) fn new(config: &ConsumerConfig, selection_end: u64) -> Self {
        Self {
            filter: Filter::new(patterns(config)),
            selection_end,
            selection: None,
            count: None,
        }
    }

    pub(super) fn selection_end(&self) -> u64 {
        self.selection_end
    }

    pub(super) fn resident_bytes(&self) -> u64 {
        let selected = self.selection.as_ref().map_or(0, VecDeque::capacity);
        (selected * size_of::<u64>()) as u64
    }

    /// Applies the deliver policy, and returns the cursor of a new consumer.
    pub(super) fn find_start(
        &mut self,
        config: &ConsumerConfig,
        keeps_one_per_subject: bool,
        lane: LaneId,
        context: &mut Context,
    ) -> StoreResult<u64> {
        let store = &mut context.store;
        let last = store.lane(lane).last_sequence();
        let first = store.lane(lane).next(0).unwrap_or(last + 1);
        let start = match config.deliver_policy {
            DeliverPolicy::All => first,
            DeliverPolicy::New => last + 1,
            DeliverPolicy::ByStartSequence => config.opt_start_seq,
            DeliverPolicy::Last if patterns(config).is_empty() => last,
            DeliverPolicy::Last => {
                let found = self.filter.search(|keys| store.find_last(lane, last, keys));
                found?.unwrap_or(first)
            }
            DeliverPolicy::ByStartTime => {
                let time = (context.output.timeline)
                    .search_time(config.opt_start_time.unwrap_or_default());
                let start = store.find_time(lane, time)?.unwrap_or(last + 1);
                let oldest = self.filter.search(|keys| store.find_next(lane, 0, keys))?;
                (oldest.filter(|oldest| *oldest < last)).map_or(start, |oldest| start.max(oldest))
            }
            DeliverPolicy::LastPerSubject if keeps_one_per_subject => first,
            DeliverPolicy::LastPerSubject => {
                self.selection_end = last;
                let selection = self.select(0, lane, store)?;
                selection.front().copied().unwrap_or(last)
            }
        };
        Ok(start.max(first))
    }

    /// What is left of the selection. It may name messages that have been removed.
    fn select(
        &mut self,
        cursor: u64,
        lane: LaneId,
        store: &mut Store,
    ) -> StoreResult<&VecDeque<u64>> {
        let end = self.selection_end;
        if self.selection.is_none() && cursor <= end {
            let found = (self.filter).search(|keys| store.find_last_of_each(lane, end, keys))?;
            self.selection = Some(found.into());
        }
        let selection = self.selection.get_or_insert_default();
        let is_stale = |next: &u64| *next < cursor || !store.lane(lane).contains(*next);
        while selection.front().is_some_and(is_stale) {
            selection.pop_front();
        }
        if selection.is_empty() {
            selection.shrink_to_fit();
        }
        Ok(selection)
    }

    /// The next message, if there is one.
    #[inline]
    pub(super) fn next(
        &mut self,
        mut cursor: u64,
        lane: LaneId,
        store: &mut Store,
    ) -> StoreResult<Option<u64>> {
        if self.count == Some(0) {
            return Ok(None);
        }
        if cursor <= self.selection_end {
            if let Some(next) = self.select(cursor, lane, store)?.front() {
                return Ok(Some(*next));
            }
            cursor = self.selection_end + 1;
        }
        (self.filter).search(|keys| store.find_next(lane, cursor, keys))
    }

    #[inline]
    pub(super) fn count(
        &mut self,
        cursor: u64,
        lane: LaneId,
        store: &mut Store,
    ) -> StoreResult<u64> {
        if let Some(count) = self.count {
            return Ok(count);
        }
        let from = cursor.max(self.selection_end + 1);
        let later = self.filter.count(lane, from, store)?;
        let selection = self.select(cursor, lane, store)?.iter();
        let selected = selection.filter(|one| store.lane(lane).contains(**one));
        let count = later + selected.count() as u64;
        Ok(*self.count.insert(count))
    }

    /// Whether a live message that matches the filter belongs to the backlog.
    #[inline]
    pub(super) fn includes(&self, cursor: u64, sequence: u64) -> bool {
        let is_selected = |all: &VecDeque<u64>| all.binary_search(&sequence).is_ok();
        sequence >= cursor
            && (sequence > self.selection_end || self.selection.as_ref().is_none_or(is_selected))
    }

    #[inline]
    pub(super) fn grow(&mut self) {
        self.count = self.count.map(|count| count + 1);
    }

    #[inline]
    pub(super) fn shrink(&mut self, by: u64) {
        self.count = self.count.map(|count| count.saturating_sub(by));
    }

    pub(super) fn recount(&mut self) {
        self.count = None;
    }
}
