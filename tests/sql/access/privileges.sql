-- Privileges on columns and routines, wherever a statement can reach them.
create role priv_owner;
create role priv_user;
create role priv_other;
grant create on schema public to public;
create function failure(statement text) returns text language plpgsql as $$
declare detail text;
begin execute statement; return 'ok';
exception when others then get stacked diagnostics detail = pg_exception_detail; return sqlstate || ' ' || detail;
end $$;
set role priv_owner;
create table t (id int primary key, a int unique check (a < 100), secret text);
insert into t values (1, 1, 'x'), (2, 2, 'y');
create table closed (a int);
grant select (id, a), update (a), insert (id, a) on t to priv_user;
create function private(int) returns int immutable language plpgsql as 'begin return $1; end';
revoke execute on function private from public;
create domain checked as int check (private(value) > 0);
create table uses (a int check (private(a) > 0));
create table fills (a int default private(1), b int);
create table indexed (a int);
create index on indexed (private(a));
insert into indexed values (1);
grant all on uses, fills, indexed to priv_user;
set role priv_user;
select ctid from t;
select tableoid from t;
select t from t;
update t set a = a returning old.secret;
merge into closed using (select 1) s on true when matched then do nothing;
select failure('update t set a = 200 where id = 1');
select failure('update t set a = 2 where id = 1');
-- Expressions that are no part of a query.
insert into uses values (1);
insert into indexed values (1);
delete from indexed;
select 1::checked;
copy fills (b) from stdin;
1
\.
prepare p(int) as select $1;
execute p(private(1));
create table mine (a int);
insert into mine values (1);
create index on mine (private(a));
alter table mine add check (private(a) > 0);
alter table mine add b int default private(1);
-- A view does not let its owner lock what it may not.
create view over_closed as select * from closed;
begin;
lock over_closed;
rollback;
-- Grant options cannot go round in a circle.
set role priv_owner;
grant select on closed to priv_user with grant option;
set role priv_user;
grant select on closed to priv_other with grant option;
set role priv_other;
grant select on closed to priv_user with grant option;
set role priv_owner;
revoke select on closed from priv_user cascade;
set role priv_other;
select * from closed;
reset role;
-- Memberships go with the right to grant them.
grant priv_owner to priv_user with admin option;
set role priv_user;
grant priv_owner to priv_other;
reset role;
revoke priv_owner from priv_user;
revoke priv_owner from priv_user cascade;
select pg_has_role('priv_other', 'priv_owner', 'member');
-- A partition may have another owner than its parent.
create table whole (a int) partition by list (a);
create table part partition of whole default;
alter table whole owner to priv_user;
create function nothing() returns trigger language plpgsql as 'begin return new; end';
set role priv_user;
alter table whole add check (a > 0);
alter table whole rename a to b;
create trigger t before insert on whole for each row execute function nothing();
alter table whole detach partition part;
reset role;
grant usage on language plpgsql to priv_user;
grant execute on function lower(text) to priv_user;
grant select on function lower(text) to priv_user;
drop owned by priv_owner, priv_user, priv_other cascade;
drop role priv_owner, priv_user, priv_other;
