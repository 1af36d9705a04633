// Transactions.java PROPERTIES SOURCE SINK GROUP
//
// Copies each record of SOURCE's three partitions to SINK in a transaction of its own, with its
// offset. The copy of a record with the value "abort" is aborted. Then a second producer fences
// the first. Prints what the coordinators and a read_committed consumer see.

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.TreeSet;
import java.util.concurrent.ExecutionException;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Utils;

public class Transactions {
    public static void main(String[] args) throws Exception {
        String sink = args[2];
        String id = args[3];
        Properties settings = Utils.loadProps(args[0]);
        settings.put("transactional.id", id);
        settings.put("group.id", id);
        settings.put("enable.auto.commit", false);
        settings.put("auto.offset.reset", "earliest");
        settings.put("isolation.level", "read_committed");

        var writer = new StringSerializer();
        var reader = new StringDeserializer();
        try (var admin = Admin.create(settings);
                var producer = new KafkaProducer<>(settings, writer, writer);
                var consumer = new KafkaConsumer<>(settings, reader, reader)) {
            producer.initTransactions();
            readAll(consumer, args[1], record -> {
                var source = new TopicPartition(record.topic(), record.partition());
                var next = Map.of(source, new OffsetAndMetadata(record.offset() + 1));
                producer.beginTransaction();
                producer.send(new ProducerRecord<>(sink, record.partition(), null, record.value()));
                producer.sendOffsetsToTransaction(next, consumer.groupMetadata());
                producer.flush();
                if (record.value().equals("abort")) {
                    producer.abortTransaction();
                } else {
                    producer.commitTransaction();
                }
            });

            producer.beginTransaction();
            producer.send(new ProducerRecord<>(sink, 1, null, "fenced")).get();
            var open = admin.describeTransactions(List.of(id)).description(id).get();
            System.out.println(open.state() + " " + open.topicPartitions());
            var listed = admin.listTransactions().all().get().stream();
            var ids = listed.map(each -> each.transactionalId()).toList();
            System.out.println("listed " + ids.contains(id));
            var written = new TopicPartition(sink, 1);
            var state = admin.describeProducers(List.of(written)).partitionResult(written).get();
            for (var each : state.activeProducers()) {
                System.out.println("open " + each.currentTransactionStartOffset().isPresent());
            }

            try (var successor = new KafkaProducer<>(settings, writer, writer)) {
                successor.initTransactions();
                producer.send(new ProducerRecord<>(sink, 1, null, "late")).get();
            } catch (ExecutionException refusal) {
                System.out.println(refusal.getCause().getClass().getSimpleName());
            }

            var seen = new TreeSet<String>();
            readAll(consumer, sink, record -> seen.add(record.value()));
            System.out.println(seen);
        }
    }

    private static void readAll(
            KafkaConsumer<String, String> consumer,
            String topic,
            Consumer<ConsumerRecord<String, String>> action) {
        var all = List.of(0, 1, 2).stream().map(index -> new TopicPartition(topic, index)).toList();
        var ends = consumer.endOffsets(all);
        consumer.subscribe(List.of(topic));
        while (!consumer.assignment().containsAll(all)
                || all.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
            consumer.poll(Duration.ofMillis(100)).forEach(action);
        }
    }
}
