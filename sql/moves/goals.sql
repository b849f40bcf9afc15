-- Which move a call starts or resumes next. It is worked out from the catalogs and from the
-- moves under way, so a call that is repeated carries on where the last one stopped.

-- Refuses an adoption, and gives its warnings, before any table is moved. Returns the tables
-- to widen.
CREATE FUNCTION snowflake_internal.require_adoptable_online(tbl regclass, col name, path text) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming bigint;
BEGIN
    PERFORM snowflake_internal.require_takes_new_ids(tbl, col);
    PERFORM snowflake_internal.refuse_move(tbl, ARRAY(
        SELECT format('Column %I of %s has the type %s.', attname, attrelid::regclass, atttypid::regtype)
        FROM snowflake_internal.narrow_columns(tbl, col)
        WHERE atttypid NOT IN ('int2'::regtype, 'int4'::regtype)));
    upcoming := snowflake_internal.run_as(relowner, format(
        'SELECT snowflake_internal.first_new_id(%L, %L, true, %L)', tbl, col, path))
        FROM pg_class WHERE oid = tbl;
    PERFORM snowflake_internal.warn_of_adoption(tbl, col, upcoming);
    RETURN snowflake_internal.narrow_tables(tbl, col);
END $$;

-- The tables that an adoption has yet to widen. The adopted one comes last.
CREATE FUNCTION snowflake_internal.narrow_tables(tbl regclass, col name) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT attrelid FROM snowflake_internal.narrow_columns(tbl, col) WHERE attinhcount = 0
                 GROUP BY attrelid ORDER BY attrelid = tbl, attrelid)
$$;

-- What to move next to get that many shards: a partition if each modulus divides the number,
-- or else the whole table. It is null if the table has them.
CREATE FUNCTION snowflake_internal.next_to_reshard(tbl regclass, shards integer) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN every(shards % modulus = 0) IS FALSE THEN tbl
                ELSE (array_agg(child ORDER BY remainder) FILTER (WHERE modulus < shards))[1] END
    FROM snowflake_internal.partition_bounds(tbl)
$$;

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

    IF (run.request).goal = 'adopt' THEN
        run.rehearsals := snowflake_internal.require_adoptable_online(run.tbl, (run.request).col, run.path);
    ELSIF (run.request).goal = 'reshard' THEN
        run.modulus := (run.request).shards;
        PERFORM snowflake_internal.require_gene_partitioned(run.tbl);
        IF NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = run.tbl) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('%s has no partitions', run.tbl), HINT = 'Make them with gene_partition().';
        ELSIF snowflake_internal.lacks_remainders(run.tbl) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('%s lacks some of its shards', run.tbl),
                HINT = 'Attach them again, or make them with gene_partition() and the present number of shards.';
        END IF;
        run.rehearsals := ARRAY(
            SELECT child::oid FROM snowflake_internal.partition_bounds(run.tbl)
            WHERE modulus < run.modulus AND snowflake_internal.next_to_reshard(run.tbl, run.modulus) <> run.tbl
            ORDER BY remainder);
    ELSIF (run.request).goal = 'split' THEN
        IF shard.modulus IS NULL THEN
            RAISE wrong_object_type USING
                MESSAGE = format('%s is not a partition of a table that is partitioned by gene', run.tbl),
                HINT = 'To split every partition of a table, use gene_reshard().';
        END IF;
        PERFORM snowflake_internal.require_gene_partitioned(shard.parent);
        run.modulus := (run.request).ways * shard.modulus;
    END IF;
END $$;

