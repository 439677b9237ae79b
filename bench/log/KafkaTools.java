import java.io.PrintStream;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.common.utils.Exit;

/**
 * Runs Kafka's command-line tools one after another in one JVM, which is started and warmed up
 * once. A caller of its Unix socket sends a class and its arguments, each ended by a zero byte. It
 * gets the tool's standard output, and then a line with the exit status.
 */
public final class KafkaTools {
  private static final class Exited extends Error {}

  private static final AtomicReference<Integer> status = new AtomicReference<>();

  public static void main(String[] args) throws Exception {
    // Some tools catch this and exit again, so the first status counts.
    Exit.setExitProcedure(
        (code, message) -> {
          status.compareAndSet(null, code);
          throw new Exited();
        });
    Exit.setShutdownHookAdder((name, hook) -> {});
    try (ServerSocketChannel server = ServerSocketChannel.open(StandardProtocolFamily.UNIX)) {
      server.bind(UnixDomainSocketAddress.of(args[0]));
      System.out.println("ready: " + args[0]);
      while (true) {
        try (SocketChannel caller = server.accept()) {
          byte[] request = Channels.newInputStream(caller).readAllBytes();
          System.setOut(new PrintStream(Channels.newOutputStream(caller), true, "UTF-8"));
          run(new String(request, StandardCharsets.UTF_8).split("\0"));
          System.out.print("\n" + status.getAndSet(null));
          System.out.flush();
        }
      }
    }
  }

  private static void run(String[] words) throws ReflectiveOperationException {
    Class<?> tool = Class.forName(words[0]);
    if (tool.getSimpleName().equals("ConsoleConsumer")) {
      Field count = tool.getDeclaredField("messageCount"); // It would carry over from the last run.
      count.setAccessible(true);
      count.setInt(null, 0);
    }
    try {
      Object arguments = Arrays.copyOfRange(words, 1, words.length);
      tool.getMethod("main", String[].class).invoke(null, arguments);
      status.compareAndSet(null, 0);
    } catch (InvocationTargetException thrown) {
      if (status.compareAndSet(null, 1)) thrown.getCause().printStackTrace(System.out);
    }
  }
}
