-- A view can be replaced by one with more columns.
create table stock (id int primary key, count int);
insert into stock values (1, 10), (2, 0);
create view present (item) as select id from stock where count > 0;
create or replace view present as select id from stock;
create or replace view present (item) as select id::text from stock;
create or replace view present (item) as select id, count from stock where count > 0 with check option;
insert into present values (3, 0);
insert into present values (3, 3);
create view total as select sum(count) from stock with check option;
create view twice as select id, id from stock;

-- It keeps the columns that the table had.
create view everything as table stock;
alter table stock add note text;
alter table stock rename count to amount;
select * from everything order by id;

-- A view of a temporary table is temporary.
create temp table scratch (a int);
create view on_scratch as table scratch;
select relpersistence from pg_class where relname = 'on_scratch';

-- A materialized view changes only when it is refreshed.
create materialized view summary as select id % 2 as parity, sum(amount) from stock group by 1 with no data;
table summary;
refresh materialized view summary;
update stock set amount = amount + 1;
select * from summary order by 1;
refresh materialized view concurrently summary;
create unique index on summary (parity);
refresh materialized view concurrently summary;
select * from summary where parity = 1;
delete from summary;
refresh materialized view stock;

-- Indexes are checked against the rows and their own rules.
create unique index on stock ((amount * 0));
create index on stock (random());
create index on stock using hash (id, amount);
create index on stock using gin (id);
create index on stock (id text_pattern_ops);
create index on everything (id);
begin;
create index concurrently on stock (amount);
rollback;
create index concurrently on stock (amount desc, lower(note), (id + 1), (id + 2));
reindex table stock;
reindex table concurrently stock;
create index passing on stock (note);
reindex index concurrently passing;
drop index concurrently passing;
select indexname from pg_indexes where tablename = 'stock' order by 1;
select id from stock where amount = 11;
