//! The words by which lints guess at what a name means.

pub(super) const READS: &str = "get list read find search fetch show view query describe lookup look check count track browse inspect \
    retrieve download export calculate compute convert preview validate verify resolve status diff log compare estimate think";
pub(super) const WRITES: &str = "create add update set write edit change modify put post send submit open close start stop run execute \
    move copy rename upload import save insert append assign request approve reject mark merge push commit checkout reset restart \
    enable disable install apply schedule book reserve place make issue exchange return reply comment invite link attach transition \
    click type press fill select navigate drag hover toggle patch fork star escalate capture authorize confirm subscribe replace sync";
pub(super) const DESTROYS: &str = "delete remove drop destroy purge wipe truncate revoke cancel refund pay charge transfer deploy terminate kill void erase";

/// The lower-case words of a name or a text, split at punctuation and at humps.
pub fn split_words(text: &str) -> Vec<String> {
    let (mut words, mut previous) = (vec![String::new()], ' ');
    for c in text.chars() {
        if !c.is_alphanumeric() || (c.is_uppercase() && previous.is_lowercase()) {
            words.push(String::new());
        }
        words.last_mut().into_iter().filter(|_| c.is_alphanumeric()).for_each(|word| word.extend(c.to_lowercase()));
        previous = c;
    }
    words.retain(|word| !word.is_empty());
    words
}

pub(super) fn is_one_of(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// Whether a name or a text has one of the words in `list`.
pub(super) fn has_any(text: &str, list: &str) -> bool {
    split_words(text).iter().any(|word| is_one_of(word, list))
}

/// Whether a header's or a variable's name says that it holds a credential.
pub fn looks_secret(name: &str) -> bool {
    let words = "token key apikey secret password passwd pass pat auth authorization credential credentials cookie dsn headers bearer";
    (has_any(name, words) && !has_any(name, "file path dir"))
        || ["database_url", "connection_string"].iter().any(|part| name.to_lowercase().contains(part))
}
