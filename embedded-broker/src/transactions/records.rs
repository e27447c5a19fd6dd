//! The records of `__transaction_state`, in Kafka's format. Each holds the whole state of one transactional id.

use std::sync::Arc;

use bytes::Bytes;
use ottla_protocol::{
    TopicPartition, messages,
    wire::{DecodeError, EncodeError, encode_versioned},
};

use super::{Transaction, TransactionStatus};
use crate::{
    keyed_records,
    producers::{ProducerIdAndEpoch, TransactionVersion},
};

const KEY_TYPE: i16 = 0;
/// The one that Kafka 4 writes, and the first that is flexible.
const VALUE_VERSION: i16 = 1;

messages! {
    struct TransactionLogValue {
        producer_id: i64,
        producer_epoch: i16,
        timeout_ms: i32,
        status: i8,
        partitions: Option<Vec<TopicPartitions>>,
        updated_ms: i64,
        started_ms: i64,
        previous_producer_id: i64 [1.., tag 0] = -1,
        next_producer_id: i64 [1.., tag 1] = -1,
        client_transaction_version: i16 [1.., tag 2],
    }

    struct TopicPartitions {
        topic: String,
        partitions: Vec<i32>,
    }
}

/// `None` is the tombstone of an id that has expired.
pub(super) fn encode(id: &str, state: Option<&Transaction>) -> Result<(Bytes, Option<Bytes>), EncodeError> {
    let value = state.map(|state| {
        let topics = state.topics().into_iter().map(|(topic, partitions)| TopicPartitions { topic, partitions });
        let value = TransactionLogValue {
            producer_id: state.producer.id,
            producer_epoch: state.producer.epoch,
            timeout_ms: state.timeout_ms,
            status: state.status as i8,
            partitions: (state.status != TransactionStatus::Empty).then(|| topics.collect()),
            updated_ms: state.updated_ms,
            started_ms: state.started_ms,
            previous_producer_id: state.previous_id.unwrap_or(-1),
            next_producer_id: state.next_id.unwrap_or(-1),
            // Kafka cannot tell a client of version 1 from one of version 0, and writes 0 for both.
            client_transaction_version: if state.protocol == TransactionVersion::V2 { 2 } else { 0 },
        };
        encode_versioned(&value, VALUE_VERSION, true)
    });
    Ok((encode_versioned(&id.to_owned(), KEY_TYPE, false)?, value.transpose()?))
}

/// `None` is a type of record from a later Kafka.
pub(super) fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<(String, Option<Transaction>)>, DecodeError> {
    if keyed_records::record_type(key)? != KEY_TYPE {
        return Ok(None);
    }
    Ok(Some((keyed_records::decode(key, None)?, value.map(decode_value).transpose()?)))
}

fn decode_value(bytes: &[u8]) -> Result<Transaction, DecodeError> {
    let value: TransactionLogValue = keyed_records::decode(bytes, Some(VALUE_VERSION))?;
    let status = TransactionStatus::ALL.into_iter().find(|&status| status as i8 == value.status);
    let partitions = value.partitions.into_iter().flatten().flat_map(|entry| {
        let topic: Arc<str> = entry.topic.into();
        entry.partitions.into_iter().map(move |index| TopicPartition::new(topic.clone(), index))
    });
    Ok(Transaction {
        producer: ProducerIdAndEpoch { id: value.producer_id, epoch: value.producer_epoch },
        previous_id: Some(value.previous_producer_id).filter(|&id| id >= 0),
        next_id: Some(value.next_producer_id).filter(|&id| id >= 0),
        superseded: None,
        timeout_ms: value.timeout_ms,
        status: status.ok_or(DecodeError::new("the transaction's status is not one that is ever stored"))?,
        partitions: partitions.collect(),
        started_ms: value.started_ms,
        updated_ms: value.updated_ms,
        protocol: if value.client_transaction_version >= 2 { TransactionVersion::V2 } else { TransactionVersion::V1 },
    })
}
