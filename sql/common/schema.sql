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
