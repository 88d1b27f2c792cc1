//! The port over the node in this process. The node already tells streams from subscribers, so
//! this only makes each org a flow, and translates errors.

use std::time::SystemTime;

use buslane_node::Handle;
pub(super) use buslane_node::Subscription as Feed;
use buslane_wire::Message;
use buslane_wire::jetstream::{ErrorCode, PubAck};
use futures_util::TryFutureExt;

use super::attribution::org_of;
use crate::{Error, ServerInfo};

pub(crate) struct Node(Handle);

impl Node {
    pub(super) fn new(handle: Handle) -> Self {
        Self(handle.with_flows(org_of))
    }

    /// For the calls that only the node has. [`translate`] their errors.
    pub(crate) fn handle(&self) -> &Handle {
        &self.0
    }

    pub(super) fn now(&self) -> SystemTime {
        self.0.now()
    }

    pub(super) fn info(&self) -> ServerInfo {
        let info = self.0.info();
        ServerInfo {
            id: info.id.clone(),
            name: info.name.clone(),
            version: info.version.clone(),
            max_payload: info.max_payload,
        }
    }

    pub(super) fn max_payload(&self) -> usize {
        self.0.info().max_payload
    }

    pub(super) fn health(&self) -> Result<(), Error> {
        self.0.failure().map(Error::Unavailable).map_or(Ok(()), Err)
    }

    pub(super) fn capturing_stream(&self, subject: &str) -> Option<String> {
        self.0.capturing_stream(subject)
    }

    pub(super) fn subscribe(&self, filter: &str, queue: Option<&str>) -> Result<Feed, Error> {
        self.0.subscribe(filter, queue).map_err(translate)
    }

    pub(super) async fn send(&self, message: Message) -> Result<(), Error> {
        self.0.publish(message).await.map_err(translate)
    }

    pub(super) async fn store(
        &self,
        message: Message,
    ) -> Result<impl Future<Output = Result<Option<PubAck>, Error>>, Error> {
        let receipt = self.0.store(message).await.map_err(translate)?;
        Ok(receipt.map_err(translate))
    }

    pub(super) async fn call(
        &self,
        message: Message,
    ) -> Result<impl Future<Output = Result<Message, Error>>, Error> {
        let reply = self.0.request(message).await.map_err(translate)?;
        Ok(reply.map_err(translate))
    }
}

pub(crate) fn translate(error: buslane_node::Error) -> Error {
    match error {
        buslane_node::Error::NoResponders => Error::NoResponders,
        buslane_node::Error::Refused(refused) => refused.into(),
        buslane_node::Error::InvalidSubject => {
            ErrorCode::BAD_REQUEST.because(error.to_string()).into()
        }
        other => Error::unavailable(other),
    }
}
