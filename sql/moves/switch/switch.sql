-- The switch of a move. The caller holds the locks.

-- Puts the target's shards in the place of the old ones, and gives them, lowest first, each before
-- its partitions.
CREATE FUNCTION snowflake_internal.exchange_shards(m snowflake_internal.move) RETURNS oid[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent CONSTANT regclass := snowflake_internal.shards_parent(m);
    shards CONSTANT snowflake_internal.partition_bound[] := ARRAY(
        SELECT b FROM snowflake_internal.partition_bounds(m.target) AS b ORDER BY remainder);
    ids CONSTANT oid[] := ARRAY(SELECT rel FROM unnest(shards), snowflake_internal.table_tree(child) AS rel);
    indexes CONSTANT bigint := count(*) FROM pg_index WHERE indrelid = ANY (ids);
    moved oid[];
    homes oid[];
BEGIN
    SELECT array_agg(rel), array_agg(home) INTO moved, homes FROM snowflake_internal.shard_homes(m);
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', string_agg(old::regclass::text, ', ')))
    FROM unnest(snowflake_internal.orphans(m.source, m.kind, '{}')) AS old;
    PERFORM snowflake_internal.relocate(m, 'TABLE', rel, home, NULL) FROM unnest(moved, homes) AS homes (rel, home);
    FOR place IN 1 .. cardinality(shards) LOOP
        PERFORM snowflake_internal.as_owner(m, format(
            'ALTER TABLE %1$s DETACH PARTITION %3$s; ALTER TABLE %2$s ATTACH PARTITION %3$s %4$s;
             ALTER TABLE %3$s DROP CONSTRAINT snowflake_move',
            m.target, parent, shards[place].child, shards[place].definition));
    END LOOP;
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', m.target));
    IF indexes < (SELECT count(*) FROM pg_index WHERE indrelid = ANY (ids)) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('an index of %s would be built for each new shard under the lock', parent),
            HINT = 'Drop the index that the shards lack, and create it again afterwards.';
    END IF;
    RETURN ids;
END $$;

-- Switches the tables, and gives the move as it then is. Only the switch of snowflake_move() keeps the
-- old table, also when it switches back. Any other is the end of its move, but for validating the keys.
CREATE FUNCTION snowflake_internal.switch_tables(
    m snowflake_internal.move, plan snowflake_internal.switch_plan, expiry timestamptz)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent CONSTANT regclass := snowflake_internal.shards_parent(m);
    brought CONSTANT oid[] := ARRAY(
        SELECT sequence
        FROM snowflake_internal.columns_of(m.target), snowflake_internal.column_sequences(attrelid, attnum));
    key_tables CONSTANT oid[] := ARRAY(SELECT tbl::regclass FROM unnest(plan.keys));
    heirs CONSTANT oid[] := ARRAY(SELECT rel FROM snowflake_internal.move_pairs(m) WHERE kinship = 'heir');
    shards oid[];
    holders oid[];
    names name[];
BEGIN
    -- These take the locks that the caller had no way to, and may wait until the expiry. No later
    -- statement may wait, since the sessions that we hold up would find a deadlock through us.
    PERFORM snowflake_internal.limit_lock_waits(expiry - clock_timestamp()), snowflake_internal.run_command(c, m.path)
    FROM unnest(plan.key_removals) AS c;
    PERFORM snowflake_internal.limit_lock_waits('2 ms');
    PERFORM snowflake_internal.stop_following(m);
    PERFORM snowflake_internal.run_commands(plan.removals, m.path);
    -- These are the CHECKs that the rows need not meet.
    PERFORM snowflake_internal.copy_checks(m, model, rel, kinship = 'twin', '{UNCHECKED}')
    FROM snowflake_internal.move_pairs(m) WHERE kinship <> 'part';
    PERFORM snowflake_internal.hand_over_subscriptions(m);
    PERFORM snowflake_internal.swap_names(m);
    PERFORM snowflake_internal.run_commands(plan.creations, m.path);
    IF snowflake_internal.replaces_shards(m.kind) THEN
        PERFORM snowflake_internal.drop_log(m);
        shards := snowflake_internal.exchange_shards(m);
        PERFORM snowflake_internal.rename_after(m, shards, m.name || '_new', relname) FROM pg_class WHERE oid = parent;
        m.target := CASE m.kind WHEN 'split' THEN shards[1] ELSE parent END;
    END IF;
    -- An heir has changed its name, and a twin has taken its model's.
    FOR place IN 1 .. cardinality(key_tables) LOOP
        plan.keys[place].tbl := CASE WHEN key_tables[place] = ANY (heirs) THEN key_tables[place]::regclass::text
                                     ELSE plan.keys[place].tbl END;
    END LOOP;
    SELECT array_agg(rel), array_agg(key_name) INTO holders, names FROM snowflake_internal.add_keys(plan.keys, m.path);

    SELECT m.target, m.source, NOT m.is_switched INTO m.source, m.target, m.is_switched;
    PERFORM snowflake_internal.keep_firing_order(CASE WHEN shards IS NULL THEN m.source ELSE parent END, plan.actions);
    m.phase := 'validating';
    IF m.kind = 'move' THEN
        m.given := CASE WHEN m.is_switched THEN snowflake_internal.extend_sequences(m, brought) ELSE m.given END;
        m.given := snowflake_internal.open_identities(m);
        m.shape := NULL;
        PERFORM snowflake_internal.start_following(m, true);
        PERFORM snowflake_internal.refuse_late_writers(m);
        m.shape := snowflake_internal.move_shape(m);
    ELSE
        PERFORM snowflake_internal.drop_old_table(m) WHERE shards IS NULL;
        m.target := NULL;
    END IF;
    m.unvalidated := ARRAY(
        SELECT format('%s.%I', rel::regclass, name) FROM unnest(holders, names) AS added (rel, name));
    RETURN m;
END $$;

-- The materialized views that a switch has left without their rows, each with its types; or null.
CREATE FUNCTION snowflake_internal.unbuilt_views(plan snowflake_internal.switch_plan) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_object_agg(name, snowflake_internal.column_types(oid))
           FROM unnest(plan.stored) AS name JOIN pg_class ON oid = name::regclass WHERE NOT relispopulated;
END $$;

-- Switches, finishes and rolls that back, so that whatever PostgreSQL would refuse is refused
-- before any work. SF001 is the error by which it rolls itself back.
CREATE FUNCTION snowflake_internal.rehearse_switch(m snowflake_internal.move, expiry timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT text := m.source;
    detail text;
    context text;
BEGIN
    m := snowflake_internal.switch_tables(m, snowflake_internal.plan_switch(m), expiry);
    PERFORM snowflake_internal.drop_old_table(m) WHERE m.target IS NOT NULL;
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
    WITH hosts AS (
        SELECT oid, relkind IN ('v', 'm') AS is_view, depth
        FROM snowflake_internal.move_dependents(m) AS d, snowflake_internal.recipe(d) JOIN pg_class ON oid = host
    ), neighbours (rel) AS (
        SELECT unnest(ARRAY[conrelid, confrelid]) FROM snowflake_internal.move_keys(m.source)
        UNION SELECT oid FROM hosts
    )
    SELECT ARRAY(SELECT oid FROM hosts WHERE is_view ORDER BY depth DESC)
        || snowflake_internal.lineage(m.source)
        || snowflake_internal.lineage(m.target)
        || ARRAY(SELECT snowflake_internal.table_tree(rel)::oid FROM neighbours)
        || ARRAY(SELECT sequence::oid
                 FROM snowflake_internal.members(m.source), snowflake_internal.columns_of(oid),
                      snowflake_internal.column_sequences(attrelid, attnum))
        || ARRAY(SELECT snowflake_internal.drawn_sequences(m.source, attname)::oid
                 FROM snowflake_internal.columns_of(m.source) WHERE m.kind = 'move')
        || snowflake_internal.companions(m)
$$;

-- Finds the obstacles and plans the switch while nobody waits for us, which also makes doing so again
-- under the lock quick. Gives the relations to lock. SF001 gives back the locks that reading the views
-- took.
CREATE FUNCTION snowflake_internal.preview_switch(m snowflake_internal.move, OUT locks oid[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.require_movable(m);
    PERFORM snowflake_internal.plan_switch(m), ARRAY(SELECT snowflake_internal.swaps(m)),
            snowflake_internal.move_shape(m), snowflake_internal.trigger_function(m, true);
    locks := snowflake_internal.switch_locks(m);
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN;
END $$;
