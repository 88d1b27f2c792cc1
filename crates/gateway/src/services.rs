//! What every operation shares.

use std::sync::Arc;

use buslane_bus::link::Seal;
use buslane_bus::{Bus, JetStream};
use buslane_queue::{Queue, Settler, Triggers};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::identity::Authenticator;
use crate::operations::ValueLimits;

pub(crate) struct Services {
    pub(crate) bus: Bus,
    pub(crate) jetstream: JetStream,
    pub(crate) queue: Queue,
    pub(crate) settler: Settler,
    pub(crate) triggers: Option<Triggers>,
    pub(crate) authenticator: Authenticator,
    pub(crate) seal: Seal,
    pub(crate) value_limits: ValueLimits,
    /// For the large batches of records that all orgs together have decoded.
    pub(crate) decodings: Arc<Semaphore>,
    pub(crate) shutdown: CancellationToken,
}
