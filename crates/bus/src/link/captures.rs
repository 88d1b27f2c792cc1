//! Which streams capture an org's subjects, for a cluster, which cannot be asked for each message.
//!
//! The table is listed again when it is used and a second old. Its users wait for that only when it
//! is older still, so it follows every change within two seconds, and costs nothing while idle.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use buslane_node::link::Tree;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{Bus, Error, Org, qualify};

const RELOAD_AFTER: Duration = Duration::from_secs(1);
const USABLE_FOR: Duration = Duration::from_millis(1500);
/// A cluster with a server down lists slowly. Messages then go on with the last table, if
/// there is one: without any, a request could not be told from a publish to a stream.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Capture {
    pub(super) stream: Arc<str>,
    pub(super) sends_receipts: bool,
}

/// The tables that are in use.
#[derive(Default)]
pub(crate) struct CaptureTables(Mutex<HashMap<Org, Weak<CaptureTable>>>);

impl CaptureTables {
    pub(super) fn of(&self, bus: &Bus, org: &Org) -> Arc<CaptureTable> {
        let mut tables = self.0.lock();
        if let Some(table) = tables.get(org).and_then(Weak::upgrade) {
            return table;
        }
        if tables.len() == tables.capacity() {
            tables.retain(|_, table| table.strong_count() > 0);
        }
        let table = Arc::new(CaptureTable {
            bus: bus.clone(),
            org: org.clone(),
            state: Mutex::default(),
        });
        tables.insert(org.clone(), Arc::downgrade(&table));
        table
    }

    /// This instance has changed one of the org's streams.
    pub(crate) fn invalidate(&self, org: &Org) {
        let table = self.0.lock().get(org).and_then(Weak::upgrade);
        if let Some(table) = table {
            let mut state = table.state.lock();
            (state.loaded_at, state.has_changed) = (None, true);
        }
    }
}

pub(super) struct CaptureTable {
    bus: Bus,
    org: Org,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` until a listing has succeeded.
    captures: Option<Tree<Capture>>,
    /// Each stream's subjects, which stand while its server is down.
    streams: HashMap<String, (Vec<String>, Capture)>,
    loaded_at: Option<Instant>,
    /// When the listing that is under way began, and the signal of its end.
    loading: Option<(Instant, CancellationToken)>,
    has_changed: bool,
}

impl CaptureTable {
    pub(super) async fn refresh(self: &Arc<Self>) {
        let (began, loaded) = {
            let mut state = self.state.lock();
            let age = state.loaded_at.map_or(Duration::MAX, |time| time.elapsed());
            if age < RELOAD_AFTER {
                return;
            }
            let loading = state.loading.get_or_insert_with(|| {
                tokio::spawn(Arc::clone(self).load());
                (Instant::now(), CancellationToken::new())
            });
            if age < USABLE_FOR {
                return;
            }
            loading.clone()
        };
        let mut deadline = began + LONGEST_WAIT;
        while (Box::pin(timeout_at(deadline, loaded.cancelled())).await).is_err()
            && self.state.lock().captures.is_none()
        {
            deadline = Instant::now() + LONGEST_WAIT;
        }
    }

    /// The outer `None` means that nothing is known.
    pub(super) fn find(&self, subject: &str) -> Option<Option<Capture>> {
        let mut found = None;
        let state = self.state.lock();
        (state.captures.as_ref()?).matching(subject, &mut |capture| found = Some(capture.clone()));
        Some(found)
    }

    async fn load(self: Arc<Self>) {
        loop {
            self.state.lock().has_changed = false;
            if let Err(error) = self.list().await {
                tracing::debug!(org = %self.org, %error, "cannot list the org's streams");
            }
            let mut state = self.state.lock();
            if !state.has_changed {
                state.loaded_at = Some(Instant::now());
                return state
                    .loading
                    .take()
                    .map_or((), |(_, loaded)| loaded.cancel());
            }
        }
    }

    async fn list(&self) -> Result<(), Error> {
        let listed = self
            .bus
            .jetstream()
            .list_streams(&qualify(&self.org, ">")?)
            .await?;
        let mut earlier = std::mem::take(&mut self.state.lock().streams);
        let (mut streams, mut captures) = (HashMap::new(), Tree::default());
        for (name, info) in listed {
            let fresh = info.map(|info| {
                let (stream, sends_receipts) = (name.as_str().into(), !info.config.no_ack);
                (
                    info.config.subjects,
                    Capture {
                        stream,
                        sends_receipts,
                    },
                )
            });
            if let Some((subjects, capture)) = fresh.or_else(|| earlier.remove(&name)) {
                for pattern in &subjects {
                    captures.insert(pattern, capture.clone());
                }
                streams.insert(name, (subjects, capture));
            }
        }
        let mut state = self.state.lock();
        (state.streams, state.captures) = (streams, Some(captures));
        Ok(())
    }
}
