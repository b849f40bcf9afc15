-- What keeps a table from being moved. Each obstacle is a sentence that names it.
--
-- These are looked for before any work starts, and again under the lock of the switch. Most can be
-- told without a target, and snowflake_adopt_check() reports those. What PostgreSQL itself would
-- refuse is found by rehearsing the switch, and for a widening by trial.sql too.

-- The obstacles in a table and its partitions, be it the source or the target.
CREATE FUNCTION snowflake_internal.table_obstacles(root regclass, owner regrole)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT oid::regclass::text, format('Table %s is managed by Citus.', oid::regclass),
           'Use ALTER TABLE or alter_distributed_table(), or call undistribute_table() first.'
    FROM snowflake_internal.members(root) WHERE oid IN (SELECT rel FROM snowflake_internal.citus_tables())
    UNION ALL
    SELECT member.oid::regclass::text, format('Table %s %s.', member.oid::regclass, why), NULL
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
        SELECT format('is in schema %s, on which %s lacks CREATE', relnamespace::regnamespace, owner)
        WHERE NOT has_schema_privilege(owner, relnamespace, 'CREATE')
        UNION ALL
        SELECT format('has %I, which names the table itself', name) FROM snowflake_internal.structures(member.oid)
        WHERE strpos(body, format('%L::regclass', member.oid::regclass)) > 0
        UNION ALL
        SELECT 'is being detached' FROM pg_inherits WHERE inhrelid = member.oid AND inhdetachpending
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
END $$;

-- The dependents that can't be made again, or not by the caller.
CREATE FUNCTION snowflake_internal.dependent_obstacles(source regclass, twinned oid[], orphans oid[], retyped text[])
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH found AS MATERIALIZED (
        SELECT d.*, recipe.*, pg_describe_object(catalog, id, part) AS object
        FROM snowflake_internal.dependents(twinned, retyped) AS d, snowflake_internal.recipe(d)
    ), replaced (catalog, id, object) AS (
        SELECT catalog, id, object FROM found WHERE is_rebuilt AND statement IS NOT NULL
        UNION ALL
        SELECT 'pg_class', rel, rel::regclass::text FROM unnest(twinned) AS rel
    )
    SELECT object, format('The move can''t take along %s, which depends on %s.', object, source), NULL
    FROM found WHERE statement IS NULL OR EXISTS (
        SELECT FROM pg_depend WHERE (classid, objid) = (catalog, id) AND deptype IN ('e', 'x'))
    UNION ALL
    SELECT object, format('The move can''t take along %s, which depends on %s.', object, orphan::regclass), NULL
    FROM unnest(orphans) AS orphan,
         snowflake_internal.direct_dependents('pg_class', orphan, orphans) AS d (class, id, part),
         pg_describe_object(class, id, part) AS object
    WHERE NOT (class = 'pg_constraint'::regclass AND (SELECT conname = 'snowflake_move'
                                                      FROM pg_constraint WHERE oid = id))
    UNION ALL
    SELECT object, format('%s must be altered, and belongs to %s.', object, owner),
           'Call as a role that has the rights of each owner.'
    FROM (SELECT object, owner FROM found
          UNION ALL SELECT conrelid::regclass::text, snowflake_internal.owner_of(conrelid)
              FROM snowflake_internal.move_keys(source)) AS altered
    WHERE NOT snowflake_internal.may_act_for(owner)
    UNION ALL
    SELECT object, format('%s must be made again, and its owner lacks CREATE on schema %s.', object, schema), NULL
    FROM found, pg_identify_object(catalog, id, 0)
    WHERE catalog IN ('pg_class'::regclass, 'pg_proc'::regclass)
      AND NOT has_schema_privilege(owner, to_regnamespace(schema), 'CREATE')
    UNION ALL
    -- A GRANT can't be made in another role's name.
    SELECT object, format('A privilege on %s was granted by %s, who is not its owner.', object, grantor::regrole), NULL
    FROM replaced, LATERAL (
        SELECT relowner, unnest(relacl) FROM pg_class WHERE (catalog, id) = (tableoid, oid)
        UNION ALL
        SELECT snowflake_internal.owner_of(id), unnest(attacl) FROM pg_attribute
        WHERE (catalog, id) = ('pg_class'::regclass, attrelid)
        UNION ALL
        SELECT proowner, unnest(proacl) FROM pg_proc WHERE (catalog, id) = (tableoid, oid)
    ) AS items (owner, item), aclexplode(ARRAY[item])
    WHERE grantor <> owner
    UNION ALL
    SELECT object, format('%s has a security label.', object), NULL
    FROM replaced JOIN pg_seclabel ON (objoid, classoid) = (id, catalog) WHERE id <> ALL (twinned);
