//! The requests of a transaction, under either version of the protocol, and their IO.

use futures::{FutureExt, future::BoxFuture};
use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::{
        add_offsets_to_txn::AddOffsetsToTxnRequest,
        add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic},
        end_txn::EndTxnRequest,
        init_producer_id::InitProducerIdRequest,
        txn_offset_commit::TxnOffsetCommitRequest,
    },
};

use crate::{
    Error, ErrorKind, Result,
    metadata::{AnyBroker, Coordinated, Coordinator},
    net::{self, CallOptions, Pool},
    producer::producer_id::{ProducerIdAndEpoch, ProducerProtocol},
    transaction_offsets::GroupOffsets,
};

/// Later versions are for brokers alone.
const LAST_ADD_PARTITIONS_VERSION: i16 = 3;
/// A later version of EndTxn or TxnOffsetCommit tells the broker that the producer follows the second protocol.
const LAST_VERSION_OF_FIRST_PROTOCOL: i16 = 4;
/// Earlier versions of TxnOffsetCommit do not name the member and its generation (KIP-447).
const FIRST_VERSION_THAT_FENCES_MEMBERS: i16 = 3;
/// Later versions of TxnOffsetCommit name a topic only by its id.
const LAST_VERSION_WITH_TOPIC_NAMES: i16 = 5;
/// From this epoch on, a coordinator may rightly answer with a new producer id: aborting and starting anew take an
/// epoch each, and the highest is never given out.
const FIRST_EXHAUSTED_EPOCH: i16 = i16::MAX - 2;

/// One step of a transaction.
#[derive(Debug, Clone)]
pub(in crate::producer) enum TransactionStep {
    /// Gets a new epoch, which aborts whatever is open.
    Init {
        timeout_ms: i32,
    },
    AddPartitions(Vec<TopicPartition>),
    AddGroup(String),
    StoreOffsets(GroupOffsets),
    End {
        commit: bool,
    },
}

#[derive(Debug)]
pub(in crate::producer) enum CoordinatorRequest {
    Find(Coordinated),
    Take(TransactionStep, CoordinatorCall),
}

#[derive(Debug)]
pub(in crate::producer) enum CoordinatorReply {
    Found(Result<Coordinator>),
    /// With the identity to go on under, if the step changes it.
    Taken(Result<Option<ProducerIdAndEpoch>>),
}

pub(in crate::producer) fn start(
    request: CoordinatorRequest,
    brokers: &AnyBroker,
    pool: &Pool,
) -> BoxFuture<'static, CoordinatorReply> {
    match request {
        CoordinatorRequest::Find(of) => brokers.clone().coordinator(of).map(CoordinatorReply::Found).boxed(),
        CoordinatorRequest::Take(step, caller) => caller.take(step, pool.clone()).map(CoordinatorReply::Taken).boxed(),
    }
}

/// The first real error. The other items of a request that fails are only marked as not attempted.
fn check(what: &str, codes: impl IntoIterator<Item = ErrorCode>) -> Result<()> {
    let errors = codes.into_iter().filter(|code| !code.is_ok());
    match errors.min_by_key(|code| (*code == ErrorCode::OPERATION_NOT_ATTEMPTED, code.is_retriable())) {
        Some(code) => Err(Error::refused(what, code, None)),
        None => Ok(()),
    }
}

/// The coordinator to call, and the producer that calls it.
#[derive(Debug)]
pub(in crate::producer) struct CoordinatorCall {
    pub(super) to: Coordinator,
    pub(super) transactional_id: String,
    pub(super) identity: Option<ProducerIdAndEpoch>,
}

impl CoordinatorCall {
    async fn take(self, step: TransactionStep, pool: Pool) -> Result<Option<ProducerIdAndEpoch>> {
        match step {
            TransactionStep::Init { timeout_ms } => self.init(timeout_ms, pool).await.map(Some),
            TransactionStep::AddPartitions(partitions) => self.add_partitions(&partitions, pool).await.map(|()| None),
            TransactionStep::AddGroup(group) => self.add_group(group, pool).await.map(|()| None),
            TransactionStep::StoreOffsets(offsets) => {
                let source = offsets.source.clone();
                source.confirm().await?;
                let coordinator = self.to.clone();
                self.store_offsets(offsets, pool).await?;
                source.on_stored(coordinator);
                Ok(None)
            }
            TransactionStep::End { commit } => self.end(commit, pool).await,
        }
    }

    fn id_and_epoch(&self) -> (i64, i16) {
        self.identity.map_or((-1, -1), |identity| (identity.id, identity.epoch))
    }

    fn versioned(&self) -> CallOptions {
        match self.identity.map(|identity| identity.protocol) {
            Some(ProducerProtocol::TransactionsV2) => CallOptions::default(),
            _ => CallOptions::up_to(LAST_VERSION_OF_FIRST_PROTOCOL),
        }
    }

