//! The schemas and subjects of the registry in memory. Each subject here begins with its context.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    checks,
    settings::{Mode, Settings},
};
use crate::{
    Schema,
    guid::Guid,
    registry::{
        api::{self, Definition, ErrorBody},
        subject::{context_of, qualify},
    },
};

pub(super) type ApiResult<T> = Result<T, ErrorBody>;

pub(super) const NOT_PERMITTED: u32 = 42205;

pub(super) fn refuse(error_code: u32, message: impl Into<String>) -> ErrorBody {
    ErrorBody { error_code, message: message.into() }
}

/// A subject as it is kept: in `context` unless it names its own, and with no prefix if that is the default one.
pub(super) fn full_subject(context: &str, subject: &str) -> String {
    subject.strip_prefix(":.:").map_or_else(|| qualify(context, subject), str::to_owned)
}

/// Schemas are walked and dropped by recursion.
const MAX_REFERENCE_DEPTH: usize = 256;

pub(super) struct StoredSchema {
    pub(super) definition: Definition,
    pub(super) schema: Schema,
    /// The same for two schemas that differ only in layout.
    pub(super) guid: Guid,
    /// The same also for two that differ in what normalizing removes.
    normalized: Guid,
    depth: usize,
}

/// The id and the version that a schema had in the registry that it is imported from. Clients send -1 or 0 for none.
#[derive(Deserialize)]
pub(super) struct Import {
    id: Option<i64>,
    version: Option<i32>,
}

#[derive(Clone)]
pub(super) struct SubjectVersion {
    pub(super) subject: String,
    pub(super) version: i32,
    pub(super) id: u32,
    pub(super) is_deleted: bool,
    pub(super) stored: Arc<StoredSchema>,
}

/// One context's ids.
#[derive(Default)]
struct Ids {
    schemas: BTreeMap<u32, Arc<StoredSchema>>,
    by_guid: HashMap<Guid, u32>,
    /// An id is never used again, so no client's cache can give a wrong schema.
    last: u32,
}

#[derive(Default)]
pub(super) struct Store {
    pub(super) settings: Settings,
    contexts: BTreeMap<String, Ids>,
    /// Each has at least one version, and they ascend.
    subjects: BTreeMap<String, Vec<SubjectVersion>>,
}

impl Store {
    /// The default context comes first.
    pub(super) fn contexts(&self) -> impl Iterator<Item = &str> {
        [""].into_iter().chain(self.contexts.keys().map(String::as_str).filter(|context| !context.is_empty()))
    }

    /// Every version of every subject, deleted or not.
    pub(super) fn all(&self) -> impl Iterator<Item = &SubjectVersion> {
        self.subjects.values().flatten()
    }

    pub(super) fn last_id(&self, context: &str) -> u32 {
        self.contexts.get(context).map_or(0, |ids| ids.last)
    }

    /// Tries `subject`, and if it names no context, then the subject of that name in each other context.
    pub(super) fn in_any_context<T>(&self, subject: &str, find: impl Fn(&str) -> ApiResult<T>) -> ApiResult<T> {
        find(subject).or_else(|refusal| self.contexts().find_map(|it| find(&qualify(it, subject)).ok()).ok_or(refusal))
    }

    /// A version that has this id. `subject` may be only a context, or empty.
    pub(super) fn by_id(&self, subject: &str, id: u32) -> ApiResult<&SubjectVersion> {
        let missing = || refuse(api::SCHEMA_NOT_FOUND, format!("there is no schema {id}"));
        let under = |subject: &str| self.subjects.get(subject).into_iter().flatten().rfind(|it| it.id == id);
        let within = |context: &str| self.all().find(|it| it.id == id && context_of(&it.subject) == context);
        let found = match context_of(subject) {
            context if context == subject => within(context),
            "" => self.contexts().find_map(|context| under(&qualify(context, subject))).or_else(|| within("")),
            _ => under(subject),
        };
        found.ok_or_else(missing)
    }

    pub(super) fn by_guid(&self, guid: &str) -> ApiResult<&StoredSchema> {
        let find = |guid: Guid| self.contexts.values().find_map(|ids| ids.schemas.get(ids.by_guid.get(&guid)?));
        let found = Guid::parse(guid).and_then(find);
        Ok(found.ok_or_else(|| refuse(api::SCHEMA_NOT_FOUND, format!("there is no schema {guid}")))?)
    }

    pub(super) fn entries(&self, subject: &str, with_deleted: bool) -> ApiResult<Vec<&SubjectVersion>> {
        let all = self.subjects.get(subject).into_iter().flatten();
        let entries: Vec<_> = all.filter(|entry| with_deleted || !entry.is_deleted).collect();
        if entries.is_empty() {
            return Err(refuse(api::SUBJECT_NOT_FOUND, format!("there is no subject {subject}")));
        }
        Ok(entries)
    }

