//! Reading the group's offsets for partitions that were just assigned.
//!
//! Only offset -1 with no error at any level means that nothing is committed. Taking an error for that would reset
//! the partition, and so lose or repeat records.

use std::collections::BTreeMap;
use std::{collections::BTreeSet, sync::Arc};

use ottla_protocol::{
    ErrorCode, TopicPartition,
    messages::offset_fetch::{
        OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
        OffsetFetchResponse,
    },
};
use tokio::time::Instant;

use crate::{
    Error, ErrorKind, Result,
    consumer::{assignment::Assignment, cursor::Source, finished::FinishedOffsets, offsets::Offset},
    net::{self, CallOptions},
    time::Alarm,
};

/// The last version that names topics instead of giving their ids.
const LAST_VERSION_WITH_NAMES: i16 = 9;

/// The partitions in a request, each with its token.
pub(super) type Asked = Vec<(TopicPartition, u64)>;

pub(super) fn wanted(assignment: &Assignment, now: Instant, alarm: &mut Alarm) -> Asked {
    let waiting =
        assignment.cursors.iter().filter(|(_, cursor)| cursor.source == Source::Committed && cursor.is_active());
    waiting
        .filter(|(_, cursor)| !cursor.tenure.is_for_another_topic() && cursor.backoff.is_over(now, alarm))
        .map(|(partition, cursor)| (partition.clone(), cursor.token))
        .collect()
}

/// Without `require_stable`, an offset that a transaction is about to replace would be taken for the latest.
pub(in crate::consumer) fn request(
    partitions: &[TopicPartition],
    group: &str,
    require_stable: bool,
) -> (OffsetFetchRequest, CallOptions) {
    let topic = |partition: &TopicPartition, partition_indexes| OffsetFetchRequestTopic {
        name: partition.topic().to_owned(),
        partition_indexes,
    };
    let topics = net::by_topic(partitions, TopicPartition::topic, TopicPartition::partition, topic);
    // Version 8 moved the same fields into a list of groups.
    let nested = topics.iter().cloned().map(|OffsetFetchRequestTopic { name, partition_indexes }| {
        OffsetFetchRequestTopics { name, partition_indexes, ..Default::default() }
    });
    let groups = vec![OffsetFetchRequestGroup {
        group_id: group.to_owned(),
        topics: Some(nested.collect()),
        ..Default::default()
    }];
    let request = OffsetFetchRequest { group_id: group.to_owned(), topics: Some(topics), groups, require_stable };
    (request, CallOptions::up_to(LAST_VERSION_WITH_NAMES))
}

/// Asks for every offset that the group has.
pub(super) fn request_all(group: &str) -> (OffsetFetchRequest, CallOptions) {
    let groups = vec![OffsetFetchRequestGroup { group_id: group.to_owned(), topics: None, ..Default::default() }];
    let request = OffsetFetchRequest { group_id: group.to_owned(), topics: None, groups, require_stable: false };
    (request, CallOptions::up_to(LAST_VERSION_WITH_NAMES))
}

/// What a response says of each partition, in either layout.
pub(in crate::consumer) struct Answers<'a> {
    group: &'a str,
    partitions: BTreeMap<(&'a str, i32), (ErrorCode, Offset)>,
}

impl<'a> Answers<'a> {
    /// Fails with the error for the whole group, if there is one.
    pub(in crate::consumer) fn of(response: &'a OffsetFetchResponse, group: &'a str) -> Result<Self> {
        macro_rules! answers {
            ($from:expr) => {{
                let answers = $from.topics.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|answer| {
                        let offset = Offset::new(answer.committed_offset)
                            .with_leader_epoch(answer.committed_leader_epoch)
                            .with_metadata(answer.metadata.as_deref().unwrap_or_default());
                        ((topic.name.as_str(), answer.partition_index), (answer.error_code, offset))
                    })
                });
                ($from.error_code, answers.collect())
            }};
        }
        let (code, partitions) = match response.groups.first() {
            Some(group) => answers!(group),
            None => answers!(response),
        };
        let answers = Self { group, partitions };
        if code.is_ok() { Ok(answers) } else { Err(answers.refusal(code)) }
    }

    fn refusal(&self, code: ErrorCode) -> Error {
        Error::refused(format_args!("to read the offsets of group {:?}", self.group), code, None)
    }

    pub(in crate::consumer) fn committed(&self, partition: &TopicPartition) -> Result<Option<Offset>> {
        match self.partitions.get(&(partition.topic(), partition.partition())) {
            Some((ErrorCode::NONE, offset)) => Ok(Some(offset.clone()).filter(|offset| offset.next_offset() >= 0)),
            Some((code, _)) => Err(self.refusal(*code)),
            None => Err(Error::new(ErrorKind::Connection, format!("the answer to OffsetFetch leaves {partition} out"))),
        }
    }

    /// The topics in which the group has an offset.
    pub(super) fn topics(&self) -> BTreeSet<Arc<str>> {
        let committed = self.partitions.iter().filter(|(_, (_, offset))| offset.next_offset() >= 0);
        committed.map(|((topic, _), _)| Arc::from(*topic)).collect()
    }
}

/// Starts the partitions that were answered. Gives an error that concerns the coordinator and may pass.
pub(super) fn on_response(
    asked: Asked,
    response: Result<OffsetFetchResponse>,
    group: &str,
    assignment: &mut Assignment,
    now: Instant,
) -> Result<()> {
    let answers = response.as_ref().map_err(Error::clone).and_then(|response| Answers::of(response, group));
    if let Err(error) = &answers
        && error.is_retriable()
    {
        return Err(error.clone());
    }
    for (partition, token) in asked {
        let Some(cursor) = assignment.current(&partition, token).filter(|cursor| cursor.is_active()) else { continue };
        match answers.as_ref().map_err(Error::clone).and_then(|answers| answers.committed(&partition)) {
            Ok(offset) => {
                cursor.backoff.reset();
                let had_outage = cursor.outage.take().is_some();
                match offset {
                    Some(offset) => {
                        cursor.finished = FinishedOffsets::listed_in(&offset);
                        assignment.start_at(&partition, offset.position);
                    }
                    None => assignment.start_without_offset(&partition),
                }
                if had_outage {
                    assignment.topics.on_recovered(partition.topic());
                }
            }
            Err(error) if error.is_retriable() => cursor.note_outage(&partition, &error, now),
            Err(error) => assignment.on_refused(&partition, error, now),
        }
    }
    Ok(())
}
