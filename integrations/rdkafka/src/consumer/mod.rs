//! The two consumers, and their hooks.
//!
//! On the client's thread, the `driver` polls Ottla's consumer and fills the `inbox`. The program's polls take from that,
//! and run the hooks. As in librdkafka, a group only offers partitions: what is read is what the program has assigned, which
//! by default [`ConsumerContext::rebalance`] does.

pub mod base_consumer;
mod commits;
mod driver;
mod extras;
mod inbox;
mod lookups;
pub mod stream_consumer;

use std::{sync::Arc, time::Duration};

pub use base_consumer::BaseConsumer;
pub use stream_consumer::{MessageStream, StreamConsumer};

use crate::{
    Offset, TopicPartitionList,
    client::{Client, ClientContext},
    config::RDKafkaLogLevel,
    error::{KafkaError, KafkaResult},
    groups::GroupList,
    logs,
    message::BorrowedMessage,
    metadata::Metadata,
    types::RDKafkaRespErr,
    util::Timeout,
};

/// What a group has decided.
#[derive(Debug, Clone)]
pub enum Rebalance<'a> {
    /// These partitions are this member's now.
    Assign(&'a TopicPartitionList),
    /// These are to be handed back.
    Revoke(&'a TopicPartitionList),
    /// The rebalance failed.
    Error(KafkaError),
}

/// A consumer's hooks. They run within a poll, and may call the consumer.
pub trait ConsumerContext: ClientContext + Sized {
    /// Assigns or unassigns what the group has decided, between the two hooks below. An override must do so itself:
    /// the group waits until revoked partitions are unassigned.
    fn rebalance(&self, base_consumer: &BaseConsumer<Self>, err: RDKafkaRespErr, tpl: &mut TopicPartitionList) {
        let rebalance = match err {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(tpl),
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS => Rebalance::Revoke(tpl),
            other => Rebalance::Error(KafkaError::Rebalance(other.into())),
        };
        self.pre_rebalance(base_consumer, &rebalance);
        let applied = match (&rebalance, base_consumer.rebalance_protocol()) {
            (Rebalance::Assign(added), RebalanceProtocol::Cooperative) => base_consumer.incremental_assign(added),
            (Rebalance::Assign(all), _) => base_consumer.assign(all),
            (Rebalance::Revoke(removed), RebalanceProtocol::Cooperative) => base_consumer.incremental_unassign(removed),
            _ => base_consumer.unassign(),
        };
        if let Err(error) = applied {
            logs::write(RDKafkaLogLevel::Warning, format_args!("the rebalance was not applied: {error}"));
        }
        self.post_rebalance(base_consumer, &rebalance);
    }

    /// Runs before the assignment changes. Revoked partitions can still be committed.
    fn pre_rebalance(&self, _base_consumer: &BaseConsumer<Self>, _rebalance: &Rebalance<'_>) {}

    /// Runs after it has changed, and before any message of a new partition is returned.
    fn post_rebalance(&self, _base_consumer: &BaseConsumer<Self>, _rebalance: &Rebalance<'_>) {}

    /// Takes the outcome of each commit, whether the program or auto-commit made it.
    fn commit_callback(&self, _result: KafkaResult<()>, _offsets: &TopicPartitionList) {}

    /// It is never called, since a poll is woken for whatever happens.
    fn main_queue_min_poll_interval(&self) -> Timeout {
        Duration::from_secs(1).into()
    }
}

/// The default hooks.
#[derive(Debug, Clone, Default)]
pub struct DefaultConsumerContext;

impl ClientContext for DefaultConsumerContext {}

impl ConsumerContext for DefaultConsumerContext {}

/// Whether a commit is waited for.
#[derive(Debug, Clone, Copy)]
pub enum CommitMode {
    /// The call blocks until the coordinator has answered.
    Sync = 0,
    /// The call returns at once, and the outcome goes to [`ConsumerContext::commit_callback`].
    Async = 1,
}

/// A consumer's place in its group, to send with a transaction's offsets.
#[derive(Debug)]
pub struct ConsumerGroupMetadata(ottla::GroupMetadata);

impl ConsumerGroupMetadata {
    pub(crate) fn member(&self) -> &ottla::GroupMetadata {
        &self.0
    }
}

/// How a group moves partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RebalanceProtocol {
    /// The consumer has not joined one yet.
    None,
    /// Every member hands back all of its partitions first.
    Eager,
    /// Only those that move are handed back.
    Cooperative,
}

/// What the two consumers have in common. All but the lookups of metadata need a `group.id`.
pub trait Consumer<C = DefaultConsumerContext>
where
    C: ConsumerContext,
{
    /// The client behind it.
    fn client(&self) -> &Client<C>;

    /// Its hooks.
    fn context(&self) -> &Arc<C> {
        self.client().context()
    }

    /// Its place in its group now.
    fn group_metadata(&self) -> Option<ConsumerGroupMetadata>;

    /// Joins the group for these topics, in place of any others. One that begins with `^` is a regular expression.
    fn subscribe(&self, topics: &[&str]) -> KafkaResult<()>;

    /// Leaves the group, once a poll has handed its partitions back.
    fn unsubscribe(&self);

    /// Reads exactly these partitions, each from its offset in the list or else from the group's. A consumer that is
    /// subscribed reads them until the next rebalance, even those that the group has given to other members.
    fn assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;

    /// Stops reading all partitions. Under auto-commit their stored offsets are committed.
    fn unassign(&self) -> KafkaResult<()>;

    /// Reads these partitions too. It fails if one is assigned already.
    fn incremental_assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;

    /// Stops reading these partitions. It fails if one is not assigned.
    fn incremental_unassign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;

    /// Moves an assigned partition. With a timeout of zero, it does not wait until the place has been found.
    fn seek<T: Into<Timeout>>(&self, topic: &str, partition: i32, offset: Offset, timeout: T) -> KafkaResult<()>;

    /// Moves several. The result has each one's error.
    fn seek_partitions<T: Into<Timeout>>(
        &self,
        topic_partition_list: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>;

    /// Commits these offsets, each of which is that of the next message to read.
    fn commit(&self, topic_partition_list: &TopicPartitionList, mode: CommitMode) -> KafkaResult<()>;

    /// Commits the stored offsets. It fails with `NoOffset` if none is beyond the last commit.
    fn commit_consumer_state(&self, mode: CommitMode) -> KafkaResult<()>;

    /// Commits the offset after this message.
    fn commit_message(&self, message: &BorrowedMessage<'_>, mode: CommitMode) -> KafkaResult<()>;

    /// Stores the offset after `offset`, for the next commit.
    fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()>;

    /// Stores the offset after this message.
    fn store_offset_from_message(&self, message: &BorrowedMessage<'_>) -> KafkaResult<()>;

    /// Stores these offsets as they are. It needs `enable.auto.offset.store=false`.
    fn store_offsets(&self, tpl: &TopicPartitionList) -> KafkaResult<()>;

    /// The topics that are subscribed to, each with the partition -1.
    fn subscription(&self) -> KafkaResult<TopicPartitionList>;

    /// The partitions that are assigned, each with the offset that it was assigned at.
    fn assignment(&self) -> KafkaResult<TopicPartitionList>;

    /// Whether the partitions that are being revoked may already belong to another member.
    fn assignment_lost(&self) -> bool;

    /// The group's offsets for the assigned partitions.
    fn committed<T>(&self, timeout: T) -> KafkaResult<TopicPartitionList>
    where
        T: Into<Timeout>,
        Self: Sized;

    /// The group's offsets for these partitions.
    fn committed_offsets<T: Into<Timeout>>(
        &self,
        tpl: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>;

    /// Each assigned partition's first offset at or after this time, or else [`Offset::End`].
    fn offsets_for_timestamp<T>(&self, timestamp: i64, timeout: T) -> KafkaResult<TopicPartitionList>
    where
        T: Into<Timeout>,
        Self: Sized;

    /// The same for these partitions, each of which has a time in place of its offset.
    fn offsets_for_times<T>(&self, timestamps: TopicPartitionList, timeout: T) -> KafkaResult<TopicPartitionList>
    where
        T: Into<Timeout>,
        Self: Sized;

    /// For each assigned partition, the offset after the last message that was returned since it was assigned or sought.
    fn position(&self) -> KafkaResult<TopicPartitionList>;

    /// See [`Client::fetch_metadata`].
    fn fetch_metadata<T>(&self, topic: Option<&str>, timeout: T) -> KafkaResult<Metadata>
    where
        T: Into<Timeout>,
        Self: Sized,
    {
        self.client().fetch_metadata(topic, timeout)
    }

    /// See [`Client::fetch_watermarks`].
    fn fetch_watermarks<T>(&self, topic: &str, partition: i32, timeout: T) -> KafkaResult<(i64, i64)>
    where
        T: Into<Timeout>,
        Self: Sized,
    {
        self.client().fetch_watermarks(topic, partition, timeout)
    }

    /// See [`Client::fetch_group_list`].
    fn fetch_group_list<T>(&self, group: Option<&str>, timeout: T) -> KafkaResult<GroupList>
    where
        T: Into<Timeout>,
        Self: Sized,
    {
        self.client().fetch_group_list(group, timeout)
    }

    /// Stops returning the messages of these partitions. A pause outlasts a rebalance.
    fn pause(&self, partitions: &TopicPartitionList) -> KafkaResult<()>;

    /// Ends a pause.
    fn resume(&self, partitions: &TopicPartitionList) -> KafkaResult<()>;

    /// How its group moves partitions.
    fn rebalance_protocol(&self) -> RebalanceProtocol;
}
