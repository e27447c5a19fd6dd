//! A batch that takes no more records: sealing it, numbering it, and splitting it.

use bytes::Bytes;
use ottla_protocol::{
    batch::{self, Attributes, BatchBuilder, BatchError, BatchHeader, NewRecord, next_sequence},
    compression::{Compressor, Decompressor},
};
use tokio::time::Instant;

use super::{
    completion::{Outcome, Piece},
    identity::Identity,
    ledger::{Ledger, Ticket},
    open_batch::OpenBatch,
};

/// The most that compression may add to a batch, which is room for any codec's own header.
pub(super) const MAX_SWELLING_BYTES: usize = 64;

/// The numbers by which a broker recognises a batch that it already has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Numbering {
    pub(super) identity: Identity,
    pub(super) base_sequence: i32,
}

impl Numbering {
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
    pub(super) ticket: Ticket,
    body: Body,
    pub(super) created: Instant,
    pub(super) record_count: i32,
    pub(super) uncompressed_bytes: usize,
    pub(super) numbering: Option<Numbering>,
    /// A batch before it will never be stored, so neither can this one under its numbering.
    pub(super) numbering_is_void: bool,
    pub(super) in_flight: bool,
    /// Some attempt ended without a definite refusal.
    pub(super) may_be_stored: bool,
    /// The batch that this is a piece of, if that one may be stored under the same sequences.
    pub(super) piece_of: Option<u64>,
    pub(super) failed_attempts: u32,
    /// How often it has been sent, which includes attempts that failed for the sake of a batch before it.
    pub(super) launches: u32,
}

impl From<OpenBatch> for Batch {
    fn from(OpenBatch { builder, ticket, created, .. }: OpenBatch) -> Self {
        Self {
            ticket,
            created,
            record_count: builder.record_count(),
            uncompressed_bytes: builder.size(),
            body: Body::Unsealed(builder),
            numbering: None,
            numbering_is_void: false,
            in_flight: false,
            may_be_stored: false,
            piece_of: None,
            failed_attempts: 0,
            launches: 0,
        }
    }
}

impl Batch {
    /// The bytes to send. They are the same on every attempt under one numbering.
    pub(super) fn seal(&mut self, compressor: &mut Compressor, max_bytes: usize) -> Bytes {
        let number = |header: BatchHeader| match self.numbering {
            Some(Numbering { identity, base_sequence }) => {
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
    pub(super) fn split(mut self, ledger: &mut Ledger) -> [Self; 2] {
        let halves = self.halves().expect("a batch that this producer sealed can be read back");
        ledger.charge(&mut self.ticket, 0);
        let mut pieces = Vec::new();
        let mut from = 0;
        let mut halves = halves.map(|mut builder| {
            builder.shrink_to_fit();
            let mut ticket = ledger.open(&self.ticket.completion.topic);
            ledger.charge(&mut ticket, builder.capacity());
            ticket.completion.set_records(builder.record_count() as u32);
            pieces.push(Piece { from, to: 0, completion: ticket.completion.clone() });
            from += builder.record_count() as u32;
            Self::from(OpenBatch::new(builder, ticket, self.created))
        });
        if self.may_be_stored {
            // A piece that was sent only once was refused then, so the doubt is still about the batch that it came from.
            let in_doubt = self.piece_of.filter(|_| self.launches == 1).unwrap_or(self.ticket.id);
            let mut numbering = self.numbering;
            for half in &mut halves {
                half.may_be_stored = true;
                half.numbering = numbering;
                half.piece_of = numbering.map(|_| in_doubt);
                numbering = numbering.map(|numbering| numbering.after(half.record_count));
            }
        }
        ledger.resolve(self.ticket, Outcome::Moved(pieces));
        halves
    }
}

/// Records that do not compress go as they are, if they would swell past `max_bytes` or the room that their request has.
fn compress(header: BatchHeader, builder: BatchBuilder, compressor: &mut Compressor, max_bytes: usize) -> Vec<u8> {
    let max_bytes = max_bytes.min(builder.size() + MAX_SWELLING_BYTES);
    if compressor.codec() != crate::Compression::None {
        match batch::seal(header, builder.payload(), compressor) {
            Ok(compressed) if compressed.len() <= max_bytes => return compressed,
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "a batch is sent uncompressed"),
        }
    }
    builder.finish(header)
}
