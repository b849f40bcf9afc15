-- Picking a node from a ring.

CREATE FUNCTION ketama_node(key text, nodes text[]) RETURNS text
AS 'MODULE_PATHNAME', 'ketama_node_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ketama_node(text, text[]) IS 'the node of a key on a ketama ring';

CREATE FUNCTION ketama_node(key text, nodes text[], weights integer[]) RETURNS text
AS 'MODULE_PATHNAME', 'ketama_node_weighted_wrapper' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ketama_node(text, text[], integer[])
IS 'the node of a key on a ketama ring of weighted nodes';

-- Not STRICT, since null weights stand for equal ones.
CREATE FUNCTION ketama_node(key text, nodes text[], weights integer[], style text) RETURNS text
AS 'MODULE_PATHNAME', 'ketama_node_styled_wrapper' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ketama_node(text, text[], integer[], text)
IS 'the node of a key on a ring of style libketama or stable';
