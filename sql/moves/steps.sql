-- The later steps of a move. Each is one transaction, and says which comes next.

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
    ELSIF (run.progress).copy_began IS NULL THEN
        run.progress.copy_began := clock_timestamp();
        run.progress.copied_before := m.rows_copied;
    END IF;

    SELECT result, high INTO copied, m.copied_to FROM snowflake_internal.transfer(m, (run.request).batch, NULL);
    m.rows_copied := m.rows_copied + copied;
    m.rows_total := greatest(m.rows_total, m.rows_copied);
    m.eta := clock_timestamp() + least(
        extract(epoch FROM clock_timestamp() - (run.progress).copy_began) * (m.rows_total - m.rows_copied)
        / greatest(m.rows_copied - (run.progress).copied_before, 1), 1e10) * interval '1 s';
    run.rest := (run.request).pause;
END $$;

-- Replays without a lock, and without a pause, as it must outrun the writers. Once a round
-- has been short, the trigger starts to mirror. That needs no lock either: a writer that
-- still logs keeps the rule too.
CREATE PROCEDURE snowflake_internal.replay_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    round CONSTANT snowflake_internal.replayed := result::snowflake_internal.replayed
        FROM snowflake_internal.transfer(m, greatest((run.request).batch, 1000), (run.progress).log_floor);
BEGIN
    run.progress.log_floor := round.floor;
    IF round.is_all AND NOT snowflake_internal.backlog_exceeds(m, 2000, round.floor) THEN
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, true));
        m.phase := 'waiting';
        run.step := 'settle';
    END IF;
END $$;

-- Replays a few entries while writers are locked out, and tells whether there were none. An
-- entry counts even if its rows are alike by now, since a snapshot may still see them differ.
-- If there are many, the trigger goes back to logging, so that we can catch up without a lock.
CREATE PROCEDURE snowflake_internal.replay_under_lock(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move, INOUT was_current boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_long CONSTANT boolean := snowflake_internal.backlog_exceeds(m, 10000, (run.progress).log_floor);
    round snowflake_internal.replayed := ROW(0, true, (run.progress).log_floor);
BEGIN
    IF is_long THEN
        round := ROW(NULL, false, (run.progress).log_floor);
    ELSIF snowflake_internal.backlog_exceeds(m, 0, (run.progress).log_floor) THEN
        round := result::snowflake_internal.replayed FROM snowflake_internal.transfer(m, 500, (run.progress).log_floor);
    END IF;
    run.progress.log_floor := round.floor;
    was_current := NOT is_long AND round.entries = 0;
    IF round.is_all THEN
        run.step := 'wait';
    ELSIF is_long THEN
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, false));
        m.phase := 'catching up';
        run.step := 'replay';
    ELSE
        run.step := 'settle';
        run.rest := 4 * (run.wait).patience;
    END IF;
END $$;

CREATE PROCEDURE snowflake_internal.settle_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was_current boolean;
BEGIN
    run.step := 'wait';
    -- The function may be of an earlier call's making, and row security may have been forced since.
    PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, true));
    PERFORM snowflake_internal.as_owner(m, snowflake_internal.retry_function(m)) WHERE m.key <> '{}';
    IF snowflake_internal.backlog_exceeds(m, 0, (run.progress).log_floor) THEN
        PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.source), 'SHARE');
        CALL snowflake_internal.replay_under_lock(run, m, was_current);
    END IF;
END $$;

