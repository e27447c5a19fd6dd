//! The task that does a producer's IO, as its dispatcher decides.
//!
//! Each round of its loop plans under the accumulator's lock, starts the planned requests outside it, and waits for one
//! event. It ends when the producer is closed and every batch has its outcome. However it ends, it fails all waiters.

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
    ready_check::ReadyBatch,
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
    replies: VecDeque<InFlightRequest>,
}

struct InFlightRequest {
    batches: Vec<InFlightBatch>,
    response: BoxFuture<'static, Result<ProduceResponse>>,
}

enum SenderEvent {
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
    /// Attempts to connect, and requests for a producer id or to a coordinator.
    calls: FuturesUnordered<BoxFuture<'static, SenderEvent>>,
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
        loop {
            let mut alarm = Alarm::default();
            let Some((plan, snapshot)) = self.plan(&mut alarm) else { break };
            let has_requests = !plan.requests.is_empty();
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
        let deadline = self.shared.accumulator.lock().close_deadline().map_or(latest, |at| at.min(latest));
        let connections = self.connections.values().filter_map(|broker| broker.connection.as_deref());
        // With acks=0 no outcome is promised, so a broker that does not answer fails nothing.
        let _ = tokio::time::timeout_at(deadline, join_all(connections.map(Connection::wait_until_read))).await;
    }

    /// The next plan, or `None` once the producer is closed and has nothing left to do.
    fn plan(&mut self, alarm: &mut Alarm) -> Option<(SendPlan, Arc<Snapshot>)> {
        let shared = self.shared.clone();
        let snapshot = shared.metadata.snapshot();
        let metadata_error = shared.metadata.last_error();
        shared.metadata.check_alive().ok()?;
        self.review_connections(&snapshot);
        let now = Instant::now();
        let mut accumulator = shared.accumulator.lock();
        accumulator.on_metadata(&snapshot);

        let is_too_late = accumulator.close_deadline().is_some_and(|deadline| alarm.reached(deadline, now));
        if is_too_late {
            let cause = self.dispatcher.last_error().or(metadata_error.as_ref()).cloned();
            let error = Error::new(ErrorKind::Closed, "the producer's deadline for closing passed").after(cause);
            self.dispatcher.fail_all(&mut accumulator, &error);
        }
        let plan = self.dispatcher.plan(&mut accumulator, metadata_error.as_ref(), now, alarm);
        shared.meter.buffer_holds(shared.config.buffer_bytes - accumulator.incomplete().free_bytes());
        let is_at_rest = if accumulator.transactions().is_some() {
            self.drive_transaction(&mut accumulator, &plan, now, alarm)
        } else {
            self.request_producer_id(&accumulator, now, alarm);
            true
        };
        if accumulator.closed().is_some() && accumulator.incomplete().is_empty() && (is_at_rest || is_too_late) {
            return None;
        }
        // Do this under the lock, or it could unwatch a topic that a caller has just added again.
        let idle_topics = &plan.check.idle_topics;
        if !idle_topics.is_empty() {
            shared.metadata.edit_topics(|topics| topics.retain(|topic| !idle_topics.contains(topic)));
        }
        accumulator.set_sender_alarm(*alarm);
        if accumulator.take_memory_wakeup() {
            shared.changed.notify_waiters();
        }
        Some((plan, accumulator.snapshot().clone()))
    }

    /// Starts the transaction's next request, if it has one. Returns whether no transaction is open or ending.
    fn drive_transaction(
        &mut self,
        accumulator: &mut Accumulator,
        plan: &SendPlan,
        now: Instant,
        alarm: &mut Alarm,
    ) -> bool {
        let is_quiet = !self.dispatcher.has_request_in_flight() && plan.requests.is_empty();
        let request =
            accumulator.with_transactions(|machine, incomplete| machine.next(incomplete, is_quiet, now, alarm));
        if let Some(request) = request.flatten() {
            let reply = transaction::start(request, &self.brokers, &self.pool);
            self.calls.push(reply.map(SenderEvent::Transaction).boxed());
        }
        let is_at_rest = accumulator.transactions().is_none_or(|machine| machine.is_at_rest());
        if is_at_rest {
            self.shared.changed.notify_waiters();
        }
        is_at_rest
    }

