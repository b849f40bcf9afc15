-- Copying, replaying and comparing the rows of a move.

-- The values of a key as constants. They have the log's types, which suit both tables.
CREATE FUNCTION snowflake_internal.key_constants(m snowflake_internal.move, key text[]) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT format('%L::%s', key[attnum], format_type(atttypid, -1))
                 FROM snowflake_internal.columns_of(snowflake_internal.move_object(m, '_log')::regclass)
                 WHERE attnum <= cardinality(key));
END $$;

-- The condition that a table's key is above one bound and not above another. A null bound is
-- none. An index scan may stop only at the first column of a comparison of rows, and so would
-- read all the rows of a large tenant for each batch. Hence the equalities for the columns
-- that the bounds start with alike.
CREATE FUNCTION snowflake_internal.key_between(m snowflake_internal.move, low text[], high text[])
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lows CONSTANT text[] := snowflake_internal.key_constants(m, low);
    highs CONSTANT text[] := snowflake_internal.key_constants(m, high);
    alike integer := 0;
BEGIN
    WHILE alike + 1 < cardinality(m.key) AND low[alike + 1] = high[alike + 1] LOOP
        alike := alike + 1;
    END LOOP;
    RETURN coalesce(string_agg(format(
               'ROW(%s) OPERATOR(%s%s) ROW(%s)', snowflake_internal.listed(columns, '%1$I'),
               CASE WHEN m.key_operators[1] = ALL (m.key_operators) THEN quote_ident(m.key_operators[1]) || '.' END,
               operator, array_to_string(constants, ', ')), ' AND '), 'true')
           FROM (VALUES (m.key[:alike], '=', lows[:alike]),
                        (m.key[alike + 1:], '>', lows[alike + 1:]),
                        (m.key[alike + 1:], '<=', highs[alike + 1:])) AS tests (columns, operator, constants)
           WHERE cardinality(constants) > 0;
END $$;

-- A key of the source between two bounds: the nth, or for a null n the last. It is null if
-- there is none.
CREATE FUNCTION snowflake_internal.nth_key(m snowflake_internal.move, low text[], high text[], n integer)
RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
    SELECT snowflake_internal.on_rows(m, format(
        'SELECT ARRAY[%s] FROM (SELECT %s FROM %s WHERE %s ORDER BY %s OFFSET %s LIMIT 1) AS s',
        snowflake_internal.listed(m.key, 'pg_catalog.concat(%1$I)'),
        snowflake_internal.listed(m.key, '%1$I'), m.source, snowflake_internal.key_between(m, low, high),
        snowflake_internal.listed(m.key, CASE WHEN n IS NULL THEN '%1$I DESC' ELSE '%1$I' END),
        coalesce(n - 1, 0)))::text[]
    WHERE cardinality(m.key) > 0
$$;

-- The first key that a query gives, as PostgreSQL shows one in an error.
CREATE FUNCTION snowflake_internal.shown_key(m snowflake_internal.move, query text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT '(' || snowflake_internal.listed(m.key, '%1$I') || ')=(' || snowflake_internal.on_rows(m, format(
        $query$SELECT pg_catalog.concat_ws(', ', %1$s) FROM (%2$s LIMIT 1) AS l (%1$s)$query$,
        snowflake_internal.listed(m.key, 'key_%2$s'), query)) || ')'
$$;

-- A statement that copies the rows up to a key, and gives their number.
--
-- A row may collide in a unique index with the outdated copy of another. Such a copy's key
-- is in the log, so with "evicts" all those copies are deleted first. What is then in the
-- target is a part of one snapshot of the source, and any error is the row's own.
CREATE FUNCTION snowflake_internal.copy_statement(m snowflake_internal.move, high text[], evicts boolean)
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
        'WITH removed AS (DELETE FROM %s AS t USING %s AS l WHERE %L AND %s RETURNING 1),
              added AS (%s WHERE %s AND (SELECT pg_catalog.count(*) FROM removed) IS NOT NULL RETURNING 1)
         SELECT pg_catalog.count(*) FROM added',
        m.target, snowflake_internal.move_object(m, '_log'), evicts,
        snowflake_internal.same_key(m, 't.%1$I', 'l.key_%2$s'),
        snowflake_internal.insertion(m, m.source::text, m.target::text),
        snowflake_internal.key_between(m, m.copied_to, high))
$$;

-- The rest of a query for the entries of the log, oldest first. None is below the floor.
CREATE FUNCTION snowflake_internal.log_entries(m snowflake_internal.move, floor xid8) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('FROM %s WHERE writer OPERATOR(pg_catalog.>=) %L ORDER BY writer',
                  snowflake_internal.move_object(m, '_log'), floor);
END $$;

CREATE TYPE snowflake_internal.replayed AS (
    entries bigint,     -- taken from the log
    is_all boolean,     -- whether that left no committed entry
    floor xid8          -- no entry is below it, nor ever will be
);

