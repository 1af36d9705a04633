// Writes values and reads as many in a group, with Kafka's Java client. t/e2e/rig/consumers.py
// describes the arguments.

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class Group {
    public static void main(String[] args) throws Exception {
        String topic = args[1];
        List<String> values = List.of(args).subList(4, args.length);
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[0]));

        var writer = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, writer, writer)) {
            for (String value : values) {
                producer.send(new ProducerRecord<>(topic, value, value)).get();
            }
        }

        settings.put("group.id", args[2]);
        settings.put("auto.offset.reset", "earliest");
        String strategy = "partition.assignment.strategy";
        switch (args[3]) {
            case "eager" -> settings.put(strategy, RangeAssignor.class.getName());
            case "cooperative" -> settings.put(strategy, CooperativeStickyAssignor.class.getName());
            default -> settings.put("group.protocol", args[3]);
        }

        var reader = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, reader, reader)) {
            consumer.subscribe(List.of(topic));
            for (int read = 0; read < values.size(); ) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(record.value());
                    read++;
                }
            }
            consumer.commitSync();
        }
    }
}
