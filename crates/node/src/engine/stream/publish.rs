//! A message enters a stream: checked, stored, and then the limits are restored.
//!
//! The checks run in nats-server's order, since the first that fails names the refusal.

use buslane_store::{Entry, KeyFilter};
use buslane_wire::headers::name;
use buslane_wire::jetstream::{ApiError, DiscardPolicy, ErrorCode, PurgeRequest, RetentionPolicy};
use buslane_wire::{HeaderBlock, MessageRef, Nanoseconds};

use super::directives::{Directives, Lifetime, number};
use super::memory::{MEMORY_FRAMING, MESSAGE_OVERHEAD};
use super::series::SeriesId;
use super::{Stream, dedup};
use crate::engine::context::{Context, Failure, NEVER, SECOND, StoreResult, Time, after};
use crate::engine::filter::search_by;
use crate::engine::journal::Note;
use crate::engine::output::Stored;
use crate::engine::reserve::{self, RECORD_BYTES};
use crate::engine::settings::exceeds;
use crate::limits;

impl Stream {
    #[inline]
    pub(in crate::engine) fn publish(
        &mut self,
        message: &MessageRef<'_>,
        context: &mut Context,
    ) -> Result<Stored, Failure> {
        if !message.headers.is_empty() {
            return self.publish_with_headers(message, context);
        }
        self.check_acceptable(message)?;
        Ok(Stored {
            sequence: self.store(message, Lifetime::Ordinary, false, context)?.0,
            is_duplicate: false,
        })
    }

    /// Gives the sequence of the message, or of its first copy. No header is read.
    #[inline]
    pub(in crate::engine) fn publish_in_run(
        &mut self,
        message: &MessageRef<'_>,
        id: Option<(&str, u32)>,
        context: &mut Context,
    ) -> Result<u64, Failure> {
        self.check_acceptable(message)?;
        let id = id.and_then(|(name, number)| SeriesId::new(name.as_bytes(), number));
        if let Some(sequence) = id.and_then(|id| self.series.as_mut()?.find(id)) {
            return Ok(sequence);
        }
        let stored = self.store(message, Lifetime::Ordinary, false, context)?;
        self.remember_series(id, stored, context);
        Ok(stored.0)
    }

    #[inline]
    fn remember_series(
        &mut self,
        id: Option<SeriesId<'_>>,
        (sequence, time): (u64, Time),
        context: &mut Context,
    ) {
        if let Some(id) = id {
            self.series.get_or_insert_default().add(id, sequence, time);
            self.wake_by(after(time, self.config.duplicate_window), context);
        }
    }

    #[inline]
    fn check_acceptable(&self, message: &MessageRef<'_>) -> Result<(), ErrorCode> {
        if self.config.sealed {
            Err(ErrorCode::STREAM_SEALED)
        } else if exceeds(message.size() as u64, self.config.max_msg_size.into()) {
            Err(ErrorCode::MESSAGE_TOO_LARGE)
        } else if message.headers.len() > limits::HEADER_BYTES {
            Err(ErrorCode::HEADERS_TOO_LARGE)
        } else {
            Ok(())
        }
    }

    /// The header is removed first, so it is not stored and counts towards no limit.
    #[cold]
    fn publish_in_reserve(
        &mut self,
        message: &MessageRef<'_>,
        tier: &[u8],
        context: &mut Context,
    ) -> Result<Stored, Failure> {
        let (tier, mut others) = (reserve::parse_tier(tier)?, Vec::new());
        (message.headers).filter_into(&mut others, |name| name == name::RESERVE.as_bytes());
        let message = MessageRef {
            headers: HeaderBlock::from_raw(&others),
            ..*message
        };
        context.in_tier(tier, |context| self.publish(&message, context))
    }

