-- The procedures that move tables, and the loop that runs their steps. The argument is in
-- argument.sql.

-- Tells of a new phase, and of the progress of the copy every ten seconds.
CREATE PROCEDURE snowflake_internal.tell_progress(
    INOUT run snowflake_internal.move_run, before snowflake_internal.move, m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.phase IS DISTINCT FROM before.phase OR m.phase = 'copying' AND clock_timestamp() > run.told_at + '10 s' THEN
        RAISE NOTICE 'move of %: %', m.source, m.phase || CASE m.phase
            WHEN 'copying' THEN format(', %s of about %s rows', m.rows_copied, m.rows_total) ELSE '' END;
        run.told_at := clock_timestamp();
    END IF;
END $$;

-- Looks whether the transactions that we are waiting for have ended.
CREATE FUNCTION snowflake_internal.look_again(run snowflake_internal.move_run)
RETURNS snowflake_internal.move_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    busy CONSTANT oid := (run.wait).busy;
    since CONSTANT timestamptz := coalesce((run.wait).since, clock_timestamp());
    what CONSTANT text := coalesce('a lock on ' || nullif(busy, 0)::regclass,
                                   CASE WHEN busy = 0 THEN 'a lock' ELSE 'an older snapshot' END);
    holders text;
BEGIN
    run.wait.since := since;
    run.wait.awaited := ARRAY(
        SELECT unnest((run.wait).awaited) INTERSECT (
            SELECT transaction FROM snowflake_internal.snapshot_holders() WHERE busy IS NULL
            UNION ALL
            SELECT transaction FROM snowflake_internal.others_locks(ARRAY[busy]))
        UNION
        -- These have imported an older snapshot since we began to wait.
        SELECT transaction FROM snowflake_internal.snapshot_holders()
        WHERE busy IS NULL AND age > greatest(
            age((run.progress).horizon::xid), age(pg_snapshot_xmin(pg_current_snapshot())::xid)));
    -- An old transaction makes every snapshot look as old as that, so an importer can't be told from
    -- the others. We wait for those once.
    IF (run.wait).awaited = '{}' AND (run.wait).looks_twice AND busy IS NULL THEN
        run.wait.awaited := ARRAY(
            SELECT transaction FROM snowflake_internal.snapshot_holders() WHERE age > age((run.progress).horizon::xid));
        run.wait.looks_twice := false;
    END IF;
    holders := string_agg(DISTINCT coalesce('process ' || pid, 'a prepared transaction'), ', ')
        FROM (SELECT pid FROM pg_locks WHERE virtualtransaction = ANY ((run.wait).awaited)
              UNION ALL
              SELECT snowflake_internal.lagging_standbys((run.progress).horizon::xid) WHERE busy IS NULL) AS found;

    IF (holders IS NOT NULL OR busy IS NOT NULL) AND clock_timestamp() > since + (run.request).timeout THEN
        RAISE lock_not_available USING
            MESSAGE = format('could not go on with the move of %s within lock_timeout', run.tbl),
            DETAIL = format('It was waiting for %s, held by %s.', what, coalesce(holders, 'others')),
            HINT = 'Call again to resume it.';
    ELSIF holders IS NULL THEN
        run.wait.awaited := NULL;
        RETURN run;
    ELSIF clock_timestamp() > (CASE WHEN run.told_at > since THEN run.told_at + '10 s'
                                    ELSE since + '1 s' END) THEN
        RAISE NOTICE 'move of %: waiting for %, held by %', run.tbl, what, holders;
        run.told_at := clock_timestamp();
    END IF;
    run.rest := least((clock_timestamp() - since) / 10 + '5 ms', '500 ms');
    RETURN run;
END $$;

-- After a step has failed to get its locks, the sessions that it held up get four times as
-- long to catch up. The next attempt starts with the relation that was busy, and so learns
-- the application's order. It is a little more patient, so that it can't be shut out for good.
CREATE FUNCTION snowflake_internal.give_way(run snowflake_internal.move_run, busy oid)
RETURNS snowflake_internal.move_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.wait.busy := busy;
    run.wait.awaited := ARRAY(
        SELECT transaction FROM snowflake_internal.others_locks(ARRAY[busy]) WHERE NOT is_autovacuum);
    run.wait.lock_order := busy || array_remove((run.wait).lock_order, busy);
    run.wait.since := coalesce((run.wait).since, clock_timestamp());
    run.rest := 4 * (run.wait).patience;
    run.wait.patience := least((run.wait).patience * 1.1, snowflake_internal.deadlock_timeout() / 2);
    RETURN run;
END $$;

-- Takes the next step, or gives way. The settings make values and definitions that are turned
-- into text read back the same and in the same place, and make row security an error rather than a
-- filter. With generic plans, the queries that run under a lock have been planned before it was taken.
CREATE FUNCTION snowflake_internal.take_move_step(given snowflake_internal.move_run)
RETURNS snowflake_internal.move_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 SET jit = off
SET row_security = off SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 3
SET quote_all_identifiers = off SET max_parallel_workers_per_gather = 0
SET default_tablespace = '' SET check_function_bodies = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    run snowflake_internal.move_run := given;
    step snowflake_internal.move_step := run.step;
    before snowflake_internal.move;
    m snowflake_internal.move;
    detail text;
BEGIN
    run.rest := '0';
    IF (run.wait).awaited IS NOT NULL THEN
        RETURN snowflake_internal.look_again(run);
    ELSIF run.state IS NOT NULL AND run.step <> 'choose' THEN
        before := snowflake_internal.lock_move(run, run.state);
        m := before;
        IF m.runner IS DISTINCT FROM run.runner THEN
            RAISE object_in_use USING
                MESSAGE = format('another call has taken over or ended the move of %s', run.tbl);
        ELSIF m.owner <> snowflake_internal.owner_of(m.source)
            OR m.owner <> snowflake_internal.owner_of(m.target) AND step <> 'end' THEN
            -- The owner can write any table into the state, and the caller may have more rights.
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('the tables of the move of %s do not belong to %s', run.tbl, m.owner),
                HINT = 'Change their owner back.';
        END IF;
    END IF;

    PERFORM snowflake_internal.limit_lock_waits((run.wait).patience);
    IF step IN ('copy', 'replay', 'settle', 'verify', 'switch') AND EXISTS (
        SELECT FROM snowflake_internal.changed_partitions(m)) THEN
        step := 'follow';
    END IF;
    CASE step
        WHEN 'follow' THEN CALL snowflake_internal.follow_partitions(run, m);
        WHEN 'check' THEN CALL snowflake_internal.check_step(run);
        WHEN 'choose' THEN CALL snowflake_internal.choose_step(run, m);
        WHEN 'start' THEN m := snowflake_internal.start_move(run); run.step := 'copy';
        WHEN 'renew' THEN m := snowflake_internal.renew_move(run, m); run.step := 'choose';
        WHEN 'copy' THEN CALL snowflake_internal.copy_step(run, m);
        WHEN 'replay' THEN CALL snowflake_internal.replay_step(run, m);
        WHEN 'settle' THEN CALL snowflake_internal.settle_step(run, m);
        WHEN 'wait' THEN CALL snowflake_internal.wait_step(run, m);
        WHEN 'verify' THEN CALL snowflake_internal.verify_step(run, m);
        WHEN 'fence' THEN CALL snowflake_internal.fence_step(run, m);
        WHEN 'switch' THEN CALL snowflake_internal.switch_step(run, m);
        WHEN 'build' THEN CALL snowflake_internal.build_step(run, m);
        WHEN 'validate' THEN CALL snowflake_internal.validate_step(run, m);
        WHEN 'end' THEN CALL snowflake_internal.end_step(run, m);
        WHEN 'conclude' THEN CALL snowflake_internal.conclude_step(run);
    END CASE;

    IF m.state IS NOT NULL AND m IS DISTINCT FROM before THEN
        PERFORM snowflake_internal.save_move(m);
        IF given.step NOT IN ('choose', 'renew') THEN
            CALL snowflake_internal.tell_progress(run, before, m);
        END IF;
    END IF;
    run.state := m.state;
    run.wait.since := NULL;
    run.wait.patience := snowflake_internal.first_patience();
    RETURN run;
EXCEPTION
    WHEN SQLSTATE 'SF002' OR lock_not_available OR deadlock_detected THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        IF (given.wait).awaited IS NOT NULL THEN
            RAISE;
        END IF;
        RETURN snowflake_internal.give_way(given, CASE SQLSTATE WHEN 'SF002' THEN detail::oid ELSE 0 END);
    WHEN SQLSTATE 'SF004' THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        RAISE lock_not_available USING
            MESSAGE = format('could not go on with the move of %s within lock_timeout', run.tbl),
            DETAIL = detail, HINT = 'Call again to resume it.';
    WHEN syntax_error_or_access_rule_violation THEN
        -- If a table has been altered, that is the better explanation.
        PERFORM snowflake_internal.require_same_shape(before) WHERE before.target IS NOT NULL;
        RAISE;
END $$;

-- A procedure with a SET clause can't commit. So this one and those below run under the
-- caller's search_path, and use no operator and no name without its schema. Each statement of
-- a step must see what was committed before it, whatever the session's isolation level.
CREATE PROCEDURE snowflake_internal.run_moves(run snowflake_internal.move_run)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM snowflake_internal.require_may_move();
    run.path := snowflake_internal.portable_path(pg_catalog.current_schemas(false));
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    WHILE run.step IS NOT NULL LOOP
        run := snowflake_internal.take_move_step(run);
        COMMIT AND CHAIN;
        PERFORM pg_catalog.pg_sleep_for(run.rest);
        COMMIT AND CHAIN;
    END LOOP;
END $$;

CREATE PROCEDURE snowflake_internal.snowflake_move(
    source regclass, target regclass, batch integer, pause interval, switch boolean)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('move', source, batch, pause, target, switch));
