//! Telling a command that still runs from one that has crashed: only the first answers on the bus.

use std::hash::{BuildHasher as _, RandomState};
use std::time::Duration;

use buslane_bus::{Bus, Error, Outgoing, Owner, qualify};
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

const WAIT: Duration = Duration::from_secs(5);

/// This command answers under its id until this is dropped.
pub(super) struct Presence {
    pub(super) id: String,
    _answering: AbortOnDropHandle<()>,
}

fn subject(id: &str) -> String {
    format!("buslane.operator.command.{id}")
}

impl Presence {
    pub(super) async fn announce(bus: &Bus) -> Result<Self, Error> {
        let (id, bus) = (format!("{:x}", RandomState::new().hash_one(0)), bus.clone());
        let mut requests = bus
            .subscribe(&qualify(Owner::Platform, &subject(&id))?, None)
            .await?;
        let answering = tokio::spawn(async move {
            while let Some(request) = requests.recv().await {
                bus.respond(&request, Bytes::new()).await.ok();
            }
        });
        Ok(Self {
            id,
            _answering: AbortOnDropHandle::new(answering),
        })
    }
}

/// One that is connected but silent counts as running, since it may go on.
pub(super) async fn is_running(bus: &Bus, id: &str) -> Result<bool, Error> {
    let request = Outgoing::new(qualify(Owner::Platform, &subject(id))?, Bytes::new());
    Ok(!matches!(
        bus.request(request, WAIT).await,
        Err(Error::NoResponders)
    ))
}
