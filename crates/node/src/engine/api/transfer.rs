//! Serves the requests of [`crate::transfer`].

use buslane_wire::jetstream::ErrorCode;
use buslane_wire::{HeaderBlock, MessageRef, Timestamp};

use super::consumers::find;
use super::{Reply, parse, parse_optional, reply};
use crate::engine::Engine;
use crate::limits;
use crate::transfer::{EraseReply, EraseRequest, Progress, ProgressRequest, UNSETTLED_PER_PAGE};

const DONE: &[u8] = br#"{"success":true}"#;

impl Engine {
    /// `target` is the request's subject from the stream's name on.
    pub(super) fn load_message(&mut self, target: &str, request: &MessageRef<'_>) -> Reply {
        let mut parts = target.splitn(5, '.');
        let stream = self.streams.require(parts.next().unwrap_or_default())?;
        let mut numbers = || Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?));
        let (sequence, time) = (numbers())
            .filter(|(sequence, _)| *sequence <= limits::LARGEST_SEQUENCE)
            .ok_or(ErrorCode::BAD_REQUEST)?;
        let message = parts.next().map(|head_bytes| {
            let (head, payload) = request.payload.split_at_checked(head_bytes.parse().ok()?)?;
            Some(MessageRef {
                subject: parts.next()?,
                reply: None,
                headers: HeaderBlock::from_raw(head),
                payload,
            })
        });
        let message = message
            .map(|it| it.ok_or(ErrorCode::BAD_REQUEST))
            .transpose()?;
        let time = Timestamp::from_unix_nanoseconds(time);
        stream.load(sequence, time, message.as_ref(), &mut self.context)?;
        Ok(DONE.to_vec())
    }

    pub(super) fn read_progress(&mut self, stream: &str, name: &str, body: &[u8]) -> Reply {
        let ProgressRequest { after } = parse_optional(body)?;
        let (_, consumer) = find(self.streams.require(stream)?, name)?;
        reply(&consumer.export(after, &self.context))
    }

    pub(super) fn place_consumer(&mut self, stream: &str, name: &str, body: &[u8]) -> Reply {
        let progress: Progress = parse(body)?;
        let (stream, context) = (self.streams.require(stream)?, &mut self.context);
        let (delivered, floor) = (progress.delivered, progress.ack_floor);
        let is_sound = progress.unsettled.len() <= UNSETTLED_PER_PAGE
            && (floor.0 <= delivered.0 && floor.1 <= delivered.1)
            && delivered.0.max(delivered.1) <= limits::LARGEST_SEQUENCE
            && progress.unsettled.iter().all(|one| {
                (1..=delivered.1).contains(&one.sequence)
                    && (1..=limits::LARGEST_SEQUENCE).contains(&one.first_delivery)
                    && one.deliveries <= limits::LARGEST_SEQUENCE
            });
        if !is_sound {
            let text = "the consumer's progress contradicts itself";
            return Err(ErrorCode::BAD_REQUEST.because(text).into());
        } else if stream.is_logged() {
            context.claim_disk(body.len())?;
        }
        find(stream, name)?.1.import(&progress, context);
        Ok(DONE.to_vec())
    }

    pub(super) fn erase(&mut self, body: &[u8]) -> Reply {
        let (EraseRequest { begin }, store) = (parse_optional(body)?, &mut self.context.store);
        if begin {
            store.begin_erasure();
        }
        let bytes_left = store.erasure_left();
        reply(&EraseReply { bytes_left })
    }
}
