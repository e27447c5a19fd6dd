//! `sasl.jaas.config`: `ModuleClass required name="value" ...;`.

use std::{iter::Peekable, str::Chars};

use crate::Secret;

/// One login module, and its options in order.
#[derive(Debug, Clone, Default)]
pub struct Module {
    class: String,
    options: Vec<(String, Secret)>,
}

impl Module {
    /// The class without its package, such as `PlainLoginModule`.
    pub fn class(&self) -> &str {
        &self.class
    }

    /// Appends an option.
    pub fn add_option(&mut self, name: &str, value: Secret) {
        self.options.push((name.to_owned(), value));
    }

    /// The name of the first option that has not been taken.
    pub fn first_option_name(&self) -> Option<&str> {
        self.options.first().map(|(name, _)| name.as_str())
    }

    /// Removes an option, and gives its value.
    pub fn take(&mut self, name: &str) -> Option<Secret> {
        let taken = self.options.extract_if(.., |(option, _)| option == name);
        taken.last().map(|(_, value)| value)
    }

    /// Removes the options whose names start with `prefix`, and gives them without it.
    pub fn take_prefixed(&mut self, prefix: &str) -> Vec<(String, Secret)> {
        let taken = self.options.extract_if(.., |(name, _)| name.starts_with(prefix));
        taken.map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect()
    }
}

/// Reads the setting. The closing semicolon may be left out. An error quotes none of the text.
pub fn parse(text: &str) -> Result<Module, &'static str> {
    const SHAPE: &str = r#"expected the form: LoginModuleClass required name="value" name="value";"#;
    let mut chars = text.chars().peekable();
    let class = word(&mut chars);
    let flag = word(&mut chars).to_ascii_lowercase();
    if !["required", "requisite", "sufficient", "optional"].contains(&flag.as_str()) {
        return Err(SHAPE);
    }
    let mut module = Module { class: class.rsplit('.').next().unwrap_or_default().to_owned(), options: Vec::new() };
    loop {
        let name = word(&mut chars);
        match (name.is_empty(), chars.next()) {
            (true, None | Some(';')) if chars.all(char::is_whitespace) => return Ok(module),
            (true, Some(';')) => return Err("something follows the semicolon, and only one login module is allowed"),
            (false, Some('=')) => module.options.push((name, value(&mut chars)?.into())),
            _ => return Err(SHAPE),
        }
    }
}

/// Writes a value as [`parse`] and Java read it.
pub fn quote(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r"))
}

fn skip_spaces(chars: &mut Peekable<Chars<'_>>) {
    while chars.next_if(|c| c.is_whitespace()).is_some() {}
}

fn word(chars: &mut Peekable<Chars<'_>>) -> String {
    skip_spaces(chars);
    let word = std::iter::from_fn(|| chars.next_if(|c| !c.is_whitespace() && !"=;\"'".contains(*c))).collect();
    skip_spaces(chars);
    word
}

fn value(chars: &mut Peekable<Chars<'_>>) -> Result<String, &'static str> {
    const UNCLOSED: &str = "a quotation mark is not closed";
    skip_spaces(chars);
    if chars.peek().is_some_and(|c| "“”‘’".contains(*c)) {
        return Err("a value is in typographic quotation marks: use straight ones");
    }
    let Some(quote) = chars.next_if(|c| "\"'".contains(*c)) else {
        return Some(word(chars)).filter(|word| !word.is_empty()).ok_or("an option has no value");
    };
    let mut value = String::new();
    loop {
        value.push(match chars.next().ok_or(UNCLOSED)? {
            c if c == quote => return Ok(value),
            '\\' => match chars.next().ok_or(UNCLOSED)? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            c => c,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_in_either_quotation_mark_or_none() {
        let awkward = r#"a;b="c" \ d"#;
        let text = format!("a.b.PlainLoginModule  REQUIRED username = '$x y' password={} n=1 ;", quote(awkward));
        let mut module = parse(&text).unwrap();
        assert_eq!(module.class, "PlainLoginModule");
        let values = ["username", "password", "n"].map(|name| module.take(name).unwrap());
        assert_eq!(values, ["$x y".into(), awkward.into(), "1".into()]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, reason) in [
            ("M username=\"a\";", "expected the form"),
            ("M required password=\"a;", "not closed"),
            ("M required password=;", "no value"),
            ("M required password=“a”;", "typographic"),
            ("M required; N required;", "only one"),
        ] {
            assert!(parse(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