    async fn init(self, transaction_timeout_ms: i32, pool: Pool) -> Result<ProducerIdAndEpoch> {
        let (producer_id, producer_epoch) = self.id_and_epoch();
        let what = format!("to start a producer with transactional id {:?}", self.transactional_id);
        let version = pool.connect_to_node(self.to.node, &self.to.address).await?.transaction_version();
        let transactional_id = Some(self.transactional_id);
        let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms, producer_id, producer_epoch };
        let response = self.to.call(pool, request, CallOptions::default()).await?;
        check(&what, [response.error_code])?;
        // A coordinator that has forgotten the transactional id takes any caller for a new producer.
        if self.identity.is_some_and(|old| old.id != response.producer_id && old.epoch < FIRST_EXHAUSTED_EPOCH) {
            return Err(Error::new(ErrorKind::Fenced, "the coordinator no longer knows its producer id"));
        }
        let protocol = if version >= 2 { ProducerProtocol::TransactionsV2 } else { ProducerProtocol::TransactionsV1 };
        Ok(ProducerIdAndEpoch { id: response.producer_id, epoch: response.producer_epoch, protocol })
    }

    async fn add_partitions(self, partitions: &[TopicPartition], pool: Pool) -> Result<()> {
        let (producer_id, producer_epoch) = self.id_and_epoch();
        let topic =
            |first: &TopicPartition, partitions| AddPartitionsToTxnTopic { name: first.topic().to_owned(), partitions };
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.transactional_id,
            v3_and_below_producer_id: producer_id,
            v3_and_below_producer_epoch: producer_epoch,
            v3_and_below_topics: net::by_topic(partitions, TopicPartition::topic, TopicPartition::partition, topic),
            transactions: Vec::new(),
        };
        let response = self.to.call(pool, request, CallOptions::up_to(LAST_ADD_PARTITIONS_VERSION)).await?;
        let results = response.results_by_topic_v3_and_below.iter().flat_map(|topic| &topic.results_by_partition);
        check("to add partitions to the transaction", results.map(|result| result.partition_error_code))
    }

    async fn add_group(self, group_id: String, pool: Pool) -> Result<()> {
        let (producer_id, producer_epoch) = self.id_and_epoch();
        let transactional_id = self.transactional_id;
        let request = AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id };
        let response = self.to.call(pool, request, CallOptions::default()).await?;
        check("to add a group to the transaction", [response.error_code])
    }

    async fn store_offsets(self, offsets: GroupOffsets, pool: Pool) -> Result<()> {
        let (producer_id, producer_epoch) = self.id_and_epoch();
        let mut options = self.versioned();
        if offsets.topics.iter().any(|topic| topic.topic_id.is_zero()) {
            options.max_version = options.max_version.min(LAST_VERSION_WITH_TOPIC_NAMES);
        }
        let what = format!("the transaction's offsets for group {:?}", offsets.group);
        let version =
            pool.connect_to_node(self.to.node, &self.to.address).await?.version_of::<TxnOffsetCommitRequest>();
        if version < Some(FIRST_VERSION_THAT_FENCES_MEMBERS) {
            let message = format!(
                "cannot commit {what}: {} lacks TxnOffsetCommit version 3, so it would also take the offsets of a \
                 consumer that has lost its partitions. It needs Kafka 2.5 or later",
                self.to.address
            );
            return Err(Error::new(ErrorKind::Protocol, message));
        }
        let request = TxnOffsetCommitRequest {
            transactional_id: self.transactional_id,
            group_id: offsets.group,
            producer_id,
            producer_epoch,
            generation_id: offsets.generation,
            member_id: offsets.member_id,
            group_instance_id: offsets.instance_id,
            topics: offsets.topics,
        };
        let response = self.to.call(pool, request, options).await?;
        let results = response.topics.iter().flat_map(|topic| &topic.partitions);
        check(&what, results.map(|result| result.error_code)).map_err(|error| match error.kind() {
            // Were this tried again, the offsets could land on a new topic of the same name.
            ErrorKind::UnknownTopicOrPartition => {
                Error::new(ErrorKind::StaleOffsets, format!("the topic of the offsets is gone: {error}"))
            }
            // Versions that have topic names say ILLEGAL_GENERATION instead.
            _ if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => {
                Error::new(ErrorKind::StaleOffsets, format!("the consumer's group is gone: {error}"))
            }
            _ => error.stale_if_superseded(),
        })
    }

    async fn end(self, committed: bool, pool: Pool) -> Result<Option<ProducerIdAndEpoch>> {
        let (producer_id, producer_epoch) = self.id_and_epoch();
        let options = self.versioned();
        let request = EndTxnRequest { transactional_id: self.transactional_id, producer_id, producer_epoch, committed };
        let response = self.to.call(pool, request, options).await?;
        check(if committed { "to commit the transaction" } else { "to abort the transaction" }, [response.error_code])?;
        // Only the second version answers with the next epoch.
        let renewed = self.identity.filter(|_| response.producer_id >= 0);
        Ok(renewed.map(|old| ProducerIdAndEpoch { id: response.producer_id, epoch: response.producer_epoch, ..old }))
    }
}