END $$;
CREATE PROCEDURE snowflake_move(
    source regclass, target regclass, batch integer DEFAULT 10000, pause interval DEFAULT '0',
    switch boolean DEFAULT true)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE snowflake_move
IS 'starts or resumes moving a live table into an empty one, which then takes its place';

CREATE PROCEDURE snowflake_internal.snowflake_move_undo(tbl regclass)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('undo', tbl, 10000, '0'));
END $$;
CREATE PROCEDURE snowflake_move_undo(tbl regclass)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE snowflake_move_undo IS 'abandons a move, or switches back to the old table';

CREATE PROCEDURE snowflake_internal.snowflake_move_finish(tbl regclass)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('finish', tbl, 10000, '0'));
END $$;
CREATE PROCEDURE snowflake_move_finish(tbl regclass)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE snowflake_move_finish IS 'drops the old table and the log of a move that has switched';

CREATE PROCEDURE snowflake_internal.snowflake_widen(tbl regclass, col name, batch integer, pause interval)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('widen', tbl, batch, pause, col => col));
END $$;
CREATE PROCEDURE snowflake_widen(tbl regclass, col name, batch integer DEFAULT 10000, pause interval DEFAULT '0')
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE snowflake_widen
IS 'makes a column, its sequence and the columns that reference it bigint, while the tables are in use';

