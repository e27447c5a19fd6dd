//! The task that owns a connection's socket.
//!
//! Only it writes, so a caller that goes away cannot tear a frame. Any failure closes the connection and answers
//! every call, telling each whether its request had been written in full.

use std::{collections::VecDeque, io, pin::pin, sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use ottla_protocol::{ApiKey, frame, wire::Chunks};
use ottla_transport::FrameError;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{connection::Peer, handshake::Halves, session::Session};
use crate::{Error, ErrorKind, Result, telemetry::Count};

pub(super) struct Call {
    pub(super) key: ApiKey,
    /// `None` if no response will come.
    pub(super) correlation_id: Option<i32>,
    pub(super) frame: Chunks,
    pub(super) queued: Instant,
    pub(super) parks_for: Duration,
    pub(super) reply: oneshot::Sender<Result<Option<Bytes>>>,
}

/// The calls that were accepted and not yet answered, and their unwritten bytes.
#[derive(Default)]
struct Pending {
    /// Each with the position in the outgoing stream at which its frame ends.
    calls: VecDeque<(Call, u64)>,
    output: Chunks,
    accepted_bytes: u64,
    unflushed: bool,
    /// The call that waits for the others to finish and the session to be renewed. No more are taken meanwhile.
    held: Option<Call>,
    has_had_reply: bool,
}

impl Pending {
    fn accept(&mut self, mut call: Call) {
        self.accepted_bytes += call.frame.remaining() as u64;
        self.output.append(std::mem::take(&mut call.frame));
        self.calls.push_back((call, self.accepted_bytes));
        self.unflushed = true;
    }

    fn written_bytes(&self) -> u64 {
        self.accepted_bytes - self.output.remaining() as u64
    }

    /// Makes one step towards having everything written. It is cancel-safe.
    async fn write(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        if self.output.has_remaining() && writer.write_buf(&mut self.output).await? == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        if !self.output.has_remaining() {
            writer.flush().await?;
            self.unflushed = false;
        }
        let written = self.written_bytes();
        while self.calls.front().is_some_and(|(call, end)| call.correlation_id.is_none() && *end <= written) {
            self.answer_first(None);
        }
        Ok(())
    }

    fn answer_first(&mut self, frame: Option<Bytes>) {
        if let Some((call, _)) = self.calls.pop_front() {
            let _ = call.reply.send(Ok(frame));
        }
    }

    fn receive(&mut self, frame: Bytes, peer: &Peer) -> Result<()> {
        let expected = self.calls.front().and_then(|(call, _)| call.correlation_id);
        if expected.is_none() || expected != frame::response_correlation_id(&frame) {
            return Err(Error::new(ErrorKind::Connection, format!("{} sent a reply to no request", peer.address)));
        }
        if let Some((call, _)) = self.calls.front() {
            peer.config.meter.answered(call.key, call.queued.elapsed());
        }
        self.answer_first(Some(frame));
        self.has_had_reply = true;
        Ok(())
    }

    /// When the most urgent call times out. Time for which the broker throttles us does not count.
    fn deadline(&self, peer: &Peer) -> Option<Instant> {
        let due = self.calls.iter().map(|(call, _)| call.queued + call.parks_for).min()?;
        Some(due.max(*peer.throttled_until.lock()) + peer.config.request_timeout)
    }

    /// When the broker would read a request that is written now, if those before it park for as long as they may.
    fn next_read(&self, peer: &Peer) -> Instant {
        let parked: Duration = self.calls.iter().map(|(call, _)| call.parks_for).sum();
        Instant::now().max(*peer.throttled_until.lock()) + parked
    }

    /// The error for a broker that has closed the connection.
    fn hung_up(&self, peer: &Peer) -> Error {
        // A listener with SASL answers ApiVersions, and then hangs up on whoever does not log in.
        let skipped_login = !self.has_had_reply && peer.config.security.sasl.is_none();
        match self.calls.front() {
            Some((call, _)) if skipped_login && call.key == ApiKey::METADATA => Error::new(
                ErrorKind::Connection,
                format!("{} at its first request, so the broker is stopping or expects SASL", peer.closed()),
            ),
            _ => peer.closed(),
        }
    }
}

pub(super) async fn run(
    halves: Halves,
    session: Session,
    mut incoming: mpsc::UnboundedReceiver<Call>,
    peer: Arc<Peer>,
) {
    let mut pending = Pending::default();
    let error =
        exchange(halves, session, &mut incoming, &mut pending, &peer).await.err().unwrap_or_else(|| peer.closed());
    tracing::debug!(%error, "a connection ended");
    let written = pending.written_bytes();
    // Closed first, so that whoever is told of the failure sees that the connection is of no further use.
    incoming.close();
    while let Some(call) = pending.held.take().or_else(|| incoming.try_recv().ok()) {
        pending.accept(call);
    }
    peer.config.meter.add(Count::RequestFailures, pending.calls.len() as u64);
    for (call, end) in pending.calls {
        let _ = call.reply.send(Err(error.clone().possibly_written(end <= written)));
    }
}

async fn exchange(
    mut halves: Halves,
    mut session: Session,
    incoming: &mut mpsc::UnboundedReceiver<Call>,
    pending: &mut Pending,
    peer: &Peer,
) -> Result<()> {
    let mut last_used = Instant::now();
    let mut timer = pin!(tokio::time::sleep_until(last_used + peer.config.max_idle));
    loop {
        if pending.held.is_some() && pending.calls.is_empty() && !pending.unflushed {
            if session.is_due(|| pending.next_read(peer)) {
                Box::pin(session.renew(&mut halves, peer)).await?;
            }
            // Even if the new session is due already, so that every renewal lets a request through.
            if let Some(call) = pending.held.take() {
                pending.accept(call);
            }
        }
        // The timer only ever moves earlier here. When it rings too early it is set again, which is far rarer than a call.
        let due = pending.deadline(peer).unwrap_or(last_used + peer.config.max_idle);
        if due < timer.deadline() || timer.is_elapsed() {
            timer.as_mut().reset(due);
        }
        tokio::select! {
            biased;
            call = incoming.recv(), if pending.held.is_none() => match call {
                Some(call) if session.is_due(|| pending.next_read(peer)) => pending.held = Some(call),
                Some(call) => pending.accept(call),
                None => return Ok(()),
            },
            written = pending.write(&mut halves.writer), if pending.unflushed => {
                written.map_err(|cause| peer.closed().caused_by(cause))?;
            }
            frame = halves.frames.next() => match frame {
                Ok(Some(frame)) => pending.receive(frame, peer)?,
                Ok(None) => return Err(pending.hung_up(peer)),
                Err(FrameError::Io(cause)) => return Err(pending.hung_up(peer).caused_by(cause)),
                Err(cause) => {
                    let message = format!("{} sent more than receive.message.max.bytes", peer.address);
                    return Err(Error::new(ErrorKind::Protocol, message).caused_by(cause));
                }
            },
            () = &mut timer => {
                if pending.deadline(peer).unwrap_or(due) > Instant::now() {
                    timer.as_mut().reset(pending.deadline(peer).unwrap_or(due));
                    continue;
                }
                let Some((call, _)) = pending.calls.front() else { return Ok(()) };
                let message = format!("{} did not answer a {} request within request.timeout.ms", peer.address, call.key);
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
        last_used = Instant::now();
    }
}
