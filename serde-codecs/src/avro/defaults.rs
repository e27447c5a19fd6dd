//! A field's default, from the schema's JSON to the binary encoding.

use serde_json::Value;

use super::{
    binary::{descend, put_bytes, put_long},
    types::{Shape, TypeId, Types},
};

/// Defaults may rest on further defaults, so a short schema could describe a huge value.
const MAX_VALUES: usize = 1 << 16;

/// `None` if `json` is not a value of the type.
pub(super) fn encode(types: &Types, id: TypeId, json: &Value) -> Option<Vec<u8>> {
    let mut writer = Writer { types, out: Vec::new(), allowance: MAX_VALUES };
    writer.put(id, json, 0).map(|()| writer.out)
}

struct Writer<'a> {
    types: &'a Types,
    out: Vec<u8>,
    allowance: usize,
}

/// In JSON, each byte is the character with that number.
fn bytes_of(json: &Value) -> Option<Vec<u8>> {
    json.as_str()?.chars().map(|character| character.try_into().ok()).collect()
}

/// JSON has no NaN or infinity, so Java writes those as strings.
fn float_of(json: &Value) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok())
}

impl Writer<'_> {
    fn put(&mut self, id: TypeId, json: &Value, depth: usize) -> Option<()> {
        let depth = descend(depth).ok()?;
        let out = &mut self.out;
        self.allowance = self.allowance.checked_sub(1)?;
        match &self.types.0[id].shape {
            Shape::Null => json.as_null()?,
            Shape::Boolean => out.push(json.as_bool()?.into()),
            Shape::Int => put_long(i32::try_from(json.as_i64()?).ok()?.into(), out),
            Shape::Long => put_long(json.as_i64()?, out),
            Shape::Float => out.extend((float_of(json)? as f32).to_le_bytes()),
            Shape::Double => out.extend(float_of(json)?.to_le_bytes()),
            Shape::Bytes => put_bytes(&bytes_of(json)?, out),
            Shape::String => put_bytes(json.as_str()?.as_bytes(), out),
            Shape::Fixed(size) => out.extend(bytes_of(json).filter(|bytes| bytes.len() == *size)?),
            Shape::Enum { symbols, .. } => put_long(symbols.iter().position(|symbol| json == symbol)? as i64, out),
            Shape::Array(item) => {
                let items = json.as_array()?;
                put_long(items.len() as i64, out);
                items.iter().try_for_each(|json| self.put(*item, json, depth))?;
                self.out.extend((!items.is_empty()).then_some(0));
            }
            Shape::Map(value) => {
                let entries = json.as_object()?;
                put_long(entries.len() as i64, out);
                for (key, json) in entries {
                    put_bytes(key.as_bytes(), &mut self.out);
                    self.put(*value, json, depth)?;
                }
                self.out.extend((!entries.is_empty()).then_some(0));
            }
            Shape::Union(branches) => {
                let start = out.len();
                branches.iter().enumerate().find_map(|(index, branch)| {
                    self.out.truncate(start);
                    put_long(index as i64, &mut self.out);
                    self.put(*branch, json, depth)
                })?;
            }
            Shape::Record(fields) => {
                let given = json.as_object()?;
                for field in fields {
                    self.put(field.type_id, given.get(&field.name).or(field.default.as_ref())?, depth)?;
                }
            }
        }
        Some(())
    }
}
