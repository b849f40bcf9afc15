-- Following the partitions that come and go during a move, as calendar partitions do.
--
-- A new partition of the source has the row trigger from the moment that it is attached. We log the
-- rows that it came with, and give it a twin if the target is partitioned alike. A twin goes when its
-- model has gone. Any other loss of a partition stops the move, as the rows would differ.

-- The target's partitions whose models have gone. The shape has only the bounds of those.
CREATE FUNCTION snowflake_internal.widowed_twins(m snowflake_internal.move) RETURNS TABLE (rel regclass, model text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (child) child, name
    FROM snowflake_internal.move_pairs(m) AS above, snowflake_internal.partition_bounds(above.rel),
         snowflake_internal.changed_partitions(m), unnest(m.shape) AS fact
    WHERE kinship = 'twin' AND snowflake_internal.division_of(above.model) = snowflake_internal.division_of(above.rel)
      AND child NOT IN (SELECT pair.rel FROM snowflake_internal.move_pairs(m) AS pair WHERE kinship = 'twin')
      AND NOT is_new AND snowflake_internal.table_in(fact) = name
      AND starts_with(reverse(replace(fact, '''', '')), reverse(', ' || replace(definition, '''', '')));
END $$;

-- The new partitions that would have a twin under a table of the target, each with that table.
CREATE FUNCTION snowflake_internal.missing_twins(m snowflake_internal.move, added regclass[])
RETURNS TABLE (model regclass, parent regclass)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT child, rel FROM snowflake_internal.move_pairs(m) AS pair, snowflake_internal.partition_bounds(pair.model)
    WHERE kinship = 'twin' AND snowflake_internal.division_of(pair.model) = snowflake_internal.division_of(rel)
      AND child = ANY (added) AND child::oid <> ALL (snowflake_internal.twinned_tables(m));
END $$;

-- Takes a partition's rows out of the DEFAULT partition that they have been mirrored into, and logs them.
CREATE FUNCTION snowflake_internal.clear_default(m snowflake_internal.move, model regclass, parent regclass)
RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.on_rows(m, format(
        'WITH moved AS (DELETE FROM %s WHERE %s RETURNING *) INSERT INTO %s SELECT %s FROM moved', partdefid::regclass,
        snowflake_internal.run_as(m.owner, format('SELECT pg_get_partition_constraintdef(%s)', model::oid)),
        snowflake_internal.move_object(m, '_log'), snowflake_internal.listed(m.key, '%1$I')))
    FROM pg_partitioned_table WHERE partrelid = parent AND partdefid <> 0
$$;

-- Gives a new partition a twin, unless the target has other bounds there.
CREATE FUNCTION snowflake_internal.add_twin(m snowflake_internal.move, model regclass, parent regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.clear_default(m, model, parent);
    PERFORM snowflake_internal.create_twin(
        m, model, jsonb_object_agg(attname, format_type(atttypid, atttypmod)), parent)
    FROM snowflake_internal.columns_of(m.target);
EXCEPTION WHEN invalid_object_definition THEN
    RETURN;
END $$;

-- This takes two steps: one for the rows, and one under the lock.
CREATE PROCEDURE snowflake_internal.follow_partitions(
    INOUT run snowflake_internal.move_run, INOUT m snowflake_internal.move)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    added CONSTANT regclass[] := ARRAY(
        SELECT name::regclass FROM snowflake_internal.changed_partitions(m) WHERE is_new ORDER BY 1);
    theirs CONSTANT regclass[] := ARRAY(SELECT snowflake_internal.table_tree(m.source) INTERSECT SELECT unnest(added));
BEGIN
    IF NOT theirs <@ coalesce((run.progress).logged_tables, '{}') THEN
        PERFORM snowflake_internal.on_rows(
            m, format('INSERT INTO %s SELECT %s FROM ONLY %s', snowflake_internal.move_object(m, '_log'),
                      snowflake_internal.listed(m.key, '%1$I'), rel))
        FROM unnest(theirs) AS rel;
        PERFORM snowflake_internal.clear_default(m, model, parent) FROM snowflake_internal.missing_twins(m, theirs);
        run.progress.logged_tables := theirs;
        RETURN;
    END IF;
    PERFORM snowflake_internal.lock_for(run, snowflake_internal.lineage(m.source)
        || snowflake_internal.lineage(m.target) || ARRAY(SELECT tgrelid FROM snowflake_internal.move_triggers(m))
        || snowflake_internal.guards(m), 'ACCESS EXCLUSIVE');
    IF added <> ARRAY(SELECT name::regclass FROM snowflake_internal.changed_partitions(m) WHERE is_new ORDER BY 1) THEN
        RETURN;
    END IF;
    PERFORM snowflake_internal.require_same_shape(m);
    -- The partitions of a partition that has gone are as many as those of its twin.
    PERFORM snowflake_internal.refuse_changes(m, array_agg('Gone is partition ' || name ORDER BY name))
    FROM snowflake_internal.changed_partitions(m) WHERE NOT is_new
    HAVING count(*) <> (SELECT count(*) FROM snowflake_internal.widowed_twins(m), snowflake_internal.table_tree(rel));

    PERFORM snowflake_internal.drop_guards(m);
    PERFORM snowflake_internal.as_owner(m, format('DROP TABLE %s', rel)) FROM snowflake_internal.widowed_twins(m);
    PERFORM snowflake_internal.as_owner(m, format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass))
    FROM snowflake_internal.move_triggers(m)
    WHERE tgname = 'snowflake_move_truncate' AND tgrelid NOT IN (SELECT snowflake_internal.table_tree(m.source));
    PERFORM snowflake_internal.add_twin(m, model, parent) FROM snowflake_internal.missing_twins(m, theirs);
    PERFORM snowflake_internal.furnish(m, added::oid[]);
    PERFORM snowflake_internal.seal(m);
    PERFORM snowflake_internal.create_guards(m);
    PERFORM snowflake_internal.guard_against_truncation(m);
    m.shape := snowflake_internal.move_shape(m);
    PERFORM snowflake_internal.as_owner(
        m, snowflake_internal.trigger_function(m, m.phase NOT IN ('copying', 'catching up')));
    run.progress.logged_tables := NULL;
    run.progress.verified_under := snowflake_internal.trigger_history(m) || (run.progress).verified_under;
END $$;
