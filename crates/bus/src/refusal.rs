//! From a bus error to the caller's answer.
//!
//! The broker's texts quote physical names, so none is relayed: a refusal is chosen by its code
//! and worded from constants. The caller's mistake is never a 5xx, whatever JetStream calls it.

use std::borrow::Cow;

use buslane_wire::jetstream::{ApiError, ErrorCode};

use crate::Error;

/// No set of servers in the cluster can hold a stream. Only clusters send it.
const NO_PLACEMENT: ErrorCode = ErrorCode(10005);
/// These three come only from limits that the operator of a NATS server has set.
const MAX_BYTES_REQUIRED: ErrorCode = ErrorCode(10113);
pub(crate) const MAX_ACK_PENDING_LIMIT: ErrorCode = ErrorCode(10121);
const MAX_BYTES_LIMIT: ErrorCode = ErrorCode(10122);

/// An answer that is safe to show to a tenant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
#[non_exhaustive]
pub struct Refusal {
    /// The HTTP status.
    pub status: u16,
    /// A stable word for programs.
    pub code: &'static str,
    /// The cause, for people.
    pub detail: Cow<'static, str>,
}

impl Refusal {
    fn new(status: u16, detail: impl Into<Cow<'static, str>>) -> Self {
        let code = match status {
            400 => "bad_request",
            404 => "not_found",
            408 => "timeout",
            409 => "conflict",
            413 => "too_large",
            429 => "too_many_requests",
            _ => "unavailable",
        };
        let detail = detail.into();
        Self {
            status,
            code,
            detail,
        }
    }

    fn coded(self, code: &'static str) -> Self {
        Self { code, ..self }
    }
}

/// Translates a failure into the status it is. It never becomes a success.
pub fn refusal(error: &Error) -> Refusal {
    match error {
        Error::Name(rule) => Refusal::new(400, rule.to_string()),
        Error::TooLarge { .. } => Refusal::new(413, error.to_string()),
        Error::NoResponders => Refusal::new(404, error.to_string()),
        Error::TimedOut => Refusal::new(408, error.to_string()),
        Error::TooManyPulls => Refusal::new(429, error.to_string()),
        Error::Refused(refused) => translate(refused),
        Error::Unreadable => Refusal::new(503, error.to_string()),
        Error::Unavailable(_) => Refusal::new(503, "the bus is unavailable"),
    }
}

/// Whether a stream's duplicate window is above what the server allows any stream.
pub(crate) fn is_duplicate_window_limit(error: &ApiError) -> bool {
    let mentions = |words| error.description.contains(words);
    error.err_code == ErrorCode::STREAM_CONFIG && mentions("duplicates") && mentions("server limit")
}

