-- Which move a call starts or resumes next. It is worked out from the catalogs and from the
-- moves under way, so a call that is repeated carries on where the last one stopped.

CREATE FUNCTION snowflake_internal.check_own_table(rel regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', rel);
    ELSIF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', rel);
    END IF;
END $$;

-- The source of a move is known by its trigger, and the target by the guard.
CREATE FUNCTION snowflake_internal.check_not_moving(rel regclass) RETURNS void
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
CREATE FUNCTION snowflake_internal.check_source(source regclass, kind text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.check_own_table(source);
    PERFORM snowflake_internal.check_not_moving(source);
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
            SELECT attname FROM snowflake_internal.narrow_columns(run.tbl, run.col)
            WHERE attrelid = m.source), m.source);
        PERFORM snowflake_internal.copy_partitions(m, m.source, m.target::text);
    ELSIF m.kind <> 'move' THEN
        IF run.shards > 4096 THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('splitting %s would take the modulus %s', m.source, run.shards),
                DETAIL = 'There are only 4096 genes.';
        END IF;
        m.target := snowflake_internal.create_target(
            m, '{}', coalesce((snowflake_internal.shard_of(m.source)).parent, m.source));
        PERFORM snowflake_internal.create_shards(m, run.shards);
    ELSE
        m.target := run.target;
        PERFORM snowflake_internal.check_own_table(m.target);
        PERFORM snowflake_internal.check_not_moving(m.target);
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

-- Refuses an adoption, and gives its warnings, before any table is moved. Returns the tables
-- to widen.
CREATE FUNCTION snowflake_internal.check_online_adoption(tbl regclass, col name, path text) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming bigint;
BEGIN
    PERFORM snowflake_internal.check_takes_new_ids(tbl, col);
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
                ELSE (array_agg(inhrelid::regclass ORDER BY remainder) FILTER (WHERE modulus < shards))[1] END
    FROM pg_inherits, snowflake_internal.shard_of(inhrelid) WHERE inhparent = tbl
$$;

-- The first step of a call, which checks its tables.
CREATE PROCEDURE snowflake_internal.check_step(INOUT run snowflake_internal.move_run)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard CONSTANT record := snowflake_internal.shard_of(run.tbl);
BEGIN
    run.step := 'choose';
    -- The move of a table that has been dropped can still be ended, by the table's OID.
    IF run.goal NOT IN ('undo', 'finish') OR EXISTS (SELECT FROM pg_class WHERE oid = run.tbl) THEN
        PERFORM snowflake_internal.check_own_table(run.tbl);
    END IF;

    IF run.goal = 'adopt' THEN
        run.rehearsals := snowflake_internal.check_online_adoption(run.tbl, run.col, run.path);
    ELSIF run.goal = 'reshard' THEN
        PERFORM snowflake_internal.check_gene_partitioned(run.tbl);
        IF NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = run.tbl) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('%s has no partitions', run.tbl), HINT = 'Make them with gene_partition().';
        END IF;
        run.rehearsals := ARRAY(
            SELECT inhrelid FROM pg_inherits, snowflake_internal.shard_of(inhrelid)
            WHERE inhparent = run.tbl AND modulus < run.shards
              AND snowflake_internal.next_to_reshard(run.tbl, run.shards) <> run.tbl
            ORDER BY remainder);
    ELSIF run.goal = 'split' THEN
        IF shard.modulus IS NULL THEN
            RAISE wrong_object_type USING
                MESSAGE = format('%s is not a partition of a table that is partitioned by gene', run.tbl),
                HINT = 'To split every partition of a table, use gene_reshard().';
        END IF;
        PERFORM snowflake_internal.check_gene_partitioned(shard.parent);
        run.shards := run.shards * shard.modulus;
    END IF;
END $$;

