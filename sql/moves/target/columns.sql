-- Whether the columns of the user's target can hold the source's.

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
