//! Avro through serde.
//!
//! `apache-avro` maps between serde and the application's own schema. A schema from anywhere else never reaches it:
//! [`resolution`] first rewrites the bytes from one schema to the other.

mod binary;
mod defaults;
mod resolution;
mod types;

use std::{fmt, marker::PhantomData, sync::Arc};

use apache_avro::{reader::datum::GenericDatumReader, writer::datum::GenericDatumWriter};
#[cfg(feature = "registry")]
pub(crate) use binary::{Input, put_bytes};
pub(crate) use resolution::Resolution;
use serde::{Serialize, de::DeserializeOwned};
pub(crate) use types::Types;

use crate::{Context, Decode, Encode, Error, Result, Schema};

struct DatumCodec<'a> {
    writer: GenericDatumWriter<'a>,
    reader: GenericDatumReader<'a>,
}

self_cell::self_cell! {
    struct ParsedSchema {
        owner: apache_avro::Schema,
        #[covariant]
        dependent: DatumCodec,
    }
}

/// A serde type as one Avro value, with no schema or id before it.
///
/// Types map as in the `apache-avro` crate. A struct has its record's name, an `Option` is a union with `null`, and an
/// enum that stands for a union has its variants in the union's order.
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
    parsed: Arc<ParsedSchema>,
    reading: Arc<Resolution>,
    value: PhantomData<fn() -> T>,
}

pub(crate) fn unusable(error: Error) -> Error {
    error.context("the Avro schema cannot be used")
}

impl<T> Avro<T> {
    /// A codec that writes and reads with `schema`, which must describe `T`.
    pub fn new(schema: Schema) -> Result<Self> {
        let (types, joined) = Types::parse_and_join(&schema).map_err(unusable)?;
        let parsed = apache_avro::Schema::parse(joined).and_then(|parsed| {
            ParsedSchema::try_new(parsed, |parsed| {
                let writer = GenericDatumWriter::builder(parsed).build()?;
                let reader = GenericDatumReader::builder(parsed).build()?;
                Ok(DatumCodec { writer, reader })
            })
        });
        let parsed = parsed.map_err(Error::invalid_schema).map_err(unusable)?.into();
        let types = Arc::new(types);
        let reading = Resolution::new(types.clone(), &types).into();
        Ok(Self { schema, types, parsed, reading, value: PhantomData })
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
        Ok(Resolution::new(Types::parse(writer).map_err(unusable)?.into(), &self.types))
    }

    #[inline]
    pub(crate) fn write(&self, value: &T, out: &mut Vec<u8>) -> Result<()>
    where
        T: Serialize,
    {
        self.parsed.borrow_dependent().writer.write_ser(out, value).map(drop).map_err(Error::encode)
    }

    #[inline]
    pub(crate) fn read(&self, resolution: &Resolution, bytes: &[u8]) -> Result<T>
    where
        T: DeserializeOwned,
    {
        let resolved = resolution.apply(bytes)?;
        self.parsed.borrow_dependent().reader.read_deser(&mut &*resolved).map_err(Error::decode)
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
        self.read(&self.reading, bytes)
    }
}

impl<T> Clone for Avro<T> {
    fn clone(&self) -> Self {
        let Self { schema, types, parsed, reading, value } = self;
        let parsed = parsed.clone();
        let reading = reading.clone();
        Self { schema: schema.clone(), types: types.clone(), parsed, reading, value: *value }
    }
}

impl<T> fmt::Debug for Avro<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Avro").field(&self.schema).finish()
    }
}
