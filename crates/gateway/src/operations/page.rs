//! Pages of a list.

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

/// Which page of a list to return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Paging {
    pub(super) offset: usize,
    pub(super) limit: usize,
}

impl Paging {
    /// Skips `offset` entries. A `limit` outside 1 to 1000 means 100.
    pub fn new(offset: usize, limit: usize) -> Self {
        let limit = bounded_limit(limit);
        Self { offset, limit }
    }

    pub(super) fn of<T>(self, all: Vec<T>) -> Vec<T> {
        all.into_iter().skip(self.offset).take(self.limit).collect()
    }
}

pub(super) fn bounded_limit(limit: usize) -> usize {
    match limit {
        1..=MAX_LIMIT => limit,
        _ => DEFAULT_LIMIT,
    }
}

/// One page of a list.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing<T> {
    /// This page, sorted by name.
    pub entries: Vec<T>,
    /// How many there are in all.
    pub total: usize,
}
