//! A topic's groups, laid out so that changing one costs the same however many there are.
//!
//! Up to [`PAGE_SIZE`] groups lie in the topic's record. The others lie in pages, which the record
//! names. A page never changes: a change to one of its groups makes another page, so the record's
//! compare-and-set still covers every group, and a page that was read once stays valid.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::record::Group;
use crate::GroupName;
use crate::error::Result;
use crate::names::Id;

const PAGE_SIZE: usize = 32;

pub(crate) type Groups = BTreeMap<GroupName, Group>;

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupTable {
    pub(super) inline: Groups,
    pub(super) pages: Vec<Arc<Page>>,
}

#[derive(Debug)]
pub(super) struct Page {
    pub(super) id: Id,
    pub(super) groups: Groups,
    /// Set once it is on the bus.
    pub(super) revision: OnceLock<u64>,
}

impl GroupTable {
    pub(crate) fn get(&self, name: &GroupName) -> Option<&Group> {
        self.parts().find_map(|groups| groups.get(name))
    }

    pub(crate) fn contains(&self, name: &GroupName) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn len(&self) -> usize {
        self.parts().map(Groups::len).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.inline.is_empty() && self.pages.is_empty()
    }

    /// In no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&GroupName, &Group)> {
        self.parts().flatten()
    }

    /// Collected, since the compiler cannot always prove an iterator over closures `Send`.
    pub(crate) fn values(&self) -> Vec<&Group> {
        self.iter().map(|(_, group)| group).collect()
    }

    /// Adds or replaces a group, and returns the one that it replaced.
    pub(crate) fn insert(&mut self, name: GroupName, group: Group) -> Result<Option<Group>> {
        self.open_page_of(&name);
        let replaced = self.inline.insert(name, group);
        self.fill_pages()?;
        Ok(replaced)
    }

    pub(crate) fn remove(&mut self, name: &GroupName) -> Result<Option<Group>> {
        self.open_page_of(name);
        let removed = self.inline.remove(name);
        self.fill_pages()?;
        Ok(removed)
    }

    /// The pages that `other` does not have.
    pub(super) fn pages_not_in<'a>(&'a self, other: &Self) -> Vec<&'a Page> {
        let is_shared = |page: &&Page| other.pages.iter().any(|other| other.id == page.id);
        let pages = self.pages.iter().map(Arc::as_ref);
        pages.filter(|page| !is_shared(page)).collect()
    }

    fn parts(&self) -> impl Iterator<Item = &Groups> {
        let pages = self.pages.iter().map(|page| &page.groups);
        std::iter::once(&self.inline).chain(pages)
    }

    /// Moves the page that holds a group into the record.
    fn open_page_of(&mut self, name: &GroupName) {
        let holds = |page: &Arc<Page>| page.groups.contains_key(name);
        if let Some(index) = self.pages.iter().position(holds) {
            self.inline.extend(self.pages.remove(index).groups.clone());
        }
    }

    fn fill_pages(&mut self) -> Result<()> {
        while self.inline.len() > PAGE_SIZE {
            let first = std::iter::from_fn(|| self.inline.pop_first());
            self.pages.push(Arc::new(Page {
                groups: first.take(PAGE_SIZE).collect(),
                id: Id::random()?,
                revision: OnceLock::new(),
            }));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TopicName;
    use crate::topics::Record;

    #[test]
    fn a_change_rewrites_a_bounded_part_of_a_table_that_acts_as_a_map() {
        let topic = TopicName::new("jobs").expect("valid");
        let record = Record::new(&topic, 0).expect("a record");
        let (mut table, mut model) = (GroupTable::default(), Groups::new());
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let name = GroupName::new(&format!("g{}", random.u32(..1000))).expect("valid");
            let (before, group) = (table.clone(), record.new_group(&topic).expect("a group"));
            if random.u8(..4) == 0 {
                assert_eq!(table.remove(&name), Ok(model.remove(&name)));
            } else {
                let replaced = model.insert(name.clone(), group.clone());
                assert_eq!(table.insert(name.clone(), group), Ok(replaced));
            }
            assert_eq!(
                (table.get(&name), table.len()),
                (model.get(&name), model.len())
            );
            assert!(table.inline.len() <= PAGE_SIZE && table.pages_not_in(&before).len() <= 1);
            assert!(table.pages.len() <= model.len() / PAGE_SIZE);
        }
        assert_eq!(BTreeMap::from_iter(table.iter()), model.iter().collect());
    }
}
