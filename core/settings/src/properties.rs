//! Java `.properties` files, as people and their editors save them.

use std::{fs::File, io::Read, path::Path};

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use java_properties::PropertiesIter;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// The names and values in a file, in order, without spaces around them. An error names the file.
pub fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    read_with(path, str::trim)
}

/// Reads a file whose values may be separators, such as `\t` or `\ `. Only spaces after a value are dropped.
pub fn read_separators(path: &Path) -> Result<Vec<(String, String)>, String> {
    read_with(path, |value| match value.trim_end_matches(' ') {
        "" => &value[..value.len().min(1)],
        trimmed => trimmed,
    })
}

fn read_with(path: &Path, trim: fn(&str) -> &str) -> Result<Vec<(String, String)>, String> {
    let entries = read_text(path).and_then(|text| entries(&text, trim));
    entries.map_err(|cause| format!("cannot read the settings in {}: {cause}", path.display()))
}

/// The text of a small file. A byte-order mark decides the encoding. Without one it is UTF-8, or else Latin-1.
pub fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(cause) => Err(cause.to_string()),
        Ok(length) if length as u64 > MAX_FILE_BYTES => Err("it is larger than 4 MiB".to_owned()),
        Ok(_) => decode(&bytes),
    }
}

/// The names and values in a file's content, as [`read`] gives them.
pub fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    entries(&decode(bytes)?, str::trim)
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let fallback: &Encoding = if std::str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, _, _) = fallback.decode(bytes);
    if text.contains('\0') {
        return Err("it is not text in UTF-8, Latin-1, or UTF-16 with a byte-order mark".to_owned());
    }
    Ok(text.into_owned())
}

fn entries(text: &str, trim: fn(&str) -> &str) -> Result<Vec<(String, String)>, String> {
    let mut entries = Vec::new();
    PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8)
        .read_into(|name, value| entries.push((name.trim().to_owned(), trim(&value).to_owned())))
        .map_err(|cause| cause.to_string())?;
    // The lines of a private key would otherwise be quoted as unknown names.
    if entries.iter().any(|(name, _)| name.starts_with("-----END")) {
        return Err("a PEM value spans lines: end each but the last with a backslash".to_owned());
    }
    entries.retain(|(name, value)| !(name.is_empty() && value.is_empty()));
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let expected = [("a.b", "1"), ("name", "café, x")].map(|(name, value)| (name.to_owned(), value.to_owned()));
        let plain = "# note\na.b=1\n\nname=café, x\n";
        let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            plain.as_bytes(),
            "\u{feff}a.b = 1  \r\n! note\r\n  name: café, \\\r\n    x".as_bytes(),
            b"a.b 1\rname=caf\xe9, x\r",
            b"a.b=1\nname=caf\\u00e9, x",
            &utf16,
        ] {
            assert_eq!(parse(bytes).unwrap(), expected, "{}", String::from_utf8_lossy(bytes));
        }
    }

    #[test]
    fn errors_name_the_file_or_the_line() {
        assert!(read(Path::new("missing.properties")).unwrap_err().contains("missing.properties"));
        assert!(parse(b"a=1\nb=\\u12").unwrap_err().contains('2'));
    }
}
