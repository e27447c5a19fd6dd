//! Avro's schema resolution, as a rewrite of the writer's bytes into the reader's.
//!
//! The two schemas are compared once, into steps. A mismatch becomes a step that fails, since the data may never take
//! that branch.

use std::{
    borrow::Cow,
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use super::{
    binary::{Input, descend, put_bytes, put_long},
    from_json,
    types::{Logical, ROOT, Shape, Type, TypeId, Types, unqualified},
};
use crate::{Error, Result};

type StepId = usize;

#[derive(Debug)]
enum Step {
    /// The bytes of this type of the writer's suit the reader as they are.
    Copy(TypeId),
    IntegerToFloat,
    IntegerToDouble,
    FloatToDouble,
    /// For each of the writer's symbols, the reader's index or the problem.
    Enum(Vec<Result<i64, String>>),
    Array(StepId),
    Map(StepId),
    /// For each of the writer's branches.
    FromUnion(Vec<StepId>),
    IntoUnion(i64, StepId),
    /// The moves follow the writer's order. If the reader's differs, `order` lists them in that.
    Record {
        moves: Vec<Move>,
        order: Option<Vec<usize>>,
    },
    Fail(String),
}

#[derive(Debug)]
enum Move {
    Keep(StepId),
    Discard(TypeId),
    Default(Vec<u8>),
}

/// How data of one schema becomes data of another.
#[derive(Debug)]
#[cfg_attr(not(feature = "registry"), allow(unreachable_pub, reason = "only the sealed traits of `registry` name it"))]
pub struct Resolution {
    writer: Arc<Types>,
    steps: Vec<Step>,
    /// The bytes are the same under both schemas.
    is_identity: bool,
    /// The writer's fields that the reader has no place for.
    #[cfg(feature = "registry")]
    discarded: Vec<String>,
    /// The first record that is read as one of another name.
    #[cfg(feature = "registry")]
    renaming: Option<String>,
}

impl Resolution {
    /// The fields of the writer that the reader lacks.
    #[cfg(feature = "registry")]
    pub(crate) fn discarded(&self) -> &[String] {
        &self.discarded
    }

    pub(crate) fn new(writer: Arc<Types>, reader: &Types) -> Self {
        let mut planner = Planner {
            writer: &writer,
            reader,
            queue: Vec::new(),
            known: HashMap::new(),
            discarded: Vec::new(),
            renaming: None,
        };
        planner.step_for(ROOT, ROOT);
        let mut steps = Vec::new();
        while let Some(&(from, to, naming)) = planner.queue.get(steps.len()) {
            steps.push(planner.plan(from, to, naming).unwrap_or_else(Step::Fail));
        }
        Self {
            is_identity: keeps_bytes(&steps, ROOT, &mut vec![false; steps.len()]),
            #[cfg(feature = "registry")]
            discarded: planner.discarded,
            #[cfg(feature = "registry")]
            renaming: planner.renaming,
            writer,
            steps,
        }
    }

    /// Why some data of the writer's could not be read, if any could not. As for the registry, a record's name counts.
    #[cfg(feature = "registry")]
    pub(crate) fn problem(&self) -> Option<&str> {
        let failure = self.steps.iter().find_map(|step| match step {
            Step::Fail(problem) => Some(problem.as_str()),
            Step::Enum(symbols) => symbols.iter().find_map(|symbol| symbol.as_ref().err()).map(String::as_str),
            _ => None,
        });
        failure.or(self.renaming.as_deref())
    }

    #[cfg(feature = "registry")]
    pub(crate) fn is_identity(&self) -> bool {
        self.is_identity
    }

    #[cfg(feature = "registry")]
    pub(crate) fn writer(&self) -> &Types {
        &self.writer
    }

    /// Gives one value of the writer's as the reader would have written it. Any bytes that follow it are kept.
    #[inline]
    pub(crate) fn apply<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if self.is_identity {
            return Ok(bytes.into());
        }
        let mut input = Input::new(bytes);
        let mut out = Vec::with_capacity(bytes.len() + 32);
        self.run(ROOT, &mut input, &mut out, 0)?;
        out.extend_from_slice(input.rest);
        Ok(out.into())
    }

    fn run(&self, step: StepId, input: &mut Input<'_>, out: &mut Vec<u8>, depth: usize) -> Result<()> {
        match &self.steps[step] {
            Step::Copy(id) => {
                let before = input.rest;
                input.skip(&self.writer, *id, depth)?;
                out.extend_from_slice(&before[..before.len() - input.rest.len()]);
            }
            Step::IntegerToFloat => out.extend((input.long()? as f32).to_le_bytes()),
            Step::IntegerToDouble => out.extend((input.long()? as f64).to_le_bytes()),
            Step::FloatToDouble => out.extend(f64::from(f32::from_le_bytes(input.array()?)).to_le_bytes()),
            Step::Enum(symbols) => put_long(input.choose(symbols)?.clone().map_err(Error::decode)?, out),
            kind @ (Step::Array(item) | Step::Map(item)) => {
                let depth = descend(depth)?;
                input.items(|input, count| {
                    if let Some(count) = count {
                        put_long(count as i64, out);
                    }
                    if matches!(kind, Step::Map(_)) {
                        put_bytes(input.bytes()?, out);
                    }
                    self.run(*item, input, out, depth)
                })?;
                out.push(0);
            }
            Step::FromUnion(branches) => self.run(*input.choose(branches)?, input, out, depth)?,
            Step::IntoUnion(index, branch) => {
                put_long(*index, out);
                self.run(*branch, input, out, depth)?;
            }
            Step::Record { moves, order } => self.run_record(moves, order.as_deref(), input, out, descend(depth)?)?,
            Step::Fail(problem) => return Err(Error::decode(problem.as_str())),
        }
        Ok(())
    }

    fn run_record(
        &self,
        moves: &[Move],
        order: Option<&[usize]>,
        input: &mut Input<'_>,
        out: &mut Vec<u8>,
        depth: usize,
    ) -> Result<()> {
        let before = input.rest.len();
        let start = out.len();
        let mut spans = Vec::new();
        for next in moves {
            let from = out.len();
            match next {
                Move::Keep(step) => self.run(*step, input, out, depth)?,
                Move::Discard(id) => input.skip(&self.writer, *id, depth)?,
                Move::Default(bytes) => out.extend_from_slice(bytes),
            }
            spans.extend(order.map(|_| from..out.len()));
        }
        if let Some(order) = order {
            let end = out.len();
            for index in order {
                out.extend_from_within(spans[*index].clone());
            }
            out.drain(start..end);
        }
        input.count_if_empty(before)
    }
}

