//! A histogram of durations.

use std::{collections::BTreeMap, fmt, time::Duration};

/// Each doubling of the microseconds is cut into this many buckets.
const STEPS: u64 = 8;

/// How long some requests took, from when they were queued until they were answered.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Latency {
    /// The count of each bucket that is not empty.
    buckets: BTreeMap<usize, u64>,
    total: Duration,
    max: Duration,
}

fn bucket_of(micros: u64) -> usize {
    let shift = (micros / STEPS).checked_ilog2().unwrap_or(0);
    (u64::from(shift) * STEPS + (micros >> shift)) as usize
}

/// The least duration beyond a bucket.
fn end_of(bucket: usize) -> Duration {
    let shift = (bucket as u64 / STEPS).saturating_sub(1);
    Duration::from_micros((bucket as u64 - shift * STEPS + 1).saturating_mul(1 << shift))
}

impl Latency {
    pub(super) fn record(&mut self, time: Duration) {
        let bucket = bucket_of(time.as_micros().try_into().unwrap_or(u64::MAX));
        *self.buckets.entry(bucket).or_default() += 1;
        self.total = self.total.saturating_add(time);
        self.max = self.max.max(time);
    }

    /// The requests that were answered after `earlier`, which is a snapshot of the same histogram.
    pub fn since(&self, earlier: Option<&Self>) -> Self {
        let Some(earlier) = earlier else { return self.clone() };
        let mut buckets = self.buckets.clone();
        buckets.retain(|bucket, count| {
            *count = count.saturating_sub(earlier.buckets.get(bucket).copied().unwrap_or(0));
            *count > 0
        });
        let max = buckets.last_key_value().map_or(Duration::ZERO, |(bucket, _)| end_of(*bucket).min(self.max));
        Self { buckets, total: self.total.saturating_sub(earlier.total), max }
    }

    /// How many requests were answered.
    pub fn count(&self) -> u64 {
        self.buckets.values().sum()
    }

    /// The sum of their times.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// The average.
    pub fn mean(&self) -> Duration {
        self.total.div_f64(self.count().max(1) as f64)
    }

    /// The longest.
    pub fn max(&self) -> Duration {
        self.max
    }

    /// The time within which this share of them were answered, such as 0.99. It is at most an eighth too high.
    pub fn quantile(&self, share: f64) -> Duration {
        let wanted = ((self.count() as f64 * share).ceil() as u64).max(1);
        let mut seen = 0;
        for (&bucket, count) in &self.buckets {
            seen += count;
            if seen >= wanted {
                return end_of(bucket).min(self.max);
            }
        }
        self.max
    }
}

impl fmt::Debug for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Latency");
        shown.field("count", &self.count()).field("median", &self.quantile(0.5)).field("p99", &self.quantile(0.99));
        shown.field("max", &self.max).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_never_too_low_and_at_most_an_eighth_too_high() {
        let mut latency = Latency::default();
        assert_eq!((latency.quantile(0.5), latency.mean()), (Duration::ZERO, Duration::ZERO));
        (1..=1000).for_each(|rank| latency.record(Duration::from_micros(rank * rank)));
        for rank in 3..=1000_u64 {
            let found = latency.quantile((rank as f64 - 0.5) / 1000.0).as_micros() as u64;
            assert!((rank * rank..=rank * rank * 9 / 8).contains(&found), "{found} at rank {rank}");
        }
        latency.record(Duration::MAX);
        assert!(latency.quantile(1.0) > Duration::from_secs(1 << 40));
    }
}
