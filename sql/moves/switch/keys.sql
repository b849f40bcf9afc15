-- The foreign keys of a table that is moved, and those that refer to it.
--
-- The target has none until the switch, which drops each and adds it again as NOT VALID.
-- Such a key is enforced at once, and is validated afterwards without holding anyone up.
-- Before 18 a partitioned table can't have one, so there it is added to each leaf. When all
-- of those are valid it is added to the table, which takes them over without reading a row.

CREATE FUNCTION snowflake_internal.move_keys(source regclass) RETURNS SETOF pg_catalog.pg_constraint
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(source);
BEGIN
    RETURN QUERY
    SELECT * FROM pg_constraint
    WHERE contype = 'f' AND conparentid = 0 AND oid = ANY (ARRAY(
        SELECT objid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (lineage)
          AND classid = 'pg_constraint'::regclass))
    ORDER BY oid;
END $$;

-- The tables on which a table's foreign key lives until it is validated.
CREATE FUNCTION snowflake_internal.key_holders(rel regclass) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (snowflake_internal.abilities()).postpones_partitioned_keys THEN
        RETURN QUERY SELECT oid::regclass FROM snowflake_internal.members(rel) WHERE relkind = 'r';
    END IF;
    IF NOT FOUND THEN
        RETURN NEXT rel;
    END IF;
END $$;

-- The keys that could not be added again. A leaf's own key can't carry out an action that takes a row
-- to another leaf. The source's own keys will be on a table that is partitioned as `successor` is.
CREATE FUNCTION snowflake_internal.key_obstacles(source regclass, successor regclass)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT conrelid::regclass::text, format('Foreign key %I of %s %s.', conname, conrelid::regclass, why), NULL
    FROM snowflake_internal.move_keys(source) AS key, LATERAL (
        SELECT 'has an action that changes a partition key, which can come along only on PostgreSQL 18 and later'
        WHERE NOT (snowflake_internal.abilities()).postpones_partitioned_keys
          AND (confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('n', 'd')) AND EXISTS (
              SELECT FROM snowflake_internal.members(CASE conrelid WHEN source THEN successor ELSE conrelid END)
              JOIN pg_depend ON (classid, objid, refobjid, deptype) = ('pg_class'::regclass, oid, oid, 'i')
              JOIN pg_attribute AS theirs ON (attrelid, attnum) = (oid, objsubid)
              JOIN pg_attribute AS ours ON (ours.attrelid, ours.attname) = (conrelid, theirs.attname)
              WHERE ours.attnum = ANY (conkey))
        UNION ALL
        SELECT format('must be added again, which takes the privilege REFERENCES on %s', confrelid::regclass)
        WHERE NOT (SELECT every(has_column_privilege(confrelid, num, 'REFERENCES')) FROM unnest(confkey) AS num)
        UNION ALL
        SELECT format('needs a key that the primary key of %s replaces', successor)
        WHERE confrelid = source AND successor <> source AND (SELECT indisprimary
                                                              FROM pg_index WHERE indexrelid = conindid)
          AND EXISTS (SELECT FROM pg_index WHERE indrelid = successor AND indisprimary)
          AND NOT EXISTS (SELECT FROM snowflake_internal.unique_keys(successor) AS ours,
                                      snowflake_internal.unique_keys(source) AS theirs
                          WHERE theirs.index = conindid AND ours.key <@ theirs.key AND ours.key @> theirs.key)
    ) AS found (why);
END $$;

CREATE TYPE snowflake_internal.foreign_key AS (
    tbl text,    -- by the name that it has after the switch
    name name,
    body text,
    was_valid boolean,
    comment text
);

