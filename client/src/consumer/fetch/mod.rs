//! Fetching ahead of the application, within a budget of decompressed bytes.
//!
//! The [`planner`] decides what to ask each broker, [`decode`] validates what comes back, and the task here does the IO.

mod calls;
mod decode;
mod ends;
mod planner;
mod report;
mod session;
mod topics;

use std::{future::poll_fn, sync::Arc, task::Poll};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use ottla_protocol::{
    compression::Decompressor,
    frame::Request,
    messages::{
        fetch::FetchResponse, list_offsets::ListOffsetsResponse, offset_for_leader_epoch::OffsetForLeaderEpochResponse,
    },
};
use ottla_transport::Address;
use tokio::time::Instant;

pub(super) use self::calls::{Ask, look_up, looked_up};
use self::{
    ends::EndLookups,
    planner::{Plan, Planner},
    report::Report,
    topics::Topics,
};
use super::{state::Shared, subscription::Subscription};
use crate::{
    Result,
    metadata::{Snapshot, Watch},
    net::{ByNode, CallOptions, Pool},
    time::Alarm,
};

/// The answer to a request that does not park.
enum Found {
    Offsets(Result<ListOffsetsResponse>),
    Ends(Result<ListOffsetsResponse>),
    EpochEnds(Result<OffsetForLeaderEpochResponse>),
}

pub(super) struct Fetcher {
    shared: Arc<Shared>,
    planner: Planner,
    topics: Topics,
    ends: EndLookups,
    report: Report,
    metadata: Watch,
    /// Missing topics are to be created, and that has not been asked for yet.
    may_create_topics: bool,
    decompressor: Decompressor,
    /// For fetches alone, since they park.
    pool: Pool,
    fetches: ByNode<(Address, BoxFuture<'static, Result<FetchResponse>>)>,
    lookups: FuturesUnordered<BoxFuture<'static, (i32, Found)>>,
}

impl Fetcher {
    pub(super) fn new(shared: Arc<Shared>, subscription: Subscription, metadata: Watch, pool: Pool) -> Self {
        let first_round = subscription.watch(&metadata);
        Self {
            planner: Planner::new(shared.config.clone(), shared.network.metadata_max_age),
            topics: Topics::new(subscription, first_round),
            decompressor: Decompressor::new(shared.config.max_decompressed_bytes),
            ends: EndLookups::default(),
            report: Report::default(),
            may_create_topics: shared.network.auto_create_topics,
            shared,
            metadata,
            pool,
            fetches: ByNode::new(),
            lookups: FuturesUnordered::new(),
        }
    }

    pub(super) async fn run(&mut self) {
        while self.metadata.check_alive().is_ok() {
            self.decode().await;
            self.metadata.take_hints(std::mem::take(&mut self.planner.hints));
            let snapshot = self.metadata.snapshot();
            let plan = {
                let (mut state, now) = (self.shared.state.lock(), Instant::now());
                let is_missing_topics = self.topics.review(&snapshot, &mut state.assignment, now);
                let mut plan = self.planner.plan(&mut state, &snapshot, &self.topics, now);
                plan.needs_metadata |= is_missing_topics;
                plan.ends = self.ends.requests(&state.assignment, &snapshot, &self.shared.config, now, &mut plan.alarm);
                state.report_refusals();
                self.report.export(&state, &self.shared, now);
                self.report.review(&state, &snapshot, &self.metadata, now, &mut plan.alarm);
                if state.assignment.has_new_start || std::mem::take(&mut state.assignment.needs_offsets) {
                    self.shared.member.notify_one();
                }
                plan
            };
            // The first look creates nothing. Under ZooKeeper, a topic that is being created would get the same answer as
            // an old one without a leader, and could not be known for new.
            if self.topics.is_ready() && std::mem::take(&mut self.may_create_topics) {
                self.metadata.allow_creation();
            }
            self.shared.wake_application();
            let (alarm, can_decode) = (plan.alarm, plan.can_decode);
            self.act(plan, &snapshot);
            if !can_decode {
                self.wait(alarm).await;
            }
        }
    }

    /// Decodes what has arrived, outside the lock, for as long as the budget has room.
    async fn decode(&mut self) {
        loop {
            let next = self.planner.next_to_decode(&mut self.shared.state.lock().assignment);
            let Some((mut fetched, room_bytes)) = next else { return };
            let decoded = fetched.decode(room_bytes, self.shared.config.check_crcs, &mut self.decompressor);
            self.planner.on_decoded(fetched, decoded, &mut self.shared.state.lock().assignment);
            self.shared.wake_application();
            tokio::task::coop::consume_budget().await;
        }
    }

    fn act(&mut self, plan: Plan, snapshot: &Snapshot) {
        if plan.needs_metadata {
            self.metadata.refresh();
        }
        for (address, _) in plan.abandoned.iter().filter_map(|node| self.fetches.remove(node)) {
            self.pool.discard(&address);
        }
        for (node, request, options) in plan.fetches {
            let (pool, address) = (self.pool.clone(), snapshot.brokers[&node].clone());
            let fetch =
                (address.clone(), async move { pool.call_node(node, &address, &request, options).await }.boxed());
            self.fetches.insert(node, fetch);
        }
        for (node, request) in plan.lookups {
            self.look_up(node, snapshot, request, Found::Offsets);
        }
        for (node, request) in plan.ends {
            self.look_up(node, snapshot, request, Found::Ends);
        }
        for (node, request) in plan.verifications {
            self.look_up(node, snapshot, request, Found::EpochEnds);
        }
    }

    fn look_up<R: Request>(
        &mut self,
        node: i32,
        snapshot: &Snapshot,
        request: R,
        found: fn(Result<R::Response>) -> Found,
    ) {
        let (pool, address) = (self.shared.lookups.clone(), snapshot.brokers[&node].clone());
        let call = async move { pool.call_node(node, &address, &request, CallOptions::default()).await };
        self.lookups.push(call.map(move |response| (node, found(response))).boxed());
    }

    async fn wait(&mut self, alarm: Alarm) {
        let next_fetch = poll_fn(|cx| {
            let mut polled = self
                .fetches
                .iter_mut()
                .map(|(node, (_, fetch))| fetch.poll_unpin(cx).map(|response| (*node, response)));
            polled.find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        // In a group it is the member that tells of a wrong password.
        let has_never_got_in = self.shared.config.group.is_none() && self.metadata.snapshot().round == 0;
        tokio::select! {
            biased;
            Some((node, found)) = self.lookups.next() => {
                let (assignment, now) = (&mut self.shared.state.lock().assignment, Instant::now());
                match found {
                    Found::Offsets(response) => self.planner.on_lookup(node, response, assignment, now),
                    Found::Ends(response) => self.planner.needs_metadata |= self.ends.on_response(node, response, assignment),
                    Found::EpochEnds(response) => self.planner.on_verification(node, response, assignment, now),
                }
            }
            (node, response) = next_fetch => {
                self.fetches.remove(&node);
                Report::count(&self.shared.network.meter, &response);
                self.planner.on_fetch(node, response, &mut self.shared.state.lock().assignment, Instant::now());
            }
            error = self.metadata.next_refusal(), if has_never_got_in => self.shared.change(|state| {
                if state.failures().next().is_none() {
                    state.report(error);
                }
            }),
            () = self.shared.fetcher.notified() => {}
            () = alarm.ring() => {}
        }
    }
}

/// However the task ends, nobody is left waiting for it.
impl Drop for Fetcher {
    fn drop(&mut self) {
        self.shared.change(|state| state.end());
        Report::close(&self.shared.state.lock(), &self.shared.network.meter);
    }
}
