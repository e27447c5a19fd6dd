//! Requests without the client, to see what a broker really holds. They go to the bootstrap address.

use std::sync::Arc;

use bytes::Bytes;
use ottla::{ByteStream, Connector, Endpoint, ErrorCode};
use ottla_protocol::{
    batch::{BatchHeader, Batches},
    frame::{self, Request},
    messages::{delete_records::*, fetch::*, offset_fetch::*, produce::*},
};
use ottla_transport::{Address, EndpointParts, FrameReader, TcpConnector};
use tokio::io::AsyncWriteExt;

/// One connection, for the tests of the client. Those of the broker use `ottla-raw-requests`.
pub struct Inspector(FrameReader<Box<dyn ByteStream>>);

impl std::fmt::Debug for Inspector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Inspector")
    }
}

pub(crate) fn connector_of(parts: &EndpointParts) -> Arc<dyn Connector> {
    parts.connector.clone().unwrap_or_else(|| Arc::new(TcpConnector::default()))
}

impl Inspector {
    /// Connects to the first address.
    pub async fn connect(endpoint: &Endpoint) -> Self {
        let parts = EndpointParts::of(endpoint.clone());
        let Address { host, port } = Address::parse_list(&parts.bootstrap_servers).unwrap().remove(0);
        Self(FrameReader::new(connector_of(&parts).connect(&host, port).await.unwrap(), 1 << 28))
    }

    /// One request and its response.
    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.0
            .get_mut()
            .write_all_buf(&mut frame::encode_request(request, version, 1, "inspector").unwrap())
            .await
            .unwrap();
        frame::decode_response::<R>(self.0.next().await.unwrap().unwrap(), version).unwrap()
    }

    /// The headers of a partition's batches.
    pub async fn batches(&mut self, topic: &str, partition: i32) -> Vec<BatchHeader> {
        let partitions = vec![FetchPartition { partition, partition_max_bytes: 1 << 26, ..Default::default() }];
        let topics = vec![FetchTopic { topic: topic.to_owned(), partitions, ..Default::default() }];
        let data = self
            .call(&FetchRequest { topics, ..Default::default() }, 11)
            .await
            .responses
            .remove(0)
            .partitions
            .remove(0);
        assert_eq!(data.error_code, ErrorCode::NONE);
        Batches::new(&data.records.unwrap_or_default()).map(|batch| batch.unwrap().header).collect()
    }

    /// Appends a batch as it is, and gives the broker's code.
    pub async fn produce(&mut self, topic: &str, index: i32, batch: impl Into<Bytes>) -> ErrorCode {
        let partition_data = vec![PartitionProduceData { index, records: Some(batch.into()) }];
        let topic_data = vec![TopicProduceData { name: topic.to_owned(), partition_data, ..Default::default() }];
        let request = ProduceRequest { transactional_id: None, acks: -1, timeout_ms: 30_000, topic_data };
        self.call(&request, 8).await.responses[0].partition_responses[0].error_code
    }

    /// A group's offset.
    pub async fn committed(&mut self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        Some(self.offset(group, topic, partition, false).await.committed_offset).filter(|offset| *offset >= 0)
    }

    pub(crate) async fn offset(
        &mut self,
        group: &str,
        topic: &str,
        partition: i32,
        require_stable: bool,
    ) -> OffsetFetchResponsePartition {
        let topics = Some(vec![OffsetFetchRequestTopic { name: topic.to_owned(), partition_indexes: vec![partition] }]);
        let mut response = self
            .call(&OffsetFetchRequest { group_id: group.to_owned(), topics, require_stable, groups: Vec::new() }, 7)
            .await;
        assert_eq!(response.error_code, ErrorCode::NONE);
        response.topics.remove(0).partitions.remove(0)
    }

    /// Moves a partition's start to `offset`.
    pub async fn delete_records(&mut self, topic: &str, partition_index: i32, offset: i64) {
        let partitions = vec![DeleteRecordsPartition { partition_index, offset }];
        let request = DeleteRecordsRequest {
            topics: vec![DeleteRecordsTopic { name: topic.to_owned(), partitions }],
            timeout_ms: 30_000,
        };
        assert_eq!(self.call(&request, 2).await.topics[0].partitions[0].error_code, ErrorCode::NONE);
    }
}
