#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| wlm_proxy_fuzz::sharing::check(input));
