// Writes and reads without a pause, in a group of the consumer protocol. t/e2e/rig/traffic.py
// describes the arguments and the lines.

import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Utils;

public class Steady {
    public static void main(String[] args) throws Exception {
        Properties writing = Utils.loadProps(args[0]);
        int partitions = Integer.parseInt(args[2]);
        var writer = new FutureTask<>(() -> write(writing, args[1], partitions, args[3]));
        new Thread(writer).start();

        Properties settings = Utils.loadProps(args[0]);
        settings.put("group.id", args[4]);
        settings.put("group.protocol", "consumer");
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", 200);

        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(args[1]));
            while (!writer.isDone()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    report("read", record.partition(), record.offset(), record.value());
                }
            }
            writer.get();
        } catch (Exception error) {
            System.out.println("failed " + error);
            throw error;
        }
    }

    private static byte[] write(Properties settings, String topic, int partitions, String name)
            throws Exception {
        settings.put("enable.idempotence", true);
        settings.put("acks", "all");

        int number = 0;
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            for (; System.in.available() == 0; number++) {
                String padding = ".".repeat(number % 101 == 0 ? 100_000 : 100);
                String value = name + "-" + number + " " + padding;
                var record = new ProducerRecord<>(topic, number % partitions, name, value);
                producer.send(record, (at, error) -> {
                    if (error == null) {
                        report("acknowledged", at.partition(), at.offset(), value);
                    } else {
                        System.out.println("failed " + error);
                    }
                });
                Thread.sleep(10);
            }
        }
        System.out.println("sent " + number);
        return System.in.readAllBytes();
    }

    private static void report(String event, int partition, long offset, String value) {
        System.out.println(event + " " + partition + " " + offset + " " + value.split(" ")[0]);
    }
}
