-- What a column or a status takes from the query behind it.
create table words (plain text, coded text collate "C", label name, loose name collate "default");
create table derived as
select plain || 'x' as a, plain || coded as b, (plain || 'x')::name as c, label::text as d,
       upper(plain collate "POSIX") || coded as e, length(coded)::text as f, loose, label, 'x'::name as g
from words;
create view derived_view as select plain::name as a, lower(coded) as b, relname::text as c from words, pg_class;
select attrelid::regclass::text, attname, (select collname from pg_collation where oid = attcollation)
from pg_attribute where attrelid in ('words'::regclass, 'derived'::regclass, 'derived_view'::regclass) and attnum > 0
order by 1, attnum;
create view ranked as
select rank('a') within group (order by loose) as a, rank('a') within group (order by label) as b from words;
select pg_get_viewdef('ranked');
select * from ranked;

prepare one as select 1 as n;
create table nothing as execute one with no data;
select count(*) from nothing;

create domain inverse as float8 check (1 / value < 10);
select pg_input_is_valid('0.01', 'inverse'), pg_input_is_valid('x', 'inverse'), pg_input_is_valid('1', 'inverse');
select pg_input_is_valid('0', 'inverse');

create sequence counter;
select * from counter;
select nextval('counter'), nextval('counter');
select last_value, log_cnt > 0 from counter;
