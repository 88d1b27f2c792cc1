//! What a long-running command waits out.

use std::time::Duration;

use buslane_bus::Backoff;

use super::api::Api;
use super::failure::Unreachable;
use crate::output;

pub(super) const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(250), Duration::from_secs(5)).with_jitter(0.2);
/// With [`BACKOFF`], about eight seconds.
const RETRIES_AT_START: u32 = 5;

/// Retries calls through an outage. Until one has succeeded, a wrong address or token is the more
/// likely cause: silence and a refusal are errors at once, and a proxy's answer soon.
pub(super) struct Retry<'a> {
    api: &'a Api,
    has_succeeded: bool,
    failures: u32,
}

impl<'a> Retry<'a> {
    pub(super) fn new(api: &'a Api) -> Self {
        Self {
            api,
            has_succeeded: false,
            failures: 0,
        }
    }

    /// Returns `None`, after a delay, if the call should be made again.
    pub(super) async fn check<T>(
        &mut self,
        outcome: anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        let error = match outcome {
            Ok(answer) => {
                (self.has_succeeded, self.failures) = (true, 0);
                return Ok(Some(answer));
            }
            Err(error) => error,
        };
        let goes_on = match self.has_succeeded {
            true => !self.api.is_final(&error),
            false => {
                let is_answer = !error.is::<Unreachable>();
                is_answer
                    && super::failure::is_transient(&error)
                    && self.failures < RETRIES_AT_START
            }
        };
        if !goes_on {
            return Err(error);
        }
        output::note(format_args!("{error:#}; trying again"));
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(BACKOFF.delay(self.failures.into())).await;
        Ok(None)
    }
}
