//! What text costs a model, by OpenAI's `o200k_base` encoding. Other models' counts differ a little.

pub fn count(text: &str) -> usize {
    // The encoder's time grows faster than an unbroken run of text does, so it gets pieces.
    let pieces = text.as_bytes().chunks(16 << 10).map(String::from_utf8_lossy);
    pieces.map(|piece| tiktoken_rs::o200k_base_singleton().encode_ordinary(&piece).len()).sum()
}
