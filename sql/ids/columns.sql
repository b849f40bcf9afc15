-- The columns that hold IDs, and the times that their IDs stand for. These serve snowflake_check()
-- too, and so keep to the rules in check/findings.sql.

CREATE TYPE snowflake_internal.id_column AS (
    rel regclass,
    num smallint,
    name name,
    kind text,                  -- plain, gene or uuid
    is_narrow boolean,          -- whether it is a smallint or an integer
    has_plain_default boolean,  -- here or in an ancestor
    root regclass               -- the highest ancestor in which it is an ID column
);

-- Whether a CHECK gives a column the gene of another, so that gene_default() puts no ID there.
CREATE FUNCTION snowflake_internal.is_gene_column(rel oid, num smallint, readers oid[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = rel AND contype = 'c' AND num = ANY (conkey) AND (
            SELECT bool_or(function = ANY (readers)) AND bool_or(first_column = num) IS NOT TRUE
            FROM snowflake_internal.expression_parts(conbin)));
END $$;

-- The columns whose default, or else whose domain's, calls a function that makes IDs.
-- A smallint or integer counts only if it is given the whole ID, and not a part of one.
CREATE FUNCTION snowflake_internal.columns_with_id_default()
RETURNS TABLE (rel oid, name name, kind text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
    WITH makers (maker, kind) AS MATERIALIZED (
        VALUES (snowflake_internal.our_function('snowflake_next', '{}'), 'plain'),
               (snowflake_internal.our_function('gene_next', '{int8}'), 'gene'),
               (snowflake_internal.our_function('gene_default', '{}'), 'gene'),
               (snowflake_internal.our_function('comb_uuid', '{}'), 'uuid')
    ), callers AS (
        SELECT classid, objid, maker, kind
        FROM makers JOIN pg_depend ON (refclassid, refobjid) = ('pg_proc'::regclass, maker)
    ), defaults AS (
        SELECT attrelid, attnum, attname, attlen, adbin AS expression, maker, kind
        FROM callers
        JOIN pg_attrdef ON (classid, objid) = ('pg_attrdef'::regclass, oid)
        JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        UNION ALL
        SELECT attrelid, attnum, attname, attlen, typdefaultbin, maker, kind
        FROM callers
        JOIN pg_type ON (classid, objid) = ('pg_type'::regclass, oid)
        JOIN pg_attribute ON atttypid = oid AND NOT atthasdef
    )
    -- In gene_next(snowflake_next()), the plain ID is only the key.
    SELECT attrelid, attname, min(kind)
    FROM defaults
    WHERE (attlen NOT IN (2, 4) OR (
        SELECT bool_or(function IN ('int2(int8)'::regprocedure, 'int4(int8)'::regprocedure) AND first_call = maker)
        FROM snowflake_internal.expression_parts(expression)))
      AND NOT (kind = 'gene' AND snowflake_internal.is_gene_column(attrelid, attnum, ARRAY(
          SELECT oid FROM pg_proc
          WHERE proname IN ('gene_shard', 'gene_key_shard', 'gene_hash') AND pronamespace = snowflake_internal.home())))
    GROUP BY attrelid, attname
$$;

-- The columns that a CHECK passes to gene_matches() as the ID, or that gene_assign() fills.
CREATE FUNCTION snowflake_internal.columns_declared_gene_ids() RETURNS TABLE (rel oid, name name)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
DECLARE
    assign CONSTANT oid := snowflake_internal.our_function('gene_assign', '{}');
    matches CONSTANT oid := snowflake_internal.our_function('gene_matches', '{int8,int8}');
BEGIN
    RETURN QUERY
    SELECT attrelid, attname
    FROM (SELECT conrelid, unnest(ARRAY(SELECT first_column FROM snowflake_internal.expression_parts(conbin)
                                        WHERE function = matches)) AS num
          FROM pg_depend JOIN pg_constraint ON (classid, objid) = ('pg_constraint'::regclass, oid)
          WHERE (refclassid, refobjid) = ('pg_proc'::regclass, matches) AND coninhcount = 0) AS matched
    JOIN pg_attribute ON (attrelid, attnum) = (conrelid, num)
    WHERE attlen = 8  -- a narrower one is a key in the wrong place
    UNION ALL
    -- Each of a trigger's arguments ends with a zero byte.
    SELECT tgrelid, convert_from(substr(tgargs, 1, position(decode('00', 'hex') IN tgargs) - 1),
                                 getdatabaseencoding())::name
    FROM pg_trigger WHERE tgfoid = assign AND tgnargs > 0 AND tgparentid = 0;
END $$;

-- The ID columns of all tables. A partition or a child has those of its parents too.
CREATE FUNCTION snowflake_internal.id_columns() RETURNS SETOF snowflake_internal.id_column
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off
AS $$
DECLARE
    integers CONSTANT oid[] := snowflake_internal.with_domains('{int2,int4,int8}');
    uuids CONSTANT oid[] := snowflake_internal.with_domains('{uuid}');
BEGIN
    RETURN QUERY
    WITH RECURSIVE family (rel, name, kind, root, depth) AS (
        SELECT rel, name, kind, rel, 0 FROM (
            SELECT * FROM snowflake_internal.columns_with_id_default()
            UNION ALL
            SELECT *, 'gene' FROM snowflake_internal.columns_declared_gene_ids()) AS declared
        UNION
        SELECT inhrelid, name, kind, root, depth + 1 FROM family JOIN pg_inherits ON inhparent = rel
    )
    -- A column that is declared in two ways holds gene IDs if either says so.
    SELECT rel::regclass, attnum, name, min(kind), attlen IN (2, 4), bool_or(kind = 'plain'),
           (array_agg(root ORDER BY depth DESC, root))[1]::regclass
    FROM family
    JOIN pg_attribute ON (attrelid, attname) = (rel, name)
    JOIN pg_class ON oid = rel
    WHERE relkind IN ('r', 'p', 'f') AND NOT pg_is_other_temp_schema(relnamespace)
      AND atttypid = ANY (CASE kind WHEN 'uuid' THEN uuids ELSE integers END)
    GROUP BY rel, attnum, name, attlen;
END $$;

-- The last ID of a moment and the time in an ID, under the layouts in force. Unlike
-- the public functions they take any value, and give null if the layout is not known.
CREATE FUNCTION snowflake_internal.last_id_at(at timestamptz, is_gene boolean) RETURNS bigint
AS 'MODULE_PATHNAME', 'last_id_at_wrapper' LANGUAGE c STABLE STRICT;

CREATE FUNCTION snowflake_internal.time_of_id(id bigint, is_gene boolean) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'time_of_id_wrapper' LANGUAGE c STABLE STRICT;

-- The clock as it reads; the present, which leaves out a jump forward that IDs do not
-- follow; and the time of the next ID of a kind, which is null if its layout is not known.
-- The intervals are added in UTC, where each of their days has 24 hours.
CREATE FUNCTION snowflake_internal.id_clocks(kind text,
    OUT wall timestamptz, OUT present timestamptz, OUT next_id timestamptz)
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
    SELECT clock, present,
           present + CASE kind WHEN 'plain' THEN clock_lead WHEN 'gene' THEN gene_clock_lead ELSE '0' END
    FROM snowflake_internal.health,
         LATERAL (SELECT clock - coalesce(ignored_clock_jump, '0')) AS trusted (present)
$$;
