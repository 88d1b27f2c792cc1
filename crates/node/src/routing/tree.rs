//! Values filed under patterns, found by subject in time that follows the subject's length.

use foldhash::HashMap;
use smallvec::SmallVec;

/// Values filed under patterns. Callers insert only valid patterns of bounded depth.
pub struct Tree<T> {
    values: SmallVec<[T; 1]>,
    literals: HashMap<Box<str>, Box<Tree<T>>>,
    /// Beneath `*`.
    any: Option<Box<Tree<T>>>,
    /// Beneath `>`.
    rest: Option<Box<Tree<T>>>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self {
            values: SmallVec::new(),
            literals: HashMap::default(),
            any: None,
            rest: None,
        }
    }
}

#[inline]
fn first_token(subject: &str) -> (&str, Option<&str>) {
    match subject.bytes().position(|byte| byte == b'.') {
        Some(dot) => (&subject[..dot], Some(&subject[dot + 1..])),
        None => (subject, None),
    }
}

impl<T> Tree<T> {
    /// Files a value under a pattern, and returns its place among those that are there.
    pub fn insert(&mut self, pattern: &str, value: T) -> usize {
        let mut level = self;
        for token in pattern.split('.') {
            level = match token {
                "*" => level.any.get_or_insert_default(),
                ">" => level.rest.get_or_insert_default(),
                _ => level.literals.entry(token.into()).or_default(),
            };
        }
        level.values.push(value);
        level.values.len() - 1
    }

    /// Removes the value under `pattern` that `is_it` picks. Returns whether there was one.
    pub fn remove(&mut self, pattern: &str, is_it: &impl Fn(&T) -> bool) -> bool {
        self.remove_at(pattern, |values| values.iter().rposition(is_it))
    }

    /// Removes the value at the place that `choose` gives among those under `pattern`, and the
    /// levels that this empties. The last of them takes that place. Returns whether there was one.
    pub(crate) fn remove_at(
        &mut self,
        pattern: &str,
        choose: impl FnOnce(&[T]) -> Option<usize>,
    ) -> bool {
        let (token, tail) = first_token(pattern);
        let child = match token {
            "*" => self.any.as_mut(),
            ">" => self.rest.as_mut(),
            _ => self.literals.get_mut(token),
        };
        let Some(child) = child else { return false };
        let was_there = match tail {
            Some(tail) => child.remove_at(tail, choose),
            None => (choose(&child.values).map(|place| child.values.swap_remove(place))).is_some(),
        };
        if child.is_empty() {
            match token {
                "*" => self.any = None,
                ">" => self.rest = None,
                _ => drop(self.literals.remove(token)),
            }
        }
        was_there
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty()
            && self.literals.is_empty()
            && self.any.is_none()
            && self.rest.is_none()
    }

    /// Visits the value of every pattern that matches `subject`, which has no empty token.
    /// Returns false if the same values would be visited whatever the subject's last token.
    pub fn matching(&self, subject: &str, visit: &mut impl FnMut(&T)) -> bool {
        let (token, tail) = first_token(subject);
        if let Some(rest) = &self.rest {
            rest.values.iter().for_each(&mut *visit);
        }
        let mut last_token_counts = tail.is_none() && !self.literals.is_empty();
        for child in [self.literals.get(token), self.any.as_ref()] {
            match (child, tail) {
                (Some(child), Some(tail)) => last_token_counts |= child.matching(tail, visit),
                (Some(child), None) => child.values.iter().for_each(&mut *visit),
                (None, _) => {}
            }
        }
        last_token_counts
    }

    /// The length of a start of `subject`, up to a dot, that nothing in the tree can match under.
    pub(crate) fn unmatched_prefix(&self, subject: &str) -> Option<usize> {
        let (token, tail) = first_token(subject);
        let tail = tail.filter(|_| self.rest.is_none())?;
        let mut longest = 0;
        for child in self.literals.get(token).into_iter().chain(&self.any) {
            longest = longest.max(child.unmatched_prefix(tail)?);
        }
        Some(token.len() + 1 + longest)
    }

    /// Visits the value of every pattern that shares a subject with `pattern`.
    pub(crate) fn overlapping(&self, pattern: &str, visit: &mut impl FnMut(&T)) {
        let (token, tail) = first_token(pattern);
        if let Some(rest) = &self.rest {
            rest.values.iter().for_each(&mut *visit);
        }
        let mut descend = |child: &Self| {
            if tail.is_none() {
                child.values.iter().for_each(&mut *visit);
            }
            if let Some(tail) = tail.or((token == ">").then_some(token)) {
                child.overlapping(tail, visit);
            }
        };
        match token {
            "*" | ">" => self.literals.values().for_each(|child| descend(child)),
            _ => (self.literals.get(token).into_iter()).for_each(|child| descend(child)),
        }
        self.any.iter().for_each(|child| descend(child));
    }
}

#[cfg(test)]
mod tests {
    use buslane_wire::subject;

    use super::*;

    fn random(random: &mut fastrand::Rng, tokens: &[&str]) -> String {
        loop {
            let picked: Vec<_> = (0..random.usize(1..5))
                .map(|_| *random.choice(tokens).unwrap())
                .collect();
            if subject::is_valid(&picked.join(".")) {
                return picked.join(".");
            }
        }
    }

    #[test]
    fn the_tree_agrees_with_a_scan_and_empties_completely() {
        let wild = ["a", "b", "*", ">"];
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let patterns: Vec<_> = (0..12).map(|_| random(&mut rng, &wild)).collect();
            let mut tree = Tree::default();
            for (index, pattern) in patterns.iter().enumerate() {
                tree.insert(pattern, index);
            }
            let scan = |fits: &dyn Fn(&str) -> bool| -> Vec<usize> {
                (0..12).filter(|index| fits(&patterns[*index])).collect()
            };
            for _ in 0..20 {
                let (mut found, literal) = (Vec::new(), random(&mut rng, &["a", "b", "c"]));
                let counts = tree.matching(&literal, &mut |index| found.push(*index));
                found.sort();
                assert_eq!(found, scan(&|pattern| subject::matches(pattern, &literal)));
                for last in ["a", "b", "c"].iter().filter(|_| !counts) {
                    let other = format!("{}{last}", &literal[..literal.len() - 1]);
                    assert_eq!(found, scan(&|pattern| subject::matches(pattern, &other)));
                }
                if let Some(length) = tree.unmatched_prefix(&literal) {
                    let under = format!("{}>", &literal[..length]);
                    assert!(scan(&|pattern| subject::overlaps(pattern, &under)).is_empty());
                }
                let (mut found, query) = (Vec::new(), random(&mut rng, &wild));
                tree.overlapping(&query, &mut |index| found.push(*index));
                found.sort();
                assert_eq!(found, scan(&|pattern| subject::overlaps(pattern, &query)));
            }
            for (index, pattern) in patterns.iter().enumerate() {
                tree.remove(pattern, &|value| *value == index);
            }
            assert!(tree.is_empty());
        }
    }
}