    /// A `version` of -1 is the latest.
    pub(super) fn entry(&self, subject: &str, version: i32, with_deleted: bool) -> ApiResult<&SubjectVersion> {
        let found = self.entries(subject, with_deleted)?.into_iter().rfind(|it| version == -1 || it.version == version);
        found.ok_or_else(|| refuse(api::VERSION_NOT_FOUND, format!("{subject} has no version {version}")))
    }

    /// Checks a schema that was sent for `subject`. It inherits the latest version's metadata and rules.
    pub(super) fn parse(&self, subject: &str, mut definition: Definition) -> ApiResult<StoredSchema> {
        let invalid = |problem: String| refuse(42201, format!("the schema is invalid: {problem}"));
        let schema_type = definition.schema_type.into();
        let text = checks::stored_text(&Schema::new(schema_type, definition.schema));
        definition.schema = text.map_err(|error| invalid(error.to_string()))?;
        let mut schema = Schema::new(schema_type, definition.schema.as_str());
        let mut depth = 0;
        for link in &mut definition.references {
            let referred = self.entry(&full_subject(context_of(subject), &link.subject), link.version, false);
            let referred = referred.map_err(|refusal| invalid(refusal.message))?;
            link.version = referred.version;
            depth = depth.max(referred.stored.depth + 1);
            schema = schema.reference_in(&link.name, &link.subject, referred.stored.schema.clone());
        }
        if depth > MAX_REFERENCE_DEPTH {
            return Err(invalid(format!("its references are nested over {MAX_REFERENCE_DEPTH} deep")));
        }
        if let Ok(latest) = self.entry(subject, -1, false) {
            definition.metadata = definition.metadata.or_else(|| latest.stored.definition.metadata.clone());
            definition.rule_set = definition.rule_set.or_else(|| latest.stored.definition.rule_set.clone());
        }
        let forms = checks::forms(&schema).map_err(|error| invalid(error.to_string()))?;
        let rest = json!(Definition { schema: String::new(), ..definition.clone() }).to_string();
        let digest = |form: &[u8]| {
            let hash = Sha256::new().chain_update(&rest).chain_update(form).finalize();
            Guid(std::array::from_fn(|index| hash[index]))
        };
        Ok(StoredSchema {
            guid: digest(&forms.canonical),
            normalized: digest(&forms.normalized),
            definition,
            schema,
            depth,
        })
    }

    pub(super) fn lookup(
        &self,
        subject: &str,
        wanted: &StoredSchema,
        matching: Matching,
    ) -> ApiResult<&SubjectVersion> {
        let normalizes = matching.normalizes || self.settings.normalizes(subject);
        let is_same = |it: &StoredSchema| it.guid == wanted.guid || (normalizes && it.normalized == wanted.normalized);
        let found = self.entries(subject, matching.with_deleted)?.into_iter().rfind(|entry| is_same(&entry.stored));
        found.ok_or_else(|| refuse(api::SCHEMA_NOT_FOUND, format!("no version of {subject} is this schema")))
    }

    /// Why `new` may not follow a subject's versions, or the one given.
    pub(super) fn conflict(&self, subject: &str, new: &StoredSchema, only: Option<&SubjectVersion>) -> Option<String> {
        let rule = self.settings.compatibility(subject);
        let entries = only.map_or_else(|| self.entries(subject, false).unwrap_or_default(), |entry| vec![entry]);
        entries.iter().rev().take(if rule.is_transitive() { usize::MAX } else { 1 }).find_map(|entry| {
            let problem = rule.check(&new.schema, &entry.stored.schema).err()?;
            let version = entry.version;
            // Clients look for the last part, which is how Confluent's registry names the version.
            Some(format!(
                "under {rule:?}, the schema is incompatible with version {version} of {subject}: {problem} \
                 {{oldSchemaVersion: {version}}}"
            ))
        })
    }

