//! A record as a line gives it, before its key and value are encoded with their schemas.

use std::borrow::Cow;

use ottla::Record;
use ottla_codecs::Part;

use crate::{failure::Result, registry::SchemaWriter};

/// A key or a value that is not null.
pub(super) struct Content<'a> {
    /// What is sent if no schema is used.
    pub(super) bytes: Cow<'a, [u8]>,
    /// What a schema encodes. Bytes that were given as base64 have none.
    json: Option<Cow<'a, [u8]>>,
    /// Whether `bytes` are those of a record that was read, so that a topic's subject does not apply to them.
    is_encoded: bool,
}

impl<'a> Content<'a> {
    pub(super) fn text(text: Cow<'a, [u8]>) -> Self {
        Self { bytes: text.clone(), json: Some(text), is_encoded: false }
    }

    pub(super) fn both(json: &'a str, bytes: Vec<u8>, is_encoded: bool) -> Self {
        Self { bytes: bytes.into(), json: Some(json.as_bytes().into()), is_encoded }
    }

    pub(super) fn verbatim(bytes: Cow<'a, [u8]>) -> Self {
        Self { bytes, json: None, is_encoded: true }
    }

    async fn encode(content: Option<Self>, writer: Option<&SchemaWriter>) -> Result<Option<Cow<'a, [u8]>>> {
        let Some(content) = content else { return Ok(None) };
        match (writer, content.json) {
            (Some(writer), Some(json)) if writer.is_demanded() || !content.is_encoded => {
                Ok(Some(writer.encode(&json).await?.into()))
            }
            _ => Ok(Some(content.bytes)),
        }
    }
}

pub(super) struct DraftHeader<'a> {
    pub(super) name: Cow<'a, [u8]>,
    pub(super) value: Option<Cow<'a, [u8]>>,
}

#[derive(Default)]
pub(super) struct Draft<'a> {
    pub(super) key: Option<Content<'a>>,
    pub(super) value: Option<Content<'a>>,
    pub(super) headers: Vec<DraftHeader<'a>>,
    pub(super) partition: Option<i32>,
    pub(super) timestamp_ms: Option<i64>,
}

/// The schemas of a topic's keys and values.
#[derive(Default)]
pub(super) struct Writers {
    pub(super) key: Option<SchemaWriter>,
    pub(super) value: Option<SchemaWriter>,
}

impl<'a> Draft<'a> {
    pub(super) async fn into_record(self, topic: &'a str, writers: &Writers) -> Result<Record<'a>> {
        let is_encoded_anew = |content: &Option<Content<'_>>, writer: &Option<SchemaWriter>| {
            content.as_ref().is_some_and(|it| it.json.is_some())
                && writer.as_ref().is_some_and(SchemaWriter::is_demanded)
        };
        let mut headers = self.headers;
        // A reader would believe such a header, and decode the new bytes with the old schema.
        if is_encoded_anew(&self.key, &writers.key) {
            headers.retain(|header| header.name != Part::Key.schema_id_header().as_bytes());
        }
        if is_encoded_anew(&self.value, &writers.value) {
            headers.retain(|header| header.name != Part::Value.schema_id_header().as_bytes());
        }
        let key = Content::encode(self.key, writers.key.as_ref()).await?;
        let value = Content::encode(self.value, writers.value.as_ref()).await?;
        let mut record = Record::to(topic).key(key).value(value);
        for header in headers {
            record = record.binary_header(header.name, header.value);
        }
        if let Some(partition) = self.partition {
            record = record.partition(partition);
        }
        if let Some(timestamp_ms) = self.timestamp_ms {
            record = record.timestamp_ms(timestamp_ms);
        }
        Ok(record)
    }
}
