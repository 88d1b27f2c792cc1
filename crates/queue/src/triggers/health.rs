//! What the calls so far say about a trigger: its status, and whether it should slow down.

use std::time::Duration;

use buslane_bus::Backoff;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::outcome::Outcome;
use super::settings::TriggerState;

/// After this many calls in a row that found the target away, the trigger pauses between
/// rounds. A message that the target merely fails on never slows the others.
const OUTAGE_CALLS: u64 = 100;
const MAX_OUTAGE_PAUSE: Duration = Duration::from_secs(2);
const MIN_BLOCKED_PAUSE: Duration = Duration::from_millis(100);
const MAX_BLOCKED_PAUSE: Duration = Duration::from_secs(10);
/// An error that repeats gets a new time only this often, since each change is a write.
const REPEAT_MS: u64 = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Status {
    pub(super) state: TriggerState,
    pub(super) last_error: Option<(String, u64)>,
}

impl Status {
    /// Returns whether anything changed.
    pub(super) fn note(&mut self, outcome: &Outcome, now: u64) -> bool {
        let (state, error) = match outcome {
            Outcome::Started => (TriggerState::Active, None),
            Outcome::Retry { error, .. } | Outcome::Refused { error, .. } => {
                (TriggerState::Failing, Some(error))
            }
            Outcome::Blocked(error) => (TriggerState::Blocked, Some(error)),
        };
        let is_new = |error: &&String| {
            let last = self.last_error.as_ref();
            last.is_none_or(|(text, at)| text != *error || at.abs_diff(now) >= REPEAT_MS)
        };
        let new_error = error.filter(is_new);
        if let Some(error) = new_error {
            self.last_error = Some((error.clone(), now));
        }
        std::mem::replace(&mut self.state, state) != state || new_error.is_some()
    }
}

#[derive(Default)]
pub(super) struct Throttle {
    outages: u64,
    blocked_rounds: u64,
    paused_until: Option<Instant>,
}

impl Throttle {
    pub(super) fn note(&mut self, outcome: &Outcome, first_backoff: Duration, now: Instant) {
        match outcome {
            Outcome::Retry {
                is_outage: true, ..
            } => {
                self.outages += 1;
                if self.outages >= OUTAGE_CALLS && self.pause(now).is_none() {
                    self.paused_until = Some(now + first_backoff.min(MAX_OUTAGE_PAUSE));
                }
            }
            Outcome::Blocked(_) if self.pause(now).is_some() => {}
            Outcome::Blocked(_) => {
                self.blocked_rounds += 1;
                let first = first_backoff.max(MIN_BLOCKED_PAUSE);
                let pause = Backoff::new(first, MAX_BLOCKED_PAUSE).delay(self.blocked_rounds);
                self.paused_until = Some(now + pause);
            }
            _ => *self = Self::default(),
        }
    }

    /// How long the trigger should take no message.
    pub(super) fn pause(&self, now: Instant) -> Option<Duration> {
        let until = self.paused_until.filter(|until| *until > now)?;
        Some(until - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn only_an_outage_slows_a_trigger_and_one_success_ends_that() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        for _ in 0..1000 {
            throttle.note(&Outcome::retry(500, &hyper::HeaderMap::new()), SECOND, now);
        }
        for _ in 0..OUTAGE_CALLS {
            assert_eq!(throttle.pause(now), None);
            throttle.note(&Outcome::outage(String::new()), SECOND, now);
        }
        assert_eq!(throttle.pause(now), Some(SECOND));
        throttle.note(&Outcome::Started, SECOND, now);
        assert_eq!(throttle.pause(now), None);
    }

    #[test]
    fn a_blocked_trigger_pauses_longer_each_round_up_to_a_ceiling() {
        let (mut throttle, mut now) = (Throttle::default(), Instant::now());
        for expected in [1, 2, 4, 8, 10, 10] {
            for _ in 0..8 {
                throttle.note(&Outcome::Blocked(String::new()), SECOND, now);
            }
            assert_eq!(throttle.pause(now), Some(expected * SECOND));
            now += expected * SECOND;
        }
    }

    #[test]
    fn a_repeated_error_is_rarely_written_and_outlives_a_success() {
        let (mut status, down) = (Status::default(), Outcome::outage("down".to_owned()));
        assert!(!status.note(&Outcome::Started, 0));
        assert!(status.note(&down, 1) && !status.note(&down, 2));
        assert!(status.note(&down, 1 + REPEAT_MS));
        assert!(status.note(&Outcome::Started, 2 + REPEAT_MS));
        assert_eq!(status.state, TriggerState::Active);
        assert_eq!(status.last_error, Some(("down".to_owned(), 1 + REPEAT_MS)));
    }
}
