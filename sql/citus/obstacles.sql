-- What keeps tables from being distributed by gene. Citus has refusals of its own, but raises them
-- only after the tables have been rewritten, and not at all in a dry run.

CREATE FUNCTION snowflake_internal.undistributable_tables(
    tables regclass[], shared regclass[], holders snowflake_internal.holder[])
RETURNS SETOF snowflake_internal.concern
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT code, tbl::text, format('cannot distribute %s, because %s', tbl, why), NULL, hint
    FROM unnest(tables || shared) AS tbl JOIN pg_class ON oid = tbl
    LEFT JOIN snowflake_internal.citus_tables() AS citus ON citus.rel = tbl
    LEFT JOIN unnest(holders) AS source ON (source.rel, source.rank) = (tbl, 1),
    LATERAL (SELECT ARRAY(SELECT snowflake_internal.table_tree(tbl)::oid)) AS members (tree),
    LATERAL (
        SELECT '55000', 'no column that is NOT NULL tells the gene of its rows',
               'Give it a validated CHECK (gene_matches(id, key)), or a gene column of its own, or list a '
               'table that has one and shares a foreign key with it. Leave out a table that all users share.'
        WHERE source.rel IS NULL AND tbl = ANY (tables)
        UNION ALL
        SELECT '42701', 'its column "gene" is not a gene column',
               'Rename it, or make it NOT NULL and add CHECK (gene = gene_key_shard(key)).'
        FROM pg_attribute WHERE (attrelid, attname) = (tbl, 'gene') AND source.reader IS NOT NULL
        UNION ALL
        SELECT '55000', 'Citus has placed it in another way', format('Call undistribute_table(%L) first.', tbl)
        WHERE kind <> 'linked'
          AND (source.reader IS NOT NULL OR snowflake_internal.distribution_column(tbl) IS DISTINCT FROM source.col)
        UNION ALL
        SELECT '0A000',
               'it is a partition, has more than one level of them, is temporary or foreign, or uses inheritance',
               'Name a table that stands alone or has ordinary partitions. snowflake_move() can make one.'
        WHERE relpersistence = 't' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = tbl)
           OR EXISTS (SELECT FROM pg_inherits JOIN pg_class AS child ON child.oid = inhrelid
                      WHERE inhparent = tbl AND (child.relkind <> 'r' OR NOT child.relispartition))
        UNION ALL
        SELECT '0A000', 'a reference table can''t have partitions', 'Move it into a plain table with snowflake_move().'
        WHERE relkind = 'p' AND tbl = ANY (shared)
        UNION ALL
        SELECT '0A000', 'it has row security, which Citus keeps only in part',
               'On the shards a restrictive policy becomes permissive, a view uses the caller''s policies, and '
               'current_setting() misses the session''s settings. If none of that matters, drop the policies and '
               'disable row security, and put both back afterwards in the same transaction.'
        WHERE (relrowsecurity OR EXISTS (SELECT FROM pg_policy WHERE polrelid = ANY (tree)))
          AND kind IS DISTINCT FROM 'distributed'
        UNION ALL
        SELECT '55000', format('its CHECK %I is not validated, and Citus would test each row', conname),
               'Validate it, or drop it and add it again afterwards.'
        FROM pg_constraint
        WHERE conrelid = tbl AND contype = 'c' AND NOT convalidated AND kind IS DISTINCT FROM 'distributed'
        UNION ALL
        SELECT DISTINCT '0A000', format('it has the trigger %I', tgname),
               'Citus would run it on each shard. Drop it, or set citus.enable_unsafe_triggers if it keeps to its row.'
        FROM pg_trigger
        WHERE tgrelid = ANY (tree) AND NOT tgisinternal AND kind IS DISTINCT FROM 'distributed'
          AND current_setting('citus.enable_unsafe_triggers', true) IS DISTINCT FROM 'on'
        UNION ALL
        SELECT '55000', format('publication %I would go silent', pubname),
               'Its rows would be written on the workers. Take it out of the publication, and follow the workers '
               'with Citus''s own change capture.'
        FROM snowflake_internal.publications_of(tree) WHERE kind IS DISTINCT FROM 'distributed'
        UNION ALL
        SELECT '55000', 'a subscription writes to it, and would bypass its shards', 'End the subscription first.'
        WHERE EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (tree))
    ) AS found (code, why, hint)
$$;

CREATE FUNCTION snowflake_internal.undistributable_indexes(tables regclass[], holders snowflake_internal.holder[])
RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT code, index::text, format('cannot distribute %s, because %s', root, why), NULL, hint
    FROM snowflake_internal.indexes_to_extend(tables, holders), LATERAL (
        SELECT '0A000', format('%s would hold only within each gene', index),
               CASE WHEN (SELECT indisexclusion FROM pg_index WHERE indexrelid = index)
               THEN 'Drop it, and add it again afterwards with gene WITH = among its columns.'
               ELSE 'Add the key to its columns, or drop it and keep the values in a table that is '
                    'distributed by them. Or leave the table out of the list: if the others refer to it, '
                    'every node gets a copy.' END
        WHERE NOT takes_gene AND root IN (SELECT rel FROM unnest(holders))
        UNION ALL
        SELECT '2BP01', format('%s relies on %s, which has to change', pg_describe_object(classid, objid, 0), index),
               'Drop it, and create it afterwards with the gene in its GROUP BY.'
        FROM pg_constraint JOIN pg_depend ON (refclassid, refobjid, deptype) = ('pg_constraint'::regclass, oid, 'n')
        WHERE conindid = index AND contype = 'p'
    ) AS found (code, why, hint)
$$;

CREATE FUNCTION snowflake_internal.undistributable_keys(
    tables regclass[], shared regclass[], holders snowflake_internal.holder[])
RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '0A000', rel::text, format('cannot distribute with foreign key %I of %s, because %s', conname, rel, why),
           NULL, hint
    FROM snowflake_internal.keys_to_distribute(tables, shared, holders) JOIN pg_constraint ON oid = key, LATERAL (
        SELECT 'that table is not in the list',
               'Add it to the list, or drop the key. A table that keeps a key to a reference table is managed by '
               'Citus too, and can be neither published nor polled.'
        WHERE rel <> ALL (tables || shared)
        UNION ALL
        SELECT format('a reference table can''t refer to %s', target),
               'Drop the key, or make its columns NOT NULL and add its table to the list.'
        WHERE rel = ANY (shared) AND target = ANY (tables)
        UNION ALL
        SELECT format('%s is not in the list', target), 'Add it to the list.'
        WHERE target <> ALL (tables || shared)
          AND (target, 'reference') NOT IN (SELECT * FROM snowflake_internal.citus_tables())
        UNION ALL
        SELECT 'its rows may refer to rows with another gene',
               'Make its columns NOT NULL, and name them in the CHECK if the table has one. Or else drop it, or '
               'leave the table that it refers to out of the list.'
        WHERE is_inner AND NOT (has_gene OR takes_gene) AND ARRAY[rel, target] <@ ARRAY(SELECT rel FROM unnest(holders))
        UNION ALL
        SELECT 'its action would change the gene of a row',
               'Declare it with ON UPDATE NO ACTION, and without SET NULL or SET DEFAULT.'
        WHERE is_inner AND (confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('n', 'd'))
    ) AS found (why, hint)
$$;
