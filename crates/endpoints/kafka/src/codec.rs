//! The requests and versions that are served, and decoding one within bounds. No I/O.
//!
//! `kafka-protocol` checks a length against the bytes that remain. That still lets a count reserve
//! a hundred times a frame's size, so it reads through [`Bounded`].

use std::ops::{Range, RangeInclusive};

use bytes::{Buf, BufMut as _, Bytes};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use crate::failure::{Close, Code};

const MAX_ARRAY_ENTRIES: usize = 100_000;
/// Of a whole request: enough for that many of the largest entries.
const MAX_FIELDS: usize = 8 * MAX_ARRAY_ENTRIES;
const MALFORMED: Close = Close("a request is malformed, or has too many entries");

/// A buffer that never claims to hold more than [`MAX_ARRAY_ENTRIES`] bytes, which is what an
/// array's count is checked against, and that runs dry after [`MAX_FIELDS`] reads.
pub(crate) struct Bounded {
    bytes: Bytes,
    fields_left: usize,
}

impl Bounded {
    pub(crate) fn new(bytes: Bytes) -> Self {
        let fields_left = MAX_FIELDS;
        Self { bytes, fields_left }
    }

    fn holds(&self, length: usize) -> Result<(), NotEnoughBytesError> {
        (self.fields_left > 0 && length <= self.bytes.len())
            .then_some(())
            .ok_or(NotEnoughBytesError)
    }
}

impl Buf for Bounded {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        let most = if self.fields_left > 0 {
            MAX_ARRAY_ENTRIES
        } else {
            0
        };
        &self.bytes[..self.bytes.len().min(most)]
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Bounded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, length: usize) -> Bytes {
        self.bytes.split_to(length)
    }

    fn try_peek_bytes(&mut self, range: Range<usize>) -> Result<Bytes, NotEnoughBytesError> {
        self.holds(range.end).map(|()| self.peek_bytes(range))
    }

    fn try_get_bytes(&mut self, length: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.holds(length).map(|()| self.get_bytes(length))
    }
}

macro_rules! apis {
    ($($key:ident $request:ident $versions:expr,)*) => {
        const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[$((ApiKey::$key, $versions),)*];

        #[derive(Debug)]
        pub(crate) enum Request {
            $($key($request),)*
            /// ApiVersions, in a version that is newer than ours.
            TooNew,
        }

        fn decode_body(key: ApiKey, version: i16, body: &mut Bounded) -> Option<Request> {
            match key {
                $(ApiKey::$key => $request::decode(body, version).ok().map(Request::$key),)*
                _ => None,
            }
        }
    };
}

apis! {
    // Older librdkafka compresses only if version 0 is listed, but nobody sends one below 3.
    Produce ProduceRequest 0..=9,
    Fetch FetchRequest 4..=12,
    ListOffsets ListOffsetsRequest 1..=6,
    Metadata MetadataRequest 0..=12,
    OffsetCommit OffsetCommitRequest 2..=8,
    OffsetFetch OffsetFetchRequest 1..=8,
    FindCoordinator FindCoordinatorRequest 0..=4,
    JoinGroup JoinGroupRequest 0..=9,
    Heartbeat HeartbeatRequest 0..=4,
    LeaveGroup LeaveGroupRequest 0..=5,
    SyncGroup SyncGroupRequest 0..=5,
    DescribeGroups DescribeGroupsRequest 0..=5,
    ListGroups ListGroupsRequest 0..=5,
    SaslHandshake SaslHandshakeRequest 0..=1,
    ApiVersions ApiVersionsRequest 0..=4,
    CreateTopics CreateTopicsRequest 2..=7,
    DeleteTopics DeleteTopicsRequest 1..=5,
    InitProducerId InitProducerIdRequest 0..=4,
    DescribeConfigs DescribeConfigsRequest 1..=4,
    AlterConfigs AlterConfigsRequest 0..=2,
    SaslAuthenticate SaslAuthenticateRequest 0..=2,
    CreatePartitions CreatePartitionsRequest 0..=3,
    DeleteGroups DeleteGroupsRequest 0..=2,
    IncrementalAlterConfigs IncrementalAlterConfigsRequest 0..=1,
    OffsetDelete OffsetDeleteRequest 0..=0,
    // Only to be refused: librdkafka would wait for ever for a broker that lists it.
    ConsumerGroupHeartbeat ConsumerGroupHeartbeatRequest 0..=1,
}

