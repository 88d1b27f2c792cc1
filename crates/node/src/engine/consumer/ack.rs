//! How a delivery ends: by an acknowledgement, by `max_deliver`, or by the removal of its message.

use buslane_store::Tier;
use buslane_wire::jetstream::{AckPolicy, AckSubject, AckVerb};
use serde_json::json;

use super::{Change, Consumer, Pair, Position, Unsettled};
use crate::engine::advisory::Event;
use crate::engine::context::{Context, Failure, NEVER, after};
use crate::engine::reserve::RECORD_BYTES;
use crate::engine::settings::exceeds;

impl Consumer {
    /// Fails, with nothing changed, if the store cannot carry the verb out. `removes` says whether
    /// the stream removes a message that is acknowledged.
    #[inline]
    pub(in crate::engine) fn prepare_ack(
        &self,
        ack: &AckSubject<'_>,
        verb: AckVerb<'_>,
        removes: bool,
        context: &mut Context,
    ) -> Result<(), Failure> {
        match verb {
            AckVerb::Nak(_) | AckVerb::Progress if self.is_logged => {
                context.claim_disk_in(Tier::Progress, RECORD_BYTES)?;
            }
            AckVerb::Nak(_) | AckVerb::Progress => {}
            // The removal then finds the message's index page in the cache.
            _ if removes => {
                _ = (context.store).summary(self.address.stream, ack.stream_sequence)?
            }
            _ => {}
        }
        Ok(())
    }

    /// For `+NXT` this is the acknowledgement alone.
    #[inline]
    pub(in crate::engine) fn acknowledge(
        &mut self,
        ack: &AckSubject<'_>,
        verb: AckVerb<'_>,
        context: &mut Context,
    ) {
        let (sequence, now) = (ack.stream_sequence, context.now);
        let was_full = self.is_full();
        let details = || {
            json!({
                "consumer_seq": ack.consumer_sequence,
                "stream_seq": sequence,
                "deliveries": ack.deliveries,
            })
        };
        match (verb, self.progress.get(sequence)) {
            (AckVerb::Ack | AckVerb::Next(_), _) => self.settle(ack, context),
            (AckVerb::Terminate(reason), _) => {
                self.settle(ack, context);
                self.advise(Event::TERMINATED, context, || {
                    with_reason(details(), &String::from_utf8_lossy(reason))
                });
            }
            (AckVerb::Nak(delay), Some(held)) => {
                self.advise(Event::NAKED, context, details);
                if delay.0 > 0 {
                    let deadline = after(now, delay);
                    self.change(
                        Change::Hold(sequence, Unsettled { deadline, ..held }),
                        context,
                    );
                } else if held.deadline > now {
                    self.make_due(sequence, held, context);
                }
            }
            (AckVerb::Progress, Some(held)) if held.deadline > now => {
                let deadline = self.deadline(held.deliveries, now);
                self.change(
                    Change::Hold(sequence, Unsettled { deadline, ..held }),
                    context,
                );
            }
            (AckVerb::Nak(_) | AckVerb::Progress, _) => {}
        }
        match was_full || self.progress.first_due(now).is_some() {
            true => context.ready_consumers.push(self.address.slot),
            false => self.arm(NEVER, context),
        }
    }

    /// A delivery that reached nobody does not count, and is repeated at once.
    pub(in crate::engine) fn take_back(
        &mut self,
        sequence: u64,
        deliveries: u64,
        context: &mut Context,
    ) {
        let held = self.progress.get(sequence);
        if let Some(mut held) = held.filter(|held| held.deliveries == deliveries) {
            held.deliveries -= 1;
            self.make_due(sequence, held, context);
            context.ready_consumers.push(self.address.slot);
        }
    }

    /// As on nats-server, `max_deliver` is then applied when a reader asks for the message.
    pub(super) fn make_due(&mut self, sequence: u64, held: Unsettled, context: &mut Context) {
        self.check_deadlines(context);
        let deadline = context.now;
        if self.progress.get(sequence).is_some() {
            self.change(
                Change::Hold(sequence, Unsettled { deadline, ..held }),
                context,
            );
        }
    }

    #[inline]
    fn settle(&mut self, ack: &AckSubject<'_>, context: &mut Context) {
        let (sequence, position) = (ack.stream_sequence, self.progress.position);
        match self.config.ack_policy {
            _ if sequence >= position.cursor => return,
            AckPolicy::None => return,
            AckPolicy::All if sequence <= position.floor.stream => return,
            AckPolicy::Explicit => {
                if self.progress.is_open(sequence) {
                    self.close(sequence, context);
                    context.released.push(sequence);
                }
            }
            AckPolicy::All => {
                let held = self.progress.get(sequence);
                for earlier in self.progress.open_before(sequence + 1) {
                    self.change(Change::Settle(earlier), context);
                    context.released.push(earlier);
                }
                let floor = match held {
                    _ if self.progress.unsettled_count() == 0 => position.delivered,
                    Some(held) => Pair {
                        consumer: held.first_delivery,
                        stream: sequence,
                    },
                    None => position.floor,
                };
                self.set_floor(floor, context);
            }
        }
        self.last_ack = Some(context.now);
    }

