-- Widening a column and those that reference it, one move for each table, and then perhaps adopting it.

-- The tables that are yet to be widened. The column's own comes last, so that no large value meets a
-- narrow column.
CREATE FUNCTION snowflake_internal.narrow_tables(tbl regclass, col name) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT attrelid FROM snowflake_internal.narrow_columns(tbl, col) WHERE attinhcount = 0
                 GROUP BY attrelid ORDER BY attrelid = tbl, attrelid)
$$;

-- The sequences that get as much room as their columns. That of an adopted column is no longer used.
CREATE FUNCTION snowflake_internal.narrow_sequences(tbl regclass, col name, adopts boolean) RETURNS SETOF regclass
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

-- What keeps the tables from being widened while they are in use.
CREATE FUNCTION snowflake_internal.widening_obstacles(tbl regclass, col name, adopts boolean, path text)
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

-- Everything that bears on a goal: widen, adopt, or check, which is to widen and then to adopt.
CREATE FUNCTION snowflake_internal.online_concerns(tbl regclass, col name, goal text, path text)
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

CREATE FUNCTION snowflake_internal.snowflake_adopt_check(tbl regclass, col name, path text)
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

CREATE FUNCTION snowflake_adopt_check(tbl regclass, col name)
RETURNS TABLE (severity text, object text, problem text, hint text)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION snowflake_adopt_check(regclass, name)
IS 'what would stop widening and adopting a column, or may break afterwards; it changes nothing';

-- Every column is wide by now, so this rewrites nothing. The warnings have been given.
CREATE PROCEDURE snowflake_internal.conclude_step(INOUT run snowflake_internal.move_run)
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
