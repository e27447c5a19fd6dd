//! The producer that a program polls, and the one that has a thread for that.

use std::{
    fmt,
    future::{pending, poll_fn},
    marker::PhantomData,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    DefaultProducerContext, NoCustomPartitioner, PARTITION_UA, Partitioner, Producer, ProducerContext, PurgeConfig,
    as_for_inner_producer,
    outbox::Outbox,
    outlet::{Call, Outlet},
    parcel::{Label, Parcel},
    placement::{Placed, Placement},
    record_setters,
};
pub use crate::message::DeliveryResult;
use crate::{
    Statistics, TopicPartitionList,
    backend::creation_error,
    client::Client,
    config::{ClientConfig, FromClientConfig, FromClientConfigAndContext},
    consumer::ConsumerGroupMetadata,
    error::{KafkaError, KafkaResult, RDKafkaError, Remedy},
    message::{BorrowedMessage, OwnedHeaders, Sent, Timestamp, ToBytes},
    notices::Notice,
    runtime::OwnedThread,
    statistics::NO_OFFSET,
    types::{RDKafkaErrorCode, RDKafkaType},
    util::{IntoOpaque, Timeout, current_time_millis},
    waiting::block_until,
};

/// How long a threaded producer that is dropped goes on delivering. In rdkafka the end of its thread takes up to 100 ms,
/// and programs that never flush have come to rely on that.
const LAST_DELIVERIES: Duration = Duration::from_millis(500);

/// A message to send. Its key and value are copied.
#[derive(Debug)]
pub struct BaseRecord<'a, K: ToBytes + ?Sized = (), P: ToBytes + ?Sized = (), D: IntoOpaque = ()> {
    /// Its topic.
    pub topic: &'a str,
    /// Its partition. With none, the partitioner chooses.
    pub partition: Option<i32>,
    /// Its value.
    pub payload: Option<&'a P>,
    /// Its key.
    pub key: Option<&'a K>,
    /// Its time. With none, it is the time of sending.
    pub timestamp: Option<i64>,
    /// Its headers.
    pub headers: Option<OwnedHeaders>,
    /// What its delivery hook is given.
    pub delivery_opaque: D,
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> BaseRecord<'a, K, P, ()> {
    /// An empty message for a topic.
    pub fn to(topic: &'a str) -> Self {
        Self::with_opaque_to(topic, ())
    }
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized, D: IntoOpaque> BaseRecord<'a, K, P, D> {
    /// An empty message for a topic, with a value for its delivery hook.
    pub fn with_opaque_to(topic: &'a str, delivery_opaque: D) -> Self {
        Self { topic, delivery_opaque, partition: None, payload: None, key: None, timestamp: None, headers: None }
    }

    record_setters! {
        partition(i32): "its partition";
        payload(&'a P): "its value";
        key(&'a K): "its key";
        timestamp(i64): "its time, in milliseconds since the Unix epoch";
        headers(OwnedHeaders): "its headers";
    }

    /// Sets its topic.
    pub fn topic(self, topic: &'a str) -> Self {
        Self { topic, ..self }
    }

    /// Sets what its delivery hook is given.
    pub fn delivery_opaque(self, delivery_opaque: D) -> Self {
        Self { delivery_opaque, ..self }
    }
}

/// What `send` changes. One lock keeps the outbox in the order of Ottla's buffer.
struct Queues<D> {
    outlet: Outlet,
    outbox: Outbox<D>,
    placement: Placement<D>,
}

/// How much has been accepted and not yet reported, and how much may be.
struct Load {
    messages: AtomicUsize,
    bytes: AtomicUsize,
    max_messages: usize,
    max_bytes: usize,
}

/// A producer that runs its hooks only while the program calls [`poll`](Self::poll) or `flush`.
///
/// Dropping it purges what it has not delivered.
pub struct BaseProducer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    queues: Mutex<Queues<C::DeliveryOpaque>>,
    load: Load,
    max_message_bytes: usize,
    reports_only_errors: bool,
    client: Client<C>,
    _partitioner: PhantomData<fn() -> Part>,
}

