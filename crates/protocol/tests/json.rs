//! The strict reader, digests and the envelope, against `serde_json` and on arbitrary input.

use proptest::{prelude::*, test_runner::RngSeed};
use vouchsafe_protocol::{
    Digest,
    json::{self, DEFAULT_DEPTH, Document, Error, Exact, Value, json},
    mcp::{Message, header},
};

fn read(text: &str) -> Result<Document, Error> {
    Document::parse(text.to_owned(), DEFAULT_DEPTH)
}

fn digest(text: &str) -> Option<Digest> {
    Some(Digest::of("test", &json::parse(text).ok()?))
}

#[test]
fn duplicate_keys_are_refused_however_they_are_spelled() {
    let many: String = (0..500).map(|n| format!("\"item_{n}_count\":1,")).collect();
    for text in [
        r#"{"a":1,"a":2}"#,
        r#"{"a":1,"\u0061":2}"#,
        r#"[{"x":{"a":1,"b":{"a":1},"a":1}}]"#,
        &format!("{{{many}\"item_77_count\":2}}"),
    ] {
        assert!(matches!(read(text), Err(Error::DuplicateKey(_))), "{text}");
    }
    assert!(read(&format!("{{{many}\"a\":{{\"a\":1}}}}")).is_ok());
}

#[test]
fn numbers_keep_their_digits() {
    let text = r#"{"id":9007199254740995,"amount":19.90,"tiny":0.10000000000000000001}"#;
    assert_eq!(json::parse(text).unwrap().to_string(), text);
    assert!(matches!(read("1e999999999"), Err(Error::Number(0))));
}

#[test]
fn digests_ignore_key_order_and_spelling_but_not_value() {
    assert_eq!(digest(r#"{"a":{"x":20,"y":[100]},"b":0}"#), digest(r#"{"b":-0.0,"a":{"y":[1e2],"x":20.0}}"#));
    assert_ne!(digest("9007199254740992"), digest("9007199254740993"));
    assert_ne!(digest("20"), digest("\"2e1\""));
    assert_ne!(digest("[1,2]"), digest("[2,1]"));
}

#[test]
fn the_digest_format_is_stable() {
    // Accepted definitions are pinned by it, so an upgrade must not change it.
    assert_eq!(
        digest(r#"{"b":[20.0,null],"a":"é"}"#),
        Some(Digest::of_bytes(r#"v1-test:{"a":"é","b":[2e1,null,],}"#.as_bytes()))
    );
}

#[test]
fn nesting_stops_at_the_limit() {
    assert!(read(&("[".repeat(64) + &"]".repeat(64))).is_ok());
    assert_eq!(read(&"[".repeat(1_000_000)).unwrap_err(), Error::TooDeep(64));
}

#[test]
fn no_key_has_a_special_meaning_in_a_stored_record() {
    let value = json::parse(r#"{"amount":{"$serde_json::private::Number":"5"}}"#).unwrap();
    let stored: Exact = serde_json::from_str(&serde_json::to_string(&Exact(value.clone())).unwrap()).unwrap();
    assert!(stored.0["amount"].is_object());
    assert_eq!(stored.0, value);
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e30..1e30f64).prop_map(Value::from),
        "(?s).{0,24}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 48, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::btree_map("(?s).{0,6}", inner, 0..6).prop_map(|members| json!(members)),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn any_value_reads_back_the_same(value in values()) {
        prop_assert_eq!(&read(&value.to_string()).unwrap().root().to_value(), &value);
        prop_assert_eq!(&read(&format!("{value:#}")).unwrap().root().to_value(), &value);
    }

    #[test]
    fn a_filled_document_is_what_reading_its_text_gives(value in values(), form in 0..3) {
        let text = [value.to_string(), format!("\u{feff} {value:#}\n"), value.to_string().replace('/', "\\/")];
        let inner = read(&text[form as usize]).unwrap();
        let filled = read(r#"{"a":[1,null],"b":null,"c":{"d":2}}"#).unwrap().quoting(&inner).unwrap().holding(&inner).unwrap();
        prop_assert_eq!(format!("{filled:?}"), format!("{:?}", read(filled.text()).unwrap()));
        prop_assert_eq!(filled.root().to_value(), json!({ "a": [1, inner.root().raw()], "b": value, "c": { "d": 2 } }));
    }

    #[test]
    fn damaged_text_is_accepted_only_if_it_is_still_json(value in values(), at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let mut bytes = value.to_string().into_bytes();
        let at = at.index(bytes.len());
        bytes[at] = byte;
        let theirs = serde_json::from_slice::<Value>(&bytes);
        match Document::from_bytes(bytes, DEFAULT_DEPTH) {
            Ok(ours) => prop_assert_eq!(ours.root().to_value(), theirs.unwrap()),
            Err(Error::DuplicateKey(_) | Error::Number(_)) => {}
            Err(_) => prop_assert!(theirs.is_err()),
        }
    }

    #[test]
    fn a_request_always_has_a_usable_id_and_params(id in values(), params in values()) {
        let message = read(&json!({ "jsonrpc": "2.0", "id": id, "method": "m", "params": params }).to_string()).unwrap();
        let valid = (id.is_string() || id.is_number()) && (params.is_object() || params.is_null());
        prop_assert_eq!(matches!(Message::read(message.root()), Ok(Message::Request { .. })), valid);
    }

    #[test]
    fn quoted_text_and_headers_round_trip(text in "(?s).{0,40}") {
        let mut quoted = String::new();
        json::quote(&mut quoted, &text);
        prop_assert_eq!(&serde_json::from_str::<String>(&quoted).unwrap(), &text);
        let encoded = header::encode(&text);
        prop_assert!(encoded.bytes().all(|byte| (0x20..0x7f).contains(&byte)));
        prop_assert_eq!(header::decode(&encoded).unwrap(), text.as_str());
    }
}
