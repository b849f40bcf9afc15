-- Giving the new tables the names and the schemas of the old.

-- A table, an index or a statistics object of the source, and its counterpart. A partition without a
-- twin has only one side, and only changes its schema.
CREATE TYPE snowflake_internal.swap AS (
    kind text, old oid, new oid, old_schema regnamespace, old_name name, new_schema regnamespace, new_name name);

-- Tables come first. A move of version 1 has no counterparts' names for the indexes that a partition
-- inherits, so those are also found through their parents.
CREATE FUNCTION snowflake_internal.swaps(m snowflake_internal.move) RETURNS SETOF snowflake_internal.swap
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE twins AS MATERIALIZED (
        SELECT model::oid, rel::oid FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin'
    ), indexes (theirs, ours) AS (
        SELECT a.indexrelid, b.indexrelid
        FROM twins JOIN pg_index AS a ON a.indrelid = model JOIN pg_index AS b ON b.indrelid = rel
        WHERE (SELECT relname FROM pg_class WHERE oid = b.indexrelid) IN (
            SELECT snowflake_internal.counterpart(m, unnest(ARRAY[oid::regclass::text, relname]))
            FROM pg_class WHERE oid = a.indexrelid)
        UNION
        SELECT child.* FROM indexes, LATERAL (
            SELECT a.indexrelid, b.indexrelid
            FROM pg_inherits AS above_a JOIN pg_index AS a ON a.indexrelid = above_a.inhrelid
            JOIN twins ON model = a.indrelid JOIN pg_index AS b ON b.indrelid = rel
            WHERE above_a.inhparent = theirs AND (SELECT inhparent FROM pg_inherits
                                                  WHERE inhrelid = b.indexrelid) = ours
              AND (SELECT relname !~ '^snowflake_move_[0-9]+_[0-9a-f]{12}$' FROM pg_class
                   WHERE oid = b.indexrelid)) AS child
    )
    SELECT kind, a.oid, b.oid, a.relnamespace::regnamespace, a.relname, b.relnamespace::regnamespace, b.relname
    FROM (SELECT 'TABLE', * FROM twins UNION ALL SELECT 'INDEX', * FROM indexes) AS both_kinds (kind, model, rel),
         LATERAL (SELECT * FROM pg_class WHERE oid = model OFFSET 0) AS a,
         LATERAL (SELECT * FROM pg_class WHERE oid = rel OFFSET 0) AS b
    UNION ALL
    SELECT 'STATISTICS', a.oid, b.oid, NULL, a.stxname, NULL, b.stxname
    FROM twins JOIN pg_statistic_ext AS a ON a.stxrelid = model JOIN pg_statistic_ext AS b ON b.stxrelid = rel
    WHERE b.stxname IN (snowflake_internal.counterpart(m, (pg_identify_object(a.tableoid, a.oid, 0)).identity),
                        snowflake_internal.counterpart(m, a.stxname))
    UNION ALL
    -- A partition without a twin follows its root, if the two share a schema.
    SELECT 'TABLE', CASE root WHEN m.source THEN member.oid END, CASE root WHEN m.target THEN member.oid END,
           a.relnamespace, NULL, b.relnamespace, NULL
    FROM twins JOIN pg_class AS a ON a.oid = model JOIN pg_class AS b ON b.oid = rel,
         LATERAL (VALUES (model, a.relnamespace), (rel, b.relnamespace)) AS roots (root, home),
         snowflake_internal.members(root) AS member
    WHERE model = m.source AND member.relnamespace = home AND member.oid NOT IN (
        SELECT unnest(ARRAY[model, rel]) FROM twins);
END $$;

-- Gives an object another schema, and then another name. Either may be null, or what it has.
CREATE FUNCTION snowflake_internal.relocate(
    m snowflake_internal.move, kind text, id oid, schema regnamespace, name name)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s SET SCHEMA %s', id::regclass, schema))
    FROM pg_class WHERE oid = id AND relnamespace <> schema AND kind = 'TABLE';
    IF name IS NOT NULL THEN
        PERFORM snowflake_internal.run_under(snowflake_internal.command(format(
            'ALTER %s %s RENAME TO %I', kind, CASE kind
            WHEN 'STATISTICS' THEN (pg_identify_object('pg_statistic_ext'::regclass, id, 0)).identity
            ELSE id::regclass::text END, name), CASE WHEN kind <> 'STATISTICS' THEN m.owner END), m.path);
    END IF;
END $$;

-- The old objects step aside, into the move's schema if they are to leave theirs. A table takes its
-- indexes along, so those get a name that is free before it leaves, and their last when it has arrived.
CREATE FUNCTION snowflake_internal.swap_names(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    swaps CONSTANT snowflake_internal.swap[] := ARRAY(
        SELECT s FROM snowflake_internal.swaps(m) AS s ORDER BY kind <> 'TABLE');
    s snowflake_internal.swap;
BEGIN
    FOR place IN REVERSE cardinality(swaps) .. 1 LOOP
        s := swaps[place];
        PERFORM snowflake_internal.relocate(m, s.kind, s.old, NULL, m.name || '_swap_' || s.old)
        WHERE s.old_name IS NOT NULL;
        PERFORM snowflake_internal.relocate(m, s.kind, s.old, m.schema, NULL) WHERE s.old_schema <> s.new_schema;
    END LOOP;
    FOREACH s IN ARRAY swaps LOOP
        PERFORM snowflake_internal.relocate(m, s.kind, s.new, s.old_schema, s.old_name);
    END LOOP;
    FOREACH s IN ARRAY swaps LOOP
        PERFORM snowflake_internal.relocate(m, s.kind, s.old, s.new_schema, s.new_name);
    END LOOP;
END $$;

-- Renames the tables, and their indexes, whose names start with that of a table that is
-- gone, so that orders_new_0 becomes orders_0. A name that is taken is left alone.
CREATE FUNCTION snowflake_internal.rename_after(
    m snowflake_internal.move, rels oid[], gone name, successor name)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named record;
    stem text;
BEGIN
    FOR named IN
        SELECT oid::regclass AS rel, relnamespace, substr(relname, length(gone) + 1) AS suffix FROM pg_class
        WHERE oid = ANY (rels || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY (rels)))
          AND starts_with(relname, gone || '_')
        ORDER BY oid
    LOOP
        stem := snowflake_internal.shortened(successor, named.suffix) || named.suffix;
        PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s RENAME TO %I', named.rel, stem))
        WHERE NOT EXISTS (SELECT FROM pg_class WHERE (relname, relnamespace) = (stem::name, named.relnamespace))
          AND NOT EXISTS (SELECT FROM pg_type WHERE (typname, typnamespace) = (stem::name, named.relnamespace));
    END LOOP;

    -- pg_upgrade to PostgreSQL 18 names each NOT NULL constraint after its table. Those of a
    -- partitioned table and its partitions can't be renamed apart.
    PERFORM snowflake_internal.as_owner(
        m, format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', conrelid::regclass, conname, wanted))
    FROM pg_constraint AS con JOIN pg_class ON pg_class.oid = conrelid, substr(conname, length(gone) + 1) AS suffix,
         CAST(snowflake_internal.shortened(successor, suffix) || suffix AS name) AS wanted
    WHERE conrelid = ANY (rels) AND (contype, coninhcount, relkind) = ('n', 0, 'r')
      AND starts_with(conname, gone || '_')
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conname) = (con.conrelid, wanted));
END $$;
