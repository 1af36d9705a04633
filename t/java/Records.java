// Writes and reads records with Kafka's Java client. t/e2e/rig/clients.py describes the arguments
// and the line format.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.Utils;

public class Records {
    private static final HexFormat HEX = HexFormat.of();

    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = new HashMap<>();
        settings.put("bootstrap.servers", args[1]);
        if (!args[2].equals("-")) {
            settings.put("security.protocol", "SSL");
            settings.put("ssl.truststore.type", "PEM");
            settings.put("ssl.truststore.location", args[2]);
        }
        if (System.getenv("LOGIN_PROPERTIES") != null) {
            logIn(settings, System.getenv("LOGIN_PROPERTIES"));
        }

        if (args[0].equals("write")) {
            var lines = new BufferedReader(new InputStreamReader(System.in)).lines().toList();
            int partition = Integer.parseInt(args[4]);
            for (String codec : args[5].split(",")) {
                settings.put("compression.type", codec);
                write(settings, args[3], partition++, lines);
            }
        } else {
            read(settings, args[3], Integer.parseInt(args[4]), Integer.parseInt(args[5]));
        }
    }

    private static void logIn(Map<String, Object> settings, String file) throws Exception {
        Utils.loadProps(file).forEach((key, value) -> settings.put((String) key, value));
        if (settings.get("sasl.oauthbearer.token.endpoint.url") instanceof String url) {
            System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", url);
        }
    }

    private static void write(
            Map<String, Object> settings, String topic, int partition, List<String> lines)
            throws Exception {
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            List<Future<?>> sent = new ArrayList<>();
            for (String line : lines) {
                String[] words = line.split(" ");
                var record =
                        new ProducerRecord<>(topic, partition, decode(words[0]), decode(words[1]));
                for (int i = 2; i < words.length; i += 2) {
                    String name = new String(decode(words[i]), StandardCharsets.UTF_8);
                    record.headers().add(name, decode(words[i + 1]));
                }
                sent.add(producer.send(record));
            }
            for (Future<?> each : sent) {
                each.get();
            }
        }
    }

    private static void read(
            Map<String, Object> settings, String topic, int partitions, int count) {
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            var all = IntStream.range(0, partitions)
                    .mapToObj(index -> new TopicPartition(topic, index))
                    .toList();
            consumer.assign(all);
            consumer.seekToBeginning(all);

            while (count > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var line = new StringBuilder(record.partition() + " " + record.offset());
                    line.append(" " + record.timestamp());
                    line.append(encode(record.key())).append(encode(record.value()));
                    for (var header : record.headers()) {
                        line.append(encode(header.key().getBytes(StandardCharsets.UTF_8)));
                        line.append(encode(header.value()));
                    }
                    System.out.println(line);
                    count--;
                }
            }
        }
    }

    private static byte[] decode(String word) {
        return word.equals("-") ? null : HEX.parseHex(word.substring(1));
    }

    private static String encode(byte[] data) {
        return data == null ? " -" : " x" + HEX.formatHex(data);
    }
}
