//! Channels for one value each, which are allocated many at a time.
//!
//! A `oneshot` for each message is allocated by the thread that sends and freed by another, and that took half of a future
//! producer's time.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use futures::channel::oneshot::Canceled;
use parking_lot::Mutex;

use crate::{
    error::KafkaError,
    message::{OwnedMessage, Timestamp},
    util::IntoOpaque,
};

/// Where a message was stored.
#[derive(Debug, PartialEq, Eq)]
pub struct Delivery {
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Its time.
    pub timestamp: Timestamp,
}

/// Where a message was stored, or why it was not, with the message.
pub type OwnedDeliveryResult = Result<Delivery, (KafkaError, OwnedMessage)>;

const SLOTS_IN_A_BLOCK: usize = 64;

enum Slot {
    Waiting(Option<Waker>),
    Stored(Delivery),
    /// It is boxed, so that it does not make every slot large.
    Failed(Box<(KafkaError, OwnedMessage)>),
    /// Its outcome has been taken, or there will be none.
    Closed,
}

type Block = [Mutex<Slot>; SLOTS_IN_A_BLOCK];

#[derive(Clone)]
struct Place {
    block: Arc<Block>,
    index: usize,
}

impl Place {
    fn in_new_block() -> Self {
        Self { block: Arc::new(std::array::from_fn(|_| Mutex::new(Slot::Waiting(None)))), index: 0 }
    }

    fn fill(&self, content: Slot) {
        let previous = std::mem::replace(&mut *self.block[self.index].lock(), content);
        if let Slot::Waiting(Some(waker)) = previous {
            waker.wake();
        }
    }
}

/// Hands the slots out. It holds the next one.
pub(super) struct Replies(Mutex<Place>);

impl Replies {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Place::in_new_block()))
    }

    pub(super) fn channel(&self) -> (Reply, Receiver) {
        let mut next = self.0.lock();
        if next.index == SLOTS_IN_A_BLOCK {
            *next = Place::in_new_block();
        }
        let place = next.clone();
        next.index += 1;
        (Reply(Some(place.clone())), Receiver(place))
    }
}

/// Where a future producer's delivery hook puts one message's outcome. Dropping it cancels the message's future.
pub struct Reply(Option<Place>);

impl Reply {
    pub(super) fn send(mut self, outcome: OwnedDeliveryResult) {
        if let Some(place) = self.0.take() {
            place.fill(outcome.map_or_else(|failure| Slot::Failed(Box::new(failure)), Slot::Stored));
        }
    }
}

impl Drop for Reply {
    #[inline]
    fn drop(&mut self) {
        if let Some(place) = &self.0 {
            place.fill(Slot::Closed);
        }
    }
}

impl IntoOpaque for Reply {}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

pub(super) struct Receiver(Place);

impl Receiver {
    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<Result<OwnedDeliveryResult, Canceled>> {
        let mut slot = self.0.block[self.0.index].lock();
        match std::mem::replace(&mut *slot, Slot::Closed) {
            Slot::Waiting(_) => {
                *slot = Slot::Waiting(Some(cx.waker().clone()));
                Poll::Pending
            }
            Slot::Stored(delivery) => Poll::Ready(Ok(Ok(delivery))),
            Slot::Failed(failure) => Poll::Ready(Ok(Err(*failure))),
            Slot::Closed => Poll::Ready(Err(Canceled)),
        }
    }
}
