//! Every stream that an org has, on any surface: what quotas measure and deleting an org removes.
//!
//! The work follows the org's own streams. A buslane node lists them by the prefix of their names.
//! nats-server lists by subject, which selects all but buckets; `name_search` finds those.

use buslane_node::extension::{ListReply, ListRequest, ListedStream};
use buslane_wire::Nanoseconds;
use buslane_wire::jetstream::{
    ConsumerInfo, ConsumerPage, ErrorCode, PageRequest, StorageType, StreamInfo, StreamPage,
};
use futures_util::{StreamExt as _, stream};

use super::name_search::Offsets;
use super::{JetStream, api_request};
use crate::names::{HoldingKind, all_buckets, all_queue_spaces, holder};
use crate::{Error, Filter, Org, StreamName, footprint, qualify};

const LOOKUPS_IN_FLIGHT: usize = 32;
const TYPICAL_SUBJECT_BYTES: u64 = 64;
/// The part of [`footprint::MEMORY_MESSAGE`] that a stream's `bytes` does not include.
const MESSAGE_OVERHEAD: u64 = footprint::MEMORY_MESSAGE - 16;
/// Guessing over a longer duplicate window would charge a busy stream for many ids that it lacks.
const LONGEST_WINDOW: Nanoseconds = Nanoseconds(120_000_000_000);

/// One of an org's streams.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holding {
    /// The surface that it belongs to.
    pub kind: HoldingKind,
    /// Its physical name.
    pub stream: StreamName,
    /// Its config and state.
    pub info: StreamInfo,
    memory_bytes: u64,
    index_bytes: u64,
}

impl Holding {
    /// What the stream counts for against the node's memory limit: a memory stream's messages,
    /// subjects and message ids, and any stream's `mem_storage` consumers. On nats-server it is an
    /// estimate.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    /// All other memory that stays resident for the stream: its config, its consumers with their
    /// unsettled deliveries, and a file stream's subjects, message ids and gaps. On nats-server it
    /// is an estimate.
    pub fn index_bytes(&self) -> u64 {
        self.index_bytes
    }

    fn new(org: &Org, info: StreamInfo, (memory_bytes, index_bytes): (u64, u64)) -> Option<Self> {
        let (kind, owner, stream) = holder(&info.config.name)?;
        (owner == *org).then_some(Self {
            kind,
            stream,
            info,
            memory_bytes,
            index_bytes,
        })
    }
}

/// A stream's memory and index bytes, estimated from its info. That does not show message ids, so
/// each recent message is taken to have one. They are only a guess, and so always count as index,
/// whose quota is the larger.
fn estimate(info: &StreamInfo) -> (u64, u64) {
    let state = &info.state;
    // No subject is longer than its message.
    let subject_length = (state.bytes / state.messages.max(1)).min(TYPICAL_SUBJECT_BYTES);
    let subjects = state.num_subjects * (footprint::SUBJECT + subject_length);
    let ids = recent_messages(info) * footprint::MESSAGE_ID;
    let index = footprint::STREAM + state.consumer_count * footprint::CONSUMER + ids;
    match info.config.storage {
        StorageType::Memory => (
            state.bytes + state.messages * MESSAGE_OVERHEAD + subjects,
            index,
        ),
        StorageType::File => (0, index + subjects),
    }
}

/// The messages within the duplicate window, if they came at an even rate.
fn recent_messages(info: &StreamInfo) -> u64 {
    let state = &info.state;
    if state.messages == 0 {
        return 0;
    }
    let [first, last, now] =
        [state.first_ts, state.last_ts, info.ts].map(|time| i128::from(time.unix_nanoseconds()));
    let window_start = now - i128::from(info.config.duplicate_window.min(LONGEST_WINDOW).0);
    let within = (last - window_start.max(first - 1)).max(0);
    (i128::from(state.messages) * within / (last - first + 1).max(1)) as u64
}

impl JetStream {
    /// An org's streams, buckets and queue spaces. Whose a stream is follows from its name alone.
    pub async fn holdings(&self, org: &Org) -> Result<Vec<Holding>, Error> {
        let Some(hints) = self.bus.nats_hints() else {
            let list = |kind: HoldingKind| self.list_on_node(kind.prefix_for(org), true);
            let (streams, spaces, buckets) = tokio::try_join!(
                list(HoldingKind::Stream),
                list(HoldingKind::QueueSpace),
                list(HoldingKind::Bucket),
            )?;
            let held = |one: ListedStream| {
                Holding::new(org, one.info, (one.memory_bytes, one.index_bytes))
            };
            let listed = streams.into_iter().chain(spaces).chain(buckets);
            return Ok(listed.filter_map(held).collect());
        };
        let (subjects, spaces) = (qualify(org, ">")?, all_queue_spaces(Some(org)));
        let (streams, spaces, buckets) = tokio::try_join!(
            self.stream_infos(&subjects),
            self.stream_infos(&spaces),
            self.bucket_infos(org, &hints.buckets),
        )?;
        let held = |info: StreamInfo| {
            let bytes = estimate(&info);
            Holding::new(org, info, bytes)
        };
        let infos = streams.into_iter().chain(spaces).chain(buckets);
        Ok(infos.filter_map(held).collect())
    }

