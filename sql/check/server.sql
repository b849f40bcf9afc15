-- The checks of the server, and of the extension's versions.

-- What stops IDs.
CREATE FUNCTION snowflake_internal.find_obstacles(ids snowflake_internal.id_column[])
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

-- What doesn't stop IDs yet. A copy that on_copy refuses is an obstacle, as is a layout that has ended.
CREATE FUNCTION snowflake_internal.find_server_trouble() RETURNS SETOF snowflake_internal.finding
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

CREATE FUNCTION snowflake_internal.find_long_transactions() RETURNS SETOF snowflake_internal.finding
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

CREATE FUNCTION snowflake_internal.library_version() RETURNS text
AS 'MODULE_PATHNAME', 'library_version_wrapper' LANGUAGE c STABLE;

-- A version in a form that sorts.
CREATE FUNCTION snowflake_internal.version_numbers(version text) RETURNS numeric[]
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT digits[1]::numeric FROM regexp_matches(version, '[0-9]+', 'g') AS digits)
$$;

-- An upgrade replaces the files, then the library in memory, and then the SQL objects.
CREATE FUNCTION snowflake_internal.find_version_mismatch() RETURNS SETOF snowflake_internal.finding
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
