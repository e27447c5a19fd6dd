//! What can be asked of one transactional id, and the step that each operation takes from each state.

use ottla_protocol::{ErrorCode, TopicPartition};

use super::{Transaction, TransactionStatus, transaction::EndAction};
use crate::producers::{ProducerIdAndEpoch, TransactionVersion};

#[derive(Debug)]
pub(crate) enum Operation {
    /// Gives the id to a producer, and fences whoever had it. `claimed` is who a running producer says it is.
    Init { timeout_ms: i32, claimed: Option<ProducerIdAndEpoch> },
    /// Makes partitions part of the producer's transaction, and begins one if need be.
    Add { producer: ProducerIdAndEpoch, partitions: Vec<TopicPartition>, version: TransactionVersion },
    /// Checks that a partition is part of the producer's open transaction.
    Verify { producer: ProducerIdAndEpoch, partition: TopicPartition },
    /// Commits or aborts.
    End { producer: ProducerIdAndEpoch, commit: bool, version: TransactionVersion },
    /// Finishes a decided transaction, aborts one that has timed out, or forgets an id that has expired.
    MeetDeadline,
    /// Only waits for the operations before it.
    Wait,
}

#[derive(Debug)]
pub(super) struct Inputs<'a> {
    pub(super) state: Option<&'a Transaction>,
    /// Given only after [`Step::NeedProducerId`].
    pub(super) new_producer_id: Option<i64>,
    pub(super) now_ms: i64,
    pub(super) id_expiration_ms: i64,
    /// The protocol by which the coordinator aborts unasked.
    pub(super) broker_version: TransactionVersion,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Done,
    /// Get a producer id from the controller, and ask again.
    NeedProducerId,
    /// Store this state, which ends the operation. `None` forgets the id.
    Store(Option<Transaction>),
    /// Store this decision, and then write its markers.
    Decide(Transaction),
    WriteMarkers,
}

impl Operation {
    pub(super) fn next_step(&self, inputs: &Inputs<'_>) -> Result<Step, ErrorCode> {
        let Some(state) = inputs.state else { return self.first_step(inputs) };
        match *self {
            Self::Init { timeout_ms, claimed } => {
                state.check_init(claimed)?;
                if state.status == TransactionStatus::Ongoing {
                    Ok(abort(state, claimed.is_some(), inputs))
                } else if !state.has_bumped(claimed) && inputs.lacks_id_for_bump(state) {
                    Ok(Step::NeedProducerId)
                } else {
                    Ok(Step::Store(Some(state.initialized(claimed, inputs.new_producer_id, timeout_ms, inputs.now_ms))))
                }
            }
            Self::Add { producer, ref partitions, version } => {
                if state.covers(producer, partitions)? {
                    return Ok(Step::Done);
                }
                Ok(Step::Store(Some(state.extended(partitions, version, inputs.now_ms))))
            }
            Self::Verify { producer, ref partition } => {
                let is_covered = state.covers(producer, std::slice::from_ref(partition))?;
                if is_covered { Ok(Step::Done) } else { Err(ErrorCode::TRANSACTION_ABORTABLE) }
            }
            Self::End { producer, commit, version } => {
                if state.check_end(producer, commit, version)? == EndAction::Repeat {
                    return Ok(Step::Done);
                }
                let decision = state.decided(commit, version, inputs.now_ms);
                Ok(match version {
                    TransactionVersion::V1 => Step::Decide(decision),
                    TransactionVersion::V2 if inputs.lacks_id_for_bump(state) => Step::NeedProducerId,
                    TransactionVersion::V2 => Step::Decide(decision.fencing(inputs.new_producer_id, true)),
                })
            }
            // An operation that was queued before this one may have moved the deadline.
            Self::MeetDeadline if inputs.now_ms < state.deadline_ms(inputs.id_expiration_ms) => Ok(Step::Done),
            Self::MeetDeadline => Ok(match state.status {
                TransactionStatus::PrepareCommit | TransactionStatus::PrepareAbort => Step::WriteMarkers,
                TransactionStatus::Ongoing => abort(state, inputs.broker_version == TransactionVersion::V2, inputs),
                _ => Step::Store(None),
            }),
            Self::Wait => Ok(Step::Done),
        }
    }

