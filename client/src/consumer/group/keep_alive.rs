//! Keeping the offsets of quiet partitions from expiring.
//!
//! Under `assign` and the consumer protocol, Kafka counts `offsets.retention.minutes` from each offset's last commit. So
//! a partition with no traffic would lose its offset, and a restart would skip or replay. What is committed again is
//! what the coordinator holds, and not our own position, so that an operator's reset stands.

use std::time::Duration;

use ottla_protocol::{TopicPartition, messages::offset_fetch::OffsetFetchResponse};
use tokio::time::Instant;

use super::starts::{Answers, Asked};
use crate::{
    Result,
    consumer::{Offset, Offsets, assignment::Assignment, cursor::Cursor, offsets::Mark},
    time::Alarm,
};

/// A partition is committed again after at most two of these, and the shortest retention that Kafka allows is a minute.
const INTERVAL: Duration = Duration::from_secs(20);

#[derive(Debug)]
enum Stage {
    Idle,
    Fetching(Asked),
    /// These must be the next to be committed, or they could undo a later commit.
    Fetched(Offsets),
}

#[derive(Debug)]
pub(super) struct KeepAlive {
    due_at: Instant,
    stage: Stage,
}

fn is_quiet(cursor: &Cursor) -> bool {
    !cursor.was_committed_lately && !cursor.tenure.is_revoking && !cursor.tenure.is_for_another_topic()
}

impl KeepAlive {
    pub(super) fn new(now: Instant) -> Self {
        Self { due_at: now + INTERVAL, stage: Stage::Idle }
    }

    pub(super) fn is_due(&self, now: Instant, alarm: &mut Alarm) -> bool {
        alarm.reached(self.due_at, now)
    }

    /// Begins a round, and gives the partitions whose offsets must be fetched for it.
    pub(super) fn begin(
        &mut self,
        assignment: &mut Assignment,
        now: Instant,
        alarm: &mut Alarm,
    ) -> Vec<TopicPartition> {
        self.due_at = now + INTERVAL;
        alarm.set(self.due_at);
        let mut asked = Asked::new();
        for (partition, cursor) in &mut assignment.cursors {
            if is_quiet(cursor) {
                asked.push((partition.clone(), cursor.token));
            }
            cursor.was_committed_lately = false;
        }
        let partitions = asked.iter().map(|(partition, _)| partition.clone()).collect();
        self.stage = Stage::Fetching(asked);
        partitions
    }

    /// After an error, the round ends, and the next one tries again.
    pub(super) fn on_fetched(
        &mut self,
        response: Result<OffsetFetchResponse>,
        group: &str,
        assignment: &mut Assignment,
    ) -> Result<()> {
        let Stage::Fetching(asked) = std::mem::replace(&mut self.stage, Stage::Idle) else { return Ok(()) };
        let response = response?;
        let answers = Answers::of(&response, group)?;
        let marks = asked.into_iter().filter_map(|(partition, token)| {
            let cursor = assignment.current(&partition, token)?;
            // If the offset has expired already, as after a long outage, ours is the last that the group had.
            let offset = answers.committed(&partition).ok()?.or(cursor.progress.committed().map(Offset::new))?;
            Some(Mark { partition, offset, token, is_explicit: false })
        });
        self.stage = Stage::Fetched(Offsets(marks.collect()));
        Ok(())
    }

    /// The offsets to commit again, if a round has just fetched any.
    pub(super) fn take_fetched(&mut self, assignment: &mut Assignment) -> Option<Offsets> {
        let Stage::Fetched(mut offsets) = std::mem::replace(&mut self.stage, Stage::Idle) else { return None };
        offsets.0.retain(|mark| assignment.current(&mark.partition, mark.token).is_some_and(|cursor| is_quiet(cursor)));
        offsets.0.retain(|mark| !assignment.in_open_transactions.contains(&mark.partition));
        Some(offsets).filter(|offsets| !offsets.is_empty())
    }
}
