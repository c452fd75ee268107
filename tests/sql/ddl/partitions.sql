-- Partitions share their parent's constraints and indexes.
create table reading (id int, day date not null, value int default 0 check (value >= 0), primary key (id, day)) partition by range (day);
create table reading_old partition of reading for values from (minvalue) to ('2020-01-01');
create table reading_2020 partition of reading (value default 20) for values from ('2020-01-01') to ('2021-01-01') partition by hash (id);
create table reading_2020_even partition of reading_2020 for values with (modulus 2, remainder 0);
create table reading_2020_odd partition of reading_2020 for values with (modulus 2, remainder 1);
create table reading_rest partition of reading default;
create index on reading (value);
select relname, relkind, pg_get_expr(relpartbound, oid), pg_get_partkeydef(oid) from pg_class where relname like 'reading%' order by 1;
select * from pg_partition_tree('reading') order by relid::text;
insert into reading values (1, '2019-05-05'), (2, '2020-05-05'), (3, '2022-05-05');
insert into reading_old values (4, '2020-05-05');
insert into reading_rest values (5, '2023-01-01', -1);
insert into reading_rest values (3, '2022-05-05');

-- No row may belong to two partitions.
create table bad partition of reading for values from ('2019-01-01') to ('2019-02-01');
create table bad partition of reading for values from ('2022-01-01') to ('2023-01-01');
create table bad partition of reading for values from ('2031-01-01') to ('2030-01-01');
create table bad partition of reading for values in ('2030-01-01');
create table bad partition of reading default;
create table bad partition of reading_2020 for values with (modulus 3, remainder 2);
create unique index on reading (id);

-- Changes to the parent reach every partition, and cannot be made to one alone.
alter table reading add note text default 'none';
alter table reading alter value type bigint;
alter table reading rename note to remark;
table reading_rest;
alter table reading_old add extra int;
alter table reading_old drop remark;
alter table reading_old drop constraint reading_value_check;
alter table reading drop day;
drop index reading_old_value_idx;

-- A table with the same columns, in any order, can be attached if its rows fit.
create table late (remark text, value bigint, day date not null, id int not null);
insert into late values ('late', 1, '2030-06-06', 6);
alter table reading attach partition late for values from ('2030-01-01') to ('2031-01-01');
alter table late add constraint reading_value_check check (value >= 0);
alter table reading attach partition late for values from ('2031-01-01') to ('2032-01-01');
alter table reading attach partition late for values from ('2030-01-01') to ('2031-01-01');
select * from reading order by id;
select indexname from pg_indexes where tablename = 'late' order by 1;

-- It cannot leave while a foreign key points at one of its rows.
create table alarm (id int, day date, foreign key (id, day) references reading);
insert into alarm values (6, '2030-06-06');
alter table reading detach partition late;
drop table late;
drop table alarm;
alter table reading detach partition late;
drop table reading;
select relname from pg_class where relnamespace = 'public'::regnamespace order by 1;

-- An index on only the parent is valid once every partition has one attached.
create table city (name text, country text) partition by list (country);
create table city_north partition of city for values in ('NO', 'SE', null);
create index city_name on only city (name);
select indisvalid from pg_index where indexrelid = 'city_name'::regclass;
create index city_north_name on city_north (name);
alter index city_name attach partition city_north_name;
select indisvalid from pg_index where indexrelid = 'city_name'::regclass;
select pg_get_partition_constraintdef('city_north'::regclass);
