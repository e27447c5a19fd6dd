//! Parsers for the values of settings. An error says what was expected.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr, time::Duration};

use regex::Regex;

/// `true` or `false`, in any case.
pub fn boolean(text: &str) -> Result<bool, String> {
    one_of(text, &[("true", true), ("false", false)])
}

/// A number within `range`.
pub fn number<T: FromStr + PartialOrd + Display>(text: &str, range: RangeInclusive<T>) -> Result<T, String> {
    let number = text.trim().parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
}

/// Whole milliseconds within `range`.
pub fn milliseconds(text: &str, range: RangeInclusive<u64>) -> Result<Duration, String> {
    number(text, range).map(Duration::from_millis).map_err(|expected| format!("{expected}, in milliseconds"))
}

/// The durations that Java's `Duration.parse` reads, but for those with a sign.
pub fn iso_duration(text: &str) -> Result<Duration, String> {
    let expected = "expected an ISO 8601 duration in days, hours, minutes and seconds, such as P2D or PT1H30M";
    parse_iso_duration(text).ok_or_else(|| expected.to_owned())
}

fn parse_iso_duration(text: &str) -> Option<Duration> {
    let form =
        Regex::new(r"(?i)^P(?:([0-9]+)D)?(?:T(?:([0-9]+)H)?(?:([0-9]+)M)?(?:([0-9]+)(?:[.,]([0-9]{0,9}))?S)?)?$")
            .ok()?;
    let parts = form.captures(text).filter(|_| !text.ends_with(['P', 'p', 'T', 't']))?;
    let part = |index| parts.get(index).map_or("0", |part| part.as_str());
    let mut seconds: u64 = 0;
    for (index, unit_seconds) in [(1, 86_400), (2, 3600), (3, 60), (4, 1)] {
        seconds = seconds.checked_add(part(index).parse::<u64>().ok()?.checked_mul(unit_seconds)?)?;
    }
    Some(Duration::new(seconds, format!("{:0<9}", part(5)).parse().ok()?))
}

/// The choice that `text` names, in any case.
pub fn one_of<T: Clone>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|(_, choice)| choice.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        match names.split_last() {
            Some((last, rest @ [_, ..])) => format!("expected {} or {last}", rest.join(", ")),
            _ => format!("expected {}", names.concat()),
        }
    })
}

/// The items of a list that is separated by commas.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_says_what_was_expected() {
        assert_eq!(boolean(" TRUE "), Ok(true));
        assert_eq!(boolean("yes").unwrap_err(), "expected true or false");
        assert_eq!(number("5", 1..=5), Ok(5));
        assert_eq!(number("6", 1..=5).unwrap_err(), "expected a number from 1 to 5");
        assert_eq!(milliseconds("1s", 0..=9).unwrap_err(), "expected a number from 0 to 9, in milliseconds");
    }
}
