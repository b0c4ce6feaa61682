"""A schema with every column type, and the keys, views, procedures and names that cause trouble."""

TYPES = [
    *["TINYINT", "TINYINT(1)", "BOOLEAN", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"],
    *["INT UNSIGNED", "INT(5) UNSIGNED ZEROFILL", "BIGINT UNSIGNED"],
    *["DECIMAL", "DECIMAL(12,4)", "NUMERIC(5) UNSIGNED", "FLOAT", "FLOAT(7,3)", "DOUBLE", "REAL"],
    *["DOUBLE(10,2)", "BIT", "BIT(17)"],
    *["DATE", "DATETIME", "DATETIME(6)", "TIMESTAMP NULL", "TIMESTAMP(3) NULL", "TIME", "TIME(2)"],
    *["YEAR", "CHAR(3)", "VARCHAR(40)", "NATIONAL VARCHAR(5)", "VARCHAR(9) CHARACTER SET latin1"],
    *["VARCHAR(9) COLLATE utf8mb4_unicode_ci", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT"],
    *["BINARY(4)", "VARBINARY(8)", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB"],
    *["ENUM('small','it''s, (large)')", "SET('a','b')", "JSON"],
    *["GEOMETRY", "POINT", "LINESTRING", "POLYGON"],
    *["MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"],
]
MARIADB_TYPES = ["UUID", "INET4", "INET6"]

SHOP = """
CREATE TABLE customers (
    id INT PRIMARY KEY COMMENT 'Never reused',
    Name VARCHAR(80) NOT NULL COMMENT 'As typed: ''Zoë'', 顧客',
    country CHAR(2)
) COMMENT 'People who buy';;
CREATE TABLE orders (
    region INT, id INT, customer_id INT, total DECIMAL(10,2), placed DATETIME,
    doubled DECIMAL(11,2) AS (total * 2),
    PRIMARY KEY (region, id),
    CONSTRAINT buyer FOREIGN KEY (customer_id) REFERENCES customers (id)
);;
CREATE TABLE OrderLines (
    Line INT PRIMARY KEY, OrderId INT, Region INT,
    CONSTRAINT parent FOREIGN KEY (Region, OrderId) REFERENCES orders (region, id)
);;
CREATE TABLE unique_only (code INT NOT NULL UNIQUE);;
CREATE TABLE archive (id INT, total DECIMAL(10,2));;
CREATE TABLE `Größe, (netto) 表` (`a,b (c)` INT PRIMARY KEY, `with.dot` TEXT, `100%` INT);;
CREATE VIEW big_orders AS
    SELECT o.id, c.Name AS customer, o.total * 1.2 AS gross, 1 AS one
    FROM orders o JOIN customers c ON c.id = o.customer_id WHERE o.total > 100;;
CREATE VIEW by_country AS
    SELECT c.country, count(*) AS n, sum(o.total) AS total, concat(c.country, max(c.Name)) AS label
    FROM customers c LEFT JOIN orders o ON o.customer_id = c.id GROUP BY c.country;;
CREATE VIEW on_a_view AS SELECT * FROM big_orders;;
CREATE VIEW everything AS SELECT id, total FROM orders UNION ALL SELECT id, total FROM archive;;
CREATE VIEW ranked AS
    WITH sums AS (SELECT customer_id, sum(total) AS spent FROM orders GROUP BY customer_id)
    SELECT customer_id, rank() OVER (ORDER BY spent DESC) AS place FROM sums;;
CREATE VIEW nested AS
    SELECT d.id, (SELECT max(total) FROM archive) AS top FROM (SELECT id FROM customers) d;;
CREATE VIEW MixedCase AS SELECT Line AS LineNumber, OrderId FROM OrderLines;;
CREATE VIEW `odd (view)` AS SELECT `a,b (c)`, `100%` FROM `Größe, (netto) 表`;;
CREATE VIEW constant AS SELECT 1 AS one;;
CREATE PROCEDURE archive_orders(IN cutoff DATETIME) COMMENT 'Runs nightly'
BEGIN
    DECLARE moved INT DEFAULT 0;
    INSERT INTO archive (id, total) SELECT id, total FROM orders WHERE placed < cutoff;
    IF moved = 0 THEN
        UPDATE customers SET country = 'XX' WHERE country IS NULL;
    END IF;
END;;
CREATE PROCEDURE nightly() BEGIN CALL archive_orders(now()); END;;
CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN n * 2
"""

BILLING = """
CREATE TABLE invoices (
    id INT PRIMARY KEY, customer_id INT,
    CONSTRAINT payer FOREIGN KEY (customer_id) REFERENCES `{shop}`.customers (id)
);;
CREATE VIEW owing AS
    SELECT i.id, c.Name FROM invoices i JOIN `{shop}`.customers c ON c.id = i.customer_id
"""


def create(server, prefix):
    """Two databases whose names start with `prefix`."""
    shop = server.create_database(f"{prefix}_shop")
    billing = server.create_database(f"{prefix}_Billing")
    [(version,)] = server.execute("SELECT version()")
    types = TYPES + (MARIADB_TYPES if "MariaDB" in version else [])
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(types))
    shop.execute(f"CREATE TABLE every_type ({columns})", *SHOP.split(";;"))
    billing.execute(*BILLING.format(shop=shop.name).split(";;"))
    return shop, billing
