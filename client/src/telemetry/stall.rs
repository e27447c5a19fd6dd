//! When to say that something makes no progress.

use std::time::Duration;

use tokio::time::Instant;

use crate::time::Alarm;

/// Longer than a leader's election or a broker's rolling restart keeps anyone waiting.
const FIRST_WARNING_AFTER: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

/// Allows one warning for all that is stuck, and waits twice as long before each next one.
#[derive(Debug, Default)]
pub(crate) struct Stall {
    last: Option<Warning>,
}

#[derive(Debug, Clone, Copy)]
struct Warning {
    at: Instant,
    /// How long the next warning must wait.
    silence: Duration,
}

impl Stall {
    /// Whether to warn now of what has been stuck `since`. If not, `alarm` will ring by when that changes.
    pub(crate) fn is_due(&mut self, since: Instant, now: Instant, alarm: &mut Alarm) -> bool {
        let silence_ends = self.last.map_or(since, |last| last.at + last.silence);
        if !alarm.reached(silence_ends.max(since + FIRST_WARNING_AFTER), now) {
            return false;
        }
        let ongoing = self.last.filter(|_| since <= silence_ends).map(|last| last.silence);
        let silence = (2 * ongoing.unwrap_or(FIRST_WARNING_AFTER)).min(LONGEST_SILENCE);
        self.last = Some(Warning { at: now, silence });
        alarm.set(now + silence);
        true
    }
}
