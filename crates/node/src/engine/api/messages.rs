//! Reading and deleting stored messages without a consumer.

use std::fmt::Display;

use buslane_wire::headers::name;
use buslane_wire::jetstream::{
    DeleteMessageRequest, ErrorCode, GetRequest, GetResponse, StoredMessage, Success,
};
use buslane_wire::{HeaderBlock, MessageRef};
use bytes::Bytes;

use super::{LEVEL_TOO_HIGH, Reply, needs_higher_level, parse_optional, reply};
use crate::engine::Engine;
use crate::engine::context::{Context, Failure, StoreResult};
use crate::engine::filter::{Filter, search_by};
use crate::engine::output::Requester;
use crate::engine::settings;
use crate::engine::stream::{Cause, Stream};
use crate::limits;

const NOT_FOUND: &str = "404 Message Not Found";
const NO_RESULTS: &str = "404 No Results";
const BAD_REQUEST: &str = "408 Bad Request";

fn names_nothing(request: &GetRequest) -> bool {
    request.seq == 0
        && request.last_by_subj.is_empty()
        && request.next_by_subj.is_empty()
        && request.start_time.is_none()
}

fn contradicts_itself(request: &GetRequest) -> bool {
    let (has_start, has_time) = (request.seq > 0, request.start_time.is_some());
    let (has_next, has_several) = (
        !request.next_by_subj.is_empty(),
        !request.multi_last.is_empty(),
    );
    let is_more_than_last = has_start || has_time || has_next || has_several || request.batch > 0;
    (has_start && has_time)
        || (!request.last_by_subj.is_empty() && is_more_than_last)
        || (has_next && has_several)
        || (request.up_to_seq > 0 && request.up_to_time.is_some())
}

/// Refuses a request that does not ask for exactly one message.
pub(super) fn check_single(request: &GetRequest) -> Result<(), ErrorCode> {
    let is_batch = request.batch > 0 || request.max_bytes > 0;
    match is_batch || names_nothing(request) || contradicts_itself(request) {
        true => Err(ErrorCode::BAD_REQUEST),
        false => Ok(()),
    }
}

/// Where a search begins.
pub(super) fn start_of(
    request: &GetRequest,
    stream: &Stream,
    context: &mut Context,
) -> StoreResult<u64> {
    let Some(time) = request.start_time else {
        return Ok(request.seq);
    };
    let found = context.find_time(stream.id, time)?;
    Ok(found.unwrap_or(context.store.lane(stream.id).last_sequence() + 1))
}

/// The sequence that a request for one message means.
pub(super) fn locate(
    request: &GetRequest,
    stream: &Stream,
    context: &mut Context,
) -> StoreResult<u64> {
    let (id, start) = (stream.id, start_of(request, stream, context)?);
    let store = &mut context.store;
    let found = match (request.last_by_subj.as_str(), request.next_by_subj.as_str()) {
        ("", "") => Some(start),
        ("", next) => search_by(next, |keys| store.find_next(id, start, keys))?,
        (last, _) => search_by(last, |keys| store.find_last(id, u64::MAX, keys))?,
    };
    Ok(found.unwrap_or(0))
}

impl Engine {
    pub(super) fn get_message(&mut self, stream: &str, body: &[u8]) -> Reply {
        let request: GetRequest = parse_optional(body)?;
        check_single(&request)?;
        let (stream, context) = (self.streams.require(stream)?, &mut self.context);
        let seq = locate(&request, stream, context)?;
        let message = stream.read(seq, context, |entry, output| StoredMessage {
            subject: entry.key.to_owned(),
            seq,
            hdrs: Bytes::copy_from_slice(if request.no_hdr { &[] } else { entry.head }),
            data: Bytes::copy_from_slice(entry.body),
            time: output.timeline.stamp(entry.time),
        })?;
        let message = message.ok_or(ErrorCode::MESSAGE_NOT_FOUND)?;
        reply(&GetResponse { message })
    }

