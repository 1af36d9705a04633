// A Java consumer that reports what it does until its input ends. t/e2e/clients/member.py describes
// the arguments and the lines.

import java.io.IOException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

public record Member(String name) implements ConsumerRebalanceListener {
    public static void main(String[] args) {
        Map<String, Object> settings = new HashMap<>();
        settings.put("bootstrap.servers", args[0]);
        settings.put("group.id", args[2]);
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", 100);

        // A client that bootstraps again forgets its topics, and a classic leader then rejoins.
        settings.put("metadata.recovery.strategy", "none");

        if (args[3].equals("consumer")) {
            settings.put("group.protocol", "consumer");
        } else {
            var eager = args[3].equals("eager");
            var assignor = eager ? RangeAssignor.class : CooperativeStickyAssignor.class;
            settings.put("partition.assignment.strategy", assignor.getName());
            settings.put("session.timeout.ms", args[4]);
            settings.put("heartbeat.interval.ms", 100);
        }

        var input = new Thread(Member::waitForEndOfInput);
        input.setDaemon(true);
        input.start();

        var member = new Member(args[5]);
        var reader = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, reader, reader)) {
            consumer.subscribe(List.of(args[1]), member);
            while (input.isAlive()) {
                for (var record : consumer.poll(Duration.ofMillis(50))) {
                    member.report("record " + record.partition() + " " + record.offset());
                }
            }
        }
    }

    private static void waitForEndOfInput() {
        try {
            System.in.readAllBytes();
        } catch (IOException error) {
            throw new IllegalStateException(error);
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        report("revoked", partitions);
    }

    private void report(String event, Collection<TopicPartition> partitions) {
        var numbers = partitions.stream().map(each -> " " + each.partition());
        report(event + numbers.collect(Collectors.joining()));
    }

    private void report(String line) {
        System.out.print(name + " " + line + "\n");
    }
}
