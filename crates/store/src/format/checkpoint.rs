//! Everything in memory at one position in the log.
//!
//! ```text
//! checkpoint: prelude | position | last lane id | lane count | lanes | notes | checksum u32
//! ```

use super::segment::HEADER;
use super::{PRELUDE, VERSION, prelude, seal, unseal};
use crate::Snapshot;
use crate::codec::{Encode, Malformed};
use crate::lane::{Lane, LaneId, Lanes};

/// A place between two commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) segment: u64,
    pub(crate) offset: usize,
    pub(crate) next_commit: u64,
}

impl Position {
    /// Where a new store begins.
    pub(crate) const START: Self = Self {
        segment: 1,
        offset: HEADER,
        next_commit: 1,
    };
}

/// About what a key adds to a checkpoint.
#[inline]
pub(crate) fn key_size(key: &str) -> u64 {
    key.len() as u64 + 12
}

/// What comes before the lanes. The whole is finished by [`finish`], which can run elsewhere.
pub(crate) fn begin(position: Position, last_lane: LaneId, lanes: usize) -> Snapshot {
    let mut out = prelude(VERSION);
    out.number(position.segment).number(position.offset as u64);
    out.number(position.next_commit).number(last_lane);
    out.number(lanes as u64);
    out.into()
}

pub(crate) fn finish(checkpoint: &mut Vec<u8>) {
    seal(checkpoint, 0, 0);
}

/// Also returns the owner's notes.
pub(crate) fn decode(file: &[u8]) -> Result<(Position, Lanes, &[u8]), Malformed> {
    let mut input = unseal(file, 0)?;
    input.take(PRELUDE)?;
    let position = Position {
        segment: input.number()?,
        offset: input.number()?,
        next_commit: input.number()?,
    };
    let mut lanes = Lanes::default();
    lanes.last_id = input.number()?;
    for _ in 0..input.number::<u64>()? {
        lanes.insert(Lane::decode(&mut input)?);
    }
    Ok((position, lanes, input.rest()))
}
