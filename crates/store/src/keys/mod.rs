//! The store's keys. A master key, kept outside the store, wraps them. Each record names the key that sealed or
//! signed it, and old keys stay readable.

mod masters;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
pub use masters::Masters;
use protocol::json::{Value, json};

use crate::{Error, Result, Tx, driver::cells};

/// Backends cache our public keys, so a new one is published for this long before it signs.
const PUBLISHED_FOR: std::time::Duration = std::time::Duration::from_secs(900);
const SALT: usize = 16;
/// A sealed record starts with its key's id, a salt and a counter.
const HEADER: usize = 4 + SALT + 8;

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // The crypto library's own generator takes tens of milliseconds to seed, which every command would wait for.
    if getrandom::fill(&mut bytes).is_err() {
        // Without randomness nothing that follows would be safe.
        std::process::abort();
    }
    bytes
}

fn broken<E>(_: E) -> Error {
    Error::Failed("a sealed record can't be opened with the store's keys".to_owned())
}

/// Seals under a key of its own, derived from a random salt, so its counter never repeats a nonce.
struct Sealer {
    id: u32,
    root: hmac::Key,
    salt: [u8; SALT],
    cipher: LessSafeKey,
    counter: AtomicU64,
}

impl Sealer {
    fn new(id: u32, secret: &[u8]) -> Result<Self> {
        let (root, salt) = (hmac::Key::new(hmac::HMAC_SHA256, secret), random());
        Ok(Self { id, cipher: Self::cipher(&root, &salt)?, root, salt, counter: AtomicU64::new(0) })
    }

    fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&self.root, format!("vouchsafe key for {purpose}").as_bytes())
    }

    fn cipher(root: &hmac::Key, salt: &[u8]) -> Result<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, hmac::sign(root, salt).as_ref()).map(LessSafeKey::new).map_err(broken)
    }

    fn nonce(counter: [u8; 8]) -> Nonce {
        let [a, b, c, d, e, f, g, h] = counter;
        Nonce::assume_unique_for_key([0, 0, 0, 0, a, b, c, d, e, f, g, h])
    }

    fn seal(&self, name: &str, plain: &[u8]) -> Result<Vec<u8>> {
        let counter = self.counter.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        let mut sealed = Vec::with_capacity(HEADER + plain.len() + 16);
        [&self.id.to_be_bytes(), self.salt.as_slice(), &counter, plain]
            .iter()
            .for_each(|part| sealed.extend_from_slice(part));
        let tag = self
            .cipher
            .seal_in_place_separate_tag(Self::nonce(counter), Aad::from(name), sealed.split_at_mut(HEADER).1)
            .map_err(broken)?;
        sealed.extend_from_slice(tag.as_ref());
        Ok(sealed)
    }

    fn open(&self, name: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let (salt, rest) = sealed.get(4..).and_then(<[u8]>::split_first_chunk::<SALT>).ok_or_else(|| broken(()))?;
        let (counter, body) = rest.split_first_chunk::<8>().ok_or_else(|| broken(()))?;
        let other = (*salt != self.salt).then(|| Self::cipher(&self.root, salt)).transpose()?;
        let mut plain = body.to_vec();
        let length = other
            .as_ref()
            .unwrap_or(&self.cipher)
            .open_in_place(Self::nonce(*counter), Aad::from(name), &mut plain)
            .map_err(broken)?
            .len();
        plain.truncate(length);
        Ok(plain)
    }
}

struct Key {
    secret: Vec<u8>,
    sealer: Sealer,
    mac: hmac::Key,
    signer: Ed25519KeyPair,
    created: protocol::Time,
    public: Public,
}

/// The public half of a signing key.
#[derive(Debug, Clone)]
pub struct Public {
    /// The Ed25519 key in base64url, which is also its id.
    pub key: String,
    /// Tokens that it signed are no longer taken.
    pub retired: bool,
}

impl Public {
    pub fn jwk(&self) -> Value {
        json!({ "kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": self.key, "x": self.key })
    }
}

/// Whether `signature` is `key`'s for `message`. Both are in base64url.
pub fn verify(key: &str, message: &[u8], signature: &str) -> bool {
    let (Ok(key), Ok(signature)) = (BASE64.decode(key), BASE64.decode(signature)) else { return false };
    aws_lc_rs::signature::UnparsedPublicKey::new(&aws_lc_rs::signature::ED25519, key)
        .verify(message, &signature)
        .is_ok()
}

pub struct Keys {
    masters: Masters,
    /// Oldest first. The last seals; the first keys the digests that must never change.
    ring: Vec<Key>,
}

impl Keys {
    pub(crate) fn locked(masters: Masters) -> Self {
        Self { masters, ring: Vec::new() }
    }

    /// Makes the first key if the store has none.
    pub(crate) fn unlock(self: Arc<Self>, tx: &mut Tx<'_>) -> Result<Self> {
        if tx.first("SELECT id FROM keys LIMIT 1", &[], |_| Ok(()))?.is_none() {
            self.masters.create_if_missing()?;
            self.put(tx, 1, &random::<32>(), false)?;
        }
        self.reload(tx)
    }

