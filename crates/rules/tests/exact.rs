//! Money stays exact, and a secret can't be spelled past redaction.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use protocol::json::{Document, json, parse};
use vouchsafe_rules::amount::Amount;
use vouchsafe_rules::expr::{Expression, Scope, Use};
use vouchsafe_rules::screening::{Redaction, Secrets};

fn dollars(cents: u64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn minor_and_fixed_keep_every_cent_and_never_round(cents in 0..1_000_000_000_000_u64, beyond in 1..10_u8) {
        let run = |source: &str, amount: &str| {
            let scope = Scope::default().with("args", json!({ "amount": parse(amount).ok() }));
            Expression::compile(source, Use::Sent).ok()?.value(&scope).ok()
        };
        prop_assert_eq!(run("minor(args.amount, 2)", &dollars(cents)), Some(json!(cents)));
        prop_assert_eq!(run("fixed(args.amount, 2)", &dollars(cents)), Some(json!(dollars(cents))));
        prop_assert_eq!(run("minor(args.amount, 2)", &format!("{}{beyond}", dollars(cents / 10))), None);
        prop_assert_eq!(run("args.amount * 100.0", &dollars(cents)), None);
    }

    #[test]
    fn a_sum_of_amounts_is_exact(all in prop::collection::vec(0..1_000_000_000_000_000_u64, 0..50)) {
        let read = |cents| Amount::read(&parse(&dollars(cents)).unwrap()).unwrap();
        prop_assert_eq!(all.iter().fold(Amount::default(), |sum, cents| sum + read(*cents)), read(all.iter().sum()));
    }

    #[test]
    fn a_secret_is_redacted_however_json_escapes_it(secret in "[a-z/\"é]{12,20}", escapes in any::<[bool; 20]>()) {
        let spell = |(c, is_escaped): (char, bool)| if is_escaped || c == '"' { format!("\\u{:04x}", c as u32) } else { c.to_string() };
        let text = format!("{{\"note\":\"1 {} 2\"}}", String::from_iter(secret.chars().zip(escapes).map(spell)));
        let redacted = Redaction::default().apply(Document::own(text).unwrap().root(), &Secrets::new([secret.as_str()]), &[]);
        prop_assert_eq!(parse(&redacted.unwrap()).unwrap(), json!({ "note": "1 [redacted] 2" }));
    }
}
