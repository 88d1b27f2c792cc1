//! The quotas on topics and their messages, as a caller meets them.

use buslane_queue::{GroupName, NewMessage, TopicName};

use crate::quota::Charges;
use crate::{Caller, Refusal};

impl Caller {
    /// Admits a topic, and a group in it, unless they exist.
    pub(crate) async fn admit_topic(
        &self,
        topic: &TopicName,
        group: Option<&GroupName>,
    ) -> Result<Charges<'_>, Refusal> {
        self.check_prefix(topic.as_str())?;
        let admitted = self.account.admit_topic(self.org(), topic, group).await;
        self.name_holders(admitted).await
    }

    /// Admits messages, all or none, and their topic unless it exists.
    pub(super) async fn admit_messages(
        &self,
        topic: &TopicName,
        messages: &[NewMessage],
    ) -> Result<Charges<'_>, Refusal> {
        self.check_prefix(topic.as_str())?;
        let admitting = self.account.admit_messages(self.org(), topic, messages);
        self.name_holders(admitting.await).await
    }
}
