//! Reading an archive into an org that holds nothing.
//!
//! The file is read twice: once to check all of it, and once to write. The org is marked as importing
//! meanwhile, which suspends it, and which lets a second run know a broken-off import's leftovers.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Seek as _};
use std::path::Path;

use anyhow::{Context as _, bail, ensure};
use buslane_bus::transfer::{ConsumerImage, Renaming, StreamImage};
use buslane_bus::wire::jetstream::{StoredMessage, StreamState};
use buslane_bus::{Org, StreamName};
use buslane_gateway::identity::{Keyring, TokenId, revoke, revoked_tokens};
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use serde::Serialize;

use super::archive::{Header, Reader, Record, Trailer};
use super::presence::Presence;
use super::{LEFT_BEHIND, Session, delete_stream, prepare_retry, progress_bar};

const OUT_OF_ORDER: &str = "the archive is damaged: its records are out of order";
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

/// What a whole reading has found.
struct Survey {
    header: Header,
    trailer: Trailer,
    from: Org,
    to: Org,
    revoked: Vec<TokenId>,
    /// Of each stream as the archive has it, which differs from its image if the org was at work.
    states: Vec<StreamState>,
    /// The bytes of the largest message.
    largest: usize,
    notes: Vec<String>,
}

impl Survey {
    fn of(file: &File, to: Option<&Org>) -> anyhow::Result<Self> {
        let (mut contents, mut states, mut largest) = (Contents::open(file, to)?, Vec::new(), 0);
        while let Some(StreamImage { mut state, .. }) = contents.next_stream()? {
            let (mut first, mut last, mut count) = (None, 0, 0);
            while let Some(messages) = contents.next_messages()? {
                for message in messages {
                    ensure!(
                        last < message.seq && message.seq < i64::MAX as u64,
                        OUT_OF_ORDER
                    );
                    (first, last, count) = (first.or(Some(message.seq)), message.seq, count + 1);
                    largest = largest.max(message.hdrs.len() + message.data.len());
                }
            }
            (state.messages, state.last_seq) = (count, state.last_seq.max(last));
            let after_all = (state.last_seq > 0).then(|| state.last_seq.saturating_add(1));
            state.first_seq = first.or(after_all).unwrap_or(state.first_seq);
            states.push(state);
        }
        let Record::Trailer(trailer) = contents.ahead else {
            bail!(OUT_OF_ORDER);
        };
        Ok(Self {
            header: contents.header,
            trailer,
            from: contents.from,
            to: contents.to,
            revoked: contents.revoked,
            states,
            largest,
            notes: contents.notes,
        })
    }

    fn messages(&self) -> u64 {
        self.states.iter().map(|state| state.messages).sum()
    }
}

/// An archive's streams under their new names.
///
/// Invariant: every name that it gives is the new org's, whatever the file says.
struct Contents<'a> {
    reader: Reader<BufReader<&'a File>>,
    /// The next record.
    ahead: Record,
    header: Header,
    from: Org,
    to: Org,
    renaming: Renaming,
    revoked: Vec<TokenId>,
    notes: Vec<String>,
}

impl<'a> Contents<'a> {
    fn open(mut file: &'a File, to: Option<&Org>) -> anyhow::Result<Self> {
        file.rewind()
            .context("it must be a file that can be read twice")?;
        let mut reader = Reader::new(BufReader::new(file))?;
        let Record::Header(header) = reader.read()? else {
            bail!(OUT_OF_ORDER);
        };
        let from = buslane_bus::org(&header.org)?;
        let (mut ahead, mut revoked) = (reader.read()?, Vec::new());
        while let Record::Revoked(ids) = ahead {
            for id in ids {
                revoked.push(id.parse().map_err(anyhow::Error::msg)?);
            }
            ahead = reader.read()?;
        }
        let to = to.unwrap_or(&from).clone();
        Ok(Self {
            renaming: Renaming::new(from.clone(), to.clone()),
            notes: vec![LEFT_BEHIND.to_owned()],
            reader,
            ahead,
            header,
            from,
            to,
            revoked,
        })
    }

    /// Takes the next record if it is `wanted`, which the trailer never is.
    fn take_if(&mut self, wanted: fn(&Record) -> bool) -> anyhow::Result<Option<Record>> {
        Ok(match wanted(&self.ahead) {
            true => Some(std::mem::replace(&mut self.ahead, self.reader.read()?)),
            false => None,
        })
    }

    fn next_stream(&mut self) -> anyhow::Result<Option<StreamImage>> {
        let Some(Record::Stream(mut image)) = self.take_if(|it| matches!(it, Record::Stream(_)))?
        else {
            return Ok(None);
        };
        let config = &mut image.config;
        config.name =
            (self.renaming.stream(&config.name)).with_context(|| self.foreign(&config.name))?;
        for subject in &mut config.subjects {
            self.rename(subject)?;
        }
        while let Some(Record::Consumer(mut consumer)) =
            self.take_if(|it| matches!(it, Record::Consumer(_)))?
        {
            while let Some(Record::Unsettled(more)) =
                self.take_if(|it| matches!(it, Record::Unsettled(_)))?
            {
                consumer.progress.unsettled.extend(more);
            }
            match self.rename_consumer(&mut consumer) {
                Ok(()) => image.consumers.push(*consumer),
                // Only the broker port can make such a one.
                Err(error) => self.notes.push(format!(
                    "Not copied: the consumer {} of {}, since {error}.",
                    consumer.config.name, image.config.name
                )),
            }
        }
        Ok(Some(*image))
    }

    fn next_messages(&mut self) -> anyhow::Result<Option<Vec<StoredMessage>>> {
        let Some(Record::Messages(mut messages)) =
            self.take_if(|it| matches!(it, Record::Messages(_)))?
        else {
            return Ok(None);
        };
        for message in &mut messages {
            self.rename(&mut message.subject)?;
        }
        Ok(Some(messages))
    }

    fn rename_consumer(
        &self,
        ConsumerImage { config, .. }: &mut ConsumerImage,
    ) -> anyhow::Result<()> {
        buslane_bus::ConsumerName::new(&config.name)?;
        let subjects = [&mut config.filter_subject, &mut config.deliver_subject];
        for subject in subjects.into_iter().chain(&mut config.filter_subjects) {
            if !subject.is_empty() {
                self.rename(subject)?;
            }
        }
        if let Some(group) = self.renaming.queue_group(&config.deliver_group) {
            config.deliver_group = group;
        }
        Ok(())
    }

    fn rename(&self, subject: &mut String) -> anyhow::Result<()> {
        *subject = (self.renaming.subject(subject)).with_context(|| self.foreign(subject))?;
        Ok(())
    }

    fn foreign(&self, name: &str) -> String {
        format!("{name:?} is not a name of the org {}", self.from)
    }
}
