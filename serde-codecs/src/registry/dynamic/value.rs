//! A key or a value of any schema.

use std::{fmt, io, str::FromStr, sync::Arc};

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{Error, Result, Schema, json_text};

/// Names repeat in JSON and not in the record, so a small record could print as a huge text.
const MAX_JSON_BYTES: usize = 256 * 1024 * 1024;

/// A key or a value as JSON. It prints on one line, with its fields in the schema's order.
///
/// Make one to write with `parse`, or from a `serde_json::Value`. Two are equal if they print the same.
#[derive(Clone)]
pub struct DynamicValue {
    json: String,
    origin: Option<Arc<Origin>>,
}

/// What a value was read with.
#[derive(Debug)]
pub(super) struct Origin {
    pub(super) schema: Schema,
    pub(super) record_name: Option<String>,
}

impl DynamicValue {
    pub(super) fn read(text: JsonText, origin: &Arc<Origin>) -> Result<Self> {
        Ok(Self { json: String::from_utf8(text.0).map_err(Error::decode)?, origin: Some(origin.clone()) })
    }

    /// Takes the value at the start of `bytes`. It keeps the text of numbers, which may have more digits than any Rust type.
    pub(super) fn read_json(bytes: &[u8], origin: &Arc<Origin>) -> Result<Self> {
        let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
        values.next().ok_or_else(|| Error::decode("the record has no JSON value"))?.map_err(Error::decode)?;
        let text = str::from_utf8(&bytes[..values.byte_offset()]).map_err(Error::decode)?;
        Ok(Self { json: json_text::compact(text), origin: Some(origin.clone()) })
    }

    /// The JSON.
    pub fn as_str(&self) -> &str {
        &self.json
    }

    /// Parses the JSON as a `T`, such as a `serde_json::Value`, or a struct with only the fields that you need.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.json).map_err(Error::decode)
    }

    /// The writer's schema, if the value was read from a record.
    pub fn schema(&self) -> Option<&Schema> {
        self.origin.as_ref().map(|origin| &origin.schema)
    }

    /// The full name of the Avro record or Protobuf message that it was read as, or its JSON Schema's `title`.
    pub fn record_name(&self) -> Option<&str> {
        self.origin.as_ref()?.record_name.as_deref()
    }
}

impl FromStr for DynamicValue {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| Error::encode(error).context("it is not JSON"))?;
        Ok(Self { json: json_text::compact(text), origin: None })
    }
}

impl From<serde_json::Value> for DynamicValue {
    fn from(json: serde_json::Value) -> Self {
        Self { json: json.to_string(), origin: None }
    }
}

impl PartialEq for DynamicValue {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl Eq for DynamicValue {}

impl fmt::Display for DynamicValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.json)
    }
}

impl fmt::Debug for DynamicValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.json)
    }
}

/// The text of a value while it is printed.
#[derive(Default)]
pub(super) struct JsonText(Vec<u8>);

impl io::Write for JsonText {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_JSON_BYTES {
            return Err(io::Error::other(format!("its JSON is larger than {MAX_JSON_BYTES} bytes")));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn text_stops_growing_at_its_limit() {
        let mut text = JsonText::default();
        text.write_all(b"[").unwrap();
        assert!(text.write_all(&vec![0; MAX_JSON_BYTES]).unwrap_err().to_string().contains("larger than"));
        assert_eq!(text.0, b"[");
    }
}