impl FromClientConfig for BaseProducer {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultProducerContext)
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> FromClientConfigAndContext<C> for BaseProducer<C, Part> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let client = Client::new(config, config.create_native_config()?, RDKafkaType::RD_KAFKA_PRODUCER, context)?;
        let backend = client.backend();
        let keeps_statistics = backend.config.value::<u32>("statistics.interval.ms") > 0;
        let outbox = Outbox::new(backend.notices.waiters().clone(), keeps_statistics);
        let queues = Queues { outlet: Outlet::start(backend)?, outbox, placement: Placement::new(backend) };
        let load = Load {
            messages: 0.into(),
            bytes: 0.into(),
            max_messages: Some(backend.config.value("queue.buffering.max.messages"))
                .filter(|max| *max > 0)
                .unwrap_or(usize::MAX),
            max_bytes: backend.config.value::<usize>("queue.buffering.max.kbytes").saturating_mul(1024),
        };
        let reports_only_errors = backend.config.value("delivery.report.only.error");
        let max_message_bytes = backend.config.value("message.max.bytes");
        Ok(Self {
            queues: Mutex::new(queues),
            load,
            max_message_bytes,
            reports_only_errors,
            client,
            _partitioner: PhantomData,
        })
    }
}

/// A message that was not queued, after the reason.
type Refused<'a, K, P, D> = (KafkaError, BaseRecord<'a, K, P, D>);

impl<C: ProducerContext<Part>, Part: Partitioner> BaseProducer<C, Part> {
    /// Queues a message and returns at once, or gives it back with the reason. `QueueFull` passes when a poll has
    /// reported earlier messages.
    pub fn send<'a, K, P>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> Result<(), Refused<'a, K, P, C::DeliveryOpaque>>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        // Inside a program's own runtime, Ottla would otherwise read that one's clock, which a test may have paused.
        let _runtime = self.client.backend().runtime.handle().enter();
        let contents @ [key, payload] = [record.key.map(K::to_bytes), record.payload.map(P::to_bytes)];
        let partition = record.partition.unwrap_or(PARTITION_UA);
        let timestamp_ms = record.timestamp.filter(|millis| *millis != 0).unwrap_or_else(current_time_millis);
        let timestamp = Timestamp::CreateTime(timestamp_ms);
        let headers = record.headers.as_ref();
        let message = Sent { topic: record.topic, partition, offset: NO_OFFSET, timestamp, key, payload, headers };

