import java.io.ByteArrayInputStream;
import java.sql.*;
import java.util.*;

/** MariaDB Connector/J, used as Metabase and DBeaver use a driver. */
public class Client {
    static final Map<String, String> ENV = System.getenv();

    public static void main(String[] args) throws SQLException {
        // The driver prepares on the client unless told otherwise.
        try (Connection client = connect(false); Connection server = connect(true)) {
            switch (args[0]) {
                case "version" -> System.out.println(client.getMetaData().getDriverVersion());
                case "refusal" -> refusal(server);
                default -> {
                    describe(client);
                    tour(client);
                    tour(server);
                    interrupt(client);
                }
            }
        }
    }

    static Connection connect(boolean serverPrepares) throws SQLException {
        String url = "jdbc:mariadb://%s:%s/%s?allowPublicKeyRetrieval=true&useServerPrepStmts=%b"
                .formatted(ENV.get("DB_HOST"), ENV.get("DB_PORT"), ENV.get("DB_NAME"), serverPrepares);
        return DriverManager.getConnection(url, ENV.get("DB_USER"), ENV.get("DB_PASSWORD"));
    }

    static void print(ResultSet rows) throws SQLException {
        while (rows.next()) {
            List<Object> row = new ArrayList<>();
            for (int column = 1; column <= rows.getMetaData().getColumnCount(); column++) {
                Object cell = rows.getObject(column);
                row.add(cell instanceof byte[] bytes ? Arrays.toString(bytes) : cell);
            }
            System.out.println(row);
        }
    }

    static void describe(Connection conn) throws SQLException {
        DatabaseMetaData meta = conn.getMetaData();
        String catalog = conn.getCatalog();
        System.out.println(meta.getDatabaseProductName() + " " + meta.getDatabaseProductVersion());
        print(meta.getTables(catalog, null, "%", null));
        print(meta.getColumns(catalog, null, "items", "%"));
        print(meta.getPrimaryKeys(catalog, null, "items"));
        print(meta.getImportedKeys(catalog, null, "items"));
        print(meta.getProcedureColumns(catalog, null, "overview", "%"));
    }

    static void tour(Connection conn) throws SQLException {
        conn.setAutoCommit(false);
        conn.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
        PreparedStatement select = conn.prepareStatement("SELECT * FROM items WHERE id >= ? ORDER BY id");
        select.setInt(1, 1);
        select.setQueryTimeout(50);
        print(select.executeQuery());

        PreparedStatement insert = conn.prepareStatement("INSERT INTO items (id, name, photo) VALUES (?, 'new', ?)");
        for (int id = 10; id < 30; id++) {
            insert.setInt(1, id);
            insert.setBinaryStream(2, new ByteArrayInputStream(new byte[50_000]));
            insert.addBatch();
        }
        System.out.println(insert.executeBatch().length);
        print(conn.createStatement().executeQuery("SELECT COUNT(*), SUM(LENGTH(photo)) FROM items"));
        conn.rollback();

        PreparedStatement streamed = conn.prepareStatement("SELECT n FROM numbers");
        streamed.setFetchSize(100);
        long sum = 0;
        for (ResultSet rows = streamed.executeQuery(); rows.next(); ) {
            sum += rows.getInt(1);
        }
        System.out.println(sum);

        CallableStatement call = conn.prepareCall("{call overview(?, ?)}");
        call.setInt(1, 2);
        call.registerOutParameter(2, Types.INTEGER);
        for (boolean more = call.execute(); more; more = call.getMoreResults()) {
            print(call.getResultSet());
        }
        System.out.println(call.getInt(2) + " " + conn.isValid(50));
        conn.commit();
    }

    /** The driver sends SET STATEMENT to MariaDB, and a KILL QUERY from a second connection to MySQL. */
    static void interrupt(Connection conn) throws SQLException {
        Statement slow = conn.createStatement();
        slow.setQueryTimeout(1);
        try {
            slow.executeQuery("SELECT id FROM items WHERE SLEEP(600) = 0");
            throw new IllegalStateException("the timeout did not fire");
        } catch (SQLException timeout) {
            System.out.println(timeout.getClass() + " " + timeout.getErrorCode() + " " + timeout.getSQLState());
        }
        print(conn.createStatement().executeQuery("SELECT COUNT(*) FROM items"));
    }

    static long id(Connection conn) throws SQLException {
        ResultSet row = conn.createStatement().executeQuery("SELECT CONNECTION_ID()");
        row.next();
        return row.getLong(1);
    }

    static void refusal(Connection conn) throws SQLException {
        long before = id(conn);
        try {
            PreparedStatement select = conn.prepareStatement("SELECT name FROM items WHERE id = ?");
            select.setInt(1, 1);
            select.setQueryTimeout(50);
            select.executeQuery();
        } catch (SQLException refusal) {
            System.out.println("error " + refusal.getErrorCode());
        }
        if (conn.isValid(50) && id(conn) == before) {
            System.out.println("same connection");
        }
    }
}