fn keeps_bytes(steps: &[Step], root: StepId, seen: &mut [bool]) -> bool {
    let mut waiting = vec![root];
    while let Some(step) = waiting.pop() {
        if std::mem::replace(&mut seen[step], true) {
            continue;
        }
        match &steps[step] {
            Step::Copy(_) => {}
            Step::Enum(symbols) if symbols.iter().zip(0..).all(|(to, from)| *to == Ok(from)) => {}
            Step::Array(item) | Step::Map(item) => waiting.push(*item),
            Step::FromUnion(branches) => {
                for (branch, from) in branches.iter().zip(0..) {
                    match steps[*branch] {
                        Step::IntoUnion(to, inner) if to == from => waiting.push(inner),
                        _ => return false,
                    }
                }
            }
            Step::Record { moves, order: None } => {
                for next in moves {
                    let Move::Keep(field) = next else { return false };
                    waiting.push(*field);
                }
            }
            _ => return false,
        }
    }
    true
}

/// Whether a writer's record may be read as a record of another name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Naming {
    /// As in Java, the fields are matched whatever the records are called.
    Free,
    /// It is one of several records in a union. Only its name tells it from the others.
    Strict,
}

/// It works from a queue, so no schema can make it recurse.
struct Planner<'a> {
    writer: &'a Types,
    reader: &'a Types,
    /// The writer's and the reader's type of each step.
    queue: Vec<(TypeId, TypeId, Naming)>,
    known: HashMap<(TypeId, TypeId, Naming), StepId>,
    discarded: Vec<String>,
    renaming: Option<String>,
}

