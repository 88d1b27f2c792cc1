//! Reading and writing a topic's record and its pages of groups, in its org's state.
//!
//! | Key | Holds |
//! |---|---|
//! | `topic.<name>` | The record, with each `.` of the name written `~` |
//! | `groups.<incarnation>.<page>` | A page of groups |
//!
//! Invariant: a page is stored before a record names it, and removed only after a later record has
//! dropped it. A reader that misses a page therefore finds a later record.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use buslane_bus::coordination::{ABSENT, Entry, State};
use buslane_bus::{Org, Reserve, StreamName};
use serde::{Deserialize, Serialize};

use super::group_table::{GroupTable, Groups, Page};
use super::{Record, Topic};
use crate::engine::concurrently;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::{Queue, TopicName};

/// Covers the record, the subjects, envelopes and claims. A later one is refused, never guessed at.
/// Version 2 adds `pages` and `requires`, and a record with neither is still written as version 1.
/// Whatever comes next adds a name to `requires`, and needs no new version.
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    record: Record,
    groups: Groups,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pages: Vec<Id>,
}

impl Stored {
    fn new(record: &Record) -> Self {
        let GroupTable { inline, pages } = &record.groups;
        let is_plain = pages.is_empty() && record.requires.is_empty();
        Self {
            version: if is_plain { 1 } else { VERSION },
            record: record.without_groups(),
            groups: inline.clone(),
            pages: pages.iter().map(|page| page.id).collect(),
        }
    }

    fn into_record(self, pages: Vec<Arc<Page>>) -> Result<Record> {
        if self.version > VERSION {
            tracing::error!(self.version, "a topic was written by a later release");
            return Err(Error::Damaged);
        }
        let (mut record, inline) = (self.record, self.groups);
        record.groups = GroupTable { inline, pages };
        Ok(record)
    }
}

fn key(name: &TopicName) -> String {
    format!("topic.{}", name.as_token())
}

fn name_in(token: &str) -> Option<TopicName> {
    TopicName::new(&token.replace('~', ".")).ok()
}

fn page_key(incarnation: Id, page: impl std::fmt::Display) -> String {
    format!("groups.{incarnation}.{page}")
}

impl Queue {
    /// The names of an org's topics, in no particular order.
    pub(crate) async fn topic_names(&self, org: &Org) -> Result<Vec<TopicName>> {
        let tokens = self.state(org)?.names("topic.*").await?;
        Ok(tokens.iter().filter_map(|token| name_in(token)).collect())
    }

    /// The topics that have these streams. It reads the org's records until it has found them all.
    pub async fn topics_of_streams(
        &self,
        org: &Org,
        mut streams: HashSet<StreamName>,
    ) -> Result<HashMap<StreamName, TopicName>> {
        #[derive(Deserialize)]
        struct Identity {
            incarnation: Id,
        }

        let (state, mut found, mut after) = (self.state(org)?, HashMap::new(), 0);
        while !streams.is_empty() {
            let page = state.page("topic.*", after).await?;
            let Some(last) = page.last() else { break };
            after = last.revision;
            for entry in page {
                let entry = entry.parse::<Identity>()?;
                let stream = entry.value.incarnation.space(org)?.stream();
                found.extend(streams.take(&stream).zip(name_in(entry.name())));
            }
        }
        Ok(found)
    }

    /// Reads each of an org's records. One that changes meanwhile may come twice.
    pub(crate) async fn read_all_records(
        &self,
        org: &Org,
        mut visit: impl FnMut(Topic),
    ) -> Result<()> {
        let (state, mut after) = (self.state(org)?, 0);
        loop {
            let page = state.page("topic.*", after).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.revision;
            for entry in page {
                let (Some(name), entry) = (name_in(entry.name()), entry.parse::<Stored>()?) else {
                    continue;
                };
                let topic = match entry.value.pages.is_empty() {
                    true => {
                        let record = entry.value.into_record(Vec::new())?;
                        Some(Topic::new(org, &name, record, entry.revision)?)
                    }
                    false => self.read_record(org, &name, None).await?,
                };
                (topic.filter(|topic| !topic.record.deleted).into_iter()).for_each(&mut visit);
            }
        }
    }

    /// Reads a record, and those of its pages that `known` lacks.
    pub(super) async fn read_record(
        &self,
        org: &Org,
        name: &TopicName,
        known: Option<&Topic>,
    ) -> Result<Option<Topic>> {
        let (state, mut incomplete) = (self.state(org)?, None);
        loop {
            let Some(entry) = state.newest::<Stored>(&key(name)).await? else {
                return Ok(None);
            };
            let pages = match entry.value.pages.is_empty() {
                true => Some(Vec::new()),
                false => Box::pin(read_pages(&state, &entry.value, known)).await?,
            };
            if let Some(pages) = pages {
                let record = entry.value.into_record(pages)?;
                return Topic::new(org, name, record, entry.revision).map(Some);
            }
            if incomplete.replace(entry.revision) == Some(entry.revision) {
                tracing::error!(%org, topic = %name, "a page of the topic's groups is missing");
                return Err(Error::Damaged);
            }
        }
    }

