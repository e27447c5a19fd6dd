//! The order of the calls that one task runs concurrently, as with `join_all`.
//!
//! Neither tokio nor a future combinator wakes waiting calls in the order in which they began. So a call that cannot
//! append at once takes a ticket, and the task's later calls for that topic wait behind it. Other tasks and other topics
//! have no order to keep with it, and do not wait.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll, Waker},
    thread::{self, ThreadId},
};

use rustc_hash::FxHashMap;
use tokio::task;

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

/// A topic, and a number that rises with each ticket.
type Place = (Arc<str>, u64);

#[derive(Debug)]
pub(super) struct Ticket {
    caller: Caller,
    place: Place,
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// Only the callers that hold tickets. While there are any, each record looks here, so the hash must be cheap.
    tickets: FxHashMap<Caller, BTreeMap<Place, Option<Waker>>>,
    issued: u64,
}

impl Turns {
    /// Whether the current task has a call that waits.
    #[inline]
    pub(super) fn caller_has_ticket(&self) -> bool {
        !self.tickets.is_empty() && self.tickets.contains_key(&Caller::current())
    }

    pub(super) fn issue(&mut self, topic: &str) -> Ticket {
        self.issued += 1;
        let ticket = Ticket { caller: Caller::current(), place: (topic.into(), self.issued) };
        self.tickets.entry(ticket.caller).or_default().insert(ticket.place.clone(), None);
        ticket
    }

    /// Whether the caller's earlier tickets for the topic have all been handed back.
    pub(super) fn is_due(&self, ticket: &Ticket) -> bool {
        let previous = self.tickets.get(&ticket.caller).and_then(|held| held.range(..&ticket.place).next_back());
        previous.is_none_or(|((topic, _), _)| *topic != ticket.place.0)
    }

    pub(super) fn poll_due(&mut self, ticket: &Ticket, cx: &Context<'_>) -> Poll<()> {
        if self.is_due(ticket) {
            return Poll::Ready(());
        }
        self.tickets.entry(ticket.caller).or_default().insert(ticket.place.clone(), Some(cx.waker().clone()));
        Poll::Pending
    }

    /// Returns the waker of the call behind it, whose turn may have come.
    pub(super) fn hand_back(&mut self, ticket: &Ticket) -> Option<Waker> {
        let held = self.tickets.get_mut(&ticket.caller)?;
        held.remove(&ticket.place);
        if held.is_empty() {
            self.tickets.remove(&ticket.caller);
            return None;
        }
        held.range_mut(&ticket.place..).next()?.1.take()
    }
}
