import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs the statements of the SQL file that its argument names. */
public class RunScript {
    public static void main(String[] args) throws Exception {
        var tables = TableEnvironment.create(new Configuration());
        for (String statement : Files.readString(Path.of(args[0])).strip().split(";")) {
            tables.executeSql(statement);
        }
    }
}
