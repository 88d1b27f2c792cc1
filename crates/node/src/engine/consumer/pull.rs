//! One pull request: what it asks for, and what is left of that.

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

    pub(super) fn is_no_wait(&self) -> bool {
        self.is_no_wait
    }

    pub(super) fn inbox(&self) -> &str {
        &self.inbox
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

    /// Whether its `max_bytes` has room for a message of this size.
    pub(super) fn takes(&self, size: usize) -> bool {
        !self.has_byte_limit || size as i64 <= self.bytes_left
    }

    pub(super) fn has_bytes_left(&self) -> bool {
        self.bytes_left > 0
    }

    pub(super) fn is_out_of_bytes(&self) -> bool {
        self.has_byte_limit && self.bytes_left == 0
    }

    #[inline]
    pub(super) fn count_delivery(&mut self, size: usize, now: Time) {
        self.bytes_left -= if self.has_byte_limit { size as i64 } else { 0 };
        self.messages_left = (self.messages_left - 1).max(0);
        self.next_heartbeat = now.saturating_add(self.heartbeat);
        self.ends_when_empty = self.is_no_wait;
    }

    /// Ends the pull if it has expired, or sends a heartbeat that is due. Returns whether it waits
    /// on, and then its next alarm lies after `now`.
    pub(super) fn tick(&mut self, now: Time, heartbeat: Heartbeat, output: &mut Output) -> bool {
        if self.has_expired(now) {
            self.end("408 Request Timeout", output);
            return false;
        }
        if self.next_heartbeat <= now {
            if self.readiness(output) == Readiness::Absent {
                return false;
            }
            heartbeat.send(&self.inbox, None, output);
            self.next_heartbeat = now.saturating_add(self.heartbeat);
        }
        true
    }

    pub(super) fn readiness(&self, output: &mut Output) -> Readiness {
        output.readiness(&self.inbox, |_| true)
    }

    pub(super) fn send_status(&self, status: &str, output: &mut Output) {
        output.status(&mut Requester::Inbox(&self.inbox), status, &[]);
    }

    /// Clients work out their next pull from what is left of this one.
    pub(super) fn end(&self, status: &str, output: &mut Output) {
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
