//! Random choices. They come from `fastrand`'s thread-local generator, which the seed sets for the client too.

use std::{ops::RangeInclusive, time::Duration};

pub(crate) fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

pub(crate) fn one_in(count: u32) -> bool {
    fastrand::u32(..count) == 0
}

pub(crate) fn millis(range: RangeInclusive<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

pub(crate) async fn pause(ms: RangeInclusive<u64>) {
    tokio::time::sleep(millis(ms)).await;
}
