//! What has been confirmed about each job of a queue, and so which jobs it must still deliver.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::Progress;

#[derive(Default)]
struct Job {
    is_published: bool,
    /// Acks that were sent and not refused. After one of these the job may be gone.
    possible_acks: u32,
    acked_at: Option<Instant>,
}

/// Jobs are identified by their index.
#[derive(Clone, Default)]
pub(super) struct Jobs {
    all: Arc<Mutex<Vec<Job>>>,
    pub(super) acks: Progress,
}

impl Jobs {
    fn with<T>(&self, number: usize, change: impl FnOnce(&mut Job) -> T) -> T {
        let mut all = self.all.lock().unwrap();
        change(all.get_mut(number).expect("a job that was published"))
    }

    pub(super) fn add(&self) -> usize {
        let mut all = self.all.lock().unwrap();
        all.push(Job::default());
        all.len() - 1
    }

    pub(super) fn published(&self, number: usize) {
        self.with(number, |job| job.is_published = true);
    }

    /// A delivery may race with an ack, but a pull made after the ack was confirmed must not get it.
    pub(super) fn delivered(&self, number: usize, asked_at: Instant) {
        let acked_at = self.with(number, |job| job.acked_at);
        let is_back = acked_at.is_some_and(|acked_at| acked_at < asked_at);
        assert!(!is_back, "job {number} came back after its ack");
    }

    /// `ack` gives whether the server took it, or `None` if that is unknown.
    pub(super) async fn settle(
        &self,
        number: usize,
        ack: impl Future<Output = Option<bool>>,
    ) -> Option<bool> {
        self.with(number, |job| job.possible_acks += 1);
        let is_taken = ack.await?;
        self.with(number, |job| {
            if is_taken {
                job.acked_at.get_or_insert_with(Instant::now);
                self.acks.add();
            } else {
                job.possible_acks -= 1;
            }
        });
        Some(is_taken)
    }

    /// Call it once the queue says that it is empty.
    pub(super) fn assert_none_lost(&self) {
        let all = self.all.lock().unwrap();
        let is_lost = |number: &usize| all[*number].is_published && all[*number].possible_acks == 0;
        let lost: Vec<_> = (0..all.len()).filter(is_lost).collect();
        assert!(lost.is_empty(), "these jobs were lost: {lost:?}");
    }
}
