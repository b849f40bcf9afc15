-- Acting as a role, and naming one.

-- Runs a statement as a role that the caller may become, and gives its first value. The
-- statement can't get back to the caller's role. See src/pg/backend/role.rs.
CREATE FUNCTION snowflake_internal.run_as(role oid, statement text) RETURNS text
AS 'MODULE_PATHNAME', 'run_as_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE FUNCTION snowflake_internal.run_as(role oid, statement text, path text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    RETURN snowflake_internal.run_as(role, statement);
END $$;

CREATE FUNCTION snowflake_internal.role_name(role oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END
$$;
