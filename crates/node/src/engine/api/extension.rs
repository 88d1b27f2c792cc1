//! Serves the requests of [`crate::extension`].

use std::ops::Bound;
use std::sync::Arc;

use buslane_store::{Error, Search};
use buslane_wire::jetstream::{ErrorCode, GetRequest};

use super::messages::{check_single, locate, start_of};
use super::{Reply, parse, parse_optional, reply};
use crate::engine::Engine;
use crate::engine::context::{Context, StoreResult};
use crate::engine::filter::search_by;
use crate::engine::stream::Stream;
use crate::extension::{
    ListReply, ListRequest, ListedStream, PurgeReply, PurgeStep, ReadReply, ReadRequest,
};
use crate::limits;

/// How many sequences a batched read looks up at a time.
const READ_STRIDE: usize = 128;

impl Engine {
    pub(super) fn read_messages(&mut self, stream: &str, body: &[u8]) -> Reply {
        let request: ReadRequest = parse(body)?;
        let (stream, context) = (self.streams.require(stream)?, &mut self.context);
        let mut out = ReadReply::HEADER.to_vec();
        if request.get.batch <= 0 {
            check_single(&request.get)?;
            let sequence = locate(&request.get, stream, context)?;
            append_message(&mut out, sequence, &request, stream, context)?;
        } else if !request.get.last_by_subj.is_empty() || !request.get.multi_last.is_empty() {
            return Err(ErrorCode::BAD_REQUEST.into());
        } else if let Some(from) = append_batch(&mut out, &request, stream, context)? {
            ReadReply::encode_continue_from(&mut out, from);
        }
        Ok(out)
    }

    pub(super) fn purge_step(&mut self, name: &str, body: &[u8]) -> Reply {
        let PurgeStep { purge, progress } = parse(body)?;
        self.check_purge(name, &purge)?;
        let (stream, context) = (self.streams.require(name)?, &mut self.context);
        let (purged, progress) = stream.purge_step(&purge, progress, context)?;
        let next = progress.is_some().then_some(PurgeStep { purge, progress });
        reply(&PurgeReply { purged, next })
    }

    pub(super) fn list_by_prefix(&mut self, prefix: &str, body: &[u8]) -> Reply {
        let request: ListRequest = parse_optional(body)?;
        let mut start = match request.after.as_str() < prefix {
            true => Bound::Included(prefix.to_owned()),
            false => Bound::Excluded(request.after),
        };
        let (mut page, mut bytes) = (ListReply::default(), 0);
        for step in 1.. {
            let next = self.streams.first_name(start.as_ref().map(String::as_str));
            let Some(name) = next.filter(|name| name.starts_with(prefix)).map(Arc::clone) else {
                break;
            };
            let after = match name[prefix.len()..]
                .find('-')
                .filter(|_| request.skip_dashed)
            {
                // No name has a dot, and a dot sorts directly after a dash.
                Some(dash) => format!("{}.", &name[..prefix.len() + dash]),
                None => {
                    let stream = self.streams.require(&name)?;
                    bytes += stream.listing_cost();
                    page.streams.push(ListedStream {
                        info: stream.info(&mut self.context)?,
                        memory_bytes: stream.memory_bytes(&self.context),
                        index_bytes: stream.index_bytes(&self.context),
                    });
                    name.to_string()
                }
            };
            if step == limits::LIST_STREAMS || bytes >= limits::READ_BYTES {
                page.next = Some(after);
                break;
            }
            start = Bound::Excluded(after);
        }
        reply(&page)
    }
}

/// Returns the size of the message's headers and payload, or `None` if it is not there.
fn append_message(
    out: &mut Vec<u8>,
    sequence: u64,
    request: &ReadRequest,
    stream: &mut Stream,
    context: &mut Context,
) -> StoreResult<Option<usize>> {
    if request.metadata_only {
        return Ok(context.store.summary(stream.id, sequence)?.map(|found| {
            let time = context.output.timeline.time_of_day(found.time);
            ReadReply::encode_message(out, sequence, time, [&[]; 3]);
            0
        }));
    }
    stream.read(sequence, context, |entry, output| {
        let head = if request.get.no_hdr { &[] } else { entry.head };
        let parts = [entry.key.as_bytes(), head, entry.body];
        let time = output.timeline.time_of_day(entry.time);
        ReadReply::encode_message(out, sequence, time, parts);
        head.len() + entry.body.len()
    })
}

/// Returns where to continue, if it stopped at a limit.
fn append_batch(
    out: &mut Vec<u8>,
    request: &ReadRequest,
    stream: &mut Stream,
    context: &mut Context,
) -> StoreResult<Option<u64>> {
    let GetRequest {
        batch, max_bytes, ..
    } = request.get;
    let wanted = (batch as u64).min(limits::READ_MESSAGES);
    let from = start_of(&request.get, stream, context)?;
    let mut search =
        Search::new(stream.id, from..u64::MAX, wanted).pausing_after(limits::SEARCHED_MESSAGES);
    let (mut count, mut bytes) = (0, 0);
    loop {
        let found = search_by(&request.get.next_by_subj, |keys| {
            context.store.next_matches(&mut search, keys, READ_STRIDE)
        })?;
        if found.is_empty() {
            return Ok(search.paused_at());
        }
        for sequence in found {
            count += 1;
            let appended = append_message(out, sequence, request, stream, context);
            if let (Err(Error::NotCached), true) = (&appended, context.prefetches.may_read_ahead())
            {
                search_by(&request.get.next_by_subj, |keys| {
                    (context.store).read_ahead(stream.id, sequence, keys, wanted + 1 - count);
                });
            }
            bytes += appended?.unwrap_or(0);
            if count == wanted
                || out.len() >= limits::READ_BYTES
                || (max_bytes > 0 && bytes as i64 >= max_bytes)
            {
                return Ok(Some(sequence + 1));
            }
        }
    }
}
