-- Written by "make script" from the other files in sql/. Edit those.

\echo Use "ALTER EXTENSION snowflake_ext UPDATE" to load this file. \quit

-- A session keeps the library that it first loaded, and a server the one that it
-- preloaded. Say so now, or an older one would fail halfway through this script.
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

CREATE OR REPLACE FUNCTION snowflake_internal.level_kinds() RETURNS event_trigger
AS 'MODULE_PATHNAME', 'level_kinds_wrapper' LANGUAGE c;

CREATE EVENT TRIGGER snowflake_ext_kinds ON ddl_command_end
WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER DOMAIN')
EXECUTE FUNCTION snowflake_internal.level_kinds();

ALTER EVENT TRIGGER snowflake_ext_kinds ENABLE ALWAYS;

CREATE OR REPLACE FUNCTION snowflake_internal.record_origin() RETURNS void
AS 'MODULE_PATHNAME', 'record_origin_wrapper' LANGUAGE c;

SELECT snowflake_internal.record_origin();

DROP FUNCTION snowflake_internal.record_origin();

CREATE OR REPLACE FUNCTION snowflake_internal.survey_fleet(servers name[], path text)
RETURNS TABLE (server text, worker_id integer, worker_count integer, layout text,
               clock_offset interval, problem text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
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
    SELECT it.name, (it.health).first_worker_id,
           CASE WHEN it.failure IS NULL THEN coalesce((it.health).worker_count, 1) END,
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
                    THEN 'its gene_worker_bits differs from that of this server' END), '')
    FROM members AS it JOIN members AS here ON here.number = 1
    ORDER BY it.number
$$;

ALTER SCHEMA snowflake_counter OWNER TO pg_database_owner;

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

CREATE OR REPLACE FUNCTION snowflake_internal.own_reading(tbl regclass, col name, id bigint, path text,
    OUT read_as timestamptz, OUT is_confirmed boolean)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT created_at, worker_id IS NOT DISTINCT FROM 1023
                       OR snowflake_internal.row_has_time(tbl, col, id, created_at, path)
    FROM snowflake_parse(id);
END;

CREATE OR REPLACE FUNCTION snowflake_internal.younger_readings(tbl regclass, col name, id bigint, path text)
RETURNS TABLE (layout text, read_as timestamptz)
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT layout, created_at FROM snowflake_guess(id) WHERE created_at > snowflake_time(id)
    ORDER BY snowflake_internal.row_has_time(tbl, col, id, created_at, path) DESC, created_at DESC;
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

