//! What a replica does only while it leads: take writes, wait for its followers, and hear from them.
//!
//! Each call names the leader epoch that its caller saw, and fails if that has ended. The log may have been cut since,
//! so that an offset from then holds another record now.

use std::sync::Arc;

use bytes::Bytes;
use ottla_protocol::ErrorCode;
use ottla_storage::{Appended, Log, Origin};
use tokio::sync::Notify;

use super::{Node, Replica, leadership::Leadership, maintenance::FlushTimers};
use crate::{controller::IsrChange, error::Refusal, transactions::VerificationGuard};

impl Replica {
    /// The epoch in which this replica leads.
    pub(crate) fn leading_epoch(&self) -> Result<i32, ErrorCode> {
        let state = self.state.lock();
        state.position.leader_epoch.filter(|_| state.leadership.is_some()).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    fn with_leadership<T>(&self, epoch: i32, visit: impl FnOnce(&mut Leadership) -> T) -> Result<T, ErrorCode> {
        let mut state = self.state.lock();
        let is_current = state.position.leader_epoch == Some(epoch);
        state.leadership.as_mut().filter(|_| is_current).map(visit).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// Whether a write with `acks=all` may begin.
    pub(crate) fn check_in_sync_replicas(&self, epoch: i32) -> Result<(), ErrorCode> {
        let has_enough = self.with_leadership(epoch, |leadership| leadership.has_enough_in_sync())?;
        if has_enough { Ok(()) } else { Err(ErrorCode::NOT_ENOUGH_REPLICAS) }
    }

    /// Whether the high watermark has reached all that earlier leaders may have shown to consumers (KIP-207).
    pub(crate) fn has_caught_up(&self, epoch: i32) -> bool {
        let (start_offset, position) =
            (self.with_leadership(epoch, |leadership| leadership.start_offset), self.position());
        start_offset.is_ok_and(|offset| position.high_watermark >= offset.unwrap_or(position.log_end))
    }

    /// Appends one batch. A transaction's batch is refused if the transaction has ended meanwhile.
    pub(crate) async fn append(
        self: &Arc<Self>,
        epoch: i32,
        batch: Bytes,
        origin: Origin,
        within: Option<VerificationGuard>,
    ) -> Result<Appended, Refusal> {
        if origin == Origin::Coordinator {
            self.check_in_sync_replicas(epoch)?;
        }
        let replica = self.clone();
        let append = move |log: &mut Log, now_ms| {
            if let Some(Err(refusal)) = within.as_ref().map(|verification| verification.check(log, &batch)) {
                return Ok(Err(refusal));
            }
            let appended = log.append(&batch, epoch, origin, now_ms)?;
            replica.note_appended(if appended.is_duplicate { 0 } else { batch.len() });
            Ok(Ok((appended, FlushTimers::needed_by(log))))
        };
        let (appended, needed) = self.in_epoch(epoch, append).await??;
        self.schedule_flushes(needed);
        Ok(appended)
    }

    /// Waits until the high watermark has reached `offset`.
    pub(crate) async fn replicated(&self, epoch: i32, offset: i64, deadline_ms: i64) -> Result<(), ErrorCode> {
        let (mut position, mut changed) = (self.position(), None::<Arc<Notify>>);
        loop {
            if position.leader_epoch != Some(epoch) {
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
            }
            if position.high_watermark >= offset {
                return Ok(());
            }
            if let Some(changed) = &changed {
                tokio::select! {
                    biased;
                    () = changed.notified() => {}
                    () = self.environment.clock.sleep_until(deadline_ms) => return Err(ErrorCode::REQUEST_TIMED_OUT),
                }
            }
            position = self.watch(changed.get_or_insert_default());
        }
    }

    /// Waits until all that the log holds now is replicated.
    pub(crate) async fn replicated_to_end(&self, epoch: i32, deadline_ms: i64) -> Result<(), ErrorCode> {
        self.replicated(epoch, self.position().log_end, deadline_ms).await
    }

    /// Hears how far a follower has copied. Returns whether it should now be added to the in-sync set.
    pub(super) async fn report(
        self: &Arc<Self>,
        node: &Arc<Node>,
        epoch: i32,
        end_offset: i64,
    ) -> Result<bool, Refusal> {
        if !self.with_leadership(epoch, |leadership| leadership.lacks_report(node.id, end_offset))? {
            return Ok(false);
        }
        let (replica, node) = (self.clone(), node.clone());
        // Under the log's lock, so that the high watermark cannot pass a follower while it is judged.
        let report = move |log: &mut Log, _| {
            Ok(replica.with_leadership(epoch, |leadership| leadership.report(&node, end_offset, log.high_watermark())))
        };
        Ok(self.in_epoch(epoch, report).await??)
    }

    /// The change to the in-sync set that is due. A follower that has been behind since that time or before is out.
    pub(super) fn isr_change(&self, behind_since_ms: i64) -> Option<IsrChange> {
        let in_sync = self.state.lock().leadership.as_mut()?.isr_change(behind_since_ms)?;
        Some(IsrChange { topic_id: self.topic_id, index: self.partition.partition(), in_sync })
    }
}
