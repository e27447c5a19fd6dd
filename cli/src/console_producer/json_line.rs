//! Reading a record from a line of JSON, as `console-consumer --json` prints it or as someone writes it.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use ottla_settings::nearest;
use serde_json::value::RawValue;

use super::draft::{Content, Draft, DraftHeader};

type Parsed<T> = Result<T, String>;

/// What the consumer prints about where a record was. A copy does not keep it.
const IGNORED: [&str; 4] = ["topic", "offset", "timestamp_type", "delivery_count"];
const FIELDS: [&str; 7] = ["key", "key_bytes", "value", "value_bytes", "headers", "partition", "timestamp"];

/// A JSON object whose values keep their text, so that a number or a document is sent as it was typed.
struct Object<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    fn parse(text: &'a [u8], known: &[&str]) -> Parsed<Self> {
        let fields: BTreeMap<String, _> =
            serde_json::from_slice(text).map_err(|cause| format!("expected a JSON object: {cause}"))?;
        // Otherwise a line that is itself the document to send would become an empty record.
        if let Some(name) = fields.keys().find(|name| !known.contains(&name.as_str())) {
            return Err(match nearest(name, known.iter().copied()) {
                Some(near) => format!("{name:?} is not a field of a record: did you mean {near:?}?"),
                None => format!("{name:?} is not a field of a record: to send each line as a value, leave out --json"),
            });
        }
        Ok(Self(fields))
    }

    /// A field's text, unless it is missing or null.
    fn text(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|&value| value.get()).filter(|text| *text != "null")
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Parsed<Option<T>> {
        self.text(name).map(str::parse).transpose().map_err(|_| format!("{name:?} must be a whole number"))
    }

    /// A key or a value. `is_copy` says that the line came from the consumer, whose strings are a record's own bytes.
    fn content(&self, name: &str, is_copy: bool) -> Parsed<Option<Content<'a>>> {
        let Some(json) = self.text(name) else {
            // A schema can decode bytes as null.
            let bytes = self.text(&format!("{name}_bytes")).map(|bytes| base64(name, bytes)).transpose()?;
            return Ok(bytes.map(|bytes| Content::verbatim(bytes.into())));
        };
        let content = if let Some(bytes) = self.text(&format!("{name}_bytes")) {
            Content::both(json, base64(name, bytes)?, true)
        } else if json.starts_with('"') {
            let text: String = serde_json::from_str(json).map_err(|cause| format!("{name:?}: {cause}"))?;
            Content::both(json, text.into_bytes(), is_copy)
        } else if let Some(bytes) = Self::parse(json.as_bytes(), &["base64"]).ok().and_then(|it| it.text("base64")) {
            Content::verbatim(base64(name, bytes)?.into())
        } else {
            Content::text(json.as_bytes().into())
        };
        Ok(Some(content))
    }

    fn bytes(&self, name: &str) -> Parsed<Option<Cow<'a, [u8]>>> {
        Ok(self.content(name, true)?.map(|content| content.bytes))
    }
}

fn base64(name: &str, json: &str) -> Parsed<Vec<u8>> {
    let text = serde_json::from_str::<String>(json).ok();
    text.and_then(|text| STANDARD.decode(text).ok()).ok_or_else(|| format!("the bytes of {name:?} are not base64"))
}

/// It gives `None` for a blank line.
pub(super) fn draft(line: &[u8]) -> Parsed<Option<Draft<'_>>> {
    if line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let object = Object::parse(line, &[&FIELDS[..], &IGNORED].concat())?;
    if !object.0.contains_key("value") && !object.0.contains_key("value_bytes") {
        return Err(r#"it has no "value": for a tombstone, write "value": null"#.to_owned());
    }
    let is_copy = object.text("offset").is_some();
    Ok(Some(Draft {
        key: object.content("key", is_copy)?,
        value: object.content("value", is_copy)?,
        headers: object.text("headers").map(headers).transpose()?.unwrap_or_default(),
        partition: object.number("partition")?,
        // A record in the oldest format has none, which prints as -1.
        timestamp_ms: object.number("timestamp")?.filter(|timestamp_ms| *timestamp_ms != -1),
    }))
}

fn headers(json: &str) -> Parsed<Vec<DraftHeader<'_>>> {
    const EXPECTED: &str = r#""headers" must be a list such as [{"key": "name", "value": "text"}]"#;
    let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| EXPECTED)?;
    let mut headers = Vec::new();
    for item in items {
        let object = Object::parse(item.get().as_bytes(), &["key", "value", "value_bytes"]).map_err(|_| EXPECTED)?;
        headers.push(DraftHeader { name: object.bytes("key")?.ok_or(EXPECTED)?, value: object.bytes("value")? });
    }
    Ok(headers)
}
