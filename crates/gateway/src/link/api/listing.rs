//! Lists of streams and of consumers. Totals and offsets count only what the token reaches.

use buslane_bus::link::ClientStream;
use buslane_bus::wire::jetstream::{
    ConsumerInfo, ConsumerPage, PageRequest, StreamInfo, StreamPage, page,
};
use buslane_bus::wire::subject;
use buslane_bus::{Error, Filter, HoldingKind, qualify};
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::{Call, CallError, configs};
use crate::link::names::Space;
use crate::operations::lookup::{LOOKUPS_IN_FLIGHT, if_present};

const NAMES_PER_PAGE: usize = 1024;
const INFOS_PER_PAGE: usize = 256;
/// Room for the fields of a response around its list.
const ENVELOPE_BYTES: usize = 256;

struct Page<T> {
    total: u64,
    offset: u64,
    limit: u64,
    entries: Vec<T>,
}

impl<T> From<Page<T>> for StreamPage<T> {
    fn from(
        Page {
            total,
            offset,
            limit,
            entries,
        }: Page<T>,
    ) -> Self {
        Self {
            total,
            offset,
            limit,
            streams: entries,
        }
    }
}

impl<T> From<Page<T>> for ConsumerPage<T> {
    fn from(
        Page {
            total,
            offset,
            limit,
            entries,
        }: Page<T>,
    ) -> Self {
        Self {
            total,
            offset,
            limit,
            consumers: entries,
        }
    }
}

impl Call<'_> {
    /// The names of the streams, buckets and object stores.
    pub async fn stream_names(self, request: PageRequest) -> Result<StreamPage<String>, CallError> {
        let _turns = self.authorize_listing().await?;
        let streams = self.streams(&request.subject).await?;
        let name = |stream: ClientStream| async move { Ok(stream.name().to_owned()) };
        Ok(self
            .page(streams, request.offset, NAMES_PER_PAGE, name)
            .await?
            .into())
    }

    /// Their infos.
    pub async fn stream_list(
        self,
        request: PageRequest,
    ) -> Result<StreamPage<StreamInfo>, CallError> {
        let _turns = self.authorize_listing().await?;
        let (streams, jetstream) = (self.streams(&request.subject).await?, self.jetstream());
        let describe = |stream: ClientStream| async move {
            let info = jetstream.stream_info(stream.stream()).await?;
            Ok(configs::stream_info(&self.0.tenant.org, &stream, info))
        };
        Ok(self
            .page(streams, request.offset, INFOS_PER_PAGE, describe)
            .await?
            .into())
    }

    /// The names of a stream's consumers.
    pub async fn consumer_names(
        self,
        stream: &str,
        request: PageRequest,
    ) -> Result<ConsumerPage<String>, CallError> {
        let _turns = self.authorize_listing().await?;
        let names = self
            .jetstream()
            .consumer_names(self.stream(stream)?.stream())
            .await?;
        let text = |name| async move { Ok(String::from(name)) };
        Ok(self
            .page(names, request.offset, NAMES_PER_PAGE, text)
            .await?
            .into())
    }

    /// Their infos.
    pub async fn consumer_list(
        self,
        stream: &str,
        request: PageRequest,
    ) -> Result<ConsumerPage<ConsumerInfo>, CallError> {
        let _turns = self.authorize_listing().await?;
        let (stream, jetstream) = (&self.stream(stream)?, self.jetstream());
        let names = jetstream.consumer_names(stream.stream()).await?;
        let describe = |name| async move {
            let info = jetstream.consumer_info(stream.stream(), &name).await?;
            Ok(configs::consumer_info(&self.0.tenant.org, stream, info))
        };
        Ok(self
            .page(names, request.offset, INFOS_PER_PAGE, describe)
            .await?
            .into())
    }

    /// Those within the prefix that have a subject which overlaps `filter`, sorted by name.
    async fn streams(&self, filter: &str) -> Result<Vec<ClientStream>, CallError> {
        let (tenant, jetstream) = (&self.0.tenant, self.jetstream());
        let filter = if filter.is_empty() { ">" } else { filter };
        let mut physical = Vec::new();
        if tenant.space(filter) != Space::Bucket {
            physical = jetstream
                .stream_names(&qualify::<Filter>(&tenant.org, filter)?)
                .await?;
        }
        for (kind, all) in [
            (HoldingKind::Bucket, "$KV.>"),
            (HoldingKind::ObjectStore, "$O.>"),
        ] {
            if subject::overlaps(filter, all) {
                physical.extend(jetstream.bucket_streams(&tenant.org, kind).await?);
            }
        }
        let is_wanted = |stream: &ClientStream| {
            let overlaps = |own: Vec<String>| own.iter().any(|own| subject::overlaps(own, filter));
            tenant.access.reaches(stream.bare_name())
                && stream.fixed_subjects().is_none_or(overlaps)
        };
        let streams =
            (physical.iter()).filter_map(|name| ClientStream::of_physical(&tenant.org, name));
        let mut streams = Vec::from_iter(streams.filter(is_wanted));
        streams.sort_unstable_by(|one, other| one.name().cmp(other.name()));
        streams.dedup();
        Ok(streams)
    }

    /// Describes up to `limit` items from `offset`, and fewer if they would not fit one message.
    async fn page<Item, Entry: Serialize, Lookup: Future<Output = Result<Entry, Error>>>(
        &self,
        mut items: Vec<Item>,
        offset: i64,
        limit: usize,
        describe: impl Fn(Item) -> Lookup,
    ) -> Result<Page<Entry>, CallError> {
        let (mut total, range) = (items.len(), page(offset, items.len(), limit));
        let lookups = Vec::from_iter(items.drain(range.clone()).map(describe));
        let mut outcomes = stream::iter(lookups).buffered(LOOKUPS_IN_FLIGHT);
        let max_payload = self.0.caller.services.bus.max_payload();
        let (mut entries, mut bytes) = (Vec::new(), ENVELOPE_BYTES + crate::link::HEADER_GROWTH);
        while let Some(outcome) = outcomes.next().await {
            let Some(entry) = if_present(outcome)? else {
                total -= 1;
                continue;
            };
            bytes += serde_json::to_vec(&entry).map_or(0, |json| json.len() + 1);
            if bytes > max_payload && !entries.is_empty() {
                break;
            }
            entries.push(entry);
        }
        Ok(Page {
            total: total as u64,
            offset: range.start as u64,
            limit: limit as u64,
            entries,
        })
    }
}
