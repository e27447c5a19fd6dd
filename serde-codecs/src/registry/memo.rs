//! What a codec has derived from schemas, read once for each record.

use std::{
    borrow::Borrow,
    collections::{HashMap, VecDeque},
    hash::Hash,
    sync::{Arc, OnceLock},
};

use parking_lot::RwLock;

const FRONT_SLOTS: usize = 8;

/// A bounded map. Its first few lasting entries are read with no lock and no hash, which is all that most codecs
/// ever have. A lock alone would cost a fifth as much as encoding a small Protobuf message.
pub(super) struct Memo<K, V> {
    front: [OnceLock<(K, Arc<V>)>; FRONT_SLOTS],
    all: RwLock<Entries<K, V>>,
    capacity: usize,
}

struct Entries<K, V> {
    values: HashMap<K, Arc<V>>,
    oldest_first: VecDeque<K>,
}

impl<K: Clone + Eq + Hash, V> Memo<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        let all = RwLock::new(Entries { values: HashMap::new(), oldest_first: VecDeque::new() });
        Self { front: Default::default(), all, capacity }
    }

    /// Calls `apply` with the key's value, if it has one that `is_current`.
    #[inline]
    pub(super) fn with<Q, T>(&self, key: &Q, is_current: impl Fn(&V) -> bool, apply: impl FnOnce(&V) -> T) -> Option<T>
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        let mut front = self.front.iter().map_while(OnceLock::get);
        let shared;
        let value = match front.find(|(known, value)| known.borrow() == key && is_current(value)) {
            Some((_, value)) => value,
            None => {
                // Cloned, so that the application's serde code does not run under the lock.
                shared = self.all.read().values.get(key).filter(|value| is_current(value))?.clone();
                &shared
            }
        };
        Some(apply(value))
    }

    /// A value that will soon be replaced must not be `is_lasting`, since a front slot is filled only once.
    pub(super) fn insert(&self, key: K, value: V, is_lasting: bool) {
        let value = Arc::new(value);
        let mut all = self.all.write();
        if is_lasting && let Some(slot) = self.front.iter().take(self.capacity).find(|slot| slot.get().is_none()) {
            let _ = slot.set((key.clone(), value.clone()));
        }
        if all.values.insert(key.clone(), value).is_none() {
            all.oldest_first.push_back(key);
        }
        if all.values.len() > self.capacity
            && let Some(oldest) = all.oldest_first.pop_front()
        {
            all.values.remove(&oldest);
        }
    }
}
