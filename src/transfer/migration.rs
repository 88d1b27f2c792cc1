//! Copying a whole store to a cluster that is empty.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use buslane_bus::transfer::owner_of;
use buslane_bus::{Bus, StreamName};
use buslane_gateway::operator::ask_for_settings;
use futures_util::{StreamExt as _, stream};
use indicatif::ProgressBar;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::journal::{Journal, STREAM, Status};
use super::verify::verify;
use super::{LEFT_BEHIND, delete_stream, is_known_platform_stream, prepare_retry, progress_bar};
use crate::output;

/// Most of a small stream's time is waiting for its replicas to elect a leader.
const STREAMS_AT_ONCE: usize = 16;
/// Of lines about progress, where there is no terminal for a bar.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const ONE_COPY: &str = "Each stream has one copy, so the loss of any node can stop every instance \
    from starting. For more, migrate to an empty cluster with --replicas.";

#[derive(Serialize)]
pub(crate) struct Migrated {
    pub(crate) orgs: usize,
    pub(crate) streams: usize,
    pub(crate) messages: u64,
    /// What did not come through.
    pub(crate) notes: Vec<String>,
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
    if let Some(status) = status
        .as_ref()
        .filter(|it| it.is_done && it.source == store)
    {
        ensure!(
            status.replicas == target.replicas(),
            "this store was migrated before, with --replicas {}; another number needs an empty cluster",
            status.replicas
        );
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
    let presence = journal.claim().await?;
    let mut status = Status {
        source: store,
        replicas: target.replicas(),
        attempt: presence.id.clone(),
        is_done: false,
    };
    match unfinished {
        Some(last) if last.source != status.source => {
            output::note("The store has changed since the last attempt, so this one begins again.")
        }
        Some(last) if last.replicas != status.replicas => output::note(format_args!(
            "The last attempt had --replicas {}, so this one begins again.",
            last.replicas
        )),
        Some(last) => status = last,
        None => {}
    }
    journal.set_status(&status).await?;

    let ours = HashSet::<&StreamName>::from_iter(streams.iter().map(|(stream, _)| stream));
    let done = journal.copied(&status, &present).await?;
    for stream in present.iter().filter(|stream| !done.contains(stream)) {
        if ours.contains(stream)
            || owner_of(stream).is_some()
            || is_known_platform_stream(stream.as_str())
        {
            delete_stream(target, stream).await?;
        }
    }
    let (progress, mut reported) = (progress_bar(migrated.messages)?, Instant::now());
    let (before, left): (Vec<_>, Vec<_>) = streams.iter().partition(|(it, _)| done.contains(it));
    progress.inc(before.iter().map(|(_, messages)| messages).sum());
    let copying = stream::iter(left).map(async |(stream, _)| {
        let outcome = copy_with_retries(source, target, stream, &progress).await;
        outcome.with_context(|| format!("cannot copy the stream {stream}"))?;
        anyhow::Ok(journal.note_copied(&status, stream).await?)
    });
    let (mut copying, mut count) = (copying.buffer_unordered(STREAMS_AT_ONCE), before.len());
    let broke_off = "the migration broke off; the data directory is unchanged, and once the cause is gone and every node is up, running this again goes on";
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
    drop(copying);
    status.is_done = true;
    journal.set_status(&status).await.context(broke_off)?;
    if !target.is_node() && status.replicas == 1 {
        migrated.notes.push(ONE_COPY.to_owned());
    }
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
