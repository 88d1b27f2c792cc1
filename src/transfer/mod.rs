//! Copying orgs between deployments. `docs/moving.md` says what comes through.
//!
//! | Module | Job |
//! |---|---|
//! | `archive` | The file that holds one org |
//! | `contents` | That file, checked and renamed for an import |
//! | `export`, `import` | An org to that file, and back |
//! | `migration`, `journal` | A whole store to a cluster, and how far that has come |
//! | `presence` | Keeping two of these commands apart |
//! | `verify` | Comparing a copy with its original |
//!
//! All state lives in streams and their consumers, which are copied without being understood. So a
//! new kind of state in an org's streams needs nothing here, and one in a platform stream needs a
//! line in [`PLATFORM`].

mod archive;
mod contents;
mod export;
mod import;
mod journal;
mod migration;
mod presence;
mod verify;

use std::cell::Cell;
use std::time::Duration;

use anyhow::{bail, ensure};
use buslane_bus::coordination::{ORGS_STREAM, Orgs};
use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{Bus, Holding, Org, StreamName};
use buslane_gateway::Quotas;
use buslane_gateway::identity::{Keyring, REVOKED_STREAM};
use buslane_gateway::operator::{Operator, ask_for_settings};
use buslane_queue::{PLATFORM_STREAMS, Queue, TriggerOptions, Triggers};
use futures_util::future::join_all;
use indicatif::{ProgressBar, ProgressStyle};
use tokio_util::sync::CancellationToken;

pub(crate) use self::export::{Exported, export};
pub(crate) use self::import::{Imported, import};
pub(crate) use self::journal::check_no_migration;
pub(crate) use self::migration::{Migrated, migrate};
use crate::output;

const ATTEMPTS: usize = 4;
/// Two of these are longer than nats-server takes to give up on a restore that gets no more chunks.
const RETRY_DELAY: Duration = Duration::from_secs(3);

/// Each platform stream whose entries an export carries, or an import makes anew. An export names
/// any other, and `tests/moving` then fails.
const PLATFORM: [&[&str]; 2] = [
    &[REVOKED_STREAM, ORGS_STREAM, journal::STREAM],
    &PLATFORM_STREAMS,
];

fn is_known_platform_stream(name: &str) -> bool {
    PLATFORM.iter().any(|names| names.contains(&name))
}

/// The copies that the deployment on a cluster makes of a stream: what a running instance says, or else
/// the most that one of the platform's streams has.
pub(crate) async fn replicas_in_use(bus: &Bus) -> anyhow::Result<u8> {
    if let Some(configured) = ask_for_settings(bus).await? {
        return Ok(configured.replicas);
    }
    let mut streams = bus.jetstream().all_streams().await?;
    streams.retain(|stream| is_known_platform_stream(stream.as_str()));
    let copies = async |stream| {
        let info = bus.jetstream().stream_info(stream).await.ok()?;
        u8::try_from(info.config.num_replicas).ok()
    };
    let counts = join_all(streams.iter().map(copies)).await;
    Ok(counts.into_iter().flatten().max().unwrap_or(1))
}

/// What no copy keeps.
const LEFT_BEHIND: &str = "Not copied: when each stream and consumer was created, and what was \
    only in a server's memory, such as connections and the members of Kafka groups.";

/// A command's view of a deployment. It runs nobody's triggers and does no maintenance.
pub(crate) struct Session {
    pub(crate) bus: Bus,
    pub(crate) queue: Queue,
    pub(crate) triggers: Triggers,
    pub(crate) operator: Operator,
}

