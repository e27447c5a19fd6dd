//! From Avro's binary encoding to the JSON of a dynamic value.

use std::io::Write;

use serde::Serialize;

use super::{
    binary::{Input, descend},
    binary_text,
    types::{ROOT, Shape, TypeId, Types},
};
use crate::{Error, Result};

/// Prints the value at the start of `bytes`.
pub(crate) fn to_json(types: &Types, bytes: &[u8], out: &mut impl Write) -> Result<()> {
    Printer { types, out }.value(ROOT, &mut Input::new(bytes), 0)
}

struct Printer<'a, W> {
    types: &'a Types,
    out: &'a mut W,
}

impl<W: Write> Printer<'_, W> {
    fn punctuation(&mut self, text: &str) -> Result<()> {
        self.out.write_all(text.as_bytes()).map_err(Error::decode)
    }

    fn scalar(&mut self, value: impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut *self.out, &value).map_err(Error::decode)
    }

    fn key(&mut self, name: &str) -> Result<()> {
        self.scalar(name)?;
        self.punctuation(":")
    }

    fn float(&mut self, number: impl Serialize + Copy + Into<f64>) -> Result<()> {
        match number.into() {
            f64::INFINITY => self.scalar("Infinity"),
            f64::NEG_INFINITY => self.scalar("-Infinity"),
            wide if wide.is_nan() => self.scalar("NaN"),
            _ => self.scalar(number),
        }
    }

    fn value(&mut self, id: TypeId, input: &mut Input<'_>, depth: usize) -> Result<()> {
        let types = self.types;
        let avro_type = &types[id];
        match &avro_type.shape {
            Shape::Null => self.scalar(()),
            Shape::Boolean => self.scalar(input.boolean()?),
            Shape::Int => self.scalar(input.int()?),
            Shape::Long => self.scalar(input.long()?),
            Shape::Float => self.float(f32::from_le_bytes(input.array()?)),
            Shape::Double => self.float(f64::from_le_bytes(input.array()?)),
            Shape::String => self.scalar(input.string()?),
            Shape::Bytes => self.scalar(binary_text::print(avro_type, input.bytes()?)?),
            Shape::Fixed(size) => self.scalar(binary_text::print(avro_type, input.take(*size)?)?),
            Shape::Enum { symbols, .. } => self.scalar(input.choose(symbols)?),
            Shape::Array(item) => self.items(*item, false, input, descend(depth)?),
            Shape::Map(value) => self.items(*value, true, input, descend(depth)?),
            Shape::Union(branches) => {
                let branch = *input.choose(branches)?;
                if types[branch].shape == Shape::Null || types.optional_branch(branches).is_some() {
                    return self.value(branch, input, depth);
                }
                // Without the branch's name, two records or an int and a long could not be told apart.
                self.punctuation("{")?;
                self.key(&types[branch].name)?;
                self.value(branch, input, depth)?;
                self.punctuation("}")
            }
            Shape::Record(fields) => {
                let depth = descend(depth)?;
                let before = input.rest.len();
                self.punctuation("{")?;
                for (index, field) in fields.iter().enumerate() {
                    self.punctuation(if index == 0 { "" } else { "," })?;
                    self.key(&field.name)?;
                    self.value(field.type_id, input, depth).map_err(|error| error.context(&field.name))?;
                }
                input.count_if_empty(before)?;
                self.punctuation("}")
            }
        }
    }

    fn items(&mut self, id: TypeId, has_keys: bool, input: &mut Input<'_>, depth: usize) -> Result<()> {
        self.punctuation(if has_keys { "{" } else { "[" })?;
        let mut separator = "";
        input.items(|input, _| {
            self.punctuation(std::mem::replace(&mut separator, ","))?;
            if has_keys {
                self.key(input.string()?)?;
            }
            self.value(id, input, depth)
        })?;
        self.punctuation(if has_keys { "}" } else { "]" })
    }
}
