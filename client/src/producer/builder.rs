//! A producer's settings.

use std::{sync::Arc, time::Duration};

use ottla_transport::Turns;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    CloseOnDrop, Partitioner, Producer, ProducerState, TransactionalProducer, accumulator::Accumulator,
    dispatcher::Dispatcher, incomplete::IncompleteBatches, sender::Sender, transaction::TransactionMachine,
};
use crate::{
    Acks, Compression, KeyHash, Keyless, Result,
    context::ClientContext,
    metrics_push::MetricsPush,
    settings::{self, Config, Role, Settings, setting_methods},
    telemetry::RoleStats,
    time::wire_ms,
};

/// Builds a [`Producer`]. It starts from its client's settings.
#[derive(Debug, Clone)]
#[must_use = "a builder does nothing until it is built"]
pub struct ProducerBuilder {
    context: Arc<ClientContext>,
    settings: Settings,
    partitioner: Option<Arc<dyn Partitioner>>,
}

impl ProducerBuilder {
    pub(crate) fn new(context: Arc<ClientContext>) -> Self {
        Self { context, settings: Settings::default(), partitioner: None }
    }

    setting_methods! {
        /// Who must have a record before its send succeeds. Less than all turns idempotence off.
        acks(acks: Acks) = "acks";
        /// Whether the broker drops retries that it already has. It is on unless `acks` or `retries` rule it out.
        idempotence(enabled: bool) = "enable.idempotence";
        /// The name under which a producer's transactions outlive it. It needs `build_transactional`.
        transactional_id(id: &str) = "transactional.id";
        /// How long a transaction may stay open before its coordinator aborts it. The default is 60 s.
        transaction_timeout(timeout: Duration) = "transaction.timeout.ms";
        /// The largest batch of several records, in uncompressed bytes. Unset, a batch is ready at 16 KiB, and grows
        /// to at most 990,000 bytes while it cannot be sent.
        batch_size(bytes: usize) = "batch.size";
        /// How long a batch waits to fill. Unset, one that is awaited goes as soon as its broker is idle, and any
        /// other after 5 ms.
        linger(wait: Duration) = "linger.ms";
        /// The memory for batches that are not yet acknowledged. The default is 32 MiB.
        buffer_memory(bytes: usize) = "buffer.memory";
        /// How long `send` and `enqueue` may wait for memory and for a topic's metadata. The default is 60 s.
        max_block(wait: Duration) = "max.block.ms";
        /// The most bytes of batches in one request, which also limits a record. The default is 1 MiB.
        max_request_size(bytes: usize) = "max.request.size";
        /// How long after it is enqueued a record fails at the latest. Unset, a record fails after 120 s in which it
        /// got no nearer to being stored, so a backlog on a slow link is delivered.
        delivery_timeout(timeout: Duration) = "delivery.timeout.ms";
        /// How often a batch is sent again. By default only the delivery timeout limits that.
        retries(count: u32) = "retries";
        /// How many requests may await one broker's answer. The default is 5.
        max_in_flight(requests: usize) = "max.in.flight.requests.per.connection";
        /// The codec for batches. The default is none.
        compression(codec: Compression) = "compression.type";
        /// The codec's level: 1 to 9 for gzip, 1 to 17 for lz4, and up to 22 for zstd.
        compression_level(level: i32) = "compression.level";
        /// How a key picks its partition. The default agrees with the Java client.
        key_hash(hash: KeyHash) = "partitioner";
        /// Where keyless records go.
        keyless(keyless: Keyless) = "partitioner.keyless";
    }

    /// Chooses partitions with your own code, ahead of [`key_hash`](Self::key_hash) and [`keyless`](Self::keyless).
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// Checks the settings and starts the producer. It connects when it has something to send.
    pub async fn build(self) -> Result<Producer> {
        self.start(false)
    }

    /// Checks the settings, and registers the [`transactional_id`](Self::transactional_id) with its coordinator.
    ///
    /// That fences any earlier producer with the id, and takes up to `max.block.ms`.
    pub async fn build_transactional(self) -> Result<TransactionalProducer> {
        TransactionalProducer::start(self.start(true)?).await
    }

    fn start(self, is_transactional: bool) -> Result<Producer> {
        let context = &self.context;
        let mut config = context.config.clone();
        let mut problems = self.settings.apply(&mut config, Role::Producer);
        let compressor = config.producer.check(is_transactional, &mut problems);
        let compressor = settings::checked(compressor, problems)?;

        let Config { network, producer, .. } = config;
        let network = network.with_meter("producer", None);
        let config = Arc::new(producer);
        let wake = Arc::new(Notify::new());
        let dispatcher = Dispatcher::new(config.clone(), network.retry_backoff(), compressor, network.meter.clone());
        let incomplete = IncompleteBatches::new(&config, wake.clone(), network.meter.clone());
        let transactions = config
            .transactional_id
            .clone()
            .map(|id| TransactionMachine::new(id, wire_ms(config.transaction_timeout), network.retry_backoff()));
        let accumulator = Accumulator::new(config.clone(), self.partitioner, incomplete, transactions);
        let shared = Arc::new(ProducerState {
            accumulator: Mutex::new(accumulator),
            config,
            meter: network.meter.clone(),
            clock: context.clock.clone(),
            metadata: context.metadata.watch(network.auto_create_topics, wake.clone()),
            turns: Turns::default(),
            line: tokio::sync::Mutex::new(()),
            changed: Notify::new(),
        });
        let pool = context.new_pool(&network);
        let timeout_ms = wire_ms(network.request_timeout);
        // The task outlives the producer to deliver its records. It ends when each of them has an outcome.
        let sender = Sender::new(shared.clone(), dispatcher, pool, context.brokers.clone(), timeout_ms);
        let measured = shared.clone();
        let labels = Vec::from_iter(shared.config.transactional_id.clone().map(|id| ("transactional_id", id)));
        let metrics_push = MetricsPush::start(context, &network, labels, move || RoleStats::Producer(measured.stats()));
        tokio::spawn(async move {
            sender.run(wake).await;
            drop(metrics_push);
        });
        Ok(Producer(Arc::new(CloseOnDrop(shared))))
    }
}
