-- Written by "make script" from the other files in sql/. Edit those.

\echo Use "ALTER EXTENSION snowflake_ext UPDATE" to load this file. \quit

DO $$
DECLARE
    loaded pg_catalog.text := '0.1.0';  -- the one release that can't be asked
BEGIN
    BEGIN
        CREATE FUNCTION snowflake_library_version() RETURNS pg_catalog.text
        AS 'MODULE_PATHNAME', 'library_version_wrapper' LANGUAGE c;
        loaded := snowflake_library_version();
        DROP FUNCTION snowflake_library_version();
    EXCEPTION WHEN undefined_function THEN
        NULL;
    END;
    IF pg_catalog.string_to_array(loaded, '.')::integer[]
       OPERATOR(pg_catalog.<) pg_catalog.string_to_array('0.3.0', '.')::integer[] THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = pg_catalog.format(
                'this session runs the library of snowflake_ext %s, and needs that of 0.3.0', loaded),
            HINT = 'Connect again. If the library is in shared_preload_libraries, restart the server.';
    END IF;
END $$;

-- snowflake_partition() gains a last argument. Dropping it would lose its privileges, and fail if
-- a user's view or function calls it. So it gets the argument here, and the default when it is replaced.
-- Keeps FUNCTION snowflake_partition(regclass, interval, integer, interval, text, text, boolean)
UPDATE pg_catalog.pg_proc
SET pronargs = 8, pronargdefaults = 0, proargdefaults = NULL,
    proargnames = pg_catalog.array_append(proargnames, 'since'),
    proargtypes = pg_catalog.concat_ws(' ', proargtypes, 'timestamptz'::regtype::oid)::oidvector
WHERE oid OPERATOR(pg_catalog.=)
      'snowflake_partition(regclass, interval, integer, interval, text, text, boolean)'::regprocedure::oid;

DROP FUNCTION snowflake_internal.check_calendar_end(snowflake_internal.calendar);

DROP FUNCTION snowflake_internal.calendar_of(regclass, interval, integer, interval, text, text, text);

DROP FUNCTION snowflake_internal.carry_out(snowflake_internal.calendar);

DROP FUNCTION snowflake_internal.stand_back(snowflake_internal.table_lock, interval, timestamptz, text);

DROP FUNCTION snowflake_internal.try_calendar_steps(snowflake_internal.calendar, snowflake_internal.calendar_step[], oid, interval);

DROP FUNCTION snowflake_internal.take_step(snowflake_internal.calendar, snowflake_internal.calendar_step, timestamptz);

DROP FUNCTION snowflake_internal.is_plan_current(snowflake_internal.calendar, snowflake_internal.calendar_step[], snowflake_internal.table_lock[]);

DROP FUNCTION snowflake_internal.calendar_locks(regclass, snowflake_internal.calendar_step[]);

DROP FUNCTION snowflake_internal.step_locks(regclass, regclass, boolean);

DROP TYPE snowflake_internal.table_lock;

DROP TYPE snowflake_internal.lock_mode;

DROP FUNCTION snowflake_internal.calendar_plan(snowflake_internal.calendar);

DROP FUNCTION snowflake_internal.check_model(regclass, regclass);

DROP FUNCTION snowflake_internal.drop_steps(snowflake_internal.calendar, timestamptz, bigint);

DROP FUNCTION snowflake_internal.reference_obstacle(snowflake_internal.calendar, numrange);

DROP FUNCTION snowflake_internal.creation_steps(snowflake_internal.calendar, regclass, numrange[], bigint);

DROP FUNCTION snowflake_internal.past_periods(snowflake_internal.calendar, timestamptz);

DROP FUNCTION snowflake_internal.missing_ranges(snowflake_internal.calendar, tstzrange[]);

DROP FUNCTION snowflake_internal.past_partitions(snowflake_internal.calendar, timestamptz);

DROP TYPE snowflake_internal.calendar;

DROP FUNCTION snowflake_internal.likeness_actions(regclass, regclass);

DROP FUNCTION snowflake_internal.check_time_zone(text);

DROP FUNCTION snowflake_internal.check_ranges(snowflake_internal.id_column[]);

DROP FUNCTION snowflake_internal.check_default_partition(regclass, name, text, timestamptz);

DROP FUNCTION snowflake_internal.check_room(regclass, name, text, timestamptz);

DROP FUNCTION snowflake_internal.time_of_bound(text, text);

DROP FUNCTION snowflake_internal.check_gene_defaults();

DROP FUNCTION snowflake_internal.check_pruning(snowflake_internal.id_column[]);

DROP FUNCTION snowflake_internal.check_plain_gene_keys(snowflake_internal.id_column[]);

DROP FUNCTION snowflake_internal.check_reference_names(snowflake_internal.id_column[]);

DROP FUNCTION snowflake_internal.check_foreign_keys(snowflake_internal.id_column[]);

DROP FUNCTION snowflake_internal.check_narrow_ids(snowflake_internal.id_column[]);

DROP FUNCTION snowflake_internal.check_rows_ahead(snowflake_internal.id_column[]);

DROP FUNCTION snowflake_internal.check_versions();

DROP FUNCTION snowflake_internal.check_in_flight();

DROP FUNCTION snowflake_internal.check_clock();

DROP FUNCTION snowflake_internal.check_expiry();

DROP FUNCTION snowflake_internal.check_standbys();

DROP FUNCTION snowflake_internal.check_copy();

DROP FUNCTION snowflake_internal.check_obstacles(snowflake_internal.id_column[]);

DROP PROCEDURE snowflake_internal.run_moves(snowflake_internal.move_run);

DROP FUNCTION snowflake_internal.new_run(text, regclass, integer, interval, regclass, boolean, name, integer);

DROP FUNCTION snowflake_internal.take_move_step(snowflake_internal.move_run);

DROP FUNCTION snowflake_internal.give_way(snowflake_internal.move_run, oid);

DROP FUNCTION snowflake_internal.look_again(snowflake_internal.move_run);

DROP PROCEDURE snowflake_internal.tell_progress(snowflake_internal.move_run, snowflake_internal.move, snowflake_internal.move);

DROP FUNCTION snowflake_internal.lock_move(snowflake_internal.move_run, regclass);

DROP PROCEDURE snowflake_internal.adopt_step(snowflake_internal.move_run);

DROP PROCEDURE snowflake_internal.rehearse_step(snowflake_internal.move_run);

DROP PROCEDURE snowflake_internal.choose_step(snowflake_internal.move_run, snowflake_internal.move);

DROP FUNCTION snowflake_internal.resume_at(text, snowflake_internal.move);

DROP FUNCTION snowflake_internal.move_at_hand(snowflake_internal.move_run);

DROP PROCEDURE snowflake_internal.check_step(snowflake_internal.move_run);

DROP FUNCTION snowflake_internal.check_online_adoption(regclass, name, text);

DROP FUNCTION snowflake_internal.target_for(snowflake_internal.move_run, snowflake_internal.move);

DROP FUNCTION snowflake_internal.check_source(regclass, text);

DROP FUNCTION snowflake_internal.check_not_moving(regclass);

DROP FUNCTION snowflake_internal.check_own_table(regclass);

DROP PROCEDURE snowflake_internal.end_step(snowflake_internal.move_run, snowflake_internal.move);

DROP PROCEDURE snowflake_internal.validate_step(snowflake_internal.move_run, snowflake_internal.move);

DROP PROCEDURE snowflake_internal.switch_step(snowflake_internal.move_run, snowflake_internal.move);

DROP PROCEDURE snowflake_internal.verify_step(snowflake_internal.move_run, snowflake_internal.move);

DROP PROCEDURE snowflake_internal.wait_step(snowflake_internal.move_run, snowflake_internal.move);

DROP PROCEDURE snowflake_internal.settle_step(snowflake_internal.move_run, snowflake_internal.move);

DROP PROCEDURE snowflake_internal.replay_under_lock(snowflake_internal.move_run, snowflake_internal.move, boolean);

DROP PROCEDURE snowflake_internal.replay_step(snowflake_internal.move_run, snowflake_internal.move);

DROP PROCEDURE snowflake_internal.copy_step(snowflake_internal.move_run, snowflake_internal.move);

DROP FUNCTION snowflake_internal.start_move(snowflake_internal.move_run);

DROP FUNCTION snowflake_internal.prepare_move(snowflake_internal.move_run);

DROP FUNCTION snowflake_internal.lock_for(snowflake_internal.move_run, oid[], text);

DROP TYPE snowflake_internal.move_run;

DROP FUNCTION snowflake_internal.validate_key(text, regrole, oid[], interval, text);

DROP FUNCTION snowflake_internal.take_locks(oid[], text, oid[], interval, text);

DROP FUNCTION snowflake_internal.others_locks(oid[]);

DROP FUNCTION snowflake_internal.replay(snowflake_internal.move, integer, xid8);

DROP FUNCTION snowflake_internal.check_movable(snowflake_internal.move);

DROP FUNCTION snowflake_internal.check_shape(snowflake_internal.move);

DROP FUNCTION snowflake_internal.listed(name[], text, text);

DROP FUNCTION snowflake_internal.check_may_move();

DROP FUNCTION snowflake_internal.highest_id(regclass, name, text);

DROP FUNCTION snowflake_internal.reference_pattern(regclass, name);

DROP FUNCTION snowflake_internal.is_narrow(oid);

DROP FUNCTION snowflake_internal.try_adoption_locks(regclass, name, oid[], text[], interval, interval, timestamptz, text);

DROP FUNCTION snowflake_internal.wait_out_vacuum(text, timestamptz, text);

DROP FUNCTION snowflake_internal.check_no_deadlock(text, oid[]);

DROP FUNCTION snowflake_internal.lock_holders(oid[]);

DROP FUNCTION snowflake_internal.adoption_locks(regclass, name);

DROP FUNCTION snowflake_internal.lock_statement(regclass);

DROP FUNCTION snowflake_internal.rebuilt_keys(regclass, name);

DROP FUNCTION snowflake_internal.check_adoptable(regclass, name);

DROP FUNCTION snowflake_internal.check_takes_new_ids(regclass, name);

DROP FUNCTION snowflake_internal.check_not_gene_id(regclass, name);

DROP FUNCTION snowflake_internal.check_widenable(pg_catalog.pg_attribute[]);

DROP FUNCTION snowflake_internal.hash_partitions(regclass);

DROP FUNCTION snowflake_internal.check_gene_partitioned(regclass);

