-- IDs for the public.

CREATE FUNCTION snowflake_seal(id bigint, key bytea, prefix text DEFAULT '') RETURNS text
AS 'MODULE_PATHNAME', 'snowflake_seal_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_seal(bigint, bytea, text) IS 'an ID as text that reveals nothing of it';

CREATE FUNCTION snowflake_unseal(sealed text, key bytea, prefix text DEFAULT '') RETURNS bigint
AS 'MODULE_PATHNAME', 'snowflake_unseal_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION snowflake_unseal(text, bytea, text)
IS 'the ID that was sealed with this key and prefix, or null';
