//! One pull request: what it asks for, and what is left of that.

use std::fmt::Display;

use buslane_wire::MessageRef;
use buslane_wire::headers::name;
use buslane_wire::jetstream::{AckSubject, ConsumerConfig, PullRequest};
use tokio::sync::oneshot;

use super::Heartbeat;
use crate::engine::context::{Address, NEVER, SECOND, Time, after};
use crate::engine::output::{Output, Readiness, Requester};
use crate::intake::{Outcome, Taken};

enum Reader {
    Inbox(Box<str>),
    Caller(Box<Caller>),
}

/// A caller in this process, which gets all its messages in one answer.
///
/// Its pull begins as one that takes what is ready, however long the store takes to read that. Only
/// if it gets nothing does it wait. Once it has a message it stays open until the next commit.
struct Caller {
    answer: oneshot::Sender<Outcome>,
    consumer: Address,
    taken: Taken,
    waits_until: Time,
}

pub(super) struct Pull {
    reader: Reader,
    messages_left: i64,
    has_byte_limit: bool,
    bytes_left: i64,
    expires: Time,
    /// Whether it ends as soon as the consumer has nothing for it.
    ends_when_empty: bool,
    /// Whether `ends_when_empty` is set by its first message.
    is_no_wait: bool,
    heartbeat: Time,
    next_heartbeat: Time,
}

impl Pull {
    /// Reads a request, or says with which status it is refused.
    pub(super) fn parse(
        inbox: &str,
        body: &[u8],
        config: &ConsumerConfig,
        now: Time,
    ) -> Result<Self, String> {
        let request = PullRequest::parse(body).map_err(|why| format!("400 Bad Request - {why}"))?;
        let exceeded = |what, limit: &dyn Display| Err(format!("409 Exceeded {what} of {limit}"));
        if config.max_batch > 0 && request.batch > config.max_batch {
            return exceeded("MaxRequestBatch", &config.max_batch);
        }
        if config.max_expires.0 > 0 && request.expires > config.max_expires {
            return exceeded("MaxRequestExpires", &config.max_expires);
        }
        if config.max_bytes > 0 && request.max_bytes > config.max_bytes {
            return exceeded("MaxRequestMaxBytes", &config.max_bytes);
        }
        let heartbeat = match request.idle_heartbeat.0 {
            ..=0 => NEVER,
            interval => interval.max(SECOND / 1000),
        };
        Ok(Self {
            reader: Reader::Inbox(inbox.into()),
            messages_left: request.batch.max(0),
            has_byte_limit: request.max_bytes > 0,
            bytes_left: request.max_bytes.max(0),
            expires: match request.expires.is_zero() {
                true => NEVER,
                false => after(now, request.expires),
            },
            ends_when_empty: request.no_wait && request.expires.is_zero(),
            is_no_wait: request.no_wait,
            heartbeat,
            next_heartbeat: now.saturating_add(heartbeat),
        })
    }

    pub(super) fn has_inbox(&self) -> bool {
        matches!(self.reader, Reader::Inbox(_))
    }

    pub(super) fn is_no_wait(&self) -> bool {
        self.is_no_wait
    }

    pub(super) fn of_caller(
        answer: oneshot::Sender<Outcome>,
        consumer: Address,
        pull: crate::Pull,
        now: Time,
    ) -> Self {
        let caller = Caller {
            answer,
            consumer,
            taken: Taken::default(),
            waits_until: after(now, pull.wait.into()),
        };
        let bounded = |count: usize| count.clamp(1, i64::MAX as usize) as i64;
        Self {
            reader: Reader::Caller(Box::new(caller)),
            messages_left: bounded(pull.batch),
            has_byte_limit: true,
            bytes_left: bounded(pull.max_bytes),
            expires: NEVER,
            ends_when_empty: true,
            is_no_wait: false,
            heartbeat: NEVER,
            next_heartbeat: NEVER,
        }
    }

    /// How many messages a caller's pull has taken. `None` for any other.
    #[inline]
    pub(super) fn taken(&self) -> Option<usize> {
        match &self.reader {
            Reader::Inbox(_) => None,
            Reader::Caller(caller) => Some(caller.taken.messages.len()),
        }
    }

