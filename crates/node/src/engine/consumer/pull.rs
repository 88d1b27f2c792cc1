//! The pulls that wait on a consumer. They take turns, a message each.

use std::collections::VecDeque;
use std::fmt::Display;

use buslane_wire::headers::name;
use buslane_wire::jetstream::{ConsumerConfig, PullRequest};

use super::Heartbeat;
use crate::engine::context::{NEVER, SECOND, Time, after};
use crate::engine::output::{Output, Readiness, Requester};
use crate::engine::settings;

pub(super) struct Pull {
    inbox: Box<str>,
    messages_left: i64,
    /// Zero for no limit.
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
        let request = parse_request(body.trim_ascii()).map_err(|why| {
            let why = why.replace(char::is_control, " ");
            format!("400 Bad Request - {why}")
        })?;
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
            inbox: inbox.into(),
            messages_left: request.batch.max(0),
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

    pub(super) fn is_no_wait(&self) -> bool {
        self.is_no_wait
    }

    fn readiness(&self, output: &mut Output) -> Readiness {
        output.readiness(&self.inbox, |_| true)
    }

    fn send_status(&self, status: &str, output: &mut Output) {
        output.status(&mut Requester::Inbox(&self.inbox), status, &[]);
    }

    /// Clients work out their next pull from what is left of this one.
    fn end(&self, status: &str, output: &mut Output) {
        let left: [(&str, &dyn Display); 2] = [
            (name::PENDING_MESSAGES, &self.messages_left),
            (name::PENDING_BYTES, &self.bytes_left),
        ];
        output.status(&mut Requester::Inbox(&self.inbox), status, &left);
    }
}

fn parse_request(body: &[u8]) -> Result<PullRequest, String> {
    if !body.starts_with(b"{") {
        let count = str::from_utf8(body).ok().and_then(|text| text.parse().ok());
        return Ok(PullRequest {
            batch: count.unwrap_or(1),
            ..PullRequest::default()
        });
    }
    let request: PullRequest = settings::parse_json(body).map_err(|error| error.to_string())?;
    if request.idle_heartbeat.0 > 0.max(request.expires.0 / 2) {
        return Err("heartbeat value too large".to_owned());
    }
    let mut priority = request.other.clone();
    priority.retain(|name, _| ["id", "min_ack_pending", "min_pending"].contains(&name.as_str()));
    match settings::first_in_use(&priority) {
        Some("id") => Err("Not a Pinned Client Priority consumer".to_owned()),
        Some(_) => Err("Not a Overflow Priority consumer".to_owned()),
        None => Ok(request),
    }
}

#[derive(Default)]
pub(super) struct Pulls {
    waiting: VecDeque<Pull>,
    /// No pull expires or is owed a heartbeat before this.
    earliest: Option<Time>,
    /// False only if no pull has `ends_when_empty` set.
    any_ends_when_empty: bool,
    /// Whether the first pull has been found ready since the turn last passed.
    is_first_ready: bool,
}

impl Pulls {
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn next_alarm(&self) -> Time {
        (self.earliest.filter(|_| self.len() > 0)).unwrap_or(NEVER)
    }

    /// Returns whether the pull now waits. For a `no_wait` pull, `available` counts what could be
    /// delivered now, up to a bound.
    pub(super) fn add(
        &mut self,
        pull: Pull,
        max_waiting: i64,
        available: Option<impl FnOnce(u64) -> u64>,
        output: &mut Output,
    ) -> bool {
        if available.is_some() || self.len() as i64 >= max_waiting {
            self.drop_abandoned(output);
        }
        let mut refusal = available.and_then(|available| {
            let claims = self.waiting.iter().map(|pull| pull.messages_left as u64);
            let claimed = claims.fold(0, u64::saturating_add);
            match available(claimed.max(1)) {
                0 => pull.ends_when_empty.then_some("404 No Messages"),
                count => (count < claimed).then_some("408 Requests Pending"),
            }
        });
        if refusal.is_none() && self.len() as i64 >= max_waiting {
            // A client that expects heartbeats would pull again at once. Silence slows it down.
            if pull.heartbeat != NEVER {
                return false;
            }
            refusal = Some("409 Exceeded MaxWaiting");
        }
        if let Some(status) = refusal {
            pull.send_status(status, output);
            return false;
        }
        let alarm = pull.expires.min(pull.next_heartbeat);
        self.earliest = Some(alarm.min(self.next_alarm()));
        self.any_ends_when_empty |= pull.ends_when_empty;
        self.waiting.push_back(pull);
        true
    }

