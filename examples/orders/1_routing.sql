-- A stored procedure that routes to 8 databases of 16 tables each.

CREATE EXTENSION dblink;
CREATE EXTENSION postgres_fdw;

-- Here the databases share this server. Database n appears as the schema db<n>.
SELECT format('CREATE DATABASE db%s', n) FROM generate_series(0, 7) AS n \gexec
DO $$
BEGIN
    FOR db IN 0 .. 7 LOOP
        EXECUTE format($sql$
            CREATE SERVER db%1$s FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (dbname 'db%1$s', host %2$L, port %3$L);
            CREATE USER MAPPING FOR CURRENT_USER SERVER db%1$s OPTIONS (user %4$L);
            CREATE SCHEMA db%1$s
        $sql$, db, current_setting('unix_socket_directories'), current_setting('port'), user);
        PERFORM dblink_exec('db' || db, string_agg(format(
            'CREATE TABLE orders_%s (order_id bigint PRIMARY KEY, user_id bigint, amount numeric)',
            n), ';'))
        FROM generate_series(0, 15) AS n;
        EXECUTE format('IMPORT FOREIGN SCHEMA public FROM SERVER db%1$s INTO db%1$s', db);
    END LOOP;
END $$;

CREATE PROCEDURE route_order(user_id bigint, amount numeric, INOUT order_id bigint DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    route record := gene_key_route(user_id, 8, 16);
BEGIN
    order_id := gene_next(user_id);
    EXECUTE format('INSERT INTO db%s.orders_%s VALUES ($1, $2, $3)',
                   route.db_index, route.table_index)
    USING order_id, user_id, amount;
END $$;

-- The order's ID leads to the same table as its user did.
CREATE FUNCTION routed_amount(order_id bigint, OUT amount numeric) LANGUAGE plpgsql AS $$
DECLARE
    route record := gene_route(order_id, 8, 16);
BEGIN
    EXECUTE format('SELECT amount FROM db%s.orders_%s WHERE order_id = $1',
                   route.db_index, route.table_index)
    INTO amount USING order_id;
END $$;

CALL route_order(1001, 19.90) \gset
SELECT *, routed_amount(:order_id) FROM gene_route(:order_id, 8, 16);
