//! Turning a record's bytes into what is shown of them: by one of Kafka's deserializers, by a schema, or not at all.

use ottla::RecordRef;
use ottla_codecs::Part;
use ottla_settings::value::one_of;

use crate::{
    failure::{Result, misuse},
    output::java_float,
    properties::Properties,
    registry::{Decoded, SchemaReader},
};

/// The deserializers that come with Kafka's Java client.
#[derive(Debug, Clone, Copy)]
enum Deserializer {
    Bytes,
    Short,
    Integer,
    Long,
    Float,
    Double,
}

impl Deserializer {
    fn named(properties: &mut Properties, name: &'static str) -> Result<Option<Self>> {
        let Some(class) = properties.text(name) else { return Ok(None) };
        let classes = [
            ("StringDeserializer", Self::Bytes),
            ("ByteArrayDeserializer", Self::Bytes),
            ("UUIDDeserializer", Self::Bytes),
            ("ShortDeserializer", Self::Short),
            ("IntegerDeserializer", Self::Integer),
            ("LongDeserializer", Self::Long),
            ("FloatDeserializer", Self::Float),
            ("DoubleDeserializer", Self::Double),
        ];
        let found = one_of(class.trim().trim_start_matches("org.apache.kafka.common.serialization."), &classes);
        found.map(Some).or_else(|expected| misuse(format_args!("{name}={class}: {expected}")))
    }

    fn read(self, bytes: Option<&[u8]>) -> Result<Shown<'_>> {
        let Some(bytes) = bytes else { return Ok(Shown::Null) };
        let text = match self {
            Self::Bytes => return Ok(Shown::Bytes(bytes)),
            Self::Short => bytes.try_into().map(|bytes| i16::from_be_bytes(bytes).to_string()),
            Self::Integer => bytes.try_into().map(|bytes| i32::from_be_bytes(bytes).to_string()),
            Self::Long => bytes.try_into().map(|bytes| i64::from_be_bytes(bytes).to_string()),
            Self::Float => bytes.try_into().map(|bytes| java_float(f32::from_be_bytes(bytes))),
            Self::Double => bytes.try_into().map(|bytes| java_float(f64::from_be_bytes(bytes))),
        };
        Ok(Shown::Number(text.map_err(|_| format!("{self:?}Deserializer cannot read {} bytes", bytes.len()))?))
    }
}

/// A key, a value or a header's value, as it is shown.
pub(super) enum Shown<'a> {
    Null,
    Bytes(&'a [u8]),
    Number(String),
    Decoded(Decoded),
}

impl Shown<'_> {
    pub(super) fn text(&self) -> Option<&[u8]> {
        match self {
            Self::Null => None,
            Self::Bytes(bytes) => Some(bytes),
            Self::Number(text) => Some(text.as_bytes()),
            Self::Decoded(decoded) => Some(decoded.json.as_bytes()),
        }
    }
}

pub(super) struct DecodedRecord<'a> {
    pub(super) record: RecordRef<'a>,
    pub(super) key: Shown<'a>,
    pub(super) value: Shown<'a>,
    /// Only share groups count deliveries.
    pub(super) delivery_count: Option<u32>,
    header_deserializer: Deserializer,
}

impl<'a> DecodedRecord<'a> {
    pub(super) fn with_delivery_count(self, count: u32) -> Self {
        Self { delivery_count: Some(count), ..self }
    }

    pub(super) fn header_value(&self, bytes: Option<&'a [u8]>) -> Result<Shown<'a>> {
        self.header_deserializer.read(bytes)
    }
}

/// Which of a record's parts are needed. One that is not needed is not decoded, so it cannot fail either.
#[derive(Debug, Clone, Copy)]
pub(super) struct Needed {
    pub(super) key: bool,
    pub(super) value: bool,
}

pub(super) struct Decoder {
    keys: Option<Deserializer>,
    values: Option<Deserializer>,
    headers: Option<Deserializer>,
    /// It decodes the keys and values that have no deserializer.
    schemas: Option<SchemaReader>,
}

impl Decoder {
    pub(super) fn new(properties: &mut Properties, schemas: Option<SchemaReader>) -> Result<Self> {
        Ok(Self {
            keys: Deserializer::named(properties, "key.deserializer")?,
            values: Deserializer::named(properties, "value.deserializer")?,
            headers: Deserializer::named(properties, "headers.deserializer")?,
            schemas,
        })
    }

    pub(super) async fn decode<'a>(&mut self, record: RecordRef<'a>, needed: Needed) -> Result<DecodedRecord<'a>> {
        let key = self.part(&record, Part::Key, record.key().filter(|_| needed.key)).await?;
        let value = self.part(&record, Part::Value, record.value().filter(|_| needed.value)).await?;
        let header_deserializer = self.headers.unwrap_or(Deserializer::Bytes);
        Ok(DecodedRecord { record, key, value, delivery_count: None, header_deserializer })
    }

    async fn part<'a>(&mut self, record: &RecordRef<'a>, part: Part, bytes: Option<&'a [u8]>) -> Result<Shown<'a>> {
        let deserializer = if part == Part::Key { self.keys } else { self.values };
        if let (None, Some(schemas), Some(bytes)) = (deserializer, &mut self.schemas, bytes)
            && let Some(decoded) = schemas.decode(record, part, bytes).await?
        {
            return Ok(Shown::Decoded(decoded));
        }
        deserializer.unwrap_or(Deserializer::Bytes).read(bytes)
    }
}
