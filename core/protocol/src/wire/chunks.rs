//! Encoded bytes on their way out, with large payloads spliced in instead of copied.

use std::{collections::VecDeque, io::IoSlice};

use bytes::{Buf, Bytes};

/// Encoded bytes in pieces. As a [`Buf`] it suits a vectored write.
#[derive(Debug, Clone, Default)]
pub struct Chunks {
    /// All but the payloads. A message that has none is this one allocation.
    own: Vec<u8>,
    /// How much of `own` has been taken.
    taken: usize,
    /// Each with the position in `own` that it comes before. None is empty.
    payloads: VecDeque<(usize, Bytes)>,
    payload_bytes: usize,
}

impl Chunks {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self { own: Vec::with_capacity(bytes), ..Self::default() }
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.own.extend_from_slice(bytes);
    }

    /// The bytes that were added with [`put`](Self::put).
    pub(super) fn own(&self) -> &[u8] {
        &self.own
    }

    /// Fills in own bytes that were left as a placeholder.
    pub(super) fn overwrite(&mut self, at: usize, bytes: &[u8]) {
        self.own[at..at + bytes.len()].copy_from_slice(bytes);
    }

    /// Adds a payload that is not empty.
    pub(super) fn splice(&mut self, payload: Bytes) {
        self.payload_bytes += payload.len();
        self.payloads.push_back((self.own.len(), payload));
    }

    /// Puts `bytes` in the place of the own byte at `at`.
    pub(super) fn widen(&mut self, at: usize, bytes: &[u8]) {
        self.own.splice(at..=at, bytes.iter().copied());
        let later = self.payloads.iter_mut().filter(|(position, _)| *position > at);
        for (position, _) in later {
            *position += bytes.len() - 1;
        }
    }

    /// Adds `other` at the end, without a copy of its payloads.
    pub fn append(&mut self, other: Self) {
        if !self.has_remaining() {
            *self = other;
            return;
        }
        // What was taken must go at some time, or a queue that never empties would grow for ever.
        if self.taken > self.own.len() / 2 {
            self.own.drain(..self.taken);
            for (position, _) in &mut self.payloads {
                *position -= self.taken;
            }
            self.taken = 0;
        }
        let moved = |(position, payload)| (position - other.taken + self.own.len(), payload);
        self.payloads.extend(other.payloads.into_iter().map(moved));
        self.payload_bytes += other.payload_bytes;
        self.own.extend_from_slice(&other.own[other.taken..]);
    }

    /// Joins the pieces.
    pub fn into_bytes(mut self) -> Bytes {
        match (self.taken, self.payload_bytes) {
            (0, 0) => self.own.into(),
            _ => self.copy_to_bytes(self.remaining()),
        }
    }

    /// The own bytes before the next payload.
    fn next_own(&self) -> &[u8] {
        &self.own[self.taken..self.payloads.front().map_or(self.own.len(), |(position, _)| *position)]
    }
}

impl Buf for Chunks {
    fn remaining(&self) -> usize {
        self.own.len() - self.taken + self.payload_bytes
    }

    fn chunk(&self) -> &[u8] {
        match (self.next_own(), self.payloads.front()) {
            ([], Some((_, payload))) => payload,
            (own, _) => own,
        }
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let payloads = self.payloads.iter().map(|(position, payload)| (*position, &payload[..]));
        let mut from = self.taken;
        let pieces = payloads
            .chain([(self.own.len(), &[][..])])
            .flat_map(|(position, payload)| [&self.own[std::mem::replace(&mut from, position)..position], payload]);
        let pieces = pieces.filter(|piece| !piece.is_empty());
        slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece)).count()
    }

    fn advance(&mut self, mut count: usize) {
        loop {
            let own = self.next_own().len().min(count);
            self.taken += own;
            count -= own;
            let Some((_, payload)) = self.payloads.front_mut().filter(|_| count > 0) else { return };
            let spliced = payload.len().min(count);
            payload.advance(spliced);
            self.payload_bytes -= spliced;
            count -= spliced;
            if payload.is_empty() {
                self.payloads.pop_front();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_order_however_appends_and_partial_writes_take_turns() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut queue = Chunks::default();
        let mut expected = Vec::new();
        for _ in 0..5000 {
            let mut message = Chunks::default();
            for _ in 0..random.usize(..4) {
                let piece: Vec<u8> = (0..random.usize(1..9)).map(|_| random.u8(..)).collect();
                expected.extend(&piece);
                if random.bool() { message.splice(piece.into()) } else { message.own.extend(piece) }
            }
            queue.append(message);

            let mut slices = [IoSlice::new(&[]); 64];
            let count = queue.chunks_vectored(&mut slices);
            assert_eq!(Vec::from_iter(slices[..count].iter().flat_map(|slice| slice.iter().copied())), expected);
            assert_eq!(queue.chunk(), &*slices[0]);
            assert_eq!(queue.clone().into_bytes(), expected);

            // One byte stays, so that the queue is never simply replaced.
            let written = random.usize(..expected.len().max(1));
            queue.advance(written);
            expected.drain(..written);
            assert_eq!(queue.remaining(), expected.len());
        }
        assert!(queue.own.len() < 200, "{} bytes are kept", queue.own.len());
    }
}
