// Writes messages.txt and offsets.txt with Apache Kafka's own encoders. Run it in this folder, with
// the jars of Kafka 4.1.0:
//
//     java -cp 'KAFKA/lib/*' Samples.java

import java.io.PrintWriter;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import java.util.List;
import java.util.TreeMap;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Message;
import org.apache.kafka.common.protocol.MessageUtil;
import org.apache.kafka.common.protocol.types.*;
import org.apache.kafka.common.record.MemoryRecords;
import org.apache.kafka.coordinator.group.generated.*;

public class Samples {
  // The key and the last version of each request that the port serves.
  static final int[][] SERVED = {
    {0, 12}, {1, 12}, {2, 9}, {3, 13}, {8, 8}, {9, 8}, {10, 4}, {11, 9}, {12, 4}, {13, 5},
    {14, 5}, {15, 6}, {16, 5}, {17, 1}, {18, 4}, {19, 7}, {20, 6}, {21, 2}, {22, 5}, {23, 4},
    {32, 4}, {33, 2}, {36, 2}, {37, 3}, {42, 2}, {44, 1}, {47, 0}, {60, 2}
  };

  static int next;

  // Numbers count up in the order of the fields, and each list has one item.
  static Object fill(Type type) {
    if (type instanceof TaggedFields) return new TreeMap<Integer, Object>();
    if (type.isArray()) return new Object[] {fill(type.arrayElementType().get())};
    if (type instanceof Schema schema) {
      Struct struct = new Struct(schema);
      for (BoundField field : schema.fields()) struct.set(field, fill(field.def.type));
      return struct;
    }
    int n = ++next;
    if (type == Type.BOOLEAN) return true;
    if (type == Type.INT8) return (byte) n;
    if (type == Type.INT16) return (short) n;
    if (type == Type.INT32) return n;
    if (type == Type.INT64) return (long) n;
    if (type == Type.UUID) return new Uuid(n, n);
    if (type.toString().contains("STRING")) return "t" + n;
    ByteBuffer bytes = ByteBuffer.wrap(new byte[] {(byte) n});
    return type.toString().contains("RECORDS") ? MemoryRecords.readableRecords(bytes) : bytes;
  }

  static String hex(Schema schema) {
    next = 0;
    Struct struct = (Struct) fill(schema);
    ByteBuffer buffer = ByteBuffer.allocate(struct.sizeOf());
    struct.writeTo(buffer);
    return HexFormat.of().formatHex(buffer.array());
  }

  static String hex(int prefix, int version, Message message) {
    ByteBuffer body = MessageUtil.toByteBufferAccessor(message, (short) version).buffer();
    return "%04x".formatted(prefix) + HexFormat.of().formatHex(MessageUtil.byteBufferToArray(body));
  }

  public static void main(String[] arguments) throws Exception {
    try (PrintWriter out = new PrintWriter("messages.txt")) {
      for (int[] served : SERVED) {
        ApiKeys api = ApiKeys.forId(served[0]);
        for (int version = api.oldestVersion(); version <= served[1]; version++) {
          out.printf("%d %d x%s x%s%n", api.id, version,
              hex(api.messageType.requestSchemas()[version]),
              hex(api.messageType.responseSchemas()[version]));
        }
      }
    }
    try (PrintWriter out = new PrintWriter("offsets.txt")) {
      out.printf("x%s x%s%n",
          hex(1, 0, new OffsetCommitKey().setGroup("billing").setTopic("orders").setPartition(1)),
          hex(4, 4, new OffsetCommitValue().setOffset(42).setLeaderEpoch(3).setMetadata("note")
              .setCommitTimestamp(1700000000000L).setTopicId(new Uuid(1, 1))));
      out.printf("x%s x%s%n",
          hex(2, 0, new GroupMetadataKey().setGroup("billing")),
          hex(3, 3, new GroupMetadataValue().setProtocolType("consumer").setGeneration(7)
              .setProtocol("range").setLeader("a-1").setCurrentStateTimestamp(1700000000000L)
              .setMembers(List.of(new GroupMetadataValue.MemberMetadata().setMemberId("a-1")
                  .setGroupInstanceId("a").setClientId("app").setClientHost("/192.0.2.1")
                  .setRebalanceTimeout(300000).setSessionTimeout(450000)
                  .setSubscription("wants".getBytes()).setAssignment("owns".getBytes())))));
    }
  }
}
