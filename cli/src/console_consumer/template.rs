//! How a record is laid out as text: by Kafka's `print.*` properties, or by a format string as kcat and rpk have it.

use std::str::FromStr;

use crate::{failure::Result, properties::Properties};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Piece {
    Literal(Vec<u8>),
    Topic,
    Partition,
    Offset,
    LeaderEpoch,
    DeliveryCount,
    TimestampType,
    TimestampMs,
    DateTime,
    /// As Kafka's tool prints them: `name:value`, or `NO_HEADERS`.
    KafkaHeaders,
    /// As kcat prints them: `name=value`.
    Headers,
    Key,
    KeyLength,
    Value,
    ValueLength,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Template(Vec<Piece>);

/// The properties that choose Kafka's fields, in the order in which those are printed.
pub(super) const PRINT_PROPERTIES: [&str; 8] = [
    "print.timestamp",
    "print.partition",
    "print.offset",
    "print.delivery",
    "print.epoch",
    "print.headers",
    "print.key",
    "print.value",
];

fn literal(text: &str) -> Piece {
    Piece::Literal(text.into())
}

impl Template {
    pub(super) fn pieces(&self) -> &[Piece] {
        &self.0
    }

    /// The layout of Kafka's `DefaultMessageFormatter`.
    pub(super) fn of_properties(properties: &mut Properties) -> Result<Self> {
        let fields = [
            vec![Piece::TimestampType, literal(":"), Piece::TimestampMs],
            vec![literal("Partition:"), Piece::Partition],
            vec![literal("Offset:"), Piece::Offset],
            vec![literal("Delivery:"), Piece::DeliveryCount],
            vec![literal("Epoch:"), Piece::LeaderEpoch],
            vec![Piece::KafkaHeaders],
            vec![Piece::Key],
            vec![Piece::Value],
        ];
        let mut printed = Vec::new();
        for (name, field) in PRINT_PROPERTIES.into_iter().zip(fields) {
            if properties.flag(name, name == "print.value")? {
                printed.push(field);
            }
        }
        let mut pieces = printed.join(&literal(&properties.text_or("key.separator", "\t")));
        let line_separator = properties.text_or("line.separator", "\n");
        if !pieces.is_empty() {
            pieces.push(literal(&line_separator));
        }
        Ok(Self(pieces))
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let mut pieces = Vec::new();
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            pieces.push(match c {
                '%' => field(chars.next())?,
                '\\' => Piece::Literal(vec![escaped_byte(&mut chars)?]),
                c => literal(c.encode_utf8(&mut [0; 4])),
            });
        }
        Ok(Self(pieces))
    }
}

fn field(letter: Option<char>) -> std::result::Result<Piece, String> {
    Ok(match letter {
        Some('t') => Piece::Topic,
        Some('p') => Piece::Partition,
        Some('o') => Piece::Offset,
        Some('e') => Piece::LeaderEpoch,
        Some('T' | 'd') => Piece::TimestampMs,
        Some('D') => Piece::DateTime,
        Some('h') => Piece::Headers,
        Some('k') => Piece::Key,
        Some('K') => Piece::KeyLength,
        Some('s' | 'v') => Piece::Value,
        Some('S' | 'V') => Piece::ValueLength,
        Some('%') => literal("%"),
        _ => {
            let letter = letter.map(String::from).unwrap_or_default();
            return Err(format!("%{letter} is not a field: there are %t %p %o %e %T %D %h %k %K %s %S and %%"));
        }
    })
}

fn escaped_byte(chars: &mut std::str::Chars<'_>) -> std::result::Result<u8, String> {
    let byte = match chars.next() {
        Some('n') => Some(b'\n'),
        Some('r') => Some(b'\r'),
        Some('t') => Some(b'\t'),
        Some('\\') => Some(b'\\'),
        Some('x') => {
            let mut digit = || chars.next()?.to_digit(16);
            digit().zip(digit()).map(|(high, low)| (high * 16 + low) as u8)
        }
        _ => None,
    };
    byte.ok_or_else(|| r"a backslash must begin \n, \r, \t, \\ or \x with two hex digits".to_owned())
}
