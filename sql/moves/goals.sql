-- Which move a call starts or resumes next. It is worked out from the catalogs and from the
-- moves under way, so a call that is repeated carries on where the last one stopped.

-- The tables from this one down that are partitioned by gene. The latest comes first, since each new
-- calendar partition takes after that one.
CREATE FUNCTION snowflake_internal.sharded_tables(tbl regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT rel FROM snowflake_internal.table_tree(tbl) AS rel
    WHERE rel IN (SELECT rel FROM snowflake_internal.gene_partition_keys()) ORDER BY rel DESC
$$;

-- The sources of the moves that give a table that many shards: each shard in turn if every modulus
-- divides the number, or else their parent.
CREATE FUNCTION snowflake_internal.left_to_reshard(tbl regclass, shards integer) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT unnest(sources) FROM snowflake_internal.sharded_tables(tbl) AS parent, LATERAL (
        SELECT CASE WHEN every(shards % modulus = 0) IS FALSE THEN ARRAY[parent]
                    ELSE array_agg(child ORDER BY remainder) FILTER (WHERE modulus < shards) END
        FROM snowflake_internal.partition_bounds(parent)) AS moves (sources))
$$;

CREATE FUNCTION snowflake_internal.require_reshardable(tbl regclass, shards integer, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent regclass;
BEGIN
    FOR parent IN SELECT coalesce(rel, tbl)
        FROM (VALUES (tbl)) AS given LEFT JOIN snowflake_internal.sharded_tables(tbl) AS rel ON true LOOP
        PERFORM snowflake_internal.require_gene_partitioned(parent);
        IF NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = parent) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('%s has no partitions', parent), HINT = 'Make them with gene_partition().';
        ELSIF snowflake_internal.lacks_remainders(parent) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('%s lacks some of its shards', parent),
                HINT = 'Attach them again, or make them with gene_partition() and the present number of shards.';
        END IF;
    END LOOP;
    PERFORM snowflake_internal.refuse_move(tbl, ARRAY(
        SELECT snowflake_internal.foreseen_obstacles(source, CASE WHEN source IN (
            SELECT snowflake_internal.sharded_tables(tbl)) THEN 'exchange' ELSE 'split' END, '{}')
        FROM unnest(snowflake_internal.left_to_reshard(tbl, shards)) AS source));
    -- A call that resumes may find shards that an earlier split has left empty.
    PERFORM snowflake_internal.require_no_coordinator(
        source, ARRAY(SELECT snowflake_internal.table_tree(source)::oid), is_first, path)
    FROM unnest(snowflake_internal.left_to_reshard(tbl, shards)) AS source, LATERAL (SELECT NOT EXISTS (
        SELECT FROM snowflake_internal.known_moves(path, ARRAY[snowflake_internal.owner_of(tbl)]) AS m
        WHERE m.source IN (SELECT snowflake_internal.table_tree(tbl)))) AS call (is_first);
END $$;

-- The first step of a call, which checks its tables.
CREATE PROCEDURE snowflake_internal.check_step(INOUT run snowflake_internal.move_run)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard CONSTANT record := snowflake_internal.shard_of(run.tbl);
BEGIN
    run.step := 'choose';
    -- The move of a table that has been dropped can still be ended, by the table's OID.
    IF (run.request).goal NOT IN ('undo', 'finish') OR EXISTS (SELECT FROM pg_class WHERE oid = run.tbl) THEN
        PERFORM snowflake_internal.require_own_table(run.tbl);
    END IF;

    IF (run.request).goal IN ('widen', 'adopt') THEN
        PERFORM snowflake_internal.heed(ARRAY(
            SELECT snowflake_internal.online_concerns(run.tbl, (run.request).col, (run.request).goal::text, run.path)));
    ELSIF (run.request).goal = 'reshard' THEN
        run.modulus := (run.request).shards;
        PERFORM snowflake_internal.require_reshardable(run.tbl, run.modulus, run.path);
    ELSIF (run.request).goal = 'split' THEN
        IF shard.modulus IS NULL THEN
            RAISE wrong_object_type USING
                MESSAGE = format('%s is not a partition of a table that is partitioned by gene', run.tbl),
                HINT = 'To split every partition of a table, use gene_reshard().';
        END IF;
        PERFORM snowflake_internal.require_gene_partitioned(shard.parent);
        run.modulus := (run.request).ways * shard.modulus;
        IF run.modulus > 4096 THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('splitting %s would take the modulus %s', run.tbl, run.modulus),
                DETAIL = 'There are only 4096 genes.';
        END IF;
    END IF;
END $$;

