-- What one call knows between its transactions. None of it is needed to resume.

CREATE TYPE snowflake_internal.move_goal AS ENUM (
    'move', 'widen', 'adopt', 'reshard', 'split', 'undo', 'finish');

-- docs/internals/architecture.md shows how these follow each other.
CREATE TYPE snowflake_internal.move_step AS ENUM (
    'check', 'choose', 'start', 'renew', 'follow', 'copy', 'replay', 'settle', 'wait', 'verify', 'fence', 'switch',
    'build', 'validate', 'end', 'conclude');

-- What the caller has asked for.
CREATE TYPE snowflake_internal.move_request AS (
    goal snowflake_internal.move_goal,
    col name,          -- to widen or adopt
    shards integer,    -- to reshard into
    ways integer,      -- to split into
    batch integer,
    pause interval,
    switch boolean,
    timeout interval   -- the caller's lock_timeout
);

-- How far this call has got with the move at hand.
CREATE TYPE snowflake_internal.move_progress AS (
    copy_began timestamptz,
    copied_before bigint,
    log_floor xid8,
    logged_tables regclass[],   -- the new partitions whose rows are in the log
    verified_to text[],
    verified_under jsonb,  -- the trigger_history() when the comparison began
    is_verified boolean,
    horizon xid8,          -- our own writes to the target are all below it
    put_off_since timestamptz,   -- when the switch was first put off
    unbuilt jsonb,         -- the materialized views that the switch needs, with their columns' types
    has_built boolean
);

-- What is in the way of the next step.
CREATE TYPE snowflake_internal.move_wait AS (
    awaited text[],        -- the virtual IDs of transactions
    busy oid,              -- the relation that they have locked; null if it is their snapshots
    looks_twice boolean,   -- whether to wait next for those who may have imported their snapshots
    since timestamptz,
    patience interval,     -- how long a step may wait for its locks
    lock_order oid[]
);

CREATE TYPE snowflake_internal.move_run AS (
    request snowflake_internal.move_request,
    path text,
    runner uuid,
    tbl regclass,          -- this and the target follow the switch
    target regclass,
    modulus integer,       -- of the new shards

    step snowflake_internal.move_step,   -- null when the call is done
    rest interval,         -- before that step
    state regclass,        -- of the move at hand
    next_source regclass,  -- of the move to start
    has_acted boolean,
    told_at timestamptz,
    progress snowflake_internal.move_progress,
    wait snowflake_internal.move_wait
);

CREATE FUNCTION snowflake_internal.first_patience() RETURNS interval
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN least('20 ms', current_setting('deadlock_timeout')::interval / 2);
END $$;

CREATE FUNCTION snowflake_internal.new_run(
    goal snowflake_internal.move_goal, tbl regclass, batch integer, pause interval, target regclass DEFAULT 0,
    switch boolean DEFAULT true, col name DEFAULT '', shards integer DEFAULT 1, ways integer DEFAULT 2)
RETURNS snowflake_internal.move_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    run snowflake_internal.move_run;
BEGIN
    IF num_nulls(tbl, batch, pause, target, switch, col, shards, ways) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the arguments of a move must not be null';
    ELSIF batch NOT BETWEEN 1 AND 10000000 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('batch must be from 1 to 10000000, not %s', batch);
    ELSIF pause NOT BETWEEN '0' AND '1 minute' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('pause must be from 0 to 1 minute, not %s', pause);
    ELSIF ways NOT BETWEEN 2 AND 4096 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('ways must be from 2 to 4096, not %s', ways);
    ELSIF shards NOT BETWEEN 1 AND 4096 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('shards must be from 1 to 4096, not %s', shards);
    END IF;
    run.request := ROW(goal, col, shards, ways, batch, pause, switch,
                       nullif(current_setting('lock_timeout')::interval, '0'));
    run.tbl := tbl;
    run.target := target;
    run.runner := gen_random_uuid();
    run.wait.patience := snowflake_internal.first_patience();
    run.has_acted := false;
    run.step := 'check';
    RETURN run;
END $$;
