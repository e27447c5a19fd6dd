//! One pass over every partition: failing the batches that have run out of time, and finding those that can go.

use std::sync::Arc;

use ottla_protocol::{ErrorCode, TopicPartition};
use tokio::time::Instant;

use super::{
    accumulator::{TopicQueue, no_such_partition, topic_error},
    dispatcher::{BrokerState, SendPlan, TopicPipelines},
    open_batch::PartitionQueue,
    pipeline::{NextBatch, Pipeline, PipelineContext},
    producer_id::ProducerIdAndEpoch,
    transaction::TransactionMachine,
};
use crate::{Error, ErrorKind, metadata::Topic, net::ByNode};

/// A batch that could go now.
#[derive(Debug)]
pub(super) struct ReadyBatch {
    pub(super) node: i32,
    pub(super) created: Instant,
    pub(super) bytes: usize,
    pub(super) partition: TopicPartition,
    pub(super) is_new: bool,
    /// The identity that its turn was given under. A later partition of the same pass may retire it.
    pub(super) identity: Option<ProducerIdAndEpoch>,
}

pub(super) struct ReadyCheck<'a> {
    pub(super) context: PipelineContext<'a>,
    pub(super) nodes: &'a ByNode<BrokerState>,
    pub(super) transactions: Option<&'a mut TransactionMachine>,
    pub(super) now: Instant,
    /// The buffer is full or the producer is closing, so nothing lingers.
    pub(super) skips_linger: bool,
    pub(super) metadata_error: &'a Option<Error>,
    pub(super) plan: SendPlan,
    pub(super) candidates: Vec<ReadyBatch>,
}

/// What is known of where a topic's batches go.
struct TopicRoute<'a> {
    name: &'a Arc<str>,
    metadata: Option<&'a Topic>,
    problem: Option<ErrorCode>,
}

impl TopicRoute<'_> {
    fn leader(&self, index: i32) -> Option<i32> {
        self.metadata?.leader(index)?.node
    }

    fn partition(&self, index: i32) -> TopicPartition {
        TopicPartition::new(self.name.clone(), index)
    }
}

