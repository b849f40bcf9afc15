-- The steps of a move. Each is one transaction, and says which comes next.

-- What one call knows between its transactions. None of it is needed to resume.
CREATE TYPE snowflake_internal.move_run AS (
    goal text,                -- move, adopt, reshard, split, undo or finish
    tbl regclass,
    target regclass,
    col name,
    shards integer,           -- for a split, the modulus of the new partitions
    batch integer,
    pause interval,
    switch boolean,
    path text,
    timeout interval,         -- the caller's lock_timeout
    runner uuid,

    step text,                -- null when the call is done
    rest interval,            -- before that step
    state regclass,           -- of the move at hand
    next_source regclass,     -- of the move to start
    rehearsals oid[],         -- the tables whose moves are only to be tried first
    has_acted boolean,
    log_floor xid8,
    verified_to text[],
    verified_under text,      -- the trigger_history() when the comparison began
    is_verified boolean,
    copy_began timestamptz,
    copied_before bigint,
    told_at timestamptz,

    awaited text[],           -- the virtual IDs of the transactions that we are waiting for
    busy oid,                 -- the relation that they have locked; null if it is their snapshots
    standby_horizon xid,
    waiting_since timestamptz,
    patience interval,        -- how long a step may wait for its locks
    lock_order oid[]
);

CREATE FUNCTION snowflake_internal.lock_for(run snowflake_internal.move_run, rels oid[], mode text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.take_locks(rels, mode, run.lock_order, run.patience, run.path);
END $$;

-- Finds the obstacles and plans the switch while nobody waits for us, which also makes doing
-- so again under the lock quick. SF001 gives back the locks that reading the views took.
CREATE FUNCTION snowflake_internal.preview_switch(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.check_movable(m);
    PERFORM snowflake_internal.switch_plan(m), snowflake_internal.keys_to_add(m),
            snowflake_internal.move_shape(m), snowflake_internal.trigger_function(m, true);
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;

-- Does what can be done for a new move without holding anyone up.
CREATE FUNCTION snowflake_internal.prepare_move(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := run.next_source;
    kind CONSTANT text := CASE WHEN run.goal = 'reshard' AND source <> run.tbl THEN 'split' ELSE run.goal END;
    m snowflake_internal.move;
BEGIN
    PERFORM snowflake_internal.check_source(source, kind);
    m := snowflake_internal.new_move(kind, source, run.runner, run.path);
    SELECT * INTO m.key, m.key_operators FROM snowflake_internal.move_key(source);
    m.target := snowflake_internal.target_for(run, m);
    PERFORM snowflake_internal.refuse_move(source, ARRAY(SELECT snowflake_internal.column_obstacles(m)));
    PERFORM snowflake_internal.check_movable(m);
    PERFORM snowflake_internal.check_no_coordinator(m, is_first => true) WHERE NOT run.has_acted;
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
    PERFORM snowflake_internal.check_shape(m);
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

CREATE PROCEDURE snowflake_internal.copy_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    copied bigint;
BEGIN
    IF m.copied_to IS NOT DISTINCT FROM m.last_key THEN
        PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.target), 'SHARE UPDATE EXCLUSIVE');
        PERFORM snowflake_internal.as_owner(m, format('ANALYZE %s', m.target));
        SELECT 'catching up', m.rows_copied, NULL, 'replay' INTO m.phase, m.rows_total, m.eta, run.step;
        RETURN;
    ELSIF run.copy_began IS NULL THEN
        run.copy_began := clock_timestamp();
        run.copied_before := m.rows_copied;
    END IF;

    SELECT result, high INTO copied, m.copied_to FROM snowflake_internal.transfer(m, run.batch, NULL);
    m.rows_copied := m.rows_copied + copied;
    m.rows_total := greatest(m.rows_total, m.rows_copied);
    m.eta := clock_timestamp() + least(
        extract(epoch FROM clock_timestamp() - run.copy_began) * (m.rows_total - m.rows_copied)
        / greatest(m.rows_copied - run.copied_before, 1), 1e10) * interval '1 s';
    run.rest := run.pause;
END $$;

-- Replays without a lock, and without a pause, as it must outrun the writers. Once a round
-- has been short, the trigger starts to mirror. That needs no lock either: a writer that
-- still logs keeps the rule too.
CREATE PROCEDURE snowflake_internal.replay_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    round CONSTANT snowflake_internal.replayed :=
        snowflake_internal.replay(m, greatest(run.batch, 1000), run.log_floor);
BEGIN
    run.log_floor := round.floor;
    IF round.is_all AND NOT snowflake_internal.backlog_exceeds(m, 2000, round.floor) THEN
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, true));
        m.phase := 'waiting';
        run.step := 'settle';
    END IF;
END $$;

