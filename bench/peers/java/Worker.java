import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.FutureTask;
import java.util.concurrent.locks.LockSupport;
import java.util.function.IntPredicate;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** The worker for the Java client, as bench/job describes. */
public class Worker {
    static final int KEY_BYTES = 16, TRANSACTION_RECORDS = 1000, RECORDS_PER_TICK = 50;
    static final int VALUE_BYTES = number("VALUE_BYTES");
    static final boolean TUNED = flag("TUNED"), KEYLESS = flag("KEYLESS");
    static final Duration POLL = Duration.ofMillis(500);
    static final List<Header> HEADERS = flag("HEADERS")
        ? List.of(header("traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"),
            header("type", "order"), header("version", "2"))
        : null;
    static final Callback CHECK = (stored, error) -> {
        if (error != null) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    };
    static byte[][] keys, values;

    static String text(String name) { return System.getenv("BENCH_" + name); }

    static int number(String name) { return Integer.parseInt(text(name)); }

    static boolean flag(String name) { return text(name).equals("true"); }

    static Header header(String key, String value) { return new RecordHeader(key, value.getBytes(StandardCharsets.UTF_8)); }

    static ProducerRecord<byte[], byte[]> record(String topic, int index) {
        return new ProducerRecord<>(topic, null, KEYLESS ? null : keys[index % keys.length], values[index % keys.length], HEADERS);
    }

    /** Begins the timed part, and gives the test of whether it goes on. */
    static IntPredicate start() {
        System.out.println("start");
        long ends = System.nanoTime() + number("MILLIS") * 1_000_000L;
        int most = number("MAX_RECORDS");
        return records -> records < most && System.nanoTime() < ends;
    }

    static Map<String, Object> settings() {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", text("BROKERS")));
        if (!text("CA").isEmpty()) {
            settings.putAll(Map.of("security.protocol", "SSL", "ssl.truststore.type", "PEM", "ssl.truststore.location", text("CA")));
        }
        if (TUNED) settings.putAll(Map.of("send.buffer.bytes", -1, "receive.buffer.bytes", -1));
        return settings;
    }

