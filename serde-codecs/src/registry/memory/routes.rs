//! The registry's HTTP API, as calls on a [`Store`].

use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Compatibility, checks,
    store::{ApiResult, Store, StoredSchema, SubjectVersion, refuse},
};
use crate::registry::api::{self, Definition, ErrorBody, Reply, Request};

pub(super) fn answer(store: &mut Store, request: &Request) -> Reply {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let parts = path.split('/').filter(|part| !part.is_empty());
    let parts: Vec<_> = parts.map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
    let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
    let reply = |body: String| Reply { status: StatusCode::OK, body: body.into(), retry_after: None };
    Call { store, query, body: &request.body }.route(request.method.as_str(), &parts).map_or_else(refusal, reply)
}

/// The status is the first three digits of the code.
pub(super) fn refusal(refusal: ErrorBody) -> Reply {
    let status = if refusal.error_code > 999 { refusal.error_code / 100 } else { refusal.error_code };
    let status = StatusCode::from_u16(status as u16).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    Reply { status, body: json!(refusal).to_string().into(), retry_after: None }
}

struct Call<'a> {
    store: &'a mut Store,
    query: &'a str,
    body: &'a [u8],
}

fn version(text: &str) -> ApiResult<i32> {
    let number = if text == "latest" { Some(-1) } else { text.parse().ok().filter(|it| *it > 0 || *it == -1) };
    number.ok_or_else(|| refuse(42202, format!("{text} is neither a version's number nor \"latest\"")))
}

fn id(text: &str) -> ApiResult<u32> {
    text.parse().map_err(|_| refuse(api::SCHEMA_NOT_FOUND, format!("there is no schema {text}")))
}

impl Call<'_> {
    fn route(&mut self, method: &str, path: &[&str]) -> ApiResult<String> {
        let deleted = self.has("deleted=true");
        let permanent = self.has("permanent=true");
        let json = match (method, path) {
            ("GET", []) => json!({}),
            ("GET", ["schemas", "types"]) => json!(["AVRO", "JSON", "PROTOBUF"]),
            ("GET", ["schemas", "ids", number]) => json!(self.definition(id(number)?)?),
            ("GET", ["schemas", "ids", number, "schema"]) => return Ok(self.definition(id(number)?)?.schema),
            ("GET", ["schemas", "ids", number, "versions"]) => {
                self.uses(id(number)?)?.iter().map(|(subject, it)| json!({"subject": subject, "version": it})).collect()
            }
            ("GET", ["schemas", "ids", number, "subjects"]) => {
                self.uses(id(number)?)?.iter().map(|(subject, _)| *subject).collect()
            }
            ("GET", ["subjects"]) => {
                self.store.subjects.keys().filter(|it| self.store.entries(it, deleted).is_ok()).cloned().collect()
            }
            ("GET", ["subjects", subject, "versions"]) => {
                self.store.entries(subject, deleted)?.iter().map(|entry| entry.version).collect()
            }
            ("GET", ["subjects", subject, "versions", number, rest @ ..]) => {
                let entry = self.store.entry(subject, version(number)?, deleted)?;
                match rest {
                    [] => self.describe(subject, entry)?,
                    ["schema"] => return Ok(self.definition(entry.id)?.schema),
                    ["referencedby"] => json!(self.store.referrers(subject, entry.version, false)),
                    _ => return Err(refuse(404, "a version has no such part")),
                }
            }
            ("POST", ["subjects", subject]) => {
                self.describe(subject, self.store.lookup(subject, &self.posted()?, deleted)?)?
            }
            ("POST", ["subjects", subject, "versions"]) => {
                let entry = self.store.register(subject, self.posted()?)?;
                self.describe(subject, entry)?
            }
            ("DELETE", ["subjects", subject]) => json!(self.store.delete(subject, None, permanent)?),
            ("DELETE", ["subjects", subject, "versions", number]) => {
                json!(self.store.delete(subject, Some(version(number)?), permanent)?.first())
            }
            ("POST", ["compatibility", "subjects", subject, "versions"]) => self.compare(subject, None)?,
            ("POST", ["compatibility", "subjects", subject, "versions", number]) => {
                self.compare(subject, Some(self.store.entry(subject, version(number)?, false)?))?
            }
            (_, ["config"]) => self.configure(method, None)?,
            (_, ["config", subject]) => self.configure(method, Some(subject))?,
            _ => return Err(refuse(404, format!("this registry does not serve {method} /{}", path.join("/")))),
        };
        Ok(json.to_string())
    }

    fn has(&self, parameter: &str) -> bool {
        self.query.split('&').any(|given| given.eq_ignore_ascii_case(parameter))
    }

    fn body<T: DeserializeOwned>(&self, error_code: u32) -> ApiResult<T> {
        serde_json::from_slice(self.body).map_err(|error| refuse(error_code, format!("the body is wrong: {error}")))
    }

    fn posted(&self) -> ApiResult<StoredSchema> {
        self.store.parse(self.body(42201)?)
    }

    fn definition(&self, id: u32) -> ApiResult<Definition> {
        let stored = self.store.schema(id)?;
        let mut definition = stored.definition.clone();
        if self.has("format=serialized") {
            definition.schema = checks::serialized(&stored.schema);
        }
        Ok(definition)
    }

    fn describe(&self, subject: &str, entry: SubjectVersion) -> ApiResult<Value> {
        let mut json = json!(self.definition(entry.id)?);
        json["subject"] = subject.into();
        json["version"] = entry.version.into();
        json["id"] = entry.id.into();
        Ok(json)
    }

    fn uses(&self, id: u32) -> ApiResult<Vec<(&str, i32)>> {
        self.store.schema(id)?;
        let all = self.store.subjects.iter().flat_map(|(name, entries)| entries.iter().map(move |it| (name, it)));
        let found = all.filter(|(_, entry)| entry.id == id && (!entry.is_deleted || self.has("deleted=true")));
        Ok(found.map(|(subject, entry)| (subject.as_str(), entry.version)).collect())
    }

    fn compare(&self, subject: &str, only: Option<SubjectVersion>) -> ApiResult<Value> {
        let new = self.posted()?;
        if !checks::can_compare(new.schema.schema_type()) {
            return Err(refuse(42205, "this registry compares only Avro schemas, and only with the avro feature"));
        }
        let conflict = self.store.conflict(subject, &new, only);
        Ok(json!({"is_compatible": conflict.is_none(), "messages": conflict.as_slice()}))
    }

    fn configure(&mut self, method: &str, subject: Option<&str>) -> ApiResult<Value> {
        #[derive(Deserialize)]
        struct Change {
            compatibility: Compatibility,
        }
        let level = match (method, subject) {
            ("PUT", _) => {
                let Change { compatibility } = self.body(42203)?;
                self.store.set_compatibility(subject, compatibility);
                return Ok(json!({"compatibility": compatibility}));
            }
            ("GET", Some(subject)) if self.has("defaultToGlobal=true") => Some(self.store.compatibility_of(subject)),
            ("GET", _) => self.store.configured_compatibility(subject),
            ("DELETE", _) => self.store.reset_compatibility(subject),
            _ => return Err(refuse(405, format!("the configuration does not take {method}"))),
        };
        let level = level.ok_or_else(|| refuse(40408, "the subject has no compatibility of its own"))?;
        Ok(json!({"compatibilityLevel": level}))
    }
}