    pub(super) fn delete_message(&mut self, stream: &str, body: &[u8]) -> Reply {
        if super::expect_empty(body).is_ok() {
            return Err(ErrorCode::BAD_REQUEST.into());
        }
        let DeleteMessageRequest { seq, .. } = parse_optional(body)?;
        let (stream, context) = (self.streams.require(stream)?, &mut self.context);
        // nats-server's refusal depends on the storage and on where the sequence lies.
        let lane = context.store.lane(stream.id);
        let is_beyond = seq > lane.last_sequence();
        let is_interior = !is_beyond && lane.next(0).is_some_and(|first| first < seq);
        let failed = |why: &'static str| Err(ErrorCode::MESSAGE_DELETE.because(why).into());
        if stream.config.sealed {
            Err(ErrorCode::STREAM_SEALED.into())
        } else if stream.config.deny_delete {
            failed("message delete not permitted")
        } else if stream.remove(seq, Cause::Evicted, context)? {
            reply(&Success { success: true })
        } else if !stream.is_logged() || is_interior {
            let text = format!("sequence {seq} not found");
            Err(ErrorCode::SEQUENCE_NOT_FOUND.because(text).into())
        } else if is_beyond {
            failed("stream store EOF")
        } else {
            failed("no message found")
        }
    }

    /// `target` is the stream's name, and perhaps a subject after it. Returns whether that stream
    /// answers direct gets.
    pub(super) fn direct_get(
        &mut self,
        target: &str,
        message: &MessageRef<'_>,
        requester: &mut Requester<'_>,
    ) -> StoreResult<bool> {
        let (name, subject) = target.split_once('.').unwrap_or((target, ""));
        let Some(stream) = (self.streams.named(name)).filter(|one| one.config.allow_direct) else {
            return Ok(false);
        };
        let request = parse_direct(subject, message);
        // A batch that has sent some messages cannot be made again.
        if (request.as_ref()).is_ok_and(|one| one.batch <= 0 && one.multi_last.is_empty()) {
            self.context.begin_read();
        }
        let outcome = self.context.showing(stream.id, |context| {
            let mut get = DirectGet {
                stream,
                context,
                requester,
                last_sent: 0,
                bytes_sent: 0,
            };
            get.answer(request)
        });
        match outcome.map_err(Failure::from) {
            outcome if self.context.end_read(outcome.as_ref().err()) => Ok(true),
            Err(Failure::Store(error)) => Err(error),
            _ => stream.settle(&mut self.context).map(|()| true),
        }
    }
}

