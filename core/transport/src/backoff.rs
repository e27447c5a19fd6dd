//! How long to wait before a retry.

use std::time::Duration;

/// Thirty years. A longer wait could overflow the instant that it is added to.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// Waits that double after each failure, with the 20% jitter of KIP-580.
#[derive(Debug, Clone, Copy)]
pub struct ExponentialBackoff {
    initial: Duration,
    max: Duration,
}

impl ExponentialBackoff {
    /// An `initial` wait above `max` means a constant wait of `max`, as it does in the Java client.
    pub fn new(initial: Duration, max: Duration) -> Self {
        Self { initial, max }
    }

    /// Draws the wait after a failure that followed `earlier_failures` others.
    pub fn delay(&self, earlier_failures: u32) -> Duration {
        let wait = self.initial.saturating_mul(1 << earlier_failures.min(20)).min(self.max).min(LONGEST_WAIT);
        // The maximum narrows the range that is drawn from. Capping the drawn wait instead would give every client
        // in a long outage exactly the maximum, and they would retry in step.
        let shortest = if self.initial > self.max { wait } else { wait.mul_f64(0.8) };
        let longest = wait.mul_f64(1.2).min(self.max);
        // fastrand's generator is the thread's own, which a simulation can seed.
        shortest + (longest - shortest).mul_f64(fastrand::f64())
    }
}
