//! The task that does a producer's IO, as its dispatcher decides.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use ottla_protocol::{
    ErrorCode,
    messages::{init_producer_id::InitProducerIdResponse, produce::ProduceResponse},
};
use tokio::{sync::Notify, time::Instant};

use super::{
    ProducerState,
    accumulator::Accumulator,
    dispatcher::{Dispatcher, SendPlan},
    produce_call::{self, InFlightBatch},
    transaction,
};
use crate::{
    Acks, Error, ErrorKind, Result,
    metadata::{AnyBroker, Snapshot},
    net::{ByNode, Connection, Pool},
    time::Alarm,
};

/// The connection to one broker.
#[derive(Default)]
struct BrokerConnection {
    connection: Option<Arc<Connection>>,
    is_connecting: bool,
    /// Only the first is polled, so that replies are taken in the order of their requests.
    replies: VecDeque<(Vec<InFlightBatch>, BoxFuture<'static, Result<ProduceResponse>>)>,
}

enum Event {
    Connected(i32, Result<Arc<Connection>>),
    ProducerId(Result<InitProducerIdResponse>),
    Transaction(transaction::CoordinatorReply),
    Reply(i32, Vec<InFlightBatch>, Result<ProduceResponse>),
}

pub(super) struct Sender {
    shared: Arc<ProducerState>,
    dispatcher: Dispatcher,
    pool: Pool,
    brokers: AnyBroker,
    timeout_ms: i32,
    connections: ByNode<BrokerConnection>,
    calls: FuturesUnordered<BoxFuture<'static, Event>>,
}

impl Sender {
    pub(super) fn new(
        shared: Arc<ProducerState>,
        dispatcher: Dispatcher,
        pool: Pool,
        brokers: AnyBroker,
        timeout_ms: i32,
    ) -> Self {
        Self {
            shared,
            dispatcher,
            pool,
            brokers,
            timeout_ms,
            connections: ByNode::new(),
            calls: FuturesUnordered::new(),
        }
    }

    pub(super) async fn run(mut self, wake: Arc<Notify>) {
        while let Some((plan, snapshot)) = self.plan() {
            let (alarm, has_requests) = (plan.alarm, !plan.requests.is_empty());
            self.act(plan, &snapshot);
            if has_requests {
                // More may be ready behind what just went.
                wake.notify_one();
            }
            tokio::select! {
                biased;
                event = poll_fn(|cx| self.poll_event(cx)) => self.handle(event),
                () = wake.notified() => tokio::task::coop::consume_budget().await,
                () = alarm.ring() => {}
            }
        }
        if self.shared.config.acks == Acks::None {
            self.wait_until_read().await;
        }
    }

    /// Keeps the connections open until their brokers have read everything. If a peer answers a write with `acks=0`
    /// after its socket is closed, the kernel resets the connection and drops the writes that are still on their way.
    async fn wait_until_read(&mut self) {
        let latest = Instant::now() + self.shared.config.delivery_timeout();
        let deadline = self.shared.accumulator.lock().give_up_at.map_or(latest, |at| at.min(latest));
        let connections = self.connections.values().filter_map(|broker| broker.connection.as_deref());
        // With acks=0 no outcome is promised, so a broker that does not answer fails nothing.
        let _ = tokio::time::timeout_at(deadline, join_all(connections.map(Connection::wait_until_read))).await;
    }

