//! Trying a call again while others change its topic, or a cluster elects a leader.

use std::time::Duration;

use buslane_bus::Backoff;
use tokio::time::Instant;

use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The retries of one call.
pub(crate) struct Retries {
    deadline: Option<Instant>,
    backoff: Backoff,
}

impl Retries {
    pub(crate) fn new() -> Self {
        Self {
            deadline: None,
            backoff: Backoff::new(Duration::from_millis(2), Duration::from_millis(200)),
        }
    }

    /// Waits until the next attempt is due, or gives `error` back once the time is up. The first
    /// retry is immediate.
    pub(crate) async fn wait_or(&mut self, error: Error) -> Result<()> {
        match self.deadline {
            None => self.deadline = Some(Instant::now() + TIMEOUT),
            Some(deadline) if Instant::now() > deadline => return Err(error),
            Some(_) => self.backoff.wait().await,
        }
        Ok(())
    }
}