    pub(super) fn register(
        &mut self,
        subject: &str,
        new: StoredSchema,
        import: Import,
        normalizes: bool,
    ) -> ApiResult<SubjectVersion> {
        let wanted_id = import.id.and_then(|id| u32::try_from(i32::try_from(id).ok()?).ok());
        let known = self.lookup(subject, &new, Matching { normalizes, with_deleted: false });
        if let Some(entry) = known.ok().filter(|entry| wanted_id.is_none_or(|id| id == entry.id)) {
            return Ok(entry.clone());
        }
        self.check_writable(subject)?;
        let is_import = self.settings.mode(subject) == Mode::Import;
        if is_import != wanted_id.is_some() {
            return Err(refuse(
                NOT_PERMITTED,
                format!("a schema comes with an id if, and only if, {subject} is in import mode"),
            ));
        }
        if !is_import && let Some(conflict) = self.conflict(subject, &new, None) {
            return Err(refuse(409, conflict));
        }
        let next = self.entry(subject, -1, true).map_or(1, |last| last.version.saturating_add(1));
        let version = import.version.filter(|version| *version > 0).unwrap_or(next);
        if (!is_import && version != next) || self.entry(subject, version, true).is_ok() {
            return Err(refuse(42201, format!("the schema cannot be version {version} of {subject}")));
        }
        let ids = self.contexts.entry(context_of(subject).to_owned()).or_default();
        let id = wanted_id.or(ids.by_guid.get(&new.guid).copied()).unwrap_or(ids.last + 1);
        if ids.schemas.get(&id).is_some_and(|other| other.guid != new.guid) {
            return Err(refuse(NOT_PERMITTED, format!("another schema has the id {id}")));
        }
        ids.last = ids.last.max(id);
        ids.by_guid.insert(new.guid, id);
        let stored = ids.schemas.entry(id).or_insert_with(|| new.into()).clone();
        let entry = SubjectVersion { subject: subject.to_owned(), version, id, is_deleted: false, stored };
        let entries = self.subjects.entry(subject.to_owned()).or_default();
        entries.insert(entries.partition_point(|earlier| earlier.version < version), entry.clone());
        Ok(entry)
    }

    pub(super) fn check_writable(&self, scope: &str) -> ApiResult<()> {
        match self.settings.mode(scope) {
            Mode::Readonly | Mode::ReadonlyOverride => {
                Err(refuse(NOT_PERMITTED, format!("{scope:?} is in read-only mode")))
            }
            Mode::Readwrite | Mode::Import => Ok(()),
        }
    }

    /// The ids of the schemas that refer to a version, in order.
    pub(super) fn referrers(&self, target: &SubjectVersion, with_deleted: bool) -> Vec<u32> {
        let refers = |entry: &SubjectVersion| {
            entry.stored.definition.references.iter().any(|link| {
                link.version == target.version
                    && full_subject(context_of(&entry.subject), &link.subject) == target.subject
            })
        };
        let mut ids: Vec<_> =
            self.all().filter(|it| (with_deleted || !it.is_deleted) && refers(it)).map(|it| it.id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Deletes one version, or all. A permanent delete must follow a soft one.
    pub(super) fn delete(&mut self, subject: &str, version: Option<i32>, is_permanent: bool) -> ApiResult<Vec<i32>> {
        let (mut targets, already, not_yet) = match version {
            Some(version) => (vec![self.entry(subject, version, version != -1 || is_permanent)?], 40406, 40407),
            None => (self.entries(subject, true)?, api::SUBJECT_SOFT_DELETED, 40405),
        };
        self.check_writable(subject)?;
        if is_permanent && targets.iter().any(|entry| !entry.is_deleted) {
            return Err(refuse(not_yet, "it must be deleted softly first"));
        }
        targets.retain(|entry| is_permanent || !entry.is_deleted);
        if targets.is_empty() {
            return Err(refuse(already, "it was deleted softly already: add permanent=true"));
        }
        if let Some(used) = targets.iter().find(|entry| !self.referrers(entry, is_permanent).is_empty()) {
            return Err(refuse(42206, format!("another schema refers to version {} of {subject}", used.version)));
        }
        let versions: Vec<_> = targets.iter().map(|entry| entry.version).collect();
        let entries = self.subjects.entry(subject.to_owned()).or_default();
        entries.retain_mut(|entry| {
            let is_target = versions.binary_search(&entry.version).is_ok();
            entry.is_deleted |= is_target;
            !(is_target && is_permanent)
        });
        if entries.is_empty() {
            self.subjects.remove(subject);
            self.settings.remove_config(subject);
            self.settings.set_mode(subject, None);
        }
        self.forget_unused(context_of(subject));
        Ok(versions)
    }

    fn forget_unused(&mut self, context: &str) {
        let used: HashSet<_> = self.all().filter(|it| context_of(&it.subject) == context).map(|it| it.id).collect();
        if let Some(ids) = self.contexts.get_mut(context) {
            ids.schemas.retain(|id, _| used.contains(id));
            ids.by_guid = ids.schemas.iter().map(|(id, stored)| (stored.guid, *id)).collect();
        }
    }
}

/// Which versions a lookup takes for the same schema.
#[derive(Clone, Copy)]
pub(super) struct Matching {
    pub(super) normalizes: bool,
    pub(super) with_deleted: bool,
}
