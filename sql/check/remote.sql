-- Reading from another server.

-- Reads a relation on a postgres_fdw server, through a foreign table that is
-- rolled back. The first query connects, so the second one times the round trip.
CREATE FUNCTION snowflake_internal.read_remote(
    server name, schema name, relation name, columns text, path text)
RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asked timestamptz;
    answer jsonb;
BEGIN
    PERFORM snowflake_internal.execute_with_path(format(
        'CREATE FOREIGN TABLE pg_temp.snowflake_fleet (%s) SERVER %I
         OPTIONS (schema_name %L, table_name %L)', columns, server, schema, relation), path);
    FOR attempt IN 1 .. 2 LOOP
        asked := clock_timestamp();
        EXECUTE 'SELECT to_jsonb(remote.*) FROM pg_temp.snowflake_fleet AS remote' INTO answer;
    END LOOP;
    answer := answer || jsonb_build_object('our_clock', asked + (clock_timestamp() - asked) / 2);
    RAISE SQLSTATE 'SF000';
EXCEPTION WHEN SQLSTATE 'SF000' THEN
    RETURN answer;
END $$;