    fn publish_with_headers(
        &mut self,
        message: &MessageRef<'_>,
        context: &mut Context,
    ) -> Result<Stored, Failure> {
        let asked = Directives::read(message.headers);
        if !asked.reserve.is_empty() {
            return self.publish_in_reserve(message, asked.reserve, context);
        }
        self.check_acceptable(message)?;
        self.check_expectations(message.subject, &asked, context)?;
        let fingerprint = (!asked.id.is_empty()).then(|| dedup::fingerprint(asked.id));
        let since = context.now - self.config.duplicate_window.0;
        let series_id = SeriesId::parse(asked.series_id);
        let repeated = (fingerprint.and_then(|id| self.seen.as_ref()?.find(id, since)))
            .or_else(|| self.series.as_mut()?.find(series_id?));
        if let Some(sequence) = repeated {
            return Ok(Stored {
                sequence,
                is_duplicate: true,
            });
        }
        self.check_last_id(&asked, context)?;
        let rollup = self.rollup_filter(message.subject, &asked)?;
        let mut lifetime = asked.lifetime();

        let (mut message, mut headers) = (*message, Vec::new());
        if let Some(longer) = self.raised_to_outlast_markers(lifetime) {
            let mut others = Vec::new();
            (message.headers).filter_into(&mut others, |name| name == name::TTL.as_bytes());
            let raised = [(name::TTL, longer.to_string())];
            let _ = HeaderBlock::from_raw(&others).extend_into(&mut headers, raised);
            (message.headers, lifetime) =
                (HeaderBlock::from_raw(&headers), Lifetime::Seconds(longer));
        }
        let (sequence, time) = self.store(&message, lifetime, rollup.is_some(), context)?;

        if let Some(filter) = rollup {
            let older = PurgeRequest {
                filter: filter.to_owned(),
                keep: context.store.lane(self.id).contains(sequence).into(),
                seq: 0,
            };
            if let Err(error) = self.purge(&older, context) {
                // Its id is not remembered, so sending it again completes the rollup.
                context.log_store_error(&error);
                let text = "the message is stored, but its rollup failed; send it again";
                return Err(ErrorCode::STREAM_GENERAL.because(text).into());
            }
        }
        self.remember_series(series_id, (sequence, time), context);
        if let Some(fingerprint) = fingerprint {
            let seen = Note::Seen {
                sequence,
                time,
                fingerprint,
            };
            self.record(seen, context);
            let id = asked.id;
            self.record(Note::LastId { sequence, id }, context);
            self.wake_by(after(time, self.config.duplicate_window), context);
        }
        Ok(Stored {
            sequence,
            is_duplicate: false,
        })
    }

    fn check_expectations(
        &self,
        subject: &str,
        asked: &Directives<'_>,
        context: &mut Context,
    ) -> Result<(), Failure> {
        let expect = |expected: &[u8], actual: u64| match number(expected) == Some(actual) {
            true => Ok(()),
            false => {
                let text = format!("wrong last sequence: {actual}");
                Err(ErrorCode::WRONG_LAST_SEQUENCE.because(text))
            }
        };
        if let Some(code) = asked.unsupported {
            return Err(code.into());
        } else if !asked.expected_stream.is_empty() && asked.expected_stream != self.name.as_bytes()
        {
            return Err(ErrorCode::WRONG_STREAM.into());
        } else if !self.config.allow_msg_ttl
            && matches!(asked.lifetime(), Lifetime::Seconds(_) | Lifetime::Endless)
        {
            return Err(ErrorCode::TTL_DISABLED.into());
        }
        let last = context.store.lane(self.id).last_sequence();
        if !asked.expected_subject_sequence.is_empty() {
            let other = String::from_utf8_lossy(asked.expected_subject);
            let pattern = if other.is_empty() { subject } else { &other };
            let found = search_by(pattern, |keys| context.store.find_last(self.id, last, keys))?;
            expect(asked.expected_subject_sequence, found.unwrap_or(0))?;
        } else if !asked.expected_subject.is_empty() {
            return Err(ErrorCode::SUBJECT_SEQUENCE_MISSING.into());
        }
        if !asked.expected_last_sequence.is_empty() {
            expect(asked.expected_last_sequence, last)?;
        }
        Ok(())
    }

    fn check_last_id(&self, asked: &Directives<'_>, context: &Context) -> Result<(), ApiError> {
        let is_last = self.last_id.0 == context.store.lane(self.id).last_sequence();
        let actual = if is_last { &self.last_id.1[..] } else { &[] };
        if asked.expected_last_id.is_empty() || asked.expected_last_id == actual {
            return Ok(());
        }
        let text = format!("wrong last msg ID: {}", String::from_utf8_lossy(actual));
        Err(ErrorCode::WRONG_LAST_MESSAGE_ID.because(text))
    }

