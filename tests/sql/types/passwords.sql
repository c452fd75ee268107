create extension pgcrypto;
select crypt('', '$2a$04$abcdefghijklmnopqrstuv'), crypt(repeat('é', 50), '$2a$05$......................');
select crypt('right', hash) = hash, crypt('wrong', hash) = hash, left(hash, 7) from crypt('right', gen_salt('bf', 4)) hash;
select left(gen_salt('bf'), 7), gen_salt('bf') = gen_salt('bf');
select crypt('a', '$2a$03$abcdefghijklmnopqrstuv');
select crypt('a', '$2a$04$short');
select crypt('a', '');
select gen_salt('bf', 3);
select gen_salt('other');
