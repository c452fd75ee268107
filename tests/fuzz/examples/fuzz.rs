//! libFuzzer around the target that `TARN_FUZZ_TARGET` names. `tools/fuzz` builds it with coverage, and runs it.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<tarn_fuzz::Target> = LazyLock::new(|| {
    tarn_fuzz::target(&std::env::var("TARN_FUZZ_TARGET").unwrap_or_default()).expect("there is no such target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
