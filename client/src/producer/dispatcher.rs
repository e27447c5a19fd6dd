//! The sender's state: every partition's pipeline, and the making of requests from them.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use ottla_protocol::{TopicPartition, Uuid, compression::Compressor, means_stale_metadata};
use ottla_transport::Address;
use tokio::time::Instant;

use super::{
    accumulator::Accumulator,
    attempt::SendAttempt,
    batch::MAX_COMPRESSION_OVERHEAD_BYTES,
    completion::Outcome,
    pipeline::{Pipeline, PipelineContext},
    produce_call::InFlightBatch,
    producer_id::ProducerIds,
    ready_check::{ReadyBatch, ReadyCheck},
};
use crate::{
    Error, Result,
    net::ByNode,
    settings::ProducerConfig,
    telemetry::Meter,
    time::{Alarm, Backoff},
};

/// The most that a batch adds to a request beside its own bytes and its topic's name.
const FRAMING_BYTES: usize = 32;

/// What the sender knows of one broker.
#[derive(Debug, Default)]
pub(super) struct BrokerState {
    /// When it next takes a request, or `None` without a connection.
    pub(super) open_from: Option<Instant>,
    pub(super) in_flight: usize,
    /// When it last stored a batch.
    pub(super) stored_at: Option<Instant>,
    pub(super) last_error: Option<Error>,
}

/// What the sender should do now.
#[derive(Debug, Default)]
pub(super) struct SendPlan {
    /// By node, the batches whose turn it is, in the order of their partitions.
    pub(super) requests: ByNode<Vec<ReadyBatch>>,
    pub(super) connect_to: ByNode<()>,
    pub(super) needs_metadata: bool,
    /// Topics that have batches to send, and that the brokers do not know.
    pub(super) missing_topics: Vec<Arc<str>>,
    /// Topics that have been idle for `metadata.max.idle.ms`.
    pub(super) forgotten: Vec<Arc<str>>,
    pub(super) alarm: Alarm,
}

#[derive(Debug, Default)]
pub(super) struct TopicPipelines {
    pub(super) id: Uuid,
    pub(super) pipelines: Vec<Pipeline>,
}

#[derive(Debug)]
pub(super) struct Dispatcher {
    config: Arc<ProducerConfig>,
    backoff: Backoff,
    compressor: Compressor,
    topics: BTreeMap<Arc<str>, TopicPipelines>,
    pub(super) nodes: ByNode<BrokerState>,
    pub(super) producer_ids: ProducerIds,
}

impl Dispatcher {
    pub(super) fn new(config: Arc<ProducerConfig>, backoff: Backoff, compressor: Compressor) -> Self {
        let producer_ids = ProducerIds::new(backoff.clone());
        Self { config, backoff, compressor, topics: BTreeMap::new(), nodes: ByNode::new(), producer_ids }
    }

    /// Fails what has expired, and takes the batches of at most one request per broker out of the accumulator.
    pub(super) fn plan(
        &mut self,
        accumulator: &mut Accumulator,
        metadata_error: &Option<Error>,
        now: Instant,
    ) -> SendPlan {
        if std::mem::take(&mut accumulator.starved) {
            accumulator.incomplete.flush();
        }
        if let Some(machine) = &accumulator.transactions {
            self.producer_ids.current = machine.identity;
        }
        if let Some(abort_reason) =
            accumulator.incomplete.abort_reason.clone().filter(|_| !accumulator.incomplete.is_settled())
        {
            self.fail_all(accumulator, &abort_reason);
        }
        let mut check = ReadyCheck {
            transactions: accumulator.transactions.as_mut(),
            skips_linger: accumulator.closed.is_some(),
            context: PipelineContext {
                config: &self.config,
                incomplete: &mut accumulator.incomplete,
                producer_ids: &mut self.producer_ids,
            },
            nodes: &self.nodes,
            now,
            metadata_error,
            plan: SendPlan::default(),
            candidates: Vec::new(),
        };
        for (name, queue) in &mut accumulator.topics {
            let topic = self.topics.entry(name.clone()).or_default();
            topic
                .pipelines
                .resize_with(queue.partitions.len().max(topic.pipelines.len()), || Pipeline::new(self.backoff.clone()));
            check.topic(name, queue, topic);
        }
        let ReadyCheck { mut plan, candidates, .. } = check;
        for name in &plan.forgotten {
            accumulator.topics.remove(name);
            // A transactional producer cannot raise its own epoch, so it must remember its sequences.
            if accumulator.transactions.is_none() {
                self.topics.remove(name);
            }
        }
        self.select(candidates, accumulator, &mut plan);
        plan
    }

