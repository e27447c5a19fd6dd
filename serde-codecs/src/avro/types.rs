//! An Avro schema and its references, joined into one text that defines each name once, and into a graph of types.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::{Error, Result, Schema, SchemaType};

/// How deep types may be defined inside one another, references included.
const MAX_NESTING: usize = 64;

/// An index into [`Types`].
pub(super) type TypeId = usize;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum { symbols: Vec<String>, default: Option<String> },
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Field>),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) aliases: Vec<String>,
    pub(super) default: Option<Value>,
    pub(super) type_id: TypeId,
}

#[derive(Debug)]
pub(super) struct Type {
    pub(super) shape: Shape,
    /// The full name, or for a type that has none a word such as `long`.
    pub(super) name: String,
    pub(super) aliases: Vec<String>,
    /// Such as `timestamp-millis` or `decimal(9, 2)`.
    pub(super) logical: Option<String>,
}

/// Every type of a schema. The first is its root.
#[derive(Debug)]
pub(crate) struct Types(pub(super) Vec<Type>);

pub(super) const ROOT: TypeId = 0;

impl Types {
    /// Whether the whole schema is `bytes`.
    #[cfg(feature = "registry")]
    pub(crate) fn is_plain_bytes(&self) -> bool {
        self.0[ROOT].shape == Shape::Bytes
    }

    /// The full name of the schema's own type, if it is one that has a name.
    #[cfg(feature = "registry")]
    pub(crate) fn root_name(&self) -> Option<&str> {
        let root = &self.0[ROOT];
        matches!(root.shape, Shape::Record(_) | Shape::Enum { .. } | Shape::Fixed(_)).then_some(&root.name)
    }

    pub(crate) fn parse(schema: &Schema) -> Result<Self> {
        Self::parse_and_join(schema).map(|(types, _)| types)
    }

    /// Also returns the schema as one JSON value, with the types of its references written into it.
    pub(crate) fn parse_and_join(schema: &Schema) -> Result<(Self, Value)> {
        let parse = |schema: &Schema| {
            schema.expect(SchemaType::Avro)?;
            serde_json::from_str(schema.text()).map_err(|error| Error::invalid_schema(error).context("it is not JSON"))
        };
        let root: Value = parse(schema)?;
        let references = schema.all_references().into_iter();
        let referred = references.map(|to| parse(to.schema()).map_err(|error| error.context(to.name())));
        let referred = referred.collect::<Result<Vec<Value>>>()?;
        let mut joiner = Joiner::default();
        for json in &referred {
            joiner.offer(json, "");
        }
        let (_, joined) = joiner.join(&root, "", 0).map_err(Error::invalid_schema)?;
        Ok((Self(joiner.types), joined))
    }
}

#[derive(Default)]
struct Joiner<'a> {
    /// The named types of the references, each with the namespace around it.
    offered: HashMap<String, (&'a Value, String)>,
    defined: HashMap<String, TypeId>,
    /// How many definitions from references are open. Inside one, a name may be met that is defined already.
    borrowing: usize,
    types: Vec<Type>,
}

fn qualify(name: &str, namespace: &str) -> String {
    match name.strip_prefix('.') {
        Some(bare) => bare.to_owned(),
        None if name.contains('.') || namespace.is_empty() => name.to_owned(),
        None => format!("{namespace}.{name}"),
    }
}

fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace)
}

/// The full name that `json` defines, if it defines one.
fn defined_name(json: &Value, namespace: &str) -> Option<String> {
    let is_named = matches!(json["type"].as_str()?, "record" | "error" | "enum" | "fixed");
    Some(qualify(json["name"].as_str().filter(|_| is_named)?, json["namespace"].as_str().unwrap_or(namespace)))
}

