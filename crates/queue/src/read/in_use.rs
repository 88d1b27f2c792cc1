//! A map whose entries exist only while somebody uses them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

/// Each value, with the number of its handles.
type Entries<K, V> = Arc<Mutex<HashMap<K, (Arc<V>, usize)>>>;

pub(super) struct InUse<K, V>(Entries<K, V>);

impl<K, V> Default for InUse<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Clone + Eq + Hash, V> InUse<K, V> {
    pub(super) fn get_or_insert(&self, key: K, make: impl FnOnce() -> V) -> Handle<K, V> {
        let mut entries = self.0.lock();
        let entry = entries.entry(key.clone());
        let (value, handles) = entry.or_insert_with(|| (Arc::new(make()), 0));
        *handles += 1;
        Handle {
            entries: self.0.clone(),
            value: value.clone(),
            key,
        }
    }

    #[cfg(test)]
    pub(super) fn values(&self) -> Vec<Arc<V>> {
        let entries = self.0.lock();
        entries.values().map(|(value, _)| value.clone()).collect()
    }
}

/// Dropping a key's last handle removes its entry.
pub(super) struct Handle<K: Clone + Eq + Hash, V> {
    entries: Entries<K, V>,
    key: K,
    value: Arc<V>,
}

impl<K: Clone + Eq + Hash, V> Deref for Handle<K, V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

impl<K: Clone + Eq + Hash, V> Drop for Handle<K, V> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut entry) = self.entries.lock().entry(self.key.clone()) {
            entry.get_mut().1 -= 1;
            if entry.get().1 == 0 {
                entry.remove();
            }
        }
    }
}
