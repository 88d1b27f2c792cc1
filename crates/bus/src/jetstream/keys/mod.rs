//! Listing a bucket's keys in order.
//!
//! A buslane node keeps them sorted, and answers in bounded steps. nats-server can only give all of
//! a stream's subjects, 100,000 at a time: an answer that may be large enough to close the
//! connection that all orgs share, and that does not say which keys are deleted. So there this
//! process keeps an index of its own, and brings it up to date before each page.
//!
//! | Module | Job |
//! |---|---|
//! | `index` | A range of one bucket's keys. No I/O |
//! | `cache` | The indexes of all orgs, within a bound on memory |
//! | `nats` | Filling an index from the bucket's stream |

mod cache;
mod index;
mod nats;

use buslane_node::extension::{KeysReply, KeysRequest};

pub(super) use self::cache::IndexCache;
use super::{Bucket, api_request};
use crate::Error;

/// How many deleted keys one page passes over on a buslane node, before it ends short.
const MAX_DELETED_KEYS: usize = 16_384;
/// Once it has met this many, it asks for more at a time than the page still needs.
const FEW_DELETED_KEYS: usize = 16;
/// The most that a node looks at in one step.
const STEP: usize = 256;

/// Some of a bucket's keys that have a value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyPage {
    /// Sorted by their bytes.
    pub keys: Vec<String>,
    /// The `after` of the following page. Only its absence means the end: a page may be short.
    pub next: Option<String>,
}

/// Which keys a page is to hold.
#[derive(Clone, Copy)]
struct Selection<'a> {
    prefix: &'a str,
    after: &'a str,
    limit: usize,
}

impl<'a> Selection<'a> {
    /// No key of the page is less than this.
    fn start(self) -> &'a str {
        self.prefix.max(self.after)
    }
}

impl KeyPage {
    /// `keys` has one more than `limit` if more follow. Otherwise `rest` says where they may.
    fn new(mut keys: Vec<String>, limit: usize, rest: Option<String>) -> Self {
        if keys.len() <= limit {
            return Self { keys, next: rest };
        }
        keys.truncate(limit);
        let next = keys.last().cloned();
        Self { keys, next }
    }
}

impl Bucket {
    /// Up to `limit` of the keys that have a value, begin with `prefix` and come after `after`.
    ///
    /// On nats-server the first page of a large bucket may end in [`Error::TimedOut`]. Asking again
    /// continues the work.
    pub async fn keys(&self, prefix: &str, after: &str, limit: usize) -> Result<KeyPage, Error> {
        let selection = Selection {
            prefix,
            after,
            limit: limit.clamp(1, usize::MAX - 1),
        };
        match self.jetstream.bus.nats_hints() {
            Some(hints) => Box::pin(self.keys_on_nats(selection, &hints.keys)).await,
            None => self.keys_on_node(selection).await,
        }
    }

    async fn keys_on_node(&self, selection: Selection<'_>) -> Result<KeyPage, Error> {
        let root = self.name.subject_root();
        let key_of = |subject: &String| Some(subject.strip_prefix(&root)?.to_owned());
        let mut body = KeysRequest::default();
        body.prefix = format!("{root}{}", selection.prefix);
        body.after = format!("{root}{}", selection.after);
        let (mut keys, mut deleted) = (Vec::new(), 0);
        loop {
            body.limit = match deleted < FEW_DELETED_KEYS {
                true => (selection.limit + 1 - keys.len()).min(STEP),
                false => STEP,
            };
            let request = api_request(format_args!("BUSLANE.KEYS.{}", self.stream), &body)?;
            let step: KeysReply = self.jetstream.read(request).await?;
            if step.is_sorting {
                continue;
            }
            deleted += body.limit.saturating_sub(step.subjects.len());
            keys.extend(step.subjects.iter().filter_map(key_of));
            match step.next {
                Some(next) if keys.len() <= selection.limit && deleted < MAX_DELETED_KEYS => {
                    body.after = next;
                }
                next => {
                    let rest = next.as_ref().and_then(key_of);
                    return Ok(KeyPage::new(keys, selection.limit, rest));
                }
            }
        }
    }
}
