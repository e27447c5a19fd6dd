//! Avro through serde.
//!
//! serde sees only the application's own schema. Bytes of any other are first rewritten to it, by [`resolution`].

mod binary;
#[cfg(feature = "dynamic")]
mod binary_text;
#[cfg(feature = "registry")]
pub(crate) mod compatibility;
mod deserializer;
mod from_json;
mod mapping;
mod resolution;
mod serializer;
#[cfg(feature = "dynamic")]
mod to_json;
mod types;

use std::{fmt, marker::PhantomData, sync::Arc};

#[cfg(feature = "registry")]
pub(crate) use binary::{Input, put_bytes};
pub(crate) use resolution::Resolution;
use serde::{Serialize, de::DeserializeOwned};
pub(crate) use types::Types;
#[cfg(feature = "dynamic")]
pub(crate) use {from_json::from_json, to_json::to_json};

use crate::{Context, Decode, Encode, Error, Result, Schema};

/// A serde type as one Avro value, with no schema or id before it.
///
/// Types map as in the `apache-avro` crate. A struct is a record of any name, an `Option` is a union with `null`, and
/// an enum that stands for a union has its variants in the union's order.
///
/// ```
/// use ottla_codecs::{Avro, Context, Decode, Schema};
///
/// let codec = Avro::<f64>::new(Schema::avro(r#""double""#))?.written_with(&Schema::avro(r#""int""#))?;
/// assert_eq!(codec.decode(Context::value("prices"), &[14])?, 7.0);
/// # Ok::<_, ottla_codecs::Error>(())
/// ```
pub struct Avro<T> {
    schema: Schema,
    types: Arc<Types>,
    reading: Arc<Resolution>,
    value: PhantomData<fn() -> T>,
}

impl<T> Avro<T> {
    /// A codec that writes and reads with `schema`, which must describe `T`.
    pub fn new(schema: Schema) -> Result<Self> {
        let types = Arc::new(Types::parse(&schema)?);
        let reading = Resolution::new(types.clone(), &types).into();
        Ok(Self { schema, types, reading, value: PhantomData })
    }

    /// Reads data that was written with `writer`, and resolves it to this codec's schema. Writing is not affected.
    /// With a registry, each record names its writer's schema instead.
    pub fn written_with(self, writer: &Schema) -> Result<Self> {
        Ok(Self { reading: self.resolution_from(writer)?.into(), ..self })
    }

    #[cfg(feature = "registry")]
    pub(crate) fn types(&self) -> &Arc<Types> {
        &self.types
    }

    pub(crate) fn resolution_from(&self, writer: &Schema) -> Result<Resolution> {
        Ok(Resolution::new(Types::parse(writer)?.into(), &self.types))
    }

    #[inline]
    pub(crate) fn write(&self, value: &T, out: &mut Vec<u8>) -> Result<()>
    where
        T: Serialize,
    {
        serializer::serialize(&self.types, value, out)
    }

    /// Returns how many bytes follow the value too.
    #[inline]
    pub(crate) fn read(&self, resolution: &Resolution, bytes: &[u8]) -> Result<(T, usize)>
    where
        T: DeserializeOwned,
    {
        deserializer::deserialize(&self.types, &resolution.apply(bytes)?)
    }
}

impl<T: Serialize + 'static> Encode for Avro<T> {
    type Value = T;

    #[inline]
    fn encode(&self, _: Context<'_>, value: &T, out: &mut Vec<u8>) -> Result<()> {
        self.write(value, out)
    }
}

impl<T: DeserializeOwned + Send + 'static> Decode for Avro<T> {
    type Value = T;

    #[inline]
    fn decode(&self, _: Context<'_>, bytes: &[u8]) -> Result<T> {
        // With no id to name the writer's schema, bytes that are left over are the only sign of a wrong one.
        match self.read(&self.reading, bytes)? {
            (value, 0) => Ok(value),
            (_, left) => Err(Error::decode(format!("{left} bytes follow the Avro data, so it has another schema"))),
        }
    }
}

impl<T> Clone for Avro<T> {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), types: self.types.clone(), reading: self.reading.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Avro<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Avro").field(&self.schema).finish()
    }
}
