-- No two bookings of one room may overlap.
create table booking (id int, room int, during int4range, cancelled boolean default false, exclude using gist (room with =, during with &&));
create extension btree_gist;
create table booking (
    id int, room int, during int4range, cancelled boolean default false,
    exclude using gist (room with =, during with &&) where (not cancelled)
);
select conname, contype, conkey, pg_get_constraintdef(oid), pg_get_indexdef(conindid) from pg_constraint where conrelid = 'booking'::regclass;
insert into booking values (1, 1, '[10,20)'), (2, 1, '[20,30)'), (3, 2, '[10,30)'), (4, 1, 'empty'), (5, 1, null), (6, null, '[10,20)');
insert into booking values (7, 1, '[15,16)');
insert into booking values (7, 1, '[5,11)');
insert into booking values (7, 1, '(,)');
insert into booking values (7, 1, '[10,20)');
insert into booking values (7, 1, '[40,90)'), (8, 1, '[50,51)'), (9, 1, '[60,61)');
insert into booking values (7, 1, '[15,16)', true), (8, 1, 'empty', false), (9, null, '[10,20)', false);
update booking set cancelled = false where id = 7;
update booking set during = '[10,21)' where id = 1;
update booking set during = '[9,20)' where id = 1;
insert into booking values (10, 1, '[29,35)'), (11, 1, '[30,35)'), (12, 1, '[34,36)') on conflict do nothing returning id;
insert into booking values (13, 1, '[29,35)') on conflict on constraint booking_room_during_excl do update set id = 0;

-- The constraint is checked on old rows, and follows a change of type.
alter table booking add exclude using gist (during with &&);
alter table booking alter room type bigint;
insert into booking values (14, 2, '[29,35)');
alter table booking alter room type int using 1;
alter table booking add exclude (id with <);
alter table booking add exclude using gin (id with =);

-- Other operators, and checks at the commit.
create table cage (number int, animal text, exclude using gist (number with =, animal with <>) deferrable initially deferred);
insert into cage values (1, 'zebra'), (1, 'zebra'), (2, 'lion');
insert into cage values (1, 'lion');
begin;
insert into cage values (1, 'lion');
delete from cage where animal = 'zebra';
commit;
select * from cage order by 1;
