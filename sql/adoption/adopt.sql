-- Moving an existing column over to snowflake_next().

-- With row_security off, a policy that would hide the highest ID is an error.
CREATE FUNCTION snowflake_internal.max_stored_id(tbl regclass, col name, path text) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
    SELECT id FROM snowflake_internal.query_with_path(
        format('SELECT pg_catalog.max(%I)::bigint FROM %s',
               col, snowflake_internal.qualified_name(tbl)), path) AS (id bigint)
$$;

-- Returns an ID that no later one will be below, and refuses it unless it is above
-- those in the column, and fits in with them and with the database's code. A dry run
-- makes no ID, and works from the status.
CREATE FUNCTION snowflake_internal.first_new_id(tbl regclass, col name, dry_run boolean, path text)
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    highest CONSTANT bigint := snowflake_internal.max_stored_id(tbl, col, path);
    upcoming bigint;
BEGIN
    -- These come first: once an ID has been made, the layout can't change to one with lower IDs.
    PERFORM snowflake_internal.require_right_times(tbl, col, highest, path);
    PERFORM snowflake_internal.require_no_sequence_code(tbl, col);

    EXECUTE format(
        CASE WHEN dry_run
            THEN 'SELECT greatest(last_id + 1, %1$s.snowflake_floor(clock_timestamp() + clock_lead))
                  FROM %1$s.snowflake_status'
            ELSE 'SELECT %s.snowflake_next()'
        END, snowflake_internal.home()) INTO upcoming;

    -- IDs only rise, so if the next is above the highest then all are. Moving
    -- the generator up instead would let any table's owner skew everyone's IDs.
    IF upcoming <= highest THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('new IDs would not be above those in column "%s" of %s', col, tbl),
            DETAIL = format('The highest is %s, and the next would be %s.', highest, upcoming),
            HINT = 'Set snowflake_ext.layout to the layout that made them (snowflake_guess() '
                   'suggests presets) or, if their clock was ahead, wait for ours to pass it.';
    END IF;
    RETURN upcoming;
END $$;

CREATE FUNCTION snowflake_internal.warn_of_adoption(tbl regclass, col name, upcoming bigint)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.warn_of_sequence(tbl, col);
    PERFORM snowflake_internal.warn_of_checks(tbl, col, upcoming);
    PERFORM snowflake_internal.warn_of_triggers(tbl, col);
    PERFORM snowflake_internal.warn_of_references(tbl, col);
    PERFORM snowflake_internal.warn_if_gene_id_key(tbl, col);
END $$;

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
    upcoming bigint;
BEGIN
    IF num_nulls(tbl, col, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'arguments of snowflake_adopt() must not be null';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', tbl);
    ELSIF NOT dry_run THEN
        PERFORM snowflake_internal.require_fresh_snapshots('snowflake_adopt');
    END IF;

    -- A refusal should hold nobody up, but only what we see under the locks is final.
    PERFORM snowflake_internal.require_adoptable(tbl, col);
    IF NOT dry_run THEN
        PERFORM snowflake_internal.lock_for_adoption(tbl, col, path);
        PERFORM snowflake_internal.require_adoptable(tbl, col);
    END IF;
    plan := ARRAY(SELECT snowflake_internal.adoption_plan(tbl, col));
    upcoming := snowflake_internal.first_new_id(tbl, col, dry_run, path);

    PERFORM snowflake_internal.warn_of_adoption(tbl, col, upcoming);
    IF NOT dry_run THEN
        PERFORM snowflake_internal.carry_out_adoption(tbl, col, plan, upcoming, path);
    END IF;
    RETURN QUERY SELECT unnest(plan);
END $$;

CREATE FUNCTION snowflake_adopt(tbl regclass, col name, dry_run boolean DEFAULT true)
RETURNS SETOF text
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON FUNCTION snowflake_adopt(regclass, name, boolean)
IS 'the statements that move a column over to snowflake_next(); runs them unless dry_run';
