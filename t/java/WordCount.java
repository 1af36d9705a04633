// WordCount.java PROPERTIES SOURCE SINK APPLICATION STATE_FOLDER
//
// A Streams application in a streams group, with exactly-once processing. Until its input ends, it
// counts SOURCE's values, through a repartition topic and a changelog, and writes "WORD COUNT".

import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

public class WordCount {
    public static void main(String[] args) throws Exception {
        Properties settings = Utils.loadProps(args[0]);
        settings.put("application.id", args[3]);
        settings.put("state.dir", args[4]);
        settings.put("group.protocol", "streams");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("application.server", "app.example.com:8080");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);

        var builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
                .groupBy((key, word) -> word)
                .count()
                .toStream()
                .mapValues((word, count) -> word + " " + count)
                .to(args[2]);

        try (var streams = new KafkaStreams(builder.build(), settings)) {
            streams.start();
            System.in.readAllBytes();
            System.out.println(streams.state());
        }
    }
}
