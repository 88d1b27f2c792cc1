//! Counting a filter's entries from a sequence on.
//!
//! A key knows its own count unless it has many entries and the sequence lies among them. Only
//! such keys need more work, and they are counted in the cheapest of three ways.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use super::{KeyFilter, widen};
use crate::error::Result;
use crate::format::index::Slot;
use crate::lane::keys::Entries;
use crate::lane::{Lane, LaneId};
use crate::segments::Segments;
use crate::store::Store;

/// How many of these entries lie at or after `from`, if that is known without a scan.
fn known_count(entries: &Entries, from: u64) -> Option<u64> {
    match entries {
        Entries::Few(all) => Some((all.len() - all.partition_point(|one| *one < from)) as u64),
        Entries::Many { count, first, .. } if from <= *first => Some(*count),
        Entries::Many { last, .. } => (from > *last).then_some(0),
    }
}

fn count_slots(
    lane: &Lane,
    segments: &mut Segments,
    range: Range<u64>,
    mut accepts: impl FnMut(&Slot) -> bool,
) -> Result<u64> {
    let mut count = 0;
    lane.scan(segments, range.start, |slot| {
        if slot.sequence >= range.end {
            return Break(());
        }
        count += u64::from(accepts(slot));
        Continue(())
    })?;
    Ok(count)
}

impl Store {
    /// How many matching entries lie at or after `from`.
    pub fn count(&mut self, id: LaneId, from: u64, filter: KeyFilter<'_>) -> Result<u64> {
        if let KeyFilter::All = filter {
            return Ok(self.lanes.get(id).live.count_from(from));
        }
        self.prepare_keys(id, filter);
        let (lane, segments) = (self.lanes.get(id), &mut self.segments);
        let scan_cost = (lane.last_sequence() + 1).saturating_sub(from);
        let from = widen(lane, from);

        let (mut known, mut uncertain, mut uncertain_total) = (0, Vec::new(), 0);
        let (mut behind, mut ahead) = (from..from, from..from);
        let is_complete =
            filter.each_key(lane, scan_cost, &mut segments.work, |number, key| {
                match (known_count(&key.entries, from), &key.entries) {
                    (None, Entries::Many { count, first, last }) => {
                        uncertain.push(number);
                        uncertain_total += count;
                        (behind.start, ahead.end) =
                            (behind.start.min(*first), ahead.end.max(last + 1));
                    }
                    (count, _) => known += count.unwrap_or(0),
                }
            });
        if !is_complete {
            return count_slots(lane, segments, from..u64::MAX, filter.on_slots(lane));
        } else if uncertain.is_empty() {
            return Ok(known);
        }

        uncertain.sort_unstable();
        let is_uncertain = |number: u32| uncertain.binary_search(&number).is_ok();
        let (behind_cost, ahead_cost) = (from - behind.start, ahead.end - from);
        // What is left after subtracting every other key's count needs no scan at all.
        if ((lane.key_count() + lane.live.earlier_runs()) as u64) < behind_cost.min(ahead_cost) {
            segments.work.keys += lane.key_count() as u64;
            let others = (lane.keys.iter()).filter(|(number, _)| !is_uncertain(*number));
            let others: Option<u64> = others.map(|(_, key)| known_count(&key.entries, from)).sum();
            if let Some(others) = others {
                return Ok(known + lane.live.count_from(from) - others);
            }
        }
        let accepts = |slot: &Slot| is_uncertain(slot.key);
        Ok(match behind_cost < ahead_cost {
            true => known + uncertain_total - count_slots(lane, segments, behind, accepts)?,
            false => known + count_slots(lane, segments, ahead, accepts)?,
        })
    }
}
