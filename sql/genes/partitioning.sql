-- Making the partitions of a table that is partitioned by gene.

CREATE FUNCTION snowflake_internal.require_gene_partitioned(parent regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_partitioned_table JOIN pg_opclass ON pg_opclass.oid = partclass[0]
        WHERE partrelid = parent AND partnatts = 1
          AND opcname IN ('gene_id_ops', 'gene_key_ops', 'gene_key_int4_ops')
          AND opcnamespace = snowflake_internal.home()
    ) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not partitioned by gene', parent),
            HINT = 'Create it with PARTITION BY HASH (id_column gene_id_ops) '
                   'or PARTITION BY HASH (key_column gene_key_ops); '
                   'an integer key takes gene_key_int4_ops. If the table is partitioned by range '
                   'first, name one of its partitions.';
    END IF;
END $$;

-- A warning if the column is a gene_id_ops partition key, and so is no place for the
-- IDs of snowflake_next().
CREATE FUNCTION snowflake_internal.gene_key_concerns(rel regclass, col name) RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT NULL, rel::text, format('snowflake_next() would fill the partitions of %s unevenly', rel),
           format('The gene in column "%s" picks the partition. These IDs carry no gene, and the bits in its '
                  'place seldom change.', col),
           'Make the IDs with gene_default() or gene_next(key), or partition by a plain hash of the column.'
    FROM pg_partitioned_table
    JOIN pg_opclass ON pg_opclass.oid = partclass[0]
    JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
    WHERE partrelid = rel AND attname = col AND opcname = 'gene_id_ops' AND opcnamespace = snowflake_internal.home()
$$;

-- Whether the default of a column, or else of its domain, is snowflake_next().
CREATE FUNCTION snowflake_internal.defaults_to_next(rel regclass, col name) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_get_expr(
               coalesce((SELECT adbin FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)),
                        (SELECT typdefaultbin FROM pg_type WHERE oid = atttypid)), rel)
           IS NOT DISTINCT FROM
           format('%s.snowflake_next()', snowflake_internal.home())::regprocedure::text
    FROM pg_attribute WHERE (attrelid, attname) = (rel, col)
$$;

-- Makes those that are missing, so a call can be repeated, also after a shard has been split.
CREATE FUNCTION snowflake_internal.gene_partition(
    parent regclass, shards integer, servers name[], path text)
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Counted from 1, whatever bounds the caller's array has.
    hosts CONSTANT name[] := ARRAY(SELECT unnest(servers));
    schema regnamespace;
    stem text;
    shard_name text;
    shard integer;
    existing snowflake_internal.partition_bound[];
    sibling regclass;
BEGIN
    IF parent IS NULL OR shards IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'parent and shards must not be null';
    ELSIF shards NOT BETWEEN 1 AND 4096 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('shards must be from 1 to 4096, not %s', shards);
    ELSIF array_position(hosts, NULL) IS NOT NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'servers must not contain nulls';
    ELSIF cardinality(servers) NOT BETWEEN 1 AND shards
       OR cardinality(servers) > (SELECT count(DISTINCT host) FROM unnest(hosts) host) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('servers must name from 1 to %s servers, each once', shards),
            HINT = 'Leave servers out to make local partitions.';
    END IF;
    PERFORM snowflake_internal.require_gene_partitioned(parent);
    existing := ARRAY(SELECT snowflake_internal.partition_bounds(parent));
    SELECT child INTO sibling FROM unnest(existing)
    LEFT JOIN pg_foreign_table ON ftrelid = child LEFT JOIN pg_foreign_server ON oid = ftserver
    WHERE modulus = shards AND srvname IS NOT DISTINCT FROM hosts[1 + remainder % cardinality(servers)]
    ORDER BY remainder LIMIT 1;
    IF NOT FOUND AND cardinality(existing) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has partitions already', parent),
            DETAIL = format('None of them is one of %s shards%s.', shards,
                            CASE WHEN servers IS NULL THEN ' on this server' ELSE ' on those servers' END),
            HINT = 'To change the number of shards, use gene_reshard().';
    END IF;

    PERFORM snowflake_internal.heed(ARRAY(SELECT snowflake_internal.gene_key_concerns(parent, attname)))
    FROM pg_partitioned_table JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
    WHERE partrelid = parent AND snowflake_internal.defaults_to_next(parent, attname);

    SELECT relnamespace, snowflake_internal.shortened(relname, '_' || shards - 1) INTO schema, stem
    FROM pg_class WHERE oid = parent;

    FOR shard IN
        SELECT generate_series(0, shards - 1)
        EXCEPT SELECT generate_series(remainder % shards, shards - 1, least(modulus, shards)) FROM unnest(existing)
        ORDER BY 1
    LOOP
        shard_name := format('%s.%I', schema, stem || '_' || shard);
        PERFORM snowflake_internal.execute_with_path(format(
            CASE WHEN servers IS NULL
                THEN 'CREATE TABLE %s PARTITION OF %s FOR VALUES WITH (MODULUS %s, REMAINDER %s)'
                ELSE 'CREATE FOREIGN TABLE %s PARTITION OF %s
                      FOR VALUES WITH (MODULUS %s, REMAINDER %s) SERVER %I'
            END,
            shard_name, snowflake_internal.qualified_name(parent), shards, shard,
            hosts[1 + shard % cardinality(servers)]), path);
        PERFORM snowflake_internal.execute_with_path(statement, path)
        FROM snowflake_internal.index_statements(parent, sibling, schema, stem || '_' || shard, true, path) AS statement
        WHERE servers IS NULL;
        RETURN NEXT shard_name::regclass;
    END LOOP;
END $$;

CREATE FUNCTION gene_partition(parent regclass, shards integer, servers name[] DEFAULT NULL)
RETURNS SETOF regclass
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON FUNCTION gene_partition(regclass, integer, name[])
IS 'creates the partitions of a table that is partitioned by gene, here or on foreign servers';

-- The parts of partition keys that are in a gene operator class. An expression has
-- the number 0.
CREATE FUNCTION snowflake_internal.gene_partition_keys()
RETURNS TABLE (rel regclass, num smallint, is_id boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT partrelid, num, opcname = 'gene_id_ops'
    FROM (SELECT partrelid, unnest(partattrs) AS num, unnest(partclass) AS class
          FROM pg_partitioned_table) AS parts
    JOIN pg_opclass ON pg_opclass.oid = class
    JOIN pg_class ON pg_class.oid = partrelid
    WHERE opcname IN ('gene_id_ops', 'gene_key_ops', 'gene_key_int4_ops')
      AND opcnamespace = (SELECT snowflake_internal.home())
      AND NOT pg_is_other_temp_schema(relnamespace)
$$;
