//! JSON that is checked against a JSON Schema, in the registry's wire format.

use std::{collections::HashMap, fmt, marker::PhantomData};

use jsonschema::{Draft, Retrieve, Uri, Validator};
use ottla::BoxError;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Registry, RegistryCodec,
    format::{Format, Read, Write},
};
use crate::{Error, Result, Schema, SchemaType};

/// The format of [`Registry::json_schema`]: a serde type as JSON, with a schema.
pub struct JsonSchema<T> {
    title: Option<String>,
    validates: bool,
    value: PhantomData<fn() -> T>,
}

impl Registry {
    /// A codec for `T` in JSON. A record is checked against the schema whose id it has, when it is written and when it
    /// is read. The schema's `title` is its record name.
    pub fn json_schema<T: 'static>(&self, schema: Schema) -> Result<RegistryCodec<JsonSchema<T>>> {
        compile(&schema)?;
        let title = parse(&schema)?["title"].as_str().map(str::to_owned);
        Ok(RegistryCodec::new(self, JsonSchema { title, validates: true, value: PhantomData }, schema))
    }
}

impl<T: 'static> RegistryCodec<JsonSchema<T>> {
    /// Whether records are checked against their schema. The default is `true`. Serde checks them against `T` anyway.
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
    serde_json::from_str(schema.text()).map_err(unusable)
}

/// Answers a `$ref` from the schema's references alone, so that no schema can make us open a URL or a file.
struct References(HashMap<String, Value>);

impl Retrieve for References {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, BoxError> {
        // A relative name has been joined to the referring schema's `$id` by now.
        let fits = |name: &str| {
            let before = uri.as_str().strip_suffix(name.trim_start_matches(['.', '/']));
            before.is_some_and(|before| before.is_empty() || before.ends_with('/'))
        };
        let best = self.0.iter().filter(|(name, _)| fits(name)).max_by_key(|(name, _)| (name.len(), *name));
        Ok(best.ok_or("it is not among the schema's references")?.1.clone())
    }
}

fn compile(schema: &Schema) -> Result<Validator> {
    let root = parse(schema)?;
    let references = schema.all_references().into_iter().map(|to| Ok((to.name().to_owned(), parse(to.schema())?)));
    let options = jsonschema::options().with_retriever(References(references.collect::<Result<_>>()?));
    let options = options.with_base_uri("registry:///");
    // Draft 7 is what Confluent assumes.
    let options = if root.get("$schema").is_none() { options.with_draft(Draft::Draft7) } else { options };
    options.build(&root).map_err(unusable)
}

#[inline]
fn check(validator: &Validator, json: &Value) -> Result<(), String> {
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
    fn read(&self, validator: &Option<Validator>, bytes: &[u8]) -> Result<T> {
        let Some(validator) = validator else { return serde_json::from_slice(bytes).map_err(Error::decode) };
        let json = serde_json::from_slice(bytes).map_err(Error::decode)?;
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
