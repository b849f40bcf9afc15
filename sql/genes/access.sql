-- Naming a gene shard or a calendar partition must be no way around its parent.
--
-- PostgreSQL applies the policies and privileges of the table that a statement names, and
-- passes neither on to partitions. So an event trigger does, in whatever order the commands come:
--
-- 1. A partition is closed if a table above it has row security. It then has row security too,
--    which without a policy shows no row. A foreign table can't, and has no privileges instead.
-- 2. A partition gets no default privilege that its parent lacks, and loses those that its
--    parent does. It changes owner with its parent.
-- 3. Under FORCE, a closed partition hides its rows from its owner too, as whom PostgreSQL checks
--    foreign keys. No such check may pass for want of rows, and a table that is detached is no
--    longer forced.
--
-- A command that names the partition itself is left to stand. Everything here runs with the
-- rights of whoever gave the command. See src/genes/api/partition_access.rs.

-- The trees of partitions that we look after, or just one, with the tables that mark them as
-- ours. Those are partitioned by gene, or by ranges of a column whose default makes IDs. If the
-- IDs come from elsewhere, they are the calendar partitions, which have a date in their name and
-- bounds longer than Unix milliseconds. It names nothing in our own schema, for the sake of
-- is_about_guarded_tree().
CREATE FUNCTION snowflake_internal.guarded_trees(wanted regclass)
RETURNS TABLE (root regclass, mark regclass)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    home CONSTANT oid := (SELECT extnamespace FROM pg_extension WHERE extname = 'snowflake_ext');
    makers CONSTANT oid[] := ARRAY(
        SELECT oid FROM pg_proc
        WHERE proname IN ('snowflake_next', 'gene_next', 'gene_default', 'comb_uuid') AND pronamespace = home);
BEGIN
    RETURN QUERY
    SELECT top, marks.rel::regclass
    FROM pg_partitioned_table JOIN pg_opclass ON pg_opclass.oid = partclass[0],
         pg_partition_root(partrelid) AS top, LATERAL (
            SELECT partrelid WHERE starts_with(opcname, 'gene_') AND opcnamespace = home
            UNION ALL
            SELECT partrelid FROM pg_attrdef JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, oid)
            WHERE (partstrat, adrelid, adnum) = ('r', partrelid, partattrs[0])
              AND refclassid = 'pg_proc'::regclass AND refobjid = ANY (makers)
            UNION ALL
            SELECT inhrelid FROM pg_inherits
            WHERE inhparent = partrelid AND (partstrat, partnatts) = ('r', 1)
              AND opcintype IN ('int8'::regtype, 'uuid'::regtype)
              AND (SELECT relname ~ '_(19|2[0-9])[0-9]{2}(_[0-9]{2})*$'
                          AND (opcintype = 'uuid'::regtype OR pg_get_expr(relpartbound, 0) ~ '[0-9]{14}')
                   FROM pg_class WHERE oid = inhrelid)
            OFFSET 0
         ) AS marks (rel)
    WHERE top = coalesce(wanted, top);
END $$;

