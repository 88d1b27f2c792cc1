//! Looking up streams and consumers that may not exist.

use buslane_bus::Error;
use buslane_bus::wire::jetstream::ErrorCode;
use futures_util::{StreamExt, stream};

use crate::Refusal;

/// How many entries of a list are looked up at once.
pub(crate) const LOOKUPS_IN_FLIGHT: usize = 32;

pub(crate) fn if_present<T>(outcome: Result<T, Error>) -> Result<Option<T>, Refusal> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(error) => match error.code() {
            Some(ErrorCode::STREAM_NOT_FOUND | ErrorCode::CONSUMER_NOT_FOUND) => Ok(None),
            _ => Err(error.into()),
        },
    }
}

/// Whether the stream or consumer that `lookup` describes exists.
pub(crate) async fn exists<T>(
    lookup: impl Future<Output = Result<T, Error>>,
) -> Result<bool, Refusal> {
    Ok(if_present(lookup.await)?.is_some())
}

/// Looks up a page of a list in order, leaving out what was deleted since it was listed.
pub(super) async fn look_up_all<T>(
    lookups: Vec<impl Future<Output = Result<T, Error>>>,
) -> Result<Vec<T>, Refusal> {
    let mut outcomes = stream::iter(lookups).buffered(LOOKUPS_IN_FLIGHT);
    let mut found = Vec::new();
    while let Some(outcome) = outcomes.next().await {
        found.extend(if_present(outcome)?);
    }
    Ok(found)
}
