//! What waits for NATS clients, as part of the unread answers.
//!
//! A message cannot be refused like a read, since its publisher is somebody else. So beyond a limit
//! the org that has the most waiting loses the reader that has the most, whose queue is freed on the
//! spot: one message may be on its way to a thousand more.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use buslane_bus::link::Queue;
use parking_lot::Mutex;

use super::Account;
use super::unread::{ORG_BYTES, UnreadAnswers};

#[derive(Default)]
pub(super) struct Readers {
    last_id: AtomicU64,
    behind: Mutex<Behind>,
}

/// The readers that have something waiting, with how much.
#[derive(Default)]
struct Behind {
    readers: HashMap<u64, (Arc<Reader>, usize)>,
    bytes: usize,
}

struct Reader {
    id: u64,
    account: u64,
    unread: UnreadAnswers,
    queue: Weak<Queue>,
}

impl Behind {
    /// Returns what was counted for it.
    fn remove(&mut self, reader: &Reader) -> usize {
        let (_, bytes) = self.readers.remove(&reader.id).unzip();
        let bytes = bytes.unwrap_or(0);
        self.bytes -= bytes;
        reader.unread.subtract(bytes);
        bytes
    }

    /// Returns the reader that must be cut off, if any.
    fn set(&mut self, reader: &Arc<Reader>, bytes: usize) -> Option<Arc<Reader>> {
        let has_grown = bytes > self.remove(reader);
        if bytes > 0 {
            self.bytes += bytes;
            reader.unread.add(bytes);
            self.readers.insert(reader.id, (reader.clone(), bytes));
        }
        let is_org_full = reader.unread.own() > ORG_BYTES;
        // Where HTTP answers take nearly all, cutting readers off would hit orgs that hold little.
        let is_server_full = reader.unread.is_server_full() && self.bytes > ORG_BYTES;
        if !has_grown || !(is_org_full || is_server_full) {
            return None;
        }
        let readers = self.readers.values();
        let candidates =
            readers.filter(|(other, _)| !is_org_full || other.account == reader.account);
        let largest = candidates
            .max_by_key(|(other, bytes)| (other.unread.own(), *bytes))?
            .0
            .clone();
        self.remove(&largest);
        Some(largest)
    }
}

impl Readers {
    fn add(self: &Arc<Self>, account: u64, unread: UnreadAnswers) -> Arc<Queue> {
        let (readers, id) = (self.clone(), self.last_id.fetch_add(1, Relaxed));
        Arc::new_cyclic(|queue| {
            let queue = queue.clone();
            let reader = Arc::new(Reader {
                id,
                account,
                unread,
                queue,
            });
            Queue::new(move |queue| {
                let largest = readers.behind.lock().set(&reader, queue.rounded_backlog());
                if let Some(queue) = largest.and_then(|largest| largest.queue.upgrade()) {
                    queue.cut_off();
                }
            })
        })
    }
}

impl Account {
    /// A queue whose backlog counts for the org, until it is cut off.
    pub(crate) fn add_reader(&self) -> Arc<Queue> {
        self.shared.readers.add(self.number, self.unread.clone())
    }
}

#[cfg(test)]
mod tests {
    use buslane_bus::wire::MessageRef;
    use futures_util::FutureExt as _;

    use super::*;

    /// Lets each org's readers fall so many mebibytes behind, and returns those that were cut off.
    fn cut_off(orgs: &[Vec<usize>]) -> Vec<(usize, usize)> {
        let (readers, all) = (Arc::new(Readers::default()), Arc::default());
        let (mut added, payload) = (Vec::new(), vec![0; 64 << 20]);
        for (org, backlogs) in orgs.iter().enumerate() {
            let unread = UnreadAnswers::within(Arc::clone(&all));
            for backlog in backlogs {
                let queue = readers.add(org as u64, unread.clone());
                queue.push(1, &MessageRef::new("a", &payload[..backlog << 20]));
                // It stays counted, and takes no memory here.
                let is_freed = queue.take().now_or_never().unwrap().is_none();
                assert_eq!(is_freed, queue.wait_for_cut_off().now_or_never().is_some());
                added.push((org, *backlog, queue));
            }
        }
        let lost =
            (added.iter()).filter(|(.., queue)| queue.wait_for_cut_off().now_or_never().is_some());
        let lost = lost.map(|(org, backlog, _)| (*org, *backlog)).collect();
        added.iter().for_each(|(.., queue)| queue.cut_off());
        assert_eq!(all.load(Relaxed), 0);
        lost
    }

    #[test]
    fn an_org_over_its_limit_loses_its_own_largest_reader() {
        assert_eq!(cut_off(&[vec![64], vec![60, 62, 60, 60, 14]]), []);
        assert_eq!(cut_off(&[vec![64], vec![60, 62, 60, 60, 15]]), [(1, 62)]);
        assert_eq!(cut_off(&[vec![60, 60, 60, 60, 61]]), [(0, 61)]);
    }

    #[test]
    fn a_full_server_takes_a_reader_from_the_org_that_holds_the_most() {
        let orgs = [
            vec![60; 4],
            vec![50, 51, 50, 50, 50],
            vec![60; 4],
            vec![60; 4],
            vec![64],
        ];
        assert_eq!(cut_off(&orgs), [(1, 51)]);
    }
}
