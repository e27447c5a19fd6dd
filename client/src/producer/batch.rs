//! A batch that takes no more records: sealing it, numbering it, and splitting it.

use bytes::Bytes;
use ottla_protocol::{
    batch::{self, Attributes, BatchBuilder, BatchError, BatchHeader, NewRecord, next_sequence},
    compression::{Compressor, Decompressor},
};
use tokio::time::Instant;

use super::{
    completion::{MovedRange, Outcome},
    incomplete::{BatchHandle, IncompleteBatches},
    open_batch::OpenBatch,
    producer_id::ProducerIdAndEpoch,
};

/// The most that compression may add to a batch, which is room for any codec's own header.
pub(super) const MAX_COMPRESSION_OVERHEAD_BYTES: usize = 64;

/// The numbers by which a broker recognises a batch that it already has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BatchSequence {
    pub(super) identity: ProducerIdAndEpoch,
    pub(super) base_sequence: i32,
}

impl BatchSequence {
    /// The numbering of the batch that follows one of `record_count` records.
    pub(super) fn after(self, record_count: i32) -> Self {
        Self { base_sequence: next_sequence(self.base_sequence, record_count), ..self }
    }
}

#[derive(Debug)]
enum Body {
    Unsealed(BatchBuilder),
    Sealed(Bytes, BatchHeader),
}

#[derive(Debug)]
pub(super) struct Batch {
    pub(super) handle: BatchHandle,
    body: Body,
    pub(super) created: Instant,
    pub(super) record_count: i32,
    pub(super) uncompressed_bytes: usize,
    pub(super) sequence: Option<BatchSequence>,
    /// A batch before it will never be stored, so neither can this one under its numbering.
    pub(super) sequence_is_void: bool,
    pub(super) in_flight: bool,
    /// Some attempt ended without a definite refusal.
    pub(super) may_be_stored: bool,
    /// The batch that this is a piece of, if that one may be stored under the same sequences.
    pub(super) split_from: Option<u64>,
    pub(super) failed_attempts: u32,
    /// How often it has been sent, which includes attempts that failed for the sake of a batch before it.
    pub(super) send_count: u32,
}

impl From<OpenBatch> for Batch {
    fn from(OpenBatch { builder, handle, created, .. }: OpenBatch) -> Self {
        Self {
            handle,
            created,
            record_count: builder.record_count(),
            uncompressed_bytes: builder.size(),
            body: Body::Unsealed(builder),
            sequence: None,
            sequence_is_void: false,
            in_flight: false,
            may_be_stored: false,
            split_from: None,
            failed_attempts: 0,
            send_count: 0,
        }
    }
}

impl Batch {
    /// The bytes to send. They are the same on every attempt under one numbering.
    pub(super) fn seal(&mut self, compressor: &mut Compressor, max_bytes: usize) -> Bytes {
        let number = |header: BatchHeader| match self.sequence {
            Some(BatchSequence { identity, base_sequence }) => {
                let attributes = header.attributes.with(Attributes::TRANSACTIONAL, identity.is_transactional());
                BatchHeader {
                    attributes,
                    producer_id: identity.id,
                    producer_epoch: identity.epoch,
                    base_sequence,
                    ..header
                }
            }
            None => header,
        };
        let (bytes, header) =
            match std::mem::replace(&mut self.body, Body::Sealed(Bytes::new(), BatchHeader::default())) {
                Body::Sealed(bytes, header) if header == number(header) => (bytes, header),
                Body::Sealed(bytes, header) => {
                    let (mut bytes, mut header) = (Vec::from(bytes), number(header));
                    header.write(&mut bytes);
                    (bytes.into(), header)
                }
                Body::Unsealed(builder) => {
                    let bytes = compress(number(builder.header()), builder, compressor, max_bytes);
                    let header = BatchHeader::parse(&bytes).expect("the header was just written");
                    (bytes.into(), header)
                }
            };
        self.body = Body::Sealed(bytes.clone(), header);
        bytes
    }

    /// The records in two builders, the first with half of them.
    fn halves(&self) -> Result<[BatchBuilder; 2], BatchError> {
        let Body::Sealed(bytes, _) = &self.body else { return Err(BatchError::Truncated) };
        let sealed = batch::Batch::parse(bytes)?;
        let mut halves = [(); 2].map(|()| BatchBuilder::with_capacity(self.uncompressed_bytes / 2));
        for (index, record) in (0..).zip(sealed.records(&mut Decompressor::new(self.uncompressed_bytes))?) {
            halves[usize::from(index >= self.record_count / 2)].push(&NewRecord::copy_of(&record?, &sealed.header));
        }
        Ok(halves)
    }

    /// Replaces a sealed batch of several records with two, which take over its memory and its deliveries.
    ///
    /// If it may be stored, the halves keep its sequences. A broker that has it then refuses them as out of order.
    pub(super) fn split(mut self, incomplete: &mut IncompleteBatches) -> [Self; 2] {
        let halves = self.halves().expect("a batch that this producer sealed can be read back");
        incomplete.charge(&mut self.handle, 0);
        let mut pieces = Vec::new();
        let mut from = 0;
        let mut halves = halves.map(|mut builder| {
            builder.shrink_to_fit();
            let mut handle = incomplete.open(&self.handle.completion.topic);
            incomplete.charge(&mut handle, builder.capacity());
            handle.completion.set_records(builder.record_count() as u32);
            pieces.push(MovedRange { from, to: 0, completion: handle.completion.clone() });
            from += builder.record_count() as u32;
            Self::from(OpenBatch::new(builder, handle, self.created))
        });
        if self.may_be_stored {
            // A piece that was sent only once was refused then, so the doubt is still about the batch that it came from.
            let in_doubt = self.split_from.filter(|_| self.send_count == 1).unwrap_or(self.handle.id);
            let mut sequence = self.sequence;
            for half in &mut halves {
                half.may_be_stored = true;
                half.sequence = sequence;
                half.split_from = sequence.map(|_| in_doubt);
                sequence = sequence.map(|sequence| sequence.after(half.record_count));
            }
        }
        incomplete.resolve(self.handle, Outcome::Moved(pieces));
        halves
    }
}

/// Records that do not compress go as they are, if they would swell past `max_bytes` or the room that their request has.
fn compress(header: BatchHeader, builder: BatchBuilder, compressor: &mut Compressor, max_bytes: usize) -> Vec<u8> {
    let max_bytes = max_bytes.min(builder.size() + MAX_COMPRESSION_OVERHEAD_BYTES);
    if compressor.codec() != crate::Compression::None {
        match batch::seal(header, builder.payload(), compressor) {
            Ok(compressed) if compressed.len() <= max_bytes => return compressed,
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "a batch is sent uncompressed"),
        }
    }
    builder.finish(header)
}
