-- The switch of a move, and its end. The caller holds the locks.

-- The statements by which twins swap names, and so do their indexes and statistics objects.
CREATE FUNCTION snowflake_internal.name_swaps(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE twins AS (
        SELECT model::oid, rel::oid FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin'
    ), indexes (theirs, ours) AS (
        SELECT a.indexrelid, b.indexrelid
        FROM twins JOIN pg_index AS a ON a.indrelid = model JOIN pg_index AS b ON b.indrelid = rel
        WHERE (SELECT relname FROM pg_class WHERE oid = b.indexrelid)
            = (SELECT snowflake_internal.counterpart(m, relname) FROM pg_class WHERE oid = a.indexrelid)
        UNION ALL
        SELECT child.* FROM indexes, LATERAL (
            SELECT a.indexrelid, b.indexrelid
            FROM twins JOIN pg_index AS a ON a.indrelid = model JOIN pg_index AS b ON b.indrelid = rel
            WHERE (SELECT inhparent FROM pg_inherits WHERE inhrelid = a.indexrelid) = theirs
              AND (SELECT inhparent FROM pg_inherits WHERE inhrelid = b.indexrelid) = ours) AS child
    ), swaps (kind, schema, a, b) AS (
        SELECT 'TABLE', a.relnamespace, a.relname, b.relname
        FROM (TABLE twins UNION ALL TABLE indexes) AS both_kinds,
             LATERAL (SELECT * FROM pg_class WHERE oid = model OFFSET 0) AS a,
             LATERAL (SELECT * FROM pg_class WHERE oid = rel OFFSET 0) AS b
        UNION ALL
        SELECT 'STATISTICS', a.stxnamespace, a.stxname, b.stxname
        FROM twins JOIN pg_statistic_ext AS a ON a.stxrelid = model
        JOIN pg_statistic_ext AS b ON (b.stxrelid, b.stxname) = (rel, snowflake_internal.counterpart(m, a.stxname))
    )
    SELECT format('ALTER %1$s %2$s.%3$I RENAME TO %5$I; ALTER %1$s %2$s.%4$I RENAME TO %3$I;
                   ALTER %1$s %2$s.%5$I RENAME TO %4$I', kind, schema::regnamespace, a, b, m.name || '_swap')
    FROM swaps;
END $$;

-- The statements of the switch, but for adding the foreign keys again.
CREATE FUNCTION snowflake_internal.switch_plan(m snowflake_internal.move) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    removals text[];
    creations text[];
BEGIN
    SELECT array_agg(removal) FILTER (WHERE removal IS NOT NULL),
           array_agg(creation) FILTER (WHERE creation IS NOT NULL)
    INTO removals, creations
    FROM snowflake_internal.move_pairs(m), LATERAL (
        SELECT * FROM snowflake_internal.sequence_moves(model, rel, m.path) WHERE kinship = 'twin'
        UNION ALL
        SELECT * FROM snowflake_internal.attachments(model, m.path) WHERE kinship = 'twin'
        UNION ALL
        SELECT NULL, format('ALTER TABLE %s %s ROW LEVEL SECURITY, %s FORCE ROW LEVEL SECURITY', rel,
                            CASE WHEN is_secured THEN 'ENABLE' ELSE 'DISABLE' END,
                            CASE WHEN NOT is_forced THEN 'NO' END)
        FROM snowflake_internal.row_security_at(model) WHERE kinship = 'heir'
        UNION ALL
        SELECT NULL, snowflake_internal.grants(model, rel::text, m.path) WHERE kinship = 'heir'
        UNION ALL
        SELECT NULL, format('COMMENT ON TABLE %s IS %L', rel, description) FROM pg_description
        WHERE kinship = 'heir' AND (objoid, classoid, objsubid) = (model, 'pg_class'::regclass, 0)
    ) AS moved;

    RETURN ARRAY(SELECT snowflake_internal.key_change(
                     conrelid, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname))
                 FROM snowflake_internal.move_keys(m.source))
        || ARRAY(SELECT format('DROP VIEW %s', view) FROM snowflake_internal.move_views(m)
                 WHERE is_rebuilt ORDER BY depth DESC)
        || removals
        || ARRAY(SELECT snowflake_internal.by_owner(m.source, snowflake_internal.late_definitions(m)))
        || ARRAY(SELECT snowflake_internal.name_swaps(m))
        || creations
        || ARRAY(SELECT snowflake_internal.view_statements(view, is_rebuilt, m.path)
                 FROM snowflake_internal.move_views(m));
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
END $$;

-- Puts the shards of a split in the place of the source, and gives them, lowest first.
CREATE FUNCTION snowflake_internal.attach_shards(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent CONSTANT regclass := (snowflake_internal.shard_of(m.source)).parent;
    shards oid[];
    statements text;
BEGIN
    SELECT array_agg(child::oid ORDER BY remainder), string_agg(format(
               'ALTER TABLE %1$s DETACH PARTITION %3$s; ALTER TABLE %2$s ATTACH PARTITION %3$s %4$s;
                ALTER TABLE %3$s DROP CONSTRAINT snowflake_move',
               m.target, parent, child, definition), '; ')
    INTO shards, statements
    FROM snowflake_internal.partition_bounds(m.target);
    PERFORM snowflake_internal.as_owner(
        m, format('DROP TABLE %s; %s; DROP TABLE %s', m.source, statements, m.target));
    RETURN shards;
END $$;

-- Drops the old table, which after the switch is the move's target, and the log.
CREATE FUNCTION snowflake_internal.drop_old_table(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gone CONSTANT name := (SELECT relname FROM pg_class WHERE oid = m.target);
BEGIN
    PERFORM snowflake_internal.drop_log(m);
    IF gone IS NOT NULL THEN
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
        PERFORM snowflake_internal.rename_after(m, snowflake_internal.lineage(m.source), gone, relname)
        FROM pg_class WHERE oid = m.source;
    END IF;
END $$;

-- Drops the log, and the target if we made it. The user's own target is emptied, and loses
-- the indexes that we gave it. If the source is gone, the target may hold the only copy of
-- its rows, and is left alone.
CREATE FUNCTION snowflake_internal.abandon_target(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.drop_log(m);
    IF (SELECT count(*) FROM pg_class WHERE oid IN (m.source, m.target) AND relowner = m.owner) < 2 THEN
        RETURN;
    ELSIF m.kind <> 'move' THEN
        PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
        PERFORM snowflake_internal.close_partitions(m.source, m.path) WHERE m.kind = 'split';
        RETURN;
    END IF;
    PERFORM snowflake_internal.as_owner(m, format('TRUNCATE %s', m.target));
    PERFORM snowflake_internal.drop_structure(m, oid, kind, name, id)
    FROM snowflake_internal.members(m.target), snowflake_internal.structures(oid, false, m.path)
    WHERE starts_with(name, m.name || '_');
END $$;

-- Switches the tables, and gives the move as it then is. Only the switch of snowflake_move()
-- keeps the old table. Any other is the end of its move, but for validating the keys.
CREATE FUNCTION snowflake_internal.switch_tables(m snowflake_internal.move, plan text[])
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keys CONSTANT snowflake_internal.foreign_key[] := snowflake_internal.keys_to_add(m);
    parent CONSTANT regclass := (snowflake_internal.shard_of(m.source)).parent;
    statement text;
    shards oid[];
    holders oid[];
    names name[];
BEGIN
    PERFORM snowflake_internal.drop_triggers(m);
    FOREACH statement IN ARRAY plan LOOP
        PERFORM snowflake_internal.execute_with_path(statement, m.path);
    END LOOP;
    IF m.kind = 'split' THEN
        PERFORM snowflake_internal.drop_log(m);
        shards := snowflake_internal.attach_shards(m);
    END IF;
    SELECT array_agg(rel), array_agg(key_name) INTO holders, names FROM snowflake_internal.add_keys(keys, m.path);

    SELECT m.target, m.source, NOT m.is_switched INTO m.source, m.target, m.is_switched;
    m.phase := 'validating';
    IF m.kind = 'move' AND m.is_switched THEN
        PERFORM snowflake_internal.create_triggers(m, true);
        m.shape := snowflake_internal.move_shape(m);
    ELSE
        IF m.kind = 'move' THEN
            PERFORM snowflake_internal.abandon_target(m);
        ELSIF m.kind = 'split' THEN
            PERFORM snowflake_internal.rename_after(m, shards, m.name || '_new', relname)
            FROM pg_class WHERE oid = parent;
            m.source := shards[1];
        ELSE
            PERFORM snowflake_internal.drop_old_table(m);
        END IF;
        m.target := NULL;
    END IF;
    m.unvalidated := ARRAY(SELECT format('%s.%I', rel::regclass, name) FROM unnest(holders, names) AS added (rel, name));
    RETURN m;
END $$;

-- Switches and rolls that back, so that whatever PostgreSQL would refuse at the switch is
-- refused before any work. SF001 is the error by which it rolls itself back.
CREATE FUNCTION snowflake_internal.rehearse_switch(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT text := m.source;
    detail text;
    context text;
BEGIN
    PERFORM snowflake_internal.switch_tables(m, snowflake_internal.switch_plan(m));
    RAISE SQLSTATE 'SF001';
EXCEPTION
    WHEN SQLSTATE 'SF001' THEN
        RETURN;
    WHEN feature_not_supported OR syntax_error_or_access_rule_violation OR dependent_objects_still_exist THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, context = PG_EXCEPTION_CONTEXT;
        RAISE USING ERRCODE = SQLSTATE,
            MESSAGE = format('cannot move %s, because the switch would fail: %s', source, SQLERRM),
            DETAIL = concat_ws(E'\n', nullif(detail, ''), left(split_part(context, E'\nPL/pgSQL', 1), 500));
END $$;

-- The relations that the switch locks. A query locks a view before what the view reads.
CREATE FUNCTION snowflake_internal.switch_locks(m snowflake_internal.move) RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT view::oid FROM snowflake_internal.move_views(m) ORDER BY depth DESC)
        || snowflake_internal.lineage(m.source)
        || snowflake_internal.lineage(m.target)
        || ARRAY(SELECT oid FROM (SELECT DISTINCT unnest(ARRAY[conrelid, confrelid])
                                  FROM snowflake_internal.move_keys(m.source)) AS ends (root),
                                 snowflake_internal.members(root))
        || ARRAY(SELECT sequence::oid
                 FROM snowflake_internal.members(m.source), snowflake_internal.columns_of(oid),
                      snowflake_internal.column_sequences(attrelid, attnum))
$$;

-- Finds the obstacles and plans the switch while nobody waits for us, which also makes doing
-- so again under the lock quick. SF001 gives back the locks that reading the views took.
CREATE FUNCTION snowflake_internal.preview_switch(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_movable(m);
    PERFORM snowflake_internal.switch_plan(m), snowflake_internal.keys_to_add(m),
            snowflake_internal.move_shape(m), snowflake_internal.trigger_function(m, true);
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;
