//! Received batches: their bound in bytes, and the receipts that confirm them.

use buslane_queue::MAX_BATCH;
use buslane_queue::connector::{Failure, RECEIVE_WAIT};
use futures_util::{FutureExt as _, Stream, StreamExt as _};
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use crate::messages::MEBIBYTE;

/// A batch ends with the message that takes it to this size.
pub(crate) const MAX_BATCH_BYTES: usize = 8 * MEBIBYTE;
/// A batch that is asked for by count is at most this many times the last one.
const GROWTH: usize = 8;

/// Waits for the first message that a broker pushes, and adds those that are there already.
pub(crate) async fn next_batch<T>(
    deliveries: impl Stream<Item = Result<T, Failure>> + Unpin,
    size: impl Fn(&T) -> usize,
) -> Result<Vec<T>, Failure> {
    let ended = || Failure::unreachable("the broker ended the subscription");
    let (mut deliveries, mut batch, mut bytes) = (deliveries, Vec::new(), 0);
    let mut next = timeout(RECEIVE_WAIT, deliveries.next()).await.ok();
    while let Some(delivery) = next {
        let delivery = delivery.ok_or_else(ended)??;
        bytes += size(&delivery);
        batch.push(delivery);
        if batch.len() == MAX_BATCH || bytes >= MAX_BATCH_BYTES {
            break;
        }
        next = unconstrained(deliveries.next()).now_or_never();
    }
    Ok(batch)
}

/// How many messages to ask for after a batch of these sizes, on a broker that takes no limit in
/// bytes. It is a guess, so the caller must also bound the answer.
pub(crate) fn next_count(sizes: impl ExactSizeIterator<Item = usize>) -> usize {
    let by_count = GROWTH * sizes.len();
    let by_size = MAX_BATCH_BYTES / sizes.max().unwrap_or(0).max(1);
    by_count.min(by_size).clamp(1, MAX_BATCH)
}

/// What confirms each message of the last batch.
pub(crate) struct Receipts<T> {
    /// A message that was skipped has none.
    batch: Vec<Option<T>>,
    skipped: usize,
    max_skipped: usize,
}

impl<T> Receipts<T> {
    /// For a broker on which a skipped message holds up no other.
    pub(crate) fn new() -> Self {
        Self::skipping_up_to(usize::MAX)
    }

    /// For a broker that counts a skipped message among those in flight. Were they all skipped
    /// ones, the binding would stop without a sign.
    pub(crate) fn skipping_up_to(max_skipped: usize) -> Self {
        Self {
            batch: Vec::new(),
            skipped: 0,
            max_skipped,
        }
    }

    pub(crate) fn replace(&mut self, receipts: impl IntoIterator<Item = T>) {
        self.batch.clear();
        self.batch.extend(receipts.into_iter().map(Some));
    }

    pub(crate) fn skip(&mut self, index: usize) -> bool {
        self.skipped += 1;
        self.skipped <= self.max_skipped
            && self.batch.get_mut(index).and_then(Option::take).is_some()
    }

    pub(crate) fn has_skipped(&self) -> bool {
        self.skipped > 0
    }

    /// The receipts of the first `count` messages, less those that were skipped.
    pub(crate) fn take(&mut self, count: usize) -> Vec<T> {
        self.batch.drain(..).take(count).flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_grows_by_steps_and_follows_the_largest_message() {
        let after = |count, size| next_count(vec![size; count].into_iter());
        assert_eq!([1, 8, 512].map(|count| after(count, 100)), [8, 64, 1000]);
        assert_eq!(after(1000, 256 * 1024), 32);
        assert_eq!(
            [after(1, 20 * MEBIBYTE), after(0, 0), after(1, 0)],
            [1, 1, 8]
        );
    }

    #[test]
    fn a_skipped_message_is_not_confirmed() {
        let mut receipts = Receipts::new();
        receipts.replace("abcd".chars());
        assert!(receipts.skip(1));
        assert_eq!(receipts.take(3), ['a', 'c']);
    }
}
