-- Moving an existing column over to snowflake_next().

CREATE FUNCTION snowflake_internal.carry_out_adoption(
    tbl regclass, col name, plan text[], upcoming bigint, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    IF cardinality(plan) > 0 THEN
        FOREACH statement IN ARRAY plan LOOP
            PERFORM snowflake_internal.execute_with_path(statement, path);
        END LOOP;
        RAISE NOTICE USING
            MESSAGE = format('new IDs in column "%s" of %s start at %s', col, tbl, upcoming),
            DETAIL = 'A lower ID that came from a sequence does not tell the age of its row.',
            HINT = format('Delete rows by snowflake_time(%I), which is null for those IDs.', col);
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.snowflake_adopt(tbl regclass, col name, dry_run boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan text[];
    is_locked boolean := false;
BEGIN
    IF num_nulls(tbl, col, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'arguments of snowflake_adopt() must not be null';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', tbl);
    ELSIF NOT dry_run THEN
        PERFORM snowflake_internal.require_fresh_snapshots('snowflake_adopt');
    END IF;
    PERFORM snowflake_internal.require_own_column(tbl, col);

    -- A refusal should hold nobody up, but only what we see under the locks is final.
    IF NOT dry_run AND NOT EXISTS (SELECT FROM snowflake_internal.rewrite_obstacles(
        ARRAY(SELECT snowflake_internal.narrow_columns(tbl, col)))) THEN
        PERFORM snowflake_internal.require_not_gene_id(tbl, col);
        PERFORM snowflake_internal.lock_patiently(
            format('adopt %s', tbl), format('SELECT snowflake_internal.adoption_locks(%s, %L)', tbl::oid, col),
            ARRAY[tbl], path);
        PERFORM snowflake_internal.require_own_column(tbl, col);
        is_locked := true;
    END IF;
    PERFORM snowflake_internal.heed(ARRAY(
        SELECT snowflake_internal.rewrite_obstacles(ARRAY(SELECT snowflake_internal.narrow_columns(tbl, col)))
        UNION ALL SELECT snowflake_internal.adoption_concerns(tbl, col, true, path)
        UNION ALL SELECT snowflake_internal.outside_concerns(tbl, col, true, false)));
    IF NOT dry_run AND NOT is_locked THEN
        -- The obstacle has gone meanwhile.
        RETURN QUERY SELECT snowflake_internal.snowflake_adopt(tbl, col, dry_run, path);
        RETURN;
    END IF;

    plan := ARRAY(SELECT snowflake_internal.adoption_plan(tbl, col));
    IF NOT dry_run THEN
        PERFORM snowflake_internal.carry_out_adoption(
            tbl, col, plan, snowflake_internal.first_new_id(tbl, col, false, path), path);
    END IF;
    RETURN QUERY SELECT unnest(plan);
END $$;

CREATE FUNCTION snowflake_adopt(tbl regclass, col name, dry_run boolean DEFAULT true)
RETURNS SETOF text
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON FUNCTION snowflake_adopt(regclass, name, boolean)
IS 'the statements that move a column over to snowflake_next(); runs them unless dry_run';
