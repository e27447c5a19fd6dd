//! DeleteRecords: moves the start of a log forward, on every replica that runs.

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::delete_records::{
        DeleteRecordsPartition, DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse,
        DeleteRecordsTopicResult,
    },
};

use super::{Call, Serve};
use crate::settings::is_internal;

const HIGH_WATERMARK: i64 = -1;

impl Serve for DeleteRecordsRequest {
    async fn serve(self, call: &mut Call<'_>) -> DeleteRecordsResponse {
        let mut response = DeleteRecordsResponse::default();
        let deadline_ms = call.node.environment.clock.after(self.timeout_ms.into());
        for topic in self.topics {
            let mut partitions = Vec::with_capacity(topic.partitions.len());
            for wanted in &topic.partitions {
                partitions.push(entry(wanted, delete(call, &topic.name, wanted, deadline_ms).await));
            }
            response.topics.push(DeleteRecordsTopicResult { name: topic.name, partitions });
        }
        response
    }

    fn refuse(self, _: &Call<'_>, error: ErrorCode) -> DeleteRecordsResponse {
        let topics = self.topics.into_iter().map(|topic| DeleteRecordsTopicResult {
            partitions: topic.partitions.iter().map(|wanted| entry(wanted, Err(error))).collect(),
            name: topic.name,
        });
        DeleteRecordsResponse { topics: topics.collect(), ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| (topic.name.as_str(), Uuid::ZERO))
    }
}

async fn delete(
    call: &Call<'_>,
    topic: &str,
    wanted: &DeleteRecordsPartition,
    deadline_ms: i64,
) -> Result<i64, ErrorCode> {
    let replica = call.node.replicas.leader(topic, None, wanted.partition_index)?;
    if is_internal(topic) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    }
    let log = &replica.settings().log;
    if log.compact && !log.delete {
        return Err(ErrorCode::POLICY_VIOLATION);
    }
    let offset = if wanted.offset == HIGH_WATERMARK { replica.position().high_watermark } else { wanted.offset };
    let log_start = replica.delete_before(offset).await?;
    loop {
        let reported = replica.next_follower_report();
        let image = call.node.image();
        let followers = replica.followers()?;
        let mut running = followers.iter().filter(|follower| image.running_node(follower.node_id).is_some());
        if running.all(|follower| follower.log_start >= offset) {
            return Ok(log_start);
        }
        tokio::select! {
            biased;
            () = reported => {}
            () = call.node.image_replaced(&image) => {}
            () = call.node.environment.clock.sleep_until(deadline_ms) => return Err(ErrorCode::REQUEST_TIMED_OUT),
        }
    }
}

fn entry(wanted: &DeleteRecordsPartition, log_start: Result<i64, ErrorCode>) -> DeleteRecordsPartitionResult {
    DeleteRecordsPartitionResult {
        partition_index: wanted.partition_index,
        low_watermark: log_start.unwrap_or(-1),
        error_code: log_start.err().unwrap_or_default(),
    }
}
