// mysql2, through its pool.
const mysql = require('mysql2/promise');

const { env } = process;
const account = { user: env.DB_USER, password: env.DB_PASSWORD, database: env.DB_NAME };
const pool = mysql.createPool({
  host: env.DB_HOST,
  port: env.DB_PORT,
  ...account,
  allowPublicKeyRetrieval: true,
  connectionLimit: 4,
  multipleStatements: true,
});
const show = (value) => console.log(JSON.stringify(value));

async function tour() {
  const select = 'SELECT * FROM items WHERE id >= ? ORDER BY id';
  show((await pool.query(select, [1]))[0]);
  show((await pool.execute(select, [1]))[0]);
  show((await pool.query('CALL overview(2, @total); SELECT @total'))[0]);
  const lookups = Array.from({ length: 40 }, (_, n) => pool.execute('SELECT n FROM numbers WHERE n = ?', [n]));
  show((await Promise.all(lookups)).map(([rows]) => rows[0].n));

  const conn = await pool.getConnection();
  await conn.beginTransaction();
  show((await conn.query('INSERT INTO kinds VALUES ?', [[[3, "'"], [4, '\\']]]))[0]);
  show(await conn.execute('INSERT INTO kinds VALUES (1, ?)', ['again']).catch((error) => error.message));
  await conn.rollback();

  let sum = 0;
  for await (const row of conn.connection.query('SELECT n FROM numbers').stream()) sum += row.n;
  show(sum);

  await conn.query('SET @a = 1');
  await conn.changeUser(account);
  await conn.ping();
  show((await conn.query('SELECT @a'))[0]);
}

async function refusal() {
  const id = async () => (await pool.query('SELECT CONNECTION_ID() AS id'))[0][0].id;
  const before = await id();
  await pool.execute('SELECT name FROM items WHERE id = ?', [1]).catch((error) => console.log(`error ${error.errno}`));
  if ((await id()) === before) console.log('same connection');
}

async function version() {
  console.log(`${require('mysql2/package.json').version}, Node ${process.versions.node}`);
}

({ version, tour, refusal })[process.argv[2]]().then(() => pool.end());