/// What a request's header says.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub(crate) version: i16,
    correlation_id: i32,
    pub(crate) client_id: String,
}

impl Request {
    /// Whether its answer may wait on others, so that a client that has gone need not get one.
    pub(crate) fn waits(&self) -> bool {
        matches!(
            self,
            Self::Fetch(_) | Self::JoinGroup(_) | Self::SyncGroup(_)
        )
    }
}

pub(crate) fn decode(frame: Bytes) -> Result<(Head, Request), Close> {
    const MAX_CLIENT_ID_CHARACTERS: usize = 255;
    let mut start = frame.get(..8).ok_or(MALFORMED)?;
    let (key, version, correlation_id) = (start.get_i16(), start.get_i16(), start.get_i32());
    let mut head = Head {
        version,
        correlation_id,
        client_id: String::new(),
    };
    let served = SERVED.iter().find(|(served, _)| *served as i16 == key);
    let key = match served {
        Some((key, versions)) if versions.contains(&version) => *key,
        Some((ApiKey::ApiVersions, _)) if version > 0 => {
            head.version = 0;
            return Ok((head, Request::TooNew));
        }
        _ => return Err(Close("a request or its version is not served")),
    };
    let mut body = Bounded::new(frame);
    let header = RequestHeader::decode(&mut body, key.request_header_version(version));
    let client_id = header.map_err(|_| MALFORMED)?.client_id.unwrap_or_default();
    head.client_id
        .extend(client_id.chars().take(MAX_CLIENT_ID_CHARACTERS));
    Ok((head, decode_body(key, version, &mut body).ok_or(MALFORMED)?))
}

impl Head {
    /// A whole frame.
    pub(crate) fn answer<Body: Encodable + HeaderVersion>(
        &self,
        body: &Body,
    ) -> Result<Vec<u8>, Close> {
        let encode = || {
            let mut frame = Vec::with_capacity(16 + body.compute_size(self.version)?);
            frame.put_i32(0);
            let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
            header.encode(&mut frame, Body::header_version(self.version))?;
            body.encode(&mut frame, self.version).map(|()| frame)
        };
        let mut frame = encode().map_err(|error| {
            tracing::error!(%error, self.version, "cannot encode an answer to a Kafka client");
            Close("an answer cannot be encoded")
        })?;
        let length = i32::try_from(frame.len() - 4).map_err(|_| Close("an answer is too large"))?;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        Ok(frame)
    }
}

pub(crate) fn api_versions(is_too_new: bool) -> ApiVersionsResponse {
    let listed = |(key, versions): &(ApiKey, RangeInclusive<i16>)| {
        (ApiVersion::default().with_api_key(*key as i16))
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    };
    let code = is_too_new.then_some(Code::UnsupportedVersion.code());
    (ApiVersionsResponse::default().with_error_code(code.unwrap_or(0)))
        .with_api_keys(SERVED.iter().map(listed).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Metadata version 1, for so many topics with empty names.
    fn metadata(claimed: usize, present: usize) -> Result<(Head, Request), Close> {
        let head = [0, 3, 0, 1, 0, 0, 0, 7, 0xff, 0xff];
        let frame = [
            &head[..],
            &(claimed as u32).to_be_bytes(),
            &vec![0; 2 * present],
        ];
        decode(frame.concat().into())
    }

    #[test]
    fn a_count_must_fit_both_the_frame_and_the_limit() {
        assert!(metadata(MAX_ARRAY_ENTRIES, MAX_ARRAY_ENTRIES).is_ok());
        for (claimed, present) in [(2, 1), (1 << 30, 1), (MAX_ARRAY_ENTRIES + 1, 1 << 20)] {
            assert_eq!(metadata(claimed, present).err(), Some(MALFORMED));
        }
    }

    #[test]
    fn nested_arrays_count_together() {
        // OffsetFetch version 1: a group, and topics of 100,000 partitions each.
        let offset_fetch = |topics: u8| {
            let head = [0, 9, 0, 1, 0, 0, 0, 7, 0xff, 0xff, 0, 0, 0, 0, 0, topics];
            let topic = [&[0, 0][..], &100_000_u32.to_be_bytes(), &vec![0; 400_000]].concat();
            decode([&head[..], &topic.repeat(topics.into())].concat().into()).is_ok()
        };
        assert_eq!([1, 9].map(offset_fetch), [true, false]);
    }
}
