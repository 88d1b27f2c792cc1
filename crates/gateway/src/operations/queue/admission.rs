//! The org's quotas, applied to what a queue operation is about to store or create.

use buslane_queue::{GroupName, NewMessage, Storage, TopicName};

use crate::quota::Charge;
use crate::{Caller, Quota, Refusal};

/// Hold them until the queue has answered.
pub(super) type Charges<'a> = [Option<Charge<'a>>; 2];

impl Caller {
    /// Admits a topic, and a group in it, unless they exist.
    pub(super) async fn admit_topic(
        &self,
        topic: &TopicName,
        group: Option<&GroupName>,
    ) -> Result<Charges<'_>, Refusal> {
        self.check_prefix(topic.as_str())?;
        let (org, queue) = (self.org(), &self.services.queue);
        let exists =
            |group| async move { Ok::<_, Refusal>(queue.exists(org, topic, group).await?) };
        if exists(group).await? {
            return Ok([None, None]);
        }
        // Boxed, so that the slow path does not enlarge every publish's future.
        Box::pin(async {
            let (account, mut charges) = (&self.account, [None, None]);
            if group.is_none() || !exists(None).await? {
                charges[0] = account.create(Quota::Topics, || exists(None)).await?;
            }
            if group.is_some() {
                charges[1] = account.create(Quota::Consumers, || exists(group)).await?;
            }
            Ok(charges)
        })
        .await
    }

    /// Admits messages, all or none, and their topic unless it exists.
    pub(super) async fn admit_messages(
        &self,
        topic: &TopicName,
        messages: &[NewMessage],
    ) -> Result<Charges<'_>, Refusal> {
        let [new_topic, _] = self.admit_topic(topic, None).await?;
        let quota = || async {
            let storage = self.services.queue.storage(self.org(), topic).await?;
            Ok(Some(match storage {
                Some(Storage::Memory) => Quota::MemoryBytes,
                _ => Quota::DiskBytes,
            }))
        };
        let bytes = messages.iter().map(size).sum();
        let stored = self.account.store(messages.len(), bytes, quota).await?;
        Ok([new_topic, stored])
    }
}

fn size(message: &NewMessage) -> usize {
    let headers = message.headers.iter();
    let headers: usize = headers.map(|(name, value)| name.len() + value.len()).sum();
    let key = message.partition_key.as_ref().map_or(0, String::len);
    message.payload.as_bytes().len() + headers + key
}