    /// The step for an id that was never initialized, or has expired.
    fn first_step(&self, inputs: &Inputs<'_>) -> Result<Step, ErrorCode> {
        match (self, inputs.new_producer_id) {
            (Self::Init { .. }, None) => Ok(Step::NeedProducerId),
            (&Self::Init { timeout_ms, .. }, Some(id)) => {
                Ok(Step::Store(Some(Transaction::new(ProducerIdAndEpoch { id, epoch: 0 }, timeout_ms, inputs.now_ms))))
            }
            (Self::MeetDeadline | Self::Wait, _) => Ok(Step::Done),
            _ => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
        }
    }
}

impl Inputs<'_> {
    fn lacks_id_for_bump(&self, state: &Transaction) -> bool {
        state.is_exhausted() && self.new_producer_id.is_none()
    }
}

/// Aborts without the producer's asking. With `may_resume`, the producer can ask for the new epoch and carry on.
fn abort(state: &Transaction, may_resume: bool, inputs: &Inputs<'_>) -> Step {
    if inputs.lacks_id_for_bump(state) {
        return Step::NeedProducerId;
    }
    Step::Decide(state.decided(false, inputs.broker_version, inputs.now_ms).fencing(inputs.new_producer_id, may_resume))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(operation: &Operation, state: Option<&Transaction>, new_producer_id: Option<i64>, now_ms: i64) -> Step {
        let broker_version = TransactionVersion::V2;
        operation.next_step(&Inputs { state, new_producer_id, now_ms, id_expiration_ms: 9000, broker_version }).unwrap()
    }

    fn ongoing(epoch: i16) -> Transaction {
        let state = Transaction::new(ProducerIdAndEpoch { id: 7, epoch }, 1000, 0);
        state.extended(&[TopicPartition::new("t", 0)], TransactionVersion::V2, 0)
    }

    #[test]
    fn a_new_producer_aborts_the_open_transaction_before_it_gets_its_epoch() {
        let init = Operation::Init { timeout_ms: 1000, claimed: None };
        let Step::Decide(decision) = step(&init, Some(&ongoing(0)), None, 1) else { panic!("no decision") };
        assert_eq!((decision.status, decision.producer.epoch), (TransactionStatus::PrepareAbort, 1));
        let Step::Store(Some(state)) = step(&init, Some(&decision.completed(2)), None, 2) else { panic!("no state") };
        assert_eq!((state.status, state.producer.epoch), (TransactionStatus::Empty, 2));
    }

    #[test]
    fn the_last_epoch_ends_only_with_a_new_producer_id() {
        let state = ongoing(i16::MAX - 1);
        let end = Operation::End { producer: state.producer, commit: true, version: TransactionVersion::V2 };
        assert_eq!(step(&end, Some(&state), None, 1), Step::NeedProducerId);
        let Step::Decide(decision) = step(&end, Some(&state), Some(8), 1) else { panic!("no decision") };
        assert_eq!(decision.next_producer(), ProducerIdAndEpoch { id: 8, epoch: 0 });
    }

    #[test]
    fn deadlines_abort_then_complete_then_forget() {
        let meet = |state: &Transaction, now_ms| step(&Operation::MeetDeadline, Some(state), None, now_ms);
        assert_eq!(meet(&ongoing(0), 999), Step::Done);
        let Step::Decide(decision) = meet(&ongoing(0), 1000) else { panic!("no decision") };
        assert_eq!(meet(&decision, 1000), Step::WriteMarkers);
        assert_eq!(meet(&decision.completed(1000), 9999), Step::Done);
        assert_eq!(meet(&decision.completed(1000), 10_000), Step::Store(None));
    }
}
