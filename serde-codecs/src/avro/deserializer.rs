//! Reading a serde type from bytes that are in the layout of the application's own schema.

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer as _, Error as _, IntoDeserializer, Visitor,
    value::{StrDeserializer, U32Deserializer},
};

use super::{
    binary::{Blocks, Input, descend},
    mapping::{self, Failure, misfit},
    types::{Field, ROOT, Shape, Type, Types},
};

type Result<T> = std::result::Result<T, Failure>;

/// Reads the value at the start of `bytes`, and returns how many follow it too.
#[inline]
pub(super) fn deserialize<T: DeserializeOwned>(types: &Types, bytes: &[u8]) -> crate::Result<(T, usize)> {
    let mut input = Input::new(bytes);
    let deserializer = Deserializer { types, current: &types[ROOT], input: &mut input, depth: 0 };
    let value = T::deserialize(deserializer).map_err(|failure| failure.0)?;
    Ok((value, input.rest.len()))
}

struct Deserializer<'a, 'de> {
    types: &'a Types,
    /// The type of the value that comes next.
    current: &'a Type,
    input: &'a mut Input<'de>,
    depth: usize,
}

impl<'a, 'de> Deserializer<'a, 'de> {
    #[inline]
    fn part<'b>(&'b mut self, current: &'b Type) -> Deserializer<'b, 'de> {
        Deserializer { types: self.types, current, input: self.input, depth: self.depth }
    }

    /// If the type is a union, moves on to the branch that the data has.
    #[inline]
    fn branch(mut self) -> Result<Self> {
        if let Shape::Union(branches) = &self.current.shape {
            self.current = &self.types[*self.input.choose(branches)?];
        }
        Ok(self)
    }

    #[inline]
    fn deeper(self) -> Result<Self> {
        Ok(Self { depth: descend(self.depth)?, ..self })
    }

    fn has_branch_named(&self, name: &str) -> bool {
        let Shape::Union(branches) = &self.current.shape else { return false };
        branches.iter().any(|id| self.types[*id].short_name() == name)
    }

    /// A struct's name matters only in a union that has it, where another branch is another kind of record.
    #[inline]
    fn branch_for(self, name: &str) -> Result<Self> {
        let must_match = self.has_branch_named(name);
        let branch = self.branch()?;
        if must_match && branch.current.short_name() != name { branch.refuse(name) } else { Ok(branch) }
    }

    #[cold]
    fn refuse<T>(&self, rust_type: &str) -> Result<T> {
        Err(Failure::custom(misfit(rust_type, self.current)))
    }

    fn wide_number<const N: usize>(self, name: &str) -> Result<[u8; N]> {
        let branch = self.branch()?;
        if branch.current.shape != Shape::Fixed(N) || branch.current.name != name {
            return branch.refuse(super::types::unqualified(name));
        }
        Ok(branch.input.array()?)
    }

    #[inline]
    fn record<T>(self, visit: impl FnOnce(&mut Fields<'a, 'de>) -> Result<T>) -> Result<T> {
        let before = self.input.rest.len();
        let mut fields = Fields { rest: self.current.fields(), record: self.deeper()? };
        let value = visit(&mut fields)?;
        let Deserializer { types, input, depth, .. } = fields.record;
        for unread in fields.rest {
            input.skip(types, unread.type_id, depth)?;
        }
        input.count_if_empty(before)?;
        Ok(value)
    }

    #[inline]
    fn items<T>(self, item: &'a Type, visit: impl FnOnce(&mut Items<'a, 'de>) -> Result<T>) -> Result<T> {
        let mut items = Items { blocks: Blocks::default(), item, collection: self.deeper()? };
        let value = visit(&mut items)?;
        if items.blocks.next(items.collection.input)? {
            return Err(Failure::custom("the Avro data has more items than the Rust type takes"));
        }
        Ok(value)
    }
}

impl<'de> de::Deserializer<'de> for Deserializer<'_, 'de> {
    type Error = Failure;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let this = self.branch()?;
        let Self { types, current, .. } = this;
        match &current.shape {
            Shape::Null => visitor.visit_unit(),
            Shape::Boolean => visitor.visit_bool(this.input.boolean()?),
            Shape::Int => visitor.visit_i32(this.input.int()?),
            Shape::Long => visitor.visit_i64(this.input.long()?),
            Shape::Float => visitor.visit_f32(f32::from_le_bytes(this.input.array()?)),
            Shape::Double => visitor.visit_f64(f64::from_le_bytes(this.input.array()?)),
            Shape::Bytes => visitor.visit_byte_buf(this.input.bytes()?.to_vec()),
            Shape::String => visitor.visit_string(this.input.string()?.to_owned()),
            Shape::Fixed(size) => visitor.visit_byte_buf(this.input.take(*size)?.to_vec()),
            Shape::Enum { symbols, .. } => visitor.visit_str(this.input.choose(symbols)?),
            Shape::Array(item) => this.items(&types[*item], |items| visitor.visit_seq(items)),
            Shape::Map(value) => this.items(&types[*value], |items| visitor.visit_map(items)),
            Shape::Record(_) if current.has_flag(mapping::TUPLE) => this.record(|fields| visitor.visit_seq(fields)),
            Shape::Record(_) => this.record(|fields| visitor.visit_map(fields)),
            Shape::Union(_) => this.refuse("value"),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 char str string bytes byte_buf unit seq map identifier
    }

