//! Deadlines and backoff.

use std::time::Duration;

use ottla_transport::ExponentialBackoff;
use tokio::time::Instant;

/// As good as for ever, and small enough to add to any instant.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// A duration as the protocol carries it.
pub(crate) fn wire_ms(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}

/// The earliest of the times at which a state machine wants to run again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Alarm(Option<Instant>);

impl Alarm {
    pub(crate) fn set(&mut self, at: Instant) {
        self.0 = Some(self.0.map_or(at, |earlier| earlier.min(at)));
    }

    /// Whether `at` has come. If it has not, the alarm will ring by then.
    pub(crate) fn reached(&mut self, at: Instant, now: Instant) -> bool {
        if at > now {
            self.set(at);
        }
        at <= now
    }

    pub(crate) fn include(&mut self, other: Self) {
        if let Some(at) = other.0 {
            self.set(at);
        }
    }

    pub(crate) fn rings_by(self, at: Instant) -> bool {
        self.0.is_some_and(|set| set <= at)
    }

    /// Never finishes if the alarm is not set.
    pub(crate) async fn ring(self) {
        match self.0 {
            Some(at) => tokio::time::sleep_until(at).await,
            None => std::future::pending().await,
        }
    }
}

/// Counts the failures of one operation, and knows when its next attempt may start.
#[derive(Debug, Clone)]
pub(crate) struct Backoff {
    delays: ExponentialBackoff,
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    pub(crate) fn new(initial: Duration, max: Duration) -> Self {
        Self { delays: ExponentialBackoff::new(initial, max), failures: 0, until: None }
    }

    pub(crate) fn fail(&mut self, now: Instant) {
        self.until = Some(now + self.delays.delay(self.failures));
        self.failures = self.failures.saturating_add(1);
    }

    /// Counts a failure after which the next attempt may be made at once.
    pub(crate) fn fail_without_waiting(&mut self) {
        self.failures = self.failures.saturating_add(1);
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
        self.until = None;
    }

    /// The failures since the last reset.
    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    /// When the wait after the last failure ends.
    pub(crate) fn until(&self) -> Option<Instant> {
        self.until
    }

    /// Whether the wait is over. If it is not, `alarm` will ring by then.
    pub(crate) fn is_over(&self, now: Instant, alarm: &mut Alarm) -> bool {
        self.until.is_none_or(|until| alarm.reached(until, now))
    }

    /// Has `alarm` ring when the wait is over.
    pub(crate) fn arm(&self, alarm: &mut Alarm) {
        alarm.include(Alarm(self.until));
    }

    pub(crate) async fn wait(&self) {
        if let Some(until) = self.until {
            tokio::time::sleep_until(until).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_with_jitter_and_never_pass_the_maximum() {
        let (now, mut backoff) = (Instant::now(), Backoff::new(Duration::from_millis(100), Duration::from_secs(1)));
        for expected in [80..=120, 160..=240, 320..=480, 640..=960, 800..=1000, 800..=1000] {
            backoff.fail(now);
            let wait = backoff.until.unwrap() - now;
            assert!(expected.contains(&wait.as_millis()), "{wait:?}");
        }
    }

    #[test]
    fn waits_keep_their_jitter_at_the_maximum() {
        fastrand::seed(1);
        let now = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let mut waits_ms = std::collections::BTreeSet::new();
        for _ in 0..100 {
            backoff.fail(now);
            waits_ms.insert((backoff.until.unwrap() - now).as_millis());
        }
        assert!(waits_ms.range(800..1000).count() > 50, "{waits_ms:?}");
    }
}
