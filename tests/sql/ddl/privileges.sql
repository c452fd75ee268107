-- A role can do only what it has been granted.
create role privileges_owner;
create role privileges_clerk;
create role privileges_staff;
grant create on schema public to privileges_owner;
set role privileges_owner;
create table ledger (id serial, amount int, secret text);
insert into ledger values (default, 5, 'x');
grant select (id, amount), update (amount) on ledger to privileges_clerk;
grant insert on ledger to privileges_staff with grant option;
set role privileges_clerk;
select id, amount from ledger;
select * from ledger;
update ledger set amount = 6 where id = 1;
update ledger set amount = 7 where secret = 'x';
insert into ledger values (2);
truncate ledger;
alter table ledger add a int;
drop table ledger;
create table mine (a int);
create role privileges_other;
select rolpassword from pg_authid;
select column_name from information_schema.columns where table_name = 'ledger' order by 1;

-- Members inherit, and a sequence has privileges of its own.
reset role;
grant privileges_staff to privileges_clerk;
grant privileges_clerk to privileges_staff;
set role privileges_clerk;
insert into ledger values (2);
insert into ledger (amount) values (3);
select has_table_privilege('ledger', 'insert'), has_table_privilege('ledger', 'select'), has_column_privilege('ledger', 'id', 'select'),
    pg_has_role('privileges_staff', 'usage'), pg_has_role('privileges_owner', 'member');

-- What was passed on goes only with CASCADE.
set role privileges_staff;
grant insert on ledger to public;
set role privileges_owner;
select relacl from pg_class where relname = 'ledger';
revoke insert on ledger from privileges_staff;
revoke insert on ledger from privileges_staff cascade;
select relacl from pg_class where relname = 'ledger';
grant usage on ledger to public;

-- Default privileges apply to what is created later.
alter default privileges in schema public grant select on tables to privileges_staff;
alter default privileges revoke execute on functions from public;
create table later (a int);
create function peek() returns text security definer language sql as 'select min(secret) from ledger';
create view peephole as select count(secret) from ledger;
set role privileges_clerk;
table later;
table peephole;
select peek();
set role privileges_owner;
grant execute on function peek to privileges_clerk;
set role privileges_clerk;
select peek();

-- Policies choose the rows.
set role privileges_owner;
alter table ledger enable row level security;
create policy small on ledger for select to privileges_staff using (amount < 100);
create policy small on ledger using (true);
create policy bad on ledger for insert using (true);
set role privileges_clerk;
select id from ledger;

-- A role is dropped once nothing is its own.
reset role;
drop role privileges_owner;
reassign owned by privileges_owner to privileges_staff;
select tableowner from pg_tables where tablename = 'ledger';
drop owned by privileges_owner;
drop owned by privileges_clerk, privileges_staff;
drop role privileges_owner, privileges_clerk, privileges_staff;
select count(*) from pg_class where relnamespace = 'public'::regnamespace;