-- A statement that replays entries of the log, and gives a "replayed". It evicts likewise.
CREATE FUNCTION snowflake_internal.replay_statement(
    m snowflake_internal.move, floor xid8, n integer, evicts boolean)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'WITH taken AS (
             DELETE FROM %1$s WHERE ctid OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT ctid %2$s LIMIT %3$s))
             RETURNING *
         ), changed AS (
             SELECT DISTINCT l.* FROM (SELECT %4$s FROM taken) AS l
             LEFT JOIN %5$s AS s ON %6$s LEFT JOIN %7$s AS t ON %8$s WHERE %9$L OR %10$s
         ), removed AS (
             DELETE FROM %7$s AS t USING (TABLE changed UNION ALL SELECT %4$s FROM %1$s WHERE %9$L) AS l
             WHERE %8$s RETURNING 1
         ), added AS (
             %11$s JOIN changed AS l ON %6$s WHERE (SELECT pg_catalog.count(*) FROM removed) IS NOT NULL
         )
         SELECT ROW(entries, is_all,
                    least(pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()),
                          CASE WHEN NOT is_all THEN latest END))
         FROM (SELECT pg_catalog.count(*), pg_catalog.count(*) OPERATOR(pg_catalog.<) %3$s::bigint,
                      pg_catalog.max(writer) FROM taken) AS totals (entries, is_all, latest)',
        snowflake_internal.move_object(m, '_log'), snowflake_internal.log_entries(m, floor), n,
        snowflake_internal.listed(m.key, 'key_%2$s'),
        m.source, snowflake_internal.same_key(m, 's.%1$I', 'l.key_%2$s'),
        m.target, snowflake_internal.same_key(m, 't.%1$I', 'l.key_%2$s'),
        evicts, snowflake_internal.rows_differ(m), snowflake_internal.insertion(m, m.source::text, m.target::text));
END $$;

-- Copies up to n rows or, given a floor, replays up to n entries. It gives the statement's
-- result, and for a copy the last key. If that fails it evicts, and then halves n, so a row
-- that doesn't fit the target ends up alone in its batch and can be named.
--
-- The log and the target have no useful statistics, so the planner is held to the indexes.
CREATE FUNCTION snowflake_internal.transfer(
    m snowflake_internal.move, n integer, floor xid8, OUT result text, OUT high text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off AS $$
DECLARE
    evicts boolean := false;
BEGIN
    SET CONSTRAINTS ALL IMMEDIATE;
    LOOP
        IF floor IS NULL THEN
            high := coalesce(snowflake_internal.nth_key(m, m.copied_to, m.last_key, n), m.last_key);
        END IF;
        BEGIN
            result := snowflake_internal.on_rows(m, CASE
                WHEN m.key = '{}' THEN snowflake_internal.keyless_replay(m)
                WHEN floor IS NULL THEN snowflake_internal.copy_statement(m, high, evicts)
                ELSE snowflake_internal.replay_statement(m, floor, n, evicts) END);
            RETURN;
        EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded
                    OR plpgsql_error THEN
            IF m.key = '{}' THEN
                RAISE;
            ELSIF evicts AND n = 1 THEN
                RAISE USING ERRCODE = SQLSTATE,
                    MESSAGE = format('the row of %s with key %s does not fit %s', m.source,
                        snowflake_internal.shown_key(m, 'SELECT ' || CASE WHEN floor IS NULL
                            THEN array_to_string(snowflake_internal.key_constants(m, high), ', ')
                            ELSE '* ' || snowflake_internal.log_entries(m, floor) END), m.target),
                    DETAIL = format('PostgreSQL reported: %s.', SQLERRM),
                    HINT = 'Nothing is lost. Change or delete the row, and call again.';
            END IF;
            n := CASE WHEN evicts THEN n / 2 ELSE n END;
            evicts := true;
        END;
    END LOOP;
END $$;

-- Whether the log has more than n entries.
CREATE FUNCTION snowflake_internal.backlog_exceeds(m snowflake_internal.move, n integer, floor xid8)
RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
    SELECT snowflake_internal.as_owner(m, format(
        'SELECT 1 %s OFFSET %s LIMIT 1', snowflake_internal.log_entries(m, floor), n)) IS NOT NULL
$$;

-- Compares the tables between two bounds. A key that is in the log may differ, since it
-- will be replayed before the switch.
CREATE FUNCTION snowflake_internal.verify_rows(m snowflake_internal.move, low text[], high text[])
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    culprit CONSTANT text := CASE WHEN m.key = '{}' THEN snowflake_internal.on_rows(
        m, snowflake_internal.keyless_difference(m))
    ELSE snowflake_internal.shown_key(m, format(
        'WITH different (%1$s) AS MATERIALIZED (
             SELECT %2$s FROM (SELECT * FROM %3$s WHERE %5$s) AS s
             FULL JOIN (SELECT * FROM %4$s WHERE %5$s) AS t ON %6$s WHERE %7$s)
         SELECT * FROM different AS d WHERE NOT EXISTS (SELECT FROM %8$s AS l WHERE %9$s)',
        snowflake_internal.listed(m.key, 'key_%2$s'),
        snowflake_internal.listed(m.key, 'coalesce(s.%1$I, t.%1$I)'),
        m.source, m.target, snowflake_internal.key_between(m, low, high),
        snowflake_internal.same_key(m, 's.%1$I', 't.%1$I'), snowflake_internal.rows_differ(m),
        snowflake_internal.move_object(m, '_log'),
        snowflake_internal.same_key(m, 'd.key_%2$s', 'l.key_%2$s'))) END;
BEGIN
    IF culprit IS NOT NULL THEN
        RAISE data_exception USING
            MESSAGE = format('%s and %s differ at key %s', m.source, m.target, culprit),
            DETAIL = 'One of them was changed in a way that the move could not follow, or they '
                     'generate a column differently. They have not been switched.',
            HINT = format('Make the row in %s match, and call again.', m.target);
    END IF;
END $$;
