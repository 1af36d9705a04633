import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.HexFormat;
import org.apache.kafka.common.security.ssl.SslPrincipalMapper;

/** What Java and Kafka make of certificates and rules, in the form of print_principals.c. */
public class Principals {
    static byte[] bytes(String word) {
        return HexFormat.of().parseHex(word.substring(1));
    }

    static String word(String text) {
        return text == null
            ? "-"
            : "x" + HexFormat.of().formatHex(text.getBytes(StandardCharsets.UTF_8));
    }

    static String subject(byte[] der) {
        try {
            var certificate = (X509Certificate)
                CertificateFactory.getInstance("X.509").generateCertificate(new ByteArrayInputStream(der));
            return certificate.getSubjectX500Principal().getName();
        } catch (Exception e) {
            return null;
        }
    }

    static String name(String subject, byte[] rules) {
        SslPrincipalMapper mapper;
        try {
            mapper = SslPrincipalMapper.fromRules(new String(rules, StandardCharsets.UTF_8));
        } catch (IllegalArgumentException e) {
            return "!";
        }
        try {
            return word(subject == null ? null : mapper.getName(subject));
        } catch (Exception e) {
            return "-";
        }
    }

    public static void main(String[] arguments) {
        new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> {
            String[] words = line.split(" ");
            String subject = subject(bytes(words[0]));
            System.out.println(word(subject) + " " + name(subject, bytes(words[1])));
        });
    }
}
