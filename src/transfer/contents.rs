//! What an archive holds, checked and under the names of the org that it is read for.

use std::fs::File;
use std::io::{BufReader, Seek as _};

use anyhow::{Context as _, bail, ensure};
use buslane_bus::Org;
use buslane_bus::transfer::{ConsumerImage, Renaming, StreamImage};
use buslane_bus::wire::jetstream::{StoredMessage, StreamState};
use buslane_gateway::identity::TokenId;

use super::LEFT_BEHIND;
use super::archive::{Header, Reader, Record, Trailer};

const OUT_OF_ORDER: &str = "the archive is damaged: its records are out of order";

/// What a whole reading has found.
pub(super) struct Survey {
    pub(super) header: Header,
    pub(super) trailer: Trailer,
    pub(super) from: Org,
    pub(super) to: Org,
    pub(super) revoked: Vec<TokenId>,
    /// Of each stream as the archive has it, which differs from its image if the org was at work.
    pub(super) states: Vec<StreamState>,
    /// The bytes of the largest message.
    pub(super) largest: usize,
    pub(super) notes: Vec<String>,
}

impl Survey {
    pub(super) fn of(file: &File, to: Option<&Org>) -> anyhow::Result<Self> {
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

    pub(super) fn messages(&self) -> u64 {
        self.states.iter().map(|state| state.messages).sum()
    }
}

/// An archive's streams under their new names.
///
/// Invariant: every name that it gives is the new org's, whatever the file says.
pub(super) struct Contents<'a> {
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
    pub(super) fn open(mut file: &'a File, to: Option<&Org>) -> anyhow::Result<Self> {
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

    pub(super) fn next_stream(&mut self) -> anyhow::Result<Option<StreamImage>> {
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

    pub(super) fn next_messages(&mut self) -> anyhow::Result<Option<Vec<StoredMessage>>> {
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
