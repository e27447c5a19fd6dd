//! Collecting everything that is wrong with some settings, so that one error reports it all.

use std::fmt;

/// The name in `known` that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.chars().take(200).collect::<String>().to_ascii_lowercase().replace(['_', '-'], ".");
    let scored = known.into_iter().map(|known| (strsim::damerau_levenshtein(&name, known), known));
    scored.min().filter(|(distance, known)| *distance <= known.len().max(name.len()) / 2).map(|(_, known)| known)
}

/// What is wrong with some settings. It prints one problem on one line, or several as a list.
#[derive(Debug, Clone, Default)]
pub struct Problems(Vec<String>);

impl Problems {
    /// Notes a problem in its own words.
    pub fn push(&mut self, problem: impl Into<String>) {
        self.0.push(problem.into());
    }

    /// Notes a name that nobody knows, with the nearest of `known`.
    pub fn unknown_name<'a>(&mut self, name: &str, known: impl IntoIterator<Item = &'a str>) {
        self.push(match nearest(name, known) {
            Some(nearest) => format!("unknown setting {name:?}: did you mean {nearest:?}?"),
            None => format!("unknown setting {name:?}"),
        });
    }

    /// Notes a value that cannot be used. Do not pass a secret.
    pub fn bad_value(&mut self, name: &str, value: &str, reason: impl fmt::Display) {
        self.push(format!("{name}={value}: {reason}"));
    }

    /// Whether nothing was noted.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `Ok` if nothing was noted.
    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = &self.0[..] {
            return f.write_str(only);
        }
        write!(f, "{} problems in the settings:", self.0.len())?;
        self.0.iter().try_for_each(|problem| write!(f, "\n  - {problem}"))
    }
}

impl std::error::Error for Problems {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plausible_name_is_suggested() {
        let known = ["linger.ms", "batch.size"];
        assert_eq!(nearest("lingre.ms", known), Some("linger.ms"));
        assert_eq!(nearest("BATCH_SIZE", known), Some("batch.size"));
        assert_eq!(nearest("colour", known), None);
    }
}
