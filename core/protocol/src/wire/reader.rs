//! Decoding from untrusted bytes, in memory that is bounded by their number.

use std::{fmt, sync::Arc};

use bytes::{Buf, Bytes};

use super::Wire;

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
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason)?;
        self.field.map_or(Ok(()), |field| write!(f, " at {field}"))
    }
}

impl std::error::Error for DecodeError {}

const TRUNCATED: &str = "the message ends early";

/// The name of a field or a struct, in one word since every field notes its own.
type Name = &'static &'static str;

/// Decodes one version of a message. Byte fields share the input instead of copying it.
///
/// It keeps its first error and has no input from then on, so a message's fields need no error path of their own.
#[derive(Debug)]
pub struct Reader {
    input: Bytes,
    version: i16,
    flexible: bool,
    budget_bytes: usize,
    field: Option<Name>,
    error: Option<DecodeError>,
}

impl Reader {
    /// Starts at the first byte of `input`.
    pub fn new(input: Bytes, version: i16, flexible: bool) -> Self {
        let budget_bytes = input.len().saturating_mul(BUDGET_PER_INPUT_BYTE).saturating_add(BUDGET_BASE_BYTES);
        Self { input, version, flexible, budget_bytes, field: None, error: None }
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
        self.version = version;
        self.flexible = flexible;
    }

    /// The bytes not yet read.
    pub fn into_rest(self) -> Bytes {
        self.input
    }

    /// Fails with the first error so far.
    pub fn check(&self) -> Result<(), DecodeError> {
        self.error.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Records the first error and drops the input. Returns `stand_in` for the value that could not be read.
    #[cold]
    fn fail<T>(&mut self, reason: &'static str, stand_in: T) -> T {
        self.error.get_or_insert(DecodeError { reason, field: self.field.copied() });
        self.input.clear();
        stand_in
    }

    /// Reads a value that an error should call by this name.
    #[doc(hidden)]
    #[inline]
    pub fn field<T: Wire>(&mut self, name: Name) -> T {
        self.field = Some(name);
        T::read(self)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> [u8; N] {
        let Some(&bytes) = self.input.first_chunk() else { return self.fail(TRUNCATED, [0; N]) };
        self.input.advance(N);
        bytes
    }

    pub(crate) fn bytes(&mut self, length: usize) -> Bytes {
        if length > self.input.len() { self.fail(TRUNCATED, Bytes::new()) } else { self.input.split_to(length) }
    }

    pub(crate) fn string(&mut self, length: usize) -> String {
        let Some(bytes) = self.input.get(..length) else { return self.fail(TRUNCATED, String::new()) };
        // Java replaces what is not UTF-8, and a stray byte in a client id should not cost a connection.
        let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned);
        self.input.advance(length);
        text
    }

    /// Reads a string, and returns `likely` without allocating if the two are equal.
    pub(crate) fn shared_string(&mut self, length: usize, likely: Option<Arc<str>>) -> Arc<str> {
        match likely.filter(|likely| self.input.get(..length) == Some(likely.as_bytes())) {
            Some(same) => {
                self.input.advance(length);
                same
            }
            None => self.string(length).into(),
        }
    }

    fn unsigned_varint(&mut self) -> u32 {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.array();
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value;
            }
        }
        self.fail("a varint is longer than five bytes", 0)
    }

    /// Reads a length that the remaining input could hold, or null. Strings have a `short` one.
    pub(crate) fn length(&mut self, short: bool) -> Option<usize> {
        let length = match (self.flexible, short) {
            (true, _) => i64::from(self.unsigned_varint()) - 1,
            (false, true) => i16::from_be_bytes(self.array()).into(),
            (false, false) => i32::from_be_bytes(self.array()).into(),
        };
        match usize::try_from(length).ok()? {
            length if length > self.input.len() => self.fail("a length exceeds the message", None),
            length if short && length > i16::MAX as usize => self.fail("a string is too long", None),
            length => Some(length),
        }
    }

    pub(crate) fn required_length(&mut self, short: bool) -> usize {
        self.length(short).unwrap_or_else(|| self.fail("a required field is null", 0))
    }

    pub(crate) fn spend(&mut self, bytes: usize) {
        let left = self.budget_bytes.checked_sub(bytes);
        self.budget_bytes = left.unwrap_or_else(|| self.fail("the message has too many array elements", 0));
    }

    /// Passes the end of a struct that has no tagged field. Returns whether it was one, as most are.
    #[doc(hidden)]
    pub fn skip_empty_tags(&mut self) -> bool {
        let is_empty_list = self.flexible && self.input.first() == Some(&0);
        self.input.advance(is_empty_list.into());
        is_empty_list || !self.flexible
    }

    /// Passes the end of the struct called `name`, whatever tagged fields it has.
    pub(crate) fn skip_tags(&mut self, name: Name) {
        if !self.skip_empty_tags() {
            self.tagged_fields(name, &mut |_, _| {});
        }
    }

    /// Calls `read` with each tagged field of the struct called `name`. What it leaves unread is skipped.
    #[doc(hidden)]
    #[cold]
    pub fn tagged_fields(&mut self, name: Name, read: &mut dyn FnMut(u32, &mut Reader)) {
        self.field = Some(name);
        for _ in 0..self.unsigned_varint() {
            let tag = self.unsigned_varint();
            let size = self.unsigned_varint();
            let input = self.bytes(size as usize);
            if self.has_failed() {
                return;
            }
            let mut field = Self { input, error: None, ..*self };
            read(tag, &mut field);
            self.budget_bytes = field.budget_bytes;
            if let Some(error) = field.error {
                self.error = Some(error);
                return self.input.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::messages! {
        struct Note {
            text: String,
            numbers: Vec<i32>,
            remark: String [0.., tag 0],
        }
    }

    #[test]
    fn the_first_error_is_kept_with_its_field_whatever_follows_it() {
        let cases: [(&[u8], _); 5] = [
            (&[0, 9, 9], "a required field is null at Note.text"),
            (&[1, 3, 0, 0, 0, 1, 0], "the message ends early at Note.numbers"),
            (&[1, 1], "the message ends early at Note"),
            (&[1, 1, 0xff, 0xff, 0xff, 0xff, 0x0f], "the message ends early at Note"),
            (&[1, 1, 2, 0, 1, 9, 1, 0], "a length exceeds the message at Note"),
        ];
        for (bytes, expected) in cases {
            assert_eq!(Note::decode(&mut Reader::new(bytes.into(), 0, true)).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn a_likely_string_is_shared_only_if_it_is_the_one_that_was_sent() {
        let likely: Arc<str> = "ab".into();
        for (length, expected) in [(1, "a"), (2, "ab"), (3, "abc")] {
            let mut reader = Reader::new("abcd".into(), 0, false);
            let read = reader.shared_string(length, Some(likely.clone()));
            assert_eq!((&*read, Arc::ptr_eq(&read, &likely)), (expected, length == 2));
            assert_eq!(reader.into_rest().len(), 4 - length);
        }
    }
}
