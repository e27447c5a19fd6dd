//! Which leaders wrote what a consumer has read, so that it can tell where a new leader's log differs (KIP-320).

use smallvec::SmallVec;

use crate::consumer::offsets::Position;

/// A truncation that reaches back through more leaders than this is placed by the new leader's word alone.
const REMEMBERED: usize = 4;
/// The start of an epoch that was already under way when reading began.
const UNKNOWN: i64 = i64::MIN;

#[derive(Debug, Default)]
pub(in crate::consumer) struct Epochs {
    /// Each epoch with the offset from which it was read, ascending.
    starts: SmallVec<[(i32, i64); REMEMBERED]>,
    /// The latest leader epoch whose log is known to agree with what was read.
    validated_in: Option<i32>,
}

impl Epochs {
    pub(in crate::consumer) fn starting_at(position: Position) -> Self {
        let mut epochs = Self::default();
        epochs.note(position.leader_epoch, UNKNOWN);
        epochs
    }

    /// A batch of `epoch` was read from `offset` on.
    pub(in crate::consumer) fn note(&mut self, epoch: i32, offset: i64) {
        self.starts.retain(|(_, start)| *start < offset);
        if epoch >= 0 && self.starts.last().is_none_or(|(last, _)| *last != epoch) {
            if self.starts.len() == REMEMBERED {
                self.starts.remove(0);
            }
            self.starts.push((epoch, offset));
        }
    }

    /// Whether what was read comes from a later leader than the one of `leader_epoch`, which has then been deposed.
    pub(in crate::consumer) fn are_ahead_of(&self, leader_epoch: i32) -> bool {
        leader_epoch >= 0 && self.starts.iter().any(|(epoch, _)| *epoch > leader_epoch)
    }

    /// The epoch to ask a leader about before fetching from `offset`, if its log may differ before that.
    pub(in crate::consumer) fn in_doubt(&self, offset: i64, leader_epoch: i32) -> Option<i32> {
        let (last, _) = self.starts.iter().rfind(|(_, start)| *start < offset)?;
        (*last < leader_epoch && self.validated_in != Some(leader_epoch)).then_some(*last)
    }

    /// The log of the leader of `leader_epoch` agrees with all that was read.
    pub(in crate::consumer) fn on_validated(&mut self, leader_epoch: i32) {
        self.validated_in = Some(leader_epoch);
    }

    /// Up to where the logs agree, given where the leader says that its last epoch up to the one in doubt ends.
    ///
    /// If that is an earlier epoch, the leader never saw the later ones, and all that was read of them is void too.
    pub(in crate::consumer) fn agreed_until(&self, end: Position) -> i64 {
        let unseen = self.starts.iter().find(|(epoch, start)| *epoch > end.leader_epoch && *start != UNKNOWN);
        unseen.map_or(end.offset, |(_, start)| end.offset.min(*start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_an_epoch_that_the_new_leader_never_saw_are_all_void() {
        let mut epochs = Epochs::starting_at(Position { offset: 0, leader_epoch: 1 });
        epochs.note(1, 0);
        epochs.note(2, 10);
        assert_eq!([10, 20].map(|offset| epochs.in_doubt(offset, 3)), [Some(1), Some(2)]);
        assert_eq!(epochs.in_doubt(20, 2), None);
        assert_eq!(epochs.agreed_until(Position { offset: 15, leader_epoch: 2 }), 15);
        assert_eq!(epochs.agreed_until(Position { offset: 30, leader_epoch: 1 }), 10);
    }
}
