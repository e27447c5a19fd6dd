//! What the tasks of one run agree on: its ids, and how far it has come.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct RunState {
    next_id: AtomicU64,
    is_calm: AtomicBool,
    is_over: AtomicBool,
}

impl RunState {
    pub(crate) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// There are no more faults from now on.
    pub(crate) fn calm_down(&self) {
        self.is_calm.store(true, Relaxed);
    }

    pub(crate) fn is_calm(&self) -> bool {
        self.is_calm.load(Relaxed)
    }

    /// The programs must stop.
    pub(crate) fn end(&self) {
        self.is_over.store(true, Relaxed);
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }
}
