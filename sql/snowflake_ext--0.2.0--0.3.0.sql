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

CREATE OR REPLACE FUNCTION snowflake_internal.horizon_support(internal) RETURNS internal
AS 'MODULE_PATHNAME', 'horizon_support_wrapper' LANGUAGE c STRICT;

CREATE OR REPLACE FUNCTION snowflake_horizon() RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_horizon_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED
SUPPORT snowflake_internal.horizon_support;

CREATE OR REPLACE FUNCTION gene_horizon() RETURNS bigint
AS 'MODULE_PATHNAME', 'gene_horizon_wrapper' LANGUAGE c STABLE PARALLEL RESTRICTED
SUPPORT snowflake_internal.horizon_support;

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
                    THEN 'its gene_worker_bits differs from that of this server' END,
               CASE WHEN it.failure IS NULL THEN snowflake_internal.shard_differences(it.name::name, path) END), '')
    FROM members AS it JOIN members AS here ON here.number = 1
    ORDER BY it.number
$$;

ALTER SCHEMA snowflake_counter OWNER TO pg_database_owner;

CREATE OR REPLACE FUNCTION snowflake_internal.check_widenable(narrow pg_catalog.pg_attribute[]) RETURNS void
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

CREATE OR REPLACE FUNCTION snowflake_internal.check_movable(m snowflake_internal.move) RETURNS void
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
    PERFORM snowflake_internal.check_no_coordinator(m, is_first => false);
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

CREATE OR REPLACE FUNCTION snowflake_internal.validate_key(
    key text, owner regrole, first oid[], patience interval, path text)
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
        PERFORM snowflake_internal.take_locks(
            ARRAY(SELECT oid FROM snowflake_internal.members(part.conrelid)),
            'SHARE UPDATE EXCLUSIVE', first, patience, path);
        -- Shards that force row security show their owner no rows. That does no harm here, as the
        -- key was valid before the switch, and has been enforced since.
        PERFORM snowflake_internal.run_as(part.relowner, format(
            'SET LOCAL row_security = %L; ALTER TABLE %s VALIDATE CONSTRAINT %I',
            (snowflake_internal.row_security_at(part.conrelid)).is_forced,
            part.conrelid::regclass, part.conname), path);
    ELSE
        PERFORM snowflake_internal.take_locks(
            snowflake_internal.lineage(part.confrelid) || snowflake_internal.lineage(rel),
            'ACCESS EXCLUSIVE', first, patience, path);
        PERFORM snowflake_internal.add_key(
            rel, part.conname, snowflake_internal.definition('pg_get_constraintdef', part.oid, path),
            obj_description(part.oid, 'pg_constraint'), path);
    END IF;
    RETURN false;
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

CREATE OR REPLACE FUNCTION snowflake_internal.prepare_move(run snowflake_internal.move_run)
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

CREATE OR REPLACE FUNCTION snowflake_internal.check_mixed_kinds(ids snowflake_internal.id_column[])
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

CREATE OR REPLACE FUNCTION snowflake_internal.check_no_coordinator(m snowflake_internal.move, is_first boolean)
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
    FROM snowflake_internal.gene_partition_keys() JOIN pg_inherits ON inhparent = rel
    JOIN pg_class AS shard ON shard.oid = inhrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
    LEFT JOIN pg_foreign_table ON ftrelid = shard.oid LEFT JOIN pg_foreign_server ON pg_foreign_server.oid = ftserver,
         snowflake_internal.shard_of(shard.oid)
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

CREATE OR REPLACE FUNCTION snowflake_internal.check_open_partitions(root regclass) RETURNS SETOF snowflake_internal.finding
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

CREATE OR REPLACE FUNCTION snowflake_internal.check_surplus_privileges(root regclass) RETURNS SETOF snowflake_internal.finding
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

CREATE OR REPLACE FUNCTION snowflake_internal.check_blind_replication(root regclass) RETURNS SETOF snowflake_internal.finding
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

CREATE OR REPLACE FUNCTION snowflake_internal.check_partition_access() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH restricted AS (
        SELECT DISTINCT pg_partition_root(oid) AS root FROM pg_class
        WHERE (relkind = 'p' OR relispartition) AND (relrowsecurity OR relacl IS NOT NULL)
          AND NOT pg_is_other_temp_schema(relnamespace)
        INTERSECT
        SELECT root FROM snowflake_internal.guarded_trees(NULL)
    )
    SELECT found.* FROM restricted, LATERAL (
        SELECT * FROM snowflake_internal.check_open_partitions(root)
        UNION ALL SELECT * FROM snowflake_internal.check_surplus_privileges(root)
        UNION ALL SELECT * FROM snowflake_internal.check_blind_replication(root)
    ) AS found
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
        UNION SELECT * FROM snowflake_internal.check_mixed_kinds(ids)
        UNION SELECT * FROM snowflake_internal.check_gene_defaults()
        UNION SELECT * FROM snowflake_internal.check_pruning(ids)
        UNION SELECT * FROM snowflake_internal.check_partition_access()
        UNION SELECT * FROM snowflake_internal.check_ranges(ids)
    ) AS found
    ORDER BY found.severity COLLATE "C", found.object COLLATE "C", found.problem COLLATE "C";
