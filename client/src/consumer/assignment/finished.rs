//! The records that a runner has finished beyond a partition's committed offset.
//!
//! A commit cannot pass an unfinished record, however many after it are done. When the partition is handed over, these
//! go into the commit's metadata, and the next runner acknowledges them without handling them again.
//!
//! A wrong entry would lose a record. So the metadata counts only for the offset that it was written with, a seek
//! forgets it, and it is void from the first record that a later leader wrote.

use std::collections::BTreeSet;

use crate::consumer::Offset;

/// The metadata is this word, the committed offset, a leader epoch, and a bitmap in hexadecimal. Each digit stands for
/// four offsets, from the committed one on, with the lowest bit first.
const FORMAT: &str = "ottla-finished-v1";
/// With the other fields, this stays within the default `offset.metadata.max.bytes` of 4,096.
const MAX_DIGITS: i64 = 4000;

#[derive(Debug, Default)]
pub(super) struct FinishedOffsets {
    offsets: BTreeSet<i64>,
    /// None of these records has a later leader epoch.
    leader_epoch: Option<i32>,
}

impl FinishedOffsets {
    /// What a group's offset lists. Any other metadata lists nothing.
    pub(super) fn listed_in(committed: &Offset) -> Self {
        Self::parse(committed).unwrap_or_default()
    }

    fn parse(committed: &Offset) -> Option<Self> {
        let fields: Vec<&str> = committed.metadata().splitn(4, ' ').collect();
        let [FORMAT, first_offset, leader_epoch, bitmap] = fields[..] else { return None };
        // A tool that copies offsets to another cluster changes them, and keeps their metadata.
        let first_offset = first_offset.parse().ok().filter(|offset| *offset == committed.next_offset())?;
        let leader_epoch = Some(leader_epoch.parse().ok()?).filter(|epoch| *epoch >= 0);
        let digits: Vec<u32> = bitmap.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
        let bits = digits.iter().flat_map(|digit| (0..4).map(move |bit| digit & (1 << bit) != 0));
        let offsets = (first_offset..i64::MAX).zip(bits).filter(|(_, is_set)| *is_set).map(|(offset, _)| offset);
        Some(Self { offsets: offsets.collect(), leader_epoch })
    }

    /// The metadata to commit with `next_offset`, if any record from there on is finished.
    pub(super) fn to_metadata(&self, next_offset: i64) -> Option<String> {
        let end = next_offset.saturating_add(4 * MAX_DIGITS);
        let mut digits: Vec<u32> = Vec::new();
        for offset in self.offsets.range(next_offset..end) {
            let index = (offset - next_offset) as usize;
            digits.resize(index / 4 + 1, 0);
            digits[index / 4] |= 1 << (index % 4);
        }
        if digits.is_empty() {
            return None;
        }
        let bitmap: String = digits.into_iter().filter_map(|digit| char::from_digit(digit, 16)).collect();
        let leader_epoch = self.leader_epoch.unwrap_or(-1);
        Some(format!("{FORMAT} {next_offset} {leader_epoch} {bitmap}"))
    }

    /// Takes in each record as it is read, in order. Gives whether it is finished already.
    pub(super) fn on_read(&mut self, offset: i64, leader_epoch: Option<i32>) -> bool {
        if leader_epoch > self.leader_epoch {
            // Epochs ascend along a log. Whatever is listed from here on was truncated, and other records replace it.
            self.offsets.split_off(&offset);
            self.leader_epoch = leader_epoch;
        }
        self.offsets.contains(&offset)
    }

    pub(super) fn insert(&mut self, offset: i64) {
        self.offsets.insert(offset);
    }

    /// Forgets the records that a commit of `next_offset` covers.
    pub(super) fn forget_before(&mut self, next_offset: i64) {
        while self.offsets.first().is_some_and(|first| *first < next_offset) {
            self.offsets.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The metadata of a runner that read `offsets` in leader epoch 3, and finished them.
    fn metadata(next_offset: i64, offsets: impl IntoIterator<Item = i64>) -> String {
        let mut finished = FinishedOffsets::default();
        for offset in offsets {
            assert!(!finished.on_read(offset, Some(3)));
            finished.insert(offset);
        }
        finished.to_metadata(next_offset).unwrap()
    }

    fn skipped(committed: &Offset, epoch_at: impl Fn(i64) -> i32) -> Vec<i64> {
        let mut finished = FinishedOffsets::listed_in(committed);
        (committed.next_offset()..200).filter(|offset| finished.on_read(*offset, Some(epoch_at(*offset)))).collect()
    }

    #[test]
    fn the_next_runner_skips_only_what_is_listed_and_was_not_rewritten() {
        let committed = Offset::new(100).with_metadata(metadata(100, [99, 101, 107, 108, 150]));
        assert_eq!(skipped(&committed, |_| 3), [101, 107, 108, 150]);
        assert_eq!(skipped(&committed, |offset| if offset < 108 { 2 } else { 4 }), [101, 107]);
    }

    #[test]
    fn metadata_of_another_offset_or_another_program_lists_nothing() {
        let foreign = ["", "build 42", "ottla-finished-v1 90 3 !", "ottla-finished-v1 90 x ff", "ottla-finished-v1"];
        for metadata in foreign.into_iter().chain([&*metadata(100, 101..120)]) {
            assert_eq!(skipped(&Offset::new(90).with_metadata(metadata), |_| 3), [0; 0], "{metadata}");
        }
    }

    #[test]
    fn the_metadata_fits_what_a_broker_takes() {
        let first = i64::MAX - 100_000;
        assert!(metadata(first, first + 1..first + 50_000).len() <= 4096);
    }
}
