//! Room in memory for large request bodies, per org and in all.
//!
//! A body waits for room before it is read, so the wait pushes back on its sender. An org's large
//! messages are also stored one at a time while another org writes: each commit then carries at
//! most one of them, and they occupy one thread. A pause after each leaves the disk to the others.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use axum::http::request::Parts;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};

use super::Problem;
use crate::quota::Account;

/// A body up to this size needs no room: the number of connections bounds those.
pub(super) const SMALL_BODY: usize = 64 * 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// After this a message goes ahead without its turn, since the bus is then what holds it up.
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_secs(5);

/// The pause after a turn is a millisecond for each so many bytes of its body.
const BYTES_PER_PAUSED_MILLISECOND: usize = 128 * 1024;

/// One request's claim. The room is free again when its last clone is dropped.
#[derive(Clone)]
pub(super) struct Room(Arc<Claim>);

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

impl Room {
    /// Leaves a claim with a request whose body may be large, for the body's reader to find.
    pub(super) fn offer(
        parts: &mut Parts,
        account: &Arc<Account>,
        takes_turns: bool,
    ) -> Option<Self> {
        let may_be_large = match parts.headers.get(CONTENT_LENGTH) {
            Some(length) => {
                let length = length.to_str().ok().and_then(|text| text.parse().ok());
                length.is_none_or(|length: usize| length > SMALL_BODY)
            }
            None => false,
        };
        if !may_be_large && !parts.headers.contains_key(TRANSFER_ENCODING) {
            return None;
        }
        let room = Self(Arc::new(Claim {
            account: account.clone(),
            takes_turns,
            bytes: Mutex::default(),
            turn: Mutex::default(),
        }));
        parts.extensions.insert(room.clone());
        Some(room)
    }

    pub(super) async fn reserve(&self, bytes: usize) -> Result<(), Problem> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        let [own, shared] = self.0.account.body_room();
        let Ok(Ok(own)) = timeout(LONGEST_WAIT, own.acquire_many_owned(bytes)).await else {
            let detail = "the org has 64 MiB of request bodies under way";
            return Err(
                Problem::new(StatusCode::TOO_MANY_REQUESTS, "too_many_requests", detail)
                    .retry_after(1),
            );
        };
        let Ok(Ok(shared)) = timeout(LONGEST_WAIT, shared.acquire_many_owned(bytes)).await else {
            let detail = "the server has too many request bodies under way";
            return Err(
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail).retry_after(1),
            );
        };
        *self.0.bytes.lock() = Some([own, shared]);
        Ok(())
    }

    /// For a large body that has arrived whole.
    pub(super) async fn take_turn(&self, bytes: usize) {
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

    pub(super) fn end_turn(&self) {
        self.0.turn.lock().take();
    }
}
