//! Reading the records of an uncompressed payload as borrowed slices.

use std::fmt;

use super::{BatchError, varint};

/// Reads a length and that many bytes. The inner `None` is null.
#[inline(always)]
fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = varint::take(input)?;
    if length < 0 {
        return Some(None);
    }
    input.split_off(..usize::try_from(length).ok()?).map(Some)
}

/// One record, relative to its batch.
#[derive(Debug, Clone)]
pub struct RawRecord<'a> {
    /// Its offset less the batch's base offset.
    pub offset_delta: i32,
    /// See [`BatchHeader::timestamp`](super::BatchHeader::timestamp).
    pub timestamp_delta: i64,
    /// `None` is null.
    pub key: Option<&'a [u8]>,
    /// `None` is null.
    pub value: Option<&'a [u8]>,
    /// Parsed only when iterated.
    pub headers: Headers<'a>,
}

impl<'a> RawRecord<'a> {
    /// Reads one record, leaving its headers unchecked.
    #[inline(always)]
    pub(crate) fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (_attributes, mut body) = take_nullable(input)??.split_first()?;
        let timestamp_delta = varint::take(&mut body)?;
        let offset_delta = i32::try_from(varint::take(&mut body)?).ok()?;
        let key = take_nullable(&mut body)?;
        let value = take_nullable(&mut body)?;
        let remaining = u32::try_from(varint::take(&mut body)?).ok()?;
        Some(Self { offset_delta, timestamp_delta, key, value, headers: Headers { rest: body, remaining } })
    }

    /// Passes one record by its length alone.
    #[inline(always)]
    pub(crate) fn skip(input: &mut &'a [u8]) -> Option<()> {
        take_nullable(input).map(drop)
    }
}

/// The records of a payload, each fully checked. It ends with an error if their number is not the one declared.
#[derive(Debug, Clone)]
pub struct RawRecords<'a> {
    rest: &'a [u8],
    remaining: i32,
}

impl<'a> RawRecords<'a> {
    /// Reads `count` records from an uncompressed payload.
    pub fn new(payload: &'a [u8], count: i32) -> Self {
        Self { rest: payload, remaining: count }
    }

    /// The bytes of the records not yet returned.
    pub fn remainder(&self) -> &'a [u8] {
        self.rest
    }

    #[cold]
    fn fail(&mut self, reason: &'static str) -> BatchError {
        self.rest = &[];
        self.remaining = 0;
        BatchError::Record(reason)
    }
}

impl<'a> Iterator for RawRecords<'a> {
    type Item = Result<RawRecord<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining <= 0 || self.rest.is_empty() {
            let complete = self.remaining == 0 && self.rest.is_empty();
            return (!complete).then(|| Err(self.fail("it does not hold the number of records that it declares")));
        }
        self.remaining -= 1;
        Some(match RawRecord::take(&mut self.rest) {
            Some(record) if record.headers.is_well_formed() => Ok(record),
            Some(_) => Err(self.fail("a record's headers do not fill the rest of it")),
            None => Err(self.fail("a record's fields do not fit its length")),
        })
    }
}

/// One header of a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    key: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// The header's name. One that is not UTF-8, as Kafka says it must be, reads as `"\u{FFFD}"`.
    pub fn key(&self) -> &'a str {
        std::str::from_utf8(self.key).unwrap_or("\u{FFFD}")
    }

    /// The header's name as it was written.
    pub fn key_bytes(&self) -> &'a [u8] {
        self.key
    }

    /// The header's value. `None` is null, which differs from empty.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }
}

impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {:?}", self.key(), self.value.map(String::from_utf8_lossy))
    }
}

/// A record's headers, in the order in which they were written. A name may repeat.
#[derive(Clone)]
pub struct Headers<'a> {
    rest: &'a [u8],
    remaining: u32,
}

impl Headers<'_> {
    #[inline(always)]
    fn is_well_formed(&self) -> bool {
        let mut headers = self.clone();
        while headers.remaining > 0 {
            if headers.next().is_none() {
                return false;
            }
        }
        headers.rest.is_empty()
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.remaining = self.remaining.checked_sub(1)?;
        Some(Header { key: take_nullable(&mut self.rest)??, value: take_nullable(&mut self.rest)? })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining as usize, Some(self.remaining as usize))
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
