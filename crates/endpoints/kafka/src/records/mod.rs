//! Batches of records, in format 2. No I/O.
//!
//! `kafka-protocol` inflates without a limit and merges repeated headers, so it is only the oracle
//! in tests.

mod inflate;
mod read;
mod write;

pub(crate) use self::read::{Incoming, MAX_BATCH_BYTES, ReadError};
pub(crate) use self::write::write;

const MAGIC: u8 = 2;
/// Where the bytes begin that the length counts, and those that the checksum covers.
const COUNTED_FROM: usize = 12;
const CHECKED_FROM: usize = 21;
const HEADER_BYTES: usize = 61;

pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes) as u32
}