CREATE OR REPLACE FUNCTION snowflake_internal.require_small_serials(tbl regclass, col name, path text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    first_id CONSTANT bigint := snowflake_internal.first_id_from('-infinity');
    lowest CONSTANT bigint := id FROM snowflake_internal.query_with_path(format(
        'SELECT pg_catalog.min(%1$I)::bigint FROM %2$s WHERE %1$I OPERATOR(pg_catalog.>=) %3$s',
        col, snowflake_internal.qualified_name(tbl), first_id), path) AS (id bigint);
BEGIN
    PERFORM snowflake_internal.refuse_wrong_times(
        tbl, col, format('%s came from %s, but reads as %s.', lowest, sequence, read_as), NULL)
    FROM snowflake_internal.drawn_sequences(tbl, col) AS sequence,
         snowflake_internal.own_reading(tbl, col, lowest, path)
    WHERE NOT is_confirmed AND CASE WHEN has_sequence_privilege(sequence, 'SELECT, USAGE')
          THEN pg_sequence_last_value(sequence)::numeric - lowest BETWEEN 0 AND first_id END;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_own_layout(tbl regclass, col name, highest bigint, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT record := snowflake_internal.own_reading(tbl, col, highest, path);
    is_of_first_day CONSTANT boolean := highest / 24 < snowflake_internal.first_id_from('-infinity');
    likeliest text;
    others text;
BEGIN
    IF own.is_confirmed OR own.read_as > now() - interval '6 months' THEN
        RETURN;
    END IF;
    SELECT (array_agg(layout ORDER BY ordinality))[1],
           string_agg(format('as %s under %s', read_as, layout), ', or ' ORDER BY ordinality)
    INTO likeliest, others
    FROM snowflake_internal.younger_readings(tbl, col, highest, path) WITH ORDINALITY;
    IF likeliest IS NOT NULL OR is_of_first_day THEN
        PERFORM snowflake_internal.refuse_wrong_times(tbl, col,
            format('The highest, %s, reads as %s under this server''s layout%s.',
                   highest, own.read_as, ', but ' || others),
            'Set snowflake_ext.layout to ' || quote_literal(likeliest)
            || ' if that made them, and this server has made no IDs yet.');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.require_right_times(tbl regclass, col name, highest bigint, path text)
RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF highest >= snowflake_internal.first_id_from('-infinity')
       AND highest < snowflake_internal.first_id_from(clock_timestamp() + interval '1 day')
       AND NOT snowflake_internal.defaults_to_next(tbl, col) THEN
        PERFORM snowflake_internal.require_small_serials(tbl, col, path);
        PERFORM snowflake_internal.require_own_layout(tbl, col, highest, path);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.first_new_id(tbl regclass, col name, dry_run boolean, path text)
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    highest CONSTANT bigint := snowflake_internal.highest_id(tbl, col, path);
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

CREATE OR REPLACE FUNCTION snowflake_internal.without_not_null_names(shape text[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT regexp_replace(fact, format('^(%1$s: NOT NULL )%1$s (%1$s)$', identifier), E'\\1\\2')
                 FROM unnest(shape) AS fact)
    FROM (VALUES ('(?:"[^"]*"|[^" ])+')) AS patterns (identifier)
$$;

CREATE OR REPLACE FUNCTION snowflake_internal.check_shape(m snowflake_internal.move) RETURNS void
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

CREATE OR REPLACE FUNCTION snowflake_internal.check_obstacles(ids snowflake_internal.id_column[])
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

CREATE OR REPLACE FUNCTION snowflake_internal.check_copy() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', 'server', format('it is a copy of %s, and may repeat its IDs', copied_from),
           'Give this server another snowflake_ext.worker_id, and reload. If the other server '
           'makes no more IDs, a superuser can call snowflake_accept_copy() instead.'
    FROM snowflake_internal.health WHERE copied_from IS NOT NULL AND obstacle IS NULL
$$;

CREATE OR REPLACE FUNCTION snowflake_check()
RETURNS TABLE (severity text, object text, problem text, hint text)
LANGUAGE plpgsql ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    ids CONSTANT snowflake_internal.id_column[] := ARRAY(SELECT snowflake_internal.id_columns());
BEGIN
    RETURN QUERY
    SELECT * FROM (
        SELECT * FROM snowflake_internal.check_obstacles(ids)
        UNION SELECT * FROM snowflake_internal.check_copy()
        UNION SELECT * FROM snowflake_internal.check_expiry()
        UNION SELECT * FROM snowflake_internal.check_clock()
        UNION SELECT * FROM snowflake_internal.check_in_flight()
        UNION SELECT * FROM snowflake_internal.check_versions()
        UNION SELECT * FROM snowflake_internal.check_rows_ahead(ids)
        UNION SELECT * FROM snowflake_internal.check_narrow_ids(ids)
        UNION SELECT * FROM snowflake_internal.check_foreign_keys(ids)
        UNION SELECT * FROM snowflake_internal.check_reference_names(ids)
        UNION SELECT * FROM snowflake_internal.check_plain_gene_keys(ids)
        UNION SELECT * FROM snowflake_internal.check_gene_defaults()
        UNION SELECT * FROM snowflake_internal.check_pruning(ids)
        UNION SELECT * FROM snowflake_internal.check_ranges(ids)
    ) AS found
    ORDER BY found.severity COLLATE "C", found.object COLLATE "C", found.problem COLLATE "C";
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.run_outside_script(statement text) RETURNS void
AS 'MODULE_PATHNAME', 'run_outside_script_wrapper' LANGUAGE c VOLATILE STRICT;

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

-- Names what decodes IDs without a layout, and what makes serial numbers with a slip in the offset.
DO $$
DECLARE
    path CONSTANT text := pg_catalog.current_setting('search_path');
    style CONSTANT text := pg_catalog.current_setting('IntervalStyle');
    decoders text;
    slips text;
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

    IF decoders IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = 'the time of a serial ID is now null',
            DETAIL = format('These read the time of an ID without a layout: %s.', decoders),
            HINT = 'If their tables have rows from before an adoption, let them expect a null time, '
                   'and sort with DESC NULLS LAST.';
    END IF;
    IF slips IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = 'serial numbers are no longer made at an offset of a few minutes',
            DETAIL = format('These will fail: %s.', slips),
            HINT = 'Write an offset such as ''+0900'' as ''+09:00''.';
    END IF;
    PERFORM set_config('search_path', path, true);
END $$;

-- A promotion changes lane, so a standby with one worker ID is no finding.
DROP FUNCTION snowflake_internal.check_standbys;
