//! A message arrives from another server, with the sequence and the time that it had there.

use buslane_store::Entry;
use buslane_wire::jetstream::ErrorCode;
use buslane_wire::{MessageRef, Timestamp};

use super::directives::Directives;
use super::{Stream, dedup};
use crate::engine::context::{Context, Failure, after};
use crate::engine::journal::Note;

impl Stream {
    /// Uses up the sequences to this one, and stores `message` under it. The stream must have no
    /// consumers yet, which would have to count it.
    pub(in crate::engine) fn load(
        &mut self,
        sequence: u64,
        time: Timestamp,
        message: Option<&MessageRef<'_>>,
        context: &mut Context,
    ) -> Result<(), Failure> {
        let lane = context.store.lane(self.id);
        let (last, last_time) = (lane.last_sequence(), lane.last_time());
        // No two messages share a time, and none is from the future.
        let time = (context.output.timeline.deadline(time).min(context.now)).max(last_time + 1);
        if self.config.sealed {
            return Err(ErrorCode::STREAM_SEALED.into());
        } else if !self.consumers.is_empty() || (message.is_some() && sequence <= last) {
            let text = "messages are loaded in order, and before any consumer is made";
            return Err(ErrorCode::BAD_REQUEST.because(text).into());
        }
        let Some(message) = message else {
            return Ok(context.store.advance(self.id, sequence, time)?);
        };
        let entry = Entry {
            time,
            weight: self.weight(message),
            key: message.subject,
            head: message.headers.as_bytes(),
            body: message.payload,
        };
        self.claim_space(entry.weight, context)?;
        context.store.advance(self.id, sequence - 1, last_time)?;
        context.store.append(self.id, &entry)?;

        let asked = Directives::read(message.headers);
        self.start_ageing(sequence, time, asked.lifetime(), context);
        let forgotten_at = after(time, self.config.duplicate_window);
        if !asked.id.is_empty() && forgotten_at > context.now {
            let seen = Note::Seen {
                sequence,
                time,
                fingerprint: dedup::fingerprint(asked.id),
            };
            self.record(seen, context);
            self.wake_by(forgotten_at, context);
        }
        if !asked.id.is_empty() {
            let id = asked.id;
            self.record(Note::LastId { sequence, id }, context);
        }
        self.restore_limits(message.subject, context);
        Ok(())
    }
}
