//! Whether one JSON Schema accepts what another wrote, by the rules of Confluent's registry.
//!
//! Those rules compare the two schemas keyword by keyword, so they refuse some changes that would do no harm. An object
//! with no `additionalProperties` is open: a writer may have used any other name for anything, so a reader cannot add a
//! property to it.

use std::collections::{BTreeSet, HashMap};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::{Error, Schema, registry::json_reference};

/// How deep the comparison follows properties and references.
const MAX_DEPTH: usize = 128;

type Verdict = Result<(), String>;

/// A schema's text and that of its references.
pub(super) struct Documents {
    root: Value,
    references: HashMap<String, Value>,
}

impl Documents {
    pub(super) fn parse(schema: &Schema) -> crate::Result<Self> {
        let parse = |schema: &Schema| serde_json::from_str(schema.text()).map_err(Error::invalid_schema);
        let references = schema.all_references().into_iter().map(|to| Ok((to.name().to_owned(), parse(to.schema())?)));
        Ok(Self { root: parse(schema)?, references: references.collect::<crate::Result<_>>()? })
    }

    pub(super) fn root(&self) -> &Value {
        &self.root
    }

    /// Checks that it is a schema, and that each `$ref` leads somewhere.
    pub(super) fn check(&self) -> Verdict {
        if !self.root.is_object() && !self.root.is_boolean() {
            return Err("a JSON Schema is an object or a boolean".into());
        }
        let broken =
            subschemas(&self.root).find(|json| json["$ref"].is_string() && self.place().at(json).follow().is_none());
        broken.map_or(Ok(()), |json| Err(format!("the $ref {} is not in it or in its references", json["$ref"])))
    }

    fn place(&self) -> Place<'_> {
        Place { json: &self.root, document: &self.root, all: self }
    }
}

/// `json` and everything inside it that is not a literal value.
fn subschemas(json: &Value) -> impl Iterator<Item = &Value> {
    let mut waiting = vec![json];
    std::iter::from_fn(move || {
        let json = waiting.pop()?;
        let is_literal = |key: &str| matches!(key, "const" | "enum" | "default" | "examples");
        waiting
            .extend(json.as_object().into_iter().flatten().filter(|(key, _)| !is_literal(key)).map(|(_, part)| part));
        waiting.extend(json.as_array().into_iter().flatten());
        Some(json)
    })
}

/// A subschema, and where its references lead.
#[derive(Clone, Copy)]
struct Place<'a> {
    json: &'a Value,
    document: &'a Value,
    all: &'a Documents,
}

#[derive(Clone, Copy, PartialEq)]
enum Combination {
    All,
    Any,
    One,
}

