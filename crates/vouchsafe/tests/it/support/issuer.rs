//! An identity provider's RSA key.

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use protocol::json::{At, Value, json};

pub struct Signer(KeyPair, String);

impl Signer {
    pub fn new(name: &str) -> Self {
        Self(KeyPair::generate(KeySize::Rsa2048).unwrap(), name.to_owned())
    }

    pub fn jwks(&self) -> Value {
        let [n, e] = [
            self.0.public_key().modulus().big_endian_without_leading_zero(),
            self.0.public_key().exponent().big_endian_without_leading_zero(),
        ]
        .map(|part| BASE64.encode(part));
        json!({ "keys": [{ "kty": "RSA", "use": "sig", "kid": self.1, "n": n, "e": e }] })
    }

    /// It lasts an hour, unless the claims say otherwise.
    pub fn sign(&self, mut claims: Value) -> String {
        claims.get("exp").is_none().then(|| claims.set("exp", store::id::now().seconds() + 3600));
        let signed =
            [json!({ "alg": "RS256", "kid": self.1 }), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.0.public_modulus_len()];
        self.0.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    }
}
