//! Whatever the strict reader takes is JSON, and keeps its value and digest when it is written again.
#![no_main]

use protocol::Digest;
use protocol::json::{DEFAULT_DEPTH, Document, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(document) = Document::from_bytes(bytes.to_vec(), DEFAULT_DEPTH) {
        assert!(serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok());
        let value = document.root().to_value();
        let again = parse(&value.to_string()).unwrap();
        assert_eq!((Digest::of("fuzz", &again), again), (Digest::of("fuzz", &value), value));
    }
});
