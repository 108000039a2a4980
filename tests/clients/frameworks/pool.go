package main

import (
	"database/sql"
	"fmt"
	"os"
	"time"

	_ "github.com/go-sql-driver/mysql"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	source := "$DB_USER:$DB_PASSWORD@tcp($DB_HOST:$DB_PORT)/$DB_NAME?charset=utf8mb4&parseTime=true&maxAllowedPacket=0&time_zone=%27%2B00:00%27"
	pool := must(sql.Open("mysql", os.ExpandEnv(source)))
	check(pool.Ping())
	tx := must(pool.Begin())
	id := must(must(tx.Exec("INSERT INTO notes (body) VALUES (?)", "hello")).LastInsertId())
	check(tx.Commit())
	var body string
	check(must(pool.Prepare("SELECT body FROM notes WHERE id = ?")).QueryRow(id).Scan(&body))
	fmt.Println(body)
	idle := os.Getenv("IDLE")
	for err := os.WriteFile(idle, nil, 0o600); err == nil; _, err = os.Stat(idle) {
		time.Sleep(20 * time.Millisecond)
	}
}
