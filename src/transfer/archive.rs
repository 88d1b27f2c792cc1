//! The archive of one org. `docs/moving.md` gives the format.
//!
//! Each record ends with a checksum of the whole file so far, and the last says that it is the last.
//! So a record that is changed, moved, lost or added is found before it is believed.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use anyhow::{Context as _, anyhow, bail, ensure};
use buslane_bus::transfer::{ConsumerImage, StreamImage, Unsettled};
use buslane_bus::wire::Timestamp;
use buslane_bus::wire::jetstream::StoredMessage;
use bytes::{Buf as _, BufMut as _, Bytes};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

const MAGIC: &[u8; 12] = b"buslane-org\n";
const VERSION: u32 = 1;
/// A page of messages and the largest message that a server takes, with room to spare.
const MAX_RECORD_BYTES: u32 = 128 << 20;
/// Of revoked tokens or unsettled messages, in one record.
pub(super) const LIST_ITEMS: usize = 4096;
const DAMAGED: &str = "the archive is damaged";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Header {
    pub(super) org: String,
    pub(super) exported_at: Timestamp,
    pub(super) release: String,
    pub(super) suspended: bool,
    pub(super) quotas: BTreeMap<String, Option<u64>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Trailer {
    pub(super) of_one_moment: bool,
}

/// A stream is followed by its consumers, each with its unsettled messages, and then by its messages.
#[derive(Debug)]
pub(super) enum Record {
    Header(Header),
    Revoked(Vec<String>),
    Stream(Box<StreamImage>),
    Consumer(Box<ConsumerImage>),
    Unsettled(Vec<Unsettled>),
    Messages(Vec<StoredMessage>),
    Trailer(Trailer),
}

impl Record {
    fn encode(&self) -> serde_json::Result<(u8, Vec<u8>)> {
        use serde_json::to_vec;
        Ok(match self {
            Self::Header(header) => (b'H', to_vec(header)?),
            Self::Revoked(ids) => (b'R', to_vec(ids)?),
            Self::Stream(image) => (b'S', to_vec(image)?),
            Self::Consumer(image) => (b'C', to_vec(image)?),
            Self::Unsettled(list) => (b'U', to_vec(list)?),
            Self::Messages(messages) => (b'M', encode_messages(messages)),
            Self::Trailer(trailer) => (b'T', to_vec(trailer)?),
        })
    }

    fn decode(kind: u8, body: Bytes) -> anyhow::Result<Self> {
        use serde_json::from_slice;
        Ok(match kind {
            b'H' => Self::Header(from_slice(&body)?),
            b'R' => Self::Revoked(from_slice(&body)?),
            b'S' => Self::Stream(from_slice(&body)?),
            b'C' => Self::Consumer(from_slice(&body)?),
            b'U' => Self::Unsettled(from_slice(&body)?),
            b'M' => Self::Messages(decode_messages(body).context("a message is malformed")?),
            b'T' => Self::Trailer(from_slice(&body)?),
            _ => bail!("a record is of no known kind"),
        })
    }
}

fn encode_messages(messages: &[StoredMessage]) -> Vec<u8> {
    let mut body = Vec::new();
    for message in messages {
        body.put_u64(message.seq);
        body.put_i64(message.time.unix_nanoseconds());
        for part in [message.subject.as_bytes(), &message.hdrs, &message.data] {
            body.put_u32(part.len() as u32);
            body.put_slice(part);
        }
    }
    body
}

fn decode_messages(mut body: Bytes) -> Option<Vec<StoredMessage>> {
    let mut messages = Vec::new();
    while !body.is_empty() {
        let (seq, time) = (body.try_get_u64().ok()?, body.try_get_i64().ok()?);
        let mut part = || {
            let length = body.try_get_u32().ok()? as usize;
            (length <= body.len()).then(|| body.split_to(length))
        };
        messages.push(StoredMessage {
            seq,
            time: Timestamp::from_unix_nanoseconds(time),
            subject: str::from_utf8(&part()?).ok()?.to_owned(),
            hdrs: part()?,
            data: part()?,
        });
    }
    Some(messages)
}

pub(super) struct Writer<W> {
    output: W,
    checksum: Xxh3Default,
}

impl<W: Write> Writer<W> {
    pub(super) fn new(output: W) -> io::Result<Self> {
        let checksum = Xxh3Default::new();
        let mut writer = Self { output, checksum };
        writer.put(MAGIC)?;
        writer.put(&VERSION.to_be_bytes())?;
        Ok(writer)
    }

    pub(super) fn write(&mut self, record: &Record) -> io::Result<()> {
        let (kind, body) = record.encode()?;
        let length = u32::try_from(body.len())
            .ok()
            .filter(|length| *length <= MAX_RECORD_BYTES);
        let length = length.ok_or_else(|| io::Error::other("a record is too large"))?;
        self.put(&[kind])?;
        self.put(&length.to_be_bytes())?;
        self.put(&body)?;
        self.put(&self.checksum.digest().to_be_bytes())
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.output.write_all(bytes)
    }

    pub(super) fn into_inner(self) -> W {
        self.output
    }
}

pub(super) struct Reader<R> {
    input: R,
    checksum: Xxh3Default,
    offset: u64,
}

impl<R: Read> Reader<R> {
    pub(super) fn new(input: R) -> anyhow::Result<Self> {
        let mut reader = Self {
            input,
            checksum: Xxh3Default::new(),
            offset: 0,
        };
        let magic = reader.take_up_to(MAGIC.len() as u32)?;
        ensure!(
            magic == MAGIC[..],
            "this is not an archive from `buslane org export`"
        );
        match reader.take(4)?.get_u32() {
            VERSION => Ok(reader),
            0 => bail!("{DAMAGED}: its version is 0"),
            version => bail!(
                "the archive has format {version}, and this release reads up to {VERSION}; use a newer buslane"
            ),
        }
    }

    /// Nothing may be read after the trailer.
    pub(super) fn read(&mut self) -> anyhow::Result<Record> {
        let (start, mut head) = (self.offset, self.take(5)?);
        let damaged = || anyhow!("{DAMAGED}: the record at byte {start} fails its checksum");
        let (kind, length) = (head.get_u8(), head.get_u32());
        ensure!(length <= MAX_RECORD_BYTES, damaged());
        let body = self.take(length)?;
        let expected = self.checksum.digest();
        ensure!(self.take(8)?.get_u64() == expected, damaged());
        let record = Record::decode(kind, body).context(DAMAGED)?;
        if matches!(record, Record::Trailer(_)) {
            ensure!(
                self.take_up_to(1)?.is_empty(),
                "{DAMAGED}: something follows its end"
            );
        }
        Ok(record)
    }

    fn take(&mut self, length: u32) -> anyhow::Result<Bytes> {
        let bytes = self.take_up_to(length)?;
        let is_whole = bytes.len() == length as usize;
        ensure!(
            is_whole,
            "{DAMAGED}: it is cut short at byte {}",
            self.offset
        );
        Ok(bytes)
    }

    fn take_up_to(&mut self, length: u32) -> io::Result<Bytes> {
        let mut bytes = Vec::new();
        self.offset += (&mut self.input)
            .take(length.into())
            .read_to_end(&mut bytes)? as u64;
        self.checksum.update(&bytes);
        Ok(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> StoredMessage {
        StoredMessage {
            subject: "pub.a.é".into(),
            seq: 7,
            hdrs: Bytes::from_static(b"NATS/1.0\r\nA: b\r\n\r\n"),
            data: Bytes::from_static(b"\0\xff"),
            time: Timestamp::from_unix_nanoseconds(1234),
        }
    }

    fn archive() -> Vec<u8> {
        let mut writer = Writer::new(Vec::new()).unwrap();
        let of_one_moment = true;
        for record in [
            Record::Revoked(vec!["x".into()]),
            Record::Messages(vec![message(), message()]),
            Record::Trailer(Trailer { of_one_moment }),
        ] {
            writer.write(&record).unwrap();
        }
        writer.into_inner()
    }

    fn messages(bytes: &[u8]) -> anyhow::Result<Vec<StoredMessage>> {
        let (mut reader, mut all) = (Reader::new(bytes)?, Vec::new());
        loop {
            match reader.read()? {
                Record::Messages(messages) => all.extend(messages),
                Record::Trailer(_) => return Ok(all),
                _ => {}
            }
        }
    }

    #[test]
    fn any_flipped_bit_lost_tail_or_added_byte_is_refused() {
        let whole = archive();
        assert_eq!(messages(&whole).unwrap(), [message(), message()]);
        for bit in 0..whole.len() * 8 {
            let mut changed = whole.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(messages(&changed).is_err(), "bit {bit}");
            assert!(messages(&whole[..bit / 8]).is_err(), "{} bytes", bit / 8);
        }
        assert!(messages(&[&whole[..], b"\n"].concat()).is_err());
    }
}
