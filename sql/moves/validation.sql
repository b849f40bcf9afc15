-- Validating the foreign keys that a switch has added again. switch/keys.sql has the plan.

-- Whether planning a query on a table could run the code of a role that lacks the reader's rights.
CREATE FUNCTION snowflake_internal.lends_rights(rel regclass, reader oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM snowflake_internal.table_tree(rel) AS part, LATERAL (
            SELECT tree FROM pg_index, LATERAL (VALUES (indexprs), (indpred)) AS two (tree) WHERE indrelid = part
            UNION ALL SELECT stxexprs FROM pg_statistic_ext WHERE stxrelid = part
            UNION ALL SELECT partexprs FROM pg_partitioned_table WHERE partrelid = part) AS trees, pg_proc
        WHERE oid = ANY (snowflake_internal.functions_called(tree)) AND NOT pg_has_role(proowner, reader, 'USAGE'))
$$;

CREATE FUNCTION snowflake_internal.key_body(key oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT regexp_replace(pg_get_constraintdef(key), ' NOT VALID$', '')
$$;

CREATE FUNCTION snowflake_internal.warn_of_key(rel regclass, key oid, cause text, detail text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.heed(ARRAY[snowflake_internal.warning(
        rel::text, format('foreign key %I of %s is left NOT VALID, because %s', conname, conrelid::regclass, cause),
        detail || ' The key is enforced as before.',
        format('When that has been mended, run ALTER TABLE %s %s.', rel, CASE conrelid
            WHEN rel THEN format('VALIDATE CONSTRAINT %I', conname)
            ELSE format('ADD CONSTRAINT %I %s', conname, snowflake_internal.key_body(key)) END))])
    FROM pg_constraint WHERE oid = key
$$;

-- Lets a partitioned table take over its leaves' valid key. A leaf that lacks the key, as a new one
-- does, gets it first. So no row is read here, under the lock and as the caller.
CREATE FUNCTION snowflake_internal.take_over_key(
    run snowflake_internal.move_run, rel regclass, key pg_catalog.pg_constraint)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    body CONSTANT text := snowflake_internal.key_body(key.oid);
    comment CONSTANT text := obj_description(key.oid, 'pg_constraint');
    actions snowflake_internal.key_action[];
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, snowflake_internal.lineage(key.confrelid) || snowflake_internal.lineage(rel), 'ACCESS EXCLUSIVE');
    actions := ARRAY(SELECT snowflake_internal.key_actions(rel));
    PERFORM snowflake_internal.add_key(leaf.oid, key.conname, body || ' NOT VALID', comment, run.path)
    FROM snowflake_internal.members(rel) AS leaf
    WHERE relkind <> 'p' AND NOT EXISTS (
        SELECT FROM pg_constraint AS own
        WHERE (conrelid, conname, conparentid) = (leaf.oid, key.conname, 0) AND convalidated
          AND snowflake_internal.key_body(own.oid) = body);
    IF NOT FOUND THEN
        PERFORM snowflake_internal.add_key(rel, key.conname, body, comment, run.path);
    END IF;
    PERFORM snowflake_internal.keep_firing_order(rel, actions);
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
    part pg_constraint;
    detail text;
BEGIN
    -- A key that is not yet valid comes first, and then one on the table itself.
    SELECT con.* INTO part
    FROM snowflake_internal.members(rel) AS member
    JOIN pg_constraint AS con ON (conrelid, conname, contype, conparentid) = (member.oid, names[3], 'f', 0)
    WHERE owner IN (SELECT tbl.relowner
                    FROM unnest(ARRAY[rel::oid, confrelid]) AS ends (root), snowflake_internal.members(root) AS tbl)
    ORDER BY convalidated, conrelid <> rel LIMIT 1;

    IF NOT FOUND OR part.convalidated AND part.conrelid = rel THEN
        RETURN true;
    ELSIF part.convalidated THEN
        PERFORM snowflake_internal.take_over_key(run, rel, part);
    ELSIF snowflake_internal.owner_of(part.conrelid) <> snowflake_internal.owner_of(part.confrelid)
        AND snowflake_internal.lends_rights(part.confrelid, snowflake_internal.owner_of(part.conrelid)) THEN
        PERFORM snowflake_internal.warn_of_key(rel, part.oid, 'checking it could run another role''s code', format(
            'An index of %s calls a function whose owner lacks the rights of %s.',
            part.confrelid::regclass, snowflake_internal.owner_of(part.conrelid)::regrole));
        RETURN true;
    ELSE
        PERFORM snowflake_internal.lock_for(
            run, ARRAY(SELECT oid FROM snowflake_internal.members(part.conrelid)), 'SHARE UPDATE EXCLUSIVE');
        PERFORM snowflake_internal.run_on_rows(part.conrelid, format(
            'ALTER TABLE %s VALIDATE CONSTRAINT %I', part.conrelid::regclass, part.conname), run.path, part.confrelid);
    END IF;
    RETURN false;
EXCEPTION WHEN foreign_key_violation THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    PERFORM snowflake_internal.warn_of_key(rel, part.oid, 'a row had violated it before the move', detail);
    RETURN true;
END $$;
