import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * The three parts that an ESB can play, with kafka-clients and no library of Anabranch's.
 *
 * <pre>
 * java -cp 'jars/*' Scenario.java source ROOT COUNT [abort]   publish to the channel "orders" and end the job
 * java -cp 'jars/*' Scenario.java receiver                    handle that channel as the receiver "warehouse"
 * java -cp 'jars/*' Scenario.java subscriber JOB              print a main job's changes until it is final
 * </pre>
 */
public class Scenario {
    static final String KAFKA = System.getenv("ANABRANCH_KAFKA");
    static final String PREFIX = System.getenv().getOrDefault("ANABRANCH_TOPIC_PREFIX", "anabranch");
    static final String CHANNEL = "orders", RECEIVER = "warehouse";

    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "source" -> source(arguments[1], Integer.parseInt(arguments[2]), arguments.length > 3);
            case "receiver" -> receiver();
            case "subscriber" -> subscriber(arguments[1]);
            default -> throw new IllegalArgumentException("choose source, receiver or subscriber");
        }
    }

    /** The messages and the reports share a transaction, so either all of them count or none does. */
    static void source(String root, int count, boolean abort) {
        try (var producer = producer(Map.of("transactional.id", "scenario-" + root))) {
            producer.initTransactions();
            producer.beginTransaction();
            for (int seq = 0; seq < count; seq++) {
                var record = new ProducerRecord<>(PREFIX + ".data." + CHANNEL, "order-" + seq, "{\"id\": " + seq + "}");
                record.headers().add("anabranch-root", root.getBytes(UTF_8));
                record.headers().add("anabranch-source", "shop".getBytes(UTF_8));
                record.headers().add("anabranch-seq", Integer.toString(seq).getBytes(UTF_8));
                producer.send(record);
            }
            producer.send(new ProducerRecord<>(PREFIX + ".events", root, """
                [{"type": "source.closed", "root": %1$s, "source": "shop", "channel": "%2$s",
                  "messages": %3$s, "status": "done"},
                 {"type": "job.finished", "root": %1$s, "sources": 1, "status": "done"}]"""
                .formatted(quoted(root), CHANNEL, count)));
            producer.flush();
            if (abort) {
                producer.abortTransaction();
            } else {
                producer.commitTransaction();
            }
        }
    }

    /** The group and the topics are those that PUT /api/v1/receivers/warehouse replies with. */
    static void receiver() throws Exception {
        try (var consumer = consumer(PREFIX + ".receiver." + RECEIVER); var producer = producer(Map.of())) {
            consumer.subscribe(List.of(PREFIX + ".retry." + RECEIVER, PREFIX + ".data." + CHANNEL));
            while (true) {
                var records = consumer.poll(Duration.ofSeconds(1));
                for (var record : records) {
                    String root = header(record, "anabranch-root"), retry = header(record, "anabranch-run");
                    if (root == null) {
                        continue; // It belongs to no tree.
                    }
                    long asked = retry == null ? 0 : Long.parseLong(retry);
                    long run = Math.max(System.currentTimeMillis(), asked);
                    String ending = "\"status\": \"done\"";
                    try {
                        System.out.println("handled " + record.value()); // The real work goes here.
                    } catch (RuntimeException error) {
                        ending = "\"status\": \"error\", \"error\": " + quoted(error.toString());
                    }
                    producer.send(new ProducerRecord<>(PREFIX + ".events", root, """
                        {"type": "receiver.finished", "root": %s, "source": %s, "seq": %s,
                         "receiver": "%s", "run": %s, "asked": %s, %s}"""
                        .formatted(quoted(root), quoted(header(record, "anabranch-source")),
                            header(record, "anabranch-seq"), RECEIVER, run, asked, ending))).get();
                }
                if (!records.isEmpty()) {
                    consumer.commitSync(); // Only once Kafka has every outcome.
                }
            }
        }
    }

    static void subscriber(String job) {
        try (var consumer = consumer("subscriber-" + job)) {
            consumer.subscribe(List.of(PREFIX + ".status"));
            while (true) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    if (job.equals(record.key()) && record.value().contains("\"kind\":\"main\"")) {
                        System.out.println(record.value());
                        if (!record.value().matches(".*\"status\":\"(new|running|retry)\".*")) {
                            return;
                        }
                    }
                }
            }
        }
    }

    static KafkaProducer<String, String> producer(Map<String, Object> more) {
        var settings = new HashMap<String, Object>(more);
        settings.put("bootstrap.servers", KAFKA);
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    static KafkaConsumer<String, String> consumer(String group) {
        Map<String, Object> settings = Map.of("bootstrap.servers", KAFKA, "group.id", group,
            "enable.auto.commit", false, "auto.offset.reset", "earliest", "isolation.level", "read_committed");
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    static String header(ConsumerRecord<?, ?> record, String name) {
        Header header = record.headers().lastHeader(name);
        return header == null ? null : new String(header.value(), UTF_8);
    }

    static String quoted(String text) {
        var json = new StringBuilder("\"");
        text.chars().forEach(c -> json.append(c < 32 || c == '"' || c == '\\' ? "\\u%04x".formatted(c) : (char) c));
        return json.append('"').toString();
    }
}
