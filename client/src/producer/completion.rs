//! The one outcome that all deliveries of a batch share.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    task::{Context, Waker},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Error;

#[derive(Debug)]
pub(super) enum Outcome {
    Stored {
        partition: i32,
        /// -1 if the broker gave none.
        base_offset: i64,
        /// -1 unless the broker stamped the records.
        append_time_ms: i64,
    },
    Failed(Error),
    /// The records went into other batches. The pieces ascend, and the first starts at 0.
    Moved(Vec<MovedRange>),
}

/// A record's batch, and its index there.
pub(super) type RecordSlot = (Arc<Completion>, u32);

/// Records from index `from` on are now in `completion`'s batch, from index `to` on.
#[derive(Debug)]
pub(super) struct MovedRange {
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) completion: Arc<Completion>,
}

#[derive(Debug)]
pub(super) struct Completion {
    pub(super) topic: Arc<str>,
    outcome: OnceLock<Outcome>,
    wakers: Mutex<Vec<Option<Waker>>>,
    sender: Arc<Notify>,
    records: AtomicU32,
    /// Deliveries that are waiting, or that have returned the failure.
    pub(super) claimed: AtomicU32,
    /// Deliveries that have returned the failure.
    pub(super) reported: AtomicU32,
    awaited: AtomicBool,
    flushed: AtomicBool,
}

impl Completion {
    pub(super) fn new(topic: Arc<str>, sender: Arc<Notify>) -> Self {
        let (outcome, wakers, records, claimed, reported, awaited, flushed) = Default::default();
        Self { topic, outcome, wakers, sender, records, claimed, reported, awaited, flushed }
    }

    pub(super) fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }

    pub(super) fn resolve(&self, outcome: Outcome) {
        if self.outcome.set(outcome).is_ok() {
            let wakers = std::mem::take(&mut *self.wakers.lock());
            wakers.into_iter().flatten().for_each(Waker::wake);
        }
    }

    fn forget_waker(&self, place: u32) {
        if self.outcome().is_none()
            && let Some(waker) = self.wakers.lock().get_mut(place as usize)
        {
            *waker = None;
        }
    }

    pub(super) fn records(&self) -> u32 {
        self.records.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// Written and read only under the accumulator's lock, so it needs no ordering of its own.
    #[inline]
    pub(super) fn set_records(&self, count: u32) {
        self.records.store(count, std::sync::atomic::Ordering::Relaxed);
    }

    /// The records that nobody is waiting for or has been told about.
    pub(super) fn unclaimed(&self) -> u32 {
        self.records().saturating_sub(self.claimed.load(SeqCst))
    }

    /// The records whose failure no delivery has returned.
    pub(super) fn unreported(&self) -> u32 {
        self.records().saturating_sub(self.reported.load(SeqCst))
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.awaited.load(SeqCst)
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.flushed.load(SeqCst)
    }

    pub(super) fn mark_awaited(&self) {
        self.mark(&self.awaited);
    }

    pub(super) fn mark_flushed(&self) {
        self.mark(&self.flushed);
    }

    /// The sender is woken only by the first to mark, since only that can make the batch ready.
    fn mark(&self, flag: &AtomicBool) {
        if !flag.load(SeqCst) && !flag.swap(true, SeqCst) {
            self.sender.notify_one();
        }
    }
}

/// One place in the list of those who wait for a completion. It gives the place up when dropped.
#[derive(Debug)]
pub(super) struct CompletionWaiter {
    pub(super) completion: Arc<Completion>,
    place: Option<u32>,
}

impl CompletionWaiter {
    #[inline]
    pub(super) fn new(completion: Arc<Completion>) -> Self {
        Self { completion, place: None }
    }

    /// Whether there is an outcome. If there is none, the task is woken when there is.
    pub(super) fn poll_resolved(&mut self, cx: &Context<'_>) -> bool {
        if self.completion.outcome().is_some() {
            return true;
        }
        let mut wakers = self.completion.wakers.lock();
        // `resolve` sets the outcome before it takes this lock, so a waker stored here cannot be missed.
        if self.completion.outcome().is_some() {
            return true;
        }
        let place = *self.place.get_or_insert_with(|| {
            wakers.push(None);
            wakers.len() as u32 - 1
        });
        wakers[place as usize] = Some(cx.waker().clone());
        false
    }
}

impl Drop for CompletionWaiter {
    #[inline]
    fn drop(&mut self) {
        if let Some(place) = self.place {
            self.completion.forget_waker(place);
        }
    }
}

/// Waits until every record of these batches is stored or has failed, wherever it moves in the meantime.
pub(super) async fn settle(mut completions: Vec<Arc<Completion>>) {
    while let Some(completion) = completions.pop() {
        let mut waiter = CompletionWaiter::new(completion);
        let resolved = |cx: &mut Context<'_>| match waiter.poll_resolved(cx) {
            true => std::task::Poll::Ready(()),
            false => std::task::Poll::Pending,
        };
        std::future::poll_fn(resolved).await;
        if let Some(Outcome::Moved(pieces)) = waiter.completion.outcome() {
            completions.extend(pieces.iter().map(|piece| piece.completion.clone()));
        }
    }
}
