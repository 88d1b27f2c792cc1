//! Reading a run of messages without a consumer.
//!
//! A buslane node sends them in pages. On nats-server a batched direct get is fast, but any replica
//! may answer it, and a replica may lag. So the leader gives the first message and decides whether
//! there are more. What a replica sends in between counts only while each message names the one
//! before it.

use std::time::Duration;

use buslane_node::extension::ReadRequest;
use buslane_wire::headers::name::{LAST_SEQUENCE, NUM_PENDING, SEQUENCE, SUBJECT, TIME_STAMP};
use buslane_wire::jetstream::{GetRequest, StoredMessage};
use buslane_wire::{HeaderBlock, Message, Timestamp};
use bytes::Bytes;
use futures_util::future::{OptionFuture, join};
use tokio::time::timeout;

use super::{Get, JetStream, api_request, steps};
use crate::port::{Expected, with_timeout};
use crate::{Error, Filter, StreamName};

/// A replica that is silent for this long is given up on.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(2);
/// About what a direct get adds to each message.
const DIRECT_HEADER_BYTES: usize = 512;
/// Small enough that the node and the reader each work on a page for most of a scan.
const OVERLAPPED_PAGE: usize = 1024;

impl JetStream {
    /// Up to `limit` matches at or after the sequence `from`, with none left out. It stops short
    /// once it has about `max_bytes`. For nats-server the stream should have `allow_direct`, which
    /// makes it fast, and which adds headers of its own to some of the messages.
    pub async fn scan(
        &self,
        stream: &StreamName,
        filter: &Filter,
        mut from: u64,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<StoredMessage>, Error> {
        if self.bus.nats_hints().is_some() {
            return Box::pin(self.scan_on_nats(stream, filter, from, limit, max_bytes)).await;
        }
        let (mut found, mut bytes) = (Vec::new(), 0);
        while found.len() < limit && bytes < max_bytes {
            let request = ReadRequest::new(batch_request(
                filter,
                from,
                limit - found.len(),
                max_bytes - bytes,
            ));
            let page = self.read_from_node(stream, &request).await?;
            bytes += page.messages.iter().map(size).sum::<usize>();
            found.extend(page.messages);
            let Some(next) = page.continue_from else {
                break;
            };
            from = next;
        }
        Ok(found)
    }

    /// Like [`Self::scan`], but it shows `visit` each sequence, time, header block and payload. A
    /// node reads the next page meanwhile.
    #[doc(hidden)]
    pub async fn scan_each(
        &self,
        (stream, filter): (&StreamName, &Filter),
        from: u64,
        (mut limit, mut max_bytes): (usize, usize),
        mut visit: impl FnMut(u64, Timestamp, HeaderBlock<'_>, Bytes),
    ) -> Result<(), Error> {
        if self.bus.nats_hints().is_some() {
            for one in Box::pin(self.scan(stream, filter, from, limit, max_bytes)).await? {
                visit(
                    one.seq,
                    one.time,
                    HeaderBlock::from_raw(&one.hdrs),
                    one.data,
                );
            }
            return Ok(());
        }
        let read = async |from, limit: usize, max_bytes| {
            let request = batch_request(filter, from, limit.min(OVERLAPPED_PAGE), max_bytes);
            self.read_page_from_node(stream, &ReadRequest::new(request))
                .await
        };
        let mut next = Some(read(from, limit, max_bytes).await?);
        while let Some(page) = next {
            let counting = page.visit(|_, _, [_, headers, payload]| {
                limit = limit.saturating_sub(1);
                max_bytes = max_bytes.saturating_sub(headers.len() + payload.len());
                Some(())
            });
            counting.ok_or(Error::unavailable("unreadable messages"))?;
            let from = page.continue_from.filter(|_| limit > 0 && max_bytes > 0);
            let reading = OptionFuture::from(from.map(|from| read(from, limit, max_bytes)));
            let visiting = async {
                page.visit(|sequence, time, [_, headers, payload]| {
                    let payload = page.messages.slice_ref(payload);
                    visit(sequence, time, HeaderBlock::from_raw(headers), payload);
                    Some(())
                })
            };
            next = join(reading, visiting).await.0.transpose()?;
        }
        Ok(())
    }

    /// How many matches there are at or after the sequence `from`. It reads the first of them, from
    /// any replica, so the stream must have `allow_direct`.
    pub async fn count_from(
        &self,
        stream: &StreamName,
        filter: &Filter,
        from: u64,
    ) -> Result<u64, Error> {
        let request = api_request(
            format_args!("DIRECT.GET.{stream}"),
            &batch_request(filter, from, 1, 0),
        )?;
        let bytes = (self.bus.answers()).and_then(|answers| answers.largest(stream.as_str()));
        let expected = Expected::AtOnce {
            stream,
            bytes: bytes.unwrap_or(0),
        };
        with_timeout(async {
            let (_, mut inbox) = self.bus.ask_with_inbox(request, expected).await?;
            while let Some(reply) = inbox.recv().await {
                let Some((status, _)) = reply.headers.status() else {
                    continue;
                };
                inbox.finish();
                let left = reply
                    .headers
                    .get(NUM_PENDING)
                    .and_then(|count| count.parse::<u64>().ok());
                return match (status, left) {
                    (404, _) => Ok(0),
                    (204, Some(left)) => Ok(left + 1),
                    _ => Err(Error::NoResponders),
                };
            }
            Err(Error::NoResponders)
        })
        .await
    }

    async fn scan_on_nats(
        &self,
        stream: &StreamName,
        filter: &Filter,
        mut from: u64,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<StoredMessage>, Error> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let mut asks_replicas = true;
        while found.len() < limit && bytes < max_bytes {
            let Some(first) = self.get(stream, Get::Next(filter, from)).await? else {
                break;
            };
            let first_size = size(&first);
            (from, bytes) = (first.seq + 1, bytes + first_size);
            found.push(first);
            if asks_replicas && found.len() < limit && bytes < max_bytes {
                let count = limit - found.len();
                let step = steps::first(count, first_size + DIRECT_HEADER_BYTES);
                let request = batch_request(filter, from, count, step.min(max_bytes - bytes));
                let before = found.len();
                asks_replicas = self.direct_run(stream, &request, &mut found).await?;
                for message in &found[before..] {
                    (from, bytes) = (message.seq + 1, bytes + size(message));
                }
            }
        }
        Ok(found)
    }

    /// Adds one batch to `found`. False means that nobody finished answering.
    async fn direct_run(
        &self,
        stream: &StreamName,
        request: &GetRequest,
        found: &mut Vec<StoredMessage>,
    ) -> Result<bool, Error> {
        // The server stops only after the message that passes `max_bytes`.
        let largest = (self.bus.answers()).and_then(|answers| answers.largest(stream.as_str()));
        let bytes = request.max_bytes as usize + largest.unwrap_or(0);
        let request = api_request(format_args!("DIRECT.GET.{stream}"), request)?;
        let asking = (self.bus).ask_with_inbox(request, Expected::AtOnce { stream, bytes });
        let (_, mut inbox) = with_timeout(asking).await?;
        let mut previous = None;
        while let Ok(Some(reply)) = timeout(REPLICA_TIMEOUT, inbox.recv()).await {
            if let Some((status, _)) = reply.headers.status() {
                inbox.finish();
                return Ok(matches!(status, 204 | 404));
            }
            let Some(message) = read(reply, previous) else {
                break;
            };
            previous = Some(message.seq);
            found.push(message);
        }
        Ok(false)
    }
}

fn size(message: &StoredMessage) -> usize {
    message.hdrs.len() + message.data.len()
}

fn batch_request(filter: &Filter, from: u64, count: usize, bytes: usize) -> GetRequest {
    GetRequest {
        batch: count.try_into().unwrap_or(i64::MAX),
        max_bytes: bytes.try_into().unwrap_or(i64::MAX),
        ..Get::Next(filter, from).request()
    }
}

fn read(reply: Message, previous: Option<u64>) -> Option<StoredMessage> {
    let headers = &reply.headers;
    let follows: u64 = headers.get(LAST_SEQUENCE)?.parse().ok()?;
    (follows == previous.unwrap_or(0)).then_some(())?;
    Some(StoredMessage {
        subject: headers.get(SUBJECT)?.to_owned(),
        seq: headers.get(SEQUENCE)?.parse().ok()?,
        time: headers.get(TIME_STAMP)?.parse().ok()?,
        hdrs: Bytes::copy_from_slice(headers.block().as_bytes()),
        data: reply.payload,
    })
}
