//! What is to become of a message after a call, and how long it waits for the next.

use std::time::{Duration, SystemTime};

use buslane_bus::Backoff;
use hyper::header::{HeaderMap, RETRY_AFTER};

use super::client::Failure;
use super::guard::FORBIDDEN;

const MAX_BACKOFF: Duration = Duration::from_secs(60 * 60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// The texts become a trigger's `lastError`, so none holds anything of an answer but its status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The run exists.
    Started,
    /// A failed delivery.
    Retry {
        error: String,
        not_before: Duration,
        /// Whether the fault seems to be the target's, whatever the message.
        is_outage: bool,
    },
    /// No retry can succeed, so the message is dead-lettered.
    Refused { error: String, reason: String },
    /// The trigger is at fault. The message is kept, and the delivery does not count.
    Blocked(String),
}

impl Outcome {
    pub(super) fn outage(error: String) -> Self {
        Self::Retry {
            error,
            not_before: Duration::ZERO,
            is_outage: true,
        }
    }

    pub(super) fn retry(status: u16, headers: &HeaderMap) -> Self {
        let hint = match status {
            300..400 => "; redirects are not followed",
            _ => "",
        };
        Self::Retry {
            error: format!("the target answered {status}{hint}"),
            not_before: retry_after(headers, SystemTime::now()).unwrap_or_default(),
            is_outage: matches!(status, 429 | 502..=504),
        }
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Forbidden => Self::Blocked(FORBIDDEN.to_owned()),
            Failure::Failed(error) => Self::outage(error),
        }
    }
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        Duration::from_secs(text.parse().unwrap_or(u64::MAX))
    } else {
        let time = httpdate::parse_http_date(text).ok()?;
        time.duration_since(now).ok()?
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

/// The wait after `failures` failures in a row. `jitter` is from 0 to 1.
pub(super) fn backoff(first: Duration, failures: u64, jitter: f64) -> Duration {
    let wait = Backoff::new(first, MAX_BACKOFF).delay(failures);
    // Upwards, so that no retry is early; at the ceiling there is room only below.
    (wait.mul_f64(1.0 + jitter / 5.0)).min(MAX_BACKOFF.mul_f64(1.0 - jitter / 50.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn backoff_doubles_to_an_hour_and_thirty_deliveries_take_about_eighteen_hours() {
        let waits = [1, 2, 3, 13, u64::MAX].map(|failures| backoff(SECOND, failures, 0.0));
        assert_eq!(waits.map(|wait| wait.as_secs()), [1, 2, 4, 3600, 3600]);
        assert_eq!(backoff(SECOND, 1, 1.0), Duration::from_millis(1200));
        for jitter in [0.0, 0.5, 1.0] {
            let total: Duration = (1..30).map(|count| backoff(SECOND, count, jitter)).sum();
            assert_eq!(total.as_secs() / 3600, 18);
            assert!(backoff(MAX_BACKOFF, 1, jitter) <= MAX_BACKOFF);
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_a_day() {
        let read = |text: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().expect("a value"))]);
            retry_after(&headers, SystemTime::UNIX_EPOCH + 60 * SECOND).map(|wait| wait.as_secs())
        };
        assert_eq!(read("7"), Some(7));
        assert_eq!(read("Thu, 01 Jan 1970 00:01:30 GMT"), Some(30));
        assert_eq!(read("99999999999999999999999"), Some(86_400));
        for ignored in ["", "-1", "soon", "Thu, 01 Jan 1970 00:00:30 GMT"] {
            assert_eq!(read(ignored), None, "{ignored}");
        }
    }
}
