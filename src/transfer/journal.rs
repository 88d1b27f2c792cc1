//! A stream on the cluster that says which store is being migrated, and which streams are done.
//!
//! No instance starts there until it says that all are. So whatever else the cluster holds until then
//! is the migration's own work, which it may delete.

use std::collections::HashSet;

use anyhow::{Context as _, ensure};
use buslane_bus::coordination::{Entry, Registry};
use buslane_bus::{Bus, Error, Owner, StreamName, qualify};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::presence::{Presence, is_running};

pub(super) const STREAM: &str = "buslane_migration";
const ROOT: &str = "buslane.migration";
const STATUS: &str = "status";

#[derive(Serialize, Deserialize)]
pub(super) struct Status {
    /// The fingerprint of the store.
    pub(super) source: String,
    pub(super) replicas: u8,
    /// New whenever copying begins again, so that what was copied before counts for nothing.
    pub(super) attempt: String,
    pub(super) is_done: bool,
}

pub(super) struct Journal<'a> {
    bus: &'a Bus,
    entries: Registry,
}

impl<'a> Journal<'a> {
    pub(super) fn new(bus: &'a Bus) -> Result<Self, Error> {
        let entries = Registry::new(bus, STREAM, ROOT)?;
        Ok(Self { bus, entries })
    }

    pub(super) async fn status(&self) -> Result<Option<Status>, Error> {
        let mut last = None;
        let keep = |entry| last = Some(entry);
        self.entries.read(STATUS, &mut 0, keep).await?;
        last.map(|entry| Ok(entry.parse()?.value)).transpose()
    }

    pub(super) async fn set_status(&self, status: &Status) -> Result<(), Error> {
        self.entries.register(STATUS, status).await
    }

    /// Of two commands that run at once, the one that noted itself later is refused.
    pub(super) async fn claim(&self) -> anyhow::Result<Presence> {
        let (presence, mut runs) = (Presence::announce(self.bus).await?, Vec::new());
        let replicas = self.bus.replicas();
        let too_few = || {
            format!("cannot begin with --replicas {replicas}, which needs that many nodes running")
        };
        self.entries.create().await.with_context(too_few)?;
        let key = format!("run.{}", presence.id);
        self.entries.register(&key, &true).await?;
        let add = |entry: Entry<_>| runs.push(entry.name().to_owned());
        self.entries.read("run.*", &mut 0, add).await?;
        for id in runs.iter().take_while(|id| **id != presence.id) {
            ensure!(
                !is_running(self.bus, id).await?,
                "another migration to this cluster is running"
            );
        }
        self.match_replicas().await.with_context(too_few)?;
        Ok(presence)
    }

    /// Every start of an instance reads this stream, so it needs as many copies as the others.
    async fn match_replicas(&self) -> Result<(), Error> {
        let (jetstream, stream) = (self.bus.jetstream(), qualify(Owner::Platform, STREAM)?);
        let mut config = jetstream.stream_info(&stream).await?.config;
        let replicas = self.bus.replicas().into();
        if std::mem::replace(&mut config.num_replicas, replicas) != replicas {
            let subjects = [qualify(Owner::Platform, &format!("{ROOT}.>"))?];
            jetstream.update_stream(&stream, &subjects, config).await?;
            jetstream.await_restored(&[stream]).await?;
        }
        Ok(())
    }

    pub(super) async fn note_copied(
        &self,
        status: &Status,
        stream: &StreamName,
    ) -> Result<(), Error> {
        let key = format!("copied.{}.{}", status.attempt, digest(stream));
        self.entries.register(&key, &true).await
    }

    /// Those of `streams` that this attempt has copied.
    pub(super) async fn copied<'s>(
        &self,
        status: &Status,
        streams: &'s [StreamName],
    ) -> Result<HashSet<&'s StreamName>, Error> {
        let (mut digests, pattern) = (HashSet::new(), format!("copied.{}.*", status.attempt));
        let add = |entry: Entry<_>| _ = digests.insert(entry.name().to_owned());
        self.entries.read(&pattern, &mut 0, add).await?;
        Ok(streams
            .iter()
            .filter(|it| digests.contains(&digest(it)))
            .collect())
    }
}

fn digest(stream: &StreamName) -> String {
    format!("{:x}", xxh3_128(stream.as_str().as_bytes()))
}

/// A server on a half-filled cluster would lack data, and accept revoked tokens.
pub(crate) async fn check_no_migration(bus: &Bus) -> anyhow::Result<()> {
    let status = Journal::new(bus)?.status().await?;
    ensure!(
        status.is_none_or(|status| status.is_done),
        "a migration to this cluster has not ended; run `buslane migrate` again"
    );
    Ok(())
}
