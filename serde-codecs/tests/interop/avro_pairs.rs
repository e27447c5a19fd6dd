//! Seeded pairs of a writer's and a reader's schema, against Apache Avro's Java library.

use std::{collections::HashMap, fmt};

use ottla_codecs::{Avro, Schema, registry::MemoryRegistry};
use ottla_codecs_tests::{decode, encode, framed};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::{avro_generator::Generator, hex, java, output_of};

const PAIRS: u64 = 3000;

/// Java wants an enum or a fixed in a union to keep its namespace, checks an array's length against the size of the
/// reader's items, and finds a writer's default invalid once an alias has renamed one of its fields.
const JAVAS_FAULTS: [&str; 3] = ["expecting union", "Collection claims", "Invalid default for field"];

/// Any value, as text that keeps its types apart.
#[derive(Debug, PartialEq)]
struct Datum(String);

struct Describe;

macro_rules! describe {
    ($($method:ident($kind:ty)),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<String, E> {
            Ok(format!("{} {value:?}", stringify!($kind)))
        }
    )*};
}

impl<'de> Visitor<'de> for Describe {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("anything")
    }

    describe!(
        visit_bool(bool),
        visit_i32(i32),
        visit_i64(i64),
        visit_f32(f32),
        visit_f64(f64),
        visit_str(&str),
        visit_bytes(&[u8])
    );

    fn visit_unit<E>(self) -> Result<String, E> {
        Ok("null".into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<String, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Datum(text)| text));
        Ok(format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(", ")))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<String, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry::<String, Datum>().transpose());
        let entries = entries.map(|entry| entry.map(|(key, Datum(text))| format!("{key}: {text}")));
        Ok(format!("{{{}}}", entries.collect::<Result<Vec<_>, _>>()?.join(", ")))
    }
}

impl<'de> Deserialize<'de> for Datum {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Describe).map(Self)
    }
}

struct Pair {
    writer: Schema,
    reader: Schema,
    value: Vec<u8>,
}

impl Pair {
    fn new(seed: u64) -> Self {
        let mut generator = Generator::new(seed);
        let writer = generator.record(3);
        let reader = generator.evolve(&writer);
        let mut value = Vec::new();
        generator.value(&writer, &mut HashMap::new(), &mut value);
        let [writer, reader] = [writer, reader].map(|json| Schema::avro(json.to_string()));
        Self { writer, reader, value }
    }
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

#[derive(Debug, Default)]
struct Tally {
    compatible: u64,
    both_read: u64,
    both_refused: u64,
    /// Java's reader takes a renamed record even among several in a union, or if it has no field of the reader's.
    only_java_read: u64,
    /// Java's reader fails in some cases that its own check calls compatible.
    only_we_read: u64,
}

#[tokio::test]
async fn javas_library_resolves_and_judges_as_we_do() {
    let pairs: Vec<_> = (0..PAIRS).map(Pair::new).collect();
    let lines =
        pairs.iter().map(|pair| format!("{}\t{}\t{}\n", pair.writer.text(), pair.reader.text(), hex(&pair.value)));
    let answers = output_of(&mut java("avro/AvroPairs").await, &lines.collect::<String>()).await;
    assert_eq!(answers.lines().count(), pairs.len());

    let mut tally = Tally::default();
    let mut problems = Vec::new();
    for (seed, (pair, answer)) in pairs.iter().zip(answers.lines()).enumerate() {
        let [is_compatible, rewritten, resolved] = answer.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{answer}")
        };
        let mut differ = |what: String| {
            problems.push(format!(
                "seed {seed}: {what}\n{}\n{}\n{}",
                pair.writer.text(),
                pair.reader.text(),
                hex(&pair.value)
            ));
        };
        let registry = MemoryRegistry::new().client();
        let dynamic = registry.dynamic_with(pair.writer.clone()).unwrap();
        registry.register("orders-value", &pair.writer).await.unwrap();
        let json = decode(&dynamic, &framed(1, &pair.value)).await.unwrap();
        if encode(&dynamic, &json).await.unwrap() != framed(1, &unhex(rewritten)) {
            differ(format!("{json} is not written as {rewritten}"));
        }

        let registered = registry.register("orders-value", &pair.reader).await;
        tally.compatible += u64::from(registered.is_ok());
        if registered.is_ok().to_string() != is_compatible {
            differ(format!("Java's verdict is {is_compatible}, and ours {registered:?}"));
        }

        let plain = Avro::<Datum>::new(pair.reader.clone()).unwrap();
        let ours = decode(&plain.clone().written_with(&pair.writer).unwrap(), &pair.value).await;
        match (resolved.strip_prefix('!'), ours) {
            (None, Ok(ours)) => {
                tally.both_read += 1;
                let theirs = decode(&plain, &unhex(resolved)).await.unwrap();
                if ours != theirs {
                    differ(format!("Java reads {}, and we {}", theirs.0, ours.0));
                }
            }
            (Some(_), Err(_)) => tally.both_refused += 1,
            (None, Err(error)) if is_compatible == "false" && error.to_string().contains("the writer's shop-eu.") => {
                tally.only_java_read += 1
            }
            (None, Err(error)) => differ(format!("only we fail: {error}")),
            (Some(failure), Ok(_)) if JAVAS_FAULTS.iter().any(|fault| failure.contains(fault)) => {
                tally.only_we_read += 1
            }
            (Some(failure), Ok(_)) => differ(format!("only Java fails: {failure}")),
        }
    }
    println!("{tally:?}");
    assert!(problems.is_empty(), "{} differences:\n{}", problems.len(), problems.join("\n\n"));
    assert!(tally.only_java_read + tally.only_we_read < PAIRS / 20);
    assert!(tally.both_read > PAIRS / 2 && tally.both_refused > PAIRS / 20 && tally.compatible < tally.both_read);
}
