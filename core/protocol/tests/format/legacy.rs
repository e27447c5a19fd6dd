//! Message formats v0 and v1. `tests/interop` reads the ones that Kafka writes.

use ottla_protocol::{
    batch::{Batch, BatchError, convert_legacy},
    compression::{Compression, CompressionError, Compressor, Decompressor},
};

const CODECS: [Compression; 3] = [Compression::Gzip, Compression::Snappy, Compression::Lz4];
const LOG_APPEND_TIME: u8 = 0x08;

fn message(
    offset: i64,
    magic: u8,
    attributes: u8,
    timestamp_ms: i64,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
) -> Vec<u8> {
    let mut body = vec![magic, attributes];
    if magic == 1 {
        body.extend(timestamp_ms.to_be_bytes());
    }
    for field in [key, value] {
        body.extend(field.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        body.extend(field.unwrap_or_default());
    }
    let mut crc = flate2::Crc::new();
    crc.update(&body);
    [&offset.to_be_bytes()[..], &(4 + body.len() as i32).to_be_bytes(), &crc.sum().to_be_bytes(), &body].concat()
}

/// Plain messages, each with the timestamp 1000 plus its offset.
fn plain(magic: u8, offsets: &[i64]) -> Vec<u8> {
    offsets.iter().flat_map(|offset| message(*offset, magic, 0, 1000 + offset, Some(b"k"), Some(b"value"))).collect()
}

fn compressed(codec: Compression, inner: &[u8]) -> Vec<u8> {
    Compressor::new(codec, None).unwrap().compress(inner).unwrap().to_vec()
}

fn wrapper(offset: i64, magic: u8, codec: Compression, inner: &[u8]) -> Vec<u8> {
    message(offset, magic, codec as u8, 5000, None, Some(&compressed(codec, inner)))
}

/// Each record's offset and timestamp.
fn read(mut bytes: &[u8], check_crcs: bool) -> Result<Vec<(i64, i64)>, BatchError> {
    let mut decompressor = Decompressor::new(10_000);
    let mut found = Vec::new();
    while !bytes.is_empty() {
        let converted = convert_legacy(bytes, check_crcs, &mut decompressor)?;
        let batch = Batch::parse(&converted.batch).unwrap();
        for record in batch.records(&mut decompressor).unwrap().map(Result::unwrap) {
            let offset = batch.header.base_offset + i64::from(record.offset_delta);
            found.push((offset, batch.header.timestamp(record.timestamp_delta)));
        }
        assert_eq!(found.last().unwrap().0, batch.header.last_offset());
        bytes = &bytes[converted.read_bytes..];
    }
    Ok(found)
}

#[test]
fn null_and_empty_keys_and_values_stay_apart() {
    let [empty, key, value] = [&b""[..], b"k", b"v"].map(Some);
    let contents = [(None, empty), (empty, None), (key, value)];
    for magic in [0, 1] {
        let numbered = (0..).zip(contents);
        let bytes: Vec<u8> =
            numbered.flat_map(|(offset, (key, value))| message(offset, magic, 0, 1, key, value)).collect();
        let mut decompressor = Decompressor::new(0);
        let converted = convert_legacy(&bytes, true, &mut decompressor).unwrap();
        let records = Batch::parse(&converted.batch).unwrap().records(&mut decompressor).unwrap();
        assert_eq!(Vec::from_iter(records.flatten().map(|record| (record.key, record.value))), contents);
    }
}

#[test]
fn plain_messages_keep_their_offsets_and_timestamps_however_far_apart() {
    let far = 1 << 40;
    assert_eq!(read(&plain(0, &[3, 7, far]), true), Ok(vec![(3, -1), (7, -1), (far, -1)]));
    assert_eq!(read(&plain(1, &[3, 7, far]), true), Ok(vec![(3, 1003), (7, 1007), (far, 1000 + far)]));
    let appended = |offset, timestamp_ms| message(offset, 1, LOG_APPEND_TIME, timestamp_ms, None, None);
    let mixed = [appended(0, 9), appended(1, 9), appended(2, 8), plain(1, &[3])].concat();
    assert_eq!(read(&mixed, true), Ok(vec![(0, 9), (1, 9), (2, 8), (3, 1003)]));
}

#[test]
fn inner_offsets_are_absolute_in_v0_and_count_back_from_the_wrapper_in_v1() {
    for codec in CODECS {
        assert_eq!(read(&wrapper(54, 0, codec, &plain(0, &[50, 54])), true), Ok(vec![(50, -1), (54, -1)]));
        // Compaction has taken the first record and some in the middle.
        assert_eq!(read(&wrapper(54, 1, codec, &plain(1, &[1, 4])), true), Ok(vec![(51, 1001), (54, 1004)]));
        assert_eq!(read(&wrapper(0, 1, codec, &plain(1, &[0, 1])), true), Ok(vec![(0, 1000), (1, 1001)]));
    }
}

#[test]
fn a_wrappers_log_append_time_replaces_the_inner_timestamps() {
    let value = compressed(Compression::Gzip, &plain(1, &[0, 1]));
    let bytes = message(11, 1, Compression::Gzip as u8 | LOG_APPEND_TIME, 77, None, Some(&value));
    let converted = convert_legacy(&bytes, true, &mut Decompressor::new(1000)).unwrap();
    assert!(Batch::parse(&converted.batch).unwrap().header.attributes.is_log_append_time());
    assert_eq!(read(&bytes, true), Ok(vec![(10, 77), (11, 77)]));
}

#[test]
fn a_wrong_lz4_header_checksum_is_accepted_only_in_v0() {
    for magic in [0, 1] {
        let mut frame = compressed(Compression::Lz4, &plain(magic, &[0]));
        frame[6] ^= 0xff;
        let bytes = message(0, magic, Compression::Lz4 as u8, 1, None, Some(&frame));
        assert_eq!(read(&bytes, true).is_ok(), magic == 0);
    }
}

#[test]
fn a_wrapper_that_makes_no_sense_is_an_error_and_never_looks_cut_short() {
    let gzip = |offset, inner: &[u8]| wrapper(offset, 1, Compression::Gzip, inner);
    let good = plain(1, &[0, 1]);
    let malformed = [
        gzip(1, &[]),
        gzip(1, &good[..good.len() - 1]),
        gzip(1, &gzip(1, &good)),
        gzip(9, &plain(1, &[1, 0])),
        gzip(2, &plain(1, &[0, 3])),
        gzip(1 << 40, &plain(1, &[0, 1 << 35])),
        gzip(-1, &good),
        message(1, 1, Compression::Gzip as u8, 1, None, None),
    ];
    for (index, bytes) in malformed.iter().enumerate() {
        assert!(matches!(read(bytes, true), Err(BatchError::Record(_))), "case {index}");
    }
    assert_eq!(read(&wrapper(1, 1, Compression::Zstd, &good), true), Err(BatchError::Codec(4)));
    let bomb = gzip(0, &message(0, 1, 0, 1, None, Some(&[0; 20_000])));
    assert_eq!(read(&bomb, true), Err(CompressionError::TooLarge(10_000).into()));

    let mut corrupt = good;
    *corrupt.last_mut().unwrap() ^= 1;
    assert!(matches!(read(&gzip(1, &corrupt), true), Err(BatchError::Crc { .. })));
    assert!(read(&gzip(1, &corrupt), false).is_ok());
}

#[test]
fn any_changed_bit_after_the_offset_is_an_error_and_none_panics_without_checksums() {
    for magic in [0, 1] {
        let wrappers = CODECS.map(|codec| wrapper(1, magic, codec, &plain(magic, &[0, 1])));
        for good in wrappers.into_iter().chain([plain(magic, &[1])]) {
            for bit in 0..good.len() * 8 {
                let mut bytes = good.clone();
                bytes[bit / 8] ^= 1 << (bit % 8);
                assert!(read(&bytes, true).is_err() || bit < 64, "bit {bit}");
                let _ = read(&bytes, false);
            }
            for cut in 1..good.len() {
                assert_eq!(read(&good[..cut], true), Err(BatchError::Truncated));
            }
        }
    }
}
