-- The commands of a switch, in their order.

CREATE TYPE snowflake_internal.switch_plan AS (
    key_removals snowflake_internal.command[],
    removals snowflake_internal.command[],
    creations snowflake_internal.command[],
    keys snowflake_internal.foreign_key[],
    actions snowflake_internal.key_action[],
    stored text[]   -- the materialized views that are rebuilt and have rows
);

-- What a partition of the target has of the source's access, if it has no twin.
CREATE FUNCTION snowflake_internal.inheritance(m snowflake_internal.move) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT (c).* FROM snowflake_internal.table_tree(m.target) AS part
    LEFT JOIN snowflake_internal.move_pairs(m) ON rel = part, LATERAL (
        SELECT snowflake_internal.row_security(part::text, is_secured, is_forced)
        FROM snowflake_internal.row_security_at(coalesce(model, m.source))
        UNION ALL
        SELECT snowflake_internal.grants('pg_class', model, part::text) WHERE kinship = 'heir'
        UNION ALL
        SELECT snowflake_internal.command(format('COMMENT ON TABLE %s IS %L', part, description)) FROM pg_description
        WHERE kinship = 'heir' AND (objoid, classoid, objsubid) = (model, 'pg_class'::regclass, 0)
    ) AS found (c)
    WHERE kinship IS DISTINCT FROM 'twin' AND part <> m.target;
END $$;

-- The plan with the commands for one more dependent, which is dropped before those that it uses.
CREATE FUNCTION snowflake_internal.with_dependent(plan snowflake_internal.switch_plan, m snowflake_internal.move,
                                                  d snowflake_internal.dependent) RETURNS snowflake_internal.switch_plan
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored CONSTANT pg_class := pg_class FROM pg_class WHERE (tableoid, oid, relkind) = (d.catalog, d.id, 'm');
BEGIN
    IF d.is_rebuilt AND stored.oid IS NOT NULL THEN
        plan.removals := snowflake_internal.command(snowflake_internal.placeholder(d.id)) || plan.removals;
        plan.creations := plan.creations || ARRAY(SELECT snowflake_internal.retyping(m, d.id));
        plan.stored := plan.stored || ARRAY(SELECT d.id::regclass::text WHERE stored.relispopulated);
    ELSIF d.is_rebuilt THEN
        plan.removals := snowflake_internal.command(snowflake_internal.removal(d)) || plan.removals;
    END IF;
    plan.creations := plan.creations || snowflake_internal.creation(d)
        || ARRAY(SELECT snowflake_internal.attachments(d.catalog, d.id) WHERE d.is_rebuilt);
    RETURN plan;
END $$;

-- These commands change nothing, but have every session compile those functions again.
CREATE FUNCTION snowflake_internal.recompilations(rels oid[]) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT c.* FROM snowflake_internal.functions_typed_by(rels), snowflake_internal.command(format(
        'ALTER ROUTINE %s SECURITY %s', oid::regprocedure, CASE WHEN prosecdef THEN 'DEFINER' ELSE 'INVOKER' END)) AS c
    WHERE pg_has_role(proowner, 'USAGE');
END $$;

CREATE FUNCTION snowflake_internal.plan_switch(m snowflake_internal.move) RETURNS snowflake_internal.switch_plan
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan snowflake_internal.switch_plan;
    twinned CONSTANT oid[] := snowflake_internal.twinned_tables(m);
    replaced oid[] := twinned;
    d snowflake_internal.dependent;
BEGIN
    FOR d IN SELECT * FROM snowflake_internal.move_dependents(m) LOOP
        plan := snowflake_internal.with_dependent(plan, m, d);
        replaced := replaced || ARRAY(SELECT d.id WHERE d.is_rebuilt);
    END LOOP;
    SELECT array_agg(removal) || plan.removals || ARRAY(SELECT snowflake_internal.inheritance(m)),
           plan.creations || array_agg(creation)
    INTO plan.removals, plan.creations
    FROM (SELECT * FROM snowflake_internal.default_moves(m)
          UNION ALL
          SELECT moved.*
          FROM snowflake_internal.move_pairs(m), snowflake_internal.sequence_moves(model, rel, m.path) AS moved
          WHERE kinship = 'twin'
          UNION ALL
          SELECT NULL, snowflake_internal.attachments('pg_class', unnest(twinned))
          UNION ALL
          SELECT NULL, snowflake_internal.recompilations(replaced)) AS moved;

    plan.key_removals := ARRAY(
        SELECT snowflake_internal.key_change(
            conrelid, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname))
        FROM snowflake_internal.move_keys(m.source));
    plan.keys := snowflake_internal.keys_to_add(m);
    plan.actions := ARRAY(SELECT snowflake_internal.key_actions(m.source));
    RETURN plan;
END $$;