    /// The next plan, or `None` once the producer is closed and has nothing left to do.
    fn plan(&mut self) -> Option<(SendPlan, Arc<Snapshot>)> {
        let (snapshot, metadata_error) = (self.shared.metadata.snapshot(), self.shared.metadata.last_error());
        self.shared.metadata.check_alive().ok()?;
        self.review_connections(&snapshot);
        let now = Instant::now();
        let shared = self.shared.clone();
        let mut accumulator = shared.accumulator.lock();
        accumulator.learn(&snapshot);

        let mut closing = Alarm::default();
        let is_too_late = accumulator.give_up_at.is_some_and(|at| closing.reached(at, now));
        if is_too_late {
            let error = Error::new(ErrorKind::Closed, "the producer's deadline for closing passed");
            self.dispatcher
                .fail_all(&mut accumulator, &error.after(self.dispatcher.last_error().or(metadata_error.clone())));
        }
        let mut plan = self.dispatcher.plan(&mut accumulator, &metadata_error, now);
        plan.alarm.include(closing);
        shared.meter.buffer_holds(shared.config.buffer_bytes - accumulator.incomplete.free_bytes());
        let is_at_rest = self.start_coordinator_call(&mut accumulator, &mut plan, now);
        if accumulator.closed.is_some() && accumulator.incomplete.is_settled() && (is_at_rest || is_too_late) {
            return None;
        }
        if !plan.forgotten.is_empty() {
            self.shared.metadata.edit_topics(|topics| topics.retain(|topic| !plan.forgotten.contains(topic)));
        }
        accumulator.alarm = plan.alarm;
        if std::mem::take(&mut accumulator.incomplete.has_released) && accumulator.waiting_callers > 0 {
            self.shared.changed.notify_waiters();
        }
        Some((plan, accumulator.snapshot.clone()))
    }

    /// Sends the request that the producer's id or its transaction needs. Gives whether no transaction is under way.
    fn start_coordinator_call(&mut self, accumulator: &mut Accumulator, plan: &mut SendPlan, now: Instant) -> bool {
        let Accumulator { transactions, incomplete, .. } = accumulator;
        if let Some(machine) = transactions {
            let is_quiet = self.dispatcher.is_quiet() && plan.requests.is_empty();
            if let Some(request) = machine.next(incomplete, is_quiet, now, &mut plan.alarm) {
                self.calls.push(transaction::start(request, &self.brokers, &self.pool).map(Event::Transaction).boxed());
            }
            if machine.is_at_rest() {
                self.shared.changed.notify_waiters();
            }
            return machine.is_at_rest();
        }
        if self.shared.config.is_idempotent()
            && !incomplete.is_settled()
            && let Some(request) = self.dispatcher.producer_ids.request(now, &mut plan.alarm)
        {
            let brokers = self.brokers.clone();
            self.calls.push(async move { Event::ProducerId(brokers.call(&request).await) }.boxed());
        }
        true
    }

    /// Lets go of connections that have closed or whose broker has moved, and tells the dispatcher of the rest.
    fn review_connections(&mut self, snapshot: &Snapshot) {
        for (node, broker) in &mut self.connections {
            if let Some(moved) =
                broker.connection.take_if(|open| snapshot.brokers.get(node).is_some_and(|now| now != open.address()))
            {
                self.pool.discard(moved.address());
            }
            // With acks=0, hanging up is the only way in which a broker can say that it no longer leads.
            if broker.connection.take_if(|connection| connection.is_closed()).is_some() {
                self.shared.metadata.refresh();
            }
            self.dispatcher.nodes.entry(*node).or_default().open_from =
                broker.connection.as_ref().map(|open| open.throttled_until());
        }
    }

