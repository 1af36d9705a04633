import java.io.*;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's command-line tools one after another, to spare each the start of a JVM.
 *
 * <p>A line of input is a class, its standard input and its arguments. A line of output is the
 * exit status, standard output and standard error. Every word but the status is "x" and hex digits.
 */
public class Tools {
    static final ByteArrayOutputStream out = new ByteArrayOutputStream();
    static final ByteArrayOutputStream err = new ByteArrayOutputStream();
    static volatile String result;

    static final class Exited extends Error {}

    static String encode(ByteArrayOutputStream bytes) {
        return "x" + HexFormat.of().formatHex(bytes.toByteArray());
    }

    static byte[] decode(String word) {
        return HexFormat.of().parseHex(word.substring(1));
    }

    /** The first call counts: a tool may catch Exited and go on, where a process would be gone. */
    static void end(int status) {
        if (result == null) {
            result = status + " " + encode(out) + " " + encode(err);
        }
    }

    static void run(String[] words) throws ReflectiveOperationException {
        String[] texts = new String[words.length];
        Arrays.setAll(texts, i -> new String(decode(words[i]), StandardCharsets.UTF_8));
        Object arguments = Arrays.copyOfRange(texts, 2, texts.length);

        result = null;
        out.reset();
        err.reset();
        System.setIn(new ByteArrayInputStream(decode(words[1])));
        try {
            Class.forName(texts[0]).getMethod("main", String[].class).invoke(null, arguments);
            end(0);
        } catch (InvocationTargetException thrown) {
            thrown.getCause().printStackTrace();
            end(1);
        }
    }

    public static void main(String[] unused) throws Exception {
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
        PrintStream replies = System.out;
        List<Runnable> hooks = new ArrayList<>();

        System.setOut(new PrintStream(out, true, StandardCharsets.UTF_8));
        System.setErr(new PrintStream(err, true, StandardCharsets.UTF_8));
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
        Exit.setExitProcedure((status, message) -> {
            // The console producer delivers its last records in a hook.
            List<Runnable> due = List.copyOf(hooks);
            hooks.clear();
            due.forEach(Runnable::run);
            end(status);
            throw new Exited();
        });

        for (String line; (line = requests.readLine()) != null; hooks.clear()) {
            run(line.split(" "));
            replies.println(result);
        }
        Runtime.getRuntime().halt(0);
    }
}