    /// Replaces the revision that `topic` is. [`Error::Contended`] means that it was not the last.
    pub(crate) async fn write_record(
        &self,
        topic: &Topic,
        record: Record,
        reserve: impl Into<Option<Reserve>>,
    ) -> Result<Topic> {
        let (org, name) = (&topic.org, &topic.name);
        let state = self.state(org)?.with_reserve(reserve);
        let pages = record.groups.pages.iter().map(Arc::as_ref);
        let added = Vec::from_iter(pages.filter(|page| page.revision.get().is_none()));
        let write = async {
            for page in &added {
                let key = page_key(record.incarnation, page.id);
                let revision = state.put_if(&key, &page.groups, ABSENT).await?;
                let _ = page.revision.set(revision.ok_or(Error::Contended)?);
            }
            let stored = Stored::new(&record);
            let revision = state.put_if(&key(name), &stored, topic.revision).await?;
            revision.ok_or(Error::Contended)
        };
        let written = write.await;
        self.0.cache.expire(org, name);
        if written.as_ref().is_err_and(Error::changed_nothing) {
            remove_pages(&state, added).await;
        }
        let revision = written?;
        self.announce_change(org, name).await?;
        remove_pages(&state, topic.record.groups.pages_not_in(&record.groups)).await;
        let written = Topic {
            activity: topic.activity.clone(),
            ..Topic::new(org, name, record, revision)?
        };
        self.0.bindings.stop_if_unbound(&written);
        Ok(written)
    }

    /// Removes the pages of an incarnation that is over.
    pub(super) async fn remove_all_pages(&self, topic: &Topic) -> Result<()> {
        let pages = page_key(topic.record.incarnation, "*");
        Ok(self.state(&topic.org)?.remove_all(&pages, None).await?)
    }
}

/// `None` if one is gone.
async fn read_pages(
    state: &State,
    stored: &Stored,
    known: Option<&Topic>,
) -> Result<Option<Vec<Arc<Page>>>> {
    let known = known.map_or(&[][..], |topic| &topic.record.groups.pages);
    let mut reads = Vec::new();
    for id in stored.pages.iter().copied() {
        reads.push(async move {
            if let Some(page) = known.iter().find(|page| page.id == id) {
                return Ok(Some(page.clone()));
            }
            let key = page_key(stored.record.incarnation, id);
            let page = |entry: Entry<Groups>| Page {
                id,
                groups: entry.value,
                revision: entry.revision.into(),
            };
            Ok(state.newest(&key).await?.map(page).map(Arc::new))
        });
    }
    concurrently(reads).await.into_iter().collect()
}

/// A page that is left behind goes with its topic.
async fn remove_pages(state: &State, pages: Vec<&Page>) {
    for page in pages {
        if let Some(revision) = page.revision.get() {
            drop(state.remove(*revision).await);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GroupName;

    const FIRST_RELEASE: &str = r#"{"version":1,"incarnation":171,"base":1000,"storage":"memory",
        "retention_ms":5,"max_bytes":6,"dedup_window_ms":700,"takes_dead_letters":false,
        "horizon":2,"retired":[9],"deleted":false,"groups":{"mail":{"incarnation":205,
        "consumer":239,"start":3,"start_at":"new","lease_ms":400,"max_deliveries":2,
        "dead_letter_topic":"jobs.dlq"}}}"#;

    fn open(text: &str) -> Result<Topic> {
        let (org, name) = (buslane_bus::org("acme"), TopicName::new("jobs")?);
        let record = serde_json::from_str::<Stored>(text)?.into_record(Vec::new())?;
        Topic::new(&org.expect("valid"), &name, record, 1)
    }

    #[test]
    fn a_record_of_the_first_release_opens() {
        let topic = open(FIRST_RELEASE).expect("readable");
        assert_eq!(topic.stream.as_str(), "q-acme-00000000000000ab");
        let (_, group) = topic.group_of(Id(239)).expect("present");
        assert_eq!(
            Vec::from_iter(
                topic
                    .filters(group)
                    .expect("valid")
                    .into_iter()
                    .map(String::from)
            ),
            [
                "queue.acme.00000000000000ab.log.main",
                "queue.acme.00000000000000ab.log.00000000000000cd"
            ]
        );
        assert_eq!(topic.offset(3).to_string(), "1003");
        let later = open(&FIRST_RELEASE.replace(r#""version":1"#, r#""version":3"#));
        assert_eq!(later.err(), Some(Error::Damaged));
    }

    #[test]
    fn a_feature_needs_version_2_and_an_unknown_one_is_refused() {
        let requiring = |name: &str| {
            let field = format!(r#""requires":["{name}"],"version":1"#);
            open(&FIRST_RELEASE.replace(r#""version":1"#, &field))
        };
        let ordered = requiring("order").expect("readable");
        assert_eq!(Stored::new(&ordered.record).version, 2);
        assert_eq!(requiring("unheard_of").err(), Some(Error::Damaged));
    }

    #[test]
    fn a_record_is_written_as_the_first_release_did_until_it_has_pages() {
        let Topic {
            mut record, name, ..
        } = open(FIRST_RELEASE).expect("readable");
        let written = |record: &Record| serde_json::to_value(Stored::new(record)).expect("JSON");
        let released: serde_json::Value = serde_json::from_str(FIRST_RELEASE).expect("JSON");
        assert_eq!(written(&record), released);
        for count in 2..=33 {
            let group = record.new_group(&name).expect("a group");
            let group_name = GroupName::new(&count.to_string()).expect("valid");
            record.groups.insert(group_name, group).expect("inserted");
            assert_eq!(written(&record)["version"], if count > 32 { 2 } else { 1 });
        }
    }
}
