// Share.java PROPERTIES TOPIC GROUP DELIVERIES
//
// Takes so many deliveries in a share group, and prints the first word of each with its count. It
// releases "again" the first time, rejects "never", and accepts the rest.

import static org.apache.kafka.clients.consumer.AcknowledgeType.ACCEPT;
import static org.apache.kafka.clients.consumer.AcknowledgeType.REJECT;
import static org.apache.kafka.clients.consumer.AcknowledgeType.RELEASE;

import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.utils.Utils;

public class Share {
    public static void main(String[] args) throws Exception {
        Properties settings = Utils.loadProps(args[0]);
        settings.put("group.id", args[2]);
        settings.put("share.acknowledgement.mode", "explicit");

        var text = new StringDeserializer();
        try (var consumer = new KafkaShareConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(args[1]));
            for (int left = Integer.parseInt(args[3]); left > 0; ) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    String word = record.value().split(" ")[0];
                    int count = record.deliveryCount().orElseThrow();
                    consumer.acknowledge(record, switch (word) {
                        case "again" -> count == 1 ? RELEASE : ACCEPT;
                        case "never" -> REJECT;
                        default -> ACCEPT;
                    });
                    System.out.println(word + " " + count);
                    left--;
                }
                for (var failure : consumer.commitSync().values()) {
                    if (failure.isPresent()) {
                        throw failure.get();
                    }
                }
            }
        }
    }
}
