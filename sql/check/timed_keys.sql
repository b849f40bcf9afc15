-- Which partitioned tables the checks in ranges.sql look at. Beside the ID columns, those are the
-- columns that get IDs, or UUIDs with a time, from elsewhere.

CREATE TYPE snowflake_internal.timed_key AS (rel oid, name name, kind text);

-- The ID columns, those whose default makes a version 7 UUID by any of its usual names, those that a
-- CHECK takes a gene from, and all that a chain of foreign keys leads from to one of these.
CREATE FUNCTION snowflake_internal.declared_timed_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.timed_key
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH RECURSIVE links AS MATERIALIZED (
        SELECT * FROM snowflake_internal.foreign_key_columns() WHERE NOT is_copy
    ), makers AS MATERIALIZED (
        SELECT ARRAY(SELECT oid FROM pg_proc
                     WHERE prorettype = 'uuid'::regtype AND proname ~ '^(gen_)?uuid_?(generate_)?v?7$') AS of_uuids,
               snowflake_internal.our_function('gene_shard', '{int8,int4}') AS of_genes
    ), holders (rel, num, kind) AS (
        SELECT rel::oid, num, kind FROM unnest(ids) WHERE rel = root
        UNION
        SELECT adrelid, adnum, 'uuid' FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE attlen = 16 AND attinhcount = 0 AND (SELECT of_uuids FROM makers)
              && ARRAY(SELECT function FROM snowflake_internal.expression_parts(adbin))
        UNION
        SELECT conrelid, unnest(ARRAY(SELECT first_column FROM snowflake_internal.expression_parts(conbin)
                                      WHERE function = refobjid)), 'gene'
        FROM pg_depend JOIN pg_constraint ON (classid, objid) = ('pg_constraint'::regclass, oid)
        WHERE (refclassid, refobjid) = ('pg_proc'::regclass, (SELECT of_genes FROM makers)) AND coninhcount = 0
        UNION
        SELECT links.rel, links.num, kind
        FROM holders JOIN links ON (target_rel, target_num) = (holders.rel, holders.num)
    )
    SELECT rel, attname, min(kind)
    FROM holders JOIN pg_attribute ON (attrelid, attnum) = (rel, num) JOIN pg_partitioned_table ON partrelid = rel
    WHERE attlen IN (8, 16) GROUP BY rel, attname
$$;

-- The key of a table whose IDs come from the application, if it has had a calendar partition within
-- the last week. Such a partition's name ends with the date at which its IDs start, in some time zone.
CREATE FUNCTION snowflake_internal.calendar_key(rel oid) RETURNS SETOF snowflake_internal.timed_key
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH key AS MATERIALIZED (
        SELECT attname, CASE attlen WHEN 8 THEN 'plain' ELSE 'uuid' END AS kind FROM pg_attribute
        WHERE (attrelid, attname) = (rel, snowflake_internal.range_column(rel))
          AND atttypid = ANY (snowflake_internal.with_domains('{int8,uuid}'))
    )
    SELECT rel, attname, kind FROM key WHERE EXISTS (
        SELECT FROM snowflake_internal.partition_bounds(rel),
             substring(child::text COLLATE "C", '_([0-9]{4}(?:_[0-9]{2})*)"?$') AS date,
             snowflake_internal.time_of_bound(lower_end, kind, NULL) AS starts
        WHERE snowflake_internal.time_of_bound(upper_end, kind, NULL) > now() - interval '7 days'
          AND date BETWEEN left(to_char(starts - interval '1 day', 'YYYY_MM_DD_HH24_MI'), length(date))
                       AND left(to_char(starts + interval '1 day', 'YYYY_MM_DD_HH24_MI'), length(date)))
$$;

CREATE FUNCTION snowflake_internal.find_range_faults(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH clocks AS MATERIALIZED (
        SELECT kind, next_id
        FROM unnest('{plain,gene,uuid}'::text[]) AS kind, snowflake_internal.id_clocks(kind)
    ), declared AS MATERIALIZED (
        SELECT * FROM snowflake_internal.declared_timed_keys(ids)
    ), known AS MATERIALIZED (
        TABLE declared
        UNION ALL
        SELECT key.* FROM pg_partitioned_table, snowflake_internal.calendar_key(partrelid) AS key
        WHERE partstrat = 'r' AND (partrelid, snowflake_internal.range_column(partrelid)) NOT IN (
            SELECT rel, name FROM declared UNION ALL SELECT rel, name FROM unnest(ids))
    ), keys AS MATERIALIZED (
        SELECT rel, name, kind, next_id FROM (
            TABLE known
            UNION ALL  -- any other gene table may still lack a shard
            SELECT top, '', 'gene' FROM (SELECT pg_partition_root(rel)::oid FROM snowflake_internal.gene_partition_keys()
                                         EXCEPT SELECT rel FROM known) AS others (top)
        ) AS found JOIN clocks USING (kind)
        WHERE next_id IS NOT NULL AND (SELECT NOT pg_is_other_temp_schema(relnamespace) FROM pg_class WHERE oid = rel)
    )
    SELECT found.*
    FROM keys, snowflake_internal.find_lack_of_room(rel, name, kind, next_id) AS found
    UNION ALL
    SELECT found.*
    FROM keys, snowflake_internal.find_busy_default_partition(rel, name, kind, next_id) AS found
$$;
