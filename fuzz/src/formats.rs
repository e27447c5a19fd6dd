//! Record batches, and the framing of their compression.

use ottla_protocol::{
    batch::{Batch, BatchBuilder, BatchHeader, Batches, HEADER_BYTES, Marker, NewRecord, convert_legacy},
    compression::{Compression, Compressor, Decompressor},
    consumed::Run,
    frame,
    messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData},
};

use crate::{paused, session, wire};

const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
const LIMIT_BYTES: usize = 1 << 20;

/// Reads the input as a consumer would. With its checksum mended it is also offered to a broker, which must store
/// nothing that a consumer cannot read.
pub fn batches(input: &[u8]) {
    legacy_messages(input);
    Batches::new(input).flatten().for_each(|batch| _ = batch.verify_crc());
    let (Ok(mut header), mut bytes) = (BatchHeader::parse(input), input.to_vec()) else { return };
    header.write(&mut bytes);
    let Ok(batch) = Batch::parse(&bytes) else { return };
    let mut decompressor = Decompressor::new(LIMIT_BYTES);
    let Ok(records) = batch.records(&mut decompressor) else { return };
    records.clone().flatten().for_each(|record| _ = Marker::parse(&record));
    if let Ok(mut run) = Run::new(("t", 0).into(), header, records.remainder().to_vec().into(), 1, 0) {
        let count = run.len();
        let (front, _) = run.split_front(count / 2);
        let shown = front.iter().chain(run.iter()).map(|record| format!("{:?}", record.to_owned()));
        assert_eq!(shown.count(), count);
    }

    let partition_data = vec![PartitionProduceData { index: 0, records: Some(bytes.into()) }];
    let topic_data = vec![TopicProduceData { name: "t".into(), partition_data, ..Default::default() }];
    let request = ProduceRequest { transactional_id: None, acks: -1, timeout_ms: 100, topic_data };
    let request = frame::encode_request(&request, 12, 1, "").unwrap().into_bytes();
    paused(async {
        let broker = session::broker().start().await.unwrap();
        wire::send_all(&broker, [&request[4..]].into_iter()).await;
        broker.all_records("t").await.unwrap();
    });
}

/// Whatever converts from an old format must be a valid batch. Without their checksums, most inputs get further.
fn legacy_messages(input: &[u8]) {
    let mut decompressor = Decompressor::new(LIMIT_BYTES);
    for check_crcs in [true, false] {
        let Ok(converted) = convert_legacy(input, check_crcs, &mut decompressor) else { continue };
        assert!((1..=input.len()).contains(&converted.read_bytes));
        let batch = Batch::parse(&converted.batch).unwrap();
        batch.verify_crc().unwrap();
        let records = batch.records(&mut decompressor).unwrap();
        assert_eq!(records.map(Result::unwrap).count(), batch.header.record_count as usize);
    }
}

/// A message in format v0 or v1, with a null key and a checksum of 0.
fn legacy_message(offset: i64, magic: u8, codec: Compression, value: &[u8]) -> Vec<u8> {
    let timestamp = if magic == 0 { &[][..] } else { &[0; 8] };
    let value_length = (value.len() as i32).to_be_bytes();
    let body = [&[0, 0, 0, 0, magic, codec as u8], timestamp, &[0xff; 4], &value_length, value].concat();
    [&offset.to_be_bytes()[..], &(body.len() as i32).to_be_bytes(), &body].concat()
}

fn legacy_seed(magic: u8, codec: Compression) -> Vec<u8> {
    let plain = [0, 1, 3].map(|offset| legacy_message(offset, magic, Compression::None, &[7; 40])).concat();
    if codec == Compression::None {
        return plain;
    }
    legacy_message(3, magic, codec, Compressor::new(codec, None).unwrap().compress(&plain).unwrap())
}

pub fn batch_seeds() -> Vec<Vec<u8>> {
    let batch = |codec| {
        let mut builder = BatchBuilder::default();
        builder.push(&NewRecord::new(1, Some(b"key"), Some(&[7; 200]), &[("a", Some(&b"b"[..])), ("", None)][..]));
        (0..40).for_each(|time| builder.push(&NewRecord::new(time * 100, None, None, ())));
        let header = builder.header();
        builder.finish_with(header, &mut Compressor::new(codec, None).unwrap()).unwrap()
    };
    let marker = Marker { commit: true, coordinator_epoch: 0 }.to_batch(1, 1, 1);
    let legacy = [0, 1].into_iter().flat_map(|magic| CODECS.map(|codec| legacy_seed(magic, codec)));
    CODECS.into_iter().map(batch).chain([marker]).chain(legacy).collect()
}

/// A codec's number and then bytes, which are decompressed, and also make a round trip.
pub fn compression(input: &[u8]) {
    let [codec, bytes @ ..] = input else { return };
    let codec = CODECS[usize::from(*codec) % CODECS.len()];
    let mut decompressor = Decompressor::new(LIMIT_BYTES);
    assert!(decompressor.decompress(codec, bytes).map_or(0, <[u8]>::len) <= LIMIT_BYTES);
    if !bytes.is_empty() {
        let mut compressor = Compressor::new(codec, None).unwrap();
        assert_eq!(decompressor.decompress(codec, compressor.compress(bytes).unwrap()), Ok(bytes));
    }
}

pub fn compression_seeds() -> Vec<Vec<u8>> {
    (0..CODECS.len() as u8)
        .zip(batch_seeds())
        .map(|(codec, batch)| [&[codec], &batch[HEADER_BYTES..]].concat())
        .collect()
}
