-- The first step of a move, which builds the target and starts the log.

CREATE FUNCTION snowflake_internal.require_own_table(rel regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', rel);
    ELSIF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', rel);
    END IF;
END $$;

-- The source of a move is known by its trigger, and the target by its guard.
CREATE FUNCTION snowflake_internal.require_not_moving(rel regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(rel);
BEGIN
    IF EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = ANY (lineage) AND tgname = 'snowflake_move'
        UNION ALL
        SELECT FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid JOIN pg_class ON pg_class.oid = ev_class
        WHERE (refclassid, classid) = ('pg_class'::regclass, 'pg_rewrite'::regclass)
          AND refobjid = ANY (lineage) AND relname ~ '^snowflake_move_[0-9]+_([a-z]+_)?guard$'
    ) THEN
        RAISE object_in_use USING
            MESSAGE = format('%s is part of another move', rel),
            HINT = 'See snowflake_moves. End that move with snowflake_move_undo() or snowflake_move_finish().';
    END IF;
END $$;

-- The new types of the columns that a widening changes in one table.
CREATE FUNCTION snowflake_internal.wider_types(tbl regclass, col name, rel regclass) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_object_agg(attname, 'bigint'), '{}')
    FROM snowflake_internal.narrow_columns(tbl, col) WHERE attrelid = rel
$$;

-- Refuses before the target is built or touched. SF001 gives back the locks that looking has taken, as
-- printing a view does. While we upgraded one of those, a writer could be aborted at once.
CREATE FUNCTION snowflake_internal.require_startable(run snowflake_internal.move_run, m snowflake_internal.move)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.refuse_move(m.source, CASE m.kind
        WHEN 'move' THEN snowflake_internal.move_obstacles(m)
        ELSE ARRAY(SELECT snowflake_internal.foreseen_obstacles(m.source, m.kind, '{}')) END);
    PERFORM snowflake_internal.require_no_coordinator(
        m.source, snowflake_internal.orphans(m.source, m.kind, snowflake_internal.twinned_tables(m)), true, m.path)
    WHERE (run.request).goal IN ('move', 'split');
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;

-- Checks the user's target, and hands it to the source's owner. Its expressions will run as that
-- role, so whoever owns it now must have that role's rights already.
CREATE FUNCTION snowflake_internal.take_target(run snowflake_internal.move_run, m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_own_table(m.target);
    PERFORM snowflake_internal.require_not_moving(m.target);
    IF snowflake_internal.lineage(m.source) && snowflake_internal.lineage(m.target)
       OR (SELECT relispartition FROM pg_class WHERE oid = m.target) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the target must be another table than %s, and not a partition', m.source);
    END IF;
    PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.target), 'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.execute_with_path(format('ALTER TABLE %s OWNER TO %s', oid::regclass, m.owner), m.path)
    FROM snowflake_internal.members(m.target)
    WHERE relowner <> m.owner AND pg_has_role(relowner, m.owner, 'USAGE') AND oid >= 16384;
    -- If the arguments are swapped, a list of the target's obstacles would have the user take a live table apart.
    PERFORM snowflake_internal.refuse_move(
        m.source, ARRAY(SELECT snowflake_internal.table_obstacles(m.target, m.owner)));
    IF snowflake_internal.on_rows(m, format('SELECT 1 FROM %s LIMIT 1', m.target)) IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the target %s is not empty', m.target),
            HINT = 'Name the table that has the rows first, and the empty one second.';
    END IF;
    PERFORM snowflake_internal.require_startable(run, m);
END $$;

-- Does what can be done for a new move without holding anyone up.
CREATE FUNCTION snowflake_internal.prepare_move(run snowflake_internal.move_run) RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := run.next_source;
    kind CONSTANT text := CASE
        WHEN (run.request).goal = 'move' THEN 'move'
        WHEN (run.request).goal IN ('widen', 'adopt') THEN 'adopt'
        WHEN (SELECT relkind = 'p' FROM pg_class WHERE oid = source) AND (run.request).goal = 'reshard'
             AND source IN (SELECT rel FROM snowflake_internal.gene_partition_keys()) THEN 'exchange'
        ELSE 'split' END;
    m snowflake_internal.move;
BEGIN
    PERFORM snowflake_internal.require_own_table(source);
    PERFORM snowflake_internal.require_not_moving(source);
    PERFORM snowflake_internal.refuse_move(
        source, ARRAY(SELECT snowflake_internal.table_obstacles(source, snowflake_internal.owner_of(source))));
    m := snowflake_internal.new_move(kind, source, run.runner, run.path);
    PERFORM snowflake_internal.require_startable(run, m) WHERE kind <> 'move';
    IF kind = 'move' THEN
        m.target := run.target;
        PERFORM snowflake_internal.take_target(run, m);
        m.given := snowflake_internal.record_of(m.target);
        PERFORM snowflake_internal.drop_repeated_defaults(m);
        PERFORM snowflake_internal.furnish(m, snowflake_internal.lineage(m.target));
        PERFORM snowflake_internal.index_the_key(m);
    ELSIF kind = 'adopt' THEN
        m.target := snowflake_internal.create_twin(
            m, source, snowflake_internal.wider_types(run.tbl, (run.request).col, source), NULL);
    ELSE
        m.target := snowflake_internal.create_shards(m, run.modulus);
        PERFORM snowflake_internal.furnish(m, snowflake_internal.lineage(m.target));
    END IF;
    PERFORM snowflake_internal.create_log(m);
    PERFORM snowflake_internal.seal(m);
    m.shape := snowflake_internal.move_shape(m);
    m.rows_total := sum(CASE WHEN reltuples > 0 THEN reltuples::bigint ELSE pg_stat_get_live_tuples(oid) END)
                    FROM snowflake_internal.members(source) WHERE relkind = 'r';
    RETURN m;
END $$;

-- Starts the log. A refusal leaves nothing behind. The splits of one table are all alike, so
-- only the first is rehearsed, and the others need lock no more than their own partition.
CREATE FUNCTION snowflake_internal.start_move(run snowflake_internal.move_run) RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m snowflake_internal.move := snowflake_internal.prepare_move(run);
    locks CONSTANT oid[] := snowflake_internal.preview_switch(m);
    rehearses CONSTANT boolean := m.kind <> 'split' OR NOT run.has_acted;
    expiry timestamptz;
BEGIN
    expiry := snowflake_internal.lock_for(
        run, CASE WHEN rehearses THEN locks ELSE ARRAY[m.source::oid] END, 'ACCESS EXCLUSIVE');
    IF m.shape <> snowflake_internal.move_shape(m) THEN
        RAISE SQLSTATE 'SF002' USING DETAIL = m.source::oid;
    END IF;
    PERFORM snowflake_internal.bound_shards(m) WHERE snowflake_internal.replaces_shards(m.kind);
    PERFORM snowflake_internal.start_following(m, false);
    PERFORM snowflake_internal.rehearse_switch(m, expiry) WHERE rehearses;
    PERFORM snowflake_internal.as_owner(
        m, format('INSERT INTO %s DEFAULT VALUES', snowflake_internal.move_object(m, '_log')))
    WHERE m.key = '{}';
    m.shape := snowflake_internal.move_shape(m);
    m.last_key := snowflake_internal.nth_key(m, NULL, NULL, NULL);
    m.phase := 'copying';
    RETURN m;
END $$;
