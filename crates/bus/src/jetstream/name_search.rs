//! Finding the streams whose names share a prefix, on a server that lists names only by offset.
//!
//! The list is sorted, so the wanted names lie together. Offsets that earlier pages showed give a
//! first guess, and bisection corrects it. A page counts only if it shows the place where the last
//! one ended, so stale guesses and a list that changes meanwhile cost requests but lose no name.

use std::collections::BTreeMap;
use std::ops::Bound;

use buslane_wire::jetstream::StreamPage;
use parking_lot::Mutex;

use crate::Error;

/// The offset of one name in this many is remembered.
const SAMPLE_EVERY: usize = 128;
/// Enough for a million streams.
const MAX_SAMPLES: usize = 8192;
/// A guess begins this much early, since streams may have been deleted.
const MARGIN: u64 = 64;
/// More than bisecting any list takes, even twice.
const MAX_MISSES: usize = 128;

/// Where some names of one list were last seen.
#[derive(Default)]
pub(super) struct Offsets(Mutex<BTreeMap<String, u64>>);

impl Offsets {
    fn guess(&self, name: &str) -> u64 {
        let samples = self.0.lock();
        let mut earlier = samples.range::<str, _>((Bound::Unbounded, Bound::Included(name)));
        (earlier.next_back()).map_or(0, |(_, offset)| offset.saturating_sub(MARGIN))
    }

    fn record(&self, offset: u64, names: &[String]) {
        let Some((first, last)) = names.first().zip(names.last()) else {
            return;
        };
        let mut samples = self.0.lock();
        let covered = samples.range::<String, _>(first..).map(|(name, _)| name);
        for name in Vec::from_iter(covered.take_while(|name| *name <= last).cloned()) {
            samples.remove(&name);
        }
        if samples.len() >= MAX_SAMPLES {
            samples.clear();
        }
        let sampled = (offset..).zip(names).step_by(SAMPLE_EVERY);
        samples.extend(sampled.map(|(offset, name)| (name.clone(), offset)));
    }

    /// The names that begin with `prefix`, in order. With `skip_dashed`, only those with no dash
    /// after it. `page` gives the names from an offset.
    pub(super) async fn names_with_prefix<Page>(
        &self,
        prefix: &str,
        skip_dashed: bool,
        page: impl Fn(u64) -> Page,
    ) -> Result<Vec<String>, Error>
    where
        Page: Future<Output = Result<StreamPage<String>, Error>>,
    {
        // No name has a dot, and a dot sorts directly after a dash.
        let past_dashed = |name: &str| {
            let dash = name[prefix.len()..].find('-').filter(|_| skip_dashed)?;
            Some(format!("{}.", &name[..prefix.len() + dash]))
        };
        let (mut found, mut after) = (Vec::new(), prefix.to_owned());
        loop {
            let (names, is_last) = self.names_after(&after, &page).await?;
            for name in names {
                if !name.starts_with(prefix) {
                    return Ok(found);
                }
                after = past_dashed(&name).unwrap_or_else(|| {
                    found.push(name.clone());
                    name
                });
            }
            if is_last {
                return Ok(found);
            }
        }
    }

    /// Names that directly follow `after`, and whether the list ends with them.
    async fn names_after<Page>(
        &self,
        after: &str,
        page: &impl Fn(u64) -> Page,
    ) -> Result<(Vec<String>, bool), Error>
    where
        Page: Future<Output = Result<StreamPage<String>, Error>>,
    {
        // A page that shows the place begins at or after `low`, and before `high`.
        let (mut offset, mut low, mut high) = (self.guess(after), 0, u64::MAX);
        for _ in 0..MAX_MISSES {
            let StreamPage {
                streams: mut names,
                total,
                ..
            } = page(offset).await?;
            self.record(offset, &names);
            let end = offset + names.len() as u64;
            let is_last = end >= total || names.is_empty();
            if offset > 0 && names.first().is_none_or(|first| first.as_str() > after) {
                high = offset.min(total);
            } else if !is_last && names.last().is_some_and(|last| last.as_str() <= after) {
                (low, high) = (end - 1, high.min(total));
            } else {
                names.retain(|name| name.as_str() > after);
                return Ok((names, is_last));
            }
            if low >= high {
                // The list has changed under the search.
                (low, high) = (0, total.max(1));
            }
            offset = match high - low <= 4 * SAMPLE_EVERY as u64 {
                true => low,
                false => low + (high - low) / 2,
            };
        }
        Err(Error::unavailable("the list of streams keeps changing"))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::collections::BTreeSet;

    use futures_util::FutureExt;

    use super::*;

    /// A server's sorted list, in pages of 1,024.
    #[derive(Default)]
    struct List {
        names: RefCell<BTreeSet<String>>,
        offsets: Offsets,
        /// How many names that begin with `a-` vanish after each page.
        shrinks_by: Cell<usize>,
    }

    impl List {
        fn add(&self, prefix: &str, count: usize) -> Vec<String> {
            let names = Vec::from_iter((0..count).map(|number| format!("{prefix}{number:06}")));
            self.names.borrow_mut().extend(names.clone());
            names
        }

        /// The names, and how many pages it took.
        fn search(&self, prefix: &str) -> (Vec<String>, usize) {
            let pages = Cell::new(0);
            let page = |offset: u64| {
                pages.set(pages.get() + 1);
                let mut names = self.names.borrow_mut();
                let page = StreamPage {
                    total: names.len() as u64,
                    offset,
                    limit: 1024,
                    streams: Vec::from_iter(names.iter().skip(offset as usize).take(1024).cloned()),
                };
                let others = names.iter().take_while(|name| name.starts_with("a-"));
                for name in Vec::from_iter(others.take(self.shrinks_by.get()).cloned()) {
                    names.remove(&name);
                }
                std::future::ready(Ok(page))
            };
            let search = self.offsets.names_with_prefix(prefix, true, page);
            (search.now_or_never().unwrap().unwrap(), pages.get())
        }
    }

    #[test]
    fn an_orgs_names_take_one_page_however_many_the_others_have() {
        let list = List::default();
        assert_eq!(list.search("m-"), (vec![], 1));
        list.add("a-", 50_000);
        list.add("z-", 50_000);
        let own = list.add("m-", 3);
        let (found, pages) = list.search("m-");
        assert!(found == own && pages <= 9, "{pages}");
        assert_eq!(list.search("m-"), (own, 1));
        assert_eq!(list.search("n-"), (vec![], 1));
    }

    #[test]
    fn an_org_whose_name_extends_anothers_is_skipped() {
        let list = List::default();
        let mut own = list.add("m-a", 2);
        list.add("m-big-", 50_000);
        own.extend(list.add("m-z", 2));
        assert_eq!(list.search("m-").0, own);
        assert_eq!(list.search("m-"), (own, 2));
    }

    #[test]
    fn no_name_is_lost_while_the_list_shifts() {
        for shrinks_by in [0, 1, 100, 700] {
            let list = List::default();
            list.add("a-", 40_000);
            let own = list.add("m-", 5000);
            list.add("z-", 10);
            list.shrinks_by.set(shrinks_by);
            assert!(list.search("m-").0 == own, "{shrinks_by}");
            list.names
                .borrow_mut()
                .retain(|name| !name.starts_with('a'));
            list.shrinks_by.set(0);
            assert!(list.search("m-").0 == own, "{shrinks_by}");
        }
    }
}
