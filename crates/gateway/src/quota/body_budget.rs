//! The memory budget for large request bodies, per org and in all.
//!
//! A body waits for its share before it is read, so the wait pushes back on its sender. An org's large
//! messages are also stored one at a time while another org writes: each commit then carries at
//! most one of them, and they occupy one thread. A pause after each leaves the disk to the others.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};

use super::Account;
use super::account::BODY_BYTES;
use crate::Refusal;

const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// After this a message goes ahead without its turn, since the bus is then what holds it up.
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_secs(5);

/// The pause after a turn is a millisecond for each so many bytes of its body.
const BYTES_PER_PAUSED_MILLISECOND: usize = 128 * 1024;

/// One request's share of the budget, which is free again when the last clone is dropped.
#[derive(Clone)]
pub struct BodyPermit(Arc<Claim>);

struct Claim {
    account: Arc<Account>,
    takes_turns: bool,
    bytes: Mutex<Option<[OwnedSemaphorePermit; 2]>>,
    turn: Mutex<Option<Turn>>,
}

struct Turn {
    permit: Option<OwnedSemaphorePermit>,
    pause: Duration,
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.pause.is_zero(), Handle::try_current()) {
            let (permit, pause) = (self.permit.take(), self.pause);
            runtime.spawn(async move {
                sleep(pause).await;
                drop(permit);
            });
        }
    }
}

impl BodyPermit {
    /// A body of up to this many bytes needs no permit: the number of connections bounds those.
    pub const SMALL_BODY: usize = 64 * 1024;

    pub(crate) fn new(account: Arc<Account>, takes_turns: bool) -> Self {
        Self(Arc::new(Claim {
            account,
            takes_turns,
            bytes: Mutex::default(),
            turn: Mutex::default(),
        }))
    }

    /// Waits until so many bytes may be read into memory. More than the org's share takes all of it.
    pub async fn reserve(&self, bytes: usize) -> Result<(), Refusal> {
        let (own_bytes, bytes) = (
            bytes.min(BODY_BYTES) as u32,
            u32::try_from(bytes).unwrap_or(u32::MAX),
        );
        let [own, shared] = self.0.account.body_budget();
        let Ok(Ok(own)) = timeout(LONGEST_WAIT, own.acquire_many_owned(own_bytes)).await else {
            let detail = "the org has 64 MiB of request bodies under way";
            return Err(Refusal::OrgBusy(detail));
        };
        let Ok(Ok(shared)) = timeout(LONGEST_WAIT, shared.acquire_many_owned(bytes)).await else {
            let detail = "the server has too many request bodies under way";
            return Err(Refusal::ServerBusy(detail));
        };
        *self.0.bytes.lock() = Some([own, shared]);
        Ok(())
    }

    /// Waits until a large body that has arrived whole may be stored.
    pub async fn take_turn(&self, bytes: usize) {
        if self.0.takes_turns
            && let Some(turns) = self.0.account.turns()
        {
            let turn = timeout(LONGEST_WAIT_FOR_TURN, turns.acquire_owned()).await;
            *self.0.turn.lock() = Some(Turn {
                permit: turn.ok().and_then(Result::ok),
                pause: Duration::from_millis((bytes / BYTES_PER_PAUSED_MILLISECOND) as u64),
            });
        }
    }

    pub(crate) fn end_turn(&self) {
        self.0.turn.lock().take();
    }
}
