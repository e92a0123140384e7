use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Fragments that often join into valid JSON, and put escapes across block boundaries.
fn fragments(choices: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(choices), 0..40).prop_map(|parts| parts.concat())
}

const TOKENS: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\"a\":",
    "\"",
    "\\",
    "0",
    "12",
    "-",
    ".",
    "e",
    "null",
    "true",
    " ",
    "\u{1}",
    "[1,",
    "{\"k\":1}",
];
const PIECES: &[&str] = &[
    "a",
    "abcdefg",
    "\\\"",
    "\\\"",
    "\\\\",
    "\\n",
    "\\/",
    "\\u00e9",
    "\\ud83d\\ude00",
    "é",
    "\\u0000",
    "u",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn accepts_what_serde_json_accepts(text in fragments(TOKENS), end in 1..12_usize) {
        for text in [&text[..], &text[..end.min(text.len())], &format!("\"{text}\"")] {
            let expected = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
            prop_assert_eq!(parse(text.as_bytes()).is_ok(), expected, "{}", text);
        }
    }

    #[test]
    fn strings_read_as_in_serde_json(inside in fragments(PIECES)) {
        let text = format!("\"{inside}\"");
        prop_assert_eq!(parse(text.as_bytes()).unwrap().text(), serde_json::from_str(&text).ok());
        for end in 0..text.len() {
            prop_assert_eq!(parse(&text.as_bytes()[..end]), Err(JsonError::CutOff));
        }
    }
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    assert!(parse(nested(MAX_DEPTH as usize).as_bytes()).is_ok());
    assert_eq!(parse(nested(1_000_000).as_bytes()), Err(JsonError::TooDeep));
    assert_eq!(
        parse(r#"{"a":"#.repeat(1_000_000).as_bytes()),
        Err(JsonError::TooDeep)
    );
}
