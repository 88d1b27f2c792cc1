//! Threads that wait for cold reads in the engine's place. Flows take turns, a part each.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::Builder;

use buslane_store::Prefetch;
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use super::attempt::Wanted;
use super::context::Address;
use crate::flow::Flow;
use crate::intake::{Input, Intake};

/// Each keeps many reads in flight, so more threads would only share out the system calls.
const THREADS: usize = 2;

/// Tells the engine when the last part that holds it is done.
struct Waiter(Intake, Flow, Option<Address>);

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.signal(Input::Prefetched(self.1, self.2));
    }
}

type Part = (Prefetch, Arc<Waiter>);

#[derive(Default)]
struct Queue {
    /// No list is empty, and each flow is in `turns` once.
    parts: HashMap<Flow, VecDeque<Part>>,
    turns: VecDeque<Flow>,
    is_closed: bool,
}

impl Queue {
    fn push(&mut self, flow: Flow, part: Part) {
        let parts = self.parts.entry(flow).or_default();
        self.turns.extend(parts.is_empty().then_some(flow));
        parts.push_back(part);
    }

    fn pop(&mut self) -> Option<Part> {
        let flow = self.turns.pop_front()?;
        let parts = self.parts.get_mut(&flow)?;
        let part = parts.pop_front();
        match parts.is_empty() {
            true => drop(self.parts.remove(&flow)),
            false => self.turns.push_back(flow),
        }
        part
    }
}

/// Its threads end when it is dropped.
pub(super) struct Prefetcher {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    intake: Intake,
}

impl Prefetcher {
    pub(super) fn start(intake: Intake) -> std::io::Result<Self> {
        let shared = Arc::default();
        let prefetcher = Self { shared, intake };
        for _ in 0..THREADS {
            let shared = Arc::clone(&prefetcher.shared);
            (Builder::new().name("prefetch".into())).spawn(move || serve(&shared.0, &shared.1))?;
        }
        Ok(prefetcher)
    }

    pub(super) fn add(&self, wanted: Wanted) {
        let waiter = Arc::new(Waiter(self.intake.clone(), wanted.flow, wanted.consumer));
        for part in wanted.parts {
            (self.shared.0.lock()).push(wanted.flow, (part, Arc::clone(&waiter)));
            self.shared.1.notify_one();
        }
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        self.shared.0.lock().is_closed = true;
        self.shared.1.notify_all();
    }
}

fn serve(queue: &Mutex<Queue>, changed: &Condvar) {
    loop {
        let mut queue = queue.lock();
        changed.wait_while(&mut queue, |queue| {
            !queue.is_closed && queue.turns.is_empty()
        });
        let Some((prefetch, _waiter)) = queue.pop().filter(|_| !queue.is_closed) else {
            return;
        };
        drop(queue);
        prefetch.run();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_with_one_part_goes_before_the_rest_of_anothers_many() {
        let (mut queue, intake) = (Queue::default(), Intake::new().0);
        let (flood, quiet) = (Flow::named("flood"), Flow::named("quiet"));
        for flow in [flood, flood, flood, quiet] {
            let waiter = Arc::new(Waiter(intake.clone(), flow, None));
            queue.push(flow, (Prefetch::default(), waiter));
        }
        let order = std::iter::from_fn(|| queue.pop()).map(|(_, waiter)| waiter.1);
        assert_eq!(Vec::from_iter(order), [flood, quiet, flood, flood]);
    }
}
