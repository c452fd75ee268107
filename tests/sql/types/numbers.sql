-- Integers keep their width, and overflow is an error.
SELECT 1::int2 + 1::int2, 1::int2 + 1, 1 + 1::int8, 7 / 2, -7 / 2, -7 % 3, 1 << 31, 1::int2 << 15;
SELECT 32767::int2 + 1::int2;
SELECT (-2147483648)::int4 / -1;
SELECT (-9223372036854775808)::int8 % -1, gcd(12, -18), lcm(4::int8, 6), to_hex(-1), to_bin(5::int8);
SELECT 1 / 0;
SELECT '0x1F'::int4, '1_000'::int8, ' -0b101 '::int2, '010'::oid, (-1)::oid;

-- Floats round to even, numerics away from zero.
SELECT 2.5::float8::int4, 3.5::float4::int2, 2.5::int4, -2.5::int8, round(2.5::float8), round(2.5), trunc(-1.99, 1);
SELECT 0.1::float8 + 0.2, 1e15::float8, 1e-5::float4, 'nan'::float8 > 'inf'::float8, 0.1::float4::numeric;
SELECT 1e308::float8 * 10;
SELECT 1e-300::float8::float4;
SELECT sind(30), cosd(60), tand(45), acosd(0.5), atan2d(1, -1), cbrt(8), 2 ^ 10, sign(-0.0::float8);
SELECT sqrt(-1);
SELECT ln(0);

-- The scale of a numeric result follows from its operands.
SELECT 1.50 + 2.125, 1.50 * 2.125, 1 / 3.0, 10000000 / 3.0, 10 % 3.3, div(10, 3.3), 2.0 ^ 0.5, 2.0 ^ -2;
SELECT sqrt(2.0), exp(1.0), ln(10.0), log(2.0, 1024), factorial(25), round(1234.5, -2), trim_scale(1.500);
SELECT 'inf'::numeric + '-inf', 1 / 'inf'::numeric, 99.95::numeric(4, 1), 1234::numeric(2, -2);
SELECT 999.95::numeric(4, 1);
SELECT 'nan'::numeric::int4;
SELECT width_bucket(5.35, 0.024, 10.06, 5), width_bucket(1::float8, 10, 0, 5), width_bucket(7, ARRAY[1, 5, 9]);
SELECT '$1,234.565'::money, '(3)'::money * 2, 7::money / 2::money, 1.005::money::numeric;

-- Templates.
SELECT to_char(-1234.567, '9,999.99'), to_char(0.5, 'FM90.00'), to_char(12, '000'), to_char(-12, '999PR');
SELECT to_char(1e6, '999'), to_char(22, 'FM99th'), to_char(1994, 'FMRN'), to_char(0.00123, '9.9EEEE'), to_char(5, 'S9');
SELECT to_number('-12,345.6', '99G999D9'), to_number('<5>', '9PR'), to_number('xiv', 'RN');
SELECT to_char(1, '9.9.9');
SELECT pg_size_pretty(10239::int8), pg_size_pretty(10240::int8), pg_size_pretty(1e13), pg_size_bytes('1.5 GB');
SELECT * FROM generate_series(1.0, 2, 0.4);
SELECT * FROM generate_series(9223372036854775806, 9223372036854775807);
SELECT pg_input_is_valid('1x', 'int4'), (pg_input_error_info('70000', 'int2')).*;
SELECT to_char('inf'::float4, 'MI99.99'), to_char('nan'::numeric, '9999.9');
