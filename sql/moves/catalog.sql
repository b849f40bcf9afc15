-- What the catalogs say about a table that is moved.
--
-- Several of these run under the lock of the switch. They are in PL/pgSQL, which keeps its
-- plans, and take no lock that lasts.

-- An expression as text, under the search_path with which it will be read again.
CREATE FUNCTION snowflake_internal.expression(tree pg_node_tree, rel oid, path text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    RETURN pg_catalog.pg_get_expr(tree, rel);
END $$;

-- Storage options as they are written in DDL, or null if there are none.
CREATE FUNCTION snowflake_internal.option_list(options text[], prefix text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN '(' || string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') || ')'
           FROM pg_options_to_table(options);
END $$;

CREATE FUNCTION snowflake_internal.columns_of(rel regclass) RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped ORDER BY attnum;
END $$;

-- A column's default, or the expression that generates it.
CREATE FUNCTION snowflake_internal.column_default(col pg_catalog.pg_attribute, path text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.expression(adbin, adrelid, path)
           FROM pg_attrdef WHERE (adrelid, adnum) = (col.attrelid, col.attnum);
END $$;

-- A table and its partitions at any depth, parents first.
CREATE FUNCTION snowflake_internal.members(root regclass) RETURNS SETOF pg_catalog.pg_class
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT member.* FROM snowflake_internal.table_tree(root) AS rel,
                         LATERAL (SELECT * FROM pg_class WHERE oid = rel OFFSET 0) AS member;
END $$;

-- The source, its partitions, and the tables that it is a partition of, parents first.
CREATE FUNCTION snowflake_internal.lineage(rel regclass) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT relid::oid FROM pg_partition_ancestors(rel) WITH ORDINALITY
                 WHERE relid <> rel ORDER BY ordinality DESC)
        || ARRAY(SELECT oid FROM snowflake_internal.members(rel));
END $$;

-- The unique key by which rows are logged and copied in order. One comparison of rows must
-- follow its index, so its columns' operators must be the default ones, and in one schema.
CREATE FUNCTION snowflake_internal.move_key(rel regclass, OUT key name[], OUT operators name)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(attname ORDER BY place), min(nspname)
    FROM pg_index
    CROSS JOIN unnest(indkey::int2[], indclass::oid[], indcollation::oid[], indoption::int2[])
        WITH ORDINALITY AS part (num, class, collation_id, options, place)
    JOIN pg_opclass ON pg_opclass.oid = class
    JOIN pg_namespace ON pg_namespace.oid = opcnamespace
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (rel, num)
    WHERE indrelid = rel AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL
    GROUP BY indexrelid, indisprimary
    HAVING every(attnotnull IS TRUE AND attgenerated = '' AND opcdefault AND options = 0
                 AND collation_id = attcollation
                 AND opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree'))
       AND count(DISTINCT nspname) = 1
    ORDER BY NOT indisprimary, count(*), indexrelid LIMIT 1
$$;

-- The constraints, indexes and statistics objects of a table. The body is the definition
-- without the names of the object and the table. What a partition has from its parent is
-- left out, unless it is asked for.
CREATE FUNCTION snowflake_internal.structures(rel regclass, with_inherited boolean, path text)
RETURNS TABLE (kind text, name name, body text, id oid)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- These constraints have names from 18 on.
    RETURN QUERY
    SELECT 'NOT NULL', conname, quote_ident(attname), con.oid
    FROM pg_attribute AS own
    LEFT JOIN pg_constraint AS con ON (conrelid, contype, conkey) = (rel, 'n', ARRAY[attnum])
    WHERE attrelid = rel AND attnum > 0 AND attnotnull AND (with_inherited OR NOT EXISTS (
        SELECT FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
        WHERE inhrelid = rel AND attname = own.attname AND attnotnull))
    ORDER BY attnum;

    RETURN QUERY
    SELECT CASE WHEN contype = 'f' THEN 'FOREIGN KEY' WHEN contype <> 'c' THEN 'CONSTRAINT'
                WHEN convalidated THEN 'CHECK' ELSE 'UNCHECKED' END,
           conname, snowflake_internal.definition('pg_get_constraintdef', oid, path),
           CASE WHEN contype IN ('c', 'f') THEN oid ELSE conindid END
    FROM pg_constraint
    WHERE conrelid = rel AND contype IN ('c', 'f', 'p', 'u', 'x')
      AND (coninhcount = 0 AND conparentid = 0 OR with_inherited AND contype <> 'f')
    ORDER BY oid;

    RETURN QUERY
    SELECT CASE WHEN indisunique THEN 'UNIQUE INDEX' ELSE 'INDEX' END, relname,
           substr(text, strpos(text, marker) + length(marker)), indexrelid
    FROM pg_index JOIN pg_class ON oid = indexrelid,
         snowflake_internal.definition('pg_get_indexdef', indexrelid, path) AS text,
         format('INDEX %I ON %s%s USING ', relname, CASE relkind WHEN 'I' THEN 'ONLY ' END,
                snowflake_internal.qualified_name(rel)) AS marker
    WHERE indrelid = rel AND (with_inherited OR NOT relispartition) AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = rel AND conindid = indexrelid AND contype <> 'f')
    ORDER BY indexrelid;

    -- A single expression takes no list of kinds, and has only the kind "e".
    RETURN QUERY
    SELECT 'STATISTICS', stxname,
           concat((SELECT '(' || string_agg(word, ', ') || ') '
                   FROM (VALUES ('d', 'ndistinct'), ('f', 'dependencies'), ('m', 'mcv')) AS kinds (code, word)
                   WHERE code::"char" = ANY (stxkind)),
                  'ON ', snowflake_internal.definition('pg_get_statisticsobjdef_columns', oid, path)),
           oid
    FROM pg_statistic_ext WHERE stxrelid = rel ORDER BY oid;
END $$;

-- The ALTER TABLE actions that give a table the settings of this one. A partitioned table
-- can't take those that are about storage. Some builds of PostgreSQL keep a version among a
-- column's options, so we take only those that a user can set.
CREATE FUNCTION snowflake_internal.table_settings(rel regclass)
RETURNS TABLE (action text, needs_storage boolean)
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('ALTER %I SET %s', attname, setting), false
    FROM pg_attribute, unnest(ARRAY[
        'STATISTICS ' || nullif(attstattarget, -1),
        'STORAGE ' || CASE nullif(attstorage, (SELECT typstorage FROM pg_type WHERE oid = atttypid))
            WHEN 'p' THEN 'PLAIN' WHEN 'm' THEN 'MAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'x' THEN 'EXTENDED' END,
        'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
        snowflake_internal.option_list(ARRAY(
            SELECT option FROM unnest(attoptions) AS option WHERE starts_with(option, 'n_distinct')))
    ]) AS setting
    WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND setting IS NOT NULL
    UNION ALL
    SELECT setting, setting LIKE 'SET %'
    FROM pg_class AS own, unnest(ARRAY[
        'SET ' || snowflake_internal.option_list(reloptions),
        'SET ' || (SELECT snowflake_internal.option_list(reloptions, 'toast.')
                   FROM pg_class WHERE oid = own.reltoastrelid),
        'REPLICA IDENTITY ' || CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' END
    ]) AS setting
    WHERE oid = rel AND setting IS NOT NULL;
END $$;
