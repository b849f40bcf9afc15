-- Carrying out the plan for calendar partitions, so that the application neither loses
-- a deadlock nor queues for long.
--
-- common/locks.sql has the argument. The plan is made without locks, so that each can be taken
-- in its final mode. Under the locks we only confirm that the plan is still current.

-- The tables that PostgreSQL locks for a step, each with a mode.
--
-- There is one more. A writer that has picked the DEFAULT partition for a row fails if the
-- row's own partition is attached just then. So writers wait while one that is due is made.
CREATE FUNCTION snowflake_internal.step_locks(parent regclass, dropped regclass, is_due boolean)
RETURNS TABLE (rel oid, mode snowflake_internal.lock_mode)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    rest CONSTANT regclass := snowflake_internal.default_partition(parent);
    referring CONSTANT oid[] := ARRAY(SELECT conrelid FROM snowflake_internal.incoming_keys(parent));
    exclusive CONSTANT snowflake_internal.lock_mode := 'ACCESS EXCLUSIVE';
    strong CONSTANT snowflake_internal.lock_mode :=
        CASE WHEN dropped IS NULL THEN 'SHARE ROW EXCLUSIVE' ELSE exclusive END;
BEGIN
    RETURN QUERY
    SELECT parent::oid, CASE WHEN dropped IS NOT NULL OR is_due AND rest IS NOT NULL THEN strong
                             ELSE 'SHARE UPDATE EXCLUSIVE' END
    UNION ALL
    SELECT snowflake_internal.table_tree(root), exclusive FROM unnest(ARRAY[rest, dropped]) AS root
    UNION ALL
    SELECT unnest(referring), strong
    UNION ALL
    -- The tables that the parent refers to are affected by ATTACH and DETACH, but not by DROP.
    SELECT snowflake_internal.table_tree(confrelid), strong FROM pg_constraint
    WHERE conrelid = parent AND contype = 'f' AND (dropped IS NULL OR cardinality(referring) > 0);
END $$;

-- The locks for all these steps, the parent's first. Any way but LOCK TABLE would take too strong a mode.
CREATE FUNCTION snowflake_internal.calendar_locks(
    parent regclass, steps snowflake_internal.calendar_step[])
RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT ARRAY(
        SELECT (rel, mode, CASE WHEN statement IS NULL THEN name END, NULL)::snowflake_internal.table_lock
        FROM (SELECT rel, max(mode) FROM (SELECT DISTINCT dropped, is_due FROM unnest(steps)) AS kinds,
                     snowflake_internal.step_locks(parent, dropped, is_due) GROUP BY rel) AS wanted (id, strongest),
             snowflake_internal.lock_on(id, strongest)
        ORDER BY rel <> parent, rel)
$$;

-- Whether the partitions, and the locks that the steps need, are still as they were planned.
CREATE FUNCTION snowflake_internal.is_plan_current(
    calendar snowflake_internal.calendar, steps snowflake_internal.calendar_step[],
    locks snowflake_internal.table_lock[])
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT calendar.partitions
           = snowflake_internal.range_partitions(calendar.parent, (calendar.scale).is_uuid)
       AND locks = snowflake_internal.calendar_locks(calendar.parent, steps)
$$;

-- Takes a step, whose statements may wait until the expiry for the tables that we could
-- not lock. Returns it with an obstacle if PostgreSQL finds one that the plan missed.
CREATE FUNCTION snowflake_internal.take_step(
    calendar snowflake_internal.calendar, step snowflake_internal.calendar_step, expiry timestamptz)
RETURNS snowflake_internal.calendar_step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_default CONSTANT boolean := snowflake_internal.default_partition(calendar.parent) IS NOT NULL;
    statement text;
BEGIN
    FOREACH statement IN ARRAY step.statements LOOP
        PERFORM snowflake_internal.lock_until(statement, expiry, calendar.path);
    END LOOP;
    RETURN step;
EXCEPTION
    WHEN check_violation OR foreign_key_violation OR dependent_objects_still_exist
      OR insufficient_privilege THEN
        -- All that can be in the way of a new partition is a row in the DEFAULT one.
        IF step.dropped IS NULL AND NOT (SQLSTATE = '23514' AND has_default) THEN
            RAISE;
        ELSIF step.dropped IS NOT NULL AND SQLSTATE = '23514' AND (calendar.scale).is_uuid THEN
            RETURN snowflake_internal.kept_for_uuids(step);
        END IF;
        RETURN snowflake_internal.put_off(step, format('PostgreSQL reported: %s.', SQLERRM));
END $$;

-- One attempt, which starts with the table that was busy last. It gives the steps as they
-- turned out. Or else it holds no lock, and gives the table that was in the way, which is
-- null if the plan was out of date. SF001 is the error by which it rolls itself back.
CREATE FUNCTION snowflake_internal.try_calendar_steps(
    calendar snowflake_internal.calendar, steps snowflake_internal.calendar_step[],
    was_busy oid, patience interval, deadline timestamptz,
    OUT taken snowflake_internal.calendar_step[], OUT busy oid)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locks CONSTANT snowflake_internal.table_lock[] :=
        snowflake_internal.calendar_locks(calendar.parent, steps);
    unlocked CONSTANT oid[] := ARRAY(SELECT rel FROM unnest(locks) WHERE name IS NULL);
    expiry timestamptz;
