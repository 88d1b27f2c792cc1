//! Refusals as JetStream errors and statuses.
//!
//! The broker's texts quote physical names, so none is passed on. Its code is kept, and its text only
//! chooses among the constants here.

use buslane_bus::wire::jetstream::{ApiError, ErrorCode as Code};
use buslane_bus::{Error, refusal};

use crate::{Quota, Refusal};

/// Causes that NATS names under one code. Some clients match these texts.
const CAUSES: &[&str] = &[
    "maximum messages per subject exceeded",
    "maximum messages exceeded",
    "maximum bytes exceeded",
    "rollup not permitted",
    "rollup value invalid",
    "stream purge not permitted",
    "message delete not permitted",
    "no message found",
    "stream store EOF",
    "stream description is too long, maximum allowed is 4096",
    "stream metadata exceeds maximum size of 131072 bytes",
    "max age can not be negative",
    "max age needs to be >= 100ms",
    "duplicates window can not be negative",
    "duplicates window can not be larger then max age",
    "duplicates window needs to be >= 100ms",
    "roll-ups require the purge permission",
    "discard new per subject requires discard new policy to be set",
    "discard new per subject requires max msgs per subject > 0",
    "subject delete marker TTL must not be negative",
    "subject delete marker TTL must be at least 1 second",
    "stream configuration for create can not be sealed",
    "stream has no mirror but does have mirror direct",
    "stream configuration update can not change storage type",
    "stream configuration update can not change retention policy to/from workqueue",
    "stream configuration update can not unseal a sealed stream",
    "stream configuration update can not cancel deny message deletes",
    "stream configuration update can not cancel deny purge",
    "message TTL status can not be disabled",
    "deliver policy can not be updated",
    "storage type can not be updated",
    "start sequence can not be updated",
    "start time can not be updated",
    "ack policy can not be updated",
    "replay policy can not be updated",
    "heart beats can not be updated",
    "flow control can not be updated",
    "max waiting can not be updated",
    "can not update pull consumer to push based",
    "can not update push consumer to pull based",
    "optional start sequence is not set",
    "optional start sequence is also set",
    "optional start time is not set",
    "optional start time is also set",
    "optional filter subject is not set",
];

/// The texts of the broker's statuses.
const STATUSES: &[&str] = &[
    "Bad Request",
    "Batch Completed",
    "Consumer Deleted",
    "Consumer is push based",
    "EOB",
    "Empty Request",
    "Exceeded MaxWaiting",
    "FlowControl Request",
    "Idle Heartbeat",
    "Leadership Change",
    "Malformed Request",
    "Message Not Found",
    "Message Size Exceeds MaxBytes",
    "No Messages",
    "No Results",
    "Request Timeout",
    "Requests Pending",
    "Server Shutdown",
    "Store Unavailable, Try Again",
    "Too Many Results",
];

/// Statuses that end in one of the consumer's own limits.
const STATUSES_WITH_LIMIT: &[&str] = &[
    "Exceeded MaxRequestBatch of ",
    "Exceeded MaxRequestExpires of ",
    "Exceeded MaxRequestMaxBytes of ",
];

/// The text of a status if it is a known one, and else none.
pub(super) fn status_text(text: &str) -> &str {
    let is_limit = |limit: &str| {
        limit
            .chars()
            .all(|it| it.is_ascii_digit() || ".hmsµn".contains(it))
    };
    let has_limit = |start: &&str| text.strip_prefix(start).is_some_and(is_limit);
    match STATUSES.contains(&text) || STATUSES_WITH_LIMIT.iter().any(has_limit) {
        true => text,
        false => "",
    }
}

pub(super) fn api_error(refused: Refusal) -> ApiError {
    let text = refused.to_string();
    match refused {
        Refusal::Bus(Error::Refused(error)) => reworded(error),
        Refusal::Bus(Error::TooLarge { .. }) => Code::MESSAGE_TOO_LARGE.into(),
        Refusal::Forbidden(_) | Refusal::Unauthenticated(_) => ApiError {
            code: 403,
            ..Code::BAD_REQUEST.because(text)
        },
        Refusal::Bus(Error::Name(_)) | Refusal::Invalid(_) | Refusal::ExpectationFailed(_) => {
            Code::BAD_REQUEST.because(text)
        }
        Refusal::OverQuota { quota, .. } => match quota {
            Quota::Streams | Quota::Buckets => Code::STREAM_LIMIT.because(text),
            Quota::Consumers => Code::CONSUMER_LIMIT.because(text),
            _ => Code::ACCOUNT_LIMIT.because(text),
        },
        _ => Code::CLUSTER_UNAVAILABLE.into(),
    }
}

/// For an error about one of the org's own streams.
pub(super) fn reworded(error: ApiError) -> ApiError {
    let standard = ApiError::from(error.err_code).description;
    let cause = CAUSES
        .iter()
        .find(|cause| error.description.contains(**cause));
    let is_unknown = standard == ApiError::from(Code(0)).description;
    let (code, err_code) = (error.code, error.err_code);
    let description = match (err_code, cause) {
        // It ends in the stream's last id, which the org has written.
        (Code::WRONG_LAST_MESSAGE_ID, _) => match error.description.split_once(": ") {
            Some((_, actual)) => format!("{standard}: {actual}").into(),
            None => standard,
        },
        (_, Some(cause)) => (*cause).into(),
        _ if err_code == Code::WRONG_LAST_SEQUENCE || is_unknown => refusal(&error.into()).detail,
        _ => standard,
    };
    ApiError {
        code,
        err_code,
        description,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_error_or_status_relays_the_brokers_text() {
        let text = "stream t-acme-ORDERS on pub.acme.x - rollup not permitted in t-acme-ORDERS";
        for text in [text, &text[..34]] {
            for code in (10000..10300).map(Code) {
                let error = api_error(Error::from(code.because(text)).into());
                assert!(
                    error.err_code == code && !error.description.contains("acme"),
                    "{error}"
                );
            }
            assert_eq!(status_text(text), "");
        }
        assert_eq!(status_text("Exceeded MaxRequestBatch of t-acme"), "");
        let limit = "Exceeded MaxRequestExpires of 1m0.5s";
        assert_eq!(status_text(limit), limit);
    }
}
