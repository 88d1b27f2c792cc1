//! A segment's header, and the commits that follow it.
//!
//! ```text
//! header: prelude | id u64 | salt u64 | first commit u64 | checksum u32
//! commit: salt u64 | number u64 | length u32 | checksum u32 | records
//! ```
//!
//! Checksums are seeded with the segment's random salt and their own offset, so neither stale bytes
//! in a recycled file nor a payload that imitates a frame can pass for one.

use std::ops::Range;

use super::{PRELUDE, VERSION, checksum, prelude, seal, unseal};
use crate::codec::{Decoder, Malformed};

pub(crate) const HEADER: usize = PRELUDE + 28;
pub(crate) const COMMIT_HEADER: usize = 24;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) id: u64,
    pub(crate) salt: u64,
    /// The number of the first commit in it. Numbers run on without a gap from segment to segment.
    pub(crate) first_commit: u64,
}

/// A commit whose header is intact. Its records may not be, and may lie beyond the file's end.
#[derive(Clone, Debug)]
pub(crate) struct Commit {
    pub(crate) number: u64,
    pub(crate) records: Range<usize>,
}

impl Commit {
    pub(crate) fn start(&self) -> usize {
        self.records.start - COMMIT_HEADER
    }
}

impl Header {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = prelude(VERSION);
        for field in [self.id, self.salt, self.first_commit] {
            out.extend_from_slice(&field.to_le_bytes());
        }
        seal(&mut out, 0, 0);
        out
    }

    pub(crate) fn decode(file: &[u8]) -> Result<Self, Malformed> {
        let mut fields = unseal(Decoder::new(file).take(HEADER)?, 0)?;
        fields.take(PRELUDE)?;
        Ok(Self {
            id: fields.u64()?,
            salt: fields.u64()?,
            first_commit: fields.u64()?,
        })
    }

    /// The seed for the checksum of a frame at this offset.
    #[inline]
    pub(crate) fn seed(&self, offset: usize) -> u64 {
        self.salt.wrapping_add(offset as u64)
    }

    /// Fills in the space that was left at the front of `commit`, which will lie at `offset`.
    pub(crate) fn frame_commit(&self, commit: &mut [u8], number: u64, offset: usize) {
        let length = (commit.len() - COMMIT_HEADER) as u32;
        commit[..8].copy_from_slice(&self.salt.to_le_bytes());
        commit[8..16].copy_from_slice(&number.to_le_bytes());
        commit[16..20].copy_from_slice(&length.to_le_bytes());
        let sum = checksum(&commit[..20], self.seed(offset));
        commit[20..COMMIT_HEADER].copy_from_slice(&sum.to_le_bytes());
    }

    pub(super) fn commit_at(&self, file: &[u8], offset: usize) -> Option<Commit> {
        let start = offset + COMMIT_HEADER;
        let mut fields = unseal(file.get(offset..start)?, self.seed(offset)).ok()?;
        let (salt, number) = (fields.u64().ok()?, fields.u64().ok()?);
        let records = start..start + fields.u32().ok()? as usize;
        (salt == self.salt).then_some(Commit { number, records })
    }

    /// The commits from `offset` on, up to the first whose header is not intact.
    pub(crate) fn commits(self, file: &[u8], offset: usize) -> impl Iterator<Item = Commit> {
        std::iter::successors(self.commit_at(file, offset), move |commit| {
            self.commit_at(file, commit.records.end)
        })
    }

    /// Whether any commit was begun after `offset`, which proves that those before were synced.
    pub(crate) fn has_commit_after(&self, file: &[u8], offset: usize) -> bool {
        self.commit_after(file, offset).is_some()
    }

    /// The first commit at or after `offset` whose header is intact.
    pub(crate) fn commit_after(&self, file: &[u8], offset: usize) -> Option<Commit> {
        let salt = self.salt.to_le_bytes();
        self.commit_at(file, offset).or_else(|| {
            memchr::memmem::find_iter(file.get(offset..)?, &salt)
                .find_map(|found| self.commit_at(file, offset + found))
        })
    }

    /// Replaces a damaged header, since the first commit repeats its fields.
    pub(crate) fn from_first_commit(id: u64, file: &[u8]) -> Option<Self> {
        let mut fields = Decoder::new(file.get(HEADER..)?);
        let header = Self {
            id,
            salt: fields.u64().ok()?,
            first_commit: fields.u64().ok()?,
        };
        header.commit_at(file, HEADER).map(|_| header)
    }
}
