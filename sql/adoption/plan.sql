-- The statements that move an existing column over to snowflake_next().
--
-- A table may have thousands of partitions, and the catalogs' statistics may
-- know nothing of them yet. To stay linear, the adoption functions follow the
-- catalogs' indexes from one column at a time: OFFSET 0 keeps the planner from
-- reordering a lookup, and enable_seqscan from scanning a catalog for each. JIT
-- is off because the cost of a disabled scan would set it off.

-- The constraints that involve a column, with the foreign keys that point at it.
CREATE FUNCTION snowflake_internal.column_constraints(rel oid, num smallint)
RETURNS SETOF pg_catalog.pg_constraint
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_constraint WHERE oid = ANY (ARRAY(
        SELECT objid FROM pg_depend
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, rel, num)
          AND classid = 'pg_constraint'::regclass));
END $$;

-- The columns that must hold whatever this one holds: itself, those with a
-- foreign key to any of them, and their namesakes in parents and children.
CREATE FUNCTION snowflake_internal.linked_columns(tbl regclass, col name)
RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
    WITH RECURSIVE linked (rel, num, name) AS (
        SELECT attrelid, attnum, attname FROM pg_attribute WHERE (attrelid, attname) = (tbl, col)
        UNION
        SELECT next.*
        FROM linked, LATERAL (
            SELECT source.*
            FROM snowflake_internal.column_constraints(rel, num),
                 unnest(confkey, conkey) AS pair (target, source),
                 LATERAL (SELECT attrelid, attnum, attname FROM pg_attribute
                          WHERE (attrelid, attnum) = (conrelid, pair.source) OFFSET 0) AS source
            WHERE contype = 'f' AND (confrelid, pair.target) = (rel, num)
            UNION ALL
            SELECT namesake.*
            FROM (SELECT inhrelid FROM pg_inherits WHERE inhparent = rel
                  UNION ALL
                  SELECT inhparent FROM pg_inherits WHERE inhrelid = rel) AS kin (relative),
                 LATERAL (SELECT attrelid, attnum, attname FROM pg_attribute
                          WHERE (attrelid, attname) = (relative, name) OFFSET 0) AS namesake
        ) AS next
    )
    SELECT (SELECT pg_attribute FROM pg_attribute WHERE (attrelid, attnum) = (rel, num)) FROM linked
$$;

-- The linked columns that are too narrow for the new IDs.
CREATE FUNCTION snowflake_internal.narrow_columns(tbl regclass, col name)
RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM snowflake_internal.linked_columns(tbl, col) WHERE attlen IN (2, 4)
$$;

-- The column in the table, and in the tables that inherit it.
CREATE FUNCTION snowflake_internal.family_columns(tbl regclass, col name)
RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
    WITH RECURSIVE tree (rel) AS (
        SELECT tbl::oid
        UNION
        SELECT inhrelid
        FROM tree, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = rel OFFSET 0) AS child
    )
    SELECT member.*
    FROM tree, LATERAL (SELECT * FROM pg_attribute
                        WHERE (attrelid, attname) = (rel, col) OFFSET 0) AS member
$$;

-- What keeps ALTER TABLE from making these columns bigint.
CREATE FUNCTION snowflake_internal.rewrite_obstacles(narrow pg_catalog.pg_attribute[])
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT '0A000', attrelid::regclass::text, 'cannot widen every column to bigint',
           format('Column %I of %s %s.', attname, attrelid::regclass, why),
           'Change those columns to bigint yourself, then adopt the table.'
    FROM unnest(narrow) AS col, LATERAL (
        SELECT 'has the type ' || atttypid::regtype
        WHERE atttypid NOT IN ('int2'::regtype, 'int4'::regtype)
        UNION ALL
        SELECT 'is stored on a foreign server' FROM pg_foreign_table WHERE ftrelid = attrelid
        UNION ALL
        SELECT 'is part of the partition key' FROM pg_depend
        WHERE (classid, objid, objsubid, refobjid, deptype)
            = ('pg_class'::regclass, attrelid, attnum, attrelid, 'i')
    ) AS found (why);

    -- It rebuilds indexes, constraints and statistics, but none of these.
    RETURN QUERY
    SELECT DISTINCT '2BP01', object, format('cannot widen a column used by %s', object), NULL,
           'In one transaction, drop them, adopt the table, and create them again. Or call '
           'snowflake_widen() first, which carries them along.'
    FROM unnest(narrow) AS col
    CROSS JOIN LATERAL (
        SELECT classid, objid FROM pg_depend
        WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
        OFFSET 0) AS dependent
    LEFT JOIN pg_rewrite ON (classid, objid, rulename) = ('pg_rewrite'::regclass, pg_rewrite.oid, '_RETURN'),
         coalesce(pg_describe_object('pg_class'::regclass, ev_class, 0),
                  pg_describe_object(classid, objid, 0)) AS object
    WHERE classid = ANY ('{pg_rewrite,pg_policy,pg_trigger,pg_proc,pg_publication_rel}'::regclass[])
       OR classid = 'pg_attrdef'::regclass
          AND attnum <> (SELECT adnum FROM pg_attrdef WHERE oid = objid);
