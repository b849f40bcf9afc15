-- The privileges, the comments and the row security of an object, for the one that takes its name.
--
-- The commands of a switch are made from the catalogs under its lock, so they follow whatever was
-- changed during the move. A removal runs before the tables swap names, and a creation afterwards,
-- when the same text refers to the other table.

-- The commands that give the relation or function of that name the privileges on this one. They run
-- as the owner, since PostgreSQL would take a caller with a grant option for the grantor.
CREATE FUNCTION snowflake_internal.grants(catalog regclass, id oid, name text) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object text;
    owner regrole;
    own_acl aclitem[];
BEGIN
    SELECT name, relowner, relacl INTO object, owner, own_acl FROM pg_class WHERE (catalog, id) = (tableoid, oid);
    IF NOT FOUND THEN
        SELECT 'ROUTINE ' || name, proowner, coalesce(proacl, acldefault('f', proowner))
        INTO object, owner, own_acl FROM pg_proc WHERE oid = id;
    END IF;
    RETURN NEXT snowflake_internal.command(format(
        $query$SELECT snowflake_internal.reset_privileges(%L, %L::%s, pg_catalog.current_setting('search_path'))$query$,
        catalog, name, CASE WHEN object = name THEN 'regclass' ELSE 'regprocedure' END), owner);
    IF own_acl IS NOT NULL THEN
        RETURN NEXT snowflake_internal.command(format('REVOKE ALL ON %s FROM %s', object, owner), owner);
    END IF;
    RETURN QUERY
    SELECT (snowflake_internal.command(format(
        'GRANT %s ON %s TO %s%s', string_agg(privilege_type || columns, ', '), object,
        snowflake_internal.role_name(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), owner)).*
    FROM (SELECT own_acl, ''
          UNION ALL
          SELECT attacl, format(' (%I)', attname) FROM pg_attribute
          WHERE attrelid = id AND NOT attisdropped AND object = name
         ) AS lists (acl, columns), aclexplode(acl) WITH ORDINALITY
    GROUP BY columns, grantee, is_grantable ORDER BY columns, min(ordinality);
END $$;

-- The comments on an object, as the start of a statement and the text. A relation counts with its
-- columns, constraints, indexes and statistics objects. Those on foreign keys go with the keys.
CREATE FUNCTION snowflake_internal.comments(catalog regclass, id oid) RETURNS TABLE (head text, comment text)
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rel CONSTANT oid := CASE WHEN catalog = 'pg_class'::regclass THEN id END;
BEGIN
    RETURN QUERY
    SELECT format('COMMENT ON %s %s IS ', CASE
               WHEN objsubid > 0 THEN 'COLUMN' WHEN type = 'table constraint' THEN 'CONSTRAINT'
               WHEN type = 'statistics object' THEN 'STATISTICS' ELSE type END, identity), description
    FROM (SELECT catalog, id
          UNION ALL SELECT 'pg_class', indexrelid FROM pg_index WHERE indrelid = rel
          UNION ALL SELECT 'pg_constraint', oid FROM pg_constraint WHERE conrelid = rel AND contype NOT IN ('f', 't')
          UNION ALL SELECT 'pg_constraint', tgconstraint FROM pg_trigger WHERE (catalog, id) = (tableoid, oid)
          UNION ALL SELECT 'pg_statistic_ext', oid FROM pg_statistic_ext WHERE stxrelid = rel
         ) AS objects (class, object),
         LATERAL (SELECT * FROM pg_description WHERE (objoid, classoid) = (object, class) OFFSET 0) AS found,
         pg_identify_object(classoid, objoid, objsubid);
END $$;

CREATE FUNCTION snowflake_internal.row_security(name text, is_secured boolean, is_forced boolean)
RETURNS snowflake_internal.command
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN snowflake_internal.command(format(
        'ALTER TABLE %s %s ROW LEVEL SECURITY, %s FORCE ROW LEVEL SECURITY', name,
        CASE WHEN is_secured THEN 'ENABLE' ELSE 'DISABLE' END, CASE WHEN NOT is_forced THEN 'NO' END));
END $$;

-- The commands that give all three to whatever has the object's name by then.
CREATE FUNCTION snowflake_internal.attachments(catalog regclass, id oid) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT (snowflake_internal.row_security(id::regclass::text, relrowsecurity, relforcerowsecurity)).*
    FROM pg_class WHERE (catalog, id) = (tableoid, oid) AND relkind IN ('r', 'p');
    IF catalog IN ('pg_class'::regclass, 'pg_proc'::regclass) THEN
        RETURN QUERY SELECT *
            FROM snowflake_internal.grants(catalog, id, (pg_identify_object(catalog, id, 0)).identity);
    END IF;
    RETURN QUERY SELECT c.*
        FROM snowflake_internal.comments(catalog, id), snowflake_internal.command(head || quote_literal(comment)) AS c;
END $$;
