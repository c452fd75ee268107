-- Changes to a table whose partitions have other layouts than its own.
create table t (id int generated always as identity, k int, v int check (v >= 0), twice int generated always as (v * 2) stored) partition by list (k);
create table t1 partition of t for values in (1);
create table t2 (twice int generated always as (v * 3) stored, v int constraint t_v_check check (v >= 0), k int, id int not null);
alter table t attach partition t2 for values in (2);
create table rest partition of t default;
create table log (entry text);
create function note_row() returns trigger language plpgsql as 'begin insert into log values (new::text); return new; end';
create function note_rows() returns trigger language plpgsql as 'begin insert into log select n::text from n; return null; end';
create trigger a before insert or update on t for each row execute function note_row();
create trigger b after update on t referencing new table n execute function note_rows();
copy t (k, v) from stdin where v > 0;
1	0
1	5
\.
update t set k = 2 returning old.tableoid::regclass, new.tableoid::regclass, *;
select * from log order by 1;
do $$ declare detail text; begin update t set v = -1;
exception when check_violation then get stacked diagnostics detail = pg_exception_detail; insert into log values (detail); end $$;
select * from log where entry like 'Failing%';
alter table t detach partition t2 concurrently;
-- An index that some partition lacks enforces nothing.
create unique index on only t (k);
insert into t (k) values (1), (1) on conflict (k) do nothing;
create table refers (k int references t (k));
create type mood as enum ('sad');
create table moods (m mood) partition by list (m);
create table sad partition of moods for values in ('sad');
alter type mood rename value 'sad' to 'blue';
select pg_get_expr(relpartbound, oid) from pg_class where relname = 'sad';
