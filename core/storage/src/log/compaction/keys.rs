//! The last offset of each key, in bounded memory.

use std::{
    collections::{HashMap, hash_map::RandomState},
    fmt,
    hash::BuildHasher,
};

/// An entry takes 25 bytes in a table that is at least 7/16 full, and growing holds the table of half that size too.
const PEAK_BYTES_PER_KEY: u64 = 86;

/// Keys are known by a 128-bit hash, so their size does not matter. Its secret is random, so that nobody can write a
/// key that erases another.
pub(super) struct KeyMap {
    offsets: HashMap<[u64; 2], i64>,
    max_keys: usize,
    hashers: [RandomState; 2],
}

impl KeyMap {
    pub(super) fn new(max_bytes: u64) -> Self {
        let max_keys = (max_bytes / PEAK_BYTES_PER_KEY).max(1).try_into().unwrap_or(usize::MAX);
        Self { offsets: HashMap::new(), max_keys, hashers: Default::default() }
    }

    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    /// Returns `false` if the key is new and there is no room for it.
    pub(super) fn insert(&mut self, key: &[u8], offset: i64) -> bool {
        let hash = self.hash(key);
        let has_room = self.offsets.len() < self.max_keys;
        match self.offsets.get_mut(&hash) {
            Some(last) => *last = offset,
            None if has_room => drop(self.offsets.insert(hash, offset)),
            None => return false,
        }
        true
    }

    pub(super) fn is_superseded(&self, key: &[u8], offset: i64) -> bool {
        self.offsets.get(&self.hash(key)).is_some_and(|&last| last > offset)
    }
}

impl fmt::Debug for KeyMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyMap").field("keys", &self.offsets.len()).finish_non_exhaustive()
    }
}
