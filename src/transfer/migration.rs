//! Copying a whole store to a cluster that is empty.
//!
//! A stream of its own on the cluster says which store is being copied, and which streams are done.
//! No instance starts there until it says that all are. So whatever else the cluster holds until then
//! is this command's own work, which it may delete.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use buslane_bus::coordination::{Entry, Registry};
use buslane_bus::transfer::owner_of;
use buslane_bus::{Bus, Error, StreamName};
use buslane_gateway::operator::ask_for_settings;
use futures_util::{StreamExt as _, stream};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::presence::{Presence, is_running};
use super::verify::verify;
use super::{LEFT_BEHIND, delete_stream, is_known_platform_stream, prepare_retry, progress_bar};
use crate::output;

pub(super) const STREAM: &str = "buslane_migration";
const STATUS: &str = "status";
/// Most of a small stream's time is waiting for its replicas to elect a leader.
const STREAMS_AT_ONCE: usize = 16;
/// Of lines about progress, where there is no terminal for a bar.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub(crate) struct Migrated {
    pub(crate) orgs: usize,
    pub(crate) streams: usize,
    pub(crate) messages: u64,
    /// What did not come through.
    pub(crate) notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Status {
    /// The fingerprint of the store.
    source: String,
    is_done: bool,
}

struct Journal(Registry);

impl Journal {
    fn new(bus: &Bus) -> Result<Self, Error> {
        Registry::new(bus, STREAM, "buslane.migration").map(Self)
    }

    async fn status(&self) -> Result<Option<Status>, Error> {
        let mut last = None;
        self.0
            .read(STATUS, &mut 0, |entry| last = Some(entry))
            .await?;
        last.map(|entry| Ok(entry.parse()?.value)).transpose()
    }

    async fn set_status(&self, source: &str, is_done: bool) -> Result<(), Error> {
        let source = source.to_owned();
        self.0.register(STATUS, &Status { source, is_done }).await
    }

    /// Of two commands that run at once, the one that noted itself later is refused.
    async fn claim(&self, bus: &Bus) -> anyhow::Result<Presence> {
        let (presence, mut runs) = (Presence::announce(bus).await?, Vec::new());
        self.0.create().await?;
        self.0
            .register(&format!("run.{}", presence.id), &true)
            .await?;
        self.0
            .read("run.*", &mut 0, |entry| runs.push(entry.name().to_owned()))
            .await?;
        for id in runs.iter().take_while(|id| **id != presence.id) {
            ensure!(
                !is_running(bus, id).await?,
                "another migration to this cluster is running"
            );
        }
        Ok(presence)
    }

    /// With the store's fingerprint, so that what was copied from another counts for nothing.
    fn key(source: &str, stream: &StreamName) -> String {
        format!("copied.{source}.{:x}", xxh3_128(stream.as_str().as_bytes()))
    }

