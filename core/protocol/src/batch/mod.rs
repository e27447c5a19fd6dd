//! Record batches in format v2, which is the same on the wire and on disk.
//!
//! A batch is a 61-byte [`BatchHeader`] and a payload of records, which may be compressed as a whole. The two
//! older formats are read by converting them, with [`convert_legacy`].

mod builder;
mod control;
mod header;
mod legacy;
mod record;
mod varint;

pub use builder::{BatchBuilder, NewHeaders, NewRecord, seal};
use bytes::Bytes;
pub use control::Marker;
pub use header::{Attributes, BatchHeader, HEADER_BYTES, assign_offset, crc32c, next_sequence};
pub use legacy::{Converted, convert_legacy, is_legacy};
pub use record::{Header, Headers, RawRecord, RawRecords};

use crate::compression::{Compression, CompressionError, Decompressor};

/// Bytes that are not a valid batch.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes end before the batch does.
    #[error("the batch is cut short")]
    Truncated,
    /// The length field is too small for a header.
    #[error("the batch declares a length of {0} bytes, which is less than its header")]
    Length(i32),
    /// The batch has another format than v2.
    #[error("the batch has format v{0}, and only v2 (Kafka 0.11 and later) is supported")]
    Magic(i8),
    /// The content does not match the checksum.
    #[error("the batch is corrupt: its CRC is {stored} and its content gives {computed}")]
    Crc {
        /// The checksum in the header.
        stored: u32,
        /// The checksum of the content.
        computed: u32,
    },
    /// The attributes name no known codec.
    #[error("the batch has the unknown compression codec {0}")]
    Codec(u8),
    /// The payload does not decompress.
    #[error(transparent)]
    Compression(#[from] CompressionError),
    /// The payload is not the records that the header promises.
    #[error("the batch is malformed: {0}")]
    Record(&'static str),
}

/// One whole batch, borrowed. Only its header has been checked.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// The parsed header.
    pub header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Reads the batch that `bytes` start with.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        Ok(Self { header, bytes: bytes.get(..header.size()).ok_or(BatchError::Truncated)? })
    }

    /// The batch, header included.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The records as stored, compressed or not.
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }

    /// Checks the content against the header's CRC-32C.
    pub fn verify_crc(&self) -> Result<(), BatchError> {
        let stored = self.header.crc;
        let computed = header::checksum(self.bytes);
        if stored == computed { Ok(()) } else { Err(BatchError::Crc { stored, computed }) }
    }

    /// The records, through `decompressor` if they are compressed.
    pub fn records<'b>(&self, decompressor: &'b mut Decompressor) -> Result<RawRecords<'b>, BatchError>
    where
        'a: 'b,
    {
        let payload = match self.payload_codec()? {
            Compression::None => self.payload(),
            codec => decompressor.decompress(codec, self.payload())?,
        };
        Ok(RawRecords::new(payload, self.header.record_count))
    }

    /// The uncompressed payload to keep, and the size of the memory that it holds. The batch must be a part of `source`.
    pub fn shared_payload(
        &self,
        source: &Bytes,
        decompressor: &mut Decompressor,
    ) -> Result<(Bytes, usize), BatchError> {
        Ok(match self.payload_codec()? {
            Compression::None => (source.slice_ref(self.payload()), self.payload().len()),
            codec => {
                decompressor.decompress(codec, self.payload())?;
                decompressor.take_output()
            }
        })
    }

    /// Compaction leaves empty batches, which have no payload whatever their codec.
    fn payload_codec(&self) -> Result<Compression, BatchError> {
        let codec = self.header.attributes.compression()?;
        Ok(if self.payload().is_empty() { Compression::None } else { codec })
    }
}

/// The whole batches in a run of bytes. It ends at an error, and silently at a cut-off tail, as a fetch may have.
#[derive(Debug, Clone)]
pub struct Batches<'a> {
    rest: &'a [u8],
    failed: bool,
}

impl<'a> Batches<'a> {
    /// Starts at the first byte.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, failed: false }
    }

    /// What follows the last whole batch returned.
    pub fn remainder(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let batch = Batch::parse(self.rest);
        match &batch {
            Ok(batch) => self.rest = &self.rest[batch.bytes.len()..],
            Err(BatchError::Truncated) => return None,
            Err(_) => self.failed = true,
        }
        Some(batch)
    }
}
