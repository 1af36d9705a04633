// WindowedCount.java PROPERTIES SOURCE SINK
//
// A Streams application that counts SOURCE's values by the minute, through a repartition topic and
// the store "counts". For each it writes the key "WORD WINDOW_START" and the count so far. It
// prints "restored N" for each partition of the store that it has read back from the changelog.

import java.time.Duration;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

public class WindowedCount implements StateRestoreListener {
    public static void main(String[] args) throws Exception {
        var settings = Utils.loadProps(args[0]);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("statestore.cache.max.bytes", 0);

        var builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
                .groupBy((key, word) -> word)
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
                .count(Materialized.as("counts"))
                .toStream()
                .map((of, count) -> KeyValue.pair(of.key() + " " + of.window().start(), "" + count))
                .to(args[2]);

        var streams = new KafkaStreams(builder.build(), settings);
        streams.setGlobalStateRestoreListener(new WindowedCount());
        streams.start();
    }

    @Override
    public void onRestoreStart(TopicPartition partition, String store, long start, long end) {}

    @Override
    public void onBatchRestored(TopicPartition partition, String store, long end, long records) {}

    @Override
    public void onRestoreEnd(TopicPartition partition, String store, long records) {
        System.out.println("restored " + records);
    }
}
