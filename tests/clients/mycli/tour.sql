\dt;
\dt items;
SELECT * FROM items ORDER BY id;
CALL overview(2, @total);
SELECT @total;