    async fn copied(&self, source: &str) -> Result<HashSet<String>, Error> {
        let (mut keys, pattern) = (HashSet::new(), format!("copied.{source}.*"));
        let add = |entry: Entry<_>| _ = keys.insert(format!("copied.{source}.{}", entry.name()));
        self.0.read(&pattern, &mut 0, add).await?;
        Ok(keys)
    }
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

/// `source` is a read-only node on the store in `directory`.
pub(crate) async fn migrate(
    source: &Bus,
    directory: &Path,
    target: &Bus,
) -> anyhow::Result<Migrated> {
    let store =
        fingerprint(directory).with_context(|| format!("cannot read {}", directory.display()))?;
    let (journal, mut streams) = (Journal::new(target)?, Vec::new());
    for stream in source.jetstream().all_streams().await? {
        let messages = source
            .jetstream()
            .stream_info(&stream)
            .await?
            .state
            .messages;
        streams.push((stream, messages));
    }
    let owners = streams.iter().filter_map(|(stream, _)| owner_of(stream));
    let mut migrated = Migrated {
        orgs: HashSet::<_>::from_iter(owners.map(|org| org.without_scratch())).len(),
        streams: streams.len(),
        messages: streams.iter().map(|(_, messages)| messages).sum(),
        notes: vec![LEFT_BEHIND.to_owned()],
    };
    let status = journal.status().await?;
    if status
        .as_ref()
        .is_some_and(|status| status.is_done && status.source == store)
    {
        migrated.notes = vec!["This store was migrated before, so nothing was changed.".into()];
        return Ok(migrated);
    }
    target.jetstream().check_restorable()?;
    target.jetstream().check_limits().await?;
    ensure!(
        ask_for_settings(target).await?.is_none(),
        "a server is running on the cluster; stop it first"
    );
    let mut present = target.jetstream().all_streams().await?;
    present.retain(|stream| stream.as_str() != STREAM);
    let unfinished = status.filter(|status| !status.is_done);
    if unfinished.is_none() {
        check_empty(target, &present).await?;
    }
    let claiming = journal.claim(target).await;
    let _presence =
        claiming.with_context(|| format!("cannot begin with --replicas {}", target.replicas()))?;
    let mut copied = HashSet::new();
    match unfinished {
        Some(status) if status.source == store => copied = journal.copied(&store).await?,
        Some(_) => {
            output::note("The store has changed since the last attempt, so this one begins again.")
        }
        None => {}
    }
    journal.set_status(&store, false).await?;

    let ours = HashSet::<&str>::from_iter(streams.iter().map(|(stream, _)| stream.as_str()));
    let mut done = HashSet::new();
    for stream in &present {
        let name = stream.as_str();
        if copied.contains(&Journal::key(&store, stream)) {
            done.insert(name);
        } else if ours.contains(name)
            || owner_of(stream).is_some()
            || is_known_platform_stream(name)
        {
            delete_stream(target, stream).await?;
        }
    }
    let (progress, mut reported) = (progress_bar(migrated.messages)?, Instant::now());
    let (before, left): (Vec<_>, Vec<_>) = streams
        .iter()
        .partition(|(it, _)| done.contains(it.as_str()));
    progress.inc(before.iter().map(|(_, messages)| messages).sum());
    let copying = stream::iter(left).map(async |(stream, _)| {
        let outcome = copy_with_retries(source, target, stream, &progress).await;
        outcome.with_context(|| format!("cannot copy the stream {stream}"))?;
        anyhow::Ok(
            journal
                .0
                .register(&Journal::key(&store, stream), &true)
                .await?,
        )
    });
    let (mut copying, mut count) = (copying.buffer_unordered(STREAMS_AT_ONCE), before.len());
    let broke_off = "the migration broke off; the data directory is unchanged, and once the cause is gone, running this again goes on";
    loop {
        match tokio::time::timeout(REPORT_INTERVAL, copying.next()).await {
            Ok(Some(outcome)) => count += outcome.context(broke_off).map(|()| 1)?,
            Ok(None) => break,
            Err(_) => {}
        }
        if progress.is_hidden() && reported.elapsed() >= REPORT_INTERVAL {
            let (messages, all) = (progress.position(), &migrated);
            output::note(format_args!(
                "Copied {count} of {} streams, {messages} of {} messages.",
                all.streams, all.messages
            ));
            reported = Instant::now();
        }
    }
    let names = Vec::from_iter(streams.iter().map(|(stream, _)| stream.clone()));
    target
        .jetstream()
        .await_restored(&names)
        .await
        .context(broke_off)?;
    journal.set_status(&store, true).await.context(broke_off)?;
    Ok(migrated)
}

/// Differs once a server has written to the store.
fn fingerprint(directory: &Path) -> std::io::Result<String> {
    let (mut files, mut directories) = (Vec::new(), vec![directory.to_owned()]);
    while let Some(directory) = directories.pop() {
        for entry in directory.read_dir()? {
            let entry = entry?;
            match entry.metadata()? {
                found if found.is_dir() => directories.push(entry.path()),
                found => files.push((
                    entry.file_name(),
                    found.len(),
                    found.mtime(),
                    found.mtime_nsec(),
                )),
            }
        }
    }
    files.sort();
    Ok(format!("{:x}", xxh3_64(format!("{files:?}").as_bytes())))
}

/// A server that was only tried there has left streams with nothing in them.
async fn check_empty(target: &Bus, streams: &[StreamName]) -> anyhow::Result<()> {
    for stream in streams {
        if !is_known_platform_stream(stream.as_str())
            || target.jetstream().stream_info(stream).await?.state.messages > 0
        {
            bail!(
                "the cluster is not empty: it has {}, such as {stream}; use an empty account, or \
                 move orgs one by one with `buslane org export` and `import`",
                output::count(streams.len() as u64, "stream")
            );
        }
    }
    Ok(())
}

async fn copy_with_retries(
    source: &Bus,
    target: &Bus,
    stream: &StreamName,
    progress: &ProgressBar,
) -> anyhow::Result<()> {
    let mut attempts = 1;
    loop {
        let mut sent = 0;
        let count = |messages| {
            sent += messages;
            progress.inc(messages);
        };
        match copy(source, target, stream, count).await {
            Ok(()) => return Ok(()),
            Err(error) => prepare_retry((target, stream), attempts, error).await?,
        }
        attempts += 1;
        progress.dec(sent);
    }
}

async fn copy(
    source: &Bus,
    target: &Bus,
    stream: &StreamName,
    mut count: impl FnMut(u64),
) -> anyhow::Result<()> {
    let (from, to) = (source.jetstream(), target.jetstream());
    let image = from.image(stream).await?;
    let (mut restore, mut next) = (to.restore(&image).await?, image.state.first_seq.max(1));
    while next <= image.state.last_seq {
        let mut page = from.read_page(&image.config, next).await?;
        page.retain(|message| message.seq <= image.state.last_seq);
        let Some(last) = page.last() else { break };
        next = last.seq + 1;
        let largest = page
            .iter()
            .map(|it| it.hdrs.len() + it.data.len())
            .max()
            .unwrap_or(0);
        ensure!(
            largest <= target.max_payload(),
            "it has a message of {largest} bytes; raise the cluster's max_payload, which is {}",
            target.max_payload()
        );
        restore.write(&page).await?;
        count(page.len() as u64);
    }
    restore.finish().await?;
    verify(source, target, &image).await
}