    /// The scratch namespaces beneath an org that hold a queue space.
    pub async fn scratch_namespaces(&self, org: &Org) -> Result<Vec<Org>, Error> {
        let prefix = format!(
            "{}{}",
            HoldingKind::QueueSpace.prefix(),
            org.scratch_prefix()
        );
        let names = match self.bus.nats_hints() {
            Some(hints) => {
                let all = all_queue_spaces(None);
                let page = |offset| self.stream_name_page(&all, offset as i64);
                (hints.queue_spaces.names_with_prefix(&prefix, false, page)).await?
            }
            None => {
                let listed = self.list_on_node(prefix, false).await?;
                listed.into_iter().map(|one| one.info.config.name).collect()
            }
        };
        let owners = names.iter().filter_map(|name| Some(holder(name)?.1));
        let mut found: Vec<_> = owners.filter(|owner| owner.is_scratch_of(org)).collect();
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// The consumers of every org's queue spaces, for the operator's figures.
    pub async fn queue_consumers(&self) -> Result<Vec<ConsumerInfo>, Error> {
        let mut consumers = Vec::new();
        let infos = match self.bus.nats_hints() {
            Some(_) => self.stream_infos(&all_queue_spaces(None)).await?,
            None => {
                let listed = self.list_on_node(HoldingKind::QueueSpace.prefix().to_owned(), false);
                listed.await?.into_iter().map(|one| one.info).collect()
            }
        };
        for info in infos {
            let (stream, mut offset) = (&info.config.name, 0);
            while offset < info.state.consumer_count {
                let body = PageRequest {
                    offset: offset as i64,
                    ..Default::default()
                };
                let request = api_request(format_args!("CONSUMER.LIST.{stream}"), &body)?;
                let page = unless_deleted(self.read::<ConsumerPage<ConsumerInfo>>(request).await)?;
                let Some(page) = page.filter(|page| !page.consumers.is_empty()) else {
                    break;
                };
                offset += page.consumers.len() as u64;
                consumers.extend(page.consumers);
            }
        }
        Ok(consumers)
    }

    /// With `skip_dashed`, the prefix `t-a-` does not find the streams of the org `a-b`.
    async fn list_on_node(
        &self,
        prefix: String,
        skip_dashed: bool,
    ) -> Result<Vec<ListedStream>, Error> {
        let (mut body, mut streams) = (ListRequest::default(), Vec::new());
        body.skip_dashed = skip_dashed;
        loop {
            let request = api_request(format_args!("BUSLANE.LIST.{prefix}"), &body)?;
            let page: ListReply = self.read(request).await?;
            streams.extend(page.streams);
            match page.next {
                Some(after) => body.after = after,
                None => return Ok(streams),
            }
        }
    }

    async fn stream_infos(&self, filter: &Filter) -> Result<Vec<StreamInfo>, Error> {
        let mut infos: Vec<StreamInfo> = Vec::new();
        loop {
            let (offset, subject) = (infos.len() as i64, filter.to_string());
            let request = api_request(
                format_args!("STREAM.LIST"),
                &PageRequest { offset, subject },
            )?;
            let page: StreamPage<StreamInfo> = self.read(request).await?;
            let is_last = page.streams.is_empty();
            infos.extend(page.streams);
            if is_last || infos.len() as u64 >= page.total {
                // Pages shift when something is created between two of them.
                infos.sort_unstable_by(|left, right| left.config.name.cmp(&right.config.name));
                infos.dedup_by(|left, right| left.config.name == right.config.name);
                return Ok(infos);
            }
        }
    }

    /// A bucket's org is only part of a subject's token, so no filter selects it.
    async fn bucket_infos(&self, org: &Org, offsets: &Offsets) -> Result<Vec<StreamInfo>, Error> {
        let (all, prefix) = (all_buckets(), HoldingKind::Bucket.prefix_for(org));
        let page = |offset| self.stream_name_page(&all, offset as i64);
        let mut lookups = Vec::new();
        for name in offsets.names_with_prefix(&prefix, true, page).await? {
            if let Some((_, _, stream)) = holder(&name) {
                lookups.push(async move { unless_deleted(self.stream_info(&stream).await) });
            }
        }
        let outcomes: Vec<_> = stream::iter(lookups)
            .buffered(LOOKUPS_IN_FLIGHT)
            .collect()
            .await;
        outcomes.into_iter().filter_map(Result::transpose).collect()
    }
}

fn unless_deleted<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.code() == Some(ErrorCode::STREAM_NOT_FOUND) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use buslane_wire::Timestamp;

    use super::*;

    #[test]
    fn an_estimate_counts_subjects_and_recent_ids_and_falls_when_the_window_has_passed() {
        let at = |seconds: i64| Timestamp::from_unix_nanoseconds((1000 + seconds) * 1_000_000_000);
        let mut info = StreamInfo::default();
        info.config.duplicate_window = Nanoseconds::from_seconds(60);
        (
            info.state.messages,
            info.state.bytes,
            info.state.num_subjects,
        ) = (1000, 40_000, 10);
        (info.state.first_ts, info.state.last_ts) = (at(0), at(10));
        let subjects = 10 * (footprint::SUBJECT + 40);
        for (now, ids) in [(10, 1000), (65, 499), (70, 0)] {
            info.ts = at(now);
            let index = footprint::STREAM + subjects + ids * footprint::MESSAGE_ID;
            assert_eq!(estimate(&info), (0, index), "{now}");
        }
        info.config.storage = StorageType::Memory;
        assert_eq!(estimate(&info), (168_000 + subjects, footprint::STREAM));
    }
}
