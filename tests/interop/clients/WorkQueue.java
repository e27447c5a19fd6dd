import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Works the queue that foreign_shares.rs describes, and renews each record's lock once before it decides. */
public class WorkQueue {
    public static void main(String[] arguments) {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", arguments[0], "group.id", arguments[1], "share.acknowledgement.mode", "explicit");
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(arguments[2]));
            Set<Integer> renewed = new HashSet<>();
            int finished = 0;
            while (finished < 30) {
                for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(200))) {
                    int number = Integer.parseInt(record.value());
                    short count = record.deliveryCount().orElseThrow();
                    // A poll gives a renewed record again.
                    if (renewed.add(number)) {
                        consumer.acknowledge(record, AcknowledgeType.RENEW);
                        continue;
                    }
                    System.out.println(number + " " + count);
                    if (number % 3 == 1 && count == 1) {
                        consumer.acknowledge(record, AcknowledgeType.RELEASE);
                        continue;
                    }
                    consumer.acknowledge(record, number % 3 == 2 ? AcknowledgeType.REJECT : AcknowledgeType.ACCEPT);
                    finished++;
                }
                consumer.commitSync().values().forEach(failure -> failure.ifPresent(cause -> { throw cause; }));
            }
        }
    }
}
