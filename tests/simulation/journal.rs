//! The events of one run, in order and with their times.

use std::{fmt::Debug, sync::Mutex, time::Duration};

use tokio::time::Instant;

use crate::seeds::replayed_seed;

pub(crate) struct Journal<Event> {
    began: Instant,
    is_replay: bool,
    entries: Mutex<Vec<(Duration, Event)>>,
}

impl<Event: Debug> Journal<Event> {
    pub(crate) fn new() -> Self {
        Self { began: Instant::now(), is_replay: replayed_seed().is_some(), entries: Mutex::default() }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn log(&self, event: Event) {
        if self.is_replay {
            println!("{:>9.3} {event:?}", self.elapsed().as_secs_f64());
        }
        self.entries.lock().unwrap().push((self.elapsed(), event));
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.lock().unwrap().len()
    }

    pub(crate) fn take(&self) -> Vec<(Duration, Event)> {
        std::mem::take(&mut self.entries.lock().unwrap())
    }
}