-- The keys to add after the switch. Each heir gets those that its model has of its own.
CREATE FUNCTION snowflake_internal.keys_to_add(m snowflake_internal.move)
RETURNS snowflake_internal.foreign_key[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    orphans CONSTANT oid[] := snowflake_internal.orphans(m.source, m.kind, snowflake_internal.twinned_tables(m));
BEGIN
    RETURN ARRAY(
        SELECT ROW(CASE kinship WHEN 'heir' THEN rel ELSE conrelid::regclass END, conname,
                   pg_get_constraintdef(oid), convalidated,
                   obj_description(oid, 'pg_constraint'))::snowflake_internal.foreign_key
        FROM snowflake_internal.move_keys(m.source)
        LEFT JOIN snowflake_internal.move_pairs(m) ON model = conrelid AND kinship <> 'part'
        WHERE kinship IS NOT NULL OR conrelid <> ALL (orphans)
        ORDER BY oid, rel);
END $$;

-- A command that adds or drops a table's foreign key. PostgreSQL evaluates the constant
-- parts of a partition key as whoever opens it, so a table with such an expression is altered
-- as its owner. Any other is left to the caller, as its owner may lack REFERENCES.
CREATE FUNCTION snowflake_internal.key_change(rel regclass, statement text) RETURNS snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(rel);
BEGIN
    RETURN snowflake_internal.command(statement, CASE
        WHEN EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = ANY (lineage) AND partexprs IS NOT NULL)
        THEN snowflake_internal.owner_of(rel) END);
END $$;

CREATE FUNCTION snowflake_internal.add_key(rel regclass, name name, body text, comment text, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.run_command(snowflake_internal.key_change(rel, format(
        'ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
        rel, name, body, comment)), path);
END $$;

-- A trigger that carries out a key's action. A table's triggers fire in the order of their names,
-- and these are named after their OIDs. So a key that is added again would come to act last, and a
-- cascade that has to come first could fail.
CREATE TYPE snowflake_internal.key_action AS (key text, tbl text, name name, id oid);

-- Those of the keys from and to a table. Where a table has only one key's, their order is no matter.
CREATE FUNCTION snowflake_internal.key_actions(rel regclass) RETURNS SETOF snowflake_internal.key_action
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE copies (id, key) AS (
        SELECT oid, format('%s.%I', coalesce(pg_partition_root(conrelid), conrelid::regclass), conname)
        FROM snowflake_internal.move_keys(rel)
        UNION ALL
        SELECT oid, key FROM copies, LATERAL (SELECT oid FROM pg_constraint WHERE conparentid = id OFFSET 0) AS copy
    )
    SELECT concat(key, ' ', tgtype), tgrelid::regclass::text, tgname, oid
    FROM copies, LATERAL (SELECT * FROM pg_trigger WHERE tgconstraint = id OFFSET 0) AS own
    WHERE starts_with(tgname, 'RI_ConstraintTrigger_a_') AND EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = own.tgrelid AND tgconstraint <> own.tgconstraint
                                 AND starts_with(tgname, 'RI_ConstraintTrigger_a_'));
END $$;

-- See src/pg/commands/foreign_key.rs.
CREATE FUNCTION snowflake_internal.rename_key_action(trigger oid, name text) RETURNS void
AS 'MODULE_PATHNAME', 'rename_key_action_wrapper' LANGUAGE c VOLATILE STRICT;

-- Gives each new trigger the name of an old one of the same key, if possible on the same table.
CREATE FUNCTION snowflake_internal.keep_firing_order(rel regclass, before snowflake_internal.key_action[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.rename_key_action(
        new.id, substring(coalesce(same.name, first.name), '^[A-Za-z_]+[0-9]+') || '_' || new.id)
    FROM snowflake_internal.key_actions(rel) AS new
    JOIN (SELECT key, min(name::text COLLATE "C") AS name FROM unnest(before) GROUP BY key) AS first USING (key)
    LEFT JOIN (SELECT key, tbl, min(name::text COLLATE "C") AS name FROM unnest(before)
               GROUP BY key, tbl) AS same USING (key, tbl)
    WHERE new.id NOT IN (SELECT id FROM unnest(before));
END $$;

-- Adds the keys, and gives those that are to be validated, with their tables.
CREATE FUNCTION snowflake_internal.add_keys(keys snowflake_internal.foreign_key[], path text)
RETURNS TABLE (rel regclass, key_name name)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key snowflake_internal.foreign_key;
BEGIN
    FOREACH key IN ARRAY keys LOOP
        rel := key.tbl;
        key_name := key.name;
        PERFORM snowflake_internal.add_key(
            holder, key.name, key.body || CASE WHEN key.was_valid AND is_postponed THEN ' NOT VALID' ELSE '' END,
            key.comment, path)
        FROM snowflake_internal.key_holders(rel) AS holder,
             LATERAL (SELECT relkind = 'r' OR (snowflake_internal.abilities()).postpones_partitioned_keys
                      FROM pg_class WHERE oid = holder) AS kind (is_postponed);
        IF key.was_valid THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;