CREATE PROCEDURE snowflake_internal.snowflake_adopt_online(
    tbl regclass, col name, batch integer, pause interval)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('adopt', tbl, batch, pause, col => col));
END $$;
CREATE PROCEDURE snowflake_adopt_online(
    tbl regclass, col name, batch integer DEFAULT 10000, pause interval DEFAULT '0')
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE snowflake_adopt_online IS 'does what snowflake_adopt() does, while the tables are in use';

CREATE PROCEDURE snowflake_internal.gene_split(partition regclass, ways integer, batch integer, pause interval)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(
        snowflake_internal.new_run('split', partition, batch, pause, ways => ways));
END $$;
CREATE PROCEDURE gene_split(
    partition regclass, ways integer DEFAULT 2, batch integer DEFAULT 10000, pause interval DEFAULT '0')
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE gene_split IS 'replaces one gene partition by several, while it is in use';

CREATE PROCEDURE snowflake_internal.gene_reshard(parent regclass, shards integer, batch integer, pause interval)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(
        snowflake_internal.new_run('reshard', parent, batch, pause, shards => shards));
END $$;
CREATE PROCEDURE gene_reshard(
    parent regclass, shards integer, batch integer DEFAULT 10000, pause interval DEFAULT '0')
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE gene_reshard IS 'changes the number of gene partitions of a table that is in use';