    /// Asks for a producer id, if an idempotent producer has batches and no id.
    fn request_producer_id(&mut self, accumulator: &Accumulator, now: Instant, alarm: &mut Alarm) {
        if self.shared.config.is_idempotent()
            && !accumulator.incomplete().is_empty()
            && let Some(request) = self.dispatcher.producer_id_request(now, alarm)
        {
            let brokers = self.brokers.clone();
            self.calls.push(async move { SenderEvent::ProducerId(brokers.call(&request).await) }.boxed());
        }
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
            self.dispatcher.set_ready_at(*node, broker.connection.as_ref().map(|open| open.throttled_until()));
        }
    }

    fn act(&mut self, SendPlan { requests, check }: SendPlan, snapshot: &Snapshot) {
        for topic in &check.missing_topics {
            self.shared.metadata.allow_recreation(topic);
        }
        if check.needs_metadata {
            self.shared.metadata.refresh();
        }
        for node in check.connect_to {
            self.connect(node, snapshot);
        }
        for (node, batches) in requests {
            self.send(node, batches);
        }
    }

    fn connect(&mut self, node: i32, snapshot: &Snapshot) {
        let broker = self.connections.entry(node).or_default();
        // Take in the old connection's failures first, or a later batch could overtake the failed ones.
        if broker.is_connecting || !broker.replies.is_empty() {
            return;
        }
        let Some(address) = snapshot.brokers.get(&node).cloned() else { return };
        broker.is_connecting = true;
        let pool = self.pool.clone();
        self.calls
            .push(async move { SenderEvent::Connected(node, pool.connect_to_node(node, &address).await) }.boxed());
    }

    fn send(&mut self, node: i32, batches: Vec<ReadyBatch>) {
        let Some(BrokerConnection { connection: Some(connection), replies, .. }) = self.connections.get_mut(&node)
        else {
            return;
        };
        let sealed = self.dispatcher.send(node, connection.address(), batches);
        let identity = self.dispatcher.producer_id();
        let (request, options) = produce_call::request(&sealed, &self.shared.config, identity, self.timeout_ms);
        let batches = sealed.into_iter().map(|batch| batch.in_flight).collect();
        replies.push_back(InFlightRequest { batches, response: connection.call(&request, options).boxed() });
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<SenderEvent> {
        for (&node, broker) in &mut self.connections {
            if let Some(oldest) = broker.replies.front_mut()
                && let Poll::Ready(response) = oldest.response.poll_unpin(cx)
                && let Some(answered) = broker.replies.pop_front()
            {
                return Poll::Ready(SenderEvent::Reply(node, answered.batches, response));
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

    fn handle(&mut self, event: SenderEvent) {
        let now = Instant::now();
        let is_stale = match event {
            SenderEvent::Connected(node, connection) => {
                let broker = self.connections.entry(node).or_default();
                broker.is_connecting = false;
                self.dispatcher.set_connect_error(node, connection.as_ref().err().cloned());
                broker.connection = connection.ok();
                broker.connection.is_none()
            }
            SenderEvent::ProducerId(response) => {
                self.dispatcher.on_producer_id(response, &mut self.shared.accumulator.lock(), now);
                false
            }
            SenderEvent::Transaction(reply) => {
                let mut accumulator = self.shared.accumulator.lock();
                accumulator.with_transactions(|machine, incomplete| machine.on_reply(reply, incomplete, now));
                false
            }
            SenderEvent::Reply(node, sent, response) => {
                let (outcomes, hints) = produce_call::outcomes(&sent, response, self.shared.config.acks);
                self.shared.metadata.take_hints(hints);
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
        accumulator.on_sender_ended(error);
        self.shared.meter.buffer_holds(0);
        self.shared.metadata.edit_topics(|topics| topics.clear());
        self.shared.changed.notify_waiters();
    }
}
