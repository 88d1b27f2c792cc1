//! What waits for NATS clients, as part of the unread answers.
//!
//! A message cannot be refused like a read, since its publisher is somebody else. So beyond a limit
//! the org that has the most waiting loses the reader that has the most.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Account;
use super::unread::{ORG_BYTES, UnreadAnswers};

#[derive(Default)]
pub(super) struct Readers {
    last_id: AtomicU64,
    behind: Mutex<Behind>,
}

/// The readers that have something waiting.
#[derive(Default)]
struct Behind {
    readers: HashMap<u64, Reader>,
    bytes: usize,
}

#[derive(Clone)]
struct Reader {
    account: u64,
    unread: UnreadAnswers,
    cut_off: CancellationToken,
    bytes: usize,
}

impl Behind {
    fn remove(&mut self, id: u64) -> Option<Reader> {
        let reader = self.readers.remove(&id)?;
        self.bytes -= reader.bytes;
        reader.unread.subtract(reader.bytes);
        Some(reader)
    }

    fn set(&mut self, id: u64, reader: &Reader, bytes: usize) {
        let has_grown = bytes > self.remove(id).map_or(0, |before| before.bytes);
        if bytes == 0 || reader.cut_off.is_cancelled() {
            return;
        }
        self.bytes += bytes;
        reader.unread.add(bytes);
        self.readers.insert(
            id,
            Reader {
                bytes,
                ..reader.clone()
            },
        );
        if has_grown && reader.unread.own() > ORG_BYTES {
            self.cut_off_largest(|other| other.account == reader.account);
        // Where HTTP answers take nearly all, cutting readers off would hit orgs that hold little.
        } else if has_grown && reader.unread.is_server_full() && self.bytes > ORG_BYTES {
            self.cut_off_largest(|_| true);
        }
    }

    fn cut_off_largest(&mut self, counts: impl Fn(&Reader) -> bool) {
        let readers = self.readers.iter().filter(|(_, reader)| counts(reader));
        let largest = readers.max_by_key(|(_, reader)| (reader.unread.own(), reader.bytes));
        if let Some(reader) = largest.map(|(id, _)| *id).and_then(|id| self.remove(id)) {
            reader.cut_off.cancel();
        }
    }
}

impl Readers {
    fn add(
        self: &Arc<Self>,
        account: u64,
        unread: UnreadAnswers,
        cut_off: CancellationToken,
    ) -> impl Fn(usize) + use<> {
        let (readers, id) = (self.clone(), self.last_id.fetch_add(1, Relaxed));
        let reader = Reader {
            account,
            unread,
            cut_off,
            bytes: 0,
        };
        move |bytes| readers.behind.lock().set(id, &reader, bytes)
    }
}

impl Account {
    /// Adds a reader. The result must be told its backlog, and at last zero.
    pub(crate) fn add_reader(&self, cut_off: CancellationToken) -> impl Fn(usize) + use<> {
        (self.shared.readers).add(self.number, self.unread.clone(), cut_off)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Lets each org's readers fall so many mebibytes behind, and returns those that were cut off.
    fn cut_off(orgs: &[Vec<usize>]) -> Vec<(usize, usize)> {
        let (readers, all) = (Arc::new(Readers::default()), Arc::default());
        let mut added = Vec::new();
        for (org, backlogs) in orgs.iter().enumerate() {
            let unread = UnreadAnswers::within(Arc::clone(&all));
            for backlog in backlogs {
                let token = CancellationToken::new();
                let report = readers.add(org as u64, unread.clone(), token.clone());
                report(backlog * MIB);
                added.push((org, *backlog, token, report));
            }
        }
        added.iter().for_each(|(.., report)| report(0));
        assert_eq!(all.load(Relaxed), 0);
        let lost = added.iter().filter(|(_, _, token, _)| token.is_cancelled());
        lost.map(|(org, backlog, ..)| (*org, *backlog)).collect()
    }

    #[test]
    fn an_org_over_its_limit_loses_its_own_largest_reader() {
        assert_eq!(cut_off(&[vec![64], vec![60, 62, 60, 60, 14]]), []);
        assert_eq!(cut_off(&[vec![64], vec![60, 62, 60, 60, 15]]), [(1, 62)]);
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
