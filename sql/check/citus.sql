-- The checks of a Citus cluster, and of gene columns.

CREATE FUNCTION snowflake_internal.find_cluster_faults() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH answers (server, answer) AS MATERIALIZED (
        SELECT 'server', to_jsonb(health.*) || jsonb_build_object('is_preloaded', snowflake_internal.is_preloaded())
        FROM snowflake_internal.health WHERE snowflake_internal.has_citus()
        UNION ALL
        SELECT 'node ' || server, answer FROM snowflake_internal.ask_citus_nodes()
    ), nodes AS (
        SELECT *, jsonb_populate_record(NULL::snowflake_internal.health, answer) AS health FROM answers
    )
    SELECT severity, server, problem, hint FROM nodes AS it, LATERAL (
        SELECT 'warning', 'it could not be asked for its worker IDs: ' || (answer ->> 'failure'),
               'See that it runs, and has this version of the extension.'
        WHERE answer ? 'failure'
        UNION ALL
        SELECT 'error', 'its worker IDs overlap with those of '
                        || string_agg(CASE server WHEN 'server' THEN 'this server' ELSE server END, ', '),
               'Give each node its own snowflake_ext.worker_id, and reload it.'
        FROM nodes AS other WHERE other.server <> it.server AND snowflake_internal.can_collide(it.health, other.health)
        HAVING count(*) > 0
        UNION ALL
        SELECT 'error', 'it does not preload the library, so a session''s first statement is neither filled nor routed',
               'Set shared_preload_libraries = ''citus, snowflake_ext'', and restart it.'
        WHERE answer -> 'is_preloaded' = 'false'
    ) AS found (severity, problem, hint)
$$;

-- Citus refuses to start after a library that has set its hooks, so only the file can have that order.
CREATE FUNCTION snowflake_internal.find_wrong_preloading() RETURNS SETOF snowflake_internal.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_table_privilege('pg_file_settings', 'SELECT')
       AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE') THEN
        RETURN QUERY
        SELECT 'error', 'server',
               'it will not start again, because snowflake_ext comes before citus in shared_preload_libraries',
               'Set shared_preload_libraries = ''citus, snowflake_ext''.'
        FROM (SELECT setting FROM pg_file_settings WHERE lower(name) = 'shared_preload_libraries'
              ORDER BY seqno DESC LIMIT 1) AS last
        WHERE setting ~ '\msnowflake_ext\M.*,.*\mcitus\M';
    END IF;
END $$;

-- Citus 14 leaves AS RESTRICTIVE out of the policies that it gives the shards.
CREATE FUNCTION snowflake_internal.find_loosened_policies() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', rel::text, format('its restrictive policy %I is permissive on the shards', polname),
           'Drop it, and add its condition to each of the other policies.'
    FROM snowflake_internal.citus_tables() JOIN pg_policy ON polrelid = rel WHERE NOT polpermissive
$$;

-- The tables with a CHECK that speaks of genes, if they are distributed or have a gene column.
CREATE FUNCTION snowflake_internal.find_unrouted_tables() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH checked AS MATERIALIZED (
        SELECT conrelid::regclass AS rel, bool_or(kind = 'distributed') IS TRUE AS is_distributed
        FROM pg_constraint
        JOIN pg_depend ON (classid, objid) = ('pg_constraint'::regclass, pg_constraint.oid)
        JOIN pg_proc ON (refclassid, refobjid) = ('pg_proc'::regclass, pg_proc.oid)
        JOIN pg_class ON pg_class.oid = conrelid
        LEFT JOIN snowflake_internal.citus_tables() ON rel = conrelid
        WHERE pronamespace = (SELECT snowflake_internal.home())
          AND NOT relispartition AND NOT pg_is_other_temp_schema(relnamespace)
          AND proname IN ('gene_matches', 'gene_shard', 'gene_key_shard', 'gene_hash')
        GROUP BY conrelid HAVING bool_or(kind = 'distributed' OR proname <> 'gene_matches')
    ), tables AS MATERIALIZED (
        SELECT *, CASE WHEN is_distributed AND NOT is_locked THEN snowflake_internal.distribution_column(rel) END
               AS placed_by,
               (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (rel, gene)) AS gene_name
        FROM checked, snowflake_internal.gene_holders(rel)
    )
    SELECT 'warning', rel::text, problem, hint FROM tables, LATERAL (
        SELECT format('a lookup by %s asks every shard, because %s',
                      string_agg(quote_ident(attname), ' or ' ORDER BY attnum),
                      CASE WHEN gene_name = placed_by THEN 'a CHECK is not validated or a column may be null'
                           ELSE format('%I is not a gene column', placed_by) END),
               CASE WHEN gene_name = placed_by THEN 'Validate its CHECKs, and make their columns NOT NULL.'
                    ELSE 'A gene column is an integer that is NOT NULL and has a validated '
                         'CHECK (gene = gene_key_shard(key)). To add one, call '
                         'undistribute_table() and then gene_distribute().' END
        FROM pg_attribute
        WHERE attrelid = rel AND attnum = ANY (declared) AND attname <> placed_by
          AND (attnum <> ALL (sure) OR gene_name IS DISTINCT FROM placed_by)
        HAVING count(*) > 0
        UNION ALL
        SELECT 'its gene column is not used, because snowflake_ext.gene_routing is off',
               'Turn it on where it was turned off: in the session, role, database or configuration.'
        WHERE gene IS NOT NULL AND NOT current_setting('snowflake_ext.gene_routing')::boolean
        UNION ALL
        SELECT 'its gene column is not used by a session''s first statements, because the library is not preloaded',
               'Add snowflake_ext to shared_preload_libraries, and restart the server.'
        WHERE gene IS NOT NULL AND NOT snowflake_internal.is_preloaded() AND NOT snowflake_internal.has_citus()
    ) AS found (problem, hint)
    UNION ALL
    SELECT finding.* FROM tables, snowflake_internal.skipped_as_locked(rel) AS finding WHERE is_locked
$$;
