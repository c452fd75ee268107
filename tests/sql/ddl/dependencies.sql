-- Nothing can be dropped from under what uses it, unless CASCADE says so.
create type mood as enum ('low', 'high');
create domain positive as int check (value > 0);
create sequence ticket;
create function twice(int) returns int immutable language sql as 'select $1 * 2';
create table base (id serial primary key, feeling mood, amount positive, number bigint default nextval('ticket'), check (twice(id) > 0));
create index base_twice on base (twice(id));
create table child (base_id int references base);
create view first_view as select id, feeling from base;
create view second_view as select id from first_view;
drop table base;
drop view first_view;
drop type mood;
drop domain positive;
drop sequence ticket;
drop function twice;
drop index base_pkey;
drop type base;
alter table base drop feeling;
drop schema public;

-- CASCADE takes only the parts that depend on the object.
drop sequence ticket cascade;
drop function twice cascade;
drop domain positive cascade;
select attname, atthasdef from pg_attribute where attrelid = 'base'::regclass and attnum > 0 and not attisdropped order by attnum;
select conname from pg_constraint where conrelid = 'base'::regclass order by 1;
drop type mood cascade;
select relname from pg_class where relnamespace = 'public'::regnamespace order by 1;
drop table base cascade;
select relname from pg_class where relnamespace = 'public'::regnamespace order by 1;
insert into child values (1);

-- Objects that depend only on each other can go together.
create table one (id int primary key);
create table two (id int references one);
drop table one, two;

-- The kind must match, and IF EXISTS forgives only absence.
drop view child;
drop view if exists child;
drop table if exists absent, nowhere.absent;
drop index absent;
drop function absent(int);
drop table pg_class;
drop type int4;

-- A schema takes its contents along, and even the first one can be replaced.
create schema box create table inside (a int) create view window_in as select a from inside;
create view outside as table box.window_in;
drop schema box cascade;
select to_regclass('outside');
drop schema public cascade;
create table homeless (a int);
create schema public;
create table housed (a int);

-- A view depends on the columns that it reads from a function's rows, and on no others.
create table wide (a int, b int, c int);
create function wide_rows() returns setof wide language sql as 'select * from wide';
create view narrow as select a, c from wide_rows();
insert into wide values (1, 2, 3);
alter table wide drop c;
alter table wide drop b;
table narrow;

-- Objects of a kind that cannot be created are simply absent.
drop rule if exists absent on wide;
drop aggregate if exists absent(int);
drop statistics absent;

-- A partitioned table cannot outlive a column of its key.
create domain region as text;
create table split (r region) partition by list (r);
drop domain region cascade;
select to_regclass('split');

-- What depends on a temporary table goes with it.
create temp table passing (a int);
create function passing_rows() returns setof passing language sql as 'select * from passing';
discard temp;
select to_regproc('passing_rows');
