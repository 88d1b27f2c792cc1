//! Reading an archive into an org that holds nothing.
//!
//! The file is read twice: once to check all of it, and once to write. The org is marked as importing
//! meanwhile, which suspends it, and which lets a second run know a broken-off import's leftovers.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Context as _, bail, ensure};
use buslane_bus::{Org, StreamName};
use buslane_gateway::identity::{Keyring, revoke, revoked_tokens};
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use serde::Serialize;

use super::contents::{Contents, Survey};
use super::presence::Presence;
use super::{Session, delete_stream, prepare_retry, progress_bar};

const REVOCATIONS_AT_ONCE: usize = 32;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Imported {
    pub(crate) org: String,
    pub(crate) streams: u64,
    pub(crate) messages: u64,
    pub(crate) suspended: bool,
    pub(crate) of_one_moment: bool,
    pub(crate) unreadable_triggers: usize,
    /// What did not come through.
    pub(crate) notes: Vec<String>,
}

pub(crate) async fn import(
    session: &Session,
    path: &Path,
    org: Option<&Org>,
    old_key: Option<&Keyring>,
) -> anyhow::Result<Imported> {
    let named = || path.display().to_string();
    let file = File::open(path).with_context(|| format!("cannot read {}", named()))?;
    let survey = Survey::of(&file, org).with_context(named)?;
    let (org, bus) = (&survey.to, &session.bus);
    bus.jetstream().check_restorable()?;
    ensure!(
        survey.largest <= bus.max_payload(),
        "the archive has a message of {} bytes, and this bus takes at most {}; raise its --max-payload",
        survey.largest,
        bus.max_payload()
    );
    let presence = Presence::announce(bus).await?;
    reserve(session, org, &presence.id).await?;
    let mut made = Vec::new();
    let writing = async {
        write(session, (&file, &survey), &mut made).await?;
        let unreadable = (session.triggers).adopt(org, &survey.from, old_key.map(Keyring::secret));
        let unreadable = unreadable.await?;
        session.operator.wake(org).await?;
        let held = HashSet::<_>::from_iter(streams_of(session, org).await?);
        ensure!(
            made.iter().all(|it| held.contains(it)),
            "{org} was deleted meanwhile"
        );
        ensure!(
            is_importer(session, org, &presence.id).await?,
            "another command has taken {org} over"
        );
        Ok(unreadable)
    };
    let unreadable_triggers = match writing.await {
        Ok(unreadable) => unreadable,
        Err(error) => {
            return Err(
                error.context(match undo(session, org, &presence.id, made).await {
                    Ok(()) => format!("nothing is imported into {org}"),
                    Err(_) => format!(
                        "the import broke off, and {org} is suspended until it is run again"
                    ),
                }),
            );
        }
    };
    let finishing = session.orgs().update(org, |settings| {
        for (name, limit) in &survey.header.quotas {
            settings.quotas.entry(name.clone()).or_insert(*limit);
        }
        settings.suspended |= survey.header.suspended;
        settings.importer = None;
    });
    let suspended = finishing.await?.suspended;
    let mut notes = survey.notes.clone();
    if !bus.is_node() && bus.replicas() == 1 {
        notes.push("Each stream has one copy. For more, import with --replicas.".into());
    }
    if !suspended && !session.triggers.list(org, 0, 1).await?.triggers.is_empty() {
        notes.push(format!(
            "The triggers of {org} now call the same targets as the original's."
        ));
    }
    Ok(Imported {
        suspended,
        org: org.to_string(),
        streams: survey.states.len() as u64,
        messages: survey.messages(),
        of_one_moment: survey.trailer.of_one_moment,
        unreadable_triggers,
        notes,
    })
}

async fn streams_of(session: &Session, org: &Org) -> anyhow::Result<Vec<StreamName>> {
    let holdings = session.holdings(org).await?.into_iter();
    Ok(holdings.map(|(_, holding)| holding.stream).collect())
}

async fn is_importer(session: &Session, org: &Org, id: &str) -> anyhow::Result<bool> {
    session.orgs().refresh().await?;
    Ok(session.orgs().get(org).importer.as_deref() == Some(id))
}

/// Leaves the org empty and marked with `id`, or else as it was.
async fn reserve(session: &Session, org: &Org, id: &str) -> anyhow::Result<()> {
    let broken = session.broken_import(org).await?;
    if broken.is_some() || streams_of(session, org).await?.is_empty() {
        let is_ours = session
            .replace_importer(org, (broken.as_deref(), Some(id)))
            .await?;
        ensure!(is_ours, "another import into {org} has begun");
        let streams = streams_of(session, org).await?;
        // Otherwise it has used its tokens, which worked until a moment ago.
        if broken.is_some() || streams.is_empty() {
            return delete(session, streams).await;
        }
        undo(session, org, id, Vec::new()).await?;
    }
    bail!("{org} is not empty; import it --as another org, or delete {org} first")
}

/// A command that was cut off from the bus may have been taken for crashed, and must touch nothing.
async fn undo(session: &Session, org: &Org, id: &str, made: Vec<StreamName>) -> anyhow::Result<()> {
    if is_importer(session, org, id).await? {
        delete(session, made).await?;
        session.replace_importer(org, (Some(id), None)).await?;
    }
    Ok(())
}

async fn delete(session: &Session, streams: Vec<StreamName>) -> anyhow::Result<()> {
    for stream in streams {
        delete_stream(&session.bus, &stream).await?;
    }
    Ok(())
}

async fn write(
    session: &Session,
    (file, survey): (&File, &Survey),
    made: &mut Vec<StreamName>,
) -> anyhow::Result<()> {
    let (bus, jetstream) = (&session.bus, session.bus.jetstream());
    let known =
        HashSet::<String>::from_iter(revoked_tokens(bus).await?.iter().map(ToString::to_string));
    let mut new = survey
        .revoked
        .iter()
        .filter(|id| !known.contains(&id.to_string()));
    // Alone, since it may make the registry, which takes no write until it has a leader.
    if let Some(first) = new.next() {
        revoke(bus, first).await?;
    }
    let revocations = stream::iter(new).map(|id| revoke(bus, id));
    revocations
        .buffer_unordered(REVOCATIONS_AT_ONCE)
        .try_collect::<()>()
        .await?;

    let (mut contents, progress) = (
        Contents::open(file, Some(&survey.to))?,
        progress_bar(survey.messages())?,
    );
    for (index, state) in survey.states.iter().enumerate() {
        for attempts in 1.. {
            let mut image = contents.next_stream()?.context("the archive has changed")?;
            image.state = state.clone();
            let (stream, position) = (image.stream(), progress.position());
            made.extend((attempts == 1).then(|| stream.clone()));
            let writing = async {
                let mut restore = jetstream.restore(&image).await?;
                while let Some(messages) = contents.next_messages()? {
                    restore.write(&messages).await?;
                    progress.inc(messages.len() as u64);
                }
                anyhow::Ok(restore.finish().await?)
            };
            let Err(error) = writing.await else { break };
            let preparing = prepare_retry((bus, &stream), attempts, error).await;
            preparing.with_context(|| format!("cannot write the stream {stream}"))?;
            progress.set_position(position);
            contents = Contents::open(file, Some(&survey.to))?;
            for _ in 0..index {
                contents.next_stream()?;
                while contents.next_messages()?.is_some() {}
            }
        }
    }
    Ok(jetstream.await_restored(made).await?)
}
