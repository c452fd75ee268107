-- An index on a date or timestamp serves comparisons with the other two types, also where the clocks change.
set timezone = 'America/New_York';
create table plain (d date, t timestamp, z timestamptz);
insert into plain select g, g, g from (select generate_series(timestamp '2024-03-09 23:00', '2024-03-10 04:00', '30 min') union all select generate_series(timestamp '2024-11-02 23:00', '2024-11-03 03:00', '30 min') union all values (timestamp 'infinity'), ('-infinity'), (null)) s (g);
create table indexed as table plain;
create index on indexed (d);
create index on indexed (t);
create index on indexed (z);
create table probes as table plain;
insert into probes values ('5000000-01-01', '294276-12-31 23:00', '294276-12-31 23:00+00'), (null, null, '2024-11-03 05:15+00');
set enable_seqscan = off;
create function counted(source text, condition text) returns bigint language plpgsql as $$
declare total bigint;
begin
  execute format('select sum((select count(*) from %s x where %s)) from probes p', source, condition) into total;
  return total;
end $$;
-- PostgreSQL's own index misses rows in the hour that is skipped, so its answers come from the plain table.
select a, b, sum(counted(case when version() like '%Tarn%' then 'indexed' else 'plain' end, format('x.%s %s p.%s', a, o, b)))
from unnest('{d,t,z}'::text[]) a, unnest('{d,t,z}'::text[]) b, unnest('{<,<=,=,>=,>}'::text[]) o where a <> b group by 1, 2 order by 1, 2;
set tarn.executor = row;
create function plan(query text) returns setof text language plpgsql as $$ begin return query execute 'explain ' || query; end $$;
select count(*) from plan('select * from indexed where t > now()') line where line like '%Index Cond%';