-- Whether the present command may have to do with such a tree. Its table is given if it has one,
-- since PostgreSQL lists none for a REVOKE, or before a command. The body is parsed now, so it
-- needs no USAGE on our schema.
CREATE FUNCTION snowflake_internal.is_about_guarded_tree(named oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off
RETURN EXISTS (
    SELECT FROM (
        SELECT named
        UNION SELECT objid FROM pg_event_trigger_ddl_commands() WHERE object_type IN ('table', 'foreign table')
        UNION SELECT ftrelid FROM pg_event_trigger_ddl_commands(), pg_foreign_table JOIN pg_class ON oid = ftrelid
              WHERE command_tag = 'GRANT' AND pg_has_role(relowner, 'USAGE'::text)
    ) AS tables (rel), pg_partition_root(rel::regclass) AS top
    WHERE top IS NOT NULL AND EXISTS (SELECT FROM snowflake_internal.guarded_trees(top)));

-- Whether a table or one above it has row security, and whether one forces it.
CREATE FUNCTION snowflake_internal.row_security_at(rel regclass, OUT is_secured boolean, OUT is_forced boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT count(*) > 0, bool_or(relforcerowsecurity) IS TRUE INTO is_secured, is_forced
    FROM pg_class WHERE oid = ANY (ARRAY(SELECT pg_partition_ancestors(rel)::oid)) AND relrowsecurity;
END $$;

-- The tables from `top` down that should be closed and are not, each with the statement for it.
CREATE FUNCTION snowflake_internal.open_partitions(top regclass) RETURNS TABLE (rel regclass, remedy text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT member, statement
    FROM snowflake_internal.table_tree(top) AS member, snowflake_internal.row_security_at(member),
         LATERAL (SELECT * FROM pg_class WHERE oid = member OFFSET 0) AS own, LATERAL (
            SELECT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY%s', snowflake_internal.qualified_name(member),
                          CASE WHEN is_forced THEN ', FORCE ROW LEVEL SECURITY' END)
            WHERE relkind <> 'f' AND (NOT relrowsecurity OR is_forced AND NOT relforcerowsecurity)
            UNION ALL
            SELECT format('REVOKE ALL ON %s FROM %s CASCADE', snowflake_internal.qualified_name(member),
                          string_agg(DISTINCT snowflake_internal.role_name(grantee), ', '))
            FROM (SELECT coalesce(relacl, acldefault('r', relowner))
                  UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = member AND NOT attisdropped
                 ) AS lists (acl), aclexplode(acl)
            WHERE relkind = 'f' AND (grantee <> relowner OR is_forced)
              AND grantee NOT IN (SELECT oid FROM pg_roles WHERE rolsuper OR rolbypassrls)
            HAVING count(*) > 0
         ) AS remedies (statement)
    WHERE is_secured;
END $$;

-- The privileges on the tables from `top` down that `parent` doesn't give, but for owners' own.
CREATE FUNCTION snowflake_internal.surplus_privileges(parent regclass, top regclass)
RETURNS TABLE (rel regclass, role oid, privilege text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT member, grantee, privilege_type
    FROM snowflake_internal.table_tree(top) AS member,
         LATERAL (SELECT relacl, relowner FROM pg_class WHERE oid = member OFFSET 0) AS own, aclexplode(relacl)
    WHERE grantee <> relowner AND grantee <> (SELECT relowner FROM pg_class WHERE oid = parent)
      AND (grantee, privilege_type) NOT IN (
          SELECT grantee, privilege_type FROM pg_class, aclexplode(relacl) WHERE oid = parent);
END $$;

CREATE FUNCTION snowflake_internal.restrict_partition(rel regclass, statement text, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('must be owner of partition %s', rel),
            DETAIL = 'It would be a way around the row security or the privileges of its parent.',
            HINT = 'Give it to the owner of its parent with ALTER TABLE ... OWNER TO, or run this '
                   'command as a role that owns both.';
    END IF;
    PERFORM snowflake_internal.execute_with_path(statement, path);
END $$;

CREATE FUNCTION snowflake_internal.close_partitions(top regclass, path text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(snowflake_internal.restrict_partition(rel, remedy, path))
    FROM snowflake_internal.open_partitions(top)
$$;

CREATE FUNCTION snowflake_internal.revoke_on_partition(rel regclass, role oid, privileges text[], path text)
RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.restrict_partition(rel, format(
        'REVOKE %s ON %s FROM %s CASCADE', array_to_string(privileges, ', '),
        snowflake_internal.qualified_name(rel), snowflake_internal.role_name(role)), path)
$$;

-- Takes back what default privileges have given beyond the parent's, unless row security covers it.
CREATE FUNCTION snowflake_internal.revoke_surplus_defaults(parent regclass, top regclass, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM snowflake_internal.revoke_on_partition(rel, role, array_agg(privilege), path)
    FROM snowflake_internal.surplus_privileges(parent, top) JOIN pg_class ON oid = rel
    WHERE NOT (relrowsecurity AND privilege IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE'))
      AND EXISTS (SELECT FROM pg_default_acl, aclexplode(defaclacl)
                  WHERE defaclobjtype = 'r' AND defaclnamespace IN (0, relnamespace)
                    AND (grantee, privilege_type) = (role, privilege))
    GROUP BY rel, role;
END $$;

-- If the new partition is what makes the tree ours, the older ones are closed with it.
CREATE FUNCTION snowflake_internal.after_attach(child regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    parent CONSTANT regclass := (SELECT inhparent FROM pg_inherits WHERE inhrelid = child);
    root CONSTANT regclass := pg_partition_root(child);
    marks regclass[];
BEGIN
    IF NOT (snowflake_internal.row_security_at(parent)).is_secured
       AND NOT EXISTS (SELECT FROM pg_default_acl WHERE defaclobjtype = 'r') THEN
        RETURN;
    END IF;
    marks := ARRAY(SELECT mark FROM snowflake_internal.guarded_trees(root));
    IF cardinality(marks) = 0 THEN
        RETURN;
    END IF;

    PERFORM snowflake_internal.close_partitions(
        CASE WHEN marks <@ ARRAY(SELECT snowflake_internal.table_tree(child)) THEN root ELSE child END, path);
    PERFORM snowflake_internal.revoke_surplus_defaults(parent, child, path);
END $$;

CREATE FUNCTION snowflake_internal.after_create(path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.after_attach(objid, path) FROM pg_event_trigger_ddl_commands()
    WHERE command_tag IN ('CREATE TABLE', 'CREATE FOREIGN TABLE')
      AND (SELECT relispartition FROM pg_class WHERE oid = objid);
END $$;

-- What has been taken off a table is taken off its partitions, and in turn off theirs. One that
-- has policies of its own is left as it is.
CREATE FUNCTION snowflake_internal.after_row_security(
    parent regclass, is_disabled boolean, is_unforced boolean, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        RETURN;
    END IF;
    PERFORM snowflake_internal.execute_with_path(
        format('ALTER TABLE %s %s', snowflake_internal.qualified_name(oid), actions), path)
    FROM pg_inherits JOIN pg_class ON oid = inhrelid, snowflake_internal.row_security_at(parent), concat_ws(', ',
        CASE WHEN is_disabled AND relrowsecurity AND NOT is_secured THEN 'DISABLE ROW LEVEL SECURITY' END,
        CASE WHEN is_unforced AND relforcerowsecurity AND NOT is_forced THEN 'NO FORCE ROW LEVEL SECURITY' END
    ) AS actions
    WHERE inhparent = parent AND actions <> '' AND pg_has_role(relowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = inhrelid);
    IF FOUND AND is_disabled THEN
        PERFORM snowflake_internal.revoke_surplus_defaults(parent, parent, path);
    END IF;
    PERFORM snowflake_internal.restrict_partition(rel, remedy, path)
    FROM snowflake_internal.open_partitions(parent) WHERE rel <> parent;
END $$;

-- The former owner would otherwise keep every right on the partitions.
CREATE FUNCTION snowflake_internal.after_new_owner(parent regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    owner CONSTANT oid := (SELECT relowner FROM pg_class WHERE oid = parent);
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        PERFORM snowflake_internal.execute_with_path(format(
            'ALTER TABLE %s OWNER TO %s', snowflake_internal.qualified_name(oid), owner::regrole), path)
        FROM pg_inherits JOIN pg_class ON oid = inhrelid
        WHERE inhparent = parent AND relowner <> owner AND pg_has_role(relowner, 'USAGE');
    END IF;
END $$;

-- Whether a partition of the caller's is closed to its owner.
CREATE FUNCTION snowflake_internal.is_hidden_from_owner(rel regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT EXISTS (SELECT FROM pg_class
                   WHERE oid = rel AND relispartition AND relrowsecurity AND relforcerowsecurity
                     AND pg_has_role(relowner, 'USAGE'))
           AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = rel)
$$;

-- This comes first, so that PostgreSQL sees the rows that foreign keys refer to. The parent is
-- locked before its partition, as queries do.
CREATE FUNCTION snowflake_internal.before_detach(parent regclass, child regclass, is_concurrent boolean, path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF snowflake_internal.is_hidden_from_owner(child)
       AND EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        IF NOT is_concurrent THEN
            EXECUTE format('LOCK TABLE ONLY %s', snowflake_internal.qualified_name(parent));
        END IF;
        PERFORM snowflake_internal.execute_with_path(
            format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', snowflake_internal.qualified_name(child)), path);
    END IF;
END $$;

-- The constraint's name is in hex, and empty for a new key. With row_security off, PostgreSQL
-- refuses by itself.
CREATE FUNCTION snowflake_internal.before_key_check(tbl regclass, hex_name text, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    root CONSTANT regclass := pg_partition_root(tbl);
BEGIN
    IF current_setting('row_security')::boolean
       AND (hex_name = '' OR EXISTS (
           SELECT FROM pg_constraint WHERE (conrelid, contype, convalidated) = (tbl, 'f', false)
             AND conname = convert_from(decode(hex_name, 'hex'), getdatabaseencoding())))
       AND EXISTS (SELECT FROM snowflake_internal.table_tree(tbl) AS part
                   WHERE CASE WHEN row_security_active(part) AND snowflake_internal.is_hidden_from_owner(part)
                              THEN pg_relation_size(part) > 0 END)
       AND EXISTS (SELECT FROM snowflake_internal.guarded_trees(root)) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('cannot validate a foreign key of %s, because row security hides its rows', tbl),
            DETAIL = 'PostgreSQL reads each partition as the caller, and would let any row pass.',
            HINT = format('Use a role that has BYPASSRLS. Or run ALTER TABLE %s NO FORCE ROW LEVEL SECURITY '
                          'first, and force it again in the same transaction.', root);
    END IF;
END $$;

-- Only a foreign table can be opened by a grant.
CREATE FUNCTION snowflake_internal.after_grant(path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    root regclass;
BEGIN
    FOR root IN SELECT DISTINCT pg_partition_root(ftrelid) FROM pg_foreign_table
                WHERE pg_partition_root(ftrelid) IS NOT NULL LOOP
        CONTINUE WHEN NOT EXISTS (SELECT FROM snowflake_internal.guarded_trees(root));
        PERFORM snowflake_internal.execute_with_path(remedy, path) FROM snowflake_internal.open_partitions(root)
        WHERE (SELECT relkind = 'f' AND pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel);
        IF FOUND THEN
            RAISE NOTICE USING
                MESSAGE = format('privileges on the foreign partitions of %s have been revoked', root),
                DETAIL = 'Row security can''t cover a foreign table. A query on the parent needs none of them.';
        END IF;
    END LOOP;
END $$;

-- No privileges stand for all.
CREATE FUNCTION snowflake_internal.after_revoke(parent regclass, roles oid[], privileges text[], path text)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.guarded_trees(pg_partition_root(parent))) THEN
        PERFORM snowflake_internal.revoke_on_partition(rel, role, array_agg(privilege), path)
        FROM snowflake_internal.surplus_privileges(parent, parent)
        WHERE role = ANY (roles) AND (privilege = ANY (privileges) OR cardinality(privileges) = 0)
        GROUP BY rel, role;
    END IF;
END $$;

-- Any role's commands may come here, whatever the default privileges on functions were.
GRANT EXECUTE ON FUNCTION
    snowflake_internal.guarded_trees, snowflake_internal.row_security_at, snowflake_internal.open_partitions,
    snowflake_internal.surplus_privileges, snowflake_internal.restrict_partition,
    snowflake_internal.close_partitions, snowflake_internal.revoke_on_partition, snowflake_internal.after_attach,
    snowflake_internal.after_create, snowflake_internal.after_row_security, snowflake_internal.after_grant,
    snowflake_internal.after_revoke, snowflake_internal.revoke_surplus_defaults,
    snowflake_internal.after_new_owner, snowflake_internal.is_hidden_from_owner,
    snowflake_internal.before_detach, snowflake_internal.before_key_check,
    snowflake_internal.home, snowflake_internal.table_tree,
    snowflake_internal.qualified_name, snowflake_internal.role_name, snowflake_internal.execute_with_path
TO PUBLIC;

CREATE FUNCTION snowflake_internal.guard_partitions() RETURNS event_trigger
AS 'MODULE_PATHNAME', 'guard_partitions_wrapper' LANGUAGE c;
CREATE EVENT TRIGGER snowflake_ext_partitions ON ddl_command_end
WHEN TAG IN ('CREATE TABLE', 'CREATE FOREIGN TABLE', 'CREATE SCHEMA', 'ALTER TABLE', 'GRANT', 'REVOKE')
EXECUTE FUNCTION snowflake_internal.guard_partitions();
ALTER EVENT TRIGGER snowflake_ext_partitions ENABLE ALWAYS;
CREATE EVENT TRIGGER snowflake_ext_partitions_before ON ddl_command_start WHEN TAG IN ('ALTER TABLE')
EXECUTE FUNCTION snowflake_internal.guard_partitions();
ALTER EVENT TRIGGER snowflake_ext_partitions_before ENABLE ALWAYS;
