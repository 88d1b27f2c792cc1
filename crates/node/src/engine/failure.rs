//! What the engine does when the store fails.
//!
//! | Failure | Consequence |
//! |---|---|
//! | A read or an open, for a request | That request is refused, and can be sent again |
//! | A read or an open, for a delivery, an expiry or a limit | An alarm tries it again |
//! | A write or a sync of the log | Memory may be ahead of the disk, so nothing more is served |

use buslane_store::Error;
use buslane_wire::jetstream::{ACK_PREFIX, ApiError, ErrorCode};

use super::context::{Context, Failure, SECOND};
use super::output::Requester;
use super::{Engine, api};

/// Ends a pull or a direct get that the store cannot serve at the moment.
pub(super) const TRY_AGAIN: &str = "503 Store Unavailable, Try Again";

impl Context {
    /// Logs at most one failure a second, since clients can repeat them at will.
    #[cold]
    pub(super) fn log_store_error(&mut self, error: &Error) {
        if self.now >= self.log_quiet_until {
            self.log_quiet_until = self.now + SECOND;
            tracing::error!(%error, "an operation on the store failed; others go on");
        }
    }

    /// What the client is told. Only the log names the file.
    pub(super) fn refusal_for(&mut self, failure: Failure) -> ApiError {
        let error = match failure {
            Failure::Refused(refusal) => return refusal,
            Failure::Store(error) => error,
        };
        self.log_store_error(&error);
        let try_again =
            |cause: String| ErrorCode::CLUSTER_UNAVAILABLE.because(cause + "; try again");
        match error {
            Error::Io { action, cause, .. } => {
                try_again(format!("the store cannot {action} a file: {cause}"))
            }
            Error::NoSpace => try_again(error.to_string()),
            _ => ErrorCode::STREAM_GENERAL
                .because("the store is damaged; the server's log says where"),
        }
    }

    /// A client on a socket takes any reply to an ack for a confirmation, so it gets none.
    pub(super) fn refuse_ack(&mut self, requester: &mut Requester<'_>, refusal: ApiError) {
        if let caller @ (Requester::Caller(_) | Requester::List) = requester.take() {
            self.output.refusal(caller, "", refusal);
        }
    }
}

impl Engine {
    /// Answers an ack, a pull or a direct get for which the store could not be read.
    #[cold]
    pub(super) fn refuse_unread(
        &mut self,
        subject: &str,
        error: Error,
        requester: &mut Requester<'_>,
    ) {
        let refusal = self.context.refusal_for(error.into());
        match subject.starts_with(ACK_PREFIX) {
            true => self.context.refuse_ack(requester, refusal),
            false => self.context.output.status(requester, TRY_AGAIN, &[]),
        }
        self.context.drop_unsettled_work();
    }

    /// Answers for a store that has failed, except where only a status would be understood.
    pub(super) fn refuse(
        &mut self,
        subject: &str,
        is_service: bool,
        requester: &mut Requester<'_>,
    ) {
        let output = &mut self.context.output;
        if !is_service {
            let stream = self.context.router.capturing(subject);
            let name = stream.as_ref().map_or("", |stream| &stream.name);
            output.refusal(requester.take(), name, store_failed());
        } else if api::answers_in_json(subject) {
            let error = ErrorCode::CLUSTER_UNAVAILABLE.because(store_failed().description);
            let body = serde_json::json!({ "error": error }).to_string();
            output.answer(requester, &[], body.as_bytes());
        } else {
            return;
        }
        *requester = Requester::Nobody;
    }

    /// A write or a sync of the log has failed.
    pub(super) fn fail(&mut self, error: &Error) {
        tracing::error!(%error, "the store has failed; streams are unavailable until a restart");
        // Before any output is released, so that no connection can answer a `PING` by itself.
        self.failure = Some(
            self.shared_failure
                .get_or_init(|| error.to_string())
                .clone(),
        );
        self.context.advisories.clear();
        self.context.output.retract(&store_failed());
        self.shut_down_consumers();
    }
}

fn store_failed() -> ApiError {
    ErrorCode::STORE_FAILED.because("the store has failed and takes no more requests")
}
