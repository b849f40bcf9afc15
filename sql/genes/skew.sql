-- How evenly the rows of a gene table are spread.

-- A partition's fair share of the rows is its share of the genes, so partitions
-- are compared by their rows for each gene.
CREATE FUNCTION snowflake_internal.gene_skew(
    parent regclass, threshold double precision, path text)
RETURNS TABLE (partition regclass, shard integer, rows bigint, ratio numeric, hot boolean, bar text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Counting through the parent needs no privilege on the partitions.
    counting CONSTANT text := format('SELECT tableoid, pg_catalog.count(*) FROM %s GROUP BY 1',
                                     snowflake_internal.qualified_name(parent));
BEGIN
    IF NOT (threshold > 0 AND threshold < 'infinity') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('threshold must be a finite number above 0, not %s', threshold);
    END IF;
    PERFORM snowflake_internal.require_gene_partitioned(parent);
    PERFORM snowflake_internal.require_no_citus(
        parent, 'count the partitions of', 'See citus_shards, or gene_hotspots().');

    RETURN QUERY
    WITH counted AS (
        SELECT child, sum(n) AS n
        FROM (SELECT inhrelid AS child, relid::oid AS leaf
              FROM pg_inherits, pg_partition_tree(inhrelid) WHERE inhparent = parent) AS tree
        LEFT JOIN snowflake_internal.query_with_path(counting, path) AS (leaf oid, n bigint)
            USING (leaf)
        GROUP BY child
    ), shards AS (
        -- The genes from 0 to 4095 that leave this remainder; above 4095 there are none.
        SELECT child, remainder, coalesce(n, 0) AS n,
               (4095 - remainder + modulus) / modulus AS genes
        FROM counted JOIN snowflake_internal.partition_bounds(parent) USING (child)
    ), weighed AS (
        -- Both sides of n / total = genes / all genes are multiplied out, to stay exact.
        SELECT *, n * sum(genes) OVER () AS actual, genes * sum(n) OVER () AS fair,
               n * 4096 / greatest(genes, 1) AS density
        FROM shards
    )
    SELECT child::regclass, remainder, n::bigint,
           coalesce(round(actual / nullif(fair, 0), 2), 0),
           actual > threshold::numeric * fair,
           repeat('#', ceil(40 * density / greatest(max(density) OVER (), 1))::integer)
    FROM weighed ORDER BY remainder;
END $$;

CREATE FUNCTION gene_skew(parent regclass, threshold double precision DEFAULT 1.5)
RETURNS TABLE (partition regclass, shard integer, rows bigint, ratio numeric, hot boolean, bar text)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c STABLE STRICT;
COMMENT ON FUNCTION gene_skew(regclass, double precision)
IS 'the rows in each partition, against its share of the genes';

-- The number of the column that the genes come from, or null if no CHECK leads to one.
CREATE FUNCTION snowflake_internal.gene_key_column(rel oid) RETURNS smallint
AS 'MODULE_PATHNAME', 'gene_key_column_wrapper' LANGUAGE c STABLE STRICT;

-- SQL for the gene of a row, and for its key, under any search_path.
CREATE FUNCTION snowflake_internal.gene_expressions(parent regclass, OUT gene text, OUT key text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('((%s)::pg_catalog.int8 OPERATOR(pg_catalog.>>) %s) OPERATOR(pg_catalog.&) 4095',
                  value, CASE opcname WHEN 'gene_id_ops' THEN 10 ELSE 0 END),
           coalesce((SELECT quote_ident(attname) FROM pg_attribute
                     WHERE (attrelid, attnum) = (parent, snowflake_internal.gene_key_column(parent))),
                    CASE opcname WHEN 'gene_id_ops' THEN 'NULL::pg_catalog.text' ELSE value END)
    FROM pg_partitioned_table
    JOIN pg_opclass ON pg_opclass.oid = partclass[0]
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0]),
         coalesce(quote_ident(attname), pg_get_expr(partexprs, parent)) AS value
    WHERE partrelid = parent
$$;

-- The table is read twice, so that only the keys of the heaviest genes are counted.
CREATE FUNCTION snowflake_internal.gene_hotspots(parent regclass, top integer, path text)
RETURNS TABLE (gene integer, partition regclass, rows bigint, share numeric, top_key text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    counting text;
BEGIN
    IF top < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('top must be at least 1, not %s', top);
    END IF;
    PERFORM snowflake_internal.require_gene_partitioned(parent);

    SELECT format($query$
        WITH genes AS (
            SELECT gene, pg_catalog.count(*) AS n, pg_catalog.sum(pg_catalog.count(*)) OVER () AS total
            FROM (SELECT %1$s FROM %3$s) AS t (gene) GROUP BY gene
        ), heaviest AS (
            SELECT * FROM genes WHERE gene IS NOT NULL ORDER BY n DESC, gene LIMIT %4$s
        ), keys AS (
            SELECT DISTINCT ON (gene) gene, key::pg_catalog.text
            FROM (SELECT %1$s, %2$s FROM %3$s) AS t (gene, key)
            WHERE key IS NOT NULL AND gene OPERATOR(pg_catalog.=) ANY (SELECT gene FROM heaviest)
            GROUP BY gene, t.key ORDER BY gene, pg_catalog.count(*) DESC, t.key
        )
        SELECT heaviest.*, key
        FROM heaviest LEFT JOIN keys ON heaviest.gene OPERATOR(pg_catalog.=) keys.gene
    $query$, gene, key, snowflake_internal.qualified_name(parent), top)
    INTO counting FROM snowflake_internal.gene_expressions(parent);

    RETURN QUERY
    SELECT gene::integer, child, n, round(n / total, 4), key
    FROM snowflake_internal.query_with_path(counting, path)
        AS (gene bigint, n bigint, total numeric, key text)
    LEFT JOIN snowflake_internal.partition_bounds(parent) ON gene % modulus = remainder
    ORDER BY n DESC, gene;
END $$;

CREATE FUNCTION gene_hotspots(parent regclass, top integer DEFAULT 10)
RETURNS TABLE (gene integer, partition regclass, rows bigint, share numeric, top_key text)
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c STABLE STRICT ROWS 10;
COMMENT ON FUNCTION gene_hotspots(regclass, integer)
IS 'the genes with the most rows, and the most frequent key of each';
