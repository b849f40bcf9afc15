-- What keeps a table from being moved. Each obstacle is a sentence that names it.
--
-- These are looked for before any work starts, and again under the lock of the switch.
-- What PostgreSQL itself would refuse is found by rehearsing the switch.

-- Whether a shard forces row security just as its parent does, and a split has yet to start.
-- The split then lifts that from the shard, so that its owner can copy the rows.
CREATE FUNCTION snowflake_internal.is_forced_by_parent(shard regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT relforcerowsecurity AND is_forced
           AND NOT EXISTS (SELECT FROM pg_trigger WHERE (tgrelid, tgname) = (shard, 'snowflake_move'))
    FROM pg_class, snowflake_internal.row_security_at((snowflake_internal.shard_of(shard)).parent)
    WHERE oid = shard
$$;

-- The obstacles in a table and its partitions, be it the source or the target.
CREATE FUNCTION snowflake_internal.table_obstacles(root regclass, owner regrole) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(root);
BEGIN
    RETURN QUERY
    SELECT format('Table %s %s.', member.oid::regclass, why)
    FROM snowflake_internal.members(root) AS member, LATERAL (
        SELECT 'is stored on a foreign server' WHERE relkind = 'f'
        UNION ALL
        SELECT 'is temporary or unlogged' WHERE relpersistence <> 'p'
        UNION ALL
        SELECT 'is a typed table' WHERE reloftype <> 0
        UNION ALL
        SELECT format('does not belong to %s', owner) WHERE relowner <> owner
        UNION ALL
        SELECT 'is part of PostgreSQL or of an extension'
        WHERE member.oid < 16384 OR EXISTS (
            SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, member.oid, 'e'))
        UNION ALL
        SELECT 'has a parent or a child by inheritance'
        WHERE NOT relispartition AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = member.oid)
           OR relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = member.oid)
        UNION ALL
        SELECT 'is being detached' FROM pg_inherits WHERE inhrelid = member.oid AND inhdetachpending
        UNION ALL
        SELECT 'forces row security on its owner, who might not see every row'
        WHERE relrowsecurity AND relforcerowsecurity
          AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = owner)
          AND NOT (member.oid = root AND snowflake_internal.is_forced_by_parent(root))
        UNION ALL
        -- The apply worker would skip the changes for a table that it doesn't know by its OID.
        SELECT 'is filled by a subscription' FROM pg_subscription_rel WHERE srrelid = member.oid
        UNION ALL
        SELECT 'has a security label' FROM pg_seclabel
        WHERE (objoid, classoid) = (member.oid, 'pg_class'::regclass)
        UNION ALL
        SELECT format('has the invalid index %s', indexrelid::regclass) FROM pg_index
        WHERE indrelid = member.oid AND NOT indisvalid
        UNION ALL
        SELECT format('has the unvalidated NOT NULL constraint %I', conname) FROM pg_constraint
        WHERE conrelid = member.oid AND contype = 'n' AND NOT convalidated
        UNION ALL
        SELECT format('has trigger %I enabled otherwise than its parent has', own.tgname)
        FROM pg_trigger AS own
        WHERE tgrelid = member.oid AND NOT tgisinternal AND tgparentid <> 0
          AND tgenabled <> (SELECT tgenabled FROM pg_trigger WHERE oid = own.tgparentid)
    ) AS found (why);

    RETURN QUERY
    SELECT format('Table %s is in publication %I.', root, pubname) FROM pg_publication AS pub
    WHERE puballtables
       OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = ANY (lineage))
       OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class ON relnamespace = pnnspid
                  WHERE pnpubid = pub.oid AND pg_class.oid = ANY (lineage));
END $$;

-- Whether every value of one column is kept exactly by the other.
CREATE FUNCTION snowflake_internal.widens(narrow pg_catalog.pg_attribute, wide pg_catalog.pg_attribute)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types CONSTANT regtype[] := ARRAY[narrow.atttypid, wide.atttypid];
BEGIN
    RETURN narrow.attcollation = wide.attcollation AND CASE
        WHEN types[1] = types[2] AND narrow.atttypmod = wide.atttypmod THEN true
        WHEN types <@ '{int2,int4,int8}' THEN narrow.attlen < wide.attlen
        WHEN types <@ '{varchar,text}' THEN wide.atttypmod = -1 OR narrow.atttypmod BETWEEN 0 AND wide.atttypmod
        -- The low half of the modifier is the scale, and the high half the precision.
        WHEN types <@ '{numeric}' THEN narrow.atttypmod BETWEEN 0 AND wide.atttypmod
                                   AND narrow.atttypmod & 65535 = wide.atttypmod & 65535
        ELSE false END;
END $$;

CREATE FUNCTION snowflake_internal.column_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    theirs CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.columns_of(m.source));
    ours CONSTANT pg_attribute[] := ARRAY(SELECT snowflake_internal.columns_of(m.target));
    a pg_attribute;
    b pg_attribute;