impl Session {
    /// Without a key, no trigger's secrets can be read.
    pub(crate) async fn open(
        bus: Bus,
        keyring: Option<&Keyring>,
        configured: Quotas,
    ) -> anyhow::Result<Self> {
        check_no_migration(&bus).await?;
        let (orgs, stopped) = (Orgs::new(&bus), CancellationToken::new());
        orgs.refresh().await?;
        stopped.cancel();
        let secret = keyring.map_or(&[0; 32], Keyring::secret);
        let queue = Queue::start_with_orgs(orgs, bus.clone(), secret, stopped, Default::default());
        let quotas = ask_for_settings(&bus)
            .await?
            .map_or(configured, |it| it.quotas);
        Ok(Self {
            triggers: Triggers::start(queue.clone(), secret, TriggerOptions::default()),
            operator: Operator::new(bus.clone(), queue.clone(), quotas),
            bus,
            queue,
        })
    }

    pub(crate) fn orgs(&self) -> &Orgs {
        self.queue.orgs()
    }

    /// Refuses an org into which an import is running. Returns the id of one that broke off.
    pub(crate) async fn broken_import(&self, org: &Org) -> anyhow::Result<Option<String>> {
        self.orgs().refresh().await?;
        let importer = self.orgs().get(org).importer;
        if let Some(id) = &importer {
            ensure!(
                !presence::is_running(&self.bus, id).await?,
                "an import into {org} is running; wait for it, or stop it"
            );
        }
        Ok(importer)
    }

    /// Sets who imports into an org, and returns whether `old` still did.
    pub(crate) async fn replace_importer(
        &self,
        org: &Org,
        (old, new): (Option<&str>, Option<&str>),
    ) -> anyhow::Result<bool> {
        let was_old = Cell::new(false);
        let replacing = self.orgs().update(org, |settings| {
            was_old.set(settings.importer.as_deref() == old);
            if was_old.get() {
                settings.importer = new.map(str::to_owned);
            }
        });
        replacing.await?;
        Ok(was_old.get())
    }

    /// Every stream of an org, each with its namespace.
    pub(crate) async fn holdings(&self, org: &Org) -> anyhow::Result<Vec<(Org, Holding)>> {
        let mut all = Vec::new();
        for namespace in self.operator.namespaces(org).await? {
            let holdings = self.holdings_of(&namespace).await?.into_iter();
            all.extend(holdings.map(|holding| (namespace.clone(), holding)));
        }
        Ok(all)
    }

    /// Fails if any is on a server that is down, where it can be neither read nor deleted.
    pub(crate) async fn holdings_of(&self, namespace: &Org) -> anyhow::Result<Vec<Holding>> {
        let holdings = self.bus.jetstream().holdings(namespace).await?;
        let mut unreachable = holdings.iter().filter(|holding| !holding.is_reachable());
        if let Some(first) = unreachable.next() {
            bail!(
                "no server answers for {} of the org's streams, such as {}; \
                 run this again when the cluster is whole",
                1 + unreachable.count(),
                first.stream
            );
        }
        Ok(holdings)
    }
}

/// Readies a stream for another attempt at its restore, or gives the error back.
///
/// A restore that a crash broke off holds its name for some seconds, and a busy cluster drops requests.
async fn prepare_retry(
    (bus, stream): (&Bus, &StreamName),
    attempts: usize,
    error: anyhow::Error,
) -> anyhow::Result<()> {
    if bus.is_node() || attempts == ATTEMPTS || !error.is::<buslane_bus::Error>() {
        return Err(error);
    }
    output::note(format_args!("Trying {stream} again: {error}"));
    tokio::time::sleep(RETRY_DELAY).await;
    // If this fails, so does the next attempt.
    delete_stream(bus, stream).await.ok();
    Ok(())
}

/// Returns whether it was there.
pub(crate) async fn delete_stream(
    bus: &Bus,
    stream: &StreamName,
) -> Result<bool, buslane_bus::Error> {
    match bus.jetstream().delete_stream(stream).await {
        Err(error) if error.code() == Some(ErrorCode::STREAM_NOT_FOUND) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Hidden unless stderr is a terminal.
fn progress_bar(messages: u64) -> anyhow::Result<ProgressBar> {
    let template = "{wide_bar} {human_pos} of {human_len} messages  {eta} left";
    Ok(ProgressBar::new(messages)
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(indicatif::ProgressFinish::AndClear))
}
