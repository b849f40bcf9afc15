SELECT id, snowflake_encode(id) AS base32, snowflake_encode(id, 'BASE62') AS base62
FROM unnest('{0,61,1541815603606036480,9223372036854775807}'::bigint[]) AS id;

-- As people paste them.
SELECT DISTINCT snowflake_decode(pasted)
FROM unnest(ARRAY['1ASD13XH1F800', ' 1asd13xh1f800 ', E'1ASD-13XH-1F800\r\n', 'IASDl3XH1F8Oo']) AS pasted;
SELECT snowflake_decode(E'\t1ptWyK4WgZU ', 'base62');

SELECT snowflake_encode(-1);
SELECT snowflake_encode(1, 'base64');
SELECT snowflake_decode('8000000000000');
SELECT snowflake_decode('zzzzzzzzzzz', 'base62');
SELECT snowflake_decode('1ASD13XH1F80U');
SELECT snowflake_decode('1ASD13XH1F80');
SELECT snowflake_decode(repeat('0', 1000000));

-- Worker 1 with sequence 23, and worker 12 with sequence 3, in one millisecond.
SELECT serial, created_at, worker_id, sequence
FROM unnest('{SO20220629000740105001017," so2022062900074010500c003 "}'::text[]) AS serial,
     snowflake_parse(snowflake_serial_id(serial, '8 hours'));

-- A serial number is its ID, whatever the session's zone.
SET timezone = 'America/St_Johns';
SELECT prefix, length(serial), snowflake_serial_id(serial, '-3:30') = snowflake_last() AS reads_back,
       substr(serial, length(prefix) + 1, 17)
       = to_char(snowflake_time(snowflake_serial_id(serial, '-3:30')) AT TIME ZONE interval '-3:30',
                 'YYYYMMDDHH24MISSMS') AS shows_time
FROM unnest('{"",7,SO-}'::text[]) AS prefix, snowflake_serial(prefix, '-3:30') AS serial;
SELECT length(snowflake_serial('订单号'));
RESET timezone;

SELECT snowflake_serial('ORDER');
SELECT snowflake_serial('', '19 hours');
SELECT snowflake_serial('', '1 month');
SELECT snowflake_serial('', '8');
SELECT snowflake_serial_id('2022062900074010500101');
SELECT snowflake_serial_id('20220230000740105001017');
SELECT snowflake_serial_id('20220629000740105FFFFFF');
SELECT snowflake_serial_id('20020629000740105001017');