BEGIN
    FOR place IN 1 .. greatest(cardinality(theirs), cardinality(ours)) LOOP
        a := theirs[place];
        b := ours[place];
        IF a.attname IS DISTINCT FROM b.attname THEN
            RETURN NEXT format('Column number %s is %s in %s, but %s in %s.', place,
                               coalesce(quote_ident(a.attname), 'missing'), m.source,
                               coalesce(quote_ident(b.attname), 'missing'), m.target);
            RETURN;
        ELSIF NOT snowflake_internal.widens(a, b) THEN
            RETURN NEXT format('Column %I of %s is neither of the same type and collation as in %s, '
                               'nor wider.', b.attname, m.target, m.source);
        ELSIF a.attgenerated <> b.attgenerated THEN
            RETURN NEXT format('Column %I is generated in only one of the tables.', a.attname);
        ELSIF a.attidentity = '' AND b.attidentity <> '' THEN
            RETURN NEXT format('Column %I is an identity column only in %s.', a.attname, m.target);
        END IF;
    END LOOP;
END $$;

-- The objects that depend on a relation or on its row type, and that the switch would leave
-- behind or break. The role is what the relation is to the move: a "twin", an "orphan" (any
-- other table of the source), a "view" that is rebuilt, or a table of the "target".
CREATE FUNCTION snowflake_internal.stranded_objects(rel regclass, role text, followers oid[])
RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_carried CONSTANT boolean := role IN ('twin', 'view');
    row_types CONSTANT oid[] :=
        (SELECT ARRAY[oid, typarray] FROM pg_type WHERE oid = (SELECT reltype FROM pg_class WHERE oid = rel));
BEGIN
    RETURN QUERY
    SELECT DISTINCT coalesce(
        (SELECT pg_describe_object('pg_class'::regclass, ev_class, 0) FROM pg_rewrite
         WHERE (classid, objid, rulename) = (tableoid, oid, '_RETURN')),
        pg_describe_object(classid, objid, objsubid))
    FROM (SELECT * FROM pg_depend WHERE (refclassid, refobjid) = ('pg_class'::regclass, rel)
          UNION ALL
          SELECT * FROM pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid = ANY (row_types)
         ) AS dependent
    WHERE deptype <> 'i' AND NOT CASE classid
        WHEN 'pg_class'::regclass THEN refclassid = classid AND deptype IN ('a', 'S')
            AND (role <> 'orphan' OR (SELECT relkind <> 'S' FROM pg_class WHERE oid = objid))
        WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid = rel FROM pg_attrdef WHERE oid = objid)
        WHEN 'pg_statistic_ext'::regclass THEN role <> 'orphan'
        WHEN 'pg_policy'::regclass THEN
            is_carried AND (SELECT polrelid = rel FROM pg_policy WHERE oid = objid)
        WHEN 'pg_trigger'::regclass THEN (
            SELECT tgisinternal OR tgparentid <> 0 OR tgrelid = rel AND (
                is_carried OR role = 'orphan' AND starts_with(tgname, 'snowflake_move'))
            FROM pg_trigger WHERE oid = objid)
        WHEN 'pg_constraint'::regclass THEN (
            SELECT CASE WHEN contype <> 'f' THEN conrelid = rel OR conrelid = ANY (followers)
                        ELSE conparentid <> 0 OR role = 'twin' OR role = 'orphan' AND confrelid <> rel END
            FROM pg_constraint WHERE oid = objid)
        WHEN 'pg_rewrite'::regclass THEN (
            SELECT rulename = '_RETURN' AND ev_class = ANY (followers) FROM pg_rewrite WHERE oid = objid)
        -- table_obstacles() names the publication.
        ELSE classid = 'pg_publication_rel'::regclass END;
END $$;

CREATE FUNCTION snowflake_internal.dependent_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    twins CONSTANT oid[] :=
        ARRAY(SELECT model FROM snowflake_internal.move_pairs(m) WHERE kinship = 'twin');
    views CONSTANT oid[] := ARRAY(SELECT view FROM snowflake_internal.move_views(m));
    -- The guard depends on every table of the move, and a split's CHECK on the parent.
    own CONSTANT oid[] := array_remove(ARRAY[to_regclass(snowflake_internal.move_object(m, '_guard'))], NULL);
