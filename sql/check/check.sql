-- What in this database will go wrong. Each check is a function that returns findings,
-- and a new one needs only a line here. findings.sql has the rules that they follow.
--
-- The union drops repeats, since several checks may skip the same locked table.
CREATE FUNCTION snowflake_check()
RETURNS TABLE (severity text, object text, problem text, hint text)
LANGUAGE plpgsql ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    ids CONSTANT snowflake_internal.id_column[] := ARRAY(SELECT snowflake_internal.id_columns());
BEGIN
    RETURN QUERY
    SELECT * FROM (
        SELECT * FROM snowflake_internal.find_obstacles(ids)
        UNION SELECT * FROM snowflake_internal.find_server_trouble()
        UNION SELECT * FROM snowflake_internal.find_long_transactions()
        UNION SELECT * FROM snowflake_internal.find_version_mismatch()
        UNION SELECT * FROM snowflake_internal.find_rows_ahead(ids)
        UNION SELECT * FROM snowflake_internal.find_narrow_ids(ids)
        UNION SELECT * FROM snowflake_internal.find_narrow_foreign_keys(ids)
        UNION SELECT * FROM snowflake_internal.find_narrow_references(ids)
        UNION SELECT * FROM snowflake_internal.find_keys_running_out()
        UNION SELECT * FROM snowflake_internal.find_plain_gene_keys(ids)
        UNION SELECT * FROM snowflake_internal.find_mixed_kinds(ids)
        UNION SELECT * FROM snowflake_internal.find_whole_ids_as_keys(ids)
        UNION SELECT * FROM snowflake_internal.find_unusable_defaults()
        UNION SELECT * FROM snowflake_internal.find_unpruned_tables(ids)
        UNION SELECT * FROM snowflake_internal.find_cluster_faults()
        UNION SELECT * FROM snowflake_internal.find_wrong_preloading()
        UNION SELECT * FROM snowflake_internal.find_loosened_policies()
        UNION SELECT * FROM snowflake_internal.find_unrouted_tables()
        UNION SELECT * FROM snowflake_internal.find_access_faults()
        UNION SELECT * FROM snowflake_internal.find_range_faults(ids)
    ) AS found
    ORDER BY found.severity COLLATE "C", found.object COLLATE "C", found.problem COLLATE "C";
END $$;
COMMENT ON FUNCTION snowflake_check() IS 'what in this database will go wrong; no rows means well';
