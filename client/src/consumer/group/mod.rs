//! A consumer's dealings with its group's coordinator.
//!
//! [`classic`] and [`incremental`] are the two protocols of membership, [`commits`] stores offsets and [`starts`] reads
//! them. The [`member`] puts them in order, with one request about membership and one about offsets in flight, and the
//! task here does the IO.

mod classic;
mod commits;
mod incremental;
mod keep_alive;
mod leader;
mod member;
mod membership;
pub(super) mod starts;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use ottla_protocol::frame;
use tokio::time::Instant;

pub(super) use self::member::Member;
use self::member::{Reply, Request};
use super::state::Shared;
use crate::{
    Error, Result,
    metadata::{AnyBroker, Coordinator, Watch},
    net::{CallOptions, Pool},
    time::Alarm,
};

pub(super) struct GroupTask {
    pub(super) shared: Arc<Shared>,
    pub(super) member: Member,
    /// Of the topics that this member subscribes to, or assigns when it leads.
    pub(super) metadata: Watch,
    pub(super) brokers: AnyBroker,
    pub(super) pool: Pool,
}

/// A request in flight, and the coordinator that it went to.
type InFlight = Option<(Option<Coordinator>, BoxFuture<'static, Reply>)>;

async fn reply_to(in_flight: &mut InFlight) -> Reply {
    let Some((_, reply)) = in_flight else { return std::future::pending().await };
    let reply = reply.await;
    *in_flight = None;
    reply
}

impl GroupTask {
    /// Runs until the consumer is closed or dropped, and its last commit and its leaving are done or given up.
    pub(super) async fn run(&mut self) {
        let (mut membership, mut offsets): (InFlight, InFlight) = (None, None);
        loop {
            let (snapshot, mut alarm) = (self.metadata.snapshot(), Alarm::default());
            {
                let (mut state, now) = (self.shared.state.lock(), Instant::now());
                if self.member.tick(&mut state, &snapshot, now, &mut alarm) {
                    let dropped = [membership.take(), offsets.take()].into_iter().filter_map(|request| request?.0);
                    dropped.for_each(|coordinator| self.pool.discard(&coordinator.address));
                }
                if state.closed.is_some() {
                    return;
                }
                if membership.is_none() {
                    membership = self.member.next(&mut state, now, &mut alarm).map(|request| self.start(request));
                }
                if offsets.is_none() {
                    let request = self.member.next_for_offsets(&mut state, now, &mut alarm);
                    state.is_committing = matches!(request, Some(Request::Commit(..) | Request::KeepAliveCommit(..)));
                    offsets = request.map(|request| self.start(request));
                }
                state.report_refusals();
            }
            if self.member.awaits_topics() {
                self.metadata.refresh();
            }
            self.shared.wake_application();
            self.shared.fetcher.notify_one();
            let reply = tokio::select! {
                biased;
                reply = reply_to(&mut membership) => reply,
                reply = reply_to(&mut offsets) => reply,
                () = self.shared.member.notified() => continue,
                () = alarm.ring() => continue,
            };
            self.member.on_reply(reply, &mut self.shared.state.lock(), Instant::now());
        }
    }

    fn start(&self, request: Request) -> (Option<Coordinator>, BoxFuture<'static, Reply>) {
        // The coordinator holds a join until every member has rejoined, and a sync until the leader has assigned.
        let parked = CallOptions { parks_for: self.shared.config.max_poll_interval, ..CallOptions::default() };
        let (plain, own) = (CallOptions::default(), &self.pool);
        let free = if self.member.is_parked() { &self.shared.lookups } else { own };
        match request {
            Request::FindCoordinator(of) => {
                (None, self.brokers.clone().coordinator(of).map(Reply::FindCoordinator).boxed())
            }
            Request::Assign(election) => {
                let snapshot = self.metadata.reach(self.metadata.describe(election.topics.clone()));
                (None, async move { election.assign(&*snapshot.await?).await }.map(Reply::Assign).boxed())
            }
            Request::Join(to, request) => call(to, own, request, parked, Reply::Join),
            Request::Sync(to, request) => call(to, own, request, parked, Reply::Sync),
            Request::Describe(to, request) => call(to, own, request, plain, Reply::Describe),
            Request::Heartbeat(to, request) => call(to, own, request, plain, Reply::Heartbeat),
            Request::Leave(to, request) => call(to, own, request, plain, |_| Reply::Leave),
            Request::ConsumerHeartbeat(to, request) => call(to, own, request, plain, Reply::ConsumerHeartbeat),
            Request::Commit(to, request, options) => call(to, free, request, options, Reply::Commit),
            Request::Starts(to, request, options) => call(to, free, request, options, Reply::Starts),
            Request::GroupTopics(to, request, options) => call(to, free, request, options, Reply::GroupTopics),
            Request::KeepAliveFetch(to, request, options) => call(to, free, request, options, Reply::KeepAliveFetch),
            Request::KeepAliveCommit(to, request, options) => call(to, free, request, options, Reply::KeepAliveCommit),
            Request::ConfirmTopics(topics) => {
                let shared = self.shared.clone();
                (None, async move { Reply::ConfirmTopics(shared.describe(topics).await) }.boxed())
            }
        }
    }
}

fn call<R: frame::Request>(
    to: Coordinator,
    pool: &Pool,
    request: R,
    options: CallOptions,
    reply: fn(Result<R::Response>) -> Reply,
) -> (Option<Coordinator>, BoxFuture<'static, Reply>) {
    let (pool, Coordinator { node, address }) = (pool.clone(), to.clone());
    (Some(to), Box::pin(async move { reply(pool.call_node(node, &address, &request, options).await) }))
}

/// However the task ends, nobody is left waiting for it.
impl Drop for GroupTask {
    fn drop(&mut self) {
        self.shared.change(|state| {
            state.commits.clear();
            state.is_committing = false;
            state.closed.get_or_insert(Err(Error::task_ended("consumer")));
            state.end();
        });
    }
}
