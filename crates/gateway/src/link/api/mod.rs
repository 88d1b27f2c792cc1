//! The calls of JetStream's JSON API, in a client's own names. They run on the typed client.

pub(super) mod configs;
mod consumers;
mod listing;
mod streams;

use std::borrow::Cow;
use std::sync::Arc;

use buslane_bus::link::ClientStream;
use buslane_bus::wire::jetstream::{AccountInfo, AccountLimits, ApiError, ErrorCode};
use buslane_bus::wire::{HeaderBlock, MessageRef};
use buslane_bus::{InvalidName, JetStream};
use tokio::sync::{SemaphorePermit, oneshot};

use super::errors::api_error;
use super::services::check_size;
use super::{API_LEVEL, Sender, Shared};
use crate::identity::Scope;
use crate::{Quota, Refusal};

/// Why a call was refused. A broker's error becomes one only by being reworded.
#[derive(Debug, PartialEq, Eq)]
pub struct CallError(ApiError);

impl CallError {
    fn new(code: ErrorCode, text: impl Into<Cow<'static, str>>) -> Self {
        Self(code.because(text))
    }
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> Self {
        error.0
    }
}

impl From<ErrorCode> for CallError {
    fn from(code: ErrorCode) -> Self {
        Self(code.into())
    }
}

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        Self(api_error(refusal))
    }
}

impl From<buslane_bus::Error> for CallError {
    fn from(error: buslane_bus::Error) -> Self {
        Refusal::from(error).into()
    }
}

impl From<InvalidName> for CallError {
    fn from(rule: InvalidName) -> Self {
        Refusal::from(rule).into()
    }
}

/// A call that waits for the client's earlier operations to take effect.
pub struct PendingCall {
    shared: Arc<Shared>,
    reply: Option<String>,
    barrier: oneshot::Receiver<()>,
    /// What is wrong with its headers or its size.
    fault: Option<Refusal>,
}

impl Sender {
    /// Counts a call, and checks all but its operation and its body.
    pub async fn begin_call(&mut self, message: &MessageRef<'_>) -> Result<PendingCall, Refusal> {
        self.count_request().await;
        (message.reply).map_or(Ok(()), |reply| self.shared.tenant.check_reply(reply))?;
        let headers = self.map_headers(None, message.headers);
        Ok(PendingCall {
            shared: self.shared.clone(),
            reply: message.reply.map(str::to_owned),
            barrier: self.barrier().await,
            fault: headers.and(check_size(message.payload)).err(),
        })
    }
}

impl PendingCall {
    /// Whether it will be refused whatever its body is, which then need not be kept.
    pub fn is_refused(&self) -> bool {
        self.fault.is_some()
    }

    /// Waits until the call may be made.
    pub async fn ready(&mut self) -> Result<Call<'_>, CallError> {
        (&mut self.barrier)
            .await
            .map_err(|_| Refusal::ShuttingDown)?;
        self.fault
            .take()
            .map_or(Ok(Call(&self.shared)), |fault| Err(fault.into()))
    }

    /// Gives the client its answer.
    pub fn answer(self, response: &[u8]) {
        if let Some(reply) = &self.reply {
            self.shared.answer(reply, HeaderBlock::default(), response);
        }
    }
}

/// Makes one call. Each method checks scope and prefix before it shows whether anything exists.
pub struct Call<'a>(&'a Shared);

type Turn<'a> = Option<SemaphorePermit<'a>>;

impl<'a> Call<'a> {
    fn jetstream(&self) -> &'a JetStream {
        &self.0.caller.services.jetstream
    }

    fn allows(&self, scope: Scope) -> bool {
        self.0.tenant.access.allows(scope)
    }

    /// Checks a scope, and waits for a place among the org's calls.
    async fn authorize(&self, scope: Scope) -> Result<Turn<'a>, CallError> {
        self.0.tenant.access.check_scope(scope)?;
        Ok(self.0.caller.account.call_turn().await)
    }

    /// Like [`Self::authorize`], for a call whose work grows with what the org holds.
    async fn authorize_listing(&self) -> Result<[Turn<'a>; 2], CallError> {
        self.0.tenant.access.check_scope(Scope::Read)?;
        let account = &self.0.caller.account;
        Ok([account.listing_turn().await, account.call_turn().await])
    }

    /// A stream with a malformed name is one that does not exist.
    fn stream(&self, name: &str) -> Result<ClientStream, CallError> {
        Ok(self
            .0
            .tenant
            .stream(name)?
            .map_err(|_| ErrorCode::STREAM_NOT_FOUND)?)
    }

    /// The org's use and quotas, or zeros for a token that may not see them.
    pub async fn account_info(self) -> Result<AccountInfo, CallError> {
        let mut info = AccountInfo::default();
        info.api.level = API_LEVEL;
        if !self.allows(Scope::Read) || self.0.tenant.access.prefix.is_some() {
            return Ok(info);
        }
        let _turn = self.authorize(Scope::Read).await?;
        let usage = self.0.caller.measure_usage().await?;
        let limit = |quotas: &[Quota]| {
            let sum = quotas
                .iter()
                .try_fold(0_u64, |sum, quota| sum.checked_add(usage.limit(*quota)?));
            sum.and_then(|sum| i64::try_from(sum).ok()).unwrap_or(-1)
        };
        Ok(AccountInfo {
            memory: usage.used(Quota::MemoryBytes),
            storage: usage.used(Quota::DiskBytes),
            streams: usage.used(Quota::Streams) + usage.used(Quota::Buckets),
            consumers: usage.used(Quota::Consumers),
            limits: AccountLimits {
                max_memory: limit(&[Quota::MemoryBytes]),
                max_storage: limit(&[Quota::DiskBytes]),
                max_streams: limit(&[Quota::Streams, Quota::Buckets]),
                max_consumers: limit(&[Quota::Consumers]),
                max_ack_pending: -1,
                memory_max_stream_bytes: -1,
                storage_max_stream_bytes: -1,
                max_bytes_required: false,
            },
            ..info
        })
    }
}