fn parse_direct(subject: &str, message: &MessageRef<'_>) -> Result<GetRequest, &'static str> {
    if needs_higher_level(message) {
        return Err(LEVEL_TOO_HIGH);
    }
    let mut request: GetRequest = match message.payload {
        [] => GetRequest::default(),
        body => buslane_wire::jetstream::parse_json(body).map_err(|_| "408 Malformed Request")?,
    };
    let is_blank = names_nothing(&request) && request.multi_last.is_empty();
    match (subject, is_blank) {
        ("", true) => return Err("408 Empty Request"),
        ("", false) => {}
        (_, true) => subject.clone_into(&mut request.last_by_subj),
        (_, false) => return Err(BAD_REQUEST),
    }
    match contradicts_itself(&request) || request.multi_last.len() > limits::LIST_ITEMS {
        true => Err(BAD_REQUEST),
        false => Ok(request),
    }
}

/// One direct get that is being answered. Its methods return the status that refuses it, if any.
struct DirectGet<'a, 'inbox> {
    stream: &'a mut Stream,
    context: &'a mut Context,
    requester: &'a mut Requester<'inbox>,
    last_sent: u64,
    bytes_sent: usize,
}

impl DirectGet<'_, '_> {
    fn answer(&mut self, request: Result<GetRequest, &'static str>) -> StoreResult<()> {
        let refusal = match request {
            Err(status) => Some(status),
            Ok(request) if !request.multi_last.is_empty() => self.last_of_each(&request)?,
            Ok(request) if request.batch > 0 => self.batch(&request)?,
            Ok(request) => {
                let sequence = locate(&request, self.stream, self.context)?;
                (!self.send(sequence, &request, None)?).then_some(NOT_FOUND)
            }
        };
        if let Some(status) = refusal {
            self.context.output.status(self.requester, status, &[]);
        }
        Ok(())
    }

    /// Returns whether the message is there. In a batch, `pending` is how many are left after it.
    fn send(
        &mut self,
        sequence: u64,
        request: &GetRequest,
        pending: Option<u64>,
    ) -> StoreResult<bool> {
        let stream = std::sync::Arc::clone(&self.stream.name);
        let size = self.stream.read(sequence, self.context, |entry, output| {
            let mut headers = std::mem::take(&mut output.scratch);
            headers.clear();
            let add_headers = |time: &str| {
                let [mut own, mut left, mut last] = [itoa::Buffer::new(); 3];
                let added = [
                    (name::STREAM, &*stream),
                    (name::SUBJECT, entry.key),
                    (name::SEQUENCE, own.format(sequence)),
                    (name::TIME_STAMP, time),
                    (name::NUM_PENDING, left.format(pending.unwrap_or(0))),
                    (name::LAST_SEQUENCE, last.format(self.last_sent)),
                ];
                let added = &added[..if pending.is_some() { 6 } else { 4 }];
                // Names and subjects hold no line break.
                HeaderBlock::from_raw(entry.head).extend_unchecked_into(&mut headers, added);
            };
            if !request.no_hdr {
                output.timeline.stamp(entry.time).with_text(add_headers);
            }
            output.answer(self.requester, &headers, entry.body);
            output.scratch = headers;
            entry.key.len() + entry.head.len() + entry.body.len()
        })?;
        if let Some(size) = size {
            (self.last_sent, self.bytes_sent) = (sequence, self.bytes_sent + size);
        }
        Ok(size.is_some())
    }

    /// Whether a batch that has sent `count` messages is complete.
    fn is_done(&self, count: usize, request: &GetRequest) -> bool {
        let is_reached = |amount: usize, limit: i64| settings::exceeds(amount as u64 + 1, limit);
        // Each message also costs its added headers, however small it is itself.
        self.bytes_sent + 256 * count >= limits::DIRECT_GET_BYTES
            || is_reached(self.bytes_sent, request.max_bytes)
            || is_reached(count, request.batch)
    }

    fn end(&mut self, pending: u64, up_to: Option<u64>) -> Option<&'static str> {
        let mut headers: Vec<(&str, &dyn Display)> = vec![
            (name::NUM_PENDING, &pending),
            (name::LAST_SEQUENCE, &self.last_sent),
        ];
        if let Some(up_to) = &up_to {
            headers.push((name::UP_TO_SEQUENCE, up_to));
        }
        (self.context.output).status(self.requester, "204 EOB", &headers);
        None
    }

    fn batch(&mut self, request: &GetRequest) -> StoreResult<Option<&'static str>> {
        let (id, mut from) = (
            self.stream.id,
            start_of(request, self.stream, self.context)?,
        );
        let filter = Filter::new(std::slice::from_ref(&request.next_by_subj));
        let mut pending = filter.search(|keys| self.context.store.count(id, from, keys))?;
        let mut count = 0;
        while pending > 0 && !self.is_done(count, request) {
            let next = filter.search(|keys| self.context.store.find_next(id, from, keys))?;
            let Some(sequence) = next else { break };
            (from, pending) = (sequence + 1, pending - 1);
            count += usize::from(self.send(sequence, request, Some(pending))?);
        }
        Ok(match count {
            0 => Some(NOT_FOUND),
            _ => self.end(pending, None),
        })
    }

    fn last_of_each(&mut self, request: &GetRequest) -> StoreResult<Option<&'static str>> {
        let id = self.stream.id;
        let last = self.context.store.lane(id).last_sequence();
        let up_to = match (request.up_to_time, request.up_to_seq) {
            (Some(time), _) => (self.context.find_time(id, time)?).map_or(last, |later| later - 1),
            (None, 0) => last,
            (None, sequence) => sequence,
        };
        let (filter, store) = (Filter::new(&request.multi_last), &mut self.context.store);
        let mut found = filter.search(|keys| store.find_last_of_each(id, up_to, keys))?;
        if found.is_empty() {
            return Ok(Some(NO_RESULTS));
        } else if found.len() > limits::DIRECT_GET_SUBJECTS {
            return Ok(Some("413 Too Many Results"));
        }
        found.retain(|sequence| *sequence >= request.seq);
        let mut count = 0;
        while count < found.len() && !self.is_done(count, request) {
            let pending = (found.len() - count - 1) as u64;
            self.send(found[count], request, Some(pending))?;
            count += 1;
        }
        Ok(self.end((found.len() - count) as u64, Some(up_to)))
    }
}
