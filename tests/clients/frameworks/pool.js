const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const mysql = require('mysql2/promise');

async function main({ env }) {
  const account = { user: env.DB_USER, password: env.DB_PASSWORD, database: env.DB_NAME };
  const pool = mysql.createPool({ host: env.DB_HOST, port: env.DB_PORT, ...account, allowPublicKeyRetrieval: true });
  const conn = await pool.getConnection();
  await conn.query("SET time_zone = '+00:00'");
  await conn.beginTransaction();
  const [{ insertId }] = await conn.execute('INSERT INTO notes (body) VALUES (?)', ['hello']);
  await conn.commit();
  conn.release();
  const [[{ body }]] = await pool.execute('SELECT body FROM notes WHERE id = ?', [insertId]);
  console.log(body);
  for (fs.writeFileSync(env.IDLE, ''); fs.existsSync(env.IDLE); ) await sleep(20);
  await pool.end();
}

main(process);
