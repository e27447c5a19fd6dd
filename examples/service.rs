//! A service with a poll loop that stops gracefully: on Ctrl-C it finishes its poll, commits, and leaves its group.
//!
//! ```sh
//! cargo run --example service                      # on a broker inside this process, until it has caught up
//! cargo run --example service -- localhost:9092    # on any Kafka, until Ctrl-C
//! ```

mod demo;

use ottla::{BoxError, OffsetReset};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let demo = demo::start().await?;
    let builder = demo.client.consumer().group("billing").subscribe(["orders"]);
    let mut consumer = builder.auto_offset_reset(OffsetReset::Earliest).build().await?;
    let mut shutdown = std::pin::pin!(demo.shutdown(consumer.handle()));
    let mut total = 0;
    loop {
        // Only the wait is cancelled, and a cancelled poll takes nothing.
        let records = tokio::select! {
            records = consumer.poll() => records?,
            () = &mut shutdown => break,
        };
        for record in &records {
            match demo::amount(record.value()) {
                Ok(amount) => total += amount,
                Err(cause) => eprintln!("skipping {} at {}: {cause}", record.topic_partition(), record.offset()),
            }
        }
        // Auto-commit would commit these at the next poll. This way, a stop before it repeats nothing.
        match consumer.commit(&records).await {
            Err(error) if error.kind() == ottla::ErrorKind::StaleOffsets => eprintln!("{error}"),
            outcome => outcome?,
        }
    }
    consumer.close().await?;
    println!("billed {total}");
    Ok(())
}