    /// Nothing is ready for it. Returns whether it is a caller's that now goes on to wait.
    pub(super) fn begin_waiting(&mut self, now: Time) -> bool {
        if let Reader::Caller(caller) = &self.reader
            && caller.waits_until > now
        {
            (self.expires, self.ends_when_empty) = (caller.waits_until, false);
        }
        !self.ends_when_empty
    }

    pub(super) fn messages_left(&self) -> u64 {
        self.messages_left as u64
    }

    pub(super) fn ends_when_empty(&self) -> bool {
        self.ends_when_empty
    }

    pub(super) fn has_heartbeats(&self) -> bool {
        self.heartbeat != NEVER
    }

    pub(super) fn has_expired(&self, now: Time) -> bool {
        self.expires <= now
    }

    pub(super) fn next_alarm(&self) -> Time {
        self.expires.min(self.next_heartbeat)
    }

    /// Whether its `max_bytes` has room for a message of this size. A caller's first always fits.
    #[inline]
    pub(super) fn takes(&self, size: usize) -> bool {
        !self.has_byte_limit || size as i64 <= self.bytes_left || self.taken() == Some(0)
    }

    pub(super) fn has_bytes_left(&self) -> bool {
        self.bytes_left > 0
    }

    pub(super) fn is_out_of_bytes(&self) -> bool {
        self.has_byte_limit && self.bytes_left <= 0
    }

    /// `message` has an ack subject unless the pull is a caller's.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        message: &MessageRef<'_>,
        ack: &AckSubject<'_>,
        now: Time,
        output: &mut Output,
    ) {
        match &mut self.reader {
            Reader::Inbox(inbox) => output.deliver(inbox, message),
            Reader::Caller(caller) => {
                let Taken { messages, since } = &mut caller.taken;
                if messages.is_empty() {
                    *since = output.timeline.time_of_day(now);
                }
                messages.push(message, ack.without_names());
                output.add_work(message.subject.len() + message.size() + size_of_val(ack));
            }
        }
    }

    #[inline]
    pub(super) fn count_delivery(&mut self, size: usize, now: Time) {
        self.bytes_left -= if self.has_byte_limit { size as i64 } else { 0 };
        self.messages_left = (self.messages_left - 1).max(0);
        self.next_heartbeat = now.saturating_add(self.heartbeat);
        self.ends_when_empty = self.is_no_wait;
    }

    /// Sends a heartbeat if one is due. Returns whether the pull still has a reader.
    pub(super) fn tick(&mut self, now: Time, heartbeat: Heartbeat, output: &mut Output) -> bool {
        if let (Reader::Inbox(inbox), true) = (&self.reader, self.next_heartbeat <= now) {
            if self.readiness(output) == Readiness::Absent {
                return false;
            }
            heartbeat.send(inbox, None, output);
            self.next_heartbeat = now.saturating_add(self.heartbeat);
        }
        true
    }

    #[inline]
    pub(super) fn readiness(&self, output: &mut Output) -> Readiness {
        match &self.reader {
            Reader::Inbox(inbox) => output.readiness(inbox, |_| true),
            Reader::Caller(caller) if caller.answer.is_closed() => Readiness::Absent,
            Reader::Caller(_) => Readiness::Ready,
        }
    }

    /// Ends it without a status. What a caller has taken is handed over, or else taken back.
    pub(super) fn close(self, output: &mut Output) {
        if let Reader::Caller(caller) = self.reader {
            output.hand_over(caller.answer, caller.consumer, caller.taken);
        }
    }

    pub(super) fn send_status(self, status: &str, output: &mut Output) {
        self.finish(status, &[], output);
    }

    /// Clients work out their next pull from what is left of this one.
    pub(super) fn end(self, status: &str, output: &mut Output) {
        let (messages, bytes) = (self.messages_left, self.bytes_left);
        let left: [(&str, &dyn Display); 2] = [
            (name::PENDING_MESSAGES, &messages),
            (name::PENDING_BYTES, &bytes),
        ];
        self.finish(status, &left, output);
    }

    fn finish(self, status: &str, headers: &[(&str, &dyn Display)], output: &mut Output) {
        match self.reader {
            Reader::Inbox(inbox) => output.status(&mut Requester::Inbox(&inbox), status, headers),
            Reader::Caller(caller) if caller.taken.messages.is_empty() => {
                output.status(&mut Requester::Caller(caller.answer), status, &[]);
            }
            Reader::Caller(_) => self.close(output),
        }
    }
}
