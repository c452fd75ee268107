-- NOT NULL skips reading the rows only when they cannot hold a NULL.
create table people (id int, name text);
insert into people values (1, 'a'), (2, null);
alter table people add score int not null default 5;
alter table people add lost int not null default null;
alter table people add lost int not null;
alter table people add rank int default 1;
update people set rank = null where id = 1;
alter table people alter rank set not null;
alter table people add constraint named check (name is not null) not valid;
alter table people alter name set not null;
alter table people add check (id > 0 or name is not null);
alter table people alter name set not null;
update people set name = 'b' where id = 2;
alter table people validate constraint named;
alter table people alter name set not null;
select * from people order by id;
