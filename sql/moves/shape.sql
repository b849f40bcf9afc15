-- The shape of a move's tables, by which it notices that one has been altered.

-- For each table of the target, the table of the source that it takes after, parents first.
--
-- A twin takes the name of its model, and all that hangs on it. The target is the source's
-- twin, and so are partitions with the same bounds below twins. Any other leaf is an heir
-- of the source's leaves that have no twin, which must all be alike. If there are none, it
-- is a part of a table that was not partitioned, and only takes that one's settings.
CREATE FUNCTION snowflake_internal.move_pairs(m snowflake_internal.move)
RETURNS TABLE (model regclass, rel regclass, kinship text)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE placed AS MATERIALIZED (
        -- The quotes around a bound depend on the width of its integer.
        SELECT oid, relkind, root, inhparent AS parent,
               concat(relnamespace, pg_get_partkeydef(inhparent),
                      replace(pg_get_expr(relpartbound, 0), '''', '')) AS place
        FROM unnest(ARRAY[m.source, m.target]) AS root, snowflake_internal.members(root),
             LATERAL (SELECT min(inhparent) FROM pg_inherits WHERE inhrelid = oid) AS up (inhparent)
    ), twins (theirs, ours) AS (
        SELECT m.source::oid, m.target::oid WHERE m.kind <> 'split'
        UNION ALL
        SELECT a.oid, b.oid
        FROM twins JOIN placed AS a ON a.parent = theirs
                   JOIN placed AS b ON (b.parent, b.place) = (ours, a.place)
    ), orphan (id) AS (
        SELECT min(oid) FROM placed
        WHERE root = m.source AND relkind = 'r' AND oid NOT IN (SELECT theirs FROM twins)
    )
    SELECT theirs::regclass, ours::regclass, 'twin' FROM twins
    UNION ALL
    SELECT coalesce(id, m.source)::regclass, oid::regclass,
           CASE WHEN id IS NULL THEN 'part' ELSE 'heir' END
    FROM placed, orphan
    WHERE root = m.target AND relkind = 'r' AND oid NOT IN (SELECT ours FROM twins);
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
                                      THEN snowflake_internal.column_default(col, 'pg_catalog') END)
            FROM snowflake_internal.columns_of(oid) AS col WHERE oid = root
            UNION ALL
            SELECT concat_ws(' ', CASE WHEN kind ~ 'INDEX|NULL|STAT' THEN kind END, quote_ident(name), body)
            FROM snowflake_internal.structures(oid, m.kind = 'split' AND oid = m.source, 'pg_catalog')
            WHERE kind NOT IN ('FOREIGN KEY', 'UNCHECKED')
            UNION ALL
            SELECT action FROM snowflake_internal.table_settings(oid)
            UNION ALL
            SELECT format('ENABLE ALWAYS TRIGGER %I', tgname) FROM pg_trigger
            WHERE tgrelid = members.oid AND tgenabled = 'A' AND starts_with(tgname, 'snowflake_move')
        ) AS facts (fact));
END $$;

-- A shape as PostgreSQL has it before 18, where NOT NULL constraints have no names.
CREATE FUNCTION snowflake_internal.without_not_null_names(shape text[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT regexp_replace(fact, format('^(%1$s: NOT NULL )%1$s (%1$s)$', identifier), E'\\1\\2')
                 FROM unnest(shape) AS fact)
    FROM (VALUES ('(?:"[^"]*"|[^" ])+')) AS patterns (identifier)
$$;

CREATE FUNCTION snowflake_internal.require_same_shape(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shape text[] := snowflake_internal.move_shape(m);
    changes text[];
BEGIN
    IF shape = m.shape THEN
        RETURN;
    END IF;
    -- A dump or pg_upgrade may have brought the move from a server that differs in this.
    IF shape = snowflake_internal.without_not_null_names(shape)
       OR m.shape = snowflake_internal.without_not_null_names(m.shape) THEN
        shape := snowflake_internal.without_not_null_names(shape);
        m.shape := snowflake_internal.without_not_null_names(m.shape);
    END IF;
    changes := ARRAY(
        (SELECT 'Gone from ' || unnest(m.shape) EXCEPT SELECT 'Gone from ' || unnest(shape))
        UNION ALL
        (SELECT 'New in ' || unnest(shape) EXCEPT SELECT 'New in ' || unnest(m.shape))
        ORDER BY 1 LIMIT 20);
    IF cardinality(changes) > 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the tables have been altered since the move of %s %s', m.source,
                             CASE WHEN m.is_switched THEN 'switched' ELSE 'began' END),
            DETAIL = array_to_string(changes, E'\n'),
            HINT = format('Take the changes back and call again, or end the move with %s().',
                          CASE WHEN m.is_switched THEN 'snowflake_move_finish' ELSE 'snowflake_move_undo' END);
    END IF;
END $$;
