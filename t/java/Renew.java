// Writes and reads numbered records until the producer and the consumer have each logged in again
// so many times on a live connection, then prints how many records there were.
//
//     ADDRESS PROPERTIES TOPIC TIMES

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Utils;

public class Renew {
    public static void main(String[] args) throws Exception {
        var settings = Utils.loadProps(args[1]);
        settings.put("bootstrap.servers", args[0]);
        var partition = List.of(new TopicPartition(args[2], 0));
        int times = Integer.parseInt(args[3]);
        int written = 0;
        int read = 0;

        var out = new StringSerializer();
        var in = new StringDeserializer();
        try (var producer = new KafkaProducer<>(settings, out, out);
                var consumer = new KafkaConsumer<>(settings, in, in)) {
            consumer.assign(partition);
            consumer.seekToBeginning(partition);

            while (Math.min(renewals(producer.metrics()), renewals(consumer.metrics())) < times) {
                producer.send(new ProducerRecord<>(args[2], "" + written++)).get();
                while (read < written) {
                    for (var record : consumer.poll(Duration.ofSeconds(1))) {
                        if (!record.value().equals("" + read++)) {
                            throw new AssertionError("out of turn: " + record);
                        }
                    }
                }
            }
        }
        System.out.println(written);
    }

    private static double renewals(Map<MetricName, ? extends Metric> metrics) {
        if (total(metrics, "failed-reauthentication-total") > 0) {
            throw new AssertionError("a re-authentication failed");
        }
        return total(metrics, "successful-reauthentication-total");
    }

    private static double total(Map<MetricName, ? extends Metric> metrics, String name) {
        return metrics.values().stream()
                .filter(each -> each.metricName().name().equals(name))
                .mapToDouble(each -> (Double) each.metricValue())
                .sum();
    }
}
