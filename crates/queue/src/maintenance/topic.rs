//! One run of one topic's job. Every step may be repeated, and may run beside another instance's.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::{Org, Reserve};
use tokio::time::Instant;

use crate::error::{Error, Result, if_present};
use crate::names::Id;
use crate::topics::{Contents, Topic};
use crate::{Queue, Storage, TopicName, clock};

/// No instance takes this long between making a stream and writing its record.
const MAX_CREATION_MS: u64 = 120_000;
/// Longer than the bus may take to make a consumer and then write its record.
const ORPHAN_AGE: Duration = Duration::from_secs(30);

impl Queue {
    /// Does what is due, and returns the time of the next run, if one is needed.
    pub(super) async fn maintain(
        &self,
        org: &Org,
        name: &TopicName,
        incarnation: Id,
        set_at: u64,
    ) -> Result<Option<u64>> {
        let topic = self.load(org, name).await?;
        let Some(topic) = topic.filter(|topic| topic.record.incarnation == incarnation) else {
            return self.remove_orphan_stream(org, incarnation, set_at).await;
        };
        if let Some(rest) = self.rest_if_suspended(org, set_at) {
            return Ok(Some(clock::after(self.now(), rest)));
        }
        // Changes after a clock was corrected set the timer again, so this one covers none.
        let is_wrong = clock::is_future(set_at, self.now());
        let set_at = if is_wrong { 0 } else { set_at };
        match self.maintain_topic(topic.clone(), set_at).await {
            Err(error) if error.is_missing() => match self.load(org, name).await? {
                Some(same) if same.revision == topic.revision => match topic.record.storage {
                    // A restart has emptied it. Its next use gives it a new stream.
                    Storage::Memory => Ok(None),
                    Storage::File => Err(Error::Damaged),
                },
                _ => Err(Error::Contended),
            },
            outcome => outcome,
        }
    }

    async fn maintain_topic(&self, mut topic: Arc<Topic>, set_at: u64) -> Result<Option<u64>> {
        let contents = self.contents(&topic).await?;
        let (orphans, next_check) = self.find_orphan_consumers(&topic, &contents).await?;
        if !orphans.is_empty() || !topic.record.retired.is_empty() {
            topic = self.remove_consumers(topic, orphans).await?;
        }
        let next = [
            Ok(next_check),
            self.move_delayed(&topic, &contents).await,
            self.apply_retention(&topic, set_at).await,
            self.finish_purge(&topic).await,
            self.remove_old_claims(&topic, set_at).await,
        ];
        // A step that fails holds up no other: retention frees the space that a move may lack.
        let next: Vec<_> = next.into_iter().collect::<Result<_>>()?;
        Ok(next.into_iter().flatten().min())
    }

    /// The consumers whose record was never written, and when to look for more.
    ///
    /// One counts only when two looks, some time apart, both find it unnamed. Otherwise it may
    /// still be on its way, and a cluster never answers the creation of one that is deleted then.
    async fn find_orphan_consumers(
        &self,
        topic: &Topic,
        contents: &Contents,
    ) -> Result<(Vec<Id>, Option<u64>)> {
        let record = &topic.record;
        if contents.state.consumer_count <= record.groups.len() as u64 {
            return Ok((Vec::new(), None));
        }
        let names = self.jetstream().consumer_names(&topic.stream).await?;
        let used = record.groups.iter().map(|(_, group)| group.consumer);
        let known: HashSet<Id> = used.chain(record.retired.iter().copied()).collect();
        let all = names.iter().filter_map(|name| name.as_str().parse().ok());
        let (now, mut unnamed) = (Instant::now(), topic.activity.unnamed_consumers.lock());
        let first_seen = |id| (id, unnamed.get(&id).copied().unwrap_or(now));
        *unnamed = all
            .filter(|id| !known.contains(id))
            .map(first_seen)
            .collect();
        let is_old = |_: &Id, since: &mut Instant| now >= *since + ORPHAN_AGE;
        let orphans = unnamed.extract_if(is_old).map(|(id, _)| id).collect();
        let next_check = (!unnamed.is_empty()).then(|| clock::after(self.now(), ORPHAN_AGE));
        Ok((orphans, next_check))
    }

    /// Deletes the retired consumers and the orphans. Those are retired first, since that write
    /// defeats any which is still on its way to name one.
    async fn remove_consumers(
        &self,
        mut topic: Arc<Topic>,
        orphans: Vec<Id>,
    ) -> Result<Arc<Topic>> {
        let mut record = topic.record.clone();
        if !orphans.is_empty() {
            record.retired.extend(orphans);
            topic = Arc::new((self.write_record(&topic, record.clone(), Reserve::Free)).await?);
        }
        self.delete_retired(&topic, &mut record).await?;
        let written = self.write_record(&topic, record, Reserve::Free);
        written.await.map(Arc::new)
    }

    /// Deletes a stream that no record names. One that holds or held messages is not such a stream.
    async fn remove_orphan_stream(
        &self,
        org: &Org,
        incarnation: Id,
        set_at: u64,
    ) -> Result<Option<u64>> {
        if self.now() < set_at + MAX_CREATION_MS {
            return Ok(Some(set_at + MAX_CREATION_MS));
        }
        let stream = incarnation.space(org)?.stream();
        let info = if_present(self.jetstream().stream_info(&stream).await)?;
        if info.is_some_and(|info| info.state.messages == 0 && info.state.last_seq <= 1) {
            if_present(self.jetstream().delete_stream(&stream).await)?;
        }
        Ok(None)
    }
}
