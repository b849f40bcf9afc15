-- Moving a small table that has no key, as a widening may have to.
--
-- An entry of its log stands for the whole table, and to replay it is to copy all the rows again.
-- The mirror finds a row by all its values. Rows that are alike need not be told apart.

-- A statement that replays the whole log, and gives a "replayed".
CREATE FUNCTION snowflake_internal.keyless_replay(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'WITH taken AS (DELETE FROM %s RETURNING 1),
              removed AS (DELETE FROM %s WHERE EXISTS (TABLE taken) RETURNING 1),
              added AS (%s WHERE EXISTS (TABLE taken) AND (SELECT pg_catalog.count(*) FROM removed) IS NOT NULL)
         SELECT ROW(pg_catalog.count(*), true, 0) FROM taken',
        snowflake_internal.move_object(m, '_log'), m.target,
        snowflake_internal.insertion(m, m.source::text, m.target::text));
END $$;

-- A query for a row that one table has more often than the other, unless the log excuses that.
CREATE FUNCTION snowflake_internal.keyless_difference(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'SELECT image FROM (SELECT %1$s::text COLLATE "C", 1 FROM %2$s AS s
                            UNION ALL SELECT %1$s::text, -1 FROM %3$s AS s) AS images (image, n)
         WHERE NOT EXISTS (TABLE %4$s)
         GROUP BY image HAVING pg_catalog.sum(n) OPERATOR(pg_catalog.<>) 0::bigint LIMIT 1',
        snowflake_internal.row_image(m, 's'), m.source, m.target, snowflake_internal.move_object(m, '_log'));
END $$;

-- The trigger's code for mirroring a change. It reads the whole target to find a row, so a statement
-- that has run for a second logs instead.
CREATE FUNCTION snowflake_internal.keyless_mirror(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format($code$
        IF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
            INSERT INTO %1$s (%2$s) VALUES (%3$s);
        ELSIF pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.statement_timestamp()
              OPERATOR(pg_catalog.>) interval '1 s' THEN
            PERFORM WHERE false;
        ELSIF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
            UPDATE %1$s AS t SET (%2$s) = ROW(%3$s) WHERE %4$s;
        ELSE
            DELETE FROM %1$s AS t WHERE %4$s;
        END IF;
        IF FOUND THEN
            RETURN NULL;
        END IF;$code$,
        target, columns, sources, format(
            '(t.snowflake_move_table, t.snowflake_move_row) OPERATOR(pg_catalog.=) (
                SELECT s.snowflake_move_table, s.snowflake_move_row FROM %s AS s
                WHERE pg_catalog.record_image_eq(%s, %s) LIMIT 1)',
            target, snowflake_internal.row_image(m, 's'), snowflake_internal.row_image(m, 'OLD')))
    FROM snowflake_internal.move_object(m, '_target_guard') AS target, snowflake_internal.written(m, 'NEW');
END $$;
