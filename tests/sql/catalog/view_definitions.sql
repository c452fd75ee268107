-- A view's query prints as PostgreSQL prints it.
create table team (id int primary key, name varchar(20), city text);
create table player (id int, team_id int, name text, goals int, joined date);
create view v01 as select id, name as title, 1 + id, 'x' as letter, upper(name) from team where city is not null order by 2 desc, lower(city) limit 5 offset 1;
create view v02 as select t.name, count(*), sum(p.goals) filter (where p.goals > 0) as goals, string_agg(distinct p.name, ',' order by p.name)
    from team t left join player p on p.team_id = t.id and p.goals > 0 group by t.id having count(*) > 1;
create view v03 as select id, p.goals from team join player p using (id) cross join generate_series(1, 2), team other;
create view v04 as select id from team union all select id from player union select 3 except (select 4 intersect select 5) order by 1;
create view v05 as with recursive counter (n) as (select 1 union all select n + 1 from counter where n < 3), few as materialized (select * from team)
    select n, few.name from counter, few;
create view v06 as select (select max(goals) from player where team_id = team.id) as best, array(select id from team) as ids
    from team where exists (select 1 from player) and id in (select team_id from player) and id > all (select 0);
create view v07 as select distinct on (team_id) name, rank() over w, sum(goals) over (partition by team_id order by joined rows between 1 preceding and current row)
    from player window w as (order by goals desc) order by team_id;
create view v08 as select s.total, v.* from (select sum(goals) from player) s (total), lateral (values (1, 'a'), (s.total, 'b')) v;
create view v09 as select team_id, name, grouping(team_id), case when count(*) > 1 then 'many' else 'one' end as size
    from player group by rollup (team_id), grouping sets ((name), ());
create view v10 as select * from unnest(array[1], array['a']) with ordinality u (n, l), jsonb_to_record('{}') r (x int);
create view v11 as values (1, 'a'), (2, 'b');
create view v12 as select team as whole, percentile_cont(0.5) within group (order by id) from team group by 1;
create view v13 as select name as id from team order by team.id for update skip locked;
select pg_get_viewdef(oid) from pg_class where relname ~ '^v\d\d$' order by relname;
select pg_get_viewdef(oid, true) from pg_class where relname ~ '^v\d\d$' order by relname;

-- It follows renames, and qualifies what the search path would miss.
alter table team rename name to label;
alter table team rename to club;
set search_path = '';
select pg_get_viewdef('public.v01'), pg_get_viewdef('public.v06');
reset search_path;

-- Joins keep their aliases, and columns get some where a later change would make USING mean something else.
create table l (k int, a int);
create table r (k bigint, b int);
create view j1 as select * from l join r using (k);
create view j2 as select a, z from l full join r using (k), l other (k, z) where z = b;
create view j3 as select * from (l natural left join r) j (key) order by key;
create view j4 as select k, a from l full join r using (k) as merged group by k, a;
alter table r rename k to key;
alter table l add b int;
select relname, pg_get_viewdef(oid, true) from pg_class where relname ~ '^j\d$' order by relname;
