-- Written by "make script" from the other files in sql/. Edit those.

\echo Use "ALTER EXTENSION snowflake_ext UPDATE" to load this file. \quit

-- A session keeps the library that it first loaded, and a server the one that it
-- preloaded. Say so now, or an older one would fail halfway through this script.
DO $$
DECLARE
    loaded pg_catalog.text := '0.1.0';  -- the one release that can't be asked
BEGIN
    BEGIN
        CREATE FUNCTION snowflake_library_version() RETURNS pg_catalog.text
        AS 'MODULE_PATHNAME', 'library_version_wrapper' LANGUAGE c;
        loaded := snowflake_library_version();
        DROP FUNCTION snowflake_library_version();
    EXCEPTION WHEN undefined_function THEN
        NULL;
    END;
    IF pg_catalog.string_to_array(loaded, '.')::integer[]
       OPERATOR(pg_catalog.<) pg_catalog.string_to_array('0.3.0', '.')::integer[] THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = pg_catalog.format(
                'this session runs the library of snowflake_ext %s, and needs that of 0.3.0', loaded),
            HINT = 'Connect again. If the library is in shared_preload_libraries, restart the server.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.without_not_null_names(shape text[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT regexp_replace(fact, format('^(%1$s: NOT NULL )%1$s (%1$s)$', identifier), E'\\1\\2')
                 FROM unnest(shape) AS fact)
    FROM (VALUES ('(?:"[^"]*"|[^" ])+')) AS patterns (identifier)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.check_shape(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shape text[] := snowflake_internal.move_shape(m);
    changes text[];
BEGIN
    IF shape = m.shape THEN
        RETURN;
    END IF;
    -- A dump or pg_upgrade may have brought the move from a server that differs in this.
    IF shape = snowflake_internal.without_not_null_names(shape)
       OR m.shape = snowflake_internal.without_not_null_names(m.shape) THEN
        shape := snowflake_internal.without_not_null_names(shape);
        m.shape := snowflake_internal.without_not_null_names(m.shape);
    END IF;
    changes := ARRAY(
        (SELECT 'Gone from ' || unnest(m.shape) EXCEPT SELECT 'Gone from ' || unnest(shape))
        UNION ALL
        (SELECT 'New in ' || unnest(shape) EXCEPT SELECT 'New in ' || unnest(m.shape))
        ORDER BY 1 LIMIT 20);
    IF cardinality(changes) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the tables have been altered since the move of %s %s', m.source,
                             CASE WHEN m.is_switched THEN 'switched' ELSE 'began' END),
            DETAIL = array_to_string(changes, E'\n'),
            HINT = format('Take the changes back and call again, or end the move with %s().',
                          CASE WHEN m.is_switched THEN 'snowflake_move_finish' ELSE 'snowflake_move_undo' END);
    END IF;
END $$;
