//! The time of day, for record timestamps and retention.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

/// Tells milliseconds since the Unix epoch. Clones tell the same time.
#[derive(Debug, Clone)]
pub struct WallClock(Arc<Source>);

#[derive(Debug)]
struct Source {
    origin: Origin,
    advanced_ms: AtomicI64,
}

/// Those that count from an instant have the time of day at it.
#[derive(Debug)]
enum Origin {
    System,
    Tokio(Instant, Duration),
    Steady(std::time::Instant, Duration),
}

impl WallClock {
    /// The system's clock.
    pub fn system() -> Self {
        Self::from(Origin::System)
    }

    /// A clock that starts at the system's time and then follows tokio's, so it stops when that is paused.
    pub fn following_tokio() -> Self {
        Self::from(Origin::Tokio(Instant::now(), exact_time()))
    }

    /// A clock that starts at the system's time, and is neither paused nor set back.
    pub fn steady() -> Self {
        Self::from(Origin::Steady(std::time::Instant::now(), exact_time()))
    }

    fn from(origin: Origin) -> Self {
        Self(Arc::new(Source { origin, advanced_ms: AtomicI64::new(0) }))
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&self) -> i64 {
        let now = match self.0.origin {
            Origin::System => exact_time(),
            Origin::Tokio(instant, time) => time + instant.elapsed(),
            Origin::Steady(instant, time) => time + instant.elapsed(),
        };
        (now.as_secs() as i64 * 1000 + i64::from(now.subsec_millis()))
            .saturating_add(self.0.advanced_ms.load(Ordering::Relaxed))
    }

    /// Moves this clock and its clones forward. Tokio's timers do not notice.
    pub fn advance(&self, by: Duration) {
        let by = i64::try_from(by.as_millis()).unwrap_or(i64::MAX);
        let _ = self.0.advanced_ms.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |ms| Some(ms.saturating_add(by)));
    }

    /// Takes back as much of what [`advance`](Self::advance) has added.
    pub fn take_back(&self, by: Duration) {
        let by = i64::try_from(by.as_millis()).unwrap_or(i64::MAX);
        let _ = self.0.advanced_ms.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |ms| Some(ms - by.min(ms)));
    }
}

/// Every record reads this, and calling the vDSO directly takes a third less than `SystemTime` does. The kernel's coarse
/// clock is cheaper still, but it lags by more than its tick, and a seek to the time of a send would pass the record.
#[cfg(target_os = "linux")]
#[inline]
fn exact_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Realtime).try_into().unwrap_or_default()
}

#[cfg(not(target_os = "linux"))]
fn exact_time() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::time::{SystemTime, UNIX_EPOCH};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_following_clock_moves_with_tokio_and_when_advanced() {
        let clock = WallClock::following_tokio();
        let start = clock.now_ms();
        tokio::time::advance(Duration::from_secs(60)).await;
        clock.clone().advance(Duration::from_millis(5));
        assert_eq!(clock.now_ms() - start, 60_005);
    }

    #[test]
    fn the_system_clock_is_neither_behind_nor_ahead() {
        let system_ms = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        let clock = WallClock::system();
        for _ in 0..100_000 {
            let before_ms = system_ms();
            let now_ms = clock.now_ms();
            assert!((before_ms..=system_ms()).contains(&now_ms), "{now_ms} was read after {before_ms}");
        }
    }
}
