//! The registry client's calls, which take and give schemas whole, with their references.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use hyper::Method;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    RegistryBuilder,
    api::{self, Definition, Request, SchemaReference},
    cache::{Cache, CachedSchema, Query, parse, subject_path},
    transport::Transport,
};
use crate::{Error, Reference, Result, Schema};

const MAX_REFERENCE_DEPTH: usize = 64;
const MAX_REFERENCES: usize = 1000;

/// A client of a Schema Registry. It is cheap to clone, and clones share one cache.
///
/// Its `avro`, `protobuf` and `json_schema` methods make codecs, each under its format's feature.
#[derive(Clone)]
pub struct Registry {
    pub(super) cache: Arc<Cache>,
}

/// One version of a subject.
#[derive(Debug, Clone)]
pub struct Version {
    id: u32,
    version: i32,
    schema: Schema,
    pub(super) expires: Option<Instant>,
}

impl Version {
    /// The schema's id, which is the same under every subject.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The version's number within its subject, from 1.
    pub fn number(&self) -> i32 {
        self.version
    }

    /// The schema.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    fn of(answer: &CachedSchema, schema: Schema) -> Self {
        Self { id: answer.id, version: answer.version, schema, expires: answer.expires }
    }
}

/// The references that one walk has visited, by subject and version. One that is still being assembled is `None`.
type Visited = HashMap<(String, i32), Option<Schema>>;

impl Registry {
    /// A client with the default settings. See [`RegistryBuilder::url`].
    pub fn new(url: impl Into<String>) -> Result<Self> {
        Self::builder().url(url).build()
    }

    /// Starts a client's settings.
    pub fn builder() -> RegistryBuilder {
        RegistryBuilder::new()
    }

    pub(super) fn start(transport: Transport, capacity: usize, latest_ttl: Duration) -> Self {
        Self { cache: Cache::new(transport, capacity, latest_ttl).into() }
    }

    /// Registers a schema under `subject`, after its references under theirs, and gives its id. It changes nothing if
    /// they are there already.
    pub async fn register(&self, subject: &str, schema: &Schema) -> Result<u32> {
        let definition = self.define(schema, true).await?;
        Ok(self.cache.get(Query::Register(subject.into(), definition)).await?.id)
    }

    /// Finds the version of `subject` that is this schema.
    pub async fn lookup(&self, subject: &str, schema: &Schema) -> Result<Version> {
        let answer = self.cache.get(Query::Lookup(subject.into(), self.define(schema, false).await?)).await?;
        Ok(Version::of(&answer, schema.clone()))
    }

    /// The schema with this id.
    pub async fn schema(&self, id: u32) -> Result<Schema> {
        Ok(self.fetch(Query::Id(id)).await?.schema)
    }

    /// A subject's latest version, as of at most [`latest_ttl`](RegistryBuilder::latest_ttl) ago.
    pub async fn latest(&self, subject: &str) -> Result<Version> {
        self.fetch(Query::Latest(subject.into())).await
    }

    /// One version of a subject, even if it was deleted, unless that was permanent. A `number` of -1 is the latest.
    pub async fn version(&self, subject: &str, number: i32) -> Result<Version> {
        self.fetch(version_query(subject, number)).await
    }

    /// The subjects. This is not cached.
    pub async fn subjects(&self) -> Result<Vec<String>> {
        self.call(Method::GET, "/subjects".into()).await
    }

    /// The numbers of a subject's versions. This is not cached.
    pub async fn versions(&self, subject: &str) -> Result<Vec<i32>> {
        self.call(Method::GET, subject_path(subject) + "/versions").await
    }

    /// Deletes a subject, and gives the numbers of its versions. Its schemas can still be read by id.
    pub async fn delete_subject(&self, subject: &str) -> Result<Vec<i32>> {
        let _clear_on_drop = ClearCacheOnDrop(self);
        self.call(Method::DELETE, subject_path(subject)).await
    }

