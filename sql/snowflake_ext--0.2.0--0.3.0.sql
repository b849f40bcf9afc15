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

-- A promotion changes lane, so a standby with one worker ID is no finding.
DROP FUNCTION snowflake_internal.check_standbys;