    fn act(&mut self, plan: SendPlan, snapshot: &Snapshot) {
        for topic in &plan.missing_topics {
            self.shared.metadata.allow_recreation(topic);
        }
        if plan.needs_metadata {
            self.shared.metadata.refresh();
        }
        for (node, ()) in plan.connect_to {
            let broker = self.connections.entry(node).or_default();
            // The old connection's failures are taken in first, or a later batch could overtake them.
            if let (false, true, Some(address)) =
                (broker.is_connecting, broker.replies.is_empty(), snapshot.brokers.get(&node))
            {
                broker.is_connecting = true;
                let (pool, address) = (self.pool.clone(), address.clone());
                self.calls
                    .push(async move { Event::Connected(node, pool.connect_to_node(node, &address).await) }.boxed());
            }
        }
        for (node, batches) in plan.requests {
            let Some(BrokerConnection { connection: Some(connection), replies, .. }) = self.connections.get_mut(&node)
            else {
                continue;
            };
            let batches = self.dispatcher.send(node, connection.address(), batches, &self.shared.meter);
            let (request, options) = produce_call::request(
                &batches,
                &self.shared.config,
                self.dispatcher.producer_ids.current,
                self.timeout_ms,
            );
            replies.push_back((
                batches.into_iter().map(|(sent, _)| sent).collect(),
                connection.call(&request, options).boxed(),
            ));
        }
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        for (&node, broker) in &mut self.connections {
            if let Some((_, reply)) = broker.replies.front_mut()
                && let Poll::Ready(response) = reply.poll_unpin(cx)
                && let Some((sent, _)) = broker.replies.pop_front()
            {
                return Poll::Ready(Event::Reply(node, sent, response));
            }
        }
        match self.calls.poll_next_unpin(cx) {
            Poll::Ready(Some(event)) => Poll::Ready(event),
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        }
    }

    /// Asks for metadata from another broker than `node`.
    fn refresh_without(&self, node: i32) {
        if let Some(address) = self.shared.metadata.snapshot().brokers.get(&node) {
            self.brokers.avoid(address);
        }
        self.shared.metadata.refresh();
    }

    fn handle(&mut self, event: Event) {
        let now = Instant::now();
        let is_stale = match event {
            Event::Connected(node, connection) => {
                let broker = self.connections.entry(node).or_default();
                broker.is_connecting = false;
                self.dispatcher.nodes.entry(node).or_default().last_error = connection.as_ref().err().cloned();
                broker.connection = connection.ok();
                broker.connection.is_none()
            }
            Event::ProducerId(response) => {
                if let Err(error) = self.dispatcher.producer_ids.on_response(response, now) {
                    self.dispatcher.fail_all(&mut self.shared.accumulator.lock(), &error);
                }
                false
            }
            Event::Transaction(reply) => {
                let Accumulator { transactions, incomplete, .. } = &mut *self.shared.accumulator.lock();
                if let Some(machine) = transactions {
                    machine.on_reply(reply, incomplete, now);
                }
                false
            }
            Event::Reply(node, sent, response) => {
                if let Ok(response) = &response {
                    self.shared.metadata.take_hints(produce_call::hints(&sent, response));
                }
                let outcomes = produce_call::outcomes(&sent, response, self.shared.config.acks);
                if outcomes.iter().any(|result| result.as_ref().is_err_and(suggests_isolation)) {
                    self.refresh_without(node);
                }
                self.dispatcher.on_response(
                    node,
                    sent.into_iter().zip(outcomes),
                    &mut self.shared.accumulator.lock(),
                    now,
                )
            }
        };
        if is_stale {
            self.shared.metadata.refresh();
        }
    }
}

/// Whether a leader may be cut off from its cluster. If it is, its own metadata still names it as the leader.
fn suggests_isolation(error: &Error) -> bool {
    error.kind() == ErrorKind::Timeout || error.code() == Some(ErrorCode::REQUEST_TIMED_OUT)
}

/// However the task ends, nobody is left waiting for it.
impl Drop for Sender {
    fn drop(&mut self) {
        let error = Error::task_ended("producer");
        let mut accumulator = self.shared.accumulator.lock();
        if !std::thread::panicking() {
            self.dispatcher.fail_all(&mut accumulator, &error);
        }
        accumulator.incomplete.fail_all(&error.clone().possibly_written(true));
        accumulator.transactions.iter_mut().for_each(|machine| machine.stop(error.clone()));
        accumulator.closed.get_or_insert(error);
        accumulator.sender_has_ended = true;
        self.shared.meter.buffer_holds(0);
        self.shared.metadata.edit_topics(|topics| topics.clear());
        self.shared.changed.notify_waiters();
    }
}