/// A subschema as the registry sees it. One with several kinds of keyword is all of several parts.
#[derive(Clone)]
enum Node<'a> {
    Anything,
    Nothing,
    /// The name of a type, and the keywords for it.
    Typed(&'a str, Place<'a>),
    Enum(&'a [Value]),
    Const(&'a Value),
    Not(Place<'a>),
    /// The registry does not look inside `if`, `then` and `else`.
    Conditional,
    Combined(Combination, Vec<Node<'a>>),
    /// A subschema that is looked at only when it is compared, since it may lead back here.
    Later(Place<'a>),
}

/// Tells nodes apart, by the addresses of their JSON.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    Keyword(&'static str, *const Value),
    Typed(*const str, *const Value),
    Combined(Vec<Identity>),
}

impl Node<'_> {
    fn opened(&self) -> Self {
        if let Self::Later(place) = self { place.node() } else { self.clone() }
    }

    fn identity(&self) -> Identity {
        match self {
            Self::Anything => Identity::Keyword("true", std::ptr::null()),
            Self::Nothing => Identity::Keyword("false", std::ptr::null()),
            Self::Conditional => Identity::Keyword("if", std::ptr::null()),
            Self::Enum(values) => Identity::Keyword("enum", values.as_ptr()),
            Self::Const(json) => Identity::Keyword("const", *json),
            Self::Not(place) => Identity::Keyword("not", place.json),
            Self::Later(place) => Identity::Keyword("$ref", place.json),
            Self::Typed(name, place) => Identity::Typed(*name, place.json),
            Self::Combined(_, members) => Identity::Combined(members.iter().map(Self::identity).collect()),
        }
    }
}

impl<'a> Place<'a> {
    fn at(self, json: &'a Value) -> Self {
        Self { json, ..self }
    }

    fn get(self, keyword: &str) -> Option<Self> {
        self.json.get(keyword).map(|json| self.at(json))
    }

    fn list(self, keyword: &str) -> &'a [Value] {
        self.json[keyword].as_array().map_or(&[], Vec::as_slice)
    }

    /// Where its `$ref` leads.
    fn follow(self) -> Option<Self> {
        let target = self.json["$ref"].as_str()?;
        let (uri, fragment) = target.split_once('#').unwrap_or((target, ""));
        let has_id = |json: &&Value, id: &str| {
            let own = ["$id", "id"].into_iter().filter_map(|key| json[key].as_str());
            own.map(|own| own.trim_end_matches('#')).any(|own| own == id || own.ends_with(&format!("/{id}")))
        };
        if uri.starts_with("http") && uri.contains("://json-schema.org/") {
            return Some(self.at(&Value::Bool(true)));
        }
        let document = match uri {
            "" => self.document,
            _ => json_reference::find(&self.all.references, uri).or_else(|| {
                let documents = [&self.all.root].into_iter().chain(self.all.references.values());
                documents.flat_map(subschemas).find(|json| has_id(json, uri))
            })?,
        };
        let json = match fragment.is_empty() || fragment.starts_with('/') {
            true => document.pointer(&percent_decode_str(fragment).decode_utf8_lossy())?,
            false => subschemas(document)
                .find(|json| json["$anchor"] == fragment || has_id(json, &format!("#{fragment}")))?,
        };
        Some(Self { json, document, all: self.all })
    }

    fn node(self) -> Node<'a> {
        if *self.json == false {
            return Node::Nothing;
        }
        if let Some(target) = self.follow() {
            return Node::Later(target);
        }
        let mut parts = Vec::new();
        parts.extend(self.json["enum"].as_array().map(|values| Node::Enum(values)));
        parts.extend(self.json.get("const").map(Node::Const));
        parts.extend(self.get("not").map(Node::Not));
        parts.extend(self.get("if").map(|_| Node::Conditional));
        for (keyword, combination) in
            [("allOf", Combination::All), ("anyOf", Combination::Any), ("oneOf", Combination::One)]
        {
            let members: Vec<_> = self.list(keyword).iter().map(|json| Node::Later(self.at(json))).collect();
            parts.extend((!members.is_empty()).then_some(Node::Combined(combination, members)));
        }
        match &self.json["type"] {
            Value::String(name) => parts.push(Node::Typed(name, self)),
            Value::Array(names) => {
                let members = names.iter().filter_map(Value::as_str).map(|name| Node::Typed(name, self));
                parts.push(Node::Combined(Combination::Any, members.collect()));
            }
            _ => parts.extend(self.implied_types().map(|name| Node::Typed(name, self))),
        }
        if parts.len() > 1 { Node::Combined(Combination::All, parts) } else { parts.pop().unwrap_or(Node::Anything) }
    }

    fn implied_types(self) -> impl Iterator<Item = &'static str> {
        const KEYWORDS: [(&str, &str); 4] = [
            ("array", "items prefixItems additionalItems minItems maxItems uniqueItems"),
            (
                "object",
                "properties required minProperties maxProperties dependencies patternProperties additionalProperties",
            ),
            ("number", "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"),
            ("string", "minLength maxLength pattern format"),
        ];
        let is_used = move |keywords: &str| keywords.split(' ').any(|keyword| self.json.get(keyword).is_some());
        KEYWORDS.into_iter().filter(move |(_, keywords)| is_used(keywords)).map(|(name, _)| name)
    }

    fn property(self, name: &str) -> Option<Self> {
        self.get("properties")?.get(name)
    }

    fn is_required(self, name: &str) -> bool {
        self.list("required").iter().any(|required| required == name)
    }

    /// What an object accepts under a name that is not one of its properties.
    fn other_property(self, name: &str) -> Self {
        let mut patterns = self.json["patternProperties"].as_object().into_iter().flatten();
        let matching = patterns.find(|(pattern, _)| regex::Regex::new(pattern).is_ok_and(|it| it.is_match(name)));
        matching.map_or_else(|| self.or_anything("additionalProperties"), |(_, json)| self.at(json))
    }

    fn or_anything(self, keyword: &str) -> Self {
        self.get(keyword).unwrap_or(self.at(&Value::Bool(true)))
    }

    /// The schemas of an array's first items, and that of the rest.
    fn items(self) -> (&'a [Value], Self) {
        match self.json["items"].is_array() {
            true => (self.list("items"), self.or_anything("additionalItems")),
            false => (self.list("prefixItems"), self.or_anything("items")),
        }
    }
}

pub(super) fn check_reading(writer: &Documents, reader: &Documents) -> Verdict {
    Comparison::default().places(writer.place(), reader.place())
}

#[derive(Default)]
struct Comparison {
    /// A pair that is still being compared fits, which lets recursive ones fit.
    verdicts: HashMap<(Identity, Identity), Verdict>,
    depth: usize,
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(problem()) }
}