        let mut queues = self.queues.lock();
        let Load { messages, bytes, max_messages, max_bytes } = &self.load;
        let enqueued = if message.framed_size() > self.max_message_bytes {
            Err(RDKafkaErrorCode::MessageSizeTooLarge)
        } else if messages.load(SeqCst) >= *max_messages || bytes.load(SeqCst) + message.size() > *max_bytes {
            Err(RDKafkaErrorCode::QueueFull)
        } else if self.context().get_custom_partitioner().is_some() {
            queues.outlet.check_open().map(|()| None)
        } else {
            queues.outlet.enqueue(&message).map(Some)
        };
        let delivery = match enqueued {
            Ok(delivery) => delivery,
            Err(code) => return Err((KafkaError::MessageProduction(code), record)),
        };
        messages.fetch_add(1, SeqCst);
        bytes.fetch_add(message.size(), SeqCst);
        let label = Label::new(partition, contents, timestamp_ms, record.headers, record.delivery_opaque);
        match delivery {
            Some(delivery) => queues.outbox.push(delivery, record.topic, contents, label),
            None => {
                queues.placement.push(Parcel::new(record.topic.into(), contents, label), self.client.backend());
                self.enqueue_placed(&mut queues);
            }
        }
        Ok(())
    }

    /// Runs the hooks, for the whole of `timeout`.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.poll_until(timeout.into().deadline(), pending::<()>());
    }

    /// Runs the hooks until `end` is ready. It is polled after each round of them.
    fn poll_until<T>(&self, deadline: Option<Instant>, end: impl Future<Output = T>) -> Option<T> {
        let mut end = pin!(end);
        let waiters = self.client.backend().notices.waiters();
        let serving = poll_fn(|cx: &mut Context<'_>| {
            if waiters.poll(cx, || self.serve().then_some(())).is_ready() {
                cx.waker().wake_by_ref();
            }
            end.as_mut().poll(cx)
        });
        block_until(deadline, serving)
    }

    /// Runs one round of hooks. Returns whether there may be more.
    fn serve(&self) -> bool {
        let had_error = self.client.serve_notices(|| self.statistics()).is_some();
        let reports = {
            let mut queues = self.queues.lock();
            self.enqueue_placed(&mut queues);
            queues.outbox.take_reports()
        };
        if reports.is_empty() {
            return had_error;
        }
        let count = reports.len();
        let size = reports.size();
        reports.deliver(|message, error, opaque| {
            let message = BorrowedMessage::sent(message);
            match error {
                Some(code) => self.context().delivery(&Err((KafkaError::MessageProduction(code), message)), opaque),
                None if self.reports_only_errors => {}
                None => self.context().delivery(&Ok(message), opaque),
            }
        });
        self.load.bytes.fetch_sub(size, SeqCst);
        if self.load.messages.fetch_sub(count, SeqCst) == count {
            // Another thread may be flushing.
            self.client.backend().notices.waiters().wake();
        }
        true
    }

    fn enqueue_placed(&self, Queues { outlet, outbox, placement }: &mut Queues<C::DeliveryOpaque>) {
        let Some(partitioner) = self.context().get_custom_partitioner() else { return };
        let _runtime = self.client.backend().runtime.handle().enter();
        for placed in placement.take_placed(partitioner) {
            let (enqueued, parcel) = match placed {
                Placed::Expired(parcel) => (Err(RDKafkaErrorCode::MessageTimedOut), parcel),
                Placed::Ready(parcel) => (outlet.enqueue(&parcel.message()), parcel),
            };
            match enqueued {
                Ok(delivery) => parcel.unpack(|topic, contents, label| outbox.push(delivery, topic, contents, label)),
                Err(code) => {
                    outlet.fail_transaction(code);
                    outbox.fail(parcel, code);
                }
            }
        }
    }

    async fn all_reported(&self) {
        poll_fn(|_| if self.load.messages.load(SeqCst) == 0 { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    fn statistics(&self) -> Statistics {
        let queues = self.queues.lock();
        let stats = queues.outlet.stats();
        let own = Statistics {
            topics: queues.outbox.statistics(),
            eos: queues.outlet.transaction_statistics(),
            msg_cnt: self.load.messages.load(SeqCst) as u64,
            msg_size: self.load.bytes.load(SeqCst) as u64,
            msg_max: self.load.max_messages as u64,
            msg_size_max: self.load.max_bytes as u64,
            txmsgs: stats.as_ref().map_or(0, |stats| stats.records() as i64),
            txmsg_bytes: stats.as_ref().map_or(0, |stats| stats.bytes() as i64),
            ..Statistics::default()
        };
        self.client.backend().statistics(own, stats.as_ref().map(|stats| stats.requests()).as_slice())
    }

    /// Makes a call to the coordinator, or takes it up again.
    fn transact(&self, call: Call, deadline: Option<Instant>) -> KafkaResult<()> {
        let outcome = self.queues.lock().outlet.start_call(call, self.client.backend());
        let outcome = self.client.wait(deadline, outcome.map_err(KafkaError::Transaction)?).ok_or_else(timed_out)?;
        let finished = self.queues.lock().outlet.finish(call, outcome);
        finished.map_err(|error| self.transaction_error(error))
    }

    fn transaction_error(&self, error: RDKafkaError) -> KafkaError {
        let backend = self.client.backend();
        if error.is_fatal() && backend.set_fatal_error(error.code(), error.string()) {
            backend.notices.push(Notice::Error(error.code(), error.string()));
        }
        KafkaError::Transaction(error)
    }
}

fn timed_out() -> KafkaError {
    let message = "the transaction coordinator has not answered yet: make the same call again";
    KafkaError::Transaction(RDKafkaError::new(RDKafkaErrorCode::OperationTimedOut, message, Remedy::CallAgain))
}

impl<C: ProducerContext<Part>, Part: Partitioner> Producer<C, Part> for BaseProducer<C, Part> {
    fn client(&self) -> &Client<C> {
        &self.client
    }

    fn in_flight_count(&self) -> i32 {
        self.load.messages.load(SeqCst).try_into().unwrap_or(i32::MAX)
    }

    fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        self.queues.lock().outlet.hurry(self.client.backend());
        self.poll_until(timeout.into().deadline(), self.all_reported())
            .ok_or(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut))
    }

    fn purge(&self, flags: PurgeConfig) {
        if !flags.queue || self.in_flight_count() == 0 {
            return;
        }
        let Queues { outlet, outbox, placement } = &mut *self.queues.lock();
        outlet.discard_unsent();
        for parcel in placement.take_all() {
            outbox.fail(parcel, RDKafkaErrorCode::PurgeQueue);
        }
        if flags.inflight {
            outbox.abandon(RDKafkaErrorCode::PurgeInflight);
        }
    }

    fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        // With no timeout, librdkafka gives up after twice a transaction's.
        let longest = Duration::from_millis(self.client.backend().config.value("transaction.timeout.ms")) * 2;
        self.transact(Call::Init, timeout.into().deadline().or(Timeout::After(longest).deadline()))
    }

    fn begin_transaction(&self) -> KafkaResult<()> {
        let beginning = self.queues.lock().outlet.start_beginning(self.client.backend());
        let begun = self.client.wait(None, beginning.map_err(KafkaError::Transaction)?).ok_or_else(timed_out)?;
        let finished = self.queues.lock().outlet.finish_beginning(begun);
        finished.map_err(|error| self.transaction_error(error))
    }

    fn send_offsets_to_transaction<T: Into<Timeout>>(
        &self,
        offsets: &TopicPartitionList,
        cgm: &ConsumerGroupMetadata,
        _timeout: T,
    ) -> KafkaResult<()> {
        let named = offsets.iter().filter_map(|element| Some((element.id(), element.to_commit()?)));
        let offsets = named.fold(ottla::Offsets::new(), |all, (id, offset)| all.with(id, offset));
        let added = self.queues.lock().outlet.add_offsets(cgm.member(), offsets);
        added.map_err(|error| self.transaction_error(error))
    }

    fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        let deadline = timeout.into().deadline();
        // Messages that wait for the program's partitioner are not in Ottla's transaction yet.
        if self.context().get_custom_partitioner().is_some() {
            self.poll_until(deadline, self.all_reported())
                .ok_or(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut))?;
        }
        let committed = self.transact(Call::Commit, deadline);
        self.poll_until(if committed.is_ok() { deadline } else { Some(Instant::now()) }, self.all_reported());
        committed
    }

    fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        {
            let Queues { outbox, placement, .. } = &mut *self.queues.lock();
            for parcel in placement.take_all() {
                outbox.fail(parcel, RDKafkaErrorCode::PurgeQueue);
            }
        }
        self.transact(Call::Abort, timeout.into().deadline())
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> Drop for BaseProducer<C, Part> {
    fn drop(&mut self) {
        self.purge(PurgeConfig::default().queue().inflight());
        while self.serve() {}
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> fmt::Debug for BaseProducer<C, Part> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BaseProducer")
            .field("client", &self.client)
            .field("in_flight", &self.in_flight_count())
            .finish()
    }
}

