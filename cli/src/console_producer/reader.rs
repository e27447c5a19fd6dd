//! Making a record of a line: `HEADERS<headers.delimiter>KEY<key.separator>VALUE`, where only the value is required.

use memchr::memmem;
use regex::Regex;

use super::draft::{Content, Draft, DraftHeader};
use crate::{
    failure::{Result, misuse},
    properties::Properties,
};

/// What tutorials pass to Kafka's tool as reader properties, to no effect.
const HARMLESS: &[&str] = &["key.serializer", "value.serializer", "print.key", "print.value"];

#[derive(Debug)]
pub(super) struct LineReader {
    /// Each of these two is there only if that part is parsed.
    headers_delimiter: Option<String>,
    key_separator: Option<String>,
    headers_separator: Regex,
    headers_key_separator: String,
    null_marker: Option<String>,
    ignore_error: bool,
}

type Parsed<T> = std::result::Result<T, String>;

/// A property whose text has a special meaning in a line.
struct Marker {
    name: &'static str,
    text: String,
}

impl Marker {
    fn must_differ_from(&self, other: &Self) -> Result {
        if self.text == other.text {
            return misuse(format_args!("{} and {} are both {:?}, and must differ", self.name, other.name, self.text));
        }
        Ok(())
    }
}

impl LineReader {
    pub(super) fn new(mut properties: Properties) -> Result<Self> {
        let mut separator = |name, default| match properties.text_or(name, default) {
            text if text.is_empty() => misuse(format_args!("{name} cannot be empty")),
            text => Ok(Marker { name, text }),
        };
        let key = separator("key.separator", "\t")?;
        let delimiter = separator("headers.delimiter", "\t")?;
        let between = separator("headers.separator", ",")?;
        let within = separator("headers.key.separator", ":")?;
        let null = properties.text("null.marker").map(|text| Marker { name: "null.marker", text });
        delimiter.must_differ_from(&between)?;
        delimiter.must_differ_from(&within)?;
        between.must_differ_from(&within)?;
        if let Some(null) = &null {
            for other in [&key, &delimiter, &between, &within] {
                null.must_differ_from(other)?;
            }
        }
        let reader = Self {
            headers_delimiter: properties.flag("parse.headers", false)?.then_some(delimiter.text),
            key_separator: properties.flag("parse.key", false)?.then_some(key.text),
            headers_separator: separator_pattern(&between.text)?,
            headers_key_separator: within.text,
            null_marker: null.map(|null| null.text),
            ignore_error: properties.flag("ignore.error", false)?,
        };
        properties.finish("reader", HARMLESS).map(|()| reader)
    }

    /// `None` is a blank line where a key or headers are expected, such as editors leave at the end of a file.
    pub(super) fn draft<'a>(&self, line: &'a [u8]) -> Parsed<Option<Draft<'a>>> {
        match self.parse(line) {
            Err(_) if line.trim_ascii().is_empty() => Ok(None),
            parsed => parsed.map(Some),
        }
    }

    fn parse<'a>(&self, line: &'a [u8]) -> Parsed<Draft<'a>> {
        let (headers, rest) = self.split_off(line, "headers.delimiter", self.headers_delimiter.as_deref())?;
        let (key, value) = self.split_off(rest, "key.separator", self.key_separator.as_deref())?;
        let content = |text: Option<&'a [u8]>| text.map(|text| Content::text(text.into()));
        let mut draft = Draft { key: content(key), value: content(self.unless_null(value)), ..Draft::default() };
        // Nothing between two separators, or before the delimiter, is no header.
        let pairs = headers.map(|headers| split_at_matches(headers, &self.headers_separator)).unwrap_or_default();
        for pair in pairs.into_iter().filter(|pair| !pair.is_empty()) {
            let (name, value) = match split(pair, &self.headers_key_separator) {
                Some((name, value)) => (name, self.unless_null(value)),
                None if self.ignore_error => (pair, None),
                None => return Err(missing("headers.key.separator", &self.headers_key_separator, pair)),
            };
            let name = self.unless_null(name).ok_or("a header's name is the null.marker, and cannot be null")?;
            std::str::from_utf8(name).map_err(|_| "a header's name is not UTF-8")?;
            draft.headers.push(DraftHeader { name: name.into(), value: value.map(Into::into) });
        }
        Ok(draft)
    }

    /// The part before the separator, unless it is null or not there, and the rest.
    fn split_off<'a>(
        &self,
        text: &'a [u8],
        name: &str,
        separator: Option<&str>,
    ) -> Parsed<(Option<&'a [u8]>, &'a [u8])> {
        let Some(separator) = separator else { return Ok((None, text)) };
        match split(text, separator) {
            Some((part, rest)) => Ok((self.unless_null(part), rest)),
            None if self.ignore_error => Ok((None, text)),
            None => Err(missing(name, separator, text)),
        }
    }

    fn unless_null<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        Some(text).filter(|text| self.null_marker.as_ref().is_none_or(|marker| marker.as_bytes() != *text))
    }
}

/// Kafka's tool takes this separator, alone of all, for a regular expression. One such as `|` can only be meant literally.
fn separator_pattern(text: &str) -> Result<Regex> {
    let pattern = Regex::new(text).ok().filter(|pattern| text.chars().count() > 1 && !pattern.is_match(""));
    Ok(pattern.map_or_else(|| Regex::new(&regex::escape(text)), Ok)?)
}

/// A header's value may be any bytes, and a pattern matches only text. So each run of valid UTF-8 is searched alone.
fn split_at_matches<'a>(bytes: &'a [u8], separator: &Regex) -> Vec<&'a [u8]> {
    let mut parts = Vec::new();
    let mut part_start = 0;
    let mut chunk_start = 0;
    for chunk in bytes.utf8_chunks() {
        for found in separator.find_iter(chunk.valid()) {
            parts.push(&bytes[part_start..chunk_start + found.start()]);
            part_start = chunk_start + found.end();
        }
        chunk_start += chunk.valid().len() + chunk.invalid().len();
    }
    parts.push(&bytes[part_start..]);
    parts
}

fn split<'a>(text: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    memmem::find(text, separator.as_bytes()).map(|at| (&text[..at], &text[at + separator.len()..]))
}

fn missing(name: &str, separator: &str, text: &[u8]) -> String {
    const SHOWN_BYTES: usize = 80;
    let start = &text[..text.len().min(SHOWN_BYTES)];
    let more = if text.len() > SHOWN_BYTES { "…" } else { "" };
    format!("there is no {name} ({separator:?}) in {:?}{more}", String::from_utf8_lossy(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_that_are_not_text_are_split_and_keep_their_bytes() {
        let separator = separator_pattern("; *").unwrap();
        let parts = split_at_matches(b"a:\xff\xfe;  b:\xc3\xa9\xc3;c:", &separator);
        assert_eq!(parts, [&b"a:\xff\xfe"[..], b"b:\xc3\xa9\xc3", b"c:"]);
    }
}
