// Refused.java ADDRESS TOPIC
//
// Asks a full broker for one more of each thing, and prints why each attempt ends. The timeouts
// are the defaults, so a refusal that the client retries would show as a TimeoutException.

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class Refused {
    static String address;

    public static void main(String[] args) {
        address = args[0];
        String topic = args[1];

        attempt("commit", () -> {
            try (var consumer = consumer("classic")) {
                consumer.commitSync(Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(1)));
                return null;
            }
        });
        for (String protocol : List.of("classic", "consumer")) {
            attempt(protocol, () -> {
                try (var consumer = consumer(protocol)) {
                    consumer.subscribe(List.of(topic));
                    return consumer.poll(Duration.ofSeconds(60));
                }
            });
        }
        attempt("transactional", () -> {
            try (var producer = producer(Map.of("transactional.id", "new"))) {
                producer.initTransactions();
                return null;
            }
        });
        attempt("idempotent", () -> {
            try (var producer = producer(Map.of())) {
                return producer.send(new ProducerRecord<>(topic, "x")).get();
            }
        });
    }

    static void attempt(String name, Callable<?> action) {
        try {
            action.call();
            System.out.println(name + " was not refused");
        } catch (Exception refusal) {
            System.out.println(name + " " + refusal);
        }
    }

    static KafkaConsumer<String, String> consumer(String protocol) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "group.id", "new", "group.protocol", protocol);
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    static KafkaProducer<String, String> producer(Map<String, Object> more) {
        var settings = new HashMap<>(more);
        settings.put("bootstrap.servers", address);
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }
}