/// A [`BaseProducer`] with a thread that polls it, and so runs its hooks. Clones share both.
///
/// When the last clone is dropped, it delivers for up to half a second more, and purges the rest.
#[must_use = "a producer that is dropped stops delivering"]
pub struct ThreadedProducer<C, Part: Partitioner = NoCustomPartitioner>
where
    C: ProducerContext<Part> + 'static,
{
    _poller: Arc<OwnedThread>,
    inner: Arc<BaseProducer<C, Part>>,
}

impl FromClientConfig for ThreadedProducer<DefaultProducerContext> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultProducerContext)
    }
}

impl<C, Part> FromClientConfigAndContext<C> for ThreadedProducer<C, Part>
where
    Part: Partitioner + Send + Sync + 'static,
    C: ProducerContext<Part> + 'static,
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let inner = Arc::new(BaseProducer::from_config_and_context(config, context)?);
        let producer = inner.clone();
        let poll = move |dropped| {
            producer.poll_until(None, dropped);
            let _ = producer.flush(LAST_DELIVERIES);
        };
        let thread = OwnedThread::spawn("producer polling thread", poll).map_err(creation_error)?;
        Ok(Self { _poller: Arc::new(thread), inner })
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> ThreadedProducer<C, Part> {
    /// See [`BaseProducer::send`].
    pub fn send<'a, K, P>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> Result<(), Refused<'a, K, P, C::DeliveryOpaque>>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        self.inner.send(record)
    }

    /// See [`BaseProducer::poll`]. There is no need to call it.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.inner.poll(timeout);
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> Producer<C, Part> for ThreadedProducer<C, Part> {
    as_for_inner_producer!(C, Part);
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> Clone for ThreadedProducer<C, Part> {
    fn clone(&self) -> Self {
        Self { _poller: self._poller.clone(), inner: self.inner.clone() }
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> fmt::Debug for ThreadedProducer<C, Part> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ThreadedProducer").field(&self.inner).finish()
    }
}
