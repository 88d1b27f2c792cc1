//! Writing an org to an archive, a page of messages at a time.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context as _, ensure};
use buslane_bus::transfer::{StreamImage, owner_of};
use buslane_bus::wire::jetstream::StoredMessage;
use buslane_bus::{Holding, HoldingKind, Org};
use buslane_gateway::identity::revoked_tokens;
use buslane_queue::Queue;
use indicatif::ProgressBar;
use serde::Serialize;

use super::archive::{Header, LIST_ITEMS, Record, Trailer, Writer};
use super::{LEFT_BEHIND, Session, is_known_platform_stream, progress_bar};

/// How far an export follows a stream that keeps growing.
const MAX_EXTRA_PAGES: usize = 1000;
const FROM_A_CLUSTER: &str = "A cluster does not tell how often a stream's consumer has delivered \
    a message, so those counts begin again. Topics keep theirs.";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Exported {
    pub(crate) org: String,
    pub(crate) streams: u64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) suspended: bool,
    pub(crate) of_one_moment: bool,
    /// What is not in the archive.
    pub(crate) notes: Vec<String>,
}

/// `None` if the org holds nothing. The file appears only when it is whole and synced.
pub(crate) async fn export(
    session: &Session,
    org: &Org,
    path: &Path,
) -> anyhow::Result<Option<Exported>> {
    let cannot_write = || format!("cannot write {}", path.display());
    ensure!(
        path != Path::new("-"),
        "an archive is written to a file, not to stdout"
    );
    ensure!(!path.exists(), "{} exists; name a new file", path.display());
    let (settings, mut holdings) = (session.orgs().get(org), session.holdings(org).await?);
    ensure!(
        settings.importer.is_none(),
        "an import into {org} has not ended"
    );
    if holdings.is_empty() {
        return Ok(None);
    }
    // Records first: one may then lag behind its topic, but never speaks of a message to come.
    holdings.sort_by_key(|(_, one)| one.kind != HoldingKind::QueueSpace || Queue::is_topic(one));
    let directory = std::path::absolute(path).with_context(cannot_write)?;
    let directory = directory.parent().with_context(cannot_write)?;
    let file = tempfile::NamedTempFile::with_prefix_in("unfinished-export-", directory)
        .with_context(cannot_write)?;
    let messages = holdings.iter().map(|(_, one)| one.info.state.messages);
    let mut export = Export {
        session,
        path,
        writer: Writer::new(BufWriter::new(file)).with_context(cannot_write)?,
        progress: progress_bar(messages.sum())?,
        streams: 0,
    };
    export.write(Record::Header(Header {
        org: org.to_string(),
        exported_at: SystemTime::now().into(),
        release: env!("CARGO_PKG_VERSION").into(),
        suspended: settings.suspended,
        quotas: settings.quotas,
    }))?;
    for ids in revoked_tokens(&session.bus).await?.chunks(LIST_ITEMS) {
        export.write(Record::Revoked(
            ids.iter().map(ToString::to_string).collect(),
        ))?;
    }
    for (namespace, holding) in &holdings {
        export.add(namespace, holding).await?;
    }
    session.orgs().refresh().await?;
    // A command has the node in its own process only if no server runs on the store.
    let is_at_rest =
        session.bus.is_embedded() || (settings.suspended && session.orgs().get(org).suspended);
    let of_one_moment = is_at_rest && ends(&session.holdings(org).await?) == ends(&holdings);
    export.write(Record::Trailer(Trailer { of_one_moment }))?;
    let notes = notes(session).await?;

    let (streams, messages) = (export.streams, export.progress.position());
    let save = || {
        let file = export
            .writer
            .into_inner()
            .into_inner()
            .map_err(|it| it.into_error())?;
        file.as_file().sync_all()?;
        let bytes = file.persist_noclobber(path)?.metadata()?.len();
        File::open(directory)?.sync_all().map(|()| bytes)
    };
    Ok(Some(Exported {
        org: org.to_string(),
        streams,
        messages,
        bytes: save().with_context(cannot_write)?,
        suspended: settings.suspended,
        of_one_moment,
        notes,
    }))
}

fn ends(holdings: &[(Org, Holding)]) -> BTreeSet<(&str, u64)> {
    let streams = holdings.iter().map(|(_, one)| one);
    BTreeSet::from_iter(streams.map(|one| (one.stream.as_str(), one.info.state.last_seq)))
}

async fn notes(session: &Session) -> anyhow::Result<Vec<String>> {
    let mut notes = vec![LEFT_BEHIND.to_owned()];
    notes.extend((!session.bus.is_node()).then(|| FROM_A_CLUSTER.to_owned()));
    for stream in session.bus.jetstream().all_streams().await? {
        let name = stream.as_str();
        if name.starts_with("buslane_")
            && owner_of(&stream).is_none()
            && !is_known_platform_stream(name)
        {
            notes.push(format!(
                "Not copied: whatever the platform's stream {name} holds for the org."
            ));
        }
    }
    Ok(notes)
}

struct Export<'a, W> {
    session: &'a Session,
    path: &'a Path,
    writer: Writer<W>,
    progress: ProgressBar,
    streams: u64,
}

impl<W: Write> Export<'_, W> {
    fn write(&mut self, record: Record) -> anyhow::Result<()> {
        let written = self.writer.write(&record);
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    async fn add(&mut self, namespace: &Org, holding: &Holding) -> anyhow::Result<()> {
        let Session { bus, queue, .. } = self.session;
        let cannot_read = || format!("cannot read the stream {}", holding.stream);
        let mut image = match bus.jetstream().image(&holding.stream).await {
            Err(error) if error.is_missing() => return Ok(()),
            image => image.with_context(cannot_read)?,
        };
        if !bus.is_node() && Queue::is_topic(holding) {
            let completing = queue.complete_image(namespace, &mut image);
            completing.await.with_context(cannot_read)?;
        }
        let consumers = std::mem::take(&mut image.consumers);
        self.write(Record::Stream(Box::new(image.clone())))?;
        for mut consumer in consumers {
            let unsettled = std::mem::take(&mut consumer.progress.unsettled);
            self.write(Record::Consumer(Box::new(consumer)))?;
            for some in unsettled.chunks(LIST_ITEMS) {
                self.write(Record::Unsettled(some.to_vec()))?;
            }
        }
        self.streams += 1;
        self.add_messages(&image).await.with_context(cannot_read)
    }

    /// Where a write replaces an older message, the old one may go before it is read. So such a
    /// stream is read on to its present end, or a key that is being written would be missing.
    async fn add_messages(
        &mut self,
        StreamImage { config, state, .. }: &StreamImage,
    ) -> anyhow::Result<()> {
        let replaces = config.max_msgs_per_subject > 0 || config.allow_rollup_hdrs;
        let (mut next, mut extra_pages) = (state.first_seq.max(1), 0);
        while next <= state.last_seq || (replaces && extra_pages < MAX_EXTRA_PAGES) {
            extra_pages += usize::from(next > state.last_seq);
            let mut page = match self.session.bus.jetstream().read_page(config, next).await {
                Err(error) if error.is_missing() => break,
                page => page?,
            };
            page.retain(|message: &StoredMessage| replaces || message.seq <= state.last_seq);
            let Some(last) = page.last() else { break };
            next = last.seq + 1;
            self.progress.inc(page.len() as u64);
            self.write(Record::Messages(page))?;
        }
        Ok(())
    }
}
