//! The records that every client and every microbenchmark is given.

use ottla_bench_job::KEY_BYTES;

const FILE_BYTES: usize = 15_000_000;
const WORDS: [&str; 8] = ["created", "paid", "packed", "shipped", "returned", "express", "gift", "pickup"];

/// Keys of hexadecimal digits, and values like JSON that compress about as JSON does.
pub fn records(value_bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut data = Vec::with_capacity(FILE_BYTES);
    for _ in 0..FILE_BYTES / (KEY_BYTES + value_bytes) {
        let mut value = String::from("{");
        while value.len() < value_bytes {
            let (order, customer, cents) = (random.u32(..100_000_000), random.u32(..50_000), random.u32(..100_000));
            let [status, note] = [(); 2].map(|()| WORDS[random.usize(..WORDS.len())]);
            value += &format!(
                r#""order":{order},"customer":{customer},"cents":{cents},"status":"{status}","note":"{note}","#
            );
        }
        data.extend(format!("{:016x}{}}}", random.u64(..), &value[..value_bytes - 1]).bytes());
    }
    data
}
