-- Stored expressions print as PostgreSQL prints them, plainly and prettily.
create type pair as (x int, y text);
create table sample (
    a int default -1,
    b bigint default 1,
    c numeric(5, 2) default 1.5,
    d varchar(10) default 'it''s',
    e text default 'a' || 'b',
    f timestamptz default current_timestamp(3),
    g date default now(),
    h int[] default array[1, 2],
    i jsonb default '{"a": 1}',
    j pair default row(1, 'y')::pair,
    k float8 default 2 * pi(),
    l char(3) default 'x',
    m boolean default (not false),
    n interval default '1 day'::interval * 2,
    o varchar(5) default null,
    p text[] default '{}'::text[],
    q uuid default gen_random_uuid(),
    r timestamp default (now() at time zone 'utc'),
    constraint c01 check (a + b * 2 > (a - b) * (a - (b - 1))),
    constraint c02 check (a > 0 and (b > 0 or not m) or a is null),
    constraint c03 check (d in ('a', 'b') and e not in ('c', 'd') and a in (1)),
    constraint c04 check (a between 1 and 10 and c not between 1 and 2.5),
    constraint c05 check (d like 'a%' and e ~* '^b' and l <> ''),
    constraint c06 check (case when a > 0 then b when a < 0 then 0 end > 0),
    constraint c07 check (case d when 'a' then true else m is not true end),
    constraint c08 check (coalesce(a, b, 0) = greatest(a, 1) and nullif(e, '') is distinct from d),
    constraint c09 check (h[1] = any (h[1:2]) and (j).x > 0 and (i ->> 'a')::int < 5),
    constraint c10 check (extract(year from g) > 2000 and substring(e from 1 for 2) = trim(d) and position('a' in e) = 0),
    constraint c11 check ((a, b) < (1, 2) and -a < +b and e collate "C" > 'a'),
    constraint c12 check (a::text = d::varchar(3) and c::int = 1e3 and k > 0.5 and b < 10000000000),
    constraint c13 check (jsonb_extract_path_text(i, 'a', 'b') = concat(a, e) and length(d) > 0),
    constraint c14 check (f > '2020-01-01' and g < '2030-01-01'::date + 1 and e similar to 'a|b')
);
select attname, pg_get_expr(adbin, adrelid), pg_get_expr(adbin, adrelid, true)
from pg_attrdef join pg_attribute on (attrelid, attnum) = (adrelid, adnum) where adrelid = 'sample'::regclass order by adnum;
select pg_get_constraintdef(oid) from pg_constraint where conrelid = 'sample'::regclass order by conname;
select pg_get_constraintdef(oid, true) from pg_constraint where conrelid = 'sample'::regclass order by conname;

create unique index i1 on sample (a desc nulls last, lower(d), (a + 1), e collate "C" text_pattern_ops) include (b) where m and a > 0;
create index i2 on sample using gin (i jsonb_path_ops);
create index i3 on sample using hash (e) with (fillfactor = 50);
create index "I 4" on sample ((i ->> 'a'), (d::text), coalesce(a, 0) nulls first);
select pg_get_indexdef(indexrelid), pg_get_indexdef(indexrelid, 0, true), pg_get_indexdef(indexrelid, 2, false),
    pg_get_expr(indexprs, indrelid), pg_get_expr(indpred, indrelid), indkey, indoption, indcollation
from pg_index where indrelid = 'sample'::regclass order by indexrelid;

create function noop() returns trigger language plpgsql as $$ begin return new; end $$;
create trigger t1 before update of a, b or insert on sample for each row when (new.a > 0 and new.* is not null) execute function noop(1, 'x');
create trigger t2 after update on sample referencing new table as n old table as o execute procedure noop();
create constraint trigger t3 after delete on sample initially deferred for each row execute function noop();
select pg_get_triggerdef(oid), pg_get_triggerdef(oid, true), tgtype from pg_trigger where tgrelid = 'sample'::regclass order by tgname;

create policy mine on sample using (e = current_user and exists (select from sample s where s.a = sample.b)) with check (m);
select qual, with_check, roles, cmd from pg_policies;

create function f1(a int, variadic rest text[] default '{}', out b int, out text) language sql stable strict cost 5
set search_path = public, pg_temp as 'select 1, null';
create function f2(a int, b int) returns table (x int) language sql rows 3 begin atomic select $1 + b; end;
create function f3(n int) returns int immutable parallel safe return n + 1;
create procedure f4(inout total int, step int) language sql security definer
begin atomic
    insert into sample (a, b) values (total, step);
    update sample set a = a + step where b = 1;
    delete from sample where a is null;
    select count(*)::int from sample;
end;
select pg_get_functiondef(oid), pg_get_function_identity_arguments(oid), pg_get_function_result(oid), oid::regprocedure
from pg_proc where proname ~ '^(f\d|noop)$' order by proname;

select format_type(ty, modifier) from (values (1043, 14), (1042, -1), (1042, null), (1700, 327686), (1015, 9), (1184, 3), (18, null), (0, null)) v (ty, modifier);
