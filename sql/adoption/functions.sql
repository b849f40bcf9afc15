-- The other functions that a wide column or a large ID may break, as far as their text tells.

-- The first argument that seems to take one of these IDs as an integer. One that was declared with
-- %TYPE is an integer, since PostgreSQL looked that type up once and for all.
CREATE FUNCTION snowflake_internal.integer_argument(function pg_catalog.pg_proc, source text, names text, linked text[])
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT coalesce(name, '$' || place)
    FROM unnest(function.proargtypes::oid[], ARRAY(
             SELECT nullif(lower(name), '')
             FROM unnest(function.proargnames, function.proargmodes) AS parameter (name, mode)
             WHERE coalesce(mode, 'i') IN ('i', 'b', 'v'))) WITH ORDINALITY AS argument (type, name, place)
    WHERE CASE
        WHEN type IN ('int2[]'::regtype, 'int4[]'::regtype) THEN name ~ format('(^|_)(%s)s$', names)
        WHEN type IN ('int2'::regtype, 'int4'::regtype) THEN name ~ format('(^|_)(%s)$', names) OR EXISTS (
            SELECT FROM snowflake_internal.columns_meeting_id(regexp_replace(
                source,
                concat('\$', place, '\M', '|(?<![\w.])(\w+\.)?' || snowflake_internal.regexp_quote(name) || '\M'),
                '<id>', 'g')) AS met
            WHERE (met.col).attrelid || '.' || (met.col).attnum = ANY (linked)) END
    ORDER BY place LIMIT 1
$$;

CREATE FUNCTION snowflake_internal.function_concerns(tbl regclass, col name) RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET standard_conforming_strings = on AS $$
DECLARE
    linked CONSTANT text[] := ARRAY(SELECT attrelid || '.' || attnum FROM snowflake_internal.linked_columns(tbl, col));
    narrow CONSTANT oid[] := ARRAY(SELECT attrelid FROM snowflake_internal.narrow_columns(tbl, col));
    names CONSTANT text := string_agg(DISTINCT snowflake_internal.regexp_quote(name), '|')
        FROM pg_class, unnest(snowflake_internal.reference_names(relname, col)) AS name WHERE oid = tbl;
    -- It captures the variable that takes the new row's ID, if there is one.
    insertion CONSTANT text := format(
        '\minsert\s+into\s+%s[^;]*\mreturning\s+(?:\w+\.)?%s\s*(?:into\s+(?:strict\s+)?(\w+)|;|$)',
        snowflake_internal.name_pattern(tbl), snowflake_internal.regexp_quote(lower(col)));
    tables text;
    columns text;
BEGIN
    SELECT format('\m(%s)\M', string_agg(DISTINCT snowflake_internal.regexp_quote(lower(relname)), '|')),
           string_agg(DISTINCT snowflake_internal.regexp_quote(lower(attname)), '|')
    INTO tables, columns FROM snowflake_internal.linked_columns(tbl, col) JOIN pg_class ON oid = attrelid
    WHERE NOT relispartition;

    RETURN QUERY
    WITH functions AS MATERIALIZED (
        SELECT pg_proc AS function, oid::regprocedure::text AS name, source, source ~ tables AS has_tables
        FROM pg_proc, snowflake_internal.bare_code(coalesce(pg_get_function_sqlbody(oid), prosrc)) AS source
        WHERE oid >= 16384 AND NOT EXISTS (
            SELECT FROM pg_depend WHERE (classid, objid, deptype) = (pg_proc.tableoid, oid, 'e'))
    )
    SELECT NULL, name, format('function %s %s', name, message), detail, hint FROM functions, LATERAL (
        SELECT 'seems to take the ID as an integer',
               format('Its argument %s is too small for a large ID. A call that passes the column fails as soon as '
                      'that is bigint, whatever the value.', argument),
               'Define the function again with bigint. %TYPE in an argument does not follow the column.'
        FROM snowflake_internal.integer_argument(
            function, CASE WHEN has_tables THEN source END, names, linked) AS argument
        WHERE argument IS NOT NULL
        UNION ALL
        SELECT 'seems to keep the ID in an integer', format('It has "%s", which a large ID would overflow.', piece),
               'Change that to bigint.'
        FROM substring(
            source, format('\m(?:\w*_)?(?:%s)(?:\s*::\s*|\s+)%s', names, snowflake_internal.integer_pattern())) AS piece
        WHERE piece IS NOT NULL
        UNION ALL
        SELECT 'seems to read a new row''s ID as an integer', 'A large ID would overflow the result of RETURNING.',
               'Make the variable and the result of the function bigint.'
        WHERE has_tables AND EXISTS (
            SELECT FROM regexp_matches(source, insertion, 'g') AS match, LATERAL (SELECT match[2]) AS taken (variable)
            WHERE source ~ ('\m' || variable || '\s+' || snowflake_internal.integer_pattern())
               OR (function).prorettype IN ('int2'::regtype, 'int4'::regtype) AND (
                   variable IS NULL OR variable = ANY ((function).proargnames)
                   OR source ~ ('\mreturn\s+' || variable || '\s*;')))
        UNION ALL
        SELECT 'returns a query whose types may no longer match',
               'RETURN QUERY fails unless each column has just the type of the result, and '
               'the tables are widened one after the other.',
               'Declare the result with bigint, or cast the column to the type that the result has at the time.'
        WHERE cardinality(narrow) > 0 AND has_tables
          AND source ~ format('\mreturn\s+query\s[^;]*\m(%s)\M', columns) AND (
            (function).prorettype IN (SELECT reltype FROM pg_class WHERE oid = ANY (narrow))
            OR ((function).prorettype || ARRAY(
                    SELECT type FROM unnest((function).proallargtypes, (function).proargmodes) AS result (type, mode)
                    WHERE mode IN ('o', 'b', 't'))) && '{int2,int4}'::regtype[]::oid[])
    ) AS found (message, detail, hint);
END $$;
