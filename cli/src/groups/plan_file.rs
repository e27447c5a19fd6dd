//! The CSV that `--export` writes and `--from-file` reads: `topic,partition,offset`, after `group,` if there are several.

use std::{collections::BTreeMap, io::Write, path::Path};

use ottla::TopicPartition;

use crate::failure::Result;

/// Offsets by group and partition.
pub(super) type Plan = BTreeMap<(String, TopicPartition), i64>;

pub(super) fn write(plan: &Plan, with_group: bool, out: &mut impl Write) -> Result {
    let mut rows = csv::Writer::from_writer(Vec::new());
    for ((group, at), offset) in plan {
        let row = [group, at.topic(), &at.partition().to_string(), &offset.to_string()];
        rows.write_record(&row[usize::from(!with_group)..])?;
    }
    out.write_all(&rows.into_inner()?)?;
    Ok(writeln!(out)?)
}

/// A row without a group is for `only_group`.
pub(super) fn read(path: &Path, only_group: Option<&str>) -> Result<Plan> {
    let plan = ottla_settings::properties::read_text(path).and_then(|text| parse(&text, only_group));
    Ok(plan.map_err(|cause| format!("cannot read the offsets in {}: {cause}", path.display()))?)
}

fn parse(text: &str, only_group: Option<&str>) -> std::result::Result<Plan, String> {
    // Spreadsheets save with these too, depending on the country.
    let first_line = text.trim_start().lines().next().unwrap_or_default();
    let delimiter = [b',', b';', b'\t'].into_iter().find(|&byte| first_line.contains(char::from(byte))).unwrap_or(b',');
    let mut format = csv::ReaderBuilder::new();
    format.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(delimiter);
    // The reader would not count a lone CR as a line, nor see a quotation mark after an indent.
    let text = Vec::from_iter(text.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim)).join("\n");
    let mut plan = Plan::new();
    for row in format.from_reader(text.as_bytes()).records() {
        let row = row.map_err(|cause| cause.to_string())?;
        // A row's position is that of the blank lines before it.
        let start = row.position().cloned().unwrap_or_else(csv::Position::new);
        let blank_lines = text.as_bytes()[start.byte() as usize..].iter().take_while(|byte| **byte == b'\n').count();
        let number = start.line() + blank_lines as u64;
        let mut cells: Vec<_> = row.iter().collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let (group, topic, partition, offset) = match (&cells[..], only_group) {
            ([], _) => continue,
            ([.., partition, _], _) if plan.is_empty() && partition.eq_ignore_ascii_case("partition") => continue,
            (&[topic, partition, offset], Some(group)) | (&[group, topic, partition, offset], _) => {
                (group, topic, partition, offset)
            }
            (_, Some(_)) => return Err(format!("line {number} is not topic,partition,offset")),
            (_, None) => return Err(format!("line {number} is not group,topic,partition,offset")),
        };
        if group.contains(char::REPLACEMENT_CHARACTER) {
            tracing::warn!("line {number} of the offsets matches no group, since its name is not in UTF-8");
        }
        let (Ok(partition @ 0..), Ok(offset @ 0..)) = (partition.parse(), offset.parse()) else {
            return Err(format!(
                "line {number}: partition {partition:?} and offset {offset:?} must be whole numbers from 0"
            ));
        };
        if plan
            .insert((group.to_owned(), TopicPartition::new(topic, partition)), offset)
            .is_some_and(|other| other != offset)
        {
            return Err(format!("line {number} gives {topic}-{partition} a second offset"));
        }
    }
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_reads_the_same_however_it_was_saved() {
        let expected = Plan::from([(("g".into(), ("t", 0).into()), 5), (("g".into(), ("t", 1).into()), 7)]);
        let mut exported = Vec::new();
        write(&expected, true, &mut exported).unwrap();
        let exported = String::from_utf8(exported).unwrap();
        for text in
            [&exported, "t,0,5\r\nt,1,7", "TOPIC;PARTITION;OFFSET\n\"t\"; 0;5;\n;;\nt;1;7 \n", "t\t0\t5\rt\t1\t7\r"]
        {
            assert_eq!(parse(text, Some("g")).as_ref(), Ok(&expected), "{text:?}");
        }
    }

    #[test]
    fn an_exported_group_comes_back_whatever_is_in_its_name() {
        let expected = Plan::from([(("a,\"b\"\nc".into(), ("t", 0).into()), 5)]);
        let mut exported = Vec::new();
        write(&expected, true, &mut exported).unwrap();
        assert_eq!(parse(str::from_utf8(&exported).unwrap(), None), Ok(expected));
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for text in ["t,0,5\n\nt,1", "t,0,5\r\n\r\nt,1,1.5", "t,0,5\n\nt,0,6", "t,0,5\n\nt,1,-1"] {
            assert!(parse(text, Some("g")).unwrap_err().starts_with("line 3"), "{text:?}");
        }
    }
}
