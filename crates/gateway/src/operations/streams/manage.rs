//! Creating, listing, changing, purging and deleting streams.

use buslane_bus::wire::Timestamp;
use buslane_bus::wire::jetstream::{StreamConfig, StreamInfo, StreamState};
use buslane_bus::{Error, Org, Purge, ServerInfo, StreamName, qualify, refusal};

use super::fields;
use super::stream_settings::{StreamSettings, check_change, keep_other_settings};
use crate::operations::lookup::look_up_all;
use crate::quota::Placement;
use crate::{Action, Caller, Listing, Paging, Quota, Refusal};

/// One of an org's streams.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stream {
    /// The org's name for it.
    pub name: String,
    /// Its settings, with the defaults filled in.
    pub settings: StreamSettings,
    /// What it holds. Only the counts, sequences and times are filled in.
    pub state: StreamState,
    /// When it was created.
    pub created: Timestamp,
}

impl Stream {
    fn new(org: &Org, name: String, info: &StreamInfo) -> Self {
        let state = &info.state;
        Self {
            name,
            settings: StreamSettings::from_config(org, &info.config),
            state: StreamState {
                messages: state.messages,
                bytes: state.bytes,
                first_seq: state.first_seq,
                first_ts: state.first_ts,
                last_seq: state.last_seq,
                last_ts: state.last_ts,
                consumer_count: state.consumer_count,
                num_subjects: state.num_subjects,
                num_deleted: state.num_deleted,
                ..Default::default()
            },
            created: info.created,
        }
    }
}

/// What a tenant is told about the bus.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BusInfo {
    /// The server that this instance uses.
    pub server: ServerInfo,
    /// How many of the org's streams are within the caller's prefix.
    pub streams: usize,
}

impl Caller {
    /// Describes the bus, and counts the caller's streams.
    pub async fn bus_info(&self) -> Result<BusInfo, Refusal> {
        self.authorize(Action::Read)?;
        let streams = self.stream_names().await?.len();
        let server = self.services.bus.info();
        Ok(BusInfo { server, streams })
    }

    /// Lists the streams within the caller's prefix.
    pub async fn list_streams(&self, paging: Paging) -> Result<Listing<Stream>, Refusal> {
        self.authorize(Action::Read)?;
        let names = self.stream_names().await?;
        let total = names.len();
        let page = paging.of(names).into_iter();
        let entries = look_up_all(page.map(|name| self.describe_stream(name)).collect()).await?;
        Ok(Listing { entries, total })
    }

    /// Creates a stream, or confirms one that has the same settings.
    pub async fn create_stream(
        &self,
        name: &str,
        settings: StreamSettings,
    ) -> Result<Stream, Refusal> {
        self.authorize(Action::Manage)?;
        self.check_stream_prefix(name, &settings.subjects)?;
        let org = self.org();
        let stream = qualify(org, name).map_err(|rule| Refusal::field("name", rule))?;
        let (subjects, config) = settings.into_config(org, name, self.services.bus.replicas())?;
        let explain = self.explain_max_bytes(&config);
        let created = self.add_stream(Quota::Streams, &stream, &subjects, config);
        let info = created.await.map_err(explain)?;
        Ok(Stream::new(org, name.to_owned(), &info))
    }

    /// Describes a stream.
    pub async fn get_stream(&self, name: &str) -> Result<Stream, Refusal> {
        self.authorize(Action::Read)?;
        self.check_prefix(name)?;
        Ok(self.describe_stream(name.to_owned()).await?)
    }

    /// Replaces all of a stream's [`StreamSettings`].
    pub async fn update_stream(
        &self,
        name: &str,
        settings: StreamSettings,
    ) -> Result<Stream, Refusal> {
        self.authorize(Action::Manage)?;
        self.check_stream_prefix(name, &settings.subjects)?;
        let (org, jetstream) = (self.org(), &self.services.jetstream);
        let stream = qualify(org, name)?;
        let (subjects, config) = settings.into_config(org, name, self.services.bus.replicas())?;
        let old = jetstream.stream_info(&stream).await?;
        check_change(&old.config, &config)?;
        let (explain, config) = (
            self.explain_max_bytes(&config),
            keep_other_settings(&old.config, config),
        );
        let updated = self.change_stream(&stream, &old, &subjects, config);
        let info = updated.await.map_err(explain)?;
        Ok(Stream::new(org, name.to_owned(), &info))
    }

    /// Deletes a stream with its messages and consumers.
    pub async fn delete_stream(&self, name: &str) -> Result<(), Refusal> {
        self.authorize(Action::Remove)?;
        self.remove_stream(Quota::Streams, &self.stream_name(name)?)
            .await
    }

    /// Removes all but the newest `keep` messages that match `filter`, and says how many. An empty
    /// filter matches all.
    pub async fn purge_stream(&self, name: &str, filter: &str, keep: u64) -> Result<u64, Refusal> {
        self.authorize(Action::Remove)?;
        let (jetstream, stream) = (&self.services.jetstream, self.stream_name(name)?);
        let filter = fields::optional_filter(self.org(), "filter", filter)?;
        let purge = jetstream.purge(&stream, filter.as_ref(), Purge::Keep(keep));
        let purged = purge.await?;
        self.account.ledger.note_change();
        Ok(purged)
    }

    /// Checks a stream's name and subjects against the prefix. A stream that captured subjects
    /// outside the prefix would let the caller read them.
    pub fn check_stream_prefix(&self, name: &str, subjects: &[String]) -> Result<(), Refusal> {
        self.check_prefix(name)?;
        (subjects.iter()).try_for_each(|subject| self.check_prefix(subject))
    }

    pub(super) fn stream_name(&self, name: &str) -> Result<StreamName, Refusal> {
        self.check_prefix(name)?;
        Ok(qualify(self.org(), name)?)
    }

    /// The org's own names for the streams within the prefix, sorted. The bus's listing spans every
    /// owner whose subjects overlap the org's root, so each name is decoded before it is counted.
    async fn stream_names(&self) -> Result<Vec<String>, Error> {
        let (org, jetstream) = (self.org(), &self.services.jetstream);
        let physical = jetstream.stream_names(&qualify(org, ">")?).await?;
        let local = |name: &String| StreamName::local(org, name);
        let mut names: Vec<String> = physical.iter().filter_map(local).collect();
        names.retain(|name| name.starts_with(self.prefix()));
        names.sort_unstable();
        Ok(names)
    }

    async fn describe_stream(&self, name: String) -> Result<Stream, Error> {
        let stream = qualify(self.org(), &name)?;
        let info = self.services.jetstream.stream_info(&stream).await?;
        Ok(Stream::new(self.org(), name, &info))
    }

    /// A cluster reserves `max_bytes`. Asking for more than it has, or than the org's whole quota,
    /// can never succeed, so the input is at fault.
    fn explain_max_bytes(&self, config: &StreamConfig) -> impl Fn(Refusal) -> Refusal + use<> {
        let (max_bytes, placement) = (
            config.max_bytes,
            Placement::of_stream(&self.services.bus, config),
        );
        move |refused| match refused {
            Refusal::Bus(error) if max_bytes > 0 && refusal(&error).code == "no_room" => {
                Refusal::field("max_bytes", "more than the bus can reserve")
            }
            Refusal::OverQuota { quota, limit, .. }
                if quota == placement.quota() && placement.reserved_bytes > limit =>
            {
                let name = quota.name();
                let rule =
                    format!("the bus reserves it, so at most the org's quota of {limit} {name}");
                Refusal::field("max_bytes", rule)
            }
            other => other,
        }
    }
}
