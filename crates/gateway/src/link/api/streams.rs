//! The calls about one stream, bucket or object store, and its messages.

use buslane_bus::link::ClientStream;
use buslane_bus::wire::jetstream::{
    DeleteMessageRequest, ErrorCode, GetRequest, PurgeRequest, StoredMessage, StreamConfig,
    StreamInfo, StreamInfoRequest, StreamState,
};
use buslane_bus::wire::{HeaderBlock, MessageRef, subject};
use buslane_bus::{Error, Filter, HoldingKind, Purge, StreamDetails};

use super::configs::{self, OWN_METADATA};
use super::{Call, CallError};
use crate::identity::Scope;
use crate::link::incoming::View;
use crate::link::services::get_request;
use crate::{Quota, Refusal};

/// What `/v1/kv` records beside a raised `max_msg_size`.
const MAX_VALUE: &str = "buslane.max_value";

fn counted_as(stream: &ClientStream) -> Quota {
    match stream.kind() {
        HoldingKind::Stream => Quota::Streams,
        _ => Quota::Buckets,
    }
}

/// Adds the metadata that the client was not shown.
fn with_own_metadata(mut config: StreamConfig, old: &StreamConfig) -> StreamConfig {
    let is_outdated = |name: &str| name == MAX_VALUE && config.max_msg_size != old.max_msg_size;
    let own = (old.metadata.iter())
        .filter(|(name, _)| name.starts_with(OWN_METADATA) && !is_outdated(name));
    let own = Vec::from_iter(own.map(|(name, text)| (name.clone(), text.clone())));
    config.metadata.extend(own);
    config
}

