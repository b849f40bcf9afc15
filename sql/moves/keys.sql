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

-- A leaf's own key can't carry out an action that takes a row to another leaf.
CREATE FUNCTION snowflake_internal.key_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('Foreign key %I of %s has an action that changes a partition key, which can come '
                  'along only on PostgreSQL 18 and later.', conname, conrelid::regclass)
    FROM snowflake_internal.move_keys(m.source)
    WHERE NOT (snowflake_internal.abilities()).postpones_partitioned_keys
      AND (confupdtype IN ('c', 'n', 'd') OR confdeltype IN ('n', 'd')) AND EXISTS (
          SELECT FROM snowflake_internal.members(CASE conrelid WHEN m.source THEN m.target ELSE conrelid END)
          JOIN pg_depend ON (classid, objid, refobjid, deptype) = ('pg_class'::regclass, oid, oid, 'i')
          JOIN pg_attribute AS theirs ON (attrelid, attnum) = (oid, objsubid)
          JOIN pg_attribute AS ours ON (ours.attrelid, ours.attname) = (conrelid, theirs.attname)
          WHERE ours.attnum = ANY (conkey) AND NOT (m.kind = 'split' AND oid = m.target));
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
BEGIN
    RETURN ARRAY(
        SELECT ROW(CASE kinship WHEN 'heir' THEN rel ELSE conrelid::regclass END, conname,
                   snowflake_internal.definition('pg_get_constraintdef', oid, m.path), convalidated,
                   obj_description(oid, 'pg_constraint'))::snowflake_internal.foreign_key
        FROM snowflake_internal.move_keys(m.source)
        LEFT JOIN snowflake_internal.move_pairs(m) ON model = conrelid AND kinship <> 'part'
        WHERE kinship IS NOT NULL OR conrelid NOT IN (SELECT snowflake_internal.table_tree(m.source))
        ORDER BY oid, rel);
END $$;

-- A statement that adds or drops a table's foreign key. PostgreSQL evaluates the constant
-- parts of a partition key as whoever opens it, so a table with such an expression is altered
-- as its owner. Any other is left to the caller, as its owner may lack REFERENCES.
CREATE FUNCTION snowflake_internal.key_change(rel regclass, statement text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(rel);
BEGIN
    IF EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = ANY (lineage) AND partexprs IS NOT NULL) THEN
        RETURN snowflake_internal.by_owner(rel, statement);
    END IF;
    RETURN statement;
END $$;

CREATE FUNCTION snowflake_internal.add_key(rel regclass, name name, body text, comment text, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.execute_with_path(snowflake_internal.key_change(rel, format(
        'ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
        rel, name, body, comment)), path);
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

-- Takes one step towards a valid key, and tells whether that was the last. The key is given
-- by name, which still leads to it after another move. If the user has dropped it, so be it.
-- The move's owner can write any name in the state, so one end of the key must be that role's.
CREATE FUNCTION snowflake_internal.validate_key(run snowflake_internal.move_run, key text, owner regrole)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names CONSTANT name[] := parse_ident(key);
    rel CONSTANT regclass := to_regclass(format('%I.%I', names[1], names[2]));
    part record;
BEGIN
    -- A key that is not yet valid comes first, and then one on the table itself.
    SELECT con.*, relowner INTO part
    FROM snowflake_internal.members(rel) AS member
    JOIN pg_constraint AS con ON (conrelid, conname, contype, conparentid) = (member.oid, names[3], 'f', 0)
    WHERE owner IN (SELECT tbl.relowner FROM unnest(ARRAY[rel::oid, confrelid]) AS ends (root),
                                             snowflake_internal.members(root) AS tbl)
    ORDER BY convalidated, conrelid <> rel LIMIT 1;

    IF NOT FOUND OR part.convalidated AND part.conrelid = rel THEN
        RETURN true;
    ELSIF NOT part.convalidated THEN
        PERFORM snowflake_internal.lock_for(
            run, ARRAY(SELECT oid FROM snowflake_internal.members(part.conrelid)), 'SHARE UPDATE EXCLUSIVE');
        -- Shards that force row security show their owner no rows. That does no harm here, as the
        -- key was valid before the switch, and has been enforced since.
        PERFORM snowflake_internal.run_as(part.relowner, format(
            'SET LOCAL row_security = %L; ALTER TABLE %s VALIDATE CONSTRAINT %I',
            (snowflake_internal.row_security_at(part.conrelid)).is_forced,
            part.conrelid::regclass, part.conname), run.path);
    ELSE
        PERFORM snowflake_internal.lock_for(
            run, snowflake_internal.lineage(part.confrelid) || snowflake_internal.lineage(rel), 'ACCESS EXCLUSIVE');
        PERFORM snowflake_internal.add_key(
            rel, part.conname, snowflake_internal.definition('pg_get_constraintdef', part.oid, run.path),
            obj_description(part.oid, 'pg_constraint'), run.path);
    END IF;
    RETURN false;
END $$;