    pub(crate) fn reload(self: Arc<Self>, tx: &mut Tx<'_>) -> Result<Self> {
        let masters = self.masters.read()?.iter().map(|master| Sealer::new(0, master)).collect::<Result<Vec<_>>>()?;
        let ring = tx.all("SELECT id, wrapped, retired, created FROM keys ORDER BY id", &[], |row| {
            let secret = masters
                .iter()
                .find_map(|master| master.open("key", row.bytes(1)).ok())
                .ok_or_else(|| self.masters.wrong())?;
            let sealer = Sealer::new(u32::try_from(row.int(0)).map_err(broken)?, &secret)?;
            let signer = Ed25519KeyPair::from_seed_unchecked(sealer.derive("signing").as_ref()).map_err(broken)?;
            let public = Public { key: BASE64.encode(signer.public_key()), retired: row.int(2) != 0 };
            Ok(Key {
                mac: hmac::Key::new(hmac::HMAC_SHA256, sealer.derive("digests").as_ref()),
                created: row.time(3),
                secret,
                sealer,
                signer,
                public,
            })
        })?;
        Ok(Self { masters: self.masters.clone(), ring })
    }

    fn put(&self, tx: &mut Tx<'_>, id: u32, secret: &[u8], retired: bool) -> Result<()> {
        let wrapped =
            Sealer::new(0, self.masters.read()?.first().ok_or_else(|| self.masters.wrong())?)?.seal("key", secret)?;
        let sql = "INSERT INTO keys VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET wrapped = ?2, retired = ?4";
        tx.execute(sql, cells![i64::from(id), &wrapped, crate::id::now(), retired]).map(drop)
    }

    /// Wraps every key under the newest master, so that the older ones are no longer needed.
    pub(crate) fn rewrap(tx: &mut Tx<'_>) -> Result<()> {
        let keys = tx.keys.clone();
        keys.ring.iter().try_for_each(|key| keys.put(tx, key.sealer.id, &key.secret, key.public.retired))
    }

    /// Adds a key and wraps every key under the newest master. With `retire`, tokens of the old ones stop working.
    pub fn rotate(tx: &mut Tx<'_>, retire: bool) -> Result<u32> {
        tx.lock(["keys"])?;
        let keys = tx.keys.clone().reload(tx)?;
        keys.masters.renew()?;
        for key in &keys.ring {
            keys.put(tx, key.sealer.id, &key.secret, retire || key.public.retired)?;
        }
        let id = keys.current()?.sealer.id + 1;
        keys.put(tx, id, &random::<32>(), false)?;
        tx.next_generation().map(|()| id)
    }

    fn current(&self) -> Result<&Key> {
        self.ring.last().ok_or_else(|| broken(()))
    }

    /// `name` binds the record to its place, so that it can't be moved to another.
    pub fn seal(&self, name: &str, plain: &[u8]) -> Result<Vec<u8>> {
        self.current()?.sealer.seal(name, plain)
    }

    pub fn open(&self, name: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        self.sealer_of(sealed)?.sealer.open(name, sealed)
    }

    fn sealer_of(&self, sealed: &[u8]) -> Result<&Key> {
        let id = sealed.first_chunk().map(|id| u32::from_be_bytes(*id));
        self.ring.iter().find(|key| Some(key.sealer.id) == id).ok_or_else(|| broken(()))
    }

    /// Seals something that a client holds for us, such as a cookie.
    pub fn seal_text(&self, purpose: &str, value: &impl serde::Serialize) -> Result<String> {
        Ok(BASE64.encode(self.seal(purpose, &serde_json::to_vec(value)?)?))
    }

    pub fn open_text<T: serde::de::DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        let sealed = BASE64.decode(text).ok()?;
        let key = self.sealer_of(&sealed).ok().filter(|key| !key.public.retired)?;
        serde_json::from_slice(&key.sealer.open(purpose, &sealed).ok()?).ok()
    }

    /// A digest that can't be guessed from its input. Rotation doesn't change it.
    pub fn digest(&self, text: &str) -> String {
        self.ring
            .first()
            .map(|key| BASE64.encode(hmac::sign(&key.mac, text.as_bytes()).as_ref().split_at(18).0))
            .unwrap_or_default()
    }

    /// A signature that only holders of the key can check, as `KEY.MAC`.
    pub fn stamp(&self, text: &str) -> Result<String> {
        let key = self.current()?;
        Ok(format!("{}.{}", key.sealer.id, BASE64.encode(hmac::sign(&key.mac, text.as_bytes()))))
    }

    pub fn is_stamped(&self, text: &str, stamp: &str) -> bool {
        let Some((id, Ok(mac))) = stamp.split_once('.').map(|(id, mac)| (id.parse(), BASE64.decode(mac))) else {
            return false;
        };
        self.ring.iter().any(|key| Ok(key.sealer.id) == id && hmac::verify(&key.mac, text.as_bytes(), &mac).is_ok())
    }

    /// The public key that signs now, and a function that gives its Ed25519 signatures. Both are in base64url.
    pub fn signer(&self) -> Result<(&str, impl Fn(&[u8]) -> String)> {
        let (live, settled) = (|| self.ring.iter().filter(|key| !key.public.retired), crate::id::now() - PUBLISHED_FOR);
        let key = live().rfind(|key| key.created <= settled).or_else(|| live().next()).ok_or_else(|| broken(()))?;
        Ok((&key.public.key, |message: &[u8]| BASE64.encode(key.signer.sign(message))))
    }

    pub fn public(&self) -> impl Iterator<Item = &Public> {
        self.ring.iter().map(|key| &key.public)
    }
}
