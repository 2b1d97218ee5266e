//! Signed tokens that say which sandbox their holder is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stockade_api::{Code, Error, IdentityRequest, IdentityToken, Result, random_hex};
use stockade_store::SandboxRecord;

use crate::operation::Operation;
use crate::{Caller, Control};

const KEY_NAME: &str = "identity";
/// The public halves of replaced keys, each with the second in which its last token expires.
const FORMER_KEYS: &str = "former identities";
const DEFAULT_TTL_S: u64 = 300;
const MAX_TTL_S: u64 = 3600;
const MAX_AUDIENCE: usize = 512;

/// Gives the URL under which tokens are verified, and sees that it answers until the given time.
pub type Issuer = Arc<dyn Fn(Timestamp) -> Result<String> + Send + Sync>;

fn encode(bytes: impl AsRef<[u8]>) -> String {
    base64_simd::URL_SAFE_NO_PAD.encode_to_string(bytes)
}

/// Its id is its thumbprint, as in RFC 7638.
fn public_key(key: &KeyPair) -> Value {
    let public = key.public_key();
    let (n, e) = (
        encode(public.modulus().big_endian_without_leading_zero()),
        encode(public.exponent().big_endian_without_leading_zero()),
    );
    let id = encode(Sha256::digest(format!(r#"{{"e":"{e}","kty":"RSA","n":"{n}"}}"#)));
    json!({ "kty": "RSA", "use": "sig", "alg": "RS256", "kid": id, "n": n, "e": e })
}

/// Also gives it as it is stored.
async fn generate() -> Result<(KeyPair, Vec<u8>)> {
    let key = crate::blocking(|| KeyPair::generate(KeySize::Rsa2048)).await?.map_err(Error::internal)?;
    let stored = key.as_der().map_err(Error::internal)?.as_ref().to_vec();
    Ok((key, stored))
}

const SHARED_FOR: Duration = Duration::from_secs(60);

/// By sandbox and audience.
#[derive(Default)]
pub struct SharedIdentities(tokio::sync::Mutex<HashMap<(stockade_api::SandboxId, String), (Instant, String)>>);

impl Control {
    /// For each of a sandbox's requests. Were each signed anew, the sandbox could flood the audit log.
    pub(crate) async fn shared_identity(&self, record: &SandboxRecord, audience: String) -> Result<String> {
        let (mut recent, key) = (self.shared_identities.0.lock().await, (record.id.clone(), audience.clone()));
        if let Some((_, token)) = recent.get(&key).filter(|(at, _)| at.elapsed() < SHARED_FOR) {
            return Ok(token.clone());
        }
        let (caller, request) =
            (Caller::visitor(record.project.clone(), "sandbox"), IdentityRequest { audience, ttl_s: None });
        let token = self.sign_identity(caller, record.clone(), request).await?.token;
        recent.retain(|_, (at, _)| at.elapsed() < SHARED_FOR);
        recent.insert(key, (Instant::now(), token.clone()));
        Ok(token)
    }

    pub async fn identity(&self, caller: Caller, reference: String, request: IdentityRequest) -> Result<IdentityToken> {
        let record = self.store.resolve(caller.project.clone(), reference).await?;
        self.sign_identity(caller, record, request).await
    }

    pub(crate) async fn sign_identity(
        &self,
        caller: Caller,
        record: SandboxRecord,
        request: IdentityRequest,
    ) -> Result<IdentityToken> {
        let IdentityRequest { audience, ttl_s } = request;
        if !(1..=MAX_AUDIENCE).contains(&audience.len()) {
            return Err(Error::invalid("`audience` is empty or too long", format!("give 1 to {MAX_AUDIENCE} bytes")));
        }
        let ttl_s = Some(ttl_s.unwrap_or(DEFAULT_TTL_S)).filter(|ttl_s| (1..=MAX_TTL_S).contains(ttl_s));
        let ttl_s = ttl_s.ok_or_else(|| {
            Error::new(Code::InvalidLimit, "`ttl_s` is out of range", format!("give 1 to {MAX_TTL_S}"))
        })?;
        self.to_the_end(async move |control| {
            let operation =
                control.begin(Operation::new(&caller, "identity", audience.escape_debug())?.on(&record.id)).await?;
            let sign = async {
                let (key, now) = (control.identity_key().await?, Timestamp::now().as_second());
                let expires_at = Timestamp::from_second(now).unwrap_or_default() + Duration::from_secs(ttl_s);
                let head = json!({ "alg": "RS256", "typ": "JWT", "kid": public_key(&key)["kid"] });
                let mut claims = json!({
                    "iss": (control.settings.issuer)(expires_at)?, "aud": audience, "jti": random_hex(16)?,
                    "iat": now, "nbf": now, "exp": expires_at.as_second(),
                    "sub": format!("project:{}:sandbox:{}", record.project, record.id),
                    "project": record.project, "sandbox": record.id, "task": record.settings.task,
                    "template": record.settings.template, "tier": record.settings.tier,
                });
                claims.as_object_mut().into_iter().for_each(|claims| claims.retain(|_, value| !value.is_null()));
                let (signed, mut tag) = (
                    format!("{}.{}", encode(head.to_string()), encode(claims.to_string())),
                    vec![0; key.public_modulus_len()],
                );
                key.sign(&RSA_PKCS1_SHA256, &aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes(), &mut tag)
                    .map_err(Error::internal)?;
                Ok(IdentityToken { token: format!("{signed}.{}", encode(tag)), expires_at })
            };
            control.conclude(operation.aside(), sign.await).await
        })
        .await
    }

    /// As a JSON Web Key Set.
    pub async fn identity_keys(&self) -> Result<Value> {
        self.to_the_end(async |control| {
            let current = public_key(&*control.identity_key().await?);
            let former =
                control.former_identities().await?.into_iter().map(|(key, _)| key).filter(|key| *key != current);
            Ok(json!({ "keys": Vec::from_iter([current.clone()].into_iter().chain(former)) }))
        })
        .await
    }

    pub fn issuer(&self) -> Result<String> {
        (self.settings.issuer)(Timestamp::now())
    }

    pub(crate) async fn rotate_identity_key(&self) -> Result<()> {
        let (old, mut held) = (self.identity_key().await?, self.identity_key.lock().await);
        let mut former = self.former_identities().await?;
        former.push((public_key(held.as_ref().unwrap_or(&old)), Timestamp::now().as_second() + MAX_TTL_S as i64));
        self.keep_sealed(FORMER_KEYS, &serde_json::to_vec(&former).map_err(Error::internal)?).await?;
        *held = Some(self.new_identity_key().await?);
        Ok(())
    }

    pub(crate) async fn reseal_identity_keys(&self) -> Result<()> {
        let _held = self.identity_key.lock().await;
        for name in [KEY_NAME, FORMER_KEYS] {
            if let Some(plain) = self.read_sealed(name).await? {
                self.keep_sealed(name, &plain).await?;
            }
        }
        Ok(())
    }

    async fn former_identities(&self) -> Result<Vec<(Value, i64)>> {
        let stored = self.read_sealed(FORMER_KEYS).await?.unwrap_or_default();
        let all: Vec<(Value, i64)> = serde_json::from_slice(&stored).unwrap_or_default();
        Ok(all.into_iter().filter(|(_, until)| *until >= Timestamp::now().as_second()).collect())
    }

    /// Made when it is first needed, and again if the sealing key is another: tokens are short-lived.
    async fn identity_key(&self) -> Result<Arc<KeyPair>> {
        let mut held = self.identity_key.lock().await;
        if let Some(key) = &*held {
            return Ok(key.clone());
        }
        let key = match self.read_sealed(KEY_NAME).await? {
            Some(stored) => KeyPair::from_pkcs8(&stored).map_err(Error::internal)?.into(),
            None if self.cluster.is_some() => self.first_identity_key().await?,
            None => self.new_identity_key().await?,
        };
        Ok(held.insert(key).clone())
    }

    async fn new_identity_key(&self) -> Result<Arc<KeyPair>> {
        let (key, stored) = generate().await?;
        self.keep_sealed(KEY_NAME, &stored).await.map(|()| key.into())
    }

    /// Another worker may be making one too.
    async fn first_identity_key(&self) -> Result<Arc<KeyPair>> {
        let sealed = self.store.add_server_key(KEY_NAME, self.vault.seal(KEY_NAME, &generate().await?.1)?).await?;
        let stored = self
            .vault
            .open_stored(KEY_NAME, &sealed)
            .ok_or_else(|| Error::internal("the identity key is sealed with another key"))?;
        KeyPair::from_pkcs8(&stored).map(Arc::new).map_err(Error::internal)
    }

    async fn read_sealed(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.store.server_key(name).await?.and_then(|sealed| self.vault.open_stored(name, &sealed)))
    }

    async fn keep_sealed(&self, name: &str, plain: &[u8]) -> Result<()> {
        self.store.set_server_key(name, self.vault.seal(name, plain)?).await?;
        self.store.flush().await
    }
}