BEGIN
    RETURN QUERY
    WITH involved (rel, role) AS (
        SELECT oid, CASE WHEN oid = ANY (twins) THEN 'twin' ELSE 'orphan' END
        FROM snowflake_internal.members(m.source)
        UNION ALL
        SELECT view, 'view' FROM snowflake_internal.move_views(m) WHERE is_rebuilt
        UNION ALL
        SELECT oid, 'target' FROM snowflake_internal.members(m.target)
    ), replaced (rel) AS (
        SELECT rel FROM involved WHERE role <> 'target'
        UNION ALL
        SELECT sequence FROM unnest(twins) AS twin, snowflake_internal.columns_of(twin),
                             snowflake_internal.column_sequences(twin, attnum) WHERE is_identity
    )
    SELECT format(CASE role WHEN 'target' THEN 'The target %2$s must not have %1$s before the switch.'
                            ELSE 'The move can''t take along %s, which depends on %s.' END,
                  object, rel::regclass)
    FROM involved, snowflake_internal.stranded_objects(
        rel, role, own || CASE WHEN role IN ('twin', 'view') THEN views END) AS object
    UNION ALL
    -- A GRANT can't be made in another role's name.
    SELECT DISTINCT format('A privilege on %s was granted by %s, who is not its owner.',
                           rel::regclass, grantor::regrole)
    FROM replaced JOIN pg_class ON oid = rel,
         LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = rel) AS lists (acl),
         aclexplode(acl)
    WHERE grantor <> relowner
    UNION ALL
    SELECT DISTINCT format('%s has a security label.', rel::regclass)
    FROM replaced JOIN pg_class ON oid = rel JOIN pg_seclabel ON (objoid, classoid) = (rel, 'pg_class'::regclass)
    WHERE relkind IN ('v', 'S')
    UNION ALL
    SELECT format('%s must be altered, and belongs to %s.', oid::regclass, relowner::regrole)
    FROM pg_class
    WHERE oid = ANY (views || ARRAY(SELECT conrelid FROM snowflake_internal.move_keys(m.source)))
      AND NOT pg_has_role(relowner, 'USAGE');
END $$;

-- What the partitions of the source have of their own, and the target's can't inherit.
CREATE FUNCTION snowflake_internal.partition_obstacles(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH pairs AS (SELECT * FROM snowflake_internal.move_pairs(m)),
    orphans AS (
        SELECT * FROM snowflake_internal.members(m.source)
        WHERE oid NOT IN (SELECT model FROM pairs WHERE kinship = 'twin')
    ), traits AS (
        SELECT oid::regclass AS orphan, relkind, found.* FROM orphans, LATERAL (
            SELECT concat_ws(' ', CASE WHEN kind ~ 'INDEX|NULL' THEN kind END, body), true,
                   EXISTS (SELECT FROM pg_description WHERE objoid = id)
            FROM snowflake_internal.structures(oid, false, 'pg_catalog')
            UNION ALL
            SELECT action, false, false FROM snowflake_internal.table_settings(oid)
            UNION ALL
            SELECT 'the privileges ' || acl, false, false FROM unnest(relacl) AS acl
            WHERE NOT acl = ANY (acldefault('r', relowner))
            UNION ALL
            SELECT format('the privileges %s on column %I', acl, attname), false, false
            FROM pg_attribute, unnest(attacl) AS acl WHERE attrelid = oid AND NOT attisdropped
            UNION ALL
            SELECT 'the comment ' || quote_literal(description), false, objsubid > 0
            FROM pg_description WHERE (objoid, classoid) = (oid, 'pg_class'::regclass)
            UNION ALL
            SELECT 'row security', true, false
            WHERE relrowsecurity AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = m.source)
        ) AS found (trait, is_needed, is_stuck)
    )
    SELECT format('Partition %s has %s, which the new partitions can''t take over%s.', min(orphan::text),
                  trait, CASE WHEN bool_or(is_stuck) THEN ' as it is' ELSE ' unless all the old have it' END)
    FROM traits GROUP BY trait, relkind
    HAVING bool_or(is_stuck) OR CASE
        WHEN relkind = 'r' AND EXISTS (SELECT FROM pairs WHERE kinship = 'heir')
        THEN count(DISTINCT orphan) < (SELECT count(*) FROM orphans WHERE relkind = 'r')
        ELSE bool_or(is_needed) AND NOT m.is_switched END
    UNION ALL
    SELECT format('Column %I of %s has another default than that of %s.', attname, oid::regclass, m.source)
    FROM snowflake_internal.members(m.source) AS member, snowflake_internal.columns_of(oid) AS own
    WHERE oid <> m.source AND atthasdef
      AND snowflake_internal.column_default(own, 'pg_catalog') IS DISTINCT FROM (
          SELECT snowflake_internal.column_default(pg_attribute, 'pg_catalog') FROM pg_attribute
          WHERE (attrelid, attname) = (m.source, own.attname));
END $$;

CREATE FUNCTION snowflake_internal.refuse_move(source regclass, obstacles text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(obstacles) > 0 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot move %s', source),
            DETAIL = concat_ws(E'\n', array_to_string(obstacles[:20], E'\n'),
                               'There are ' || nullif(greatest(cardinality(obstacles) - 20, 0), 0) || ' more.'),
            HINT = 'Remove what is in the way, and put it back after the switch.';
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.require_movable(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.refuse_move(m.source, ARRAY(
        SELECT snowflake_internal.table_obstacles(m.source, m.owner)
        UNION ALL SELECT snowflake_internal.table_obstacles(m.target, m.owner)
        UNION ALL SELECT format('Table %s is not in schema %s.', oid::regclass, m.schema)
                  FROM pg_class WHERE oid IN (m.source, m.target) AND relnamespace <> m.schema
        UNION ALL SELECT snowflake_internal.dependent_obstacles(m)
        UNION ALL SELECT snowflake_internal.partition_obstacles(m)
        UNION ALL SELECT snowflake_internal.key_obstacles(m)));
    PERFORM snowflake_internal.require_no_coordinator(m, is_first => false);
END $$;
