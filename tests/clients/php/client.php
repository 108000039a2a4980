<?php
// PDO over mysqlnd.

function connect(bool $emulatePrepares): PDO
{
    $env = getenv();
    $source = "mysql:host={$env['DB_HOST']};port={$env['DB_PORT']};dbname={$env['DB_NAME']};charset=utf8mb4";
    return new PDO($source, $env['DB_USER'], $env['DB_PASSWORD'], [
        PDO::ATTR_EMULATE_PREPARES => $emulatePrepares,
        PDO::ATTR_DEFAULT_FETCH_MODE => PDO::FETCH_ASSOC,
    ]);
}

function show(mixed $value): void
{
    echo json_encode($value, JSON_INVALID_UTF8_SUBSTITUTE), "\n";
}

function tour(PDO $db): void
{
    $select = $db->prepare('SELECT * FROM items WHERE id >= :id ORDER BY id');
    $select->execute(['id' => 1]);
    show([$select->fetchAll(), $select->getColumnMeta(3)]);

    $db->beginTransaction();
    $insert = $db->prepare('INSERT INTO kinds VALUES (?, ?)');
    $insert->execute([3, "'\\"]);
    try {
        $insert->execute([1, 'again']);
    } catch (PDOException $error) {
        show($error->errorInfo);
    }
    // PDO reads this from the server's status flags.
    show([$db->inTransaction(), $db->rollBack(), $db->inTransaction()]);

    $call = $db->prepare('CALL overview(?, @total)');
    $call->execute([2]);
    do {
        show($call->fetchAll());
    } while ($call->nextRowset());

    $db->setAttribute(PDO::MYSQL_ATTR_USE_BUFFERED_QUERY, false);
    show(array_sum($db->query('SELECT n FROM numbers')->fetchAll(PDO::FETCH_COLUMN)));
}

function refusal(PDO $db): void
{
    $id = fn () => $db->query('SELECT CONNECTION_ID()')->fetchColumn();
    $before = $id();
    $db->beginTransaction();
    try {
        $db->prepare('SELECT name FROM items WHERE id = ?')->execute([1]);
    } catch (PDOException $error) {
        echo "error {$error->errorInfo[1]}\n";
    }
    if ($db->commit() && $id() === $before) {
        echo "same connection\n";
    }
}

match ($argv[1]) {
    'version' => print(PHP_VERSION . "\n"),
    'tour' => array_map(tour(...), [connect(true), connect(false)]),
    'refusal' => refusal(connect(false)),
};
