import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.regex.Pattern;

/**
 * Reads a line of texts and then a regex a line, all as UTF-8 in hex. It prints its own version,
 * and for each regex a digit per text, or "error".
 */
public class Matches {
    static String decode(String hex) {
        return new String(HexFormat.of().parseHex(hex), StandardCharsets.UTF_8);
    }

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        var texts = Arrays.stream(input.readLine().split(",", -1)).map(Matches::decode).toList();
        var output = new StringBuilder(Runtime.version().feature() + "\n");
        for (String line; (line = input.readLine()) != null; ) {
            try {
                var pattern = Pattern.compile(decode(line), Pattern.DOTALL);
                var digits = new StringBuilder();
                texts.forEach(text -> digits.append(pattern.matcher(text).matches() ? '1' : '0'));
                output.append(digits);
            } catch (RuntimeException e) {
                output.append("error");
            }
            output.append('\n');
        }
        System.out.print(output);
    }
}