-- The move under way that a call has to deal with first, if there is one.
CREATE FUNCTION snowflake_internal.move_at_hand(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT m FROM snowflake_internal.known_moves(run.path) AS m
    WHERE coalesce((SELECT relowner FROM pg_class WHERE oid = m.source) = m.owner, true) AND CASE run.goal
        -- A client may repeat the call with the OIDs that the tables had at first.
        WHEN 'move' THEN source = run.tbl AND target IS NULL AND phase <> 'lost'
            OR kind = 'move' AND (source, target) = (run.tbl, run.target)
            OR kind = 'move' AND is_switched AND (target, source) = (run.tbl, run.target)
        WHEN 'split' THEN kind = 'split' AND source = run.tbl
        WHEN 'adopt' THEN kind = 'adopt'
            AND source IN (SELECT attrelid FROM snowflake_internal.linked_columns(run.tbl, run.col))
        -- Each split makes the foreign keys NOT VALID again, so they are validated last,
        -- unless the next move would drop the shard by which we find their list.
        WHEN 'reshard' THEN kind IN ('split', 'reshard')
            AND source IN (SELECT snowflake_internal.table_tree(run.tbl))
            AND (target IS NOT NULL OR cardinality(unvalidated) = 0
                 OR coalesce(snowflake_internal.next_to_reshard(run.tbl, run.shards), source) IN (source, run.tbl))
        ELSE source IN (SELECT snowflake_internal.table_tree(run.tbl)) END
    ORDER BY target IS NULL, source <> run.tbl LIMIT 1
$$;

-- The step at which a call takes up a move. The comparison is made again by each call that
-- may switch, so that nothing can have happened to the target in between.
CREATE FUNCTION snowflake_internal.resume_at(goal text, m snowflake_internal.move) RETURNS text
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
    PERFORM snowflake_internal.check_shape(m);
    PERFORM snowflake_internal.check_movable(m);
    RETURN CASE m.phase WHEN 'copying' THEN 'copy' WHEN 'catching up' THEN 'replay' ELSE 'settle' END;
END $$;

-- Takes over the move at hand, or else picks the next one to start.
CREATE PROCEDURE snowflake_internal.choose_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT '0', NULL, false, NULL INTO run.log_floor, run.verified_to, run.is_verified, run.copy_began;
    m := snowflake_internal.move_at_hand(run);
    IF m.state IS NOT NULL THEN
        m := snowflake_internal.lock_move(run, m.state);
        run.step := CASE WHEN m.state IS NULL THEN 'choose' ELSE snowflake_internal.resume_at(run.goal, m) END;
        run.has_acted := run.goal <> 'move';
        run.rehearsals := array_remove(run.rehearsals, m.source::oid);
        m.runner := run.runner;
        RETURN;
    END IF;

    IF run.goal IN ('undo', 'finish') AND NOT run.has_acted THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s is not being moved', run.tbl),
            HINT = 'See snowflake_moves. If the table has changed owner during a move, change it back.';
    END IF;
    run.next_source := CASE
        WHEN run.goal = 'adopt' THEN (snowflake_internal.narrow_tables(run.tbl, run.col))[1]::regclass
        WHEN run.goal = 'reshard' THEN snowflake_internal.next_to_reshard(run.tbl, run.shards)
        WHEN NOT run.has_acted THEN run.tbl END;
    run.rehearsals := array_remove(run.rehearsals, run.next_source::oid);
    run.step := CASE WHEN cardinality(run.rehearsals) > 0 THEN 'rehearse'
                      WHEN run.next_source IS NOT NULL THEN 'start'
                      WHEN run.goal = 'adopt' THEN 'adopt' END;
END $$;

-- Starts one of the later moves, or only prepares a split, and rolls that back. So its
-- obstacles are named before the first move has done any work.
CREATE PROCEDURE snowflake_internal.rehearse_step(INOUT run snowflake_internal.move_run)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trial snowflake_internal.move_run := run;
BEGIN
    trial.next_source := run.rehearsals[1];
    IF run.goal = 'reshard' THEN
        PERFORM snowflake_internal.prepare_move(trial);
    ELSE
        PERFORM snowflake_internal.start_move(trial);
        run.rest := 4 * run.patience;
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
        run, ARRAY(SELECT rel FROM snowflake_internal.adoption_locks(run.tbl, run.col)), 'ACCESS EXCLUSIVE');
    IF cardinality(snowflake_internal.narrow_tables(run.tbl, run.col)) > 0 THEN
        run.step := 'choose';
        RETURN;
    END IF;
    plan := ARRAY(SELECT snowflake_internal.adoption_plan(run.tbl, run.col));
    upcoming := snowflake_internal.run_as(relowner, format(
        'SELECT snowflake_internal.first_new_id(%L, %L, false, %L)', run.tbl, run.col, run.path))
        FROM pg_class WHERE oid = run.tbl;
    PERFORM snowflake_internal.carry_out_adoption(run.tbl, run.col, plan, upcoming, run.path);
    run.step := NULL;
END $$;
