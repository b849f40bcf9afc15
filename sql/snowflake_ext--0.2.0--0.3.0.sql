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

-- The type of a move changes, and the functions behind this view go with it. The view stays, with its
-- privileges and whatever reads it, and gets its query back.
CREATE OR REPLACE VIEW snowflake_moves AS
SELECT NULL::regclass AS tbl, NULL::regclass AS target, NULL::text AS phase, NULL::bigint AS rows_copied,
       NULL::bigint AS rows_total, NULL::bigint AS backlog, NULL::timestamptz AS started_at, NULL::timestamptz AS eta;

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

DROP FUNCTION snowflake_internal.next_to_reshard(regclass, integer);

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

DROP FUNCTION snowflake_internal.preview_switch(snowflake_internal.move);

DROP FUNCTION snowflake_internal.lock_for(snowflake_internal.move_run, oid[], text);

DROP TYPE snowflake_internal.move_run;

DROP FUNCTION snowflake_internal.rehearse_switch(snowflake_internal.move);

DROP FUNCTION snowflake_internal.switch_tables(snowflake_internal.move, text[]);

DROP FUNCTION snowflake_internal.abandon_target(snowflake_internal.move);

DROP FUNCTION snowflake_internal.drop_old_table(snowflake_internal.move);

DROP FUNCTION snowflake_internal.attach_shards(snowflake_internal.move);

DROP FUNCTION snowflake_internal.rename_after(snowflake_internal.move, oid[], name, name);

DROP FUNCTION snowflake_internal.switch_plan(snowflake_internal.move);

DROP FUNCTION snowflake_internal.name_swaps(snowflake_internal.move);

DROP FUNCTION snowflake_internal.late_definitions(snowflake_internal.move);

DROP FUNCTION snowflake_internal.sequence_moves(regclass, regclass, text);

DROP FUNCTION snowflake_internal.identity_statements(pg_catalog.pg_attribute, regclass, text);

DROP FUNCTION snowflake_internal.attachments(regclass, text);

DROP FUNCTION snowflake_internal.comments(regclass);

DROP FUNCTION snowflake_internal.grants(regclass, text, text);

DROP FUNCTION snowflake_internal.validate_key(text, regrole, oid[], interval, text);

DROP FUNCTION snowflake_internal.key_change(regclass, text);

DROP FUNCTION snowflake_internal.keys_to_add(snowflake_internal.move);

DROP FUNCTION snowflake_internal.key_obstacles(snowflake_internal.move);

DROP FUNCTION snowflake_internal.snapshot_holders();

DROP FUNCTION snowflake_internal.take_locks(oid[], text, oid[], interval, text);

DROP FUNCTION snowflake_internal.others_locks(oid[]);

DROP FUNCTION snowflake_internal.switch_locks(snowflake_internal.move);

DROP FUNCTION snowflake_internal.verify_rows(snowflake_internal.move, text[], text[]);

DROP FUNCTION snowflake_internal.backlog_exceeds(snowflake_internal.move, integer, xid8);

DROP FUNCTION snowflake_internal.replay(snowflake_internal.move, integer, xid8);

DROP FUNCTION snowflake_internal.transfer(snowflake_internal.move, integer, xid8);

DROP FUNCTION snowflake_internal.replay_statement(snowflake_internal.move, xid8, integer, boolean);

DROP FUNCTION snowflake_internal.log_entries(snowflake_internal.move, xid8);

DROP FUNCTION snowflake_internal.copy_statement(snowflake_internal.move, text[], boolean);

DROP FUNCTION snowflake_internal.rows_differ(snowflake_internal.move);

DROP FUNCTION snowflake_internal.insertion(snowflake_internal.move);

DROP FUNCTION snowflake_internal.shown_key(snowflake_internal.move, text);

DROP FUNCTION snowflake_internal.nth_key(snowflake_internal.move, text[], text[], integer);

DROP FUNCTION snowflake_internal.key_between(snowflake_internal.move, text[], text[]);

DROP FUNCTION snowflake_internal.key_constants(snowflake_internal.move, text[]);

DROP FUNCTION snowflake_internal.compare_keys(snowflake_internal.move, text, text, text);

DROP FUNCTION snowflake_internal.trigger_history(snowflake_internal.move);

DROP FUNCTION snowflake_internal.drop_log(snowflake_internal.move);

DROP FUNCTION snowflake_internal.drop_triggers(snowflake_internal.move);

DROP FUNCTION snowflake_internal.move_triggers(snowflake_internal.move);

DROP FUNCTION snowflake_internal.create_triggers(snowflake_internal.move, boolean);

DROP FUNCTION snowflake_internal.trigger_function(snowflake_internal.move, boolean);

DROP FUNCTION snowflake_internal.mirror_code(snowflake_internal.move, text, text);

DROP FUNCTION snowflake_internal.create_guard(snowflake_internal.move);

DROP FUNCTION snowflake_internal.create_log(snowflake_internal.move);

DROP FUNCTION snowflake_internal.prepare_target(snowflake_internal.move);

DROP FUNCTION snowflake_internal.copy_structures(snowflake_internal.move, regclass, regclass, boolean);

DROP FUNCTION snowflake_internal.copy_structure(snowflake_internal.move, regclass, boolean, oid[], text, name, text, oid);

DROP FUNCTION snowflake_internal.copy_index_settings(snowflake_internal.move, oid, oid);

DROP FUNCTION snowflake_internal.drop_structure(snowflake_internal.move, regclass, text, name, oid);

DROP FUNCTION snowflake_internal.counterpart(snowflake_internal.move, name);

DROP FUNCTION snowflake_internal.create_shards(snowflake_internal.move, integer);

DROP FUNCTION snowflake_internal.copy_partitions(snowflake_internal.move, regclass, text);

DROP FUNCTION snowflake_internal.create_target(snowflake_internal.move, name[], regclass);

DROP FUNCTION snowflake_internal.placement(regclass, boolean);

DROP FUNCTION snowflake_internal.check_movable(snowflake_internal.move);

DROP FUNCTION snowflake_internal.refuse_move(regclass, text[]);

DROP FUNCTION snowflake_internal.partition_obstacles(snowflake_internal.move);

DROP FUNCTION snowflake_internal.dependent_obstacles(snowflake_internal.move);

DROP FUNCTION snowflake_internal.stranded_objects(regclass, text, oid[]);

DROP FUNCTION snowflake_internal.column_obstacles(snowflake_internal.move);

DROP FUNCTION snowflake_internal.table_obstacles(regclass, regrole);

DROP FUNCTION snowflake_internal.view_statements(regclass, boolean, text);

DROP FUNCTION snowflake_internal.move_views(snowflake_internal.move);

DROP FUNCTION snowflake_internal.check_shape(snowflake_internal.move);

DROP FUNCTION snowflake_internal.move_shape(snowflake_internal.move);

DROP FUNCTION snowflake_internal.table_settings(regclass);

DROP FUNCTION snowflake_internal.structures(regclass, boolean, text);

DROP FUNCTION snowflake_internal.move_pairs(snowflake_internal.move);

DROP FUNCTION snowflake_internal.move_key(regclass);

DROP FUNCTION snowflake_internal.column_default(pg_catalog.pg_attribute, text);

DROP FUNCTION snowflake_internal.expression(pg_node_tree, oid, text);

DROP FUNCTION snowflake_internal.backlog(snowflake_internal.move);

DROP FUNCTION snowflake_internal.known_moves(text);

DROP FUNCTION snowflake_internal.load_move(regclass, text);

DROP FUNCTION snowflake_internal.save_move(snowflake_internal.move);

DROP FUNCTION snowflake_internal.new_move(text, regclass, uuid, text);

DROP FUNCTION snowflake_internal.reset_privileges(regclass, text);

DROP FUNCTION snowflake_internal.as_owner(snowflake_internal.move, text);

DROP FUNCTION snowflake_internal.move_object(snowflake_internal.move, text);

DROP TYPE snowflake_internal.move;

DROP FUNCTION snowflake_internal.listed(name[], text, text);

DROP FUNCTION snowflake_internal.by_owner(regclass, text);

DROP FUNCTION snowflake_internal.check_may_move();

DROP FUNCTION snowflake_internal.warn_of_adoption(regclass, name, bigint);

DROP FUNCTION snowflake_internal.highest_id(regclass, name, text);

DROP FUNCTION snowflake_internal.warn_of_references(regclass, name);

DROP FUNCTION snowflake_internal.reference_pattern(regclass, name);

DROP FUNCTION snowflake_internal.warn_of_triggers(regclass, name);

DROP FUNCTION snowflake_internal.copies_to_integer(text, oid, name, text[]);

DROP FUNCTION snowflake_internal.warn_of_checks(regclass, name, bigint);

DROP FUNCTION snowflake_internal.rejects(pg_catalog.pg_constraint, smallint, bigint);

DROP FUNCTION snowflake_internal.is_harmless(pg_catalog.pg_constraint);

DROP FUNCTION snowflake_internal.warn_of_sequence(regclass, name);

DROP FUNCTION snowflake_internal.is_narrow(oid);

DROP FUNCTION snowflake_internal.lock_for_adoption(regclass, name, text);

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

DROP FUNCTION snowflake_internal.warn_if_gene_id_key(regclass, name);

DROP FUNCTION snowflake_internal.check_gene_partitioned(regclass);

DO $$
DECLARE
    path CONSTANT pg_catalog.text := pg_catalog.current_setting('search_path');
    existing record;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    FOR existing IN
        SELECT nspname, rolsuper,
               nspname = 'snowflake_counter' AND (rolsuper OR rolname = 'pg_database_owner' OR owner.oid = datdba)
               AND (SELECT bool_and(relkind IS NOT DISTINCT FROM 'S')
                    FROM pg_depend LEFT JOIN pg_class ON (classid, objid) = (pg_class.tableoid, pg_class.oid)
                    WHERE (refclassid, refobjid, deptype) = (schema.tableoid, schema.oid, 'n')) IS NOT FALSE AS has_only_counters
        FROM pg_namespace AS schema JOIN pg_roles AS owner ON owner.oid = nspowner
        JOIN pg_database ON datname = current_database()
        WHERE nspname IN ('snowflake_internal', 'snowflake_counter')
          AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (schema.tableoid, schema.oid, 'e'))
    LOOP
        BEGIN
            IF existing.has_only_counters THEN
                ALTER EXTENSION snowflake_ext ADD SCHEMA snowflake_counter;
                CONTINUE;
            ELSIF existing.rolsuper THEN
                EXECUTE format('DROP SCHEMA %I', existing.nspname);
                CONTINUE;
            END IF;
        EXCEPTION WHEN dependent_objects_still_exist THEN
            NULL;
        END;
        RAISE duplicate_schema USING
            MESSAGE = format('schema "%s" already exists', existing.nspname),
            DETAIL = 'snowflake_ext takes it over only if it is empty and a superuser owns it, '
                     'or if it has only counters and the owner of the database owns it.',
            HINT = 'Drop or rename the schema, or change its owner.';
    END LOOP;
    PERFORM set_config('search_path', path, true);
END $$;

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
            HINT = coalesce(
                (SELECT format('Perhaps you meant %L.', min(attname::text)) FROM pg_attribute
                 WHERE attrelid = rel AND attnum > 0 AND lower(attname) = lower(btrim(col, '" ')) HAVING count(*) > 0),
                'Give the name as it is stored, without double quotes.');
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

CREATE OR REPLACE FUNCTION snowflake_internal.publications_of(rels oid[]) RETURNS SETOF pg_catalog.pg_publication
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_publication AS pub
    WHERE puballtables
       OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = ANY (rels))
       OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class ON relnamespace = pnnspid
                  WHERE pnpubid = pub.oid AND pg_class.oid = ANY (rels));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.may_act_for(role oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_has_role(role, 'USAGE') AND pg_has_role(role, CASE
        WHEN (snowflake_internal.abilities()).has_set_option THEN 'SET' ELSE 'MEMBER' END)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.owner_of(rel regclass) RETURNS oid
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN relowner FROM pg_class WHERE oid = rel;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_forced(rel regclass) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kin CONSTANT oid[] := ARRAY(SELECT snowflake_internal.table_tree(rel) UNION SELECT pg_partition_ancestors(rel));
BEGIN
    RETURN EXISTS (SELECT FROM pg_class WHERE oid = ANY (kin) AND relrowsecurity AND relforcerowsecurity);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.see_own_rows(own_table regclass) RETURNS void
AS 'MODULE_PATHNAME', 'see_own_rows_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.run_on_rows(tbl regclass, statement text, path text, other regclass DEFAULT NULL)
RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.run_as(snowflake_internal.owner_of(tbl), CASE WHEN snowflake_internal.is_forced(tbl)
                                        OR snowflake_internal.is_forced(other)
        THEN format('SELECT snowflake_internal.see_own_rows(%s); ', tbl::oid) ELSE '' END || statement, path);
END $$;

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
    ELSIF pg_has_role(class.relowner, 'USAGE') AND mode > 'SHARE UPDATE EXCLUSIVE' THEN
        lock.name := name;
        lock.statement := format(
            'ALTER %s %s OWNER TO %s', CASE class.relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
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
            IF clock_timestamp() >= expiry AND EXISTS (
                SELECT FROM snowflake_internal.others_locks(ARRAY[lock.rel])) THEN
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

CREATE OR REPLACE FUNCTION snowflake_internal.lock_patiently(task text, query text, first oid[], path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + nullif(current_setting('lock_timeout')::interval, '0');
    patience interval := '0';
    locks snowflake_internal.table_lock[];
    needed snowflake_internal.table_lock[];
    busy oid;
BEGIN
    LOOP
        EXECUTE query INTO locks;
        PERFORM snowflake_internal.require_no_deadlock(
            format('waiting to %s', task), ARRAY(SELECT rel FROM unnest(locks)));
        patience := patience + snowflake_internal.deadlock_timeout() / 10;
        BEGIN
            PERFORM snowflake_internal.take_locks(locks, first, patience, deadline, path);
            -- A foreign key or a partition may have been added while we waited.
            EXECUTE query INTO needed;
            SELECT rel INTO busy FROM (SELECT * FROM unnest(needed) EXCEPT SELECT * FROM unnest(locks)) AS missing;
            EXIT WHEN NOT FOUND;
            RAISE SQLSTATE 'SF002' USING DETAIL = busy;
        EXCEPTION WHEN SQLSTATE 'SF002' THEN
            GET STACKED DIAGNOSTICS busy = PG_EXCEPTION_DETAIL;
        END;
        first := busy || array_remove(first, busy);

        -- The sessions that we held up get as long to catch up.
        PERFORM pg_sleep_until(least(clock_timestamp() + patience, deadline));
        PERFORM snowflake_internal.require_time_left(task, busy, deadline);
    END LOOP;
END $$;

CREATE TYPE snowflake_internal.concern AS (code text, object text, message text, detail text, hint text);

CREATE OR REPLACE FUNCTION snowflake_internal.warning(object text, message text, detail text, hint text)
RETURNS snowflake_internal.concern
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT NULL, object, message, detail, hint
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.refusal_of(object text, statement text, path text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.concern;
BEGIN
    PERFORM snowflake_internal.execute_with_path(statement, path);
EXCEPTION WHEN object_not_in_prerequisite_state OR object_in_use OR dependent_objects_still_exist
    OR insufficient_privilege THEN
    GET STACKED DIAGNOSTICS c.detail = PG_EXCEPTION_DETAIL, c.hint = PG_EXCEPTION_HINT;
    IF SQLSTATE = '55P03' THEN
        RAISE;
    END IF;
    RETURN NEXT (SQLSTATE, object, SQLERRM, nullif(c.detail, ''),
                 coalesce(nullif(c.hint, ''), 'Call as the table''s owner.'));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.heed(concerns snowflake_internal.concern[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.concern;
    lines text[];
BEGIN
    SELECT * INTO c FROM unnest(concerns) WHERE code IS NOT NULL;
    IF FOUND THEN
        lines := ARRAY(
            SELECT line
            FROM unnest(concerns) WITH ORDINALITY, concat_ws(': ', nullif(message, c.message), detail) AS line
            WHERE code IS NOT NULL AND line <> '' GROUP BY line ORDER BY min(ordinality));
        c.detail := concat_ws(E'\n', VARIADIC lines[:20]
                              || ('There are ' || nullif(greatest(cardinality(lines) - 20, 0), 0) || ' more.'));
        c.hint := string_agg(hint, E'\n' ORDER BY place) FROM (
            SELECT hint, min(ordinality) FROM unnest(concerns) WITH ORDINALITY
            WHERE code IS NOT NULL GROUP BY hint) AS hints (hint, place);
        IF c.detail = '' THEN
            RAISE USING ERRCODE = c.code, MESSAGE = c.message, HINT = c.hint;
        END IF;
        RAISE USING ERRCODE = c.code, MESSAGE = c.message, DETAIL = c.detail, HINT = c.hint;
    END IF;
    FOREACH c IN ARRAY concerns LOOP
        RAISE WARNING USING MESSAGE = c.message, DETAIL = c.detail, HINT = c.hint;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.run_outside_script(statement text) RETURNS void
AS 'MODULE_PATHNAME', 'run_outside_script_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.attempt(result anyelement, VARIADIC call "any") RETURNS anyelement
AS 'MODULE_PATHNAME', 'attempt_wrapper' LANGUAGE c STABLE PARALLEL SAFE;

GRANT EXECUTE ON FUNCTION snowflake_internal.attempt TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.cursor_table(cursor text, target oid) RETURNS oid
AS 'MODULE_PATHNAME', 'cursor_table_wrapper' LANGUAGE c STABLE STRICT;

GRANT EXECUTE ON FUNCTION snowflake_internal.cursor_table TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.keep(slot integer, value anyelement) RETURNS anyelement
AS 'MODULE_PATHNAME', 'keep_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

CREATE OR REPLACE FUNCTION snowflake_internal.kept(slot integer, result anyelement) RETURNS anyelement
AS 'MODULE_PATHNAME', 'kept_wrapper' LANGUAGE c VOLATILE PARALLEL RESTRICTED;

GRANT EXECUTE ON FUNCTION snowflake_internal.keep, snowflake_internal.kept TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.note_row(plan bigint, is_first boolean, value bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'note_row_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;

CREATE OR REPLACE FUNCTION snowflake_internal.noted_position(plan bigint, value bigint) RETURNS bigint
AS 'MODULE_PATHNAME', 'noted_position_wrapper' LANGUAGE c VOLATILE STRICT PARALLEL RESTRICTED;

GRANT EXECUTE ON FUNCTION snowflake_internal.note_row, snowflake_internal.noted_position TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.has_citus() RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.citus_tables() RETURNS TABLE (rel regclass, kind text)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF snowflake_internal.has_citus() THEN
        RETURN QUERY
        SELECT logicalrelid, CASE WHEN repmodel = 't' THEN 'reference'
                                  WHEN autoconverted THEN 'linked'
                                  WHEN partmethod = 'n' AND colocationid = 0 THEN 'local'
                                  ELSE 'distributed' END
        FROM pg_dist_partition;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.distribution_column(rel regclass) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT snowflake_internal.has_citus() THEN
        RETURN NULL;
    END IF;
    RETURN column_to_column_name(rel, partkey) FROM pg_dist_partition WHERE logicalrelid = rel AND partkey IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_no_citus(rel regclass, action text, hint text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF rel IN (SELECT managed.rel FROM snowflake_internal.citus_tables() AS managed) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot %s %s, because Citus manages it', action, rel), HINT = hint;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_holders(rel oid,
    OUT gene smallint, OUT sure smallint[], OUT readers text[], OUT declared smallint[], OUT is_locked boolean)
AS 'MODULE_PATHNAME', 'gene_holders_wrapper' LANGUAGE c VOLATILE STRICT;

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

CREATE OR REPLACE FUNCTION snowflake_internal.shared_functions() RETURNS SETOF regprocedure
LANGUAGE sql STABLE ROWS 30 SET search_path = pg_catalog, pg_temp AS $$
    SELECT function
    FROM unnest(ARRAY[
        'snowflake_next()', 'snowflake_next_many(int4)', 'snowflake_parse(int8)', 'snowflake_parse(int8, text)',
        'snowflake_time(int8)', 'snowflake_time(int8, text)',
        'snowflake_floor(timestamptz)', 'snowflake_floor(timestamptz, text)',
        'snowflake_make(timestamptz, int8, int8)', 'snowflake_make(timestamptz, int8, int8, text)',
        'snowflake_encode(int8, text)', 'snowflake_decode(text, text)',
        'comb_uuid()', 'comb_uuid(timestamptz)', 'comb_time(uuid)', 'comb_floor(timestamptz)',
        'gene_next(int8)', 'gene_assign()', 'gene_matches(int8, int8)',
        'gene_shard(int8, int4)', 'gene_key_shard(int8, int4)',
        'gene_route(int8, int4, int4)', 'gene_key_route(int8, int4, int4)',
        'gene_hash(text)', 'gene_hash(uuid)', 'gene_hash(int8)']) AS signature,
        to_regprocedure(format('%s.%s', snowflake_internal.home(), signature)) AS function
    WHERE function IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.portable_script() RETURNS text
AS 'MODULE_PATHNAME', 'portable_script_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;

CREATE OR REPLACE FUNCTION snowflake_internal.portable_layout(layout text, OUT plainest text, OUT shift integer)
AS 'MODULE_PATHNAME', 'portable_layout_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE OR REPLACE FUNCTION snowflake_internal.handover_locks(exclusive regclass[]) RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH writers AS (
        SELECT DISTINCT coalesce(adrelid, tgrelid) AS rel
        FROM snowflake_internal.shared_functions() AS function
        JOIN pg_proc ON pg_proc.oid = function AND provolatile = 'v'
        JOIN pg_depend ON (refclassid, refobjid) = (pg_proc.tableoid, pg_proc.oid)
        LEFT JOIN pg_attrdef ON (classid, objid) = (pg_attrdef.tableoid, pg_attrdef.oid)
        LEFT JOIN pg_trigger ON (classid, objid) = (pg_trigger.tableoid, pg_trigger.oid))
    SELECT ARRAY(
        SELECT snowflake_internal.lock_on(oid, CASE WHEN oid = ANY (exclusive) THEN 'ACCESS EXCLUSIVE'
                                                    ELSE 'SHARE' END::snowflake_internal.lock_mode)
        FROM pg_class
        WHERE oid = ANY (exclusive)
           OR oid IN (TABLE writers) AND relkind IN ('r', 'p') AND relpersistence <> 't' AND NOT relispartition
        ORDER BY relkind = 'S', relispartition, oid)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.take_over_function(function regprocedure) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    acl CONSTANT aclitem[] := proacl FROM pg_proc WHERE oid = function;
    holders CONSTANT text := string_agg(snowflake_internal.role_name(grantee), ', ') FROM aclexplode(acl);
BEGIN
    EXECUTE format('ALTER FUNCTION %s OWNER TO CURRENT_USER', function);
    -- A dump leaves out the privileges that a function had when it joined an extension.
    IF acl IS NOT NULL THEN
        EXECUTE format('REVOKE ALL ON FUNCTION %1$s FROM %2$s CASCADE; GRANT ALL ON FUNCTION %1$s TO PUBLIC, CURRENT_USER',
                       function, coalesce(holders, 'PUBLIC'));
    END IF;
    EXECUTE format('ALTER EXTENSION snowflake_ext ADD FUNCTION %s', function);
    IF acl IS NOT NULL THEN
        PERFORM snowflake_internal.run_outside_script(format(
            'REVOKE ALL ON FUNCTION %1$s FROM PUBLIC; GRANT ALL ON FUNCTION %1$s TO %2$s',
            function, coalesce(holders, 'CURRENT_USER')));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.take_over_tickets(tickets regclass, mark name, shift integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tick CONSTANT bigint := coalesce(pg_sequence_last_value(tickets) >> 20, 0);
    copy regclass;
BEGIN
    FOREACH copy IN ARRAY ARRAY['snowflake_internal.' || mark, 'snowflake_internal.dumped_' || mark] LOOP
        PERFORM setval(copy, bound) FROM (SELECT least((tick + 1) * 2::numeric ^ shift - 1, 9223372036854775807)::bigint) AS it (bound)
        WHERE tick > 0 AND bound > coalesce(pg_sequence_last_value(copy), 0);
    END LOOP;
    RETURN tick > 0;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.take_over_ids(settings jsonb, plain regclass, gene regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    theirs CONSTANT record := snowflake_internal.portable_layout(settings ->> 'layout');
    has_plain CONSTANT boolean := snowflake_internal.take_over_tickets(plain, 'mark', theirs.shift);
    has_gene CONSTANT boolean := snowflake_internal.take_over_tickets(gene, 'gene_mark', 22);
    ours CONSTANT record := snowflake_internal.generator_status();
    differing CONSTANT text[] := array_remove(ARRAY[
        CASE WHEN has_plain AND theirs.plainest IS DISTINCT FROM (snowflake_internal.portable_layout(ours.layout)).plainest
             THEN 'layout' END,
        CASE WHEN has_gene AND settings ->> 'gene_worker_bits' IS DISTINCT FROM ours.gene_worker_bits::text
             THEN 'gene_worker_bits' END,
        CASE WHEN settings ->> 'worker_id' <> '-1' AND ours.worker_id IS NULL THEN 'worker_id' END], NULL);
    obstacle CONSTANT text := CASE WHEN has_plain THEN ours.obstacle END;
    gene_obstacle CONSTANT text := CASE WHEN has_gene THEN ours.gene_obstacle END;
BEGIN
    IF differing <> '{}' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the server does not match the portable edition in its %s', array_to_string(differing, ' and ')),
            DETAIL = 'The settings are for all databases of the server. If another has the extension, this one needs a server of its own.',
            HINT = format('If none has, run LOAD ''snowflake_ext''; %s SELECT pg_reload_conf();', (
                SELECT string_agg(format('ALTER SYSTEM SET snowflake_ext.%s = %L;', name, settings ->> name), ' ')
                FROM unnest(differing) AS name));
    ELSIF coalesce(obstacle, gene_obstacle) IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'snowflake_ext could not go on from the portable edition''s IDs: ' || coalesce(obstacle, gene_obstacle),
            HINT = CASE WHEN obstacle IS NULL THEN ours.gene_remedy ELSE ours.remedy END;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.take_over() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    home CONSTANT regnamespace := snowflake_internal.home();
    tickets CONSTANT regclass[] := ARRAY(
        SELECT oid FROM pg_class WHERE (relnamespace, relkind) = (home, 'S')
          AND relname ~ '^snowflake__(gene|plain|uuid)_tickets$' ORDER BY relname);
    settings CONSTANT regprocedure := to_regprocedure(format('%s.snowflake__settings()', home));
    other regnamespace;
BEGIN
    FOR other IN SELECT relnamespace FROM pg_class WHERE relname = 'snowflake__plain_tickets' AND relnamespace <> home LOOP
        RAISE WARNING USING MESSAGE = format('schema %s keeps its portable edition', other),
            HINT = format('To replace it, create the extension WITH SCHEMA %s. To use both, give each its own worker ID.', other);
    END LOOP;
    IF cardinality(tickets) < 3 OR settings IS NULL THEN
        RETURN;
    END IF;

    PERFORM snowflake_internal.lock_patiently('replace the portable edition',
        format('SELECT snowflake_internal.handover_locks(%L)', tickets::oid[]), '{}', 'pg_catalog, pg_temp');
    PERFORM snowflake_internal.take_over_ids(
        substring(pg_get_function_sqlbody(settings) FROM $re$'(.*)'$re$)::jsonb, tickets[2], tickets[1]);
    PERFORM snowflake_internal.take_over_function(function) FROM snowflake_internal.shared_functions() AS function;
    EXECUTE (SELECT format('DROP ROUTINE %s; DROP TYPE %s.snowflake__layout; DROP SEQUENCE %s',
                           string_agg(oid::regprocedure::text, ', '), home, array_to_string(tickets, ', '))
             FROM pg_proc WHERE pronamespace = home AND proname ~ '^snowflake_(_|configure$)'
                            AND strpos(snowflake_internal.portable_script(), 'FUNCTION HOME.' || proname || '(') > 0);
END $$;

SELECT snowflake_internal.take_over();

DROP FUNCTION snowflake_internal.take_over, snowflake_internal.take_over_ids,
              snowflake_internal.take_over_tickets, snowflake_internal.take_over_function;

CREATE OR REPLACE FUNCTION snowflake_internal.is_gene_column(rel oid, num smallint, readers oid[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = rel AND contype = 'c' AND num = ANY (conkey) AND (
            SELECT bool_or(function = ANY (readers)) AND bool_or(first_column = num) IS NOT TRUE
            FROM snowflake_internal.expression_parts(conbin)));
END $$;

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
        SELECT attrelid, attnum, attname, attlen, adbin AS expression, maker, kind
        FROM callers
        JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        UNION ALL
        SELECT attrelid, attnum, attname, attlen, typdefaultbin, maker, kind
        FROM callers
        JOIN pg_type ON (classid, objid) = ('pg_type'::regclass, oid)
        JOIN pg_attribute ON atttypid = oid AND NOT atthasdef
    )
    -- In gene_next(snowflake_next()), the plain ID is only the key.
    SELECT attrelid, attname, min(kind)
    FROM defaults
    WHERE (attlen NOT IN (2, 4) OR (
        SELECT bool_or(function IN ('int2(int8)'::regprocedure, 'int4(int8)'::regprocedure) AND first_call = maker)
        FROM snowflake_internal.expression_parts(expression)))
      AND NOT (kind = 'gene' AND snowflake_internal.is_gene_column(attrelid, attnum, ARRAY(
          SELECT oid FROM pg_proc
          WHERE proname IN ('gene_shard', 'gene_key_shard', 'gene_hash') AND pronamespace = snowflake_internal.home())))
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

CREATE OR REPLACE FUNCTION snowflake_duplicates(tables regclass[], col name)
RETURNS TABLE (id bigint, occurrences bigint, found_in regclass[])
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scans text;
    read_twice regclass;
BEGIN
    IF cardinality(tables) = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'tables must name at least one table';
    ELSIF EXISTS (SELECT FROM unnest(tables) AS rel WHERE rel IS NULL) THEN
        RAISE null_value_not_allowed USING MESSAGE = 'tables must not contain nulls';
    END IF;
    PERFORM snowflake_internal.integer_column(rel, col) FROM unnest(tables) AS rel;

    -- A table that is listed twice, or beside its parent, is read once.
    WITH RECURSIVE covered (root, rel) AS (
        SELECT inhparent, inhrelid FROM pg_inherits WHERE inhparent = ANY (tables)
        UNION
        SELECT root, inhrelid FROM pg_inherits JOIN covered ON inhparent = rel
    ), roots AS (
        SELECT oid, relkind FROM pg_class
        WHERE oid = ANY (tables) AND oid NOT IN (SELECT rel FROM covered)
    )
    SELECT string_agg(format('SELECT %I::bigint, %s FROM %s', col,
                             CASE WHEN relkind = 'v' OR oid IN (SELECT rel FROM snowflake_internal.citus_tables())
                                  THEN oid || '::oid' ELSE 'tableoid' END,
                             oid::regclass), ' UNION ALL '),
           (SELECT rel FROM covered JOIN roots ON root = oid GROUP BY rel HAVING count(*) > 1 LIMIT 1)
    INTO scans, read_twice FROM roots;
    IF read_twice IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s inherits from more than one of the tables', read_twice),
            HINT = 'Check its parents in separate calls.';
    END IF;

    -- DISTINCT rules out hashing the groups: one sort does it, within work_mem.
    RETURN QUERY EXECUTE format(
        'SELECT id, count(*), array_agg(DISTINCT rel)::regclass[] FROM (%s) AS ids (id, rel)
         WHERE id IS NOT NULL GROUP BY id HAVING count(*) > 1 ORDER BY id', scans);
END $$;

CREATE OR REPLACE FUNCTION snowflake_seal(id bigint, key bytea, prefix text DEFAULT '') RETURNS text
AS 'MODULE_PATHNAME', 'snowflake_seal_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

COMMENT ON FUNCTION snowflake_seal(bigint, bytea, text) IS 'an ID as text that reveals nothing of it';

CREATE OR REPLACE FUNCTION snowflake_unseal(sealed text, key bytea, prefix text DEFAULT '') RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_unseal_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

COMMENT ON FUNCTION snowflake_unseal(text, bytea, text)
IS 'the ID that was sealed with this key and prefix, or null';

CREATE SCHEMA IF NOT EXISTS snowflake_counter;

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

CREATE OR REPLACE FUNCTION snowflake_internal.gene_key_concerns(rel regclass, col name) RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT NULL, rel::text, format('snowflake_next() would fill the partitions of %s unevenly', rel),
           format('The gene in column "%s" picks the partition. These IDs carry no gene, and the bits in its '
                  'place seldom change.', col),
           'Make the IDs with gene_default() or gene_next(key), or partition by a plain hash of the column.'
    FROM pg_partitioned_table
    JOIN pg_opclass ON pg_opclass.oid = partclass[0]
    JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
    WHERE partrelid = rel AND attname = col AND opcname = 'gene_id_ops' AND opcnamespace = snowflake_internal.home()
$$;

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

    PERFORM snowflake_internal.heed(ARRAY(SELECT snowflake_internal.gene_key_concerns(parent, attname)))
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
    PERFORM snowflake_internal.require_no_citus(
        parent, 'count the partitions of', 'See citus_shards, or gene_hotspots().');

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

CREATE OR REPLACE FUNCTION snowflake_internal.replace_identity_sequence(old regclass, new regclass) RETURNS void
AS 'MODULE_PATHNAME', 'replace_identity_sequence_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.stand_in_for(sequence regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s.snowflake_sequence_%s', relnamespace::regnamespace, oid) FROM pg_class WHERE oid = sequence
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.free_identity_sequence(sequence regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stand_in CONSTANT text := snowflake_internal.stand_in_for(sequence);
BEGIN
    PERFORM snowflake_internal.execute_with_path(
        format('CREATE SEQUENCE %1$s; ALTER SEQUENCE %1$s OWNER TO %2$s', stand_in, relowner::regrole), path)
    FROM pg_class WHERE oid = sequence;
    PERFORM snowflake_internal.replace_identity_sequence(sequence, stand_in);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.rewrite_obstacles(narrow pg_catalog.pg_attribute[])
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT '0A000', attrelid::regclass::text, 'cannot widen every column to bigint',
           format('Column %I of %s %s.', attname, attrelid::regclass, why),
           'Change those columns to bigint yourself, then adopt the table.'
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

    -- It rebuilds indexes, constraints and statistics, but none of these.
    RETURN QUERY
    SELECT DISTINCT '2BP01', object, format('cannot widen a column used by %s', object), NULL,
           'In one transaction, drop them, adopt the table, and create them again. Or call '
           'snowflake_widen() first, which carries them along.'
    FROM unnest(narrow) AS col
    CROSS JOIN LATERAL (
        SELECT classid, objid FROM pg_depend
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
        OFFSET 0) AS dependent
    LEFT JOIN pg_rewrite ON (classid, objid, rulename) = ('pg_rewrite'::regclass, pg_rewrite.oid, '_RETURN'),
         coalesce(pg_describe_object('pg_class'::regclass, ev_class, 0),
                  pg_describe_object(classid, objid, 0)) AS object
    WHERE classid = ANY ('{pg_rewrite,pg_policy,pg_trigger,pg_proc,pg_publication_rel}'::regclass[])
       OR classid = 'pg_attrdef'::regclass
          AND attnum <> (SELECT adnum FROM pg_attrdef WHERE oid = objid);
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

CREATE OR REPLACE FUNCTION snowflake_internal.require_own_column(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT pg_attribute := snowflake_internal.integer_column(tbl, col);
BEGIN
    PERFORM snowflake_internal.require_no_citus(
        tbl, 'change the IDs of',
        'Use ALTER TABLE, which Citus passes on to each shard, or undistribute_table() first.');
    IF target.attinhcount > 0 THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is inherited', col, tbl),
            HINT = 'Adopt the parent table.';
    ELSIF target.attgenerated <> '' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is a generated column', col, tbl);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.adoption_plan(tbl regclass, col name) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    family CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.family_columns(tbl, col));
BEGIN
    -- The old sequence is kept: other tables or the application may draw on it. An identity's has
    -- the type of its column.
    RETURN QUERY
    SELECT statement
    FROM unnest(family), snowflake_internal.column_sequences(attrelid, attnum) JOIN pg_sequence ON seqrelid = sequence,
         snowflake_internal.qualified_name(sequence) AS name, LATERAL (
            SELECT format('ALTER SEQUENCE %s AS bigint;', name) WHERE seqtypid <> 'int8'::regtype
            UNION ALL
            SELECT format('SELECT snowflake_internal.free_identity_sequence(%L, pg_catalog.current_setting(%L));',
                          name, 'search_path')
         ) AS steps (statement)
    WHERE is_identity;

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

    -- Left tied to the column, a serial's would be dropped with the table, and tools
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

CREATE OR REPLACE FUNCTION snowflake_internal.integer_pattern() RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT E'(?:smallint|integer|int[24]?)\\M'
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

CREATE OR REPLACE FUNCTION snowflake_internal.reference_concerns(tbl regclass, col name) RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT text[] := snowflake_internal.reference_names(relname, col) FROM pg_class WHERE oid = tbl;
    own CONSTANT name := relname FROM pg_class WHERE oid = tbl;
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (rel, name) NULL, format('%s.%I', rel, name), format('column "%s" of %s %s', name, rel, CASE
               WHEN is_named THEN format('is named like a reference to %s', tbl)
               ELSE 'may refer to the rows of any table' END),
           'It has no foreign key, so it keeps a type that is too small for large IDs.',
           'If it holds these IDs, change its type to bigint.'
    FROM (SELECT rel, name, ending = ANY (names) OR name = own FROM snowflake_internal.unlinked_narrow_columns()
          WHERE ending = ANY (names) OR name = own AND rel <> tbl OR ending = 'id' AND name <> 'id' AND (
              name ~* '^(aggregate|entity|object|record|resource|row)_id$' OR EXISTS (
                  SELECT FROM pg_attribute WHERE attrelid = rel AND lower(attname) = lower(left(name, -2)) || 'type'))
          UNION ALL
          SELECT attrelid, attname, true FROM pg_attribute JOIN pg_class ON oid = attrelid, unnest(names) AS one
          WHERE atttypid IN ('int2[]'::regtype, 'int4[]'::regtype) AND attinhcount = 0 AND relkind IN ('r', 'p', 'f')
            AND oid >= 16384 AND attname ~* format('(^|_)%ss$', snowflake_internal.regexp_quote(one))
         ) AS suspects (rel, name, is_named)
    WHERE (rel, name) NOT IN (SELECT attrelid, attname FROM snowflake_internal.linked_columns(tbl, col))
    ORDER BY rel, name, is_named DESC;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.list_items(list text) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    flat text := regexp_replace(list, $re$'[^']*'$re$, '?', 'g');
BEGIN
    FOR level IN 1 .. 8 LOOP
        flat := regexp_replace(flat, '\([^()]*\)', '?', 'g');
        flat := regexp_replace(
            regexp_replace(flat, 'array\s*\[([^][]*,)?\s*<id>\s*(,[^][]*)?\]', '<ids>', 'g'), '\[[^][]*\]', '?', 'g');
    END LOOP;
    RETURN regexp_split_to_array(btrim(regexp_replace(flat, '(\)|\mfrom\M).*', ''), E' \t\r\n'), '\s*,\s*');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.columns_meeting_id(body text)
RETURNS TABLE (col pg_catalog.pg_attribute, is_written boolean)
LANGUAGE sql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT col, is_written
    FROM string_to_table(body, ';') AS statement,
         regexp_matches(
             statement, '\m(into|update|from|join)\s+(?:\w+\.)?(\w+)\s*(?:\(([^)]*)\)|(?:as\s+)?(?!join\M)(\w+))?',
             'g') AS named,
         pg_attribute AS col, snowflake_internal.regexp_quote(lower(attname)) AS name, LATERAL (SELECT CASE named[1]
             WHEN 'into' THEN (snowflake_internal.list_items(substring(statement, '\m(?:values\s*\(|select\M)(.*)')))[
                 CASE WHEN named[3] IS NULL THEN attnum
                      ELSE array_position(snowflake_internal.list_items(named[3]), lower(attname)) END] = '<id>'
             WHEN 'update' THEN statement ~ format('(\mset|,)\s*%s\s*=\s*<id>', name) END IS TRUE) AS use (is_written)
    WHERE strpos(statement, '<id>') > 0 AND attnum > 0
      AND attrelid = ANY (ARRAY(SELECT oid FROM pg_class WHERE lower(relname) = named[2] COLLATE "C"))
      AND (is_written OR statement ~ format('%1$s\s*=\s*<id>|<id>\s*=\s*%1$s', format(
               '(?<![\w.])((%s|%s)\.)?%s\M', named[2], coalesce(named[4], named[2]), name)))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.integer_copies(body text, rel oid, widened text[]) RETURNS SETOF text
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT NULL FROM snowflake_internal.integer_pattern() AS int
    WHERE body ~ format('<id>\s*(::|as\s)\s*%1$s|\m%1$s\s*(:?=|default)\s*<id>', int)
       OR EXISTS (SELECT FROM regexp_matches(body, '(\w+)\s+' || int, 'g') AS variable
                  WHERE body ~ format('\m%1$s\s*:=\s*<id>|<id>\s+into\s+%1$s\M', variable[1]))
    UNION
    SELECT format('%s.%I', attrelid::regclass, attname)
    FROM (SELECT (col).* FROM snowflake_internal.columns_meeting_id(body) WHERE is_written
          UNION ALL
          SELECT * FROM pg_attribute WHERE attrelid = rel AND body ~ format(
              '(;|\m(begin|then|else|loop))\s*new\.%s\s*:?=\s*<id>',
              snowflake_internal.regexp_quote(lower(attname)))) AS written
    WHERE atttypid = ANY (snowflake_internal.with_domains('{int2,int4}')) AND attrelid || '.' || attnum <> ALL (widened)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.integer_callees(body text) RETURNS SETOF text
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT DISTINCT callee
    FROM generate_series(1, regexp_count(body, '\w+\s*\(')) AS n,
         substring(regexp_substr(body, '\w+\s*\(', 1, n), '\w+') AS name,
         snowflake_internal.list_items(substr(body, regexp_instr(body, '\w+\s*\(', 1, n, 1))) AS arguments,
         unnest(arguments) WITH ORDINALITY AS passed (argument, place), LATERAL (
            SELECT min(oid::regprocedure::text) FROM pg_proc
            WHERE proname = name::name
              AND (provariadic <> 0 OR cardinality(arguments) BETWEEN pronargs - pronargdefaults AND pronargs)
            HAVING every((proargtypes[place - 1] = ANY (
                CASE argument WHEN '<id>' THEN '{int2,int4}'
                              ELSE '{int2[],int4[]}' END::regtype[])) IS TRUE)) AS found (callee)
    WHERE strpos(body, '<id>') > 0 AND argument IN ('<id>', '<ids>')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.trigger_concerns(tbl regclass, col name, adopts boolean)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET jit = off SET standard_conforming_strings = on AS $$
DECLARE
    widened CONSTANT text[] := ARRAY(SELECT attrelid || '.' || attnum FROM snowflake_internal.narrow_columns(tbl, col));
    family CONSTANT oid[] := ARRAY(SELECT attrelid FROM snowflake_internal.family_columns(tbl, col));
    -- The bits of tgtype that mean BEFORE INSERT FOR EACH ROW.
    before_insert CONSTANT integer := 7;
    -- A function for many tables may have calls that this table never comes to.
    branches_by_table CONSTANT text := '\m(if|elsif|case|when)\M((?!\mthen\M)[^;])*\mtg_(table_|rel|argv)';
BEGIN
    RETURN QUERY
    -- Many triggers may have one cause.
    SELECT DISTINCT ON (coalesce(cause, message)) code, description, message, detail, hint
    FROM snowflake_internal.linked_columns(tbl, col), LATERAL (
            SELECT oid, tgtype, tgfoid::regprocedure AS function, encode(tgargs, 'escape') AS arguments FROM pg_trigger
            WHERE tgrelid = attrelid AND NOT tgisinternal AND tgparentid = 0 AND tgenabled <> 'D' OFFSET 0) AS own,
         pg_describe_object('pg_trigger'::regclass, oid, 0) AS description,
         LATERAL (SELECT snowflake_internal.bare_code(prosrc) FROM pg_proc
                  WHERE pg_proc.oid = function) AS text (source),
         regexp_replace(source, format('\m(new|old)\.%s(?!\w)', snowflake_internal.regexp_quote(lower(attname))),
                        '<id>', 'g') AS body, LATERAL (
            SELECT CASE WHEN is_sure THEN '42883' END, callee,
                   format('%s %s fail once column "%s" is bigint', description,
                          CASE WHEN is_sure THEN 'would' ELSE 'may' END, attname),
                   format('%s passes it to %s, which takes an integer.', function, callee),
                   'Give that function a bigint argument.'
            FROM snowflake_internal.integer_callees(body) AS callee,
                 LATERAL (SELECT source !~ branches_by_table) AS call (is_sure)
            WHERE attlen < 8
            UNION ALL
            SELECT NULL, NULL, format('%s calls nextval()', description),
                   format('If %s sets column "%s", new rows will keep getting the old kind of ID.', function, col),
                   'Drop the trigger, or make it leave the column alone.'
            WHERE adopts AND tgtype & before_insert = before_insert AND source ~ 'nextval' AND attname = col
              AND attrelid = ANY (family) AND source || ' ' || replace(arguments, '\000', ' ')
                  ~* format('(?<![[:alnum:]_])%s(?![[:alnum:]_])', snowflake_internal.regexp_quote(col))
            UNION ALL
            SELECT NULL, copy, format('%s may copy the ID to an integer', description),
                   format('%s passes column "%s" to %s, which a large ID would overflow.',
                          function, attname, coalesce(copy, 'a smallint or integer')),
                   'Change each variable, cast and column that receives the ID to bigint.'
            FROM (SELECT snowflake_internal.integer_copies(body, attrelid, widened)
                  UNION
                  -- A trigger for many tables is told the column's name.
                  SELECT NULL WHERE attname = ANY (string_to_array(arguments, '\000'))
                                AND source ~ ('\w*id\s+' || snowflake_internal.integer_pattern())) AS copies (copy)
         ) AS found (code, cause, message, detail, hint)
    ORDER BY coalesce(cause, message), code, description;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.integer_argument(function pg_catalog.pg_proc, source text, names text, linked text[])
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT coalesce(name, '$' || place)
    FROM unnest(function.proargtypes::oid[], ARRAY(
             SELECT nullif(lower(name), '')
             FROM unnest(function.proargnames, function.proargmodes) AS parameter (name, mode)
             WHERE coalesce(mode, 'i') IN ('i', 'b', 'v'))) WITH ORDINALITY AS argument (type, name, place)
    WHERE CASE
        WHEN type IN ('int2[]'::regtype, 'int4[]'::regtype) THEN name ~ format('(^|_)(%s)s$', names)
        WHEN type IN ('int2'::regtype, 'int4'::regtype) THEN name ~ format('(^|_)(%s)$', names) OR EXISTS (
            SELECT FROM snowflake_internal.columns_meeting_id(regexp_replace(
                source,
                concat('\$', place, '\M', '|(?<![\w.])(\w+\.)?' || snowflake_internal.regexp_quote(name) || '\M'),
                '<id>', 'g')) AS met
            WHERE (met.col).attrelid || '.' || (met.col).attnum = ANY (linked)) END
    ORDER BY place LIMIT 1
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.function_concerns(tbl regclass, col name) RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off SET standard_conforming_strings = on AS $$
DECLARE
    linked CONSTANT text[] := ARRAY(SELECT attrelid || '.' || attnum FROM snowflake_internal.linked_columns(tbl, col));
    narrow CONSTANT oid[] := ARRAY(SELECT attrelid FROM snowflake_internal.narrow_columns(tbl, col));
    names CONSTANT text := string_agg(DISTINCT snowflake_internal.regexp_quote(name), '|')
        FROM pg_class, unnest(snowflake_internal.reference_names(relname, col)) AS name WHERE oid = tbl;
    -- It captures the variable that takes the new row's ID, if there is one.
    insertion CONSTANT text := format(
        '\minsert\s+into\s+%s[^;]*\mreturning\s+(?:\w+\.)?%s\s*(?:into\s+(?:strict\s+)?(\w+)|;|$)',
        snowflake_internal.name_pattern(tbl), snowflake_internal.regexp_quote(lower(col)));
    tables text;
    columns text;
BEGIN
    SELECT format('\m(%s)\M', string_agg(DISTINCT snowflake_internal.regexp_quote(lower(relname)), '|')),
           string_agg(DISTINCT snowflake_internal.regexp_quote(lower(attname)), '|')
    INTO tables, columns FROM snowflake_internal.linked_columns(tbl, col) JOIN pg_class ON oid = attrelid
    WHERE NOT relispartition;

    RETURN QUERY
    WITH functions AS MATERIALIZED (
        SELECT pg_proc AS function, oid::regprocedure::text AS name, source, source ~ tables AS has_tables
        FROM pg_proc, snowflake_internal.bare_code(coalesce(pg_get_function_sqlbody(oid), prosrc)) AS source
        WHERE oid >= 16384 AND NOT EXISTS (
            SELECT FROM pg_depend WHERE (classid, objid, deptype) = (pg_proc.tableoid, oid, 'e'))
    )
    SELECT NULL, name, format('function %s %s', name, message), detail, hint FROM functions, LATERAL (
        SELECT 'seems to take the ID as an integer',
               format('Its argument %s is too small for a large ID. A call that passes the column fails as soon as '
                      'that is bigint, whatever the value.', argument),
               'Define the function again with bigint. %TYPE in an argument does not follow the column.'
        FROM snowflake_internal.integer_argument(
            function, CASE WHEN has_tables THEN source END, names, linked) AS argument
        WHERE argument IS NOT NULL
        UNION ALL
        SELECT 'seems to keep the ID in an integer', format('It has "%s", which a large ID would overflow.', piece),
               'Change that to bigint.'
        FROM substring(
            source, format('\m(?:\w*_)?(?:%s)(?:\s*::\s*|\s+)%s', names, snowflake_internal.integer_pattern())) AS piece
        WHERE piece IS NOT NULL
        UNION ALL
        SELECT 'seems to read a new row''s ID as an integer', 'A large ID would overflow the result of RETURNING.',
               'Make the variable and the result of the function bigint.'
        WHERE has_tables AND EXISTS (
            SELECT FROM regexp_matches(source, insertion, 'g') AS match, LATERAL (SELECT match[2]) AS taken (variable)
            WHERE source ~ ('\m' || variable || '\s+' || snowflake_internal.integer_pattern())
               OR (function).prorettype IN ('int2'::regtype, 'int4'::regtype) AND (
                   variable IS NULL OR variable = ANY ((function).proargnames)
                   OR source ~ ('\mreturn\s+' || variable || '\s*;')))
        UNION ALL
        SELECT 'returns a query whose types may no longer match',
               'RETURN QUERY fails unless each column has just the type of the result, and '
               'the tables are widened one after the other.',
               'Declare the result with bigint, or cast the column to the type that the result has at the time.'
        WHERE cardinality(narrow) > 0 AND has_tables
          AND source ~ format('\mreturn\s+query\s[^;]*\m(%s)\M', columns) AND (
            (function).prorettype IN (SELECT reltype FROM pg_class WHERE oid = ANY (narrow))
            OR ((function).prorettype || ARRAY(
                    SELECT type FROM unnest((function).proallargtypes, (function).proargmodes) AS result (type, mode)
                    WHERE mode IN ('o', 'b', 't'))) && '{int2,int4}'::regtype[]::oid[])
    ) AS found (message, detail, hint);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_harmless(catalog regclass, id oid, tree pg_node_tree) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    SELECT NOT EXISTS (
        SELECT FROM snowflake_internal.expression_parts(tree) LEFT JOIN pg_proc ON oid = function
        WHERE NOT is_known OR provolatile = 'v' OR proparallel <> 's'
           OR pronamespace <> 'pg_catalog'::regnamespace
              AND probin IS DISTINCT FROM 'MODULE_PATHNAME'
    ) AND NOT EXISTS (
        SELECT FROM pg_depend
        WHERE (classid, objid, deptype) = (catalog, id, 'n')
          AND (refclassid = 'pg_operator'::regclass
               OR refclassid = 'pg_type'::regclass
                  AND (SELECT typtype FROM pg_type WHERE oid = refobjid) <> 'e')
    )
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.holds_for(test text, owner oid, rel oid, num smallint, id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A field of a null row has the column's type, but runs no domain's constraints.
    fields CONSTANT text := string_agg(
        CASE attnum WHEN num THEN format('%s::bigint AS %I', id, attname)
                    ELSE format('(NULL::%s).%I', snowflake_internal.qualified_name(attrelid), attname) END, ', ')
        FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped;
BEGIN
    RETURN snowflake_internal.run_as(
        owner, 'SELECT ' || test || format(' FROM (SELECT %s) AS trial', coalesce(fields, id || '::bigint AS value'))
    )::boolean;
EXCEPTION
    WHEN data_exception THEN RETURN true;
    WHEN syntax_error_or_access_rule_violation THEN RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.column_pattern(col name) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    SELECT format('(?<![\w"])(?:(?:\w+|"[^"]+")\.)?%s(?![\w"])', snowflake_internal.regexp_quote(quote_ident(col)))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.check_concerns(tbl regclass, col name, upcoming bigint)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET jit = off SET standard_conforming_strings = on AS $$
BEGIN
    RETURN QUERY
    WITH checks AS MATERIALIZED (
        SELECT DISTINCT ON ((con).oid, attname) con, attnum, pg_get_constraintdef((con).oid) AS definition,
               coalesce(snowflake_internal.owner_of((con).conrelid), (SELECT typowner FROM pg_type
                                                                      WHERE oid = (con).contypid)) AS owner,
               CASE (con).conrelid WHEN 0 THEN 'VALUE' ELSE snowflake_internal.column_pattern(attname) END AS own,
               CASE WHEN snowflake_internal.is_harmless('pg_constraint', (con).oid, (con).conbin)
                    THEN format('(%s) IS FALSE', pg_get_expr((con).conbin, (con).conrelid)) END AS test
        FROM snowflake_internal.linked_columns(tbl, col), LATERAL (
            SELECT snowflake_internal.column_constraints(attrelid, attnum)
            UNION ALL
            SELECT pg_constraint FROM pg_constraint WHERE contypid = atttypid
        ) AS candidates (con)
        WHERE (con).contype = 'c' AND (con).coninhcount = 0
    )
    SELECT NULL, object, format('%s %s reject the new IDs', object, verdict),
           format('It is %s, and the next ID is about %s.', definition, upcoming),
           'Change or drop the constraint, unless it allows IDs of that size.'
    FROM checks, pg_describe_object('pg_constraint'::regclass, (con).oid, 0) AS object,
         snowflake_internal.holds_for(test, owner, (con).conrelid, attnum, upcoming) AS rejects, LATERAL (SELECT CASE
            WHEN rejects IS NULL THEN 'may'
            WHEN NOT rejects THEN NULL
            WHEN cardinality((con).conkey) <= 1 OR (con).conrelid = 0
                OR NOT snowflake_internal.holds_for(test, owner, (con).conrelid, attnum, 1) THEN 'will'
            WHEN definition ~ format($re$%1$s <=? [('-]*\d|\d['):a-z]* >=? %1$s$re$, own)
                THEN 'may' END) AS found (verdict)
    -- Asking whether it is null is no use of its value.
    WHERE verdict IS NOT NULL
      AND regexp_replace(definition, format('%s IS (NOT )?NULL|num_(non)?nulls\([^()]*\)', own), '', 'g') ~ own;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.generated_concerns(tbl regclass, col name, upcoming bigint, code text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT CASE WHEN overflows THEN code END, format('%s.%I', adrelid::regclass, made.attname),
           format('generated column "%s" of %s %s overflow with the new IDs', made.attname, adrelid::regclass,
                  CASE WHEN overflows THEN 'would' ELSE 'may' END),
           format('It has the type %s, and is %s.', made.atttypid::regtype, expression), 'Change its type to bigint.'
    FROM snowflake_internal.linked_columns(tbl, col) AS linked
    JOIN pg_depend ON (refclassid, refobjid, refobjsubid, classid)
                    = ('pg_class'::regclass, attrelid, attnum, 'pg_attrdef'::regclass)
    JOIN pg_attrdef ON oid = objid JOIN pg_attribute AS made ON (made.attrelid, made.attnum) = (adrelid, adnum),
         pg_get_expr(adbin, adrelid) AS expression,
         snowflake_internal.holds_for(CASE WHEN snowflake_internal.is_harmless('pg_attrdef', oid, adbin)
                                           THEN format('(%s)::%s IS NULL', expression, made.atttypid::regtype) END,
             snowflake_internal.owner_of(adrelid), adrelid, linked.attnum, upcoming) AS fails,
         LATERAL (SELECT fails AND NOT snowflake_internal.holds_for(
             format('(%s) IS NULL', CASE WHEN fails THEN expression END),
             snowflake_internal.owner_of(adrelid), adrelid, linked.attnum, 1)) AS found (overflows)
    WHERE adnum <> linked.attnum AND made.attinhcount = 0 AND made.atttypid IN ('int2'::regtype, 'int4'::regtype)
      AND fails IS NOT FALSE;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.cast_concerns(tbl regclass, col name, code text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET jit = off SET standard_conforming_strings = on AS $$
DECLARE
    narrowed CONSTANT text := '\)::(?:integer|smallint)';
BEGIN
    RETURN QUERY
    SELECT DISTINCT CASE WHEN classid <> 'pg_rewrite'::regclass THEN code END, object,
           format('%s would overflow with the new IDs', object),
           format('It makes an integer of the value for column "%s" of %s.', attname, attrelid::regclass),
           'Have it cast to bigint, or call a function that returns one. That works with the old IDs too.'
    FROM snowflake_internal.linked_columns(tbl, col), snowflake_internal.column_pattern(attname) AS own, LATERAL (
            SELECT classid, objid FROM pg_depend
            WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum) OFFSET 0) AS dependent,
            LATERAL (
            SELECT concat(pg_get_expr(polqual, polrelid), ' AND ', pg_get_expr(polwithcheck, polrelid)), NULL::oid
            FROM pg_policy WHERE (tableoid, oid) = (classid, objid)
            UNION ALL
            SELECT pg_get_viewdef(ev_class), ev_class FROM pg_rewrite
            WHERE (tableoid, oid, rulename) = (classid, objid, '_RETURN')
            UNION ALL
            SELECT format('%I = %s', attname, pg_get_expr(adbin, adrelid)), NULL FROM pg_attrdef
            WHERE (tableoid, oid, adnum) = (classid, objid, attnum) AND attinhcount = 0
              AND (attrelid, attname) <> (tbl::oid, col)
         ) AS found (text, view), LATERAL (
            SELECT coalesce(string_agg(snowflake_internal.regexp_quote(refobjid::regproc::text), '|'), '(?!.)')
            FROM pg_depend AS call
            WHERE (call.classid, call.objid, refclassid) = (dependent.classid, dependent.objid, 'pg_proc'::regclass)
              AND (SELECT prorettype IN ('int2'::regtype, 'int4'::regtype) FROM pg_proc WHERE oid = refobjid)
         ) AS integers (functions),
         coalesce(pg_describe_object('pg_class'::regclass, view, 0), pg_describe_object(classid, objid, 0)) AS object
    WHERE text ~ format(
        '%1$s = (ANY \()?(\( SELECT )?(\(((?! AND | OR | = ).)*%2$s(\[\])?(\)| AS |$)|(%3$s)\()'
        '|(%2$s|(%3$s)\(\))( AS \w+\))? = %1$s'
        '|\(%1$s%2$s',
        own, narrowed, functions);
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
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    highest CONSTANT bigint := id FROM snowflake_internal.query_with_path(
        format('SELECT pg_catalog.max(%I)::bigint FROM %s', col, snowflake_internal.qualified_name(tbl)),
        path) AS (id bigint);
BEGIN
    PERFORM snowflake_internal.require_right_times(tbl, col, highest, path);
    RETURN highest;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.next_id(dry_run boolean) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming bigint;
BEGIN
    EXECUTE format(
        CASE WHEN dry_run
            THEN 'SELECT greatest(last_id + 1, %1$s.snowflake_floor(clock_timestamp() + clock_lead))
                  FROM %1$s.snowflake_status'
            ELSE 'SELECT %s.snowflake_next()'
        END, snowflake_internal.home()) INTO upcoming;
    RETURN upcoming;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.first_new_id(tbl regclass, col name, dry_run boolean, path text)
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- This comes first: once an ID has been made, the layout can't change to one with lower IDs.
    highest CONSTANT bigint := CASE
        WHEN snowflake_internal.may_act_for(snowflake_internal.owner_of(tbl))
        THEN snowflake_internal.run_on_rows(
            tbl, format('SELECT snowflake_internal.max_stored_id(%s, %L, %L)', tbl::oid, col, path), path)::bigint
        ELSE snowflake_internal.max_stored_id(tbl, col, path) END;
    upcoming CONSTANT bigint := snowflake_internal.next_id(dry_run);
BEGIN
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

CREATE OR REPLACE FUNCTION snowflake_internal.wrong_column_concerns(tbl regclass, col name)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT pg_attribute := snowflake_internal.integer_column(tbl, col);
    object CONSTANT text := format('%s.%I', tbl, col);
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.drawn_sequences(tbl, col))
       OR snowflake_internal.defaults_to_next(tbl, col) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT '55000', object,
           format('column "%s" of %s refers to column "%s" of %s', col, tbl, attname, confrelid::regclass),
           'A new ID of its own would match no row there.',
           format('Adopt column "%s" of %s, which widens this one too.', attname, confrelid::regclass)
    FROM snowflake_internal.column_constraints(tbl, own.attnum), unnest(conkey, confkey) AS pair (source, target)
    JOIN pg_attribute ON attnum = target
    WHERE contype = 'f' AND (conrelid, source) = (tbl, own.attnum) AND attrelid = confrelid
      AND conparentid = 0 AND NOT condeferrable;

    RETURN QUERY
    SELECT NULL, object, format('column "%s" of %s is no key, and its default is not an ID', col, tbl),
           format('New rows will get an ID instead of %s.', pg_get_expr(adbin, adrelid)),
           'See that you have named the right column.'
    FROM pg_attrdef
    WHERE (adrelid, adnum) = (tbl, own.attnum)
      AND NOT EXISTS (SELECT FROM snowflake_internal.expression_parts(adbin)
                      WHERE function >= 16384 OR function = 'nextval'::regproc)
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = tbl AND indisunique AND adnum = ANY (indkey));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.new_id_concerns(tbl regclass, col name, path text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT '55000', 'server', 'the server cannot make IDs', obstacle, remedy
    FROM snowflake_internal.generator_status() WHERE obstacle IS NOT NULL AND NOT in_recovery;
    RETURN QUERY SELECT * FROM snowflake_internal.wrong_column_concerns(tbl, col);
    RETURN QUERY SELECT * FROM snowflake_internal.refusal_of(
        tbl::text, format('SELECT snowflake_internal.require_not_gene_id(%s, %L)', tbl::oid, col), path);
    IF row_security_active(tbl) THEN
        RETURN NEXT ('42501'::text, tbl::text,
                     format('row-level security may hide the highest ID of %s from %I', tbl, current_user),
                     NULL::text, 'Call as a superuser, or as a role with BYPASSRLS that has '
                                 'the owner''s rights.'::text);
    ELSE
        RETURN QUERY SELECT * FROM snowflake_internal.refusal_of(
            tbl::text, format('SELECT snowflake_internal.first_new_id(%s, %L, true, %L)', tbl::oid, col, path), path);
    END IF;
    RETURN QUERY SELECT * FROM snowflake_internal.refusal_of(
        tbl::text, format('SELECT snowflake_internal.require_no_sequence_code(%s, %L)', tbl::oid, col), path);

    RETURN QUERY
    SELECT NULL, tbl::text, format('lastval() and currval() will not give the new IDs of %s', tbl),
           'They may give the ID of another row instead, without an error.',
           format('Read the ID with INSERT ... RETURNING %I.', col)
    FROM snowflake_internal.family_columns(tbl, col)
    WHERE attidentity <> '' OR EXISTS (
        SELECT FROM pg_attrdef, snowflake_internal.expression_parts(adbin)
        WHERE (adrelid, adnum) = (attrelid, attnum) AND function = 'nextval'::regproc)
    LIMIT 1;
    RETURN QUERY SELECT * FROM snowflake_internal.gene_key_concerns(tbl, col);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.adoption_concerns(tbl regclass, col name, adopts boolean, path text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming CONSTANT bigint := CASE WHEN adopts THEN snowflake_internal.next_id(true) ELSE 2147483648 END;
    overflow CONSTANT text := CASE WHEN adopts THEN '22003' END;
BEGIN
    IF adopts THEN
        RETURN QUERY SELECT * FROM snowflake_internal.new_id_concerns(tbl, col, path);
    END IF;
    RETURN QUERY
    SELECT * FROM snowflake_internal.check_concerns(tbl, col, upcoming)
    UNION ALL SELECT * FROM snowflake_internal.generated_concerns(tbl, col, upcoming, overflow)
    UNION ALL SELECT * FROM snowflake_internal.cast_concerns(tbl, col, overflow)
    UNION ALL SELECT * FROM snowflake_internal.trigger_concerns(tbl, col, adopts)
    UNION ALL SELECT * FROM snowflake_internal.function_concerns(tbl, col)
    UNION ALL SELECT * FROM snowflake_internal.reference_concerns(tbl, col);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.outside_concerns(tbl regclass, col name, adopts boolean, refuses_published boolean)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    narrow CONSTANT oid[] := ARRAY(SELECT attrelid FROM snowflake_internal.narrow_columns(tbl, col));
    steps CONSTANT text := format(
        'Take three steps: CALL snowflake_widen(%1$L, %2$L), on the subscribers first; renew the connections; '
        'and SELECT snowflake_adopt(%1$L, %2$L, dry_run => false).', tbl, col);
BEGIN
    IF cardinality(narrow) = 0 THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT CASE WHEN refuses_published THEN '55000' END, format('publication %I', pubname),
           format('publication %I sends columns that its subscribers may keep as integers', pubname),
           'A subscriber stops at the first ID that it can''t hold, and one with binary = true '
           'as soon as the types differ.', steps
    FROM snowflake_internal.publications_of(narrow);

    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY
    SELECT NULL, format('database %I', current_database()),
           format('%s other %s open, and may have prepared statements for the old type', count(*),
                  CASE count(*) WHEN 1 THEN 'session is' ELSE 'sessions are' END),
           'A parameter whose type was inferred stays an integer, and fails for each large ID.',
           CASE WHEN adopts THEN steps ELSE 'Renew the connections afterwards.' END
    FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
      AND coalesce(backend_type = 'client backend', true)
    HAVING count(*) > 0;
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
    is_locked boolean := false;
BEGIN
    IF num_nulls(tbl, col, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'arguments of snowflake_adopt() must not be null';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', tbl);
    ELSIF NOT dry_run THEN
        PERFORM snowflake_internal.require_fresh_snapshots('snowflake_adopt');
    END IF;
    PERFORM snowflake_internal.require_own_column(tbl, col);

    -- A refusal should hold nobody up, but only what we see under the locks is final.
    IF NOT dry_run AND NOT EXISTS (SELECT FROM snowflake_internal.rewrite_obstacles(
        ARRAY(SELECT snowflake_internal.narrow_columns(tbl, col)))) THEN
        PERFORM snowflake_internal.require_not_gene_id(tbl, col);
        PERFORM snowflake_internal.lock_patiently(
            format('adopt %s', tbl), format('SELECT snowflake_internal.adoption_locks(%s, %L)', tbl::oid, col),
            ARRAY[tbl], path);
        PERFORM snowflake_internal.require_own_column(tbl, col);
        is_locked := true;
    END IF;
    PERFORM snowflake_internal.heed(ARRAY(
        SELECT snowflake_internal.rewrite_obstacles(ARRAY(SELECT snowflake_internal.narrow_columns(tbl, col)))
        UNION ALL SELECT snowflake_internal.adoption_concerns(tbl, col, true, path)
        UNION ALL SELECT snowflake_internal.outside_concerns(tbl, col, true, false)));
    IF NOT dry_run AND NOT is_locked THEN
        -- The obstacle has gone meanwhile.
        RETURN QUERY SELECT snowflake_internal.snowflake_adopt(tbl, col, dry_run, path);
        RETURN;
    END IF;

    plan := ARRAY(SELECT snowflake_internal.adoption_plan(tbl, col));
    IF NOT dry_run THEN
        PERFORM snowflake_internal.carry_out_adoption(
            tbl, col, plan, snowflake_internal.first_new_id(tbl, col, false, path), path);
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

CREATE OR REPLACE FUNCTION snowflake_internal.column_default(col pg_catalog.pg_attribute, pretty boolean DEFAULT false)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN pg_get_expr(adbin, adrelid, pretty) FROM pg_attrdef WHERE (adrelid, adnum) = (col.attrelid, col.attnum);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_small(rel regclass) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT sum(pg_table_size(part)) <= pg_size_bytes('2 MB') FROM snowflake_internal.table_tree(rel) AS part
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.unique_keys(rel regclass)
RETURNS TABLE (index regclass, key name[], operators name[], flaw text)
LANGUAGE sql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    SELECT indexrelid, array_agg(attname ORDER BY place), array_agg(nspname ORDER BY place), min(CASE
        WHEN NOT indisvalid OR indpred IS NOT NULL THEN 'does not cover every row'
        WHEN NOT indimmediate THEN 'is not checked at once'
        WHEN opcmethod <> (SELECT oid FROM pg_am WHERE amname = 'btree') THEN 'is not a B-tree, and so has no order'
        WHEN num = 0 OR attgenerated <> '' THEN 'has an expression or a generated column'
        WHEN NOT attnotnull THEN 'has a column that may be null'
        WHEN NOT opcdefault OR options <> 0 OR collation_id <> attcollation
            THEN 'is not in its columns'' usual order' END)
    FROM pg_index
    CROSS JOIN unnest(indkey::int2[], indclass::oid[], indcollation::oid[], indoption::int2[])
        WITH ORDINALITY AS part (num, class, collation_id, options, place)
    JOIN pg_opclass ON pg_opclass.oid = class
    JOIN pg_namespace ON pg_namespace.oid = opcnamespace
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (rel, num)
    WHERE indrelid = rel AND indisunique
    GROUP BY indexrelid, indisprimary
    ORDER BY NOT indisprimary, count(*), indexrelid
$$;

CREATE TYPE snowflake_internal.structure AS (kind text, name name, body text,
                                             catalog regclass, id oid, is_inherited boolean);

CREATE OR REPLACE FUNCTION snowflake_internal.structures(rel regclass, pretty boolean DEFAULT false)
RETURNS SETOF snowflake_internal.structure
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- These constraints have names from 18 on.
    RETURN QUERY
    SELECT 'NOT NULL', conname, quote_ident(attname), 'pg_constraint'::regclass, con.oid, EXISTS (
        SELECT FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
        WHERE inhrelid = rel AND attname = own.attname AND attnotnull)
    FROM pg_attribute AS own
    LEFT JOIN pg_constraint AS con ON (conrelid, contype, conkey) = (rel, 'n', ARRAY[attnum])
    WHERE attrelid = rel AND attnum > 0 AND attnotnull
    ORDER BY attnum;

    RETURN QUERY
    SELECT CASE WHEN contype = 'f' THEN 'FOREIGN KEY' WHEN contype <> 'c' THEN 'CONSTRAINT'
                WHEN convalidated THEN 'CHECK' ELSE 'UNCHECKED' END,
           conname, pg_get_constraintdef(oid, pretty),
           CASE WHEN contype IN ('c', 'f') THEN tableoid::regclass ELSE 'pg_class' END,
           CASE WHEN contype IN ('c', 'f') THEN oid ELSE conindid END, coninhcount > 0 OR conparentid <> 0
    FROM pg_constraint
    WHERE conrelid = rel AND contype IN ('c', 'f', 'p', 'u', 'x')
    ORDER BY oid;

    RETURN QUERY
    SELECT CASE WHEN indisunique THEN 'UNIQUE INDEX' ELSE 'INDEX' END, relname,
           substr(text, strpos(text, marker) + length(marker)), 'pg_class'::regclass, indexrelid, relispartition
    FROM pg_index JOIN pg_class ON oid = indexrelid,
         pg_get_indexdef(indexrelid, 0, pretty) AS text,
         format('INDEX %I ON %s%s USING ', relname, CASE relkind WHEN 'I' THEN 'ONLY ' END,
                snowflake_internal.qualified_name(rel)) AS marker
    WHERE indrelid = rel AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = rel AND conindid = indexrelid AND contype <> 'f')
    ORDER BY indexrelid;

    -- A single expression takes no list of kinds, and has only the kind "e".
    RETURN QUERY
    SELECT 'STATISTICS', stxname,
           concat((SELECT '(' || string_agg(word, ', ') || ') '
                   FROM (VALUES ('d', 'ndistinct'), ('f', 'dependencies'), ('m', 'mcv')) AS kinds (code, word)
                   WHERE code::"char" = ANY (stxkind)),
                  'ON ', pg_get_statisticsobjdef_columns(oid)),
           tableoid::regclass, oid, false
    FROM pg_statistic_ext WHERE stxrelid = rel ORDER BY oid;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.table_settings(rel regclass)
RETURNS TABLE (action text, reset text, needs_storage boolean)
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    storages CONSTANT jsonb := '{"p": "PLAIN", "m": "MAIN", "e": "EXTERNAL", "x": "EXTENDED"}';
BEGIN
    RETURN QUERY
    SELECT format('ALTER %I SET %s', attname, setting), format('ALTER %I %s', attname, usual), false
    FROM pg_attribute, LATERAL (SELECT typstorage FROM pg_type WHERE oid = atttypid OFFSET 0) AS type, LATERAL (VALUES
        ('STATISTICS ' || nullif(attstattarget, -1), 'SET STATISTICS -1'),
        ('STORAGE ' || (storages ->> nullif(attstorage, typstorage)::text),
         'SET STORAGE ' || (storages ->> typstorage::text)),
        ('COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END, 'SET COMPRESSION DEFAULT'),
        (snowflake_internal.option_list(
            ARRAY(SELECT option FROM unnest(attoptions) AS option WHERE starts_with(option, 'n_distinct'))),
         'RESET (n_distinct, n_distinct_inherited)')
    ) AS settings (setting, usual)
    WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND setting IS NOT NULL
    UNION ALL
    SELECT 'SET ' || snowflake_internal.option_list(reloptions, prefix),
           format('RESET (%s)', (SELECT string_agg(prefix || quote_ident(option_name), ', ')
                                 FROM pg_options_to_table(reloptions))), true
    FROM (VALUES (rel::oid, ''), ((SELECT reltoastrelid FROM pg_class WHERE oid = rel), 'toast.')) AS parts (id, prefix)
    JOIN pg_class ON oid = id WHERE reloptions IS NOT NULL
    UNION ALL
    SELECT 'REPLICA IDENTITY ' || CASE relreplident WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END,
           'REPLICA IDENTITY DEFAULT', false
    FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p') AND relreplident IN ('f', 'n');
END $$;

CREATE TYPE snowflake_internal.obstacle AS (object text, problem text, hint text);

CREATE TYPE snowflake_internal.command AS (
    statement text,
    role oid,          -- to run as, since even parsing can run a user's code; null for the caller
    type text,         -- these three tell what it makes, as pg_get_object_address() wants them
    names text[],
    args text[],
    calls name[],      -- what calls_of() must then give; null if the statement has no expression
    subject text
);

CREATE OR REPLACE FUNCTION snowflake_internal.command(statement text, role oid DEFAULT NULL) RETURNS snowflake_internal.command
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ROW(statement, role, NULL, NULL, NULL, NULL, NULL)::snowflake_internal.command;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.functions_called(tree pg_node_tree) RETURNS oid[]
AS 'MODULE_PATHNAME', 'functions_called_wrapper' LANGUAGE c STABLE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.schemas_called(tree pg_node_tree) RETURNS SETOF name
LANGUAGE plpgsql STABLE STRICT ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT (SELECT nspname FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
            WHERE pg_proc.oid = function)
    FROM unnest(snowflake_internal.functions_called(tree)) AS function WHERE function >= 16384;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.calls_of(catalog regclass, id oid) RETURNS name[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT snowflake_internal.schemas_called(tree) FROM (
            SELECT ev_action FROM pg_rewrite
            WHERE (catalog, id) = (tableoid, oid)
               OR catalog = 'pg_class'::regclass AND (ev_class, rulename) = (id, '_RETURN')
            UNION ALL SELECT ev_qual FROM pg_rewrite WHERE (catalog, id) = (tableoid, oid)
            UNION ALL SELECT tree FROM pg_policy, LATERAL (VALUES (polqual), (polwithcheck)) AS two (tree)
                      WHERE (catalog, id) = (tableoid, oid)
            UNION ALL SELECT tree FROM pg_proc, LATERAL (VALUES (prosqlbody), (proargdefaults)) AS two (tree)
                      WHERE (catalog, id) = (tableoid, oid)
            UNION ALL SELECT tree FROM pg_index, LATERAL (VALUES (indexprs), (indpred)) AS two (tree)
                      WHERE catalog = 'pg_class'::regclass AND id IN (indexrelid, indrelid)
            UNION ALL SELECT tgqual FROM pg_trigger WHERE (catalog, id) = (tableoid, oid)
            UNION ALL SELECT partexprs FROM pg_partitioned_table WHERE (catalog, id) = ('pg_class'::regclass, partrelid)
            UNION ALL SELECT conbin FROM pg_constraint
                      WHERE (catalog, id) IN ((tableoid, oid), ('pg_class'::regclass, conrelid))
            UNION ALL SELECT stxexprs FROM pg_statistic_ext
                      WHERE (catalog, id) IN ((tableoid, oid), ('pg_class'::regclass, stxrelid))
            UNION ALL SELECT adbin FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
                      WHERE (catalog, id) = (pg_attrdef.tableoid, oid)
                         OR (catalog, id) = ('pg_class'::regclass, adrelid) AND attgenerated <> ''
        ) AS trees (tree) ORDER BY 1);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.as_written(definition text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
BEGIN
    RETURN string_agg(CASE WHEN left(piece[1], 1) IN ('''', '"') THEN piece[1] ELSE replace(
               regexp_replace(piece[1], '\) (AND|OR) ', ')::boolean \1 ', 'g'),
               '::character varying])::text[]', '::character varying]::character varying[])::text[]') END,
               '' ORDER BY place)
           FROM regexp_matches(definition, $re$'[^']*'|"[^"]*"|[^'"]+$re$, 'g')
                WITH ORDINALITY AS pieces (piece, place);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.remaking(catalog regclass, id oid, statement text, role oid)
RETURNS snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ROW(statement, role, type, object_names, object_args, snowflake_internal.calls_of(catalog, id),
               pg_describe_object(catalog, id, 0))::snowflake_internal.command
           FROM pg_identify_object_as_address(catalog, id, 0);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.renamed(c snowflake_internal.command, tbl text) RETURNS snowflake_internal.command
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    c.names := parse_ident(tbl) || c.names[3:];
    RETURN c;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.run_under(c snowflake_internal.command, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF c.role IS NULL THEN
        PERFORM snowflake_internal.execute_with_path(c.statement, path);
    ELSE
        PERFORM snowflake_internal.run_as(c.role, c.statement, path);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.run_command(c snowflake_internal.command, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own text;
    candidate text;
    is_readable boolean := false;
BEGIN
    IF c.calls IS NOT NULL THEN
        own := concat_ws(', ', 'pg_catalog', (SELECT string_agg(DISTINCT quote_ident(schema), ', ')
                                              FROM unnest(c.calls) AS schema));
        FOREACH candidate IN ARRAY ARRAY[path, own || ', ' || path, own || ', pg_temp', 'pg_catalog, pg_temp'] LOOP
            BEGIN
                PERFORM snowflake_internal.run_under(c, candidate);
                is_readable := true;
                IF c.type IS NULL THEN
                    RETURN;
                ELSIF (SELECT snowflake_internal.calls_of(classid, objid) = c.calls
                       FROM pg_get_object_address(c.type, c.names, c.args)) THEN
                    RETURN;
                END IF;
                RAISE SQLSTATE 'SF001';
            EXCEPTION WHEN SQLSTATE 'SF001' OR syntax_error_or_access_rule_violation THEN
                NULL;
            END;
        END LOOP;
    END IF;
    IF is_readable THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s would call other operators or functions if it were made again', c.subject),
            HINT = 'Define it anew, under the search_path that it is meant for.';
    END IF;
    -- If no path would do, this gives the error.
    PERFORM snowflake_internal.run_under(c, coalesce(own || ', ', '') || path);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.run_commands(commands snowflake_internal.command[], path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.command;
BEGIN
    FOREACH c IN ARRAY coalesce(commands, '{}') LOOP
        PERFORM snowflake_internal.run_command(c, path) WHERE c.statement IS NOT NULL;
    END LOOP;
END $$;

CREATE TYPE snowflake_internal.move AS (
    state regclass,
    schema regnamespace,
    name name,             -- of the state table, and the start of its companions' names
    owner regrole,
    path text,             -- of the current call
    key_operators name[],  -- the schema of the operators of each column of the key

    -- The rest is stored.
    version integer,
    kind text,             -- move, adopt (which widens), split or exchange; in version 1 also reshard
    source regclass,
    target regclass,       -- null once only foreign keys are left to validate
    key name[],            -- empty for a small table that has none
    shape text[],          -- see move_shape()
    phase text,
    is_switched boolean,
    copied_to text[],      -- a key, as the text of each of its columns
    last_key text[],       -- the highest when the copy or the comparison began
    rows_copied bigint,
    rows_total bigint,
    started_at timestamptz,
    eta timestamptz,
    unvalidated text[],    -- foreign keys, each as schema.table.constraint
    runner uuid,           -- the call that has taken the move over last
    given jsonb            -- the commands that end an undo; see target/given.sql
);

CREATE OR REPLACE FUNCTION snowflake_internal.move_object(m snowflake_internal.move, suffix text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('%s.%I', m.schema, m.name || suffix);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.as_owner(m snowflake_internal.move, statement text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.run_as(m.owner, statement, m.path);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.on_rows(m snowflake_internal.move, statement text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.run_on_rows(m.source, statement, m.path, m.target);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.replaces_shards(kind text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN kind IN ('split', 'exchange');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.reset_privileges(catalog regclass, id oid, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.run_as(owner, format(
        'REVOKE ALL ON %1$s %2$s FROM %3$s CASCADE; GRANT ALL ON %1$s %2$s TO %4$s', kind,
        (pg_identify_object(catalog, id, 0)).identity,
        string_agg(DISTINCT snowflake_internal.role_name(grantee), ', '), owner::regrole), path)
    FROM (SELECT '', relowner, acl
          FROM pg_class, LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute
                                  WHERE attrelid = id) AS lists (acl)
          WHERE (catalog, id) = (tableoid, oid)
          UNION ALL
          SELECT 'ROUTINE', proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
          WHERE (catalog, id) = (tableoid, oid)
          UNION ALL
          SELECT 'SCHEMA', nspowner, nspacl FROM pg_namespace WHERE (catalog, id) = (tableoid, oid)
         ) AS found (kind, owner, acl), aclexplode(acl)
    GROUP BY kind, owner;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.create_move_schema(tbl regclass, number bigint) RETURNS regnamespace
AS 'MODULE_PATHNAME', 'create_move_schema_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.with_key_operators(m snowflake_internal.move) RETURNS snowflake_internal.move
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    m.key_operators := operators
        FROM snowflake_internal.unique_keys(CASE WHEN m.is_switched THEN m.target ELSE m.source END)
        WHERE key = m.key ORDER BY flaw IS NOT NULL LIMIT 1;
    m.key_operators := coalesce(
        m.key_operators, array_fill('pg_catalog'::name, ARRAY[coalesce(cardinality(m.key), 0)]));
    IF m.key_operators[1] <> ANY (m.key_operators) THEN
        m.path := replace(
            m.path, ', pg_temp', format(', %s, pg_temp', snowflake_internal.listed(m.key_operators, '%1$I')));
    END IF;
    RETURN m;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.new_move(kind text, source regclass, runner uuid, path text)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m snowflake_internal.move;
    number bigint := source::oid;
BEGIN
    SELECT relowner, path, 2, kind, source, false, 0, now(), '{}', runner
    INTO m.owner, m.path, m.version, m.kind, m.source, m.is_switched, m.rows_copied,
         m.started_at, m.unvalidated, m.runner
    FROM pg_class WHERE oid = source;
    LOOP
        m.name := 'snowflake_move_' || number;
        EXIT WHEN NOT EXISTS (
            SELECT FROM pg_class WHERE relname >= m.name AND relname < (m.name || '~')::name
            UNION ALL
            SELECT FROM pg_namespace WHERE nspname = m.name);
        number := number + 1;
    END LOOP;

    m.schema := snowflake_internal.create_move_schema(source, number);
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TABLE %s (
             version integer, kind text, source regclass, target regclass, key name[],
             shape text[], phase text, is_switched boolean, copied_to text[], last_key text[],
             rows_copied bigint, rows_total bigint, started_at timestamptz, eta timestamptz,
             unvalidated text[], runner uuid, given jsonb);
         ALTER TABLE %1$s REPLICA IDENTITY FULL', snowflake_internal.move_object(m, '')));
    m.state := snowflake_internal.move_object(m, '');
    m.key := coalesce((SELECT key FROM snowflake_internal.unique_keys(source) WHERE flaw IS NULL LIMIT 1), '{}');
    RETURN snowflake_internal.with_key_operators(m);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.save_move(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.run_as(m.owner, format(
        'DELETE FROM %1$s; INSERT INTO %1$s SELECT * FROM jsonb_populate_record(NULL::%1$s, %2$L)',
        m.state, to_jsonb(m)));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.load_move(state regclass, path text)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home CONSTANT pg_class := (SELECT pg_class FROM pg_class WHERE oid = state);
    m snowflake_internal.move;
BEGIN
    m := jsonb_populate_record(m, snowflake_internal.run_as(home.relowner, format(
        $query$SELECT to_jsonb(stored) || jsonb_build_object('source', source::oid, 'target', target::oid)
               FROM %s AS stored$query$, state))::jsonb);
    SELECT home.oid, home.relnamespace, home.relname, home.relowner, path
    INTO m.state, m.schema, m.name, m.owner, m.path;

    -- A dump of the schema alone restores the triggers, and the table without its row.
    IF m.version IS NULL THEN
        m.phase := 'lost';
        m.unvalidated := '{}';
        m.source := (SELECT tgrelid FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
                     WHERE (tgname, tgparentid, pronamespace, proname)
                         = ('snowflake_move', 0, m.schema, m.name));
    END IF;
    RETURN snowflake_internal.with_key_operators(m);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.known_moves(path text, owners oid[] DEFAULT NULL)
RETURNS SETOF snowflake_internal.move
LANGUAGE sql ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    SELECT m.*
    FROM (SELECT oid FROM pg_class
          WHERE relname ~ '^snowflake_move_[0-9]+$' AND relkind = 'r' AND relpersistence = 'p'
            AND snowflake_internal.may_act_for(relowner) AND (relowner = ANY (owners) OR owners IS NULL)
            AND EXISTS (SELECT FROM pg_attribute WHERE (attrelid, attname) = (oid, 'copied_to'))
          ORDER BY relname) AS states,
         snowflake_internal.load_move(oid, path) AS m
    WHERE m.source IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.backlog(m snowflake_internal.move) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.as_owner(
        m, format('SELECT pg_catalog.count(*) FROM %s', snowflake_internal.move_object(m, '_log')));
EXCEPTION WHEN undefined_table THEN
    RETURN 0;
END $$;

CREATE OR REPLACE VIEW snowflake_moves AS
SELECT source AS tbl, target, phase, rows_copied, rows_total,
       snowflake_internal.backlog(m) AS backlog, started_at, eta
FROM snowflake_internal.known_moves('pg_catalog, pg_temp') AS m;

CREATE OR REPLACE FUNCTION snowflake_internal.division_of(rel oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN regexp_replace(pg_get_partkeydef(rel), '::(bigint|integer)|_int4|[()]', '', 'g');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.place_of(rel oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN concat(snowflake_internal.division_of(inhparent), ' ', replace(pg_get_expr(relpartbound, 0), '''', ''))
           FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhrelid = rel;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.branch_of(rel oid, divided oid[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF divided = '{}' THEN
        RETURN '';
    END IF;
    RETURN concat(snowflake_internal.division_of(rel), (
        SELECT format(' at %s in %s', snowflake_internal.place_of(rel), snowflake_internal.branch_of(inhparent, divided))
        FROM pg_inherits WHERE inhrelid = rel AND inhparent = ANY (divided)));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.divided_shards(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT oid FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root)
                 WHERE relkind = 'p' AND (oid <> root OR m.kind = 'split' AND root = m.source))
           WHERE snowflake_internal.replaces_shards(m.kind);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.kin_of(rel oid, relkind "char", divided oid[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN divided IS NOT NULL THEN snowflake_internal.branch_of(rel, divided)
                WHEN relkind = 'r' THEN '' END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.move_pairs(m snowflake_internal.move)
RETURNS TABLE (model regclass, rel regclass, kinship text)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    divided CONSTANT oid[] := snowflake_internal.divided_shards(m);
BEGIN
    RETURN QUERY
    WITH RECURSIVE placed AS MATERIALIZED (
        SELECT oid, root, inhparent AS parent, row_number() OVER () AS turn,
               CASE WHEN divided IS NULL THEN snowflake_internal.place_of(oid) END AS place,
               CASE WHEN oid <> root OR m.kind = 'split' AND root = m.source
                    THEN snowflake_internal.kin_of(oid, relkind, divided) END AS kin
        FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root),
             LATERAL (SELECT min(inhparent) FROM pg_inherits WHERE inhrelid = oid) AS up (inhparent)
    ), twins (theirs, ours) AS (
        SELECT m.source::oid, m.target::oid WHERE NOT snowflake_internal.replaces_shards(m.kind)
        UNION ALL
        SELECT a.oid, b.oid
        FROM twins JOIN placed AS a ON a.parent = theirs
                   JOIN placed AS b ON (b.parent, b.place) = (ours, a.place)
    ), orphan (kin, id) AS (
        SELECT kin, min(oid) FROM placed
        WHERE root = m.source AND oid NOT IN (SELECT theirs FROM twins) GROUP BY kin
    )
    SELECT theirs::regclass, ours::regclass, 'twin' FROM twins
    UNION ALL
    (SELECT coalesce(id, m.source)::regclass, oid::regclass, CASE WHEN id IS NULL THEN 'part' ELSE 'heir' END
     FROM placed LEFT JOIN orphan USING (kin)
     WHERE root = m.target AND kin IS NOT NULL AND oid NOT IN (SELECT ours FROM twins) ORDER BY turn);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.twinned_tables(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT model::oid FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.orphans(source regclass, kind text, twinned oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT rel::oid FROM snowflake_internal.table_tree(source) AS rel
                 WHERE rel <> ALL (twinned) AND NOT (kind = 'exchange' AND rel = source));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.retyped_columns(m snowflake_internal.move) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT attrelid || '.' || attnum
        FROM snowflake_internal.table_tree(m.source) AS rel, snowflake_internal.columns_of(rel)
        WHERE attname IN (SELECT attname FROM snowflake_internal.columns_of(m.source) AS a
                          JOIN snowflake_internal.columns_of(m.target) AS b USING (attname)
                          WHERE (a.atttypid, a.atttypmod) <> (b.atttypid, b.atttypmod)));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.move_shape(m snowflake_internal.move) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('%s: %s', oid::regclass, fact)
        FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root), LATERAL (
            SELECT concat_ws(', ', 'owner ' || relowner::regrole, pg_get_expr(relpartbound, 0))
            UNION ALL
            SELECT concat_ws(' ', 'column', quote_ident(attname), format_type(atttypid, atttypmod),
                             'AS ' || CASE WHEN attgenerated <> ''
                                      THEN snowflake_internal.column_default(col, true) END)
            FROM snowflake_internal.columns_of(oid) AS col WHERE oid = root
            UNION ALL
            SELECT concat_ws(' ', CASE WHEN kind ~ 'INDEX|NULL|STAT' THEN kind END,
                             CASE WHEN kind <> 'NOT NULL' THEN quote_ident(name) END, body)
            FROM snowflake_internal.structures(oid, true)
            WHERE kind NOT IN ('FOREIGN KEY', 'UNCHECKED') AND (NOT is_inherited OR oid = m.source)
            UNION ALL
            SELECT action FROM snowflake_internal.table_settings(oid)
            UNION ALL
            SELECT format('ENABLE ALWAYS TRIGGER %I', tgname) FROM pg_trigger
            WHERE tgrelid = members.oid AND tgenabled = 'A' AND tgname IN ('snowflake_move', 'snowflake_move_truncate')
        ) AS facts (fact));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.table_in(fact text) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN substring(fact, '^((?:"[^"]*"|[^":])+): ');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.essence(fact text, version integer) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
BEGIN
    IF version = 1 THEN
        fact := regexp_replace(fact, format('^(%1$s: NOT NULL )%1$s (%1$s)$', '(?:"[^"]*"|[^" ])+'), '\1\2');
        fact := regexp_replace(fact, '[()\s]', '', 'g');
    END IF;
    RETURN regexp_replace(fact, '::text(\[\])?', '', 'g');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.changed_partitions(m snowflake_internal.move)
RETURNS TABLE (name text, is_new boolean)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT coalesce(present, known), known IS NULL
    FROM (SELECT rel::text FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.table_tree(root) AS rel
          WHERE rel <> root) AS now (present)
    FULL JOIN (SELECT DISTINCT snowflake_internal.table_in(fact) FROM unnest(m.shape) AS fact
               WHERE fact ~ ': owner .*, (FOR VALUES .*|DEFAULT)$') AS before (known) ON present = known
    WHERE m.kind IN ('move', 'adopt') AND m.shape IS NOT NULL AND (present IS NULL OR known IS NULL);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.refuse_changes(m snowflake_internal.move, changes text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(changes) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the tables have been altered since the move of %s %s', m.source,
                             CASE WHEN m.is_switched THEN 'switched' ELSE 'began' END),
            DETAIL = array_to_string(changes, E'\n'),
            HINT = format('Take the changes back and call again, or end the move with %s().',
                          CASE WHEN m.is_switched THEN 'snowflake_move_finish' ELSE 'snowflake_move_undo' END);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_same_shape(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shape CONSTANT text[] := snowflake_internal.move_shape(m);
    changes text[];
BEGIN
    IF shape = m.shape THEN
        RETURN;
    END IF;
    changes := ARRAY(
        SELECT CASE WHEN min(place) = 1 THEN 'Gone from ' ELSE 'New in ' END || min(fact)
        FROM (SELECT 1, unnest(m.shape) UNION ALL SELECT 2, unnest(shape)) AS facts (place, fact)
        WHERE snowflake_internal.table_in(fact) NOT IN (SELECT name FROM snowflake_internal.changed_partitions(m))
        GROUP BY snowflake_internal.essence(fact, m.version) HAVING min(place) = max(place) ORDER BY 1 LIMIT 20);
    PERFORM snowflake_internal.refuse_changes(m, changes);
END $$;

CREATE TYPE snowflake_internal.move_goal AS ENUM (
    'move', 'widen', 'adopt', 'reshard', 'split', 'undo', 'finish');

CREATE TYPE snowflake_internal.move_step AS ENUM (
    'check', 'choose', 'start', 'renew', 'follow', 'copy', 'replay', 'settle', 'wait', 'verify', 'fence', 'switch',
    'build', 'validate', 'end', 'conclude');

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

CREATE OR REPLACE FUNCTION snowflake_internal.snapshot_holders() RETURNS TABLE (transaction text, age integer)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT virtualxid, age(backend_xmin) FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_xmin IS NOT NULL
      AND virtualxid = virtualtransaction
      AND usesysid IS NOT NULL AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.end_standby_snapshots(tbl regclass, horizon bigint) RETURNS boolean
AS 'MODULE_PATHNAME', 'end_standby_snapshots_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.stand_in_for_readers(tbl regclass) RETURNS void
AS 'MODULE_PATHNAME', 'stand_in_for_readers_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE SEQUENCE snowflake_internal.coordinated;

SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.coordinated');

GRANT SELECT ON snowflake_internal.coordinated TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.trace_of_coordinator(
    parent regclass, shards regclass[], is_first boolean, path text)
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
    genes := snowflake_internal.run_on_rows(largest, format(
        'SELECT pg_catalog.count(DISTINCT gene) FROM (SELECT %s FROM %s LIMIT 10000) AS sample (gene)',
        (snowflake_internal.gene_expressions(parent)).gene, largest), path);
    RETURN format('%s is in use while other shards have never had a row, as on a shard server.', largest)
           WHERE genes >= 10;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_no_coordinator(source regclass, orphans oid[], is_first boolean, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trace text;
    example regclass;
BEGIN
    SELECT snowflake_internal.trace_of_coordinator(inhparent, shards, is_first, path) AS found, shards[1]
    INTO trace, example FROM (
        SELECT inhparent, array_agg(shard.oid::regclass) AS shards
        FROM pg_class AS shard JOIN pg_inherits ON inhrelid = shard.oid
        JOIN pg_class AS parent ON parent.oid = inhparent
        WHERE shard.oid = ANY (orphans) AND shard.relkind = 'r'
          AND starts_with(parent.relname, substring(shard.relname, '^(.+)_[0-9]+$'))
          AND inhparent IN (SELECT rel FROM snowflake_internal.gene_partition_keys())
        GROUP BY inhparent
    ) AS replaced
    ORDER BY found LIMIT 1;
    IF trace IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot move %s, because a coordinator could miss rows afterwards', source),
            DETAIL = trace || ' Its name would go to a shard with other genes.',
            HINT = format('Undo the move if it has begun, and rename each shard that it replaces, as in ALTER '
                          'TABLE %s RENAME TO %I. If there is a coordinator, set table_name on its foreign '
                          'tables to match, and replace them after the move.',
                          example, (SELECT relname || '_old' FROM pg_class WHERE oid = example));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.private_relations(m snowflake_internal.move) RETURNS SETOF pg_catalog.pg_class
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT member.* FROM (
        VALUES (m.target), (m.state), (to_regclass(snowflake_internal.move_object(m, '_log')))
    ) AS roots (root), snowflake_internal.members(root) AS member
    WHERE relowner = m.owner;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.seal(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_forced CONSTANT boolean := snowflake_internal.is_forced(m.source);
    copies CONSTANT oid[] := ARRAY(SELECT snowflake_internal.table_tree(m.target));
    rel pg_class;
BEGIN
    PERFORM snowflake_internal.reset_privileges('pg_namespace', m.schema, m.path);
    FOR rel IN SELECT * FROM snowflake_internal.private_relations(m) LOOP
        PERFORM snowflake_internal.reset_privileges('pg_class', rel.oid, m.path);
        PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY%s', rel.oid::regclass,
                                    CASE WHEN forces THEN ', FORCE ROW LEVEL SECURITY' END))
        FROM (SELECT is_forced AND rel.oid = ANY (copies)) AS copy (forces)
        WHERE NOT rel.relrowsecurity OR forces AND NOT rel.relforcerowsecurity;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.guarded_moves() RETURNS TABLE (name text, schema oid, target oid)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH guarded AS (
        SELECT DISTINCT guard.relname, guard.relnamespace, refobjid AS rel,
               EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (refobjid, 'snowflake_move')) AS is_source
        FROM pg_proc, LATERAL (
            SELECT * FROM pg_class WHERE relname IN ((proname || '_target_guard')::name, (proname || '_guard')::name)
                                     AND relnamespace = pronamespace OFFSET 0) AS guard
        JOIN pg_rewrite ON ev_class = guard.oid
        JOIN pg_depend ON (classid, objid, refclassid) = (pg_rewrite.tableoid, pg_rewrite.oid, 'pg_class'::regclass)
        WHERE proname ~ '^snowflake_move_[0-9]+$' AND pg_has_role(relowner, 'USAGE')
          AND refobjsubid > 0 AND snowflake_internal.owner_of(refobjid) = relowner
    )
    SELECT substring(relname, '^snowflake_move_[0-9]+'), relnamespace, rel FROM guarded
    WHERE NOT is_source AND (relname ~ 'target' OR relname IN (SELECT relname FROM guarded WHERE is_source));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.revoke_on_moves() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    SELECT count(snowflake_internal.execute_with_path(statement, 'pg_catalog, pg_temp')) FROM (
        SELECT format('REVOKE ALL ON %s FROM %s CASCADE', object, string_agg(
            DISTINCT snowflake_internal.role_name(grantee), ', '))
        FROM snowflake_internal.guarded_moves(), LATERAL (
            SELECT oid::regclass::text, relowner, acl
            FROM pg_class, LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute
                                    WHERE attrelid = oid) AS lists (acl)
            WHERE oid = ANY (ARRAY(
                SELECT snowflake_internal.table_tree(target)::oid UNION
                SELECT oid FROM pg_class
                WHERE relname = name::name OR relname > (name || '_')::name AND relname < (name || '_~')::name))
            UNION ALL
            SELECT 'FUNCTION ' || oid::regprocedure, proowner, proacl FROM pg_proc
            WHERE proname IN (name::name, (name || '_retry')::name) AND pronamespace = schema
            UNION ALL
            SELECT 'SCHEMA ' || nspname, nspowner, nspacl FROM pg_namespace WHERE (oid, nspname) = (schema, name::name)
        ) AS objects (object, owner, acl), aclexplode(acl)
        WHERE grantee <> owner AND pg_has_role(owner, 'USAGE') GROUP BY object
    ) AS revocations (statement)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.secure_targets(rels oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.execute_with_path(
        format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', oid::regclass), 'pg_catalog, pg_temp')
    FROM (SELECT member.oid FROM unnest(rels) AS rel, snowflake_internal.members(rel) WITH ORDINALITY AS member
          WHERE coalesce(pg_partition_root(rel), rel) IN (SELECT target FROM snowflake_internal.guarded_moves())
            AND NOT relrowsecurity AND relkind IN ('r', 'p') ORDER BY ordinality DESC) AS open;
    IF FOUND THEN
        PERFORM snowflake_internal.revoke_on_moves();
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.guard_moves() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_proc WHERE proname ~ '^snowflake_move_[0-9]+$' AND pg_has_role(proowner, 'USAGE') AND EXISTS (
            SELECT FROM pg_class
            WHERE relname IN ((proname || '_target_guard')::name, (proname || '_guard')::name) OFFSET 0)
    ) THEN
        RETURN;
    END IF;
    PERFORM snowflake_internal.secure_targets(
        ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands() WHERE object_type = 'table'));
    IF tg_tag <> 'ALTER TABLE' THEN
        PERFORM snowflake_internal.revoke_on_moves();
    END IF;
END $$;

CREATE EVENT TRIGGER snowflake_ext_moves ON ddl_command_end
WHEN TAG IN ('GRANT', 'CREATE TABLE', 'CREATE SCHEMA', 'ALTER TABLE') EXECUTE FUNCTION snowflake_internal.guard_moves();

ALTER EVENT TRIGGER snowflake_ext_moves ENABLE ALWAYS;

CREATE OR REPLACE FUNCTION snowflake_internal.same_key(m snowflake_internal.move, a text, b text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(format('%s OPERATOR(%I.=) %s', format(a, name, number), schema, format(b, name, number)), ' AND ')
           FROM unnest(m.key, m.key_operators) WITH ORDINALITY AS key (name, schema, number);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.written(m snowflake_internal.move, alias text, OUT columns text, OUT sources text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT string_agg(name, ', '), string_agg(format(CASE
        WHEN t.atttypid = 'varchar'::regtype AND t.atttypmod NOT IN (-1, s.atttypmod)
        THEN $value$CASE WHEN pg_catalog.length(%1$s::text) OPERATOR(pg_catalog.>) %2$s
                         THEN pg_catalog.concat(%1$s, '.') ELSE %1$s::text END$value$
        ELSE '%s' END, alias || '.' || name, t.atttypmod - 4), ', ')
    INTO columns, sources
    FROM snowflake_internal.columns_of(m.source) AS s
    LEFT JOIN snowflake_internal.columns_of(m.target) AS t USING (attname),
         format('"%s"', replace(attname, '"', '""')) AS name
    WHERE s.attgenerated = '';
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.insertion(m snowflake_internal.move, source text, target text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s AS s', target, columns, sources, source)
           FROM snowflake_internal.written(m, 's');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.row_image(m snowflake_internal.move, alias text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('ROW(%s)', string_agg(
               format('%s."%s"::%s', alias, replace(attname, '"', '""'), format_type(atttypid, -1)), ', '))
           FROM snowflake_internal.columns_of(CASE WHEN m.is_switched THEN m.source ELSE m.target END);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.rows_differ(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('pg_catalog.record_image_ne(%s, %s)', snowflake_internal.row_image(m, 's'),
                  snowflake_internal.row_image(m, 't'));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.keyless_replay(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'WITH taken AS (DELETE FROM %s RETURNING 1),
              removed AS (DELETE FROM %s WHERE EXISTS (TABLE taken) RETURNING 1),
              added AS (%s WHERE EXISTS (TABLE taken) AND (SELECT pg_catalog.count(*) FROM removed) IS NOT NULL)
         SELECT ROW(pg_catalog.count(*), true, 0) FROM taken',
        snowflake_internal.move_object(m, '_log'), m.target,
        snowflake_internal.insertion(m, m.source::text, m.target::text));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.keyless_difference(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'SELECT image FROM (SELECT %1$s::text COLLATE "C", 1 FROM %2$s AS s
                            UNION ALL SELECT %1$s::text, -1 FROM %3$s AS s) AS images (image, n)
         WHERE NOT EXISTS (TABLE %4$s)
         GROUP BY image HAVING pg_catalog.sum(n) OPERATOR(pg_catalog.<>) 0::bigint LIMIT 1',
        snowflake_internal.row_image(m, 's'), m.source, m.target, snowflake_internal.move_object(m, '_log'));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.keyless_mirror(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format($code$
        IF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
            INSERT INTO %1$s (%2$s) VALUES (%3$s);
        ELSIF pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.statement_timestamp()
              OPERATOR(pg_catalog.>) interval '1 s' THEN
            PERFORM WHERE false;
        ELSIF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
            UPDATE %1$s AS t SET (%2$s) = ROW(%3$s) WHERE %4$s;
        ELSE
            DELETE FROM %1$s AS t WHERE %4$s;
        END IF;
        IF FOUND THEN
            RETURN NULL;
        END IF;$code$,
        target, columns, sources, format(
            '(t.snowflake_move_table, t.snowflake_move_row) OPERATOR(pg_catalog.=) (
                SELECT s.snowflake_move_table, s.snowflake_move_row FROM %s AS s
                WHERE pg_catalog.record_image_eq(%s, %s) LIMIT 1)',
            target, snowflake_internal.row_image(m, 's'), snowflake_internal.row_image(m, 'OLD')))
    FROM snowflake_internal.move_object(m, '_target_guard') AS target, snowflake_internal.written(m, 'NEW');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.key_constants(m snowflake_internal.move, key text[]) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT format('%L::%s', key[attnum], format_type(atttypid, -1))
                 FROM snowflake_internal.columns_of(snowflake_internal.move_object(m, '_log')::regclass)
                 WHERE attnum <= cardinality(key));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.key_between(m snowflake_internal.move, low text[], high text[])
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lows CONSTANT text[] := snowflake_internal.key_constants(m, low);
    highs CONSTANT text[] := snowflake_internal.key_constants(m, high);
    alike integer := 0;
BEGIN
    WHILE alike + 1 < cardinality(m.key) AND low[alike + 1] = high[alike + 1] LOOP
        alike := alike + 1;
    END LOOP;
    RETURN coalesce(string_agg(format(
               'ROW(%s) OPERATOR(%s%s) ROW(%s)', snowflake_internal.listed(columns, '%1$I'),
               CASE WHEN m.key_operators[1] = ALL (m.key_operators) THEN quote_ident(m.key_operators[1]) || '.' END,
               operator, array_to_string(constants, ', ')), ' AND '), 'true')
           FROM (VALUES (m.key[:alike], '=', lows[:alike]),
                        (m.key[alike + 1:], '>', lows[alike + 1:]),
                        (m.key[alike + 1:], '<=', highs[alike + 1:])) AS tests (columns, operator, constants)
           WHERE cardinality(constants) > 0;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.nth_key(m snowflake_internal.move, low text[], high text[], n integer)
RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
    SELECT snowflake_internal.on_rows(m, format(
        'SELECT ARRAY[%s] FROM (SELECT %s FROM %s WHERE %s ORDER BY %s OFFSET %s LIMIT 1) AS s',
        snowflake_internal.listed(m.key, 'pg_catalog.concat(%1$I)'),
        snowflake_internal.listed(m.key, '%1$I'), m.source, snowflake_internal.key_between(m, low, high),
        snowflake_internal.listed(m.key, CASE WHEN n IS NULL THEN '%1$I DESC' ELSE '%1$I' END),
        coalesce(n - 1, 0)))::text[]
    WHERE cardinality(m.key) > 0
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.shown_key(m snowflake_internal.move, query text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT '(' || snowflake_internal.listed(m.key, '%1$I') || ')=(' || snowflake_internal.on_rows(m, format(
        $query$SELECT pg_catalog.concat_ws(', ', %1$s) FROM (%2$s LIMIT 1) AS l (%1$s)$query$,
        snowflake_internal.listed(m.key, 'key_%2$s'), query)) || ')'
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.copy_statement(m snowflake_internal.move, high text[], evicts boolean)
RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
        'WITH removed AS (DELETE FROM %s AS t USING %s AS l WHERE %L AND %s RETURNING 1),
              added AS (%s WHERE %s AND (SELECT pg_catalog.count(*) FROM removed) IS NOT NULL RETURNING 1)
         SELECT pg_catalog.count(*) FROM added',
        m.target, snowflake_internal.move_object(m, '_log'), evicts,
        snowflake_internal.same_key(m, 't.%1$I', 'l.key_%2$s'),
        snowflake_internal.insertion(m, m.source::text, m.target::text),
        snowflake_internal.key_between(m, m.copied_to, high))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.log_entries(m snowflake_internal.move, floor xid8) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('FROM %s WHERE writer OPERATOR(pg_catalog.>=) %L ORDER BY writer',
                  snowflake_internal.move_object(m, '_log'), floor);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.replay_statement(
    m snowflake_internal.move, floor xid8, n integer, evicts boolean)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'WITH taken AS (
             DELETE FROM %1$s WHERE ctid OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT ctid %2$s LIMIT %3$s))
             RETURNING *
         ), changed AS (
             SELECT DISTINCT l.* FROM (SELECT %4$s FROM taken) AS l
             LEFT JOIN %5$s AS s ON %6$s LEFT JOIN %7$s AS t ON %8$s WHERE %9$L OR %10$s
         ), removed AS (
             DELETE FROM %7$s AS t USING (TABLE changed UNION ALL SELECT %4$s FROM %1$s WHERE %9$L) AS l
             WHERE %8$s RETURNING 1
         ), added AS (
             %11$s JOIN changed AS l ON %6$s WHERE (SELECT pg_catalog.count(*) FROM removed) IS NOT NULL
         )
         SELECT ROW(entries, is_all,
                    least(pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()),
                          CASE WHEN NOT is_all THEN latest END))
         FROM (SELECT pg_catalog.count(*), pg_catalog.count(*) OPERATOR(pg_catalog.<) %3$s::bigint,
                      pg_catalog.max(writer) FROM taken) AS totals (entries, is_all, latest)',
        snowflake_internal.move_object(m, '_log'), snowflake_internal.log_entries(m, floor), n,
        snowflake_internal.listed(m.key, 'key_%2$s'),
        m.source, snowflake_internal.same_key(m, 's.%1$I', 'l.key_%2$s'),
        m.target, snowflake_internal.same_key(m, 't.%1$I', 'l.key_%2$s'),
        evicts, snowflake_internal.rows_differ(m), snowflake_internal.insertion(m, m.source::text, m.target::text));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.transfer(
    m snowflake_internal.move, n integer, floor xid8, OUT result text, OUT high text[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off AS $$
DECLARE
    evicts boolean := false;
BEGIN
    SET CONSTRAINTS ALL IMMEDIATE;
    LOOP
        IF floor IS NULL THEN
            high := coalesce(snowflake_internal.nth_key(m, m.copied_to, m.last_key, n), m.last_key);
        END IF;
        BEGIN
            result := snowflake_internal.on_rows(m, CASE
                WHEN m.key = '{}' THEN snowflake_internal.keyless_replay(m)
                WHEN floor IS NULL THEN snowflake_internal.copy_statement(m, high, evicts)
                ELSE snowflake_internal.replay_statement(m, floor, n, evicts) END);
            RETURN;
        EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded
                    OR plpgsql_error THEN
            IF m.key = '{}' THEN
                RAISE;
            ELSIF evicts AND n = 1 THEN
                RAISE USING ERRCODE = SQLSTATE,
                    MESSAGE = format('the row of %s with key %s does not fit %s', m.source,
                        snowflake_internal.shown_key(m, 'SELECT ' || CASE WHEN floor IS NULL
                            THEN array_to_string(snowflake_internal.key_constants(m, high), ', ')
                            ELSE '* ' || snowflake_internal.log_entries(m, floor) END), m.target),
                    DETAIL = format('PostgreSQL reported: %s.', SQLERRM),
                    HINT = 'Nothing is lost. Change or delete the row, and call again.';
            END IF;
            n := CASE WHEN evicts THEN n / 2 ELSE n END;
            evicts := true;
        END;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.backlog_exceeds(m snowflake_internal.move, n integer, floor xid8)
RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
    SELECT snowflake_internal.as_owner(m, format(
        'SELECT 1 %s OFFSET %s LIMIT 1', snowflake_internal.log_entries(m, floor), n)) IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.verify_rows(m snowflake_internal.move, low text[], high text[])
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    culprit CONSTANT text := CASE WHEN m.key = '{}' THEN snowflake_internal.on_rows(
        m, snowflake_internal.keyless_difference(m))
    ELSE snowflake_internal.shown_key(m, format(
        'WITH different (%1$s) AS MATERIALIZED (
             SELECT %2$s FROM (SELECT * FROM %3$s WHERE %5$s) AS s
             FULL JOIN (SELECT * FROM %4$s WHERE %5$s) AS t ON %6$s WHERE %7$s)
         SELECT * FROM different AS d WHERE NOT EXISTS (SELECT FROM %8$s AS l WHERE %9$s)',
        snowflake_internal.listed(m.key, 'key_%2$s'),
        snowflake_internal.listed(m.key, 'coalesce(s.%1$I, t.%1$I)'),
        m.source, m.target, snowflake_internal.key_between(m, low, high),
        snowflake_internal.same_key(m, 's.%1$I', 't.%1$I'), snowflake_internal.rows_differ(m),
        snowflake_internal.move_object(m, '_log'),
        snowflake_internal.same_key(m, 'd.key_%2$s', 'l.key_%2$s'))) END;
BEGIN
    IF culprit IS NOT NULL THEN
        RAISE data_exception USING
            MESSAGE = format('%s and %s differ at key %s', m.source, m.target, culprit),
            DETAIL = 'One of them was changed in a way that the move could not follow, or they '
                     'generate a column differently. They have not been switched.',
            HINT = format('Make the row in %s match, and call again.', m.target);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.resync_code(m snowflake_internal.move, keys text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format($code$
        PERFORM (SELECT 1 FROM %2$s AS s WHERE %5$s) FROM %3$s;
        DELETE FROM %1$s AS t USING %3$s WHERE %4$s AND NOT EXISTS (SELECT FROM %2$s AS s WHERE %5$s);
        UPDATE %1$s AS t SET (%6$s) = ROW(%7$s) FROM %3$s JOIN %2$s AS s ON %5$s WHERE %4$s;
        %8$s WHERE EXISTS (SELECT FROM %3$s WHERE %5$s) AND NOT EXISTS (SELECT FROM %1$s AS t WHERE %9$s);$code$,
        target, source, format('(%s) AS l (%s)', keys, snowflake_internal.listed(m.key, 'key_%2$s')),
        snowflake_internal.same_key(m, 't.%1$I', 'l.key_%2$s'), snowflake_internal.same_key(m, 's.%1$I', 'l.key_%2$s'),
        columns, sources, snowflake_internal.insertion(m, source, target),
        snowflake_internal.same_key(m, 't.%1$I', 's.%1$I'))
    FROM snowflake_internal.move_object(m, '_source_guard') AS source,
         snowflake_internal.move_object(m, '_target_guard') AS target,
         snowflake_internal.written(m, 's');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.resync_is_sure(m snowflake_internal.move, key text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        $code$(pg_catalog.current_setting('transaction_isolation') OPERATOR(pg_catalog.=) 'read committed'
               OR %L AND EXISTS (SELECT FROM %s AS s WHERE %s))$code$,
        NOT EXISTS (SELECT FROM snowflake_internal.structures(m.target) WHERE name = m.name || '_key'),
        snowflake_internal.move_object(m, '_source_guard'), snowflake_internal.same_key(m, 's.%1$I', key));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.immediate_constraints(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN 'SET CONSTRAINTS ' || string_agg(format('%s.%I', connamespace::regnamespace, conname), ', ') || ' IMMEDIATE;'
           FROM snowflake_internal.members(m.target) AS member JOIN pg_constraint ON conrelid = member.oid
           WHERE condeferrable AND contype IN ('p', 'u', 'x') AND conparentid = 0;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.mirror_code(m snowflake_internal.move, is_same_key text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format($code$
        IF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
            %3$s WHERE %6$s AND NOT EXISTS (SELECT FROM %1$s AS t WHERE %7$s);
            IF FOUND THEN
                RETURN NULL;
            END IF;
        ELSIF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
            UPDATE %1$s AS t SET (%4$s) = ROW(%5$s) FROM %2$s AS s WHERE %8$s AND %6$s;
            IF FOUND AND %10$s THEN
                RETURN NULL;
            END IF;
        ELSE
            DELETE FROM %1$s AS t WHERE %8$s AND NOT EXISTS (SELECT FROM %2$s AS s WHERE %9$s);
            IF FOUND THEN
                RETURN NULL;
            END IF;
        END IF;
        DECLARE
            is_sure CONSTANT boolean := FOUND OR old_1 IS NOT DISTINCT FROM NULL;
        BEGIN%11$s
            IF is_sure OR %12$s THEN
                RETURN NULL;
            END IF;
        END;$code$,
        target, source, snowflake_internal.insertion(m, source, target), columns, sources,
        snowflake_internal.same_key(m, 's.%1$I', 'new_%2$s'), snowflake_internal.same_key(m, 't.%1$I', 'new_%2$s'),
        snowflake_internal.same_key(m, 't.%1$I', 'old_%2$s'),
        snowflake_internal.same_key(m, 's.%1$I', 'old_%2$s'), is_same_key,
        snowflake_internal.resync_code(m, format('VALUES (%s), (%s)', snowflake_internal.listed(m.key, 'old_%2$s'),
                                                 snowflake_internal.listed(m.key, 'new_%2$s'))),
        snowflake_internal.resync_is_sure(m, 'old_%2$s'))
    FROM snowflake_internal.move_object(m, '_source_guard') AS source,
         snowflake_internal.move_object(m, '_target_guard') AS target,
         snowflake_internal.written(m, 's');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.function_statement(
    m snowflake_internal.move, suffix text, settings text, variables text, code text)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'CREATE OR REPLACE FUNCTION %s() RETURNS trigger
         LANGUAGE plpgsql SECURITY DEFINER SET search_path = %s %s AS %L',
        snowflake_internal.move_object(m, suffix), m.path, settings,
        format(E'#variable_conflict use_variable\nDECLARE %s\nBEGIN %s%s\n    RETURN NULL;\nEND', variables,
               CASE WHEN snowflake_internal.is_forced(m.source) OR snowflake_internal.is_forced(m.target)
                    THEN 'PERFORM snowflake_internal.see_own_rows(TG_RELID);' END, code));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.trigger_function(m snowflake_internal.move, mirrors boolean) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    log CONSTANT text := snowflake_internal.move_object(m, '_log');
    old_key CONSTANT text := snowflake_internal.listed(m.key, 'old_%2$s');
    new_key CONSTANT text := snowflake_internal.listed(m.key, 'new_%2$s');
    is_same_key CONSTANT text := format('pg_catalog.record_image_eq(ROW(%s), ROW(%s))', old_key, new_key);
    variables text;
    assignments text;
    attempt text;
    logging text := format('INSERT INTO %s DEFAULT VALUES;', log);
BEGIN
    SELECT string_agg(format('old_%1$s %2$s; new_%1$s %2$s;', attnum, CASE
               WHEN atttypid < 16384 THEN format_type(atttypid, -1) ELSE format('%s.%I%%TYPE', log, attname) END), ' '),
           string_agg(format(
               'old_%1$s := OLD."%2$s"; new_%1$s := NEW."%2$s";', attnum, replace(m.key[attnum], '"', '""')), ' ')
    INTO variables, assignments FROM snowflake_internal.columns_of(log::regclass) WHERE attname <> 'writer';

    IF m.key <> '{}' THEN
        logging := format($code$
    IF old_1 IS DISTINCT FROM NULL THEN
        INSERT INTO %1$s VALUES (%2$s);
    END IF;
    IF new_1 IS DISTINCT FROM NULL AND NOT %4$s THEN
        INSERT INTO %1$s VALUES (%3$s);
    END IF;$code$, log, old_key, new_key, is_same_key);
    END IF;
    IF mirrors AND (SELECT relkind = 'p' FROM pg_class WHERE oid = m.source) THEN
        attempt := format($code$
        IF TG_RELID OPERATOR(pg_catalog.<>) ALL (%L::oid[]) THEN%s
        END IF;$code$, ARRAY(SELECT rel::oid FROM snowflake_internal.table_tree(m.source) AS rel
                             WHERE rel::text NOT IN (
                                 SELECT name FROM snowflake_internal.changed_partitions(m) WHERE is_new)), logging);
    END IF;
    IF mirrors THEN
        attempt := concat(attempt) || format($code$
        IF pg_catalog.current_setting(%1$L, true) OPERATOR(pg_catalog.=) 'on' IS NOT TRUE THEN
        %2$s%3$s
        END IF;$code$, m.name || '.is_locked', snowflake_internal.immediate_constraints(m),
            CASE WHEN m.key = '{}' THEN snowflake_internal.keyless_mirror(m)
                 ELSE snowflake_internal.mirror_code(m, is_same_key) END);
        logging := 'SET LOCAL lock_timeout = 0;' || logging;
    END IF;
    IF mirrors AND m.key <> '{}' THEN
        logging := logging || format($code$
    IF pg_catalog.current_setting(%1$L, true) OPERATOR(pg_catalog.=) 'on' IS NOT TRUE THEN
        BEGIN
            SET CONSTRAINTS %2$s.retry DEFERRED;
            INSERT INTO %3$s DEFAULT VALUES;
            PERFORM pg_catalog.set_config(%1$L, 'on', true);
        EXCEPTION WHEN insufficient_privilege THEN
            NULL;   -- a security-restricted operation can defer nothing
        END;
    END IF;$code$, m.name || '.will_retry', m.schema, log);
    END IF;

    RETURN snowflake_internal.function_statement(
        m, '', CASE WHEN mirrors THEN 'SET row_security = off SET lock_timeout = 50' END, variables, format($code$
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN
        IF TG_OP OPERATOR(pg_catalog.<>) 'TRUNCATE' THEN
            RAISE serialization_failure USING
                MESSAGE = pg_catalog.format('table %%s has been replaced by a move', TG_RELID::regclass),
                HINT = 'Try the transaction again. To mend a row of the old table by hand, set row_security to off.';
        ELSIF pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.<>) 'replica' THEN
            RAISE object_in_use USING
                MESSAGE = pg_catalog.format('cannot truncate %%s during a move', TG_RELID::regclass),
                HINT = 'Use DELETE, or end the move with snowflake_move_undo() or snowflake_move_finish().';
        END IF;
        EXECUTE %1$L OPERATOR(pg_catalog.||) TG_RELID::regclass::text;
        RETURN NULL;
    END IF;
    BEGIN
        %2$s%3$s
    EXCEPTION
        WHEN serialization_failure THEN RAISE;
        WHEN lock_not_available THEN PERFORM pg_catalog.set_config(%4$L, 'on', true);
        WHEN OTHERS THEN NULL;
    END;
    %5$s$code$,
        format('INSERT INTO %s SELECT %s FROM ', log, snowflake_internal.listed(m.key, '%1$I')),
        assignments, attempt, m.name || '.is_locked', logging));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.retry_function(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT text := format(
        'FROM %s AS l WHERE l.writer OPERATOR(pg_catalog.=) NEW.writer', snowflake_internal.move_object(m, '_log'));
BEGIN
    RETURN snowflake_internal.function_statement(
        m, '_retry', 'SET row_security = off SET lock_timeout = 50 SET enable_seqscan = off SET jit = off',
        'code text; reason text;', format($code$
    PERFORM pg_catalog.set_config(%1$L, 'off', true);
    DELETE %2$s AND l.key_1 IS NOT DISTINCT FROM NULL;
    BEGIN
        BEGIN
            %3$s%4$s
            DELETE %2$s AND %5$s;
        EXCEPTION
            WHEN serialization_failure OR query_canceled THEN code := SQLSTATE; reason := SQLERRM;
            WHEN OTHERS THEN NULL;
        END;
    EXCEPTION WHEN OTHERS THEN RAISE;
    END;
    IF code IS NOT NULL THEN
        RAISE USING ERRCODE = code, MESSAGE = reason;
    END IF;$code$,
        m.name || '.will_retry', own, snowflake_internal.immediate_constraints(m),
        snowflake_internal.resync_code(m, format('SELECT %s %s', snowflake_internal.listed(m.key, 'l.key_%2$s'), own)),
        snowflake_internal.resync_is_sure(m, 'l.key_%2$s')));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.create_log(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    log CONSTANT text := snowflake_internal.move_object(m, '_log');
BEGIN
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TABLE %1$s AS SELECT %2$s FROM %3$s WITH NO DATA;
         ALTER TABLE %1$s ADD writer xid8 DEFAULT pg_catalog.pg_current_xact_id(), REPLICA IDENTITY FULL;
         CREATE INDEX ON %1$s (writer)',
        log, snowflake_internal.listed(m.key, 'COALESCE(%1$I, NULL) AS key_%2$s'), m.target));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.guards(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT guard::oid FROM unnest('{_source_guard,_target_guard,_guard}'::text[]) AS suffix,
                                        to_regclass(snowflake_internal.move_object(m, suffix)) AS guard
                                            WHERE guard IS NOT NULL);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.create_guards(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE VIEW %s WITH (security_invoker) AS SELECT * FROM %s WHERE ARRAY[%s] IS NOT NULL;
         CREATE VIEW %s WITH (security_invoker) AS SELECT *%s FROM %s',
        snowflake_internal.move_object(m, '_source_guard'), m.source,
        string_agg(format('%L::regclass', rel::regclass), ', '),
        snowflake_internal.move_object(m, '_target_guard'),
        CASE WHEN m.key = '{}' THEN ', tableoid AS snowflake_move_table, ctid AS snowflake_move_row' END, m.target))
    FROM unnest(ARRAY[m.state, snowflake_internal.move_object(m, '_log')::regclass]::oid[]
                || snowflake_internal.orphans(m.source, m.kind, snowflake_internal.twinned_tables(m))) AS rel;
    PERFORM snowflake_internal.reset_privileges('pg_class', guard, m.path)
    FROM unnest(snowflake_internal.guards(m)) AS guard;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_guards(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format('DROP VIEW %s', guard::regclass))
    FROM unnest(snowflake_internal.guards(m)) AS guard;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.guard_against_truncation(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, string_agg(format(
        'CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION %2$s();
         ALTER TABLE ONLY %1$s ENABLE ALWAYS TRIGGER snowflake_move_truncate',
        oid::regclass, snowflake_internal.move_object(m, '')), '; '))
    FROM snowflake_internal.members(m.source) AS member
    WHERE relkind = 'r' AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (member.oid, 'snowflake_move_truncate'));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.refuse_late_writers(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format(
        $query$CREATE TRIGGER snowflake_move_late BEFORE INSERT OR UPDATE OR DELETE ON %1$s
               FOR EACH STATEMENT WHEN (pg_catalog.current_setting('row_security')::boolean) EXECUTE FUNCTION %2$s();
               ALTER TABLE ONLY %1$s ENABLE ALWAYS TRIGGER snowflake_move_late$query$,
               rel, snowflake_internal.move_object(m, '')))
    FROM snowflake_internal.move_pairs(m)
    WHERE kinship = 'twin' AND EXISTS (
        SELECT FROM pg_depend
        WHERE (refclassid, refobjid, classid) = ('pg_class'::regclass, model, 'pg_proc'::regclass));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.start_following(m snowflake_internal.move, mirrors boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.seal(m);
    PERFORM snowflake_internal.create_guards(m);
    PERFORM snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, mirrors));
    IF m.key <> '{}' THEN
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.retry_function(m));
        PERFORM snowflake_internal.as_owner(m, format(
            'CREATE CONSTRAINT TRIGGER retry AFTER INSERT ON %s INITIALLY DEFERRED
             FOR EACH ROW WHEN (NEW.key_1 IS NOT DISTINCT FROM NULL) EXECUTE FUNCTION %s()',
            snowflake_internal.move_object(m, '_log'), snowflake_internal.move_object(m, '_retry')));
    END IF;
    PERFORM snowflake_internal.reset_privileges('pg_proc', oid, m.path) FROM pg_proc
    WHERE proname IN (m.name, m.name || '_retry') AND pronamespace = m.schema;
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TRIGGER snowflake_move AFTER INSERT OR UPDATE OR DELETE ON %1$s
         FOR EACH ROW EXECUTE FUNCTION %2$s();
         ALTER TABLE %1$s ENABLE ALWAYS TRIGGER snowflake_move', m.source, snowflake_internal.move_object(m, '')));
    PERFORM snowflake_internal.guard_against_truncation(m);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.move_triggers(m snowflake_internal.move)
RETURNS SETOF pg_catalog.pg_trigger
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_trigger WHERE oid = ANY (ARRAY(
        SELECT objid FROM pg_proc JOIN pg_depend ON (refclassid, refobjid) = (pg_proc.tableoid, oid)
        WHERE proname IN (m.name, m.name || '_retry') AND pronamespace = m.schema
          AND classid = 'pg_trigger'::regclass));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.stop_following(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(
        m, string_agg(format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), '; '))
    FROM snowflake_internal.move_triggers(m) WHERE tgparentid = 0;
    PERFORM snowflake_internal.drop_guards(m);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_log(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.stop_following(m);
    PERFORM snowflake_internal.as_owner(m, format(
        'SET LOCAL client_min_messages = warning; DROP FUNCTION IF EXISTS %s(), %s(); DROP TABLE IF EXISTS %s',
        snowflake_internal.move_object(m, ''), snowflake_internal.move_object(m, '_retry'),
        snowflake_internal.move_object(m, '_log')));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.trigger_history(m snowflake_internal.move) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_object_agg(oid, ARRAY(
        SELECT relfilenode::text
        UNION ALL
        SELECT xmin::text FROM pg_trigger WHERE (tgrelid, tgname) = (member.oid, 'snowflake_move')
        UNION ALL
        SELECT xmin::text FROM pg_attribute WHERE attrelid = member.oid AND attname = ANY (m.key)
        ORDER BY 1))
    FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root) AS member;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.grants(catalog regclass, id oid, name text) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object text;
    owner regrole;
    own_acl aclitem[];
BEGIN
    SELECT name, relowner, relacl INTO object, owner, own_acl FROM pg_class WHERE (catalog, id) = (tableoid, oid);
    IF NOT FOUND THEN
        SELECT 'ROUTINE ' || name, proowner, coalesce(proacl, acldefault('f', proowner))
        INTO object, owner, own_acl FROM pg_proc WHERE oid = id;
    END IF;
    RETURN NEXT snowflake_internal.command(format(
        $query$SELECT snowflake_internal.reset_privileges(%L, %L::%s, pg_catalog.current_setting('search_path'))$query$,
        catalog, name, CASE WHEN object = name THEN 'regclass' ELSE 'regprocedure' END), owner);
    IF own_acl IS NOT NULL THEN
        RETURN NEXT snowflake_internal.command(format('REVOKE ALL ON %s FROM %s', object, owner), owner);
    END IF;
    RETURN QUERY
    SELECT (snowflake_internal.command(format(
        'GRANT %s ON %s TO %s%s', string_agg(privilege_type || columns, ', '), object,
        snowflake_internal.role_name(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), owner)).*
    FROM (SELECT own_acl, ''
          UNION ALL
          SELECT attacl, format(' (%I)', attname) FROM pg_attribute
          WHERE attrelid = id AND NOT attisdropped AND object = name
         ) AS lists (acl, columns), aclexplode(acl) WITH ORDINALITY
    GROUP BY columns, grantee, is_grantable ORDER BY columns, min(ordinality);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.comments(catalog regclass, id oid) RETURNS TABLE (head text, comment text)
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rel CONSTANT oid := CASE WHEN catalog = 'pg_class'::regclass THEN id END;
BEGIN
    RETURN QUERY
    SELECT format('COMMENT ON %s %s IS ', CASE
               WHEN objsubid > 0 THEN 'COLUMN' WHEN type = 'table constraint' THEN 'CONSTRAINT'
               WHEN type = 'statistics object' THEN 'STATISTICS' ELSE type END, identity), description
    FROM (SELECT catalog, id
          UNION ALL SELECT 'pg_class', indexrelid FROM pg_index WHERE indrelid = rel
          UNION ALL SELECT 'pg_constraint', oid FROM pg_constraint WHERE conrelid = rel AND contype NOT IN ('f', 't')
          UNION ALL SELECT 'pg_constraint', tgconstraint FROM pg_trigger WHERE (catalog, id) = (tableoid, oid)
          UNION ALL SELECT 'pg_statistic_ext', oid FROM pg_statistic_ext WHERE stxrelid = rel
         ) AS objects (class, object),
         LATERAL (SELECT * FROM pg_description WHERE (objoid, classoid) = (object, class) OFFSET 0) AS found,
         pg_identify_object(classoid, objoid, objsubid);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.row_security(name text, is_secured boolean, is_forced boolean)
RETURNS snowflake_internal.command
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.command(format(
        'ALTER TABLE %s %s ROW LEVEL SECURITY, %s FORCE ROW LEVEL SECURITY', name,
        CASE WHEN is_secured THEN 'ENABLE' ELSE 'DISABLE' END, CASE WHEN NOT is_forced THEN 'NO' END));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.attachments(catalog regclass, id oid) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT (snowflake_internal.row_security(id::regclass::text, relrowsecurity, relforcerowsecurity)).*
    FROM pg_class WHERE (catalog, id) = (tableoid, oid) AND relkind IN ('r', 'p');
    IF catalog IN ('pg_class'::regclass, 'pg_proc'::regclass) THEN
        RETURN QUERY SELECT *
            FROM snowflake_internal.grants(catalog, id, (pg_identify_object(catalog, id, 0)).identity);
    END IF;
    RETURN QUERY SELECT c.*
        FROM snowflake_internal.comments(catalog, id), snowflake_internal.command(head || quote_literal(comment)) AS c;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.column_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    theirs CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.columns_of(m.source));
    ours CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.columns_of(m.target));
    a pg_attribute;
    b pg_attribute;
BEGIN
    FOR place IN 1 .. greatest(cardinality(theirs), cardinality(ours)) LOOP
        a := theirs[place];
        b := ours[place];
        IF a.attname IS DISTINCT FROM b.attname THEN
            RETURN NEXT format('Column number %s is %s in %s, but %s in %s.', place,
                               coalesce(quote_ident(a.attname), 'missing'), m.source,
                               coalesce(quote_ident(b.attname), 'missing'), m.target);
            RETURN;
        ELSIF NOT snowflake_internal.widens(a, b) THEN
            RETURN NEXT format('Column %I of %s is neither of the same type and collation as in %s, '
                               'nor wider.', b.attname, m.target, m.source);
        ELSIF a.attgenerated <> b.attgenerated THEN
            RETURN NEXT format('Column %I is generated in only one of the tables.', a.attname);
        ELSIF a.attidentity = '' AND b.attidentity <> '' THEN
            RETURN NEXT format('Column %I is an identity column only in %s.', a.attname, m.target);
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.counterpart(m snowflake_internal.move, name text) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN m.name || '_' || left(encode(sha256(convert_to(name, getdatabaseencoding())), 'hex'), 12);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.structure_statement(model snowflake_internal.structure, rel text, name name)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    named CONSTANT text := 'CONSTRAINT ' || quote_ident(name);
BEGIN
    RETURN CASE
        WHEN model.kind = 'NOT NULL' AND name IS NULL THEN format(
            'ALTER TABLE %s ALTER %s SET NOT NULL', rel, model.body)
        WHEN model.kind = 'NOT NULL' THEN format('ALTER TABLE %s ADD %s NOT NULL %s', rel, named, model.body)
        WHEN model.kind ~ 'INDEX' THEN format(
            'CREATE %s %s ON %s USING %s', model.kind, quote_ident(name), rel, model.body)
        WHEN model.kind = 'STATISTICS' THEN (
            SELECT format('CREATE STATISTICS %1$s.%2$I %3$s FROM %4$s; ALTER STATISTICS %1$s.%2$I SET STATISTICS %5$s',
                          stxnamespace::regnamespace, name, model.body, rel, coalesce(stxstattarget, -1))
            FROM pg_statistic_ext WHERE oid = model.id)
        -- The definition of a key leaves out the options of its index.
        WHEN model.body ~ '^(PRIMARY|UNIQUE)' THEN (
            SELECT format(
                'ALTER TABLE %s ADD %s %s %s%s', rel, named, left(model.body, length(model.body) - length(timing)),
                          'WITH ' || snowflake_internal.option_list(reloptions), timing)
            FROM pg_class, concat(substring(model.body, ' DEFERRABLE[A-Z ]*$')) AS timing WHERE oid = model.id)
        ELSE format('ALTER TABLE %s ADD %s %s', rel, named, model.body) END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_structure(
    m snowflake_internal.move, rel regclass, s snowflake_internal.structure) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.run_under(snowflake_internal.command(CASE
        WHEN s.kind = 'NOT NULL' THEN format('ALTER TABLE %s ALTER %s DROP NOT NULL', rel, s.body)
        WHEN s.kind = 'STATISTICS' THEN format('DROP STATISTICS %s', (pg_identify_object(s.catalog, s.id, 0)).identity)
        WHEN s.kind ~ 'INDEX' THEN format('DROP INDEX %s', s.id::regclass)
        ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', rel, s.name) END,
        CASE WHEN s.kind <> 'STATISTICS' THEN m.owner END), m.path)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.index_settings(model oid, index oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(statement, '; ')
    FROM pg_index AS theirs JOIN pg_class AS stored ON stored.oid = model,
         pg_index AS ours JOIN pg_class AS made ON made.oid = index,
         concat('ALTER TABLE ', ours.indrelid::regclass) AS alter_table,
         LATERAL (
            SELECT format('ALTER INDEX %s SET TABLESPACE %I', index::regclass, spcname)
            FROM pg_tablespace WHERE oid = stored.reltablespace
            UNION ALL
            SELECT format('ALTER INDEX %s ALTER %s SET STATISTICS %s', index::regclass, attnum, attstattarget)
            FROM pg_attribute WHERE attrelid = model AND attstattarget >= 0 AND theirs.indkey[attnum - 1] = 0
            UNION ALL
            SELECT format('%s CLUSTER ON %I', alter_table, made.relname)
            WHERE theirs.indisclustered AND made.relkind = 'i'
            UNION ALL
            SELECT format('%s REPLICA IDENTITY USING INDEX %I', alter_table, made.relname)
            WHERE theirs.indisreplident
         ) AS statements (statement)
    WHERE theirs.indexrelid = model AND ours.indexrelid = index;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.add_structure(
    m snowflake_internal.move, rel regclass, model snowflake_internal.structure, name name)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.command;
    detail text;
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_depend JOIN pg_attribute AS theirs ON (attrelid, attnum) = (refobjid, refobjsubid)
        JOIN pg_attribute AS ours ON (ours.attrelid, ours.attname) = (rel, theirs.attname)
        WHERE (classid, objid, refclassid) = (model.catalog, model.id, 'pg_class'::regclass)
          AND (ours.atttypid, ours.atttypmod) <> (theirs.atttypid, theirs.atttypmod)
    ) THEN
        model.body := snowflake_internal.as_written(model.body);
    END IF;
    c := snowflake_internal.command(snowflake_internal.structure_statement(model, rel::text, name), m.owner);
    IF model.kind <> 'NOT NULL' THEN
        c := snowflake_internal.remaking('pg_class', rel, c.statement, m.owner);
        c.calls := ARRAY(SELECT unnest(c.calls || snowflake_internal.calls_of(model.catalog, model.id)) ORDER BY 1);
        c.subject := pg_describe_object(model.catalog, model.id, 0);
    END IF;
    PERFORM snowflake_internal.run_command(c, m.path);
EXCEPTION WHEN feature_not_supported OR syntax_error_or_access_rule_violation THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    RAISE USING ERRCODE = SQLSTATE,
        MESSAGE = format('cannot move %s, because the target can''t have its %s',
                         m.source, coalesce(quote_ident(model.name), model.kind)),
        DETAIL = rtrim(format('PostgreSQL reported: %s. %s', SQLERRM, detail));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.copy_checks(
    m snowflake_internal.move, model regclass, rel regclass, is_twin boolean, kinds text[])
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present CONSTANT snowflake_internal.structure[] := ARRAY(SELECT snowflake_internal.structures(rel));
    wanted snowflake_internal.structure;
    own snowflake_internal.structure;
BEGIN
    FOR wanted IN SELECT * FROM snowflake_internal.structures(model) WHERE kind = ANY (kinds) LOOP
        SELECT * INTO own FROM unnest(present)
        WHERE CASE wanted.kind WHEN 'NOT NULL' THEN (kind, body) = (wanted.kind, wanted.body)
                               ELSE kind ~ 'CHECK' AND name = wanted.name END;
        IF NOT FOUND THEN
            -- An heir's NOT NULL is named after the heir, if its model's was named after the model.
            PERFORM snowflake_internal.add_structure(m, rel, wanted, CASE
                WHEN is_twin OR wanted.kind <> 'NOT NULL' OR NOT starts_with(wanted.name, relname || '_')
                THEN wanted.name END)
            FROM pg_class WHERE oid = model;
        ELSIF own.name <> wanted.name AND is_twin THEN
            -- A constraint that is inherited can't be renamed.
            PERFORM snowflake_internal.as_owner(m, concat(
                'ALTER TABLE ' || parent || ' DETACH PARTITION ' || rel || '; ',
                format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I; ', rel, own.name, wanted.name),
                'ALTER TABLE ' || parent || ' ATTACH PARTITION ' || rel || ' ' || definition))
            FROM snowflake_internal.shard_of(rel)
            LEFT JOIN snowflake_internal.read_bounds(ARRAY[rel::oid]) AS bound ON true;
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_index_like(s snowflake_internal.structure) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN s.kind IN ('CONSTRAINT', 'INDEX', 'UNIQUE INDEX', 'STATISTICS');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.copy_indexes(
    m snowflake_internal.move, model regclass, rel regclass, is_twin boolean)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present CONSTANT snowflake_internal.structure[] :=
        ARRAY(SELECT s FROM snowflake_internal.structures(rel) AS s WHERE snowflake_internal.is_index_like(s));
    known oid[] := ARRAY(SELECT id FROM unnest(present));
    wanted snowflake_internal.structure;
    made snowflake_internal.structure;
BEGIN
    FOR wanted IN SELECT * FROM snowflake_internal.structures(model) AS s
                  WHERE snowflake_internal.is_index_like(s) ORDER BY NOT is_inherited, id LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM unnest(present) WHERE is_inherited AND (kind, body) = (wanted.kind, wanted.body)
                                           OR body ~ '^PRIMARY' AND wanted.body ~ '^PRIMARY');
        PERFORM snowflake_internal.add_structure(m, rel, wanted, CASE WHEN is_twin
            THEN snowflake_internal.counterpart(m, (pg_identify_object(wanted.catalog, wanted.id, 0)).identity) END);
        SELECT * INTO STRICT made FROM snowflake_internal.structures(rel)
        WHERE kind = wanted.kind AND id <> ALL (known);
        known := known || made.id;
        PERFORM snowflake_internal.drop_structure(m, rel, spare) FROM unnest(present) AS spare
        WHERE (kind, body) = (made.kind, made.body) AND id IN (
            SELECT id FROM snowflake_internal.structures(rel) WHERE NOT is_inherited);

        PERFORM snowflake_internal.execute_with_path(format(
            'ALTER STATISTICS %s OWNER TO %s', (pg_identify_object(tableoid, made.id, 0)).identity,
            stxowner::regrole), m.path)
        FROM pg_statistic_ext WHERE (tableoid, oid) = (wanted.catalog, wanted.id);
        -- If the model has no partitions, the table's all take after it.
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.index_settings(wanted.id, index))
        FROM (SELECT made.id UNION SELECT relid FROM pg_partition_tree(made.id), pg_class
                                   WHERE (oid, relkind) = (wanted.id, 'i')) AS indexes (index)
        WHERE wanted.kind <> 'STATISTICS';
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.copy_settings(m snowflake_internal.move, model regclass, rel regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(
        m, string_agg(format('ALTER TABLE ONLY %s %s', rel, action), '; ' ORDER BY turn))
    FROM unnest(ARRAY[model, rel]) WITH ORDINALITY AS givers (giver, turn), snowflake_internal.table_settings(giver)
    WHERE NOT needs_storage OR (SELECT relkind <> 'p' FROM pg_class WHERE oid = rel);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.furnish(m snowflake_internal.move, rels oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pair record;
BEGIN
    FOR pair IN SELECT * FROM snowflake_internal.move_pairs(m) WHERE rel = ANY (rels) AND kinship <> 'part' LOOP
        PERFORM snowflake_internal.copy_checks(m, pair.model, pair.rel, pair.kinship = 'twin', '{NOT NULL,CHECK}');
        PERFORM snowflake_internal.drop_structure(m, pair.rel, s) FROM snowflake_internal.structures(pair.rel) AS s
        WHERE snowflake_internal.is_index_like(s) AND NOT is_inherited
          AND (kind, body) IN (SELECT kind, body FROM snowflake_internal.structures(pair.model));
    END LOOP;
    FOR pair IN SELECT * FROM snowflake_internal.move_pairs(m) WITH ORDINALITY
        WHERE rel = ANY (rels) ORDER BY ordinality DESC LOOP
        PERFORM snowflake_internal.copy_indexes(m, pair.model, pair.rel, pair.kinship = 'twin')
        WHERE pair.kinship <> 'part';
    END LOOP;
    PERFORM snowflake_internal.copy_settings(m, model, rel) FROM snowflake_internal.move_pairs(m)
    WHERE rel = ANY (rels);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.placement(model regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat((SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam),
                  (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace))
    FROM pg_class WHERE oid = model
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.table_command(model regclass, name text, types jsonb, partitioned_like regclass)
RETURNS snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.command := snowflake_internal.remaking(
        'pg_class', model, NULL, snowflake_internal.owner_of(model));
    key text := pg_get_partkeydef(partitioned_like);
BEGIN
    -- A key's gene does not depend on its width.
    IF (SELECT every(types ->> attname IS NOT DISTINCT FROM 'bigint') FROM snowflake_internal.gene_partition_keys()
        JOIN pg_attribute ON (attrelid, attnum) = (rel, num) WHERE rel = partitioned_like) THEN
        key := replace(key, '.gene_key_int4_ops', '.gene_key_ops');
    END IF;
    c.statement := format('CREATE TABLE %s (%s) %s %s', name, string_agg(concat_ws(' ',
            quote_ident(attname), coalesce(types ->> attname, format_type(atttypid, atttypmod)),
            'COLLATE ' || nullif(attcollation, 0)::regcollation,
            CASE WHEN attgenerated <> '' THEN format(
                'GENERATED ALWAYS AS (%s) %s', snowflake_internal.as_written(snowflake_internal.column_default(col)),
                CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END
        ), ', ' ORDER BY attnum), 'PARTITION BY ' || snowflake_internal.as_written(key),
        CASE WHEN partitioned_like = model THEN snowflake_internal.placement(model) END)
        FROM snowflake_internal.columns_of(model) AS col;
    c.type := 'table';
    c.names := parse_ident(name);
    c.calls := ARRAY(
        SELECT snowflake_internal.schemas_called(adbin)
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = model AND attgenerated <> ''
        UNION ALL
        SELECT snowflake_internal.schemas_called(partexprs) FROM pg_partitioned_table
        WHERE partrelid = partitioned_like ORDER BY 1);
    RETURN c;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.create_twin(m snowflake_internal.move, model regclass, types jsonb, parent regclass)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := snowflake_internal.move_object(
        m, CASE model WHEN m.source THEN '_new' ELSE '_new_' || model::oid END);
    twin regclass;
BEGIN
    PERFORM snowflake_internal.run_command(snowflake_internal.table_command(model, name, types, model), m.path);
    twin := name;
    PERFORM snowflake_internal.copy_checks(m, model, twin, true, '{NOT NULL,CHECK}');
    PERFORM snowflake_internal.create_twin(m, child, types, twin)
    FROM snowflake_internal.partition_bounds(model) ORDER BY child;
    PERFORM snowflake_internal.copy_indexes(m, model, twin, true);
    PERFORM snowflake_internal.copy_settings(m, model, twin);
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, twin, definition))
    FROM snowflake_internal.read_bounds(ARRAY[model::oid]) WHERE parent IS NOT NULL;
    RETURN twin;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_repeated_defaults(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ALTER %I DROP ', m.target, ours.attname) || CASE
        WHEN ours.attidentity <> '' THEN 'IDENTITY'
        WHEN snowflake_internal.column_default(ours) = snowflake_internal.column_default(theirs) THEN 'DEFAULT'
        WHEN EXISTS (SELECT FROM snowflake_internal.drawn_sequences(m.source, ours.attname)) THEN (
            SELECT 'DEFAULT; DROP SEQUENCE ' || sequence FROM snowflake_internal.column_sequences(m.target, ours.attnum)
            WHERE sequence IN (SELECT snowflake_internal.drawn_sequences(m.target, ours.attname)) LIMIT 1) END)
    FROM snowflake_internal.columns_of(m.target) AS ours
    JOIN snowflake_internal.columns_of(m.source) AS theirs ON theirs.attname = ours.attname
    WHERE ours.attgenerated = '';
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.index_the_key(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(
        m, format('CREATE INDEX %I ON %s (%s)', m.name || '_key', m.target, snowflake_internal.listed(m.key, '%1$I')))
    WHERE NOT EXISTS (SELECT FROM snowflake_internal.unique_keys(m.target) WHERE key = m.key AND flaw IS NULL);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.shards_parent(m snowflake_internal.move) RETURNS regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE m.kind WHEN 'split' THEN (snowflake_internal.shard_of(m.source)).parent ELSE m.source END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.forerunners(m snowflake_internal.move, below integer)
RETURNS TABLE (gene integer, shard regclass)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT generate_series(remainder, below - 1, modulus), child
    FROM snowflake_internal.partition_bounds(snowflake_internal.shards_parent(m))
    WHERE m.kind <> 'split' OR child = m.source;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.create_shard(
    m snowflake_internal.move, model regclass, name text, parent regclass, bound text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shard CONSTANT text := snowflake_internal.move_object(m, name);
BEGIN
    PERFORM snowflake_internal.run_command(snowflake_internal.table_command(model, shard, '{}', model), m.path);
    PERFORM snowflake_internal.create_shard(m, child, name || CASE
                WHEN starts_with(own.relname, above.relname || '_') AND octet_length(name || suffix) <= 36 THEN suffix
                ELSE '_part' || row_number() OVER (ORDER BY child) END, shard::regclass, definition)
    FROM snowflake_internal.partition_bounds(model)
    JOIN pg_class AS own ON own.oid = child JOIN pg_class AS above ON above.oid = model,
         substr(own.relname, length(above.relname) + 1) AS suffix
    ORDER BY child;
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, shard, bound));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.create_shards(m snowflake_internal.move, modulus integer) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holder CONSTANT text := snowflake_internal.move_object(m, '_new');
BEGIN
    PERFORM snowflake_internal.run_command(
        snowflake_internal.table_command(m.source, holder, '{}', snowflake_internal.shards_parent(m)), m.path);
    PERFORM snowflake_internal.create_shard(
        m, shard, '_new_' || gene, holder::regclass, format('FOR VALUES WITH (MODULUS %s, REMAINDER %s)', modulus, gene))
    FROM snowflake_internal.forerunners(m, modulus) ORDER BY gene;
    RETURN holder;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.shard_homes(m snowflake_internal.move) RETURNS TABLE (rel oid, home oid)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    divided CONSTANT oid[] := snowflake_internal.divided_shards(m);
    shards CONSTANT snowflake_internal.partition_bound[] := ARRAY(
        SELECT b FROM snowflake_internal.partition_bounds(m.target) AS b);
BEGIN
    RETURN QUERY
    SELECT pair.*
    FROM unnest(shards) JOIN snowflake_internal.forerunners(m, shards[1].modulus) ON gene = remainder, LATERAL (
        SELECT min(oid) FILTER (WHERE root = child), min(relnamespace) FILTER (WHERE root = shard)
        FROM unnest(ARRAY[child, shard]) AS root, snowflake_internal.members(root)
        GROUP BY snowflake_internal.branch_of(oid, divided)) AS pair;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.bound_shards(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    test CONSTANT text := 'satisfies_hash_partition(%L::regclass::oid, %s, %s,';
    model CONSTANT regclass := shard FROM snowflake_internal.forerunners(m, 4096) LIMIT 1;
    old CONSTANT record := snowflake_internal.shard_of(model);
    bound text := snowflake_internal.run_as(m.owner, format('SELECT pg_get_partition_constraintdef(%s)', model::oid));
    ancestor oid;
BEGIN
    FOREACH ancestor IN ARRAY snowflake_internal.lineage(model) LOOP
        bound := replace(bound, format('(%L::oid,', ancestor), format('(%L::regclass::oid,', ancestor::regclass));
    END LOOP;
    PERFORM snowflake_internal.as_owner(m, format(
        'ALTER TABLE %s ADD CONSTRAINT snowflake_move CHECK (%s)', child, replace(
        bound, format(test, old.parent, old.modulus, old.remainder), format(test, old.parent, modulus, remainder))))
    FROM snowflake_internal.partition_bounds(m.target);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.sequence_options(sequence regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('START %s INCREMENT %s CACHE %s MINVALUE %s MAXVALUE %s %s',
                  seqstart, seqincrement, seqcache, seqmin, seqmax, CASE WHEN seqcycle THEN 'CYCLE' END)
    FROM pg_sequence WHERE seqrelid = sequence
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.furnishings(rel regclass) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s snowflake_internal.structure;
    statement text;
BEGIN
    FOR s IN SELECT * FROM snowflake_internal.structures(rel) WHERE NOT is_inherited AND kind <> 'FOREIGN KEY' LOOP
        s.body := snowflake_internal.as_written(s.body);
        statement := snowflake_internal.structure_statement(s, rel::text, s.name);
        RETURN NEXT CASE s.kind WHEN 'NOT NULL' THEN snowflake_internal.command(statement)
                                ELSE snowflake_internal.remaking(s.catalog, s.id, statement, NULL) END;
        RETURN NEXT snowflake_internal.command(snowflake_internal.index_settings(s.id, s.id));
    END LOOP;
    RETURN QUERY
    SELECT c.* FROM snowflake_internal.columns_of(rel), snowflake_internal.column_sequences(rel, attnum),
                    snowflake_internal.command(format(
        CASE WHEN is_identity THEN 'ALTER TABLE %1$s ALTER %2$I ADD GENERATED %5$s AS IDENTITY (SEQUENCE NAME %3$s);
                                    ALTER SEQUENCE %3$s AS %6$s %4$s RESTART'
             ELSE 'CREATE SEQUENCE IF NOT EXISTS %3$s AS %6$s %4$s OWNED BY %1$s.%2$I' END,
        rel, attname, sequence, snowflake_internal.sequence_options(sequence), CASE attidentity
            WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
        (SELECT seqtypid::regtype FROM pg_sequence WHERE seqrelid = sequence))) AS c;
    RETURN QUERY
    SELECT c.* FROM snowflake_internal.columns_of(rel) AS col JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum),
                    snowflake_internal.remaking('pg_attrdef', oid, format(
                        'ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', rel, attname,
                        snowflake_internal.as_written(snowflake_internal.column_default(col))), NULL) AS c
    WHERE attgenerated = '';
    RETURN QUERY SELECT c.* FROM snowflake_internal.table_settings(rel), snowflake_internal.command(
        format('ALTER TABLE ONLY %s %s', rel, action)) AS c;
    RETURN QUERY SELECT * FROM snowflake_internal.attachments('pg_class', rel);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.record_of(target regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_agg(to_jsonb(c) || jsonb_build_object('table', rel::text))
           FROM snowflake_internal.table_tree(target) AS rel, snowflake_internal.furnishings(rel) AS c;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.with_reversal(given jsonb, statement text) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(given, '[]') || jsonb_build_object('statement', statement);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.strip(m snowflake_internal.move, rel regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, head || 'NULL') FROM snowflake_internal.comments('pg_class', rel);
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE ONLY %s %s', rel, reset))
    FROM (SELECT reset FROM snowflake_internal.table_settings(rel) UNION SELECT 'REPLICA IDENTITY DEFAULT') AS actions;
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE ONLY %s ALTER %I DROP DEFAULT', rel, attname))
    FROM snowflake_internal.columns_of(rel) WHERE atthasdef AND attgenerated = '';
    PERFORM snowflake_internal.drop_structure(m, rel, s) FROM snowflake_internal.structures(rel) AS s
    WHERE NOT is_inherited ORDER BY kind = 'NOT NULL';
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.give_back(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    recorded CONSTANT text[] := ARRAY(
        SELECT rel::text FROM snowflake_internal.table_tree(m.target) AS rel
        WHERE m.given @> jsonb_build_array(jsonb_build_object('table', rel::text)));
    c snowflake_internal.command;
BEGIN
    PERFORM snowflake_internal.reset_privileges('pg_class', rel, m.path)
    FROM snowflake_internal.table_tree(m.target) AS rel;
    PERFORM snowflake_internal.as_owner(m, format('TRUNCATE %s', m.target));
    PERFORM snowflake_internal.strip(m, rel) FROM unnest(recorded::regclass[]) AS rel;
    PERFORM snowflake_internal.drop_structure(m, rel, s)
    FROM snowflake_internal.table_tree(m.target) AS rel, snowflake_internal.structures(rel) AS s
    WHERE starts_with(name, m.name || '_') AND NOT is_inherited AND snowflake_internal.is_index_like(s);

    FOR c IN SELECT found.* FROM jsonb_array_elements(m.given) AS entry,
                                 jsonb_populate_record(NULL::snowflake_internal.command, entry) AS found
             WHERE (entry ->> 'table' = ANY (recorded) OR NOT entry ? 'table') AND statement IS NOT NULL LOOP
        c.role := m.owner;
        BEGIN
            PERFORM snowflake_internal.run_command(c, m.path);
        EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR feature_not_supported
                    OR invalid_schema_name THEN
            RAISE WARNING USING
                MESSAGE = format('the undo could not restore all that %s had', m.target),
                DETAIL = format('PostgreSQL reported: %s.', SQLERRM), HINT = c.statement;
        END;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.redefine_materialized_view(view regclass, query text) RETURNS void
AS 'MODULE_PATHNAME', 'redefine_materialized_view_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.column_types(rel regclass) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT format_type(atttypid, atttypmod) FROM snowflake_internal.columns_of(rel));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.placeholder(view regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('SELECT snowflake_internal.redefine_materialized_view(%L, %L)', view,
                  concat('SELECT ', string_agg('NULL::' || type, ', ')))
           FROM unnest(snowflake_internal.column_types(view)) AS type;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.shadow_name(m snowflake_internal.move, view regclass) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('%s_%s', snowflake_internal.counterpart(m, view::text), left(md5(concat(
               xmin, ARRAY(SELECT (name, body, snowflake_internal.index_settings(id, id))
                           FROM snowflake_internal.structures(view)),
               ARRAY(SELECT action FROM snowflake_internal.table_settings(view)))), 8))
           FROM pg_class WHERE oid = view;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_shadows(m snowflake_internal.move, prefix text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.execute_with_path(format('DROP MATERIALIZED VIEW %s', oid::regclass), m.path)
    FROM pg_class
    WHERE relname > (prefix || '_')::name AND relname < (prefix || '_~')::name AND relkind = 'm'
      AND pg_has_role(relowner, 'USAGE');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.build_shadow(
    m snowflake_internal.move, view regclass, types text[], is_filled boolean)
RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class CONSTANT pg_class := (SELECT pg_class FROM pg_class WHERE oid = view);
    name CONSTANT text := format('%s.%I', class.relnamespace::regnamespace, snowflake_internal.shadow_name(m, view));
BEGIN
    m.owner := class.relowner;
    PERFORM snowflake_internal.drop_shadows(m, snowflake_internal.counterpart(m, view::text));
    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE MATERIALIZED VIEW %s %s AS SELECT %s FROM %s WITH NO DATA', name, snowflake_internal.placement(view),
        string_agg(format('%1$I::%2$s AS %1$I', attname, types[attnum]), ', '), view))
    FROM snowflake_internal.columns_of(view);
    PERFORM snowflake_internal.reset_privileges('pg_class', name::regclass, m.path);
    PERFORM snowflake_internal.copy_indexes(m, view, name::regclass, true);
    PERFORM snowflake_internal.copy_settings(m, view, name::regclass);
    PERFORM snowflake_internal.as_owner(m, format('REFRESH MATERIALIZED VIEW %1$s; ANALYZE %1$s', name))
    WHERE is_filled AND class.relispopulated;
    RETURN name;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.retype(m snowflake_internal.move, view regclass, probe regclass, shadow_name name)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types CONSTANT text[] := snowflake_internal.column_types(probe);
    class CONSTANT pg_class := (SELECT pg_class FROM pg_class WHERE oid = view);
    shadow regclass;
    renames text[];
BEGIN
    m.owner := class.relowner;
    PERFORM snowflake_internal.as_owner(m, format('DROP VIEW %s', probe));
    IF types = snowflake_internal.column_types(view) THEN
        RETURN;
    END IF;
    SELECT oid INTO shadow FROM pg_class
    WHERE (relname, relnamespace, relkind, relowner) = (shadow_name, class.relnamespace, 'm', class.relowner)
      AND snowflake_internal.column_types(oid) = types;
    shadow := coalesce(shadow, snowflake_internal.build_shadow(m, view, types, snowflake_internal.is_small(view)));

    renames := ARRAY(
        SELECT format('ALTER %s %s RENAME TO %I', CASE ours.kind WHEN 'STATISTICS' THEN ours.kind ELSE 'INDEX' END,
                      (pg_identify_object(ours.catalog, ours.id, 0)).identity, theirs.name)
        FROM snowflake_internal.structures(view) AS theirs JOIN snowflake_internal.structures(shadow) AS ours
          ON ours.name = snowflake_internal.counterpart(
              m, (pg_identify_object(theirs.catalog, theirs.id, 0)).identity));
    PERFORM snowflake_internal.as_owner(m, snowflake_internal.placeholder(shadow));
    PERFORM snowflake_internal.as_owner(
        m, format('DROP MATERIALIZED VIEW %s; ALTER MATERIALIZED VIEW %s RENAME TO %I', view, shadow, class.relname));
    PERFORM snowflake_internal.execute_with_path(rename, m.path) FROM unnest(renames) AS rename;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.retyping(m snowflake_internal.move, view regclass)
RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    probe CONSTANT text := format('%s.%I', relnamespace::regnamespace, m.name || '_probe')
        FROM pg_class WHERE oid = view;
    c snowflake_internal.command := snowflake_internal.remaking(
        'pg_class', view, NULL, snowflake_internal.owner_of(view));
BEGIN
    c.type := NULL;
    c.statement := format('CREATE VIEW %s AS %s', probe, pg_get_viewdef(view));
    RETURN NEXT c;
    m.shape := NULL;
    m.given := NULL;
    RETURN NEXT snowflake_internal.command(format(
        'SELECT snowflake_internal.retype(%L, %L, %L, %L)', m, view, probe, snowflake_internal.shadow_name(m, view)));
END $$;

CREATE TYPE snowflake_internal.dependent AS (catalog regclass, id oid, part integer, depth integer, is_rebuilt boolean);

CREATE OR REPLACE FUNCTION snowflake_internal.direct_dependents(catalog regclass, id oid, tables oid[])
RETURNS TABLE (class regclass, object oid, part integer, col integer, uses_type boolean)
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    row_types CONSTANT oid[] := (
        SELECT ARRAY[oid, typarray] FROM pg_type
        WHERE oid = (SELECT reltype FROM pg_class WHERE (catalog, id) = (tableoid, oid)));
BEGIN
    RETURN QUERY
    SELECT CASE WHEN view IS NULL THEN classid::regclass ELSE 'pg_class' END, coalesce(view, objid),
           objsubid, refobjsubid, refclassid = 'pg_type'::regclass
    FROM (SELECT * FROM pg_depend WHERE (refclassid, refobjid) = (catalog, id)
          UNION ALL
          SELECT * FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = ANY (row_types)) AS link,
         LATERAL (SELECT min(ev_class) FROM pg_rewrite
                  WHERE (classid, objid, rulename) = (tableoid, oid, '_RETURN')) AS rule (view),
         LATERAL (SELECT refclassid = 'pg_class'::regclass) AS of (relation)
    WHERE deptype IN ('n', 'a') AND NOT CASE classid
        WHEN 'pg_class'::regclass THEN relation AND deptype = 'a'
        WHEN 'pg_statistic_ext'::regclass THEN relation
        WHEN 'pg_attrdef'::regclass THEN relation AND (SELECT adrelid = ANY (tables) FROM pg_attrdef WHERE oid = objid)
        WHEN 'pg_constraint'::regclass THEN
            relation AND (SELECT contype = 'f' OR conrelid = id FROM pg_constraint WHERE oid = objid)
        WHEN 'pg_trigger'::regclass THEN (
            SELECT tgisinternal OR tgparentid <> 0 OR EXISTS (
                SELECT FROM pg_proc WHERE oid = tgfoid AND proname ~ '^snowflake_move_[0-9]+$'
                    AND proowner = snowflake_internal.owner_of(tgrelid))
            FROM pg_trigger WHERE oid = objid)
        ELSE view IS NOT NULL
            AND (view = id OR (SELECT relname ~ '^snowflake_move_[0-9]+_' FROM pg_class WHERE oid = view))
        END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.dependents(tables oid[], retyped text[]) RETURNS SETOF snowflake_internal.dependent
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE found (catalog, id, part, depth, is_rebuilt) AS (
        SELECT 'pg_class'::regclass, unnest(tables), 0, 0, true
        UNION
        SELECT class, object, next.part, depth + 1, depth > 0 OR uses_type OR id || '.' || col = ANY (retyped)
        FROM found, snowflake_internal.direct_dependents(catalog, id, tables) AS next
        WHERE is_rebuilt AND depth < 1000 AND (depth = 0 OR catalog = 'pg_proc'::regclass OR EXISTS (
            SELECT FROM pg_class WHERE (catalog, id) = (tableoid, oid) AND relkind IN ('v', 'm')))
    )
    SELECT catalog, id, max(part), max(depth), bool_or(
        is_rebuilt OR catalog NOT IN ('pg_class'::regclass, 'pg_proc'::regclass))
    FROM found WHERE depth > 0 GROUP BY catalog, id ORDER BY 4, 1, 2;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.move_dependents(m snowflake_internal.move) RETURNS SETOF snowflake_internal.dependent
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT *
        FROM snowflake_internal.dependents(snowflake_internal.twinned_tables(m), snowflake_internal.retyped_columns(m));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.enabling(rel regclass, state "char", kind text, name name) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN concat('; ALTER TABLE ' || rel
        || CASE state WHEN 'D' THEN ' DISABLE' WHEN 'R' THEN ' ENABLE REPLICA' WHEN 'A' THEN ' ENABLE ALWAYS' END
        || format(' %s %I', kind, name));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.recipe(
    d snowflake_internal.dependent, OUT host regclass, OUT owner regrole, OUT statement text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE d.catalog
    WHEN 'pg_class'::regclass THEN
        SELECT oid, CASE relkind
            WHEN 'v' THEN format('CREATE OR REPLACE VIEW %s %s AS %s', oid::regclass,
                                 'WITH ' || snowflake_internal.option_list(reloptions), query)
            ELSE format('SELECT snowflake_internal.redefine_materialized_view(%L, %L)', oid::regclass, query) END
        INTO host, statement FROM pg_class, snowflake_internal.as_written(pg_get_viewdef(oid)) AS query
        WHERE oid = d.id AND relpersistence = 'p' AND (relkind = 'v' OR relkind = 'm' AND d.part = 0);
    WHEN 'pg_proc'::regclass THEN
        SELECT proowner, CASE WHEN prosqlbody IS NULL THEN pg_get_functiondef(oid)
                              ELSE snowflake_internal.as_written(pg_get_functiondef(oid)) END
        INTO owner, statement FROM pg_proc
        WHERE oid = d.id AND prokind IN ('f', 'p') AND pronamespace <> pg_my_temp_schema()
          AND NOT pg_is_other_temp_schema(pronamespace);
    WHEN 'pg_rewrite'::regclass THEN
        SELECT ev_class, snowflake_internal.as_written(pg_get_ruledef(oid))
                         || snowflake_internal.enabling(ev_class, ev_enabled, 'RULE', rulename)
        INTO host, statement FROM pg_rewrite WHERE oid = d.id;
    WHEN 'pg_trigger'::regclass THEN
        SELECT tgrelid, snowflake_internal.as_written(pg_get_triggerdef(oid))
                        || snowflake_internal.enabling(tgrelid, tgenabled, 'TRIGGER', tgname)
        INTO host, statement FROM pg_trigger WHERE oid = d.id;
    WHEN 'pg_policy'::regclass THEN
        SELECT polrelid, snowflake_internal.as_written(format(
            'CREATE POLICY %I ON %s AS %s FOR %s TO %s %s %s', polname, polrelid::regclass,
            CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
            CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                        WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
            (SELECT string_agg(snowflake_internal.role_name(role), ', ') FROM unnest(polroles) AS role),
            'USING (' || pg_get_expr(polqual, polrelid) || ')',
            'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'))
        INTO host, statement FROM pg_policy WHERE oid = d.id;
    WHEN 'pg_attrdef'::regclass THEN
        SELECT adrelid, format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname,
                               snowflake_internal.as_written(pg_get_expr(adbin, adrelid)))
        INTO host, statement FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE oid = d.id AND attgenerated = '';
    WHEN 'pg_publication_rel'::regclass THEN
        SELECT prrelid, pubowner, format(
            'ALTER PUBLICATION %I ADD TABLE ONLY %s %s %s', pubname, prrelid::regclass,
            (SELECT '(' || string_agg(quote_ident(attname), ', ') || ')'
             FROM snowflake_internal.columns_of(prrelid) WHERE attnum = ANY (prattrs)),
            'WHERE (' || snowflake_internal.as_written(pg_get_expr(prqual, prrelid)) || ')')
        INTO host, owner, statement
        FROM pg_publication_rel AS member JOIN pg_publication ON pg_publication.oid = prpubid WHERE member.oid = d.id;
    ELSE
        NULL;
    END CASE;
    owner := coalesce(owner, snowflake_internal.owner_of(host));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.creation(d snowflake_internal.dependent) RETURNS snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE d.catalog WHEN 'pg_publication_rel'::regclass THEN snowflake_internal.command(statement)
                          ELSE snowflake_internal.remaking(d.catalog, d.id, statement, owner) END
           FROM snowflake_internal.recipe(d);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.removal(d snowflake_internal.dependent) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(
        (SELECT format('ALTER PUBLICATION %I DROP TABLE ONLY %s', pubname, prrelid::regclass)
         FROM pg_publication_rel AS member JOIN pg_publication ON pg_publication.oid = prpubid
         WHERE (d.catalog, d.id) = (member.tableoid, member.oid)),
        (SELECT format('ALTER TABLE ONLY %s ALTER %I DROP DEFAULT', adrelid::regclass, attname)
         FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
         WHERE (d.catalog, d.id) = (pg_attrdef.tableoid, oid)),
        (SELECT format('DROP %s %s', type, identity) FROM pg_identify_object(d.catalog, d.id, 0)));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.functions_typed_by(rels oid[]) RETURNS SETOF pg_catalog.pg_proc
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    pattern CONSTANT text := format(
        '(?<![\w$])(%s)\s*(%%\s*rowtype|\[\s*\]|\.\w+\s*%%\s*type)',
        string_agg(snowflake_internal.regexp_quote(lower(replace(relname, '"', ''))), '|'))
        FROM pg_class WHERE oid = ANY (rels) AND NOT relispartition HAVING count(*) > 0;
BEGIN
    RETURN QUERY
    SELECT * FROM pg_proc AS function
    WHERE oid >= 16384 AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql') AND CASE
        WHEN NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (function.tableoid, function.oid, 'e'))
        THEN lower(replace(prosrc, '"', '')) ~ pattern END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.give_identity(rel regclass, col name, generated text, sequence regclass, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stand_in CONSTANT text := snowflake_internal.stand_in_for(sequence);
BEGIN
    PERFORM snowflake_internal.execute_with_path(
        format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s)',
               rel, col, generated, stand_in), path);
    PERFORM snowflake_internal.replace_identity_sequence(stand_in, sequence);
    PERFORM snowflake_internal.execute_with_path(format('DROP SEQUENCE %s', stand_in), path);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.sequence_moves(rel regclass, twin regclass, path text)
RETURNS TABLE (removal snowflake_internal.command, creation snowflake_internal.command)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT snowflake_internal.command(format(CASE WHEN is_identity
               THEN 'SELECT snowflake_internal.free_identity_sequence(%1$L, %4$L);
                     ALTER TABLE %2$s ALTER %3$I DROP IDENTITY'
               ELSE 'ALTER SEQUENCE %s OWNED BY NONE' END, sequence, rel, attname, path),
               snowflake_internal.owner_of(rel)),
           snowflake_internal.command(format(
               CASE WHEN is_identity THEN 'SELECT snowflake_internal.give_identity(%2$L, %3$L, %4$L, %1$L, %5$L)'
                                ELSE 'ALTER SEQUENCE %s OWNED BY %s.%I' END,
                           sequence, rel, attname, CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, path),
                    snowflake_internal.owner_of(rel))
    FROM snowflake_internal.columns_of(rel) AS col, snowflake_internal.column_sequences(rel, attnum)
    WHERE NOT (is_identity AND (SELECT atthasdef FROM pg_attribute WHERE (attrelid, attname) = (twin, col.attname)));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.default_moves(m snowflake_internal.move)
RETURNS TABLE (removal snowflake_internal.command, creation snowflake_internal.command)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH pairs AS MATERIALIZED (SELECT * FROM snowflake_internal.move_pairs(m) WITH ORDINALITY WHERE kinship <> 'part')
    SELECT snowflake_internal.command(
        CASE WHEN kinship = 'twin' THEN format('ALTER TABLE %s ALTER %I DROP DEFAULT', model, col.attname) END),
           CASE WHEN def.oid IS NULL THEN snowflake_internal.command(format('%s DROP DEFAULT', alter_column))
                ELSE snowflake_internal.renamed(snowflake_internal.remaking('pg_attrdef', def.oid, format(
                         '%s SET DEFAULT %s', alter_column,
                         snowflake_internal.as_written(snowflake_internal.column_default(col))), m.owner), name) END
    FROM pairs, snowflake_internal.columns_of(model) AS col
    LEFT JOIN pg_attrdef AS def ON (adrelid, adnum) = (attrelid, attnum),
         LATERAL (SELECT CASE kinship WHEN 'twin' THEN model ELSE rel END::text) AS after (name),
         format('ALTER TABLE %s %s ALTER %I',
                CASE WHEN rel <> m.target THEN 'ONLY' END, name, col.attname) AS alter_column
    WHERE col.attgenerated = '' AND (kinship = 'twin' OR snowflake_internal.replaces_shards(m.kind))
      AND (col.atthasdef OR kinship = 'twin'
           AND (SELECT atthasdef FROM pg_attribute WHERE (attrelid, attname) = (m.source, col.attname)))
      AND NOT (SELECT atthasdef OR attidentity <> '' FROM pg_attribute WHERE (attrelid, attname) = (rel, col.attname))
    ORDER BY ordinality;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.extend_sequences(m snowflake_internal.move, brought oid[]) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    drawn record;
BEGIN
    FOR drawn IN
        SELECT sequence, attname, wide.atttypid::regtype AS type, seqtypid::regtype AS old_type,
               wide.attlen > narrow.attlen AND (SELECT typlen FROM pg_type
                                                WHERE oid = seqtypid) < wide.attlen AS is_short,
               attname = m.key[1] AND seqincrement > 0 AS is_key
        FROM snowflake_internal.columns_of(m.source) AS wide
        JOIN snowflake_internal.columns_of(m.target) AS narrow USING (attname),
             snowflake_internal.drawn_sequences(m.source, attname) AS sequence JOIN pg_sequence ON seqrelid = sequence
        WHERE snowflake_internal.owner_of(sequence) = m.owner AND wide.atttypid = ANY ('{int2,int4,int8}'::regtype[])
    LOOP
        IF drawn.is_short THEN
            PERFORM snowflake_internal.as_owner(m, format('ALTER SEQUENCE %s AS %s', drawn.sequence, drawn.type));
            m.given := snowflake_internal.with_reversal(
                m.given, format('ALTER SEQUENCE %s AS %s', drawn.sequence, drawn.old_type));
        END IF;
        PERFORM snowflake_internal.on_rows(m, format(
            'SELECT pg_catalog.setval(%1$L, highest)
             FROM %1$s, (SELECT pg_catalog.max(%2$I)::bigint FROM %3$s) AS keys (highest)
             WHERE NOT is_called AND highest OPERATOR(pg_catalog.>=) last_value',
            drawn.sequence, drawn.attname, m.source))
        WHERE drawn.is_key AND drawn.sequence = ANY (brought);
    END LOOP;
    RETURN m.given;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.open_identities(m snowflake_internal.move) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    col name;
BEGIN
    FOR col IN SELECT attname FROM snowflake_internal.columns_of(m.target) WHERE attidentity = 'a' LOOP
        PERFORM snowflake_internal.as_owner(
            m, format('ALTER TABLE %s ALTER %I SET GENERATED BY DEFAULT', m.target, col));
        m.given := snowflake_internal.with_reversal(
            m.given, format('ALTER TABLE %s ALTER %I SET GENERATED ALWAYS', m.source, col));
    END LOOP;
    RETURN m.given;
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

CREATE OR REPLACE FUNCTION snowflake_internal.key_obstacles(source regclass, successor regclass)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT conrelid::regclass::text, format('Foreign key %I of %s %s.', conname, conrelid::regclass, why), NULL
    FROM snowflake_internal.move_keys(source) AS key, LATERAL (
        SELECT 'has an action that changes a partition key, which can come along only on PostgreSQL 18 and later'
        WHERE NOT (snowflake_internal.abilities()).postpones_partitioned_keys
          AND (confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('n', 'd')) AND EXISTS (
              SELECT FROM snowflake_internal.members(CASE conrelid WHEN source THEN successor ELSE conrelid END)
              JOIN pg_depend ON (classid, objid, refobjid, deptype) = ('pg_class'::regclass, oid, oid, 'i')
              JOIN pg_attribute AS theirs ON (attrelid, attnum) = (oid, objsubid)
              JOIN pg_attribute AS ours ON (ours.attrelid, ours.attname) = (conrelid, theirs.attname)
              WHERE ours.attnum = ANY (conkey))
        UNION ALL
        SELECT format('must be added again, which takes the privilege REFERENCES on %s', confrelid::regclass)
        WHERE NOT (SELECT every(has_column_privilege(confrelid, num, 'REFERENCES')) FROM unnest(confkey) AS num)
        UNION ALL
        SELECT format('needs a key that the primary key of %s replaces', successor)
        WHERE confrelid = source AND successor <> source AND (SELECT indisprimary
                                                              FROM pg_index WHERE indexrelid = conindid)
          AND EXISTS (SELECT FROM pg_index WHERE indrelid = successor AND indisprimary)
          AND NOT EXISTS (SELECT FROM snowflake_internal.unique_keys(successor) AS ours,
                                      snowflake_internal.unique_keys(source) AS theirs
                          WHERE theirs.index = conindid AND ours.key <@ theirs.key AND ours.key @> theirs.key)
    ) AS found (why);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.keys_to_add(m snowflake_internal.move)
RETURNS snowflake_internal.foreign_key[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    orphans CONSTANT oid[] := snowflake_internal.orphans(m.source, m.kind, snowflake_internal.twinned_tables(m));
BEGIN
    RETURN ARRAY(
        SELECT ROW(CASE kinship WHEN 'heir' THEN rel ELSE conrelid::regclass END, conname,
                   pg_get_constraintdef(oid), convalidated,
                   obj_description(oid, 'pg_constraint'))::snowflake_internal.foreign_key
        FROM snowflake_internal.move_keys(m.source)
        LEFT JOIN snowflake_internal.move_pairs(m) ON model = conrelid AND kinship <> 'part'
        WHERE kinship IS NOT NULL OR conrelid <> ALL (orphans)
        ORDER BY oid, rel);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.key_change(rel regclass, statement text) RETURNS snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(rel);
BEGIN
    RETURN snowflake_internal.command(statement, CASE
        WHEN EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = ANY (lineage) AND partexprs IS NOT NULL)
        THEN snowflake_internal.owner_of(rel) END);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.add_key(rel regclass, name name, body text, comment text, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.run_command(snowflake_internal.key_change(rel, format(
        'ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
        rel, name, body, comment)), path);
END $$;

CREATE TYPE snowflake_internal.key_action AS (key text, tbl text, name name, id oid);

CREATE OR REPLACE FUNCTION snowflake_internal.key_actions(rel regclass) RETURNS SETOF snowflake_internal.key_action
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE copies (id, key) AS (
        SELECT oid, format('%s.%I', coalesce(pg_partition_root(conrelid), conrelid::regclass), conname)
        FROM snowflake_internal.move_keys(rel)
        UNION ALL
        SELECT oid, key FROM copies, LATERAL (SELECT oid FROM pg_constraint WHERE conparentid = id OFFSET 0) AS copy
    )
    SELECT concat(key, ' ', tgtype), tgrelid::regclass::text, tgname, oid
    FROM copies, LATERAL (SELECT * FROM pg_trigger WHERE tgconstraint = id OFFSET 0) AS own
    WHERE starts_with(tgname, 'RI_ConstraintTrigger_a_') AND EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = own.tgrelid AND tgconstraint <> own.tgconstraint
                                 AND starts_with(tgname, 'RI_ConstraintTrigger_a_'));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.rename_key_action(trigger oid, name text) RETURNS void
AS 'MODULE_PATHNAME', 'rename_key_action_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.keep_firing_order(rel regclass, before snowflake_internal.key_action[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.rename_key_action(
        new.id, substring(coalesce(same.name, first.name), '^[A-Za-z_]+[0-9]+') || '_' || new.id)
    FROM snowflake_internal.key_actions(rel) AS new
    JOIN (SELECT key, min(name::text COLLATE "C") AS name FROM unnest(before) GROUP BY key) AS first USING (key)
    LEFT JOIN (SELECT key, tbl, min(name::text COLLATE "C") AS name FROM unnest(before)
               GROUP BY key, tbl) AS same USING (key, tbl)
    WHERE new.id NOT IN (SELECT id FROM unnest(before));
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

CREATE OR REPLACE FUNCTION snowflake_internal.lock_all_tables_in_share_mode() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.lock_patiently('replace a publication', $query$
        SELECT ARRAY(SELECT snowflake_internal.lock_on(oid, 'SHARE') FROM pg_class
                     WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence = 'p' ORDER BY oid)$query$,
        '{}', 'pg_catalog, pg_temp');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.republication(pub pg_catalog.pg_publication, contents text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(E'\n', 'BEGIN;', 'SELECT snowflake_internal.lock_all_tables_in_share_mode();',
        format('DROP PUBLICATION %I;', pub.pubname),
        format('CREATE PUBLICATION %I FOR %s WITH (publish = %L, publish_via_partition_root = %s%s);',
               pub.pubname, contents,
               concat_ws(', ', CASE WHEN pub.pubinsert THEN 'insert' END, CASE WHEN pub.pubupdate THEN 'update' END,
                         CASE WHEN pub.pubdelete THEN 'delete' END, CASE WHEN pub.pubtruncate THEN 'truncate' END),
               pub.pubviaroot::text,
               CASE WHEN to_jsonb(pub) ->> 'pubgencols' = 's' THEN ', publish_generated_columns = stored' END),
        format('ALTER PUBLICATION %I OWNER TO %s;', pub.pubname, pub.pubowner::regrole),
        format('COMMENT ON PUBLICATION %I IS ', pub.pubname) || quote_literal(
            obj_description(pub.oid, 'pg_publication')) || ';',
        'COMMIT;')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.way_from_all_tables(pub pg_catalog.pg_publication, target regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
        E'As a superuser, make it a publication of the same schemas. This locks every table IN SHARE MODE for a '
        'moment:\n%s\nWhen the move has been finished, this takes that back:\n%s',
        snowflake_internal.republication(
            pub, 'TABLES IN SCHEMA ' || string_agg(DISTINCT relnamespace::regnamespace::text, ', ')),
        snowflake_internal.republication(pub, 'ALL TABLES'))
    FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence = 'p'
      AND relnamespace::regnamespace::text !~ '^snowflake_move_[0-9]+$'
      AND oid NOT IN (SELECT snowflake_internal.table_tree(target))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.replication_obstacles(
    source regclass, target regclass, orphans oid[], changes_partitions boolean, changes_types boolean)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(source);
    staying CONSTANT oid[] := ARRAY(SELECT unnest(lineage) EXCEPT SELECT unnest(orphans));
BEGIN
    RETURN QUERY
    SELECT format('publication %I', pubname), found.* FROM snowflake_internal.publications_of(lineage) AS pub, LATERAL (
        SELECT format('Publication %I is FOR ALL TABLES, and so would send the copy of %s too.', pubname, source),
               snowflake_internal.way_from_all_tables(pub, target)
        WHERE puballtables
        UNION ALL
        SELECT format('Publication %I sends the rows of %s under the names of its partitions, which would change.',
                      pubname, source),
               format('Publish the parent, and run ALTER PUBLICATION %I SET (publish_via_partition_root = true). Each '
                      'subscriber must then refresh its subscription '
                      'WITH (copy_data = false), while writes are stopped.', pubname)
        WHERE changes_partitions
          AND NOT (pubviaroot AND pub.oid IN (SELECT oid FROM snowflake_internal.publications_of(staying)))
    ) AS found;

    RETURN QUERY
    SELECT target::text, format('The target %s is in publication %I.', target, pubname),
           'Put the target and its partitions in a schema that is not published, and in no publication.'
    FROM snowflake_internal.publications_of(ARRAY(SELECT snowflake_internal.table_tree(target)::oid))
    WHERE NOT puballtables AND target IS NOT NULL;

    -- Such a partition would stay in its schema, and be sent the mirrored changes.
    RETURN QUERY
    SELECT orphan.oid::regclass::text,
           format('Partition %s is in another schema than %s, and that schema is published.',
                  orphan.oid::regclass, source), NULL
    FROM pg_class AS orphan, pg_class AS root
    WHERE orphan.oid = ANY (orphans) AND root.oid = source AND orphan.relnamespace <> root.relnamespace
      AND source <> ALL (orphans) AND target IS NOT NULL AND (SELECT relname !~ '^snowflake_move_'
                                                              FROM pg_class WHERE oid = target)
      AND orphan.relnamespace IN (SELECT pnnspid FROM pg_publication_namespace);

    RETURN QUERY
    SELECT format('subscription %I', subname), found.*
    FROM pg_subscription_rel, LATERAL (SELECT subname, subbinary FROM pg_subscription
                                       WHERE oid = srsubid) AS own, LATERAL (
        SELECT format(
            'Subscription %I fills partition %s by its name, which would change.', subname, srrelid::regclass),
               'Have the publisher send its rows with publish_via_partition_root.'
        WHERE srrelid = ANY (orphans)
        UNION ALL
        SELECT format('Subscription %I has not finished its first copy of %s.', subname, srrelid::regclass),
               'Call again when pg_subscription_rel shows the table as ready.'
        WHERE srsubstate <> 'r'
        UNION ALL
        SELECT format('Subscription %I is binary, and would stop while the types of %s differ from the publisher''s.',
                      subname, srrelid::regclass),
               format('Run ALTER SUBSCRIPTION %I SET (binary = false), and take that '
                      'back when both sides have changed.', subname)
        WHERE subbinary AND changes_types
    ) AS found
    WHERE srrelid = ANY (lineage);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.identity_obstacles(m snowflake_internal.move)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT m.target::text, format(
        'The primary key of %s is no replica identity for publication %I.', m.target, pubname),
           'It must have the columns of the old key, and only columns that the publication sends.'
    FROM snowflake_internal.publications_of(snowflake_internal.lineage(m.source)) AS pub,
         snowflake_internal.unique_keys(m.target) AS ours
    JOIN pg_index ON indexrelid = ours.index
    WHERE indisprimary AND (pubupdate OR pubdelete) AND (NOT ours.key @> m.key OR EXISTS (
        SELECT FROM pg_publication_rel, snowflake_internal.columns_of(m.source)
        WHERE (prpubid, prrelid) = (pub.oid, m.source) AND attname = ANY (ours.key) AND attnum <> ALL (prattrs)))
      AND ours.key NOT IN (SELECT key FROM snowflake_internal.unique_keys(m.source));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.replace_subscribed_table(subscription oid, old regclass, new regclass) RETURNS void
AS 'MODULE_PATHNAME', 'replace_subscribed_table_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE OR REPLACE FUNCTION snowflake_internal.hand_over_subscriptions(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.replace_subscribed_table(srsubid, model, rel)
    FROM pg_subscription_rel JOIN snowflake_internal.move_pairs(m) ON model = srrelid WHERE kinship = 'twin';
END $$;

CREATE TYPE snowflake_internal.swap AS (
    kind text, old oid, new oid, old_schema regnamespace, old_name name, new_schema regnamespace, new_name name);

CREATE OR REPLACE FUNCTION snowflake_internal.swaps(m snowflake_internal.move) RETURNS SETOF snowflake_internal.swap
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE twins AS MATERIALIZED (
        SELECT model::oid, rel::oid FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin'
    ), indexes (theirs, ours) AS (
        SELECT a.indexrelid, b.indexrelid
        FROM twins JOIN pg_index AS a ON a.indrelid = model JOIN pg_index AS b ON b.indrelid = rel
        WHERE (SELECT relname FROM pg_class WHERE oid = b.indexrelid) IN (
            SELECT snowflake_internal.counterpart(m, unnest(ARRAY[oid::regclass::text, relname]))
            FROM pg_class WHERE oid = a.indexrelid)
        UNION
        SELECT child.* FROM indexes, LATERAL (
            SELECT a.indexrelid, b.indexrelid
            FROM pg_inherits AS above_a JOIN pg_index AS a ON a.indexrelid = above_a.inhrelid
            JOIN twins ON model = a.indrelid JOIN pg_index AS b ON b.indrelid = rel
            WHERE above_a.inhparent = theirs AND (SELECT inhparent FROM pg_inherits
                                                  WHERE inhrelid = b.indexrelid) = ours
              AND (SELECT relname !~ '^snowflake_move_[0-9]+_[0-9a-f]{12}$' FROM pg_class
                   WHERE oid = b.indexrelid)) AS child
    )
    SELECT kind, a.oid, b.oid, a.relnamespace::regnamespace, a.relname, b.relnamespace::regnamespace, b.relname
    FROM (SELECT 'TABLE', * FROM twins UNION ALL SELECT 'INDEX', * FROM indexes) AS both_kinds (kind, model, rel),
         LATERAL (SELECT * FROM pg_class WHERE oid = model OFFSET 0) AS a,
         LATERAL (SELECT * FROM pg_class WHERE oid = rel OFFSET 0) AS b
    UNION ALL
    SELECT 'STATISTICS', a.oid, b.oid, NULL, a.stxname, NULL, b.stxname
    FROM twins JOIN pg_statistic_ext AS a ON a.stxrelid = model JOIN pg_statistic_ext AS b ON b.stxrelid = rel
    WHERE b.stxname IN (snowflake_internal.counterpart(m, (pg_identify_object(a.tableoid, a.oid, 0)).identity),
                        snowflake_internal.counterpart(m, a.stxname))
    UNION ALL
    -- A partition without a twin follows its root, if the two share a schema.
    SELECT 'TABLE', CASE root WHEN m.source THEN member.oid END, CASE root WHEN m.target THEN member.oid END,
           a.relnamespace, NULL, b.relnamespace, NULL
    FROM twins JOIN pg_class AS a ON a.oid = model JOIN pg_class AS b ON b.oid = rel,
         LATERAL (VALUES (model, a.relnamespace), (rel, b.relnamespace)) AS roots (root, home),
         snowflake_internal.members(root) AS member
    WHERE model = m.source AND member.relnamespace = home AND member.oid NOT IN (
        SELECT unnest(ARRAY[model, rel]) FROM twins);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.relocate(
    m snowflake_internal.move, kind text, id oid, schema regnamespace, name name)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s SET SCHEMA %s', id::regclass, schema))
    FROM pg_class WHERE oid = id AND relnamespace <> schema AND kind = 'TABLE';
    IF name IS NOT NULL THEN
        PERFORM snowflake_internal.run_under(snowflake_internal.command(format(
            'ALTER %s %s RENAME TO %I', kind, CASE kind
            WHEN 'STATISTICS' THEN (pg_identify_object('pg_statistic_ext'::regclass, id, 0)).identity
            ELSE id::regclass::text END, name), CASE WHEN kind <> 'STATISTICS' THEN m.owner END), m.path);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.swap_names(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    swaps CONSTANT snowflake_internal.swap[] := ARRAY(
        SELECT s FROM snowflake_internal.swaps(m) AS s ORDER BY kind <> 'TABLE');
    s snowflake_internal.swap;
BEGIN
    FOR place IN REVERSE cardinality(swaps) .. 1 LOOP
        s := swaps[place];
        PERFORM snowflake_internal.relocate(m, s.kind, s.old, NULL, m.name || '_swap_' || s.old)
        WHERE s.old_name IS NOT NULL;
        PERFORM snowflake_internal.relocate(m, s.kind, s.old, m.schema, NULL) WHERE s.old_schema <> s.new_schema;
    END LOOP;
    FOREACH s IN ARRAY swaps LOOP
        PERFORM snowflake_internal.relocate(m, s.kind, s.new, s.old_schema, s.old_name);
    END LOOP;
    FOREACH s IN ARRAY swaps LOOP
        PERFORM snowflake_internal.relocate(m, s.kind, s.old, s.new_schema, s.new_name);
    END LOOP;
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

    -- pg_upgrade to PostgreSQL 18 names each NOT NULL constraint after its table. Those of a
    -- partitioned table and its partitions can't be renamed apart.
    PERFORM snowflake_internal.as_owner(
        m, format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', conrelid::regclass, conname, wanted))
    FROM pg_constraint AS con JOIN pg_class ON pg_class.oid = conrelid, substr(conname, length(gone) + 1) AS suffix,
         CAST(snowflake_internal.shortened(successor, suffix) || suffix AS name) AS wanted
    WHERE conrelid = ANY (rels) AND (contype, coninhcount, relkind) = ('n', 0, 'r')
      AND starts_with(conname, gone || '_')
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conname) = (con.conrelid, wanted));
END $$;

CREATE TYPE snowflake_internal.switch_plan AS (
    key_removals snowflake_internal.command[],
    removals snowflake_internal.command[],
    creations snowflake_internal.command[],
    keys snowflake_internal.foreign_key[],
    actions snowflake_internal.key_action[],
    stored text[]   -- the materialized views that are rebuilt and have rows
);

CREATE OR REPLACE FUNCTION snowflake_internal.inheritance(m snowflake_internal.move) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT (c).* FROM snowflake_internal.table_tree(m.target) AS part
    LEFT JOIN snowflake_internal.move_pairs(m) ON rel = part, LATERAL (
        SELECT snowflake_internal.row_security(part::text, is_secured, is_forced)
        FROM snowflake_internal.row_security_at(coalesce(model, m.source))
        UNION ALL
        SELECT snowflake_internal.grants('pg_class', model, part::text) WHERE kinship = 'heir'
        UNION ALL
        SELECT snowflake_internal.command(format('COMMENT ON TABLE %s IS %L', part, description)) FROM pg_description
        WHERE kinship = 'heir' AND (objoid, classoid, objsubid) = (model, 'pg_class'::regclass, 0)
    ) AS found (c)
    WHERE kinship IS DISTINCT FROM 'twin' AND part <> m.target;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.with_dependent(plan snowflake_internal.switch_plan, m snowflake_internal.move,
                                                  d snowflake_internal.dependent) RETURNS snowflake_internal.switch_plan
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored CONSTANT pg_class := pg_class FROM pg_class WHERE (tableoid, oid, relkind) = (d.catalog, d.id, 'm');
BEGIN
    IF d.is_rebuilt AND stored.oid IS NOT NULL THEN
        plan.removals := snowflake_internal.command(snowflake_internal.placeholder(d.id)) || plan.removals;
        plan.creations := plan.creations || ARRAY(SELECT snowflake_internal.retyping(m, d.id));
        plan.stored := plan.stored || ARRAY(SELECT d.id::regclass::text WHERE stored.relispopulated);
    ELSIF d.is_rebuilt THEN
        plan.removals := snowflake_internal.command(snowflake_internal.removal(d)) || plan.removals;
    END IF;
    plan.creations := plan.creations || snowflake_internal.creation(d)
        || ARRAY(SELECT snowflake_internal.attachments(d.catalog, d.id) WHERE d.is_rebuilt);
    RETURN plan;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.recompilations(rels oid[]) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT c.* FROM snowflake_internal.functions_typed_by(rels), snowflake_internal.command(format(
        'ALTER ROUTINE %s SECURITY %s', oid::regprocedure, CASE WHEN prosecdef THEN 'DEFINER' ELSE 'INVOKER' END)) AS c
    WHERE pg_has_role(proowner, 'USAGE');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.plan_switch(m snowflake_internal.move) RETURNS snowflake_internal.switch_plan
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan snowflake_internal.switch_plan;
    twinned CONSTANT oid[] := snowflake_internal.twinned_tables(m);
    replaced oid[] := twinned;
    d snowflake_internal.dependent;
BEGIN
    FOR d IN SELECT * FROM snowflake_internal.move_dependents(m) LOOP
        plan := snowflake_internal.with_dependent(plan, m, d);
        replaced := replaced || ARRAY(SELECT d.id WHERE d.is_rebuilt);
    END LOOP;
    SELECT array_agg(removal) || plan.removals || ARRAY(SELECT snowflake_internal.inheritance(m)),
           plan.creations || array_agg(creation)
    INTO plan.removals, plan.creations
    FROM (SELECT * FROM snowflake_internal.default_moves(m)
          UNION ALL
          SELECT moved.*
          FROM snowflake_internal.move_pairs(m), snowflake_internal.sequence_moves(model, rel, m.path) AS moved
          WHERE kinship = 'twin'
          UNION ALL
          SELECT NULL, snowflake_internal.attachments('pg_class', unnest(twinned))
          UNION ALL
          SELECT NULL, snowflake_internal.recompilations(replaced)) AS moved;

    plan.key_removals := ARRAY(
        SELECT snowflake_internal.key_change(
            conrelid, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname))
        FROM snowflake_internal.move_keys(m.source));
    plan.keys := snowflake_internal.keys_to_add(m);
    plan.actions := ARRAY(SELECT snowflake_internal.key_actions(m.source));
    RETURN plan;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.table_obstacles(root regclass, owner regrole)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT oid::regclass::text, format('Table %s is managed by Citus.', oid::regclass),
           'Use ALTER TABLE or alter_distributed_table(), or call undistribute_table() first.'
    FROM snowflake_internal.members(root) WHERE oid IN (SELECT rel FROM snowflake_internal.citus_tables())
    UNION ALL
    SELECT member.oid::regclass::text, format('Table %s %s.', member.oid::regclass, why), NULL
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
        SELECT format('is in schema %s, on which %s lacks CREATE', relnamespace::regnamespace, owner)
        WHERE NOT has_schema_privilege(owner, relnamespace, 'CREATE')
        UNION ALL
        SELECT format('has %I, which names the table itself', name) FROM snowflake_internal.structures(member.oid)
        WHERE strpos(body, format('%L::regclass', member.oid::regclass)) > 0
        UNION ALL
        SELECT 'is being detached' FROM pg_inherits WHERE inhrelid = member.oid AND inhdetachpending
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
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.dependent_obstacles(source regclass, twinned oid[], orphans oid[], retyped text[])
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH found AS MATERIALIZED (
        SELECT d.*, recipe.*, pg_describe_object(catalog, id, part) AS object
        FROM snowflake_internal.dependents(twinned, retyped) AS d, snowflake_internal.recipe(d)
    ), replaced (catalog, id, object) AS (
        SELECT catalog, id, object FROM found WHERE is_rebuilt AND statement IS NOT NULL
        UNION ALL
        SELECT 'pg_class', rel, rel::regclass::text FROM unnest(twinned) AS rel
    )
    SELECT object, format('The move can''t take along %s, which depends on %s.', object, source), NULL
    FROM found WHERE statement IS NULL OR EXISTS (
        SELECT FROM pg_depend WHERE (classid, objid) = (catalog, id) AND deptype IN ('e', 'x'))
    UNION ALL
    SELECT object, format('The move can''t take along %s, which depends on %s.', object, orphan::regclass), NULL
    FROM unnest(orphans) AS orphan,
         snowflake_internal.direct_dependents('pg_class', orphan, orphans) AS d (class, id, part),
         pg_describe_object(class, id, part) AS object
    WHERE NOT (class = 'pg_constraint'::regclass AND (SELECT conname = 'snowflake_move'
                                                      FROM pg_constraint WHERE oid = id))
    UNION ALL
    SELECT object, format('%s must be altered, and belongs to %s.', object, owner),
           'Call as a role that has the rights of each owner.'
    FROM (SELECT object, owner FROM found
          UNION ALL SELECT conrelid::regclass::text, snowflake_internal.owner_of(conrelid)
              FROM snowflake_internal.move_keys(source)) AS altered
    WHERE NOT snowflake_internal.may_act_for(owner)
    UNION ALL
    SELECT object, format('%s must be made again, and its owner lacks CREATE on schema %s.', object, schema), NULL
    FROM found, pg_identify_object(catalog, id, 0)
    WHERE catalog IN ('pg_class'::regclass, 'pg_proc'::regclass)
      AND NOT has_schema_privilege(owner, to_regnamespace(schema), 'CREATE')
    UNION ALL
    -- A GRANT can't be made in another role's name.
    SELECT object, format('A privilege on %s was granted by %s, who is not its owner.', object, grantor::regrole), NULL
    FROM replaced, LATERAL (
        SELECT relowner, unnest(relacl) FROM pg_class WHERE (catalog, id) = (tableoid, oid)
        UNION ALL
        SELECT snowflake_internal.owner_of(id), unnest(attacl) FROM pg_attribute
        WHERE (catalog, id) = ('pg_class'::regclass, attrelid)
        UNION ALL
        SELECT proowner, unnest(proacl) FROM pg_proc WHERE (catalog, id) = (tableoid, oid)
    ) AS items (owner, item), aclexplode(ARRAY[item])
    WHERE grantor <> owner
    UNION ALL
    SELECT object, format('%s has a security label.', object), NULL
    FROM replaced JOIN pg_seclabel ON (objoid, classoid) = (id, catalog) WHERE id <> ALL (twinned);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.partition_obstacles(
    source regclass, orphans oid[], divided oid[], has_heirs boolean, is_switched boolean)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH members AS (
        SELECT *, CASE WHEN has_heirs THEN snowflake_internal.kin_of(oid, relkind, divided) END AS kin
        FROM snowflake_internal.members(source) WHERE oid = ANY (orphans)
    ), traits AS (
        SELECT oid::regclass AS orphan, kin, found.* FROM members, LATERAL (
            SELECT concat_ws(' ', CASE WHEN kind ~ 'INDEX|NULL' THEN kind END, body), true,
                   EXISTS (SELECT FROM pg_description WHERE objoid = id)
            FROM snowflake_internal.structures(oid) WHERE NOT is_inherited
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
            SELECT format('the statistics object %I', stxname), true, true
            FROM pg_statistic_ext WHERE stxrelid = members.oid
            UNION ALL
            SELECT format('the sequence %s', sequence), true, true
            FROM snowflake_internal.columns_of(oid), snowflake_internal.column_sequences(oid, attnum)
            UNION ALL
            SELECT format('foreign key %I of %s, which refers to it', conname, conrelid::regclass), true, true
            FROM snowflake_internal.move_keys(oid) WHERE confrelid = members.oid
            UNION ALL
            SELECT 'row security', true, false
            WHERE relrowsecurity AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = source)
        ) AS found (trait, is_needed, is_stuck)
    )
    SELECT min(orphan::text),
           format('Partition %s has %s, which the new partitions can''t take over%s.', min(orphan::text),
                  trait, CASE WHEN bool_or(is_stuck) THEN ' as it is' ELSE ' unless all the old have it' END), NULL
    FROM traits GROUP BY trait, kin
    HAVING bool_or(is_stuck) OR CASE
        WHEN kin IS NOT NULL THEN count(DISTINCT orphan) < (SELECT count(*) FROM members WHERE kin = traits.kin)
        ELSE bool_or(is_needed) AND NOT is_switched END
    UNION ALL
    -- A new shard gets rows from each of the old, and must have a place for them all.
    (SELECT min(oid::regclass::text), format('Not every shard is partitioned like %s.', min(oid::regclass::text)),
            'Give the shards the same partitions, or reshard to a multiple of their number.'
     FROM members WHERE divided <> '{}' GROUP BY kin
     HAVING count(*) < (SELECT count(*) FROM pg_inherits WHERE inhrelid = ANY (orphans) AND inhparent <> ALL (divided))
     ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT oid::regclass::text,
           format('Column %I of %s has another default than that of %s.', attname, oid::regclass, source), NULL
    FROM members, snowflake_internal.columns_of(oid) AS own
    WHERE oid <> source AND atthasdef
      AND snowflake_internal.column_default(own) IS DISTINCT FROM (
          SELECT snowflake_internal.column_default(pg_attribute) FROM pg_attribute
          WHERE (attrelid, attname) = (source, own.attname));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.lack_of_key(source regclass, kind text) RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT source::text,
           concat_ws(' ', format('Table %s has no primary key or unique index to log its rows by%s.', source,
                                 CASE kind WHEN 'adopt' THEN ', and is too large to be copied under a lock' END),
                     string_agg(format('Its index %s %s.', index, flaw), ' ')),
           'Give it a plain unique index on NOT NULL columns, with '
           'CREATE UNIQUE INDEX CONCURRENTLY. If no columns will do, add '
           'a uuid, then set its default to gen_random_uuid(), fill it in batches, and '
           'make it NOT NULL by way of a validated CHECK.'
    FROM snowflake_internal.unique_keys(source)
    HAVING count(*) = count(flaw) AND NOT (kind = 'adopt' AND snowflake_internal.is_small(source));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.source_obstacles(
    source regclass, kind text, target regclass, twinned oid[], retyped text[], has_heirs boolean, is_switched boolean)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    orphans CONSTANT oid[] := snowflake_internal.orphans(source, kind, twinned);
    divided CONSTANT oid[] := ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (orphans) AND relkind = 'p')
                              WHERE snowflake_internal.replaces_shards(kind);
BEGIN
    RETURN QUERY
    SELECT * FROM snowflake_internal.table_obstacles(source, snowflake_internal.owner_of(source))
    UNION ALL
    SELECT source::text, format('Table %s is a partition, which can only be resharded.', source), NULL
    FROM pg_class WHERE oid = source AND relispartition AND NOT snowflake_internal.replaces_shards(kind)
    UNION ALL
    SELECT source::text, format(
        'Table %s forces row security on its owner, and %I does not see every row.', source, current_user),
           'Call as a superuser, or as a role with BYPASSRLS that has the owner''s rights.'
    WHERE NOT snowflake_internal.replaces_shards(kind) AND snowflake_internal.is_forced(source)
      AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user)
    UNION ALL SELECT * FROM snowflake_internal.dependent_obstacles(source, twinned, orphans, retyped)
    UNION ALL SELECT * FROM snowflake_internal.partition_obstacles(source, orphans, divided, has_heirs, is_switched)
    UNION ALL SELECT *
        FROM snowflake_internal.key_obstacles(source, CASE WHEN kind = 'move' THEN target ELSE source END)
    UNION ALL SELECT * FROM snowflake_internal.replication_obstacles(
        source, CASE WHEN kind = 'move' THEN target END, orphans,
        cardinality(orphans) > 0 OR (SELECT count(*) > cardinality(twinned)
                                     FROM snowflake_internal.table_tree(target)), cardinality(retyped) > 0);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.foreseen_obstacles(source regclass, kind text, retyped text[])
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM snowflake_internal.source_obstacles(
        source, kind, NULL, ARRAY(
            SELECT snowflake_internal.table_tree(source)::oid WHERE kind = 'adopt'), retyped, kind <> 'adopt', false)
    UNION ALL SELECT * FROM snowflake_internal.lack_of_key(source, kind);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.target_obstacles(m snowflake_internal.move) RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables CONSTANT oid[] := ARRAY(SELECT snowflake_internal.table_tree(m.target));
BEGIN
    RETURN QUERY
    SELECT * FROM snowflake_internal.table_obstacles(m.target, m.owner)
    UNION ALL SELECT m.target::text, problem, NULL FROM snowflake_internal.column_obstacles(m) AS problem
        WHERE NOT m.is_switched
    UNION ALL SELECT * FROM snowflake_internal.identity_obstacles(m) WHERE NOT m.is_switched
    UNION ALL
    SELECT m.target::text,
           format('The target %s must not have %s before the switch.', m.target, pg_describe_object(catalog, id, part)),
           NULL
    FROM (SELECT catalog, id, part FROM snowflake_internal.dependents(tables, '{}')
          WHERE depth = 1 AND catalog <> 'pg_publication_rel'::regclass
          UNION ALL SELECT 'pg_constraint', oid, 0 FROM snowflake_internal.move_keys(m.target)) AS found
    UNION ALL
    SELECT m.target::text, format('The target %s is filled by a subscription.', m.target), NULL
    FROM pg_subscription_rel WHERE srrelid = ANY (tables);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.as_concern(source regclass, o snowflake_internal.obstacle)
RETURNS snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '0A000', o.object, format('cannot move %s', source), o.problem,
           coalesce(o.hint, 'Remove what is in the way, and put it back after the switch.')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.refuse_move(source regclass, obstacles snowflake_internal.obstacle[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.heed(ARRAY(SELECT snowflake_internal.as_concern(source, o) FROM unnest(obstacles) AS o));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.move_obstacles(m snowflake_internal.move) RETURNS snowflake_internal.obstacle[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT snowflake_internal.source_obstacles(
            m.source, m.kind, m.target, snowflake_internal.twinned_tables(m), snowflake_internal.retyped_columns(m),
            EXISTS (SELECT FROM snowflake_internal.move_pairs(m) WHERE kinship = 'heir'), m.is_switched)
        UNION ALL SELECT snowflake_internal.target_obstacles(m)
        UNION ALL SELECT snowflake_internal.lack_of_key(m.source, m.kind) WHERE m.key = '{}');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_movable(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.refuse_move(m.source, snowflake_internal.move_obstacles(m));
    PERFORM snowflake_internal.require_no_coordinator(
        m.source, snowflake_internal.orphans(m.source, m.kind, snowflake_internal.twinned_tables(m)), false, m.path)
    WHERE NOT m.is_switched;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.companions(m snowflake_internal.move) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT oid FROM pg_class
                 WHERE relname > (m.name || '_')::name AND relname < (m.name || '_~')::name
                   AND (relkind = 'm' OR relnamespace = m.schema AND (relkind = 'v' OR relname = m.name || '_log')))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_old_table(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gone CONSTANT name := (SELECT relname FROM pg_class WHERE oid = m.target);
BEGIN
    PERFORM snowflake_internal.drop_log(m);
    PERFORM snowflake_internal.drop_structure(m, m.source, s)
    FROM snowflake_internal.structures(m.source) AS s WHERE name = m.name || '_key';
    IF gone IS NOT NULL THEN
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
        PERFORM snowflake_internal.rename_after(m, snowflake_internal.lineage(m.source), gone, relname)
        FROM pg_class WHERE oid = m.source;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.abandon_target(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.drop_log(m);
    m.target := coalesce(m.target, to_regclass(snowflake_internal.move_object(m, '_new')));
    IF (SELECT count(*) FROM pg_class WHERE oid IN (m.source, m.target) AND relowner = m.owner) < 2 THEN
        RETURN;
    ELSIF m.kind = 'move' THEN
        PERFORM snowflake_internal.give_back(m);
    ELSE
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.drop_state(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.drop_shadows(m, m.name);
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.state));
    BEGIN
        PERFORM snowflake_internal.as_owner(m, format('DROP SCHEMA %s', m.schema))
        FROM pg_namespace WHERE (oid, nspname) = (m.schema, m.name);
    EXCEPTION WHEN dependent_objects_still_exist THEN
        RAISE WARNING 'schema % is kept, because it is not empty', m.schema;
    END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.exchange_shards(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent CONSTANT regclass := snowflake_internal.shards_parent(m);
    shards CONSTANT snowflake_internal.partition_bound[] := ARRAY(
        SELECT b FROM snowflake_internal.partition_bounds(m.target) AS b ORDER BY remainder);
    ids CONSTANT oid[] := ARRAY(SELECT rel FROM unnest(shards), snowflake_internal.table_tree(child) AS rel);
    indexes CONSTANT bigint := count(*) FROM pg_index WHERE indrelid = ANY (ids);
    moved oid[];
    homes oid[];
BEGIN
    SELECT array_agg(rel), array_agg(home) INTO moved, homes FROM snowflake_internal.shard_homes(m);
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', string_agg(old::regclass::text, ', ')))
    FROM unnest(snowflake_internal.orphans(m.source, m.kind, '{}')) AS old;
    PERFORM snowflake_internal.relocate(m, 'TABLE', rel, home, NULL) FROM unnest(moved, homes) AS homes (rel, home);
    FOR place IN 1 .. cardinality(shards) LOOP
        PERFORM snowflake_internal.as_owner(m, format(
            'ALTER TABLE %1$s DETACH PARTITION %3$s; ALTER TABLE %2$s ATTACH PARTITION %3$s %4$s;
             ALTER TABLE %3$s DROP CONSTRAINT snowflake_move',
            m.target, parent, shards[place].child, shards[place].definition));
    END LOOP;
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
    IF indexes < (SELECT count(*) FROM pg_index WHERE indrelid = ANY (ids)) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('an index of %s would be built for each new shard under the lock', parent),
            HINT = 'Drop the index that the shards lack, and create it again afterwards.';
    END IF;
    RETURN ids;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.switch_tables(
    m snowflake_internal.move, plan snowflake_internal.switch_plan, expiry timestamptz)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent CONSTANT regclass := snowflake_internal.shards_parent(m);
    brought CONSTANT oid[] := ARRAY(
        SELECT sequence
        FROM snowflake_internal.columns_of(m.target), snowflake_internal.column_sequences(attrelid, attnum));
    key_tables CONSTANT oid[] := ARRAY(SELECT tbl::regclass FROM unnest(plan.keys));
    heirs CONSTANT oid[] := ARRAY(SELECT rel FROM snowflake_internal.move_pairs(m) WHERE kinship = 'heir');
    shards oid[];
    holders oid[];
    names name[];
BEGIN
    -- These take the locks that the caller had no way to, and may wait until the expiry. No later
    -- statement may wait, since the sessions that we hold up would find a deadlock through us.
    PERFORM snowflake_internal.limit_lock_waits(expiry - clock_timestamp()), snowflake_internal.run_command(c, m.path)
    FROM unnest(plan.key_removals) AS c;
    PERFORM snowflake_internal.limit_lock_waits('2 ms');
    PERFORM snowflake_internal.stop_following(m);
    PERFORM snowflake_internal.run_commands(plan.removals, m.path);
    -- These are the CHECKs that the rows need not meet.
    PERFORM snowflake_internal.copy_checks(m, model, rel, kinship = 'twin', '{UNCHECKED}')
    FROM snowflake_internal.move_pairs(m) WHERE kinship <> 'part';
    PERFORM snowflake_internal.hand_over_subscriptions(m);
    PERFORM snowflake_internal.swap_names(m);
    PERFORM snowflake_internal.run_commands(plan.creations, m.path);
    IF snowflake_internal.replaces_shards(m.kind) THEN
        PERFORM snowflake_internal.drop_log(m);
        shards := snowflake_internal.exchange_shards(m);
        PERFORM snowflake_internal.rename_after(m, shards, m.name || '_new', relname) FROM pg_class WHERE oid = parent;
        m.target := CASE m.kind WHEN 'split' THEN shards[1] ELSE parent END;
    END IF;
    -- An heir has changed its name, and a twin has taken its model's.
    FOR place IN 1 .. cardinality(key_tables) LOOP
        plan.keys[place].tbl := CASE WHEN key_tables[place] = ANY (heirs) THEN key_tables[place]::regclass::text
                                     ELSE plan.keys[place].tbl END;
    END LOOP;
    SELECT array_agg(rel), array_agg(key_name) INTO holders, names FROM snowflake_internal.add_keys(plan.keys, m.path);

    SELECT m.target, m.source, NOT m.is_switched INTO m.source, m.target, m.is_switched;
    PERFORM snowflake_internal.keep_firing_order(CASE WHEN shards IS NULL THEN m.source ELSE parent END, plan.actions);
    m.phase := 'validating';
    IF m.kind = 'move' THEN
        m.given := CASE WHEN m.is_switched THEN snowflake_internal.extend_sequences(m, brought) ELSE m.given END;
        m.given := snowflake_internal.open_identities(m);
        m.shape := NULL;
        PERFORM snowflake_internal.start_following(m, true);
        PERFORM snowflake_internal.refuse_late_writers(m);
        m.shape := snowflake_internal.move_shape(m);
    ELSE
        PERFORM snowflake_internal.drop_old_table(m) WHERE shards IS NULL;
        m.target := NULL;
    END IF;
    m.unvalidated := ARRAY(
        SELECT format('%s.%I', rel::regclass, name) FROM unnest(holders, names) AS added (rel, name));
    RETURN m;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.unbuilt_views(plan snowflake_internal.switch_plan) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_object_agg(name, snowflake_internal.column_types(oid))
           FROM unnest(plan.stored) AS name JOIN pg_class ON oid = name::regclass WHERE NOT relispopulated;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.rehearse_switch(m snowflake_internal.move, expiry timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT text := m.source;
    detail text;
    context text;
BEGIN
    m := snowflake_internal.switch_tables(m, snowflake_internal.plan_switch(m), expiry);
    PERFORM snowflake_internal.drop_old_table(m) WHERE m.target IS NOT NULL;
    RAISE SQLSTATE 'SF001';
EXCEPTION
    WHEN SQLSTATE 'SF001' THEN
        RETURN;
    WHEN feature_not_supported OR syntax_error_or_access_rule_violation OR dependent_objects_still_exist THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, context = PG_EXCEPTION_CONTEXT;
        RAISE USING ERRCODE = SQLSTATE,
            MESSAGE = format('cannot move %s, because the switch would fail: %s', source, SQLERRM),
            DETAIL = concat_ws(E'\n', nullif(detail, ''), left(split_part(context, E'\nPL/pgSQL', 1), 500));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.switch_locks(m snowflake_internal.move) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH hosts AS (
        SELECT oid, relkind IN ('v', 'm') AS is_view, depth
        FROM snowflake_internal.move_dependents(m) AS d, snowflake_internal.recipe(d) JOIN pg_class ON oid = host
    ), neighbours (rel) AS (
        SELECT unnest(ARRAY[conrelid, confrelid]) FROM snowflake_internal.move_keys(m.source)
        UNION SELECT oid FROM hosts
    )
    SELECT ARRAY(SELECT oid FROM hosts WHERE is_view ORDER BY depth DESC)
        || snowflake_internal.lineage(m.source)
        || snowflake_internal.lineage(m.target)
        || ARRAY(SELECT snowflake_internal.table_tree(rel)::oid FROM neighbours)
        || ARRAY(SELECT sequence::oid
                 FROM snowflake_internal.members(m.source), snowflake_internal.columns_of(oid),
                      snowflake_internal.column_sequences(attrelid, attnum))
        || ARRAY(SELECT snowflake_internal.drawn_sequences(m.source, attname)::oid
                 FROM snowflake_internal.columns_of(m.source) WHERE m.kind = 'move')
        || snowflake_internal.companions(m)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.preview_switch(m snowflake_internal.move, OUT locks oid[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_movable(m);
    PERFORM snowflake_internal.plan_switch(m), ARRAY(SELECT snowflake_internal.swaps(m)),
            snowflake_internal.move_shape(m), snowflake_internal.trigger_function(m, true);
    locks := snowflake_internal.switch_locks(m);
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.widowed_twins(m snowflake_internal.move) RETURNS TABLE (rel regclass, model text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (child) child, name
    FROM snowflake_internal.move_pairs(m) AS above, snowflake_internal.partition_bounds(above.rel),
         snowflake_internal.changed_partitions(m), unnest(m.shape) AS fact
    WHERE kinship = 'twin' AND snowflake_internal.division_of(above.model) = snowflake_internal.division_of(above.rel)
      AND child NOT IN (SELECT pair.rel FROM snowflake_internal.move_pairs(m) AS pair WHERE kinship = 'twin')
      AND NOT is_new AND snowflake_internal.table_in(fact) = name
      AND starts_with(reverse(replace(fact, '''', '')), reverse(', ' || replace(definition, '''', '')));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.missing_twins(m snowflake_internal.move, added regclass[])
RETURNS TABLE (model regclass, parent regclass)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT child, rel FROM snowflake_internal.move_pairs(m) AS pair, snowflake_internal.partition_bounds(pair.model)
    WHERE kinship = 'twin' AND snowflake_internal.division_of(pair.model) = snowflake_internal.division_of(rel)
      AND child = ANY (added) AND child::oid <> ALL (snowflake_internal.twinned_tables(m));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.clear_default(m snowflake_internal.move, model regclass, parent regclass)
RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.on_rows(m, format(
        'WITH moved AS (DELETE FROM %s WHERE %s RETURNING *) INSERT INTO %s SELECT %s FROM moved', partdefid::regclass,
        snowflake_internal.run_as(m.owner, format('SELECT pg_get_partition_constraintdef(%s)', model::oid)),
        snowflake_internal.move_object(m, '_log'), snowflake_internal.listed(m.key, '%1$I')))
    FROM pg_partitioned_table WHERE partrelid = parent AND partdefid <> 0
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.add_twin(m snowflake_internal.move, model regclass, parent regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.clear_default(m, model, parent);
    PERFORM snowflake_internal.create_twin(
        m, model, jsonb_object_agg(attname, format_type(atttypid, atttypmod)), parent)
    FROM snowflake_internal.columns_of(m.target);
EXCEPTION WHEN invalid_object_definition THEN
    RETURN;
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.follow_partitions(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added CONSTANT regclass[] := ARRAY(
        SELECT name::regclass FROM snowflake_internal.changed_partitions(m) WHERE is_new ORDER BY 1);
    theirs CONSTANT regclass[] := ARRAY(SELECT snowflake_internal.table_tree(m.source) INTERSECT SELECT unnest(added));
BEGIN
    IF NOT theirs <@ coalesce((run.progress).logged_tables, '{}') THEN
        PERFORM snowflake_internal.on_rows(
            m, format('INSERT INTO %s SELECT %s FROM ONLY %s', snowflake_internal.move_object(m, '_log'),
                      snowflake_internal.listed(m.key, '%1$I'), rel))
        FROM unnest(theirs) AS rel;
        PERFORM snowflake_internal.clear_default(m, model, parent) FROM snowflake_internal.missing_twins(m, theirs);
        run.progress.logged_tables := theirs;
        RETURN;
    END IF;
    PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.source)
        || snowflake_internal.lineage(m.target) || ARRAY(SELECT tgrelid FROM snowflake_internal.move_triggers(m))
        || snowflake_internal.guards(m), 'ACCESS EXCLUSIVE');
    IF added <> ARRAY(SELECT name::regclass FROM snowflake_internal.changed_partitions(m) WHERE is_new ORDER BY 1) THEN
        RETURN;
    END IF;
    PERFORM snowflake_internal.require_same_shape(m);
    -- The partitions of a partition that has gone are as many as those of its twin.
    PERFORM snowflake_internal.refuse_changes(m, array_agg('Gone is partition ' || name ORDER BY name))
    FROM snowflake_internal.changed_partitions(m) WHERE NOT is_new
    HAVING count(*) <> (SELECT count(*) FROM snowflake_internal.widowed_twins(m), snowflake_internal.table_tree(rel));

    PERFORM snowflake_internal.drop_guards(m);
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', rel)) FROM snowflake_internal.widowed_twins(m);
    PERFORM snowflake_internal.as_owner(m, format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass))
    FROM snowflake_internal.move_triggers(m)
    WHERE tgname = 'snowflake_move_truncate' AND tgrelid NOT IN (SELECT snowflake_internal.table_tree(m.source));
    PERFORM snowflake_internal.add_twin(m, model, parent) FROM snowflake_internal.missing_twins(m, theirs);
    PERFORM snowflake_internal.furnish(m, added::oid[]);
    PERFORM snowflake_internal.seal(m);
    PERFORM snowflake_internal.create_guards(m);
    PERFORM snowflake_internal.guard_against_truncation(m);
    m.shape := snowflake_internal.move_shape(m);
    PERFORM snowflake_internal.as_owner(
        m, snowflake_internal.trigger_function(m, m.phase NOT IN ('copying', 'catching up')));
    run.progress.logged_tables := NULL;
    run.progress.verified_under := snowflake_internal.trigger_history(m) || (run.progress).verified_under;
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
          AND refobjid = ANY (lineage) AND relname ~ '^snowflake_move_[0-9]+_([a-z]+_)?guard$'
    ) THEN
        RAISE object_in_use USING
            MESSAGE = format('%s is part of another move', rel),
            HINT = 'See snowflake_moves. End that move with snowflake_move_undo() or snowflake_move_finish().';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.wider_types(tbl regclass, col name, rel regclass) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_object_agg(attname, 'bigint'), '{}')
    FROM snowflake_internal.narrow_columns(tbl, col) WHERE attrelid = rel
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_startable(run snowflake_internal.move_run, m snowflake_internal.move)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.refuse_move(m.source, CASE m.kind
        WHEN 'move' THEN snowflake_internal.move_obstacles(m)
        ELSE ARRAY(SELECT snowflake_internal.foreseen_obstacles(m.source, m.kind, '{}')) END);
    PERFORM snowflake_internal.require_no_coordinator(
        m.source, snowflake_internal.orphans(m.source, m.kind, snowflake_internal.twinned_tables(m)), true, m.path)
    WHERE (run.request).goal IN ('move', 'split');
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.take_target(run snowflake_internal.move_run, m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_own_table(m.target);
    PERFORM snowflake_internal.require_not_moving(m.target);
    IF snowflake_internal.lineage(m.source) && snowflake_internal.lineage(m.target)
       OR (SELECT relispartition FROM pg_class WHERE oid = m.target) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the target must be another table than %s, and not a partition', m.source);
    END IF;
    PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.target), 'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.execute_with_path(format('ALTER TABLE %s OWNER TO %s', oid::regclass, m.owner), m.path)
    FROM snowflake_internal.members(m.target)
    WHERE relowner <> m.owner AND pg_has_role(relowner, m.owner, 'USAGE') AND oid >= 16384;
    -- If the arguments are swapped, a list of the target's obstacles would have the user take a live table apart.
    PERFORM snowflake_internal.refuse_move(
        m.source, ARRAY(SELECT snowflake_internal.table_obstacles(m.target, m.owner)));
    IF snowflake_internal.on_rows(m, format('SELECT 1 FROM %s LIMIT 1', m.target)) IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the target %s is not empty', m.target),
            HINT = 'Name the table that has the rows first, and the empty one second.';
    END IF;
    PERFORM snowflake_internal.require_startable(run, m);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.prepare_move(run snowflake_internal.move_run) RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT regclass := run.next_source;
    kind CONSTANT text := CASE
        WHEN (run.request).goal = 'move' THEN 'move'
        WHEN (run.request).goal IN ('widen', 'adopt') THEN 'adopt'
        WHEN (SELECT relkind = 'p' FROM pg_class WHERE oid = source) AND (run.request).goal = 'reshard'
             AND source IN (SELECT rel FROM snowflake_internal.gene_partition_keys()) THEN 'exchange'
        ELSE 'split' END;
    m snowflake_internal.move;
BEGIN
    PERFORM snowflake_internal.require_own_table(source);
    PERFORM snowflake_internal.require_not_moving(source);
    PERFORM snowflake_internal.refuse_move(
        source, ARRAY(SELECT snowflake_internal.table_obstacles(source, snowflake_internal.owner_of(source))));
    m := snowflake_internal.new_move(kind, source, run.runner, run.path);
    PERFORM snowflake_internal.require_startable(run, m) WHERE kind <> 'move';
    IF kind = 'move' THEN
        m.target := run.target;
        PERFORM snowflake_internal.take_target(run, m);
        m.given := snowflake_internal.record_of(m.target);
        PERFORM snowflake_internal.drop_repeated_defaults(m);
        PERFORM snowflake_internal.furnish(m, snowflake_internal.lineage(m.target));
        PERFORM snowflake_internal.index_the_key(m);
    ELSIF kind = 'adopt' THEN
        m.target := snowflake_internal.create_twin(
            m, source, snowflake_internal.wider_types(run.tbl, (run.request).col, source), NULL);
    ELSE
        m.target := snowflake_internal.create_shards(m, run.modulus);
        PERFORM snowflake_internal.furnish(m, snowflake_internal.lineage(m.target));
    END IF;
    PERFORM snowflake_internal.create_log(m);
    PERFORM snowflake_internal.seal(m);
    m.shape := snowflake_internal.move_shape(m);
    m.rows_total := sum(CASE WHEN reltuples > 0 THEN reltuples::bigint ELSE pg_stat_get_live_tuples(oid) END)
                    FROM snowflake_internal.members(source) WHERE relkind = 'r';
    RETURN m;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.start_move(run snowflake_internal.move_run) RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m snowflake_internal.move := snowflake_internal.prepare_move(run);
    locks CONSTANT oid[] := snowflake_internal.preview_switch(m);
    rehearses CONSTANT boolean := m.kind <> 'split' OR NOT run.has_acted;
    expiry timestamptz;
BEGIN
    expiry := snowflake_internal.lock_for(
        run, CASE WHEN rehearses THEN locks ELSE ARRAY[m.source::oid] END, 'ACCESS EXCLUSIVE');
    IF m.shape <> snowflake_internal.move_shape(m) THEN
        RAISE SQLSTATE 'SF002' USING DETAIL = m.source::oid;
    END IF;
    PERFORM snowflake_internal.bound_shards(m) WHERE snowflake_internal.replaces_shards(m.kind);
    PERFORM snowflake_internal.start_following(m, false);
    PERFORM snowflake_internal.rehearse_switch(m, expiry) WHERE rehearses;
    PERFORM snowflake_internal.as_owner(
        m, format('INSERT INTO %s DEFAULT VALUES', snowflake_internal.move_object(m, '_log')))
    WHERE m.key = '{}';
    m.shape := snowflake_internal.move_shape(m);
    m.last_key := snowflake_internal.nth_key(m, NULL, NULL, NULL);
    m.phase := 'copying';
    RETURN m;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.renew_move(run snowflake_internal.move_run, m snowflake_internal.move)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT oid[] := ARRAY(SELECT oid FROM snowflake_internal.private_relations(m));
    old CONSTANT snowflake_internal.move := m;
    added CONSTANT text[] := ARRAY(SELECT name FROM snowflake_internal.changed_partitions(m) WHERE is_new);
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, snowflake_internal.lineage(m.source) || own || snowflake_internal.guards(m), 'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.require_same_shape(m);
    PERFORM snowflake_internal.refuse_changes(m, ARRAY(
        SELECT format('The copy of %I calls other operators than it does.', theirs.name)
        FROM snowflake_internal.move_pairs(m), snowflake_internal.structures(model) AS theirs
        JOIN snowflake_internal.structures(rel) AS ours USING (kind)
        WHERE ours.name IN (theirs.name, snowflake_internal.counterpart(m, theirs.name)) AND kind ~ '^CHECK|INDEX'
          AND snowflake_internal.calls_of(theirs.catalog, theirs.id)
              <> snowflake_internal.calls_of(ours.catalog, ours.id)
          AND (m.kind <> 'move' OR kind <> 'CHECK' OR theirs.body ~ 'IS DISTINCT FROM|CASE|NULLIF')
        UNION ALL
        SELECT 'Gone is partition ' || name FROM snowflake_internal.changed_partitions(m) WHERE NOT is_new));

    PERFORM snowflake_internal.stop_following(m);
    PERFORM snowflake_internal.as_owner(m, format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass))
    FROM pg_trigger WHERE tgrelid = ANY (own) AND NOT tgisinternal AND tgparentid = 0;
    PERFORM snowflake_internal.as_owner(m, format(
        'DROP FUNCTION %s(); ALTER TABLE %s ADD given jsonb', snowflake_internal.move_object(m, ''), m.state));
    m.schema := snowflake_internal.create_move_schema(m.source, substring(m.name, '[0-9]+')::bigint);
    PERFORM snowflake_internal.relocate(m, 'TABLE', oid, m.schema, NULL) FROM snowflake_internal.private_relations(old)
    WHERE m.kind <> 'move' OR oid NOT IN (SELECT snowflake_internal.table_tree(m.target));

    m.version := 2;
    m.given := snowflake_internal.open_identities(m);
    PERFORM snowflake_internal.start_following(m, m.phase NOT IN ('copying', 'catching up'));
    m.shape := ARRAY(SELECT fact FROM unnest(snowflake_internal.move_shape(m)) AS fact
                     WHERE snowflake_internal.table_in(fact) <> ALL (added));
    RETURN m;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.lends_rights(rel regclass, reader oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM snowflake_internal.table_tree(rel) AS part, LATERAL (
            SELECT tree FROM pg_index, LATERAL (VALUES (indexprs), (indpred)) AS two (tree) WHERE indrelid = part
            UNION ALL SELECT stxexprs FROM pg_statistic_ext WHERE stxrelid = part
            UNION ALL SELECT partexprs FROM pg_partitioned_table WHERE partrelid = part) AS trees, pg_proc
        WHERE oid = ANY (snowflake_internal.functions_called(tree)) AND NOT pg_has_role(proowner, reader, 'USAGE'))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.key_body(key oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT regexp_replace(pg_get_constraintdef(key), ' NOT VALID$', '')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.warn_of_key(rel regclass, key oid, cause text, detail text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.heed(ARRAY[snowflake_internal.warning(
        rel::text, format('foreign key %I of %s is left NOT VALID, because %s', conname, conrelid::regclass, cause),
        detail || ' The key is enforced as before.',
        format('When that has been mended, run ALTER TABLE %s %s.', rel, CASE conrelid
            WHEN rel THEN format('VALIDATE CONSTRAINT %I', conname)
            ELSE format('ADD CONSTRAINT %I %s', conname, snowflake_internal.key_body(key)) END))])
    FROM pg_constraint WHERE oid = key
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.take_over_key(
    run snowflake_internal.move_run, rel regclass, key pg_catalog.pg_constraint)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    body CONSTANT text := snowflake_internal.key_body(key.oid);
    comment CONSTANT text := obj_description(key.oid, 'pg_constraint');
    actions snowflake_internal.key_action[];
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, snowflake_internal.lineage(key.confrelid) || snowflake_internal.lineage(rel), 'ACCESS EXCLUSIVE');
    actions := ARRAY(SELECT snowflake_internal.key_actions(rel));
    PERFORM snowflake_internal.add_key(leaf.oid, key.conname, body || ' NOT VALID', comment, run.path)
    FROM snowflake_internal.members(rel) AS leaf
    WHERE relkind <> 'p' AND NOT EXISTS (
        SELECT FROM pg_constraint AS own
        WHERE (conrelid, conname, conparentid) = (leaf.oid, key.conname, 0) AND convalidated
          AND snowflake_internal.key_body(own.oid) = body);
    IF NOT FOUND THEN
        PERFORM snowflake_internal.add_key(rel, key.conname, body, comment, run.path);
    END IF;
    PERFORM snowflake_internal.keep_firing_order(rel, actions);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.validate_key(run snowflake_internal.move_run, key text, owner regrole)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT name[] := parse_ident(key);
    rel CONSTANT regclass := to_regclass(format('%I.%I', names[1], names[2]));
    part pg_constraint;
    detail text;
BEGIN
    -- A key that is not yet valid comes first, and then one on the table itself.
    SELECT con.* INTO part
    FROM snowflake_internal.members(rel) AS member
    JOIN pg_constraint AS con ON (conrelid, conname, contype, conparentid) = (member.oid, names[3], 'f', 0)
    WHERE owner IN (SELECT tbl.relowner
                    FROM unnest(ARRAY[rel::oid, confrelid]) AS ends (root), snowflake_internal.members(root) AS tbl)
    ORDER BY convalidated, conrelid <> rel LIMIT 1;

    IF NOT FOUND OR part.convalidated AND part.conrelid = rel THEN
        RETURN true;
    ELSIF part.convalidated THEN
        PERFORM snowflake_internal.take_over_key(run, rel, part);
    ELSIF snowflake_internal.owner_of(part.conrelid) <> snowflake_internal.owner_of(part.confrelid)
        AND snowflake_internal.lends_rights(part.confrelid, snowflake_internal.owner_of(part.conrelid)) THEN
        PERFORM snowflake_internal.warn_of_key(rel, part.oid, 'checking it could run another role''s code', format(
            'An index of %s calls a function whose owner lacks the rights of %s.',
            part.confrelid::regclass, snowflake_internal.owner_of(part.conrelid)::regrole));
        RETURN true;
    ELSE
        PERFORM snowflake_internal.lock_for(
            run, ARRAY(SELECT oid FROM snowflake_internal.members(part.conrelid)), 'SHARE UPDATE EXCLUSIVE');
        PERFORM snowflake_internal.run_on_rows(part.conrelid, format(
            'ALTER TABLE %s VALIDATE CONSTRAINT %I', part.conrelid::regclass, part.conname), run.path, part.confrelid);
    END IF;
    RETURN false;
EXCEPTION WHEN foreign_key_violation THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    PERFORM snowflake_internal.warn_of_key(rel, part.oid, 'a row had violated it before the move', detail);
    RETURN true;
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

CREATE OR REPLACE PROCEDURE snowflake_internal.settle_step(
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

CREATE OR REPLACE FUNCTION snowflake_internal.require_progress(run snowflake_internal.move_run, cause text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF clock_timestamp() > (run.progress).put_off_since + (run.request).timeout THEN
        RAISE SQLSTATE 'SF004' USING DETAIL = cause;
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.wait_step(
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
        run.step := CASE WHEN (run.request).switch THEN 'fence' END;
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.fence_step(INOUT run snowflake_internal.move_run, m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_current_xact_id();
    run.step := CASE WHEN snowflake_internal.end_standby_snapshots(m.source, (run.progress).horizon::text::bigint)
                     THEN 'switch' ELSE 'wait' END;
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.switch_step(INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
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

CREATE OR REPLACE PROCEDURE snowflake_internal.build_step(INOUT run snowflake_internal.move_run, m snowflake_internal.move)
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
        PERFORM snowflake_internal.drop_state(m);
        m := NULL;
    ELSE
        m.phase := CASE WHEN m.is_switched THEN 'switched' ELSE 'ready' END;
    END IF;
    run.step := 'choose';
END $$;

CREATE OR REPLACE PROCEDURE snowflake_internal.end_step(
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

CREATE OR REPLACE FUNCTION snowflake_internal.scratch_schema(tbl regclass, trial bigint, schema oid) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    number CONSTANT bigint := (trial << 32) + schema::bigint;
    name CONSTANT text := 'snowflake_move_' || number;
BEGIN
    IF to_regnamespace(name) IS NULL THEN
        PERFORM snowflake_internal.create_move_schema(tbl, number);
        EXECUTE format('GRANT ALL ON SCHEMA %I TO PUBLIC', name);
    END IF;
    RETURN name;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.try_command(c snowflake_internal.command, copies jsonb, path text)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    copy record;
BEGIN
    FOR copy IN SELECT * FROM jsonb_each_text(copies) WHERE strpos(c.statement, key) > 0 LOOP
        c.statement := regexp_replace(
            c.statement, format('(?<![\w"$.])%s(?![\w"$])', snowflake_internal.regexp_quote(copy.key)),
                                      replace(copy.value, '\', '\\'), 'g');
    END LOOP;
    c.type := NULL;
    PERFORM snowflake_internal.run_command(c, path);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR data_exception THEN
    RETURN NEXT (c.subject, format('With the wider columns, %s can''t be made again: %s.', c.subject,
                                   regexp_replace(SQLERRM, 'snowflake_move_[0-9]+\.', '', 'g')),
                 'Change it so that it works with bigint too.'::text);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.copy_commands(rel regclass, types jsonb) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NEXT snowflake_internal.table_command(rel, rel::text, types, rel);
    RETURN QUERY
    SELECT c.* FROM snowflake_internal.structures(rel) AS s, snowflake_internal.remaking(
        catalog, id, snowflake_internal.structure_statement(s, rel::text, name), snowflake_internal.owner_of(rel)) AS c
    WHERE kind NOT IN ('NOT NULL', 'FOREIGN KEY', 'STATISTICS') AND (NOT is_inherited OR kind = 'CONSTRAINT');
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.try_dependents(
    tbl regclass, trial bigint, tables oid[], retyped text[], copies jsonb, path text)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    failures snowflake_internal.obstacle[] := '{}';
    d snowflake_internal.dependent;
    c snowflake_internal.command;
    host regclass;
    object record;
    scratch text;
BEGIN
    BEGIN
        FOR d IN SELECT * FROM snowflake_internal.dependents(tables, retyped)
            WHERE catalog <> 'pg_publication_rel'::regclass LOOP
            c := snowflake_internal.creation(d);
            host := (snowflake_internal.recipe(d)).host;
            CONTINUE WHEN c.statement IS NULL OR NOT snowflake_internal.may_act_for(c.role);
            SELECT to_regnamespace(schema) AS home, schema, identity, quote_ident(proname) AS function INTO object
            FROM pg_identify_object(CASE WHEN host IS NULL THEN d.catalog ELSE 'pg_class' END, coalesce(host, d.id), 0)
            LEFT JOIN pg_proc ON (tableoid, oid) = (d.catalog, d.id);
            scratch := snowflake_internal.scratch_schema(tbl, trial, object.home);

            IF host IS NULL THEN
                c.statement := overlay(c.statement PLACING scratch
                                       FROM strpos(c.statement, object.schema || '.' || object.function)
                                       FOR length(object.schema));
                path := format('pg_catalog, %s, %s, %s', scratch, object.schema, path);
                copies := copies || jsonb_build_object(object.schema || '.' || object.function, object.function);
            ELSIF NOT copies ? host::text THEN
                copies := copies || jsonb_build_object(
                    host::text, scratch || substr(host::text, length(object.schema) + 1));
                IF d.catalog = 'pg_class'::regclass THEN
                    c.statement := format('CREATE VIEW %s AS %s', host, pg_get_viewdef(host));
                ELSE
                    PERFORM snowflake_internal.run_as(c.role, format(
                        CASE (SELECT relkind FROM pg_class WHERE oid = host) WHEN 'v' THEN 'CREATE VIEW %s AS TABLE %s'
                             ELSE 'CREATE TABLE %s (LIKE %s)' END, copies ->> host::text, host), path);
                END IF;
            END IF;
            failures := failures || ARRAY(SELECT snowflake_internal.try_command(c, copies, path));
            -- What depends on an object that has failed is tried with the original.
            IF host IS NOT NULL AND to_regclass(copies ->> host::text) IS NULL THEN
                copies := copies - host::text;
            END IF;
        END LOOP;
        RAISE SQLSTATE 'SF001';
    EXCEPTION WHEN SQLSTATE 'SF001' THEN
        RETURN QUERY SELECT * FROM unnest(failures);
    END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.try_widening(tbl regclass, col name, order_of_tables oid[], path text)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off
    SET client_min_messages = warning SET default_tablespace = '' AS $$
DECLARE
    retyped CONSTANT text[] := ARRAY(SELECT attrelid || '.' || attnum FROM snowflake_internal.narrow_columns(tbl, col));
    failures snowflake_internal.obstacle[] := '{}';
    trial CONSTANT bigint := uuid_hash(gen_random_uuid()) & 2147483647;
    tables oid[] := '{}';
    copies jsonb := '{}';
    root oid;
    types jsonb;
    member pg_class;
BEGIN
    BEGIN
        FOREACH root IN ARRAY order_of_tables LOOP
            CONTINUE WHEN NOT snowflake_internal.may_act_for(snowflake_internal.owner_of(root));
            types := snowflake_internal.wider_types(tbl, col, root);
            FOR member IN SELECT * FROM snowflake_internal.members(root)
                WHERE relkind <> 'f' AND snowflake_internal.may_act_for(relowner) LOOP
                copies := copies || jsonb_build_object(
                    member.oid::regclass::text, format(
                        '%s.%I', snowflake_internal.scratch_schema(tbl, trial, member.relnamespace), member.relname));
                failures := failures || ARRAY(SELECT snowflake_internal.try_command(c, copies, path)
                                              FROM snowflake_internal.copy_commands(member.oid, types) AS c);
                IF to_regclass(copies ->> member.oid::regclass::text) IS NULL THEN
                    RAISE SQLSTATE 'SF001';
                END IF;
                tables := tables || member.oid;
            END LOOP;
            failures := failures || ARRAY(
                SELECT snowflake_internal.try_dependents(tbl, trial, tables, retyped, copies, path));
        END LOOP;
        RAISE SQLSTATE 'SF001';
    EXCEPTION WHEN SQLSTATE 'SF001' THEN
        RETURN QUERY SELECT DISTINCT ON (object) * FROM unnest(failures) WHERE problem !~ 'relation .* does not exist';
    END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.narrow_sequences(tbl regclass, col name, adopts boolean) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT seqrelid FROM pg_sequence WHERE seqtypid <> 'int8'::regtype AND seqrelid IN (
        SELECT sequence
        FROM snowflake_internal.linked_columns(tbl, col), snowflake_internal.column_sequences(attrelid, attnum)
        WHERE is_identity
        UNION
        SELECT sequence FROM snowflake_internal.family_columns(tbl, col), LATERAL (
            SELECT sequence FROM snowflake_internal.column_sequences(attrelid, attnum)
            UNION SELECT snowflake_internal.drawn_sequences(attrelid, col)) AS own
        WHERE NOT adopts)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.widening_obstacles(tbl regclass, col name, adopts boolean, path text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    narrow CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.narrow_columns(tbl, col));
    retyped CONSTANT text[] := ARRAY(SELECT attrelid || '.' || attnum FROM unnest(narrow));
    tables CONSTANT oid[] := snowflake_internal.narrow_tables(tbl, col);
BEGIN
    RETURN QUERY
    SELECT c.* FROM (
        SELECT tbl, (attrelid::regclass::text,
                     format('Column %I of %s has the type %s.', attname, attrelid::regclass, atttypid::regtype),
                     'Change that column to bigint yourself.')::snowflake_internal.obstacle
        FROM unnest(narrow) WHERE atttypid NOT IN ('int2'::regtype, 'int4'::regtype)
        UNION ALL
        SELECT tbl, (name::text, format('%s must be altered, and belongs to %s.', name,
                                        snowflake_internal.owner_of(name)::regrole),
                     'Call as a role that has the rights of each owner.')::snowflake_internal.obstacle
        FROM (SELECT snowflake_internal.narrow_sequences(tbl, col, adopts)
              UNION SELECT unnest(tables || tbl::oid)) AS altered (name)
        WHERE NOT snowflake_internal.may_act_for(snowflake_internal.owner_of(name))
        UNION ALL
        SELECT rel, o FROM unnest(tables) AS rel, snowflake_internal.foreseen_obstacles(rel, 'adopt', retyped) AS o
    ) AS found (source, obstacle), snowflake_internal.as_concern(source, obstacle) AS c;

    RETURN QUERY
    SELECT c.* FROM unnest(tables) AS rel, snowflake_internal.refusal_of(
        rel::regclass::text, format('SELECT snowflake_internal.require_not_moving(%s)', rel), path) AS c
    WHERE NOT EXISTS (SELECT FROM snowflake_internal.known_moves(path, ARRAY[snowflake_internal.owner_of(rel)])
                      WHERE (source, kind) = (rel::regclass, 'adopt'));

    IF cardinality(tables) = 0 THEN
        RETURN;
    ELSIF NOT current_setting('transaction_read_only')::boolean AND snowflake_internal.may_act_for(
        snowflake_internal.owner_of(tbl))
          AND (SELECT relpersistence = 'p' AND has_schema_privilege(relnamespace, 'CREATE')
               FROM pg_class WHERE oid = tbl) THEN
        RETURN QUERY SELECT c.* FROM snowflake_internal.try_widening(tbl, col, tables, path) AS o,
                                     snowflake_internal.as_concern(tbl, o) AS c;
    ELSE
        RETURN NEXT snowflake_internal.warning(
            tbl::text, 'the views, functions and constraints were not tried with the wider columns',
                             'That takes a transaction that may write, though it keeps nothing.',
                             'Check again on the primary, as the table''s owner.');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.online_concerns(tbl regclass, col name, goal text, path text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    narrow CONSTANT oid[] := ARRAY(SELECT attrelid FROM snowflake_internal.narrow_columns(tbl, col));
BEGIN
    PERFORM snowflake_internal.require_own_column(tbl, col);
    RETURN QUERY SELECT * FROM snowflake_internal.widening_obstacles(tbl, col, goal = 'adopt', path);
    RETURN QUERY SELECT * FROM snowflake_internal.adoption_concerns(tbl, col, goal <> 'widen', path);
    RETURN QUERY SELECT * FROM snowflake_internal.outside_concerns(tbl, col, goal <> 'widen', goal = 'adopt');
    RETURN QUERY
    SELECT c.* FROM snowflake_internal.functions_typed_by(narrow), snowflake_internal.warning(
        oid::regprocedure::text, format('function %s takes a type from a table that is replaced', oid::regprocedure),
        'A session that has run it keeps the old type until the function is '
        'altered. The switch does that if the caller owns it.',
        'Otherwise renew the connections, or define the function again, right after the switch.') AS c;
    RETURN QUERY
    SELECT DISTINCT c.* FROM pg_depend, snowflake_internal.warning(
        objid::regprocedure::text, format(
            'a call of function %s can fail if it is under way at the switch', objid::regprocedure),
        'It has an SQL-standard body or the row type, and so knows the old table by its OID.',
        'Have the application try such a call again.') AS c
    WHERE classid = 'pg_proc'::regclass AND (refclassid = 'pg_class'::regclass AND refobjid = ANY (narrow)
        OR refclassid = 'pg_type'::regclass AND refobjid IN (SELECT reltype FROM pg_class WHERE oid = ANY (narrow)));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.snowflake_adopt_check(tbl regclass, col name, path text)
RETURNS TABLE (severity text, object text, problem text, hint text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET quote_all_identifiers = off AS $$
BEGIN
    IF num_nulls(tbl, col) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'arguments of snowflake_adopt_check() must not be null';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', tbl);
    END IF;
    PERFORM set_config('search_path', path, true);
    path := snowflake_internal.portable_path(pg_catalog.current_schemas(false));
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

    RETURN QUERY
    SELECT DISTINCT CASE WHEN c.code IS NULL THEN 'warning' ELSE 'error' END COLLATE "C", c.object COLLATE "C",
           concat_ws(': ', c.message, c.detail) COLLATE "C", c.hint
    FROM snowflake_internal.online_concerns(tbl, col, 'check', path) AS c ORDER BY 1, 2, 3;
END $$;

CREATE OR REPLACE FUNCTION snowflake_adopt_check(tbl regclass, col name)
RETURNS TABLE (severity text, object text, problem text, hint text)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c ROWS 10;

COMMENT ON FUNCTION snowflake_adopt_check(regclass, name)
IS 'what would stop widening and adopting a column, or may break afterwards; it changes nothing';

CREATE OR REPLACE PROCEDURE snowflake_internal.conclude_step(INOUT run snowflake_internal.move_run)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    col CONSTANT name := (run.request).col;
    adopts CONSTANT boolean := (run.request).goal = 'adopt';
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, ARRAY(SELECT rel FROM unnest(snowflake_internal.adoption_locks(run.tbl, col)) WHERE adopts)
                           || ARRAY(SELECT snowflake_internal.narrow_sequences(run.tbl, col, adopts)::oid),
                           'ACCESS EXCLUSIVE');
    IF cardinality(snowflake_internal.narrow_tables(run.tbl, col)) > 0 THEN
        run.step := 'choose';
        RETURN;
    ELSIF adopts THEN
        PERFORM snowflake_internal.require_no_sequence_code(run.tbl, col);
        PERFORM snowflake_internal.carry_out_adoption(
            run.tbl, col, ARRAY(SELECT snowflake_internal.adoption_plan(run.tbl, col)),
            snowflake_internal.first_new_id(run.tbl, col, false, run.path), run.path);
    END IF;
    PERFORM snowflake_internal.execute_with_path(format('ALTER SEQUENCE %s AS bigint', sequence), run.path)
    FROM snowflake_internal.narrow_sequences(run.tbl, col, adopts) AS sequence;
    run.step := NULL;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.sharded_tables(tbl regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT rel FROM snowflake_internal.table_tree(tbl) AS rel
    WHERE rel IN (SELECT rel FROM snowflake_internal.gene_partition_keys()) ORDER BY rel DESC
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.left_to_reshard(tbl regclass, shards integer) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT unnest(sources) FROM snowflake_internal.sharded_tables(tbl) AS parent, LATERAL (
        SELECT CASE WHEN every(shards % modulus = 0) IS FALSE THEN ARRAY[parent]
                    ELSE array_agg(child ORDER BY remainder) FILTER (WHERE modulus < shards) END
        FROM snowflake_internal.partition_bounds(parent)) AS moves (sources))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_reshardable(tbl regclass, shards integer, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent regclass;
BEGIN
    FOR parent IN SELECT coalesce(rel, tbl)
        FROM (VALUES (tbl)) AS given LEFT JOIN snowflake_internal.sharded_tables(tbl) AS rel ON true LOOP
        PERFORM snowflake_internal.require_gene_partitioned(parent);
        IF NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = parent) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('%s has no partitions', parent), HINT = 'Make them with gene_partition().';
        ELSIF snowflake_internal.lacks_remainders(parent) THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('%s lacks some of its shards', parent),
                HINT = 'Attach them again, or make them with gene_partition() and the present number of shards.';
        END IF;
    END LOOP;
    PERFORM snowflake_internal.refuse_move(tbl, ARRAY(
        SELECT snowflake_internal.foreseen_obstacles(source, CASE WHEN source IN (
            SELECT snowflake_internal.sharded_tables(tbl)) THEN 'exchange' ELSE 'split' END, '{}')
        FROM unnest(snowflake_internal.left_to_reshard(tbl, shards)) AS source));
    -- A call that resumes may find shards that an earlier split has left empty.
    PERFORM snowflake_internal.require_no_coordinator(
        source, ARRAY(SELECT snowflake_internal.table_tree(source)::oid), is_first, path)
    FROM unnest(snowflake_internal.left_to_reshard(tbl, shards)) AS source, LATERAL (SELECT NOT EXISTS (
        SELECT FROM snowflake_internal.known_moves(path, ARRAY[snowflake_internal.owner_of(tbl)]) AS m
        WHERE m.source IN (SELECT snowflake_internal.table_tree(tbl)))) AS call (is_first);
END $$;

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

    IF (run.request).goal IN ('widen', 'adopt') THEN
        PERFORM snowflake_internal.heed(ARRAY(
            SELECT snowflake_internal.online_concerns(run.tbl, (run.request).col, (run.request).goal::text, run.path)));
    ELSIF (run.request).goal = 'reshard' THEN
        run.modulus := (run.request).shards;
        PERFORM snowflake_internal.require_reshardable(run.tbl, run.modulus, run.path);
    ELSIF (run.request).goal = 'split' THEN
        IF shard.modulus IS NULL THEN
            RAISE wrong_object_type USING
                MESSAGE = format('%s is not a partition of a table that is partitioned by gene', run.tbl),
                HINT = 'To split every partition of a table, use gene_reshard().';
        END IF;
        PERFORM snowflake_internal.require_gene_partitioned(shard.parent);
        run.modulus := (run.request).ways * shard.modulus;
        IF run.modulus > 4096 THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('splitting %s would take the modulus %s', run.tbl, run.modulus),
                DETAIL = 'There are only 4096 genes.';
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.move_at_hand(run snowflake_internal.move_run)
RETURNS snowflake_internal.move
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT m FROM snowflake_internal.known_moves(run.path, (
        SELECT array_agg(DISTINCT relowner) FROM pg_class
        WHERE oid IN (SELECT snowflake_internal.table_tree(run.tbl) UNION SELECT attrelid
                      FROM snowflake_internal.linked_columns(run.tbl, (run.request).col)))) AS m
    WHERE coalesce((SELECT relowner FROM pg_class WHERE oid = m.source) = m.owner, true) AND CASE
        -- A client may repeat the call with the OIDs that the tables had at first.
        WHEN (run.request).goal = 'move' THEN source = run.tbl AND target IS NULL AND phase <> 'lost'
            OR kind = 'move' AND (source, target) = (run.tbl, run.target)
            OR kind = 'move' AND is_switched AND (target, source) = (run.tbl, run.target)
        WHEN (run.request).goal = 'split' THEN kind = 'split' AND source = run.tbl
        WHEN (run.request).goal IN ('widen', 'adopt') THEN kind = 'adopt'
            AND source IN (SELECT attrelid FROM snowflake_internal.linked_columns(run.tbl, (run.request).col))
        -- Each split makes the foreign keys NOT VALID again, so they are validated last,
        -- unless the next move would drop the shard by which we find their list.
        WHEN (run.request).goal = 'reshard' THEN kind NOT IN ('move', 'adopt')
            AND source IN (SELECT snowflake_internal.table_tree(run.tbl))
            AND (target IS NOT NULL OR cardinality(unvalidated) = 0
                 OR source IN (SELECT snowflake_internal.table_tree(
                     coalesce((snowflake_internal.left_to_reshard(run.tbl, run.modulus))[1], source))))
        ELSE source IN (SELECT snowflake_internal.table_tree(run.tbl)) END
    ORDER BY target IS NULL, source <> run.tbl LIMIT 1
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.resume_at(goal snowflake_internal.move_goal, m snowflake_internal.move)
RETURNS snowflake_internal.move_step
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF m.version > 2 THEN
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
    ELSIF m.version = 1 THEN
        RETURN 'renew';
    END IF;
    PERFORM snowflake_internal.require_same_shape(m);
    PERFORM snowflake_internal.require_movable(m)
    WHERE NOT EXISTS (SELECT FROM snowflake_internal.changed_partitions(m));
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
        run.step := CASE WHEN m.state IS NULL THEN 'choose'
                         ELSE snowflake_internal.resume_at((run.request).goal, m) END;
        run.has_acted := (run.request).goal <> 'move';
        m.runner := run.runner;
        RETURN;
    END IF;

    IF (run.request).goal IN ('undo', 'finish') AND NOT run.has_acted THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s is not being moved', run.tbl),
            HINT = 'See snowflake_moves. If the table has changed owner during a move, change it back.';
    END IF;
    run.next_source := CASE
        WHEN (run.request).goal IN (
            'widen', 'adopt') THEN (snowflake_internal.narrow_tables(run.tbl, (run.request).col))[1]::regclass
        WHEN (run.request).goal = 'reshard' THEN (snowflake_internal.left_to_reshard(run.tbl, run.modulus))[1]
        WHEN NOT run.has_acted THEN run.tbl END;
    IF (run.request).goal IN ('widen', 'adopt') AND run.next_source IS NOT NULL THEN
        RAISE NOTICE 'tables left to widen: %', cardinality(
            snowflake_internal.narrow_tables(run.tbl, (run.request).col));
    END IF;
    run.step := CASE WHEN run.next_source IS NOT NULL THEN 'start'
                     WHEN (run.request).goal IN ('widen', 'adopt') THEN 'conclude' END;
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

CREATE OR REPLACE PROCEDURE snowflake_internal.snowflake_widen(tbl regclass, col name, batch integer, pause interval)
LANGUAGE plpgsql AS $$
BEGIN
    CALL snowflake_internal.run_moves(snowflake_internal.new_run('widen', tbl, batch, pause, col => col));
END $$;

CREATE OR REPLACE PROCEDURE snowflake_widen(tbl regclass, col name, batch integer DEFAULT 10000, pause interval DEFAULT '0')
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

COMMENT ON PROCEDURE snowflake_widen
IS 'makes a column, its sequence and the columns that reference it bigint, while the tables are in use';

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

CREATE OR REPLACE FUNCTION snowflake_internal.holds_ids(
    rel regclass, col name, ids numrange, is_uuid boolean, condition text, path text)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    name CONSTANT text := snowflake_internal.qualified_name(rel);
    type CONSTANT text := CASE WHEN is_uuid THEN 'pg_catalog.uuid' ELSE 'pg_catalog.int8' END;
    first CONSTANT text := snowflake_internal.id_text(lower(ids), is_uuid);
    last CONSTANT text := snowflake_internal.id_text(least(upper(ids), 2::numeric ^ 128) - 1, is_uuid);
    answer boolean;
BEGIN
    SELECT result INTO answer FROM snowflake_internal.query_with_path(format(
        'SELECT EXISTS (SELECT 1 FROM %s
         WHERE %I OPERATOR(pg_catalog.>=) %L::%s AND %I OPERATOR(pg_catalog.<=) %L::%s AND %s)',
        name, col, first, type, col, last, type, condition), path) AS (result boolean)
    WHERE name IS NOT NULL;  -- it may just have been dropped
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' OR insufficient_privilege OR undefined_table THEN
    RETURN answer;
END $$;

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
    PERFORM snowflake_internal.execute_with_path(
        format('LOCK TABLE %s', snowflake_internal.qualified_name(parent)), path);
    SELECT snowflake_internal.reference_obstacle(parent, part, path) INTO STRICT obstacle
    FROM snowflake_internal.range_key(parent), unnest(snowflake_internal.range_partitions(parent, is_uuid)) AS part
    WHERE rel = child;
    IF obstacle IS NOT NULL THEN
        RAISE foreign_key_violation USING MESSAGE = format('partition %s is still referenced', child),
            DETAIL = obstacle;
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
    -- Such a drop looks at rows, and changes foreign keys, in ways that don't reach the shards.
    PERFORM snowflake_internal.require_no_citus(
        parent, 'drop the old partitions of',
        'That works unless the key is a uuid, or a foreign key refers to the table. '
        'Leave keep out, and drop them yourself.')
    WHERE keep IS NOT NULL AND (key.is_uuid OR EXISTS (SELECT FROM snowflake_internal.incoming_keys(parent)));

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
            HINT = CASE WHEN EXISTS (SELECT FROM snowflake_internal.incoming_keys(calendar.parent))
                THEN 'Foreign keys keep it from being detached. Use snowflake_move() to move the table into one '
                     'whose last partition has an upper bound.'
                ELSE 'Detach it, and attach it again with an upper bound.' END;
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

CREATE OR REPLACE FUNCTION snowflake_internal.complete_dumped_grants() RETURNS event_trigger
AS 'MODULE_PATHNAME', 'complete_dumped_grants_wrapper' LANGUAGE c;

CREATE EVENT TRIGGER snowflake_ext_dumped_grants ON ddl_command_start
WHEN TAG IN ('GRANT', 'REVOKE') EXECUTE FUNCTION snowflake_internal.complete_dumped_grants();

ALTER EVENT TRIGGER snowflake_ext_dumped_grants ENABLE ALWAYS;

CREATE TYPE snowflake_internal.holder AS (rel regclass, col name, reader text, rank bigint);

CREATE OR REPLACE FUNCTION snowflake_internal.can_hold_gene(rel regclass, num smallint) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT attnotnull AND attgenerated = ''
       AND atttypid = ANY (snowflake_internal.with_domains('{int2,int4,int8,uuid,text,varchar}'))
       AND coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), true)
    FROM pg_attribute WHERE (attrelid, attnum) = (rel, num)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.key_pairs(tables regclass[])
RETURNS TABLE (key oid, rel regclass, col name, target regclass, target_col name, can_hold boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT key.oid, rel, own.attname, target, theirs.attname,
           snowflake_internal.can_hold_gene(conrelid, num) AND snowflake_internal.can_hold_gene(confrelid, target_num)
    FROM pg_constraint AS key, unnest(conkey, confkey) AS pair (num, target_num),
         coalesce(pg_partition_root(conrelid), conrelid) AS rel,
         coalesce(pg_partition_root(confrelid), confrelid) AS target,
         pg_attribute AS own, pg_attribute AS theirs
    WHERE contype = 'f' AND conparentid = 0 AND ARRAY[rel, target] && tables
      AND (own.attrelid, own.attnum) = (conrelid, num) AND (theirs.attrelid, theirs.attnum) = (confrelid, target_num)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_holders(tables regclass[]) RETURNS snowflake_internal.holder[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders snowflake_internal.holder[] := ARRAY(
        SELECT (rel, attname, CASE WHEN attnum IS DISTINCT FROM gene THEN reader END,
                row_number() OVER (PARTITION BY rel ORDER BY place))::snowflake_internal.holder
        FROM unnest(tables) AS rel, snowflake_internal.gene_holders(rel),
             unnest(sure, readers) WITH ORDINALITY AS found (num, reader, place), pg_attribute
        WHERE (attrelid, attnum) = (rel, num) AND snowflake_internal.can_hold_gene(rel, num));
    more snowflake_internal.holder[];
BEGIN
    LOOP
        more := ARRAY(
            SELECT DISTINCT ON (far.rel) (far.rel, far.col, near.reader, 1)::snowflake_internal.holder
            FROM snowflake_internal.key_pairs(tables) AS pair,
                 LATERAL (VALUES (pair.rel, pair.col, target, target_col),
                                 (target, target_col, pair.rel, pair.col)) AS far (rel, col, near_rel, near_col)
            JOIN unnest(holders) AS near ON (near.rel, near.col) = (near_rel, near_col)
            WHERE can_hold AND near.reader IS NOT NULL AND far.rel = ANY (tables)
              AND far.rel NOT IN (SELECT rel FROM unnest(holders))
            ORDER BY far.rel, key);
        EXIT WHEN cardinality(more) = 0;
        holders := holders || more;
    END LOOP;
    RETURN holders;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_column(holders snowflake_internal.holder[], tbl regclass) RETURNS name
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((SELECT col FROM unnest(holders) WHERE rel = tbl AND reader IS NULL), 'gene')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.keys_to_distribute(
    tables regclass[], shared regclass[], holders snowflake_internal.holder[])
RETURNS TABLE (key oid, rel regclass, target regclass, is_inner boolean, has_gene boolean, takes_gene boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT key, pair.rel, target, ARRAY[pair.rel, target] <@ tables,
           bool_or(own.rank = 1 AND theirs.rank = 1 AND num_nulls(own.reader, theirs.reader) = 2) IS TRUE,
           bool_or(own.reader = theirs.reader) IS TRUE
    FROM snowflake_internal.key_pairs(tables || shared) AS pair
    LEFT JOIN unnest(holders) AS own ON (own.rel, own.col) = (pair.rel, pair.col)
    LEFT JOIN unnest(holders) AS theirs ON (theirs.rel, theirs.col) = (target, target_col)
    WHERE ARRAY[pair.rel, target] && ARRAY(
        SELECT unnest(tables || shared)
        EXCEPT SELECT rel FROM snowflake_internal.citus_tables() WHERE kind = 'distributed')
    GROUP BY key, pair.rel, target
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.tables_to_share(tables regclass[]) RETURNS regclass[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE reached (rel) AS (
        SELECT unnest(tables)
        UNION
        SELECT target FROM reached, snowflake_internal.key_pairs(ARRAY[reached.rel]) AS pair,
                           snowflake_internal.gene_holders(target)
        WHERE pair.rel = reached.rel AND cardinality(sure) = 0
          AND target NOT IN (SELECT rel FROM snowflake_internal.citus_tables() WHERE kind <> 'linked')
    )
    SELECT ARRAY(SELECT rel FROM reached WHERE rel <> ALL (tables) ORDER BY rel)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.indexes_to_extend(tables regclass[], holders snowflake_internal.holder[])
RETURNS TABLE (index regclass, rel regclass, root regclass, takes_gene boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT indexrelid, indrelid, root,
           bool_or(indisunique AND holder.col IS NOT NULL AND class < 16384 AND collisdeterministic IS NOT FALSE)
    FROM unnest(tables) AS root CROSS JOIN snowflake_internal.table_tree(root) AS member
    JOIN pg_index ON indrelid = member JOIN pg_class ON pg_class.oid = indexrelid
    CROSS JOIN unnest(indkey[0:indnkeyatts - 1], indclass::oid[], indcollation::oid[]) AS part (num, class, order_by)
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, num)
    LEFT JOIN pg_collation ON pg_collation.oid = order_by
    LEFT JOIN unnest(holders) AS holder ON (holder.rel, holder.col) = (root, attname)
    WHERE (indisunique OR indisexclusion) AND NOT relispartition
    GROUP BY indexrelid, indrelid, root
    HAVING NOT bool_or(holder.col IS NOT NULL AND holder.reader IS NULL)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.undistributable_tables(
    tables regclass[], shared regclass[], holders snowflake_internal.holder[])
RETURNS SETOF snowflake_internal.concern
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT code, tbl::text, format('cannot distribute %s, because %s', tbl, why), NULL, hint
    FROM unnest(tables || shared) AS tbl JOIN pg_class ON oid = tbl
    LEFT JOIN snowflake_internal.citus_tables() AS citus ON citus.rel = tbl
    LEFT JOIN unnest(holders) AS source ON (source.rel, source.rank) = (tbl, 1),
    LATERAL (SELECT ARRAY(SELECT snowflake_internal.table_tree(tbl)::oid)) AS members (tree),
    LATERAL (
        SELECT '55000', 'no column that is NOT NULL tells the gene of its rows',
               'Give it a validated CHECK (gene_matches(id, key)), or a gene column of its own, or list a '
               'table that has one and shares a foreign key with it. Leave out a table that all users share.'
        WHERE source.rel IS NULL AND tbl = ANY (tables)
        UNION ALL
        SELECT '42701', 'its column "gene" is not a gene column',
               'Rename it, or make it NOT NULL and add CHECK (gene = gene_key_shard(key)).'
        FROM pg_attribute WHERE (attrelid, attname) = (tbl, 'gene') AND source.reader IS NOT NULL
        UNION ALL
        SELECT '55000', 'Citus has placed it in another way', format('Call undistribute_table(%L) first.', tbl)
        WHERE kind <> 'linked'
          AND (source.reader IS NOT NULL OR snowflake_internal.distribution_column(tbl) IS DISTINCT FROM source.col)
        UNION ALL
        SELECT '0A000',
               'it is a partition, has more than one level of them, is temporary or foreign, or uses inheritance',
               'Name a table that stands alone or has ordinary partitions. snowflake_move() can make one.'
        WHERE relpersistence = 't' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = tbl)
           OR EXISTS (SELECT FROM pg_inherits JOIN pg_class AS child ON child.oid = inhrelid
                      WHERE inhparent = tbl AND (child.relkind <> 'r' OR NOT child.relispartition))
        UNION ALL
        SELECT '0A000', 'a reference table can''t have partitions', 'Move it into a plain table with snowflake_move().'
        WHERE relkind = 'p' AND tbl = ANY (shared)
        UNION ALL
        SELECT '0A000', 'it has row security, which Citus keeps only in part',
               'On the shards a restrictive policy becomes permissive, a view uses the caller''s policies, and '
               'current_setting() misses the session''s settings. If none of that matters, drop the policies and '
               'disable row security, and put both back afterwards in the same transaction.'
        WHERE (relrowsecurity OR EXISTS (SELECT FROM pg_policy WHERE polrelid = ANY (tree)))
          AND kind IS DISTINCT FROM 'distributed'
        UNION ALL
        SELECT '55000', format('its CHECK %I is not validated, and Citus would test each row', conname),
               'Validate it, or drop it and add it again afterwards.'
        FROM pg_constraint
        WHERE conrelid = tbl AND contype = 'c' AND NOT convalidated AND kind IS DISTINCT FROM 'distributed'
        UNION ALL
        SELECT DISTINCT '0A000', format('it has the trigger %I', tgname),
               'Citus would run it on each shard. Drop it, or set citus.enable_unsafe_triggers if it keeps to its row.'
        FROM pg_trigger
        WHERE tgrelid = ANY (tree) AND NOT tgisinternal AND kind IS DISTINCT FROM 'distributed'
          AND current_setting('citus.enable_unsafe_triggers', true) IS DISTINCT FROM 'on'
        UNION ALL
        SELECT '55000', format('publication %I would go silent', pubname),
               'Its rows would be written on the workers. Take it out of the publication, and follow the workers '
               'with Citus''s own change capture.'
        FROM snowflake_internal.publications_of(tree) WHERE kind IS DISTINCT FROM 'distributed'
        UNION ALL
        SELECT '55000', 'a subscription writes to it, and would bypass its shards', 'End the subscription first.'
        WHERE EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (tree))
    ) AS found (code, why, hint)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.undistributable_indexes(tables regclass[], holders snowflake_internal.holder[])
RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT code, index::text, format('cannot distribute %s, because %s', root, why), NULL, hint
    FROM snowflake_internal.indexes_to_extend(tables, holders), LATERAL (
        SELECT '0A000', format('%s would hold only within each gene', index),
               CASE WHEN (SELECT indisexclusion FROM pg_index WHERE indexrelid = index)
               THEN 'Drop it, and add it again afterwards with gene WITH = among its columns.'
               ELSE 'Add the key to its columns, or drop it and keep the values in a table that is '
                    'distributed by them. Or leave the table out of the list: if the others refer to it, '
                    'every node gets a copy.' END
        WHERE NOT takes_gene AND root IN (SELECT rel FROM unnest(holders))
        UNION ALL
        SELECT '2BP01', format('%s relies on %s, which has to change', pg_describe_object(classid, objid, 0), index),
               'Drop it, and create it afterwards with the gene in its GROUP BY.'
        FROM pg_constraint JOIN pg_depend ON (refclassid, refobjid, deptype) = ('pg_constraint'::regclass, oid, 'n')
        WHERE conindid = index AND contype = 'p'
    ) AS found (code, why, hint)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.undistributable_keys(
    tables regclass[], shared regclass[], holders snowflake_internal.holder[])
RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '0A000', rel::text, format('cannot distribute with foreign key %I of %s, because %s', conname, rel, why),
           NULL, hint
    FROM snowflake_internal.keys_to_distribute(tables, shared, holders) JOIN pg_constraint ON oid = key, LATERAL (
        SELECT 'that table is not in the list',
               'Add it to the list, or drop the key. A table that keeps a key to a reference table is managed by '
               'Citus too, and can be neither published nor polled.'
        WHERE rel <> ALL (tables || shared)
        UNION ALL
        SELECT format('a reference table can''t refer to %s', target),
               'Drop the key, or make its columns NOT NULL and add its table to the list.'
        WHERE rel = ANY (shared) AND target = ANY (tables)
        UNION ALL
        SELECT format('%s is not in the list', target), 'Add it to the list.'
        WHERE target <> ALL (tables || shared)
          AND (target, 'reference') NOT IN (SELECT * FROM snowflake_internal.citus_tables())
        UNION ALL
        SELECT 'its rows may refer to rows with another gene',
               'Make its columns NOT NULL, and name them in the CHECK if the table has one. Or else drop it, or '
               'leave the table that it refers to out of the list.'
        WHERE is_inner AND NOT (has_gene OR takes_gene) AND ARRAY[rel, target] <@ ARRAY(SELECT rel FROM unnest(holders))
        UNION ALL
        SELECT 'its action would change the gene of a row',
               'Declare it with ON UPDATE NO ACTION, and without SET NULL or SET DEFAULT.'
        WHERE is_inner AND (confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('n', 'd'))
    ) AS found (why, hint)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.with_column(definition text, nth integer, col name) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH tokens AS (
        SELECT token, place, sum(CASE token WHEN '(' THEN 1 WHEN ')' THEN -1 ELSE 0 END) OVER (ORDER BY place) AS depth
        FROM regexp_matches(definition, $re$"[^"]*"|'[^']*'|[()]|[^"'()]+$re$, 'g')
             WITH ORDINALITY AS found (match, place), unnest(match) AS token
    )
    SELECT string_agg(CASE place WHEN ending THEN format(', %I)', col) ELSE token END, '' ORDER BY place)
    FROM tokens, (SELECT place FROM tokens WHERE token = ')' AND depth = 0
                  ORDER BY place OFFSET nth - 1 LIMIT 1) AS nth_list (ending)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.restored_comments(index oid, key oid) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('COMMENT ON %s %s IS %L', CASE objoid WHEN key THEN 'CONSTRAINT' ELSE 'INDEX' END,
                  identity, description)
    FROM pg_description, pg_identify_object(classoid, objoid, 0)
    WHERE (classoid, objoid) IN (('pg_class'::regclass, index), ('pg_constraint'::regclass, key))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.distribution_plan(
    tables regclass[], shared regclass[], holders snowflake_internal.holder[])
RETURNS SETOF text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH waiting AS MATERIALIZED (
        SELECT rel, place FROM unnest(tables) WITH ORDINALITY AS listed (rel, place)
        WHERE (rel, 'distributed') NOT IN (SELECT * FROM snowflake_internal.citus_tables())
    ), anchor AS (
        SELECT rel FROM unnest(tables) WITH ORDINALITY AS listed (rel, place)
        ORDER BY rel IN (SELECT rel FROM waiting), place LIMIT 1
    ), keys AS (
        SELECT key, conrelid::regclass AS rel, conname, is_inner, CASE WHEN has_gene OR NOT is_inner THEN definition
               ELSE snowflake_internal.with_column(snowflake_internal.with_column(definition, 1, own), 2, theirs)
               END AS definition
        FROM snowflake_internal.keys_to_distribute(tables, shared, holders) JOIN pg_constraint ON oid = key,
             pg_get_constraintdef(key) AS definition, snowflake_internal.gene_column(holders, rel) AS own,
             snowflake_internal.gene_column(holders, target) AS theirs
    ), indexes AS (
        SELECT index, rel, s.*,
               (s.kind, s.name, new_body, s.catalog, s.id, false)::snowflake_internal.structure AS extended
        FROM snowflake_internal.indexes_to_extend(tables, holders), snowflake_internal.structures(rel) AS s,
             snowflake_internal.with_column(s.body, 1, snowflake_internal.gene_column(holders, root)) AS new_body
        WHERE (s.catalog, s.id) = ('pg_class'::regclass, index)
    ), steps (step, place, part, statement) AS (
        SELECT 0, 0, 0, 'SET LOCAL citus.multi_shard_modify_mode = sequential'
        WHERE EXISTS (SELECT FROM keys WHERE NOT is_inner)
        UNION ALL
        SELECT 1, key::bigint, 0, format('ALTER TABLE %s DROP CONSTRAINT %I', rel, conname) FROM keys
        UNION ALL
        SELECT 2, id::bigint, 0, CASE kind WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s DROP CONSTRAINT %I', rel, name)
                                           ELSE format('DROP INDEX %s', index) END
        FROM indexes
        UNION ALL
        SELECT 3, place, part, format(template, rel, format('%s.%s(%I)', home, reader, col), home)
        FROM waiting JOIN unnest(holders) USING (rel), snowflake_internal.home(), (VALUES
            (1, 'ALTER TABLE %s ADD gene integer'),
            (2, 'ALTER TABLE %s ALTER gene TYPE integer USING %s, ALTER gene SET NOT NULL, ADD CHECK (gene = %2$s)'),
            (3, 'ALTER TABLE %s ALTER gene SET DEFAULT %3$s.gene_default()')) AS parts (part, template)
        WHERE rank = 1 AND reader IS NOT NULL
        UNION ALL
        SELECT 4, id::bigint, part, statement FROM indexes, LATERAL (
            SELECT 1, snowflake_internal.structure_statement(extended, rel::text, name)
            UNION ALL SELECT 2, snowflake_internal.index_settings(index, index)
            UNION ALL SELECT 3, snowflake_internal.restored_comments(
                index, (SELECT oid FROM pg_constraint WHERE (conrelid, conindid) = (rel, index) AND contype <> 'f'))
        ) AS parts (part, statement)
        UNION ALL
        SELECT 5, 0, place, format('SELECT pg_catalog.create_reference_table(%L)', rel)
        FROM unnest(shared) WITH ORDINALITY AS listed (rel, place)
        UNION ALL
        SELECT 5, place, 0, format(
            'SELECT pg_catalog.create_distributed_table(%L, %L, colocate_with => %L)', waiting.rel,
            snowflake_internal.gene_column(holders, waiting.rel),
            CASE anchor.rel WHEN waiting.rel THEN 'default' ELSE anchor.rel::text END)
        FROM waiting, anchor
        UNION ALL
        SELECT 6, place, 0, format('SELECT pg_catalog.truncate_local_data_after_distributing_table(%L)', rel)
        FROM unnest(ARRAY(SELECT rel FROM waiting) || shared) WITH ORDINALITY AS listed (rel, place)
        UNION ALL
        SELECT 7, key::bigint, part, statement FROM keys, LATERAL (
            SELECT 1, format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, conname, definition)
            UNION ALL SELECT 2, snowflake_internal.restored_comments(NULL, key)
        ) AS parts (part, statement)
    )
    SELECT rtrim(statement) || ';' FROM steps WHERE statement IS NOT NULL ORDER BY step, place, part
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.with_referenced(tables regclass[]) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE reached (rel) AS (
        SELECT unnest(tables)
        UNION
        SELECT target FROM reached, snowflake_internal.key_pairs(ARRAY[reached.rel])
    )
    TABLE reached
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.distribution_locks(tables regclass[]) RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT snowflake_internal.lock_on(member, 'ACCESS EXCLUSIVE')
                 FROM snowflake_internal.with_referenced(tables) AS rel, snowflake_internal.table_tree(rel) AS member)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.tell_of_outage(tables regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    size CONSTANT numeric := sum(pg_total_relation_size(member))
                             FROM unnest(tables) AS rel, snowflake_internal.table_tree(rel) AS member;
BEGIN
    RAISE NOTICE USING
        MESSAGE = format('reads and writes of these tables are blocked until the transaction ends, for about %s s',
                         ceil(size / pg_size_bytes('10 MB')) + cardinality(tables)),
        DETAIL = format('Their %s are rewritten, indexed and sent to the workers. The estimate assumes 10 MB a second.',
                        pg_size_pretty(size));
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_distributable(tables regclass[]) RETURNS snowflake_internal.holder[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders snowflake_internal.holder[];
    shared regclass[];
BEGIN
    PERFORM snowflake_internal.require_own_table(rel) FROM unnest(tables) AS rel;
    -- Whoever is changing one of the tables is waited for.
    PERFORM pg_relation_size(rel) FROM snowflake_internal.with_referenced(tables) AS rel;
    holders := snowflake_internal.find_holders(tables);
    shared := snowflake_internal.tables_to_share(tables);
    PERFORM snowflake_internal.require_own_table(rel), snowflake_internal.require_not_moving(rel)
    FROM unnest(tables || shared) AS rel;
    PERFORM snowflake_internal.heed(ARRAY(
        SELECT snowflake_internal.undistributable_tables(tables, shared, holders)
        UNION ALL SELECT snowflake_internal.undistributable_indexes(tables, holders)
        UNION ALL SELECT snowflake_internal.undistributable_keys(tables, shared, holders)));
    RETURN holders;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.run_quietly(statements text[], path text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
    SELECT snowflake_internal.execute_with_path(statement, path) FROM unnest(statements) AS statement
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_distribute(tables regclass[], dry_run boolean, path text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    listed CONSTANT regclass[] := ARRAY(
        SELECT rel FROM unnest(tables) WITH ORDINALITY AS given (rel, place) GROUP BY rel ORDER BY min(place));
    holders snowflake_internal.holder[];
    shared regclass[];
    plan text[];
BEGIN
    IF num_nulls(tables, dry_run) > 0 OR array_position(listed, NULL) IS NOT NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'arguments of gene_distribute() must not be or contain null';
    ELSIF NOT dry_run THEN
        IF NOT snowflake_internal.has_citus() THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = 'gene_distribute() needs the extension citus', HINT = 'Only a dry run works without it.';
        END IF;
        PERFORM snowflake_internal.require_fresh_snapshots('gene_distribute');
        -- A refusal should hold nobody up, but only what we see under the locks is final. SF001 gives
        -- back the locks that looking has taken, so that we upgrade none.
        BEGIN
            PERFORM snowflake_internal.require_distributable(listed);
            RAISE SQLSTATE 'SF001';
        EXCEPTION WHEN SQLSTATE 'SF001' THEN
            NULL;
        END;
        PERFORM snowflake_internal.lock_patiently(
            'distribute', format('SELECT snowflake_internal.distribution_locks(%L)', listed::oid[]), listed, path);
    END IF;
    holders := snowflake_internal.require_distributable(listed);
    shared := snowflake_internal.tables_to_share(listed);
    plan := ARRAY(SELECT snowflake_internal.distribution_plan(listed, shared, holders));
    PERFORM snowflake_internal.tell_of_outage(listed || shared) WHERE cardinality(plan) > 0;
    PERFORM snowflake_internal.run_quietly(plan, path) WHERE NOT dry_run;
    RETURN QUERY SELECT unnest(plan);
END $$;

CREATE OR REPLACE FUNCTION gene_distribute(tables regclass[], dry_run boolean DEFAULT true) RETURNS SETOF text
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

COMMENT ON FUNCTION gene_distribute(regclass[], boolean)
IS 'the statements that distribute related tables by gene with Citus; runs them unless dry_run';

CREATE OR REPLACE FUNCTION snowflake_internal.can_collide(a snowflake_internal.health, b snowflake_internal.health)
RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.first_worker_id::bigint < b.first_worker_id::bigint + b.worker_count
       AND b.first_worker_id::bigint < a.first_worker_id::bigint + a.worker_count
       AND (a.incarnation = b.incarnation) IS NOT TRUE
       AND (a.system_identifier = b.system_identifier AND (a.in_recovery OR b.in_recovery))
           IS NOT TRUE
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.citus_nodes() RETURNS TABLE (host text, port integer)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF snowflake_internal.has_citus() THEN
        RETURN QUERY
        SELECT nodename, nodeport FROM pg_dist_node
        WHERE isactive AND noderole = 'primary' AND groupid <> (TABLE pg_dist_local_group)
        ORDER BY 1, 2;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.ask_citus_nodes() RETURNS TABLE (server text, answer jsonb)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    question CONSTANT text :=
        'SELECT pg_catalog.to_jsonb(health.*) || pg_catalog.jsonb_build_object(
             ''is_preloaded'', snowflake_internal.is_preloaded()) FROM snowflake_internal.health';
    node record;
    reply record;
BEGIN
    FOR node IN SELECT * FROM snowflake_internal.citus_nodes() LOOP
        SELECT success, result INTO reply
        FROM master_run_on_worker(ARRAY[node.host], ARRAY[node.port], ARRAY[question], false);
        server := format('%s:%s', node.host, node.port);
        IF reply.success THEN
            answer := reply.result::jsonb || jsonb_build_object('our_clock', clock_timestamp());
        ELSE
            answer := jsonb_build_object('failure', reply.result);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_preloaded() RETURNS boolean
AS 'MODULE_PATHNAME', 'is_preloaded_wrapper' LANGUAGE c STABLE;

CREATE OR REPLACE FUNCTION snowflake_internal.judge_worker_ids(version bigint, last bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    all_well CONSTANT bigint := 9223372036854775807 & hashtextextended(
        concat(current_database(), ARRAY(SELECT snowflake_internal.citus_nodes())), version);
    for_now CONSTANT bigint := 9223372036854775807 & hashtextextended(
        concat(current_user, floor(extract(epoch FROM clock_timestamp()) / 60)), all_well);
    collides boolean := false;
    is_silent boolean := true;
BEGIN
    IF last IN (all_well, for_now) THEN
        RETURN last;
    ELSIF has_function_privilege('master_run_on_worker(text[], integer[], text[], boolean)', 'EXECUTE') THEN
        SELECT bool_or(snowflake_internal.can_collide(health, theirs)), bool_or(answer ? 'failure')
        INTO collides, is_silent
        FROM snowflake_internal.ask_citus_nodes(), snowflake_internal.health,
             jsonb_populate_record(NULL::snowflake_internal.health, answer) AS theirs;
    END IF;
    RETURN CASE WHEN collides OR is_silent AND last = -all_well THEN -all_well
                WHEN is_silent THEN for_now ELSE all_well END;
END $$;

GRANT EXECUTE ON FUNCTION snowflake_internal.judge_worker_ids, snowflake_internal.citus_nodes,
    snowflake_internal.has_citus, snowflake_internal.ask_citus_nodes, snowflake_internal.can_collide,
    snowflake_internal.is_preloaded TO PUBLIC;

CREATE OR REPLACE FUNCTION snowflake_internal.not_portable(object text, detail text, hint text) RETURNS snowflake_internal.concern
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '2BP01', object, 'cannot replace snowflake_ext by the portable edition', detail, hint
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.leaving_objects() RETURNS TABLE (catalog oid, object oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE leaving (catalog, object) AS (
        SELECT tableoid, oid FROM pg_extension WHERE extname = 'snowflake_ext'
        UNION
        SELECT classid, objid FROM leaving JOIN pg_depend ON (refclassid, refobjid) = (catalog, object)
        WHERE deptype IN ('e', 'i', 'a') AND (classid, objid) NOT IN (
            SELECT 'pg_proc'::regclass::oid, snowflake_internal.shared_functions()::oid
            UNION ALL SELECT 'pg_namespace'::regclass, 'snowflake_counter'::regnamespace))
    TABLE leaving
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_defaults() RETURNS TABLE (default_oid oid, rel regclass, col name, type regtype)
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    SELECT def.oid, adrelid, attname, atttypid
    FROM pg_depend JOIN pg_attrdef AS def ON (classid, objid) = (def.tableoid, def.oid)
    JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    JOIN pg_class ON pg_class.oid = adrelid AND relkind IN ('r', 'p') AND relpersistence <> 't'
    WHERE (refclassid, refobjid) = ('pg_proc'::regclass, snowflake_internal.our_function('gene_default', '{}'))
      AND EXISTS (SELECT FROM snowflake_internal.expression_parts(adbin) WHERE is_whole AND function = refobjid)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.unportable_dependents() RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH leaving AS MATERIALIZED (SELECT * FROM snowflake_internal.leaving_objects())
    SELECT DISTINCT snowflake_internal.not_portable(dependent, format('%s needs %s.', dependent, needed), CASE
        WHEN refclassid IN ('pg_opclass'::regclass, 'pg_opfamily'::regclass)
        THEN 'Use snowflake_move() to move a gene table into one without a gene operator class. '
             'If that is partitioned by its ID, have each INSERT give the ID.'
        WHEN needed ~ '\mcounter_\w+\(' THEN 'Call nextval() on the counter''s sequence, as in nextval(''snowflake_counter.invoices'').'
        WHEN needed ~ '\mgene_default\(' THEN 'Drop the default gene_default(), and have each INSERT give the value.'
        ELSE 'Drop what needs the extension, or change it to do without.' END)
    FROM leaving JOIN pg_depend ON (refclassid, refobjid) = (catalog, object),
         pg_describe_object(classid, objid, objsubid) AS dependent, pg_describe_object(refclassid, refobjid, 0) AS needed
    WHERE (classid, objid) NOT IN (TABLE leaving) AND deptype IN ('n', 'x') AND (classid, objid) NOT IN (
        SELECT 'pg_proc'::regclass::oid, snowflake_internal.shared_functions()::oid
        UNION ALL SELECT 'pg_attrdef'::regclass, default_oid FROM snowflake_internal.gene_defaults())
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.users_code() RETURNS TABLE (owner text, code text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_describe_object(tableoid, oid, 0), concat(pg_get_function_arguments(oid), prosrc) FROM pg_proc
    WHERE oid >= 16384 AND probin IS NULL AND prosrc ~* 'snowflake_|comb_|gene_|counter_|ketama_|jump_'
      AND (tableoid, oid) NOT IN (SELECT * FROM snowflake_internal.leaving_objects())
      AND pronamespace NOT IN (SELECT relnamespace FROM pg_class WHERE relname = 'snowflake__plain_tickets'
                               AND relnamespace <> snowflake_internal.home())
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.unportable_calls() RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH pattern AS MATERIALIZED (
        SELECT '\m(' || string_agg(coalesce(proname || '(?=\s*\()', relname), '|') 
               || '|comb_time(?=\s*\(([^()]|\(([^()]|\([^()]*\))*\))*,))\M'
        FROM snowflake_internal.leaving_objects()
        LEFT JOIN pg_proc ON (catalog, object, pronamespace) = (pg_proc.tableoid, pg_proc.oid, snowflake_internal.home())
                         AND proname <> 'comb_time'
        LEFT JOIN pg_class ON (catalog, object, relnamespace) = (pg_class.tableoid, pg_class.oid, snowflake_internal.home()))
    SELECT DISTINCT snowflake_internal.not_portable(owner, format('%s uses %s.', owner, used[1]),
                                                    'Drop what needs the extension, or change it to do without.')
    FROM snowflake_internal.users_code(), regexp_matches(snowflake_internal.bare_code(code), (TABLE pattern), 'g') AS used
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.layout_literals() RETURNS TABLE (owner text, layout text, plainest text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH source (owner, code) AS (
        SELECT * FROM snowflake_internal.users_code() WHERE code ~* 'snowflake_(parse|time|floor|make)'
        UNION
        SELECT pg_describe_object(classid, objid, 0), CASE classid::regclass::text
            WHEN 'pg_class' THEN coalesce(pg_get_indexdef(objid), pg_get_partkeydef(objid))
            WHEN 'pg_constraint' THEN pg_get_constraintdef(objid)
            WHEN 'pg_rewrite' THEN pg_get_ruledef(objid)
            WHEN 'pg_trigger' THEN pg_get_triggerdef(objid)
            WHEN 'pg_statistic_ext' THEN pg_get_statisticsobjdef(objid)
            WHEN 'pg_proc' THEN concat(pg_get_function_arguments(objid), pg_get_function_sqlbody(objid))
            WHEN 'pg_type' THEN (SELECT typdefault FROM pg_type WHERE oid = objid)
            WHEN 'pg_attrdef' THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE oid = objid)
            WHEN 'pg_policy' THEN (SELECT concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
                                   FROM pg_policy WHERE oid = objid) END
        FROM snowflake_internal.shared_functions() AS function
        JOIN pg_proc ON pg_proc.oid = function AND 'layout' = ANY (proargnames)
        JOIN pg_depend ON (refclassid, refobjid) = (pg_proc.tableoid, pg_proc.oid))
    SELECT DISTINCT owner, literal[1], plainest
    FROM source, regexp_matches(code, $re$'([^']+)(?=')$re$, 'g') AS literal,
         snowflake_internal.portable_layout(literal[1])
    WHERE plainest IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.shut_out_roles() RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT snowflake_internal.not_portable(
        role, format('%s would need USAGE on schema %s to use %s.', role, pronamespace::regnamespace, rel.oid::regclass),
        format('Run GRANT USAGE ON SCHEMA %s TO %s.', pronamespace::regnamespace, role))
    FROM pg_proc JOIN pg_depend AS call ON (call.refclassid, call.refobjid) = (pg_proc.tableoid, pg_proc.oid)
    JOIN pg_depend AS part ON (part.classid, part.objid) = (call.classid, call.objid) AND part.deptype IN ('a', 'i')
    JOIN pg_class AS rel ON (part.refclassid, part.refobjid) = (rel.tableoid, rel.oid),
         aclexplode(coalesce(relacl, acldefault('r', relowner))), snowflake_internal.role_name(grantee) AS role
    WHERE (pg_proc.oid IN (SELECT snowflake_internal.shared_functions()) OR proname = 'gene_default')
      AND pronamespace = snowflake_internal.home() AND proname NOT IN ('snowflake_next', 'gene_next', 'gene_matches')
      AND (proname, pronargs) <> ('comb_uuid', 0) AND NOT has_schema_privilege(grantee, pronamespace, 'USAGE')
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.is_refused(statement text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE statement;
    RETURN false;
EXCEPTION WHEN invalid_parameter_value OR sequence_generator_limit_exceeded THEN
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.unportable_by_trial(layout text) RETURNS snowflake_internal.concern[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trial CONSTANT text := 'snowflake_trial_' || replace(gen_random_uuid()::text, '-', '');
    concerns snowflake_internal.concern[];
    d record;
    ids text[];
BEGIN
    EXECUTE format('CREATE SCHEMA %I', trial);
    PERFORM snowflake_internal.execute_with_path(snowflake_internal.portable_script(), trial);
    concerns := ARRAY(
        SELECT snowflake_internal.not_portable(
            owner, format('%s has the layout %L, which is %L in the portable edition.', owner, it.layout, plainest),
            'Write each layout in the way that the portable edition reads.')
        FROM snowflake_internal.layout_literals() AS it
        WHERE snowflake_internal.is_refused(format('SELECT %I.snowflake_time(0, %L)', trial, it.layout))
        UNION ALL
        SELECT snowflake_internal.not_portable(
            'snowflake_ext.layout', format('The portable edition makes no IDs under the layout %L.', layout),
            'It needs an epoch that is fewer than 2^43 ticks ago.')
        WHERE snowflake_internal.is_refused(
            format('SELECT %1$I.snowflake_configure(0, %2$L); SELECT %1$I.snowflake_next()', trial, layout)));

    FOR d IN SELECT tgrelid::regclass AS rel FROM pg_trigger
             WHERE (tgfoid, tgnargs, tgparentid) = (snowflake_internal.our_function('gene_assign', '{}'), 0, 0) LOOP
        EXECUTE format('SELECT array_agg(DISTINCT id) FROM %I.snowflake__links($1)', trial) INTO ids USING d.rel;
        CONTINUE WHEN cardinality(ids) = 1;
        concerns := concerns || snowflake_internal.not_portable(
            d.rel::text, format('The portable gene_assign() can''t read the CHECK of %s.', d.rel),
            'Name the columns in the trigger, as in gene_assign(id, user_id).');
    END LOOP;
    FOR d IN SELECT * FROM snowflake_internal.gene_defaults() ORDER BY rel LOOP
        EXECUTE format('SELECT array_agg(DISTINCT id) FROM %I.snowflake__links($1)', trial) INTO ids USING d.rel;
        CONTINUE WHEN ids = ARRAY[quote_ident(d.col)] AND d.type = 'bigint'::regtype AND NOT EXISTS (
            SELECT FROM snowflake_internal.table_tree(d.rel) AS rel
            JOIN pg_attribute ON (attrelid, attname) = (rel, d.col)
            JOIN pg_depend ON (classid, objid, objsubid, refobjid, deptype) = ('pg_class'::regclass, rel, attnum, rel, 'i'));
        concerns := concerns || snowflake_internal.not_portable(
            d.rel::text, format('The trigger gene_assign() can''t fill column %I of %s.', d.col, d.rel),
            'That trigger fills a table''s one bigint ID, unless it is in the partition key. '
            'Otherwise drop the default gene_default(), and have each INSERT give the value.');
    END LOOP;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN concerns;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.eject_obstacles(layout text, path text) RETURNS snowflake_internal.concern[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF snowflake_internal.has_citus() THEN
        RETURN ARRAY[snowflake_internal.not_portable(
            'extension citus', 'Each node of a Citus cluster would have the same worker ID.',
            'Bring the tables back with undistribute_table(), and drop the extension citus.')];
    END IF;
    RETURN ARRAY(
        SELECT snowflake_internal.not_portable(m.source::text, format('The move of %s is not finished.', m.source),
                                               'Call snowflake_move_finish() or snowflake_move_undo().')
        FROM snowflake_internal.known_moves(path) AS m
        UNION ALL
        SELECT snowflake_internal.not_portable(
            'claims', format('There are claims that last until %s.', max(expires_at)),
            'Wait for the claims to expire, or give them up with DELETE FROM snowflake_internal.claims.')
        FROM snowflake_internal.claims HAVING max(expires_at) > clock_timestamp()
        UNION ALL SELECT c FROM snowflake_internal.unportable_dependents() AS c
        UNION ALL SELECT c FROM snowflake_internal.unportable_calls() AS c
        UNION ALL SELECT c FROM snowflake_internal.shut_out_roles() AS c
    ) || snowflake_internal.unportable_by_trial(layout);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.gene_trigger_plan() RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH defaults AS (SELECT * FROM snowflake_internal.gene_defaults() ORDER BY rel)
    SELECT format('ALTER TABLE ONLY %s ALTER COLUMN %I DROP DEFAULT', rel, col) FROM defaults
    UNION ALL
    SELECT unnest(ARRAY[
        format('CREATE OR REPLACE TRIGGER "0_gene_assign" BEFORE INSERT ON %s FOR EACH ROW EXECUTE FUNCTION %s.gene_assign()',
               rel, snowflake_internal.home()),
        format('ALTER TABLE %s ENABLE ALWAYS TRIGGER "0_gene_assign"', rel)])
    FROM defaults AS own
    WHERE NOT EXISTS (SELECT FROM pg_partition_ancestors(own.rel) JOIN defaults ON rel = relid WHERE relid <> own.rel)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.counter_plan() RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(ARRAY[
        format('SELECT pg_catalog.setval(sequence, current) FROM %s.snowflake_counters '
               'WHERE current IS NOT NULL AND current IS DISTINCT FROM pg_catalog.pg_sequence_last_value(sequence)', snowflake_internal.home()),
        'ALTER EXTENSION snowflake_ext DROP SCHEMA snowflake_counter'])
    WHERE EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid, deptype)
                                            = ('pg_namespace'::regclass, 'snowflake_counter'::regnamespace, 'n'))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.ticket_plan(tickets name, mark name, shift integer) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY[
        (snowflake_internal.lock_on(('snowflake_internal.' || mark)::regclass, 'ACCESS EXCLUSIVE')).statement,
        format('SELECT pg_catalog.setval(%L, least(%I >> %s, 8796093022206) << 20 | 65536) FROM %s.snowflake_status WHERE %2$I > 0',
               format('%s.%I', snowflake_internal.home(), tickets), mark, shift, snowflake_internal.home())]
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.eject_plan(worker_id integer, layout text, gene_worker_bits integer) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT snowflake_internal.gene_trigger_plan())
        || ARRAY(SELECT format('ALTER EXTENSION snowflake_ext DROP FUNCTION %s', snowflake_internal.shared_functions()))
        || format(E'SET LOCAL search_path = %s, pg_temp;\n%sSET LOCAL search_path = pg_catalog, pg_temp',
                  snowflake_internal.home(), snowflake_internal.portable_script())
        || (SELECT format('SELECT snowflake_internal.run_as(%L::pg_catalog.regrole, %L)', nspowner::regrole, format(
                'SELECT %I.snowflake_configure(%s, %L, %s)', nspname, worker_id, layout, gene_worker_bits))
            FROM pg_namespace WHERE oid = snowflake_internal.home())
        || snowflake_internal.ticket_plan('snowflake__plain_tickets', 'mark', (snowflake_internal.portable_layout(layout)).shift)
        || snowflake_internal.ticket_plan('snowflake__gene_tickets', 'gene_mark', 22)
        || ARRAY(SELECT snowflake_internal.counter_plan())
        || ARRAY['DROP EXTENSION snowflake_ext']
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.eject_locks() RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.handover_locks(ARRAY(
        SELECT snowflake_internal.table_tree(rel) FROM snowflake_internal.gene_defaults()
        UNION
        SELECT oid FROM snowflake_internal.leaving_objects() JOIN pg_class ON (tableoid, oid) = (catalog, object)
        WHERE relkind IN ('r', 'S', 'v')))
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.snowflake_eject(dry_run boolean, path text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    status record;
    layout text;
    statement text;
BEGIN
    IF dry_run IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'argument of snowflake_eject() must not be null';
    ELSIF NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        RAISE insufficient_privilege USING MESSAGE = 'must be superuser to call snowflake_eject()';
    END IF;
    -- A refusal should hold nobody up, but only what we see under the locks is final. SF001 gives
    -- back the locks that looking has taken, so that we upgrade none.
    BEGIN
        SELECT * INTO status FROM snowflake_internal.health;
        layout := (snowflake_internal.portable_layout(status.layout)).plainest;
        PERFORM snowflake_internal.heed(snowflake_internal.eject_obstacles(layout, path));
        RAISE SQLSTATE 'SF001';
    EXCEPTION WHEN SQLSTATE 'SF001' THEN
        NULL;
    END;
    IF NOT dry_run THEN
        PERFORM snowflake_internal.require_fresh_snapshots('snowflake_eject');
        PERFORM snowflake_internal.lock_patiently('eject', 'SELECT snowflake_internal.eject_locks()', '{}', path);
        PERFORM snowflake_internal.heed(snowflake_internal.eject_obstacles(layout, path));
    END IF;

    -- What stops IDs here, such as being a copy of another server, must stop them afterwards too.
    IF status.trouble IS NOT NULL THEN
        status.worker_id := -1;
        RAISE WARNING USING MESSAGE = 'the portable edition will make no IDs until snowflake_configure() is called',
            DETAIL = format('The extension makes none: %s.', status.trouble);
    ELSIF EXISTS (SELECT FROM pg_database WHERE datname NOT IN (current_database(), 'postgres') AND NOT datistemplate) THEN
        RAISE WARNING USING MESSAGE = format('this database keeps worker ID %s, which is also that of the server', status.worker_id),
            DETAIL = 'Its IDs can then equal those of the server''s other databases.',
            HINT = 'If those make IDs too, call snowflake_configure() with a new worker ID in the same transaction.';
    END IF;
    -- The last statement drops our functions, so this one calls none of them meanwhile.
    FOREACH statement IN ARRAY snowflake_internal.eject_plan(status.worker_id, layout, status.gene_worker_bits) LOOP
        IF NOT dry_run THEN
            EXECUTE statement;
        END IF;
        RETURN NEXT statement || ';';
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION snowflake_eject(dry_run boolean DEFAULT true) RETURNS SETOF text
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;

COMMENT ON FUNCTION snowflake_eject(boolean)
IS 'the statements that replace the extension by the portable edition; runs them unless dry_run; superuser only';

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

CREATE OR REPLACE FUNCTION snowflake_internal.find_whole_ids_as_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH referring AS MATERIALIZED (
        SELECT conbin, attrelid::regclass AS rel, attnum, attname, id.root
        FROM snowflake_internal.foreign_key_columns() AS link
        JOIN unnest(ids) AS id ON (id.rel, id.num) = (target_rel, target_num)
        JOIN pg_attribute ON (attrelid, attnum) = (link.rel, link.num)
        JOIN pg_constraint ON conrelid = attrelid AND attnum = ANY (conkey)
        WHERE kind = 'gene' AND NOT is_copy AND contype = 'c' AND coninhcount = 0 AND cardinality(conkey) = 2
    )
    SELECT 'warning', format('%s.%I', rel, attname),
           format('it holds gene IDs of %s, but its CHECK takes their low bits for the gene, so its rows '
                  'are not on the shards of the rows that they refer to', root),
           format('Write gene_shard(%I) as the second argument of gene_matches.', attname)
    FROM referring
    WHERE (SELECT bool_or(is_whole AND first_column <> attnum
                          AND function = snowflake_internal.our_function('gene_matches', '{int8,int8}'))
                  AND count(function) = 1
           FROM snowflake_internal.expression_parts(conbin))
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
               CASE WHEN bound IS NOT NULL AND (SELECT num = ANY (partattrs)
                                                FROM pg_partitioned_table WHERE partrelid = rel)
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
                  'snowflake_widen() widens one that is in use, and '
                  'snowflake_adopt_online() also gives it Snowflake IDs.', mend)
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

CREATE OR REPLACE FUNCTION snowflake_internal.find_cluster_faults() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH answers (server, answer) AS MATERIALIZED (
        SELECT 'server', to_jsonb(health.*) || jsonb_build_object('is_preloaded', snowflake_internal.is_preloaded())
        FROM snowflake_internal.health WHERE snowflake_internal.has_citus()
        UNION ALL
        SELECT 'node ' || server, answer FROM snowflake_internal.ask_citus_nodes()
    ), nodes AS (
        SELECT *, jsonb_populate_record(NULL::snowflake_internal.health, answer) AS health FROM answers
    )
    SELECT severity, server, problem, hint FROM nodes AS it, LATERAL (
        SELECT 'warning', 'it could not be asked for its worker IDs: ' || (answer ->> 'failure'),
               'See that it runs, and has this version of the extension.'
        WHERE answer ? 'failure'
        UNION ALL
        SELECT 'error', 'its worker IDs overlap with those of '
                        || string_agg(CASE server WHEN 'server' THEN 'this server' ELSE server END, ', '),
               'Give each node its own snowflake_ext.worker_id, and reload it.'
        FROM nodes AS other WHERE other.server <> it.server AND snowflake_internal.can_collide(it.health, other.health)
        HAVING count(*) > 0
        UNION ALL
        SELECT 'error', 'it does not preload the library, so a session''s first statement is neither filled nor routed',
               'Set shared_preload_libraries = ''citus, snowflake_ext'', and restart it.'
        WHERE answer -> 'is_preloaded' = 'false'
    ) AS found (severity, problem, hint)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_wrong_preloading() RETURNS SETOF snowflake_internal.finding
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_table_privilege('pg_file_settings', 'SELECT')
       AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE') THEN
        RETURN QUERY
        SELECT 'error', 'server',
               'it will not start again, because snowflake_ext comes before citus in shared_preload_libraries',
               'Set shared_preload_libraries = ''citus, snowflake_ext''.'
        FROM (SELECT setting FROM pg_file_settings WHERE lower(name) = 'shared_preload_libraries'
              ORDER BY seqno DESC LIMIT 1) AS last
        WHERE setting ~ '\msnowflake_ext\M.*,.*\mcitus\M';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_loosened_policies() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', rel::text, format('its restrictive policy %I is permissive on the shards', polname),
           'Drop it, and add its condition to each of the other policies.'
    FROM snowflake_internal.citus_tables() JOIN pg_policy ON polrelid = rel WHERE NOT polpermissive
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.find_unrouted_tables() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH checked AS MATERIALIZED (
        SELECT conrelid::regclass AS rel, bool_or(kind = 'distributed') IS TRUE AS is_distributed
        FROM pg_constraint
        JOIN pg_depend ON (classid, objid) = ('pg_constraint'::regclass, pg_constraint.oid)
        JOIN pg_proc ON (refclassid, refobjid) = ('pg_proc'::regclass, pg_proc.oid)
        JOIN pg_class ON pg_class.oid = conrelid
        LEFT JOIN snowflake_internal.citus_tables() ON rel = conrelid
        WHERE pronamespace = (SELECT snowflake_internal.home())
          AND NOT relispartition AND NOT pg_is_other_temp_schema(relnamespace)
          AND proname IN ('gene_matches', 'gene_shard', 'gene_key_shard', 'gene_hash')
        GROUP BY conrelid HAVING bool_or(kind = 'distributed' OR proname <> 'gene_matches')
    ), tables AS MATERIALIZED (
        SELECT *, CASE WHEN is_distributed AND NOT is_locked THEN snowflake_internal.distribution_column(rel) END
               AS placed_by,
               (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (rel, gene)) AS gene_name
        FROM checked, snowflake_internal.gene_holders(rel)
    )
    SELECT 'warning', rel::text, problem, hint FROM tables, LATERAL (
        SELECT format('a lookup by %s asks every shard, because %s',
                      string_agg(quote_ident(attname), ' or ' ORDER BY attnum),
                      CASE WHEN gene_name = placed_by THEN 'a CHECK is not validated or a column may be null'
                           ELSE format('%I is not a gene column', placed_by) END),
               CASE WHEN gene_name = placed_by THEN 'Validate its CHECKs, and make their columns NOT NULL.'
                    ELSE 'A gene column is an integer that is NOT NULL and has a validated '
                         'CHECK (gene = gene_key_shard(key)). To add one, call '
                         'undistribute_table() and then gene_distribute().' END
        FROM pg_attribute
        WHERE attrelid = rel AND attnum = ANY (declared) AND attname <> placed_by
          AND (attnum <> ALL (sure) OR gene_name IS DISTINCT FROM placed_by)
        HAVING count(*) > 0
        UNION ALL
        SELECT 'its gene column is not used, because snowflake_ext.gene_routing is off',
               'Turn it on where it was turned off: in the session, role, database or configuration.'
        WHERE gene IS NOT NULL AND NOT current_setting('snowflake_ext.gene_routing')::boolean
        UNION ALL
        SELECT 'its gene column is not used by a session''s first statements, because the library is not preloaded',
               'Add snowflake_ext to shared_preload_libraries, and restart the server.'
        WHERE gene IS NOT NULL AND NOT snowflake_internal.is_preloaded() AND NOT snowflake_internal.has_citus()
    ) AS found (problem, hint)
    UNION ALL
    SELECT finding.* FROM tables, snowflake_internal.skipped_as_locked(rel) AS finding WHERE is_locked
$$;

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
        UNION SELECT * FROM snowflake_internal.find_whole_ids_as_keys(ids)
        UNION SELECT * FROM snowflake_internal.find_unusable_defaults()
        UNION SELECT * FROM snowflake_internal.find_unpruned_tables(ids)
        UNION SELECT * FROM snowflake_internal.find_cluster_faults()
        UNION SELECT * FROM snowflake_internal.find_wrong_preloading()
        UNION SELECT * FROM snowflake_internal.find_loosened_policies()
        UNION SELECT * FROM snowflake_internal.find_unrouted_tables()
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

-- The tables of a move that is under way are put out of reach now, and lose the triggers that others
-- may have put on them. The next call does the rest.
SELECT snowflake_internal.run_outside_script($script$SET LOCAL search_path = pg_catalog, pg_temp; DO $$
DECLARE
    rel regclass;
    trigger name;
BEGIN
    FOR rel IN SELECT snowflake_internal.table_tree(target) FROM snowflake_internal.guarded_moves()
               UNION SELECT oid FROM snowflake_internal.guarded_moves()
                   JOIN pg_class ON (relname, relnamespace) = (name::name, schema)
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', rel);
        FOR trigger IN SELECT tgname FROM pg_trigger WHERE tgrelid = rel AND NOT tgisinternal AND tgparentid = 0 LOOP
            EXECUTE format('DROP TRIGGER %I ON %s', trigger, rel);
        END LOOP;
    END LOOP;
    PERFORM snowflake_internal.revoke_on_moves();
END $$ $script$);

-- Closing the partitions that exist would lock them, so that is left to their owners.
DO $$
DECLARE
    finding record;
BEGIN
    FOR finding IN SELECT * FROM snowflake_internal.find_access_faults() LOOP
        RAISE WARNING '%: %', finding.object, finding.problem USING HINT = finding.hint;
    END LOOP;
END $$;
