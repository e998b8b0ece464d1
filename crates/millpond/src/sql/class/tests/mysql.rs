use super::{Dialect, check};

#[test]
fn application_sql_is_clean() {
    check(
        Dialect::MySql,
        r#"[read]
        SELECT IF(a, 'it\'s; SET a = 1', "f()"), SLEEP(?), connection_id(), @x, @@sql_mode # f()
        SELECT /*!40001 SQL_NO_CACHE */ a FROM t USE INDEX (i) WHERE MATCH (a) AGAINST (?)
        SELECT CAST(a AS DECIMAL(9, 2)), CONVERT(b, CHAR(9)), sum(c) OVER (ORDER BY a) FROM t
        SHOW CREATE TABLE t
        DESCRIBE t
        [read locks]
        SELECT a FROM t LOCK IN SHARE MODE
        [write]
        INSERT IGNORE `t` (a) VALUES (@x) ON DUPLICATE KEY UPDATE a = VALUES(a)
        REPLACE t (a) VALUE (1)
        UPDATE t SET t.a := 1
        SELECT NEXT VALUE FOR s
        ANALYZE FORMAT=JSON DELETE FROM t
        LOAD DATA INFILE 'f' INTO TABLE t (a, b)
        KILL QUERY 7
        [begin]
        START TRANSACTION READ ONLY"#,
    );
}

#[test]
fn ddl_commits_and_its_bodies_do_not_run() {
    check(
        Dialect::MySql,
        "[ddl parts]
        CREATE TABLE t (a varchar(9), KEY k (a(3))) /*!50100 PARTITION BY HASH (a) */
        ALTER TABLE t ADD INDEX i (a)
        TRUNCATE t
        ANALYZE TABLE t
        FLUSH PRIVILEGES
        CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET @a := 1
        CREATE DEFINER = 'a'@'b' PROCEDURE p() BEGIN SET @a = 1; SET @b = 2; COMMIT; END;
        CREATE PROCEDURE p() l: BEGIN IF a THEN BEGIN END; SET @a = 1; END IF; SET @b = 1; END l
        [state ddl parts]
        CREATE PROCEDURE p() BEGIN SELECT CASE WHEN a THEN 1 END; END; SET @a = 1
        CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.a = 1; SET @a = 1
        CREATE TABLE t SELECT @a := 1
        [unknown ddl locks parts]
        CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW IF a THEN SET @a = 1; SET @b = 1; END IF
        CREATE PROCEDURE p() BEGIN SELECT begin FROM t; END; SET @a = 1",
    );
}

#[test]
fn session_state_is_seen() {
    check(
        Dialect::MySql,
        "[state]
        SET NAMES utf8mb4
        SET TRANSACTION READ ONLY
        /*!40101 SET @a = 1 */
        USE other
        SELECT@a:=1
        SELECT @a.b := 1
        SELECT @`a b` := 1
        SELECT 1 INTO@a
        SELECT 1--@a:=1
        SELECT RELEASE_LOCK('a')
        CREATE OR REPLACE TEMPORARY TABLE t (a int)
        PREPARE p FROM 'SELECT 1'
        HANDLER t OPEN
        [state begin]
        XA START 'a'
        [state locks]
        SELECT `GET_LOCK`('a', 1)
        [state locks parts]
        SELECT 1 /*M!100100 , @a := 1 */
        DO GET_LOCK('a', 1)
        [state ddl parts]
        SET autocommit = 1
        UNLOCK TABLES
        [state ddl locks parts]
        LOCK TABLES t WRITE
        FLUSH TABLES WITH READ LOCK",
    );
}

#[test]
fn doubt_is_unknown() {
    check(
        Dialect::MySql,
        "[unknown]
        SELECT f()
        SELECT app.now()
        SELECT `count`(1)
        SET GLOBAL max_connections = 9
        SET @@global.max_connections = 9
        SET STATEMENT max_statement_time = 1 FOR SELECT 1
        LOAD DATA INFILE 'f' INTO TABLE t (@a) SET a = @a
        [unknown ddl parts]
        SET PASSWORD = 'a'
        SET DEFAULT ROLE r
        SET STATEMENT lock_wait_timeout = 1 FOR DROP TABLE t
        [unknown locks parts]
        CALL p(@a)
        EXECUTE IMMEDIATE 'SET @a = 1'
        BEGIN NOT ATOMIC DECLARE a int; SET a = 1; END
        /*!99999 SELECT 1, */ SET @a = 1
        SELECT 'open",
    );
}