END $$;

-- Refuses a column whose IDs must carry a gene, as plain IDs would fail its CHECK.
CREATE FUNCTION snowflake_internal.require_not_gene_id(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    matches CONSTANT oid := snowflake_internal.our_function('gene_matches', '{int8,int8}');
    culprit record;
BEGIN
    SELECT conname, conrelid::regclass INTO culprit
    FROM snowflake_internal.linked_columns(tbl, col),
         snowflake_internal.column_constraints(attrelid, attnum)
    WHERE contype = 'c' AND EXISTS (SELECT FROM snowflake_internal.expression_parts(conbin)
                                    WHERE (function, first_column) = (matches, attnum))
    ORDER BY coninhcount, conrelid <> tbl, conname LIMIT 1;
    IF FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('column "%s" of %s holds gene IDs', col, tbl),
            DETAIL = format('IDs from snowflake_next() carry no gene, and would violate '
                            'constraint "%s" of %s.', culprit.conname, culprit.conrelid),
            HINT = 'Give the column DEFAULT gene_default() instead.';
    END IF;
END $$;

-- Refuses a column whose type and default are not its own table's to change.
CREATE FUNCTION snowflake_internal.require_own_column(tbl regclass, col name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT pg_attribute := snowflake_internal.integer_column(tbl, col);
BEGIN
    PERFORM snowflake_internal.require_no_citus(
        tbl, 'change the IDs of',
        'Use ALTER TABLE, which Citus passes on to each shard, or undistribute_table() first.');
    IF target.attinhcount > 0 THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is inherited', col, tbl),
            HINT = 'Adopt the parent table.';
    ELSIF target.attgenerated <> '' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is a generated column', col, tbl);
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.adoption_plan(tbl regclass, col name) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    family CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.family_columns(tbl, col));
BEGIN
    -- The old sequence is kept: other tables or the application may draw on it. An identity's has
    -- the type of its column.
    RETURN QUERY
    SELECT statement
    FROM unnest(family), snowflake_internal.column_sequences(attrelid, attnum) JOIN pg_sequence ON seqrelid = sequence,
         snowflake_internal.qualified_name(sequence) AS name, LATERAL (
            SELECT format('ALTER SEQUENCE %s AS bigint;', name) WHERE seqtypid <> 'int8'::regtype
            UNION ALL
            SELECT format('SELECT snowflake_internal.free_identity_sequence(%L, pg_catalog.current_setting(%L));',
                          name, 'search_path')
         ) AS steps (statement)
    WHERE is_identity;

    -- A partition that shares its parent's identity loses it with it.
    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY;',
                  snowflake_internal.qualified_name(attrelid), col)
    FROM unnest(family)
    WHERE attidentity <> ''
      AND NOT ((snowflake_internal.abilities()).shares_identity
               AND (SELECT relispartition FROM pg_class WHERE oid = attrelid));

    -- One statement for each table, so that it is rewritten once.
    RETURN QUERY
    SELECT format('ALTER TABLE %s %s /* rewrites the table */;',
                  snowflake_internal.qualified_name(attrelid),
                  string_agg(format('ALTER COLUMN %I TYPE bigint', attname), ', ' ORDER BY attnum))
    FROM snowflake_internal.narrow_columns(tbl, col) WHERE attinhcount = 0
    GROUP BY attrelid ORDER BY attrelid <> tbl, attrelid::regclass::text COLLATE "C";

    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s.snowflake_next();',
                  snowflake_internal.qualified_name(tbl), col, snowflake_internal.home())
    FROM unnest(family)
    WHERE NOT (atthasdef AND snowflake_internal.defaults_to_next(attrelid, col))
    LIMIT 1;

    -- Left tied to the column, a serial's would be dropped with the table, and tools
    -- would try to setval it to the highest ID.
    RETURN QUERY
    SELECT format('ALTER SEQUENCE %s OWNED BY NONE;', snowflake_internal.qualified_name(sequence))
    FROM unnest(family), snowflake_internal.column_sequences(attrelid, attnum)
    WHERE NOT is_identity
    ORDER BY 1;
END $$;
