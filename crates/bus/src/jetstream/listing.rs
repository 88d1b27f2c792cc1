//! Listing streams and consumers with their state, on a cluster of which a server may be down.
//!
//! The cluster's leader knows every name, and asks the servers for the rest. After four seconds it
//! answers with what it has, and names the others as `missing`.
//!
//! Invariant: whatever exists is in the result, either with its info or by name alone.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use buslane_wire::jetstream::{ConsumerInfo, ErrorCode, PageRequest, StreamInfo};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::{JetStream, api_request, bare_request, by, parse_json};
use crate::port::TIMEOUT;
use crate::{Error, Filter};

/// How long the leader waits for the other servers.
const GATHERING: Duration = Duration::from_secs(4);
const LIST_AGAIN_AFTER: Duration = Duration::from_secs(6);
/// For what a list has missed, which may only have been made or deleted meanwhile.
const SECOND_LOOK: Duration = Duration::from_secs(1);
const LOOKUPS_IN_FLIGHT: usize = 32;
/// A lookup that takes longer stops counting as in flight, so that silent ones hold up no others.
const SLOW_LOOKUP: Duration = Duration::from_millis(250);
/// A stream or a consumer is offline, without or with a reason.
const OFFLINE: [ErrorCode; 4] = [
    ErrorCode(10118),
    ErrorCode(10119),
    ErrorCode(10194),
    ErrorCode(10195),
];

/// By name. `None` is one that exists, but that no server answers for.
pub(super) type Listed<Info> = BTreeMap<String, Option<Info>>;

#[derive(Deserialize)]
struct Page<Info> {
    total: usize,
    #[serde(alias = "consumers")]
    streams: Option<Vec<Info>>,
    /// These can be in the list too, with an empty state.
    missing: Option<Vec<String>>,
}

impl JetStream {
    /// The streams with a subject that overlaps `filter`.
    pub(crate) async fn list_streams(&self, filter: &Filter) -> Result<Listed<StreamInfo>, Error> {
        let name = |info: &StreamInfo| info.config.name.clone();
        let listed = self.list("STREAM.LIST", filter.as_str(), name).await?;
        self.complete(listed, "STREAM.INFO", SECOND_LOOK).await
    }

    pub(super) async fn list_consumers(&self, stream: &str) -> Result<Listed<ConsumerInfo>, Error> {
        let (list, info) = (
            format!("CONSUMER.LIST.{stream}"),
            format!("CONSUMER.INFO.{stream}"),
        );
        let listed = match self
            .list(&list, "", |info: &ConsumerInfo| info.name.clone())
            .await
        {
            Err(error) if error.is_missing() => Listed::new(),
            listed => listed?,
        };
        self.complete(listed, &info, SECOND_LOOK).await
    }

    /// Asks for each stream by itself.
    pub(super) async fn look_up_streams(
        &self,
        names: Vec<String>,
    ) -> Result<Listed<StreamInfo>, Error> {
        let listed = names.into_iter().map(|name| (name, None)).collect();
        self.complete(listed, "STREAM.INFO", GATHERING).await
    }

    async fn list<Info: DeserializeOwned>(
        &self,
        operation: &str,
        subject: &str,
        name: fn(&Info) -> String,
    ) -> Result<Listed<Info>, Error> {
        let (mut listed, mut offset) = (Listed::new(), 0);
        loop {
            let body = PageRequest {
                offset: offset as i64,
                subject: subject.to_owned(),
            };
            let request = api_request(format_args!("{operation}"), &body)?;
            let answer = self.call_until_answered(request, LIST_AGAIN_AFTER, parse_json);
            // The server that is down may have been the leader, whose election comes first.
            let page: Page<Info> = by(Instant::now() + 2 * TIMEOUT, answer).await?;
            let found = page.streams.into_iter().flatten();
            let mut entries = Listed::from_iter(found.map(|info| (name(&info), Some(info))));
            entries.extend(page.missing.into_iter().flatten().map(|name| (name, None)));
            offset += entries.len();
            let is_last = entries.is_empty() || offset >= page.total;
            listed.extend(entries);
            if is_last {
                return Ok(listed);
            }
        }
    }

    /// Asks for each entry that lacks its info, and drops those that no longer exist.
    async fn complete<Info: DeserializeOwned>(
        &self,
        mut listed: Listed<Info>,
        operation: &str,
        wait: Duration,
    ) -> Result<Listed<Info>, Error> {
        let (slots, mut lookups) = (&Semaphore::new(LOOKUPS_IN_FLIGHT), Vec::new());
        for (name, _) in listed.iter().filter(|(_, info)| info.is_none()) {
            let name = name.clone();
            lookups.push(async move {
                let slot = slots.acquire().await;
                let request = bare_request(format_args!("{operation}.{name}"));
                let mut lookup = pin!(timeout(wait, self.read::<Info>(request)));
                let prompt = timeout(SLOW_LOOKUP, &mut lookup).await;
                drop(slot);
                let outcome = match prompt {
                    Ok(outcome) => outcome,
                    Err(_) => lookup.await,
                };
                let entry = match outcome {
                    Ok(Ok(info)) => Some(Some(info)),
                    Ok(Err(error)) if error.is_missing() => None,
                    Ok(Err(error)) if !is_offline(&error) => return Err(error),
                    _ => Some(None),
                };
                Ok((name, entry))
            });
        }
        for (name, entry) in try_join_all(lookups).await? {
            match entry {
                Some(info) => listed.insert(name, info),
                None => listed.remove(&name),
            };
        }
        Ok(listed)
    }
}

fn is_offline(error: &Error) -> bool {
    error.code().is_some_and(|code| OFFLINE.contains(&code))
}

/// The infos, for a caller to whom a part of them is of no use.
pub(super) fn whole<Info>(listed: Listed<Info>) -> Result<Vec<Info>, Error> {
    let unreachable = |name| Error::unavailable(format!("no server answers for {name}"));
    let infos = listed.into_iter();
    (infos.map(|(name, info)| info.ok_or_else(|| unreachable(name)))).collect()
}
