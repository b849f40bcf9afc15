-- The spellings themselves are tried in arith/tests/text/pasted.rs.
SELECT DISTINCT snowflake_id(pasted)
FROM unnest(ARRAY['1541815603606036481', E'\ufeff“1\u202f541\u202f815\u202f603\u202f606\u202f036\u202f481”\r\n',
                  '="1541815603606036481"', '''1541815603606036481', '1_541_815_603_606_036_481L']) AS pasted;

-- Each type finds its overload, except one that has lost digits already.
SELECT snowflake_id('1,000') AS literal, snowflake_id('1,000'::varchar) AS varchar,
       snowflake_id(7::smallint) AS smallint, snowflake_id(7) AS integer,
       snowflake_id(-9223372036854775807) AS bigint, snowflake_id(1.000) AS scaled,
       snowflake_id(18446744073709551615) AS unsigned, snowflake_id(NULL) IS NULL AS "null";
\set VERBOSITY sqlstate
SELECT snowflake_id(1541815603606036481::float8);
\set VERBOSITY verbose
SELECT snowflake_id(1541815603606036481::float8::text);
SELECT snowflake_id(1541815603606036481::float8::numeric);
SELECT snowflake_id('1541815603606036480.0');
SELECT count(snowflake_id(1541815603606030000 + n * 10000)) AS warned_once FROM generate_series(1, 50) AS n;

SELECT snowflake_id('2.13641E+18');
SELECT snowflake_id('');
SELECT snowflake_id('1541815603606036480, 1541815603606036481');
SELECT snowflake_id('1,541,81,603');
SELECT snowflake_id('1.234');
SELECT snowflake_id(1.234);
SELECT snowflake_id('1ASD13XH1F800');
SELECT snowflake_id('NaN'::numeric);
SELECT snowflake_id(18446744073709551616);
SELECT snowflake_id(1e100000);
SELECT snowflake_id(repeat('0', 1000000));

-- The first row for each form. Later rows depend on the date.
SELECT pasted, first.*
FROM unnest('{"1 541 815 603 606 036 480",1asd-13xh-1f800,1ptWyK4WgZU,SO-20220628-160740105-17A000,
              1541815603605513282,017f22e2-79b0-7cc3-98c4-dc0c0c07398f,
              d01c25cc-63a7-47cc-b5ba-018e5f3bff48,919108f7-52d1-4320-9bac-f847db4148a8}'::text[]) AS pasted,
     LATERAL (SELECT * FROM snowflake_inspect(pasted) LIMIT 1) AS first;
SELECT form, id FROM snowflake_inspect('2pee3ocUrQ') LIMIT 1;
SELECT form, id FROM snowflake_inspect(1541815603606036480.000) LIMIT 1;
SELECT form, id FROM snowflake_inspect(20220628160740105001017) LIMIT 1;
SELECT form, id FROM snowflake_inspect('1541815603606030000') LIMIT 1;
SELECT count(*) FROM unnest('{0,42,2147483647,12345678901}'::bigint[]) AS old, snowflake_inspect(old);

SET timezone = '<-0330>+3:30';
SELECT form, id FROM snowflake_inspect(snowflake_serial_of(1541815603606036480, 'SO', '-3:30'))
WHERE layout = 'twitter';
RESET timezone;

SELECT pasted, first.*
FROM unnest('{01ARZ3NDEKTSV4RRFFQ69G5FAV,user_01h455vb4pex5vsknk084sn02q,"Order #1541815603606036480",
              https://shop.example/orders/1541815603606036480}'::text[]) AS pasted,
     LATERAL (SELECT * FROM snowflake_inspect(pasted) LIMIT 1) AS first;
SELECT * FROM snowflake_inspect('1541815603606036480 replaces 1541815603606036481');
SELECT * FROM snowflake_inspect(repeat('1 ', 1000000));
SELECT * FROM snowflake_inspect('not an ID');
SELECT * FROM snowflake_inspect('2.13641E+18');
SELECT * FROM snowflake_inspect('SO20220230000740105001017');
SELECT * FROM snowflake_inspect(0.5);

SELECT serial = snowflake_serial_of(snowflake_last(), '订单', '8 hours') AS agrees
FROM snowflake_serial('订单', '8 hours') AS serial;
SELECT snowflake_serial_of(1541815603606036480), snowflake_serial_id(snowflake_serial_of(42));
SELECT snowflake_serial_of(-1);
SELECT snowflake_serial_of(1, 'ORDER');
SELECT snowflake_serial_of(1, '', '19 hours');
