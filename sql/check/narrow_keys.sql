-- The check for smallint and integer keys whose sequence is running out, whoever made them.

-- Null if the caller may not know, or if it would have to wait for a lock.
CREATE FUNCTION snowflake_internal.sequence_position(sequence oid,
    OUT last_value bigint, OUT is_called boolean, OUT is_locked boolean)
AS 'MODULE_PATHNAME', 'sequence_position_wrapper' LANGUAGE c VOLATILE STRICT;

-- Each sequence with the columns that get its values as they are: by a default, as an identity or
-- as its owner.
CREATE FUNCTION snowflake_internal.sequence_columns() RETURNS TABLE (sequence oid, rel oid, num smallint)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH defaults AS (
        SELECT refobjid AS sequence, adrelid, adnum, adbin
        FROM pg_depend JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        WHERE refclassid = 'pg_class'::regclass AND refobjsubid = 0
        UNION ALL
        SELECT refobjid, attrelid, attnum, typdefaultbin
        FROM pg_depend JOIN pg_type ON (classid, objid) = ('pg_type'::regclass, oid)
        JOIN pg_attribute ON atttypid = oid AND NOT atthasdef
        WHERE refclassid = 'pg_class'::regclass AND typdefaultbin IS NOT NULL
    ), owners AS (
        SELECT objid AS sequence, attrelid, attnum, atthasdef
        FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
        WHERE (classid, refclassid) = ('pg_class'::regclass, 'pg_class'::regclass) AND deptype IN ('a', 'i')
          AND objid IN (SELECT seqrelid FROM pg_sequence)
    )
    SELECT sequence, adrelid, adnum FROM defaults
    WHERE ARRAY(SELECT function FROM snowflake_internal.expression_parts(adbin) WHERE function IS NOT NULL)
          <@ '{nextval(regclass),int4(int8),int2(int8)}'::regprocedure[]::oid[]
    UNION
    SELECT sequence, attrelid, attnum FROM owners WHERE NOT atthasdef
$$;

-- The keys that end at the limit of a smallint or an integer, their own or their sequence's, and
-- the columns that refer to a wider one. The share is null if the sequence can't be read.
CREATE FUNCTION snowflake_internal.narrow_keys()
RETURNS TABLE (object text, sequence regclass, share numeric, remaining numeric, is_locked boolean, mend text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH RECURSIVE links AS MATERIALIZED (
        SELECT link.*, own.attlen < target.attlen AS is_narrower FROM snowflake_internal.foreign_key_columns() AS link
        JOIN pg_attribute AS own ON (own.attrelid, own.attnum) = (rel, num)
        JOIN pg_attribute AS target ON (target.attrelid, target.attnum) = (target_rel, target_num)
        WHERE NOT is_copy
    ), holders (sequence, rel, num, is_reference, is_first) AS (
        SELECT *, false, true FROM snowflake_internal.sequence_columns()
        UNION
        SELECT sequence, links.rel, links.num, true, is_narrower
        FROM holders JOIN links ON (target_rel, target_num) = (holders.rel, holders.num)
    ), keys AS MATERIALIZED (
        SELECT sequence, rel::regclass, num, attname, seqincrement, seqcycle, seqmin, seqmax,
               NOT is_reference AND seqmin >= -(2 ^ 31) AND seqmax < 2 ^ 31 AS has_narrow_sequence,
               CASE WHEN atttypid IN (SELECT unnest(snowflake_internal.with_domains('{int2,int4}')))
                    THEN 2::numeric ^ (8 * attlen - 1) END AS bound
        FROM holders JOIN pg_sequence ON seqrelid = sequence
        JOIN pg_attribute ON (attrelid, attnum) = (rel, num)
        JOIN pg_class ON oid = rel
        WHERE is_first AND attinhcount = 0 AND relkind IN ('r', 'p', 'f')
    ), ranges AS MATERIALIZED (
        SELECT *, greatest(seqmin, -bound) AS low, least(seqmax, bound - 1) AS high
        FROM keys
        WHERE (bound IS NOT NULL OR has_narrow_sequence)
          AND (NOT seqcycle OR seqmax >= bound OR seqmin < -bound)
    )
    SELECT format('%s.%I', rel, attname), sequence,
           1 - remaining / (div(high - low, abs(seqincrement::numeric)) + 1), remaining, is_locked,
           concat_ws('; ',
               CASE WHEN bound IS NOT NULL AND (SELECT num = ANY (partattrs)
                                                FROM pg_partitioned_table WHERE partrelid = rel)
                    THEN 'as it is a partition key, move the rows to a table with a bigint key, by snowflake_move()'
                    WHEN bound IS NOT NULL THEN format('ALTER TABLE %s ALTER %I TYPE bigint', rel, attname) END,
               CASE WHEN has_narrow_sequence
                    THEN format('ALTER SEQUENCE %s AS bigint %s', sequence::regclass,
                                CASE WHEN seqincrement > 0 THEN 'NO MAXVALUE' ELSE 'NO MINVALUE' END) END)
    FROM ranges, snowflake_internal.sequence_position(sequence), LATERAL (
        SELECT CASE WHEN last_value IS NOT NULL THEN greatest(0, 1 - is_called::integer + floor(
            (CASE WHEN seqincrement > 0 THEN high ELSE low END - last_value) / seqincrement)) END
    ) AS measured (remaining)
    WHERE low <= high
$$;

CREATE FUNCTION snowflake_internal.find_keys_running_out() RETURNS SETOF snowflake_internal.finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH keys AS MATERIALIZED (SELECT * FROM snowflake_internal.narrow_keys())
    SELECT CASE remaining WHEN 0 THEN 'error' ELSE 'warning' END, object,
           format('it has used %s%% of its values, and has %s left', trunc(100 * share, 1), remaining),
           format('Widen it, and the columns that refer to it: %s. ALTER TABLE rewrites it under a lock. '
                  'snowflake_widen() widens one that is in use, and '
                  'snowflake_adopt_online() also gives it Snowflake IDs.', mend)
    FROM keys WHERE share >= 0.75
    UNION ALL
    SELECT (snowflake_internal.skipped_as_locked(sequence)).* FROM keys WHERE is_locked
$$;
