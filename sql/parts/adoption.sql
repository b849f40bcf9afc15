-- Moving an existing column over to snowflake_next().

-- The columns that must hold whatever this one holds: itself, those with a
-- foreign key to any of them, and their namesakes in parents and children.
CREATE FUNCTION snowflake_internal.linked_columns(tbl regclass, col name)
RETURNS SETOF pg_catalog.pg_attribute
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE linked (rel, name) AS (
        SELECT tbl::oid, col
        UNION
        SELECT next.*
        FROM linked, LATERAL (
            SELECT conrelid, source.attname
            FROM pg_constraint, unnest(confkey, conkey) AS pair (target, source),
                 pg_attribute AS target, pg_attribute AS source
            WHERE contype = 'f' AND confrelid = linked.rel
              AND (target.attrelid, target.attnum, target.attname) = (confrelid, pair.target, linked.name)
              AND (source.attrelid, source.attnum) = (conrelid, pair.source)
            UNION ALL
            SELECT attrelid, attname
            FROM pg_inherits, pg_attribute
            WHERE linked.rel IN (inhrelid, inhparent)
              AND attrelid IN (inhrelid, inhparent) AND attname = linked.name
        ) AS next
    )
    SELECT pg_attribute.* FROM linked JOIN pg_attribute ON (attrelid, attname) = (rel, name)
$$;

-- Refuses, by name, whatever keeps these columns from becoming bigint.
CREATE FUNCTION snowflake_internal.check_widenable(narrow pg_catalog.pg_attribute[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    obstacles text;
BEGIN
    SELECT string_agg(DISTINCT format('Column %I of %s %s.', attname, attrelid::regclass, why), E'\n')
    INTO obstacles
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
    IF obstacles IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = 'cannot widen every column to bigint', DETAIL = obstacles,
            HINT = 'Change those columns to bigint yourself, then adopt the table.';
    END IF;

    -- ALTER TABLE rebuilds indexes, constraints and statistics, but none of these.
    SELECT string_agg(DISTINCT coalesce(
               pg_describe_object('pg_class'::regclass, ev_class, 0),
               pg_describe_object(classid, objid, 0)), ', ')
    INTO obstacles
    FROM unnest(narrow) AS col
    JOIN pg_depend ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
    LEFT JOIN pg_rewrite ON (classid, objid, rulename) = ('pg_rewrite'::regclass, pg_rewrite.oid, '_RETURN')
    LEFT JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, pg_attrdef.oid)
    WHERE classid = ANY ('{pg_rewrite,pg_policy,pg_trigger,pg_proc,pg_publication_rel}'::regclass[])
       OR adnum <> attnum;
    IF obstacles IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot widen a column used by %s', obstacles),
            HINT = 'In one transaction, drop them, adopt the table, and create them again.';
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.adoption_plan(tbl regclass, col name) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    generator CONSTANT text := format('%s.snowflake_next()', snowflake_internal.home())::regprocedure;
    narrow CONSTANT pg_attribute[] := ARRAY(
        SELECT linked FROM snowflake_internal.linked_columns(tbl, col) AS linked
        JOIN pg_type ON pg_type.oid = atttypid WHERE typlen IN (2, 4));
    -- The column in the table and in those that inherit it.
    family CONSTANT pg_attribute[] := ARRAY(
        WITH RECURSIVE tree (rel) AS (
            SELECT tbl::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = rel)
        SELECT pg_attribute FROM tree JOIN pg_attribute ON (attrelid, attname) = (rel, col));
BEGIN
    PERFORM snowflake_internal.check_widenable(narrow);

    -- From 17 on, partitions share their parent's identity and lose it with it.
    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY;', attrelid::regclass, col)
    FROM unnest(family) JOIN pg_class ON pg_class.oid = attrelid
    WHERE attidentity <> ''
      AND NOT (relispartition AND current_setting('server_version_num')::integer >= 170000);

    -- One statement for each table, so that it is rewritten once.
    RETURN QUERY
    SELECT format('ALTER TABLE %s %s /* rewrites the table */;', attrelid::regclass,
                  string_agg(format('ALTER COLUMN %I TYPE bigint', attname), ', ' ORDER BY attnum))
    FROM unnest(narrow) WHERE attinhcount = 0
    GROUP BY attrelid ORDER BY attrelid <> tbl, attrelid::regclass::text COLLATE "C";

    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s;', tbl, col, generator)
    FROM unnest(family) LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE pg_get_expr(adbin, adrelid) IS DISTINCT FROM generator
    LIMIT 1;

    -- The old sequence is kept: other tables or the application may draw on it.
    -- Left tied to the column, it would be dropped with the table, and tools
    -- would try to setval it to the highest ID.
    RETURN QUERY
    SELECT format('ALTER SEQUENCE %s OWNED BY NONE;', objid::regclass)
    FROM unnest(family)
    JOIN pg_depend ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
    JOIN pg_sequence ON (classid, objid, deptype) = ('pg_class'::regclass, seqrelid, 'a')
    ORDER BY 1;
END $$;

-- With row_security off, a policy that would hide the highest ID is an error.
CREATE FUNCTION snowflake_adopt(tbl regclass, col name, dry_run boolean DEFAULT true)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    target pg_attribute;
    plan text[];
    statement text;
    highest bigint;
    upcoming bigint;
BEGIN
    IF num_nulls(tbl, col, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'arguments of snowflake_adopt() must not be null';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = tbl AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', tbl);
    END IF;
    IF NOT dry_run THEN
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
            RAISE invalid_transaction_state USING
                MESSAGE = 'snowflake_adopt() must run at isolation level READ COMMITTED',
                DETAIL = 'An older snapshot could miss the highest ID, or a foreign key.';
        END IF;
        EXECUTE format('LOCK TABLE %s', tbl);
    END IF;

    target := snowflake_internal.integer_column(tbl, col);
    IF target.attinhcount > 0 THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is inherited', col, tbl),
            HINT = 'Adopt the parent table.';
    ELSIF target.attgenerated <> '' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('column "%s" of %s is a generated column', col, tbl);
    END IF;
    plan := ARRAY(SELECT snowflake_internal.adoption_plan(tbl, col));

    -- IDs only rise, so if the next is above the highest then all are. Moving
    -- the generator up instead would let any table's owner skew everyone's IDs.
    EXECUTE format('SELECT max(%I) FROM %s', col, tbl) INTO highest;
    EXECUTE format(
        CASE WHEN dry_run
            THEN 'SELECT greatest(last_id + 1, %1$s.snowflake_floor(clock_timestamp() + clock_lead))
                  FROM %1$s.snowflake_status'
            ELSE 'SELECT %s.snowflake_next()'
        END, snowflake_internal.home()) INTO upcoming;
    IF upcoming <= highest THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('new IDs would not be above those in column "%s" of %s', col, tbl),
            DETAIL = format('The highest is %s, and the next would be %s.', highest, upcoming),
            HINT = 'Set snowflake_ext.layout to the layout that made them (snowflake_guess() '
                   'suggests presets) or, if their clock was ahead, wait for ours to pass it.';
    END IF;

    FOREACH statement IN ARRAY plan LOOP
        IF NOT dry_run THEN
            EXECUTE statement;
        END IF;
        RETURN NEXT statement;
    END LOOP;
END $$;
COMMENT ON FUNCTION snowflake_adopt(regclass, name, boolean)
IS 'the statements that move a column over to snowflake_next(); runs them unless dry_run';
