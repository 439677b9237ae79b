import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Works Kafka's Java client for clients.py, which describes the requests. */
public final class Driver {
  record Entry(
      Integer partition,
      Long offset,
      String key,
      String value,
      List<List<String>> headers,
      Long time) {}

  record Request(
      String action,
      Map<String, Object> settings,
      String topic,
      List<Entry> records,
      int partition,
      long offset,
      int count) {}

  private static final Duration PATIENCE = Duration.ofSeconds(60);
  private static KafkaConsumer<String, String> member;

  public static void main(String[] args) throws Exception {
    ObjectMapper json = new ObjectMapper();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Object reply;
      try {
        reply = serve(json.readValue(line, Request.class));
      } catch (KafkaException error) {
        reply = failure(error);
      }
      System.out.write(json.writeValueAsBytes(reply));
      System.out.println();
    }
  }

  private static Object serve(Request request) throws InterruptedException {
    switch (request.action) {
      case "produce":
        return Map.of("results", produce(request));
      case "consume":
        return Map.of("records", consume(request));
      case "transact":
        try (var producer = producer(request)) {
          producer.initTransactions();
        }
        return Map.of();
      case "join":
        member = consumer(request);
        member.subscribe(List.of(request.topic));
        return Map.of();
      case "poll":
        List<Entry> records = poll(member);
        if (!records.isEmpty()) member.commitSync();
        var assigned = member.assignment().stream().map(TopicPartition::partition).toList();
        return Map.of("records", records, "assigned", assigned);
      case "leave":
        member.close();
        return Map.of();
      default:
        throw new IllegalArgumentException(request.action);
    }
  }

  private static Map<String, String> failure(Throwable error) {
    while (error.getCause() instanceof KafkaException) error = error.getCause();
    return Map.of("error", error.getClass().getSimpleName(), "detail", "" + error.getMessage());
  }

  private static KafkaProducer<String, String> producer(Request request) {
    return new KafkaProducer<>(request.settings, new StringSerializer(), new StringSerializer());
  }

  private static KafkaConsumer<String, String> consumer(Request request) {
    var text = new StringDeserializer();
    return new KafkaConsumer<>(new HashMap<>(request.settings), text, text);
  }

  private static List<Object> produce(Request request) throws InterruptedException {
    List<Future<RecordMetadata>> futures = new ArrayList<>();
    try (var producer = producer(request)) {
      for (Entry entry : request.records) {
        var record =
            new ProducerRecord<>(
                request.topic, entry.partition, entry.time, entry.key, entry.value);
        for (List<String> header : entry.headers) {
          String value = header.get(1);
          record
              .headers()
              .add(header.get(0), value == null ? null : value.getBytes(StandardCharsets.UTF_8));
        }
        futures.add(producer.send(record));
      }
    }
    List<Object> results = new ArrayList<>();
    for (Future<RecordMetadata> future : futures) {
      try {
        RecordMetadata place = future.get();
        results.add(Map.of("partition", place.partition(), "offset", place.offset()));
      } catch (ExecutionException error) {
        results.add(failure(error));
      }
    }
    return results;
  }

  private static List<Entry> consume(Request request) {
    List<Entry> records = new ArrayList<>();
    try (var consumer = consumer(request)) {
      var partition = new TopicPartition(request.topic, request.partition);
      consumer.assign(List.of(partition));
      consumer.seek(partition, request.offset);
      long deadline = System.nanoTime() + PATIENCE.toNanos();
      while (records.size() < request.count && System.nanoTime() < deadline) {
        records.addAll(poll(consumer));
      }
    }
    return records;
  }

  private static List<Entry> poll(KafkaConsumer<String, String> consumer) {
    List<Entry> entries = new ArrayList<>();
    for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(50))) {
      List<List<String>> headers = new ArrayList<>();
      for (Header header : record.headers()) {
        byte[] value = header.value();
        headers.add(
            Arrays.asList(
                header.key(), value == null ? null : new String(value, StandardCharsets.UTF_8)));
      }
      entries.add(
          new Entry(
              record.partition(),
              record.offset(),
              record.key(),
              record.value(),
              headers,
              record.timestamp()));
    }
    return entries;
  }
}