    pub(super) fn begin_round(&mut self) {
        self.is_first_ready = false;
    }

    /// Brings a pull that can take a message to the front, if there is one.
    #[inline]
    pub(super) fn readiness(&mut self, now: Time, output: &mut Output) -> Readiness {
        let mut congested = 0;
        while congested < self.waiting.len() && !self.is_first_ready {
            let pull = &self.waiting[0];
            if pull.expires <= now {
                pull.end("408 Request Timeout", output);
                self.waiting.pop_front();
                continue;
            }
            match pull.readiness(output) {
                Readiness::Ready => self.is_first_ready = true,
                Readiness::Absent => drop(self.waiting.pop_front()),
                Readiness::Congested => {
                    self.waiting.rotate_left(1);
                    congested += 1;
                }
            }
        }
        match (self.is_first_ready, congested) {
            (true, _) => Readiness::Ready,
            (false, 0) => Readiness::Absent,
            (false, _) => Readiness::Congested,
        }
    }

    /// The inbox of the first pull, unless a message of this size ends that pull instead.
    #[inline]
    pub(super) fn offer(&mut self, size: usize, output: &mut Output) -> Option<&str> {
        let pull = self.waiting.front()?;
        if settings::exceeds(size as u64, pull.bytes_left) {
            pull.end("409 Message Size Exceeds MaxBytes", output);
            self.waiting.pop_front();
            self.is_first_ready = false;
            return None;
        }
        self.waiting.front().map(|pull| &*pull.inbox)
    }

    /// The first pull was given a message of this size.
    #[inline]
    pub(super) fn delivered(&mut self, size: usize, now: Time, output: &mut Output) {
        let Some(pull) = self.waiting.front_mut() else {
            return;
        };
        let is_limited = pull.bytes_left > 0;
        pull.bytes_left -= if is_limited { size as i64 } else { 0 };
        pull.messages_left = (pull.messages_left - 1).max(0);
        if pull.messages_left == 0 || (is_limited && pull.bytes_left == 0) {
            if pull.bytes_left > 0 {
                pull.end("409 Batch Completed", output);
            }
            self.waiting.pop_front();
            self.is_first_ready = false;
            return;
        }
        pull.next_heartbeat = now.saturating_add(pull.heartbeat);
        pull.ends_when_empty = pull.is_no_wait;
        self.any_ends_when_empty |= pull.is_no_wait;
        if self.waiting.len() > 1 {
            self.waiting.rotate_left(1);
            self.is_first_ready = false;
        }
    }

    /// The consumer has nothing more for now.
    #[inline]
    pub(super) fn end_no_wait_pulls(&mut self, output: &mut Output) {
        if std::mem::take(&mut self.any_ends_when_empty) {
            self.waiting.retain(|pull| {
                if pull.ends_when_empty {
                    pull.send_status("404 No Messages", output);
                }
                !pull.ends_when_empty
            });
        }
    }

    /// Ends the pulls that have expired, and sends the heartbeats that are due.
    pub(super) fn tick(&mut self, now: Time, heartbeat: Heartbeat, output: &mut Output) {
        if self.next_alarm() > now {
            return;
        }
        let mut earliest = NEVER;
        self.waiting.retain_mut(|pull| {
            if pull.expires <= now {
                pull.end("408 Request Timeout", output);
                return false;
            }
            if pull.next_heartbeat <= now {
                if pull.readiness(output) == Readiness::Absent {
                    return false;
                }
                heartbeat.send(&pull.inbox, None, output);
                pull.next_heartbeat = now.saturating_add(pull.heartbeat);
            }
            earliest = earliest.min(pull.expires).min(pull.next_heartbeat);
            true
        });
        self.earliest = Some(earliest);
    }

    pub(super) fn drop_abandoned(&mut self, output: &mut Output) {
        (self.waiting).retain(|pull| pull.readiness(output) != Readiness::Absent);
    }

    pub(super) fn end_all(&mut self, why: Ending, output: &mut Output) {
        for pull in self.waiting.drain(..) {
            match why {
                Ending::Deleted => pull.send_status("409 Consumer Deleted", output),
                Ending::Shutdown => pull.end("409 Server Shutdown", output),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Ending {
    Deleted,
    Shutdown,
}
