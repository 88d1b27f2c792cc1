//! The org's quotas, applied to what a queue call is about to store or make.
//!
//! They are applied here and not in the engine, so nothing that the engine does of itself, such as
//! making a dead-letter topic, is ever refused.

use std::sync::Arc;

use buslane_queue::{GroupName, NewMessage, Storage, TopicName};

use crate::http::{Problem, Tenant};
use crate::quota::Charge;
use crate::{Api, Quota};

/// Hold it until the call has returned.
pub(super) type Admitted<'a> = [Option<Charge<'a>>; 2];

/// Admits a topic, and a group in it, unless they exist.
pub(super) async fn make<'a, N>(
    api: &Api,
    tenant: &'a Tenant<N>,
    topic: &TopicName,
    group: Option<&GroupName>,
) -> Result<Admitted<'a>, Problem> {
    tenant.reach(topic.as_str())?;
    let exists = |group| async move {
        Ok::<_, Problem>(api.queue.exists(tenant.org(), topic, group).await?)
    };
    if exists(group).await? {
        return Ok([None, None]);
    }
    // Boxed, so that every publish does not carry the room for the slow path.
    Box::pin(async {
        let mut admitted = [None, None];
        if group.is_none() || !exists(None).await? {
            admitted[0] = tenant
                .account
                .create(Quota::Topics, || exists(None))
                .await?;
        }
        if group.is_some() {
            admitted[1] = tenant
                .account
                .create(Quota::Consumers, || exists(group))
                .await?;
        }
        Ok(admitted)
    })
    .await
}

/// Admits messages, all or none, and their topic unless it exists.
pub(super) async fn store<'a, N>(
    api: &Api,
    tenant: &'a Tenant<N>,
    topic: &TopicName,
    messages: &[NewMessage],
) -> Result<Admitted<'a>, Problem> {
    let [new_topic, _] = make(api, tenant, topic, None).await?;
    let quota = || async {
        Ok(Some(match api.queue.storage(tenant.org(), topic).await? {
            Some(Storage::Memory) => Quota::MemoryBytes,
            _ => Quota::DiskBytes,
        }))
    };
    let bytes = messages.iter().map(size).sum();
    let stored = tenant.account.store(messages.len(), bytes, quota).await?;
    Ok([new_topic, stored])
}

/// Holds what comes in from backends to the same quotas as a publish.
pub(crate) fn gate_inbound(api: &Api) {
    let services = Arc::downgrade(api);
    api.queue
        .gate_inbound(move |org, storage, messages, bytes| {
            let account = services.upgrade().map(|api| api.accounts.of(&org));
            let quota = match storage {
                Storage::Memory => Quota::MemoryBytes,
                _ => Quota::DiskBytes,
            };
            async move {
                let Some(account) = account else {
                    return true;
                };
                let target = move || std::future::ready(Ok(Some(quota)));
                account.store(messages, bytes, target).await.is_ok()
            }
        });
}

fn size(message: &NewMessage) -> usize {
    let headers = message.headers.iter();
    let headers: usize = headers.map(|(name, value)| name.len() + value.len()).sum();
    let key = message.partition_key.as_ref().map_or(0, String::len);
    message.payload.as_bytes().len() + headers + key
}
