//! Sends conversations with seeded damage. Whatever the server answers, it must not be an internal error.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::analytics::seeds;
use crate::harness::{Tarn, ask};
use crate::wire::*;

const CONVERSATIONS_PER_SEED: usize = 60;

fn conversations() -> [Vec<Vec<u8>>; 5] {
    let copy = |format: &str, data: &[u8]| {
        vec![query(&format!("COPY t FROM STDIN (FORMAT {format})")), message(b'd', &[data]), message(b'c', &[])]
    };
    let select = parse("s", "SELECT $1::int4, $2::text FROM generate_series(1, 3)");
    let bind = bind_as("p", "s", &[&[0, 0, 0, 7], b"text"], 1);
    let close = message(b'C', &[b"Pp\0"]);
    [
        vec![select, describe(b'S', "s"), bind, describe(b'P', "p"), execute("p", 2), execute("p", 0), close, sync()],
        vec![query("BEGIN"), run("INSERT INTO t VALUES (1, '{a}')"), message(b'H', &[]), sync(), query("END")],
        copy("text", b"1\t{a,\"b\\\\\\\\\"}\n\\N\t\\x7b\\175\n\\.\n"),
        copy("csv", b"1,\"{a,\"\"b\"\"}\"\r\n,\r\n"),
        copy("binary", b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\x04\0\0\0\x01\xff\xff\xff\xff\xff\xff"),
    ]
}

fn damage(messages: &mut Vec<Vec<u8>>, random: &mut Xoshiro256PlusPlus) {
    let [at, other] = [(); 2].map(|()| random.random_range(0..messages.len()));
    let (mut kind, mut body) = (messages[at][0], messages[at][5..].to_vec());
    let place = random.random_range(0..=body.len());
    let byte = [0, 1, 0x7f, 0x80, 0xff, random.random()][random.random_range(0..6)];
    match random.random_range(0..12) {
        0 => return messages.swap(at, other),
        1 => return messages.insert(other, messages[at].clone()),
        2 => return messages[at][random.random_range(0..5)] = byte,
        3 => kind = b"QPBDECHSFdcfp"[random.random_range(0..13)],
        4 => body.truncate(place),
        5 | 6 => body.insert(place, byte),
        _ => body.iter_mut().skip(place).take(random.random_range(1..=4)).for_each(|old| *old = byte),
    }
    messages[at] = message(kind, &[&body]);
}

#[test]
fn damaged_messages_get_ordinary_errors() {
    let tarn = Tarn::start();
    let mut client = tarn.connect();
    assert_eq!(ask(&mut client, "CREATE TABLE t (n int, words text[])"), "");
    let (address, conversations) = (tarn.pg_address(), conversations());
    for seed in seeds() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        for mut messages in conversations.iter().cycle().take(CONVERSATIONS_PER_SEED).cloned() {
            (0..random.random_range(1..=3)).for_each(|_| damage(&mut messages, &mut random));
            let replies = Wire::connect(&address, 0).last_words(&messages);
            assert!(!replies.contains("E(XX"), "seed {seed}: {} got {replies}", messages.concat().escape_ascii());
        }
    }
    assert_eq!(ask(&mut client, "SELECT 1"), "1");
    assert!(!tarn.output().contains("panicked"), "{}", tarn.output());
}
