//! What the dispatcher knows about one broker, apart from the connection itself.

use tokio::time::Instant;

use crate::Error;

#[derive(Debug, Default)]
pub(super) struct BrokerState {
    /// When its throttle ends, or `None` while there is no connection.
    ready_at: Option<Instant>,
    /// How many Produce requests await its response.
    in_flight: usize,
    /// When it last stored a batch.
    stored_at: Option<Instant>,
    /// Why the last attempt to connect failed.
    connect_error: Option<Error>,
}

impl BrokerState {
    pub(super) fn ready_at(&self) -> Option<Instant> {
        self.ready_at
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(super) fn stored_at(&self) -> Option<Instant> {
        self.stored_at
    }

    pub(super) fn connect_error(&self) -> Option<&Error> {
        self.connect_error.as_ref()
    }

    pub(super) fn set_ready_at(&mut self, ready_at: Option<Instant>) {
        self.ready_at = ready_at;
    }

    pub(super) fn set_connect_error(&mut self, error: Option<Error>) {
        self.connect_error = error;
    }

    pub(super) fn on_request(&mut self) {
        self.in_flight += 1;
    }

    pub(super) fn on_response(&mut self) {
        self.in_flight -= 1;
    }

    pub(super) fn on_stored(&mut self, now: Instant) {
        self.stored_at = Some(now);
    }
}
