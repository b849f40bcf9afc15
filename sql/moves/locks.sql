-- The locks of a move, and the transactions that it waits for.
--
-- common/locks.sql has the argument. A move can commit, so between attempts it holds nothing and
-- is in no queue. It watches the transactions that were in its way, and tries again when they
-- have ended.

-- Locks relations in one mode, or raises SF002. Gives the time after which the step must wait no more.
CREATE FUNCTION snowflake_internal.lock_for(
    run snowflake_internal.move_run, rels oid[], mode snowflake_internal.lock_mode)
RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    expiry CONSTANT timestamptz := snowflake_internal.take_locks(
        ARRAY(SELECT snowflake_internal.lock_on(rel, mode) FROM unnest(rels) WITH ORDINALITY AS listed (rel, place)
              GROUP BY rel ORDER BY min(place)), (run.wait).lock_order, (run.wait).patience, NULL, run.path);
BEGIN
    PERFORM snowflake_internal.limit_lock_waits(expiry - clock_timestamp());
    RETURN expiry;
END $$;

-- Waits for the step that another call may be taking, and reads the move's state. The lock
-- leaves the state open to readers, and takes no transaction ID.
CREATE FUNCTION snowflake_internal.lock_move(run snowflake_internal.move_run, state regclass)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.lock_until(
        format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', state), clock_timestamp() + (run.request).timeout, run.path)
    FROM pg_class WHERE oid = state;
    RETURN snowflake_internal.load_move(state, run.path);
EXCEPTION WHEN undefined_table THEN
    RETURN NULL;
END $$;

-- The other transactions of this database that have a snapshot now, and how old its xmin is. A VACUUM
-- reads no rows with its own. Any user may see these columns of pg_stat_activity.
CREATE FUNCTION snowflake_internal.snapshot_holders() RETURNS TABLE (transaction text, age integer)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT virtualxid, age(backend_xmin) FROM pg_stat_activity JOIN pg_locks USING (pid)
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

-- For those that we don't wait for. See src/pg/executor/isolation.rs.
CREATE FUNCTION snowflake_internal.end_standby_snapshots(tbl regclass, horizon bigint) RETURNS boolean
AS 'MODULE_PATHNAME', 'end_standby_snapshots_wrapper' LANGUAGE c VOLATILE STRICT;
CREATE FUNCTION snowflake_internal.stand_in_for_readers(tbl regclass) RETURNS void
AS 'MODULE_PATHNAME', 'stand_in_for_readers_wrapper' LANGUAGE c VOLATILE STRICT;
