//! Orgs take turns on the worker threads.
//!
//! The runtime runs ready tasks in order, so an org with thousands of requests under way would put
//! every step of another org's request behind them. While several orgs are active, each therefore
//! starts only a few requests in each round of the runtime, and the rest sleep. A round on idle
//! threads takes microseconds, so this holds an org back only when they are saturated. Nothing is
//! held while a request waits.
//!
//! One step of a request can take long too, as when it parses a thousand descriptions. So an org's
//! connections may also run on all threads but one, which leaves that thread to the other orgs.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::ready;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::yield_now;

const STARTS_PER_ROUND: usize = 4;
/// For how many milliseconds after requests of two orgs the threads count as shared.
const SHARED_FOR: u64 = 2000;

/// Whether more than one org has made requests lately.
#[derive(Default)]
pub(super) struct Contention {
    last_account: AtomicU64,
    shared_until: AtomicU64,
}

impl Contention {
    /// Notes a request of the account with this number, which is never zero.
    pub(super) fn is_shared_after(&self, account: u64, now: u64) -> bool {
        let last = &self.last_account;
        if last.load(Relaxed) != account && last.swap(account, Relaxed) != 0 {
            self.shared_until.store(now + SHARED_FOR, Relaxed);
        }
        now < self.shared_until.load(Relaxed)
    }
}

/// One org's. Its semaphores are made when the org first meets another.
#[derive(Default)]
pub(super) struct RequestGate {
    starts: OnceLock<Box<Semaphore>>,
    threads: OnceLock<Arc<Semaphore>>,
}

impl RequestGate {
    pub(super) async fn pass(&self) {
        let starts = (self.starts).get_or_init(|| Box::new(Semaphore::new(STARTS_PER_ROUND)));
        let _start = starts.acquire().await;
        yield_now().await;
    }

    /// A permit for each thread that the org may run on at once.
    pub(super) fn threads(&self) -> Arc<Semaphore> {
        let all_but_one = || (Handle::current().metrics().num_workers() - 1).max(1);
        let threads = (self.threads).get_or_init(|| Arc::new(Semaphore::new(all_but_one())));
        threads.clone()
    }
}

/// Whoever a connection works for.
pub(crate) trait Owner: Send + Sync {
    /// The permits that its connections need to run, unless it has the server to itself.
    fn threads(&self) -> Option<Arc<Semaphore>>;
}

tokio::task_local! {
    static OWNER: RefCell<Option<Arc<dyn Owner>>>;
}

/// Makes the current task its owner's, until it is dropped. Between requests a connection is
/// nobody's, since a proxy may send another org's request on it next.
pub(crate) struct OwnerGuard(());

impl OwnerGuard {
    pub(crate) fn new(owner: Arc<dyn Owner>) -> Self {
        let guard = Self(());
        guard.set(owner);
        guard
    }

    /// Needed again after another guard of the task has been dropped.
    pub(crate) fn set(&self, owner: Arc<dyn Owner>) {
        drop(OWNER.try_with(|current| current.replace(Some(owner))));
    }
}

impl Drop for OwnerGuard {
    fn drop(&mut self) {
        drop(OWNER.try_with(RefCell::take));
    }
}

/// Runs the task of one connection. While that task has a [`Caller`](crate::Caller), it takes
/// turns on the worker threads with the other connections of the caller's org.
pub async fn take_turns<Work: Future>(connection: Work) -> Work::Output {
    let mut connection = pin!(connection);
    let mut waiting: Option<Pin<Box<_>>> = None;
    let step = poll_fn(|context| {
        let mut _permit = None;
        if waiting.is_none()
            && let Some(threads) = OWNER.with(|owner| owner.borrow().as_ref()?.threads())
        {
            match threads.clone().try_acquire_owned() {
                Ok(permit) => _permit = Some(permit),
                Err(_) => waiting = Some(Box::pin(threads.acquire_owned())),
            }
        }
        if let Some(acquire) = &mut waiting {
            _permit = ready!(acquire.as_mut().poll(context)).ok();
            waiting = None;
        }
        connection.as_mut().poll(context)
    });
    OWNER.scope(RefCell::new(None), step).await
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;

    use super::*;

    impl Owner for RequestGate {
        fn threads(&self) -> Option<Arc<Semaphore>> {
            Some(self.threads())
        }
    }

    #[tokio::test]
    async fn a_connection_waits_for_its_orgs_thread_only_while_it_has_a_caller() {
        let (gate, steps) = (Arc::new(RequestGate::default()), AtomicU64::new(0));
        let step = async || {
            steps.fetch_add(1, Relaxed);
            yield_now().await;
        };
        let mut connection = pin!(take_turns(async {
            let caller = OwnerGuard::new(gate.clone());
            step().await;
            drop(caller);
            step().await;
            step().await;
        }));
        let mut poll = || {
            assert!(connection.as_mut().now_or_never().is_none());
            steps.load(Relaxed)
        };
        let busy = RequestGate::threads(&gate).try_acquire_owned().unwrap();
        assert_eq!([poll(), poll(), poll()], [1, 1, 1]);
        drop(busy);
        assert_eq!(poll(), 2);
        // Nothing is held between steps.
        let _busy = RequestGate::threads(&gate).try_acquire_owned().unwrap();
        assert_eq!(poll(), 3);
    }

    #[test]
    fn an_org_that_is_alone_meets_no_gate() {
        let contention = Contention::default();
        assert!(!contention.is_shared_after(1, 10) && !contention.is_shared_after(1, 11));
        assert!(contention.is_shared_after(2, 12) && contention.is_shared_after(1, 13));
        assert!(contention.is_shared_after(1, 12 + SHARED_FOR));
        assert!(!contention.is_shared_after(1, 13 + SHARED_FOR));
    }

    #[tokio::test]
    async fn a_request_overtakes_another_orgs_backlog() {
        let started = Arc::new(AtomicU64::new(0));
        let request = |gate: &Arc<RequestGate>| {
            let (gate, started) = (gate.clone(), started.clone());
            tokio::spawn(async move {
                gate.pass().await;
                started.fetch_add(1, Relaxed)
            })
        };
        let (flood, quiet) = (Arc::default(), Arc::default());
        let backlog: Vec<_> = (0..5000).map(|_| request(&flood)).collect();
        let place = request(&quiet).await.unwrap();
        assert!(place < 50, "{place}");
        for request in backlog {
            request.await.unwrap();
        }
    }
}