fn translate(error: &ApiError) -> Refusal {
    use ErrorCode as Code;
    let standard = ApiError::from(error.err_code);
    let mentions = |words| error.description.contains(words);
    let unmet = |detail: String| Refusal::new(400, detail).coded("expectation_failed");
    match error.err_code {
        Code::STREAM_NOT_FOUND => Refusal::new(404, "stream not found"),
        Code::CONSUMER_NOT_FOUND | Code::CONSUMER_DOES_NOT_EXIST => {
            Refusal::new(404, "consumer not found")
        }
        Code::MESSAGE_NOT_FOUND | Code::SEQUENCE_NOT_FOUND => {
            Refusal::new(404, "message not found")
        }
        Code::STREAM_NAME_IN_USE => {
            Refusal::new(409, "a stream of this name exists with another config")
        }
        Code::CONSUMER_EXISTS | Code::CONSUMER_NAME_IN_USE | Code::CONSUMER_STILL_ACTIVE => {
            Refusal::new(409, "a consumer of this name exists with another config")
        }

        Code::WRONG_STREAM => unmet("the subject belongs to another stream than expected".into()),
        Code::WRONG_LAST_MESSAGE_ID => unmet("wrong last message id".into()),
        Code::WRONG_LAST_SEQUENCE | Code::WRONG_LAST_SEQUENCE_IN_CLUSTER => {
            let last_word = error.description.rsplit(' ').next();
            unmet(match last_word.and_then(|word| word.parse::<u64>().ok()) {
                Some(actual) => format!("wrong last sequence: {actual}"),
                None => "wrong last sequence".into(),
            })
        }
        Code::MESSAGE_TOO_LARGE => Refusal::new(400, "the message is above its stream's limit"),
        Code::STORE_FAILED if mentions(" large") => {
            Refusal::new(400, "the message is above its stream's limit")
        }
        Code::STREAM_CONFIG if is_duplicate_window_limit(error) => Refusal::new(
            400,
            "the deduplication window is above the bus's duplicate_window limit",
        ),
        MAX_BYTES_REQUIRED => Refusal::new(400, "the bus sets max_bytes_required"),
        MAX_BYTES_LIMIT => Refusal::new(400, "max_bytes is above the bus's limit for one stream"),
        MAX_ACK_PENDING_LIMIT => Refusal::new(400, "max_ack_pending is above the bus's limit"),
        Code::STREAM_CONFIG | Code::STREAM_UPDATE => {
            Refusal::new(400, "the bus refuses this stream config")
        }
        Code::CONSUMER_CREATE => Refusal::new(400, "the bus refuses this consumer config"),
        Code::MESSAGE_DELETE | Code::PURGE_FAILED if mentions("not permitted") => {
            Refusal::new(400, "the stream does not permit removing messages")
        }
        Code::BAD_REQUEST if mentions("push based") => {
            Refusal::new(400, "a push consumer takes no pulls")
        }
        Code::REPLICAS_UNSUPPORTED => Refusal::new(400, standard.description),

        Code::ACCOUNT_LIMIT
        | Code::STREAM_LIMIT
        | Code::OUT_OF_MEMORY
        | Code::OUT_OF_STORAGE
        | Code::INSUFFICIENT_RESOURCES
        | Code::STORE_FAILED
        | NO_PLACEMENT => Refusal::new(503, "the bus has no room left").coded("no_room"),
        Code::CONSUMER_LIMIT => Refusal::new(429, "the stream has all the consumers it may"),

        _ if standard.code == 400 => Refusal::new(400, standard.description),
        Code(number) if error.code == 400 => Refusal::new(
            400,
            format!("the bus refuses this (JetStream error {number})"),
        ),
        Code(number) => Refusal::new(
            503,
            format!("the bus cannot do this now (JetStream error {number})"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(code: ErrorCode, text: &'static str) -> Refusal {
        refusal(&code.because(text).into())
    }

    #[test]
    fn no_code_relays_the_brokers_text() {
        for number in 10000..10300 {
            let answer = refused(
                ErrorCode(number),
                "t-acme-ORDERS on pub.acme.x is too large",
            );
            assert!(!answer.detail.contains("acme"), "{number}: {answer}");
            assert!((400..=503).contains(&answer.status) && answer.status != 500);
        }
        let away = refusal(&Error::unavailable("no leader for t-acme-ORDERS"));
        assert_eq!(
            (away.status, &*away.detail),
            (503, "the bus is unavailable")
        );
    }

    #[test]
    fn a_bad_config_is_the_callers_mistake_though_jetstream_says_500() {
        assert_eq!(refused(ErrorCode::STREAM_CONFIG, "").status, 400);
        assert_eq!(refused(ErrorCode::CONSUMER_CREATE, "").status, 400);
        assert_eq!(refused(ErrorCode::OUT_OF_STORAGE, "").status, 503);
    }

    #[test]
    fn a_failed_compare_and_set_names_the_actual_sequence() {
        let answer = refused(ErrorCode::WRONG_LAST_SEQUENCE, "wrong last sequence: 7");
        assert_eq!(answer.detail, "wrong last sequence: 7");
        assert_eq!((answer.status, answer.code), (400, "expectation_failed"));
    }
}
