<?php
// PDO with the settings that Laravel gives it.

$env = getenv();
$source = "mysql:host={$env['DB_HOST']};port={$env['DB_PORT']}";
$db = new PDO($source, $env['DB_USER'], $env['DB_PASSWORD'], [PDO::ATTR_EMULATE_PREPARES => false]);
$db->exec("use `{$env['DB_NAME']}`;");
$db->prepare("set names 'utf8mb4' collate 'utf8mb4_unicode_ci'")->execute();
$db->prepare("set session sql_mode='ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES,NO_ENGINE_SUBSTITUTION'")->execute();

$db->beginTransaction();
$db->prepare('INSERT INTO notes (body) VALUES (?)')->execute(['hello']);
$id = $db->lastInsertId();
$db->commit();
$select = $db->prepare('SELECT body FROM notes WHERE id = ?');
$select->execute([$id]);
echo $select->fetchColumn(), "\n";
require __DIR__ . '/idle.php';
