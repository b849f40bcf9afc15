-- Finding IDs that collided.

CREATE FUNCTION snowflake_duplicates(tables regclass[], col name)
RETURNS TABLE (id bigint, occurrences bigint, found_in regclass[])
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scans text;
    read_twice regclass;
BEGIN
    IF cardinality(tables) = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'tables must name at least one table';
    ELSIF EXISTS (SELECT FROM unnest(tables) AS rel WHERE rel IS NULL) THEN
        RAISE null_value_not_allowed USING MESSAGE = 'tables must not contain nulls';
    END IF;
    PERFORM snowflake_internal.integer_column(rel, col) FROM unnest(tables) AS rel;

    -- A table that is listed twice, or beside its parent, is read once.
    WITH RECURSIVE covered (root, rel) AS (
        SELECT inhparent, inhrelid FROM pg_inherits WHERE inhparent = ANY (tables)
        UNION
        SELECT root, inhrelid FROM pg_inherits JOIN covered ON inhparent = rel
    ), roots AS (
        SELECT oid, relkind FROM pg_class
        WHERE oid = ANY (tables) AND oid NOT IN (SELECT rel FROM covered)
    )
    SELECT string_agg(format('SELECT %I::bigint, %s FROM %s', col,
                             CASE WHEN relkind = 'v' OR oid IN (SELECT rel FROM snowflake_internal.citus_tables())
                                  THEN oid || '::oid' ELSE 'tableoid' END,
                             oid::regclass), ' UNION ALL '),
           (SELECT rel FROM covered JOIN roots ON root = oid GROUP BY rel HAVING count(*) > 1 LIMIT 1)
    INTO scans, read_twice FROM roots;
    IF read_twice IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s inherits from more than one of the tables', read_twice),
            HINT = 'Check its parents in separate calls.';
    END IF;

    -- DISTINCT rules out hashing the groups: one sort does it, within work_mem.
    RETURN QUERY EXECUTE format(
        'SELECT id, count(*), array_agg(DISTINCT rel)::regclass[] FROM (%s) AS ids (id, rel)
         WHERE id IS NOT NULL GROUP BY id HAVING count(*) > 1 ORDER BY id', scans);
END $$;
COMMENT ON FUNCTION snowflake_duplicates(regclass[], name)
IS 'the IDs that occur more than once in a column of these tables, and where';
