-- Catching the IDs of outside generators that would collide.

CREATE TABLE snowflake_internal.claims (
    scope text COLLATE "C",
    id bigint,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (scope, id)
);
CREATE INDEX ON snowflake_internal.claims (expires_at);
SELECT snowflake_internal.make_private('TABLE', 'snowflake_internal.claims');
GRANT SELECT ON snowflake_internal.claims TO PUBLIC;
SELECT pg_catalog.pg_extension_config_dump('snowflake_internal.claims', '');

-- A restore or a subscription may bring a claim that is here already. The one
-- that expires later stands. snowflake_claim() itself fires no trigger.
CREATE FUNCTION snowflake_internal.merge_claim() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE snowflake_internal.claims SET expires_at = greatest(expires_at, NEW.expires_at)
    WHERE scope = NEW.scope AND id = NEW.id;
    RETURN CASE WHEN NOT FOUND THEN NEW END;
END $$;
CREATE TRIGGER merge BEFORE INSERT ON snowflake_internal.claims
FOR EACH ROW EXECUTE FUNCTION snowflake_internal.merge_claim();
ALTER TABLE snowflake_internal.claims ENABLE ALWAYS TRIGGER merge;

-- When a publisher clears its claim away, a later one that was made here stays.
-- The minute allows for the publisher's clock.
CREATE FUNCTION snowflake_internal.keep_claim() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN OLD.expires_at < clock_timestamp() + '1 minute' THEN OLD END;
END $$;
CREATE TRIGGER keep BEFORE DELETE ON snowflake_internal.claims
FOR EACH ROW EXECUTE FUNCTION snowflake_internal.keep_claim();
ALTER TABLE snowflake_internal.claims ENABLE REPLICA TRIGGER keep;

CREATE FUNCTION snowflake_claim(scope text, id bigint, ttl interval DEFAULT '24 hours')
RETURNS boolean
AS 'MODULE_PATHNAME', 'snowflake_claim_wrapper' LANGUAGE c VOLATILE STRICT;
COMMENT ON FUNCTION snowflake_claim(text, bigint, interval)
IS 'true for the first claim of an ID within ttl, false for a collision';

-- The owner of a database needs this in order to restore its dump.
GRANT INSERT, UPDATE ON snowflake_internal.claims TO pg_database_owner;
