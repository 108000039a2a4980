CREATE TABLE kinds (id INT PRIMARY KEY, label VARCHAR(20) NOT NULL UNIQUE);
CREATE TABLE items (
  id INT PRIMARY KEY,
  kind INT,
  name VARCHAR(40) NOT NULL COMMENT 'shown to buyers',
  price DECIMAL(8, 2) DEFAULT 0,
  weight DOUBLE,
  made DATETIME(3),
  photo LONGBLOB,
  CONSTRAINT item_kind FOREIGN KEY (kind) REFERENCES kinds (id)
);
INSERT INTO kinds VALUES (1, 'tool'), (2, 'toy');
INSERT INTO items VALUES
  (1, 1, 'it''s a "saw"', 12.50, 0.25, '2026-02-03 04:05:06.789', 0x00FF275C),
  (2, 2, '风筝 🪁', 3.00, 1e-3, '1999-12-31 23:59:59', ''),
  (3, NULL, '', NULL, NULL, NULL, NULL);

CREATE VIEW digits AS
WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 9) SELECT n FROM d;
CREATE TABLE numbers (n INT PRIMARY KEY);
INSERT INTO numbers SELECT a.n + 10 * b.n + 100 * c.n + 1000 * d.n FROM digits a, digits b, digits c, digits d;

CREATE PROCEDURE overview(IN wanted INT, OUT total INT)
BEGIN
  SELECT name FROM items WHERE id = wanted;
  SELECT label FROM kinds ORDER BY id;
  SELECT COUNT(*) INTO total FROM items;
END
