//! Serves `BUSLANE.KEYS`: a bucket's keys in order, at a cost that follows the page.

use buslane_store::KeyFilter;
use buslane_wire::HeaderBlock;
use buslane_wire::headers::name::{KV_OPERATION, MARKER_REASON};

use super::{Reply, parse, reply};
use crate::engine::Engine;
use crate::engine::context::{Context, StoreResult};
use crate::engine::stream::Stream;
use crate::extension::{KeysReply, KeysRequest};
use crate::limits;

/// A marker is a few headers, so a message that weighs more than this beyond its subject is a
/// value, and is not read.
const LARGEST_MARKER: usize = 512;

impl Engine {
    pub(super) fn list_keys(&mut self, stream: &str, body: &[u8]) -> Reply {
        let request: KeysRequest = parse(body)?;
        let (stream, context) = (self.streams.require(stream)?, &mut self.context);
        let (prefix, after) = (&request.prefix, &request.after);
        let limit = request.limit.clamp(1, limits::LIST_KEYS);
        let mut page = KeysReply::default();
        let found = (context.store).keys_in_order(stream.id, prefix, after, limit + 1)?;
        page.is_sorting = found.is_none();
        let mut subjects = found.unwrap_or_default();
        if subjects.len() > limit {
            subjects.pop();
            page.next = subjects.last().cloned();
        }
        for subject in subjects {
            if has_value(&subject, stream, context)? {
                page.subjects.push(subject);
            }
        }
        reply(&page)
    }
}

fn has_value(subject: &str, stream: &mut Stream, context: &mut Context) -> StoreResult<bool> {
    let store = &mut context.store;
    let Some(newest) = store.find_last(stream.id, u64::MAX, KeyFilter::Exact(subject))? else {
        return Ok(false);
    };
    let weight = store.summary(stream.id, newest)?.map(|found| found.weight);
    if weight.is_some_and(|weight| weight as usize > subject.len() + LARGEST_MARKER) {
        return Ok(true);
    }
    let is_value = stream.read(newest, context, |entry, _| {
        let headers = HeaderBlock::from_raw(entry.head);
        match headers.get(KV_OPERATION) {
            Some(operation) => !matches!(operation, "DEL" | "PURGE"),
            None => headers.get(MARKER_REASON).is_none(),
        }
    })?;
    Ok(is_value == Some(true))
}
