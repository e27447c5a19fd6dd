//! Decoding from untrusted bytes, in memory that is bounded by their number.

use std::fmt;

use bytes::{Buf, Bytes};

/// An array element can take one byte on the wire and a hundred in memory, so decoded arrays have a budget:
/// this much, plus a multiple of the input.
const BUDGET_BASE_BYTES: usize = 64 << 20;
const BUDGET_PER_INPUT_BYTE: usize = 4;

/// Bytes that are not the message they should be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DecodeError {
    reason: &'static str,
    field: Option<&'static str>,
}

impl DecodeError {
    /// An error with this reason.
    pub const fn new(reason: &'static str) -> Self {
        Self { reason, field: None }
    }

    /// Names the field being read, unless an inner one is already named.
    #[doc(hidden)]
    pub fn in_field(self, field: &'static str) -> Self {
        Self { field: self.field.or(Some(field)), ..self }
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason)?;
        self.field.map_or(Ok(()), |field| write!(f, " at {field}"))
    }
}

impl std::error::Error for DecodeError {}

const TRUNCATED: DecodeError = DecodeError::new("the message ends early");

type ReadTagged<'a> = dyn FnMut(u32, &mut Reader) -> Result<(), DecodeError> + 'a;

/// Decodes one version of a message. Byte fields share the input instead of copying it.
#[derive(Debug)]
pub struct Reader {
    input: Bytes,
    version: i16,
    flexible: bool,
    budget_bytes: usize,
}

impl Reader {
    /// Starts at the first byte of `input`.
    pub fn new(input: Bytes, version: i16, flexible: bool) -> Self {
        let budget_bytes = input.len().saturating_mul(BUDGET_PER_INPUT_BYTE).saturating_add(BUDGET_BASE_BYTES);
        Self { input, version, flexible, budget_bytes }
    }

    /// The version being read.
    pub fn version(&self) -> i16 {
        self.version
    }

    /// Whether that version has compact lengths and tagged fields.
    pub fn is_flexible(&self) -> bool {
        self.flexible
    }

    /// Reads the rest as another version.
    pub fn set_version(&mut self, version: i16, flexible: bool) {
        (self.version, self.flexible) = (version, flexible);
    }

    /// The bytes not yet read.
    pub fn into_rest(self) -> Bytes {
        self.input
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let bytes = *self.input.first_chunk().ok_or(TRUNCATED)?;
        self.input.advance(N);
        Ok(bytes)
    }

    pub(crate) fn bytes(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        if length > self.input.len() {
            return Err(TRUNCATED);
        }
        Ok(self.input.split_to(length))
    }

    pub(crate) fn string(&mut self, length: usize) -> Result<String, DecodeError> {
        // Java replaces what is not UTF-8, and a stray byte in a client id should not cost a connection.
        let bytes = self.input.get(..length).ok_or(TRUNCATED)?;
        let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned);
        self.input.advance(length);
        Ok(text)
    }

    fn unsigned_varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.array()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::new("a varint is longer than five bytes"))
    }

    /// Reads a length that the remaining input could hold, or null. Strings have a `short` one.
    pub(crate) fn length(&mut self, short: bool) -> Result<Option<usize>, DecodeError> {
        let length = match (self.flexible, short) {
            (true, _) => i64::from(self.unsigned_varint()?) - 1,
            (false, true) => i16::from_be_bytes(self.array()?).into(),
            (false, false) => i32::from_be_bytes(self.array()?).into(),
        };
        match usize::try_from(length) {
            Err(_) => Ok(None),
            Ok(length) if length > self.input.len() => Err(DecodeError::new("a length exceeds the message")),
            Ok(length) if short && length > i16::MAX as usize => Err(DecodeError::new("a string is too long")),
            Ok(length) => Ok(Some(length)),
        }
    }

    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), DecodeError> {
        let left = self.budget_bytes.checked_sub(bytes);
        self.budget_bytes = left.ok_or(DecodeError::new("the message has too many array elements"))?;
        Ok(())
    }

    /// Calls `read` with each tagged field of a struct. What it leaves unread is skipped.
    #[doc(hidden)]
    #[inline]
    pub fn tagged_fields(
        &mut self,
        mut read: impl FnMut(u32, &mut Reader) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        match (self.flexible, self.input.first()) {
            (false, _) => Ok(()),
            (true, Some(0)) => self.array::<1>().map(drop),
            (true, _) => self.some_tagged_fields(&mut read),
        }
    }

    /// Most structs have none, so one copy of this serves them all.
    #[cold]
    fn some_tagged_fields(&mut self, read: &mut ReadTagged<'_>) -> Result<(), DecodeError> {
        for _ in 0..self.unsigned_varint()? {
            let tag = self.unsigned_varint()?;
            let size = self.unsigned_varint()?;
            let mut field = Self { input: self.bytes(size as usize)?, ..*self };
            read(tag, &mut field)?;
            self.budget_bytes = field.budget_bytes;
        }
        Ok(())
    }
}
