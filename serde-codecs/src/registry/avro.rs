//! Avro in the registry's wire format.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Registry, RegistryCodec,
    format::{Format, Read, Write},
};
use crate::{
    Error, Result, Schema,
    avro::{Avro, Input, Resolution, Types, put_bytes, unusable},
};

impl Registry {
    /// A codec for `T` in Avro. Records are written with `schema`, and resolved to it from whichever wrote them.
    pub fn avro<T: 'static>(&self, schema: Schema) -> Result<RegistryCodec<Avro<T>>> {
        Ok(RegistryCodec::new(self, Avro::new(schema.clone())?, schema))
    }
}

/// Confluent's serializers write a schema of plain `bytes` with no length before them.
fn is_bare(types: &Types) -> bool {
    types.is_plain_bytes()
}

#[derive(Debug)]
pub struct Writer {
    /// From the application's schema to the registry's, if their bytes differ.
    rewrite: Option<Resolution>,
    is_bare: bool,
}

impl<T: 'static> Format for Avro<T> {
    type Value = T;
    type Writer = Writer;
    type Reader = Resolution;

    fn record_name(&self) -> Option<&str> {
        self.types().root_name()
    }

    fn writer(&self, schema: &Schema) -> Result<Writer> {
        let types = Types::parse(schema).map_err(unusable)?;
        let rewrite = Resolution::new(self.types().clone(), &types);
        if let Some(problem) = rewrite.problem() {
            return Err(Error::invalid_schema(format!("as a reader of this codec's own schema, it fails: {problem}")));
        }
        if !rewrite.discarded().is_empty() {
            tracing::warn!(fields = ?rewrite.discarded(), "the registry's schema lacks fields, which will not be written");
        }
        Ok(Writer { rewrite: Some(rewrite).filter(|rewrite| !rewrite.is_identity()), is_bare: is_bare(&types) })
    }

    fn reader(&self, schema: &Schema) -> Result<Resolution> {
        self.resolution_from(schema)
    }
}

impl<T: Serialize + 'static> Write for Avro<T> {
    #[inline]
    fn write(&self, writer: &Writer, value: &T, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        Avro::write(self, value, out)?;
        if let Some(rewrite) = &writer.rewrite {
            let rewritten = rewrite.apply(&out[start..]).map_err(Error::encode)?.into_owned();
            out.splice(start.., rewritten);
        }
        if writer.is_bare {
            let length = Input::new(&out[start..]).bytes().map_err(Error::encode)?.len();
            out.drain(start..out.len() - length);
        }
        Ok(())
    }
}

impl<T: DeserializeOwned + 'static> Read for Avro<T> {
    #[inline]
    fn read(&self, resolution: &Resolution, bytes: &[u8]) -> Result<T> {
        if !is_bare(resolution.writer()) {
            return Avro::read(self, resolution, bytes);
        }
        let mut whole = Vec::new();
        put_bytes(bytes, &mut whole);
        Avro::read(self, resolution, &whole)
    }
}
