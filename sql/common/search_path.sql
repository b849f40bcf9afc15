-- Running a statement under the caller's search_path.
--
-- Our own code runs under a fixed search_path, so that no user's object can
-- stand in for one of PostgreSQL's. But a statement on a user's table may run
-- that user's event triggers, constraints, index expressions and policies, which
-- expect the path of the session. A public function therefore only passes that
-- path on (src/pg/executor/entry.rs), and such statements go through the functions
-- below. Every name in those statements must carry its schema.

-- The SET clause undoes set_config() when the function returns.
CREATE FUNCTION snowflake_internal.execute_with_path(statement text, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE statement;
END $$;

CREATE FUNCTION snowflake_internal.query_with_path(query text, path text) RETURNS SETOF record
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    RETURN QUERY EXECUTE query;
END $$;

-- A relation's name under any path. The text of a regclass won't do, because it
-- leaves out the schema of a temporary table.
CREATE FUNCTION snowflake_internal.qualified_name(rel regclass) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%I.%I', VARIADIC object_names)
    FROM pg_identify_object_as_address('pg_class'::regclass, rel, 0)
    WHERE object_names IS NOT NULL
$$;

-- What pg_get_constraintdef() or its like gives under the caller's search_path, which is
-- the one under which the text will be read again.
CREATE FUNCTION snowflake_internal.definition(getter name, object oid, path text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT text FROM snowflake_internal.query_with_path(
        format('SELECT pg_catalog.%I(%L::pg_catalog.oid)', getter, object), path) AS (text text)
$$;
