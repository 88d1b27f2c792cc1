//! Reading the batch that a producer sends for one partition.

use buslane_queue::partitions::{LogRecord, Sequenced};
use bytes::{Buf as _, Bytes};

use super::inflate::Codec;
use super::{CHECKED_FROM, COUNTED_FROM, HEADER_BYTES, MAGIC, checksum};

/// Inflated.
pub(crate) const MAX_BATCH_BYTES: usize = 16 << 20;
const MAX_RECORDS: usize = 250_000;
const MAX_HEADERS: usize = 1000;
/// A record or a header takes far more memory than its bytes. A batch may have one of each for so
/// many bytes of its limit.
const BYTES_PER_RECORD: usize = MAX_BATCH_BYTES / MAX_RECORDS;
const BYTES_PER_HEADER: usize = 32;
const TRANSACTIONAL_OR_CONTROL: i16 = 0x30;
const CUT_SHORT: ReadError = ReadError::Malformed("a length does not fit what follows it");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadError {
    BadChecksum,
    OldFormat,
    UnknownCodec,
    TooLarge,
    Malformed(&'static str),
}

/// A batch whose header and checksum are sound.
#[derive(Clone, Debug)]
pub(crate) struct Incoming {
    pub(crate) sequenced: Option<Sequenced>,
    /// As the header claims.
    pub(crate) count: usize,
    codec: Option<Codec>,
    base_timestamp: i64,
    records: Bytes,
}

impl Incoming {
    /// The producer that a batch claims, even if it is damaged.
    pub(crate) fn claimed_producer(batch: &[u8]) -> Option<Sequenced> {
        let mut fields = batch.get(43..HEADER_BYTES)?;
        Some(Sequenced {
            producer: fields.get_i64().try_into().ok()?,
            epoch: fields.get_i16().try_into().ok()?,
            first: fields.get_i32().try_into().ok()?,
        })
    }

    pub(crate) fn check(batch: Bytes) -> Result<Self, ReadError> {
        // The older formats have their number in the same place.
        if batch.get(16).is_some_and(|magic| *magic < MAGIC) {
            return Err(ReadError::OldFormat);
        }
        let mut header = batch.get(8..HEADER_BYTES).ok_or(CUT_SHORT)?;
        let (length, _leader_epoch, magic) = (header.get_u32(), header.get_i32(), header.get_u8());
        if magic != MAGIC || length as usize != batch.len() - COUNTED_FROM {
            return Err(ReadError::Malformed(
                "a partition takes exactly one batch, in format 2",
            ));
        } else if header.get_u32() != checksum(&batch[CHECKED_FROM..]) {
            return Err(ReadError::BadChecksum);
        }
        let (attributes, last_delta) = (header.get_i16(), header.get_i32());
        let (base_timestamp, _max_timestamp, producer) =
            (header.get_i64(), header.get_i64(), header.get_i64());
        header.advance(6);
        let (count, sequenced) = (header.get_i32(), Self::claimed_producer(&batch));
        let codecs = [
            None,
            Some(Codec::Gzip),
            Some(Codec::Snappy),
            Some(Codec::Lz4),
            Some(Codec::Zstd),
        ];
        let codec = *codecs
            .get(attributes as usize & 7)
            .ok_or(ReadError::UnknownCodec)?;
        if attributes & TRANSACTIONAL_OR_CONTROL != 0 {
            return Err(ReadError::Malformed("transactions are not supported"));
        } else if count < 1 || last_delta != count - 1 {
            return Err(ReadError::Malformed(
                "it has no records, or its last offset is not their count",
            ));
        } else if producer >= 0 && sequenced.is_none() {
            return Err(ReadError::Malformed(
                "its producer's epoch or sequence is negative",
            ));
        }
        Ok(Self {
            sequenced,
            count: count as usize,
            codec,
            base_timestamp,
            records: batch.slice(HEADER_BYTES..),
        })
    }

    /// Gives the records, and how much of `limit` they have used.
    pub(crate) fn read(&self, limit: usize) -> Result<(Vec<LogRecord>, usize), ReadError> {
        /// Setting a decoder up takes about as long as inflating this much.
        const CODEC_BYTES: usize = 16 << 10;
        let least = (self.count * BYTES_PER_RECORD).max(self.codec.map_or(0, |_| CODEC_BYTES));
        let mut bytes = match self.codec {
            _ if self.count > MAX_RECORDS => return Err(ReadError::TooLarge),
            _ if self.records.len() > limit || least > limit => return Err(ReadError::TooLarge),
            Some(codec) => codec.inflate(&self.records, limit)?.into(),
            None => self.records.clone(),
        };
        let (length, mut headers, mut records) = (bytes.len(), 0, Vec::new());
        for index in 0..self.count {
            let record = sized(&mut bytes)?.ok_or(CUT_SHORT)?;
            let record = self.read_record(record, index)?;
            headers += record.headers.len() * BYTES_PER_HEADER;
            if headers > limit {
                return Err(ReadError::TooLarge);
            }
            records.push(record);
        }
        match bytes.is_empty() {
            true => Ok((records, length.max(least).max(headers))),
            false => Err(ReadError::Malformed("it has more records than it counts")),
        }
    }

    fn read_record(&self, mut bytes: Bytes, index: usize) -> Result<LogRecord, ReadError> {
        let bytes = &mut bytes;
        bytes.try_get_u8().map_err(|_| CUT_SHORT)?;
        let timestamp = self.base_timestamp.wrapping_add(varint(bytes)?);
        if varint(bytes)? != index as i64 {
            return Err(ReadError::Malformed(
                "its records' offsets do not count up from 0",
            ));
        }
        let (key, value, mut headers) = (sized(bytes)?, sized(bytes)?, Vec::new());
        let count = usize::try_from(varint(bytes)?)
            .ok()
            .filter(|count| *count <= bytes.len());
        match count.ok_or(CUT_SHORT)? {
            count if count > MAX_HEADERS => return Err(ReadError::TooLarge),
            count => {
                for _ in 0..count {
                    let name = sized(bytes)?.and_then(|name| String::from_utf8(name.into()).ok());
                    let name = name.ok_or(ReadError::Malformed(
                        "a header's name is null, or not UTF-8",
                    ))?;
                    headers.push((name, sized(bytes)?));
                }
            }
        }
        (bytes.is_empty().then_some(LogRecord {
            key,
            value,
            headers,
            timestamp,
        }))
        .ok_or(CUT_SHORT)
    }
}

/// In zigzag form.
fn varint(bytes: &mut Bytes) -> Result<i64, ReadError> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            bytes.advance(index + 1);
            return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    Err(CUT_SHORT)
}

fn sized(bytes: &mut Bytes) -> Result<Option<Bytes>, ReadError> {
    match varint(bytes)? {
        -1 => Ok(None),
        length if (0..=bytes.len() as i64).contains(&length) => {
            Ok(Some(bytes.split_to(length as usize)))
        }
        _ => Err(CUT_SHORT),
    }
}
