//! Work of several steps that runs to its end, even if its caller goes away.
//!
//! On the embedded node it runs in the caller's task, and gets one of its own only if the caller
//! drops it. On a cluster it always gets one: a caller that stopped polling would otherwise hold its
//! place on the connection that all orgs share.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::TryFutureExt as _;
use futures_util::future::Either;
use tokio::runtime::Handle;
use tokio_util::task::task_tracker::{TaskTracker, TaskTrackerToken};

use crate::Queue;
use crate::engine::stopped;
use crate::error::Result;

struct Detached<Work: Future + Send + 'static> {
    /// `None` once it has ended or panicked.
    work: Option<Pin<Box<Work>>>,
    has_begun: bool,
    /// Keeps [`Queue::finished`] waiting.
    token: TaskTrackerToken,
}

impl Queue {
    pub(crate) fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        match self.0.bus.is_embedded() {
            true => Either::Left(Detached::new(work, &self.0.tasks)),
            false => Either::Right(self.0.tasks.spawn(work).unwrap_or_else(|_| Err(stopped()))),
        }
    }
}

impl<Work: Future + Send + 'static> Detached<Work> {
    fn new(work: Work, tasks: &TaskTracker) -> Self {
        Self {
            work: Some(Box::pin(work)),
            has_begun: false,
            token: tasks.token(),
        }
    }
}

impl<Work: Future + Send + 'static> Future for Detached<Work> {
    type Output = Work::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut work = self.work.take().expect("polled after its end");
        self.has_begun = true;
        let outcome = work.as_mut().poll(context);
        self.work = outcome.is_pending().then_some(work);
        outcome
    }
}

impl<Work: Future + Send + 'static> Drop for Detached<Work> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| self.has_begun)
            && let Ok(runtime) = Handle::try_current()
        {
            (self.token.task_tracker()).spawn_on(async { drop(work.await) }, &runtime);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_that_has_begun_outlives_its_caller_and_is_waited_for() {
        for has_begun in [false, true] {
            let (tasks, (finish, finished)) = (TaskTracker::new(), oneshot::channel());
            let work = async move {
                tokio::task::yield_now().await;
                finish.send(())
            };
            let mut detached = Detached::new(work, &tasks);
            assert!(!has_begun || (&mut detached).now_or_never().is_none());
            drop(detached);
            tasks.close();
            tasks.wait().await;
            assert_eq!(
                finished.now_or_never().map(|sent| sent.is_ok()),
                Some(has_begun)
            );
        }
    }
}
