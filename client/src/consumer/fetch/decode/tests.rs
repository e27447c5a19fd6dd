use ottla_protocol::batch::{Attributes, BatchBuilder, BatchHeader, NewRecord, assign_offset};

use super::*;

/// A batch that covers `first..=last` and holds records at `offsets`.
fn batch(first: i64, last: i64, offsets: impl IntoIterator<Item = i64>, producer_id: Option<i64>) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    offsets
        .into_iter()
        .for_each(|offset| builder.push_at((offset - first) as i32, &NewRecord::new(1, None, Some(b"v"), ())));
    let header = BatchHeader {
        base_offset: first,
        last_offset_delta: (last - first) as i32,
        producer_id: producer_id.unwrap_or(-1),
        attributes: Attributes::default().with(Attributes::TRANSACTIONAL, producer_id.is_some()),
        ..builder.header()
    };
    builder.finish(header)
}

fn data(offset: i64, producer_id: i64) -> Vec<u8> {
    batch(offset, offset, [offset], Some(producer_id))
}

fn marker(offset: i64, producer_id: i64, commit: bool) -> Vec<u8> {
    let mut bytes = Marker { commit, coordinator_epoch: 0 }.to_batch(producer_id, 0, 1);
    assign_offset(&mut bytes, offset, 0);
    bytes
}

fn fetched(from: i64, batches: &[Vec<u8>], aborted: &[(i64, i64)]) -> Undecoded {
    let aborted = aborted.iter().map(|&(producer_id, first_offset)| AbortedTransaction { producer_id, first_offset });
    let data = PartitionData {
        records: Some(batches.concat().into()),
        aborted_transactions: Some(aborted.collect()),
        ..Default::default()
    };
    Undecoded::new(TopicPartition::new("t", 0), PositionToken::NONE, from, data, false)
}

fn offsets(decoded: &Decoded) -> Vec<i64> {
    let runs = decoded.batches.iter().flat_map(|batch| &batch.records);
    runs.flat_map(|records| records.run().iter()).map(|record| record.offset()).collect()
}

/// The offsets given, and where the next fetch starts.
fn read(from: i64, batches: &[Vec<u8>], aborted: &[(i64, i64)]) -> (Vec<i64>, i64) {
    let mut fetched = fetched(from, batches, aborted);
    let decoded = fetched.decode(usize::MAX, true, &mut Decompressor::new(1000));
    assert!(decoded.error.is_none() && fetched.is_finished());
    (offsets(&decoded), fetched.offset)
}

#[test]
fn the_position_passes_what_compaction_removed() {
    assert_eq!(read(7, &[batch(0, 9, 0..=6, None)], &[]), (vec![], 10));
    assert_eq!(read(0, &[batch(0, 9, [], None)], &[]), (vec![], 10));
    assert_eq!(read(10, &[batch(1_000_000, 1_000_000, [1_000_000], None)], &[]), (vec![1_000_000], 1_000_001));
}

#[test]
fn the_position_never_goes_back() {
    assert_eq!(read(20, &[batch(0, 9, 0..=9, None)], &[]), (vec![], 20));
}

#[test]
fn a_fetch_of_only_markers_or_aborted_data_still_advances() {
    assert_eq!(read(4, &[marker(4, 1, true)], &[]), (vec![], 5));
    assert_eq!(read(0, &[data(0, 1), marker(1, 1, false)], &[(1, 0)]), (vec![], 2));
}

#[test]
fn only_aborted_data_is_hidden_whatever_the_order_of_the_list_and_wherever_the_fetch_starts() {
    let log = [
        data(0, 1),
        marker(1, 1, true),
        marker(2, 1, false), // an empty transaction
        data(3, 1),
        data(4, 2),
        batch(5, 5, [5], None),
        marker(6, 2, true),
        marker(7, 1, false),
        data(8, 1),
        data(9, 2),
        marker(10, 1, true),
        marker(11, 2, false),
    ];
    for start in 0..log.len() as i64 {
        // A broker lists the aborted transactions that have not ended before the fetch offset.
        let aborted: Vec<_> = [(2, 9, 11), (1, 3, 7)]
            .into_iter()
            .filter(|(.., end)| *end >= start)
            .map(|(id, first, _)| (id, first))
            .collect();
        let visible = [0, 4, 5, 8].into_iter().filter(|offset| *offset >= start).collect();
        assert_eq!(read(start, &log[start as usize..], &aborted), (visible, 12), "from {start}");
    }
}

#[test]
fn a_corrupt_batch_is_an_error_after_the_good_ones() {
    let mut bad = batch(2, 3, 2..=3, None);
    *bad.last_mut().unwrap() ^= 1;
    let mut fetched = fetched(0, &[batch(0, 1, 0..=1, None), bad, batch(4, 4, [4], None)], &[]);
    let decoded = fetched.decode(usize::MAX, true, &mut Decompressor::new(1000));
    assert_eq!((offsets(&decoded), fetched.offset), (vec![0, 1], 2));
    let message = decoded.error.unwrap().to_string();
    assert!(message.contains("at offset 2, which ends before offset 4") && message.contains("CRC"), "{message}");
}

#[test]
fn decoding_stops_when_the_room_is_used_and_goes_on_where_it_stopped() {
    let mut fetched = fetched(0, &[data(0, 1), data(1, 2), data(2, 2), data(3, 1)], &[(2, 1)]);
    let mut decompressor = Decompressor::new(1000);
    assert_eq!(offsets(&fetched.decode(1, true, &mut decompressor)), [0]);
    assert_eq!(offsets(&fetched.decode(1, true, &mut decompressor)), [3]);
}

/// A plain message in format v0 or v1, with a null key and value.
fn legacy(offset: i64, magic: u8) -> Vec<u8> {
    let timestamp = if magic == 0 { &[][..] } else { &[0; 8] };
    let body = [&[magic, 0], timestamp, &[0xff; 8]].concat();
    let length = 4 + body.len() as i32;
    [&offset.to_be_bytes()[..], &length.to_be_bytes(), &crc32fast::hash(&body).to_be_bytes(), &body].concat()
}

#[test]
fn the_old_formats_mix_with_v2_from_any_offset_and_up_to_a_tail_that_is_cut_anywhere() {
    let log = [legacy(0, 0), legacy(2, 0), legacy(3, 1), batch(4, 5, 4..=5, None), legacy(6, 1)];
    let last = legacy(7, 1);
    for start in 0..7 {
        for cut in 0..last.len() {
            let response = [log.concat(), last[..cut].to_vec()];
            let visible = [0, 2, 3, 4, 5, 6].into_iter().filter(|offset| *offset >= start).collect();
            assert_eq!(read(start, &response, &[]), (visible, 7), "from {start}, cut at {cut}");
        }
    }
}

#[test]
fn a_corrupt_message_of_an_old_format_is_an_error_after_the_good_ones() {
    let mut bad = legacy(2, 1);
    bad[20] ^= 1;
    let mut fetched = fetched(0, &[legacy(0, 1), legacy(1, 1), bad, legacy(3, 1)], &[]);
    let decoded = fetched.decode(usize::MAX, true, &mut Decompressor::new(1000));
    assert_eq!((offsets(&decoded), fetched.offset), (vec![0, 1], 2));
    assert_eq!(decoded.error.unwrap().kind(), ErrorKind::CorruptBatch);
}
