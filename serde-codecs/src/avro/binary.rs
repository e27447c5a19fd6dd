//! Avro's binary encoding. No length is believed until the input has backed it with bytes.

use super::types::{Shape, Type, TypeId, Types};
use crate::{Error, Result};

/// How deep records, arrays and maps may be inside one another. It is the same as Protobuf's limit.
const MAX_DEPTH: usize = 100;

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

#[cold]
fn too_deep() -> Error {
    Error::decode(format!("the Avro data is nested too deeply: the limit is {MAX_DEPTH} levels"))
}

#[inline]
pub(super) fn descend(depth: usize) -> Result<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(too_deep()) }
}

#[inline]
pub(super) fn put_long(value: i64, out: &mut Vec<u8>) {
    let mut bits = ((value << 1) ^ (value >> 63)) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

#[inline]
pub(crate) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

impl<'a> Input<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, empty_values: 0 }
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
    pub(super) fn int(&mut self) -> Result<i32> {
        self.long()?.try_into().map_err(|_| Error::decode("an Avro int has more than 32 bits"))
    }

    #[inline]
    pub(super) fn boolean(&mut self) -> Result<bool> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            [byte] => Err(Error::decode(format!("an Avro boolean is {byte}"))),
        }
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(Error::decode)
    }

    #[inline]
    pub(super) fn string(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Error::decode("an Avro string is not UTF-8"))
    }

    #[inline]
    pub(crate) fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.long()?).map_err(|_| Error::decode("an Avro length is negative"))?;
        self.take(length)
    }

    /// Reads the index of one of a union's `count` branches, or of an enum's symbols.
    #[inline]
    pub(super) fn index(&mut self, count: usize) -> Result<usize> {
        let index = self.long()?;
        let valid = usize::try_from(index).ok().filter(|index| *index < count);
        valid.ok_or_else(|| Error::decode(format!("an Avro union or enum of {count} has the index {index}")))
    }

    #[inline]
    pub(super) fn choose<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T> {
        Ok(&choices[self.index(choices.len())?])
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
    pub(super) fn items(&mut self, mut item: impl FnMut(&mut Self, Option<usize>) -> Result<()>) -> Result<()> {
        let mut blocks = Blocks::default();
        while blocks.next(self)? {
            item(self, blocks.new_count)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn skip(&mut self, types: &Types, id: TypeId, depth: usize) -> Result<()> {
        self.skip_type(types, &types[id], depth)
    }

    /// Passes over one value. The simple types are handled in the caller's own loop, which saves a call for each field.
    #[inline(always)]
    pub(super) fn skip_type(&mut self, types: &Types, avro_type: &Type, depth: usize) -> Result<()> {
        match &avro_type.shape {
            Shape::Null => Ok(()),
            Shape::Boolean => self.take(1).map(drop),
            Shape::Int | Shape::Long => self.long().map(drop),
            Shape::Float => self.take(4).map(drop),
            Shape::Double => self.take(8).map(drop),
            Shape::Bytes | Shape::String => self.bytes().map(drop),
            Shape::Fixed(size) => self.take(*size).map(drop),
            Shape::Enum { symbols, .. } => self.choose(symbols).map(drop),
            union @ Shape::Union(_) => self.skip_nested(types, union, depth),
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

/// The position within an array or a map, whose items come in blocks.
#[derive(Default)]
pub(super) struct Blocks {
    items_left: usize,
    /// The block's count, while its first item is the current one.
    new_count: Option<usize>,
    /// How many bytes were left before the current item.
    before_item: Option<usize>,
    /// How many bytes must be left after the block, if it gave its size.
    after_block: Option<i64>,
    is_finished: bool,
}

impl Blocks {
    /// Whether another item follows. The caller then reads it.
    #[inline]
    pub(super) fn next(&mut self, input: &mut Input<'_>) -> Result<bool> {
        if let Some(before) = self.before_item.take() {
            input.count_if_empty(before)?;
        }
        self.new_count = None;
        if self.items_left == 0 && !self.is_finished {
            self.begin_block(input)?;
        }
        if self.is_finished {
            return Ok(false);
        }
        self.items_left -= 1;
        self.before_item = Some(input.rest.len());
        Ok(true)
    }

    #[inline]
    fn begin_block(&mut self, input: &mut Input<'_>) -> Result<()> {
        // A reader that skips the block by its size must land where this one did.
        if self.after_block.take().is_some_and(|left| left != input.rest.len() as i64) {
            return Err(Error::decode("an Avro block is not of the size that it claims"));
        }
        let count = input.long()?;
        if count < 0 {
            let size = input.long()?;
            self.after_block = Some((input.rest.len() as i64).saturating_sub(size));
        }
        let count = count.unsigned_abs();
        if count > (input.rest.len() + MAX_EMPTY_VALUES) as u64 {
            let cause = format!("the data ends early, or has over {MAX_EMPTY_VALUES} values that take no bytes");
            return Err(Error::decode(format!("an Avro block claims {count} items: {cause}")));
        }
        self.items_left = count as usize;
        self.new_count = Some(self.items_left);
        self.is_finished = count == 0;
        Ok(())
    }
}
