-- What the catalogs say about a table that is moved.
--
-- Several of these run under the lock of the switch. They are in PL/pgSQL, which keeps its
-- plans, and take no lock that lasts. Under their search_path, a definition has the schema of
-- each name that is not PostgreSQL's own.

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
CREATE FUNCTION snowflake_internal.column_default(col pg_catalog.pg_attribute, pretty boolean DEFAULT false)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN pg_get_expr(adbin, adrelid, pretty) FROM pg_attrdef WHERE (adrelid, adnum) = (col.attrelid, col.attnum);
END $$;

-- Whether a relation can be copied while others wait for it.
CREATE FUNCTION snowflake_internal.is_small(rel regclass) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT sum(pg_table_size(part)) <= pg_size_bytes('2 MB') FROM snowflake_internal.table_tree(rel) AS part
$$;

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

-- The unique indexes of a table, best first, each with its columns and the schemas of their
-- operators. A move logs rows by such a key, and copies them in its order. The flaw tells why
-- one won't do.
CREATE FUNCTION snowflake_internal.unique_keys(rel regclass)
RETURNS TABLE (index regclass, key name[], operators name[], flaw text)
LANGUAGE sql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
    SELECT indexrelid, array_agg(attname ORDER BY place), array_agg(nspname ORDER BY place), min(CASE
        WHEN NOT indisvalid OR indpred IS NOT NULL THEN 'does not cover every row'
        WHEN NOT indimmediate THEN 'is not checked at once'
        WHEN opcmethod <> (SELECT oid FROM pg_am WHERE amname = 'btree') THEN 'is not a B-tree, and so has no order'
        WHEN num = 0 OR attgenerated <> '' THEN 'has an expression or a generated column'
        WHEN NOT attnotnull THEN 'has a column that may be null'
        WHEN NOT opcdefault OR options <> 0 OR collation_id <> attcollation
            THEN 'is not in its columns'' usual order' END)
    FROM pg_index
    CROSS JOIN unnest(indkey::int2[], indclass::oid[], indcollation::oid[], indoption::int2[])
        WITH ORDINALITY AS part (num, class, collation_id, options, place)
    JOIN pg_opclass ON pg_opclass.oid = class
    JOIN pg_namespace ON pg_namespace.oid = opcnamespace
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (rel, num)
    WHERE indrelid = rel AND indisunique
    GROUP BY indexrelid, indisprimary
    ORDER BY NOT indisprimary, count(*), indexrelid
$$;

-- A constraint, an index or a statistics object of a table. The body is its definition without
-- its own name and the table's. For a constraint that has an index, the object is that index.
CREATE TYPE snowflake_internal.structure AS (kind text, name name, body text,
                                             catalog regclass, id oid, is_inherited boolean);

