//! Copying a stream whole from one bus to another: sequences, times, and each consumer's place.
//!
//! | | From | To |
//! |---|---|---|
//! | A buslane node | Its own requests | Its own requests, in `to_node` |
//! | nats-server | Reads, and the naks of `unsettled` | A restore from a snapshot, in `to_nats` |
//!
//! This reaches any stream by its physical name, so it is for the operator's commands alone.

mod snapshot;
mod to_nats;
mod to_node;
mod unsettled;

use buslane_node::transfer::{EraseReply, EraseRequest, ProgressRequest, UNSETTLED_PER_PAGE};
pub use buslane_node::transfer::{Progress, Unsettled};
use buslane_wire::HeaderBlock;
use buslane_wire::headers::name::{
    LAST_SEQUENCE, NUM_PENDING, SEQUENCE, STREAM, SUBJECT, TIME_STAMP,
};
use buslane_wire::jetstream::{
    ConsumerConfig, ConsumerInfo, PageRequest, StoredMessage, StreamConfig, StreamInfo, StreamPage,
    StreamState,
};
use bytes::Bytes;
use futures_util::{StreamExt as _, stream};
use serde::{Deserialize, Serialize};

use super::listing::whole;
use super::{Get, JetStream, api_request};
pub use crate::names::renaming::{Renaming, owner_of};
use crate::{Error, Filter, StreamName};

const PAGE_MESSAGES: usize = 2048;
const PAGE_BYTES: usize = 1 << 20;
const GETS_IN_FLIGHT: usize = 32;
/// A server describes itself in metadata that begins with this.
const SERVER_METADATA: &str = "_nats.";

/// A stream but for its messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StreamImage {
    /// Without what ties it to one deployment: replicas, placement and the server's own metadata.
    pub config: StreamConfig,
    /// Its sequences and sizes.
    pub state: StreamState,
    /// Its consumers.
    #[serde(skip)]
    pub consumers: Vec<ConsumerImage>,
}

/// A consumer and its place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConsumerImage {
    /// Like a stream's, and always with a `name`.
    pub config: ConsumerConfig,
    /// From nats-server, every unsettled message counts as delivered once.
    pub progress: Progress,
}

impl StreamImage {
    /// Its physical name.
    pub fn stream(&self) -> StreamName {
        StreamName::of_physical(&self.config.name)
    }
}

impl ConsumerImage {
    /// The same place in a stream that has no message before `first`.
    fn progress_from(&self, first: u64) -> Progress {
        let (mut progress, gone) = (self.progress.clone(), first.saturating_sub(1));
        progress.unsettled.retain(|one| one.sequence > gone);
        progress.delivered.1 = progress.delivered.1.max(gone);
        progress.ack_floor.1 = progress.ack_floor.1.max(gone);
        progress
    }
}

/// A stream that is being written. One that is dropped unfinished must be deleted.
pub struct Restore<'a> {
    jetstream: &'a JetStream,
    image: &'a StreamImage,
    upload: Option<to_nats::Upload>,
}

impl Restore<'_> {
    /// Adds the next messages.
    pub async fn write(&mut self, messages: &[StoredMessage]) -> Result<(), Error> {
        match &mut self.upload {
            Some(upload) => upload.write(self.jetstream, messages).await,
            None => self.jetstream.load(self.image, messages).await,
        }
    }

    /// Returns once the stream and its consumers have leaders. See also [`JetStream::await_restored`].
    pub async fn finish(self) -> Result<(), Error> {
        let (jetstream, image) = (self.jetstream, self.image);
        match self.upload {
            Some(upload) => upload.finish(jetstream, image).await?,
            None => jetstream.finish_loading(image).await?,
        }
        let name = image.stream();
        let config = jetstream.final_config(image);
        if config != jetstream.config_to_create(image) {
            let request = api_request(format_args!("STREAM.UPDATE.{name}"), &config)?;
            jetstream.write::<StreamInfo>(request).await?;
        }
        jetstream.bus.forget(&name);
        Ok(())
    }
}

impl JetStream {
    /// Every stream on the bus, whoever owns it.
    #[doc(hidden)]
    pub async fn all_streams(&self) -> Result<Vec<StreamName>, Error> {
        let page = |offset| async move {
            let subject = String::new();
            let request = api_request(
                format_args!("STREAM.NAMES"),
                &PageRequest { offset, subject },
            );
            let page: StreamPage<String> = self.read(request?).await?;
            Ok((page.streams, page.total))
        };
        let names = Self::all_names(page).await?;
        Ok(Vec::from_iter(
            names.iter().map(|name| StreamName::of_physical(name)),
        ))
    }

    /// Describes a stream. Its consumers are read first, so that none is ahead of it.
    ///
    /// On nats-server this restarts the ack wait of every delivery that is not settled.
    #[doc(hidden)]
    pub async fn image(&self, stream: &StreamName) -> Result<StreamImage, Error> {
        let mut consumers = Vec::new();
        for info in whole(self.list_consumers(stream.as_str()).await?)? {
            match self.consumer_image(stream, info).await {
                Err(error) if error.is_missing() => {}
                image => consumers.push(image?),
            }
        }
        let StreamInfo { config, state, .. } = self.stream_info(stream).await?;
        let mut config = StreamConfig {
            num_replicas: 0,
            other: Default::default(),
            ..config
        };
        (config.metadata).retain(|name, _| !name.starts_with(SERVER_METADATA));
        Ok(StreamImage {
            config,
            state,
            consumers,
        })
    }

