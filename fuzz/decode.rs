//! `cargo fuzz run --sanitizer none decode -- -malloc_limit_mb=16 -max_total_time=60`

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cofferdam::fuzz::decode(bytes));
