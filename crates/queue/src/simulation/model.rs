//! What the queue has promised about each message in one group. Times are milliseconds since 1970.
//!
//! A call that failed may or may not have taken effect. The message is then *uncertain*: the model
//! still knows what must never happen to it, but no longer what must happen next. Its next delivery
//! makes it certain again.

use std::collections::BTreeMap;

use super::{Checked, ensure};
use crate::topics::TRANSIT_MS;
use crate::{GroupInfo, Offset};

pub(super) const LEASE_MS: u64 = 3000;
pub(super) const MAX_DELIVERIES: u64 = 3;
/// Times are rounded up to the next millisecond on their way to the bus.
const ROUNDING_MS: u64 = 2;

/// What a worker does with a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Ack,
    Nack { delay_ms: u64 },
    Release { delay_ms: u64 },
    Extend,
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Done,
    /// 410: the token no longer holds its message.
    LeaseOver,
    Failed,
}

/// A delivery, as its worker sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    pub(super) message: u64,
    /// Differs for every delivery. An extended token keeps it.
    pub(super) delivery: u64,
    pub(super) offset: Offset,
    pub(super) count: u64,
    pub(super) expires_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Published with a delay, and not seen since.
    Delayed,
    Waiting,
    Held {
        delivery: u64,
    },
    Acked {
        delivery: u64,
    },
    DeadLettered,
}

#[derive(Clone, Debug)]
struct Item {
    phase: Phase,
    is_certain: bool,
    /// Whether its publish was acknowledged, or it has been seen.
    is_stored: bool,
    may_be_acked: bool,
    /// Whether a copy with a new offset may arrive.
    may_be_redriven: bool,
    /// Whether, after its lease ran out, a consume may have taken it as surplus and given it back.
    may_be_given_back: bool,
    /// Of the copy that was delivered last.
    offset: Option<Offset>,
    /// Whether that copy is settled, and so must never be delivered again.
    is_settled: bool,
    /// The end of its delay or its lease.
    not_before: u64,
    next_count: u64,
}

impl Item {
    fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Acked { .. } | Phase::DeadLettered)
    }
}

#[derive(Default)]
pub(super) struct GroupModel {
    items: BTreeMap<u64, Item>,
    /// By how much the group's counts may be off, through leftovers of calls that were cut short or
    /// that followed an ack on another instance.
    count_slack: u64,
}

impl GroupModel {
    /// Also for a repeat under the same dedup id, which only confirms the first attempt.
    pub(super) fn published(&mut self, message: u64, due: Option<u64>, is_acknowledged: bool) {
        let item = self.items.entry(message).or_insert(Item {
            phase: due.map_or(Phase::Waiting, |_| Phase::Delayed),
            is_certain: is_acknowledged,
            is_stored: false,
            may_be_acked: false,
            may_be_redriven: false,
            may_be_given_back: false,
            offset: None,
            is_settled: false,
            not_before: due.unwrap_or(0),
            next_count: 1,
        });
        item.is_stored |= is_acknowledged;
    }

    pub(super) fn delivered(&mut self, held: Held) -> Checked {
        let Some(item) = self.items.get_mut(&held.message) else {
            return Err(format!("{held:?} was never published here"));
        };
        let must =
            |holds: bool, rule: &str| ensure(holds, || format!("{rule}: {held:?}, {item:?}"));
        if item.offset.is_some_and(|earlier| earlier != held.offset) {
            let is_redriven = item.may_be_redriven && item.offset < Some(held.offset);
            must(is_redriven, "a second copy appeared")?;
            self.count_slack += u64::from(!item.is_certain);
        } else {
            must(!item.is_settled, "a settled message returned")?;
            let rule = match item.phase {
                Phase::Held { .. } => "a message has two holders",
                _ => "a message came early",
            };
            must(held.expires_at - LEASE_MS >= item.not_before, rule)?;
        }
        let is_expected = !item.is_certain || held.count == item.next_count;
        must(is_expected && held.count <= MAX_DELIVERIES, "wrong count")?;
        *item = Item {
            phase: Phase::Held {
                delivery: held.delivery,
            },
            is_certain: true,
            is_stored: true,
            may_be_acked: false,
            may_be_redriven: false,
            may_be_given_back: false,
            offset: Some(held.offset),
            is_settled: false,
            not_before: held.expires_at,
            next_count: held.count + 1,
        };
        Ok(())
    }

    /// A consume has ended. It dead-letters what ran out of its last lease, and if it was
    /// `is_cut_short` it may have taken anything that was ready. After it has withheld a message it
    /// takes more than it needs.
    pub(super) fn consumed(&mut self, now: u64, is_cut_short: bool) {
        let is_ready = |item: &Item| item.is_open() && item.not_before <= now;
        let is_exhausted = |item: &Item| is_ready(item) && item.next_count > MAX_DELIVERIES;
        let may_have_withheld = self.items.values().any(is_exhausted);
        for item in self.items.values_mut().filter(|item| is_ready(item)) {
            item.is_certain &= !is_cut_short && !is_exhausted(item);
            item.may_be_given_back |= may_have_withheld;
        }
    }