END $$;

-- What the orphans have of their own, and the target's partitions can't inherit.
CREATE FUNCTION snowflake_internal.partition_obstacles(
    source regclass, orphans oid[], divided oid[], has_heirs boolean, is_switched boolean)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH members AS (
        SELECT *, CASE WHEN has_heirs THEN snowflake_internal.kin_of(oid, relkind, divided) END AS kin
        FROM snowflake_internal.members(source) WHERE oid = ANY (orphans)
    ), traits AS (
        SELECT oid::regclass AS orphan, kin, found.* FROM members, LATERAL (
            SELECT concat_ws(' ', CASE WHEN kind ~ 'INDEX|NULL' THEN kind END, body), true,
                   EXISTS (SELECT FROM pg_description WHERE objoid = id)
            FROM snowflake_internal.structures(oid) WHERE NOT is_inherited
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
            SELECT format('the statistics object %I', stxname), true, true
            FROM pg_statistic_ext WHERE stxrelid = members.oid
            UNION ALL
            SELECT format('the sequence %s', sequence), true, true
            FROM snowflake_internal.columns_of(oid), snowflake_internal.column_sequences(oid, attnum)
            UNION ALL
            SELECT format('foreign key %I of %s, which refers to it', conname, conrelid::regclass), true, true
            FROM snowflake_internal.move_keys(oid) WHERE confrelid = members.oid
            UNION ALL
            SELECT 'row security', true, false
            WHERE relrowsecurity AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = source)
        ) AS found (trait, is_needed, is_stuck)
    )
    SELECT min(orphan::text),
           format('Partition %s has %s, which the new partitions can''t take over%s.', min(orphan::text),
                  trait, CASE WHEN bool_or(is_stuck) THEN ' as it is' ELSE ' unless all the old have it' END), NULL
    FROM traits GROUP BY trait, kin
    HAVING bool_or(is_stuck) OR CASE
        WHEN kin IS NOT NULL THEN count(DISTINCT orphan) < (SELECT count(*) FROM members WHERE kin = traits.kin)
        ELSE bool_or(is_needed) AND NOT is_switched END
    UNION ALL
    -- A new shard gets rows from each of the old, and must have a place for them all.
    (SELECT min(oid::regclass::text), format('Not every shard is partitioned like %s.', min(oid::regclass::text)),
            'Give the shards the same partitions, or reshard to a multiple of their number.'
     FROM members WHERE divided <> '{}' GROUP BY kin
     HAVING count(*) < (SELECT count(*) FROM pg_inherits WHERE inhrelid = ANY (orphans) AND inhparent <> ALL (divided))
     ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT oid::regclass::text,
           format('Column %I of %s has another default than that of %s.', attname, oid::regclass, source), NULL
    FROM members, snowflake_internal.columns_of(oid) AS own
    WHERE oid <> source AND atthasdef
      AND snowflake_internal.column_default(own) IS DISTINCT FROM (
          SELECT snowflake_internal.column_default(pg_attribute) FROM pg_attribute
          WHERE (attrelid, attname) = (source, own.attname));
END $$;

CREATE FUNCTION snowflake_internal.lack_of_key(source regclass, kind text) RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT source::text,
           concat_ws(' ', format('Table %s has no primary key or unique index to log its rows by%s.', source,
                                 CASE kind WHEN 'adopt' THEN ', and is too large to be copied under a lock' END),
                     string_agg(format('Its index %s %s.', index, flaw), ' ')),
           'Give it a plain unique index on NOT NULL columns, with '
           'CREATE UNIQUE INDEX CONCURRENTLY. If no columns will do, add '
           'a uuid, then set its default to gen_random_uuid(), fill it in batches, and '
           'make it NOT NULL by way of a validated CHECK.'
    FROM snowflake_internal.unique_keys(source)
    HAVING count(*) = count(flaw) AND NOT (kind = 'adopt' AND snowflake_internal.is_small(source));
END $$;

-- All that can be told from the source, once we know which of its tables get a twin and which columns
-- another type. The target is null if we are yet to make it.
CREATE FUNCTION snowflake_internal.source_obstacles(
    source regclass, kind text, target regclass, twinned oid[], retyped text[], has_heirs boolean, is_switched boolean)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    orphans CONSTANT oid[] := snowflake_internal.orphans(source, kind, twinned);
    divided CONSTANT oid[] := ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (orphans) AND relkind = 'p')
                              WHERE snowflake_internal.replaces_shards(kind);
