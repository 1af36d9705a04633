// Runs transactions under KIP-890 until its input ends, and prints their history.
// t/faults/history.py describes the lines. The arguments are its name and its bootstrap servers.

import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringSerializer;

public class Transactor {
    static final String TOPIC = "transacted";
    static final int PARTITIONS = 3;

    static final Random dice = new Random(1);
    static String name;
    static long number;
    static volatile boolean wanted = true;

    public static void main(String[] args) throws Exception {
        name = args[0];
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", args[1],
                "transactional.id", name,
                "transaction.timeout.ms", 10000,
                "request.timeout.ms", 3000,
                "max.block.ms", 3000,
                "socket.connection.setup.timeout.ms", 1000,
                "socket.connection.setup.timeout.max.ms", 3000,
                "retry.backoff.max.ms", 200,
                "reconnect.backoff.max.ms", 200);
        new Thread(Transactor::awaitEnd).start();

        // A producer that is fenced, as after its transaction's timeout, gives way to a new one.
        for (boolean finished = false; !finished; ) {
            var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
            try {
                insist(producer::initTransactions);
                while (wanted) {
                    transact(producer);
                    Thread.sleep(40);
                }
                finished = true;
            } catch (KafkaException | IllegalStateException error) {
                error.printStackTrace();
            } finally {
                producer.close(Duration.ZERO);
            }
        }
    }

    static void awaitEnd() {
        try {
            System.in.readAllBytes();
        } catch (IOException error) {
            error.printStackTrace();
        }
        wanted = false;
    }

    static void transact(KafkaProducer<String, String> producer) {
        String transaction = "\"transaction\":\"" + name + "#" + number++ + "\"";
        String end = transaction + ",\"committed\":";
        boolean commits = dice.nextInt(5) > 0;
        List<ProducerRecord<String, String>> records = new ArrayList<>();
        List<String> entries = new ArrayList<>();

        for (int left = 1 + dice.nextInt(9); left > 0; left--, number++) {
            int partition = (int) (number % PARTITIONS);
            records.add(new ProducerRecord<>(TOPIC, partition, null, name + ":" + number));
            entries.add(entry(partition, -1, name + ":" + number));
        }

        if (!commits) {
            print("end", end + false);
        }
        print("send", transaction + ",\"entries\":" + entries);
        producer.beginTransaction();

        try {
            for (var record : records) {
                producer.send(record, (at, error) -> {
                    if (error == null) {
                        String entry = entry(at.partition(), at.offset(), record.value());
                        print("ack", "\"entries\":[" + entry + "]");
                    }
                });
            }
            producer.flush();
            if (commits) {
                insist(producer::commitTransaction);
            }
        } catch (KafkaException error) {
            error.printStackTrace();
            commits = false;
        }

        if (!commits) {
            insist(producer::abortTransaction);
        }
        print("end", end + commits);
    }

    static void insist(Runnable call) {
        while (true) {
            try {
                call.run();
                return;
            } catch (TimeoutException error) {
                System.err.println(error);
            }
        }
    }

    static String entry(int partition, long offset, String value) {
        return "[" + partition + "," + offset + ",\"" + value + "\"]";
    }

    // System.nanoTime() is the clock that the other clients use.
    static void print(String kind, String fields) {
        System.out.println("{\"kind\":\"" + kind + "\",\"client\":\"" + name + "\",\"at\":"
                + System.nanoTime() / 1e9 + ",\"topic\":\"" + TOPIC + "\"," + fields + "}");
    }
}
