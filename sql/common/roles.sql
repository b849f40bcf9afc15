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

-- Whether the current role both has a role's rights and may become it, as run_as() asks.
CREATE FUNCTION snowflake_internal.may_act_for(role oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_has_role(role, 'USAGE') AND pg_has_role(role, CASE
        WHEN (snowflake_internal.abilities()).has_set_option THEN 'SET' ELSE 'MEMBER' END)
$$;

CREATE FUNCTION snowflake_internal.owner_of(rel regclass) RETURNS oid
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN relowner FROM pg_class WHERE oid = rel;
END $$;

-- Whether a table, one above it or one below it hides rows even from its owner.
CREATE FUNCTION snowflake_internal.is_forced(rel regclass) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kin CONSTANT oid[] := ARRAY(SELECT snowflake_internal.table_tree(rel) UNION SELECT pg_partition_ancestors(rel));
BEGIN
    RETURN EXISTS (SELECT FROM pg_class WHERE oid = ANY (kin) AND relrowsecurity AND relforcerowsecurity);
END $$;

-- See src/moves/api.rs.
CREATE FUNCTION snowflake_internal.see_own_rows(own_table regclass) RETURNS void
AS 'MODULE_PATHNAME', 'see_own_rows_wrapper' LANGUAGE c VOLATILE STRICT;

-- Runs a statement that must see every row of a table, and perhaps of another, as the table's owner.
-- Even planning it may run that role's code.
CREATE FUNCTION snowflake_internal.run_on_rows(tbl regclass, statement text, path text, other regclass DEFAULT NULL)
RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.run_as(snowflake_internal.owner_of(tbl), CASE WHEN snowflake_internal.is_forced(tbl)
                                        OR snowflake_internal.is_forced(other)
        THEN format('SELECT snowflake_internal.see_own_rows(%s); ', tbl::oid) ELSE '' END || statement, path);
END $$;
