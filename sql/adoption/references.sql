-- The columns that may hold a table's IDs, as far as their names tell.

-- For users.id, the names of a reference are user_id, users_id and userid, alone or
-- after a prefix as in owner_user_id. A name such as users.user_no is one itself.
-- They are returned in lower case, and may repeat.
CREATE FUNCTION snowflake_internal.reference_names(tbl name, col name) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plural CONSTANT text := lower(tbl);
    own CONSTANT text := lower(col);
    stem text;
    names text[];
BEGIN
    FOREACH stem IN ARRAY ARRAY[
        plural,
        CASE WHEN plural LIKE '_%s' THEN left(plural, -1) END,
        CASE WHEN plural LIKE '_%es' THEN left(plural, -2) END,
        CASE WHEN plural LIKE '%ies' THEN left(plural, -3) || 'y' END]
    LOOP
        CONTINUE WHEN stem IS NULL;
        names := names || ARRAY[stem || 'id', stem || '_id'] || CASE
            WHEN own = 'id' THEN NULL
            WHEN starts_with(own, stem) AND own <> stem THEN ARRAY[own]
            ELSE ARRAY[stem || own, stem || '_' || own] END;
    END LOOP;
    RETURN names;
END $$;

-- The smallint and integer columns of users' tables that have no foreign key, each with
-- every ending of its name: owner_user_id, user_id and id.
CREATE FUNCTION snowflake_internal.unlinked_narrow_columns()
RETURNS TABLE (rel regclass, schema oid, name name, ending text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT oid, relnamespace, attname,
           array_to_string(words[generate_series(1, cardinality(words)):], '_')
    FROM (SELECT *, string_to_array(lower(attname), '_') AS words FROM pg_attribute) AS columns
    JOIN pg_class ON oid = attrelid
    WHERE attnum > 0 AND attinhcount = 0
      AND atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
      AND relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace)
      AND relnamespace NOT IN (SELECT oid FROM pg_namespace WHERE nspname IN (
          'pg_catalog', 'information_schema', 'snowflake_internal'))
      AND NOT EXISTS (SELECT FROM snowflake_internal.foreign_key_columns() AS link
                      WHERE (link.rel, link.num) = (attrelid, attnum))
$$;

-- The columns without a foreign key that may hold these IDs.
CREATE FUNCTION snowflake_internal.reference_concerns(tbl regclass, col name) RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT text[] := snowflake_internal.reference_names(relname, col) FROM pg_class WHERE oid = tbl;
    own CONSTANT name := relname FROM pg_class WHERE oid = tbl;
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (rel, name) NULL, format('%s.%I', rel, name), format('column "%s" of %s %s', name, rel, CASE
               WHEN is_named THEN format('is named like a reference to %s', tbl)
               ELSE 'may refer to the rows of any table' END),
           'It has no foreign key, so it keeps a type that is too small for large IDs.',
           'If it holds these IDs, change its type to bigint.'
    FROM (SELECT rel, name, ending = ANY (names) OR name = own FROM snowflake_internal.unlinked_narrow_columns()
          WHERE ending = ANY (names) OR name = own AND rel <> tbl OR ending = 'id' AND name <> 'id' AND (
              name ~* '^(aggregate|entity|object|record|resource|row)_id$' OR EXISTS (
                  SELECT FROM pg_attribute WHERE attrelid = rel AND lower(attname) = lower(left(name, -2)) || 'type'))
          UNION ALL
          SELECT attrelid, attname, true FROM pg_attribute JOIN pg_class ON oid = attrelid, unnest(names) AS one
          WHERE atttypid IN ('int2[]'::regtype, 'int4[]'::regtype) AND attinhcount = 0 AND relkind IN ('r', 'p', 'f')
            AND oid >= 16384 AND attname ~* format('(^|_)%ss$', snowflake_internal.regexp_quote(one))
         ) AS suspects (rel, name, is_named)
    WHERE (rel, name) NOT IN (SELECT attrelid, attname FROM snowflake_internal.linked_columns(tbl, col))
    ORDER BY rel, name, is_named DESC;
END $$;