fn strings(json: &Value) -> Vec<String> {
    json.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

fn primitive(name: &str) -> Option<Shape> {
    Some(match name {
        "null" => Shape::Null,
        "boolean" => Shape::Boolean,
        "int" => Shape::Int,
        "long" => Shape::Long,
        "float" => Shape::Float,
        "double" => Shape::Double,
        "bytes" => Shape::Bytes,
        "string" => Shape::String,
        _ => return None,
    })
}

fn logical_type(json: &Value) -> Option<String> {
    Some(match json["logicalType"].as_str()? {
        "decimal" => format!("decimal({}, {})", json["precision"], json["scale"].as_u64().unwrap_or(0)),
        other => other.to_owned(),
    })
}

impl<'a> Joiner<'a> {
    fn offer(&mut self, json: &'a Value, namespace: &str) {
        let name = defined_name(json, namespace);
        let inner = name.as_deref().map_or(namespace, namespace_of);
        if let Some(name) = &name {
            self.offered.insert(name.clone(), (json, namespace.to_owned()));
        }
        let fields = json["fields"].as_array().into_iter().flatten().map(|field| &field["type"]);
        let children = ["type", "items", "values"].into_iter().filter_map(|key| json.get(key));
        for child in json.as_array().into_iter().flatten().chain(fields).chain(children) {
            self.offer(child, inner);
        }
    }

    /// Adds a type whose shape may come later, since its parts can refer to it.
    fn add(&mut self, name: &str, shape: Shape) -> TypeId {
        self.types.push(Type { shape, name: name.to_owned(), aliases: Vec::new(), logical: None });
        self.types.len() - 1
    }

    fn join(&mut self, json: &Value, namespace: &str, depth: usize) -> Result<(TypeId, Value), String> {
        if depth > MAX_NESTING {
            return Err(format!("its types are nested more than {MAX_NESTING} deep"));
        }
        match json {
            Value::String(name) => self.join_name(name, namespace, depth),
            Value::Array(branches) => {
                let id = self.add("union", Shape::Null);
                let branches = branches.iter().map(|branch| self.join(branch, namespace, depth + 1));
                let (ids, joined): (Vec<_>, Vec<_>) = branches.collect::<Result<_, _>>()?;
                self.types[id].shape = Shape::Union(ids);
                Ok((id, joined.into()))
            }
            Value::Object(object) => self.join_object(json, object.clone(), namespace, depth),
            other => Err(format!("{other} is not a type")),
        }
    }

    fn join_name(&mut self, name: &str, namespace: &str, depth: usize) -> Result<(TypeId, Value), String> {
        if let Some(shape) = primitive(name) {
            return Ok((self.add(name, shape), name.into()));
        }
        // Java also finds a type with no namespace from inside one.
        for full_name in [qualify(name, namespace), name.to_owned()] {
            if let Some(id) = self.defined.get(&full_name) {
                return Ok((*id, spelled(&full_name)));
            }
            if let Some((json, around)) = self.offered.get(&full_name).cloned() {
                self.borrowing += 1;
                let joined = self.join(json, &around, depth + 1);
                self.borrowing -= 1;
                return joined;
            }
        }
        Err(format!("the type {} is not defined, in it or in its references", qualify(name, namespace)))
    }

    fn join_object(
        &mut self,
        json: &Value,
        mut joined: Map<String, Value>,
        namespace: &str,
        depth: usize,
    ) -> Result<(TypeId, Value), String> {
        let kind = json["type"].as_str().unwrap_or_default();
        let id = match kind {
            "record" | "error" | "enum" | "fixed" => {
                let name = defined_name(json, namespace).ok_or_else(|| format!("a {kind} has no name"))?;
                if let Some(id) = self.defined.get(&name) {
                    if self.borrowing == 0 && !self.offered.contains_key(&name) {
                        return Err(format!("the type {name} is defined twice"));
                    }
                    return Ok((*id, spelled(&name)));
                }
                joined.remove("namespace");
                joined.insert("name".into(), spelled(&name));
                self.define(json, &mut joined, &name, depth).map_err(|problem| format!("in {name}: {problem}"))?
            }
            "array" | "map" => {
                let id = self.add(kind, Shape::Null);
                let key = if kind == "map" { "values" } else { "items" };
                let (inner, json) = self.join(&json[key], namespace, depth + 1)?;
                joined.insert(key.into(), json);
                self.types[id].shape = if kind == "map" { Shape::Map(inner) } else { Shape::Array(inner) };
                id
            }
            _ => match primitive(kind) {
                Some(shape) => self.add(kind, shape),
                None => return self.join(&json["type"], namespace, depth + 1),
            },
        };
        self.types[id].logical = logical_type(json);
        Ok((id, joined.into()))
    }

    fn define(
        &mut self,
        json: &Value,
        joined: &mut Map<String, Value>,
        name: &str,
        depth: usize,
    ) -> Result<TypeId, String> {
        let id = self.add(name, Shape::Null);
        self.defined.insert(name.to_owned(), id);
        self.types[id].aliases = strings(&json["aliases"]);
        self.types[id].shape = match json["type"].as_str() {
            Some("fixed") => {
                Shape::Fixed(json["size"].as_u64().and_then(|size| size.try_into().ok()).ok_or("it has no size")?)
            }
            Some("enum") => {
                Shape::Enum { symbols: strings(&json["symbols"]), default: json["default"].as_str().map(str::to_owned) }
            }
            _ => {
                joined.insert("type".into(), "record".into());
                let fields = joined.get_mut("fields").and_then(Value::as_array_mut).ok_or("it has no fields")?;
                let fields = fields.iter_mut().map(|field| {
                    let field_name = field["name"].as_str().ok_or("a field has no name")?.to_owned();
                    let (type_id, json) = self.join(&field["type"], namespace_of(name), depth + 1)?;
                    field["type"] = json;
                    let aliases = strings(&field["aliases"]);
                    let default = field.get("default").cloned();
                    Ok(Field { name: field_name, aliases, default, type_id })
                });
                Shape::Record(fields.collect::<Result<_, String>>()?)
            }
        };
        Ok(id)
    }
}

/// A full name that means the same anywhere. `apache-avro` cannot use a type that has no namespace from inside one, so
/// such a type is given one. Namespaces do not show in the bytes.
fn spelled(full_name: &str) -> Value {
    if full_name.contains('.') { full_name.into() } else { format!("_.{full_name}").into() }
}
