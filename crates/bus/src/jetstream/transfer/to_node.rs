//! Writing a stream to a buslane node: its messages first, and then its consumers.

use buslane_node::transfer::{Progress, UNSETTLED_PER_PAGE};
use buslane_wire::jetstream::{
    ConsumerAction, ConsumerConfig, CreateConsumerRequest, StoredMessage, StreamInfo,
};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::{ConsumerImage, StreamImage};
use crate::Error;
use crate::jetstream::{JetStream, api_request, bare_request, parse_json, pipeline};
use crate::port::TIMEOUT;

impl JetStream {
    pub(super) async fn begin_loading(&self, image: &StreamImage) -> Result<(), Error> {
        let config = self.config_to_create(image);
        let request = api_request(format_args!("STREAM.CREATE.{}", config.name), &config)?;
        self.create::<StreamInfo>(request).await.map(drop)
    }

    pub(super) async fn load(
        &self,
        image: &StreamImage,
        messages: &[StoredMessage],
    ) -> Result<(), Error> {
        let mut sends = Vec::with_capacity(messages.len());
        for message in messages {
            let (stream, StoredMessage { seq, subject, .. }) = (&image.config.name, message);
            let time = message.time.unix_nanoseconds();
            let (head, body) = (&message.hdrs, &message.data);
            let mut request = bare_request(format_args!(
                "BUSLANE.LOAD.{stream}.{seq}.{time}.{}.{subject}",
                head.len()
            ));
            // In the body, since a client would put the headers in an order of its own.
            request.payload = [&head[..], body].concat().into();
            sends.push(async {
                let answer = self.bus.call(request).await?;
                Ok(async { parse_json::<IgnoredAny>(&answer.await?.payload).map(drop) })
            });
        }
        (pipeline(Instant::now() + 3 * TIMEOUT, sends).await)
            .into_iter()
            .collect()
    }

    pub(super) async fn finish_loading(&self, image: &StreamImage) -> Result<(), Error> {
        let (stream, last) = (&image.config.name, image.state.last_seq);
        let time = image.state.last_ts.unix_nanoseconds();
        let request = bare_request(format_args!("BUSLANE.LOAD.{stream}.{last}.{time}"));
        self.create::<IgnoredAny>(request).await?;
        for consumer in &image.consumers {
            self.load_consumer(image, consumer).await?;
        }
        Ok(())
    }

    async fn load_consumer(&self, image: &StreamImage, one: &ConsumerImage) -> Result<(), Error> {
        let (stream, name) = (&image.config.name, &one.config.name);
        let request = CreateConsumerRequest {
            stream_name: stream.clone(),
            config: ConsumerConfig {
                other: Default::default(),
                ..one.config.clone()
            },
            action: ConsumerAction::Create,
            pedantic: false,
        };
        self.send_consumer(request).await?;
        let mut progress = one.progress_from(image.state.first_seq);
        let mut unsettled = std::mem::take(&mut progress.unsettled).into_iter();
        loop {
            let page = Progress {
                unsettled: unsettled.by_ref().take(UNSETTLED_PER_PAGE).collect(),
                ..progress
            };
            let request = api_request(format_args!("BUSLANE.PLACE.{stream}.{name}"), &page)?;
            self.create::<IgnoredAny>(request).await?;
            if unsettled.len() == 0 {
                return Ok(());
            }
        }
    }
}