    /// The purge filter for the messages that this one replaces.
    fn rollup_filter<'a>(
        &self,
        subject: &'a str,
        asked: &Directives<'_>,
    ) -> Result<Option<&'a str>, ApiError> {
        if asked.rollup.is_empty() {
            return Ok(None);
        } else if !self.config.allow_rollup_hdrs || self.config.deny_purge {
            return Err(ErrorCode::ROLLUP_FAILED.because("rollup not permitted"));
        }
        match String::from_utf8_lossy(asked.rollup)
            .to_lowercase()
            .as_str()
        {
            "sub" => Ok(Some(subject)),
            "all" => Ok(Some("")),
            other => {
                let text = format!("rollup value invalid: {other:?}");
                Err(ErrorCode::ROLLUP_FAILED.because(text))
            }
        }
    }

    /// A message that expired before an older marker would leave that marker as the newest.
    fn raised_to_outlast_markers(&self, lifetime: Lifetime) -> Option<i64> {
        let least = self.config.subject_delete_marker_ttl.0 / SECOND;
        let is_shorter = matches!(lifetime, Lifetime::Seconds(seconds) if seconds < least);
        (is_shorter && self.config.max_msgs_per_subject != 1).then_some(least)
    }

    /// The size that counts towards `max_bytes`, which is the one that nats-server counts.
    #[inline]
    pub(super) fn weight(&self, message: &MessageRef<'_>) -> u32 {
        let framing = match (self.is_logged(), message.headers.is_empty()) {
            (true, true) => 30,
            (true, false) => 34,
            (false, _) => MEMORY_FRAMING,
        };
        (framing + message.subject.len() + message.size()) as u32
    }

    /// Returns the message's sequence and time.
    #[inline]
    fn store(
        &mut self,
        message: &MessageRef<'_>,
        lifetime: Lifetime,
        is_rollup: bool,
        context: &mut Context,
    ) -> Result<(u64, Time), Failure> {
        let lane = context.store.lane(self.id);
        // No two messages of a stream share a time, so a time can name a start exactly.
        let (sequence, time) = (
            lane.last_sequence() + 1,
            context.now.max(lane.last_time() + 1),
        );
        let wanting = self.consumers.matching(message.subject);
        if self.config.retention == RetentionPolicy::Interest && wanting.is_empty() {
            if self.is_logged() {
                context.claim_disk(RECORD_BYTES + message.headers.len())?;
            }
            context.store.advance(self.id, sequence, time)?;
            return Ok((sequence, time));
        }
        if lifetime == Lifetime::Malformed {
            return Err(ErrorCode::TTL_INVALID.into());
        }
        let entry = Entry {
            time,
            weight: self.weight(message),
            key: message.subject,
            head: message.headers.as_bytes(),
            body: message.payload,
        };
        if self.config.discard == DiscardPolicy::New
            && let Some(limit) = self.limit_in_the_way(&entry, is_rollup, context)?
        {
            return Err(ErrorCode::STORE_FAILED.because(limit).into());
        }
        self.claim_space(entry.weight, context)?;
        context.store.append(self.id, &entry)?;
        context.statistics.messages_stored += 1;
        context.statistics.bytes_stored += message.size() as u64;
        for slot in wanting {
            if let Some(consumer) = self.consumers.get_mut(slot) {
                consumer.message_added(sequence, context);
            }
        }
        self.start_ageing(sequence, time, lifetime, context);
        self.restore_limits(message.subject, context);
        Ok((sequence, time))
    }

    #[inline]
    pub(super) fn restore_limits(&mut self, subject: &str, context: &mut Context) {
        let trimmed = (self.trim_subject(subject, context)).and_then(|()| self.trim(context));
        self.retry_limits_if_failed(trimmed, context);
    }

    #[inline]
    pub(super) fn claim_space(&self, weight: u32, context: &mut Context) -> Result<(), ApiError> {
        if self.is_logged() {
            return context.claim_disk(weight as usize + RECORD_BYTES);
        }
        context.claim_memory(u64::from(weight) + MESSAGE_OVERHEAD)
    }

    #[inline]
    pub(super) fn start_ageing(
        &mut self,
        sequence: u64,
        time: Time,
        lifetime: Lifetime,
        context: &mut Context,
    ) {
        let end = match lifetime {
            Lifetime::Ordinary | Lifetime::Malformed => None,
            Lifetime::Seconds(seconds) => Some(after(time, Nanoseconds::from_seconds(seconds))),
            Lifetime::Endless => Some(NEVER),
        };
        if let Some(end) = end {
            self.record(Note::Lifetime { sequence, end }, context);
            self.wake_by(end, context);
        }
        if !self.config.max_age.is_zero() {
            self.wake_by(after(time, self.config.max_age), context);
        }
    }

    /// Under `discard: new`, a message that replaces its subject's oldest needs no more room.
    fn limit_in_the_way(
        &self,
        entry: &Entry<'_>,
        is_rollup: bool,
        context: &mut Context,
    ) -> StoreResult<Option<&'static str>> {
        let (config, lane) = (&self.config, context.store.lane(self.id));
        let per_subject = config.max_msgs_per_subject;
        let is_replacing = per_subject > 0 && exceeds(lane.count_of(entry.key) + 1, per_subject);
        if is_replacing && config.discard_new_per_subject && !is_rollup {
            return Ok(Some("maximum messages per subject exceeded"));
        } else if !is_replacing && exceeds(lane.len() + 1, config.max_msgs) {
            return Ok(Some("maximum messages exceeded"));
        } else if !exceeds(lane.weight() + u64::from(entry.weight), config.max_bytes) {
            return Ok(None);
        }
        let store = &mut context.store;
        let oldest = store.find_next(self.id, 0, KeyFilter::Exact(entry.key))?;
        let replaced = store.summary(self.id, oldest.filter(|_| is_replacing).unwrap_or(0))?;
        let fits = replaced.is_some_and(|replaced| replaced.weight >= entry.weight);
        Ok((!fits).then_some("maximum bytes exceeded"))
    }
}
