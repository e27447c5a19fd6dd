//! ListOffsets: the ends of a partition, or the first record at or after a time.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::list_offsets::{
        ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsResponse,
        ListOffsetsTopicResponse,
    },
};
use ottla_storage::TimestampedOffset as Found;

use super::{Call, Serve, repeated};

const OFFSET_NOT_AVAILABLE_FROM: i16 = 5;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

impl Serve for ListOffsetsRequest {
    async fn serve(self, call: &mut Call<'_>) -> ListOffsetsResponse {
        let all =
            self.topics.iter().flat_map(|topic| topic.partitions.iter().map(|p| (&topic.name, p.partition_index)));
        let repeated = repeated(all);
        let mut response = ListOffsetsResponse::default();
        for topic in &self.topics {
            let mut partitions = Vec::with_capacity(topic.partitions.len());
            for wanted in &topic.partitions {
                let found = if repeated.contains(&(&topic.name, wanted.partition_index)) {
                    Err(ErrorCode::INVALID_REQUEST)
                } else {
                    find(call, &topic.name, wanted, self.isolation_level == 1).await
                };
                partitions.push(entry(wanted, found));
            }
            partitions.dedup();
            response.topics.push(ListOffsetsTopicResponse { name: topic.name.clone(), partitions });
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> ListOffsetsResponse {
        let topics = self.topics.into_iter().map(|topic| ListOffsetsTopicResponse {
            partitions: topic.partitions.iter().map(|wanted| entry(wanted, Err(error))).collect(),
            name: topic.name,
        });
        ListOffsetsResponse { topics: topics.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.name.as_str(), Uuid::ZERO))
    }
}

async fn find(
    call: &Call<'_>,
    topic: &str,
    wanted: &ListOffsetsPartition,
    committed: bool,
) -> Result<Option<Found>, ErrorCode> {
    let first_version = match wanted.timestamp {
        EARLIEST.. => 1,
        MAX_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        EARLIEST_PENDING_UPLOAD => 11,
        _ => i16::MAX,
    };
    if call.version() < first_version {
        return Err(ErrorCode::UNSUPPORTED_VERSION);
    }
    let (replica, leader_epoch) =
        call.node.replicas.leader_at(topic, wanted.partition_index, wanted.current_leader_epoch)?;
    // A new leader must not give an end below one that the last leader gave (KIP-207).
    let is_behind = !replica.has_caught_up(leader_epoch);
    let not_yet = match call.version() {
        ..OFFSET_NOT_AVAILABLE_FROM => ErrorCode::LEADER_NOT_AVAILABLE,
        _ => ErrorCode::OFFSET_NOT_AVAILABLE,
    };
    let end = replica.position().visible_end(committed);
    let record = match wanted.timestamp {
        LATEST if is_behind => return Err(not_yet),
        LATEST => return Ok(Some(Found { offset: end, timestamp: -1, leader_epoch })),
        EARLIEST | EARLIEST_LOCAL => return replica.earliest().await.map(Some),
        // Nothing is tiered.
        LATEST_TIERED | EARLIEST_PENDING_UPLOAD => return Ok(None),
        MAX_TIMESTAMP => replica.with_max_timestamp().await?,
        timestamp => replica.first_at_or_after(timestamp).await?,
    };
    let visible = record.filter(|record| record.offset < end);
    if visible.is_none() && is_behind { Err(not_yet) } else { Ok(visible) }
}

fn entry(wanted: &ListOffsetsPartition, found: Result<Option<Found>, ErrorCode>) -> ListOffsetsPartitionResponse {
    let blank = ListOffsetsPartitionResponse { partition_index: wanted.partition_index, ..Default::default() };
    match found {
        Ok(Some(Found { offset, timestamp, leader_epoch })) => {
            ListOffsetsPartitionResponse { offset, timestamp, leader_epoch, ..blank }
        }
        Ok(None) => blank,
        Err(error_code) => ListOffsetsPartitionResponse { error_code, ..blank },
    }
}
