//! The org's quotas, applied to what a queue operation is about to store or create.

use buslane_bus::Org;
use buslane_queue::{GroupName, NewMessage, TopicName};

use super::estimate::{GROUP_INDEX, TOPIC_INDEX, WriteSize};
use super::{Account, Admitted, Placement, Quota};
use crate::Refusal;

/// Hold them until the queue has answered.
pub(crate) type Charges<'a> = [Admitted<'a>; 2];

/// `org` is the account's own, or a scratch namespace beneath it.
impl Account {
    /// Admits a topic, and a group in it, unless they exist.
    pub(crate) async fn admit_topic(
        &self,
        org: &Org,
        topic: &TopicName,
        group: Option<&GroupName>,
    ) -> Result<Charges<'_>, Refusal> {
        let queue = &self.shared.queue;
        let exists =
            |group| async move { Ok::<_, Refusal>(queue.exists(org, topic, group).await?) };
        if exists(group).await? {
            return Ok(Charges::default());
        }
        // Boxed, so that the slow path does not enlarge every publish's future.
        Box::pin(async {
            let mut charges = Charges::default();
            if group.is_none() || !exists(None).await? {
                let needs = [(Quota::Topics, 1), (Quota::IndexBytes, TOPIC_INDEX)];
                charges[0] = self.admit_creation(&needs, || exists(None)).await?;
            }
            if group.is_some() {
                let needs = [(Quota::Consumers, 1), (Quota::IndexBytes, GROUP_INDEX)];
                charges[1] = self.admit_creation(&needs, || exists(group)).await?;
            }
            Ok(charges)
        })
        .await
    }

    /// Admits messages, all or none, and their topic unless it exists.
    pub(crate) async fn admit_messages(
        &self,
        org: &Org,
        topic: &TopicName,
        messages: &[NewMessage],
    ) -> Result<Charges<'_>, Refusal> {
        let [new_topic, _] = self.admit_topic(org, topic, None).await?;
        let placement = || async {
            let storage = self.shared.queue.storage(org, topic).await?;
            Ok(Some(storage.map(Placement::of_topic).unwrap_or_default()))
        };
        let size = WriteSize::of_queue_messages(org, messages);
        Ok([new_topic, self.admit_write(size, placement).await?])
    }
}
