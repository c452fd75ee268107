//! Which processors the threads of a server may run on.

use std::collections::HashSet;
use std::fs;

use crate::harness::{Ledger, PASSWORD, Tarn};
use crate::web::Web;

/// How many this process may use.
pub fn count() -> u32 {
    all().chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum()
}

#[track_caller]
pub fn assert_no_child_is_bound(parent: u32, expected_children: usize) {
    let lists = of_each_thread(parent, "children").join(" ");
    let bound: Vec<_> = lists.split_whitespace().map(|child| bound_threads(child.parse().unwrap())).collect();
    assert_eq!(bound, vec![Vec::new(); expected_children]);
}

/// The name and the mask of each thread that may not use every processor.
fn bound_threads(pid: u32) -> Vec<(String, String)> {
    let (all, statuses) = (all(), of_each_thread(pid, "status"));
    let places = statuses.iter().map(|status| (field(status, "Name:"), field(status, "Cpus_allowed:")));
    places.filter(|(_, mask)| *mask != all).collect()
}

fn of_each_thread(pid: u32, file: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join(file)).ok()).collect()
}

fn all() -> String {
    field(&fs::read_to_string("/proc/self/status").unwrap(), "Cpus_allowed:")
}

fn field(status: &str, name: &str) -> String {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
}

#[test]
fn each_core_keeps_to_its_own_processor_and_no_other_thread_does() {
    let count = count();
    for (cores, is_unbound, is_bound) in [(count, false, count > 1), (count, true, false), (count + 1, false, false)] {
        let tarn = Tarn::unstarted().with("TARN_CORES", cores).with("TARN_UNBOUND_CORES", is_unbound).started();
        // Each core gets a session, and starts threads for blocking work.
        let mut clients: Vec<_> = (0..cores).map(|_| tarn.connect()).collect();
        Ledger::create(&mut clients[0], 100);
        clients[0].batch_execute("CHECKPOINT").unwrap();
        Web::anonymous(&tarn).with_password("postgres", PASSWORD).sql("SELECT 1");
        let (names, masks): (Vec<_>, HashSet<_>) = bound_threads(tarn.pid()).into_iter().unzip();
        assert!(names.iter().all(|name| name.starts_with("tarn-core-")), "{names:?}");
        assert_eq!([names.len(), masks.len()], [if is_bound { count as usize } else { 0 }; 2]);
    }
}
