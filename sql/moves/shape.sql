-- The shape of a move's tables, by which it notices that one has been altered.

-- How a partitioned table divides its rows, and a partition's bound, whatever the width of their integers.
CREATE FUNCTION snowflake_internal.division_of(rel oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN regexp_replace(pg_get_partkeydef(rel), '::(bigint|integer)|_int4|[()]', '', 'g');
END $$;

CREATE FUNCTION snowflake_internal.place_of(rel oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN concat(snowflake_internal.division_of(inhparent), ' ', replace(pg_get_expr(relpartbound, 0), '''', ''))
           FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhrelid = rel;
END $$;

-- Where a table lies in its shard, and how it is divided itself, given the partitioned tables in the
-- shards. Shards that are alike have the same branches. A plain shard has only the empty one.
CREATE FUNCTION snowflake_internal.branch_of(rel oid, divided oid[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF divided = '{}' THEN
        RETURN '';
    END IF;
    RETURN concat(snowflake_internal.division_of(rel), (
        SELECT format(' at %s in %s', snowflake_internal.place_of(rel), snowflake_internal.branch_of(inhparent, divided))
        FROM pg_inherits WHERE inhrelid = rel AND inhparent = ANY (divided)));
END $$;

-- The partitioned tables in the old shards and in the new. Null if the move replaces no shards.
CREATE FUNCTION snowflake_internal.divided_shards(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT oid FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root)
                 WHERE relkind = 'p' AND (oid <> root OR m.kind = 'split' AND root = m.source))
           WHERE snowflake_internal.replaces_shards(m.kind);
END $$;

-- The tables without a twin that must be alike have the same kin. Those of a resharding go by their
-- branch, and those of any other move are the leaves.
CREATE FUNCTION snowflake_internal.kin_of(rel oid, relkind "char", divided oid[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN divided IS NOT NULL THEN snowflake_internal.branch_of(rel, divided)
                WHEN relkind = 'r' THEN '' END;
END $$;

-- For each table of the target, the table of the source that it takes after, parents first.
--
-- A twin takes the name of its model, and all that hangs on it. The target is the source's
-- twin, and so are partitions with the same bounds below twins. A table of the source that
-- goes without a twin is an orphan. Any other table of the target that has kin is an heir of the
-- orphans of that kin. If there are none, it is a part of a table that was not partitioned, and only
-- takes that one's settings.
CREATE FUNCTION snowflake_internal.move_pairs(m snowflake_internal.move)
RETURNS TABLE (model regclass, rel regclass, kinship text)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    divided CONSTANT oid[] := snowflake_internal.divided_shards(m);
BEGIN
    RETURN QUERY
    WITH RECURSIVE placed AS MATERIALIZED (
        SELECT oid, root, inhparent AS parent, row_number() OVER () AS turn,
               CASE WHEN divided IS NULL THEN snowflake_internal.place_of(oid) END AS place,
               CASE WHEN oid <> root OR m.kind = 'split' AND root = m.source
                    THEN snowflake_internal.kin_of(oid, relkind, divided) END AS kin
        FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root),
             LATERAL (SELECT min(inhparent) FROM pg_inherits WHERE inhrelid = oid) AS up (inhparent)
    ), twins (theirs, ours) AS (
        SELECT m.source::oid, m.target::oid WHERE NOT snowflake_internal.replaces_shards(m.kind)
        UNION ALL
        SELECT a.oid, b.oid
        FROM twins JOIN placed AS a ON a.parent = theirs
                   JOIN placed AS b ON (b.parent, b.place) = (ours, a.place)
    ), orphan (kin, id) AS (
        SELECT kin, min(oid) FROM placed
        WHERE root = m.source AND oid NOT IN (SELECT theirs FROM twins) GROUP BY kin
    )
    SELECT theirs::regclass, ours::regclass, 'twin' FROM twins
    UNION ALL
    (SELECT coalesce(id, m.source)::regclass, oid::regclass, CASE WHEN id IS NULL THEN 'part' ELSE 'heir' END
     FROM placed LEFT JOIN orphan USING (kin)
     WHERE root = m.target AND kin IS NOT NULL AND oid NOT IN (SELECT ours FROM twins) ORDER BY turn);
END $$;

CREATE FUNCTION snowflake_internal.twinned_tables(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT model::oid FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin');
END $$;

CREATE FUNCTION snowflake_internal.orphans(source regclass, kind text, twinned oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT rel::oid FROM snowflake_internal.table_tree(source) AS rel
                 WHERE rel <> ALL (twinned) AND NOT (kind = 'exchange' AND rel = source));
END $$;

-- The columns that change their type, in the source and its partitions, each as OID.number.
CREATE FUNCTION snowflake_internal.retyped_columns(m snowflake_internal.move) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT attrelid || '.' || attnum
        FROM snowflake_internal.table_tree(m.source) AS rel, snowflake_internal.columns_of(rel)
        WHERE attname IN (SELECT attname FROM snowflake_internal.columns_of(m.source) AS a
                          JOIN snowflake_internal.columns_of(m.target) AS b USING (attname)
                          WHERE (a.atttypid, a.atttypmod) <> (b.atttypid, b.atttypmod)));
END $$;

-- A description of what the target was built to match, and of what keeps it matching. A
-- move goes on only while this stays the same. It has no OID, so that it survives a dump.
CREATE FUNCTION snowflake_internal.move_shape(m snowflake_internal.move) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
BEGIN
    RETURN ARRAY(
        SELECT format('%s: %s', oid::regclass, fact)
        FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root), LATERAL (
            SELECT concat_ws(', ', 'owner ' || relowner::regrole, pg_get_expr(relpartbound, 0))
            UNION ALL
            SELECT concat_ws(' ', 'column', quote_ident(attname), format_type(atttypid, atttypmod),
                             'AS ' || CASE WHEN attgenerated <> ''
                                      THEN snowflake_internal.column_default(col, true) END)
            FROM snowflake_internal.columns_of(oid) AS col WHERE oid = root
            UNION ALL
            SELECT concat_ws(' ', CASE WHEN kind ~ 'INDEX|NULL|STAT' THEN kind END,
                             CASE WHEN kind <> 'NOT NULL' THEN quote_ident(name) END, body)
            FROM snowflake_internal.structures(oid, true)
            WHERE kind NOT IN ('FOREIGN KEY', 'UNCHECKED') AND (NOT is_inherited OR oid = m.source)
            UNION ALL
            SELECT action FROM snowflake_internal.table_settings(oid)
            UNION ALL
            SELECT format('ENABLE ALWAYS TRIGGER %I', tgname) FROM pg_trigger
            WHERE tgrelid = members.oid AND tgenabled = 'A' AND tgname IN ('snowflake_move', 'snowflake_move_truncate')
        ) AS facts (fact));
END $$;

-- The table that a fact of a shape is about.
CREATE FUNCTION snowflake_internal.table_in(fact text) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN substring(fact, '^((?:"[^"]*"|[^":])+): ');
END $$;

-- What is left of a fact when it has been through a dump, which moves the casts of an IN. Version 1
-- also has the names of NOT NULL constraints, and parentheses that don't matter, and a dump changes both.
CREATE FUNCTION snowflake_internal.essence(fact text, version integer) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
BEGIN
    IF version = 1 THEN
        fact := regexp_replace(fact, format('^(%1$s: NOT NULL )%1$s (%1$s)$', '(?:"[^"]*"|[^" ])+'), '\1\2');
        fact := regexp_replace(fact, '[()\s]', '', 'g');
    END IF;
    RETURN regexp_replace(fact, '::text(\[\])?', '', 'g');
END $$;

-- The partitions that have come or gone since the shape was taken. The move can follow those: see
-- target/partitions.sql. It can't if it replaces shards.
CREATE FUNCTION snowflake_internal.changed_partitions(m snowflake_internal.move)
RETURNS TABLE (name text, is_new boolean)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT coalesce(present, known), known IS NULL
    FROM (SELECT rel::text FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.table_tree(root) AS rel
          WHERE rel <> root) AS now (present)
    FULL JOIN (SELECT DISTINCT snowflake_internal.table_in(fact) FROM unnest(m.shape) AS fact
               WHERE fact ~ ': owner .*, (FOR VALUES .*|DEFAULT)$') AS before (known) ON present = known
    WHERE m.kind IN ('move', 'adopt') AND m.shape IS NOT NULL AND (present IS NULL OR known IS NULL);
END $$;

CREATE FUNCTION snowflake_internal.refuse_changes(m snowflake_internal.move, changes text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(changes) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the tables have been altered since the move of %s %s', m.source,
                             CASE WHEN m.is_switched THEN 'switched' ELSE 'began' END),
            DETAIL = array_to_string(changes, E'\n'),
            HINT = format('Take the changes back and call again, or end the move with %s().',
                          CASE WHEN m.is_switched THEN 'snowflake_move_finish' ELSE 'snowflake_move_undo' END);
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.require_same_shape(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shape CONSTANT text[] := snowflake_internal.move_shape(m);
    changes text[];
BEGIN
    IF shape = m.shape THEN
        RETURN;
    END IF;
    changes := ARRAY(
        SELECT CASE WHEN min(place) = 1 THEN 'Gone from ' ELSE 'New in ' END || min(fact)
        FROM (SELECT 1, unnest(m.shape) UNION ALL SELECT 2, unnest(shape)) AS facts (place, fact)
        WHERE snowflake_internal.table_in(fact) NOT IN (SELECT name FROM snowflake_internal.changed_partitions(m))
        GROUP BY snowflake_internal.essence(fact, m.version) HAVING min(place) = max(place) ORDER BY 1 LIMIT 20);
    PERFORM snowflake_internal.refuse_changes(m, changes);
END $$;
