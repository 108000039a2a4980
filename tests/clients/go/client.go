// go-sql-driver/mysql under database/sql.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/go-sql-driver/mysql"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func show(rows *sql.Rows) {
	for more := true; more; more = rows.NextResultSet() {
		for rows.Next() {
			cells := make([]sql.NullString, len(must(rows.Columns())))
			targets := make([]any, len(cells))
			for i := range cells {
				targets[i] = &cells[i]
			}
			must(0, rows.Scan(targets...))
			fmt.Printf("%#v\n", cells)
		}
	}
	must(0, rows.Err())
}

func tour(db *sql.DB) {
	show(must(db.Query("SELECT * FROM items ORDER BY id")))
	show(must(db.Query("SELECT * FROM items WHERE id >= ? ORDER BY id", 1)))
	show(must(db.Query("CALL overview(2, @total); SELECT @total")))

	tx := must(db.BeginTx(context.Background(), &sql.TxOptions{Isolation: sql.LevelReadCommitted}))
	// Large enough for the driver to send it as long data.
	photo := make([]byte, 3<<20)
	fmt.Println(must(tx.Exec("INSERT INTO items (id, name, photo) VALUES (?, 'new', ?)", 9, photo)).RowsAffected())
	show(must(tx.Query("SELECT LENGTH(photo) FROM items WHERE id = 9")))
	fmt.Println(tx.Exec("INSERT INTO kinds VALUES (1, 'again')"))
	must(0, tx.Rollback())

	// The driver cancels by closing the socket.
	soon, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	fmt.Println(db.ExecContext(soon, "SELECT SLEEP(5)"))
	show(must(db.Query("SELECT COUNT(*) FROM items")))
}

func refusal(db *sql.DB) {
	var before, after int
	must(0, db.QueryRow("SELECT CONNECTION_ID()").Scan(&before))
	_, err := db.Query("SELECT name FROM items WHERE id = ?", 1)
	fmt.Println("error", err.(*mysql.MySQLError).Number)
	must(0, db.QueryRow("SELECT CONNECTION_ID()").Scan(&after))
	if before == after {
		fmt.Println("same connection")
	}
}

func version(*sql.DB) {
	driver := exec.Command("dpkg-query", "--show", "--showformat=${source:Upstream-Version}", "golang-github-go-sql-driver-mysql-dev")
	fmt.Printf("%s, %s\n", must(driver.Output()), runtime.Version())
}

func main() {
	source := os.ExpandEnv("$DB_USER:$DB_PASSWORD@tcp($DB_HOST:$DB_PORT)/$DB_NAME?multiStatements=true&charset=utf8mb4")
	commands := map[string]func(*sql.DB){"version": version, "tour": tour, "refusal": refusal}
	commands[os.Args[1]](must(sql.Open("mysql", source)))
}