impl Call<'_> {
    fn configure(
        &self,
        name: &str,
        config: StreamConfig,
    ) -> Result<(ClientStream, Vec<Filter>, StreamConfig), CallError> {
        let (tenant, bus) = (&self.0.tenant, &self.0.caller.services.bus);
        let stream = (tenant.stream(name)?)
            .map_err(|rule| CallError::new(ErrorCode::STREAM_CONFIG, rule.to_string()))?;
        let (subjects, config) = configs::stream_config(tenant, &stream, config, bus.replicas())?;
        Ok((stream, subjects, config))
    }

    /// Creates a stream, or confirms one that has the same config.
    pub async fn create_stream(
        self,
        name: &str,
        config: StreamConfig,
    ) -> Result<StreamInfo, CallError> {
        let _turn = self.authorize(Scope::Admin).await?;
        let (stream, subjects, config) = self.configure(name, config)?;
        let add = |config| {
            (self.0.caller).add_stream(counted_as(&stream), stream.stream(), &subjects, config)
        };
        let info = match add(config.clone()).await {
            // A bucket that HTTP has made differs in its hidden metadata, if in nothing else.
            Err(Refusal::Bus(error))
                if error.code() == Some(ErrorCode::STREAM_NAME_IN_USE)
                    && stream.kind() == HoldingKind::Bucket =>
            {
                let old = self.jetstream().stream_info(stream.stream()).await?;
                add(with_own_metadata(config, &old.config)).await?
            }
            info => info?,
        };
        Ok(configs::stream_info(&self.0.tenant.org, &stream, info))
    }

    /// Replaces a stream's config.
    pub async fn update_stream(
        self,
        name: &str,
        config: StreamConfig,
    ) -> Result<StreamInfo, CallError> {
        let _turn = self.authorize(Scope::Admin).await?;
        let (stream, subjects, config) = self.configure(name, config)?;
        let old = self.jetstream().stream_info(stream.stream()).await?;
        let config = with_own_metadata(config, &old.config);
        let info = (self
            .0
            .caller
            .change_stream(stream.stream(), &old, &subjects, config))
        .await?;
        Ok(configs::stream_info(&self.0.tenant.org, &stream, info))
    }

    /// Describes a stream. `publish` alone may describe a bucket, as clients do before a put, and is
    /// shown no state.
    pub async fn stream_info(
        self,
        name: &str,
        mut request: StreamInfoRequest,
    ) -> Result<StreamDetails, CallError> {
        let is_bucket = self
            .stream(name)
            .is_ok_and(|it| it.kind() != HoldingKind::Stream);
        let is_blind = is_bucket && !self.allows(Scope::Read) && self.allows(Scope::Publish);
        if is_blind {
            request = StreamInfoRequest::default();
        }
        let _turns = match request.subjects_filter.is_empty() && !request.deleted_details {
            true => [
                None,
                self.authorize(if is_blind {
                    Scope::Publish
                } else {
                    Scope::Read
                })
                .await?,
            ],
            false => self.authorize_listing().await?,
        };
        let (org, stream) = (&self.0.tenant.org, self.stream(name)?);
        if !request.subjects_filter.is_empty() {
            request.subjects_filter = stream.filter(&request.subjects_filter)?.into();
        }
        let mut details = self
            .jetstream()
            .stream_details(org, stream.stream(), &request)
            .await?;
        details.info = configs::stream_info(org, &stream, details.info);
        if is_blind {
            details.info.state = StreamState::default();
        }
        Ok(details)
    }

    /// Deletes a stream with its messages and consumers.
    pub async fn delete_stream(self, name: &str) -> Result<(), CallError> {
        let _turn = self.authorize(Scope::Admin).await?;
        let stream = self.stream(name)?;
        Ok(self
            .0
            .caller
            .remove_stream(counted_as(&stream), stream.stream())
            .await?)
    }

    /// Removes messages, and says how many. `publish` may remove the chunks of one object, as
    /// replacing an object does.
    pub async fn purge(self, name: &str, request: PurgeRequest) -> Result<u64, CallError> {
        let is_one_object = self
            .stream(name)
            .is_ok_and(|it| it.kind() == HoldingKind::ObjectStore)
            && request.filter.split('.').nth(2) == Some("C")
            && subject::is_literal(&request.filter);
        let _turn = self
            .authorize(if is_one_object {
                Scope::Publish
            } else {
                Scope::Admin
            })
            .await?;
        let stream = self.stream(name)?;
        let filter = (!request.filter.is_empty())
            .then(|| stream.filter(&request.filter))
            .transpose()?;
        let which = match (request.seq, request.keep) {
            (0, keep) => Purge::Keep(keep),
            (sequence, 0) => Purge::Before(sequence),
            _ => {
                return Err(CallError::new(
                    ErrorCode::BAD_REQUEST,
                    "give seq or keep, not both",
                ));
            }
        };
        let purged = self
            .jetstream()
            .purge(stream.stream(), filter.as_ref(), which)
            .await?;
        self.0.caller.account.ledger.note_change();
        Ok(purged)
    }

    /// Reads one stored message.
    pub async fn get_message(
        self,
        name: &str,
        request: GetRequest,
    ) -> Result<StoredMessage, CallError> {
        let _turn = self.authorize(Scope::Read).await?;
        let (stream, services) = (self.stream(name)?, &self.0.caller.services);
        let request = get_request(&stream, request)?;
        let found = self
            .jetstream()
            .find_message(stream.stream(), &request)
            .await?;
        let view = View {
            tenant: &self.0.tenant,
            seal: &services.seal,
            now: services.bus.now(),
            sends_receipt: &|_| true,
        };
        let stored = MessageRef {
            headers: HeaderBlock::from_raw(&found.hdrs),
            ..MessageRef::new(&found.subject, &[])
        };
        let (subject, hdrs) = view
            .show_stored(stored)
            .ok_or(Error::from(ErrorCode::MESSAGE_NOT_FOUND))?;
        Ok(StoredMessage {
            subject,
            hdrs: hdrs.into(),
            seq: found.seq,
            data: found.data,
            time: found.time,
        })
    }

    /// Removes one message.
    pub async fn delete_message(
        self,
        name: &str,
        request: DeleteMessageRequest,
    ) -> Result<(), CallError> {
        let _turn = self.authorize(Scope::Admin).await?;
        self.jetstream()
            .remove_message(self.stream(name)?.stream(), request)
            .await?;
        self.0.caller.account.ledger.note_change();
        Ok(())
    }
}
