//! The hot paths allocate per batch and per poll, never per record. Everything runs on this thread, the broker too,
//! so the counts include all of it.

use ottla_broker::Broker;
use ottla_tests::Target;

const RECORDS: usize = 50_000;

#[test]
fn steady_enqueue_and_poll_make_no_allocation_per_record() {
    for codec in ["none", "lz4"] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        // The first poll creates `__consumer_offsets`, whose 50 logs would count against it.
        let broker = Broker::builder().set("offsets.topic.num.partitions", 1).start();
        let target = runtime.block_on(async { Target::on(broker.await.unwrap()).await });
        runtime.block_on(target.create(2, &[]));
        let producer = runtime.block_on(target.producer(&[("compression.type", codec), ("batch.size", "500000")]));
        let record = |number: usize| {
            target.record().key(number.to_be_bytes()).value(&[7; 100][..]).header("a", "1").header("b", "2")
        };

        let enqueueing = allocation_counter::measure(|| {
            runtime.block_on(async {
                for number in 0..RECORDS {
                    producer.enqueue(record(number)).await.unwrap();
                }
                producer.flush().await.unwrap();
            });
        });
        let mut consumer = runtime.block_on(target.member().build()).unwrap();
        let polling = allocation_counter::measure(|| {
            runtime.block_on(async {
                let mut headers = 0;
                while headers < 2 * RECORDS {
                    headers += consumer
                        .poll()
                        .await
                        .unwrap()
                        .iter()
                        .map(|record| record.to_owned().headers().count())
                        .sum::<usize>();
                }
            });
        });
        for (path, count) in [("enqueue", enqueueing.count_total), ("poll", polling.count_total)] {
            assert!(
                (1..RECORDS as u64 / 20).contains(&count),
                "{path} with {codec}: {count} allocations for {RECORDS} records"
            );
        }

        // Inside one open batch, there is none at all.
        producer.try_enqueue(record(1)).unwrap();
        assert_eq!(
            allocation_counter::measure(|| (0..100).for_each(|_| drop(producer.try_enqueue(record(1)).unwrap())))
                .count_total,
            0
        );
    }
}
