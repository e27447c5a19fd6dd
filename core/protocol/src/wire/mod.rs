//! The primitive types of Kafka's protocol, and the [`messages!`](crate::messages!) macro that composes them.
//!
//! A [`Writer`] or [`Reader`] knows the message's version and whether that version is flexible (KIP-482), so a
//! message is declared once for all of its versions.

mod chunks;
mod macros;
mod primitives;
mod reader;
#[cfg(test)]
pub(crate) mod sample;
mod writer;

pub use chunks::Chunks;
pub use reader::{DecodeError, Reader};
pub use writer::{EncodeError, Writer};

use bytes::Bytes;

/// A value that has a form on the wire.
pub trait Wire: Sized {
    /// Appends the value.
    fn encode(&self, writer: &mut Writer);

    /// Reads a value, which means nothing if the reader has failed by then.
    fn read(reader: &mut Reader) -> Self;

    /// Reads a value, or gives the reader's first error.
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        let value = Self::read(reader);
        reader.check().map(|()| value)
    }

    /// Appends the value in a version where it may not be null: `None` is written as empty.
    fn encode_non_null(&self, writer: &mut Writer) {
        self.encode(writer);
    }
}

/// A struct that some field holds as an `Option`. On the wire, one byte before it says whether it is there.
pub trait NullableStruct: Wire {}

impl<T: NullableStruct> Wire for Option<T> {
    fn encode(&self, writer: &mut Writer) {
        match self {
            Some(value) => {
                1_i8.encode(writer);
                value.encode(writer);
            }
            None => (-1_i8).encode(writer),
        }
    }

    fn read(reader: &mut Reader) -> Self {
        // In a tagged field, Kafka writes null as 0.
        (i8::read(reader) > 0).then(|| T::read(reader))
    }
}

/// Encodes a value after an `i16` version, as the consumer protocol and coordinator records do.
pub fn encode_versioned(value: &impl Wire, version: i16, flexible: bool) -> Result<Bytes, EncodeError> {
    let mut writer = Writer::new(version, flexible);
    version.encode(&mut writer);
    value.encode(&mut writer);
    Ok(writer.finish()?.into_bytes())
}

/// Reads what [`encode_versioned`] wrote, and returns its version too.
///
/// Trailing bytes are allowed, since a newer version of such a value only adds fields at the end.
pub fn decode_versioned<T: Wire>(bytes: Bytes, flexible_from: Option<i16>) -> Result<(i16, T), DecodeError> {
    let mut reader = Reader::new(bytes, 0, false);
    let version = i16::decode(&mut reader)?;
    if version < 0 {
        return Err(DecodeError::new("the version is negative"));
    }
    reader.set_version(version, flexible_from.is_some_and(|first| version >= first));
    Ok((version, T::decode(&mut reader)?))
}
