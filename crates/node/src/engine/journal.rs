//! The engine's notes in the store: everything about streams and consumers except the messages.
//!
//! A note states a result, never a request, so replaying one needs no decision and cannot come
//! out differently in a later release. A checkpoint is the notes that rebuild the present state.
//! These bytes are part of the store's format: a tag's meaning never changes.

use buslane_store::codec::{Decoder, Encode, Malformed};

use super::consumer::{Change, Pair, Position, Unsettled};
use super::context::{Slot, Time};
use super::stream::Fingerprint;
use crate::routing::StreamId;

/// The most that a [`Note::Seen`] takes: two numbers, its kind, and three wide values.
pub(super) const MAX_SEEN_BYTES: u64 = 2 * 10 + 1 + 3 * 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Note<'a> {
    /// The stream was created or updated; its config is JSON.
    Stream {
        created: Time,
        config: &'a [u8],
    },
    StreamGone,
    /// A message had a `Nats-Msg-Id`.
    Seen {
        sequence: u64,
        time: Time,
        fingerprint: Fingerprint,
    },
    LastId {
        sequence: u64,
        id: &'a [u8],
    },
    /// A message has a `Nats-TTL`.
    Lifetime {
        sequence: u64,
        end: Time,
    },
    /// A consumer was created or updated. Up to `selection_end` it delivers only the last message
    /// of each subject.
    Consumer {
        slot: Slot,
        created: Time,
        selection_end: u64,
        config: &'a [u8],
    },
    ConsumerGone(Slot),
    Progress(Slot, Change),
}

impl<'a> Note<'a> {
    #[inline]
    pub(super) fn encode(self, stream: StreamId, out: &mut Vec<u8>) {
        out.number(stream);
        match self {
            Self::Stream { created, config } => out.number(1).wide(created).bytes(config),
            Self::StreamGone => out.number(2),
            Self::Seen {
                sequence,
                time,
                fingerprint: [low, high],
            } => (out.number(3).number(sequence).wide(time))
                .wide(low)
                .wide(high),
            Self::LastId { sequence, id } => out.number(4).number(sequence).bytes(id),
            Self::Lifetime { sequence, end } => out.number(5).number(sequence).wide(end),
            Self::Consumer {
                slot,
                created,
                selection_end,
                config,
            } => (out.number(6).number(slot.into()).wide(created))
                .number(selection_end)
                .bytes(config),
            Self::ConsumerGone(slot) => out.number(7).number(slot.into()),
            Self::Progress(slot, change) => encode_change(slot.into(), change, out),
        };
    }

    pub(super) fn decode(input: &mut Decoder<'a>) -> Result<(StreamId, Self), Malformed> {
        let stream = input.number()?;
        let note = match input.number::<u8>()? {
            1 => Self::Stream {
                created: input.wide()?,
                config: input.bytes()?,
            },
            2 => Self::StreamGone,
            3 => Self::Seen {
                sequence: input.number()?,
                time: input.wide()?,
                fingerprint: [input.wide()?, input.wide()?],
            },
            4 => Self::LastId {
                sequence: input.number()?,
                id: input.bytes()?,
            },
            5 => Self::Lifetime {
                sequence: input.number()?,
                end: input.wide()?,
            },
            6 => Self::Consumer {
                slot: input.number()?,
                created: input.wide()?,
                selection_end: input.number()?,
                config: input.bytes()?,
            },
            7 => Self::ConsumerGone(input.number()?),
            tag => Self::Progress(input.number()?, decode_change(tag, input)?),
        };
        Ok((stream, note))
    }
}

#[inline]
fn encode_change(slot: u64, change: Change, out: &mut Vec<u8>) -> &mut Vec<u8> {
    match change {
        Change::Hold(sequence, held) => (out.number(8).number(slot).number(sequence))
            .number(held.first_delivery)
            .number(held.deliveries)
            .wide(held.deadline),
        Change::Settle(sequence) => out.number(9).number(slot).number(sequence),
        Change::Exhaust(sequence) => out.number(10).number(slot).number(sequence),
        Change::Move(position) => (out.number(11).number(slot).number(position.cursor))
            .number(position.delivered.consumer)
            .number(position.delivered.stream)
            .number(position.floor.consumer)
            .number(position.floor.stream),
    }
}

fn decode_change(tag: u8, input: &mut Decoder<'_>) -> Result<Change, Malformed> {
    let pair = |input: &mut Decoder<'_>| {
        Ok(Pair {
            consumer: input.number()?,
            stream: input.number()?,
        })
    };
    Ok(match tag {
        8 => Change::Hold(
            input.number()?,
            Unsettled {
                first_delivery: input.number()?,
                deliveries: input.number()?,
                deadline: input.wide()?,
            },
        ),
        9 => Change::Settle(input.number()?),
        10 => Change::Exhaust(input.number()?),
        11 => Change::Move(Position {
            cursor: input.number()?,
            delivered: pair(input)?,
            floor: pair(input)?,
        }),
        _ => return Err(Malformed),
    })
}

/// Notes about the clock name this stream, which never exists.
pub(super) const CLOCK: StreamId = 0;

#[derive(serde::Serialize, serde::Deserialize)]
struct ClockNote {
    clock_offset: Time,
}

/// Notes that from `start` on, the time of day is the engine's time plus `offset`. It is written as
/// a stream that is created and deleted at once, which the first release reads and ignores.
pub(super) fn encode_clock(start: Time, offset: Time, out: &mut Vec<u8>) {
    let (created, config) = (
        start,
        &to_json(&ClockNote {
            clock_offset: offset,
        }),
    );
    Note::Stream { created, config }.encode(CLOCK, out);
    Note::StreamGone.encode(CLOCK, out);
}

pub(super) fn decode_clock_offset(config: &[u8]) -> Result<Time, Malformed> {
    from_json(config).map(|note: ClockNote| note.clock_offset)
}

/// A config as its note holds it.
pub(super) fn to_json(config: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(config).unwrap_or_default()
}

pub(super) fn from_json<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T, Malformed> {
    serde_json::from_slice(json).map_err(|_| Malformed)
}
