-- The locks of a move, and the transactions that it waits for.
--
-- The argument is that of adoption_locks.sql: a step takes all its locks before any work,
-- waits for them only briefly, and is rolled back if a relation stays busy. But a move can
-- commit, so between attempts it holds nothing and is in no queue. It watches the
-- transactions that were in its way, and tries again when they have ended.

-- The relations that the switch locks. A query locks a view before what the view reads.
CREATE FUNCTION snowflake_internal.switch_locks(m snowflake_internal.move) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT view::oid FROM snowflake_internal.move_views(m) ORDER BY depth DESC)
        || snowflake_internal.lineage(m.source)
        || snowflake_internal.lineage(m.target)
        || ARRAY(SELECT oid FROM (SELECT DISTINCT unnest(ARRAY[conrelid, confrelid])
                                  FROM snowflake_internal.move_keys(m.source)) AS ends (root),
                                 snowflake_internal.members(root))
        || ARRAY(SELECT sequence::oid
                 FROM snowflake_internal.members(m.source), snowflake_internal.columns_of(oid),
                      snowflake_internal.column_sequences(attrelid, attnum))
$$;

-- The locks that other sessions hold on relations. A prepared transaction has no process,
-- and autovacuum has no user.
CREATE FUNCTION snowflake_internal.others_locks(rels oid[])
RETURNS TABLE (rel oid, transaction text, is_autovacuum boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT relation, virtualtransaction, activity.pid IS NOT NULL AND usesysid IS NULL
    FROM pg_locks AS lock LEFT JOIN pg_stat_activity AS activity ON activity.pid = lock.pid
    WHERE granted AND mode <> 'SIReadLock' AND lock.pid IS DISTINCT FROM pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN (SELECT unnest(rels))
$$;

-- When we must have stopped waiting for the sake of the sessions that wait for a lock already.
-- Each looks for a deadlock once, and would be aborted if it found one through us then.
CREATE FUNCTION snowflake_internal.next_deadlock_check() RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    detection CONSTANT interval := snowflake_internal.deadlock_timeout();
    margin CONSTANT interval := detection / 20;
BEGIN
    RETURN min(waitstart) + detection - margin
           FROM pg_locks WHERE waitstart + detection + margin > clock_timestamp();
END $$;

-- Locks the relations, starting with those that were busy before, within the given patience
-- for them all. SF002 says which was busy, in its detail. What the user has no right to
-- lock is left to the statements that need it, for which the remaining time applies.
CREATE FUNCTION snowflake_internal.take_locks(
    rels oid[], mode text, first oid[], patience interval, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted oid[];
    requests text[];
    busy oid;
    request text;
    expiry timestamptz;
BEGIN
    SELECT array_agg(rel), array_agg(statement) INTO wanted, requests
    FROM (SELECT rel, snowflake_internal.lock_statement(rel) AS statement
          FROM unnest(rels) WITH ORDINALITY AS listed (rel, place)
          GROUP BY rel ORDER BY array_position(first, rel), min(place)) AS ordered
    WHERE statement IS NOT NULL;

    FOR busy IN SELECT DISTINCT rel FROM snowflake_internal.others_locks(wanted) WHERE is_autovacuum LOOP
        request := requests[array_position(wanted, busy)];
        PERFORM snowflake_internal.wait_out_vacuum(
            request, clock_timestamp() + 2 * current_setting('deadlock_timeout')::interval, path)
        WHERE request LIKE 'LOCK %';
    END LOOP;

    expiry := least(snowflake_internal.next_deadlock_check(), clock_timestamp() + patience);
    FOR busy, request IN SELECT * FROM unnest(wanted, requests) LOOP
        PERFORM snowflake_internal.lock_until(CASE WHEN request NOT LIKE 'LOCK %' THEN request
            ELSE format('%s IN %s MODE %s', request, mode,
                        CASE WHEN clock_timestamp() >= expiry THEN 'NOWAIT' END) END, expiry, path);
    END LOOP;
    PERFORM snowflake_internal.limit_lock_waits(expiry - clock_timestamp());
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    RAISE SQLSTATE 'SF002' USING DETAIL = coalesce(busy, 0);
END $$;

-- The other transactions of this database that have a snapshot now. A VACUUM reads no rows
-- with its own. Any user may see these columns of pg_stat_activity.
CREATE FUNCTION snowflake_internal.snapshot_holders() RETURNS SETOF text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT virtualxid FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_xmin IS NOT NULL
      AND virtualxid = virtualtransaction
      AND usesysid IS NOT NULL AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
$$;

-- The WAL senders whose standbys report a snapshot that may not see the given transaction's
-- predecessors. A standby reports only with hot_standby_feedback.
CREATE FUNCTION snowflake_internal.lagging_standbys(horizon xid) RETURNS SETOF integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pid FROM pg_stat_replication LEFT JOIN pg_replication_slots ON active_pid = pid
    WHERE greatest(age(backend_xmin), age(xmin)) > age(horizon) AND slot_type IS DISTINCT FROM 'logical'
$$;
