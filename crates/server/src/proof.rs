//! Lets a client verify, before it sends a token, that an advertised address still belongs to the
//! process that advertised it. That process may have exited, and a loopback address refers to a
//! different host on every machine.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use ring::{
    error::Unspecified,
    rand::{self, SystemRandom},
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};

/// A key pair that is generated for each process and signs only challenges.
pub struct ChallengeSigner(Ed25519KeyPair);

/// The operating system's random number generator failed.
#[derive(Debug, thiserror::Error)]
#[error("the system's random number generator failed")]
pub struct RandomSourceError;

impl ChallengeSigner {
    /// Generates an Ed25519 key pair.
    pub fn generate() -> Result<Self, RandomSourceError> {
        Ed25519KeyPair::from_seed_unchecked(&generate_random_bytes()?)
            .map(Self)
            .map_err(|_| RandomSourceError)
    }

    /// Returns the public key to advertise with the address, in base64.
    pub fn public_key(&self) -> String {
        BASE64.encode(self.0.public_key())
    }

    pub(crate) fn sign_challenge(&self, challenge: &str) -> String {
        BASE64.encode(self.0.sign(challenge.as_bytes()))
    }
}

/// Generates a random value for `GET /proof?challenge=`.
pub fn generate_challenge() -> Result<String, RandomSourceError> {
    Ok(BASE64.encode(generate_random_bytes()?))
}

/// Returns whether `signature` is a signature of `challenge` by the owner of `public_key`.
pub fn is_valid_signature(public_key: &str, challenge: &str, signature: &[u8]) -> bool {
    let Ok(key) = BASE64.decode(public_key) else {
        return false;
    };
    let Ok(signature) = BASE64.decode(signature) else {
        return false;
    };
    UnparsedPublicKey::new(&ED25519, key)
        .verify(challenge.as_bytes(), &signature)
        .is_ok()
}

fn generate_random_bytes() -> Result<[u8; 32], RandomSourceError> {
    rand::generate(&SystemRandom::new())
        .map(rand::Random::expose)
        .map_err(|Unspecified| RandomSourceError)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signature_is_valid_only_for_its_key_and_challenge() {
        let signer = ChallengeSigner::generate().unwrap();
        let other_signer = ChallengeSigner::generate().unwrap();
        let is_valid = |signature: String| {
            is_valid_signature(&signer.public_key(), "challenge", signature.as_bytes())
        };
        assert!(is_valid(signer.sign_challenge("challenge")));
        assert!(!is_valid(signer.sign_challenge("other-challenge")));
        assert!(!is_valid(other_signer.sign_challenge("challenge")));
    }
}
