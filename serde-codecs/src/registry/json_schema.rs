//! JSON with a JSON Schema, in the registry's wire format.

use std::{collections::HashMap, fmt, marker::PhantomData};

use jsonschema::{Draft, Retrieve, Uri, Validator};
use ottla::BoxError;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Registry, RegistryCodec,
    format::{Format, Payload, Read, Write},
};
use crate::{Error, Result, Schema, SchemaType};

/// The format of [`Registry::json_schema`]: a serde type as JSON, with a schema.
pub struct JsonSchema<T> {
    title: Option<String>,
    validates: bool,
    value: PhantomData<fn() -> T>,
}

impl Registry {
    /// A codec for `T` in JSON. The schema's `title` is its record name.
    ///
    /// As in Confluent's Java serializers, records are checked against their schema only if you
    /// call `validate(true)`.
    pub fn json_schema<T: 'static>(&self, schema: Schema) -> Result<RegistryCodec<JsonSchema<T>>> {
        compile(&schema)?;
        let title = parse(&schema)?["title"].as_str().map(str::to_owned);
        Ok(RegistryCodec::new(self, JsonSchema { title, validates: false, value: PhantomData }, Some(schema)))
    }
}

impl<T: 'static> RegistryCodec<JsonSchema<T>> {
    /// Whether a record is checked against the schema whose id it has, when it is written and when it is read. The
    /// default is `false`. Serde checks it against `T` anyway.
    #[must_use]
    pub fn validate(self, validates: bool) -> Self {
        self.with_format(|format| format.validates = validates)
    }
}

fn unusable(cause: impl fmt::Display) -> Error {
    Error::invalid_schema(format!("the JSON Schema cannot be used: {cause}"))
}

fn parse(schema: &Schema) -> Result<Value> {
    schema.expect(SchemaType::Json)?;
    let mut json: Value = serde_json::from_str(schema.text()).map_err(unusable)?;
    // Confluent takes any other `$schema` for draft 7, where the validator would try to fetch it.
    if let Some(Value::String(uri)) = json.get_mut("$schema") {
        const DRAFTS: [(&str, &str); 4] = [
            ("draft-04", "http://json-schema.org/draft-04/schema#"),
            ("draft-06", "http://json-schema.org/draft-06/schema#"),
            ("2019-09", "https://json-schema.org/draft/2019-09/schema"),
            ("2020-12", "https://json-schema.org/draft/2020-12/schema"),
        ];
        let known = DRAFTS.into_iter().find(|(version, _)| uri.contains(version));
        *uri = known.map_or("http://json-schema.org/draft-07/schema#", |(_, uri)| uri).to_owned();
    }
    Ok(json)
}

/// Answers a `$ref` from the schema's references alone, so that no schema can make us open a URL or a file.
struct References(HashMap<String, Value>);

impl Retrieve for References {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, BoxError> {
        // A relative name has been joined to the referring schema's `$id` by now.
        let found = super::json_reference::find(&self.0, uri.as_str());
        Ok(found.ok_or("it is not among the schema's references")?.clone())
    }
}

pub(super) fn compile(schema: &Schema) -> Result<Validator> {
    let root = parse(schema)?;
    let references = schema.all_references().into_iter().map(|to| Ok((to.name().to_owned(), parse(to.schema())?)));
    let options = jsonschema::options().with_retriever(References(references.collect::<Result<_>>()?));
    let options = options.with_base_uri("registry:///");
    // Draft 7 is what Confluent assumes.
    let options = if root.get("$schema").is_none() { options.with_draft(Draft::Draft7) } else { options };
    options.build(&root).map_err(unusable)
}

#[inline]
pub(super) fn check(validator: &Validator, json: &Value) -> Result<(), String> {
    if validator.is_valid(json) {
        return Ok(());
    }
    // Masked, since a value may be large or private.
    let describe = |error: jsonschema::ValidationError<'_>| {
        format!("the JSON does not fit its schema at \"{}\": {}", error.instance_path(), error.masked())
    };
    validator.validate(json).map_err(describe)
}

impl<T: 'static> Format for JsonSchema<T> {
    type Value = T;
    type Writer = Option<Validator>;
    type Reader = Option<Validator>;

    fn record_name(&self) -> Option<&str> {
        self.title.as_deref()
    }

    fn writer(&self, schema: &Schema) -> Result<Option<Validator>> {
        schema.expect(SchemaType::Json)?;
        self.validates.then(|| compile(schema)).transpose()
    }

    fn reader(&self, schema: &Schema) -> Result<Option<Validator>> {
        self.writer(schema)
    }
}

impl<T: Serialize + 'static> Write for JsonSchema<T> {
    #[inline]
    fn write(&self, validator: &Option<Validator>, value: &T, out: &mut Vec<u8>) -> Result<()> {
        if let Some(validator) = validator {
            check(validator, &serde_json::to_value(value).map_err(Error::encode)?).map_err(Error::encode)?;
        }
        serde_json::to_writer(out, value).map_err(Error::encode)
    }
}

impl<T: DeserializeOwned + 'static> Read for JsonSchema<T> {
    #[inline]
    fn read(&self, validator: &Option<Validator>, payload: Payload<'_>) -> Result<T> {
        // Confluent's deserializers ignore whatever follows the value.
        let mut text = serde_json::Deserializer::from_slice(payload.body());
        let Some(validator) = validator else { return T::deserialize(&mut text).map_err(Error::decode) };
        let json = Value::deserialize(&mut text).map_err(Error::decode)?;
        check(validator, &json).map_err(Error::decode)?;
        serde_json::from_value(json).map_err(Error::decode)
    }
}

impl<T> Clone for JsonSchema<T> {
    fn clone(&self) -> Self {
        Self { title: self.title.clone(), ..*self }
    }
}

impl<T> fmt::Debug for JsonSchema<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JsonSchema").field("title", &self.title).field("validates", &self.validates).finish()
    }
}
