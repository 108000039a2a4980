import com.zaxxer.hikari.HikariDataSource;
import java.nio.file.*;
import java.sql.*;

/** A pool as Spring sets one up, with statements prepared on the server and cached. */
public class Hikari {
    public static void main(String[] args) throws Exception {
        var env = System.getenv();
        try (var pool = new HikariDataSource()) {
            pool.setJdbcUrl("jdbc:mariadb://%s:%s/%s?allowPublicKeyRetrieval=true&useServerPrepStmts=true"
                    .formatted(env.get("DB_HOST"), env.get("DB_PORT"), env.get("DB_NAME")));
            pool.setUsername(env.get("DB_USER"));
            pool.setPassword(env.get("DB_PASSWORD"));
            pool.setMaximumPoolSize(2);
            pool.setTransactionIsolation("TRANSACTION_READ_COMMITTED");
            try (Connection conn = pool.getConnection()) {
                conn.setAutoCommit(false);
                var insert = conn.prepareStatement("INSERT INTO notes (body) VALUES (?)", Statement.RETURN_GENERATED_KEYS);
                insert.setString(1, "hello");
                insert.executeUpdate();
                conn.commit();
            }
            try (Connection conn = pool.getConnection()) {
                conn.setReadOnly(true);
                var select = conn.prepareStatement("SELECT body FROM notes WHERE id = ?");
                select.setInt(1, 1);
                select.setQueryTimeout(50);
                ResultSet row = select.executeQuery();
                row.next();
                System.out.println(row.getString(1));
            }
            for (Path idle = Files.createFile(Path.of(env.get("IDLE"))); Files.exists(idle); ) {
                Thread.sleep(20);
            }
        }
    }
}