/// Checks that the reader's upper and lower bounds are no tighter than the writer's.
fn bounds(from: Place<'_>, to: Place<'_>, keywords: &[&str]) -> Verdict {
    keywords.iter().try_for_each(|keyword| {
        let Some(limit) = to.json[keyword].as_f64() else { return Ok(()) };
        let is_upper = keyword.to_ascii_lowercase().contains("max");
        let fits = from.json[keyword].as_f64().is_some_and(|old| if is_upper { old <= limit } else { old >= limit });
        require(fits, || format!("the reader's {keyword} is tighter than the writer's"))
    })
}

fn same_if_set(from: Place<'_>, to: Place<'_>, keyword: &str) -> Verdict {
    let wanted = &to.json[keyword];
    let fits = wanted.is_null() || *wanted == false || *wanted == from.json[keyword];
    require(fits, || format!("the reader's {keyword} is not the writer's"))
}

impl Comparison {
    fn places(&mut self, from: Place<'_>, to: Place<'_>) -> Verdict {
        self.nodes(&Node::Later(from), &Node::Later(to))
    }

    /// Compares each pair once, since references can lead to it by very many paths.
    fn remembering(&mut self, key: (Identity, Identity), from: &Node<'_>, to: &Node<'_>) -> Verdict {
        if let Some(verdict) = self.verdicts.get(&key) {
            return verdict.clone();
        }
        self.verdicts.insert(key.clone(), Ok(()));
        let verdict = self.deeper(from, to);
        self.verdicts.insert(key, verdict.clone());
        verdict
    }

    fn deeper(&mut self, from: &Node<'_>, to: &Node<'_>) -> Verdict {
        require(self.depth < MAX_DEPTH, || format!("the schemas are nested more than {MAX_DEPTH} deep"))?;
        self.depth += 1;
        let verdict = self.nodes(from, to);
        self.depth -= 1;
        verdict
    }

    fn nodes(&mut self, from: &Node<'_>, to: &Node<'_>) -> Verdict {
        match (from, to) {
            (Node::Nothing, _) | (_, Node::Anything) | (Node::Conditional, Node::Conditional) => Ok(()),
            (Node::Later(_), _) | (_, Node::Later(_)) => {
                self.remembering((from.identity(), to.identity()), &from.opened(), &to.opened())
            }
            (Node::Combined(old, written), Node::Combined(new, read)) => self.combinations(*old, written, *new, read),
            (_, Node::Combined(new, read)) if *new != Combination::All || read.len() == 1 => {
                self.any(read.iter().map(|member| (from, member)))
            }
            (Node::Combined(old, written), _) if *old == Combination::All || written.len() == 1 => {
                self.any(written.iter().map(|member| (member, to)))
            }
            (Node::Enum(written), Node::Enum(read)) => {
                let read: BTreeSet<_> = read.iter().map(Value::to_string).collect();
                let missing = written.iter().find(|value| !read.contains(&value.to_string()));
                missing.map_or(Ok(()), |value| Err(format!("the reader's enum lacks {value}")))
            }
            (Node::Const(written), Node::Const(read)) => require(written == read, || "the constants differ".into()),
            (Node::Not(from), Node::Not(to)) => {
                self.places(*to, *from).map_err(|_| "the reader's not excludes more than the writer's".into())
            }
            (Node::Typed(old, from), Node::Typed(new, to)) => self.typed(old, *from, new, *to),
            (_, Node::Nothing) => Err("the writer allows it, and the reader does not".into()),
            (Node::Anything, _) => Err("the writer allows anything there, and the reader does not".into()),
            _ => Err("the reader's type is not the writer's".into()),
        }
    }