impl ReadyCheck<'_> {
    pub(super) fn topic(&mut self, name: &Arc<str>, queue: &mut TopicQueue, topic: &mut TopicPipelines) {
        if let Some(metadata) = &queue.metadata {
            if metadata.replaces(topic.id) {
                topic.pipelines.iter_mut().for_each(Pipeline::reset_trust);
                self.restart_sequences();
            }
            topic.id = metadata.id;
        }
        let route = TopicRoute { name, metadata: queue.metadata.as_deref(), problem: queue.problem };
        while let Some((batch, _)) = queue.unrouted.front()
            && self.has_expired(batch.created)
            && let Some((batch, _)) = queue.unrouted.pop_front()
        {
            let error = self.timed_out(format_args!("topic {name:?}"), Some(self.no_leader(&route)));
            self.context.incomplete.fail(batch.handle, error);
        }
        if let Some((batch, _)) = queue.unrouted.front() {
            self.warn_if_stuck(batch.created, name, None, |check| Some(check.no_leader(&route)));
        }
        let mut is_busy = !queue.unrouted.is_empty();
        self.plan.needs_metadata |= is_busy;

        for (index, (unsent, pipeline)) in (0..).zip(queue.partitions.iter_mut().zip(&mut topic.pipelines)) {
            if unsent.batches.is_empty() && pipeline.is_idle() {
                continue;
            }
            is_busy = true;
            let leader = route.leader(index).and_then(|node| self.nodes.get(&node));
            pipeline.note_progress(leader.and_then(|leader| leader.stored_at));
            self.fail_undeliverable(&route, index, unsent, pipeline);
            if let Some(created) = oldest(unsent, pipeline) {
                self.warn_if_stuck(pipeline.stuck_since(created), name, Some(index), |check| {
                    check.cause(&route, index, pipeline)
                });
            }
            match route.leader(index) {
                Some(node) => self.offer(node, unsent, pipeline, || route.partition(index)),
                None => self.plan.needs_metadata = true,
            }
        }

        if is_busy {
            queue.last_used = self.now;
            if queue.problem == Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) {
                self.plan.missing_topics.push(name.clone());
            }
        }
        if self.plan.alarm.reached(queue.last_used + self.context.config.topic_max_idle, self.now) {
            self.plan.forgotten.push(name.clone());
            // Were the topic used again, sequence 0 under this epoch would look like a retry, and be dropped.
            self.restart_sequences();
        }
    }

    /// Fails a partition's batches that have expired, or all of them if the partition no longer exists.
    fn fail_undeliverable(
        &mut self,
        route: &TopicRoute<'_>,
        index: i32,
        unsent: &mut PartitionQueue,
        pipeline: &mut Pipeline,
    ) {
        let partition_count = route.metadata.map(|metadata| metadata.leaders.len() as i32);
        while let Some(created) = oldest(unsent, pipeline) {
            let follows_progress = self.context.config.delivery_timeout_follows_progress();
            let since = if follows_progress { pipeline.stuck_since(created) } else { created };
            let error = match partition_count.filter(|count| index >= *count) {
                Some(count) => no_such_partition(route.name, index, count),
                _ if !self.has_expired(since) => return,
                _ => {
                    let cause = self.cause(route, index, pipeline);
                    self.timed_out(route.partition(index), cause).in_partition(&route.partition(index))
                }
            };
            if pipeline.first().is_some() {
                pipeline.fail_first(error, &mut self.context);
            } else if let Some(batch) = unsent.take_first() {
                self.context.incomplete.fail(batch.handle, error);
            }
        }
    }

    fn warn_if_stuck(
        &mut self,
        since: Instant,
        topic: &str,
        index: Option<i32>,
        cause: impl Fn(&Self) -> Option<Error>,
    ) {
        if self.context.incomplete.stall.is_due(
            since + self.context.config.longest_linger(),
            self.now,
            &mut self.plan.alarm,
        ) {
            tracing::warn!(
                messaging.destination.name = topic,
                messaging.destination.partition.id = index,
                waited = ?(self.now - since),
                error = %cause(self).unwrap_or_else(unanswered),
                "the producer makes no progress"
            );
        }
    }

    /// Why a partition's batches are not stored yet, if anything has failed.
    fn cause(&self, route: &TopicRoute<'_>, index: i32, pipeline: &Pipeline) -> Option<Error> {
        route.leader(index).map_or_else(|| Some(self.no_leader(route)), |node| self.obstacle(node, pipeline))
    }

    fn no_leader(&self, route: &TopicRoute<'_>) -> Error {
        let known = self.metadata_error.clone().or(route.problem.map(|code| topic_error(route.name, code)));
        known.unwrap_or_else(|| Error::new(ErrorKind::Connection, "it has no leader"))
    }

    fn restart_sequences(&mut self) {
        if let Some(identity) = self.context.producer_ids.current {
            self.context.producer_ids.retire(identity);
        }
    }

    fn has_expired(&mut self, since: Instant) -> bool {
        self.plan.alarm.reached(since + self.context.config.delivery_timeout(), self.now)
    }

    /// The last thing that kept a partition's batches from its leader.
    fn obstacle(&self, node: i32, pipeline: &Pipeline) -> Option<Error> {
        let unreachable = self.nodes.get(&node).and_then(|node| node.last_error.as_ref());
        unreachable.or(pipeline.last_error.as_ref()).or(self.context.producer_ids.last_error.as_ref()).cloned()
    }

    fn timed_out(&self, target: impl std::fmt::Display, cause: Option<Error>) -> Error {
        let timeout = self.context.config.delivery_timeout();
        let cause = cause.unwrap_or_else(unanswered);
        Error::new(ErrorKind::Timeout, format!("cannot deliver to {target} within {timeout:?} (delivery.timeout.ms)"))
            .after(Some(cause))
    }

    /// Makes a partition's next batch a candidate, if it is ready and its broker and pipeline can take it.
    fn offer(
        &mut self,
        node: i32,
        unsent: &PartitionQueue,
        pipeline: &mut Pipeline,
        partition: impl Fn() -> TopicPartition,
    ) {
        let (config, now, alarm) = (self.context.config, self.now, &mut self.plan.alarm);
        let Some(&BrokerState { open_from: Some(open_from), in_flight, .. }) = self.nodes.get(&node) else {
            self.plan.connect_to.insert(node, ());
            return;
        };
        let identity = self.context.producer_ids.current;
        if in_flight >= config.max_in_flight
            || !alarm.reached(open_from, now)
            || (config.is_idempotent() && identity.is_none())
        {
            return;
        }
        let (created, bytes, is_new) = match (pipeline.next_batch(node, identity, now, alarm), unsent.batches.front()) {
            (NextBatch::Admitted(batch), _) => (batch.created, batch.uncompressed_bytes, false),
            (NextBatch::New, Some(batch))
                if self.skips_linger || batch.is_ready(config, in_flight == 0, now, alarm) =>
            {
                (batch.created, batch.builder.size(), true)
            }
            _ => return,
        };
        let partition = partition();
        if self.transactions.as_mut().is_none_or(|machine| machine.admits(&partition, now, alarm)) {
            self.candidates.push(ReadyBatch { node, created, bytes, partition, is_new, identity });
        }
    }
}

/// When a partition's oldest batch was begun. It is in the pipeline if any is.
fn oldest(unsent: &PartitionQueue, pipeline: &Pipeline) -> Option<Instant> {
    pipeline.first().map(|batch| batch.created).or(unsent.batches.front().map(|batch| batch.created))
}

fn unanswered() -> Error {
    Error::new(ErrorKind::Timeout, "its leader has not answered")
}
