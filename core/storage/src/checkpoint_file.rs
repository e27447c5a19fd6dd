//! The text format that all of Kafka's checkpoint files share: a version, a count, and a line for each entry.

use std::path::Path;

use crate::{Error, Result, error::Expected, fs::FileSystem};

/// The content of a file with these lines.
pub(crate) fn format(lines: impl ExactSizeIterator<Item = String>) -> String {
    let mut text = format!("0\n{}\n", lines.len());
    for line in lines {
        text.push_str(&line);
        text.push('\n');
    }
    text
}

/// The entries of a file, each made by `parse` from the words of its line. `None` if the file is missing,
/// or empty, as Apache Kafka first makes it.
pub(crate) fn read<T>(
    fs: &dyn FileSystem,
    path: &Path,
    parse: impl Fn(&[&str]) -> Option<T>,
) -> Result<Option<Vec<T>>> {
    let Some(content) = fs.read(path).unless_missing()?.filter(|content| !content.is_empty()) else { return Ok(None) };
    let mut position = 0;
    let mut count = None;
    let mut entries = Vec::new();
    for (number, line) in content.split_inclusive(|&byte| byte == b'\n').enumerate() {
        // Without its newline, a number may have lost digits.
        let text = std::str::from_utf8(line).ok().and_then(|line| line.strip_suffix('\n'));
        let understood = text.and_then(|text| match (number, &text.split_whitespace().collect::<Vec<_>>()[..]) {
            (0, words) => (words == ["0"]).then_some(()),
            (1, [word]) => word.parse::<usize>().ok().map(|declared| count = Some(declared)),
            (_, words) => parse(words).map(|entry| entries.push(entry)),
        });
        understood.ok_or_else(|| Error::damaged(path, position, format_args!("line {} is malformed", number + 1)))?;
        position += line.len() as u64;
    }
    if count != Some(entries.len()) {
        return Err(Error::damaged(path, position, "it does not hold the number of entries that it declares"));
    }
    Ok(Some(entries))
}
