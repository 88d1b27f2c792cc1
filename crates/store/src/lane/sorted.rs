//! Key numbers in the order of their names, so that a search by prefix visits only what it finds.
//!
//! The names stay in the key table, and each call is given the way to look one up. A `BTreeMap`
//! would need a second copy of every name; this takes about six bytes a key.

/// A chunk is split when it grows beyond this.
const CHUNK: usize = if cfg!(test) { 4 } else { 512 };

#[derive(Default)]
pub(super) struct SortedKeys {
    /// In order, within each and from one to the next. None is empty.
    chunks: Vec<Vec<u32>>,
}

impl SortedKeys {
    /// The chunk and the index of the first key that is not less than `name`. Past the last key,
    /// that is the end of the last chunk.
    fn locate<'a>(&self, name: &str, name_of: impl Fn(u32) -> &'a str) -> (usize, usize) {
        let is_less = |number: &u32| name_of(*number) < name;
        let chunk = (self.chunks).partition_point(|chunk| chunk.last().is_some_and(is_less));
        match self.chunks.get(chunk) {
            Some(numbers) => (chunk, numbers.partition_point(is_less)),
            None => (
                chunk.saturating_sub(1),
                self.chunks.last().map_or(0, Vec::len),
            ),
        }
    }

    pub(super) fn insert<'a>(&mut self, number: u32, name_of: impl Fn(u32) -> &'a str) {
        let (chunk, index) = self.locate(name_of(number), &name_of);
        let Some(numbers) = self.chunks.get_mut(chunk) else {
            return self.chunks.push(vec![number]);
        };
        numbers.insert(index, number);
        if numbers.len() > CHUNK {
            let upper = numbers.split_off(CHUNK / 2);
            numbers.shrink_to_fit();
            self.chunks.insert(chunk + 1, upper);
        }
    }

    /// The key must still have its name.
    pub(super) fn remove<'a>(&mut self, number: u32, name_of: impl Fn(u32) -> &'a str) {
        let (chunk, index) = self.locate(name_of(number), &name_of);
        if let Some(numbers) = self.chunks.get_mut(chunk)
            && numbers.get(index) == Some(&number)
        {
            numbers.remove(index);
            if numbers.is_empty() {
                self.chunks.remove(chunk);
            } else if numbers.len() * 4 < numbers.capacity() {
                numbers.shrink_to(numbers.len() * 2);
            }
        }
    }

    /// The keys that begin with `prefix`, in order.
    pub(super) fn with_prefix<'a>(
        &self,
        prefix: &str,
        name_of: impl Fn(u32) -> &'a str,
    ) -> impl Iterator<Item = u32> {
        let numbers = self.starting_at(self.locate(prefix, &name_of));
        numbers.take_while(move |number| name_of(*number).starts_with(prefix))
    }

    /// The keys that are not less than `name`, in order.
    pub(super) fn not_less_than<'a>(
        &self,
        name: &str,
        name_of: impl Fn(u32) -> &'a str,
    ) -> impl Iterator<Item = u32> {
        self.starting_at(self.locate(name, name_of))
    }

    fn starting_at(&self, (chunk, index): (usize, usize)) -> impl Iterator<Item = u32> {
        self.chunks[chunk..].iter().flatten().skip(index).copied()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_map() {
        let names: Vec<String> = (0..200).map(|number| (number * 7).to_string()).collect();
        let name_of = |number: u32| names[number as usize].as_str();
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut sorted, mut model) = (SortedKeys::default(), BTreeMap::new());
            for _ in 0..400 {
                let number = random.u32(..4 * (seed as u32 + 1));
                if model.remove(name_of(number)).is_some() {
                    sorted.remove(number, name_of);
                } else {
                    sorted.insert(number, name_of);
                    model.insert(name_of(number), number);
                }
                let prefix = random.u32(..30).to_string();
                let expected = model.iter().filter(|(name, _)| name.starts_with(&prefix));
                let found = sorted.with_prefix(&prefix, name_of);
                assert!(found.eq(expected.map(|(_, number)| *number)), "{seed}");
            }
        }
    }
}
