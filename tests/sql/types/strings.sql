-- Positions count characters.
SELECT length('héllo'), octet_length('héllo'), substr('héllo', 0, 3), position('l' IN 'héllo'), reverse('héllo');
SELECT left('abc', -1), right('abc', -1), lpad('é', 4, 'xy'), rpad('abcd', 2), overlay('abcdef' PLACING 'X' FROM 2 FOR 3);
SELECT upper('straße é'), initcap('one TWO-three'), translate('abcd', 'abc', 'x'), trim(BOTH 'xy' FROM 'xyaxy');
SELECT split_part('a,b,c', ',', -1), string_to_array('a,,b', ',', ''), string_to_array('ab', NULL), chr(233), ascii('é');
SELECT substr('abc', 1, -1);
SELECT repeat('ab', 1000000000);

-- Trailing spaces of character(n) do not count, and only an explicit cast may cut a string.
SELECT 'a'::char(3) = 'a  '::char(5), length('a'::char(3)), 'a'::char(3) || 'b', 'abc'::varchar(2), 'a'::char(3) LIKE 'a';
CREATE TABLE short (code varchar(2));
INSERT INTO short VALUES ('ab   ');
INSERT INTO short VALUES ('abc');

SELECT 'a' || 1, true || 'b', concat(true, NULL, 1.50), concat_ws('-', VARIADIC ARRAY[1, NULL, 3]);
SELECT format('%2$s %1$I %L %% |%-4s|%*s|', 'a b', 'it''s', 3, 'x', 'y');
SELECT format('%s %s', 1);
SELECT quote_ident('select'), quote_literal(E'a\\b'), quote_nullable(NULL::int4), parse_ident('A."b c"');

SELECT 'abc' LIKE 'a_c', 'aXbXc' LIKE '%X%c', 'é' LIKE '_', 'a%' LIKE 'a!%' ESCAPE '!', 'ÉA' ILIKE 'é%', 'a' NOT LIKE '';
SELECT 'ab' LIKE 'a\';
SELECT 'abc' SIMILAR TO '(a|b)%', 'a.c' SIMILAR TO 'a.c', substring('foobar' SIMILAR '%#"o_b#"%' ESCAPE '#');

-- A match is the longest, unless the first quantifier is lazy.
SELECT substring('abcd' FROM 'a|ab|abc'), substring('XY1234Z' FROM 'Y*?([0-9]{1,3})'), regexp_match('abc01234xyz', '^(.*?)(\d+)(.*)$');
SELECT regexp_replace('a1b22', '(\d)+', '<\1\&>', 'g'), regexp_replace('aaa', 'a', 'X', 1, 2), regexp_replace('ab', '', '-', 'g');
SELECT regexp_split_to_array('a b  c', '\s*'), regexp_count('abab', 'AB', 1, 'i'), regexp_instr('abab', 'b', 1, 2, 1);
SELECT * FROM regexp_matches(E'a1\nb', '^(\w)(\d)?$', 'gn');
SELECT 'one two' ~ '\mtwo\M', 'abab' ~ '^(ab)\1$', 'ab' ~ 'a(?!b)', 'é' ~ '^[[:alpha:]]$', 'a+' ~ '***=a+';
SELECT 'a' ~ '(';

-- Bytes and bits.
SELECT 'a\000'::bytea || '\xff', encode('abc', 'base64'), decode('61 62', 'hex'), get_bit('\x02'::bytea, 1), 258::int2::bytea;
SELECT convert_to('é', 'LATIN1'), convert_from('\xc3a9', 'UTF8'), unistr('\0061\+01D11E'), normalize(U&'e\0301') = 'é';
SELECT convert_from('\xff', 'UTF8');
SELECT md5('abc'), sha224('abc'), crc32('abc'), crc32c('abc'), hashtext('a lock name'), hashint8(-5), hashtextextended('a', 1);
SELECT B'1100' & B'1010', ~B'10', B'1001' << 1, B'10' || B'1', 5::bit(4), B'1111'::int4, substring(B'10110' FROM 2 FOR 3);
SELECT B'1' | B'10';
