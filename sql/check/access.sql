-- The checks of who may use gene shards and calendar partitions. See genes/access.sql.

-- A shard that is being split is not forced; see is_forced_by_parent().
CREATE FUNCTION snowflake_internal.find_open_partitions(root regclass) RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'error', root::text,
           format('its row security does not cover %s of its partitions, such as %s', count(*), min(rel::text)),
           format('Run ALTER TABLE %s ENABLE ROW LEVEL SECURITY', (
               SELECT relid FROM pg_partition_ancestors(min(rel::oid)) WITH ORDINALITY JOIN pg_class ON oid = relid
               WHERE relrowsecurity ORDER BY ordinality DESC LIMIT 1))
    FROM snowflake_internal.open_partitions(root)
    WHERE NOT EXISTS (SELECT FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
                      WHERE (tgrelid, tgname) = (rel, 'snowflake_move') AND relrowsecurity)
    HAVING count(*) > 0
$$;

-- A privilege on one partition is taken to be meant. Row security makes most others harmless.
CREATE FUNCTION snowflake_internal.find_surplus_privileges(root regclass) RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'warning', root::text,
           format('%s has %s on all its partitions, but not on the table itself', name, privileges),
           format('Run REVOKE %s ON %s FROM %s, or grant the same on the table.', privileges, root, name)
    FROM (SELECT snowflake_internal.role_name(role) AS name,
                 string_agg(privilege, ', ' ORDER BY privilege) AS privileges
          FROM (SELECT role, privilege FROM snowflake_internal.surplus_privileges(root, root)
                WHERE privilege IN ('TRUNCATE', 'TRIGGER')
                   OR NOT (SELECT relrowsecurity FROM pg_class WHERE oid = root)
                GROUP BY role, privilege
                HAVING count(*) = (SELECT count(*) - 1 FROM snowflake_internal.table_tree(root))) AS on_all
          GROUP BY role) AS holders
$$;

-- A subscription copies a table's rows as a query would, and row security gives it no error.
CREATE FUNCTION snowflake_internal.find_blind_replication(root regclass) RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT DISTINCT 'warning', root::text,
           format('a new subscription through %I would copy no rows, since its partitions have row security', rolname),
           format('Run ALTER ROLE %I BYPASSRLS, or give each partition a policy for that role.', rolname)
    FROM snowflake_internal.table_tree(root) AS member JOIN pg_class ON pg_class.oid = member, pg_roles
    WHERE EXISTS (SELECT FROM pg_publication WHERE NOT pubviaroot AND (puballtables
              OR oid IN (SELECT prpubid FROM pg_publication_rel
                         WHERE prrelid IN (SELECT snowflake_internal.table_tree(root)))
              OR oid IN (SELECT pnpubid FROM pg_publication_namespace JOIN pg_class ON relnamespace = pnnspid
                         WHERE pg_class.oid = root)))
      AND relkind = 'r' AND relrowsecurity AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = member)
      AND rolreplication AND NOT (rolsuper OR rolbypassrls)
      AND has_any_column_privilege(pg_roles.oid, member, 'SELECT')
      AND (relforcerowsecurity OR NOT pg_has_role(pg_roles.oid, relowner, 'USAGE'))
$$;

CREATE FUNCTION snowflake_internal.find_access_faults() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH restricted AS (
        SELECT DISTINCT pg_partition_root(oid) AS root FROM pg_class
        WHERE (relkind = 'p' OR relispartition) AND (relrowsecurity OR relacl IS NOT NULL)
          AND NOT pg_is_other_temp_schema(relnamespace)
        INTERSECT
        SELECT root FROM snowflake_internal.guarded_trees(NULL)
    )
    SELECT found.* FROM restricted, LATERAL (
        SELECT * FROM snowflake_internal.find_open_partitions(root)
        UNION ALL SELECT * FROM snowflake_internal.find_surplus_privileges(root)
        UNION ALL SELECT * FROM snowflake_internal.find_blind_replication(root)
    ) AS found
$$;
