-- The checks of gene tables.

-- If the column is also declared to hold gene IDs, the default is worse than uneven.
CREATE FUNCTION snowflake_internal.find_plain_gene_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT DISTINCT CASE kind WHEN 'gene' THEN 'error' ELSE 'warning' END, format('%s.%I', root, name),
           'its gene picks the partition, but its default is snowflake_next(), whose IDs carry no gene',
           'Make the IDs with gene_default() or gene_next(key), or partition by a plain hash '
           'of the column.'
    FROM unnest(ids) JOIN snowflake_internal.gene_partition_keys() USING (rel, num)
    WHERE is_id AND has_plain_default
$$;

-- A plain ID can equal a gene ID. Only the top table's default counts, since a partition of old
-- IDs keeps its own. The check above has the gene partition keys.
CREATE FUNCTION snowflake_internal.find_mixed_kinds(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT 'warning', format('%s.%I', root, name),
           'its default is snowflake_next(), but it is also declared to take gene IDs, '
           'and IDs of the two kinds can be equal',
           'Make all its IDs with gene_default(), or remove the CHECK, the trigger or the '
           'partition''s default that asks for gene IDs.'
    FROM unnest(ids) AS id LEFT JOIN snowflake_internal.gene_partition_keys() USING (rel, num)
    GROUP BY root, name
    HAVING bool_or(has_plain_default AND rel = root) AND bool_or(kind = 'gene') AND bool_or(is_id) IS NOT TRUE
$$;

-- A key that is itself a gene ID has its gene in the middle. Only a CHECK that is just the call, on two
-- columns, is sure to use the second as its key.
CREATE FUNCTION snowflake_internal.find_whole_ids_as_keys(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH referring AS MATERIALIZED (
        SELECT conbin, attrelid::regclass AS rel, attnum, attname, id.root
        FROM snowflake_internal.foreign_key_columns() AS link
        JOIN unnest(ids) AS id ON (id.rel, id.num) = (target_rel, target_num)
        JOIN pg_attribute ON (attrelid, attnum) = (link.rel, link.num)
        JOIN pg_constraint ON conrelid = attrelid AND attnum = ANY (conkey)
        WHERE kind = 'gene' AND NOT is_copy AND contype = 'c' AND coninhcount = 0 AND cardinality(conkey) = 2
    )
    SELECT 'warning', format('%s.%I', rel, attname),
           format('it holds gene IDs of %s, but its CHECK takes their low bits for the gene, so its rows '
                  'are not on the shards of the rows that they refer to', root),
           format('Write gene_shard(%I) as the second argument of gene_matches.', attname)
    FROM referring
    WHERE (SELECT bool_or(is_whole AND first_column <> attnum
                          AND function = snowflake_internal.our_function('gene_matches', '{int8,int8}'))
                  AND count(function) = 1
           FROM snowflake_internal.expression_parts(conbin))
$$;

-- Why the planner won't prune a table, or null if it will. See src/genes/diagnosis.rs.
CREATE FUNCTION snowflake_internal.pruning_hindrance(rel oid, OUT cause text, OUT columns smallint[])
AS 'MODULE_PATHNAME', 'pruning_hindrance_wrapper' LANGUAGE c VOLATILE STRICT;

-- The gene tables with a column that could share the partition key's gene. That takes
-- a bigint if it is to hold the IDs, and any integer if it is to hold their keys. A
-- column that is filled by anything but gene IDs holds neither.
CREATE FUNCTION snowflake_internal.tables_with_possible_partner(ids snowflake_internal.id_column[])
RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH links AS (
        SELECT link.rel, link.num, bool_or(kind = 'gene') IS TRUE AS is_to_gene_ids
        FROM snowflake_internal.foreign_key_columns() AS link
        LEFT JOIN unnest(ids) AS id ON (id.rel, id.num) = (target_rel, target_num)
        GROUP BY link.rel, link.num
    )
    SELECT DISTINCT key.rel
    FROM snowflake_internal.gene_partition_keys() AS key
    JOIN pg_attribute ON attrelid = key.rel AND attnum > 0 AND attnum <> key.num
    LEFT JOIN unnest(ids) AS id ON (id.rel, id.num) = (attrelid, attnum)
    LEFT JOIN links AS of_key ON (of_key.rel, of_key.num) = (key.rel, key.num)
    LEFT JOIN links AS of_other ON (of_other.rel, of_other.num) = (attrelid, attnum)
    WHERE atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4,int8}')))
      AND coalesce(kind = 'gene', NOT atthasdef AND attidentity = '')
      -- A table that borrows its ID, as the items of an order do, need not have the key.
      AND CASE WHEN is_id THEN of_key.rel IS NULL
               ELSE attlen = 8 AND of_other.is_to_gene_ids IS NOT FALSE END
$$;

-- The gene tables that have something to prune by, and whether a CHECK of theirs
-- calls gene_matches(). If none does, we have to guess.
CREATE FUNCTION snowflake_internal.tables_to_prune(ids snowflake_internal.id_column[])
RETURNS TABLE (rel regclass, has_check boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    SELECT rel, bool_or(has_check) FROM (
        SELECT rel, true
        FROM snowflake_internal.gene_partition_keys()
        JOIN pg_constraint ON conrelid = rel
        JOIN pg_depend ON (classid, objid) = ('pg_constraint'::regclass, oid)
        WHERE refclassid = 'pg_proc'::regclass
          AND refobjid = (SELECT snowflake_internal.our_function('gene_matches', '{int8,int8}'))
        UNION ALL
        SELECT snowflake_internal.tables_with_possible_partner(ids), false
    ) AS found (rel, has_check)
    GROUP BY rel
$$;

CREATE FUNCTION snowflake_internal.find_unpruned_tables(ids snowflake_internal.id_column[])
RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH hindered AS (
        SELECT rel, CASE WHEN cause = 'check' AND NOT has_check THEN 'no check' ELSE cause END AS cause,
               (SELECT string_agg(quote_ident(attname), ' and ' ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = rel AND attnum = ANY (columns)) AS names
        FROM snowflake_internal.tables_to_prune(ids), snowflake_internal.pruning_hindrance(rel)
        WHERE cause IS NOT NULL
    )
    SELECT 'warning', rel::text,
           'only its partition key prunes partitions, because ' || format(why, names), format(hint, names)
    FROM hindered JOIN (VALUES
        ('key', 'that key is an unknown expression or has several columns',
         'Partition the table by one column, or by gene_hash of one.'),
        ('no check', 'it has no CHECK with gene_matches',
         'Add CHECK (gene_matches(id_column, key_column)). If older IDs carry no gene, put '
         'id_column < number OR before the call.'),
        ('check', 'its CHECK does not require gene_matches of that key and another column',
         'Call gene_matches(id_column, key), where the key is a column, gene_hash(column) or '
         'gene_shard(column). The only expression around it may be id_column < number OR ...'),
        ('old rows', 'its CHECK exempts old rows, which could be in any partition',
         'Partition by range of the ID first, with the old rows in a partition of their own, '
         'or partition by the key.'),
        ('reversed', 'its CHECK has the arguments of gene_matches the wrong way round',
         'The ID comes first. If it does, then the operator class is wrong: an ID takes '
         'gene_id_ops, and a key gene_key_ops.'),
        ('not valid', 'its CHECK with gene_matches is not validated',
         'Run ALTER TABLE ... VALIDATE CONSTRAINT. If the CHECK is NOT ENFORCED, add it anew.'),
        ('nullable', '%s may be null', 'Make %s NOT NULL.'),
        ('routing off', 'snowflake_ext.gene_routing is off',
         'Turn it on where it was turned off: in the session, role, database or configuration.')
    ) AS message (cause, why, hint) USING (cause)
    UNION ALL
    SELECT finding.* FROM hindered, snowflake_internal.skipped_as_locked(rel) AS finding
    WHERE cause = 'locked'
$$;

-- The error that gene_default() would raise for any row. home is the extension's schema.
CREATE FUNCTION snowflake_internal.default_problem(rel oid, num smallint, home oid,
    OUT problem text, OUT hint text, OUT is_locked boolean)
AS 'MODULE_PATHNAME', 'default_problem_wrapper' LANGUAGE c VOLATILE STRICT;

-- A partition has the CHECK constraints of its parent, so it needs no look of its own.
CREATE FUNCTION snowflake_internal.find_unusable_defaults() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH defaults AS MATERIALIZED (
        SELECT adrelid::regclass AS rel, adnum AS num
        FROM pg_depend JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        WHERE refclassid = 'pg_proc'::regclass
          AND refobjid = (SELECT snowflake_internal.our_function('gene_default', '{}'))
          AND (SELECT relkind <> 'v' AND NOT relispartition AND NOT pg_is_other_temp_schema(relnamespace)
               FROM pg_class WHERE oid = adrelid)
    ), verdicts AS MATERIALIZED (
        SELECT * FROM defaults,
             snowflake_internal.default_problem(rel, num, (SELECT snowflake_internal.home()))
    )
    SELECT 'error', (SELECT format('%s.%I', rel, attname) FROM pg_attribute
                     WHERE (attrelid, attnum) = (rel, num)),
           'its default gene_default() will fail: ' || problem, hint
    FROM verdicts WHERE problem IS NOT NULL
    UNION ALL
    SELECT finding.* FROM verdicts, snowflake_internal.skipped_as_locked(rel) AS finding WHERE is_locked
$$;