    /// serde would round any other number without a word.
    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let branch = self.branch()?;
        if matches!(branch.current.shape, Shape::Float) {
            branch.deserialize_any(visitor)
        } else {
            branch.refuse("f32")
        }
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let branch = self.branch()?;
        if matches!(branch.current.shape, Shape::Long) { branch.refuse("f64") } else { branch.deserialize_any(visitor) }
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u64(u64::from_le_bytes(self.wide_number(mapping::U64)?))
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_i128(i128::from_le_bytes(self.wide_number(mapping::I128)?))
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u128(u128::from_le_bytes(self.wide_number(mapping::U128)?))
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        // In a larger union, the variants of an enum inside the option would not line up with the branches.
        if matches!(&self.current.shape, Shape::Union(branches) if self.types.optional_branch(branches).is_none()) {
            return self.refuse("Option");
        }
        let branch = self.branch()?;
        if matches!(branch.current.shape, Shape::Null) { visitor.visit_none() } else { visitor.visit_some(branch) }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        let branch = self.branch_for(name)?;
        if branch.current.is_record_of(0) { branch.record(|_| visitor.visit_unit()) } else { branch.refuse(name) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        // Even a wrapper that Avro does not see is a level, so that a recursive one cannot overflow the stack.
        let this = if self.has_branch_named(name) { self.branch_for(name)? } else { self }.deeper()?;
        let current = if let [only] = this.current.fields() { &this.types[only.type_id] } else { this.current };
        visitor.visit_newtype_struct(Self { current, ..this })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        if length == 1 {
            return visitor.visit_seq(Single(Some(self.deeper()?)));
        }
        let branch = self.branch()?;
        match branch.current.shape {
            Shape::Null if length == 0 => visitor.visit_unit(),
            _ => branch.deserialize_tuple_struct("tuple", length, visitor),
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value> {
        let branch = self.branch_for(name)?;
        if !branch.current.is_record_of(length) {
            return branch.refuse(name);
        }
        branch.record(|fields| visitor.visit_seq(fields))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let branch = self.branch_for(name)?;
        match branch.current.shape {
            Shape::Record(_) => branch.record(|fields| visitor.visit_map(fields)),
            _ => branch.refuse(name),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match &self.current.shape {
            Shape::Enum { symbols, .. } => visitor.visit_enum(StrDeserializer::new(self.input.choose(symbols)?)),
            Shape::String => visitor.visit_enum(StrDeserializer::new(self.input.string()?)),
            Shape::Union(branches) => {
                let index = self.input.index(branches.len())?;
                let branch = Self { current: &self.types[branches[index]], ..self };
                visitor.visit_enum(Variant { index: index as u32, branch })
            }
            _ => self.refuse(name),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.input.skip_type(self.types, self.current, self.depth)?;
        visitor.visit_unit()
    }

    /// So a UUID or an address is text where the schema has a string, and bytes where it has bytes.
    #[inline]
    fn is_human_readable(&self) -> bool {
        matches!(self.current.shape, Shape::String)
    }
}

struct Fields<'a, 'de> {
    record: Deserializer<'a, 'de>,
    rest: &'a [Field],
}

impl<'de> de::SeqAccess<'de> for Fields<'_, 'de> {
    type Error = Failure;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.rest.is_empty() { Ok(None) } else { de::MapAccess::next_value_seed(self, seed).map(Some) }
    }
}

impl<'de> de::MapAccess<'de> for Fields<'_, 'de> {
    type Error = Failure;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.rest.first().map(|field| seed.deserialize(field.name.as_str().into_deserializer())).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let field = self.rest.split_off_first().ok_or_else(|| Failure::custom("the Avro record has no more fields"))?;
        let types = self.record.types;
        seed.deserialize(self.record.part(&types[field.type_id])).map_err(|failure| failure.within(&field.name))
    }
}

struct Items<'a, 'de> {
    collection: Deserializer<'a, 'de>,
    item: &'a Type,
    blocks: Blocks,
}

impl<'a, 'de> Items<'a, 'de> {
    #[inline]
    fn next<S: DeserializeSeed<'de>>(&mut self, first: &'a Type, seed: S) -> Result<Option<S::Value>> {
        if !self.blocks.next(self.collection.input)? {
            return Ok(None);
        }
        seed.deserialize(self.collection.part(first)).map(Some)
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Failure;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next(self.item, seed)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Failure;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next(self.collection.types.map_key(), seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.collection.part(self.item))
    }
}

/// A tuple of one, which is the value itself.
struct Single<'a, 'de>(Option<Deserializer<'a, 'de>>);

impl<'de> de::SeqAccess<'de> for Single<'_, 'de> {
    type Error = Failure;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.take().map(|value| seed.deserialize(value)).transpose()
    }
}

/// A union's branch, as the variant with the same index.
struct Variant<'a, 'de> {
    index: u32,
    branch: Deserializer<'a, 'de>,
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Failure;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(U32Deserializer::<Failure>::new(self.index))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Failure;

    fn unit_variant(self) -> Result<()> {
        let current = self.branch.current;
        if current.shape == Shape::Null || current.is_record_of(0) {
            Ok(())
        } else {
            self.branch.refuse("unit variant")
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        let content = mapping::variant_content(self.branch.types, self.branch.current);
        let is_wrapped = !std::ptr::eq(content, self.branch.current);
        let branch = if is_wrapped { self.branch.deeper()? } else { self.branch };
        seed.deserialize(Deserializer { current: content, ..branch })
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        self.branch.deserialize_tuple_struct("tuple variant", length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value> {
        self.branch.deserialize_struct("struct variant", fields, visitor)
    }
}
