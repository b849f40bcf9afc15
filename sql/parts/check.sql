-- What in this database will go wrong. Each check is a function that returns findings,
-- and a new one needs only a line here. check_columns.sql has the rules that they follow.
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
        SELECT * FROM snowflake_internal.check_obstacles(ids)
        UNION SELECT * FROM snowflake_internal.check_copy()
        UNION SELECT * FROM snowflake_internal.check_expiry()
        UNION SELECT * FROM snowflake_internal.check_clock()
        UNION SELECT * FROM snowflake_internal.check_in_flight()
        UNION SELECT * FROM snowflake_internal.check_versions()
        UNION SELECT * FROM snowflake_internal.check_rows_ahead(ids)
        UNION SELECT * FROM snowflake_internal.check_narrow_ids(ids)
        UNION SELECT * FROM snowflake_internal.check_foreign_keys(ids)
        UNION SELECT * FROM snowflake_internal.check_reference_names(ids)
        UNION SELECT * FROM snowflake_internal.check_plain_gene_keys(ids)
        UNION SELECT * FROM snowflake_internal.check_mixed_kinds(ids)
        UNION SELECT * FROM snowflake_internal.check_gene_defaults()
        UNION SELECT * FROM snowflake_internal.check_pruning(ids)
        UNION SELECT * FROM snowflake_internal.check_partition_access()
        UNION SELECT * FROM snowflake_internal.check_ranges(ids)
    ) AS found
    ORDER BY found.severity COLLATE "C", found.object COLLATE "C", found.problem COLLATE "C";
END $$;
COMMENT ON FUNCTION snowflake_check() IS 'what in this database will go wrong; no rows means well';