    #[inline]
    fn close(&mut self, sequence: u64, context: &mut Context) {
        let held = self.progress.get(sequence);
        self.change(Change::Settle(sequence), context);
        if let Some(held) = held {
            self.set_floor(self.progress.floor_after(held), context);
        }
    }

    #[inline]
    fn set_floor(&mut self, floor: Pair, context: &mut Context) {
        let position = self.progress.position;
        if floor != position.floor {
            self.change(Change::Move(Position { floor, ..position }), context);
        }
    }

    /// Whether `max_ack_pending` holds back new messages.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        exceeds(
            self.progress.unsettled_count() + 1,
            self.config.max_ack_pending,
        )
    }

    pub(super) fn is_used_up(&self, held: Unsettled) -> bool {
        exceeds(held.deliveries + 1, self.config.max_deliver)
    }

    /// Gives up on the messages whose last permitted delivery has timed out.
    pub(super) fn check_deadlines(&mut self, context: &mut Context) {
        let since = std::mem::replace(&mut self.checked_until, context.now);
        if self.config.max_deliver <= 0 {
            return;
        }
        let due = self.progress.due_between(since, context.now);
        let due = due.filter_map(|sequence| Some((sequence, self.progress.get(sequence)?)));
        let used_up: Vec<_> = due.filter(|(_, held)| self.is_used_up(*held)).collect();
        for (sequence, held) in used_up {
            self.exhaust(sequence, held, context);
        }
    }

    pub(super) fn exhaust(&mut self, sequence: u64, held: Unsettled, context: &mut Context) {
        self.change(Change::Exhaust(sequence), context);
        self.advise(
            Event::MAX_DELIVERIES,
            context,
            || json!({"stream_seq": sequence, "deliveries": held.deliveries}),
        );
    }

    #[inline]
    pub(in crate::engine) fn matches(&self, subject: &str) -> bool {
        self.backlog.filter.matches(subject)
    }

    /// Whether a live message that matches must be kept for this consumer.
    #[inline]
    pub(in crate::engine) fn needs(&self, sequence: u64) -> bool {
        let cursor = self.progress.position.cursor;
        self.backlog.includes(cursor, sequence) || self.progress.is_open(sequence)
    }

    /// The stream has stored a message that matches.
    #[inline]
    pub(in crate::engine) fn message_added(&mut self, sequence: u64, context: &mut Context) {
        if sequence >= self.progress.position.cursor {
            self.backlog.grow();
        }
        if self.has_reader() {
            context.ready_consumers.push(self.address.slot);
        }
    }

    /// The stream has removed a message that matches. `advises` reports its open delivery.
    #[inline]
    pub(in crate::engine) fn message_gone(
        &mut self,
        sequence: u64,
        advises: bool,
        context: &mut Context,
    ) {
        if (self.backlog).includes(self.progress.position.cursor, sequence) {
            return self.backlog.shrink(1);
        }
        if !self.progress.is_open(sequence) {
            return;
        }
        if let Some(held) = self.progress.get(sequence).filter(|_| advises) {
            self.advise(Event::TERMINATED, context, || {
                let details = json!({
                    "consumer_seq": held.first_delivery,
                    "stream_seq": sequence,
                    "deliveries": held.deliveries,
                });
                with_reason(details, "Unacknowledged message was deleted")
            });
        }
        if self.is_full() {
            context.ready_consumers.push(self.address.slot);
        }
        self.close(sequence, context);
        self.last_ack = Some(context.now);
    }

    /// A purge has removed these matching messages, which are in order. Those that the consumer
    /// has settled or never delivered cost it nothing each.
    pub(in crate::engine) fn messages_purged(&mut self, sequences: &[u64], context: &mut Context) {
        let (cursor, selection_end) = (self.progress.position.cursor, self.backlog.selection_end());
        let first_open = self.progress.first_open().unwrap_or(cursor).min(cursor);
        let rest = &sequences[sequences.partition_point(|one| *one < first_open)..];
        let end = rest.partition_point(|one| *one < cursor || *one <= selection_end);
        for sequence in &rest[..end] {
            self.message_gone(*sequence, false, context);
        }
        self.backlog.shrink((rest.len() - end) as u64);
    }

    /// The stream has removed every message before `end` at once.
    pub(in crate::engine) fn messages_gone_before(&mut self, end: u64, context: &mut Context) {
        if self.progress.position.cursor < end {
            self.backlog.recount();
        }
        for sequence in self.progress.open_before(end) {
            self.message_gone(sequence, false, context);
        }
    }

    /// After a purge, nothing before `start` is of interest to this consumer.
    pub(in crate::engine) fn skip_to(&mut self, start: u64, context: &mut Context) {
        let mut position = self.progress.position;
        position.cursor = position.cursor.max(start);
        position.delivered.stream = position.cursor - 1;
        match self.progress.unsettled().next() {
            None => position.floor = position.delivered,
            Some((oldest, _)) => {
                position.floor.stream = position.floor.stream.max(start.min(oldest) - 1);
            }
        }
        if position != self.progress.position {
            self.change(Change::Move(position), context);
        }
    }
}

fn with_reason(mut details: serde_json::Value, reason: &str) -> serde_json::Value {
    if !reason.is_empty() {
        details["reason"] = reason.into();
    }
    details
}