-- The move under way that a call has to deal with first, if there is one.
CREATE FUNCTION snowflake_internal.move_at_hand(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT m FROM snowflake_internal.known_moves(run.path) AS m
    WHERE coalesce((SELECT relowner FROM pg_class WHERE oid = m.source) = m.owner, true) AND CASE (run.request).goal
        -- A client may repeat the call with the OIDs that the tables had at first.
        WHEN 'move' THEN source = run.tbl AND target IS NULL AND phase <> 'lost'
            OR kind = 'move' AND (source, target) = (run.tbl, run.target)
            OR kind = 'move' AND is_switched AND (target, source) = (run.tbl, run.target)
        WHEN 'split' THEN kind = 'split' AND source = run.tbl
        WHEN 'adopt' THEN kind = 'adopt'
            AND source IN (SELECT attrelid FROM snowflake_internal.linked_columns(run.tbl, (run.request).col))
        -- Each split makes the foreign keys NOT VALID again, so they are validated last,
        -- unless the next move would drop the shard by which we find their list.
        WHEN 'reshard' THEN kind IN ('split', 'reshard')
            AND source IN (SELECT snowflake_internal.table_tree(run.tbl))
            AND (target IS NOT NULL OR cardinality(unvalidated) = 0
                 OR coalesce(snowflake_internal.next_to_reshard(run.tbl, run.modulus), source) IN (source, run.tbl))
        ELSE source IN (SELECT snowflake_internal.table_tree(run.tbl)) END
    ORDER BY target IS NULL, source <> run.tbl LIMIT 1
$$;

-- The step at which a call takes up a move. The comparison is made again by each call that
-- may switch, so that nothing can have happened to the target in between.
CREATE FUNCTION snowflake_internal.resume_at(goal snowflake_internal.move_goal, m snowflake_internal.move)
RETURNS snowflake_internal.move_step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.version > 1 THEN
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
    END IF;
    PERFORM snowflake_internal.require_same_shape(m);
    PERFORM snowflake_internal.require_movable(m);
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
        run.step := CASE WHEN m.state IS NULL THEN 'choose' ELSE snowflake_internal.resume_at((run.request).goal, m) END;
        run.has_acted := (run.request).goal <> 'move';
        run.rehearsals := array_remove(run.rehearsals, m.source::oid);
        m.runner := run.runner;
        RETURN;
    END IF;

    IF (run.request).goal IN ('undo', 'finish') AND NOT run.has_acted THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s is not being moved', run.tbl),
            HINT = 'See snowflake_moves. If the table has changed owner during a move, change it back.';
    END IF;
    run.next_source := CASE
        WHEN (run.request).goal = 'adopt' THEN (snowflake_internal.narrow_tables(run.tbl, (run.request).col))[1]::regclass
        WHEN (run.request).goal = 'reshard' THEN snowflake_internal.next_to_reshard(run.tbl, run.modulus)
        WHEN NOT run.has_acted THEN run.tbl END;
    run.rehearsals := array_remove(run.rehearsals, run.next_source::oid);
    run.step := CASE WHEN cardinality(run.rehearsals) > 0 THEN 'rehearse'
                      WHEN run.next_source IS NOT NULL THEN 'start'
                      WHEN (run.request).goal = 'adopt' THEN 'adopt' END;
END $$;

-- Starts one of the later moves, or only prepares a split, and rolls that back. So its
-- obstacles are named before the first move has done any work.
CREATE PROCEDURE snowflake_internal.rehearse_step(INOUT run snowflake_internal.move_run)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trial snowflake_internal.move_run := run;
BEGIN
    trial.next_source := run.rehearsals[1];
    IF (run.request).goal = 'reshard' THEN
        PERFORM snowflake_internal.prepare_move(trial);
    ELSE
        PERFORM snowflake_internal.start_move(trial);
        run.rest := 4 * (run.wait).patience;
    END IF;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    run.rehearsals := run.rehearsals[2:];
    run.step := CASE WHEN cardinality(run.rehearsals) > 0 THEN 'rehearse' ELSE 'choose' END;
END $$;

-- Every column is wide by now, so this changes the default and rewrites nothing. The warnings
-- have been given.
CREATE PROCEDURE snowflake_internal.adopt_step(INOUT run snowflake_internal.move_run)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan text[];
    upcoming bigint;
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, ARRAY(SELECT rel FROM unnest(snowflake_internal.adoption_locks(run.tbl, (run.request).col))), 'ACCESS EXCLUSIVE');
    IF cardinality(snowflake_internal.narrow_tables(run.tbl, (run.request).col)) > 0 THEN
        run.step := 'choose';
        RETURN;
    END IF;
    plan := ARRAY(SELECT snowflake_internal.adoption_plan(run.tbl, (run.request).col));
    upcoming := snowflake_internal.run_as(relowner, format(
        'SELECT snowflake_internal.first_new_id(%L, %L, false, %L)', run.tbl, (run.request).col, run.path))
        FROM pg_class WHERE oid = run.tbl;
    PERFORM snowflake_internal.carry_out_adoption(run.tbl, (run.request).col, plan, upcoming, run.path);
    run.step := NULL;
END $$;
