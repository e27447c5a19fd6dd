//! The calls on their way to a connection's task.
//!
//! Callers bound the queue: each awaits its calls or has an in-flight limit, and every call has a deadline. A channel
//! of tokio's would allocate room for 32 calls, which most connections never hold.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use bytes::Bytes;
use ottla_protocol::{ApiKey, wire::Chunks};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use crate::Result;

#[derive(Debug)]
pub(super) struct Call {
    pub(super) key: ApiKey,
    /// `None` if no response will come.
    pub(super) correlation_id: Option<i32>,
    pub(super) frame: Chunks,
    pub(super) queued: Instant,
    pub(super) parks_for: Duration,
    pub(super) reply: oneshot::Sender<Result<Option<Bytes>>>,
}

#[derive(Debug, Default)]
struct Queue {
    calls: VecDeque<Call>,
    task: Option<Waker>,
    is_closed: bool,
}

/// The callers' end.
#[derive(Debug)]
pub(super) struct Outbox(Arc<Mutex<Queue>>);

/// The task's end. Dropping it closes the queue, and drops the calls that are in it.
pub(super) struct Inbox(Arc<Mutex<Queue>>);

impl Outbox {
    pub(super) fn with_inbox() -> (Self, Inbox) {
        let queue = Arc::<Mutex<Queue>>::default();
        (Self(queue.clone()), Inbox(queue))
    }

    /// Gives whether the call was taken.
    pub(super) fn send(&self, call: Call) -> bool {
        let mut queue = self.0.lock();
        if queue.is_closed {
            return false;
        }
        queue.calls.push_back(call);
        let task = queue.task.take();
        drop(queue);
        task.into_iter().for_each(Waker::wake);
        true
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }
}

impl Inbox {
    /// The oldest call. If there is none, the task is woken at the next.
    pub(super) fn take(&self, cx: &Context<'_>) -> Option<Call> {
        let mut queue = self.0.lock();
        let call = queue.calls.pop_front();
        if call.is_none() && !queue.task.as_ref().is_some_and(|task| task.will_wake(cx.waker())) {
            queue.task = Some(cx.waker().clone());
        }
        call
    }

    /// Refuses all further calls, and gives those that were never taken.
    pub(super) fn close(&self) -> VecDeque<Call> {
        std::mem::replace(&mut *self.0.lock(), Queue { is_closed: true, ..Queue::default() }).calls
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.close();
    }
}