END $$;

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

CREATE OR REPLACE FUNCTION snowflake_internal.check_keep(keep interval, every interval) RETURNS void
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
            step.obstacle := snowflake_internal.reference_obstacle(calendar, child.ids);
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

CREATE OR REPLACE FUNCTION snowflake_internal.calendar_plan(calendar snowflake_internal.calendar)
RETURNS snowflake_internal.calendar_step[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET jit = off AS $$
DECLARE
    latest CONSTANT regclass := (
        SELECT rel FROM unnest(calendar.partitions)
        WHERE ids IS NOT NULL AND NOT is_leaving ORDER BY ids DESC LIMIT 1);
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
    past := snowflake_internal.past_periods(calendar, cutoff);
    ranges := snowflake_internal.missing_ranges(calendar, coming)
              || snowflake_internal.missing_ranges(calendar, past);
    IF cardinality(ranges) > 0 THEN
        PERFORM snowflake_internal.check_model(calendar.parent, latest);
    END IF;
    RETURN ARRAY(SELECT snowflake_internal.creation_steps(calendar, latest, ranges, batch))
           || ARRAY(SELECT snowflake_internal.drop_steps(calendar, cutoff, batch));
END $$;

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

CREATE OR REPLACE FUNCTION snowflake_internal.carry_out(calendar snowflake_internal.calendar)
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
        attempt := snowflake_internal.try_calendar_steps(
            calendar, steps, busy, least(patience, deadline - clock_timestamp()));
        taken := attempt.taken;
        EXIT WHEN taken IS NOT NULL;

        busy := (attempt.busy).rel;
        IF busy IS NOT NULL THEN
            IF clock_timestamp() >= deadline AND (SELECT count(dropped) FROM unnest(steps)) = 0 THEN
                RAISE lock_not_available USING
                    MESSAGE = format('could not lock the tables to partition %s within lock_timeout',
                                     calendar.parent),
                    DETAIL = format('Another session was using %s.', busy),
                    HINT = 'Try again when its transaction has ended, or raise lock_timeout.';
            ELSIF clock_timestamp() >= deadline OR patience = 5 * unit THEN
                why_no_drops := format('Another session kept using %s.', busy);
            END IF;
            PERFORM snowflake_internal.stand_back(attempt.busy, 4 * patience, deadline, calendar.path);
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
    path text)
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
    PERFORM snowflake_internal.check_keep(keep, every);
    PERFORM snowflake_internal.check_time_zone(time_zone);

    layout := coalesce(layout, CASE kind
        WHEN 'gene' THEN 'gene'
        WHEN 'plain' THEN (snowflake_internal.generator_status()).layout END);
    IF layout IS NULL AND NOT key.is_uuid THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the server''s value of snowflake_ext.layout is not known',
            HINT = 'Correct the setting, or pass a layout.';
    END IF;
    RETURN (parent, key.col, snowflake_internal.scale_of(layout), every, ahead, keep, time_zone,
            clocks.present, array_remove(ARRAY[clocks.present, clocks.wall, clocks.next_id], NULL),
            snowflake_internal.range_partitions(parent, key.is_uuid), path);
END $$;

CREATE OR REPLACE FUNCTION snowflake_internal.keep_calendar(
    parent regclass, every interval, ahead integer, keep interval, time_zone text, layout text,
    dry_run boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    calendar snowflake_internal.calendar;
    steps snowflake_internal.calendar_step[];
    step snowflake_internal.calendar_step;
BEGIN
    IF num_nulls(parent, every, ahead, time_zone, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING
            MESSAGE = 'of the arguments of snowflake_partition(), only keep and layout may be null';
    ELSIF NOT dry_run
      AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'snowflake_partition() must run at isolation level READ COMMITTED',
            DETAIL = 'An older snapshot could miss a partition, or a row that refers to one.';
    END IF;
    calendar := snowflake_internal.calendar_of(parent, every, ahead, keep, time_zone, layout, path);
    PERFORM snowflake_internal.check_calendar_end(calendar);

    IF dry_run THEN
        steps := snowflake_internal.calendar_plan(calendar);
        steps := snowflake_internal.guard_drops(
            calendar, steps, snowflake_internal.search_uuids(calendar, steps, '{}', dry_run));
    ELSE
        steps := snowflake_internal.carry_out(calendar);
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

-- A promotion changes lane, so a standby with one worker ID is no finding.
DROP FUNCTION snowflake_internal.check_standbys;

-- Closing the partitions that exist would lock them, so that is left to their owners.
DO $$
DECLARE
    finding record;
BEGIN
    FOR finding IN SELECT * FROM snowflake_internal.check_partition_access() LOOP
        RAISE WARNING '%: %', finding.object, finding.problem USING HINT = finding.hint;
    END LOOP;
END $$;
