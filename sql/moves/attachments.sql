-- What hangs on a table or a view, and moves over at the switch.
--
-- The statements are made from the catalogs under the lock of the switch, so they follow
-- whatever was changed during the move. A removal runs before the tables swap names, and a
-- creation afterwards, when the same text refers to the other table.

-- The statements that give the relation of that name the privileges on this one. They
-- run as the owner, since PostgreSQL would take a caller with a grant option for the grantor.
CREATE FUNCTION snowflake_internal.grants(rel regclass, name text, path text) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NEXT format('SELECT snowflake_internal.reset_privileges(%L, %L)', name, path);
    RETURN QUERY
    SELECT snowflake_internal.by_owner(rel, format('REVOKE ALL ON %s FROM %s', name, relowner::regrole))
    FROM pg_class WHERE oid = rel AND relacl IS NOT NULL;
    RETURN QUERY
    SELECT snowflake_internal.by_owner(rel, format(
        'GRANT %s ON %s TO %s%s', string_agg(privilege_type || columns, ', '), name,
        snowflake_internal.role_name(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END))
    FROM (SELECT relacl, '' FROM pg_class WHERE oid = rel
          UNION ALL
          SELECT attacl, format(' (%I)', attname) FROM pg_attribute WHERE attrelid = rel AND NOT attisdropped
         ) AS lists (acl, columns), aclexplode(acl) WITH ORDINALITY
    GROUP BY columns, grantee, is_grantable ORDER BY columns, min(ordinality);
END $$;

-- The comments on a relation, on its columns, and on the objects that belong to it.
-- Those of foreign keys go with the keys.
CREATE FUNCTION snowflake_internal.comments(rel regclass) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('COMMENT ON %s %s IS %L', CASE
               WHEN objsubid > 0 THEN 'COLUMN' WHEN type = 'table constraint' THEN 'CONSTRAINT'
               WHEN type = 'statistics object' THEN 'STATISTICS' ELSE type END, identity, description)
    FROM (SELECT 'pg_class'::regclass, rel::oid
          UNION ALL SELECT 'pg_class', indexrelid FROM pg_index WHERE indrelid = rel
          UNION ALL SELECT 'pg_constraint', oid FROM pg_constraint WHERE conrelid = rel AND contype <> 'f'
          UNION ALL SELECT 'pg_trigger', oid FROM pg_trigger WHERE tgrelid = rel AND NOT tgisinternal
          UNION ALL SELECT 'pg_policy', oid FROM pg_policy WHERE polrelid = rel
          UNION ALL SELECT 'pg_statistic_ext', oid FROM pg_statistic_ext WHERE stxrelid = rel
         ) AS objects (catalog, id),
         LATERAL (SELECT * FROM pg_description WHERE (objoid, classoid) = (id, catalog) OFFSET 0) AS comment,
         pg_identify_object(classoid, objoid, objsubid);
END $$;

-- The triggers, policies, privileges and comments of a relation. The old table keeps row
-- security on, and without a policy that hides every row from all but its owner.
CREATE FUNCTION snowflake_internal.attachments(rel regclass, path text)
RETURNS TABLE (removal text, creation text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('DROP TRIGGER %I ON %s', tgname, rel),
           snowflake_internal.by_owner(rel, concat(
               snowflake_internal.definition('pg_get_triggerdef', oid, path),
               '; ALTER TABLE ' || rel || CASE tgenabled
                   WHEN 'D' THEN ' DISABLE' WHEN 'R' THEN ' ENABLE REPLICA' WHEN 'A' THEN ' ENABLE ALWAYS'
               END || ' TRIGGER ' || quote_ident(tgname)))
    FROM pg_trigger
    WHERE tgrelid = rel AND NOT tgisinternal AND tgparentid = 0
      AND tgname NOT IN ('snowflake_move', 'snowflake_move_truncate');

    RETURN QUERY
    SELECT format('DROP POLICY %I ON %s', polname, rel),
           snowflake_internal.by_owner(rel, format(
               'CREATE POLICY %I ON %s AS %s FOR %s TO %s %s %s', polname, rel,
               CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
               CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                           WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
               (SELECT string_agg(snowflake_internal.role_name(role), ', ') FROM unnest(polroles) AS role),
               'USING (' || snowflake_internal.expression(polqual, rel, path) || ')',
               'WITH CHECK (' || snowflake_internal.expression(polwithcheck, rel, path) || ')'))
    FROM pg_policy WHERE polrelid = rel;

    RETURN QUERY
    SELECT format('SELECT snowflake_internal.reset_privileges(%L, %L)', rel, path),
           format('ALTER TABLE %s %s ROW LEVEL SECURITY, %s FORCE ROW LEVEL SECURITY', rel,
                  CASE WHEN relrowsecurity THEN 'ENABLE' ELSE 'DISABLE' END,
                  CASE WHEN NOT relforcerowsecurity THEN 'NO' END)
    FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p');

    RETURN QUERY SELECT NULL, snowflake_internal.grants(rel, rel::text, path);
    RETURN QUERY SELECT NULL, snowflake_internal.comments(rel);
END $$;

-- An identity's sequence can't change tables, so it is made again as it stands. A bound
-- that is only the end of its type is left to the new type.
CREATE FUNCTION snowflake_internal.identity_statements(
    col pg_catalog.pg_attribute, sequence regclass, path text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    highest CONSTANT bigint := 2::numeric ^ (8 * col.attlen - 1) - 1;
    progress text;
BEGIN
    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (
                       SEQUENCE NAME %s START %s INCREMENT %s CACHE %s %s %s %s)',
                  col.attrelid::regclass, col.attname,
                  CASE col.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
                  sequence, seqstart, seqincrement, seqcache, 'MINVALUE ' || nullif(seqmin, -highest - 1),
                  'MAXVALUE ' || nullif(seqmax, highest), CASE WHEN seqcycle THEN 'CYCLE' END)
    FROM pg_sequence WHERE seqrelid = sequence;
    EXECUTE format($query$SELECT format('%%s, %%L', last_value, is_called) FROM %s$query$, sequence)
    INTO progress;
    RETURN NEXT format('SELECT pg_catalog.setval(%L, %s)', sequence, progress);
    RETURN QUERY SELECT creation FROM snowflake_internal.attachments(sequence, path);
END $$;

-- The sequences of a table that has a twin. An identity stays behind if the twin's column
-- has a default of its own.
CREATE FUNCTION snowflake_internal.sequence_moves(rel regclass, twin regclass, path text)
RETURNS TABLE (removal text, creation text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned record;
BEGIN
    FOR owned IN SELECT col, attname, sequence, is_identity
                 FROM snowflake_internal.columns_of(rel) AS col,
                      snowflake_internal.column_sequences(rel, attnum) LOOP
        IF NOT owned.is_identity THEN
            RETURN QUERY
            SELECT NULL, format('ALTER SEQUENCE %s OWNED BY %s.%I', owned.sequence, rel, owned.attname);
        ELSIF NOT (SELECT atthasdef FROM pg_attribute WHERE (attrelid, attname) = (twin, owned.attname)) THEN
            RETURN QUERY
            SELECT format('ALTER TABLE %s ALTER %I DROP IDENTITY', rel, owned.attname), NULL
            UNION ALL
            SELECT NULL, snowflake_internal.identity_statements(owned.col, owned.sequence, path);
        END IF;
    END LOOP;
END $$;

-- The statements that move the defaults to the columns that have none of their own, and
-- give the target the CHECKs that its rows need not meet. They run before the swap.
CREATE FUNCTION snowflake_internal.late_definitions(m snowflake_internal.move) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('ALTER TABLE %1$s ALTER %3$I DROP DEFAULT; ALTER TABLE %2$s ALTER %3$I SET DEFAULT %4$s',
                  m.source, m.target, ours.attname, snowflake_internal.column_default(theirs, m.path))
    FROM snowflake_internal.columns_of(m.source) AS theirs
    JOIN snowflake_internal.columns_of(m.target) AS ours ON ours.attname = theirs.attname
    WHERE theirs.atthasdef AND NOT ours.atthasdef AND ours.attidentity = '';

    RETURN QUERY
    SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, conname,
                  snowflake_internal.definition('pg_get_constraintdef', oid, m.path))
    FROM snowflake_internal.move_pairs(m) JOIN pg_constraint AS theirs ON conrelid = model
    WHERE kinship <> 'part' AND contype = 'c' AND NOT convalidated AND (coninhcount = 0 OR model = m.source)
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conname) = (rel, theirs.conname));
END $$;
