-- The users and tables of `make run`. Each user's password is its name.
CREATE DATABASE shop;
USE shop;

CREATE USER admin IDENTIFIED BY 'admin', app IDENTIFIED BY 'app', bi IDENTIFIED BY 'bi';
GRANT ALL ON shop.* TO admin;
GRANT SELECT, INSERT, UPDATE, DELETE ON shop.* TO app;
GRANT SELECT ON shop.* TO bi;

CREATE TABLE customers (
  id INT PRIMARY KEY,
  name VARCHAR(40) NOT NULL,
  country CHAR(2) NOT NULL
);
CREATE TABLE orders (
  id INT PRIMARY KEY AUTO_INCREMENT,
  customer_id INT NOT NULL,
  placed DATE NOT NULL,
  total DECIMAL(8, 2) NOT NULL,
  KEY (customer_id)
);

INSERT INTO customers
WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 1000)
SELECT n, CONCAT('customer ', n), ELT(1 + n % 5, 'BR', 'DE', 'IN', 'JP', 'US') FROM counter;

INSERT INTO orders (customer_id, placed, total)
SELECT c.id, CURRENT_DATE - INTERVAL (c.id * k.id % 365) DAY, 5 + CRC32(c.id * 100 + k.id) % 20000 / 100
FROM customers c JOIN customers k ON k.id <= 100;