-- Replays a few entries while writers are locked out, and tells whether there were none. An
-- entry counts even if its rows are alike by now, since a snapshot may still see them differ.
-- If many are left, the trigger goes back to logging, so that we can catch up without a lock.
CREATE PROCEDURE snowflake_internal.replay_under_lock(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move, INOUT was_current boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    round snowflake_internal.replayed := ROW(0, true, run.log_floor);
BEGIN
    IF snowflake_internal.backlog_exceeds(m, 0, run.log_floor) THEN
        round := snowflake_internal.replay(m, 500, run.log_floor);
    END IF;
    run.log_floor := round.floor;
    was_current := round.entries = 0;
    IF round.is_all THEN
        run.step := 'wait';
    ELSIF snowflake_internal.backlog_exceeds(m, 10000, round.floor) THEN
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, false));
        m.phase := 'catching up';
        run.step := 'replay';
    ELSE
        run.step := 'settle';
        run.rest := 4 * run.patience;
    END IF;
END $$;

CREATE PROCEDURE snowflake_internal.settle_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was_current boolean;
BEGIN
    run.step := 'wait';
    IF snowflake_internal.backlog_exceeds(m, 0, run.log_floor) THEN
        PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.source), 'SHARE');
        CALL snowflake_internal.replay_under_lock(run, m, was_current);
    END IF;
END $$;

-- Our last write to the target has been committed. Whoever has a snapshot now may not see it.
CREATE PROCEDURE snowflake_internal.wait_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.awaited := ARRAY(SELECT snowflake_internal.snapshot_holders());
    run.busy := NULL;
    run.standby_horizon := pg_snapshot_xmax(pg_current_snapshot())::xid;
    run.step := CASE WHEN run.is_verified THEN 'switch' ELSE 'verify' END;
    m.phase := 'waiting';
END $$;

-- Compares a batch. The last has no upper bound, and begins at the highest key that the
-- source had at the first, so that inserts can't keep us from finishing.
CREATE PROCEDURE snowflake_internal.verify_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    high text[];
BEGIN
    IF run.verified_to IS NULL THEN
        run.verified_under := snowflake_internal.trigger_history(m);
        m.last_key := snowflake_internal.nth_key(m, NULL, NULL, NULL);
        m.phase := 'verifying';
    END IF;
    high := snowflake_internal.nth_key(m, run.verified_to, m.last_key, run.batch);
    PERFORM snowflake_internal.verify_rows(m, run.verified_to, high);
    run.verified_to := high;
    IF high IS NOT NULL THEN
        run.rest := run.pause;
    ELSE
        m.phase := 'ready';
        run.is_verified := true;
        run.step := CASE WHEN run.switch THEN 'switch' END;
    END IF;
END $$;

CREATE PROCEDURE snowflake_internal.switch_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := m.source;
    was_current boolean;
BEGIN
    PERFORM snowflake_internal.check_shape(m);
    PERFORM snowflake_internal.preview_switch(m);
    PERFORM snowflake_internal.lock_for(run, snowflake_internal.switch_locks(m), 'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.check_shape(m);
    PERFORM snowflake_internal.check_movable(m);

    CALL snowflake_internal.replay_under_lock(run, m, was_current);
    run.is_verified := run.verified_under = snowflake_internal.trigger_history(m);
    IF was_current AND run.is_verified THEN
        m := snowflake_internal.switch_tables(m, snowflake_internal.switch_plan(m));
        run.tbl := CASE run.tbl WHEN source THEN m.source ELSE run.tbl END;
        run.target := CASE WHEN run.goal = 'move' THEN source END;
        run.has_acted := true;
        run.step := CASE WHEN run.goal = 'reshard' THEN 'choose' ELSE 'validate' END;
    END IF;
END $$;

CREATE PROCEDURE snowflake_internal.validate_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(m.unvalidated) > 0 THEN
        IF snowflake_internal.validate_key(m.unvalidated[1], m.owner, run.lock_order, run.patience, m.path) THEN
            m.unvalidated := m.unvalidated[2:];
        END IF;
        RETURN;
    ELSIF m.target IS NULL THEN
        PERFORM snowflake_internal.lock_for(run, ARRAY[m.state::oid], 'ACCESS EXCLUSIVE');
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.state));
        m := NULL;
    ELSE
        m.phase := 'switched';
    END IF;
    run.step := 'choose';
END $$;

-- Ends a move without a switch: finishes one that has switched, or abandons one that hasn't.
CREATE PROCEDURE snowflake_internal.end_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, snowflake_internal.lineage(m.source) || snowflake_internal.lineage(m.target)
              || ARRAY(SELECT tgrelid FROM snowflake_internal.move_triggers(m)), 'ACCESS EXCLUSIVE');
    IF m.is_switched AND EXISTS (SELECT FROM pg_class WHERE oid = m.source) THEN
        PERFORM snowflake_internal.drop_old_table(m);
    ELSE
        PERFORM snowflake_internal.abandon_target(m);
    END IF;
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.state));
    m := NULL;
    run.step := 'choose';
END $$;