CREATE OR REPLACE FUNCTION snowflake_internal.integer_column(rel regclass, col name)
RETURNS pg_catalog.pg_attribute
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found_column pg_attribute;
BEGIN
    SELECT * INTO found_column FROM pg_attribute
    WHERE attrelid = rel AND attname = col AND attnum > 0 AND NOT attisdropped;
    IF NOT FOUND THEN
        RAISE undefined_column USING
            MESSAGE = format('column "%s" of relation %s does not exist', col, rel),
            HINT = 'Give the name as it is stored, without double quotes.';
    ELSIF found_column.atttypid <> ALL (snowflake_internal.with_domains('{int2,int4,int8}')) THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('column "%s" of relation %s has type %s',
                             col, rel, found_column.atttypid::regtype),
            HINT = 'Name a smallint, integer or bigint column.';
    END IF;
    RETURN found_column;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.shortened(name text, ending text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT substr((ending || name)::name, length(ending) + 1) COLLATE "default"
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.expression_parts(expression pg_node_tree)
RETURNS TABLE (is_whole boolean, is_known boolean, is_integer boolean, function oid,
               first_column smallint, first_call oid)
AS 'MODULE_PATHNAME', 'expression_parts_wrapper' LANGUAGE c STABLE STRICT ROWS 10;

CREATE OR REPLACE FUNCTION snowflake_internal.abilities(
    OUT has_set_option boolean, OUT shares_identity boolean, OUT postpones_partitioned_keys boolean)
AS 'MODULE_PATHNAME', 'abilities_wrapper' LANGUAGE c STABLE PARALLEL SAFE;

CREATE TYPE snowflake_internal.partition_bound AS (
    child regclass, is_leaving boolean, is_default boolean, modulus integer, remainder integer,
    lower_end text, upper_end text, definition text);

CREATE OR REPLACE FUNCTION snowflake_internal.read_bounds(partitions oid[])
RETURNS SETOF snowflake_internal.partition_bound
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    RETURN QUERY
    SELECT oid::regclass, inhdetachpending, clause = 'DEFAULT', hash[1]::integer, hash[2]::integer,
           CASE WHEN is_range THEN nullif(split_part(split_part(clause, ' TO ', 1), '''', 2), '') END,
           CASE WHEN is_range THEN nullif(split_part(split_part(clause, ' TO ', 2), '''', 2), '') END,
           clause
    FROM pg_class JOIN pg_inherits ON inhrelid = oid, pg_get_expr(relpartbound, 0) AS clause,
         starts_with(clause, 'FOR VALUES FROM') AS is_range,
         regexp_match(clause, '^FOR VALUES WITH [(]modulus ([0-9]+), remainder ([0-9]+)') AS hash
    WHERE oid = ANY (partitions) AND relispartition;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.partition_bounds(parent regclass)
RETURNS SETOF snowflake_internal.partition_bound
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    RETURN QUERY SELECT * FROM snowflake_internal.read_bounds(
        ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = parent));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.shard_of(
    rel regclass, OUT parent regclass, OUT modulus integer, OUT remainder integer)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT min(inhparent), min(modulus), min(remainder)
    FROM pg_inherits LEFT JOIN snowflake_internal.read_bounds(ARRAY[rel::oid]) ON true WHERE inhrelid = rel
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.lacks_remainders(rel oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    WITH moduli AS (SELECT modulus FROM snowflake_internal.partition_bounds(rel))
    SELECT EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = rel AND partstrat = 'h')
       AND (SELECT sum((SELECT max(modulus) FROM moduli) / modulus) = max(modulus)
            FROM moduli) IS NOT TRUE
$$;

CREATE TYPE snowflake_internal.lock_mode AS ENUM (
    'SHARE UPDATE EXCLUSIVE', 'SHARE', 'SHARE ROW EXCLUSIVE', 'ACCESS EXCLUSIVE');

CREATE TYPE snowflake_internal.table_lock AS (
    rel oid,
    mode snowflake_internal.lock_mode,
    name text,       -- of the relation that is named to take it; null if the user has no way to
    statement text   -- where LOCK TABLE won't do, one that locks exclusively and changes nothing
);

CREATE OR REPLACE FUNCTION snowflake_internal.lock_on(rel regclass, mode snowflake_internal.lock_mode)
RETURNS snowflake_internal.table_lock
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := snowflake_internal.qualified_name(rel);
    class CONSTANT pg_class := (SELECT pg_class FROM pg_class WHERE oid = rel);
    lock snowflake_internal.table_lock := ROW(rel, mode, NULL, NULL);
BEGIN
    IF name IS NULL OR has_schema_privilege(class.relnamespace, 'USAGE') IS NOT TRUE THEN
        RETURN lock;
    ELSIF class.relkind IN ('r', 'p') AND has_table_privilege(rel, 'UPDATE, DELETE, TRUNCATE') THEN
        lock.name := name;
    ELSIF pg_has_role(class.relowner, 'USAGE') THEN
        lock.name := name;
        lock.statement := format('ALTER %s %s OWNER TO %s', CASE class.relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
                                 name, class.relowner::regrole);
    END IF;
    RETURN lock;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.others_locks(rels oid[])
RETURNS TABLE (rel oid, pid integer, transaction text, is_autovacuum boolean)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT relation, lock.pid, virtualtransaction, activity.pid IS NOT NULL AND usesysid IS NULL
    FROM pg_locks AS lock LEFT JOIN pg_stat_activity AS activity ON activity.pid = lock.pid
    WHERE granted AND mode <> 'SIReadLock' AND lock.pid IS DISTINCT FROM pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN (SELECT unnest(rels))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_no_deadlock(task text, rels oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_backend_pid() IN (
        WITH RECURSIVE awaited (pid) AS (
            SELECT pid FROM snowflake_internal.others_locks(rels)
            UNION
            SELECT unnest(pg_blocking_pids(pid)) FROM awaited)
        TABLE awaited
    ) THEN
        RAISE deadlock_detected USING
            MESSAGE = format('%s would deadlock', task),
            DETAIL = 'A session that uses the tables is waiting for a lock that this '
                     'transaction took earlier.',
            HINT = 'Roll back and try again.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_fresh_snapshots(caller text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('%s() must run at isolation level READ COMMITTED', caller),
            DETAIL = 'An older snapshot could miss a row, a partition or a foreign key.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_time_left(task text, busy regclass, deadline timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF clock_timestamp() >= deadline THEN
        RAISE lock_not_available USING
            MESSAGE = format('could not lock the tables to %s within lock_timeout', task),
            DETAIL = format('Another session was using %s.', busy),
            HINT = 'Try again when its transaction has ended, or raise lock_timeout.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.wait_out_vacuum(name text, deadline timestamptz, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.lock_until(
        format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', name),
        least(clock_timestamp() + 2 * current_setting('deadlock_timeout')::interval, deadline), path);
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.take_locks(
    locks snowflake_internal.table_lock[], first oid[], patience interval, deadline timestamptz, path text)
RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lock snowflake_internal.table_lock;
    expiry timestamptz;
    shared_expiry timestamptz;
BEGIN
    FOR lock IN
        SELECT * FROM unnest(locks) WHERE name IS NOT NULL AND statement IS NULL AND rel IN (
            SELECT rel FROM snowflake_internal.others_locks(ARRAY(SELECT rel FROM unnest(locks))) WHERE is_autovacuum)
    LOOP
        PERFORM snowflake_internal.wait_out_vacuum(lock.name, deadline, path);
    END LOOP;

    expiry := least(clock_timestamp() + patience, snowflake_internal.next_deadlock_check(), deadline);
    shared_expiry := least(expiry, clock_timestamp() + snowflake_internal.deadlock_timeout() / 2);
    FOR lock IN
        SELECT rel, mode, name, statement FROM unnest(locks) WITH ORDINALITY WHERE name IS NOT NULL
        ORDER BY array_position(first, rel), ordinality
    LOOP
        IF lock.statement IS NULL THEN
            PERFORM snowflake_internal.lock_until(format('LOCK TABLE ONLY %s IN %s MODE %s', lock.name, lock.mode,
                CASE WHEN clock_timestamp() >= expiry THEN 'NOWAIT' END), expiry, path);
        ELSE
            -- It may lock more than one relation, and has no NOWAIT.
            expiry := shared_expiry;
            IF clock_timestamp() >= expiry AND EXISTS (SELECT FROM snowflake_internal.others_locks(ARRAY[lock.rel])) THEN
                RAISE lock_not_available;
            END IF;
            PERFORM snowflake_internal.lock_until(lock.statement, expiry, path);
        END IF;
        expiry := shared_expiry;
    END LOOP;
    RETURN shared_expiry;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    -- ALTER runs event triggers, whose errors must not pass for ours.
    IF lock.statement IS NOT NULL AND (CASE SQLSTATE WHEN '55P03' THEN clock_timestamp() < expiry
                                                     WHEN '42P01' THEN to_regclass(lock.name) IS NOT NULL
                                                     ELSE true END) THEN
        RAISE;
    END IF;
    RAISE SQLSTATE 'SF002' USING DETAIL = coalesce(lock.rel, 0);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.run_outside_script(statement text) RETURNS void
AS 'MODULE_PATHNAME', 'run_outside_script_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.attempt(result anyelement, VARIADIC call "any") RETURNS anyelement
AS 'MODULE_PATHNAME', 'attempt_wrapper' LANGUAGE c STABLE PARALLEL SAFE;

GRANT EXECUTE ON FUNCTION snowflake_internal.attempt TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.cursor_table(cursor text, target oid) RETURNS oid
AS 'MODULE_PATHNAME', 'cursor_table_wrapper' LANGUAGE c STABLE STRICT;

GRANT EXECUTE ON FUNCTION snowflake_internal.cursor_table TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.lowest_id(test text, value anyelement, layout text, negative boolean)
RETURNS bigint AS 'MODULE_PATHNAME', 'lowest_id_wrapper' LANGUAGE c STABLE PARALLEL SAFE;

CREATE OR REPLACE FUNCTION snowflake_internal.highest_id(test text, value anyelement, layout text, negative boolean)
RETURNS bigint AS 'MODULE_PATHNAME', 'highest_id_wrapper' LANGUAGE c STABLE PARALLEL SAFE;

CREATE OR REPLACE FUNCTION snowflake_internal.horizon_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'horizon_support_wrapper' LANGUAGE c STRICT;

CREATE OR REPLACE FUNCTION snowflake_horizon() RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_horizon_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED
SUPPORT snowflake_internal.horizon_support;

CREATE OR REPLACE FUNCTION gene_horizon() RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_horizon_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED
SUPPORT snowflake_internal.horizon_support;

CREATE OR REPLACE FUNCTION snowflake_internal.level_kinds() RETURNS event_trigger
AS 'MODULE_PATHNAME', 'level_kinds_wrapper' LANGUAGE c;

CREATE EVENT TRIGGER snowflake_ext_kinds ON ddl_command_end
WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER DOMAIN')
EXECUTE FUNCTION snowflake_internal.level_kinds();

ALTER EVENT TRIGGER snowflake_ext_kinds ENABLE ALWAYS;

GRANT SELECT ON snowflake_internal.health TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.record_origin() RETURNS void
AS 'MODULE_PATHNAME', 'record_origin_wrapper' LANGUAGE c;

SELECT snowflake_internal.record_origin();

DROP FUNCTION snowflake_internal.record_origin();

CREATE OR REPLACE FUNCTION snowflake_internal.copy_advice() RETURNS text
AS 'MODULE_PATHNAME', 'copy_advice_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

CREATE OR REPLACE FUNCTION snowflake_internal.columns_with_id_default()
RETURNS TABLE (rel oid, name name, kind text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH makers (maker, kind) AS MATERIALIZED (
        VALUES (snowflake_internal.our_function('snowflake_next', '{}'), 'plain'),
               (snowflake_internal.our_function('gene_next', '{int8}'), 'gene'),
               (snowflake_internal.our_function('gene_default', '{}'), 'gene'),
               (snowflake_internal.our_function('comb_uuid', '{}'), 'uuid')
    ), callers AS (
        SELECT classid, objid, maker, kind
        FROM makers JOIN pg_depend ON (refclassid, refobjid) = ('pg_proc'::regclass, maker)
    ), defaults AS (
        SELECT attrelid, attname, attlen, adbin AS expression, maker, kind
        FROM callers
        JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        UNION ALL
        SELECT attrelid, attname, attlen, typdefaultbin, maker, kind
        FROM callers
        JOIN pg_type ON (classid, objid) = ('pg_type'::regclass, oid)
        JOIN pg_attribute ON atttypid = oid AND NOT atthasdef
    )
    -- In gene_next(snowflake_next()), the plain ID is only the key.
    SELECT attrelid, attname, min(kind)
    FROM defaults
    WHERE attlen NOT IN (2, 4) OR (
        SELECT bool_or(function IN ('int2(int8)'::regprocedure, 'int4(int8)'::regprocedure) AND first_call = maker)
        FROM snowflake_internal.expression_parts(expression))
    GROUP BY attrelid, attname
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.columns_declared_gene_ids() RETURNS TABLE (rel oid, name name)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
DECLARE
    assign CONSTANT oid := snowflake_internal.our_function('gene_assign', '{}');
    matches CONSTANT oid := snowflake_internal.our_function('gene_matches', '{int8,int8}');
BEGIN
    RETURN QUERY
    SELECT attrelid, attname
    FROM (SELECT conrelid, unnest(ARRAY(SELECT first_column FROM snowflake_internal.expression_parts(conbin)
                                        WHERE function = matches)) AS num
          FROM pg_depend JOIN pg_constraint ON (classid, objid) = ('pg_constraint'::regclass, oid)
          WHERE (refclassid, refobjid) = ('pg_proc'::regclass, matches) AND coninhcount = 0) AS matched
    JOIN pg_attribute ON (attrelid, attnum) = (conrelid, num)
    WHERE attlen = 8  -- a narrower one is a key in the wrong place
    UNION ALL
    -- Each of a trigger's arguments ends with a zero byte.
    SELECT tgrelid, convert_from(substr(tgargs, 1, position(decode('00', 'hex') IN tgargs) - 1),
                                 getdatabaseencoding())::name
    FROM pg_trigger WHERE tgfoid = assign AND tgnargs > 0 AND tgparentid = 0;
END $$;

ALTER SCHEMA snowflake_counter OWNER TO pg_database_owner;

CREATE OR REPLACE FUNCTION snowflake_internal.counter_segment(recorded integer, cache bigint) RETURNS integer
AS 'MODULE_PATHNAME', 'counter_segment_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;

CREATE OR REPLACE VIEW snowflake_internal.live_counters AS
SELECT coalesce(label.name, registered.name, rel.relname::text) COLLATE "C" AS name,
       snowflake_internal.counter_segment(coalesce(label.segment, registered.segment), seqcache) AS segment,
       rel.oid AS sequence_oid, rel.relowner AS owner
FROM pg_catalog.pg_class AS rel
JOIN pg_catalog.pg_sequence ON seqrelid = rel.oid
JOIN pg_catalog.pg_namespace AS schema ON schema.oid = rel.relnamespace
LEFT JOIN snowflake_internal.counters AS registered USING (relname)
CROSS JOIN snowflake_internal.read_counter_label(
    rel.relname::text, pg_catalog.obj_description(rel.oid, 'pg_class')) AS label
WHERE schema.nspname = 'snowflake_counter';

CREATE OR REPLACE FUNCTION gene_make(at timestamptz, key bigint, worker_id integer, sequence integer) RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_make_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;

COMMENT ON FUNCTION gene_make IS 'the gene ID that has these fields';

CREATE OR REPLACE FUNCTION snowflake_internal.note_doubt(is_in_doubt boolean) RETURNS oid
AS 'MODULE_PATHNAME', 'note_doubt_wrapper' LANGUAGE c STABLE PARALLEL SAFE;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_if_in_doubt(gene oid) RETURNS oid
AS 'MODULE_PATHNAME', 'gene_if_in_doubt_wrapper' LANGUAGE c STABLE STRICT PARALLEL SAFE;

GRANT EXECUTE ON FUNCTION snowflake_internal.note_doubt, snowflake_internal.gene_if_in_doubt TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.replica_identity(parent regclass, model regclass, OUT kind "char", OUT index oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT relreplident, (SELECT indexrelid FROM pg_index WHERE indrelid = oid AND indisreplident)
    FROM unnest(model || ARRAY(SELECT relid FROM pg_partition_ancestors(parent))) WITH ORDINALITY AS lineage (rel, place)
    JOIN pg_class ON oid = rel
    WHERE relreplident <> 'd' AND relkind <> 'f' ORDER BY place LIMIT 1
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.index_like(index oid, target text, name text, path text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(
        (SELECT format('ALTER TABLE %s ADD %s%s;', target, 'CONSTRAINT ' || quote_ident(name) || ' ',
                       snowflake_internal.definition('pg_get_constraintdef', oid, path))
         FROM pg_constraint WHERE (conrelid, conindid) = (indrelid, index) AND contype IN ('p', 'u', 'x')),
        format('CREATE UNIQUE INDEX %sON %s%s;', quote_ident(name) || ' ', target,
               substr(snowflake_internal.definition('pg_get_indexdef', index, path), 1 + length(head))))
    FROM pg_index JOIN pg_class ON oid = indexrelid,
         format('CREATE UNIQUE INDEX %I ON %s%s', relname, CASE relkind WHEN 'I' THEN 'ONLY ' END,
                snowflake_internal.qualified_name(indrelid)) AS head
    WHERE indexrelid = index
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.index_statements(
    parent regclass, model regclass, schema regnamespace, name text, is_leaf boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT text := format('%s.%I', schema, name);
    identity record;
    index_name text;
    number integer := 0;
BEGIN
    SELECT * INTO identity FROM snowflake_internal.replica_identity(parent, model);
    RETURN QUERY
    SELECT snowflake_internal.index_like(indexrelid, target, NULL, path)
    FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = model AND (indisunique OR indisexclusion) AND indisvalid AND NOT relispartition
      AND NOT (indisreplident AND is_leaf)
    ORDER BY relname;

    IF is_leaf AND identity.kind IN ('f', 'n') THEN
        RETURN NEXT format('ALTER TABLE %s REPLICA IDENTITY %s;', target,
                           CASE identity.kind WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END);
    ELSIF is_leaf AND identity.index IS NOT NULL THEN
        SELECT relname INTO index_name FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE indrelid = to_regclass(target)
          AND pg_partition_root(indexrelid) = pg_partition_root(identity.index);
        IF NOT FOUND THEN
            index_name := name || '_identity';
            WHILE octet_length(index_name) > 63 OR to_regclass(format('%s.%I', schema, index_name)) IS NOT NULL LOOP
                number := number + 1;
                index_name := concat(left(name, -number), '_identity', number);
            END LOOP;
            RETURN NEXT snowflake_internal.index_like(identity.index, target, index_name, path);
        END IF;
        RETURN QUERY
        SELECT format('ALTER TABLE %s %sREPLICA IDENTITY USING INDEX %I;', target,
                      string_agg(format('ALTER COLUMN %I SET NOT NULL, ', attname), '' ORDER BY attnum), index_name)
        FROM pg_attribute
        WHERE attrelid = parent AND NOT attnotnull AND attname IN (
            SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
            WHERE indexrelid = identity.index AND attnum = ANY (indkey[0:indnkeyatts - 1]));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_gene_partitioned(parent regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_partitioned_table JOIN pg_opclass ON pg_opclass.oid = partclass[0]
        WHERE partrelid = parent AND partnatts = 1
          AND opcname IN ('gene_id_ops', 'gene_key_ops', 'gene_key_int4_ops')
          AND opcnamespace = snowflake_internal.home()
    ) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not partitioned by gene', parent),
            HINT = 'Create it with PARTITION BY HASH (id_column gene_id_ops) '
                   'or PARTITION BY HASH (key_column gene_key_ops); '
                   'an integer key takes gene_key_int4_ops. If the table is partitioned by range '
                   'first, name one of its partitions.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_partition(
    parent regclass, shards integer, servers name[], path text)
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Counted from 1, whatever bounds the caller's array has.
    hosts CONSTANT name[] := ARRAY(SELECT unnest(servers));
    schema regnamespace;
    stem text;
    shard_name text;
    shard integer;
    existing snowflake_internal.partition_bound[];
    sibling regclass;
BEGIN
    IF parent IS NULL OR shards IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'parent and shards must not be null';
    ELSIF shards NOT BETWEEN 1 AND 4096 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('shards must be from 1 to 4096, not %s', shards);
    ELSIF array_position(hosts, NULL) IS NOT NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'servers must not contain nulls';
    ELSIF cardinality(servers) NOT BETWEEN 1 AND shards
       OR cardinality(servers) > (SELECT count(DISTINCT host) FROM unnest(hosts) host) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('servers must name from 1 to %s servers, each once', shards),
            HINT = 'Leave servers out to make local partitions.';
    END IF;
    PERFORM snowflake_internal.require_gene_partitioned(parent);
    existing := ARRAY(SELECT snowflake_internal.partition_bounds(parent));
    SELECT child INTO sibling FROM unnest(existing)
    LEFT JOIN pg_foreign_table ON ftrelid = child LEFT JOIN pg_foreign_server ON oid = ftserver
    WHERE modulus = shards AND srvname IS NOT DISTINCT FROM hosts[1 + remainder % cardinality(servers)]
    ORDER BY remainder LIMIT 1;
    IF NOT FOUND AND cardinality(existing) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has partitions already', parent),
            DETAIL = format('None of them is one of %s shards%s.', shards,
                            CASE WHEN servers IS NULL THEN ' on this server' ELSE ' on those servers' END),
            HINT = 'To change the number of shards, use gene_reshard().';
    END IF;

    PERFORM snowflake_internal.warn_if_gene_id_key(parent, attname)
    FROM pg_partitioned_table JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
    WHERE partrelid = parent AND snowflake_internal.defaults_to_next(parent, attname);

    SELECT relnamespace, snowflake_internal.shortened(relname, '_' || shards - 1) INTO schema, stem
    FROM pg_class WHERE oid = parent;

    FOR shard IN
        SELECT generate_series(0, shards - 1)
        EXCEPT SELECT generate_series(remainder % shards, shards - 1, least(modulus, shards)) FROM unnest(existing)
        ORDER BY 1
    LOOP
        shard_name := format('%s.%I', schema, stem || '_' || shard);
        PERFORM snowflake_internal.execute_with_path(format(
            CASE WHEN servers IS NULL
                THEN 'CREATE TABLE %s PARTITION OF %s FOR VALUES WITH (MODULUS %s, REMAINDER %s)'
                ELSE 'CREATE FOREIGN TABLE %s PARTITION OF %s
                      FOR VALUES WITH (MODULUS %s, REMAINDER %s) SERVER %I'
            END,
            shard_name, snowflake_internal.qualified_name(parent), shards, shard,
            hosts[1 + shard % cardinality(servers)]), path);
        PERFORM snowflake_internal.execute_with_path(statement, path)
        FROM snowflake_internal.index_statements(parent, sibling, schema, stem || '_' || shard, true, path) AS statement
        WHERE servers IS NULL;
        RETURN NEXT shard_name::regclass;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION gene_partition(parent regclass, shards integer, servers name[] DEFAULT NULL)
RETURNS SETOF regclass
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_skew(
    parent regclass, threshold double precision, path text)
RETURNS TABLE (partition regclass, shard integer, rows bigint, ratio numeric, hot boolean, bar text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Counting through the parent needs no privilege on the partitions.
    counting CONSTANT text := format('SELECT tableoid, pg_catalog.count(*) FROM %s GROUP BY 1',
                                     snowflake_internal.qualified_name(parent));
BEGIN
    IF NOT (threshold > 0 AND threshold < 'infinity') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('threshold must be a finite number above 0, not %s', threshold);
    END IF;
    PERFORM snowflake_internal.require_gene_partitioned(parent);

    RETURN QUERY
    WITH counted AS (
        SELECT child, sum(n) AS n
        FROM (SELECT inhrelid AS child, relid::oid AS leaf
              FROM pg_inherits, pg_partition_tree(inhrelid) WHERE inhparent = parent) AS tree
        LEFT JOIN snowflake_internal.query_with_path(counting, path) AS (leaf oid, n bigint)
            USING (leaf)
        GROUP BY child
    ), shards AS (
        -- The genes from 0 to 4095 that leave this remainder; above 4095 there are none.
        SELECT child, remainder, coalesce(n, 0) AS n,
               (4095 - remainder + modulus) / modulus AS genes
        FROM counted JOIN snowflake_internal.partition_bounds(parent) USING (child)
    ), weighed AS (
        -- Both sides of n / total = genes / all genes are multiplied out, to stay exact.
        SELECT *, n * sum(genes) OVER () AS actual, genes * sum(n) OVER () AS fair,
               n * 4096 / greatest(genes, 1) AS density
        FROM shards
    )
    SELECT child::regclass, remainder, n::bigint,
           coalesce(round(actual / nullif(fair, 0), 2), 0),
           actual > threshold::numeric * fair,
           repeat('#', ceil(40 * density / greatest(max(density) OVER (), 1))::integer)
    FROM weighed ORDER BY remainder;
END $$;

CREATE OR REPLACE FUNCTION gene_skew(parent regclass, threshold double precision DEFAULT 1.5)
RETURNS TABLE (partition regclass, shard integer, rows bigint, ratio numeric, hot boolean, bar text)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c STABLE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_hotspots(parent regclass, top integer, path text)
RETURNS TABLE (gene integer, partition regclass, rows bigint, share numeric, top_key text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    counting text;
BEGIN
    IF top < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('top must be at least 1, not %s', top);
    END IF;
    PERFORM snowflake_internal.require_gene_partitioned(parent);

    SELECT format($query$
        WITH genes AS (
            SELECT gene, pg_catalog.count(*) AS n, pg_catalog.sum(pg_catalog.count(*)) OVER () AS total
            FROM (SELECT %1$s FROM %3$s) AS t (gene) GROUP BY gene
        ), heaviest AS (
            SELECT * FROM genes WHERE gene IS NOT NULL ORDER BY n DESC, gene LIMIT %4$s
        ), keys AS (
            SELECT DISTINCT ON (gene) gene, key::pg_catalog.text
            FROM (SELECT %1$s, %2$s FROM %3$s) AS t (gene, key)
            WHERE key IS NOT NULL AND gene OPERATOR(pg_catalog.=) ANY (SELECT gene FROM heaviest)
            GROUP BY gene, t.key ORDER BY gene, pg_catalog.count(*) DESC, t.key
        )
        SELECT heaviest.*, key
        FROM heaviest LEFT JOIN keys ON heaviest.gene OPERATOR(pg_catalog.=) keys.gene
    $query$, gene, key, snowflake_internal.qualified_name(parent), top)
    INTO counting FROM snowflake_internal.gene_expressions(parent);

    RETURN QUERY
    SELECT gene::integer, child, n, round(n / total, 4), key
    FROM snowflake_internal.query_with_path(counting, path)
        AS (gene bigint, n bigint, total numeric, key text)
    LEFT JOIN snowflake_internal.partition_bounds(parent) ON gene % modulus = remainder
    ORDER BY n DESC, gene;
END $$;

CREATE OR REPLACE FUNCTION gene_hotspots(parent regclass, top integer DEFAULT 10)
RETURNS TABLE (gene integer, partition regclass, rows bigint, share numeric, top_key text)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c STABLE STRICT ROWS 10;

CREATE OR REPLACE FUNCTION snowflake_internal.guarded_trees(wanted regclass)
RETURNS TABLE (root regclass, mark regclass)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    home CONSTANT oid := (SELECT extnamespace FROM pg_extension WHERE extname = 'snowflake_ext');
    makers CONSTANT oid[] := ARRAY(
        SELECT oid FROM pg_proc
        WHERE proname IN ('snowflake_next', 'gene_next', 'gene_default', 'comb_uuid') AND pronamespace = home);
BEGIN
    RETURN QUERY
    SELECT top, marks.rel::regclass
    FROM pg_partitioned_table JOIN pg_opclass ON pg_opclass.oid = partclass[0],
         pg_partition_root(partrelid) AS top, LATERAL (
            SELECT partrelid WHERE starts_with(opcname, 'gene_') AND opcnamespace = home
            UNION ALL
            SELECT partrelid FROM pg_attrdef JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, oid)
            WHERE (partstrat, adrelid, adnum) = ('r', partrelid, partattrs[0])
              AND refclassid = 'pg_proc'::regclass AND refobjid = ANY (makers)
            UNION ALL
            SELECT inhrelid FROM pg_inherits
            WHERE inhparent = partrelid AND (partstrat, partnatts) = ('r', 1)
              AND opcintype IN ('int8'::regtype, 'uuid'::regtype)
              AND (SELECT relname ~ '_(19|2[0-9])[0-9]{2}(_[0-9]{2})*$'
                          AND (opcintype = 'uuid'::regtype OR pg_get_expr(relpartbound, 0) ~ '[0-9]{14}')
                   FROM pg_class WHERE oid = inhrelid)
            OFFSET 0
         ) AS marks (rel)
    WHERE top = coalesce(wanted, top);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_about_guarded_tree(named oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
RETURN EXISTS (
    SELECT FROM (
        SELECT named
        UNION SELECT objid FROM pg_event_trigger_ddl_commands() WHERE object_type IN ('table', 'foreign table')
        UNION SELECT ftrelid FROM pg_event_trigger_ddl_commands(), pg_foreign_table JOIN pg_class ON oid = ftrelid
              WHERE command_tag = 'GRANT' AND pg_has_role(relowner, 'USAGE'::text)
    ) AS tables (rel), pg_partition_root(rel::regclass) AS top
    WHERE top IS NOT NULL AND EXISTS (SELECT FROM snowflake_internal.guarded_trees(top)));

CREATE OR REPLACE FUNCTION snowflake_internal.row_security_at(rel regclass, OUT is_secured boolean, OUT is_forced boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT count(*) > 0, bool_or(relforcerowsecurity) IS TRUE INTO is_secured, is_forced
    FROM pg_class WHERE oid = ANY (ARRAY(SELECT pg_partition_ancestors(rel)::oid)) AND relrowsecurity;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.open_partitions(top regclass) RETURNS TABLE (rel regclass, remedy text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT member, statement
    FROM snowflake_internal.table_tree(top) AS member, snowflake_internal.row_security_at(member),
         LATERAL (SELECT * FROM pg_class WHERE oid = member OFFSET 0) AS own, LATERAL (
            SELECT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY%s', snowflake_internal.qualified_name(member),
                          CASE WHEN is_forced THEN ', FORCE ROW LEVEL SECURITY' END)
            WHERE relkind <> 'f' AND (NOT relrowsecurity OR is_forced AND NOT relforcerowsecurity)
            UNION ALL
            SELECT format('REVOKE ALL ON %s FROM %s CASCADE', snowflake_internal.qualified_name(member),
                          string_agg(DISTINCT snowflake_internal.role_name(grantee), ', '))
            FROM (SELECT coalesce(relacl, acldefault('r', relowner))
                  UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = member AND NOT attisdropped
                 ) AS lists (acl), aclexplode(acl)
            WHERE relkind = 'f' AND (grantee <> relowner OR is_forced)
              AND grantee NOT IN (SELECT oid FROM pg_roles WHERE rolsuper OR rolbypassrls)
            HAVING count(*) > 0
         ) AS remedies (statement)
    WHERE is_secured;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.surplus_privileges(parent regclass, top regclass)
RETURNS TABLE (rel regclass, role oid, privilege text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT member, grantee, privilege_type
    FROM snowflake_internal.table_tree(top) AS member,
         LATERAL (SELECT relacl, relowner FROM pg_class WHERE oid = member OFFSET 0) AS own, aclexplode(relacl)
    WHERE grantee <> relowner AND grantee <> (SELECT relowner FROM pg_class WHERE oid = parent)
      AND (grantee, privilege_type) NOT IN (
          SELECT grantee, privilege_type FROM pg_class, aclexplode(relacl) WHERE oid = parent);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.restrict_partition(rel regclass, statement text, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('must be owner of partition %s', rel),
            DETAIL = 'It would be a way around the row security or the privileges of its parent.',
            HINT = 'Give it to the owner of its parent with ALTER TABLE ... OWNER TO, or run this '
                   'command as a role that owns both.';
    END IF;
    PERFORM snowflake_internal.execute_with_path(statement, path);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.close_partitions(top regclass, path text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(snowflake_internal.restrict_partition(rel, remedy, path))
    FROM snowflake_internal.open_partitions(top)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.revoke_on_partition(rel regclass, role oid, privileges text[], path text)
RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.restrict_partition(rel, format(
        'REVOKE %s ON %s FROM %s CASCADE', array_to_string(privileges, ', '),
        snowflake_internal.qualified_name(rel), snowflake_internal.role_name(role)), path)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.revoke_surplus_defaults(parent regclass, top regclass, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM snowflake_internal.revoke_on_partition(rel, role, array_agg(privilege), path)
    FROM snowflake_internal.surplus_privileges(parent, top) JOIN pg_class ON oid = rel
    WHERE NOT (relrowsecurity AND privilege IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE'))
      AND EXISTS (SELECT FROM pg_default_acl, aclexplode(defaclacl)
                  WHERE defaclobjtype = 'r' AND defaclnamespace IN (0, relnamespace)
                    AND (grantee, privilege_type) = (role, privilege))
    GROUP BY rel, role;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.after_attach(child regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    parent CONSTANT regclass := (SELECT inhparent FROM pg_inherits WHERE inhrelid = child);
    root CONSTANT regclass := pg_partition_root(child);
    marks regclass[];
BEGIN
    IF NOT (snowflake_internal.row_security_at(parent)).is_secured
       AND NOT EXISTS (SELECT FROM pg_default_acl WHERE defaclobjtype = 'r') THEN
        RETURN;
    END IF;
    marks := ARRAY(SELECT mark FROM snowflake_internal.guarded_trees(root));
    IF cardinality(marks) = 0 THEN
        RETURN;
    END IF;

    PERFORM snowflake_internal.close_partitions(
        CASE WHEN marks <@ ARRAY(SELECT snowflake_internal.table_tree(child)) THEN root ELSE child END, path);
    PERFORM snowflake_internal.revoke_surplus_defaults(parent, child, path);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.after_create(path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.after_attach(objid, path) FROM pg_event_trigger_ddl_commands()
    WHERE command_tag IN ('CREATE TABLE', 'CREATE FOREIGN TABLE')
      AND (SELECT relispartition FROM pg_class WHERE oid = objid);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.after_row_security(
    parent regclass, is_disabled boolean, is_unforced boolean, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        RETURN;
    END IF;
    PERFORM snowflake_internal.execute_with_path(
        format('ALTER TABLE %s %s', snowflake_internal.qualified_name(oid), actions), path)
    FROM pg_inherits JOIN pg_class ON oid = inhrelid, snowflake_internal.row_security_at(parent), concat_ws(', ',
        CASE WHEN is_disabled AND relrowsecurity AND NOT is_secured THEN 'DISABLE ROW LEVEL SECURITY' END,
        CASE WHEN is_unforced AND relforcerowsecurity AND NOT is_forced THEN 'NO FORCE ROW LEVEL SECURITY' END
    ) AS actions
    WHERE inhparent = parent AND actions <> '' AND pg_has_role(relowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = inhrelid);
    IF FOUND AND is_disabled THEN
        PERFORM snowflake_internal.revoke_surplus_defaults(parent, parent, path);
    END IF;
    PERFORM snowflake_internal.restrict_partition(rel, remedy, path)
    FROM snowflake_internal.open_partitions(parent) WHERE rel <> parent;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.after_new_owner(parent regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    owner CONSTANT oid := (SELECT relowner FROM pg_class WHERE oid = parent);
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        PERFORM snowflake_internal.execute_with_path(format(
            'ALTER TABLE %s OWNER TO %s', snowflake_internal.qualified_name(oid), owner::regrole), path)
        FROM pg_inherits JOIN pg_class ON oid = inhrelid
        WHERE inhparent = parent AND relowner <> owner AND pg_has_role(relowner, 'USAGE');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_hidden_from_owner(rel regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT EXISTS (SELECT FROM pg_class
                   WHERE oid = rel AND relispartition AND relrowsecurity AND relforcerowsecurity
                     AND pg_has_role(relowner, 'USAGE'))
           AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = rel)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.before_detach(parent regclass, child regclass, is_concurrent boolean, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF snowflake_internal.is_hidden_from_owner(child)
       AND EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        IF NOT is_concurrent THEN
            EXECUTE format('LOCK TABLE ONLY %s', snowflake_internal.qualified_name(parent));
        END IF;
        PERFORM snowflake_internal.execute_with_path(
            format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', snowflake_internal.qualified_name(child)), path);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.before_key_check(tbl regclass, hex_name text, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    root CONSTANT regclass := pg_partition_root(tbl);
BEGIN
    IF current_setting('row_security')::boolean
       AND (hex_name = '' OR EXISTS (
           SELECT FROM pg_constraint WHERE (conrelid, contype, convalidated) = (tbl, 'f', false)
             AND conname = convert_from(decode(hex_name, 'hex'), getdatabaseencoding())))
       AND EXISTS (SELECT FROM snowflake_internal.table_tree(tbl) AS part
                   WHERE CASE WHEN row_security_active(part) AND snowflake_internal.is_hidden_from_owner(part)
                              THEN pg_relation_size(part) > 0 END)
       AND EXISTS (SELECT FROM snowflake_internal.guarded_trees(root)) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('cannot validate a foreign key of %s, because row security hides its rows', tbl),
            DETAIL = 'PostgreSQL reads each partition as the caller, and would let any row pass.',
            HINT = format('Use a role that has BYPASSRLS. Or run ALTER TABLE %s NO FORCE ROW LEVEL SECURITY '
                          'first, and force it again in the same transaction.', root);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.after_grant(path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    root regclass;
BEGIN
    FOR root IN SELECT DISTINCT pg_partition_root(ftrelid) FROM pg_foreign_table
                WHERE pg_partition_root(ftrelid) IS NOT NULL LOOP
        CONTINUE WHEN NOT EXISTS (SELECT FROM snowflake_internal.guarded_trees(root));
        PERFORM snowflake_internal.execute_with_path(remedy, path) FROM snowflake_internal.open_partitions(root)
        WHERE (SELECT relkind = 'f' AND pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel);
        IF FOUND THEN
            RAISE NOTICE USING
                MESSAGE = format('privileges on the foreign partitions of %s have been revoked', root),
                DETAIL = 'Row security can''t cover a foreign table. A query on the parent needs none of them.';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.after_revoke(parent regclass, roles oid[], privileges text[], path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        PERFORM snowflake_internal.revoke_on_partition(rel, role, array_agg(privilege), path)
        FROM snowflake_internal.surplus_privileges(parent, parent)
        WHERE role = ANY (roles) AND (privilege = ANY (privileges) OR cardinality(privileges) = 0)
        GROUP BY rel, role;
    END IF;
END $$;

GRANT EXECUTE ON FUNCTION
    snowflake_internal.guarded_trees, snowflake_internal.row_security_at, snowflake_internal.open_partitions,
    snowflake_internal.surplus_privileges, snowflake_internal.restrict_partition,
    snowflake_internal.close_partitions, snowflake_internal.revoke_on_partition, snowflake_internal.after_attach,
    snowflake_internal.after_create, snowflake_internal.after_row_security, snowflake_internal.after_grant,
    snowflake_internal.after_revoke, snowflake_internal.revoke_surplus_defaults,
    snowflake_internal.after_new_owner, snowflake_internal.is_hidden_from_owner,
    snowflake_internal.before_detach, snowflake_internal.before_key_check,
    snowflake_internal.home, snowflake_internal.table_tree,
    snowflake_internal.qualified_name, snowflake_internal.role_name, snowflake_internal.execute_with_path
TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.guard_partitions() RETURNS event_trigger
AS 'MODULE_PATHNAME', 'guard_partitions_wrapper' LANGUAGE c;

CREATE EVENT TRIGGER snowflake_ext_partitions ON ddl_command_end
WHEN TAG IN ('CREATE TABLE', 'CREATE FOREIGN TABLE', 'CREATE SCHEMA', 'ALTER TABLE', 'GRANT', 'REVOKE')
EXECUTE FUNCTION snowflake_internal.guard_partitions();

ALTER EVENT TRIGGER snowflake_ext_partitions ENABLE ALWAYS;

CREATE EVENT TRIGGER snowflake_ext_partitions_before ON ddl_command_start WHEN TAG IN ('ALTER TABLE')
EXECUTE FUNCTION snowflake_internal.guard_partitions();

ALTER EVENT TRIGGER snowflake_ext_partitions_before ENABLE ALWAYS;

CREATE OR REPLACE FUNCTION snowflake_internal.require_widenable(narrow pg_catalog.pg_attribute[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    obstacles text;
BEGIN
    SELECT string_agg(DISTINCT format('Column %I of %s %s.', attname, attrelid::regclass, why), E'\n')
    INTO obstacles
    FROM unnest(narrow) AS col, LATERAL (
        SELECT 'has the type ' || atttypid::regtype
        WHERE atttypid NOT IN ('int2'::regtype, 'int4'::regtype)
        UNION ALL
        SELECT 'is stored on a foreign server' FROM pg_foreign_table WHERE ftrelid = attrelid
        UNION ALL
        SELECT 'is part of the partition key' FROM pg_depend
        WHERE (classid, objid, objsubid, refobjid, deptype)
            = ('pg_class'::regclass, attrelid, attnum, attrelid, 'i')
    ) AS found (why);
    IF obstacles IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = 'cannot widen every column to bigint', DETAIL = obstacles,
            HINT = 'Change those columns to bigint yourself, then adopt the table.';
    END IF;

    -- ALTER TABLE rebuilds indexes, constraints and statistics, but none of these.
    SELECT string_agg(DISTINCT coalesce(
               pg_describe_object('pg_class'::regclass, ev_class, 0),
               pg_describe_object(classid, objid, 0)), ', ')
    INTO obstacles
    FROM unnest(narrow) AS col
    CROSS JOIN LATERAL (
        SELECT classid, objid FROM pg_depend
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
        OFFSET 0) AS dependent
    LEFT JOIN pg_rewrite ON (classid, objid, rulename) = ('pg_rewrite'::regclass, pg_rewrite.oid, '_RETURN')
    WHERE classid = ANY ('{pg_rewrite,pg_policy,pg_trigger,pg_proc,pg_publication_rel}'::regclass[])
       OR classid = 'pg_attrdef'::regclass
          AND attnum <> (SELECT adnum FROM pg_attrdef WHERE oid = objid);
    IF obstacles IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot widen a column used by %s', obstacles),
            HINT = 'In one transaction, drop them, adopt the table, and create them again. Or call '
                   'snowflake_adopt_online(), which carries views, policies and triggers along.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_not_gene_id(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    matches CONSTANT oid := snowflake_internal.our_function('gene_matches', '{int8,int8}');
    culprit record;
BEGIN
    SELECT conname, conrelid::regclass INTO culprit
    FROM snowflake_internal.linked_columns(tbl, col),
         snowflake_internal.column_constraints(attrelid, attnum)
    WHERE contype = 'c' AND EXISTS (SELECT FROM snowflake_internal.expression_parts(conbin)
                                    WHERE (function, first_column) = (matches, attnum))
    ORDER BY coninhcount, conrelid <> tbl, conname LIMIT 1;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('column "%s" of %s holds gene IDs', col, tbl),
            DETAIL = format('IDs from snowflake_next() carry no gene, and would violate '
                            'constraint "%s" of %s.', culprit.conname, culprit.conrelid),
            HINT = 'Give the column DEFAULT gene_default() instead.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_takes_new_ids(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT pg_attribute := snowflake_internal.integer_column(tbl, col);
BEGIN
    IF target.attinhcount > 0 THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is inherited', col, tbl),
            HINT = 'Adopt the parent table.';
    ELSIF target.attgenerated <> '' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is a generated column', col, tbl);
    END IF;
    PERFORM snowflake_internal.require_not_gene_id(tbl, col);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_adoptable(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_takes_new_ids(tbl, col);
    PERFORM snowflake_internal.require_widenable(
        ARRAY(SELECT snowflake_internal.narrow_columns(tbl, col)));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.adoption_plan(tbl regclass, col name) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    family CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.family_columns(tbl, col));
BEGIN
    -- A partition that shares its parent's identity loses it with it.
    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY;',
                  snowflake_internal.qualified_name(attrelid), col)
    FROM unnest(family)
    WHERE attidentity <> ''
      AND NOT ((snowflake_internal.abilities()).shares_identity
               AND (SELECT relispartition FROM pg_class WHERE oid = attrelid));

    -- One statement for each table, so that it is rewritten once.
    RETURN QUERY
    SELECT format('ALTER TABLE %s %s /* rewrites the table */;',
                  snowflake_internal.qualified_name(attrelid),
                  string_agg(format('ALTER COLUMN %I TYPE bigint', attname), ', ' ORDER BY attnum))
    FROM snowflake_internal.narrow_columns(tbl, col) WHERE attinhcount = 0
    GROUP BY attrelid ORDER BY attrelid <> tbl, attrelid::regclass::text COLLATE "C";

    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s.snowflake_next();',
                  snowflake_internal.qualified_name(tbl), col, snowflake_internal.home())
    FROM unnest(family)
    WHERE NOT (atthasdef AND snowflake_internal.defaults_to_next(attrelid, col))
    LIMIT 1;

    -- The old sequence is kept: other tables or the application may draw on it.
    -- Left tied to the column, it would be dropped with the table, and tools
    -- would try to setval it to the highest ID.
    RETURN QUERY
    SELECT format('ALTER SEQUENCE %s OWNED BY NONE;', snowflake_internal.qualified_name(sequence))
    FROM unnest(family), snowflake_internal.column_sequences(attrelid, attnum)
    WHERE NOT is_identity
    ORDER BY 1;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.adoption_locks(tbl regclass, col name)
RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH family AS (SELECT * FROM snowflake_internal.family_columns(tbl, col)),
    narrow AS (SELECT * FROM snowflake_internal.narrow_columns(tbl, col)),
    -- Both ends of each foreign key that widening rebuilds, with the key's narrow column.
    keys AS (SELECT attrelid, attname, attinhcount, unnest(ARRAY[conrelid, confrelid]) AS rel
             FROM narrow, snowflake_internal.column_constraints(attrelid, attnum) WHERE contype = 'f'),
    direct AS MATERIALIZED (
        SELECT lock.*
        FROM (SELECT attrelid FROM family
              UNION SELECT attrelid FROM narrow
              UNION SELECT rel FROM keys
              UNION SELECT sequence FROM family, snowflake_internal.column_sequences(attrelid, attnum)
              UNION SELECT sequence FROM narrow, snowflake_internal.column_sequences(attrelid, attnum)
                    WHERE is_identity) AS wanted (rel),
             snowflake_internal.lock_on(wanted.rel, 'ACCESS EXCLUSIVE') AS lock
    ), all_locks AS (
        SELECT * FROM direct WHERE name IS NOT NULL
        UNION ALL
        -- A foreign key may lead to a table that the user has no right to lock. Giving
        -- the key's column the type that it has already locks it, without a rewrite.
        SELECT min(rel), 'ACCESS EXCLUSIVE', holder,
               format('ALTER TABLE %s ALTER COLUMN %I TYPE %s', holder, root.attname, root.atttypid::regtype)
        FROM keys JOIN direct USING (rel) JOIN (SELECT * FROM narrow WHERE attinhcount = 0) AS root
          ON root.attname = keys.attname AND (root.attrelid = keys.attrelid OR keys.attinhcount > 0),
             snowflake_internal.qualified_name(root.attrelid) AS holder
        WHERE name IS NULL
        GROUP BY holder, root.attname, root.atttypid
    )
    SELECT ARRAY(SELECT ROW(all_locks.*)::snowflake_internal.table_lock FROM all_locks
                 ORDER BY statement IS NOT NULL, rel, statement)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.lock_for_adoption(tbl regclass, col name, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + nullif(current_setting('lock_timeout')::interval, '0');
    patience interval := '0';
    first oid[] := ARRAY[tbl];
    locks snowflake_internal.table_lock[];
    busy oid;
BEGIN
    LOOP
        locks := snowflake_internal.adoption_locks(tbl, col);
        PERFORM snowflake_internal.require_no_deadlock(format('adopting %s', tbl), ARRAY(SELECT rel FROM unnest(locks)));
        patience := patience + snowflake_internal.deadlock_timeout() / 10;
        BEGIN
            PERFORM snowflake_internal.take_locks(locks, first, patience, deadline, path);
            -- A foreign key or a partition may have been added while we waited.
            SELECT rel INTO busy
            FROM (SELECT * FROM unnest(snowflake_internal.adoption_locks(tbl, col))
                  EXCEPT SELECT * FROM unnest(locks)) AS missing;
            EXIT WHEN NOT FOUND;
            RAISE SQLSTATE 'SF002' USING DETAIL = busy;
        EXCEPTION WHEN SQLSTATE 'SF002' THEN
            GET STACKED DIAGNOSTICS busy = PG_EXCEPTION_DETAIL;
        END;
        first := busy || array_remove(first, busy);

        -- The sessions that we held up get as long to catch up.
        PERFORM pg_sleep_until(least(clock_timestamp() + patience, deadline));
        PERFORM snowflake_internal.require_time_left(format('adopt %s', tbl), busy, deadline);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.warn_of_sequence(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    IF EXISTS (
        SELECT FROM snowflake_internal.family_columns(tbl, col)
        WHERE attidentity <> '' OR EXISTS (
            SELECT FROM pg_attrdef, snowflake_internal.expression_parts(adbin)
            WHERE (adrelid, adnum) = (attrelid, attnum) AND function = 'nextval'::regproc)
    ) THEN
        RAISE WARNING USING
            MESSAGE = format('lastval() and currval() will not give the new IDs of %s', tbl),
            DETAIL = 'They may give the ID of another row instead, without an error.',
            HINT = format('Read the ID with INSERT ... RETURNING %I.', col);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_harmless(con pg_catalog.pg_constraint) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    SELECT NOT EXISTS (
        SELECT FROM snowflake_internal.expression_parts(con.conbin) LEFT JOIN pg_proc ON oid = function
        WHERE NOT is_known OR provolatile = 'v' OR proparallel <> 's'
           OR pronamespace <> 'pg_catalog'::regnamespace
              AND probin IS DISTINCT FROM 'MODULE_PATHNAME'
    ) AND NOT EXISTS (
        SELECT FROM pg_depend
        WHERE (classid, objid, deptype) = ('pg_constraint'::regclass, con.oid, 'n')
          AND (refclassid = 'pg_operator'::regclass
               OR refclassid = 'pg_type'::regclass
                  AND (SELECT typtype FROM pg_type WHERE oid = refobjid) <> 'e')
    )
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.warn_of_checks(tbl regclass, col name, upcoming bigint)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    tried record;
    rejected boolean;
BEGIN
    FOR tried IN
        SELECT DISTINCT ON ((con).oid, attname) con, attnum,
               pg_describe_object('pg_constraint'::regclass, (con).oid, 0) AS description
        FROM snowflake_internal.linked_columns(tbl, col), LATERAL (
            SELECT snowflake_internal.column_constraints(attrelid, attnum)
            UNION ALL
            SELECT pg_constraint FROM pg_constraint WHERE contypid = atttypid
        ) AS candidates (con)
        WHERE (con).contype = 'c' AND (con).coninhcount = 0
    LOOP
        rejected := snowflake_internal.rejects(tried.con, tried.attnum, upcoming);
        -- If a small ID fails too, the nulls in the other columns may be the cause.
        -- Then only a CHECK that has an integer constant is suspect.
        IF rejected AND cardinality((tried.con).conkey) > 1
           AND snowflake_internal.rejects(tried.con, tried.attnum, 1) THEN
            CONTINUE WHEN NOT EXISTS (
                SELECT FROM snowflake_internal.expression_parts((tried.con).conbin) WHERE is_integer);
            rejected := NULL;
        END IF;
        CONTINUE WHEN NOT rejected;
        RAISE WARNING USING
            MESSAGE = format('%s %s reject the new IDs', tried.description,
                             CASE WHEN rejected THEN 'will' ELSE 'may' END),
            DETAIL = format('It is %s, and the next ID is about %s.',
                            pg_get_constraintdef((tried.con).oid), upcoming),
            HINT = 'Change or drop the constraint, unless it allows IDs of that size.';
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.copies_to_integer(source text, rel oid, col name, widened text[])
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH code (body, int) AS (
        -- In lower case and without quotes, with <id> for NEW.col and OLD.col.
        SELECT regexp_replace(
                   lower(replace(source, '"', '')),
                   format('\m(new|old)\.%s(?!\w)', snowflake_internal.regexp_quote(lower(col))),
                   '<id>', 'g'),
               '(?:smallint|integer|int[24]?)\M'
    ), statements AS (
        SELECT statement, written[1] AS verb, written[2] AS target, written[3] AS list
        FROM code, string_to_table(body, ';') AS statement,
             regexp_match(statement, '\m(insert\s+into|update)\s+(?:\w+\.)?(\w+)\s*(\([^)]*\))?')
                 AS written
        WHERE strpos(statement, '<id>') > 0
    ), integers AS (
        SELECT statements.*, snowflake_internal.regexp_quote(lower(attname)) AS name
        FROM statements, pg_attribute
        WHERE attrelid = ANY (CASE WHEN target IS NULL THEN ARRAY[rel] ELSE ARRAY(
                  SELECT oid FROM pg_class WHERE lower(relname) = target COLLATE "C") END)
          AND attnum > 0 AND atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
          AND attrelid || '.' || attnum <> ALL (widened)
    )
    SELECT body ~ format('<id>\s*(::|as\s)\s*%1$s|\m%1$s\s*(:?=|default)\s*<id>', int)
        OR EXISTS (SELECT FROM regexp_matches(body, '(\w+)\s+' || int, 'g') AS variable
                   WHERE body ~ format('\m%1$s\s*:=\s*<id>|<id>\s+into\s+%1$s\M', variable[1]))
        OR EXISTS (SELECT FROM integers WHERE CASE
                   WHEN verb IS NULL THEN statement ~ format('\mnew\.%s\s*:?=\s*<id>', name)
                   WHEN verb = 'update' THEN statement ~ format('(\mset|,)\s*%s\s*=\s*<id>', name)
                   ELSE list IS NULL OR list ~ format('[(,]\s*%s\s*[,)]', name) END)
    FROM code
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.warn_of_references(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT text[] := snowflake_internal.reference_names(relname, col) FROM pg_class WHERE oid = tbl;
    suspect record;
BEGIN
    FOR suspect IN
        SELECT rel, name FROM snowflake_internal.unlinked_narrow_columns() WHERE ending = ANY (names)
        EXCEPT SELECT attrelid, attname FROM snowflake_internal.linked_columns(tbl, col) ORDER BY 1, 2
    LOOP
        RAISE WARNING USING
            MESSAGE = format('column "%s" of %s is named like a reference to %s', suspect.name, suspect.rel, tbl),
            DETAIL = 'It has no foreign key, so it keeps a type that is too small for the new IDs.',
            HINT = 'If it holds these IDs, change its type to bigint.';
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.drawn_sequences(tbl regclass, col name) RETURNS SETOF regclass
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET standard_conforming_strings = on AS $$
    SELECT sequence
    FROM pg_attribute, snowflake_internal.column_sequences(attrelid, attnum)
    WHERE (attrelid, attname) = (tbl, col) AND is_identity
    UNION
    SELECT seqrelid
    FROM pg_attribute
    JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    JOIN pg_depend ON (classid, objid, refclassid) = ('pg_attrdef'::regclass, oid, 'pg_class'::regclass)
    JOIN pg_sequence ON seqrelid = refobjid
    WHERE (attrelid, attname) = (tbl, col) AND pg_get_expr(adbin, adrelid) ~ '(?<![.\w])nextval\('
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.bare_code(source text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp
SET standard_conforming_strings = on AS $$
    SELECT regexp_replace(lower(replace(source, '"', '')), '--[^\n]*|/\*([^*]|\*(?!/))*\*/', ' ', 'g')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.name_pattern(rel regclass) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
SET standard_conforming_strings = on AS $$
    SELECT format('(%s\.)?%s(?![\w.])', snowflake_internal.regexp_quote(lower(object_names[1])),
                  snowflake_internal.regexp_quote(lower(object_names[2])))
    FROM pg_identify_object_as_address('pg_class'::regclass, rel, 0)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.sequence_readers(tbl regclass, col name, sequence regclass)
RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH dependent AS MATERIALIZED (
        SELECT DISTINCT classid, objid, refobjid = sequence AS is_on_sequence FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid IN (tbl, sequence)
    ), source (classid, objid, text) AS (
        SELECT tableoid, oid, prosrc FROM pg_proc WHERE oid >= 16384 AND prosrc ~* 'currval|lastval'
        UNION ALL
        SELECT classid, objid, CASE
            WHEN classid = 'pg_proc'::regclass THEN pg_get_function_sqlbody(objid)
            WHEN classid = 'pg_rewrite'::regclass AND is_on_sequence THEN pg_get_ruledef(objid)
            WHEN classid = 'pg_attrdef'::regclass AND is_on_sequence THEN (
                SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                WHERE oid = objid AND (adrelid, adnum) NOT IN (
                    SELECT attrelid, attnum FROM snowflake_internal.family_columns(tbl, col))) END
        FROM dependent
    ), code AS MATERIALIZED (
        SELECT classid, objid, snowflake_internal.bare_code(text) AS body FROM source WHERE text IS NOT NULL
    )
    SELECT DISTINCT pg_describe_object(classid, objid, 0) FROM code
    WHERE body !~ '\m(next|set)val\M' AND (
        body ~ format('\minsert\s+into\s+%s[^;]*;((?!\minsert\M).)*(\minsert\M[^;]*)?\mlastval\s*\(',
                      snowflake_internal.name_pattern(tbl))
        OR body ~ format('\mcurrval[\s(]+(pg_catalog\.)?pg_get_serial_sequence[\s(]+''%s''[^,]*,\s*''%s''',
                         snowflake_internal.name_pattern(tbl), snowflake_internal.regexp_quote(lower(col)))
        OR body ~ format('\mcurrval[\s(]+''%s''', snowflake_internal.name_pattern(sequence))
           AND NOT EXISTS (SELECT FROM code WHERE classid = 'pg_attrdef'::regclass AND body ~ '\mnextval\M'))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.overwriting_triggers(tbl regclass, col name) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET standard_conforming_strings = on AS $$
    SELECT pg_describe_object('pg_trigger'::regclass, oid, 0)
    FROM snowflake_internal.family_columns(tbl, col), LATERAL (
        -- Those bits of tgtype mean BEFORE INSERT FOR EACH ROW.
        SELECT oid, tgfoid FROM pg_trigger
        WHERE tgrelid = attrelid AND tgtype & 7 = 7 AND tgparentid = 0 AND tgenabled IN ('O', 'A')
          AND tgqual IS NULL OFFSET 0) AS own
    WHERE (SELECT snowflake_internal.bare_code(prosrc) FROM pg_proc WHERE oid = tgfoid) ~ format(
        '^((?!\m(if|case|return)\M).)*(%1$s\s*:?=[\s(]*(select\s+)?%2$s|select\s+%2$s[^;]*\minto\s+%1$s)',
        format('\mnew\.%s(?!\w)', snowflake_internal.regexp_quote(lower(col))), '(pg_catalog\.)?nextval\M')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_no_sequence_code(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    readers CONSTANT text := string_agg(reader, ', ' ORDER BY reader)
        FROM snowflake_internal.drawn_sequences(tbl, col) AS sequence,
             snowflake_internal.sequence_readers(tbl, col, sequence) AS reader;
    writers CONSTANT text := string_agg(writer, ', ' ORDER BY writer)
        FROM snowflake_internal.overwriting_triggers(tbl, col) AS writer;
BEGIN
    IF readers IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('the IDs of %s are read from its sequence by %s', tbl, readers),
            DETAIL = 'After adoption, currval() and lastval() would give the ID of another row, or none.',
            HINT = format('Read the ID with INSERT ... RETURNING %1$I, or as NEW.%1$I in a trigger.', col);
    ELSIF writers IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('the new IDs would be overwritten by %s', writers),
            DETAIL = format('It sets column "%s" from nextval(), whose values other servers repeat.', col),
            HINT = format('Drop the trigger, or have it set the column only if NEW.%I IS NULL.', col);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.row_has_time(tbl regclass, col name, id bigint, at timestamptz, path text)
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
    SELECT EXISTS (
        SELECT FROM pg_attribute, snowflake_internal.query_with_path(format(
            'SELECT 1 FROM %s WHERE %I OPERATOR(pg_catalog.=) %s
                AND %4$I OPERATOR(pg_catalog.>) pg_catalog.to_timestamp(%5$s)
                AND %4$I OPERATOR(pg_catalog.<) pg_catalog.to_timestamp(%6$s) LIMIT 1',
            snowflake_internal.qualified_name(tbl), col, id, attname,
            extract(epoch FROM at - interval '2 days'), extract(epoch FROM at + interval '1 day')),
            path) AS (one integer)
        WHERE attrelid = tbl AND atttypid = ANY ('{timestamptz,timestamp,date}'::regtype[])
          AND has_column_privilege(tbl, attnum, 'SELECT'))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.bears_out(tbl regclass, col name, id bigint, at timestamptz, path text)
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT snowflake_internal.row_has_time(tbl, col, id, at, path)
        OR at = snowflake_time(id, 'pgedge') AND EXISTS (
            SELECT FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE (attrelid, attname) = (tbl::oid, col)
              AND starts_with(pg_get_expr(adbin, adrelid), 'snowflake.nextval('));
END;

CREATE OR REPLACE FUNCTION snowflake_internal.own_reading(tbl regclass, col name, id bigint, path text,
    OUT read_as timestamptz, OUT is_confirmed boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT created_at, worker_id IS NOT DISTINCT FROM 1023
                       OR snowflake_internal.bears_out(tbl, col, id, created_at, path)
    FROM snowflake_parse(id);
END;

CREATE OR REPLACE FUNCTION snowflake_internal.younger_readings(tbl regclass, col name, id bigint, path text)
RETURNS TABLE (layout text, read_as timestamptz, is_confirmed boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT layout, created_at, snowflake_internal.bears_out(tbl, col, id, created_at, path)
    FROM snowflake_guess(id) WHERE created_at > snowflake_time(id);
END;

CREATE OR REPLACE FUNCTION snowflake_internal.first_id_from(at timestamptz) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.lowest_id('>=', at, '', false)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.refuse_wrong_times(tbl regclass, col name, detail text, advice text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('values in column "%s" of %s would read as a wrong time', col, tbl),
        DETAIL = detail || ' Retention would delete rows by that time.',
        HINT = format(
            '%s backfill those rows with snowflake_make(their_time, 1023, n). If the time is right, or '
            'you will never judge these rows by it, run this and adopt again: ALTER TABLE %s %sALTER '
            'COLUMN %I SET DEFAULT %s.snowflake_next();',
            coalesce(advice || ' Otherwise', 'First'), snowflake_internal.qualified_name(tbl),
            (SELECT format('ALTER COLUMN %I DROP IDENTITY, ', col) FROM pg_attribute
             WHERE (attrelid, attname) = (tbl, col) AND attidentity <> ''),
            col, snowflake_internal.home());
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_small_serials(tbl regclass, col name, lowest bigint, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first_id CONSTANT bigint := snowflake_internal.first_id_from('-infinity');
BEGIN
    PERFORM snowflake_internal.refuse_wrong_times(
        tbl, col, format('%s came from %s, but reads as %s.', lowest, sequence, read_as), NULL)
    FROM snowflake_internal.drawn_sequences(tbl, col) AS sequence,
         snowflake_internal.own_reading(tbl, col, lowest, path)
    WHERE NOT is_confirmed AND CASE WHEN has_sequence_privilege(sequence, 'SELECT, USAGE')
          THEN pg_sequence_last_value(sequence)::numeric - lowest BETWEEN 0 AND first_id END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_own_layout(
    tbl regclass, col name, id bigint, is_highest boolean, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT record := snowflake_internal.own_reading(tbl, col, id, path);
    is_of_first_day CONSTANT boolean := id / 24 < snowflake_internal.first_id_from('-infinity');
    likeliest text;
    others text;
BEGIN
    IF own.is_confirmed OR own.read_as > now() - interval '6 months' THEN
        RETURN;
    END IF;
    SELECT (array_agg(layout))[1], string_agg(format('as %s under %s', read_as, layout), ', or ')
    INTO likeliest, others
    FROM (SELECT * FROM snowflake_internal.younger_readings(tbl, col, id, path)
          WHERE is_highest OR is_confirmed ORDER BY is_confirmed DESC, read_as DESC) AS ranked;
    IF likeliest IS NOT NULL OR is_highest AND is_of_first_day THEN
        PERFORM snowflake_internal.refuse_wrong_times(tbl, col,
            format('%s reads as %s under this server''s layout%s.', id, own.read_as, ', but ' || others),
            'Set snowflake_ext.layout to ' || quote_literal(likeliest)
            || ' if that made them, and this server has made no IDs yet.');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_right_times(tbl regclass, col name, highest bigint, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    first_id CONSTANT bigint := snowflake_internal.first_id_from('-infinity');
    lowest bigint;
BEGIN
    IF highest >= first_id AND NOT snowflake_internal.defaults_to_next(tbl, col)
       AND highest < snowflake_internal.first_id_from(clock_timestamp() + interval '1 day') THEN
        lowest := id FROM snowflake_internal.query_with_path(format(
            'SELECT pg_catalog.min(%1$I)::bigint FROM %2$s WHERE %1$I OPERATOR(pg_catalog.>=) %3$s',
            col, snowflake_internal.qualified_name(tbl), first_id), path) AS (id bigint);
        PERFORM snowflake_internal.require_small_serials(tbl, col, lowest, path);
        PERFORM snowflake_internal.require_own_layout(tbl, col, highest, true, path);
        PERFORM snowflake_internal.require_own_layout(tbl, col, lowest, false, path);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.max_stored_id(tbl regclass, col name, path text) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
    SELECT id FROM snowflake_internal.query_with_path(
        format('SELECT pg_catalog.max(%I)::bigint FROM %s',
               col, snowflake_internal.qualified_name(tbl)), path) AS (id bigint)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.first_new_id(tbl regclass, col name, dry_run boolean, path text)
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    highest CONSTANT bigint := snowflake_internal.max_stored_id(tbl, col, path);
    upcoming bigint;
BEGIN
    -- These come first: once an ID has been made, the layout can't change to one with lower IDs.
    PERFORM snowflake_internal.require_right_times(tbl, col, highest, path);
    PERFORM snowflake_internal.require_no_sequence_code(tbl, col);

    EXECUTE format(
        CASE WHEN dry_run
            THEN 'SELECT greatest(last_id + 1, %1$s.snowflake_floor(clock_timestamp() + clock_lead))
                  FROM %1$s.snowflake_status'
            ELSE 'SELECT %s.snowflake_next()'
        END, snowflake_internal.home()) INTO upcoming;

    -- IDs only rise, so if the next is above the highest then all are. Moving
    -- the generator up instead would let any table's owner skew everyone's IDs.
    IF upcoming <= highest THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('new IDs would not be above those in column "%s" of %s', col, tbl),
            DETAIL = format('The highest is %s, and the next would be %s.', highest, upcoming),
            HINT = 'Set snowflake_ext.layout to the layout that made them (snowflake_guess() '
                   'suggests presets) or, if their clock was ahead, wait for ours to pass it.';
    END IF;
    RETURN upcoming;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.carry_out_adoption(
    tbl regclass, col name, plan text[], upcoming bigint, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    IF cardinality(plan) > 0 THEN
        FOREACH statement IN ARRAY plan LOOP
            PERFORM snowflake_internal.execute_with_path(statement, path);
        END LOOP;
        RAISE NOTICE USING
            MESSAGE = format('new IDs in column "%s" of %s start at %s', col, tbl, upcoming),
            DETAIL = 'A lower ID that came from a sequence does not tell the age of its row.',
            HINT = format('Delete rows by snowflake_time(%I), which is null for those IDs.', col);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.snowflake_adopt(tbl regclass, col name, dry_run boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan text[];
    upcoming bigint;
BEGIN
    IF num_nulls(tbl, col, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'arguments of snowflake_adopt() must not be null';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', tbl);
    ELSIF NOT dry_run THEN
        PERFORM snowflake_internal.require_fresh_snapshots('snowflake_adopt');
    END IF;

    -- A refusal should hold nobody up, but only what we see under the locks is final.
    PERFORM snowflake_internal.require_adoptable(tbl, col);
    IF NOT dry_run THEN
        PERFORM snowflake_internal.lock_for_adoption(tbl, col, path);
        PERFORM snowflake_internal.require_adoptable(tbl, col);
    END IF;
    plan := ARRAY(SELECT snowflake_internal.adoption_plan(tbl, col));
    upcoming := snowflake_internal.first_new_id(tbl, col, dry_run, path);

    PERFORM snowflake_internal.warn_of_adoption(tbl, col, upcoming);
    IF NOT dry_run THEN
        PERFORM snowflake_internal.carry_out_adoption(tbl, col, plan, upcoming, path);
    END IF;
    RETURN QUERY SELECT unnest(plan);
END $$;

CREATE OR REPLACE FUNCTION snowflake_adopt(tbl regclass, col name, dry_run boolean DEFAULT true)
RETURNS SETOF text
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

CREATE OR REPLACE FUNCTION snowflake_internal.require_may_move() RETURNS void
AS 'MODULE_PATHNAME', 'check_may_move_wrapper' LANGUAGE c VOLATILE;

CREATE OR REPLACE FUNCTION snowflake_internal.listed(names name[], template text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(format(template, name, number), ', ' ORDER BY number)
           FROM unnest(names) WITH ORDINALITY AS names (name, number);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.known_moves(path text) RETURNS SETOF snowflake_internal.move
LANGUAGE sql ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    SELECT m.*
    FROM (SELECT oid FROM pg_class
          WHERE relname ~ '^snowflake_move_[0-9]+$' AND relkind = 'r' AND relpersistence = 'p'
            AND pg_has_role(relowner, 'USAGE') AND pg_has_role(relowner, CASE
                WHEN (snowflake_internal.abilities()).has_set_option THEN 'SET' ELSE 'MEMBER' END)
            AND EXISTS (SELECT FROM pg_attribute WHERE (attrelid, attname) = (oid, 'copied_to'))
          ORDER BY relname) AS states,
         snowflake_internal.load_move(oid, path) AS m
    WHERE m.source IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.without_not_null_names(shape text[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT regexp_replace(fact, format('^(%1$s: NOT NULL )%1$s (%1$s)$', identifier), E'\\1\\2')
                 FROM unnest(shape) AS fact)
    FROM (VALUES ('(?:"[^"]*"|[^" ])+')) AS patterns (identifier)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_same_shape(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shape text[] := snowflake_internal.move_shape(m);
    changes text[];
BEGIN
    IF shape = m.shape THEN
        RETURN;
    END IF;
    -- A dump or pg_upgrade may have brought the move from a server that differs in this.
    IF shape = snowflake_internal.without_not_null_names(shape)
       OR m.shape = snowflake_internal.without_not_null_names(m.shape) THEN
        shape := snowflake_internal.without_not_null_names(shape);
        m.shape := snowflake_internal.without_not_null_names(m.shape);
    END IF;
    changes := ARRAY(
        (SELECT 'Gone from ' || unnest(m.shape) EXCEPT SELECT 'Gone from ' || unnest(shape))
        UNION ALL
        (SELECT 'New in ' || unnest(shape) EXCEPT SELECT 'New in ' || unnest(m.shape))
        ORDER BY 1 LIMIT 20);
    IF cardinality(changes) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the tables have been altered since the move of %s %s', m.source,
                             CASE WHEN m.is_switched THEN 'switched' ELSE 'began' END),
            DETAIL = array_to_string(changes, E'\n'),
            HINT = format('Take the changes back and call again, or end the move with %s().',
                          CASE WHEN m.is_switched THEN 'snowflake_move_finish' ELSE 'snowflake_move_undo' END);
    END IF;
END $$;

CREATE TYPE snowflake_internal.move_goal AS ENUM ('move', 'adopt', 'reshard', 'split', 'undo', 'finish');

CREATE TYPE snowflake_internal.move_step AS ENUM (
    'check', 'choose', 'rehearse', 'start', 'copy', 'replay', 'settle', 'wait', 'verify', 'switch',
    'validate', 'end', 'adopt');

CREATE TYPE snowflake_internal.move_request AS (
    goal snowflake_internal.move_goal,
    col name,          -- to adopt
    shards integer,    -- to reshard into
    ways integer,      -- to split into
    batch integer,
    pause interval,
    switch boolean,
    timeout interval   -- the caller's lock_timeout
);

CREATE TYPE snowflake_internal.move_progress AS (
    copy_began timestamptz,
    copied_before bigint,
    log_floor xid8,
    verified_to text[],
    verified_under text,   -- the trigger_history() when the comparison began
    is_verified boolean
);

CREATE TYPE snowflake_internal.move_wait AS (
    awaited text[],        -- the virtual IDs of transactions
    busy oid,              -- the relation that they have locked; null if it is their snapshots
    standby_horizon xid,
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
    rehearsals oid[],      -- the tables whose moves are only to be tried first
    has_acted boolean,
    told_at timestamptz,
    progress snowflake_internal.move_progress,
    wait snowflake_internal.move_wait
);

CREATE OR REPLACE FUNCTION snowflake_internal.new_run(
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

CREATE OR REPLACE FUNCTION snowflake_internal.lock_for(
    run snowflake_internal.move_run, rels oid[], mode snowflake_internal.lock_mode)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    expiry CONSTANT timestamptz := snowflake_internal.take_locks(
        ARRAY(SELECT snowflake_internal.lock_on(rel, mode) FROM unnest(rels) WITH ORDINALITY AS listed (rel, place)
              GROUP BY rel ORDER BY min(place)), (run.wait).lock_order, (run.wait).patience, NULL, run.path);
BEGIN
    PERFORM snowflake_internal.limit_lock_waits(expiry - clock_timestamp());
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.lock_move(run snowflake_internal.move_run, state regclass)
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

CREATE SEQUENCE snowflake_internal.coordinated;

SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.coordinated');

GRANT SELECT ON snowflake_internal.coordinated TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.trace_of_coordinator(
    m snowflake_internal.move, parent regclass, shards regclass[], is_first boolean)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trace text;
    largest regclass;
    genes integer;
BEGIN
    SELECT format('Process %s is connected through postgres_fdw, and may read %s.', pid, shard) INTO trace
    FROM pg_stat_activity, unnest(shards) AS shard
    WHERE datname = current_database() AND application_name = 'postgres_fdw'
      AND has_any_column_privilege(usesysid, shard, 'SELECT') LIMIT 1;
    IF FOUND THEN
        RETURN trace;
    ELSIF (SELECT is_called FROM snowflake_internal.coordinated) THEN
        RETURN format('Shards in this database have been used through postgres_fdw, and %s may be one.', shards[1]);
    ELSIF NOT is_first OR (SELECT 3 * count(*) FILTER (WHERE pg_relation_size(inhrelid) = 0) < count(*)
                           FROM pg_inherits WHERE inhparent = parent) THEN
        RETURN NULL;
    END IF;

    largest := shard FROM unnest(shards) AS shard ORDER BY pg_relation_size(shard) DESC, shard LIMIT 1;
    -- The owner can't count the genes of a shard that forces row security, and goes by its size.
    genes := snowflake_internal.as_owner(m, format(
        'SELECT pg_catalog.count(DISTINCT gene) FROM (SELECT %s FROM %s LIMIT 10000) AS sample (gene)',
        (snowflake_internal.gene_expressions(parent)).gene, largest))
        FROM pg_class WHERE oid = largest AND NOT (relrowsecurity AND relforcerowsecurity);
    RETURN format('%s is in use while other shards have never had a row, as on a shard server.', largest)
           WHERE coalesce(genes >= 10, pg_relation_size(largest) > current_setting('block_size')::integer);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_no_coordinator(m snowflake_internal.move, is_first boolean)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trace text;
    example regclass;
BEGIN
    SELECT snowflake_internal.trace_of_coordinator(m, inhparent, shards, is_first) AS found, shards[1]
    INTO trace, example FROM (
        SELECT inhparent, array_agg(shard.oid::regclass) AS shards
        FROM snowflake_internal.members(m.source) AS shard JOIN pg_inherits ON inhrelid = shard.oid
        JOIN pg_class AS parent ON parent.oid = inhparent
        WHERE NOT m.is_switched AND shard.relkind = 'r'
          AND starts_with(parent.relname, substring(shard.relname, '^(.+)_[0-9]+$'))
          AND inhparent IN (SELECT rel FROM snowflake_internal.gene_partition_keys())
          AND shard.oid NOT IN (SELECT model FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin')
        GROUP BY inhparent
    ) AS replaced
    ORDER BY found LIMIT 1;
    IF trace IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move %s, because a coordinator could miss rows afterwards', m.source),
            DETAIL = trace || ' Its name would go to a shard with other genes.',
            HINT = format('Undo the move if it has begun, and rename each shard that it replaces, as in ALTER '
                          'TABLE %s RENAME TO %I. If there is a coordinator, set table_name on its foreign '
                          'tables to match, and replace them after the move.',
                          example, (SELECT relname || '_old' FROM pg_class WHERE oid = example));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.prepare_target(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pair record;
BEGIN
    PERFORM snowflake_internal.reset_privileges(oid, m.path) FROM snowflake_internal.members(m.target);
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', rel))
    FROM (SELECT rel FROM snowflake_internal.move_pairs(m) JOIN pg_class ON oid = model
          WHERE kinship <> 'part' AND relrowsecurity
          UNION SELECT m.target FROM snowflake_internal.row_security_at(m.source) WHERE is_secured) AS hidden;
    PERFORM snowflake_internal.as_owner(m, format(
        'ALTER TABLE %s ALTER %I DROP %s', m.target, ours.attname,
        CASE WHEN ours.attidentity <> '' THEN 'IDENTITY' ELSE 'DEFAULT' END))
    FROM snowflake_internal.columns_of(m.target) AS ours
    JOIN snowflake_internal.columns_of(m.source) AS theirs ON theirs.attname = ours.attname
    WHERE ours.attidentity <> '' OR ours.attgenerated = ''
      AND snowflake_internal.column_default(ours, m.path) = snowflake_internal.column_default(theirs, m.path);

    FOR pair IN SELECT * FROM snowflake_internal.move_pairs(m) LOOP
        IF pair.kinship <> 'part' THEN
            PERFORM snowflake_internal.copy_structures(m, pair.model, pair.rel, pair.kinship = 'twin');
        END IF;
        PERFORM snowflake_internal.as_owner(
            m, string_agg(format('ALTER TABLE ONLY %s %s', pair.rel, action), '; ' ORDER BY turn))
        FROM unnest(ARRAY[pair.model, pair.rel]) WITH ORDINALITY AS givers (giver, turn),
             snowflake_internal.table_settings(giver)
        WHERE NOT needs_storage OR (SELECT relkind = 'r' FROM pg_class WHERE oid = pair.rel);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.key_holders(rel regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (snowflake_internal.abilities()).postpones_partitioned_keys THEN
        RETURN QUERY SELECT oid::regclass FROM snowflake_internal.members(rel) WHERE relkind = 'r';
    END IF;
    IF NOT FOUND THEN
        RETURN NEXT rel;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.key_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('Foreign key %I of %s has an action that changes a partition key, which can come '
                  'along only on PostgreSQL 18 and later.', conname, conrelid::regclass)
    FROM snowflake_internal.move_keys(m.source)
    WHERE NOT (snowflake_internal.abilities()).postpones_partitioned_keys
      AND (confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('n', 'd')) AND EXISTS (
          SELECT FROM snowflake_internal.members(CASE conrelid WHEN m.source THEN m.target ELSE conrelid END)
          JOIN pg_depend ON (classid, objid, refobjid, deptype) = ('pg_class'::regclass, oid, oid, 'i')
          JOIN pg_attribute AS theirs ON (attrelid, attnum) = (oid, objsubid)
          JOIN pg_attribute AS ours ON (ours.attrelid, ours.attname) = (conrelid, theirs.attname)
          WHERE ours.attnum = ANY (conkey) AND NOT (m.kind = 'split' AND oid = m.target));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.add_keys(keys snowflake_internal.foreign_key[], path text)
RETURNS TABLE (rel regclass, key_name name)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key snowflake_internal.foreign_key;
BEGIN
    FOREACH key IN ARRAY keys LOOP
        rel := key.tbl;
        key_name := key.name;
        PERFORM snowflake_internal.add_key(
            holder, key.name, key.body || CASE WHEN key.was_valid AND is_postponed THEN ' NOT VALID' ELSE '' END,
            key.comment, path)
        FROM snowflake_internal.key_holders(rel) AS holder,
             LATERAL (SELECT relkind = 'r' OR (snowflake_internal.abilities()).postpones_partitioned_keys
                      FROM pg_class WHERE oid = holder) AS kind (is_postponed);
        IF key.was_valid THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.validate_key(run snowflake_internal.move_run, key text, owner regrole)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT name[] := parse_ident(key);
    rel CONSTANT regclass := to_regclass(format('%I.%I', names[1], names[2]));
    part record;
BEGIN
    -- A key that is not yet valid comes first, and then one on the table itself.
    SELECT con.*, relowner INTO part
    FROM snowflake_internal.members(rel) AS member
    JOIN pg_constraint AS con ON (conrelid, conname, contype, conparentid) = (member.oid, names[3], 'f', 0)
    WHERE owner IN (SELECT tbl.relowner FROM unnest(ARRAY[rel::oid, confrelid]) AS ends (root),
                                             snowflake_internal.members(root) AS tbl)
    ORDER BY convalidated, conrelid <> rel LIMIT 1;

    IF NOT FOUND OR part.convalidated AND part.conrelid = rel THEN
        RETURN true;
    ELSIF NOT part.convalidated THEN
        PERFORM snowflake_internal.lock_for(
            run, ARRAY(SELECT oid FROM snowflake_internal.members(part.conrelid)), 'SHARE UPDATE EXCLUSIVE');
        -- Shards that force row security show their owner no rows. That does no harm here, as the
        -- key was valid before the switch, and has been enforced since.
        PERFORM snowflake_internal.run_as(part.relowner, format(
            'SET LOCAL row_security = %L; ALTER TABLE %s VALIDATE CONSTRAINT %I',
            (snowflake_internal.row_security_at(part.conrelid)).is_forced,
            part.conrelid::regclass, part.conname), run.path);
    ELSE
        PERFORM snowflake_internal.lock_for(
            run, snowflake_internal.lineage(part.confrelid) || snowflake_internal.lineage(rel), 'ACCESS EXCLUSIVE');
        PERFORM snowflake_internal.add_key(
            rel, part.conname, snowflake_internal.definition('pg_get_constraintdef', part.oid, run.path),
            obj_description(part.oid, 'pg_constraint'), run.path);
    END IF;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_forced_by_parent(shard regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT relforcerowsecurity AND is_forced
           AND NOT EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (shard, 'snowflake_move'))
    FROM pg_class, snowflake_internal.row_security_at((snowflake_internal.shard_of(shard)).parent)
    WHERE oid = shard
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.table_obstacles(root regclass, owner regrole) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(root);
BEGIN
    RETURN QUERY
    SELECT format('Table %s %s.', member.oid::regclass, why)
    FROM snowflake_internal.members(root) AS member, LATERAL (
        SELECT 'is stored on a foreign server' WHERE relkind = 'f'
        UNION ALL
        SELECT 'is temporary or unlogged' WHERE relpersistence <> 'p'
        UNION ALL
        SELECT 'is a typed table' WHERE reloftype <> 0
        UNION ALL
        SELECT format('does not belong to %s', owner) WHERE relowner <> owner
        UNION ALL
        SELECT 'is part of PostgreSQL or of an extension'
        WHERE member.oid < 16384 OR EXISTS (
            SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, member.oid, 'e'))
        UNION ALL
        SELECT 'has a parent or a child by inheritance'
        WHERE NOT relispartition AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = member.oid)
           OR relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = member.oid)
        UNION ALL
        SELECT 'is being detached' FROM pg_inherits WHERE inhrelid = member.oid AND inhdetachpending
        UNION ALL
        SELECT 'forces row security on its owner, who might not see every row'
        WHERE relrowsecurity AND relforcerowsecurity
          AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = owner)
          AND NOT (member.oid = root AND snowflake_internal.is_forced_by_parent(root))
        UNION ALL
        -- The apply worker would skip the changes for a table that it doesn't know by its OID.
        SELECT 'is filled by a subscription' FROM pg_subscription_rel WHERE srrelid = member.oid
        UNION ALL
        SELECT 'has a security label' FROM pg_seclabel
        WHERE (objoid, classoid) = (member.oid, 'pg_class'::regclass)
        UNION ALL
        SELECT format('has the invalid index %s', indexrelid::regclass) FROM pg_index
        WHERE indrelid = member.oid AND NOT indisvalid
        UNION ALL
        SELECT format('has the unvalidated NOT NULL constraint %I', conname) FROM pg_constraint
        WHERE conrelid = member.oid AND contype = 'n' AND NOT convalidated
        UNION ALL
        SELECT format('has trigger %I enabled otherwise than its parent has', own.tgname)
        FROM pg_trigger AS own
        WHERE tgrelid = member.oid AND NOT tgisinternal AND tgparentid <> 0
          AND tgenabled <> (SELECT tgenabled FROM pg_trigger WHERE oid = own.tgparentid)
    ) AS found (why);

    RETURN QUERY
    SELECT format('Table %s is in publication %I.', root, pubname) FROM pg_publication AS pub
    WHERE puballtables
       OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = ANY (lineage))
       OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class ON relnamespace = pnnspid
                  WHERE pnpubid = pub.oid AND pg_class.oid = ANY (lineage));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.partition_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH pairs AS (SELECT * FROM snowflake_internal.move_pairs(m)),
    orphans AS (
        SELECT * FROM snowflake_internal.members(m.source)
        WHERE oid NOT IN (SELECT model FROM pairs WHERE kinship = 'twin')
    ), traits AS (
        SELECT oid::regclass AS orphan, relkind, found.* FROM orphans, LATERAL (
            SELECT concat_ws(' ', CASE WHEN kind ~ 'INDEX|NULL' THEN kind END, body), true,
                   EXISTS (SELECT FROM pg_description WHERE objoid = id)
            FROM snowflake_internal.structures(oid, false, 'pg_catalog')
            UNION ALL
            SELECT action, false, false FROM snowflake_internal.table_settings(oid)
            UNION ALL
            SELECT 'the privileges ' || acl, false, false FROM unnest(relacl) AS acl
            WHERE NOT acl = ANY (acldefault('r', relowner))
            UNION ALL
            SELECT format('the privileges %s on column %I', acl, attname), false, false
            FROM pg_attribute, unnest(attacl) AS acl WHERE attrelid = oid AND NOT attisdropped
            UNION ALL
            SELECT 'the comment ' || quote_literal(description), false, objsubid > 0
            FROM pg_description WHERE (objoid, classoid) = (oid, 'pg_class'::regclass)
            UNION ALL
            SELECT 'row security', true, false
            WHERE relrowsecurity AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = m.source)
        ) AS found (trait, is_needed, is_stuck)
    )
    SELECT format('Partition %s has %s, which the new partitions can''t take over%s.', min(orphan::text),
                  trait, CASE WHEN bool_or(is_stuck) THEN ' as it is' ELSE ' unless all the old have it' END)
    FROM traits GROUP BY trait, relkind
    HAVING bool_or(is_stuck) OR CASE
        WHEN relkind = 'r' AND EXISTS (SELECT FROM pairs WHERE kinship = 'heir')
        THEN count(DISTINCT orphan) < (SELECT count(*) FROM orphans WHERE relkind = 'r')
        ELSE bool_or(is_needed) AND NOT m.is_switched END
    UNION ALL
    SELECT format('Column %I of %s has another default than that of %s.', attname, oid::regclass, m.source)
    FROM snowflake_internal.members(m.source) AS member, snowflake_internal.columns_of(oid) AS own
    WHERE oid <> m.source AND atthasdef
      AND snowflake_internal.column_default(own, 'pg_catalog') IS DISTINCT FROM (
          SELECT snowflake_internal.column_default(pg_attribute, 'pg_catalog') FROM pg_attribute
          WHERE (attrelid, attname) = (m.source, own.attname));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_movable(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.refuse_move(m.source, ARRAY(
        SELECT snowflake_internal.table_obstacles(m.source, m.owner)
        UNION ALL SELECT snowflake_internal.table_obstacles(m.target, m.owner)
        UNION ALL SELECT format('Table %s is not in schema %s.', oid::regclass, m.schema)
                  FROM pg_class WHERE oid IN (m.source, m.target) AND relnamespace <> m.schema
        UNION ALL SELECT snowflake_internal.dependent_obstacles(m)
        UNION ALL SELECT snowflake_internal.partition_obstacles(m)
        UNION ALL SELECT snowflake_internal.key_obstacles(m)));
    PERFORM snowflake_internal.require_no_coordinator(m, is_first => false);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.switch_plan(m snowflake_internal.move) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    removals text[];
    creations text[];
BEGIN
    SELECT array_agg(removal) FILTER (WHERE removal IS NOT NULL),
           array_agg(creation) FILTER (WHERE creation IS NOT NULL)
    INTO removals, creations
    FROM snowflake_internal.move_pairs(m), LATERAL (
        SELECT * FROM snowflake_internal.sequence_moves(model, rel, m.path) WHERE kinship = 'twin'
        UNION ALL
        SELECT * FROM snowflake_internal.attachments(model, m.path) WHERE kinship = 'twin'
        UNION ALL
        SELECT NULL, format('ALTER TABLE %s %s ROW LEVEL SECURITY, %s FORCE ROW LEVEL SECURITY', rel,
                            CASE WHEN is_secured THEN 'ENABLE' ELSE 'DISABLE' END,
                            CASE WHEN NOT is_forced THEN 'NO' END)
        FROM snowflake_internal.row_security_at(model) WHERE kinship = 'heir'
        UNION ALL
        SELECT NULL, snowflake_internal.grants(model, rel::text, m.path) WHERE kinship = 'heir'
        UNION ALL
        SELECT NULL, format('COMMENT ON TABLE %s IS %L', rel, description) FROM pg_description
        WHERE kinship = 'heir' AND (objoid, classoid, objsubid) = (model, 'pg_class'::regclass, 0)
    ) AS moved;

    RETURN ARRAY(SELECT snowflake_internal.key_change(
                     conrelid, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname))
                 FROM snowflake_internal.move_keys(m.source))
        || ARRAY(SELECT format('DROP VIEW %s', view) FROM snowflake_internal.move_views(m)
                 WHERE is_rebuilt ORDER BY depth DESC)
        || removals
        || ARRAY(SELECT snowflake_internal.by_owner(m.source, snowflake_internal.late_definitions(m)))
        || ARRAY(SELECT snowflake_internal.name_swaps(m))
        || creations
        || ARRAY(SELECT snowflake_internal.view_statements(view, is_rebuilt, m.path)
                 FROM snowflake_internal.move_views(m));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.rename_after(
    m snowflake_internal.move, rels oid[], gone name, successor name)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named record;
    stem text;
BEGIN
    FOR named IN
        SELECT oid::regclass AS rel, relnamespace, substr(relname, length(gone) + 1) AS suffix FROM pg_class
        WHERE oid = ANY (rels || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY (rels)))
          AND starts_with(relname, gone || '_')
        ORDER BY oid
    LOOP
        stem := snowflake_internal.shortened(successor, named.suffix) || named.suffix;
        PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s RENAME TO %I', named.rel, stem))
        WHERE NOT EXISTS (SELECT FROM pg_class WHERE (relname, relnamespace) = (stem::name, named.relnamespace))
          AND NOT EXISTS (SELECT FROM pg_type WHERE (typname, typnamespace) = (stem::name, named.relnamespace));
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.attach_shards(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent CONSTANT regclass := (snowflake_internal.shard_of(m.source)).parent;
    shards oid[];
    statements text;
BEGIN
    SELECT array_agg(child::oid ORDER BY remainder), string_agg(format(
               'ALTER TABLE %1$s DETACH PARTITION %3$s; ALTER TABLE %2$s ATTACH PARTITION %3$s %4$s;
                ALTER TABLE %3$s DROP CONSTRAINT snowflake_move',
               m.target, parent, child, definition), '; ')
    INTO shards, statements
    FROM snowflake_internal.partition_bounds(m.target);
    PERFORM snowflake_internal.as_owner(
        m, format('DROP TABLE %s; %s; DROP TABLE %s', m.source, statements, m.target));
    RETURN shards;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.abandon_target(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.drop_log(m);
    IF (SELECT count(*) FROM pg_class WHERE oid IN (m.source, m.target) AND relowner = m.owner) < 2 THEN
        RETURN;
    ELSIF m.kind <> 'move' THEN
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
        PERFORM snowflake_internal.close_partitions(m.source, m.path) WHERE m.kind = 'split';
        RETURN;
    END IF;
    PERFORM snowflake_internal.as_owner(m, format('TRUNCATE %s', m.target));
    PERFORM snowflake_internal.drop_structure(m, oid, kind, name, id)
    FROM snowflake_internal.members(m.target), snowflake_internal.structures(oid, false, m.path)
    WHERE starts_with(name, m.name || '_');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.preview_switch(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_movable(m);
    PERFORM snowflake_internal.switch_plan(m), snowflake_internal.keys_to_add(m),
            snowflake_internal.move_shape(m), snowflake_internal.trigger_function(m, true);
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_own_table(rel regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', rel);
    ELSIF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', rel);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_not_moving(rel regclass) RETURNS void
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

CREATE OR REPLACE FUNCTION snowflake_internal.require_movable_source(source regclass, kind text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_own_table(source);
    PERFORM snowflake_internal.require_not_moving(source);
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

CREATE OR REPLACE FUNCTION snowflake_internal.target_for(run snowflake_internal.move_run, m snowflake_internal.move)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.kind = 'adopt' THEN
        m.target := snowflake_internal.create_target(m, ARRAY(
            SELECT attname FROM snowflake_internal.narrow_columns(run.tbl, (run.request).col)
            WHERE attrelid = m.source), m.source);
        PERFORM snowflake_internal.copy_partitions(m, m.source, m.target::text);
    ELSIF m.kind <> 'move' THEN
        IF run.modulus > 4096 THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('splitting %s would take the modulus %s', m.source, run.modulus),
                DETAIL = 'There are only 4096 genes.';
        END IF;
        m.target := snowflake_internal.create_target(
            m, '{}', coalesce((snowflake_internal.shard_of(m.source)).parent, m.source));
        PERFORM snowflake_internal.create_shards(m, run.modulus);
    ELSE
        m.target := run.target;
        PERFORM snowflake_internal.require_own_table(m.target);
        PERFORM snowflake_internal.require_not_moving(m.target);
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

CREATE OR REPLACE FUNCTION snowflake_internal.prepare_move(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := run.next_source;
    goal CONSTANT snowflake_internal.move_goal := (run.request).goal;
    kind CONSTANT text := CASE WHEN goal = 'reshard' AND source <> run.tbl THEN 'split' ELSE goal END;
    m snowflake_internal.move;
BEGIN
    PERFORM snowflake_internal.require_movable_source(source, kind);
    m := snowflake_internal.new_move(kind, source, run.runner, run.path);
    SELECT * INTO m.key, m.key_operators FROM snowflake_internal.move_key(source);
    m.target := snowflake_internal.target_for(run, m);
    PERFORM snowflake_internal.refuse_move(source, ARRAY(SELECT snowflake_internal.column_obstacles(m)));
    PERFORM snowflake_internal.require_movable(m);
    PERFORM snowflake_internal.require_no_coordinator(m, is_first => true) WHERE NOT run.has_acted;
    PERFORM snowflake_internal.prepare_target(m);
    PERFORM snowflake_internal.create_log(m);
    PERFORM snowflake_internal.preview_switch(m);
    m.shape := snowflake_internal.move_shape(m);
    m.rows_total := sum(CASE WHEN reltuples > 0 THEN reltuples::bigint ELSE pg_stat_get_live_tuples(oid) END)
                    FROM snowflake_internal.members(source) WHERE relkind = 'r';
    RETURN m;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.start_move(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m snowflake_internal.move := snowflake_internal.prepare_move(run);
    rehearses CONSTANT boolean := m.kind <> 'split' OR NOT run.has_acted;
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, CASE WHEN rehearses THEN snowflake_internal.switch_locks(m) ELSE ARRAY[m.source::oid] END,
        'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.require_same_shape(m);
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

CREATE OR REPLACE PROCEDURE snowflake_internal.copy_step(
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

CREATE OR REPLACE PROCEDURE snowflake_internal.replay_step(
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

CREATE OR REPLACE PROCEDURE snowflake_internal.replay_under_lock(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move, INOUT was_current boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    round snowflake_internal.replayed := ROW(0, true, (run.progress).log_floor);
BEGIN
    IF snowflake_internal.backlog_exceeds(m, 0, (run.progress).log_floor) THEN
        round := result::snowflake_internal.replayed FROM snowflake_internal.transfer(m, 500, (run.progress).log_floor);
    END IF;
    run.progress.log_floor := round.floor;
    was_current := round.entries = 0;
    IF round.is_all THEN
        run.step := 'wait';
    ELSIF snowflake_internal.backlog_exceeds(m, 10000, round.floor) THEN
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, false));
        m.phase := 'catching up';
        run.step := 'replay';
    ELSE
        run.step := 'settle';
        run.rest := 4 * (run.wait).patience;
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.settle_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was_current boolean;
BEGIN
    run.step := 'wait';
    IF snowflake_internal.backlog_exceeds(m, 0, (run.progress).log_floor) THEN
        PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.source), 'SHARE');
        CALL snowflake_internal.replay_under_lock(run, m, was_current);
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.wait_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    run.wait.awaited := ARRAY(SELECT snowflake_internal.snapshot_holders());
    run.wait.busy := NULL;
    run.wait.standby_horizon := pg_snapshot_xmax(pg_current_snapshot())::xid;
    run.step := CASE WHEN (run.progress).is_verified THEN 'switch' ELSE 'verify' END;
    m.phase := 'waiting';
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.verify_step(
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
        run.step := CASE WHEN (run.request).switch THEN 'switch' END;
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.switch_step(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := m.source;
    was_current boolean;
BEGIN
    PERFORM snowflake_internal.require_same_shape(m);
    PERFORM snowflake_internal.preview_switch(m);
    PERFORM snowflake_internal.lock_for(run, snowflake_internal.switch_locks(m), 'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.require_same_shape(m);
    PERFORM snowflake_internal.require_movable(m);

    CALL snowflake_internal.replay_under_lock(run, m, was_current);
    run.progress.is_verified := (run.progress).verified_under = snowflake_internal.trigger_history(m);
    IF was_current AND (run.progress).is_verified THEN
        m := snowflake_internal.switch_tables(m, snowflake_internal.switch_plan(m));
        run.tbl := CASE run.tbl WHEN source THEN m.source ELSE run.tbl END;
        run.target := CASE WHEN (run.request).goal = 'move' THEN source END;
        run.has_acted := true;
        run.step := CASE WHEN (run.request).goal = 'reshard' THEN 'choose' ELSE 'validate' END;
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.validate_step(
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
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.state));
        m := NULL;
    ELSE
        m.phase := 'switched';
    END IF;
    run.step := 'choose';
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.end_step(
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

CREATE OR REPLACE FUNCTION snowflake_internal.require_adoptable_online(tbl regclass, col name, path text) RETURNS oid[]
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

CREATE OR REPLACE FUNCTION snowflake_internal.next_to_reshard(tbl regclass, shards integer) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN every(shards % modulus = 0) IS FALSE THEN tbl
                ELSE (array_agg(child ORDER BY remainder) FILTER (WHERE modulus < shards))[1] END
    FROM snowflake_internal.partition_bounds(tbl)
$$;

CREATE OR REPLACE PROCEDURE snowflake_internal.check_step(INOUT run snowflake_internal.move_run)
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

CREATE OR REPLACE FUNCTION snowflake_internal.move_at_hand(run snowflake_internal.move_run)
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

CREATE OR REPLACE FUNCTION snowflake_internal.resume_at(goal snowflake_internal.move_goal, m snowflake_internal.move)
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

CREATE OR REPLACE PROCEDURE snowflake_internal.choose_step(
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

CREATE OR REPLACE PROCEDURE snowflake_internal.rehearse_step(INOUT run snowflake_internal.move_run)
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

CREATE OR REPLACE PROCEDURE snowflake_internal.adopt_step(INOUT run snowflake_internal.move_run)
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

CREATE OR REPLACE PROCEDURE snowflake_internal.tell_progress(
    INOUT run snowflake_internal.move_run, before snowflake_internal.move, m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.phase IS DISTINCT FROM before.phase OR m.phase = 'copying' AND clock_timestamp() > run.told_at + '10 s' THEN
        RAISE NOTICE 'move of %: %', m.source, m.phase || CASE m.phase
            WHEN 'copying' THEN format(', %s of about %s rows', m.rows_copied, m.rows_total) ELSE '' END;
        run.told_at := clock_timestamp();
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.look_again(run snowflake_internal.move_run)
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
            SELECT snowflake_internal.snapshot_holders() WHERE busy IS NULL
            UNION ALL
            SELECT transaction FROM snowflake_internal.others_locks(ARRAY[busy])));
    holders := string_agg(DISTINCT coalesce('process ' || pid, 'a prepared transaction'), ', ')
        FROM (SELECT pid FROM pg_locks WHERE virtualtransaction = ANY ((run.wait).awaited)
              UNION ALL
              SELECT snowflake_internal.lagging_standbys((run.wait).standby_horizon) WHERE busy IS NULL) AS found;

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

CREATE OR REPLACE FUNCTION snowflake_internal.give_way(run snowflake_internal.move_run, busy oid)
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

CREATE OR REPLACE FUNCTION snowflake_internal.take_move_step(given snowflake_internal.move_run)
RETURNS snowflake_internal.move_run
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 SET jit = off
SET row_security = off SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 3
SET quote_all_identifiers = off SET max_parallel_workers_per_gather = 0
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    run snowflake_internal.move_run := given;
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
        END IF;
    END IF;

    PERFORM snowflake_internal.limit_lock_waits((run.wait).patience);
    CASE run.step
        WHEN 'check' THEN CALL snowflake_internal.check_step(run);
        WHEN 'choose' THEN CALL snowflake_internal.choose_step(run, m);
        WHEN 'rehearse' THEN CALL snowflake_internal.rehearse_step(run);
        WHEN 'start' THEN m := snowflake_internal.start_move(run); run.step := 'copy';
        WHEN 'copy' THEN CALL snowflake_internal.copy_step(run, m);
        WHEN 'replay' THEN CALL snowflake_internal.replay_step(run, m);
        WHEN 'settle' THEN CALL snowflake_internal.settle_step(run, m);
        WHEN 'wait' THEN CALL snowflake_internal.wait_step(run, m);
        WHEN 'verify' THEN CALL snowflake_internal.verify_step(run, m);
        WHEN 'switch' THEN CALL snowflake_internal.switch_step(run, m);
        WHEN 'validate' THEN CALL snowflake_internal.validate_step(run, m);
        WHEN 'end' THEN CALL snowflake_internal.end_step(run, m);
        WHEN 'adopt' THEN CALL snowflake_internal.adopt_step(run);
    END CASE;

    IF m.state IS NOT NULL AND m IS DISTINCT FROM before THEN
        PERFORM snowflake_internal.save_move(m);
        IF given.step <> 'choose' THEN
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
    WHEN syntax_error_or_access_rule_violation THEN
        -- If a table has been altered, that is the better explanation.
        PERFORM snowflake_internal.require_same_shape(before) WHERE before.target IS NOT NULL;
        RAISE;
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.run_moves(run snowflake_internal.move_run)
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

CREATE OR REPLACE PROCEDURE snowflake_internal.snowflake_move(
    source regclass, target regclass, batch integer, pause interval, switch boolean)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('move', source, batch, pause, target, switch));
END $$;

CREATE OR REPLACE PROCEDURE snowflake_move(
    source regclass, target regclass, batch integer DEFAULT 10000, pause interval DEFAULT '0',
    switch boolean DEFAULT true)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

CREATE OR REPLACE PROCEDURE snowflake_internal.snowflake_move_undo(tbl regclass)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('undo', tbl, 10000, '0'));
END $$;

CREATE OR REPLACE PROCEDURE snowflake_move_undo(tbl regclass)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

CREATE OR REPLACE PROCEDURE snowflake_internal.snowflake_move_finish(tbl regclass)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('finish', tbl, 10000, '0'));
END $$;

CREATE OR REPLACE PROCEDURE snowflake_move_finish(tbl regclass)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

CREATE OR REPLACE PROCEDURE snowflake_internal.snowflake_adopt_online(
    tbl regclass, col name, batch integer, pause interval)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('adopt', tbl, batch, pause, col => col));
END $$;

CREATE OR REPLACE PROCEDURE snowflake_adopt_online(
    tbl regclass, col name, batch integer DEFAULT 10000, pause interval DEFAULT '0')
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

CREATE OR REPLACE PROCEDURE snowflake_internal.gene_split(partition regclass, ways integer, batch integer, pause interval)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(
        snowflake_internal.new_run('split', partition, batch, pause, ways => ways));
END $$;

CREATE OR REPLACE PROCEDURE gene_split(
    partition regclass, ways integer DEFAULT 2, batch integer DEFAULT 10000, pause interval DEFAULT '0')
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

CREATE OR REPLACE PROCEDURE snowflake_internal.gene_reshard(parent regclass, shards integer, batch integer, pause interval)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(
        snowflake_internal.new_run('reshard', parent, batch, pause, shards => shards));
END $$;

CREATE OR REPLACE PROCEDURE gene_reshard(
    parent regclass, shards integer, batch integer DEFAULT 10000, pause interval DEFAULT '0')
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

CREATE OR REPLACE FUNCTION snowflake_internal.period_length(every interval) RETURNS interval
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    length interval;
    months interval;
    days interval;
BEGIN
    IF every NOT BETWEEN '1 minute' AND '100 years' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('every must be from 1 minute to 100 years, not %s', every),
            HINT = 'Give a unit, as in ''30 days''. PostgreSQL reads a bare number as seconds.';
    END IF;
    length := justify_hours(every);
    months := date_trunc('month', length);
    days := date_trunc('day', length) - months;
    IF (months <> '0')::integer + (days <> '0')::integer + (length <> months + days)::integer > 1
       OR length < '1 day' AND (86400 % extract(epoch FROM length) <> 0
                                OR extract(second FROM length) <> 0) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s is not a period of the calendar', every),
            HINT = 'Give whole months, whole days, or whole minutes that divide a day evenly.';
    END IF;
    RETURN length;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_time_zone(time_zone text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
BEGIN
    PERFORM set_config('timezone', time_zone, true);
    IF time_zone ~ '[0-9]' THEN
        PERFORM FROM pg_timezone_names WHERE name COLLATE "C" = current_setting('timezone');
        IF NOT FOUND THEN
            RAISE invalid_parameter_value;
        END IF;
    END IF;
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('time zone "%s" is not known', left(time_zone, 64)),
        HINT = 'Give a name from pg_timezone_names, such as Europe/Berlin, and not an offset '
               'or an abbreviation.';
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.range_partitions(parent regclass, is_uuid boolean)
RETURNS snowflake_internal.range_partition[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH children AS (
        SELECT oid, relnamespace, relname,
               CASE WHEN NOT is_default THEN numrange(snowflake_internal.id_number(lower_end, is_uuid),
                                                      snowflake_internal.id_number(upper_end, is_uuid)) END AS ids,
               is_leaving
        FROM snowflake_internal.partition_bounds(parent) JOIN pg_class ON oid = child ORDER BY ids
    )
    SELECT ARRAY(SELECT ROW(children.*)::snowflake_internal.range_partition FROM children)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.partition_models(latest regclass)
RETURNS TABLE (model regclass, is_by_gene boolean, suffix text, parent_suffix text, bound text)
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE by_gene AS MATERIALIZED (SELECT rel FROM snowflake_internal.gene_partition_keys()),
    tree (model, remainders, suffix, parent_suffix, bound) AS (
        SELECT latest, '{}'::integer[], '' COLLATE "C", NULL COLLATE "C", NULL COLLATE "C"
        UNION ALL
        SELECT child, remainders || remainder, suffix || '_' || remainder, suffix, definition
        FROM tree, snowflake_internal.partition_bounds(model)
        WHERE model IN (TABLE by_gene)
    )
    SELECT model, (model IN (TABLE by_gene)) IS TRUE, suffix, parent_suffix, bound
    FROM tree ORDER BY remainders
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_check_actions(model regclass, path text) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH checks AS (
        SELECT oid, conname, conkey, coninhcount FROM pg_constraint
        WHERE conrelid = model AND contype = 'c' AND snowflake_internal.our_function('gene_matches', '{int8,int8}')
              IN (SELECT function FROM snowflake_internal.expression_parts(conbin))
    )
    SELECT ARRAY(
        SELECT format('ADD CONSTRAINT %I %s', conname, regexp_replace(
                   snowflake_internal.definition('pg_get_constraintdef', oid, path), ' NOT VALID$', ''))
        FROM checks WHERE coninhcount = 0 ORDER BY conname
    ) || ARRAY(
        SELECT format('ALTER COLUMN %I SET NOT NULL', attname) FROM pg_attribute
        WHERE attrelid = model AND attnotnull AND attnum IN (SELECT unnest(conkey) FROM checks)
          AND attname NOT IN (SELECT attname FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
                              WHERE inhrelid = model AND attnotnull)
        ORDER BY attnum)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_default_actions(model regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH defaults AS NOT MATERIALIZED (
        SELECT adrelid, attname
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE snowflake_internal.our_function('gene_default', '{}')
              = (SELECT function FROM snowflake_internal.expression_parts(adbin) WHERE is_whole)
    )
    SELECT ARRAY(
        SELECT format('ALTER COLUMN %I SET DEFAULT %s.gene_default()', attname, snowflake_internal.home())
        FROM defaults
        WHERE adrelid = model AND attname NOT IN (
            SELECT attname FROM defaults JOIN pg_inherits ON inhparent = adrelid WHERE inhrelid = model)
        ORDER BY attname)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.likeness_actions(parent regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_remove(ARRAY[
        CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
        CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
        CASE WHEN pg_get_userbyid(relowner) <> current_user
             THEN format('OWNER TO %s', relowner::regrole) END
    ], NULL)
    FROM pg_class WHERE oid = parent
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.free_name(parent regclass, period text, suffixes text[], given text[])
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    longest CONSTANT text := suffix FROM unnest(suffixes) AS suffix ORDER BY length(suffix) DESC LIMIT 1;
    schema oid;
    stem text;
    number integer;
BEGIN
    SELECT relnamespace, relname INTO schema, stem FROM pg_class WHERE oid = parent;
    LOOP
        stem := snowflake_internal.shortened(stem, concat(number, period, longest));
        EXIT WHEN concat(stem, number, period) <> ALL (given) AND NOT EXISTS (
            SELECT FROM unnest(suffixes) AS suffix,
                        CAST(concat(stem, number, period, suffix) AS name) AS wanted
            WHERE (SELECT true FROM pg_class WHERE (relname, relnamespace) = (wanted, schema))
               OR (SELECT true FROM pg_type WHERE (typname, typnamespace) = (wanted, schema)));
        number := coalesce(number, 0) + 1;
    END LOOP;
    RETURN concat(stem, number, period);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.creation_statements(
    parent regclass, latest regclass, name text, ids numrange, is_uuid boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent_name CONSTANT text := snowflake_internal.qualified_name(parent);
    home record;
    part record;
    actions text[];
BEGIN
    SELECT relnamespace::regnamespace AS schema,
           (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace
            WHERE oid = reltablespace) AS tablespace,
           (SELECT format(' USING %I', amname) FROM pg_am WHERE oid = relam) AS method
    INTO home FROM pg_class WHERE oid = parent;

    FOR part IN SELECT * FROM snowflake_internal.partition_models(latest) LOOP
        RETURN NEXT concat(
            format('CREATE TABLE %s.%I ', home.schema, name || part.suffix),
            CASE WHEN part.parent_suffix IS NULL
                THEN format('(LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED '
                            'INCLUDING STORAGE INCLUDING COMPRESSION)', parent_name)
                ELSE format('PARTITION OF %s.%I %s',
                            home.schema, name || part.parent_suffix, part.bound) END,
            CASE WHEN part.is_by_gene THEN
                ' PARTITION BY ' || snowflake_internal.definition('pg_get_partkeydef', part.model, path)
            END,
            home.method, home.tablespace, ';');
        actions := snowflake_internal.gene_check_actions(part.model, path)
                   || snowflake_internal.gene_default_actions(part.model)
                   || snowflake_internal.likeness_actions(parent);
        IF cardinality(actions) > 0 THEN
            RETURN NEXT format('ALTER TABLE %s.%I %s;', home.schema, name || part.suffix,
                               array_to_string(actions, ', '));
        END IF;
    END LOOP;
    -- From the bottom up, so that an index of a partitioned table takes over those below it.
    FOR part IN SELECT * FROM snowflake_internal.partition_models(latest) WITH ORDINALITY
                ORDER BY is_by_gene, CASE WHEN is_by_gene THEN -ordinality ELSE ordinality END
    LOOP
        RETURN QUERY SELECT snowflake_internal.index_statements(
            parent, part.model, home.schema, name || part.suffix, NOT part.is_by_gene, path);
    END LOOP;
    RETURN NEXT format(
        'ALTER TABLE %s ATTACH PARTITION %s.%I FOR VALUES FROM (%L) TO (%s);',
        parent_name, home.schema, name, snowflake_internal.id_text(lower(ids), is_uuid),
        coalesce(quote_literal(snowflake_internal.id_text(upper(ids), is_uuid)), 'MAXVALUE'));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.reference_obstacle(
    parent regclass, child snowflake_internal.range_partition, path text)
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH keys AS (
        SELECT conrelid::regclass AS rel, is_uuid,
               min(own.attname) FILTER (WHERE target.attname = col) AS col,
               string_agg(format('%I IS NOT NULL', own.attname), ' AND ') AS is_complete
        FROM snowflake_internal.range_key(parent), snowflake_internal.incoming_keys(parent) AS key
        CROSS JOIN unnest(conkey, confkey) AS pair (own_num, target_num)
        JOIN pg_attribute AS own ON (own.attrelid, own.attnum) = (conrelid, own_num)
        JOIN pg_attribute AS target ON (target.attrelid, target.attnum) = (confrelid, target_num)
        GROUP BY key.oid, conrelid, is_uuid
    )
    SELECT format(CASE WHEN is_used THEN 'Rows of %s refer to it.'
                       ELSE 'Rows of %s may refer to it, and this role can''t read them all.' END, rel)
    FROM keys,
         format('%s AND tableoid OPERATOR(pg_catalog.<>) ALL (%L::pg_catalog.oid[])', is_complete,
                ARRAY(SELECT snowflake_internal.table_tree(child.rel)::oid)) AS condition,
         snowflake_internal.holds_ids(rel, col, child.ids, is_uuid, condition, path) AS is_used
    WHERE is_used IS NOT FALSE LIMIT 1
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.own_key_copies(parent regclass, child regclass) RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid FROM pg_constraint
    WHERE confrelid = child AND conparentid <> 0 AND conrelid IN (SELECT snowflake_internal.table_tree(parent))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_key_copy(copy oid) RETURNS void
AS 'MODULE_PATHNAME', 'drop_key_copy_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.release_own_references(parent regclass, child regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    obstacle text;
BEGIN
    PERFORM snowflake_internal.require_fresh_snapshots('snowflake_partition');
    PERFORM snowflake_internal.execute_with_path(format('LOCK TABLE %s', snowflake_internal.qualified_name(parent)), path);
    SELECT snowflake_internal.reference_obstacle(parent, part, path) INTO STRICT obstacle
    FROM snowflake_internal.range_key(parent), unnest(snowflake_internal.range_partitions(parent, is_uuid)) AS part
    WHERE rel = child;
    IF obstacle IS NOT NULL THEN
        RAISE foreign_key_violation USING MESSAGE = format('partition %s is still referenced', child), DETAIL = obstacle;
    END IF;
    PERFORM snowflake_internal.drop_key_copy(copy) FROM snowflake_internal.own_key_copies(parent, child) AS copy;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_statements(parent regclass, child regclass) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT snowflake_internal.release_own_references(%L, %L, pg_catalog.current_setting(%L));',
                  snowflake_internal.qualified_name(parent), snowflake_internal.qualified_name(child), 'search_path')
    WHERE EXISTS (SELECT FROM snowflake_internal.own_key_copies(parent, child))
    UNION ALL
    SELECT format('ALTER TABLE %s DETACH PARTITION %s;',
                  snowflake_internal.qualified_name(parent), snowflake_internal.qualified_name(child))
    WHERE EXISTS (SELECT FROM snowflake_internal.incoming_keys(parent))
    UNION ALL
    SELECT format('DROP %s %s;', CASE relkind WHEN 'f' THEN 'FOREIGN TABLE' ELSE 'TABLE' END,
                  snowflake_internal.qualified_name(child))
    FROM pg_class WHERE oid = child
$$;

CREATE TYPE snowflake_internal.calendar AS (
    parent regclass,
    col name,
    scale snowflake_internal.id_scale,
    every interval,
    ahead integer,
    keep interval,
    since timestamptz,
    time_zone text,
    present timestamptz,     -- the clock, without a jump forward that IDs do not follow
    moments timestamptz[],   -- that, the clock as it reads, and the time of the next ID
    partitions snowflake_internal.range_partition[],
    path text                -- the caller's search_path
);

CREATE OR REPLACE FUNCTION snowflake_internal.require_sound_keep(keep interval, every interval) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET intervalstyle = 'postgres' AS $$
DECLARE
    shortest CONSTANT interval := CASE WHEN every > '1 day' THEN '3 hours' ELSE least(every, '1 hour') END;
    days interval;
    seconds numeric;
BEGIN
    IF keep NOT BETWEEN '0' AND '1000 years' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('keep must be from 0 to 1000 years, not %s', keep),
            HINT = 'Leave keep out to drop nothing.';
    END IF;
    days := date_trunc('day', keep);
    seconds := trim_scale(extract(epoch FROM keep - days));
    IF seconds > 0 AND (CASE
        WHEN days > '0' THEN seconds % 60 = 0 AND seconds < 12 * 60
        ELSE keep < shortest OR keep < '3 hours' AND seconds % 60 <> 0 END)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('a keep of %s looks like a slip in its unit', keep),
            DETAIL = 'PostgreSQL reads a bare number as seconds, and M as minutes.',
            HINT = format('Spell the unit out, as in %s. If you do mean a short time, give 0, or whole '
                          'minutes from %s on.',
                          concat_ws(' or ',
                              CASE WHEN days = '0' THEN quote_literal(seconds || ' days') END,
                              CASE WHEN seconds % 60 = 0 THEN quote_literal(
                                  concat(nullif(days, '0') || ' ', div(seconds, 60), ' months')) END),
                          shortest);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.credible_now() RETURNS timestamptz
AS 'MODULE_PATHNAME', 'credible_now_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

CREATE OR REPLACE FUNCTION snowflake_internal.cutoff_at(at timestamptz, keep interval) RETURNS timestamptz
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT least(at - keep, at)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.name_allows_end(
    name name, starts timestamptz, ends timestamptz, ended_by timestamptz)
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT date IS NULL OR date < last OR date = first
           OR date = last AND date_trunc('minute', ends + (ends - starts)) <= ended_by
    FROM substring(name COLLATE "C", '_([0-9]{4}(?:_[0-9]{2})*)$') AS date,
         left(to_char(starts, 'YYYY_MM_DD_HH24_MI_SS'), length(date)) AS first,
         left(to_char(ends, 'YYYY_MM_DD_HH24_MI_SS'), length(date)) AS last
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.past_partitions(
    calendar snowflake_internal.calendar, ended_by timestamptz)
RETURNS SETOF snowflake_internal.range_partition
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    past CONSTANT numrange := numrange(scale.ids_per_tick * ceil(86400000 / scale.tick_ms), NULL)
                              * numrange(NULL, snowflake_internal.floor_on(scale, ended_by));
    child snowflake_internal.range_partition;
BEGIN
    FOR child IN SELECT * FROM unnest(calendar.partitions) WHERE ids <@ past AND NOT is_leaving LOOP
        IF snowflake_internal.is_boundary(scale, calendar.every, lower(child.ids))
           AND snowflake_internal.is_boundary(scale, calendar.every, upper(child.ids))
           AND snowflake_internal.name_allows_end(
               child.name, snowflake_internal.time_on(scale, lower(child.ids)),
               snowflake_internal.time_on(scale, upper(child.ids)), ended_by) THEN
            RETURN NEXT child;
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.young_ids(calendar snowflake_internal.calendar, cutoff timestamptz)
RETURNS numrange
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT numrange(snowflake_internal.floor_on(scale, cutoff),
                    snowflake_internal.floor_on(scale, calendar.present), '[]')
    FROM snowflake_internal.id_columns(), snowflake_internal.health,
         snowflake_internal.scale_of(CASE kind WHEN 'gene' THEN 'gene' ELSE layout END) AS scale
    WHERE (rel, name) = (calendar.parent, calendar.col) AND NOT scale.is_uuid AND kind <> 'uuid'
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.horizon_holder(
    calendar snowflake_internal.calendar, OUT holder text, OUT first_unread numeric)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH declared AS MATERIALIZED (
        SELECT name, kind FROM snowflake_internal.id_columns()
        WHERE rel IN (SELECT snowflake_internal.table_tree(calendar.parent))
    )
    SELECT coalesce('The transaction of process ' || pid, format('The prepared transaction %L', gid)),
           snowflake_internal.floor_on(
               calendar.scale, least(since, snowflake_internal.time_of_id(first_id, kind = 'gene')))
    FROM snowflake_internal.in_flight
    WHERE kind IN (SELECT kind FROM declared)
       OR NOT (calendar.scale).is_uuid AND calendar.col NOT IN (SELECT name FROM declared)
    ORDER BY 2 LIMIT 1
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_steps(
    calendar snowflake_internal.calendar, cutoff timestamptz, batch bigint)
RETURNS SETOF snowflake_internal.calendar_step
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wall CONSTANT timestamptz := calendar.moments[2];
    expired CONSTANT regclass[] := ARRAY(SELECT rel FROM snowflake_internal.past_partitions(calendar, cutoff));
    young numrange;
    holder text;
    first_unread numeric;
    child snowflake_internal.range_partition;
    step snowflake_internal.calendar_step;
BEGIN
    IF cardinality(expired) > 0 THEN
        young := snowflake_internal.young_ids(calendar, cutoff);
        SELECT * INTO holder, first_unread FROM snowflake_internal.horizon_holder(calendar);
    END IF;
    FOR child IN SELECT * FROM snowflake_internal.past_partitions(
        calendar, snowflake_internal.cutoff_at(wall, calendar.keep))
    LOOP
        step.name := child.name;
        step.dropped := child.rel;
        IF child.rel <> ALL (expired) THEN
            RETURN NEXT snowflake_internal.put_off(step,
                format('It and any later ones are too young, unless the clock was right to jump ahead by %s.',
                       wall - least(calendar.present, snowflake_internal.credible_now())),
                'Correct the clock. If it is right, have a superuser call snowflake_reset_clock().');
            RETURN;
        ELSIF batch = 0 THEN
            RETURN NEXT snowflake_internal.left_over(step);
            RETURN;
        ELSIF child.ids && young THEN
            RETURN NEXT snowflake_internal.put_off(step,
                format('Column "%s" gets its IDs from this server, by whose layout the partition is too young.',
                       calendar.col),
                'Leave the layout out. If all IDs come from elsewhere, drop the column''s default.');
        ELSIF first_unread < upper(child.ids) THEN
            RETURN NEXT snowflake_internal.put_off(step,
                format('%s holds the horizon back, so polls may have yet to read its rows.', holder),
                'It will be dropped once that transaction has ended. See snowflake_in_flight.');
        ELSE
            step.statements := ARRAY(SELECT snowflake_internal.drop_statements(calendar.parent, child.rel));
            step.obstacle := snowflake_internal.reference_obstacle(calendar.parent, child, calendar.path);
            step.remedy := 'It will be dropped once this role can see that no row refers to it.';
            batch := batch - (step.obstacle IS NULL)::integer;
            RETURN NEXT step;
        END IF;
    END LOOP;
END $$;

CREATE TYPE snowflake_internal.uuid_search AS (
    rel regclass,
    was_sealed boolean,
    has_others boolean,  -- null if we could not find out
    bytes numeric        -- null if the partition was busy
);

CREATE OR REPLACE FUNCTION snowflake_internal.is_version_7(col name) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format(
        'pg_catalog.int4shr(pg_catalog.get_byte(pg_catalog.uuid_send(%I), %s), %s) OPERATOR(pg_catalog.=) %s',
        col, byte, shift, value), ' AND ')
    FROM (VALUES (6, 4, 7), (8, 6, 2)) AS fields (byte, shift, value)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.search_partition(
    calendar snowflake_internal.calendar, child regclass, dry_run boolean)
RETURNS snowflake_internal.uuid_search
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    search snowflake_internal.uuid_search;
BEGIN
    PERFORM snowflake_internal.limit_lock_waits(2 * current_setting('deadlock_timeout')::interval);
    search.rel := child;
    search.was_sealed := EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = child AND conname = 'snowflake_version_7');
    search.has_others := snowflake_internal.holds_ids(
        child, calendar.col, numrange(0, NULL), true,
        format('NOT (%s)', snowflake_internal.is_version_7(calendar.col)), calendar.path);
    search.bytes := sum(pg_relation_size(rel)) FROM snowflake_internal.table_tree(child) AS rel;
    IF search.has_others IS NULL AND search.was_sealed AND NOT dry_run THEN
        PERFORM snowflake_internal.execute_with_path(format(
            'ALTER TABLE %s VALIDATE CONSTRAINT snowflake_version_7',
            snowflake_internal.qualified_name(child)), calendar.path);
        search.has_others := false;
    END IF;
    RAISE SQLSTATE 'SF001';
EXCEPTION
    WHEN check_violation THEN
        search.has_others := true;
        RETURN search;
    WHEN SQLSTATE 'SF001' OR lock_not_available OR insufficient_privilege OR undefined_table THEN
        RETURN search;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.search_uuids(
    calendar snowflake_internal.calendar, plan snowflake_internal.calendar_step[],
    earlier snowflake_internal.uuid_search[], dry_run boolean)
RETURNS snowflake_internal.uuid_search[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT earlier || ARRAY(
        SELECT snowflake_internal.search_partition(calendar, dropped, dry_run)
        FROM unnest(plan) JOIN pg_class ON oid = dropped
        WHERE (calendar.scale).is_uuid AND obstacle IS NULL AND relkind <> 'f'
          AND dropped NOT IN (SELECT rel FROM unnest(earlier)))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.kept_for_uuids(step snowflake_internal.calendar_step)
RETURNS snowflake_internal.calendar_step
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.put_off(
        step, 'It holds a UUID that is not of version 7, and so may be of any age.',
        'Delete such rows or give them new keys, or else drop the partition yourself.')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.guard_drops(
    calendar snowflake_internal.calendar, plan snowflake_internal.calendar_step[],
    searches snowflake_internal.uuid_search[])
RETURNS snowflake_internal.calendar_step[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    room numeric := pg_size_bytes('32 MB');
    guarded snowflake_internal.calendar_step[] := '{}';
    step snowflake_internal.calendar_step;
    search snowflake_internal.uuid_search;
    seal text;
BEGIN
    FOREACH step IN ARRAY plan LOOP
        SELECT * INTO search FROM unnest(searches) WHERE rel = step.dropped AND step.obstacle IS NULL;
        IF search.has_others THEN
            step := snowflake_internal.kept_for_uuids(step);
        ELSIF FOUND AND (search.bytes IS NULL OR search.was_sealed AND search.has_others IS NULL) THEN
            step := snowflake_internal.put_off(
                step, 'It could not be searched for UUIDs that are not of version 7.',
                'Each real run will try again.');
        ELSIF NOT search.was_sealed THEN
            seal := format('ALTER TABLE %s ADD CONSTRAINT snowflake_version_7 CHECK (%s)',
                           snowflake_internal.qualified_name(step.dropped),
                           snowflake_internal.is_version_7(calendar.col));
            IF search.bytes <= room THEN
                room := room - search.bytes;
                step.statements := (seal || ';') || step.statements;
            ELSE
                step.statements := ARRAY[seal || ' NOT VALID;'];
                guarded := guarded || step;
                step := snowflake_internal.put_off(
                    step, 'It is too large to search under a lock for UUIDs that are not of version 7.',
                    'One call closes it to those, and the next drops it.');
            END IF;
        END IF;
        guarded := guarded || step;
    END LOOP;
    RETURN guarded;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.partitions_per_transaction(parent regclass, latest regclass)
RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT current_setting('max_locks_per_transaction')::bigint
           * current_setting('max_connections')::bigint
           / (SELECT count(*) FROM snowflake_internal.partition_models(latest))
           / (5 + (SELECT max((SELECT count(*) FROM pg_index WHERE indrelid = coalesce(model, parent)))
                   FROM snowflake_internal.partition_models(latest))
                + (SELECT count(*) FROM pg_constraint
                   WHERE conrelid = parent AND (contype <> 'f' OR conparentid = 0))
                + (SELECT count(*) FROM pg_attrdef WHERE adrelid = parent)
                + (SELECT count(*) FROM pg_trigger WHERE tgrelid = parent))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.missing_ranges(
    calendar snowflake_internal.calendar, periods tstzrange[])
RETURNS numrange[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    taken CONSTANT nummultirange :=
        (SELECT coalesce(range_agg(ids), '{}') FROM unnest(calendar.partitions));
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT missing
        FROM unnest(periods) AS period,
             numrange(snowflake_internal.floor_on(scale, lower(period)),
                      snowflake_internal.floor_on(scale, upper(period))) AS ids,
             unnest(multirange(ids) - taken) AS missing,
             snowflake_internal.time_on(scale, lower(missing)) AS starts
        WHERE upper(missing) > snowflake_internal.floor_on(scale, starts)
        ORDER BY missing);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.past_periods(
    calendar snowflake_internal.calendar, cutoff timestamptz)
RETURNS tstzrange[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH span AS (
        SELECT tstzrange(lower(snowflake_internal.period_at(calendar.every, greatest(oldest, cutoff))),
                         lower(snowflake_internal.period_at(calendar.every, calendar.present))) AS span
        FROM (SELECT min(lower(ids)) AS id
              FROM snowflake_internal.past_partitions(calendar, calendar.present)) AS first,
             snowflake_internal.time_on(calendar.scale, id) AS oldest
        WHERE oldest IS NOT NULL
    ), recent AS (
        SELECT period
        FROM span, snowflake_internal.periods_from(calendar.every, calendar.present, -31) AS period
        WHERE period <@ span
    )
    SELECT ARRAY(TABLE recent
                 UNION ALL
                 SELECT unnest(multirange(span) - (SELECT range_agg(period) FROM recent)) FROM span)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.periods_since(calendar snowflake_internal.calendar, cutoff timestamptz)
RETURNS tstzrange[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first CONSTANT timestamptz := greatest(calendar.since, cutoff, to_timestamp((calendar.scale).epoch_ms / 1000));
    estimate numeric;
BEGIN
    IF calendar.since IS NULL OR first > calendar.present THEN
        RETURN '{}';
    END IF;
    estimate := extract(epoch FROM calendar.present - first) / extract(epoch FROM calendar.every);
    IF estimate > 10000 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('since must be at most 10000 periods ago, not %s', round(estimate)),
            HINT = 'Give a later time, or make one partition for the oldest rows yourself.';
    END IF;
    -- No month is a tenth shorter than the 30 days that the estimate takes.
    RETURN ARRAY(
        SELECT period FROM snowflake_internal.periods_from(calendar.every, first, (1.1 * estimate + 2)::integer) AS period
        WHERE lower(period) <= calendar.present);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.creation_steps(
    calendar snowflake_internal.calendar, latest regclass, ranges numrange[], batch bigint)
RETURNS SETOF snowflake_internal.calendar_step
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    rest CONSTANT regclass := snowflake_internal.default_partition(calendar.parent);
    suffixes CONSTANT text[] := ARRAY(
        SELECT suffix || ending FROM snowflake_internal.partition_models(latest), unnest('{"",_identity}'::text[]) AS ending
        WHERE ending = '' OR (snowflake_internal.replica_identity(calendar.parent, model)).index IS NOT NULL);
    soon CONSTANT timestamptz := (SELECT max(at) + '1 hour' FROM unnest(calendar.moments) AS at);
    given text[] := '{}';
    ids numrange;
    starts timestamptz;
    step snowflake_internal.calendar_step;
BEGIN
    FOREACH ids IN ARRAY ranges LOOP
        starts := snowflake_internal.time_on(scale, lower(ids));
        step := NULL;
        step.is_due := starts < soon;
        step.name := snowflake_internal.free_name(
            calendar.parent, snowflake_internal.period_suffix(calendar.every, starts), suffixes, given);
        IF batch = 0 THEN
            RETURN NEXT snowflake_internal.left_over(step);
            RETURN;
        END IF;
        given := given || step.name;
        step.statements := ARRAY(SELECT snowflake_internal.creation_statements(
            calendar.parent, latest, step.name, ids, scale.is_uuid, calendar.path));
        IF snowflake_internal.holds_ids(
                rest, calendar.col, ids, scale.is_uuid, 'true', calendar.path) THEN
            step.obstacle := format('The DEFAULT partition %s holds rows of that period.', rest);
            step.remedy := 'They can stay there. Or else, in one transaction, take them out, repeat '
                           'this call, and insert them again.';
        ELSE
            batch := batch - 1;
        END IF;
        RETURN NEXT step;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_usable_model(parent regclass, latest regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.partition_models(latest)
               JOIN pg_foreign_table ON ftrelid = model WHERE model <> latest) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot make a partition like %s, which has foreign tables', latest),
            HINT = 'Make the tables on the other servers, and the partitions here, yourself.';
    ELSIF snowflake_internal.partitions_per_transaction(parent, latest) = 0 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('a new partition of %s would take too many locks', parent),
            HINT = 'Raise max_locks_per_transaction.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.calendar_plan(calendar snowflake_internal.calendar)
RETURNS snowflake_internal.calendar_step[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET jit = off AS $$
DECLARE
    latest CONSTANT regclass := (
        SELECT rel FROM unnest(calendar.partitions)
        WHERE NOT is_leaving ORDER BY ids DESC NULLS LAST LIMIT 1);
    batch CONSTANT bigint :=
        greatest(snowflake_internal.partitions_per_transaction(calendar.parent, latest) / 2, 1);
    cutoff timestamptz;
    coming tstzrange[];
    past tstzrange[];
    ranges numrange[];
BEGIN
    PERFORM set_config('timezone', calendar.time_zone, true);
    IF calendar.keep IS NOT NULL THEN
        cutoff := snowflake_internal.cutoff_at(
            least(calendar.present, snowflake_internal.credible_now()), calendar.keep);
    END IF;
    coming := ARRAY(SELECT snowflake_internal.periods_from(calendar.every, at, calendar.ahead)
                    FROM (SELECT DISTINCT unnest(calendar.moments)) AS moments (at));
    past := snowflake_internal.periods_since(calendar, cutoff);
    past := past || ARRAY(
        SELECT unnest(multirange(period) - tstzmultirange(VARIADIC past))
        FROM unnest(snowflake_internal.past_periods(calendar, cutoff)) AS period);
    ranges := snowflake_internal.missing_ranges(calendar, coming)
              || snowflake_internal.missing_ranges(calendar, ARRAY(SELECT unnest(past) EXCEPT SELECT unnest(coming)));
    IF cardinality(ranges) > 0 THEN
        PERFORM snowflake_internal.require_usable_model(calendar.parent, latest);
    END IF;
    RETURN ARRAY(SELECT snowflake_internal.creation_steps(calendar, latest, ranges, batch))
           || ARRAY(SELECT snowflake_internal.drop_steps(calendar, cutoff, batch));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.step_locks(parent regclass, dropped regclass, is_due boolean)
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

CREATE OR REPLACE FUNCTION snowflake_internal.calendar_locks(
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

CREATE OR REPLACE FUNCTION snowflake_internal.is_plan_current(
    calendar snowflake_internal.calendar, steps snowflake_internal.calendar_step[],
    locks snowflake_internal.table_lock[])
RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT calendar.partitions
           = snowflake_internal.range_partitions(calendar.parent, (calendar.scale).is_uuid)
       AND locks = snowflake_internal.calendar_locks(calendar.parent, steps)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.take_step(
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

CREATE OR REPLACE FUNCTION snowflake_internal.try_calendar_steps(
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

CREATE OR REPLACE FUNCTION snowflake_internal.apply_calendar_plan(calendar snowflake_internal.calendar)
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

CREATE OR REPLACE FUNCTION snowflake_internal.calendar_of(
    parent regclass, every interval, ahead integer, keep interval, time_zone text, layout text,
    since timestamptz, path text)
RETURNS snowflake_internal.calendar
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key CONSTANT record := snowflake_internal.range_key(parent);
    kind CONSTANT text := CASE
        WHEN key.is_uuid THEN 'uuid'
        WHEN snowflake_internal.holds_gene_ids(parent, key.col) THEN 'gene'
        ELSE 'plain' END;
    clocks CONSTANT record := snowflake_internal.id_clocks(kind);
BEGIN
    every := snowflake_internal.period_length(every);
    IF ahead NOT BETWEEN 0 AND 1000 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('ahead must be from 0 to 1000, not %s', ahead);
    ELSIF key.is_uuid AND layout IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('partition key "%s" of %s is a uuid, which has no layout', key.col, parent);
    END IF;
    PERFORM snowflake_internal.require_sound_keep(keep, every);
    PERFORM snowflake_internal.require_time_zone(time_zone);

    layout := coalesce(layout, CASE kind
        WHEN 'gene' THEN 'gene'
        WHEN 'plain' THEN (snowflake_internal.generator_status()).layout END);
    IF layout IS NULL AND NOT key.is_uuid THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the server''s value of snowflake_ext.layout is not known',
            HINT = 'Correct the setting, or pass a layout.';
    END IF;
    RETURN (parent, key.col, snowflake_internal.scale_of(layout), every, ahead, keep, since, time_zone,
            clocks.present, array_remove(ARRAY[clocks.present, clocks.wall, clocks.next_id], NULL),
            snowflake_internal.range_partitions(parent, key.is_uuid), path);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_calendar_room(calendar snowflake_internal.calendar) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    end_ms CONSTANT numeric := scale.epoch_ms + scale.ticks * scale.tick_ms;
    horizon CONSTANT timestamptz := calendar.present + (calendar.ahead + 1) * calendar.every;
    endless CONSTANT regclass := (
        SELECT rel FROM unnest(calendar.partitions)
        WHERE upper_inf(ids) AND ids @> snowflake_internal.floor_on(scale, horizon));
BEGIN
    IF NOT numrange(scale.epoch_ms, end_ms) @> (1000 * extract(epoch FROM calendar.present)) THEN
        RAISE datetime_field_overflow USING
            MESSAGE = format('the layout of %s has no IDs for the present time', calendar.parent),
            HINT = 'Pass the layout that its IDs have. If it is that one, check the clock.';
    ELSIF end_ms < 1000 * extract(epoch FROM horizon) THEN
        RAISE WARNING USING
            MESSAGE = format('the layout of %s expires at %s',
                             calendar.parent, to_timestamp(end_ms / 1000)),
            DETAIL = 'No partition is made for a later time.';
    ELSIF endless IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('no partition can follow %s, which ends at MAXVALUE', endless),
            HINT = 'Detach it, and attach it again with an upper bound.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.snowflake_partition(
    parent regclass, every interval, ahead integer, keep interval, time_zone text, layout text,
    dry_run boolean, since timestamptz, path text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    calendar snowflake_internal.calendar;
    steps snowflake_internal.calendar_step[];
    step snowflake_internal.calendar_step;
BEGIN
    IF num_nulls(parent, every, ahead, time_zone, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING
            MESSAGE = 'of the arguments of snowflake_partition(), only keep, layout and since may be null';
    ELSIF NOT dry_run THEN
        PERFORM snowflake_internal.require_fresh_snapshots('snowflake_partition');
    END IF;
    calendar := snowflake_internal.calendar_of(parent, every, ahead, keep, time_zone, layout, since, path);
    PERFORM snowflake_internal.require_calendar_room(calendar);

    IF dry_run THEN
        steps := snowflake_internal.calendar_plan(calendar);
        steps := snowflake_internal.guard_drops(
            calendar, steps, snowflake_internal.search_uuids(calendar, steps, '{}', dry_run));
    ELSE
        steps := snowflake_internal.apply_calendar_plan(calendar);
    END IF;
    FOREACH step IN ARRAY steps LOOP
        IF step.obstacle IS NULL THEN
            RETURN QUERY SELECT unnest(step.statements);
        ELSE
            RAISE WARNING USING
                MESSAGE = format('partition "%s" of %s is not %s', step.name, parent,
                                 CASE WHEN step.dropped IS NULL THEN 'made' ELSE 'dropped' END),
                DETAIL = step.obstacle, HINT = step.remedy;
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_partition(
    parent regclass, every interval, ahead integer DEFAULT 3, keep interval DEFAULT NULL,
    time_zone text DEFAULT 'UTC', layout text DEFAULT NULL, dry_run boolean DEFAULT true,
    since timestamptz DEFAULT NULL)
RETURNS SETOF text
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

COMMENT ON FUNCTION snowflake_partition
IS 'the statements that make past and coming calendar partitions and drop old ones; runs them unless dry_run';

CREATE OR REPLACE FUNCTION snowflake_internal.find_obstacles(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', 'server',
           format(CASE WHEN in_recovery THEN 'a promotion would leave it unable to make %s: %s'
                       ELSE 'it cannot make %s: %s' END, what, why),
           how
    FROM snowflake_internal.health, LATERAL (
        SELECT 'IDs', obstacle, remedy
        UNION ALL
        SELECT 'gene IDs', gene_obstacle, gene_remedy
        WHERE gene_obstacle IS DISTINCT FROM obstacle
          AND (gene_mark IS NOT NULL OR EXISTS (SELECT FROM unnest(ids) WHERE kind = 'gene'))
    ) AS found (what, why, how)
    WHERE why IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_server_trouble() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT severity, 'server', what, hint FROM snowflake_internal.health, LATERAL (
        SELECT 'error', format('it is a copy of %s, and may repeat its IDs', copied_from), snowflake_internal.copy_advice()
        WHERE copied_from IS NOT NULL AND obstacle IS NULL
        UNION ALL
        SELECT 'warning', format('its layout will expire at %s', expires_at),
               'Before then, set snowflake_ext.layout to one with more time bits.'
        WHERE expires_at > clock AND expires_at <= clock + '5 years'
        UNION ALL
        SELECT 'warning', format('its clock has jumped %s ahead, and IDs do not follow it', justify_hours(ignored_clock_jump)),
               'Correct the clock or, if it is right, call snowflake_reset_clock().'
        WHERE ignored_clock_jump IS NOT NULL
    ) AS found (severity, what, hint)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_long_transactions() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'server',
           format('%s has held the horizon back since %s, and readers by cursor get no later rows',
                  coalesce('the transaction of process ' || pid, format('prepared transaction %L', gid)),
                  date_trunc('second', min(since))),
           CASE WHEN pid IS NULL THEN 'End it with COMMIT PREPARED or ROLLBACK PREPARED.'
                ELSE format('Let it finish, or end it with pg_terminate_backend(%s).', pid) END
    FROM snowflake_internal.in_flight
    GROUP BY pid, gid HAVING min(since) < clock_timestamp() - interval '5 minutes'
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_version_mismatch() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning', 'extension', format(problem, older, newer), hint
    FROM pg_available_extensions, snowflake_internal.library_version() AS loaded, LATERAL (VALUES
        (loaded, default_version, 'this session runs the library of version %s, but %s is installed',
         'Connect again. If the library is in shared_preload_libraries, restart the server.'),
        (installed_version, loaded, 'this database has version %s, but the library is of %s',
         'Run ALTER EXTENSION snowflake_ext UPDATE.')
    ) AS step (older, newer, problem, hint)
    WHERE name = 'snowflake_ext'
      AND snowflake_internal.version_numbers(older) < snowflake_internal.version_numbers(newer)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_rows_ahead(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    seen CONSTANT snowflake_internal.index_end[] := ARRAY(SELECT snowflake_internal.index_ends(ids));
BEGIN
    -- Rows may have been added meanwhile. The mark is raised before an ID is returned,
    -- so the bounds cover those rows now that we read them again.
    RETURN QUERY
    WITH ends AS (
        SELECT *, format('%s.%I', root, name) AS object FROM unnest(seen)
    ), ahead AS (
        -- A mark further ahead than max_clock_drift would stop IDs.
        SELECT object, kind, highest, made_at, made_at <= clock_timestamp()
                   + current_setting('snowflake_ext.max_clock_drift')::interval AS is_in_reach
        FROM ends JOIN snowflake_internal.id_bounds() USING (kind),
             snowflake_internal.time_of_id(highest, kind = 'gene') AS made_at
        WHERE highest > bound
    )
    -- All hints give the same mark, so that following one can't undo another.
    SELECT 'error', object,
           format('it holds IDs that may be made again: the highest is %s, which reads as %s',
                  highest, made_at),
           CASE WHEN is_in_reach THEN format(
               'Move new IDs above them with SELECT setval(%L, %s).',
               CASE kind WHEN 'gene' THEN 'snowflake_internal.dumped_gene_mark'
                         ELSE 'snowflake_internal.dumped_mark' END,
               max(highest) OVER (PARTITION BY kind, is_in_reach))
           ELSE 'That is further ahead than snowflake_ext.max_clock_drift. Correct the clock '
                'or snowflake_ext.layout. If both are right, give these rows new IDs.' END
    FROM ahead
    UNION ALL
    SELECT 'warning', object,
           'it was not checked, because its index ends in many dead or uncommitted rows',
           format('Run VACUUM %s, and check again.', root)
    FROM ends WHERE skipped = 'dead rows'
    UNION ALL
    SELECT finding.* FROM ends, snowflake_internal.skipped_as_locked(root) AS finding
    WHERE skipped = 'locked';
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_narrow_ids(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', format('%s.%I', rel, name), 'it is given IDs, but its type is too small for them',
           'Change its type to bigint.'
    FROM unnest(ids) WHERE is_narrow AND rel = root
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_narrow_foreign_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH RECURSIVE links AS MATERIALIZED (
        SELECT * FROM snowflake_internal.foreign_key_columns() WHERE NOT is_copy
    ), holders (rel, num, root, name, is_reference) AS (
        SELECT rel::oid, num, root, name, false FROM unnest(ids) WHERE kind <> 'uuid'
        UNION
        SELECT links.rel, links.num, root, name, true
        FROM holders JOIN links ON (target_rel, target_num) = (holders.rel, holders.num)
    )
    SELECT 'error', format('%s.%I', rel::regclass, attname),
           format('it refers to the IDs of %s, but its type is too small for them',
                  min(format('%s.%I', root, name))),
           'Change its type to bigint.'
    FROM holders JOIN pg_attribute ON (attrelid, attnum) = (rel, num)
    WHERE is_reference
      AND atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
    GROUP BY rel, attname
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_narrow_references(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH named AS (
        -- If a table has another column called id, then that is what user_id refers to.
        SELECT rel, relnamespace, unnest(snowflake_internal.reference_names(relname, name)) AS ending
        FROM unnest(ids) JOIN pg_class ON oid = rel
        WHERE rel = root AND kind <> 'uuid' AND NOT EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = rel AND attname = 'id' AND attnum <> num)
    ), targets AS (
        -- Many schemas may have tables of one name. A column's own is the likeliest.
        SELECT ending, array_agg(rel) AS tables, array_agg(relnamespace) AS schemas
        FROM named GROUP BY ending
    )
    SELECT DISTINCT ON (rel, name) 'warning', format('%s.%I', rel, name),
           format('it is named like a reference to %s, but its type is too small for IDs',
                  tables[coalesce(array_position(schemas, schema), 1)]),
           'If it holds those IDs, change its type to bigint. If not, rename it, or give it '
           'a foreign key to the table that it does refer to.'
    FROM snowflake_internal.unlinked_narrow_columns() AS suspect JOIN targets USING (ending)
    WHERE NOT EXISTS (SELECT FROM unnest(ids) AS id WHERE (id.rel, id.name) = (suspect.rel, suspect.name))
    ORDER BY rel, name, length(ending) DESC
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_plain_gene_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT DISTINCT CASE kind WHEN 'gene' THEN 'error' ELSE 'warning' END, format('%s.%I', root, name),
           'its gene picks the partition, but its default is snowflake_next(), whose IDs carry no gene',
           'Make the IDs with gene_default() or gene_next(key), or partition by a plain hash '
           'of the column.'
    FROM unnest(ids) JOIN snowflake_internal.gene_partition_keys() USING (rel, num)
    WHERE is_id AND has_plain_default
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_mixed_kinds(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT 'warning', format('%s.%I', root, name),
           'its default is snowflake_next(), but it is also declared to take gene IDs, '
           'and IDs of the two kinds can be equal',
           'Make all its IDs with gene_default(), or remove the CHECK, the trigger or the '
           'partition''s default that asks for gene IDs.'
    FROM unnest(ids) AS id LEFT JOIN snowflake_internal.gene_partition_keys() USING (rel, num)
    GROUP BY root, name
    HAVING bool_or(has_plain_default AND rel = root) AND bool_or(kind = 'gene') AND bool_or(is_id) IS NOT TRUE
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_unpruned_tables(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH hindered AS (
        SELECT rel, CASE WHEN cause = 'check' AND NOT has_check THEN 'no check' ELSE cause END AS cause,
               (SELECT string_agg(quote_ident(attname), ' and ' ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = rel AND attnum = ANY (columns)) AS names
        FROM snowflake_internal.tables_to_prune(ids), snowflake_internal.pruning_hindrance(rel)
        WHERE cause IS NOT NULL
    )
    SELECT 'warning', rel::text,
           'only its partition key prunes partitions, because ' || format(why, names), format(hint, names)
    FROM hindered JOIN (VALUES
        ('key', 'that key is an unknown expression or has several columns',
         'Partition the table by one column, or by gene_hash of one.'),
        ('no check', 'it has no CHECK with gene_matches',
         'Add CHECK (gene_matches(id_column, key_column)). If older IDs carry no gene, put '
         'id_column < number OR before the call.'),
        ('check', 'its CHECK does not require gene_matches of that key and another column',
         'Call gene_matches(id_column, key), where the key is a column, gene_hash(column) or '
         'gene_shard(column). The only expression around it may be id_column < number OR ...'),
        ('old rows', 'its CHECK exempts old rows, which could be in any partition',
         'Partition by range of the ID first, with the old rows in a partition of their own, '
         'or partition by the key.'),
        ('reversed', 'its CHECK has the arguments of gene_matches the wrong way round',
         'The ID comes first. If it does, then the operator class is wrong: an ID takes '
         'gene_id_ops, and a key gene_key_ops.'),
        ('not valid', 'its CHECK with gene_matches is not validated',
         'Run ALTER TABLE ... VALIDATE CONSTRAINT. If the CHECK is NOT ENFORCED, add it anew.'),
        ('nullable', '%s may be null', 'Make %s NOT NULL.'),
        ('routing off', 'snowflake_ext.gene_routing is off',
         'Turn it on where it was turned off: in the session, role, database or configuration.')
    ) AS message (cause, why, hint) USING (cause)
    UNION ALL
    SELECT finding.* FROM hindered, snowflake_internal.skipped_as_locked(rel) AS finding
    WHERE cause = 'locked'
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_unusable_defaults() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH defaults AS MATERIALIZED (
        SELECT adrelid::regclass AS rel, adnum AS num
        FROM pg_depend JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        WHERE refclassid = 'pg_proc'::regclass
          AND refobjid = (SELECT snowflake_internal.our_function('gene_default', '{}'))
          AND (SELECT relkind <> 'v' AND NOT relispartition AND NOT pg_is_other_temp_schema(relnamespace)
               FROM pg_class WHERE oid = adrelid)
    ), verdicts AS MATERIALIZED (
        SELECT * FROM defaults,
             snowflake_internal.default_problem(rel, num, (SELECT snowflake_internal.home()))
    )
    SELECT 'error', (SELECT format('%s.%I', rel, attname) FROM pg_attribute
                     WHERE (attrelid, attnum) = (rel, num)),
           'its default gene_default() will fail: ' || problem, hint
    FROM verdicts WHERE problem IS NOT NULL
    UNION ALL
    SELECT finding.* FROM verdicts, snowflake_internal.skipped_as_locked(rel) AS finding WHERE is_locked
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_open_partitions(root regclass) RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'error', root::text,
           format('its row security does not cover %s of its partitions, such as %s', count(*), min(rel::text)),
           format('Run ALTER TABLE %s ENABLE ROW LEVEL SECURITY', (
               SELECT relid FROM pg_partition_ancestors(min(rel::oid)) WITH ORDINALITY JOIN pg_class ON oid = relid
               WHERE relrowsecurity ORDER BY ordinality DESC LIMIT 1))
    FROM snowflake_internal.open_partitions(root)
    WHERE NOT EXISTS (SELECT FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
                      WHERE (tgrelid, tgname) = (rel, 'snowflake_move') AND relrowsecurity)
    HAVING count(*) > 0
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_surplus_privileges(root regclass) RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT 'warning', root::text,
           format('%s has %s on all its partitions, but not on the table itself', name, privileges),
           format('Run REVOKE %s ON %s FROM %s, or grant the same on the table.', privileges, root, name)
    FROM (SELECT snowflake_internal.role_name(role) AS name,
                 string_agg(privilege, ', ' ORDER BY privilege) AS privileges
          FROM (SELECT role, privilege FROM snowflake_internal.surplus_privileges(root, root)
                WHERE privilege IN ('TRUNCATE', 'TRIGGER')
                   OR NOT (SELECT relrowsecurity FROM pg_class WHERE oid = root)
                GROUP BY role, privilege
                HAVING count(*) = (SELECT count(*) - 1 FROM snowflake_internal.table_tree(root))) AS on_all
          GROUP BY role) AS holders
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_blind_replication(root regclass) RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT DISTINCT 'warning', root::text,
           format('a new subscription through %I would copy no rows, since its partitions have row security', rolname),
           format('Run ALTER ROLE %I BYPASSRLS, or give each partition a policy for that role.', rolname)
    FROM snowflake_internal.table_tree(root) AS member JOIN pg_class ON pg_class.oid = member, pg_roles
    WHERE EXISTS (SELECT FROM pg_publication WHERE NOT pubviaroot AND (puballtables
              OR oid IN (SELECT prpubid FROM pg_publication_rel
                         WHERE prrelid IN (SELECT snowflake_internal.table_tree(root)))
              OR oid IN (SELECT pnpubid FROM pg_publication_namespace JOIN pg_class ON relnamespace = pnnspid
                         WHERE pg_class.oid = root)))
      AND relkind = 'r' AND relrowsecurity AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = member)
      AND rolreplication AND NOT (rolsuper OR rolbypassrls)
      AND has_any_column_privilege(pg_roles.oid, member, 'SELECT')
      AND (relforcerowsecurity OR NOT pg_has_role(pg_roles.oid, relowner, 'USAGE'))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_access_faults() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH restricted AS (
        SELECT DISTINCT pg_partition_root(oid) AS root FROM pg_class
        WHERE (relkind = 'p' OR relispartition) AND (relrowsecurity OR relacl IS NOT NULL)
          AND NOT pg_is_other_temp_schema(relnamespace)
        INTERSECT
        SELECT root FROM snowflake_internal.guarded_trees(NULL)
    )
    SELECT found.* FROM restricted, LATERAL (
        SELECT * FROM snowflake_internal.find_open_partitions(root)
        UNION ALL SELECT * FROM snowflake_internal.find_surplus_privileges(root)
        UNION ALL SELECT * FROM snowflake_internal.find_blind_replication(root)
    ) AS found
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.time_of_bound(id text, kind text, unbounded timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN id IS NULL THEN unbounded
        -- A version 7 UUID starts with 48 bits of Unix milliseconds.
        WHEN kind = 'uuid' THEN to_timestamp(('x' || replace(id, '-', ''))::bit(48)::bigint / 1000.0)
        ELSE snowflake_internal.time_of_id(id::bigint, kind = 'gene') END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.range_partition_at(parent oid, kind text, at timestamptz,
    OUT child oid, OUT until timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    WITH bounds AS MATERIALIZED (
        SELECT * FROM snowflake_internal.partition_bounds(parent) WHERE NOT is_leaving
    ), coming AS MATERIALIZED (
        SELECT bounds.child, lower_end, ends
        FROM bounds, snowflake_internal.time_of_bound(upper_end, kind, 'infinity') AS ends
        WHERE NOT is_default AND ends > at ORDER BY ends LIMIT 1
    )
    -- The DEFAULT partition serves until the next range starts.
    SELECT CASE WHEN starts <= at THEN coming.child ELSE (SELECT bounds.child FROM bounds WHERE is_default) END,
           CASE WHEN starts <= at THEN ends ELSE starts END
    INTO child, until
    FROM (SELECT) AS always LEFT JOIN (
        coming CROSS JOIN snowflake_internal.time_of_bound(lower_end, kind, '-infinity') AS starts
    ) ON true;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.route_ids(rel oid, col name, kind text, at timestamptz,
    OUT lacking regclass, OUT until timestamptz)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    strategy CONSTANT "char" := (SELECT partstrat FROM pg_partitioned_table WHERE partrelid = rel);
    taker record;
BEGIN
    IF strategy IS NULL THEN
        RETURN;  -- an ordinary table takes any ID
    ELSIF snowflake_internal.lacks_remainders(rel) THEN
        lacking := rel;
    ELSIF strategy <> 'r' THEN
        SELECT min(below.lacking::oid), min(below.until) INTO lacking, until
        FROM pg_inherits, snowflake_internal.route_ids(inhrelid, col, kind, at) AS below
        WHERE inhparent = rel AND (SELECT true FROM pg_partitioned_table WHERE partrelid = inhrelid);
    ELSIF snowflake_internal.range_column(rel) = col THEN
        taker := snowflake_internal.range_partition_at(rel, kind, at);
        IF taker.child IS NULL THEN
            lacking := rel;
        ELSE
            SELECT below.lacking, least(taker.until, below.until) INTO lacking, until
            FROM snowflake_internal.route_ids(taker.child, col, kind, at) AS below;
        END IF;
    ELSE
        SELECT min(partrelid) INTO lacking
        FROM snowflake_internal.table_tree(rel) AS below JOIN pg_partitioned_table ON partrelid = below
        WHERE partstrat = 'h' AND snowflake_internal.lacks_remainders(partrelid);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.hint_for_lacking(rel regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN snowflake_internal.lacks_remainders(rel)
                THEN 'Give it a partition for each remainder. Attach those that were detached, or create new ones, '
                     'which gene_partition() does for a gene table.'
                ELSE 'Create the next partitions with snowflake_partition(), and schedule that call.' END
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_lack_of_room(rel regclass, col name, kind text, at timestamptz)
RETURNS SETOF snowflake_internal.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    present CONSTANT record := snowflake_internal.route_ids(rel, col, kind, at);
BEGIN
    IF present.lacking IS NOT NULL THEN
        RETURN QUERY
        SELECT 'error', present.lacking::text,
               CASE WHEN snowflake_internal.lacks_remainders(present.lacking)
                    THEN 'it has no partition for some of its new rows'
                    ELSE format('it has no partition for the new IDs in column %I', col) END,
               snowflake_internal.hint_for_lacking(present.lacking);
    ELSIF present.until < at + '7 days' THEN
        RETURN QUERY
        SELECT 'warning', lacking::text,
               format('from %s it has no partition for the IDs in column %I', present.until, col),
               snowflake_internal.hint_for_lacking(lacking)
        FROM snowflake_internal.route_ids(rel, col, kind, present.until) WHERE lacking IS NOT NULL;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_busy_default_partition(
    rel regclass, col name, kind text, at timestamptz)
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    WITH rest AS MATERIALIZED (
        SELECT oid, reltuples FROM pg_partitioned_table JOIN pg_class ON oid = partdefid
        WHERE partrelid = rel AND snowflake_internal.range_column(rel) = col AND EXISTS (
            SELECT FROM snowflake_internal.partition_bounds(rel)
            WHERE snowflake_internal.time_of_bound(lower_end, kind, '-infinity')
                  > snowflake_internal.time_of_id(0, kind = 'gene') + '1 day')
    )
    SELECT 'warning', rel::text,
           format('the new IDs in column %I go to its DEFAULT partition, which is never dropped', col),
           snowflake_internal.hint_for_lacking(rel)
    FROM rest WHERE oid = (snowflake_internal.range_partition_at(rel, kind, at)).child
    UNION ALL
    SELECT 'warning', oid::regclass::text,
           'this DEFAULT partition has over a million rows, and is locked and read in full '
           'for each new partition',
           'Move its rows to partitions of their own or delete them, and then run ANALYZE on it.'
    FROM rest WHERE reltuples > 1e6
$$;

CREATE TYPE snowflake_internal.timed_key AS (rel oid, name name, kind text);

CREATE OR REPLACE FUNCTION snowflake_internal.declared_timed_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.timed_key
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH RECURSIVE links AS MATERIALIZED (
        SELECT * FROM snowflake_internal.foreign_key_columns() WHERE NOT is_copy
    ), makers AS MATERIALIZED (
        SELECT ARRAY(SELECT oid FROM pg_proc
                     WHERE prorettype = 'uuid'::regtype AND proname ~ '^(gen_)?uuid_?(generate_)?v?7$') AS of_uuids,
               snowflake_internal.our_function('gene_shard', '{int8,int4}') AS of_genes
    ), holders (rel, num, kind) AS (
        SELECT rel::oid, num, kind FROM unnest(ids) WHERE rel = root
        UNION
        SELECT adrelid, adnum, 'uuid' FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE attlen = 16 AND attinhcount = 0 AND (SELECT of_uuids FROM makers)
              && ARRAY(SELECT function FROM snowflake_internal.expression_parts(adbin))
        UNION
        SELECT conrelid, unnest(ARRAY(SELECT first_column FROM snowflake_internal.expression_parts(conbin)
                                      WHERE function = refobjid)), 'gene'
        FROM pg_depend JOIN pg_constraint ON (classid, objid) = ('pg_constraint'::regclass, oid)
        WHERE (refclassid, refobjid) = ('pg_proc'::regclass, (SELECT of_genes FROM makers)) AND coninhcount = 0
        UNION
        SELECT links.rel, links.num, kind
        FROM holders JOIN links ON (target_rel, target_num) = (holders.rel, holders.num)
    )
    SELECT rel, attname, min(kind)
    FROM holders JOIN pg_attribute ON (attrelid, attnum) = (rel, num) JOIN pg_partitioned_table ON partrelid = rel
    WHERE attlen IN (8, 16) GROUP BY rel, attname
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.calendar_key(rel oid) RETURNS SETOF snowflake_internal.timed_key
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH key AS MATERIALIZED (
        SELECT attname, CASE attlen WHEN 8 THEN 'plain' ELSE 'uuid' END AS kind FROM pg_attribute
        WHERE (attrelid, attname) = (rel, snowflake_internal.range_column(rel))
          AND atttypid = ANY (snowflake_internal.with_domains('{int8,uuid}'))
    )
    SELECT rel, attname, kind FROM key WHERE EXISTS (
        SELECT FROM snowflake_internal.partition_bounds(rel),
             substring(child::text COLLATE "C", '_([0-9]{4}(?:_[0-9]{2})*)"?$') AS date,
             snowflake_internal.time_of_bound(lower_end, kind, NULL) AS starts
        WHERE snowflake_internal.time_of_bound(upper_end, kind, NULL) > now() - interval '7 days'
          AND date BETWEEN left(to_char(starts - interval '1 day', 'YYYY_MM_DD_HH24_MI'), length(date))
                       AND left(to_char(starts + interval '1 day', 'YYYY_MM_DD_HH24_MI'), length(date)))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_range_faults(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH clocks AS MATERIALIZED (
        SELECT kind, next_id
        FROM unnest('{plain,gene,uuid}'::text[]) AS kind, snowflake_internal.id_clocks(kind)
    ), declared AS MATERIALIZED (
        SELECT * FROM snowflake_internal.declared_timed_keys(ids)
    ), known AS MATERIALIZED (
        TABLE declared
        UNION ALL
        SELECT key.* FROM pg_partitioned_table, snowflake_internal.calendar_key(partrelid) AS key
        WHERE partstrat = 'r' AND (partrelid, snowflake_internal.range_column(partrelid)) NOT IN (
            SELECT rel, name FROM declared UNION ALL SELECT rel, name FROM unnest(ids))
    ), keys AS MATERIALIZED (
        SELECT rel, name, kind, next_id FROM (
            TABLE known
            UNION ALL  -- any other gene table may still lack a shard
            SELECT top, '', 'gene' FROM (SELECT pg_partition_root(rel)::oid FROM snowflake_internal.gene_partition_keys()
                                         EXCEPT SELECT rel FROM known) AS others (top)
        ) AS found JOIN clocks USING (kind)
        WHERE next_id IS NOT NULL AND (SELECT NOT pg_is_other_temp_schema(relnamespace) FROM pg_class WHERE oid = rel)
    )
    SELECT found.*
    FROM keys, snowflake_internal.find_lack_of_room(rel, name, kind, next_id) AS found
    UNION ALL
    SELECT found.*
    FROM keys, snowflake_internal.find_busy_default_partition(rel, name, kind, next_id) AS found
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.sequence_position(sequence oid,
    OUT last_value bigint, OUT is_called boolean, OUT is_locked boolean)
AS 'MODULE_PATHNAME', 'sequence_position_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.sequence_columns() RETURNS TABLE (sequence oid, rel oid, num smallint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH defaults AS (
        SELECT refobjid AS sequence, adrelid, adnum, adbin
        FROM pg_depend JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        WHERE refclassid = 'pg_class'::regclass AND refobjsubid = 0
        UNION ALL
        SELECT refobjid, attrelid, attnum, typdefaultbin
        FROM pg_depend JOIN pg_type ON (classid, objid) = ('pg_type'::regclass, oid)
        JOIN pg_attribute ON atttypid = oid AND NOT atthasdef
        WHERE refclassid = 'pg_class'::regclass AND typdefaultbin IS NOT NULL
    ), owners AS (
        SELECT objid AS sequence, attrelid, attnum, atthasdef
        FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
        WHERE (classid, refclassid) = ('pg_class'::regclass, 'pg_class'::regclass) AND deptype IN ('a', 'i')
          AND objid IN (SELECT seqrelid FROM pg_sequence)
    )
    SELECT sequence, adrelid, adnum FROM defaults
    WHERE ARRAY(SELECT function FROM snowflake_internal.expression_parts(adbin) WHERE function IS NOT NULL)
          <@ '{nextval(regclass),int4(int8),int2(int8)}'::regprocedure[]::oid[]
    UNION
    SELECT sequence, attrelid, attnum FROM owners WHERE NOT atthasdef
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.narrow_keys()
RETURNS TABLE (object text, sequence regclass, share numeric, remaining numeric, is_locked boolean, mend text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH RECURSIVE links AS MATERIALIZED (
        SELECT link.*, own.attlen < target.attlen AS is_narrower FROM snowflake_internal.foreign_key_columns() AS link
        JOIN pg_attribute AS own ON (own.attrelid, own.attnum) = (rel, num)
        JOIN pg_attribute AS target ON (target.attrelid, target.attnum) = (target_rel, target_num)
        WHERE NOT is_copy
    ), holders (sequence, rel, num, is_reference, is_first) AS (
        SELECT *, false, true FROM snowflake_internal.sequence_columns()
        UNION
        SELECT sequence, links.rel, links.num, true, is_narrower
        FROM holders JOIN links ON (target_rel, target_num) = (holders.rel, holders.num)
    ), keys AS MATERIALIZED (
        SELECT sequence, rel::regclass, num, attname, seqincrement, seqcycle, seqmin, seqmax,
               NOT is_reference AND seqmin >= -(2 ^ 31) AND seqmax < 2 ^ 31 AS has_narrow_sequence,
               CASE WHEN atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
                    THEN 2::numeric ^ (8 * attlen - 1) END AS bound
        FROM holders JOIN pg_sequence ON seqrelid = sequence
        JOIN pg_attribute ON (attrelid, attnum) = (rel, num)
        JOIN pg_class ON oid = rel
        WHERE is_first AND attinhcount = 0 AND relkind IN ('r', 'p', 'f')
    ), ranges AS MATERIALIZED (
        SELECT *, greatest(seqmin, -bound) AS low, least(seqmax, bound - 1) AS high
        FROM keys
        WHERE (bound IS NOT NULL OR has_narrow_sequence)
          AND (NOT seqcycle OR seqmax >= bound OR seqmin < -bound)
    )
    SELECT format('%s.%I', rel, attname), sequence,
           1 - remaining / (div(high - low, abs(seqincrement::numeric)) + 1), remaining, is_locked,
           concat_ws('; ',
               CASE WHEN bound IS NOT NULL AND (SELECT num = ANY (partattrs) FROM pg_partitioned_table WHERE partrelid = rel)
                    THEN 'as it is a partition key, move the rows to a table with a bigint key, by snowflake_move()'
                    WHEN bound IS NOT NULL THEN format('ALTER TABLE %s ALTER %I TYPE bigint', rel, attname) END,
               CASE WHEN has_narrow_sequence
                    THEN format('ALTER SEQUENCE %s AS bigint %s', sequence::regclass,
                                CASE WHEN seqincrement > 0 THEN 'NO MAXVALUE' ELSE 'NO MINVALUE' END) END)
    FROM ranges, snowflake_internal.sequence_position(sequence), LATERAL (
        SELECT CASE WHEN last_value IS NOT NULL THEN greatest(0, 1 - is_called::integer + floor(
            (CASE WHEN seqincrement > 0 THEN high ELSE low END - last_value) / seqincrement)) END
    ) AS measured (remaining)
    WHERE low <= high
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_keys_running_out() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH keys AS MATERIALIZED (SELECT * FROM snowflake_internal.narrow_keys())
    SELECT CASE remaining WHEN 0 THEN 'error' ELSE 'warning' END, object,
           format('it has used %s%% of its values, and has %s left', trunc(100 * share, 1), remaining),
           format('Widen it, and the columns that refer to it: %s. ALTER TABLE rewrites it under a lock. '
                  'snowflake_adopt_online() widens one that is in use, and gives it Snowflake IDs.', mend)
    FROM keys WHERE share >= 0.75
    UNION ALL
    SELECT (snowflake_internal.skipped_as_locked(sequence)).* FROM keys WHERE is_locked
$$;

CREATE OR REPLACE VIEW snowflake_metrics AS
SELECT name, value
FROM snowflake_internal.health, LATERAL (VALUES
    ('healthy', (trouble IS NULL)::integer::double precision),
    ('in_recovery', in_recovery::integer),
    ('copied', (copied_from IS NOT NULL)::integer),
    ('worker_id', coalesce(worker_id, -1)),
    ('worker_count', worker_count),
    ('expires_in_seconds', extract(epoch FROM expires_at) - extract(epoch FROM clock)),
    ('clock_lead_seconds', extract(epoch FROM clock_lead)),
    ('gene_clock_lead_seconds', extract(epoch FROM gene_clock_lead)),
    ('ignored_clock_jump_seconds', coalesce(extract(epoch FROM ignored_clock_jump), 0)),
    ('clock_steps_back', clock_steps_back),
    ('ids_issued', ids_issued),
    ('waits', waits),
    ('oldest_in_flight_seconds',
     (SELECT greatest(extract(epoch FROM clock - min(since)), 0) FROM snowflake_in_flight)),
    ('narrow_key_used_ratio', (SELECT coalesce(max(share), 0) FROM snowflake_internal.narrow_keys()))
) AS metric (name, value);

GRANT SELECT ON snowflake_metrics TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_check()
RETURNS TABLE (severity text, object text, problem text, hint text)
LANGUAGE plpgsql ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    ids CONSTANT snowflake_internal.id_column[] := ARRAY(SELECT snowflake_internal.id_columns());
BEGIN
    RETURN QUERY
    SELECT * FROM (
        SELECT * FROM snowflake_internal.find_obstacles(ids)
        UNION SELECT * FROM snowflake_internal.find_server_trouble()
        UNION SELECT * FROM snowflake_internal.find_long_transactions()
        UNION SELECT * FROM snowflake_internal.find_version_mismatch()
        UNION SELECT * FROM snowflake_internal.find_rows_ahead(ids)
        UNION SELECT * FROM snowflake_internal.find_narrow_ids(ids)
        UNION SELECT * FROM snowflake_internal.find_narrow_foreign_keys(ids)
        UNION SELECT * FROM snowflake_internal.find_narrow_references(ids)
        UNION SELECT * FROM snowflake_internal.find_keys_running_out()
        UNION SELECT * FROM snowflake_internal.find_plain_gene_keys(ids)
        UNION SELECT * FROM snowflake_internal.find_mixed_kinds(ids)
        UNION SELECT * FROM snowflake_internal.find_unusable_defaults()
        UNION SELECT * FROM snowflake_internal.find_unpruned_tables(ids)
        UNION SELECT * FROM snowflake_internal.find_access_faults()
        UNION SELECT * FROM snowflake_internal.find_range_faults(ids)
    ) AS found
    ORDER BY found.severity COLLATE "C", found.object COLLATE "C", found.problem COLLATE "C";
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_shards()
RETURNS TABLE (rel regclass, server name, name text, modulus integer, remainder integer, has_check boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT shard.oid, srvname, format('%I.%I',
               coalesce((SELECT option_value FROM pg_options_to_table(ftoptions) WHERE option_name = 'schema_name'), nspname),
               coalesce((SELECT option_value FROM pg_options_to_table(ftoptions) WHERE option_name = 'table_name'), relname)),
           modulus, remainder, shard.oid IN (
               SELECT conrelid FROM pg_depend JOIN pg_constraint ON (classid, objid) = ('pg_constraint'::regclass, oid)
               WHERE refclassid = 'pg_proc'::regclass AND convalidated
                 AND refobjid = (SELECT snowflake_internal.our_function('gene_matches', '{int8,int8}')))
    FROM snowflake_internal.gene_partition_keys() CROSS JOIN snowflake_internal.partition_bounds(rel)
    JOIN pg_class AS shard ON shard.oid = child JOIN pg_namespace ON pg_namespace.oid = relnamespace
    LEFT JOIN pg_foreign_table ON ftrelid = shard.oid LEFT JOIN pg_foreign_server ON pg_foreign_server.oid = ftserver
$$;

CREATE OR REPLACE VIEW snowflake_internal.shards AS
SELECT jsonb_object_agg(name, jsonb_build_object('modulus', modulus, 'remainder', remainder, 'has_check', has_check))
       AS by_name
FROM snowflake_internal.gene_shards() WHERE server IS NULL;

GRANT SELECT ON snowflake_internal.shards TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.shard_differences(asked name, path text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    remote jsonb;
BEGIN
    IF NOT EXISTS (SELECT FROM snowflake_internal.gene_shards() WHERE server = asked) THEN
        RETURN NULL;
    END IF;
    remote := snowflake_internal.read_remote(
        asked, 'snowflake_internal', 'shards', 'by_name pg_catalog.jsonb', path) -> 'by_name';
    RETURN string_agg(difference, '; ' ORDER BY rel::text, difference)
    FROM snowflake_internal.gene_shards() AS ours,
         jsonb_to_record(remote -> name) AS theirs (modulus integer, remainder integer, has_check boolean), LATERAL (
        SELECT format('its shard %s has modulus %s and remainder %s, but %s here has %s and %s',
                      name, theirs.modulus, theirs.remainder, rel, ours.modulus, ours.remainder)
        WHERE (theirs.modulus, theirs.remainder) <> (ours.modulus, ours.remainder)
        UNION ALL
        SELECT format('its shard %s lacks the CHECK with gene_matches that %s here relies on', name, rel)
        WHERE ours.has_check AND NOT theirs.has_check
    ) AS differences (difference)
    WHERE server = asked;
EXCEPTION WHEN OTHERS THEN
    RETURN 'its shards could not be compared: ' || CASE SQLSTATE
        WHEN '42P01' THEN 'it needs ALTER EXTENSION snowflake_ext UPDATE' ELSE SQLERRM END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.ask_foreign_server(server name, path text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    detail text;
BEGIN
    RETURN snowflake_internal.read_remote(server, 'snowflake_internal', 'health',
        'first_worker_id integer, worker_count integer, layout pg_catalog.text,
         layout_fingerprint pg_catalog.text, gene_worker_bits integer,
         clock pg_catalog.timestamptz, trouble pg_catalog.text, in_recovery boolean,
         copied_from pg_catalog.text, incarnation bigint, system_identifier bigint', path);
EXCEPTION
    WHEN undefined_table THEN
        RETURN jsonb_build_object('failure', 'snowflake_ext 0.2.0 or later is not installed in its database');
    WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        RETURN jsonb_build_object(
            'failure', concat_ws(': ', SQLERRM, nullif(split_part(detail, E'\n', 1), '')));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.can_collide(a snowflake_internal.health, b snowflake_internal.health)
RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.first_worker_id::bigint < b.first_worker_id::bigint + b.worker_count
       AND b.first_worker_id::bigint < a.first_worker_id::bigint + a.worker_count
       AND (a.incarnation = b.incarnation) IS NOT TRUE
       AND (a.system_identifier = b.system_identifier AND (a.in_recovery OR b.in_recovery))
           IS NOT TRUE
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.snowflake_fleet(servers name[], path text)
RETURNS TABLE (server text, worker_id integer, worker_count integer, layout text,
               clock_offset interval, problem text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH answers (name, answer, place) AS MATERIALIZED (
        SELECT '(this server)', to_jsonb(health.*) || jsonb_build_object('our_clock', clock), 0
        FROM snowflake_internal.health
        UNION ALL
        SELECT name, snowflake_internal.ask_foreign_server(name, path), 1
        FROM snowflake_internal.foreign_servers(servers) AS name
        UNION ALL
        SELECT *, 2 FROM snowflake_internal.ask_citus_nodes() WHERE servers IS NULL
    ), members AS MATERIALIZED (
        SELECT row_number() OVER (ORDER BY place, name COLLATE "C") AS number, name,
               jsonb_populate_record(NULL::snowflake_internal.health, answer) AS health,
               (answer ->> 'our_clock')::timestamptz AS our_clock, answer ->> 'failure' AS failure
        FROM answers
    )
    SELECT it.name::text, (it.health).first_worker_id,
           (it.health).worker_count,
           (it.health).layout, (it.health).clock - it.our_clock,
           nullif(concat_ws('; ',
               'could not be asked: ' || it.failure,
               (it.health).trouble,
               'it is a copy of ' || CASE WHEN (it.health).trouble IS NULL THEN (it.health).copied_from END,
               (SELECT 'its worker IDs overlap with those of '
                       || string_agg(other.name, ', ' ORDER BY other.number)
                FROM members AS other
                WHERE other.number <> it.number
                  AND snowflake_internal.can_collide(it.health, other.health)),
               CASE WHEN coalesce((it.health).layout_fingerprint <> (here.health).layout_fingerprint,
                                  lower((it.health).layout) <> lower((here.health).layout))
                    THEN 'its layout differs from that of this server' END,
               CASE WHEN (it.health).gene_worker_bits <> (here.health).gene_worker_bits
                    THEN 'its gene_worker_bits differs from that of this server' END,
               CASE WHEN it.failure IS NULL THEN snowflake_internal.shard_differences(it.name::name, path) END), '')
    FROM members AS it JOIN members AS here ON here.number = 1
    ORDER BY it.number;
END $$;

CREATE OR REPLACE FUNCTION snowflake_fleet(servers name[] DEFAULT NULL)
RETURNS TABLE (server text, worker_id integer, worker_count integer, layout text,
               clock_offset interval, problem text)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

DROP FUNCTION snowflake_internal.keep_calendar(regclass, interval, integer, interval, text, text, boolean, text);

DROP FUNCTION snowflake_internal.adopt(regclass, name, boolean, text);

DROP FUNCTION snowflake_internal.survey_fleet(name[], text);

DROP FUNCTION snowflake_internal.find_hotspots(regclass, integer, text);

DROP FUNCTION snowflake_internal.measure_skew(regclass, double precision, text);

DROP FUNCTION snowflake_internal.create_partitions(regclass, integer, name[], text);

-- Creating a counter and making a claim now take CREATE on the schema snowflake_counter.

-- A dump has only the privileges that differ from those which the last GRANT in a script left.
-- So the schema gets those of a new installation here, and then its own back outside the script.
CREATE FUNCTION snowflake_internal.keep_counter_grants() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    acl CONSTANT aclitem[] := nspacl FROM pg_namespace WHERE nspname = 'snowflake_counter';
BEGIN
    EXECUTE (SELECT format(
                 'REVOKE ALL ON SCHEMA snowflake_counter FROM %s CASCADE',
                 string_agg(DISTINCT snowflake_internal.role_name(grantee), ', '))
             FROM aclexplode(acl || 'pg_database_owner=U/pg_database_owner'::aclitem));
    GRANT ALL ON SCHEMA snowflake_counter TO pg_database_owner;
    GRANT USAGE ON SCHEMA snowflake_counter TO PUBLIC;

    PERFORM snowflake_internal.run_outside_script('REVOKE ALL ON SCHEMA snowflake_counter FROM PUBLIC');
    PERFORM snowflake_internal.run_outside_script(format(
        'GRANT %s ON SCHEMA snowflake_counter TO %s %s', privilege_type,
        snowflake_internal.role_name(grantee), CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END))
    FROM aclexplode(acl);
END $$;
SELECT snowflake_internal.keep_counter_grants();
DROP FUNCTION snowflake_internal.keep_counter_grants();

CREATE FUNCTION snowflake_internal.admit_counter_owners() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owners CONSTANT text := string_agg(oid::regrole::text, ', ' ORDER BY rolname)
        FROM pg_roles
        WHERE oid IN (SELECT owner FROM snowflake_internal.live_counters)
          AND NOT has_schema_privilege(oid, 'snowflake_counter', 'CREATE');
    callers text;
BEGIN
    IF owners IS NOT NULL THEN
        PERFORM snowflake_internal.run_outside_script('GRANT CREATE ON SCHEMA snowflake_counter TO ' || owners);
        RAISE WARNING 'these roles own counters, and now have CREATE on the schema snowflake_counter: %', owners
        USING DETAIL = 'With it they can go on creating counters and making claims.',
              HINT = 'Revoke it from any that should not.';
    END IF;

    IF EXISTS (SELECT FROM snowflake_internal.claims)
       AND NOT has_schema_privilege('public', 'snowflake_counter', 'CREATE') THEN
        RAISE WARNING 'snowflake_claim() now takes CREATE on the schema snowflake_counter'
        USING DETAIL = 'This database has claims, and nothing records which roles made them.',
              HINT = 'GRANT CREATE ON SCHEMA snowflake_counter to each role that makes claims.';
    END IF;

    SELECT string_agg(oid::regrole::text, ', ' ORDER BY rolname) INTO callers
    FROM pg_roles
    WHERE oid IN (SELECT grantee FROM pg_proc, aclexplode(proacl)
                  WHERE pronamespace = snowflake_internal.home()
                    AND proname IN ('counter_create', 'snowflake_claim'))
      AND NOT has_schema_privilege(oid, 'snowflake_counter', 'CREATE');
    IF callers IS NOT NULL THEN
        RAISE WARNING 'these roles were granted counter_create() or snowflake_claim(), '
                      'and lack CREATE on the schema snowflake_counter: %', callers
        USING HINT = 'GRANT CREATE ON SCHEMA snowflake_counter to those that call them.';
    END IF;
END $$;
SELECT snowflake_internal.admit_counter_owners();
DROP FUNCTION snowflake_internal.admit_counter_owners();

-- Names what decodes IDs without a layout, what makes serial numbers with a slip in the offset, and
-- the functions whose text mentions something that has changed.
DO $$
DECLARE
    path CONSTANT text := pg_catalog.current_setting('search_path');
    style CONSTANT text := pg_catalog.current_setting('IntervalStyle');
    decoders text;
    slips text;
    routines text;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    PERFORM set_config('IntervalStyle', 'postgres', true);
    SELECT string_agg(DISTINCT object, ', ') FILTER (WHERE pronargs = 1),
           string_agg(DISTINCT object, ', ') FILTER (
               WHERE pronargs > 1 AND pg_get_expr(adbin, adrelid) ~ '''-?00:(0[1-9]|[12][0-9]):00''::interval')
    INTO decoders, slips
    FROM pg_proc
    JOIN pg_depend ON (refclassid, refobjid, deptype) = ('pg_proc'::regclass, pg_proc.oid, 'n')
    LEFT JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, pg_attrdef.oid),
    pg_describe_object(classid, objid, 0) AS object
    WHERE pronamespace = snowflake_internal.home()
      AND (proname, pronargs) IN (('snowflake_time', 1), ('snowflake_parse', 1),
                                  ('snowflake_serial', 2), ('snowflake_serial_of', 3))
      AND (pg_identify_object(classid, objid, 0)).schema IS DISTINCT FROM 'snowflake_internal';
    PERFORM set_config('IntervalStyle', style, true);

    -- The catalogs know nothing of what a body that is a string calls.
    SELECT string_agg(oid::regprocedure::text, ', ' ORDER BY oid::regprocedure::text) INTO routines
    FROM pg_proc
    WHERE (prosrc ~* 'snowflake_(time|parse|partition)\M|(snowflake|gene)_horizon\M'
           OR concat(prosrc, pg_get_function_sqlbody(oid)) ~* '\mDELETE\M[^;]*snowflake_floor')
      AND oid NOT IN (SELECT objid FROM pg_depend WHERE (classid, deptype) = ('pg_proc'::regclass, 'e'));

    IF decoders IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = 'the time of a serial ID is now null',
            DETAIL = format('These read the time of an ID without a layout: %s.', decoders),
            HINT = 'If their tables have rows from before an adoption, let them expect a null time, '
                   'and sort with DESC NULLS LAST.';
    END IF;
    IF routines IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = 'some functions use the time of an ID, retention or a horizon, whose rules have changed',
            DETAIL = format('They are %s.', routines),
            HINT = 'Compare them with the breaks in the changelog.';
    END IF;
    IF slips IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = 'serial numbers are no longer made at an offset of a few minutes',
            DETAIL = format('These will fail: %s.', slips),
            HINT = 'Write an offset such as ''+0900'' as ''+09:00''.';
    END IF;
    PERFORM set_config('search_path', path, true);
END $$;

-- Names the stored polls that may now be refused: those that use a horizon with a foreign table,
-- or with IDs of the other kind alone. The catalogs know nothing of a body that is a string.
DO $$
DECLARE
    poll text;
BEGIN
    FOR poll IN
        WITH horizons (horizon, kind) AS (
            VALUES (snowflake_internal.our_function('snowflake_horizon', '{}'), 'plain'),
                   (snowflake_internal.our_function('gene_horizon', '{}'), 'gene')
        ), callers AS (
            SELECT classid, objid, array_agg(kind) AS kinds
            FROM horizons
            JOIN pg_catalog.pg_depend ON (refclassid, refobjid) = ('pg_catalog.pg_proc'::regclass, horizon)
            GROUP BY classid, objid
        )
        SELECT pg_catalog.pg_describe_object(classid, objid, 0)
        FROM callers
        JOIN pg_catalog.pg_depend USING (classid, objid)
        JOIN pg_catalog.pg_class ON (refclassid, refobjid) = ('pg_catalog.pg_class'::regclass, oid)
        LEFT JOIN snowflake_internal.id_columns() AS ids
            ON (ids.rel, ids.num) = (refobjid, refobjsubid) AND ids.kind <> 'uuid'
        GROUP BY classid, objid
        HAVING bool_or(relkind = 'f') OR NOT bool_or(ids.kind = ANY (kinds))
        ORDER BY 1
    LOOP
        RAISE WARNING '% may use a horizon that does not cover its rows, which is now an error', poll
        USING HINT = 'Use snowflake_horizon() for plain IDs and gene_horizon() for gene IDs, '
                     'on the server that stores the rows.';
    END LOOP;
END $$;

-- Earlier versions named the library by a path in $libdir, where pg_upgrade then insists on finding
-- it. Without the path it is found through dynamic_library_path, and so in an extension image too.
DO $$
DECLARE
    definition text;
BEGIN
    FOR definition IN
        SELECT pg_catalog.pg_get_functiondef(objid)
        FROM pg_catalog.pg_extension AS extension
        JOIN pg_catalog.pg_depend
            ON (refclassid, refobjid, deptype) = (extension.tableoid, extension.oid, 'e')
        JOIN pg_catalog.pg_proc AS member ON (classid, objid) = (member.tableoid, member.oid)
        WHERE extname = 'snowflake_ext' AND probin = '$libdir/snowflake_ext'
    LOOP
        EXECUTE pg_catalog.replace(definition, '''$libdir/snowflake_ext''', '''MODULE_PATHNAME''');
    END LOOP;
END $$;

-- Closing the partitions that exist would lock them, so that is left to their owners.
DO $$
DECLARE
    finding record;
BEGIN
    FOR finding IN SELECT * FROM snowflake_internal.find_access_faults() LOOP
        RAISE WARNING '%: %', finding.object, finding.problem USING HINT = finding.hint;
    END LOOP;
END $$;
