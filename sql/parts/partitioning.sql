-- Making and inspecting the partitions of a table that is partitioned by gene.

CREATE FUNCTION snowflake_internal.check_gene_partitioned(parent regclass) RETURNS void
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
                   'an integer key takes gene_key_int4_ops.';
    END IF;
END $$;

CREATE FUNCTION gene_partition(parent regclass, shards integer, servers name[] DEFAULT NULL)
RETURNS SETOF regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Counted from 1, whatever bounds the caller's array has.
    hosts CONSTANT name[] := ARRAY(SELECT unnest(servers));
    schema regnamespace;
    stem text;
    child text;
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
    PERFORM snowflake_internal.check_gene_partitioned(parent);
    IF EXISTS (SELECT FROM pg_inherits WHERE inhparent = parent) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('%s has partitions already', parent),
            HINT = 'To change the number of shards, make a new table and move the rows.';
    END IF;

    -- Shorten the name rather than let the server cut the number off.
    SELECT relnamespace, relname INTO schema, stem FROM pg_class WHERE oid = parent;
    WHILE octet_length(stem || '_' || shards - 1) > 63 LOOP
        stem := left(stem, -1);
    END LOOP;

    FOR shard IN 0 .. shards - 1 LOOP
        child := format('%s.%I', schema, stem || '_' || shard);
        EXECUTE format(
            CASE WHEN servers IS NULL
                THEN 'CREATE TABLE %s PARTITION OF %s FOR VALUES WITH (MODULUS %s, REMAINDER %s)'
                ELSE 'CREATE FOREIGN TABLE %s PARTITION OF %s
                      FOR VALUES WITH (MODULUS %s, REMAINDER %s) SERVER %I'
            END,
            child, parent, shards, shard, hosts[1 + shard % cardinality(servers)]);
        RETURN NEXT child::regclass;
    END LOOP;
END $$;
COMMENT ON FUNCTION gene_partition(regclass, integer, name[])
IS 'creates the partitions of a table that is partitioned by gene, here or on foreign servers';

CREATE FUNCTION gene_skew(parent regclass, threshold double precision DEFAULT 1.5)
RETURNS TABLE (partition regclass, shard integer, rows bigint, ratio numeric, hot boolean, bar text)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (threshold > 0 AND threshold < 'infinity') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('threshold must be a finite number above 0, not %s', threshold);
    END IF;
    PERFORM snowflake_internal.check_gene_partitioned(parent);

    -- Counting through the parent needs no privilege on the partitions.
    RETURN QUERY EXECUTE format($query$
        WITH leaves AS (SELECT tableoid AS leaf, count(*) AS n FROM %s GROUP BY 1),
        shards AS (
            SELECT inhrelid AS child, coalesce(sum(n), 0) AS n
            FROM pg_inherits
            CROSS JOIN LATERAL pg_partition_tree(inhrelid) AS tree
            LEFT JOIN leaves ON leaf = tree.relid
            WHERE inhparent = $1
            GROUP BY 1
        )
        SELECT child::regclass,
               substring(pg_get_expr(relpartbound, child) FROM 'remainder ([0-9]+)')::integer,
               n::bigint,
               coalesce(round(n / nullif(avg(n) OVER (), 0), 2), 0),
               n > $2::numeric * avg(n) OVER (),
               repeat('#', ceil(40 * n / greatest(max(n) OVER (), 1))::integer)
        FROM shards JOIN pg_class ON pg_class.oid = child
        ORDER BY 2
    $query$, parent) USING parent, threshold;
END $$;
COMMENT ON FUNCTION gene_skew(regclass, double precision)
IS 'the rows in each partition, against the mean';
