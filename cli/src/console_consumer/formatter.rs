//! Printing a record: as text, or as the line of JSON that `console-producer --json` reads back.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use ottla::{RecordRef, TimestampType};
use serde_json::Value;

use super::{
    decoding::{DecodedRecord, Needed, Shown},
    template::{PRINT_PROPERTIES, Piece, Template},
};
use crate::{failure::Result, output::json_bytes, properties::Properties, terminal::escape};

pub(super) enum Layout {
    /// Kafka's, which its properties describe.
    Kafka,
    Format(Template),
    Json,
}

pub(super) struct Formatter {
    /// There is none for JSON.
    template: Option<Template>,
    headers_separator: String,
    null_literal: String,
    /// Whether the text goes to a terminal, which a record must not be able to drive.
    escapes: bool,
}

impl Formatter {
    pub(super) fn new(properties: &mut Properties, layout: Layout, escapes: bool) -> Result<Self> {
        let mut ignore = |flag: &str, others: &[&'static str]| {
            for &name in PRINT_PROPERTIES.iter().chain(&["key.separator", "line.separator"]).chain(others) {
                if properties.text(name).is_some() {
                    tracing::warn!("{name} has no effect with {flag}");
                }
            }
        };
        // kcat prints nothing for a null.
        let default_null = if matches!(layout, Layout::Kafka) { "null" } else { "" };
        let template = match layout {
            Layout::Kafka => Some(Template::of_properties(properties)?),
            Layout::Format(template) => {
                ignore("--format", &[]);
                Some(template)
            }
            Layout::Json => {
                ignore("--json, which prints every field", &["headers.separator", "null.literal"]);
                None
            }
        };
        Ok(Self {
            template,
            headers_separator: properties.text_or("headers.separator", ","),
            null_literal: properties.text_or("null.literal", default_null),
            escapes,
        })
    }

    pub(super) fn needs(&self) -> Needed {
        let prints = |piece| self.template.as_ref().is_none_or(|template| template.pieces().contains(&piece));
        Needed { key: prints(Piece::Key), value: prints(Piece::Value) }
    }

    /// Appends a record to `text`. It fails only if a deserializer cannot read a header.
    pub(super) fn format(&self, record: &DecodedRecord<'_>, text: &mut Vec<u8>) -> Result {
        let Some(template) = &self.template else {
            let mut line = Vec::new();
            write_json(record, &mut line)?;
            self.append(&line, text);
            return Ok(());
        };
        template.pieces().iter().try_for_each(|piece| self.piece(piece, record, text))
    }

    fn piece(&self, piece: &Piece, decoded: &DecodedRecord<'_>, text: &mut Vec<u8>) -> Result {
        let record = &decoded.record;
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        match piece {
            Piece::Literal(bytes) => text.extend(bytes),
            Piece::Topic => self.append(record.topic().as_bytes(), text),
            Piece::Partition => write!(text, "{}", record.partition())?,
            Piece::Offset => write!(text, "{}", record.offset())?,
            Piece::LeaderEpoch => match record.leader_epoch() {
                Some(epoch) => write!(text, "{epoch}")?,
                None => text.extend(b"NOT_PRESENT"),
            },
            Piece::DeliveryCount => match decoded.delivery_count {
                Some(count) => write!(text, "{count}")?,
                None => text.extend(b"NOT_PRESENT"),
            },
            Piece::TimestampType => text.extend(timestamp_type(record).as_bytes()),
            Piece::TimestampMs => write!(text, "{}", record.timestamp_ms())?,
            Piece::DateTime => match Timestamp::from_millisecond(record.timestamp_ms()) {
                Ok(time) if record.timestamp_ms() >= 0 => write!(text, "{time:.3}")?,
                _ => write!(text, "{}", record.timestamp_ms())?,
            },
            Piece::KafkaHeaders if record.headers().next().is_none() => text.extend(b"NO_HEADERS"),
            Piece::KafkaHeaders => self.headers(decoded, b':', text)?,
            Piece::Headers => self.headers(decoded, b'=', text)?,
            Piece::Key => self.payload(&decoded.key, text),
            Piece::KeyLength => write!(text, "{}", length(record.key()))?,
            Piece::Value => self.payload(&decoded.value, text),
            Piece::ValueLength => write!(text, "{}", length(record.value()))?,
        }
        Ok(())
    }

    fn headers(&self, decoded: &DecodedRecord<'_>, after_name: u8, text: &mut Vec<u8>) -> Result {
        for (index, header) in decoded.record.headers().enumerate() {
            if index > 0 {
                text.extend(self.headers_separator.as_bytes());
            }
            self.append(header.key_bytes(), text);
            text.push(after_name);
            self.payload(&decoded.header_value(header.value())?, text);
        }
        Ok(())
    }

    fn payload(&self, shown: &Shown<'_>, text: &mut Vec<u8>) {
        match shown.text() {
            Some(bytes) => self.append(bytes, text),
            None => text.extend(self.null_literal.as_bytes()),
        }
    }

    /// Appends bytes that came from a record.
    fn append(&self, bytes: &[u8], text: &mut Vec<u8>) {
        if self.escapes { escape(bytes, text) } else { text.extend(bytes) }
    }
}

fn timestamp_type(record: &RecordRef<'_>) -> &'static str {
    if record.timestamp_type() == TimestampType::LogAppendTime { "LogAppendTime" } else { "CreateTime" }
}

/// The line is put together as text, so that a decoded record keeps its fields' order and its numbers' digits.
fn write_json(decoded: &DecodedRecord<'_>, line: &mut Vec<u8>) -> Result {
    let record = &decoded.record;
    write!(line, r#"{{"topic":{},"partition":{}"#, Value::from(record.topic()), record.partition())?;
    write!(line, r#","offset":{},"timestamp":{}"#, record.offset(), record.timestamp_ms())?;
    if let Some(count) = decoded.delivery_count {
        write!(line, r#","delivery_count":{count}"#)?;
    }
    write!(line, r#","timestamp_type":"{}","headers":["#, timestamp_type(record))?;
    for (index, header) in record.headers().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(line, r#"{comma}{{"key":{}"#, json_bytes(Some(header.key_bytes())))?;
        write_json_field("value", &decoded.header_value(header.value())?, header.value(), line)?;
        line.push(b'}');
    }
    line.push(b']');
    write_json_field("key", &decoded.key, record.key(), line)?;
    write_json_field("value", &decoded.value, record.value(), line)?;
    line.extend(b"}\n");
    Ok(())
}

/// What has been decoded gets its bytes beside it, since encoding it again need not give the same ones.
fn write_json_field(name: &str, shown: &Shown<'_>, bytes: Option<&[u8]>, line: &mut Vec<u8>) -> Result {
    write!(line, r#","{name}":"#)?;
    match shown {
        Shown::Null | Shown::Bytes(_) => return Ok(write!(line, "{}", json_bytes(bytes))?),
        // JSON has no number for NaN or Infinity.
        Shown::Number(text) if text.ends_with(char::is_alphabetic) => write!(line, r#""{text}""#)?,
        Shown::Number(text) => line.extend(text.as_bytes()),
        Shown::Decoded(decoded) => line.extend(decoded.json.as_bytes()),
    }
    Ok(write!(line, r#","{name}_bytes":"{}""#, STANDARD.encode(bytes.unwrap_or_default()))?)
}