    async fn consumer_image(
        &self,
        stream: &StreamName,
        info: ConsumerInfo,
    ) -> Result<ConsumerImage, Error> {
        let progress = match self.bus.is_node() {
            true => self.progress_on_node(stream, &info.name).await?,
            false => self.progress_on_nats(stream, &info).await?,
        };
        let mut config = ConsumerConfig {
            name: info.name,
            num_replicas: 0,
            other: Default::default(),
            ..info.config
        };
        (config.metadata).retain(|name, _| !name.starts_with(SERVER_METADATA));
        Ok(ConsumerImage { config, progress })
    }

    async fn progress_on_node(&self, stream: &StreamName, name: &str) -> Result<Progress, Error> {
        let page = async |after| {
            let operation = format!("BUSLANE.PROGRESS.{stream}.{name}");
            let request = api_request(format_args!("{operation}"), &ProgressRequest { after });
            self.read::<Progress>(request?).await
        };
        let mut progress = page(0).await?;
        let mut count = progress.unsettled.len();
        while let (UNSETTLED_PER_PAGE, Some(last)) = (count, progress.unsettled.last()) {
            let more = page(last.sequence).await?.unsettled;
            count = more.len();
            progress.unsettled.extend(more);
        }
        // What was delivered between two pages counts as not yet delivered.
        let (_, delivered) = progress.delivered;
        progress.unsettled.retain(|one| one.sequence <= delivered);
        Ok(progress)
    }

    /// The next messages from the sequence `from` on, exactly as they are stored. Only an empty
    /// page means that there are no more.
    #[doc(hidden)]
    pub async fn read_page(
        &self,
        config: &StreamConfig,
        from: u64,
    ) -> Result<Vec<StoredMessage>, Error> {
        let (stream, all) = (StreamName::of_physical(&config.name), Filter::everything());
        if !self.bus.is_node() && !config.allow_direct {
            return self.get_page(&stream, from).await;
        }
        let mut page = (self.scan(&stream, &all, from, PAGE_MESSAGES, PAGE_BYTES)).await?;
        if !self.bus.is_node() {
            page.iter_mut()
                .for_each(|message| remove_added_headers(&stream, message));
        }
        Ok(page)
    }

    /// Asks the leader for each message.
    async fn get_page(&self, stream: &StreamName, from: u64) -> Result<Vec<StoredMessage>, Error> {
        let all = Filter::everything();
        let Some(first) = self.get(stream, Get::Next(&all, from)).await? else {
            return Ok(Vec::new());
        };
        let sequences = first.seq + 1..first.seq + PAGE_MESSAGES as u64;
        let gets = stream::iter(sequences).map(|one| self.get(stream, Get::Sequence(one)));
        let mut gets = gets.buffered(GETS_IN_FLIGHT);
        let (mut bytes, mut page) = (first.data.len(), vec![first]);
        // A gap ends the page, since the next begins with a search.
        while bytes < PAGE_BYTES
            && let Some(Some(message)) = gets.next().await.transpose()?
        {
            bytes += message.hdrs.len() + message.data.len();
            page.push(message);
        }
        Ok(page)
    }

    /// Refuses a server that cannot be given a stream whole.
    #[doc(hidden)]
    pub fn check_restorable(&self) -> Result<(), Error> {
        match self.bus.is_node() {
            true => Ok(()),
            false => to_nats::check_version(&self.bus.info().version),
        }
    }

    /// Begins to make a stream that does not exist.
    #[doc(hidden)]
    pub async fn restore<'a>(&'a self, image: &'a StreamImage) -> Result<Restore<'a>, Error> {
        let upload = match self.bus.is_node() {
            true => self.begin_loading(image).await.map(|()| None)?,
            false => Some(to_nats::Upload::begin(self, image).await?),
        };
        Ok(Restore {
            jetstream: self,
            image,
            upload,
        })
    }

    fn final_config(&self, image: &StreamImage) -> StreamConfig {
        StreamConfig {
            num_replicas: self.bus.replicas().into(),
            other: Default::default(),
            ..image.config.clone()
        }
    }

    /// A stream cannot be made sealed, and it may hold more than limits that were lowered allow.
    fn config_to_create(&self, image: &StreamImage) -> StreamConfig {
        let mut config = self.final_config(image);
        (config.sealed, config.max_msg_size) = (false, config.max_msg_size.min(-1));
        if config.max_consumers < image.consumers.len() as i64 {
            config.max_consumers = config.max_consumers.min(-1);
        }
        config
    }

    /// On a buslane node, begins an erasure or asks how many bytes it has yet to copy.
    #[doc(hidden)]
    pub async fn erase(&self, begin: bool) -> Result<Option<u64>, Error> {
        let request = api_request(format_args!("BUSLANE.ERASE"), &EraseRequest { begin })?;
        Ok(self.read::<EraseReply>(request).await?.bytes_left)
    }
}

/// A batched direct get adds one value under each of six names, after any that the message has.
/// The client keeps the order of a name's values, but not that of the names.
fn remove_added_headers(stream: &StreamName, message: &mut StoredMessage) {
    let mut pairs = Vec::from_iter(HeaderBlock::from_raw(&message.hdrs).iter());
    let mut take = |name: &str| {
        let last = pairs
            .iter()
            .rposition(|(found, _)| *found == name.as_bytes())?;
        Some(pairs.remove(last).1)
    };
    let added = [
        STREAM,
        SUBJECT,
        SEQUENCE,
        TIME_STAMP,
        NUM_PENDING,
        LAST_SEQUENCE,
    ]
    .map(&mut take);
    if added[0] != Some(stream.as_str().as_bytes()) || added.contains(&None) {
        return;
    }
    let lines = pairs
        .iter()
        .flat_map(|&(name, value)| [name, b": ", value, b"\r\n"]);
    let lines = Vec::from_iter(lines).concat();
    message.hdrs = match lines.is_empty() {
        true => Bytes::new(),
        false => [b"NATS/1.0\r\n", &lines[..], b"\r\n"].concat().into(),
    };
}
