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

-- The source of a move is known by its trigger, and the target by the guard.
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
          AND refobjid = ANY (lineage) AND relname ~ '^snowflake_move_[0-9]+_guard$'
    ) THEN
        RAISE object_in_use USING
            MESSAGE = format('%s is part of another move', rel),
            HINT = 'See snowflake_moves. End that move with snowflake_move_undo() or snowflake_move_finish().';
    END IF;
END $$;

-- Refuses what can be told from the source alone, before a target is built for it.
CREATE FUNCTION snowflake_internal.require_movable_source(source regclass, kind text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_own_table(source);
    PERFORM snowflake_internal.require_not_moving(source);
    PERFORM snowflake_internal.refuse_move(source, ARRAY(
        SELECT snowflake_internal.table_obstacles(source, relowner) FROM pg_class WHERE oid = source
        UNION ALL
        SELECT format('Table %s is a partition, which can only be split.', source)
        FROM pg_class WHERE oid = source AND relispartition AND kind <> 'split'
        UNION ALL
        SELECT format('Shard %s has partitions of its own.', oid::regclass)
        FROM snowflake_internal.members(source)
        WHERE relkind = 'p' AND (kind = 'split' OR kind = 'reshard' AND oid <> source)
        UNION ALL
        SELECT format('Table %s has no primary key, nor a unique index on plain NOT NULL columns, '
                      'that is checked at once.', source)
        WHERE (snowflake_internal.move_key(source)).key IS NULL));
END $$;

-- Builds the target, or checks the user's and hands it to the source's owner. Its expressions
-- will run as that role, so whoever owns it now must have that role's rights already.
CREATE FUNCTION snowflake_internal.target_for(run snowflake_internal.move_run, m snowflake_internal.move)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.kind = 'adopt' THEN
        m.target := snowflake_internal.create_target(m, ARRAY(
            SELECT attname FROM snowflake_internal.narrow_columns(run.tbl, (run.request).col)
            WHERE attrelid = m.source), m.source);
        PERFORM snowflake_internal.copy_partitions(m, m.source, m.target::text);
    ELSIF m.kind <> 'move' THEN
        IF run.modulus > 4096 THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('splitting %s would take the modulus %s', m.source, run.modulus),
                DETAIL = 'There are only 4096 genes.';
        END IF;
        m.target := snowflake_internal.create_target(
            m, '{}', coalesce((snowflake_internal.shard_of(m.source)).parent, m.source));
        PERFORM snowflake_internal.create_shards(m, run.modulus);
    ELSE
        m.target := run.target;
        PERFORM snowflake_internal.require_own_table(m.target);
        PERFORM snowflake_internal.require_not_moving(m.target);
        IF snowflake_internal.lineage(m.source) && snowflake_internal.lineage(m.target)
           OR (SELECT relispartition FROM pg_class WHERE oid = m.target) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('the target must be another table than %s, and not a partition', m.source);
        END IF;
        PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.target), 'ACCESS EXCLUSIVE');
        PERFORM snowflake_internal.execute_with_path(
            format('ALTER TABLE %s OWNER TO %s', oid::regclass, m.owner), m.path)
        FROM snowflake_internal.members(m.target)
        WHERE relowner <> m.owner AND pg_has_role(relowner, m.owner, 'USAGE') AND oid >= 16384;
        PERFORM snowflake_internal.refuse_move(
            m.source, ARRAY(SELECT snowflake_internal.table_obstacles(m.target, m.owner)));
        IF snowflake_internal.as_owner(m, format('SELECT 1 FROM %s LIMIT 1', m.target)) IS NOT NULL THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format('the target %s is not empty', m.target);
        END IF;
    END IF;
    RETURN m.target;
END $$;

-- Does what can be done for a new move without holding anyone up.
CREATE FUNCTION snowflake_internal.prepare_move(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := run.next_source;
    goal CONSTANT snowflake_internal.move_goal := (run.request).goal;
    kind CONSTANT text := CASE WHEN goal = 'reshard' AND source <> run.tbl THEN 'split' ELSE goal END;
    m snowflake_internal.move;
BEGIN
    PERFORM snowflake_internal.require_movable_source(source, kind);
    m := snowflake_internal.new_move(kind, source, run.runner, run.path);
    SELECT * INTO m.key, m.key_operators FROM snowflake_internal.move_key(source);
    m.target := snowflake_internal.target_for(run, m);
    PERFORM snowflake_internal.refuse_move(source, ARRAY(SELECT snowflake_internal.column_obstacles(m)));
    PERFORM snowflake_internal.require_movable(m);
    PERFORM snowflake_internal.require_no_coordinator(m, is_first => true) WHERE NOT run.has_acted;
    PERFORM snowflake_internal.prepare_target(m);
    PERFORM snowflake_internal.create_log(m);
    PERFORM snowflake_internal.preview_switch(m);
    m.shape := snowflake_internal.move_shape(m);
    m.rows_total := sum(CASE WHEN reltuples > 0 THEN reltuples::bigint ELSE pg_stat_get_live_tuples(oid) END)
                    FROM snowflake_internal.members(source) WHERE relkind = 'r';
    RETURN m;
END $$;

-- Starts the log. A refusal leaves nothing behind. The splits of one table are all alike, so
-- only the first is rehearsed, and the others need lock no more than their own partition.
CREATE FUNCTION snowflake_internal.start_move(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m snowflake_internal.move := snowflake_internal.prepare_move(run);
    rehearses CONSTANT boolean := m.kind <> 'split' OR NOT run.has_acted;
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, CASE WHEN rehearses THEN snowflake_internal.switch_locks(m) ELSE ARRAY[m.source::oid] END,
        'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.require_same_shape(m);
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', m.source))
    WHERE snowflake_internal.is_forced_by_parent(m.source);
    PERFORM snowflake_internal.create_triggers(m, false);
    PERFORM snowflake_internal.create_guard(m);
    PERFORM snowflake_internal.rehearse_switch(m) WHERE rehearses;
    m.shape := snowflake_internal.move_shape(m);
    m.last_key := snowflake_internal.nth_key(m, NULL, NULL, NULL);
    m.phase := 'copying';
    RETURN m;
END $$;