-- The move under way that a call has to deal with first, if there is one.
CREATE FUNCTION snowflake_internal.move_at_hand(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT m FROM snowflake_internal.known_moves(run.path, (
        SELECT array_agg(DISTINCT relowner) FROM pg_class
        WHERE oid IN (SELECT snowflake_internal.table_tree(run.tbl) UNION SELECT attrelid
                      FROM snowflake_internal.linked_columns(run.tbl, (run.request).col)))) AS m
    WHERE coalesce((SELECT relowner FROM pg_class WHERE oid = m.source) = m.owner, true) AND CASE
        -- A client may repeat the call with the OIDs that the tables had at first.
        WHEN (run.request).goal = 'move' THEN source = run.tbl AND target IS NULL AND phase <> 'lost'
            OR kind = 'move' AND (source, target) = (run.tbl, run.target)
            OR kind = 'move' AND is_switched AND (target, source) = (run.tbl, run.target)
        WHEN (run.request).goal = 'split' THEN kind = 'split' AND source = run.tbl
        WHEN (run.request).goal IN ('widen', 'adopt') THEN kind = 'adopt'
            AND source IN (SELECT attrelid FROM snowflake_internal.linked_columns(run.tbl, (run.request).col))
        -- Each split makes the foreign keys NOT VALID again, so they are validated last,
        -- unless the next move would drop the shard by which we find their list.
        WHEN (run.request).goal = 'reshard' THEN kind NOT IN ('move', 'adopt')
            AND source IN (SELECT snowflake_internal.table_tree(run.tbl))
            AND (target IS NOT NULL OR cardinality(unvalidated) = 0
                 OR source IN (SELECT snowflake_internal.table_tree(
                     coalesce((snowflake_internal.left_to_reshard(run.tbl, run.modulus))[1], source))))
        ELSE source IN (SELECT snowflake_internal.table_tree(run.tbl)) END
    ORDER BY target IS NULL, source <> run.tbl LIMIT 1
$$;

-- The step at which a call takes up a move. The comparison is made again by each call that
-- may switch, so that nothing can have happened to the target in between.
CREATE FUNCTION snowflake_internal.resume_at(goal snowflake_internal.move_goal, m snowflake_internal.move)
RETURNS snowflake_internal.move_step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.version > 2 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('the move of %s was started by a later version of snowflake_ext', m.source);
    ELSIF goal = 'undo' AND m.is_switched AND m.kind <> 'move' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the move of %s has switched, and has dropped the old table', m.source),
            HINT = 'Only foreign keys are left to validate. Call snowflake_move_finish().';
    ELSIF m.phase = 'validating' THEN
        RETURN 'validate';
    ELSIF goal = 'finish' AND NOT m.is_switched THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the move of %s has not switched', m.source),
            HINT = 'Resume it with the call that started it, or abandon it with snowflake_move_undo().';
    ELSIF goal = 'finish' OR goal = 'undo' AND m.is_switched IS NOT TRUE THEN
        RETURN 'end';
    ELSIF goal <> 'undo' AND m.is_switched THEN
        RETURN NULL;
    ELSIF m.version = 1 THEN
        RETURN 'renew';
    END IF;
    PERFORM snowflake_internal.require_same_shape(m);
    PERFORM snowflake_internal.require_movable(m)
    WHERE NOT EXISTS (SELECT FROM snowflake_internal.changed_partitions(m));
    RETURN CASE m.phase WHEN 'copying' THEN 'copy' WHEN 'catching up' THEN 'replay' ELSE 'settle' END;
END $$;

-- Takes over the move at hand, or else picks the next one to start.
CREATE PROCEDURE snowflake_internal.choose_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.progress := NULL;
    run.progress.log_floor := '0';
    run.progress.is_verified := false;
    m := snowflake_internal.move_at_hand(run);
    IF m.state IS NOT NULL THEN
        m := snowflake_internal.lock_move(run, m.state);
        run.step := CASE WHEN m.state IS NULL THEN 'choose'
                         ELSE snowflake_internal.resume_at((run.request).goal, m) END;
        run.has_acted := (run.request).goal <> 'move';
        m.runner := run.runner;
        RETURN;
    END IF;

    IF (run.request).goal IN ('undo', 'finish') AND NOT run.has_acted THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s is not being moved', run.tbl),
            HINT = 'See snowflake_moves. If the table has changed owner during a move, change it back.';
    END IF;
    run.next_source := CASE
        WHEN (run.request).goal IN (
            'widen', 'adopt') THEN (snowflake_internal.narrow_tables(run.tbl, (run.request).col))[1]::regclass
        WHEN (run.request).goal = 'reshard' THEN (snowflake_internal.left_to_reshard(run.tbl, run.modulus))[1]
        WHEN NOT run.has_acted THEN run.tbl END;
    IF (run.request).goal IN ('widen', 'adopt') AND run.next_source IS NOT NULL THEN
        RAISE NOTICE 'tables left to widen: %', cardinality(
            snowflake_internal.narrow_tables(run.tbl, (run.request).col));
    END IF;
    run.step := CASE WHEN run.next_source IS NOT NULL THEN 'start'
                     WHEN (run.request).goal IN ('widen', 'adopt') THEN 'conclude' END;
END $$;
