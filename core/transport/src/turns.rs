//! The order of the sends that one task runs concurrently, as with `join_all`.
//!
//! Neither tokio nor a future combinator wakes waiting calls in the order in which they began. So a call that must wait
//! takes a [`Turn`], and the task's later calls for that topic wait behind it. Other tasks and other topics have no
//! order to keep with it, and do not wait.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Poll, Waker},
    thread::{self, ThreadId},
};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::{
    task,
    time::{Instant, timeout_at},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Caller {
    Task(task::Id),
    /// Outside a spawned task, as in `main`.
    Thread(ThreadId),
}

impl Caller {
    fn current() -> Self {
        task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

/// A topic, and a number that rises with each turn.
type Place = (Arc<str>, u64);

#[derive(Debug, Default)]
struct Lines {
    /// Only the callers that have turns. While there are any, each record looks here, so the hash must be cheap.
    by_caller: FxHashMap<Caller, BTreeMap<Place, Option<Waker>>>,
    last_number: u64,
}

impl Lines {
    fn is_first(&self, caller: Caller, place: &Place) -> bool {
        let previous = self.by_caller.get(&caller).and_then(|line| line.range(..place).next_back());
        previous.is_none_or(|((topic, _), _)| *topic != place.0)
    }
}

/// The calls that wait, by task and topic.
#[derive(Debug, Default)]
pub struct Turns {
    lines: Mutex<Lines>,
    /// How many turns there are, so that the usual call takes no lock.
    count: AtomicUsize,
}

impl Turns {
    /// Whether the current task has a call that waits. If so, a new call must take a turn too.
    #[inline]
    pub fn has_waiting_call(&self) -> bool {
        self.count.load(Relaxed) > 0 && self.lines.lock().by_caller.contains_key(&Caller::current())
    }

    /// Goes behind the current task's other calls for `topic`.
    pub fn take(&self, topic: &str) -> Turn<'_> {
        let caller = Caller::current();
        let mut lines = self.lines.lock();
        lines.last_number += 1;
        let place: Place = (topic.into(), lines.last_number);
        lines.by_caller.entry(caller).or_default().insert(place.clone(), None);
        self.count.fetch_add(1, Relaxed);
        Turn { turns: self, caller, place }
    }
}

/// A call's place among those of its task. Dropping it lets the next one go.
#[derive(Debug)]
pub struct Turn<'a> {
    turns: &'a Turns,
    caller: Caller,
    place: Place,
}

impl Turn<'_> {
    /// Whether the earlier calls have all ended.
    pub fn has_come(&self) -> bool {
        self.turns.lines.lock().is_first(self.caller, &self.place)
    }

    /// Waits for the earlier calls to end, but only until `deadline`: their task may have stopped polling them.
    pub async fn wait(&self, deadline: Instant) {
        let come = poll_fn(|cx| {
            let mut lines = self.turns.lines.lock();
            if lines.is_first(self.caller, &self.place) {
                return Poll::Ready(());
            }
            lines.by_caller.entry(self.caller).or_default().insert(self.place.clone(), Some(cx.waker().clone()));
            Poll::Pending
        });
        let _ = timeout_at(deadline, come).await;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.count.fetch_sub(1, Relaxed);
        let mut lines = self.turns.lines.lock();
        let line = lines.by_caller.entry(self.caller).or_default();
        line.remove(&self.place);
        let next = line.range_mut(&self.place..).next().and_then(|(_, waker)| waker.take());
        if line.is_empty() {
            lines.by_caller.remove(&self.caller);
        }
        drop(lines);
        if let Some(waker) = next {
            waker.wake();
        }
    }
}
