-- An enum gains and renames labels without touching stored values.
create type size as enum ('small', 'large');
create table shirt (fit size default 'large' primary key);
insert into shirt values ('small'), (default);
alter type size add value 'medium' before 'large';
alter type size add value if not exists 'small';
alter type size add value 'small';
alter type size rename value 'large' to 'big';
insert into shirt values ('medium');
select * from shirt order by fit;
select pg_get_expr(adbin, adrelid) from pg_attrdef where adrelid = 'shirt'::regclass;
select enumlabel, enumsortorder from pg_enum where enumtypid = 'size'::regtype order by 2;
create table size (a int);

-- A domain's new constraints are checked against every column that has it.
create domain percent as int default 50 check (value between 0 and 100);
create domain even_percent as percent check (value % 2 = 0);
create table score (id int, plain percent, even even_percent);
insert into score values (1, default, default), (2, null, 98);
alter domain percent set not null;
alter domain percent add check (value < 90);
alter domain percent add constraint modest check (value < 90) not valid;
insert into score values (3, 95);
alter domain percent validate constraint modest;
alter domain percent drop constraint modest;
alter table score add extra percent;
select * from score order by id;
select conname, pg_get_constraintdef(oid) from pg_constraint where contypid = 'percent'::regtype;

-- A composite type gains and loses fields in place.
create type place as (street text, number int);
create table home (address place);
insert into home values (('High Street', 1));
alter type place add attribute city text, drop attribute number;
alter type place rename attribute street to road;
select address, (address).road from home;
alter type place alter attribute city type varchar;
alter type place add attribute again place;

-- A sequence's options are checked, and changing it can be rolled back.
create sequence countdown as smallint increment -2 minvalue 1 maxvalue 5 cycle;
select nextval('countdown') from generate_series(1, 4);
begin;
alter sequence countdown restart with 2 no cycle;
select nextval('countdown');
select nextval('countdown');
rollback;
select nextval('countdown');
create sequence bad increment 0;
create sequence bad as smallint maxvalue 40000;
create sequence bad start 0;
select sequencename, data_type, start_value, last_value from pg_sequences;

-- A routine can be replaced only by one that its callers can still call.
create function area(width int, height int default 1) returns int language sql return width * height;
create function area(int, int) returns int language sql return 0;
create or replace function area(width int, height int default 1) returns bigint language sql return 0;
create or replace function area(side int, height int default 1) returns int language sql return 0;
create or replace function area(width int, height int default 2) returns int language sql return width * height;
create function area(radius numeric) returns numeric language sql return 3 * radius * radius;
create function bad(a int default 1, b int) returns int language sql return 0;
create function bad(a int) returns anyelement language sql as 'select 1';
drop function area;
drop procedure area(numeric);
alter function area(numeric) rename to disc;
select area(3), disc(2);

-- An index on composite values still finds them after their type has changed.
create type spot as (x int, y int);
create table marker (at spot primary key);
insert into marker values ((1, 2)), ((1, 3));
alter type spot add attribute z int;
insert into marker values ((1, 2, null));
select * from marker where at = (1, 3, null)::spot;
delete from marker where at = (1, 3, null)::spot;
alter type spot drop attribute y;
select * from marker where at = (1, null)::spot;
