//! Storing and reading records.

use std::time::Duration;

use buslane_queue::Error;
use buslane_queue::partitions::{
    AppendError, Batch, Boundary, Cursor, FetchLimits, Log, LogRecord, Sequenced, Slice,
};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;

use super::{LogCall, LogClient, OpenProducers};
use crate::identity::Scope;
use crate::quota::Placement;
use crate::quota::estimate::WriteSize;
use crate::{Refusal, check_queue_header};

/// How long a fetch is held up while its org has too many unread answers.
const UNREAD_PAUSE: Duration = Duration::from_millis(250);

/// A topic that a client may write to. It can be sent to another thread.
#[derive(Clone)]
pub struct Target {
    log: Log,
    bus: buslane_bus::Bus,
}

/// A place among the few large batches that may be in memory in their decoded form.
pub struct Decoding {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Target {
    /// The topic.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Checks records, and gives them their stored form.
    pub fn prepare(
        &self,
        partition: u32,
        sequenced: Option<Sequenced>,
        records: Vec<LogRecord>,
    ) -> Result<Batch, Error> {
        let is_header = |name: &str, value: &str| check_queue_header(name, value).is_ok();
        (self.log).prepare((partition, sequenced), records, &self.bus, is_header)
    }
}

impl LogClient {
    /// Finds a topic to write to. `highest` is the last partition that the request names.
    pub async fn open_to_write(&self, name: &str, highest: u32) -> Result<Target, Refusal> {
        Ok(Target {
            log: self.find_with(Scope::Publish, name, highest).await?,
            bus: self.caller.services.bus.clone(),
        })
    }

    /// Waits for a place. Hold it until the batches are stored, unless a body's permit covers them.
    pub async fn begin_decoding(&self) -> Decoding {
        let caller = &self.caller;
        let own = caller.account.decodings().acquire_owned().await.ok();
        let shared = caller.services.decodings.clone().acquire_owned().await.ok();
        Decoding {
            _permits: [own, shared],
        }
    }

    /// Finds a topic, and looks again if it seems to lack a partition that another instance may have added.
    pub(super) async fn find_with(
        &self,
        scope: Scope,
        name: &str,
        highest: u32,
    ) -> Result<Log, Refusal> {
        let (name, org) = (self.topic_name(scope, name)?, self.caller.org());
        match self.engine().log(org, &name).await? {
            log if highest < log.partitions() => Ok(log),
            _ => Ok(Box::pin(self.engine().load_log(org, &name)).await?),
        }
    }
}

impl LogCall<'_> {
    /// Finds a topic to read from. `highest` is the last partition that the request names.
    pub async fn open_to_read(&self, name: &str, highest: u32) -> Result<Log, Refusal> {
        self.client.find_with(Scope::Read, name, highest).await
    }

    /// Stores batches, no two of them for one partition, and gives each one's first offset. A quota
    /// refuses a batch whole.
    pub async fn append(
        &self,
        producers: &mut OpenProducers,
        batches: Vec<Batch>,
    ) -> Vec<Result<u64, AppendError>> {
        let (caller, mut admitted, mut charges) = (&self.client.caller, Vec::new(), Vec::new());
        let mut refusals = Vec::with_capacity(batches.len());
        for batch in batches {
            let (write, org) = (batch.size(), caller.org());
            let placement = Placement::of_topic(write.storage);
            caller.account.ledger.expect(placement);
            let lookup = || std::future::ready(Ok(Some(placement)));
            match caller
                .admit_write(WriteSize::of_queue_write(org, write), lookup)
                .await
            {
                Ok(charge) => {
                    charges.push(charge);
                    admitted.push(batch);
                    refusals.push(None);
                }
                Err(refusal) => refusals.push(Some(Error::QuotaExceeded(refusal.to_string()))),
            }
        }
        let stored = self
            .client
            .engine()
            .append_batches(&mut producers.producers, admitted);
        let mut stored = stored.await.into_iter();
        let merge = |refusal: Option<Error>| match refusal {
            Some(error) => Some(Err(AppendError::Failed(error))),
            None => stored.next(),
        };
        refusals.into_iter().filter_map(merge).collect()
    }

    /// Reads partitions. A wait counts as a parked request, and is cut short if there is no room for one.
    pub async fn fetch(
        &self,
        cursors: &[Cursor],
        limits: FetchLimits,
    ) -> Result<Vec<Result<Slice, Error>>, Refusal> {
        let (client, account) = (self.client, &self.client.caller.account);
        (cursors.iter()).try_for_each(|it| client.check(Scope::Read, it.log.name().as_str()))?;
        if let Err(refusal) = account.unread.check() {
            sleep(UNREAD_PAUSE).await;
            return Err(refusal);
        }
        let park = || account.park().ok();
        Ok((client
            .engine()
            .fetch_partitions(client.caller.org(), cursors, limits, park))
        .await?)
    }

    /// The offset at a boundary, and for a time that of its record.
    pub async fn offset_at(
        &self,
        log: &Log,
        partition: u32,
        boundary: Boundary,
    ) -> Result<Option<(u64, Option<u64>)>, Refusal> {
        self.client.check(Scope::Read, log.name().as_str())?;
        Ok(self
            .client
            .engine()
            .offset_at(log, partition, boundary)
            .await?)
    }
}
