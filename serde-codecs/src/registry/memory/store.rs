//! The schemas and subjects of the registry in memory.

use std::collections::BTreeMap;

use super::checks::{self, Compatibility};
use crate::{
    Schema,
    registry::api::{self, Definition, ErrorBody},
};

pub(super) type ApiResult<T> = Result<T, ErrorBody>;

pub(super) fn refuse(error_code: u32, message: impl Into<String>) -> ErrorBody {
    ErrorBody { error_code, message: message.into() }
}

/// Schemas are walked and dropped by recursion.
const MAX_REFERENCE_DEPTH: usize = 256;

pub(super) struct StoredSchema {
    pub(super) definition: Definition,
    pub(super) schema: Schema,
    canonical: Vec<u8>,
    depth: usize,
}

impl StoredSchema {
    fn is_same(&self, other: &Self) -> bool {
        let ours = &self.definition;
        let theirs = &other.definition;
        self.canonical == other.canonical
            && (ours.schema_type, &ours.references) == (theirs.schema_type, &theirs.references)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct SubjectVersion {
    pub(super) version: i32,
    pub(super) id: u32,
    pub(super) is_deleted: bool,
}

#[derive(Default)]
pub(super) struct Store {
    schemas: BTreeMap<u32, StoredSchema>,
    /// Each has at least one entry, and they ascend.
    pub(super) subjects: BTreeMap<String, Vec<SubjectVersion>>,
    /// An id is never used again, so no client's cache can give a wrong schema.
    last_id: u32,
    compatibility: Compatibility,
    subject_compatibility: BTreeMap<String, Compatibility>,
}

impl Store {
    pub(super) fn schema(&self, id: u32) -> ApiResult<&StoredSchema> {
        self.schemas.get(&id).ok_or_else(|| refuse(api::SCHEMA_NOT_FOUND, format!("there is no schema {id}")))
    }

    pub(super) fn entries(&self, subject: &str, with_deleted: bool) -> ApiResult<Vec<SubjectVersion>> {
        let all = self.subjects.get(subject).into_iter().flatten();
        let entries: Vec<_> = all.filter(|entry| with_deleted || !entry.is_deleted).copied().collect();
        if entries.is_empty() {
            return Err(refuse(api::SUBJECT_NOT_FOUND, format!("there is no subject {subject}")));
        }
        Ok(entries)
    }

    /// A `version` of -1 is the latest.
    pub(super) fn entry(&self, subject: &str, version: i32, with_deleted: bool) -> ApiResult<SubjectVersion> {
        let found = self.entries(subject, with_deleted)?.into_iter().rfind(|it| version == -1 || it.version == version);
        found.ok_or_else(|| refuse(api::VERSION_NOT_FOUND, format!("{subject} has no version {version}")))
    }

    /// The global level, or the one that `subject` has of its own.
    pub(super) fn configured_compatibility(&self, subject: Option<&str>) -> Option<Compatibility> {
        match subject {
            Some(subject) => self.subject_compatibility.get(subject).copied(),
            None => Some(self.compatibility),
        }
    }

    pub(super) fn set_compatibility(&mut self, subject: Option<&str>, level: Compatibility) {
        match subject {
            Some(subject) => drop(self.subject_compatibility.insert(subject.into(), level)),
            None => self.compatibility = level,
        }
    }

    /// Returns the level that was configured.
    pub(super) fn reset_compatibility(&mut self, subject: Option<&str>) -> Option<Compatibility> {
        match subject {
            Some(subject) => self.subject_compatibility.remove(subject),
            None => Some(std::mem::take(&mut self.compatibility)),
        }
    }

    pub(super) fn compatibility_of(&self, subject: &str) -> Compatibility {
        self.subject_compatibility.get(subject).copied().unwrap_or(self.compatibility)
    }

    pub(super) fn parse(&self, mut definition: Definition) -> ApiResult<StoredSchema> {
        let invalid = |problem: String| refuse(42201, format!("the schema is invalid: {problem}"));
        let mut schema = Schema::new(definition.schema_type.into(), definition.schema.as_str());
        let mut depth = 0;
        for link in &mut definition.references {
            let entry = self.entry(&link.subject, link.version, false).map_err(|refusal| invalid(refusal.message))?;
            let referred = self.schema(entry.id)?;
            link.version = entry.version;
            depth = depth.max(referred.depth + 1);
            schema = schema.reference_in(&link.name, &link.subject, referred.schema.clone());
        }
        if depth > MAX_REFERENCE_DEPTH {
            return Err(invalid(format!("its references are nested over {MAX_REFERENCE_DEPTH} deep")));
        }
        let canonical = checks::canonical(&schema).map_err(|error| invalid(error.to_string()))?;
        Ok(StoredSchema { definition, schema, canonical, depth })
    }

    pub(super) fn lookup(&self, subject: &str, wanted: &StoredSchema, with_deleted: bool) -> ApiResult<SubjectVersion> {
        let mut entries = self.entries(subject, with_deleted)?.into_iter();
        let found = entries.rfind(|entry| self.schemas[&entry.id].is_same(wanted));
        found.ok_or_else(|| refuse(api::SCHEMA_NOT_FOUND, format!("no version of {subject} is this schema")))
    }

    /// Why `new` may not follow a subject's versions, or the one given.
    pub(super) fn conflict(&self, subject: &str, new: &StoredSchema, only: Option<SubjectVersion>) -> Option<String> {
        let rule = self.compatibility_of(subject);
        let entries = only.map_or_else(|| self.entries(subject, false).unwrap_or_default(), |entry| vec![entry]);
        entries.iter().rev().take(if rule.is_transitive() { usize::MAX } else { 1 }).find_map(|entry| {
            let problem = rule.problem(&new.schema, &self.schemas[&entry.id].schema)?;
            Some(format!("under {rule:?}, the schema cannot follow version {} of {subject}: {problem}", entry.version))
        })
    }

    pub(super) fn register(&mut self, subject: &str, new: StoredSchema) -> ApiResult<SubjectVersion> {
        if let Ok(entry) = self.lookup(subject, &new, false) {
            return Ok(entry);
        }
        if let Some(conflict) = self.conflict(subject, &new, None) {
            return Err(refuse(409, conflict));
        }
        let known = self.schemas.iter().find(|(_, stored)| stored.is_same(&new)).map(|(id, _)| *id);
        let id = known.unwrap_or_else(|| {
            self.last_id += 1;
            self.schemas.insert(self.last_id, new);
            self.last_id
        });
        let entries = self.subjects.entry(subject.to_owned()).or_default();
        let entry =
            SubjectVersion { version: entries.last().map_or(1, |last| last.version + 1), id, is_deleted: false };
        entries.push(entry);
        Ok(entry)
    }

    /// The ids of the schemas that refer to a version.
    pub(super) fn referrers(&self, subject: &str, version: i32, with_deleted: bool) -> Vec<u32> {
        let is_used =
            |id: u32| self.subjects.values().flatten().any(|it| it.id == id && (with_deleted || !it.is_deleted));
        let refers = |stored: &StoredSchema| {
            stored.definition.references.iter().any(|link| link.subject == subject && link.version == version)
        };
        self.schemas.iter().filter(|(id, stored)| refers(stored) && is_used(**id)).map(|(id, _)| *id).collect()
    }

    /// Deletes one version, or all. A permanent delete must follow a soft one.
    pub(super) fn delete(&mut self, subject: &str, version: Option<i32>, is_permanent: bool) -> ApiResult<Vec<i32>> {
        let (mut targets, already, not_yet) = match version {
            Some(version) => (vec![self.entry(subject, version, version != -1 || is_permanent)?], 40406, 40407),
            None => (self.entries(subject, true)?, api::SUBJECT_SOFT_DELETED, 40405),
        };
        if is_permanent && targets.iter().any(|entry| !entry.is_deleted) {
            return Err(refuse(not_yet, "it must be deleted softly first"));
        }
        targets.retain(|entry| is_permanent || !entry.is_deleted);
        if targets.is_empty() {
            return Err(refuse(already, "it was deleted softly already: add permanent=true"));
        }
        let versions: Vec<_> = targets.iter().map(|entry| entry.version).collect();
        if let Some(used) = versions.iter().find(|version| !self.referrers(subject, **version, is_permanent).is_empty())
        {
            return Err(refuse(42206, format!("another schema refers to version {used} of {subject}")));
        }
        self.subjects.entry(subject.to_owned()).or_default().retain_mut(|entry| {
            let is_target = versions.contains(&entry.version);
            entry.is_deleted |= is_target;
            !(is_target && is_permanent)
        });
        self.subjects.retain(|_, entries| !entries.is_empty());
        self.schemas.retain(|id, _| self.subjects.values().flatten().any(|entry| entry.id == *id));
        Ok(versions)
    }
}