BEGIN
    RETURN QUERY
    SELECT * FROM snowflake_internal.table_obstacles(source, snowflake_internal.owner_of(source))
    UNION ALL
    SELECT source::text, format('Table %s is a partition, which can only be resharded.', source), NULL
    FROM pg_class WHERE oid = source AND relispartition AND NOT snowflake_internal.replaces_shards(kind)
    UNION ALL
    SELECT source::text, format(
        'Table %s forces row security on its owner, and %I does not see every row.', source, current_user),
           'Call as a superuser, or as a role with BYPASSRLS that has the owner''s rights.'
    WHERE NOT snowflake_internal.replaces_shards(kind) AND snowflake_internal.is_forced(source)
      AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user)
    UNION ALL SELECT * FROM snowflake_internal.dependent_obstacles(source, twinned, orphans, retyped)
    UNION ALL SELECT * FROM snowflake_internal.partition_obstacles(source, orphans, divided, has_heirs, is_switched)
    UNION ALL SELECT *
        FROM snowflake_internal.key_obstacles(source, CASE WHEN kind = 'move' THEN target ELSE source END)
    UNION ALL SELECT * FROM snowflake_internal.replication_obstacles(
        source, CASE WHEN kind = 'move' THEN target END, orphans,
        cardinality(orphans) > 0 OR (SELECT count(*) > cardinality(twinned)
                                     FROM snowflake_internal.table_tree(target)), cardinality(retyped) > 0);
END $$;

-- The same for a target that we are yet to make, of a widening or a resharding.
CREATE FUNCTION snowflake_internal.foreseen_obstacles(source regclass, kind text, retyped text[])
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM snowflake_internal.source_obstacles(
        source, kind, NULL, ARRAY(
            SELECT snowflake_internal.table_tree(source)::oid WHERE kind = 'adopt'), retyped, kind <> 'adopt', false)
    UNION ALL SELECT * FROM snowflake_internal.lack_of_key(source, kind);
END $$;

-- Until the switch, the target must have nothing that the source's would meet.
CREATE FUNCTION snowflake_internal.target_obstacles(m snowflake_internal.move) RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables CONSTANT oid[] := ARRAY(SELECT snowflake_internal.table_tree(m.target));
BEGIN
    RETURN QUERY
    SELECT * FROM snowflake_internal.table_obstacles(m.target, m.owner)
    UNION ALL SELECT m.target::text, problem, NULL FROM snowflake_internal.column_obstacles(m) AS problem
        WHERE NOT m.is_switched
    UNION ALL SELECT * FROM snowflake_internal.identity_obstacles(m) WHERE NOT m.is_switched
    UNION ALL
    SELECT m.target::text,
           format('The target %s must not have %s before the switch.', m.target, pg_describe_object(catalog, id, part)),
           NULL
    FROM (SELECT catalog, id, part FROM snowflake_internal.dependents(tables, '{}')
          WHERE depth = 1 AND catalog <> 'pg_publication_rel'::regclass
          UNION ALL SELECT 'pg_constraint', oid, 0 FROM snowflake_internal.move_keys(m.target)) AS found
    UNION ALL
    SELECT m.target::text, format('The target %s is filled by a subscription.', m.target), NULL
    FROM pg_subscription_rel WHERE srrelid = ANY (tables);
END $$;

CREATE FUNCTION snowflake_internal.as_concern(source regclass, o snowflake_internal.obstacle)
RETURNS snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '0A000', o.object, format('cannot move %s', source), o.problem,
           coalesce(o.hint, 'Remove what is in the way, and put it back after the switch.')
$$;

CREATE FUNCTION snowflake_internal.refuse_move(source regclass, obstacles snowflake_internal.obstacle[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.heed(ARRAY(SELECT snowflake_internal.as_concern(source, o) FROM unnest(obstacles) AS o));
END $$;

CREATE FUNCTION snowflake_internal.move_obstacles(m snowflake_internal.move) RETURNS snowflake_internal.obstacle[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT snowflake_internal.source_obstacles(
            m.source, m.kind, m.target, snowflake_internal.twinned_tables(m), snowflake_internal.retyped_columns(m),
            EXISTS (SELECT FROM snowflake_internal.move_pairs(m) WHERE kinship = 'heir'), m.is_switched)
        UNION ALL SELECT snowflake_internal.target_obstacles(m)
        UNION ALL SELECT snowflake_internal.lack_of_key(m.source, m.kind) WHERE m.key = '{}');
END $$;

CREATE FUNCTION snowflake_internal.require_movable(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.refuse_move(m.source, snowflake_internal.move_obstacles(m));
    PERFORM snowflake_internal.require_no_coordinator(
        m.source, snowflake_internal.orphans(m.source, m.kind, snowflake_internal.twinned_tables(m)), false, m.path)
    WHERE NOT m.is_switched;
END $$;
