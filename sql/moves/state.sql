-- The state of a move.
--
-- It is the one row of a table named snowflake_move_N, which lies beside the source and
-- belongs to its owner, as do the move's log, guard and trigger function. So the owner
-- needs no rights on anything of ours, and a dump takes the move along with the tables.
-- The owner can also write anything there, so the row is only ever read as that role. It
-- holds no SQL, because a GRANT on all the tables of the schema lets others write it too.
-- Its columns are read by name. A later release may add some, and must raise the version
-- if it changes the meaning of one.

CREATE TYPE snowflake_internal.move AS (
    state regclass,
    schema regnamespace,
    name name,             -- of the state table, and the start of its companions' names
    owner regrole,
    path text,             -- of the current call
    key_operators name,    -- the schema of the operators that compare the key

    -- The rest is stored.
    version integer,
    kind text,             -- move, adopt, reshard or split
    source regclass,
    target regclass,       -- null once only foreign keys are left to validate
    key name[],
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
    runner uuid            -- the call that has taken the move over last
);

-- The qualified name of one of the move's own objects.
CREATE FUNCTION snowflake_internal.move_object(m snowflake_internal.move, suffix text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('%s.%I', m.schema, m.name || suffix);
END $$;

CREATE FUNCTION snowflake_internal.as_owner(m snowflake_internal.move, statement text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.run_as(m.owner, statement, m.path);
END $$;

-- Takes every privilege on a relation from all but its owner, and gives the owner all. A
-- member of the owner that has a grant option of its own would revoke only its own grants.
CREATE FUNCTION snowflake_internal.reset_privileges(rel regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders CONSTANT text := string_agg(DISTINCT snowflake_internal.role_name(grantee), ', ')
        FROM (SELECT relacl FROM pg_class WHERE oid = rel
              UNION ALL
              SELECT attacl FROM pg_attribute WHERE attrelid = rel) AS lists (acl), aclexplode(acl);
BEGIN
    PERFORM snowflake_internal.run_as(relowner, format(
        'REVOKE ALL ON %1$s FROM %2$s CASCADE; GRANT ALL ON %1$s TO %3$s',
        snowflake_internal.qualified_name(rel), holders, relowner::regrole), path)
    FROM pg_class WHERE oid = rel AND holders IS NOT NULL;
END $$;

-- Creates the state table of a new move, still without its row.
CREATE FUNCTION snowflake_internal.new_move(kind text, source regclass, runner uuid, path text)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m snowflake_internal.move;
    number bigint := source::oid;
BEGIN
    SELECT relnamespace, relowner, path, 1, kind, source, false, 0, now(), '{}', runner
    INTO m.schema, m.owner, m.path, m.version, m.kind, m.source, m.is_switched, m.rows_copied,
         m.started_at, m.unvalidated, m.runner
    FROM pg_class WHERE oid = source;
    LOOP
        m.name := 'snowflake_move_' || number;
        EXIT WHEN NOT EXISTS (
            SELECT FROM pg_class WHERE relname >= m.name AND relname < (m.name || '~')::name
            UNION ALL
            SELECT FROM pg_proc WHERE proname = m.name);
        number := number + 1;
    END LOOP;

    PERFORM snowflake_internal.as_owner(m, format(
        'CREATE TABLE %s (
             version integer, kind text, source regclass, target regclass, key name[],
             shape text[], phase text, is_switched boolean, copied_to text[], last_key text[],
             rows_copied bigint, rows_total bigint, started_at timestamptz, eta timestamptz,
             unvalidated text[], runner uuid);
         ALTER TABLE %1$s REPLICA IDENTITY FULL', snowflake_internal.move_object(m, '')));
    m.state := snowflake_internal.move_object(m, '');
    PERFORM snowflake_internal.reset_privileges(m.state, path);
    RETURN m;
END $$;

CREATE FUNCTION snowflake_internal.save_move(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.run_as(m.owner, format(
        'DELETE FROM %1$s; INSERT INTO %1$s SELECT * FROM jsonb_populate_record(NULL::%1$s, %2$L)',
        m.state, to_jsonb(m)));
END $$;

-- The result is null if the state table has been dropped. It is also null for a table that only
-- has the name of one, so that no role can keep others from moving by making such a table.
CREATE FUNCTION snowflake_internal.load_move(state regclass, path text)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home CONSTANT pg_class := (SELECT pg_class FROM pg_class WHERE oid = state);
    m snowflake_internal.move;
BEGIN
    m := jsonb_populate_record(m, snowflake_internal.run_as(home.relowner, format(
        $query$SELECT to_jsonb(stored) || jsonb_build_object('source', source::oid, 'target', target::oid)
               FROM %s AS stored$query$, state))::jsonb);
    SELECT home.oid, home.relnamespace, home.relname, home.relowner, path, coalesce(operators, 'pg_catalog')
    INTO m.state, m.schema, m.name, m.owner, m.path, m.key_operators
    FROM snowflake_internal.move_key(CASE WHEN m.is_switched THEN m.target ELSE m.source END);

    -- A dump of the schema alone restores the triggers, and the table without its row.
    IF m.version IS NULL THEN
        m.phase := 'lost';
        m.unvalidated := '{}';
        m.source := (SELECT tgrelid FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
                     WHERE (tgname, tgparentid, pronamespace, proname)
                         = ('snowflake_move', 0, m.schema, m.name));
    END IF;
    RETURN m;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    RETURN NULL;
END $$;

-- The moves of the tables whose owners the caller may act for.
CREATE FUNCTION snowflake_internal.known_moves(path text) RETURNS SETOF snowflake_internal.move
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

CREATE FUNCTION snowflake_internal.backlog(m snowflake_internal.move) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.as_owner(
        m, format('SELECT pg_catalog.count(*) FROM %s', snowflake_internal.move_object(m, '_log')));
EXCEPTION WHEN undefined_table THEN
    RETURN 0;
END $$;

CREATE VIEW snowflake_moves AS
SELECT source AS tbl, target, phase, rows_copied, rows_total,
       snowflake_internal.backlog(m) AS backlog, started_at, eta
FROM snowflake_internal.known_moves('pg_catalog, pg_temp') AS m;
GRANT SELECT ON snowflake_moves TO PUBLIC;
COMMENT ON VIEW snowflake_moves IS 'the moves that have been started and not finished';