-- A switch that is put off again and again waits for no lock, but the caller's lock_timeout ends it too.
CREATE FUNCTION snowflake_internal.require_progress(run snowflake_internal.move_run, cause text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF clock_timestamp() > (run.progress).put_off_since + (run.request).timeout THEN
        RAISE SQLSTATE 'SF004' USING DETAIL = cause;
    END IF;
END $$;

-- Our last write to the target has been committed. Whoever has a snapshot now may not see it.
CREATE PROCEDURE snowflake_internal.wait_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_progress(run, 'Writes kept coming that the target could not take.');
    run.wait.awaited := ARRAY(SELECT transaction FROM snowflake_internal.snapshot_holders());
    run.wait.busy := NULL;
    run.wait.looks_twice := true;
    run.progress.horizon := pg_snapshot_xmax(pg_current_snapshot());
    run.step := CASE WHEN (run.progress).is_verified THEN 'fence' ELSE 'verify' END;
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
    IF (run.progress).verified_to IS NULL THEN
        run.progress.verified_under := snowflake_internal.trigger_history(m);
        m.last_key := snowflake_internal.nth_key(m, NULL, NULL, NULL);
        m.phase := 'verifying';
    END IF;
    high := snowflake_internal.nth_key(m, (run.progress).verified_to, m.last_key, (run.request).batch);
    PERFORM snowflake_internal.verify_rows(m, (run.progress).verified_to, high);
    run.progress.verified_to := high;
    IF high IS NOT NULL THEN
        run.rest := (run.request).pause;
    ELSE
        m.phase := 'ready';
        run.progress.is_verified := true;
        run.step := CASE WHEN (run.request).switch THEN 'fence' END;
    END IF;
END $$;

-- Has the standbys that we don't wait for end the snapshots that can't see all of the target. It is a
-- transaction of its own, so that no standby holds our locks while it lets those snapshots run out.
CREATE PROCEDURE snowflake_internal.fence_step(INOUT run snowflake_internal.move_run, m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_current_xact_id();
    run.step := CASE WHEN snowflake_internal.end_standby_snapshots(m.source, (run.progress).horizon::text::bigint)
                     THEN 'switch' ELSE 'wait' END;
END $$;

-- SF003 takes the switch back if it lacks the shadow of a materialized view.
CREATE PROCEDURE snowflake_internal.switch_step(INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := m.source;
    leaves CONSTANT oid[] := ARRAY(SELECT oid FROM snowflake_internal.members(m.target) WHERE relkind = 'r');
    was_current boolean;
    plan snowflake_internal.switch_plan;
    switched snowflake_internal.move;
    expiry timestamptz;
BEGIN
    PERFORM snowflake_internal.require_same_shape(m);
    expiry := snowflake_internal.lock_for(run, snowflake_internal.preview_switch(m), 'ACCESS EXCLUSIVE');
    IF EXISTS (SELECT FROM snowflake_internal.changed_partitions(m)) THEN
        RETURN;
    END IF;
    PERFORM snowflake_internal.require_same_shape(m);
    PERFORM snowflake_internal.require_movable(m);

    CALL snowflake_internal.replay_under_lock(run, m, was_current);
    run.progress.is_verified := (run.progress).verified_under @> snowflake_internal.trigger_history(m);
    IF NOT (was_current AND (run.progress).is_verified) THEN
        run.progress.put_off_since := coalesce((run.progress).put_off_since, clock_timestamp());
        RETURN;
    END IF;
    plan := snowflake_internal.plan_switch(m);
    switched := snowflake_internal.switch_tables(m, plan, expiry);
    run.progress.unbuilt := snowflake_internal.unbuilt_views(plan);
    IF (run.progress).unbuilt IS NOT NULL THEN
        RAISE SQLSTATE 'SF003';
    END IF;
    m := switched;
    PERFORM snowflake_internal.stand_in_for_readers(leaf) FROM unnest(leaves) AS leaf;
    run.tbl := CASE run.tbl WHEN source THEN m.source ELSE run.tbl END;
    run.target := CASE WHEN (run.request).goal = 'move' THEN source END;
    run.has_acted := true;
    run.step := CASE WHEN (run.request).goal = 'reshard' THEN 'choose' ELSE 'validate' END;
EXCEPTION WHEN SQLSTATE 'SF003' THEN
    run.progress.put_off_since := coalesce((run.progress).put_off_since, clock_timestamp());
    run.step := 'build';
END $$;

CREATE PROCEDURE snowflake_internal.build_step(INOUT run snowflake_internal.move_run, m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_progress(
        run, 'A materialized view was refreshed each time that it had been built again.')
    WHERE (run.progress).has_built;
    PERFORM snowflake_internal.build_shadow(m, view, ARRAY(SELECT jsonb_array_elements_text(value)), true)
    FROM jsonb_each((run.progress).unbuilt), to_regclass(key) AS view WHERE view IS NOT NULL;
    run.progress.has_built := true;
    run.step := 'switch';
END $$;

CREATE PROCEDURE snowflake_internal.validate_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(m.unvalidated) > 0 THEN
        IF snowflake_internal.validate_key(run, m.unvalidated[1], m.owner) THEN
            m.unvalidated := m.unvalidated[2:];
        END IF;
        RETURN;
    ELSIF m.target IS NULL THEN
        PERFORM snowflake_internal.lock_for(run, ARRAY[m.state::oid], 'ACCESS EXCLUSIVE');
        PERFORM snowflake_internal.drop_state(m);
        m := NULL;
    ELSE
        m.phase := CASE WHEN m.is_switched THEN 'switched' ELSE 'ready' END;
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
              || ARRAY(SELECT tgrelid FROM snowflake_internal.move_triggers(m))
              || snowflake_internal.companions(m) || m.state::oid, 'ACCESS EXCLUSIVE');
    IF m.is_switched AND EXISTS (SELECT FROM pg_class WHERE oid = m.source) THEN
        PERFORM snowflake_internal.drop_old_table(m);
    ELSE
        PERFORM snowflake_internal.abandon_target(m);
    END IF;
    PERFORM snowflake_internal.drop_state(m);
    m := NULL;
    run.step := 'choose';
END $$;
