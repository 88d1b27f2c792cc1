//! Wakes the engine's second thread during a sync, once that is worth a wake-up.
//!
//! A few small writes are not: their answers wait for the sync anyway, and applying them afterwards
//! takes microseconds. A read is, since its answer need not wait.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::{Condvar, Mutex};

/// Applying this many bytes of small messages takes several times as long as a wake-up.
pub(super) const WORTH_WAKING: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Bell {
    /// The weight of what has arrived since the engine last looked.
    arrived: AtomicUsize,
    is_armed: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    has_rung: bool,
    is_closed: bool,
}

impl Bell {
    /// Call it once the input is queued.
    #[inline]
    pub(super) fn note(&self, weight: usize) {
        if self.arrived.fetch_add(weight, SeqCst) + weight >= WORTH_WAKING {
            self.ring_if_armed();
        }
    }

    /// The engine is about to look at its inputs.
    #[inline]
    pub(crate) fn reset(&self) {
        if self.arrived.load(Relaxed) > 0 {
            self.arrived.store(0, SeqCst);
        }
    }

    /// Lets it ring once. `is_due` makes it do so now.
    pub(crate) fn arm(&self, is_due: bool) {
        self.is_armed.store(true, SeqCst);
        if is_due || self.arrived.load(SeqCst) >= WORTH_WAKING {
            self.ring_if_armed();
        }
    }

    pub(crate) fn disarm(&self) {
        self.is_armed.store(false, SeqCst);
    }

    fn ring_if_armed(&self) {
        if self.is_armed.load(SeqCst) && self.is_armed.swap(false, SeqCst) {
            self.state.lock().has_rung = true;
            self.changed.notify_one();
        }
    }

    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Waits for it to ring. Returns false once it is closed.
    pub(crate) fn wait(&self) -> bool {
        let mut state = self.state.lock();
        (self.changed).wait_while(&mut state, |state| !state.has_rung && !state.is_closed);
        state.has_rung = false;
        !state.is_closed
    }
}
