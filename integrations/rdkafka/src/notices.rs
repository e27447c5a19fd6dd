//! What a client's thread has for the program's hooks. It waits here until the program polls.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use futures::channel::oneshot;
use parking_lot::Mutex;

use crate::{context::OAuthToken, logs::RDKafkaLogLevel, types::RDKafkaErrorCode, waiting::Waiters};

/// A client that is never polled must not grow. Later logs and errors are dropped.
const MAX_NOTICES: usize = 1000;

pub(crate) enum Notice {
    Log(RDKafkaLogLevel, String),
    Error(RDKafkaErrorCode, String),
    StatisticsDue,
}

/// Where the token hook's answer goes.
pub(crate) type TokenReply = oneshot::Sender<Result<OAuthToken, String>>;

#[derive(Default)]
pub(crate) struct Notices {
    queue: Mutex<VecDeque<Notice>>,
    /// Apart from the queue, since a blocking call that needs a token must not run the other hooks.
    token_request: Mutex<Option<TokenReply>>,
    /// It spares a poll both locks while there is nothing.
    may_have_any: AtomicBool,
    waiters: Arc<Waiters>,
}

impl Notices {
    /// Those who poll the client's main queue.
    pub(crate) fn waiters(&self) -> &Arc<Waiters> {
        &self.waiters
    }

    pub(crate) fn push(&self, notice: Notice) {
        let mut queue = self.queue.lock();
        let is_repeat =
            matches!(notice, Notice::StatisticsDue) && queue.iter().any(|it| matches!(it, Notice::StatisticsDue));
        if queue.len() < MAX_NOTICES && !is_repeat {
            queue.push_back(notice);
        }
        drop(queue);
        self.announce();
    }

    pub(crate) fn ask_for_token(&self, reply: TokenReply) {
        *self.token_request.lock() = Some(reply);
        self.announce();
    }

    fn announce(&self) {
        self.may_have_any.store(true, SeqCst);
        self.waiters.on_filled();
    }

    pub(crate) fn may_have_any(&self) -> bool {
        self.may_have_any.load(SeqCst)
    }

    pub(crate) fn take_token_request(&self) -> Option<TokenReply> {
        self.token_request.lock().take()
    }

    pub(crate) fn pop(&self) -> Option<Notice> {
        let mut queue = self.queue.lock();
        let notice = queue.pop_front();
        if notice.is_none() {
            let token_request = self.token_request.lock();
            self.may_have_any.store(token_request.is_some(), SeqCst);
        }
        notice
    }
}
