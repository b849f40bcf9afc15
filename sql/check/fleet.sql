-- Comparing the servers that make IDs for one set of tables.
--
-- Each is asked for its row of snowflake_internal.health, as JSON, so that servers
-- with other versions can answer too. An answer may have a "failure" instead.

CREATE FUNCTION snowflake_internal.ask_foreign_server(server name, path text) RETURNS jsonb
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

-- The postgres_fdw servers with these names or, for null, those that hold gene partitions.
CREATE FUNCTION snowflake_internal.foreign_servers(names name[]) RETURNS SETOF name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    usable CONSTANT name[] := ARRAY(
        SELECT srvname FROM pg_foreign_server
        JOIN pg_foreign_data_wrapper AS wrapper ON wrapper.oid = srvfdw
        JOIN pg_proc AS handler ON handler.oid = fdwhandler
        WHERE proname = 'postgres_fdw_handler');
    wanted name;
BEGIN
    FOREACH wanted IN ARRAY coalesce(names, '{}') LOOP
        IF wanted IS NULL THEN
            RAISE null_value_not_allowed USING MESSAGE = 'servers must not contain nulls';
        ELSIF wanted <> ALL (usable) THEN
            RAISE undefined_object USING
                MESSAGE = format('there is no postgres_fdw server "%s"', wanted),
                HINT = 'Name servers from pg_foreign_server, or leave the argument out.';
        END IF;
    END LOOP;

    RETURN QUERY
    WITH RECURSIVE below (rel) AS (
        SELECT partrelid FROM pg_partitioned_table JOIN pg_opclass ON pg_opclass.oid = partclass[0]
        WHERE opcnamespace = snowflake_internal.home() AND starts_with(opcname, 'gene_')
        UNION
        SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = rel
    )
    SELECT srvname FROM pg_foreign_server
    WHERE srvname = ANY (usable)
      AND coalesce(srvname = ANY (names), oid IN (SELECT ftserver FROM pg_foreign_table
                                                  JOIN below ON rel = ftrelid))
    ORDER BY srvname;
END $$;

CREATE FUNCTION snowflake_internal.snowflake_fleet(servers name[], path text)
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

CREATE FUNCTION snowflake_fleet(servers name[] DEFAULT NULL)
RETURNS TABLE (server text, worker_id integer, worker_count integer, layout text,
               clock_offset interval, problem text)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON FUNCTION snowflake_fleet(name[])
IS 'the worker IDs, layouts and clocks of this server and its shard servers, and what is wrong';
