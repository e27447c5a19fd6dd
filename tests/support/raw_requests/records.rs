//! Batches, and the requests that write and read partition 0 of a topic.

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    batch::{BatchBuilder, BatchHeader, Batches, NewRecord},
    compression::{Compression, Compressor, Decompressor},
    messages::{delete_records::*, fetch::*, list_offsets::*, offset_for_leader_epoch::*, produce::*},
};

use super::Raw;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

/// A record is written `key=value`, `value` with a null key, or `key=` for a tombstone.
fn push(builder: &mut BatchBuilder, timestamp_ms: i64, text: &str) {
    let (key, value) = text.split_once('=').map_or((None, text), |(key, value)| (Some(key.as_bytes()), value));
    builder.push(&NewRecord::new(timestamp_ms, key, Some(value.as_bytes()).filter(|value| !value.is_empty()), ()));
}

pub fn timed_batch(records: &[(i64, &str)], codec: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    records.iter().for_each(|&(timestamp_ms, text)| push(&mut builder, timestamp_ms, text));
    let header = builder.header();
    builder.finish_with(header, &mut Compressor::new(codec, None).unwrap()).unwrap()
}

pub fn batch(timestamp_ms: i64, records: &[&str]) -> Vec<u8> {
    timed_batch(&records.iter().map(|&text| (timestamp_ms, text)).collect::<Vec<_>>(), Compression::None)
}

/// Returns the batch with an edited header, and a length and CRC to match.
pub fn edited(mut batch: Vec<u8>, edit: impl FnOnce(&mut BatchHeader)) -> Vec<u8> {
    let mut header = BatchHeader::parse(&batch).unwrap();
    edit(&mut header);
    header.write(&mut batch);
    batch
}

pub fn sequenced(batch: Vec<u8>, producer_id: i64, epoch: i16, sequence: i32) -> Vec<u8> {
    edited(batch, |header| {
        (header.producer_id, header.producer_epoch, header.base_sequence) = (producer_id, epoch, sequence);
    })
}

/// An lz4 batch whose frame says that its blocks refer to each other.
pub fn linked_lz4_batch(timestamp_ms: i64) -> Vec<u8> {
    let mut batch = timed_batch(&[(timestamp_ms, "linked")], Compression::Lz4);
    // The frame's flags, block size and their checksum.
    batch[65..68].copy_from_slice(&[0x40, 0x40, 0xc0]);
    edited(batch, |_| {})
}

/// Each record as `offset:key=value`.
pub fn records_of(data: &PartitionData) -> Vec<String> {
    let (mut records, mut decompressor) = (Vec::new(), Decompressor::new(1 << 24));
    for batch in Batches::new(data.records.as_deref().unwrap_or_default()).map(Result::unwrap) {
        batch.verify_crc().unwrap();
        for record in batch.records(&mut decompressor).unwrap().map(Result::unwrap) {
            let offset = batch.header.base_offset + i64::from(record.offset_delta);
            let key = record.key.map(|key| format!("{}=", key.escape_ascii())).unwrap_or_default();
            records.push(format!("{offset}:{key}{}", record.value.unwrap_or_default().escape_ascii()));
        }
    }
    records
}

pub fn headers_of(data: &PartitionData) -> Vec<BatchHeader> {
    Batches::new(data.records.as_deref().unwrap_or_default()).map(|batch| batch.unwrap().header).collect()
}

pub fn produce_request(topic: &str, batch: impl Into<Bytes>) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index: 0, records: Some(batch.into()) }];
    let topic_data = vec![TopicProduceData { name: topic.into(), partition_data, ..Default::default() }];
    ProduceRequest { acks: -1, timeout_ms: 30_000, topic_data, ..Default::default() }
}

/// It does not wait.
pub fn fetch_request(topic: &str, fetch_offset: i64) -> FetchRequest {
    let partitions = vec![FetchPartition { fetch_offset, partition_max_bytes: 1 << 24, ..Default::default() }];
    let topics = vec![FetchTopic { topic: topic.into(), partitions, ..Default::default() }];
    FetchRequest { min_bytes: 1, topics, ..Default::default() }
}

pub fn list_offsets_request(topic: &str, timestamp: i64) -> ListOffsetsRequest {
    let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
    let topics = vec![ListOffsetsTopic { name: topic.into(), partitions }];
    ListOffsetsRequest { replica_id: -1, topics, timeout_ms: 30_000, ..Default::default() }
}

pub fn epoch_end_request(topic: &str, leader_epoch: i32) -> OffsetForLeaderEpochRequest {
    let partitions = vec![OffsetForLeaderPartition { leader_epoch, ..Default::default() }];
    OffsetForLeaderEpochRequest {
        replica_id: -1,
        topics: vec![OffsetForLeaderTopic { topic: topic.into(), partitions }],
    }
}

pub fn delete_records_request(topic: &str, offset: i64) -> DeleteRecordsRequest {
    let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset }];
    DeleteRecordsRequest { topics: vec![DeleteRecordsTopic { name: topic.into(), partitions }], timeout_ms: 30_000 }
}

impl Raw {
    pub async fn produce(&mut self, topic: &str, batch: Vec<u8>) -> PartitionProduceResponse {
        self.call(&produce_request(topic, batch)).await.responses.remove(0).partition_responses.remove(0)
    }

    /// Stores one batch, stamped now, and gives its offset.
    pub async fn store(&mut self, topic: &str, records: &[&str]) -> i64 {
        let stored = self.produce(topic, batch(self.now_ms(), records)).await;
        assert_eq!(stored.error_code, ErrorCode::NONE, "{:?}", stored.error_message);
        stored.base_offset
    }

    pub async fn fetch(&mut self, topic: &str, offset: i64) -> PartitionData {
        self.call(&fetch_request(topic, offset)).await.responses.remove(0).partitions.remove(0)
    }

    pub async fn list_offset(&mut self, topic: &str, timestamp: i64) -> ListOffsetsPartitionResponse {
        self.call(&list_offsets_request(topic, timestamp)).await.topics.remove(0).partitions.remove(0)
    }

    /// All that the partition holds.
    pub async fn records(&mut self, topic: &str) -> Vec<String> {
        let start = self.list_offset(topic, EARLIEST).await.offset;
        let data = self.fetch(topic, start).await;
        assert_eq!(data.error_code, ErrorCode::NONE);
        records_of(&data)
    }
}
