//! Avro in the registry's wire format.

use std::borrow::Cow;

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Registry, RegistryCodec,
    format::{Format, Payload, Read, Write},
};
use crate::{
    Error, Result, Schema,
    avro::{Avro, Input, Resolution, Types, put_bytes},
};

impl Registry {
    /// A codec for `T` in Avro. Records are written with `schema`, and resolved to it from whichever wrote them.
    pub fn avro<T: 'static>(&self, schema: Schema) -> Result<RegistryCodec<Avro<T>>> {
        Ok(RegistryCodec::new(self, Avro::new(schema.clone())?, Some(schema)))
    }
}

/// Removes the length from the plain `bytes` that begin at `start`.
pub(super) fn remove_length(out: &mut Vec<u8>, start: usize) -> Result<()> {
    let length = Input::new(&out[start..]).bytes().map_err(Error::encode)?.len();
    out.drain(start..out.len() - length);
    Ok(())
}

/// The value in Avro's own encoding. Confluent's serializers leave out the length of plain `bytes`.
#[inline]
pub(super) fn with_length<'a>(writer: &Types, payload: Payload<'a>) -> Cow<'a, [u8]> {
    if !writer.is_plain_bytes() {
        return payload.body().into();
    }
    let mut whole = Vec::new();
    put_bytes(payload.body(), &mut whole);
    whole.into()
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
        let types = Types::parse(schema)?;
        let rewrite = Resolution::new(self.types().clone(), &types);
        if let Some(problem) = rewrite.problem() {
            return Err(Error::invalid_schema(format!("as a reader of this codec's own schema, it fails: {problem}")));
        }
        if !rewrite.discarded().is_empty() {
            tracing::warn!(fields = ?rewrite.discarded(), "the registry's schema lacks fields, which will not be written");
        }
        Ok(Writer { rewrite: Some(rewrite).filter(|rewrite| !rewrite.is_identity()), is_bare: types.is_plain_bytes() })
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
            remove_length(out, start)?;
        }
        Ok(())
    }
}

impl<T: DeserializeOwned + 'static> Read for Avro<T> {
    #[inline]
    fn read(&self, resolution: &Resolution, payload: Payload<'_>) -> Result<T> {
        // Confluent's deserializers ignore whatever follows the value.
        Avro::read(self, resolution, &with_length(resolution.writer(), payload)).map(|(value, _)| value)
    }
}
