-- Which columns of the tables that are to be distributed tell a row's gene.

-- Equal values in such a column mean equal genes. The reader is the function that gives the gene, and
-- is null for a gene column. Of a table's holders, the one with rank 1 is its gene column, or else
-- the one that the new gene column is made from.
CREATE TYPE snowflake_internal.holder AS (rel regclass, col name, reader text, rank bigint);

-- Whether a column is never null, and its values are equal only if they are identical.
CREATE FUNCTION snowflake_internal.can_hold_gene(rel regclass, num smallint) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT attnotnull AND attgenerated = ''
       AND atttypid = ANY (snowflake_internal.with_domains('{int2,int4,int8,uuid,text,varchar}'))
       AND coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), true)
    FROM pg_attribute WHERE (attrelid, attnum) = (rel, num)
$$;

-- The foreign keys from or to these tables and their partitions, one row for each pair of columns.
CREATE FUNCTION snowflake_internal.key_pairs(tables regclass[])
RETURNS TABLE (key oid, rel regclass, col name, target regclass, target_col name, can_hold boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT key.oid, rel, own.attname, target, theirs.attname,
           snowflake_internal.can_hold_gene(conrelid, num) AND snowflake_internal.can_hold_gene(confrelid, target_num)
    FROM pg_constraint AS key, unnest(conkey, confkey) AS pair (num, target_num),
         coalesce(pg_partition_root(conrelid), conrelid) AS rel,
         coalesce(pg_partition_root(confrelid), confrelid) AS target,
         pg_attribute AS own, pg_attribute AS theirs
    WHERE contype = 'f' AND conparentid = 0 AND ARRAY[rel, target] && tables
      AND (own.attrelid, own.attnum) = (conrelid, num) AND (theirs.attrelid, theirs.attnum) = (confrelid, target_num)
$$;

-- A table whose own constraints name no holder gets one by a foreign key, in either direction.
CREATE FUNCTION snowflake_internal.find_holders(tables regclass[]) RETURNS snowflake_internal.holder[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders snowflake_internal.holder[] := ARRAY(
        SELECT (rel, attname, CASE WHEN attnum IS DISTINCT FROM gene THEN reader END,
                row_number() OVER (PARTITION BY rel ORDER BY place))::snowflake_internal.holder
        FROM unnest(tables) AS rel, snowflake_internal.gene_holders(rel),
             unnest(sure, readers) WITH ORDINALITY AS found (num, reader, place), pg_attribute
        WHERE (attrelid, attnum) = (rel, num) AND snowflake_internal.can_hold_gene(rel, num));
    more snowflake_internal.holder[];
BEGIN
    LOOP
        more := ARRAY(
            SELECT DISTINCT ON (far.rel) (far.rel, far.col, near.reader, 1)::snowflake_internal.holder
            FROM snowflake_internal.key_pairs(tables) AS pair,
                 LATERAL (VALUES (pair.rel, pair.col, target, target_col),
                                 (target, target_col, pair.rel, pair.col)) AS far (rel, col, near_rel, near_col)
            JOIN unnest(holders) AS near ON (near.rel, near.col) = (near_rel, near_col)
            WHERE can_hold AND near.reader IS NOT NULL AND far.rel = ANY (tables)
              AND far.rel NOT IN (SELECT rel FROM unnest(holders))
            ORDER BY far.rel, key);
        EXIT WHEN cardinality(more) = 0;
        holders := holders || more;
    END LOOP;
    RETURN holders;
END $$;

-- The name that a table's gene column has, or will have.
CREATE FUNCTION snowflake_internal.gene_column(holders snowflake_internal.holder[], tbl regclass) RETURNS name
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((SELECT col FROM unnest(holders) WHERE rel = tbl AND reader IS NULL), 'gene')
$$;

-- The foreign keys of the tables that Citus has yet to place. One is inner if it stays among the
-- listed ones. It then keeps to a shard if it has the gene columns already, or if it has holders that
-- are read alike, and so can take them.
CREATE FUNCTION snowflake_internal.keys_to_distribute(
    tables regclass[], shared regclass[], holders snowflake_internal.holder[])
RETURNS TABLE (key oid, rel regclass, target regclass, is_inner boolean, has_gene boolean, takes_gene boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT key, pair.rel, target, ARRAY[pair.rel, target] <@ tables,
           bool_or(own.rank = 1 AND theirs.rank = 1 AND num_nulls(own.reader, theirs.reader) = 2) IS TRUE,
           bool_or(own.reader = theirs.reader) IS TRUE
    FROM snowflake_internal.key_pairs(tables || shared) AS pair
    LEFT JOIN unnest(holders) AS own ON (own.rel, own.col) = (pair.rel, pair.col)
    LEFT JOIN unnest(holders) AS theirs ON (theirs.rel, theirs.col) = (target, target_col)
    WHERE ARRAY[pair.rel, target] && ARRAY(
        SELECT unnest(tables || shared)
        EXCEPT SELECT rel FROM snowflake_internal.citus_tables() WHERE kind = 'distributed')
    GROUP BY key, pair.rel, target
$$;

-- The tables that are to become reference tables: those outside the list that it refers to, directly
-- or through others of them, unless their rows have genes or Citus has placed them.
CREATE FUNCTION snowflake_internal.tables_to_share(tables regclass[]) RETURNS regclass[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE reached (rel) AS (
        SELECT unnest(tables)
        UNION
        SELECT target FROM reached, snowflake_internal.key_pairs(ARRAY[reached.rel]) AS pair,
                           snowflake_internal.gene_holders(target)
        WHERE pair.rel = reached.rel AND cardinality(sure) = 0
          AND target NOT IN (SELECT rel FROM snowflake_internal.citus_tables() WHERE kind <> 'linked')
    )
    SELECT ARRAY(SELECT rel FROM reached WHERE rel <> ALL (tables) ORDER BY rel)
$$;

-- The unique indexes and exclusion constraints of the tables and their partitions that lack the gene.
-- One can take it, and still refuse the same rows, if it has a holder that it compares as we do.
CREATE FUNCTION snowflake_internal.indexes_to_extend(tables regclass[], holders snowflake_internal.holder[])
RETURNS TABLE (index regclass, rel regclass, root regclass, takes_gene boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT indexrelid, indrelid, root,
           bool_or(indisunique AND holder.col IS NOT NULL AND class < 16384 AND collisdeterministic IS NOT FALSE)
    FROM unnest(tables) AS root CROSS JOIN snowflake_internal.table_tree(root) AS member
    JOIN pg_index ON indrelid = member JOIN pg_class ON pg_class.oid = indexrelid
    CROSS JOIN unnest(indkey[0:indnkeyatts - 1], indclass::oid[], indcollation::oid[]) AS part (num, class, order_by)
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, num)
    LEFT JOIN pg_collation ON pg_collation.oid = order_by
    LEFT JOIN unnest(holders) AS holder ON (holder.rel, holder.col) = (root, attname)
    WHERE (indisunique OR indisexclusion) AND NOT relispartition
    GROUP BY indexrelid, indrelid, root
    HAVING NOT bool_or(holder.col IS NOT NULL AND holder.reader IS NULL)
$$;
