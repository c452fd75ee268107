-- A table gets every kind of constraint, under the names that PostgreSQL would choose.
create table maker (id serial primary key, code text not null unique, country char(2) default 'NO');
create table part (
    id bigint generated always as identity (start with 10 increment by 5),
    maker_id int references maker on delete cascade,
    code text references maker (code) on update set null deferrable initially deferred,
    width numeric(6, 2) check (width > 0),
    height int,
    area numeric generated always as (width * height) stored,
    check (height > 0 and width < 100),
    check (height < 50),
    check (height <> 13),
    primary key (id),
    unique (id),
    unique nulls not distinct (maker_id, code) include (height)
);
select conname, contype, pg_get_constraintdef(oid) from pg_constraint where conrelid = 'part'::regclass order by 1;
insert into maker (code) values ('a'), ('b') returning *;
insert into part (maker_id, code, width, height) values (1, 'a', 2.5, 4), (2, 'b', 1, 1) returning *;
insert into part (maker_id, height) values (3, 1);
insert into part (width) values (0);
insert into part (id) values (1);

-- Long names are shortened evenly, and a clash is numbered.
create table a_table_whose_name_goes_on_and_on_for_far_longer_than_is_wise (
    a_column_whose_name_is_not_much_shorter_than_that int unique,
    a_column_whose_name_is_not_much_shorter_than_this serial unique
);
select relname from pg_class where relname like 'a\_table%' order by 1;

-- Definitions that make no sense are refused.
create table maker (a int);
create table if not exists maker (a int);
create table bad (a int, a text);
create table bad (a int primary key, b int primary key);
create table bad (a int null not null);
create table bad (a int default 1 default 2);
create table bad (a int default 'x');
create table bad (a int default (select 1));
create table bad (a int, b int default a);
create table bad (a record);
create table bad (ctid int);
create table bad (a text generated always as identity);
create table bad (a int generated always as (random()) stored);
create table bad (a int, unique (b));
create table bad (a json primary key);
create table bad (a text references maker);
create table bad (a int references maker (country));
create table bad (a int check (a));
create table bad (a int) with (fillfactor = 5);
create table nowhere.bad (a int);
create temp table public.bad (a int);
create temp table bad (a int references maker);

-- LIKE copies what it is asked to.
create table bare (like part);
create table whole (note text, like part including all);
select attrelid::regclass::text, attname, attnotnull, attidentity, attgenerated
from pg_attribute where attrelid in ('bare'::regclass, 'whole'::regclass) and attnum > 0 order by 1, attnum;
select conname, pg_get_constraintdef(oid) from pg_constraint where conrelid = 'whole'::regclass order by 1;
insert into whole (width, height) values (2, 3) returning id, area;

-- A query can define a table.
create table copied (key) as select id, code from maker;
select id * 2 as twice into doubled from maker;
create table empty as table maker with no data;
select * from copied, doubled order by 1, 3;
select count(*) from empty;

-- TRUNCATE respects foreign keys, and can be rolled back.
truncate maker;
begin;
truncate maker restart identity cascade;
insert into maker (code) values ('z') returning id;
select count(*) from part;
rollback;
insert into maker (code) values ('c') returning id;
select count(*) from part;

-- So can any other DDL.
begin;
create table kept (a int primary key);
savepoint before_drop;
drop table kept, copied;
rollback to before_drop;
insert into kept values (1);
commit;
select a, (select count(*) from copied) from kept;
begin read only;
create table bad (a int);
rollback;

-- Temporary tables hide others, and act at each commit.
create temp table kept (b text) on commit delete rows;
begin;
create temp table brief (a int) on commit drop;
insert into kept values ('for now');
table kept;
commit;
table kept;
table brief;
discard temp;
table kept;
