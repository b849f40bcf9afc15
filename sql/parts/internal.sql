-- State and helpers have a schema of their own, out of reach of a broad
-- GRANT ... ON ALL SEQUENCES IN SCHEMA public. It is not part of the interface.
CREATE SCHEMA snowflake_internal;
COMMENT ON SCHEMA snowflake_internal IS 'private state and helpers of snowflake_ext';

-- Takes back whatever ALTER DEFAULT PRIVILEGES gave away on a new object. The
-- kind is SCHEMA, or TABLE for any relation.
CREATE FUNCTION snowflake_internal.make_private(kind text, object text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    acl CONSTANT aclitem[] := CASE kind
        WHEN 'SCHEMA' THEN (SELECT nspacl FROM pg_namespace WHERE oid = to_regnamespace(object))
        WHEN 'TABLE' THEN (SELECT relacl FROM pg_class WHERE oid = to_regclass(object)) END;
    holder text;
BEGIN
    FOR holder IN
        SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM aclexplode(acl) WHERE grantee <> grantor
    LOOP
        EXECUTE format('REVOKE ALL ON %s %s FROM %s', kind, object, holder);
    END LOOP;
END $$;

SELECT snowflake_internal.make_private('SCHEMA', 'snowflake_internal');
GRANT USAGE ON SCHEMA snowflake_internal TO PUBLIC;

-- The extension's schema. It is looked up, because PostgreSQL refuses to
-- substitute a name that has a quote in it into a script.
CREATE FUNCTION snowflake_internal.home() RETURNS regnamespace
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'snowflake_ext'
$$;

-- A column that can hold IDs, or an error.
CREATE FUNCTION snowflake_internal.integer_column(rel regclass, col name)
RETURNS pg_catalog.pg_attribute
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found_column pg_attribute;
BEGIN
    SELECT * INTO found_column FROM pg_attribute
    WHERE attrelid = rel AND attname = col AND attnum > 0 AND NOT attisdropped;
    IF NOT FOUND THEN
        RAISE undefined_column USING
            MESSAGE = format('column "%s" of relation %s does not exist', col, rel),
            HINT = 'Give the name as it is stored, without double quotes.';
    END IF;
    IF NOT EXISTS (
        SELECT FROM pg_type
        WHERE oid = found_column.atttypid
          AND ARRAY[oid, typbasetype] && '{int2,int4,int8}'::regtype[]::oid[]
    ) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('column "%s" of relation %s has type %s',
                             col, rel, found_column.atttypid::regtype),
            HINT = 'Name a smallint, integer or bigint column.';
    END IF;
    RETURN found_column;
END $$;

-- A table and its partitions at any depth. Unlike pg_partition_tree() it takes no lock.
CREATE FUNCTION snowflake_internal.table_tree(root regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE STRICT ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE tree (rel) AS (
        SELECT root::oid
        UNION ALL
        SELECT inhrelid
        FROM tree JOIN pg_partitioned_table ON partrelid = rel JOIN pg_inherits ON inhparent = rel
    )
    SELECT rel::regclass FROM tree;
END $$;