/// Milliseconds read as microseconds, or a decimal at another scale, would be wrong without any sign of it.
fn check_meaning(from: &Logical, to: &Logical) -> Result<(), String> {
    let meaning = |logical: &Logical| match logical {
        Logical::Decimal { scale, .. } => format!("decimal of scale {scale}"),
        Logical::Uuid => "uuid".to_owned(),
        Logical::Other(name) => name.clone(),
    };
    let from = meaning(from);
    let to = meaning(to);
    if from == to { Ok(()) } else { Err(mismatch(&from, &to)) }
}

fn mismatch(from: &str, to: &str) -> String {
    format!("the writer's {from} does not fit the reader's {to}")
}

/// For each of the reader's fields, the index of the writer's field that it is read from.
fn sources(from: &Type, to: &Type) -> Vec<Option<usize>> {
    let wanted = to.fields();
    let mut sources: Vec<_> = wanted.iter().map(|field| from.position(&field.name)).collect();
    let mut places = vec![None; from.fields().len()];
    for (place, source) in sources.iter().enumerate() {
        if let Some(source) = source {
            places[*source] = Some(place);
        }
    }
    for (place, field) in wanted.iter().enumerate().filter(|(_, field)| from.position(&field.name).is_none()) {
        // As in Java, an alias renames the writer's field. A new field that reuses the old name gets its default.
        let is_free = |source: &usize| places[*source].is_none_or(|other: usize| wanted[other].default.is_some());
        if let Some(source) = field.aliases.iter().filter_map(|alias| from.position(alias)).find(is_free) {
            if let Some(other) = places[source].replace(place) {
                sources[other] = None;
            }
            sources[place] = Some(source);
        }
    }
    sources
}

fn is_same_kind(from: &Type, to: &Type) -> bool {
    let mut names = std::iter::once(&to.name).chain(&to.aliases);
    std::mem::discriminant(&from.shape) == std::mem::discriminant(&to.shape)
        && names.any(|name| unqualified(name) == unqualified(&from.name))
}

fn is_record(avro_type: &Type) -> bool {
    matches!(avro_type.shape, Shape::Record(_))
}

fn naming_among(types: &Types, branches: &[TypeId]) -> Naming {
    if branches.iter().filter(|id| is_record(&types[**id])).count() > 1 { Naming::Strict } else { Naming::Free }
}

/// Whether a record could be another under a new name. With no field in common, all of its value would be made up.
fn may_be_renamed(from: &Type, to: &Type) -> bool {
    is_record(from) && is_record(to) && (to.fields().is_empty() || sources(from, to).iter().any(Option::is_some))
}

fn promotion(id: TypeId, from: &Shape, to: &Shape) -> Option<Step> {
    Some(match (from, to) {
        (Shape::Int, Shape::Long) | (Shape::String, Shape::Bytes) | (Shape::Bytes, Shape::String) => Step::Copy(id),
        (Shape::Int | Shape::Long, Shape::Float) => Step::IntegerToFloat,
        (Shape::Int | Shape::Long, Shape::Double) => Step::IntegerToDouble,
        (Shape::Float, Shape::Double) => Step::FloatToDouble,
        _ => return None,
    })
}

