//! The producer that gives a future for each message.

use std::{
    error::Error,
    fmt,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures::channel::oneshot;

pub use super::replies::{Delivery, OwnedDeliveryResult};
use super::{
    BaseRecord, DeliveryResult, NoCustomPartitioner, Partitioner, Producer, ProducerContext, ThreadedProducer,
    as_for_inner_producer, record_setters,
    replies::{Receiver, Replies, Reply},
};
use crate::{
    Statistics,
    client::{ClientContext, DefaultClientContext, OAuthToken},
    config::{ClientConfig, FromClientConfig, FromClientConfigAndContext, RDKafkaLogLevel},
    error::{KafkaError, KafkaResult},
    message::{Message, OwnedHeaders, OwnedMessage, Timestamp, ToBytes},
    types::RDKafkaErrorCode,
    util::{AsyncRuntime, DefaultRuntime, Timeout},
};

/// How long `send` waits before it tries a full queue again.
const QUEUE_RETRY: Duration = Duration::from_millis(100);

/// A message to send. Its key and value are copied.
#[derive(Debug)]
pub struct FutureRecord<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> {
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
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> FutureRecord<'a, K, P> {
    /// An empty message for a topic.
    pub fn to(topic: &'a str) -> Self {
        Self { topic, partition: None, payload: None, key: None, timestamp: None, headers: None }
    }

    record_setters! {
        partition(i32): "its partition";
        payload(&'a P): "its value";
        key(&'a K): "its key";
        timestamp(i64): "its time, in milliseconds since the Unix epoch";
        headers(OwnedHeaders): "its headers";
    }

    fn into_message(self) -> OwnedMessage {
        let [payload, key] =
            [self.payload.map(P::to_bytes), self.key.map(K::to_bytes)].map(|bytes| bytes.map(<[u8]>::to_vec));
        let timestamp = self.timestamp.map_or(Timestamp::NotAvailable, Timestamp::from);
        OwnedMessage::new(
            payload,
            key,
            self.topic.into(),
            timestamp,
            self.partition.unwrap_or(super::PARTITION_UA),
            0,
            self.headers,
        )
    }
}

/// The program's hooks, with a delivery hook that completes each message's future.
#[derive(Debug, Clone)]
pub struct FutureProducerContext<C: ClientContext + 'static>(C);

impl<C: ClientContext + 'static> ClientContext for FutureProducerContext<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = C::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, fac: &str, log_message: &str) {
        C::log(&self.0, level, fac, log_message);
    }

    fn stats(&self, statistics: Statistics) {
        C::stats(&self.0, statistics);
    }

    fn stats_raw(&self, statistics: &[u8]) {
        C::stats_raw(&self.0, statistics);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        C::error(&self.0, error, reason);
    }

    fn generate_oauth_token(&self, oauthbearer_config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        C::generate_oauth_token(&self.0, oauthbearer_config)
    }
}

impl<C: ClientContext + 'static, Part: Partitioner> ProducerContext<Part> for FutureProducerContext<C> {
    type DeliveryOpaque = Reply;

    fn delivery(&self, delivery_result: &DeliveryResult<'_>, reply: Self::DeliveryOpaque) {
        let stored = delivery_result.as_ref().map(|it| Delivery {
            partition: it.partition(),
            offset: it.offset(),
            timestamp: it.timestamp(),
        });
        reply.send(stored.map_err(|(error, message)| (error.clone(), message.detach())));
    }
}

/// A message's outcome. The message is sent whether or not this is awaited.
pub struct DeliveryFuture(Receiver);

impl fmt::Debug for DeliveryFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeliveryFuture").finish_non_exhaustive()
    }
}

impl Future for DeliveryFuture {
    type Output = Result<OwnedDeliveryResult, oneshot::Canceled>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(cx)
    }
}

/// A [`ThreadedProducer`] that gives a future for each message. It is cheap to clone.
#[must_use = "a producer that is dropped stops delivering"]
pub struct FutureProducer<C = DefaultClientContext, R = DefaultRuntime, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ClientContext + 'static,
{
    inner: Arc<ThreadedProducer<FutureProducerContext<C>, Part>>,
    replies: Arc<Replies>,
    _runtime: PhantomData<fn() -> R>,
}

impl<R: AsyncRuntime> FromClientConfig for FutureProducer<DefaultClientContext, R> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        config.create_with_context(DefaultClientContext)
    }
}

impl<C: ClientContext + 'static, R: AsyncRuntime> FromClientConfigAndContext<C> for FutureProducer<C, R> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let inner = Arc::new(config.create_with_context(FutureProducerContext(context))?);
        Ok(Self { inner, replies: Arc::new(Replies::new()), _runtime: PhantomData })
    }
}

impl<C: ClientContext + 'static, R: AsyncRuntime> FutureProducer<C, R> {
    /// Sends a message and waits for its outcome. If the queue is full, it waits up to `queue_timeout` for room.
    pub async fn send<K, P, T>(&self, mut record: FutureRecord<'_, K, P>, queue_timeout: T) -> OwnedDeliveryResult
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
        T: Into<Timeout>,
    {
        let deadline = queue_timeout.into().deadline();
        loop {
            record = match self.send_result(record) {
                Ok(outcome) => return outcome.await.expect("a hook has panicked on the producer's thread"),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), record))
                    if deadline.is_none_or(|at| Instant::now() < at) =>
                {
                    record
                }
                Err((error, record)) => return Err((error, record.into_message())),
            };
            R::delay_for(QUEUE_RETRY).await;
        }
    }

    /// Queues a message and returns at once, or gives it back with the reason.
    pub fn send_result<'a, K, P>(
        &self,
        record: FutureRecord<'a, K, P>,
    ) -> Result<DeliveryFuture, (KafkaError, FutureRecord<'a, K, P>)>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        let FutureRecord { topic, partition, payload, key, timestamp, headers } = record;
        let (reply, outcome) = self.replies.channel();
        match self.inner.send(BaseRecord { topic, partition, payload, key, timestamp, headers, delivery_opaque: reply })
        {
            Ok(()) => Ok(DeliveryFuture(outcome)),
            Err((error, refused)) => {
                Err((error, FutureRecord { topic, partition, payload, key, timestamp, headers: refused.headers }))
            }
        }
    }

    /// See [`ThreadedProducer::poll`].
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.inner.poll(timeout);
    }
}

impl<C: ClientContext + 'static, R: AsyncRuntime, Part: Partitioner> Producer<FutureProducerContext<C>, Part>
    for FutureProducer<C, R, Part>
{
    as_for_inner_producer!(FutureProducerContext<C>, Part);
}

impl<C: ClientContext + 'static, R> Clone for FutureProducer<C, R> {
    fn clone(&self) -> Self {
        Self { inner: Arc::clone(&self.inner), replies: Arc::clone(&self.replies), _runtime: PhantomData }
    }
}

impl<C: ClientContext + 'static, R, Part: Partitioner> fmt::Debug for FutureProducer<C, R, Part> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FutureProducer").field(&self.inner).finish()
    }
}
