//! The three producers, and their hooks.
//!
//! A message goes straight into Ottla's buffer. A copy of it waits in the `outbox` until a poll finds its outcome.

pub mod base_producer;
pub mod future_producer;
mod outbox;
mod outlet;
mod parcel;
mod placement;
mod replies;

use std::sync::Arc;

pub use base_producer::{BaseProducer, BaseRecord, DeliveryResult, ThreadedProducer};
pub use future_producer::{DeliveryFuture, FutureProducer, FutureRecord};

use crate::{
    TopicPartitionList,
    client::{Client, ClientContext},
    consumer::ConsumerGroupMetadata,
    error::KafkaResult,
    util::{IntoOpaque, Timeout},
};

/// The partition that stands for none.
pub const PARTITION_UA: i32 = -1;

/// A producer's hooks.
pub trait ProducerContext<Part: Partitioner = NoCustomPartitioner>: ClientContext {
    /// What travels with each message to [`delivery`](Self::delivery).
    type DeliveryOpaque: IntoOpaque;

    /// Takes the outcome of each message that `send` accepted, once.
    fn delivery(&self, delivery_result: &DeliveryResult<'_>, delivery_opaque: Self::DeliveryOpaque);

    /// The program's own partitioner, if it has one.
    fn get_custom_partitioner(&self) -> Option<&Part> {
        None
    }
}

/// The program's own way of choosing partitions. It must not call the producer.
pub trait Partitioner {
    /// The partition for a message that names none. A message with no key is not asked about, unless
    /// `sticky.partitioning.linger.ms` is 0.
    fn partition(
        &self,
        topic_name: &str,
        key: Option<&[u8]>,
        partition_cnt: i32,
        is_partition_available: impl Fn(i32) -> bool,
    ) -> i32;
}

/// The partitioner of a context that has none.
#[derive(Debug, Clone)]
pub struct NoCustomPartitioner {}

impl Partitioner for NoCustomPartitioner {
    fn partition(&self, _: &str, _: Option<&[u8]>, _: i32, _: impl Fn(i32) -> bool) -> i32 {
        PARTITION_UA
    }
}

/// The default hooks, which ignore every outcome.
#[derive(Debug, Clone)]
pub struct DefaultProducerContext;

impl ClientContext for DefaultProducerContext {}

impl ProducerContext for DefaultProducerContext {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

/// What the three producers have in common.
pub trait Producer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    /// The client behind it, for lookups.
    fn client(&self) -> &Client<C>;

    /// Its hooks.
    fn context(&self) -> &Arc<C> {
        self.client().context()
    }

    /// How many messages have been accepted, and not yet been through the delivery hook.
    fn in_flight_count(&self) -> i32;

    /// Sends what is queued at once, and polls until every message has been through the delivery hook.
    fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Gives up on messages. The next poll reports them as purged.
    fn purge(&self, flags: PurgeConfig);

    /// Takes the `transactional.id` over from any earlier producer. Call it once, before the first transaction.
    fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Opens a transaction, which all messages join until it ends.
    fn begin_transaction(&self) -> KafkaResult<()>;

    /// Has a consumer's offsets committed with the transaction. They are sent in the background, so if the group refuses
    /// them, it is the commit that fails.
    fn send_offsets_to_transaction<T: Into<Timeout>>(
        &self,
        offsets: &TopicPartitionList,
        cgm: &ConsumerGroupMetadata,
        timeout: T,
    ) -> KafkaResult<()>;

    /// Flushes and commits. After a timeout, call it again.
    fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;

    /// Purges what is queued, and aborts. After a timeout, call it again.
    fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()>;
}

/// The methods of [`Producer`], for a wrapper whose field `inner` points to one.
macro_rules! as_for_inner_producer {
    ($context:ty, $part:ty) => {
        fn client(&self) -> &$crate::client::Client<$context> {
            $crate::producer::Producer::<$context, $part>::client(&*self.inner)
        }

        fn in_flight_count(&self) -> i32 {
            self.inner.in_flight_count()
        }

        fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.inner.flush(timeout)
        }

        fn purge(&self, flags: $crate::producer::PurgeConfig) {
            self.inner.purge(flags);
        }

        fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.inner.init_transactions(timeout)
        }

        fn begin_transaction(&self) -> KafkaResult<()> {
            self.inner.begin_transaction()
        }

        fn send_offsets_to_transaction<T: Into<Timeout>>(
            &self,
            offsets: &$crate::TopicPartitionList,
            cgm: &$crate::consumer::ConsumerGroupMetadata,
            timeout: T,
        ) -> KafkaResult<()> {
            self.inner.send_offsets_to_transaction(offsets, cgm, timeout)
        }

        fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.inner.commit_transaction(timeout)
        }

        fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
            self.inner.abort_transaction(timeout)
        }
    };
}
use as_for_inner_producer;

/// Declares the methods that set the fields which both kinds of record have.
macro_rules! record_setters {
    ($($method:ident($type:ty): $what:literal;)*) => {$(
        #[doc = concat!("Sets ", $what, ".")]
        pub fn $method(self, $method: $type) -> Self {
            Self { $method: Some($method), ..self }
        }
    )*};
}
use record_setters;

/// Which messages [`Producer::purge`] gives up on. The default is none.
#[derive(Debug, Clone, Copy, Default)]
pub struct PurgeConfig {
    queue: bool,
    inflight: bool,
}

impl PurgeConfig {
    /// Those that have not been sent.
    pub fn queue(self) -> Self {
        Self { queue: true, ..self }
    }

    /// Together with [`queue`](Self::queue), also those that await a broker's answer. They may still be stored.
    pub fn inflight(self) -> Self {
        Self { inflight: true, ..self }
    }

    /// Undoes [`queue`](Self::queue).
    pub fn no_queue(self) -> Self {
        Self { queue: false, ..self }
    }

    /// Undoes [`inflight`](Self::inflight).
    pub fn no_inflight(self) -> Self {
        Self { inflight: false, ..self }
    }

    /// It has no effect, since a purge never waits.
    pub fn non_blocking(self) -> Self {
        self
    }

    /// It has no effect either.
    pub fn blocking(self) -> Self {
        self
    }
}