impl Planner<'_> {
    fn step_for(&mut self, from: TypeId, to: TypeId) -> StepId {
        self.step_with(from, to, Naming::Free)
    }

    fn step_with(&mut self, from: TypeId, to: TypeId, naming: Naming) -> StepId {
        *self.known.entry((from, to, naming)).or_insert_with(|| {
            self.queue.push((from, to, naming));
            self.queue.len() - 1
        })
    }

    fn plan(&mut self, from_id: TypeId, to_id: TypeId, naming: Naming) -> Result<Step, String> {
        let Self { writer, reader, .. } = *self;
        let from = &writer[from_id];
        let to = &reader[to_id];
        if let (Some(from), Some(to)) = (&from.logical, &to.logical) {
            check_meaning(from, to)?;
        }
        Ok(match (&from.shape, &to.shape) {
            (Shape::Union(branches), _) => {
                let naming = naming_among(writer, branches);
                Step::FromUnion(branches.iter().map(|branch| self.step_with(*branch, to_id, naming)).collect())
            }
            (_, Shape::Union(branches)) => {
                let find = |fits: &dyn Fn(&Type) -> bool| branches.iter().position(|id| fits(&self.reader[*id]));
                let is_free = naming == Naming::Free && naming_among(reader, branches) == Naming::Free;
                let index = find(&|to| is_same_kind(from, to) && from.name == to.name)
                    .or_else(|| find(&|to| is_same_kind(from, to) && to.aliases.contains(&from.name)))
                    .or_else(|| find(&|to| is_same_kind(from, to)))
                    .or_else(|| find(&|to| promotion(from_id, &from.shape, &to.shape).is_some()))
                    .or_else(|| find(&|to| is_free && may_be_renamed(from, to)))
                    .ok_or_else(|| mismatch(&from.name, "union"))?;
                Step::IntoUnion(index as i64, self.step_for(from_id, branches[index]))
            }
            _ if !is_same_kind(from, to) && naming == Naming::Free && may_be_renamed(from, to) => {
                self.renaming.get_or_insert_with(|| mismatch(&from.name, &to.name));
                self.plan_record(from, to)?
            }
            _ if !is_same_kind(from, to) => {
                promotion(from_id, &from.shape, &to.shape).ok_or_else(|| mismatch(&from.name, &to.name))?
            }
            (Shape::Fixed(size), Shape::Fixed(wanted)) if size != wanted => {
                return Err(mismatch(&format!("{} of {size} bytes", from.name), &format!("of {wanted}")));
            }
            (Shape::Enum { symbols, .. }, Shape::Enum { default, .. }) => {
                let find = |symbol: &String| to.position(symbol).map(|index| index as i64);
                let resolve = |symbol| {
                    let index = find(symbol).or_else(|| find(default.as_ref()?));
                    index.ok_or_else(|| format!("the reader's {} has no symbol {symbol} and no default", to.name))
                };
                Step::Enum(symbols.iter().map(resolve).collect())
            }
            (Shape::Array(item), Shape::Array(wanted)) => Step::Array(self.step_for(*item, *wanted)),
            (Shape::Map(value), Shape::Map(wanted)) => Step::Map(self.step_for(*value, *wanted)),
            (Shape::Record(_), Shape::Record(_)) => self.plan_record(from, to)?,
            _ => Step::Copy(from_id),
        })
    }

    fn plan_record(&mut self, from: &Type, to: &Type) -> Result<Step, String> {
        let name = &to.name;
        let wanted = to.fields();
        let mut places = vec![None; from.fields().len()];
        let mut defaults = VecDeque::new();
        for (place, source) in sources(from, to).into_iter().enumerate() {
            if let Some(source) = source {
                places[source] = Some(place);
                continue;
            }
            let field = &wanted[place];
            let mut bytes = Vec::new();
            from_json::put_default(self.reader, field, &mut bytes).map_err(|problem| {
                format!("the writer has no field {name}.{}, and in the reader {problem}", field.name)
            })?;
            defaults.push_back((Some(place), Move::Default(bytes)));
        }
        // Each move, with the place of its field in the reader's record.
        let mut moves = Vec::new();
        for (field, place) in from.fields().iter().zip(places) {
            while defaults.front().is_some_and(|(earlier, _)| *earlier < place) {
                moves.extend(defaults.pop_front());
            }
            self.discarded.extend(place.is_none().then(|| format!("{name}.{}", field.name)));
            moves.push(match place {
                Some(at) => (place, Move::Keep(self.step_for(field.type_id, wanted[at].type_id))),
                None => (place, Move::Discard(field.type_id)),
            });
        }
        moves.extend(defaults);
        let mut order: Vec<_> = (0..moves.len()).filter(|index| moves[*index].0.is_some()).collect();
        order.sort_by_key(|index| moves[*index].0);
        let order = (!order.is_sorted()).then_some(order);
        Ok(Step::Record { moves: moves.into_iter().map(|(_, next)| next).collect(), order })
    }
}
