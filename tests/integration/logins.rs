//! Wrong passwords are slowed down, and right ones are not shut out.

use std::time::{Duration, Instant};

use postgres::{Client, NoTls};

use crate::harness::{PASSWORD, Tarn, ask};
use crate::web::Web;

#[test]
fn guesses_share_one_slow_rate_over_both_protocols_and_the_right_password_gets_in() {
    let tarn = Tarn::start();
    let (web, url) = (Web::anonymous(&tarn), tarn.url("postgres").replace(PASSWORD, "wrong"));
    let began = Instant::now();
    for _ in 0..9 {
        assert_eq!(Client::connect(&url, NoTls).err().unwrap().code().unwrap().code(), "28P01");
        assert_eq!(web.with_password("postgres.default", "wrong").sql("SELECT 1"), "401 28P01");
    }
    assert!(began.elapsed() >= Duration::from_millis(3500), "{:?}", began.elapsed());
    for _ in 0..12 {
        assert_eq!(ask(&mut tarn.connect(), "SELECT 1"), "1");
    }
}
