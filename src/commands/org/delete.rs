//! `buslane org delete`, and the erasure of what was deleted.

use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use buslane_bus::{Bus, HoldingKind, Org};
use buslane_queue::{Error, MAX_BATCH};
use serde::Serialize;
use tokio::time::sleep;

use super::HoldsNothing;
use crate::output::{self, Format};
use crate::transfer::{Session, delete_stream};

/// A request in flight on a running server can recreate something, so the removal is repeated.
const MAX_ROUNDS: usize = 5;
const ERASURE_POLL: Duration = Duration::from_millis(50);
const ERASURE_STALL: Duration = Duration::from_secs(120);
const ON_A_CLUSTER: &str = "\
Every stream of the org is deleted, and nats-server removes a deleted stream's files. Not erased: \
the files of a server that is down until it returns, the streams' names and settings in the \
cluster's own log, the disks' free space, and backups.";

#[derive(Default, Serialize)]
struct Removed {
    org: String,
    streams: usize,
    buckets: usize,
    topics: usize,
    triggers: usize,
    schedules: usize,
    erased: bool,
}

pub(super) async fn run(
    session: &Session,
    org: &Org,
    erases: bool,
    format: Format,
) -> anyhow::Result<()> {
    let mut removed = Removed {
        org: org.to_string(),
        ..Removed::default()
    };
    let importer = session.broken_import(org).await?;
    let deleting = delete(session, org, &mut removed).await;
    let held_anything = deleting.with_context(|| format!("{org} is not deleted"))?;
    if let Some(id) = &importer {
        session.replace_importer(org, (Some(id), None)).await?;
    }
    let settings = session.orgs().get(org);
    // Also if nothing was held, since an earlier deletion may have left its bytes.
    if erases && session.bus.is_node() {
        erase(&session.bus).await?;
        ensure!(session.holdings(org).await?.is_empty(), busy(org));
        removed.erased = true;
    }
    if !held_anything {
        if removed.erased {
            output::note("What was deleted earlier is now erased from the data directory.");
        }
        bail!(HoldsNothing(org.clone()));
    }
    if erases && !removed.erased {
        output::note(ON_A_CLUSTER);
    }
    output::note(match settings.suspended {
        true => format!("{org} stays suspended until `buslane org resume {org}`."),
        false => format!(
            "Its tokens still work, and can make new things; `buslane org suspend {org}` stops them."
        ),
    });
    let Removed {
        streams,
        buckets,
        topics,
        triggers,
        schedules,
        ..
    } = removed;
    let mut counts =
        format!("streams={streams} buckets={buckets} topics={topics} triggers={triggers}");
    counts.extend((schedules > 0).then(|| format!(" schedules={schedules}")));
    counts.extend(removed.erased.then_some(" erased"));
    format.answer(&removed, format_args!("deleted org={org} {counts}"))
}

fn busy(org: &Org) -> String {
    format!("{org} keeps making new things; run `buslane org suspend {org}`, then this again")
}

/// Returns whether there was anything.
async fn delete(session: &Session, org: &Org, removed: &mut Removed) -> anyhow::Result<bool> {
    let mut held_anything = false;
    for namespace in &session.operator.namespaces(org).await? {
        let mut round = 0;
        while !session.holdings_of(namespace).await?.is_empty() {
            (round, held_anything) = (round + 1, true);
            ensure!(round <= MAX_ROUNDS, busy(org));
            // An import that broke off has left records without their streams.
            if session.broken_import(org).await?.is_none() {
                delete_queues(session, namespace, removed).await?;
            }
            delete_streams(session, namespace, removed).await?;
        }
    }
    Ok(held_anything)
}

/// Returns once the node has rewritten every file that holds anything deleted before now.
async fn erase(bus: &Bus) -> anyhow::Result<()> {
    const AGAIN: &str = "the org is deleted, but not erased";
    let (jetstream, server) = (bus.jetstream(), bus.info().id);
    let ask = async |begin| jetstream.erase(begin).await.context(AGAIN);
    let (mut left, mut changed) = (ask(true).await?, Instant::now());
    while let Some(bytes) = left {
        sleep(ERASURE_POLL).await;
        left = ask(false).await?;
        if left != Some(bytes) {
            changed = Instant::now();
        }
        ensure!(
            changed.elapsed() < ERASURE_STALL,
            "{AGAIN}: the store does not get on with it; see that its disk has room, and run this again"
        );
    }
    // A node that has restarted knows of no erasure.
    ensure!(
        bus.info().id == server,
        "{AGAIN}: the server restarted; run this again"
    );
    Ok(())
}

/// Through the engine, so that running instances hear of it and stop the org's triggers.
async fn delete_queues(session: &Session, org: &Org, removed: &mut Removed) -> Result<(), Error> {
    let Session {
        queue, triggers, ..
    } = session;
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

async fn delete_streams(session: &Session, org: &Org, removed: &mut Removed) -> anyhow::Result<()> {
    for holding in session.holdings_of(org).await? {
        let count = usize::from(delete_stream(&session.bus, &holding.stream).await?);
        match holding.kind {
            HoldingKind::Stream => removed.streams += count,
            HoldingKind::Bucket | HoldingKind::ObjectStore => removed.buckets += count,
            _ => {}
        }
    }
    Ok(())
}
