-- Keeping a move's own tables out of everyone's reach.
--
-- The target has every row of the source, and none of its policies. The log and the state have keys.
-- And the move writes to all three as the owner, so a trigger on one would run as the owner too.
-- Hence they have no privileges, and an event trigger takes back any that are granted. Row security
-- without a policy hides their rows from the roles that need none, such as pg_read_all_data.

-- The target with its partitions, the state and the log. The owner can write any table
-- into the state, so only that role's own count.
CREATE FUNCTION snowflake_internal.private_relations(m snowflake_internal.move) RETURNS SETOF pg_catalog.pg_class
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT member.* FROM (
        VALUES (m.target), (m.state), (to_regclass(snowflake_internal.move_object(m, '_log')))
    ) AS roots (root), snowflake_internal.members(root) AS member
    WHERE relowner = m.owner;
END $$;

CREATE FUNCTION snowflake_internal.seal(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_forced CONSTANT boolean := snowflake_internal.is_forced(m.source);
    copies CONSTANT oid[] := ARRAY(SELECT snowflake_internal.table_tree(m.target));
    rel pg_class;
BEGIN
    PERFORM snowflake_internal.reset_privileges('pg_namespace', m.schema, m.path);
    FOR rel IN SELECT * FROM snowflake_internal.private_relations(m) LOOP
        PERFORM snowflake_internal.reset_privileges('pg_class', rel.oid, m.path);
        PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY%s', rel.oid::regclass,
                                    CASE WHEN forces THEN ', FORCE ROW LEVEL SECURITY' END))
        FROM (SELECT is_forced AND rel.oid = ANY (copies)) AS copy (forces)
        WHERE NOT rel.relrowsecurity OR forces AND NOT rel.relforcerowsecurity;
    END LOOP;
END $$;

-- The moves that have their guards, each with its target. This goes by the catalogs alone, so that no
-- role can hold up another's command. A switch drops the guards before it grants anything. The one
-- guard of version 1 has the source too, which is known by its trigger.
CREATE FUNCTION snowflake_internal.guarded_moves() RETURNS TABLE (name text, schema oid, target oid)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH guarded AS (
        SELECT DISTINCT guard.relname, guard.relnamespace, refobjid AS rel,
               EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (refobjid, 'snowflake_move')) AS is_source
        FROM pg_proc, LATERAL (
            SELECT * FROM pg_class WHERE relname IN ((proname || '_target_guard')::name, (proname || '_guard')::name)
                                     AND relnamespace = pronamespace OFFSET 0) AS guard
        JOIN pg_rewrite ON ev_class = guard.oid
        JOIN pg_depend ON (classid, objid, refclassid) = (pg_rewrite.tableoid, pg_rewrite.oid, 'pg_class'::regclass)
        WHERE proname ~ '^snowflake_move_[0-9]+$' AND pg_has_role(relowner, 'USAGE')
          AND refobjsubid > 0 AND snowflake_internal.owner_of(refobjid) = relowner
    )
    SELECT substring(relname, '^snowflake_move_[0-9]+'), relnamespace, rel FROM guarded
    WHERE NOT is_source AND (relname ~ 'target' OR relname IN (SELECT relname FROM guarded WHERE is_source));
END $$;

-- Takes back what others have been granted on the objects of those moves. It only revokes, since a GRANT
-- would call it again.
CREATE FUNCTION snowflake_internal.revoke_on_moves() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    SELECT count(snowflake_internal.execute_with_path(statement, 'pg_catalog, pg_temp')) FROM (
        SELECT format('REVOKE ALL ON %s FROM %s CASCADE', object, string_agg(
            DISTINCT snowflake_internal.role_name(grantee), ', '))
        FROM snowflake_internal.guarded_moves(), LATERAL (
            SELECT oid::regclass::text, relowner, acl
            FROM pg_class, LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute
                                    WHERE attrelid = oid) AS lists (acl)
            WHERE oid = ANY (ARRAY(
                SELECT snowflake_internal.table_tree(target)::oid UNION
                SELECT oid FROM pg_class
                WHERE relname = name::name OR relname > (name || '_')::name AND relname < (name || '_~')::name))
            UNION ALL
            SELECT 'FUNCTION ' || oid::regprocedure, proowner, proacl FROM pg_proc
            WHERE proname IN (name::name, (name || '_retry')::name) AND pronamespace = schema
            UNION ALL
            SELECT 'SCHEMA ' || nspname, nspowner, nspacl FROM pg_namespace WHERE (oid, nspname) = (schema, name::name)
        ) AS objects (object, owner, acl), aclexplode(acl)
        WHERE grantee <> owner AND pg_has_role(owner, 'USAGE') GROUP BY object
    ) AS revocations (statement)
$$;

-- Gives row security to those of these tables and their partitions that are in a target and lack it.
-- Partitions come first, so that the commands find nothing left when they call this again.
CREATE FUNCTION snowflake_internal.secure_targets(rels oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.execute_with_path(
        format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', oid::regclass), 'pg_catalog, pg_temp')
    FROM (SELECT member.oid FROM unnest(rels) AS rel, snowflake_internal.members(rel) WITH ORDINALITY AS member
          WHERE coalesce(pg_partition_root(rel), rel) IN (SELECT target FROM snowflake_internal.guarded_moves())
            AND NOT relrowsecurity AND relkind IN ('r', 'p') ORDER BY ordinality DESC) AS open;
    IF FOUND THEN
        PERFORM snowflake_internal.revoke_on_moves();
    END IF;
END $$;

-- Only the owner, or a member of it, can grant on those tables or give them a partition. So this runs
-- with rights enough, and for any other role it calls nothing.
CREATE FUNCTION snowflake_internal.guard_moves() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_proc WHERE proname ~ '^snowflake_move_[0-9]+$' AND pg_has_role(proowner, 'USAGE') AND EXISTS (
            SELECT FROM pg_class
            WHERE relname IN ((proname || '_target_guard')::name, (proname || '_guard')::name) OFFSET 0)
    ) THEN
        RETURN;
    END IF;
    PERFORM snowflake_internal.secure_targets(
        ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands() WHERE object_type = 'table'));
    IF tg_tag <> 'ALTER TABLE' THEN
        PERFORM snowflake_internal.revoke_on_moves();
    END IF;
END $$;
CREATE EVENT TRIGGER snowflake_ext_moves ON ddl_command_end
WHEN TAG IN ('GRANT', 'CREATE TABLE', 'CREATE SCHEMA', 'ALTER TABLE') EXECUTE FUNCTION snowflake_internal.guard_moves();
ALTER EVENT TRIGGER snowflake_ext_moves ENABLE ALWAYS;
