//! Checks that several settings share.

use buslane_bus::wire::Nanoseconds;
use buslane_bus::{Filter, Org, qualify};

use crate::Refusal;

/// A hundred years, which the broker can add to a date in 64-bit nanoseconds.
pub(crate) const MAX_DURATION: Nanoseconds = Nanoseconds::from_seconds(100 * 365 * 24 * 60 * 60);

pub(super) fn filter(org: &Org, field: &str, text: &str) -> Result<Filter, Refusal> {
    qualify(org, text).map_err(|rule| Refusal::field(field, rule))
}

/// A filter where empty means none.
pub(super) fn optional_filter(
    org: &Org,
    field: &str,
    text: &str,
) -> Result<Option<Filter>, Refusal> {
    let given = (!text.is_empty()).then(|| filter(org, field, text));
    given.transpose()
}

pub(super) fn duration(field: &str, length: Nanoseconds) -> Result<Nanoseconds, Refusal> {
    match (Nanoseconds::ZERO..=MAX_DURATION).contains(&length) {
        true => Ok(length),
        false => Err(Refusal::field(field, "between zero and 100 years")),
    }
}

/// JetStream writes "no limit" as -1.
pub(super) fn limit<T: Ord + From<i8>>(given: T) -> T {
    if given > 0.into() { given } else { (-1).into() }
}
