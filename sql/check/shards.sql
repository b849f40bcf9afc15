-- Comparing a server's shards with the foreign tables through which its coordinator reads them.

-- The partitions of the tables that are partitioned by gene. The name is that of the table that
-- holds the rows, which for a foreign table is on its server.
CREATE FUNCTION snowflake_internal.gene_shards()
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

-- What a coordinator asks for.
CREATE VIEW snowflake_internal.shards AS
SELECT jsonb_object_agg(name, jsonb_build_object('modulus', modulus, 'remainder', remainder, 'has_check', has_check))
       AS by_name
FROM snowflake_internal.gene_shards() WHERE server IS NULL;
GRANT SELECT ON snowflake_internal.shards TO PUBLIC;

-- How a server's shards differ from the foreign tables that read them, or null.
CREATE FUNCTION snowflake_internal.shard_differences(asked name, path text) RETURNS text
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
