//! Exponential backoff, for everything that tries again.

use std::time::Duration;

/// Delays that double from a first one up to a longest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    jitter: f64,
    failures: u64,
}

impl Backoff {
    /// A backoff without jitter.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            jitter: 0.0,
            failures: 0,
        }
    }

    /// Lengthens each delay by a random part of itself, up to `fraction`, so that callers who
    /// failed together do not retry together. No retry comes early.
    #[must_use]
    pub const fn with_jitter(self, fraction: f64) -> Self {
        Self {
            jitter: fraction,
            ..self
        }
    }

    /// The delay after this many failures in a row.
    pub fn delay(&self, failures: u64) -> Duration {
        let doublings = failures.saturating_sub(1).min(31);
        let delay = self.first.saturating_mul(1 << doublings).min(self.longest);
        delay.saturating_add(delay.mul_f64(self.jitter * fastrand::f64()))
    }

    /// Counts one more failure, and returns the delay after it.
    pub fn next_delay(&mut self) -> Duration {
        self.failures += 1;
        self.delay(self.failures)
    }

    /// Counts one more failure, and sleeps for the delay after it.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Forgets the failures.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn delays_double_up_to_the_longest_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(SECOND, 5 * SECOND);
        let delays = [(); 5].map(|()| backoff.next_delay().as_secs());
        assert_eq!(delays, [1, 2, 4, 5, 5]);
        assert_eq!(backoff.delay(u64::MAX), 5 * SECOND);
        backoff.reset();
        assert_eq!(backoff.next_delay(), SECOND);
    }

    #[test]
    fn jitter_only_lengthens_a_delay() {
        let backoff = Backoff::new(10 * SECOND, 10 * SECOND).with_jitter(0.2);
        for _ in 0..100 {
            assert!((10 * SECOND..=12 * SECOND).contains(&backoff.delay(1)));
        }
    }
}
