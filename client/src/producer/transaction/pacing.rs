//! Keeping a transaction's first write from arriving while the last one's markers are still being written.
//!
//! That takes Kafka a millisecond or two. Under KIP-890 it does not refuse such a write, but holds it for 20 ms
//! (`add.partitions.to.txn.retry.backoff.ms`). So a producer that sees that happen learns to pause first.

use std::time::Duration;

use tokio::time::Instant;

use crate::time::Alarm;

/// A first write that takes this much longer than EndTxn did was probably held.
const HELD_FOR: Duration = Duration::from_millis(15);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// The pause rises after a held write and falls after any other, so about one in fifty is held to probe for a shorter one.
const RISE: Duration = Duration::from_millis(1);
const FALL: Duration = Duration::from_micros(20);

#[derive(Debug, Clone, Copy)]
struct Ended {
    at: Instant,
    round_trip: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Pacing {
    pause: Duration,
    /// The last EndTxn, until the write after it is answered.
    ended: Option<Ended>,
    first_write: Option<Instant>,
}

impl Pacing {
    pub(super) fn on_ended(&mut self, asked: Instant, now: Instant) {
        self.ended = Some(Ended { at: now, round_trip: now - asked });
        self.first_write = None;
    }

    /// Whether a write may go now, in which case it counts as sent.
    pub(super) fn allows_write(&mut self, now: Instant, alarm: &mut Alarm) -> bool {
        let allows = self.ended.is_none_or(|ended| alarm.reached(ended.at + self.pause, now));
        self.first_write = self.first_write.or(allows.then_some(now));
        allows
    }

    pub(super) fn on_written(&mut self, now: Instant) {
        let Some(ended) = self.ended.take() else { return };
        let Some(sent) = self.first_write else { return };
        let was_held = sent < ended.at + HELD_FOR && now - sent >= ended.round_trip + HELD_FOR;
        self.pause = if was_held { (self.pause + RISE).min(LONGEST_PAUSE) } else { self.pause.saturating_sub(FALL) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean time of a transaction, when a round trip takes 1 ms and markers take `markers`.
    fn mean_time(markers: Duration) -> Duration {
        let mut pacing = Pacing::default();
        let start = Instant::now();
        let round_trip = Duration::from_millis(1);
        let mut now = start;
        for _ in 0..1000 {
            now += round_trip;
            pacing.on_ended(now - round_trip, now);
            let markers_end = now + markers;
            while !pacing.allows_write(now, &mut Alarm::default()) {
                now += Duration::from_micros(100);
            }
            now += round_trip + Duration::from_millis(if now < markers_end { 20 } else { 0 });
            pacing.on_written(now);
        }
        (now - start) / 1000
    }

    #[test]
    fn it_pauses_only_for_a_broker_that_holds_early_writes() {
        assert_eq!(mean_time(Duration::ZERO), Duration::from_millis(2));
        assert!(mean_time(Duration::from_millis(2)) < Duration::from_micros(5500));
        assert!(mean_time(Duration::from_millis(12)) <= Duration::from_millis(22) + LONGEST_PAUSE);
    }
}
