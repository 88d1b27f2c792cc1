//! `buslane org`: what the operator does to a whole org.

use std::io::Write as _;

use anyhow::{Context as _, bail, ensure};
use buslane_api::identity::Keyring;
use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{Bus, Holding, HoldingKind, Org};
use buslane_queue::{Error, MAX_BATCH, Queue, TriggerOptions, Triggers};
use tokio_util::sync::CancellationToken;

use super::attach::Attachment;

/// A request in flight on a running server can recreate something, so the removal is repeated.
const MAX_ROUNDS: usize = 5;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Delete all that an org holds: streams, buckets, topics, schedules and triggers. This cannot be undone
    Delete(Box<Delete>),
}

#[derive(clap::Args)]
pub(super) struct Delete {
    /// The org
    #[arg(value_name = "ORG", value_parser = buslane_bus::org, required_unless_present = "org")]
    name: Option<Org>,
    /// The org, as `buslane token` takes it
    #[arg(long, value_parser = buslane_bus::org, conflicts_with = "name")]
    org: Option<Org>,
    #[command(flatten)]
    attachment: Attachment,
}

#[derive(Default)]
struct Removed {
    streams: usize,
    buckets: usize,
    topics: usize,
    triggers: usize,
    schedules: usize,
}

pub(super) fn run(Command::Delete(options): &Command) -> anyhow::Result<()> {
    let org = options
        .name
        .as_ref()
        .or(options.org.as_ref())
        .context("name an org")?;
    let path = options.attachment.deployment.signing_key_path();
    ensure!(
        path.exists(),
        "there is no signing key {}; give the server's --data-dir, --signing-key or --config",
        path.display()
    );
    let keyring = Keyring::open(&path)?;
    let Removed {
        streams,
        buckets,
        topics,
        triggers,
        schedules,
    } = options
        .attachment
        .run(async |bus| delete(&bus, &keyring, org).await)?;
    let mut counts =
        format!("streams={streams} buckets={buckets} topics={topics} triggers={triggers}");
    if schedules > 0 {
        counts += &format!(" schedules={schedules}");
    }
    writeln!(std::io::stdout(), "deleted org={org} {counts}").context("cannot print the result")
}

async fn delete(bus: &Bus, keyring: &Keyring, org: &Org) -> anyhow::Result<Removed> {
    let mut removed = Removed::default();
    let mut namespaces = bus.jetstream().scratch_namespaces(org).await?;
    namespaces.push(org.clone());
    for namespace in &namespaces {
        let mut round = 0;
        while !holdings(bus, namespace).await?.is_empty() {
            round += 1;
            if round > MAX_ROUNDS {
                bail!("{org} keeps making new things; revoke its tokens, then run this again");
            }
            delete_queues(bus, keyring, namespace, &mut removed).await?;
            delete_streams(bus, namespace, &mut removed).await?;
        }
    }
    Ok(removed)
}

/// Fails if any is on a server that is down, since its deletion could not be confirmed.
async fn holdings(bus: &Bus, org: &Org) -> anyhow::Result<Vec<Holding>> {
    let holdings = bus.jetstream().holdings(org).await?;
    let mut unreachable = holdings.iter().filter(|holding| !holding.is_reachable());
    if let Some(first) = unreachable.next() {
        bail!(
            "{org} is not deleted: no server answers for {} of its streams, such as {}; \
             run this again when the cluster is whole",
            1 + unreachable.count(),
            first.stream
        );
    }
    Ok(holdings)
}

/// Through the engine, so that running instances hear of it and stop the org's triggers.
async fn delete_queues(
    bus: &Bus,
    keyring: &Keyring,
    org: &Org,
    removed: &mut Removed,
) -> Result<(), Error> {
    // Stopped from the start, so that this process runs nobody's triggers and does no maintenance.
    let stopped = CancellationToken::new();
    stopped.cancel();
    let queue = Queue::start(bus.clone(), keyring.secret(), stopped);
    let triggers = Triggers::start(queue.clone(), keyring.secret(), TriggerOptions::default());
    // First, since a tick would make its topic again.
    for schedule in queue.schedule_names(org).await? {
        match queue.delete_schedule(org, &schedule).await {
            Ok(()) => removed.schedules += 1,
            Err(Error::ScheduleNotFound) => {}
            Err(error) => return Err(error),
        }
    }
    for trigger in triggers.list(org, 0, MAX_BATCH).await?.triggers {
        match triggers.delete(org, &trigger.name).await {
            Ok(()) => removed.triggers += 1,
            Err(Error::TriggerNotFound) => {}
            Err(error) => return Err(error),
        }
    }
    let pages = queue.topics(org, 0, 1).await?.total.div_ceil(MAX_BATCH);
    for _ in 0..pages {
        for topic in queue.topics(org, 0, MAX_BATCH).await?.topics {
            match queue.delete_topic(org, &topic.name).await {
                Ok(()) => removed.topics += 1,
                Err(Error::TopicNotFound) => {}
                Err(error) => return Err(error),
            }
        }
    }
    queue.finished().await;
    Ok(())
}

async fn delete_streams(bus: &Bus, org: &Org, removed: &mut Removed) -> anyhow::Result<()> {
    for holding in holdings(bus, org).await? {
        match (
            bus.jetstream().delete_stream(&holding.stream).await,
            holding.kind,
        ) {
            (Ok(()), HoldingKind::Stream) => removed.streams += 1,
            (Ok(()), HoldingKind::Bucket | HoldingKind::ObjectStore) => removed.buckets += 1,
            (Err(error), _) if error.code() != Some(ErrorCode::STREAM_NOT_FOUND) => {
                return Err(error.into());
            }
            _ => {}
        }
    }
    Ok(())
}
