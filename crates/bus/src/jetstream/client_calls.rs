//! The calls that only NATS clients make. Their requests and refusals keep JetStream's own form.
//!
//! A filter in one of these requests selects within the stream that is named, and reaches no other.

use buslane_wire::Timestamp;
use buslane_wire::jetstream::{
    ConsumerInfo, CreateConsumerRequest, DeleteMessageRequest, GetRequest, GetResponse,
    PauseRequest, PauseResponse, StoredMessage, StreamInfo, StreamInfoRequest, Success,
};
use serde::{Deserialize, Serialize};

use super::{JetStream, allowed_fields, api_request, parse_json};
use crate::link::{PushSubject, QueueGroup};
use crate::port::{random_word, with_timeout};
use crate::{ConsumerName, Error, Org, StreamName};

/// A stream's info, and which page of its subjects that holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StreamDetails {
    /// The info, with the subjects and gaps that were asked for.
    #[serde(flatten)]
    pub info: StreamInfo,
    /// How many subjects match.
    pub total: u64,
    /// How many of them were skipped.
    pub offset: u64,
    /// The most that a page holds.
    pub limit: u64,
}

impl JetStream {
    /// A stream of `org` with its subjects or gaps, which may be many mebibytes.
    pub async fn stream_details(
        &self,
        org: &Org,
        stream: &StreamName,
        request: &StreamInfoRequest,
    ) -> Result<StreamDetails, Error> {
        let is_small = request.subjects_filter.is_empty() && !request.deleted_details;
        let request = api_request(format_args!("STREAM.INFO.{stream}"), request)?;
        match is_small || self.bus.is_embedded() {
            true => self.read(request).await,
            false => parse_json(
                &with_timeout(self.bus.call_on_link(org, request))
                    .await?
                    .payload,
            ),
        }
    }

    /// Reads one message from the stream's leader.
    pub async fn find_message(
        &self,
        stream: &StreamName,
        request: &GetRequest,
    ) -> Result<StoredMessage, Error> {
        let request = api_request(format_args!("STREAM.MSG.GET.{stream}"), request)?;
        Ok(self.read::<GetResponse>(request).await?.message)
    }

    /// Removes one message.
    pub async fn remove_message(
        &self,
        stream: &StreamName,
        request: DeleteMessageRequest,
    ) -> Result<(), Error> {
        let request = api_request(format_args!("STREAM.MSG.DELETE.{stream}"), &request)?;
        self.write::<Success>(request).await.map(drop)
    }

    /// Creates or updates a consumer of any kind. `push` replaces the config's `deliver_subject`
    /// and `deliver_group`, and a consumer without a name is given one.
    pub async fn configure_consumer(
        &self,
        stream: &StreamName,
        mut request: CreateConsumerRequest,
        push: (Option<PushSubject>, Option<QueueGroup>),
    ) -> Result<ConsumerInfo, Error> {
        request.stream_name = stream.to_string();
        let config = &mut request.config;
        config.name = match config.name.as_str() {
            "" => random_word()?[..16].to_owned(),
            name => ConsumerName::new(name)?.into(),
        };
        config.deliver_subject = push.0.map(Into::into).unwrap_or_default();
        config.deliver_group = push.1.map(Into::into).unwrap_or_default();
        config.other = allowed_fields(std::mem::take(&mut config.other))?;
        self.send_consumer(request).await
    }

    /// Pauses a consumer until a time, or resumes it.
    pub async fn pause_consumer(
        &self,
        stream: &StreamName,
        consumer: &ConsumerName,
        pause_until: Option<Timestamp>,
    ) -> Result<PauseResponse, Error> {
        let body = PauseRequest { pause_until };
        let request = api_request(format_args!("CONSUMER.PAUSE.{stream}.{consumer}"), &body)?;
        self.write(request).await
    }
}