    static KafkaProducer<byte[], byte[]> producer(String transactionalId) {
        var settings = settings();
        settings.put("compression.type", text("CODEC"));
        // A batch takes its whole size from the buffer, so many partitions need smaller ones.
        if (TUNED) settings.put("batch.size", number("PARTITIONS") > 50 ? 16 << 10 : 512 << 10);
        if (number("LINGER_MS") >= 0) settings.put("linger.ms", number("LINGER_MS"));
        if (transactionalId != null) settings.put("transactional.id", transactionalId);
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    static KafkaConsumer<ByteBuffer, ByteBuffer> consumer(String topic) {
        var settings = settings();
        settings.putAll(Map.of("group.id", UUID.randomUUID().toString(), "auto.offset.reset", "earliest"));
        if (TUNED) settings.put("max.poll.records", 10_000);
        var consumer = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer());
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    static void produce(String topic, boolean inTransactions) {
        try (var producer = producer(inTransactions ? topic : null)) {
            if (inTransactions) producer.initTransactions();
            int size = inTransactions ? TRANSACTION_RECORDS : Math.max(100_000 / VALUE_BYTES, 1), count = 0;
            chunk(producer, topic, 0, size, inTransactions);
            producer.flush();
            for (var goesOn = start(); goesOn.test(count); count += size) chunk(producer, topic, count, size, inTransactions);
            producer.flush();
            System.out.println("done " + count + " 0");
        }
    }

    static void chunk(KafkaProducer<byte[], byte[]> producer, String topic, int first, int size, boolean inTransaction) {
        if (inTransaction) producer.beginTransaction();
        for (int index = first; index < first + size; index++) producer.send(record(topic, index), CHECK);
        if (inTransaction) producer.commitTransaction();
    }

    static void send(String topic) throws Exception {
        var threads = Executors.newCachedThreadPool();
        try (var producer = producer(null)) {
            producer.send(record(topic, 0)).get();
            var goesOn = start();
            List<Callable<Integer>> tasks = new ArrayList<>();
            for (int task = 0; task < number("TASKS"); task++) {
                int first = task * 400;
                tasks.add(() -> {
                    int count = 0;
                    while (goesOn.test(0)) producer.send(record(topic, first + count++)).get();
                    return count;
                });
            }
            int count = 0;
            for (var task : threads.invokeAll(tasks)) count += task.get();
            System.out.println("done " + count + " 0");
        }
        threads.shutdown();
    }

    static int firstRecords(KafkaConsumer<ByteBuffer, ByteBuffer> consumer) {
        int count = 0;
        while (count == 0) count = consumer.poll(POLL).count();
        return count;
    }

    static void consume(String topic) {
        try (var consumer = consumer(topic)) {
            int count = firstRecords(consumer);
            for (var goesOn = start(); goesOn.test(count); ) count += countWhole(consumer.poll(POLL));
            System.out.println("done " + count + " 0");
        }
    }

    static int countWhole(ConsumerRecords<ByteBuffer, ByteBuffer> records) {
        for (var record : records) {
            var value = record.value();
            if (value.remaining() != VALUE_BYTES || value.get(value.limit() - 1) != '}') {
                throw new IllegalStateException("a record came back damaged");
            }
        }
        return records.count();
    }

    /** Each poll accepts the records of the one before. */
    static void share(String topic) {
        var settings = settings();
        settings.put("group.id", topic);
        if (TUNED) settings.put("max.poll.records", 10_000);
        try (var consumer = new KafkaShareConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer())) {
            consumer.subscribe(List.of(topic));
            int count = 0;
            while (count == 0) count = consumer.poll(POLL).count();
            for (var goesOn = start(); goesOn.test(count); ) count += countWhole(consumer.poll(POLL));
            consumer.commitSync().values().forEach(failure -> failure.ifPresent(cause -> { throw cause; }));
            System.out.println("done " + count + " 0");
        }
    }

    static void latency(String topic) throws Exception {
        try (var producer = producer(null); var consumer = consumer(topic)) {
            producer.send(record(topic, 0)).get();
            firstRecords(consumer);
            long[] ages = new long[number("MILLIS") * RECORDS_PER_TICK];
            long origin = System.nanoTime();
            start();
            var sending = new FutureTask<Void>(() -> {
                for (int index = 0; index < ages.length; index++) {
                    LockSupport.parkNanos(origin + index / RECORDS_PER_TICK * 1_000_000L - System.nanoTime());
                    byte[] value = values[index % keys.length].clone();
                    ByteBuffer.wrap(value).putLong(System.nanoTime());
                    producer.send(new ProducerRecord<>(topic, keys[index % keys.length], value), CHECK);
                }
            }, null);
            new Thread(sending).start();
            for (int count = 0; count < ages.length; ) {
                for (var record : consumer.poll(POLL)) ages[count++] = (System.nanoTime() - record.value().getLong()) / 1000;
            }
            sending.get();
            Arrays.sort(ages);
            System.out.println("done " + ages.length + " " + ages[(int) (ages.length * 99L / 100)]);
        }
    }

    public static void main(String[] arguments) throws Exception {
        var data = ByteBuffer.wrap(Files.readAllBytes(Path.of(text("DATA"))));
        keys = new byte[data.remaining() / (KEY_BYTES + VALUE_BYTES)][KEY_BYTES];
        values = new byte[keys.length][VALUE_BYTES];
        for (int index = 0; index < keys.length; index++) data.get(keys[index]).get(values[index]);
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String topic; (topic = lines.readLine()) != null; System.out.println("closed")) {
            switch (text("WORK")) {
                case "produce", "transact" -> produce(topic, text("WORK").equals("transact"));
                case "send" -> send(topic);
                case "consume" -> consume(topic);
                case "share" -> share(topic);
                case "latency" -> latency(topic);
                default -> throw new IllegalArgumentException("Java is not given this work");
            }
        }
    }
}
