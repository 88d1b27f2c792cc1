//! A set of subject patterns, in the form that the store searches by.

use buslane_store::{KeyFilter, LaneId, Store};
use buslane_wire::subject;

use super::context::StoreResult;

/// Up to this many patterns are counted one by one, if no subject can match two of them.
const COUNTED_APART: usize = 8;

pub(super) enum Filter {
    All,
    Exact(Box<str>),
    Patterns {
        all: Box<[String]>,
        /// The length of the text that all their matches begin with.
        prefix: usize,
        has_wildcard: bool,
    },
}

impl Filter {
    /// No pattern at all matches everything.
    pub(super) fn new(patterns: &[String]) -> Self {
        match patterns {
            [] => Self::All,
            [only] if only.is_empty() || only == ">" => Self::All,
            [only] if subject::is_literal(only) => Self::Exact(only.as_str().into()),
            [first, ..] => {
                let shared = |one: &String| {
                    let pairs = literal_start(one).char_indices().zip(first.chars());
                    let same = pairs.take_while(|((_, own), other)| own == other).last();
                    same.map_or(0, |((index, own), _)| index + own.len_utf8())
                };
                Self::Patterns {
                    all: patterns.into(),
                    prefix: patterns.iter().map(shared).min().unwrap_or(0),
                    has_wildcard: !patterns.iter().all(|one| subject::is_literal(one)),
                }
            }
        }
    }

    #[inline]
    pub(super) fn matches(&self, subject: &str) -> bool {
        match self {
            Self::All => true,
            Self::Exact(wanted) => **wanted == *subject,
            Self::Patterns {
                all, has_wildcard, ..
            } => (all.iter())
                .any(|one| one == subject || (*has_wildcard && subject::matches(one, subject))),
        }
    }

    #[inline]
    pub(super) fn search<T>(&self, search: impl FnOnce(KeyFilter<'_>) -> T) -> T {
        match self {
            Self::All => search(KeyFilter::All),
            Self::Exact(wanted) => search(KeyFilter::Exact(wanted)),
            Self::Patterns { all, prefix, .. } => {
                search(KeyFilter::Matching(&all[0][..*prefix], &|key| {
                    self.matches(key)
                }))
            }
        }
    }

    /// How many matches lie at or after `from`.
    pub(super) fn count(&self, lane: LaneId, from: u64, store: &mut Store) -> StoreResult<u64> {
        match self {
            Self::Patterns { all, .. } if all.len() <= COUNTED_APART && are_disjoint(all) => {
                let count = |one: &String| search_by(one, |keys| store.count(lane, from, keys));
                all.iter().map(count).sum()
            }
            _ => self.search(|keys| store.count(lane, from, keys)),
        }
    }
}

/// An empty pattern is left to [`Filter::matches`], since [`search_by`] takes it for everything.
fn are_disjoint(patterns: &[String]) -> bool {
    patterns.iter().enumerate().all(|(index, one)| {
        !one.is_empty()
            && !patterns[..index]
                .iter()
                .any(|other| subject::overlaps(one, other))
    })
}

/// Searches by one pattern without keeping it. An empty one matches everything.
pub(super) fn search_by<T>(pattern: &str, search: impl FnOnce(KeyFilter<'_>) -> T) -> T {
    match pattern {
        "" | ">" => search(KeyFilter::All),
        _ if subject::is_literal(pattern) => search(KeyFilter::Exact(pattern)),
        _ => search(KeyFilter::Matching(literal_start(pattern), &|key| {
            subject::matches(pattern, key)
        })),
    }
}

/// What every subject that matches begins with.
fn literal_start(pattern: &str) -> &str {
    pattern.split(['*', '>']).next().unwrap_or_default()
}
