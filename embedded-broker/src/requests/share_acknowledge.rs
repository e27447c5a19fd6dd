//! ShareAcknowledge: answered once the acknowledgements are stored. ShareFetch takes its own through here too.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{
    ErrorCode, Uuid,
    messages::{
        share_acknowledge::{
            AcknowledgeTopic, AcknowledgeType, AcknowledgementBatch, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
            ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareAcknowledgeTopicResponse,
        },
        share_fetch::{CLOSING_EPOCH, OPENING_EPOCH},
    },
};

use super::{Call, Serve};
use crate::{
    error::Refusal,
    metadata::PartitionId,
    shares::{Acknowledgement, SessionKey, ShareSession},
};

/// Java writes its random ids with 22 characters, and other clients with up to this many.
const MAX_MEMBER_ID_BYTES: usize = 36;

/// Refuses the topics that the client may not read. A session has topics that its request does not name, so they cannot
/// be taken out beforehand.
pub(super) type TopicCheck<'a> = &'a (dyn Fn(Uuid) -> Result<(), ErrorCode> + Sync);

impl Serve for ShareAcknowledgeRequest {
    async fn serve(self, call: &mut Call<'_>) -> ShareAcknowledgeResponse {
        serve(self, call, &|_| Ok(())).await
    }

    fn refuse(self, _: &Call<'_>, error_code: ErrorCode) -> ShareAcknowledgeResponse {
        ShareAcknowledgeResponse { error_code, ..Default::default() }
    }

    fn topics(&self) -> impl Iterator<Item = (&str, Uuid)> {
        self.topics.iter().map(|topic| ("", topic.topic_id))
    }
}

pub(super) async fn serve(
    request: ShareAcknowledgeRequest,
    call: &Call<'_>,
    check_topic: TopicCheck<'_>,
) -> ShareAcknowledgeResponse {
    let epoch = request.share_session_epoch;
    let session = session_key(call, &request.group_id, &request.member_id).and_then(|key| match epoch {
        OPENING_EPOCH => Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH),
        _ => call.node.shares.continue_session(&key, epoch),
    });
    let session = match session {
        Ok(session) => session,
        Err(error) => return request.refuse(call, error),
    };
    let outcomes = acknowledge(&session, request.topics, request.is_renew_ack, check_topic).await;
    if epoch == CLOSING_EPOCH {
        session.close();
    }
    let mut hints = LeaderHints::default();
    let mut topics: BTreeMap<Uuid, Vec<PartitionData>> = BTreeMap::new();
    for (id, outcome) in outcomes {
        let (error_code, error_message) = Refusal::fields(outcome);
        let current_leader = hints.after(call, id, error_code);
        let data = PartitionData { partition_index: id.index, error_code, error_message, current_leader };
        topics.entry(id.topic_id).or_default().push(data);
    }
    let responses =
        topics.into_iter().map(|(topic_id, partitions)| ShareAcknowledgeTopicResponse { topic_id, partitions });
    ShareAcknowledgeResponse {
        acquisition_lock_timeout_ms: call.node.share_settings_of(&session.key().group).lock_duration_ms,
        responses: responses.collect(),
        node_endpoints: hints.endpoints(call),
        ..Default::default()
    }
}

pub(super) fn session_key(
    call: &Call<'_>,
    group: &Option<String>,
    member: &Option<String>,
) -> Result<SessionKey, ErrorCode> {
    call.node.check_share_groups_enabled()?;
    match (group.as_deref(), member.as_deref()) {
        (Some(group), Some(member)) if !group.is_empty() && (1..=MAX_MEMBER_ID_BYTES).contains(&member.len()) => {
            Ok(SessionKey { group: group.into(), member: member.into() })
        }
        _ => Err(ErrorCode::INVALID_REQUEST),
    }
}

/// Returns an outcome for each partition that has acknowledgements.
pub(super) async fn acknowledge(
    session: &ShareSession,
    topics: Vec<AcknowledgeTopic>,
    may_renew: bool,
    check_topic: TopicCheck<'_>,
) -> BTreeMap<PartitionId, Result<(), Refusal>> {
    let mut batches: BTreeMap<PartitionId, Vec<AcknowledgementBatch>> = BTreeMap::new();
    for AcknowledgeTopic { topic_id, partitions } in topics {
        for partition in partitions.into_iter().filter(|it| !it.acknowledgement_batches.is_empty()) {
            let id = PartitionId { topic_id, index: partition.partition_index };
            batches.entry(id).or_default().extend(partition.acknowledgement_batches);
        }
    }
    let mut begun = Vec::new();
    for (id, batches) in batches {
        let begin = || {
            check_topic(id.topic_id)?;
            let said = parse(&batches, may_renew)?;
            Ok(session.partition(id)?.acknowledge(session.key().member.clone(), said))
        };
        begun.push((id, begin()));
    }
    let mut outcomes = BTreeMap::new();
    for (id, begun) in begun {
        let outcome = match begun {
            Ok(stored) => stored.await,
            Err(refusal) => Err(refusal),
        };
        outcomes.insert(id, outcome);
    }
    outcomes
}

fn parse(batches: &[AcknowledgementBatch], may_renew: bool) -> Result<Vec<Acknowledgement>, Refusal> {
    let invalid = |reason| Refusal::new(ErrorCode::INVALID_REQUEST, reason);
    let mut said = Vec::new();
    let mut next_offset = 0;
    for AcknowledgementBatch { first_offset, last_offset, acknowledge_types } in batches {
        if *first_offset < next_offset || !(*first_offset..i64::MAX).contains(last_offset) {
            return Err(invalid("The batches of acknowledgements must ascend, and must not overlap."));
        }
        next_offset = last_offset + 1;
        let offsets_for_a_type = match acknowledge_types.len() as i64 {
            1 => next_offset - first_offset,
            count if count == next_offset - first_offset => 1,
            _ => return Err(invalid("A batch needs one type of acknowledgement, or one for each offset.")),
        };
        let mut start = *first_offset;
        for codes in acknowledge_types.chunk_by(|a, b| a == b) {
            let kind = AcknowledgeType::of_code(codes[0]).filter(|kind| may_renew || *kind != AcknowledgeType::Renew);
            let kind = kind.ok_or_else(|| invalid("The type of acknowledgement is unknown, or needs IsRenewAck."))?;
            let end = start + offsets_for_a_type * codes.len() as i64;
            said.push(Acknowledgement { offsets: start..end, kind });
            start = end;
        }
    }
    Ok(said)
}

/// The leaders that one response names, for a client that came to the wrong node (KIP-951).
#[derive(Default)]
pub(super) struct LeaderHints(BTreeSet<i32>);

impl LeaderHints {
    /// What to say beside `error`. Like Kafka, it says 0 and 0 where there is nothing to say.
    pub(super) fn after(&mut self, call: &Call<'_>, id: PartitionId, error: ErrorCode) -> LeaderIdAndEpoch {
        if error != ErrorCode::NOT_LEADER_OR_FOLLOWER {
            return LeaderIdAndEpoch::default();
        }
        let (leader_id, leader_epoch) = call.leader_hint("", Some(id.topic_id), id.index).unwrap_or((-1, -1));
        self.0.insert(leader_id);
        LeaderIdAndEpoch { leader_id, leader_epoch }
    }

    pub(super) fn endpoints(self, call: &Call<'_>) -> Vec<NodeEndpoint> {
        let located = self.0.into_iter().filter_map(|id| call.locate(id));
        located.map(|it| NodeEndpoint { node_id: it.node_id, host: it.host, port: it.port, rack: it.rack }).collect()
    }
}
