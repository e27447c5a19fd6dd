//! Encoding into [`Chunks`], so that record batches reach the socket without a copy.

use bytes::{Buf, Bytes};

use super::{Chunks, Wire};

const PREFIX_BYTES: usize = 4;

/// Below this size, copying a payload costs less than one more slice in a vectored write.
const SPLICE_BYTES: usize = 2048;

/// A value that the protocol cannot carry.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a field of {length} bytes is longer than the {limit} that Kafka's protocol allows")]
pub struct EncodeError {
    length: usize,
    limit: usize,
}

/// Encodes one version of a message.
#[derive(Debug)]
pub struct Writer {
    chunks: Chunks,
    version: i16,
    flexible: bool,
    /// Kept for [`finish`](Self::finish), so that encoding itself has no error path.
    error: Option<EncodeError>,
}

impl Writer {
    /// Starts an empty message.
    pub fn new(version: i16, flexible: bool) -> Self {
        Self { chunks: Chunks::with_capacity(512), version, flexible, error: None }
    }

    /// Starts a message with room for the length that [`finish_frame`](Self::finish_frame) fills in.
    pub(crate) fn frame(version: i16, flexible: bool) -> Self {
        let mut writer = Self::new(version, flexible);
        writer.put(&[0; PREFIX_BYTES]);
        writer
    }

    /// The version being written.
    pub fn version(&self) -> i16 {
        self.version
    }

    /// Whether that version has compact lengths and tagged fields.
    pub fn is_flexible(&self) -> bool {
        self.flexible
    }

    pub(crate) fn set_flexible(&mut self, flexible: bool) {
        self.flexible = flexible;
    }

    #[inline]
    pub(crate) fn put(&mut self, bytes: &[u8]) {
        self.chunks.put(bytes);
    }

    pub(crate) fn put_shared(&mut self, bytes: &Bytes) {
        if bytes.len() < SPLICE_BYTES { self.put(bytes) } else { self.chunks.splice(bytes.clone()) }
    }

    pub(crate) fn put_unsigned_varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.put(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.put(&[value as u8]);
    }

    /// Writes a length, or null. Strings have a `short` one.
    pub(crate) fn put_length(&mut self, length: Option<usize>, short: bool) {
        let limit = if short { i16::MAX as usize } else { i32::MAX as usize - 1 };
        let length = match length {
            Some(length) if length > limit => return self.error = Some(EncodeError { length, limit }),
            Some(length) => length as i32,
            None => -1,
        };
        match (self.flexible, short) {
            (true, _) => self.put_unsigned_varint((length + 1) as u32),
            (false, true) => self.put(&(length as i16).to_be_bytes()),
            (false, false) => self.put(&length.to_be_bytes()),
        }
    }

    /// Opens a struct's tagged fields, in a version that has them.
    #[doc(hidden)]
    pub fn put_tag_count(&mut self, count: u32) {
        if self.flexible {
            self.put_unsigned_varint(count);
        }
    }

    /// Writes one tagged field. Tags must ascend.
    #[doc(hidden)]
    pub fn put_tagged(&mut self, tag: u32, value: &impl Wire) {
        // Its size comes first and is known last. One byte is left for it, which is nearly always enough.
        self.put_unsigned_varint(tag);
        let at = self.chunks.own().len();
        let before = self.chunks.remaining();
        self.put(&[0]);
        value.encode(self);
        self.finish_tagged(at, self.chunks.remaining() - before - 1);
    }

    fn finish_tagged(&mut self, at: usize, size: usize) {
        if size < 0x80 {
            self.chunks.overwrite(at, &[size as u8]);
            return;
        }
        let mut varint = Self::new(self.version, true);
        varint.put_unsigned_varint(size as u32);
        self.chunks.widen(at, varint.chunks.own());
    }

    /// The encoded bytes.
    pub fn finish(self) -> Result<Chunks, EncodeError> {
        self.error.map_or(Ok(self.chunks), Err)
    }

    /// The bytes of a [`frame`](Self::frame), which start with their length.
    pub(crate) fn finish_frame(self) -> Result<Chunks, EncodeError> {
        let mut chunks = self.finish()?;
        let length = chunks.remaining() - PREFIX_BYTES;
        let prefix = i32::try_from(length).map_err(|_| EncodeError { length, limit: i32::MAX as usize })?;
        chunks.overwrite(0, &prefix.to_be_bytes());
        Ok(chunks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(write: impl FnOnce(&mut Writer)) -> Bytes {
        let mut writer = Writer::new(0, true);
        write(&mut writer);
        let mut chunks = writer.finish().unwrap();
        chunks.copy_to_bytes(chunks.remaining())
    }

    #[test]
    fn a_tagged_field_of_any_size_follows_its_size() {
        let neighbour = Bytes::from(vec![1; SPLICE_BYTES]);
        for length in [0, 126, 127, 128, SPLICE_BYTES - 1, SPLICE_BYTES, 20_000] {
            let value = Bytes::from(vec![2; length]);
            let field = bytes_of(|writer| value.encode(writer));
            let expected = bytes_of(|writer| {
                writer.put(&neighbour);
                writer.put_unsigned_varint(7);
                writer.put_unsigned_varint(field.len() as u32);
                writer.put(&field);
                writer.put(&neighbour);
            });
            let written = bytes_of(|writer| {
                writer.put_shared(&neighbour);
                writer.put_tagged(7, &value);
                writer.put_shared(&neighbour);
            });
            assert!(written == expected, "a value of {length} bytes");
        }
    }
}
