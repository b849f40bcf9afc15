-- The state of a move.
--
-- It is the one row of a table named snowflake_move_N, in a schema of the same name. That schema
-- also has the move's log, guards and trigger functions, and any target that we make. All belong to
-- the source's owner. So the owner needs no rights on anything of ours, and a dump takes the move
-- along with the tables. The owner can also write anything there, so the row is only ever read as
-- that role, and the SQL in it is only run as that role. Its columns are read by name. A later
-- release may add some, and must raise the version if it changes the meaning of one. A move of
-- version 1 has these objects beside the source, until renew_move() has brought it up to date.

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

CREATE FUNCTION snowflake_internal.on_rows(m snowflake_internal.move, statement text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.run_on_rows(m.source, statement, m.path, m.target);
END $$;

-- Whether the move replaces shards of a table that stays. A split's source is one shard, and an
-- exchange's is the parent of them all.
CREATE FUNCTION snowflake_internal.replaces_shards(kind text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN kind IN ('split', 'exchange');
END $$;

-- Takes every privilege on a relation, a function or a schema from all but its owner, and gives the
-- owner all. A member of the owner that has a grant option of its own would revoke only its own grants.
CREATE FUNCTION snowflake_internal.reset_privileges(catalog regclass, id oid, path text) RETURNS void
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

-- See src/pg/commands/schema.rs.
CREATE FUNCTION snowflake_internal.create_move_schema(tbl regclass, number bigint) RETURNS regnamespace
AS 'MODULE_PATHNAME', 'create_move_schema_wrapper' LANGUAGE c VOLATILE STRICT;

-- Gives a move the operators of its key, which the table that it began with has. A comparison of
-- rows can name only one schema, so a key with several finds them on the path.
CREATE FUNCTION snowflake_internal.with_key_operators(m snowflake_internal.move) RETURNS snowflake_internal.move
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

-- Creates the schema and the state table of a new move, still without its row.
CREATE FUNCTION snowflake_internal.new_move(kind text, source regclass, runner uuid, path text)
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

-- The moves of the tables whose owners the caller may act for. Reading a state can wait for its
-- owner, or fail by that role's will, so a call names the owners that it has to do with.
CREATE FUNCTION snowflake_internal.known_moves(path text, owners oid[] DEFAULT NULL)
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
