//! How a command fails: what it says, what it suggests, and its exit status.

use std::fmt;
use std::io;
use std::process::ExitCode;

use serde::Deserialize;

use crate::output;

const FAILED: u8 = 1;
const USAGE_ERROR: u8 = 2;
const NOT_FOUND: u8 = 3;
const NOT_ALLOWED: u8 = 4;
const TRY_AGAIN: u8 = 5;

/// The command line itself is wrong, and nothing was sent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct UsageError(pub(super) String);

/// No whole answer came, so a write may or may not have taken effect.
#[derive(Debug, thiserror::Error)]
#[error("no answer from {url}: {cause}")]
pub(super) struct Unreachable {
    pub(super) url: String,
    pub(super) cause: String,
    pub(super) may_have_arrived: bool,
}

/// Something else answered: a proxy, or another program at a wrong address. Its status says nothing
/// about topics, tokens or whether a write took effect.
#[derive(Debug, thiserror::Error)]
#[error("the answer from {url} is not a buslane API's (status {status})")]
pub(super) struct ForeignAnswer {
    pub(super) url: String,
    pub(super) status: u16,
}

/// The server's answer to a request, or to one entry of a batch, that it did not carry out.
#[derive(Debug, Deserialize, thiserror::Error)]
pub(super) struct Refusal {
    pub(super) status: u16,
    pub(super) code: String,
    pub(super) detail: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({} {})", self.detail, self.status, self.code)
    }
}

impl Refusal {
    fn hint(&self) -> Option<&'static str> {
        Some(match (self.status, self.code.as_str()) {
            (401, _) => {
                "`buslane token --org ORG` on the server prints a new token. With --org, \
                 --data-dir must be that server's"
            }
            (_, "queue_topic_not_found") => "`buslane topic list` shows the topics",
            (_, "queue_topic_full") => {
                "let the group catch up, or raise the limit with `buslane topic set --max-bytes`"
            }
            (_, "quota_exceeded") => "`buslane usage` shows the org's quotas",
            (_, "revision_mismatch") => "`buslane kv get BUCKET KEY --json` shows the revision",
            (404, _) if self.detail == "bucket not found" => "`buslane kv create BUCKET` makes one",
            _ => return None,
        })
    }
}

/// The HTTP status, if the error is a refusal.
pub(super) fn status(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref().map(|refusal: &Refusal| refusal.status)
}

/// Turns a 404 into `None`.
pub(super) fn if_found<T>(outcome: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(error) if status(&error) == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Whether the same call may succeed later.
pub(super) fn is_transient(error: &anyhow::Error) -> bool {
    error.is::<Unreachable>()
        || error.is::<ForeignAnswer>()
        || matches!(status(error), Some(408 | 429 | 500..))
}

/// Whether a write that failed like this may still have been stored.
pub(super) fn may_be_stored(error: &anyhow::Error) -> bool {
    let has_arrived = |error: &Unreachable| error.may_have_arrived;
    error.downcast_ref().is_some_and(has_arrived)
        || error.is::<ForeignAnswer>()
        || matches!(status(error), Some(500..))
}

pub(super) fn report(error: &anyhow::Error) -> ExitCode {
    // As after `| head`: the reader has what it wanted.
    if (error.downcast_ref()).is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::note(format_args!("error: {error:#}"));
    let hint = match error.is::<Unreachable>() {
        true => Some("is `buslane serve` running there? --url or BUSLANE_URL names another server"),
        false if error.is::<ForeignAnswer>() => {
            Some("is that the right --url or BUSLANE_URL, and does its proxy reach the server?")
        }
        false => error.downcast_ref().and_then(Refusal::hint),
    };
    if let Some(hint) = hint {
        output::note(format_args!("hint: {hint}"));
    }
    ExitCode::from(match status(error) {
        Some(404) => NOT_FOUND,
        Some(401 | 403) => NOT_ALLOWED,
        _ if is_transient(error) => TRY_AGAIN,
        _ if error.is::<UsageError>() => USAGE_ERROR,
        _ => FAILED,
    })
}
