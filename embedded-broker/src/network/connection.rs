//! One connection. Its requests are answered one at a time and in order, as Kafka answers them.
//!
//! Whatever is wrong with a connection closes that connection alone.

use std::{collections::VecDeque, io, net::IpAddr};

use bytes::Bytes;
use ottla_protocol::{
    frame::RequestHeader,
    wire::{Chunks, Wire, Writer},
};
use ottla_transport::{ByteStream, FrameError, FrameReader, write_all};

use super::{Route, Server};
use crate::{
    clock::{Clock, Timer},
    requests::{self, Answer, Call, Scratch},
    security::Session,
};

/// How much we read behind a parked request, in the hope of noticing that its client has gone.
const READ_AHEAD_BYTES: usize = 1 << 20;
const TOO_SLOW: &str = "it did not finish its handshake in time";

/// The other end of a connection.
#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) host: IpAddr,
    pub(crate) route: Route,
}

pub(super) async fn serve(stream: impl ByteStream, peer: Peer, server: Server) {
    if let Err(reason) = open(stream, &peer, &server).await {
        tracing::warn!("closing the connection from {}: {reason}", peer.host);
    }
}

/// An error is the peer's fault. A peer that merely goes away is not an error.
async fn open(stream: impl ByteStream, peer: &Peer, server: &Server) -> Result<(), String> {
    let (node, gate) = (&server.node, server.security.gate(peer.route.listener()));
    let is_full = |_| format!("node {} has {} connections (max.connections)", node.id, node.settings().max_connections);
    let _place = server.room.try_acquire().map_err(is_full)?;
    let deadline_ms = Session::handshake_deadline_ms(node);
    let (stream, certified) = tokio::select! {
        biased;
        opened = gate.open(stream) => opened?,
        () = node.environment.clock.sleep_until(deadline_ms) => return Err(TOO_SLOW.to_owned()),
    };
    let max_request_bytes = node.settings().max_request_bytes;
    let frames = Frames { reader: FrameReader::new(stream, max_request_bytes), ahead: VecDeque::new() };
    let (session, scratch) = (Session::new(gate.clone(), certified, deadline_ms), Scratch::new(max_request_bytes));
    Connection { frames, peer, server, session, scratch }.answer_all(max_request_bytes).await
}

struct Connection<'a> {
    frames: Frames<Box<dyn ByteStream>>,
    peer: &'a Peer,
    server: &'a Server,
    session: Session,
    scratch: Scratch,
}

impl Connection<'_> {
    async fn answer_all(mut self, max_request_bytes: usize) -> Result<(), String> {
        let clock = &self.server.node.environment.clock;
        let max_idle_ms = self.server.node.settings().max_idle_ms;
        let mut idleness = Idleness::new(clock, max_idle_ms);
        loop {
            let limits = self.session.limits();
            self.frames.reader.set_limit(limits.map_or(max_request_bytes, |(bytes, _)| bytes));
            let deadline_ms = limits.map_or(i64::MAX, |(_, at_ms)| at_ms);
            // A peer that never stops sending would never let the timer be looked at.
            if limits.is_some() && deadline_ms <= clock.now_ms() {
                return Err(TOO_SLOW.to_owned());
            }
            let frame = tokio::select! {
                biased;
                frame = self.frames.next() => frame,
                outcome = idleness.or_deadline(deadline_ms) => return outcome,
            };
            let frame = match frame {
                Ok(Some(frame)) => frame,
                Ok(None) | Err(FrameError::Io(_)) => return Ok(()),
                Err(error) if limits.is_some() => return Err(format!("{error} (sasl.server.max.receive.size)")),
                Err(error) => return Err(format!("{error} (socket.request.max.bytes)")),
            };
            match self.answer(frame).await? {
                Answer::Nothing => {}
                Answer::Close => return Ok(()),
                Answer::Frame(frame) => tokio::select! {
                    biased;
                    written = self.frames.write(frame) => if written.is_err() { return Ok(()) },
                    outcome = idleness.or_deadline(deadline_ms) => return outcome,
                },
            }
            self.session.check()?;
        }
    }

    async fn answer(&mut self, frame: Bytes) -> Result<Answer, String> {
        let Self { frames, peer, server: Server { node, faults, security, .. }, session, scratch } = self;
        if session.expects_bare_message() {
            let (answer, _) = Box::pin(session.step(&frame, node)).await.map_err(|refusal| refusal.to_string())?;
            // Bytes are written with their length first, which makes them a frame.
            let mut writer = Writer::new(0, false);
            Bytes::from(answer).encode(&mut writer);
            return writer.finish().map(Answer::Frame).map_err(|error| error.to_string());
        }
        let (header, body) = RequestHeader::decode(frame).map_err(|error| error.to_string())?;
        session.admit(header.api_key, node)?;
        let call = Call { node, peer, header: &header, scratch, security, session };
        tokio::select! {
            biased;
            answer = requests::answer(call, body, faults) => answer,
            // Any other request runs to its end, so that a write is never left half done.
            () = frames.ended(), if requests::may_park(header.api_key) => Ok(Answer::Close),
        }
    }
}

/// Times a connection's waits for its peer.
struct Idleness<'a> {
    clock: &'a Clock,
    max_idle_ms: i64,
    timer: Timer<'a>,
}

impl<'a> Idleness<'a> {
    fn new(clock: &'a Clock, max_idle_ms: i64) -> Self {
        Self { clock, max_idle_ms, timer: Timer::new(clock) }
    }

    /// Ends after `connections.max.idle.ms`, or with an error at the deadline of a handshake.
    async fn or_deadline(&mut self, deadline_ms: i64) -> Result<(), String> {
        let idle_at_ms = self.clock.after(self.max_idle_ms);
        self.timer.until(deadline_ms.min(idle_at_ms)).await;
        if deadline_ms < idle_at_ms { Err(TOO_SLOW.to_owned()) } else { Ok(()) }
    }
}

struct Frames<S> {
    reader: FrameReader<S>,
    /// Frames that arrived behind a parked request.
    ahead: VecDeque<Bytes>,
}

impl<S: ByteStream> Frames<S> {
    async fn next(&mut self) -> Result<Option<Bytes>, FrameError> {
        match self.ahead.pop_front() {
            Some(frame) => Ok(Some(frame)),
            None => self.reader.next().await,
        }
    }

    async fn write(&mut self, mut frame: Chunks) -> io::Result<()> {
        write_all(self.reader.get_mut(), &mut frame).await
    }

    /// Waits until the peer has closed the stream, or ruined it. It is cancel-safe.
    async fn ended(&mut self) {
        let cost = |frame: &Bytes| frame.len() + size_of::<Bytes>();
        let mut held_bytes: usize = self.ahead.iter().map(cost).sum();
        while held_bytes < READ_AHEAD_BYTES {
            match self.reader.next().await {
                Ok(Some(frame)) => {
                    held_bytes += cost(&frame);
                    self.ahead.push_back(frame);
                }
                Ok(None) | Err(_) => return,
            }
        }
        std::future::pending().await
    }
}
