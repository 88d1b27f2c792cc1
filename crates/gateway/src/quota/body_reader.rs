//! Reading a request's body within the memory budget, and within a time.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt as _};
use tokio::time::{Instant, timeout_at};

use super::BodyPermit;
use crate::Refusal;

/// Most clients read no answer until they have sent everything, so an oversized body is read and
/// discarded up to this size. Beyond it the caller may see only a closed connection.
const MAX_DISCARDED: usize = 64 * 1024 * 1024;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For a whole body, so that a trickle cannot keep its permit for ever.
const LONGEST_UPLOAD: Duration = Duration::from_secs(300);

/// Why a body was not read.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    /// It is above the endpoint's limit, which is this many bytes.
    #[error("the request body is above {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// It came too slowly.
    #[error("the request body stalled, or took over five minutes")]
    Stalled,
    /// The connection failed.
    #[error("the request body was cut short")]
    CutShort,
    /// The budget had no room for it in time.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// Reads up to `limit` bytes. A body that may be above [`BodyPermit::SMALL_BODY`] needs a permit.
pub async fn read_body<E>(
    chunks: impl Stream<Item = Result<Bytes, E>>,
    declared: Option<u64>,
    limit: usize,
    permit: Option<&BodyPermit>,
) -> Result<Bytes, BodyError> {
    if declared > Some(MAX_DISCARDED as u64) {
        return Err(BodyError::TooLarge(limit));
    }
    let (mut chunks, declared) = (pin!(chunks), declared.map(|length| length as usize));
    let (mut is_reserved, mut deadline) = (false, None);
    // The usual body is one chunk, which is never copied.
    let (mut first, mut whole, mut size) = (Bytes::new(), Vec::new(), 0);
    while size <= MAX_DISCARDED && Some(size) != declared {
        // A body of unknown length may yet be the largest. An oversized one is only discarded.
        if let Some(permit) = permit
            && !is_reserved
            && (BodyPermit::SMALL_BODY + 1..=limit).contains(&declared.unwrap_or(size))
        {
            Box::pin(permit.reserve(declared.unwrap_or(limit))).await?;
            is_reserved = true;
        }
        let now = Instant::now();
        let deadline = *deadline.get_or_insert(now + LONGEST_UPLOAD);
        let next = timeout_at(deadline.min(now + LONGEST_PAUSE), chunks.next()).await;
        let Some(chunk) = next.map_err(|_| BodyError::Stalled)? else {
            break;
        };
        let chunk = chunk.map_err(|_| BodyError::CutShort)?;
        size += chunk.len();
        if declared.unwrap_or(size) > limit {
            whole = Vec::new();
        } else if size == chunk.len() {
            first = chunk;
        } else {
            whole.extend_from_slice(&std::mem::take(&mut first));
            whole.extend_from_slice(&chunk);
        }
    }
    match size {
        _ if size > limit => Err(BodyError::TooLarge(limit)),
        _ if whole.is_empty() => Ok(first),
        _ => Ok(whole.into()),
    }
}
