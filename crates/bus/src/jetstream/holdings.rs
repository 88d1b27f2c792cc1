//! Every stream that an org has, on any surface: what quotas measure and deleting an org removes.

use buslane_wire::jetstream::{
    ConsumerInfo, ConsumerPage, ErrorCode, PageRequest, StorageType, StreamInfo, StreamPage,
};
use futures_util::{StreamExt as _, stream};

use super::{JetStream, api_request};
use crate::names::{HoldingKind, all_buckets, all_queue_spaces, holder};
use crate::{Error, Filter, Org, StreamName, qualify};

const LOOKUPS_IN_FLIGHT: usize = 32;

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
}

impl Holding {
    /// The bytes that a memory stream takes, as the node's own limit counts them. Zero for a file
    /// stream.
    pub fn memory_bytes(&self) -> u64 {
        match self.info.config.storage {
            StorageType::Memory => self.info.state.bytes,
            StorageType::File => 0,
        }
    }

    /// The bytes that stay in the server's memory for a file stream. Zero for a memory stream.
    pub fn index_bytes(&self) -> u64 {
        const BYTES_PER_SUBJECT: u64 = 160;
        match self.info.config.storage {
            StorageType::Memory => 0,
            StorageType::File => self.info.state.num_subjects * BYTES_PER_SUBJECT,
        }
    }
}

impl JetStream {
    /// An org's streams, buckets and queue spaces. Whose a stream is follows from its name alone.
    pub async fn holdings(&self, org: &Org) -> Result<Vec<Holding>, Error> {
        let (subjects, spaces) = (qualify(org, ">")?, all_queue_spaces(Some(org)));
        let (streams, spaces, buckets) = tokio::try_join!(
            self.stream_infos(&subjects),
            self.stream_infos(&spaces),
            self.bucket_infos(org),
        )?;
        let held = |info: StreamInfo| {
            let (kind, owner, stream) = holder(&info.config.name)?;
            (owner == *org).then_some(Holding { kind, stream, info })
        };
        let infos = streams.into_iter().chain(spaces).chain(buckets);
        Ok(infos.filter_map(held).collect())
    }

    /// The scratch namespaces beneath an org that hold a queue space.
    pub async fn scratch_namespaces(&self, org: &Org) -> Result<Vec<Org>, Error> {
        let names = self.stream_names(&all_queue_spaces(None)).await?;
        let owners = names.iter().filter_map(|name| Some(holder(name)?.1));
        let mut found: Vec<_> = owners.filter(|owner| owner.is_scratch_of(org)).collect();
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// The consumers of every org's queue spaces, for the operator's figures.
    pub async fn queue_consumers(&self) -> Result<Vec<ConsumerInfo>, Error> {
        let mut consumers = Vec::new();
        for info in self.stream_infos(&all_queue_spaces(None)).await? {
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
    async fn bucket_infos(&self, org: &Org) -> Result<Vec<StreamInfo>, Error> {
        let mut lookups = Vec::new();
        for name in self.stream_names(&all_buckets()).await? {
            if let Some((HoldingKind::Bucket, owner, stream)) = holder(&name)
                && owner == *org
            {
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