    /// Fills each broker's request, oldest batch first so that no partition starves. The first batch always fits.
    fn select(&mut self, mut candidates: Vec<ReadyBatch>, accumulator: &mut Accumulator, plan: &mut SendPlan) {
        if candidates.is_empty() {
            return;
        }
        candidates.sort_by_key(|candidate| (candidate.node, candidate.created));
        let mut room_bytes = 0;
        let mut wire_room_bytes = 0;
        for candidate in candidates {
            let ReadyBatch { node, bytes, partition, is_new, .. } = &candidate;
            let wire_bytes = bytes + MAX_COMPRESSION_OVERHEAD_BYTES + partition.topic().len() + FRAMING_BYTES;
            let request = plan.requests.entry(*node).or_default();
            if request.is_empty() {
                room_bytes = self.config.max_request_bytes;
                wire_room_bytes = self.config.wire_limit_bytes();
            } else if *bytes > room_bytes || wire_bytes > wire_room_bytes {
                continue;
            }
            room_bytes = room_bytes.saturating_sub(*bytes);
            wire_room_bytes = wire_room_bytes.saturating_sub(wire_bytes);
            if *is_new
                && let Some(queue) = accumulator.topics.get_mut(partition.topic())
                && let Some((pipeline, _)) = find(&mut self.topics, partition)
                && let Some(batch) = queue.partitions[partition.partition() as usize].take_first()
            {
                pipeline.admit(batch.into());
            }
            request.push(candidate);
        }
        plan.requests.iter_mut().for_each(|(_, request)| request.sort_by(|a, b| a.partition.cmp(&b.partition)));
    }

    /// Numbers and seals the batches of a planned request. This compresses, so it runs outside the lock.
    pub(super) fn send(
        &mut self,
        node: i32,
        to: &Address,
        batches: Vec<ReadyBatch>,
        meter: &Meter,
    ) -> Vec<(InFlightBatch, Bytes)> {
        self.nodes.entry(node).or_default().in_flight += 1;
        let sent = batches.into_iter().filter_map(|ReadyBatch { partition, identity, .. }| {
            let (pipeline, topic_id) = find(&mut self.topics, &partition)?;
            let (batch_id, bytes) =
                pipeline.send(node, identity, &mut self.compressor, self.config.max_request_bytes)?;
            let attempt = SendAttempt::begin(pipeline.batch(batch_id)?, bytes.len(), &partition, to, meter);
            Some((InFlightBatch { partition, topic_id, batch_id, attempt }, bytes))
        });
        sent.collect()
    }

    /// Takes in what became of a request's batches. Gives whether metadata should be refreshed.
    pub(super) fn on_response(
        &mut self,
        node: i32,
        outcomes: impl Iterator<Item = (InFlightBatch, Result<Outcome>)>,
        accumulator: &mut Accumulator,
        now: Instant,
    ) -> bool {
        let node = self.nodes.entry(node).or_default();
        node.in_flight -= 1;
        accumulator.transactions.iter_mut().for_each(|machine| machine.on_written(now));
        let mut context = PipelineContext {
            config: &self.config,
            incomplete: &mut accumulator.incomplete,
            producer_ids: &mut self.producer_ids,
        };
        let mut is_stale = false;
        for (InFlightBatch { partition, batch_id, attempt, .. }, result) in outcomes {
            attempt.end(&result, &context.incomplete.meter);
            let Some((pipeline, _)) = find(&mut self.topics, &partition) else { continue };
            match result {
                Ok(stored) => {
                    node.stored_at = Some(now);
                    pipeline.on_stored(batch_id, stored, context.incomplete, now);
                }
                Err(error) => {
                    tracing::debug!(%partition, %error, "a batch was not acknowledged");
                    is_stale |= error.code().is_none_or(means_stale_metadata);
                    if let Some(limit_bytes) = pipeline.on_failed(batch_id, error, &mut context, now)
                        && let Some(topic) = accumulator.topics.get_mut(partition.topic())
                    {
                        topic.limit_bytes = topic.limit_bytes.min(limit_bytes);
                    }
                }
            }
        }
        is_stale
    }

    /// Fails every batch with `error`, each saying whether it may have been written.
    pub(super) fn fail_all(&mut self, accumulator: &mut Accumulator, error: &Error) {
        let mut context = PipelineContext {
            config: &self.config,
            incomplete: &mut accumulator.incomplete,
            producer_ids: &mut self.producer_ids,
        };
        for pipeline in self.topics.values_mut().flat_map(|topic| &mut topic.pipelines) {
            while pipeline.first().is_some() {
                pipeline.fail_first(error.clone(), &mut context);
            }
        }
        accumulator.topics.values_mut().for_each(|topic| topic.fail_all(context.incomplete, error));
    }

    /// Whether no request is in flight.
    pub(super) fn is_quiet(&self) -> bool {
        self.nodes.values().all(|node| node.in_flight == 0)
    }

    /// The latest reason why something could not be sent.
    pub(super) fn last_error(&self) -> Option<Error> {
        let pipelines = self.topics.values().flat_map(|topic| &topic.pipelines).map(|pipeline| &pipeline.last_error);
        let nodes = self.nodes.values().map(|node| &node.last_error);
        nodes.chain(pipelines).chain([&self.producer_ids.last_error]).find_map(Clone::clone)
    }
}

fn find<'a>(
    topics: &'a mut BTreeMap<Arc<str>, TopicPipelines>,
    partition: &TopicPartition,
) -> Option<(&'a mut Pipeline, Uuid)> {
    let topic = topics.get_mut(partition.topic())?;
    Some((topic.pipelines.get_mut(partition.partition() as usize)?, topic.id))
}
