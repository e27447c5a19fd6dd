//! The one clock that every timer and timestamp of a broker reads.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use ottla_transport::WallClock;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Less than this is the noise of reading two clocks.
const SUSPENSION_MS: u64 = 1000;

#[derive(Debug, Clone)]
pub(crate) struct Clock {
    wall: WallClock,
    /// The system's two clocks at our start. Neither stops when tokio's is paused.
    origin: (SystemTime, Instant),
    steps: Arc<Mutex<ClockSteps>>,
    advanced: Arc<Notify>,
}

/// How `wall` has been moved to follow the system's clock.
#[derive(Debug, Default)]
struct ClockSteps {
    /// How far it is ahead of tokio's now.
    made_up_ms: u64,
    /// The sum of its steps back.
    taken_back_ms: u64,
    /// What it showed when it was last compared with the system's.
    compared_at_ms: i64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self::on(WallClock::following_tokio())
    }

    /// For a broker on its own thread, whose time must be the same from whichever runtime it is read.
    pub(crate) fn never_paused() -> Self {
        Self::on(WallClock::steady())
    }

    fn on(wall: WallClock) -> Self {
        Self { wall, origin: (SystemTime::now(), Instant::now()), steps: Arc::default(), advanced: Arc::default() }
    }

    /// Moves the time, and wakes the timers that it passes.
    pub(crate) fn advance(&self, by: Duration) {
        self.wall.advance(by);
        self.advanced.notify_waiters();
    }

    /// For in-memory clients, whose timestamps must agree with ours.
    pub(crate) fn wall(&self) -> WallClock {
        self.wall.clone()
    }

    /// For deadlines. It never goes back, or every timer would stall for as long as the system's clock was wrong.
    pub(crate) fn now_ms(&self) -> i64 {
        let mut steps = self.steps.lock();
        self.read(&mut steps).saturating_add_unsigned(steps.taken_back_ms)
    }

    /// For the timestamps of records, and what is compared with them.
    pub(crate) fn time_of_day_ms(&self) -> i64 {
        self.read(&mut self.steps.lock())
    }

    /// Comparing with the system reads two more clocks, so it is done once in a millisecond.
    fn read(&self, steps: &mut ClockSteps) -> i64 {
        if self.wall.now_ms() != steps.compared_at_ms {
            self.follow_system(steps);
            steps.compared_at_ms = self.wall.now_ms();
        }
        steps.compared_at_ms
    }

    /// Tokio's clock stands still while a laptop sleeps. Left behind by an hour, we would refuse every record that
    /// comes over TCP as one from the future. A system clock that is set wrongly looks the same until it is corrected,
    /// and if we stayed ahead then, retention would delete fresh records.
    fn follow_system(&self, steps: &mut ClockSteps) {
        let missed = self.origin.0.elapsed().unwrap_or_default().saturating_sub(self.origin.1.elapsed());
        let missed_ms = missed.as_millis().try_into().unwrap_or(u64::MAX);
        let step_ms = missed_ms.abs_diff(steps.made_up_ms);
        if step_ms < SUSPENSION_MS {
            return;
        }
        if missed_ms > steps.made_up_ms {
            self.wall.advance(Duration::from_millis(step_ms));
        } else {
            self.wall.take_back(Duration::from_millis(step_ms));
            steps.taken_back_ms = steps.taken_back_ms.saturating_add(step_ms);
        }
        steps.made_up_ms = missed_ms;
    }

    pub(crate) fn after(&self, duration_ms: i64) -> i64 {
        self.now_ms().saturating_add(duration_ms)
    }

    /// `i64::MAX` is never, and sets no timer for a paused clock to jump to.
    pub(crate) async fn sleep_until(&self, deadline_ms: i64) {
        if deadline_ms == i64::MAX {
            return std::future::pending().await;
        }
        loop {
            let advanced = self.advanced.notified();
            let Ok(left_ms @ 1..) = u64::try_from(deadline_ms.saturating_sub(self.now_ms())) else { return };
            tokio::select! {
                biased;
                () = advanced => {}
                () = tokio::time::sleep(Duration::from_millis(left_ms)) => {}
            }
        }
    }

    pub(crate) async fn sleep(&self, duration_ms: i64) {
        self.sleep_until(self.after(duration_ms)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn time_that_passed_while_the_machine_slept_is_made_up_once() {
        let mut clock = Clock::new();
        let before_ms = clock.now_ms();
        clock.origin.0 -= Duration::from_secs(2 * 3600 + 30);
        for _ in 0..2 {
            tokio::time::advance(Duration::from_millis(1)).await;
            assert_eq!((clock.now_ms() - before_ms) / 60_000, 120);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_corrected_step_leaves_the_time_of_day_right_and_delays_no_timer() {
        let mut clock = Clock::new();
        let year = Duration::from_secs(365 * 86_400);
        let before_ms = clock.time_of_day_ms();
        clock.origin.0 -= year;
        tokio::time::advance(Duration::from_millis(1)).await;
        let deadline_ms = clock.after(5000);
        assert!(clock.time_of_day_ms() - before_ms > 364 * 86_400_000);
        clock.origin.0 += year;
        clock.sleep_until(deadline_ms).await;
        for now_ms in [clock.time_of_day_ms(), clock.wall().now_ms()] {
            assert!((5000..7000).contains(&(now_ms - before_ms)), "{} ms have passed", now_ms - before_ms);
        }
    }
}