BEGIN
    PERFORM snowflake_internal.require_no_deadlock(
        format('partitioning %s', calendar.parent),
        ARRAY(SELECT rel FROM unnest(locks) WHERE mode > 'SHARE UPDATE EXCLUSIVE' OR rel = was_busy));
    expiry := snowflake_internal.take_locks(locks, ARRAY[was_busy], patience, deadline, calendar.path);
    IF NOT snowflake_internal.is_plan_current(calendar, steps, locks) THEN
        RAISE SQLSTATE 'SF001';
    END IF;

    -- lock_timeout applies to each wait of a statement, so the remaining tables share the time.
    expiry := clock_timestamp() + (expiry - clock_timestamp()) / greatest(cardinality(unlocked), 1);
    busy := coalesce(unlocked[1], calendar.parent);
    taken := ARRAY(SELECT snowflake_internal.take_step(calendar, step, expiry)
                   FROM unnest(steps) AS step);
EXCEPTION
    WHEN SQLSTATE 'SF001' THEN
        busy := NULL;
    WHEN SQLSTATE 'SF002' THEN
        GET STACKED DIAGNOSTICS busy = PG_EXCEPTION_DETAIL;
        busy := CASE WHEN snowflake_internal.is_plan_current(calendar, steps, locks) THEN busy END;
    WHEN lock_not_available THEN
        -- The steps run event triggers, and an error that comes early is one of theirs.
        IF clock_timestamp() < expiry THEN
            RAISE;
        END IF;
    WHEN undefined_table THEN
        -- It is ours only if a table was dropped or renamed while we waited.
        IF snowflake_internal.is_plan_current(calendar, steps, locks) THEN
            RAISE;
        END IF;
        busy := NULL;
END $$;

-- Plans and tries until it succeeds, is cancelled, or has used up the caller's lock_timeout.
-- Each attempt may wait a little longer, up to half a second, and is followed by a pause of
-- four times that. Dropping needs the strongest locks and is never urgent, so it is left to
-- a later call after five attempts, or when the time is up.
CREATE FUNCTION snowflake_internal.apply_calendar_plan(calendar snowflake_internal.calendar)
RETURNS snowflake_internal.calendar_step[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + nullif(current_setting('lock_timeout')::interval, '0');
    search_start timestamptz;
    unit CONSTANT interval := least(snowflake_internal.deadlock_timeout(), '1 s') / 10;
    patience interval := unit;
    why_no_drops text;
    searches snowflake_internal.uuid_search[] := '{}';
    plan snowflake_internal.calendar_step[];
    steps snowflake_internal.calendar_step[];
    taken snowflake_internal.calendar_step[];
    attempt record;
    busy regclass;
BEGIN
    LOOP
        plan := snowflake_internal.calendar_plan(calendar);
        search_start := clock_timestamp();
        searches := snowflake_internal.search_uuids(calendar, plan, searches, dry_run => false);
        deadline := deadline + (clock_timestamp() - search_start);  -- reading is not waiting
        plan := ARRAY(
            SELECT CASE WHEN dropped IS NOT NULL AND obstacle IS NULL AND why_no_drops IS NOT NULL
                        THEN snowflake_internal.put_off(step, why_no_drops) ELSE step END
            FROM unnest(plan) AS step);
        plan := snowflake_internal.guard_drops(calendar, plan, searches);
        steps := ARRAY(SELECT step FROM unnest(plan) AS step WHERE obstacle IS NULL);
        EXIT WHEN cardinality(steps) = 0;
        attempt := snowflake_internal.try_calendar_steps(calendar, steps, busy, patience, deadline);
        taken := attempt.taken;
        EXIT WHEN taken IS NOT NULL;

        busy := attempt.busy;
        IF busy IS NOT NULL THEN
            PERFORM snowflake_internal.require_time_left(format('partition %s', calendar.parent), busy, deadline)
            WHERE (SELECT count(dropped) FROM unnest(steps)) = 0;
            IF clock_timestamp() >= deadline OR patience = 5 * unit THEN
                why_no_drops := format('Another session kept using %s.', busy);
            END IF;
            PERFORM pg_sleep_until(least(clock_timestamp() + 4 * patience, deadline));
            patience := least(patience + unit, 5 * unit);
        END IF;
        PERFORM snowflake_internal.range_key(calendar.parent);  -- it may be gone by now
        calendar.partitions :=
            snowflake_internal.range_partitions(calendar.parent, (calendar.scale).is_uuid);
    END LOOP;
    RETURN taken || ARRAY(SELECT step FROM unnest(plan) AS step WHERE obstacle IS NOT NULL);
END $$;