    /// A consume that began at this time found nothing.
    pub(super) fn found_nothing(&self, began: u64) -> Checked {
        let is_ready = |item: &Item| {
            let margin = match item.phase {
                Phase::Held { .. } => TRANSIT_MS + ROUNDING_MS,
                _ => ROUNDING_MS,
            };
            let is_due = item.not_before + margin <= began && item.phase != Phase::Delayed;
            item.is_certain && item.is_open() && is_due
        };
        let ready = self.items.iter().find(|(_, item)| is_ready(item));
        ensure(ready.is_none(), || format!("not delivered: {ready:?}"))
    }

    /// A token that had not expired was used at `now`.
    pub(super) fn settled(&mut self, held: Held, verb: Verb, answer: Answer, now: u64) -> Checked {
        let item = self.items.get_mut(&held.message).expect("it was delivered");
        let wrong = |rule: &str| Err(format!("{rule}: {verb:?} of {held:?}, {item:?}"));
        let delivery = held.delivery;
        if item.phase == (Phase::Acked { delivery }) {
            // Only the instance that took an ack knows of it: see `docs/queues.md`.
            let is_last = held.count == MAX_DELIVERIES;
            match verb {
                Verb::Ack if answer == Answer::LeaseOver && item.is_certain => {
                    return wrong("a repeated ack was refused");
                }
                Verb::Ack | Verb::Extend => {}
                Verb::DeadLetter if answer == Answer::LeaseOver => {}
                Verb::DeadLetter => item.is_certain = false,
                Verb::Nack { .. } if is_last => item.is_certain = false,
                Verb::Nack { .. } | Verb::Release { .. } => {
                    item.is_certain = false;
                    self.count_slack += 1;
                }
            }
            return Ok(());
        }
        if item.phase != (Phase::Held { delivery }) {
            // The model stays as it is, so whatever a stale token did would show later.
            return match (verb, answer) {
                (Verb::Ack | Verb::Extend, Answer::Done) => wrong("a stale token was accepted"),
                _ => Ok(()),
            };
        }
        match answer {
            Answer::LeaseOver if item.is_certain => return wrong("a good token was refused"),
            Answer::LeaseOver => return Ok(()),
            Answer::Failed => item.is_certain = false,
            Answer::Done => {}
        }
        let is_last_nack = matches!(verb, Verb::Nack { .. }) && held.count == MAX_DELIVERIES;
        match verb {
            Verb::Ack if answer == Answer::Done => {
                (item.phase, item.is_settled) = (Phase::Acked { delivery }, true);
            }
            Verb::Ack => item.may_be_acked = true,
            Verb::Extend if answer == Answer::Done => item.not_before = now + LEASE_MS,
            Verb::Extend => {}
            Verb::Nack { delay_ms } | Verb::Release { delay_ms } if !is_last_nack => {
                if item.is_certain {
                    (item.phase, item.not_before) = (Phase::Waiting, now + delay_ms);
                    item.next_count -= u64::from(matches!(verb, Verb::Release { .. }));
                } else {
                    item.not_before = item.not_before.min(now + delay_ms);
                    self.count_slack += u64::from(item.may_be_acked);
                }
            }
            _ if item.is_certain => (item.phase, item.is_settled) = (Phase::DeadLettered, true),
            _ => {}
        }
        Ok(())
    }

    /// On a full disk a dead letter is accepted, but its copy may have to wait for space.
    pub(super) fn may_have_put_off(&mut self, message: u64) {
        if let Some(item) = self.items.get_mut(&message) {
            item.is_certain &= item.phase != Phase::DeadLettered;
        }
    }

    /// `is_complete` says that the redrive left the dead-letter topic empty.
    pub(super) fn redriven(&mut self, is_complete: bool) {
        for item in self.items.values_mut() {
            let is_dead = item.phase == Phase::DeadLettered;
            item.may_be_redriven |= is_dead || !item.is_certain;
            if is_dead {
                (item.phase, item.not_before, item.next_count) = (Phase::Waiting, 0, 1);
                item.is_certain &= is_complete;
            }
        }
    }

    pub(super) fn check_counts(&self, info: &GroupInfo) -> Checked {
        let (mut waiting, mut held, mut delayed, mut unknown) = (0, 0, 0, 0);
        let mut waiting_or_held = 0;
        for item in self.items.values() {
            match item.phase {
                _ if !item.is_certain => unknown += 1 + u64::from(item.may_be_redriven),
                Phase::Delayed => delayed += 1,
                Phase::Waiting => waiting += 1,
                Phase::Held { .. } if item.may_be_given_back => waiting_or_held += 1,
                Phase::Held { .. } => held += 1,
                Phase::Acked { .. } | Phase::DeadLettered => {}
            }
        }
        let is_near = |count: u64, least: u64, more: u64| {
            let slack = self.count_slack;
            (least.saturating_sub(slack)..=least + more + unknown + slack).contains(&count)
        };
        let is_right = is_near(info.backlog, waiting, delayed + waiting_or_held)
            && is_near(info.in_flight, held, waiting_or_held)
            && info.backlog + info.in_flight >= waiting + held + waiting_or_held;
        ensure(is_right, || {
            format!("{waiting} wait, {held} are held and {unknown} are uncertain, but: {info:?}")
        })
    }

    /// Fails while a message that was stored is not known to be acked.
    pub(super) fn check_drained(&self) -> Checked {
        let is_owed = |item: &Item| {
            item.is_stored && !item.may_be_acked && !matches!(item.phase, Phase::Acked { .. })
        };
        let owed = self.items.iter().find(|(_, item)| is_owed(item));
        ensure(owed.is_none(), || format!("a message is lost: {owed:?}"))
    }
}