    fn any<'n, 'a: 'n, 'b: 'n>(&mut self, pairs: impl Iterator<Item = (&'n Node<'a>, &'n Node<'b>)>) -> Verdict {
        let mut verdict = Err("the reader allows no type".into());
        for (from, to) in pairs {
            verdict = verdict.or_else(|_| self.nodes(from, to));
        }
        verdict
    }

    fn combinations(&mut self, old: Combination, written: &[Node<'_>], new: Combination, read: &[Node<'_>]) -> Verdict {
        let may_change = match new {
            Combination::Any => true,
            Combination::One => written.len() == 1,
            Combination::All => written.len() == 1 && read.len() == 1,
        };
        require(old == new || may_change, || "the reader combines its subschemas in a stricter way".into())?;
        match new {
            Combination::All => require(read.len() <= written.len(), || "the reader has more constraints".into())?,
            _ => require(read.len() >= written.len(), || "the reader has fewer alternatives".into())?,
        }
        let mut fits = Vec::new();
        for from in written {
            fits.push((0..read.len()).filter(|index| self.nodes(from, &read[*index]).is_ok()).collect());
        }
        let is_matched = largest_matching(&fits, read.len()) == written.len().min(read.len());
        require(is_matched, || "one of the subschemas has no counterpart that accepts it".into())
    }

    fn typed(&mut self, old: &str, from: Place<'_>, new: &str, to: Place<'_>) -> Verdict {
        require(old == new || (old, new) == ("integer", "number"), || {
            format!("the writer's {old} does not fit the reader's {new}")
        })?;
        match new {
            "string" => bounds(from, to, &["maxLength", "minLength"]).and(same_if_set(from, to, "pattern")),
            "integer" | "number" => {
                bounds(from, to, &["maximum", "minimum", "exclusiveMaximum", "exclusiveMinimum"])?;
                let Some(step) = to.json["multipleOf"].as_f64() else { return Ok(()) };
                let times = from.json["multipleOf"].as_f64().map(|old| old / step);
                let divides = times.is_some_and(|times| times >= 0.5 && (times - times.round()).abs() < 1e-9);
                require(divides, || "the reader's multipleOf does not divide the writer's".into())
            }
            "array" => self.arrays(from, to),
            "object" => self.objects(from, to),
            _ => Ok(()),
        }
    }

    fn arrays(&mut self, from: Place<'_>, to: Place<'_>) -> Verdict {
        bounds(from, to, &["maxItems", "minItems"]).and(same_if_set(from, to, "uniqueItems"))?;
        let (written, written_rest) = from.items();
        let (read, read_rest) = to.items();
        for index in 0..=written.len().max(read.len()) {
            let old = written.get(index).map_or(written_rest, |json| from.at(json));
            let new = read.get(index).map_or(read_rest, |json| to.at(json));
            self.places(old, new).map_err(|problem| format!("items: {problem}"))?;
        }
        Ok(())
    }

    fn objects(&mut self, from: Place<'_>, to: Place<'_>) -> Verdict {
        bounds(from, to, &["maxProperties", "minProperties"])?;
        let names =
            [from.json, to.json].into_iter().filter_map(|json| json["properties"].as_object()).flat_map(|it| it.keys());
        for name in names.collect::<BTreeSet<_>>() {
            self.property(from, to, name).map_err(|problem| format!("{name}: {problem}"))?;
        }
        for keyword in ["dependencies", "dependentRequired", "dependentSchemas"] {
            for (name, wanted) in to.json[keyword].as_object().into_iter().flatten() {
                let fits = match (from.json[keyword].get(name), wanted) {
                    (Some(Value::Array(old)), Value::Array(new)) => new.iter().all(|name| old.contains(name)),
                    (None | Some(Value::Array(_)), _) | (_, Value::Array(_)) => false,
                    (Some(old), _) => self.places(from.at(old), to.at(wanted)).is_ok(),
                };
                require(fits, || format!("the reader demands more of an object that has {name}"))?;
            }
        }
        let others = self.places(from.or_anything("additionalProperties"), to.or_anything("additionalProperties"));
        others.map_err(|problem| format!("additionalProperties: {problem}"))
    }

    fn property(&mut self, from: Place<'_>, to: Place<'_>, name: &str) -> Verdict {
        let old = from.property(name).unwrap_or_else(|| from.other_property(name));
        let new = to.property(name).unwrap_or_else(|| to.other_property(name));
        if from.property(name).is_none() && *old.json == true && !matches!(new.node(), Node::Anything) {
            return Err("the reader adds it to an object that the writer leaves open; set additionalProperties".into());
        }
        let is_newly_required = to.is_required(name) && !from.is_required(name);
        require(!is_newly_required || new.get("default").is_some(), || {
            "the reader requires it, with no default".into()
        })?;
        self.places(old, new)
    }
}

/// How many rows can each have a column of their own, given the columns that fit each row.
fn largest_matching(fits: &[Vec<usize>], columns: usize) -> usize {
    fn place(row: usize, fits: &[Vec<usize>], owners: &mut [Option<usize>], tried: &mut [bool]) -> bool {
        let free = fits[row].iter().find(|column| owners[**column].is_none());
        let column = free.or_else(|| {
            fits[row].iter().find(|column| {
                !std::mem::replace(&mut tried[**column], true)
                    && owners[**column].is_some_and(|owner| place(owner, fits, owners, tried))
            })
        });
        column.map(|column| owners[*column] = Some(row)).is_some()
    }
    let mut owners = vec![None; columns];
    (0..fits.len()).filter(|row| place(*row, fits, &mut owners, &mut vec![false; columns])).count()
}
