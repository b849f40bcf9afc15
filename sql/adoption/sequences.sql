-- The sequences behind a column.

-- The sequences that a column owns: a serial's, or an identity's.
CREATE FUNCTION snowflake_internal.column_sequences(rel oid, num smallint)
RETURNS TABLE (sequence regclass, is_identity boolean)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT objid::regclass, deptype = 'i' FROM pg_depend
    WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, rel, num)
      AND classid = 'pg_class'::regclass AND deptype IN ('a', 'i')
      AND (SELECT relkind FROM pg_class WHERE oid = objid) = 'S';
END $$;

-- The sequences from which a column takes its values.
CREATE FUNCTION snowflake_internal.drawn_sequences(tbl regclass, col name) RETURNS SETOF regclass
LANGUAGE sql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET standard_conforming_strings = on AS $$
    SELECT sequence
    FROM pg_attribute, snowflake_internal.column_sequences(attrelid, attnum)
    WHERE (attrelid, attname) = (tbl, col) AND is_identity
    UNION
    SELECT seqrelid
    FROM pg_attribute
    JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    JOIN pg_depend ON (classid, objid, refclassid) = ('pg_attrdef'::regclass, oid, 'pg_class'::regclass)
    JOIN pg_sequence ON seqrelid = refobjid
    WHERE (attrelid, attname) = (tbl, col) AND pg_get_expr(adbin, adrelid) ~ '(?<![.\w])nextval\('
$$;

-- See src/pg/commands/handover.rs.
CREATE FUNCTION snowflake_internal.replace_identity_sequence(old regclass, new regclass) RETURNS void
AS 'MODULE_PATHNAME', 'replace_identity_sequence_wrapper' LANGUAGE c VOLATILE STRICT;

-- A name for a sequence that takes another's place for a moment.
CREATE FUNCTION snowflake_internal.stand_in_for(sequence regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s.snowflake_sequence_%s', relnamespace::regnamespace, oid) FROM pg_class WHERE oid = sequence
$$;

-- Lets an identity's sequence outlive DROP IDENTITY, which must follow, and drops a stand-in instead.
CREATE FUNCTION snowflake_internal.free_identity_sequence(sequence regclass, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stand_in CONSTANT text := snowflake_internal.stand_in_for(sequence);
BEGIN
    PERFORM snowflake_internal.execute_with_path(
        format('CREATE SEQUENCE %1$s; ALTER SEQUENCE %1$s OWNER TO %2$s', stand_in, relowner::regrole), path)
    FROM pg_class WHERE oid = sequence;
    PERFORM snowflake_internal.replace_identity_sequence(sequence, stand_in);
END $$;
