//! Any record in the registry's wire format as JSON, with no compiled type.

mod protobuf;
mod value;

use std::{fmt, sync::Arc};

use serde_json::Value;
pub use value::DynamicValue;

use self::{
    protobuf::Messages,
    value::{JsonText, Origin},
};
use super::{
    Registry, RegistryCodec, avro,
    format::{Format, Payload, Read, Write},
};
use crate::{
    Error, Result, Schema, SchemaType,
    avro::{Types, from_json, to_json},
};

/// The format of [`Registry::dynamic`]: a [`DynamicValue`], in Avro, Protobuf or JSON as its schema says.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use ottla_codecs::{Context, Decode, Encode, Schema, registry::MemoryRegistry};
///
/// let registry = MemoryRegistry::new().client();
/// registry.register("tips-value", &Schema::protobuf("message Tip { optional int32 cents = 1; }")).await?;
///
/// let codec = registry.dynamic();
/// let context = Context::value("tips");
/// let mut bytes = Vec::new();
/// codec.prepare_to_encode(context).await?;
/// codec.encode(context, &r#"{"cents": 50}"#.parse()?, &mut bytes)?;
/// codec.prepare_to_decode(context, &bytes).await?;
/// assert_eq!(codec.decode(context, &bytes)?.to_string(), r#"{"cents":50}"#);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
pub struct Dynamic {
    /// The record name of the codec's own schema.
    own_name: Option<String>,
    message: Option<String>,
    validates: bool,
}

impl Registry {
    /// A codec that reads a record of any schema as JSON, and writes JSON under the subject's latest version.
    pub fn dynamic(&self) -> RegistryCodec<Dynamic> {
        RegistryCodec::new(self, Dynamic::default(), None)
    }

    /// Like [`dynamic`](Self::dynamic), but it registers `schema` and writes under that.
    pub fn dynamic_with(&self, schema: Schema) -> Result<RegistryCodec<Dynamic>> {
        let own_name = match Layout::new(&schema, None)? {
            Layout::Avro { origin, .. } | Layout::Json(origin) => origin.record_name.clone(),
            Layout::Protobuf(messages) => Some(messages.choose(None).name().to_owned()),
        };
        Ok(RegistryCodec::new(self, Dynamic { own_name, ..Dynamic::default() }, Some(schema)))
    }
}

impl RegistryCodec<Dynamic> {
    /// The full name of the Protobuf message to write. By default a value that was read as one of the schema's
    /// messages is written as that message, and any other as the file's first.
    #[must_use]
    pub fn message(self, name: &str) -> Self {
        self.with_format(|format| format.message = Some(name.to_owned()))
    }

    /// Whether a value that is written under a JSON Schema is checked against it. The default is `false`.
    /// Checking takes the feature `json-schema`, without which such a write fails.
    ///
    /// What is read is never checked, so that a record which breaks its schema can still be seen.
    #[must_use]
    pub fn validate(self, validates: bool) -> Self {
        self.with_format(|format| format.validates = validates)
    }
}

enum Layout {
    Avro { types: Types, origin: Arc<Origin> },
    Protobuf(Messages),
    Json(Arc<Origin>),
}

impl Layout {
    fn new(schema: &Schema, message: Option<&str>) -> Result<Self> {
        let origin =
            |name: Option<&str>| Arc::new(Origin { schema: schema.clone(), record_name: name.map(str::to_owned) });
        Ok(match schema.schema_type() {
            SchemaType::Avro => {
                let types = Types::parse(schema)?;
                Self::Avro { origin: origin(types.root_name()), types }
            }
            SchemaType::Protobuf => Self::Protobuf(Messages::new(schema, message)?),
            SchemaType::Json => {
                Self::Json(origin(crate::json_text::parse_with_comments(schema.text())?["title"].as_str()))
            }
        })
    }
}

/// A schema that is ready for use.
pub struct Prepared {
    layout: Layout,
    #[cfg(feature = "json-schema")]
    validator: Option<jsonschema::Validator>,
}

impl From<Layout> for Prepared {
    fn from(layout: Layout) -> Self {
        Self {
            layout,
            #[cfg(feature = "json-schema")]
            validator: None,
        }
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}

impl Dynamic {
    fn message_for<'a>(&self, messages: &'a Messages, value: &DynamicValue) -> &'a protobuf::Message {
        messages.choose(self.message.as_deref().or(value.record_name()))
    }

    #[cfg(feature = "json-schema")]
    fn validating(layout: Layout, schema: &Schema) -> Result<Prepared> {
        Ok(Prepared { layout, validator: Some(super::json_schema::compile(schema)?) })
    }

    #[cfg(not(feature = "json-schema"))]
    fn validating(_: Layout, _: &Schema) -> Result<Prepared> {
        let problem =
            "checking a value against a JSON Schema takes the feature json-schema; validate(false) writes it unchecked";
        Err(Error::new(crate::ErrorKind::Settings, problem))
    }
}

impl Format for Dynamic {
    type Value = DynamicValue;
    type Writer = Prepared;
    type Reader = Prepared;

    fn record_name(&self) -> Option<&str> {
        self.message.as_deref().or(self.own_name.as_deref())
    }

    fn needs_stored_copy(&self, own: &Schema) -> bool {
        super::protobuf::indexes_may_move(own)
    }

    fn writer(&self, schema: &Schema) -> Result<Prepared> {
        match Layout::new(schema, self.message.as_deref())? {
            layout @ Layout::Json(_) if self.validates => Self::validating(layout, schema),
            layout => Ok(layout.into()),
        }
    }

    fn reader(&self, schema: &Schema) -> Result<Prepared> {
        Layout::new(schema, None).map(Prepared::from)
    }
}

fn parse(value: &DynamicValue) -> Result<Value> {
    serde_json::from_str(value.as_str()).map_err(Error::encode)
}

impl Write for Dynamic {
    fn indexes<'a>(&self, prepared: &'a Prepared, value: &DynamicValue) -> &'a [u8] {
        if let Layout::Protobuf(messages) = &prepared.layout { &self.message_for(messages, value).indexes } else { &[] }
    }

    fn write(&self, prepared: &Prepared, value: &DynamicValue, out: &mut Vec<u8>) -> Result<()> {
        match &prepared.layout {
            Layout::Avro { types, .. } => {
                let start = out.len();
                from_json(types, &parse(value)?, value.as_str().len(), out)?;
                if types.is_plain_bytes() { avro::remove_length(out, start) } else { Ok(()) }
            }
            Layout::Protobuf(messages) => self.message_for(messages, value).write(value, out),
            Layout::Json(_) => {
                #[cfg(feature = "json-schema")]
                if let Some(validator) = &prepared.validator {
                    super::json_schema::check(validator, &parse(value)?).map_err(Error::encode)?;
                }
                out.extend_from_slice(value.as_str().as_bytes());
                Ok(())
            }
        }
    }
}

impl Read for Dynamic {
    fn read(&self, prepared: &Prepared, payload: Payload<'_>) -> Result<DynamicValue> {
        match &prepared.layout {
            Layout::Avro { types, origin } => {
                let mut text = JsonText::default();
                to_json(types, &avro::with_length(types, payload), &mut text)?;
                DynamicValue::read(text, origin)
            }
            Layout::Protobuf(messages) => messages.read(payload),
            Layout::Json(origin) => DynamicValue::read_json(payload.body(), origin),
        }
    }
}
