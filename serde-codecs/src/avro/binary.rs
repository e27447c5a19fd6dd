//! Walking Avro's binary encoding without building values.
//!
//! `apache-avro` allocates whatever length a payload claims, up to a limit for the whole process. So every payload is
//! walked here first, and reaches it only if each length is backed by bytes.

use super::types::{Shape, TypeId, Types};
use crate::{Error, Result};

const MAX_DEPTH: usize = 128;

/// Nulls and empty records take no bytes, so the payload's size does not bound how many it can claim.
const MAX_EMPTY_VALUES: usize = 1 << 16;

pub(crate) struct Input<'a> {
    pub(super) rest: &'a [u8],
    empty_values: usize,
}

#[cold]
fn truncated() -> Error {
    Error::decode("the Avro data ends early")
}

#[inline]
pub(super) fn descend(depth: usize) -> Result<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Error::decode("the Avro data is nested too deeply")) }
}

pub(super) fn put_long(value: i64, out: &mut Vec<u8>) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

pub(crate) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

impl<'a> Input<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, empty_values: 0 }
    }

    pub(super) fn finish(self) -> Result<()> {
        match self.rest.len() {
            0 => Ok(()),
            left => Err(Error::decode(format!("{left} bytes follow the Avro data, so it has another schema"))),
        }
    }

    #[inline]
    pub(super) fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(truncated)
    }

    #[inline]
    pub(super) fn long(&mut self) -> Result<i64> {
        let mut bits = 0_u64;
        for (index, byte) in self.rest.iter().take(10).enumerate() {
            bits |= u64::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                self.rest = &self.rest[index + 1..];
                return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        Err(if self.rest.len() < 10 { truncated() } else { Error::decode("an Avro number has more than 10 bytes") })
    }

    #[inline]
    pub(crate) fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.long()?).map_err(|_| Error::decode("an Avro length is negative"))?;
        self.take(length)
    }

    /// Reads the index of a union's branch or an enum's symbol.
    #[inline]
    pub(super) fn choose<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T> {
        let index = self.long()?;
        let choice = usize::try_from(index).ok().and_then(|index| choices.get(index));
        choice.ok_or_else(|| Error::decode(format!("an Avro union or enum of {} has the index {index}", choices.len())))
    }

    /// Notes the end of a record or an item that began with `before` bytes left.
    #[inline]
    pub(super) fn count_if_empty(&mut self, before: usize) -> Result<()> {
        self.empty_values += usize::from(self.rest.len() == before);
        if self.empty_values > MAX_EMPTY_VALUES {
            return Err(Error::decode(format!("the Avro data has over {MAX_EMPTY_VALUES} values that take no bytes")));
        }
        Ok(())
    }

    /// Calls `item` for each item of an array or a map, with its block's count if it is the block's first.
    #[inline]
    pub(super) fn items(&mut self, mut item: impl FnMut(&mut Self, Option<i64>) -> Result<()>) -> Result<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            let size = if count < 0 { Some(self.long()?) } else { None };
            let count = count.saturating_abs();
            let start = self.rest.len();
            for index in 0..count {
                let before = self.rest.len();
                item(self, (index == 0).then_some(count))?;
                self.count_if_empty(before)?;
            }
            // A reader that skips the block by its size must land where this one did.
            if size.is_some_and(|size| size != (start - self.rest.len()) as i64) {
                return Err(Error::decode("an Avro block is not of the size that it claims"));
            }
        }
    }

    /// Passes over one value. The simple types are handled in the caller's own loop, which saves a call for each field.
    #[inline(always)]
    pub(super) fn skip(&mut self, types: &Types, id: TypeId, depth: usize) -> Result<()> {
        match &types.0[id].shape {
            Shape::Null => Ok(()),
            Shape::Boolean => self.take(1).map(drop),
            Shape::Int | Shape::Long => self.long().map(drop),
            Shape::Float => self.take(4).map(drop),
            Shape::Double => self.take(8).map(drop),
            Shape::Bytes | Shape::String => self.bytes().map(drop),
            Shape::Fixed(size) => self.take(*size).map(drop),
            Shape::Enum { symbols, .. } => self.choose(symbols).map(drop),
            nested => self.skip_nested(types, nested, descend(depth)?),
        }
    }

    fn skip_nested(&mut self, types: &Types, shape: &Shape, depth: usize) -> Result<()> {
        match shape {
            Shape::Array(item) => self.items(|input, _| input.skip(types, *item, depth)),
            Shape::Map(value) => self.items(|input, _| input.bytes().and_then(|_| input.skip(types, *value, depth))),
            Shape::Union(branches) => {
                let branch = *self.choose(branches)?;
                self.skip(types, branch, depth)
            }
            Shape::Record(fields) => {
                let before = self.rest.len();
                fields.iter().try_for_each(|field| self.skip(types, field.type_id, depth))?;
                self.count_if_empty(before)
            }
            _ => Ok(()),
        }
    }
}