    /// Deletes a subject for good, whether or not it was deleted before. Records that have its ids may then be
    /// unreadable.
    pub async fn delete_subject_permanently(&self, subject: &str) -> Result<Vec<i32>> {
        match self.delete_subject(subject).await {
            Err(error) if error.registry_code() != Some(api::SUBJECT_SOFT_DELETED) => return Err(error),
            _ => {}
        }
        let _clear_on_drop = ClearCacheOnDrop(self);
        self.call(Method::DELETE, subject_path(subject) + "?permanent=true").await
    }

    /// Forgets every reply, and has this client's codecs ask again before they write. It is for after another client
    /// has deleted something.
    pub fn clear_cache(&self) {
        self.cache.clear();
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: String) -> Result<T> {
        let request = Request { method, path, body: Bytes::new() };
        parse(&request, &self.cache.transport.call(&request).await?)
    }

    /// Finds the version of each reference, registering it first if `registers`.
    async fn define(&self, schema: &Schema, registers: bool) -> Result<Definition> {
        let mut versions = HashMap::new();
        for reference in schema.all_references() {
            let subject = reference.subject().to_owned();
            let definition = definition(reference.schema(), &versions);
            let found = async {
                if registers {
                    self.cache.get(Query::Register(subject.clone(), definition.clone())).await?;
                }
                self.cache.get(Query::Lookup(subject, definition)).await
            };
            let found = found.await.map_err(|error| error.context(format_args!("the reference {}", reference.name())));
            versions.insert(address(reference), found?.version);
        }
        Ok(definition(schema, &versions))
    }

    async fn fetch(&self, query: Query) -> Result<Version> {
        let answer = self.cache.get(query).await?;
        Ok(Version::of(&answer, self.assemble(&answer.definition, &mut Visited::new(), 0).await?))
    }

    fn assemble<'a>(
        &'a self,
        from: &'a Definition,
        visited: &'a mut Visited,
        depth: usize,
    ) -> BoxFuture<'a, Result<Schema>> {
        async move {
            let mut schema = Schema::new(from.schema_type.into(), from.schema.as_str());
            for SchemaReference { name, subject, version } in &from.references {
                let key = (subject.clone(), *version);
                let referred = match visited.get(&key) {
                    Some(Some(referred)) => referred.clone(),
                    Some(None) => {
                        let problem = format!("the references form a cycle through version {version} of {subject}");
                        return Err(Error::invalid_schema(problem));
                    }
                    None if depth >= MAX_REFERENCE_DEPTH || visited.len() >= MAX_REFERENCES => {
                        let limits = format!("{MAX_REFERENCES}, or nested over {MAX_REFERENCE_DEPTH} deep");
                        return Err(Error::invalid_schema(format!("the references are more than {limits}")));
                    }
                    None => {
                        visited.insert(key.clone(), None);
                        let answer = self.cache.get(version_query(subject, *version)).await;
                        let answer = answer.map_err(|error| error.context(format_args!("the reference {name}")))?;
                        let referred = self.assemble(&answer.definition, visited, depth + 1).await?;
                        visited.insert(key, Some(referred.clone()));
                        referred
                    }
                };
                schema = schema.reference_in(name, subject, referred);
            }
            Ok(schema)
        }
        .boxed()
    }
}

fn version_query(subject: &str, number: i32) -> Query {
    if number == -1 { Query::Latest(subject.into()) } else { Query::Version(subject.into(), number) }
}

fn address(reference: &Reference) -> usize {
    std::ptr::from_ref(reference).addr()
}

/// `versions` has each of the schema's references, by its address.
fn definition(schema: &Schema, versions: &HashMap<usize, i32>) -> Definition {
    let link = |to: &Reference| SchemaReference {
        name: to.name().to_owned(),
        subject: to.subject().to_owned(),
        version: versions[&address(to)],
    };
    let references = schema.references().iter().map(link).collect();
    Definition { schema: schema.text().to_owned(), schema_type: schema.schema_type().into(), references }
}

/// Clears the cache when a deletion ends. One that failed or was cancelled may have taken effect too.
struct ClearCacheOnDrop<'a>(&'a Registry);

impl Drop for ClearCacheOnDrop<'_> {
    fn drop(&mut self) {
        self.0.clear_cache();
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registry").field(self.cache.transport.destination()).finish()
    }
}
