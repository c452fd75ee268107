create table t (c text collate "C", d text);
insert into t values ('', '');
select collation for (c), pg_collation_for(d), pg_collation_for(d || c), pg_collation_for(c collate "POSIX"), pg_collation_for('a') from t;
select pg_collation_for(1);
