//! Listing keys on nats-server: reading what a bucket's stream has gained into an index.
//!
//! A read goes on to the stream's present end, and not only to where that was when it began. A key
//! that is rewritten meanwhile may have no revision before there any more.

use std::time::Duration;

use buslane_wire::Headers;
use buslane_wire::jetstream::StreamState;
use tokio::time::timeout;

use super::cache::{Cached, IndexCache, OrgIndexes};
use super::index::KeyIndex;
use super::{KeyPage, Selection};
use crate::jetstream::{Bucket, Get, Operation, Pull};
use crate::names::holder;
use crate::{Error, Filter, Key};

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// Reading this much, values and all, costs a cluster less than making a consumer does.
const FEW_MESSAGES: u64 = 512;
const FEW_BYTES: u64 = 256 << 10;
const STEP: Pull = Pull {
    batch: 1024,
    max_bytes: 1 << 20,
    wait: Duration::ZERO,
};

/// An org's indexes, while the last of them is being filled for a page.
struct Listing<'a> {
    cache: &'a IndexCache,
    own: &'a OrgIndexes,
    list: &'a mut Vec<Cached>,
    selection: Selection<'a>,
    subject_root: String,
}

impl Listing<'_> {
    fn index(&mut self) -> &mut KeyIndex {
        &mut self.list.last_mut().expect("one was selected").index
    }

    fn apply(&mut self, subject: &str, revision: u64, headers: &Headers) {
        let is_value = Operation::of(headers) == Operation::Put;
        match subject.strip_prefix(&self.subject_root) {
            Some(key) => self.index().apply(key, revision, is_value),
            None => self.index().through = revision,
        }
    }

    fn fit(&mut self) {
        self.cache.fit(self.own, self.list, self.selection);
    }
}

/// Whether the messages after the sequence `through` are likely to be few and small.
fn is_near_end(state: &StreamState, through: u64) -> bool {
    let left = state.last_seq.saturating_sub(through).min(state.messages);
    left <= FEW_MESSAGES && left * (state.bytes / state.messages.max(1)) <= FEW_BYTES
}

impl Bucket {
    pub(super) async fn keys_on_nats(
        &self,
        selection: Selection<'_>,
        cache: &IndexCache,
    ) -> Result<KeyPage, Error> {
        let work = self.list_from_index(selection, cache);
        (timeout(TIME_LIMIT, work).await).unwrap_or(Err(Error::TimedOut))
    }

    /// Cancel-safe: what has been read stays in the cache.
    async fn list_from_index(
        &self,
        selection: Selection<'_>,
        cache: &IndexCache,
    ) -> Result<KeyPage, Error> {
        let own = cache.of(holder(self.stream.as_str()).map(|(_, org, _)| org));
        let mut list = own.list.lock().await;
        // Under the lock, or an older info could follow a newer one and look like a purge.
        let info = self.jetstream.stream_info(&self.stream).await?;
        // The server can select only by whole tokens.
        let head = &selection.prefix[..selection.prefix.rfind('.').map_or(0, |dot| dot + 1)];
        Cached::select(&mut list, &info, head, selection);
        let filter = self.filter_for(list.last().map_or(head, |cached| &cached.head));
        let mut listing = Listing {
            cache,
            own: &own,
            list: &mut list,
            selection,
            subject_root: self.name.subject_root(),
        };
        // A small bucket is read afresh, so that no purge is missed.
        if is_near_end(&info.state, 0) {
            *listing.index() = KeyIndex::default();
        }
        listing.fit();
        self.catch_up(&mut listing, &filter, &info.state).await?;
        Ok(listing.index().page(selection, info.state.first_seq))
    }

    fn filter_for(&self, head: &str) -> Filter {
        match head.strip_suffix('.').map(Key::new) {
            Some(Ok(head)) => self.name.filter_beneath(&head),
            _ => self.name.filter(),
        }
    }

    async fn catch_up(
        &self,
        listing: &mut Listing<'_>,
        filter: &Filter,
        state: &StreamState,
    ) -> Result<(), Error> {
        if listing.index().through >= state.last_seq {
            return Ok(());
        }
        let (mut is_far, mut has_consumers) = (!is_near_end(state, listing.index().through), true);
        loop {
            if is_far && has_consumers {
                match self.read_headers(listing, filter).await {
                    Ok(true) if listing.index().through >= state.last_seq => return Ok(()),
                    Ok(_) => {}
                    Err(error) if error.code().is_some() => has_consumers = false,
                    Err(error) => return Err(error),
                }
            }
            // The consumer's replica may lag, so the leader has the last word.
            let from = listing.index().through + 1;
            let scan =
                (self.jetstream).scan(&self.stream, filter, from, STEP.batch, STEP.max_bytes);
            let (found, mut bytes) = (scan.await?, 0);
            for message in &found {
                bytes += message.hdrs.len() + message.data.len();
                listing.apply(&message.subject, message.seq, &message.headers());
            }
            listing.fit();
            if found.len() < STEP.batch && bytes < STEP.max_bytes {
                let index = listing.index();
                index.through = index.through.max(state.last_seq);
                return Ok(());
            }
            is_far = true;
        }
    }

    /// Reads without values, and says whether it reached the end of the consumer's replica. After
    /// a failure the consumer expires by itself.
    async fn read_headers(
        &self,
        listing: &mut Listing<'_>,
        filter: &Filter,
    ) -> Result<bool, Error> {
        let jetstream = &self.jetstream;
        let start = Get::Next(filter, listing.index().through + 1);
        let consumer = jetstream.create_header_reader(&self.stream, start).await?;
        let mut delivered = 0;
        let is_at_end = loop {
            let mut pending = None;
            for delivery in jetstream.pull(&self.stream, &consumer, STEP).await? {
                // A delivery that was lost on its way is not repeated.
                if delivery.consumer_sequence != delivered + 1 {
                    pending = None;
                    break;
                }
                listing.apply(
                    &delivery.subject,
                    delivery.stream_sequence,
                    &delivery.headers,
                );
                (delivered, pending) = (delivered + 1, Some(delivery.pending));
            }
            listing.fit();
            if pending.is_none_or(|pending| pending == 0) {
                break pending.is_some();
            }
        };
        let _ = jetstream.delete_consumer(&self.stream, &consumer).await;
        Ok(is_at_end)
    }
}