CREATE FUNCTION snowflake_internal.structures(rel regclass, pretty boolean DEFAULT false)
RETURNS SETOF snowflake_internal.structure
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- These constraints have names from 18 on.
    RETURN QUERY
    SELECT 'NOT NULL', conname, quote_ident(attname), 'pg_constraint'::regclass, con.oid, EXISTS (
        SELECT FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
        WHERE inhrelid = rel AND attname = own.attname AND attnotnull)
    FROM pg_attribute AS own
    LEFT JOIN pg_constraint AS con ON (conrelid, contype, conkey) = (rel, 'n', ARRAY[attnum])
    WHERE attrelid = rel AND attnum > 0 AND attnotnull
    ORDER BY attnum;

    RETURN QUERY
    SELECT CASE WHEN contype = 'f' THEN 'FOREIGN KEY' WHEN contype <> 'c' THEN 'CONSTRAINT'
                WHEN convalidated THEN 'CHECK' ELSE 'UNCHECKED' END,
           conname, pg_get_constraintdef(oid, pretty),
           CASE WHEN contype IN ('c', 'f') THEN tableoid::regclass ELSE 'pg_class' END,
           CASE WHEN contype IN ('c', 'f') THEN oid ELSE conindid END, coninhcount > 0 OR conparentid <> 0
    FROM pg_constraint
    WHERE conrelid = rel AND contype IN ('c', 'f', 'p', 'u', 'x')
    ORDER BY oid;

    RETURN QUERY
    SELECT CASE WHEN indisunique THEN 'UNIQUE INDEX' ELSE 'INDEX' END, relname,
           substr(text, strpos(text, marker) + length(marker)), 'pg_class'::regclass, indexrelid, relispartition
    FROM pg_index JOIN pg_class ON oid = indexrelid,
         pg_get_indexdef(indexrelid, 0, pretty) AS text,
         format('INDEX %I ON %s%s USING ', relname, CASE relkind WHEN 'I' THEN 'ONLY ' END,
                snowflake_internal.qualified_name(rel)) AS marker
    WHERE indrelid = rel AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = rel AND conindid = indexrelid AND contype <> 'f')
    ORDER BY indexrelid;

    -- A single expression takes no list of kinds, and has only the kind "e".
    RETURN QUERY
    SELECT 'STATISTICS', stxname,
           concat((SELECT '(' || string_agg(word, ', ') || ') '
                   FROM (VALUES ('d', 'ndistinct'), ('f', 'dependencies'), ('m', 'mcv')) AS kinds (code, word)
                   WHERE code::"char" = ANY (stxkind)),
                  'ON ', pg_get_statisticsobjdef_columns(oid)),
           tableoid::regclass, oid, false
    FROM pg_statistic_ext WHERE stxrelid = rel ORDER BY oid;
END $$;

-- The ALTER TABLE actions that give a table the settings of this one, and that take them away. A
-- partitioned table can't take those that are about storage. Some builds of PostgreSQL keep a
-- version among a column's options, so we take only those that a user can set.
CREATE FUNCTION snowflake_internal.table_settings(rel regclass)
RETURNS TABLE (action text, reset text, needs_storage boolean)
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    storages CONSTANT jsonb := '{"p": "PLAIN", "m": "MAIN", "e": "EXTERNAL", "x": "EXTENDED"}';
BEGIN
    RETURN QUERY
    SELECT format('ALTER %I SET %s', attname, setting), format('ALTER %I %s', attname, usual), false
    FROM pg_attribute, LATERAL (SELECT typstorage FROM pg_type WHERE oid = atttypid OFFSET 0) AS type, LATERAL (VALUES
        ('STATISTICS ' || nullif(attstattarget, -1), 'SET STATISTICS -1'),
        ('STORAGE ' || (storages ->> nullif(attstorage, typstorage)::text),
         'SET STORAGE ' || (storages ->> typstorage::text)),
        ('COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END, 'SET COMPRESSION DEFAULT'),
        (snowflake_internal.option_list(
            ARRAY(SELECT option FROM unnest(attoptions) AS option WHERE starts_with(option, 'n_distinct'))),
         'RESET (n_distinct, n_distinct_inherited)')
    ) AS settings (setting, usual)
    WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND setting IS NOT NULL
    UNION ALL
    SELECT 'SET ' || snowflake_internal.option_list(reloptions, prefix),
           format('RESET (%s)', (SELECT string_agg(prefix || quote_ident(option_name), ', ')
                                 FROM pg_options_to_table(reloptions))), true
    FROM (VALUES (rel::oid, ''), ((SELECT reltoastrelid FROM pg_class WHERE oid = rel), 'toast.')) AS parts (id, prefix)
    JOIN pg_class ON oid = id WHERE reloptions IS NOT NULL
    UNION ALL
    SELECT 'REPLICA IDENTITY ' || CASE relreplident WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END,
           'REPLICA IDENTITY DEFAULT', false
    FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p') AND relreplident IN ('f', 'n');
END $$;

-- What keeps a table from being moved: an object, a sentence that names it, and any particular advice.
CREATE TYPE snowflake_internal.obstacle AS (object text, problem text, hint text);
