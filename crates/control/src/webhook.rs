//! Signs what goes to the webhook, and checks what comes back, as the Standard Webhooks specification has it.

use hmac::{Hmac, Mac};
use sha2::Sha256;
use stockade_api::{Code, Error, Result, Scope, SignedAnswer, parse_json};

use crate::{Caller, Control};

const TOLERANCE_S: u64 = 300;
const MIN_KEY: usize = 16;

#[derive(Clone)]
pub struct WebhookKey(Hmac<Sha256>);

/// The values of `webhook-id`, `webhook-timestamp` and `webhook-signature`.
pub type Signature = [String; 3];

impl WebhookKey {
    /// After `whsec_` comes the key in base64. Any other text is the key itself.
    pub fn parse(secret: &str) -> Option<Self> {
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => base64_simd::forgiving_decode_to_vec(encoded.as_bytes()).ok()?,
            None => secret.into(),
        };
        Hmac::new_from_slice(&key).ok().filter(|_| key.len() >= MIN_KEY).map(Self)
    }

    pub fn sign(&self, id: &str, body: &[u8]) -> Signature {
        let time = crate::time_now().as_second().to_string();
        let tag = base64_simd::STANDARD.encode_to_string(self.over(id, &time, body).finalize().into_bytes());
        [id.into(), time, format!("v1,{tag}")]
    }

    fn is_genuine(&self, [id, time, tags]: &Signature, body: &[u8]) -> bool {
        let (expected, tags) = (self.over(id, time, body), tags.split(' ').filter_map(|tag| tag.strip_prefix("v1,")));
        let mut tags = tags.filter_map(|tag| base64_simd::STANDARD.decode_to_vec(tag).ok());
        time.parse().is_ok_and(|time: i64| time.abs_diff(crate::time_now().as_second()) <= TOLERANCE_S)
            && tags.any(|tag| expected.clone().verify_slice(&tag).is_ok())
    }

    fn over(&self, id: &str, time: &str, body: &[u8]) -> Hmac<Sha256> {
        self.0.clone().chain_update(format!("{id}.{time}.")).chain_update(body)
    }
}

impl Control {
    /// The body names its approval, which takes one answer, so a copy of it is good for nothing.
    pub async fn answer_signed(&self, signature: &Signature, body: &[u8]) -> Result<()> {
        if !self.settings.webhook_key.as_ref().is_some_and(|key| key.is_genuine(signature, body)) {
            let hint = "sign it with the `secret` of the server's [webhook], within five minutes of now";
            return Err(Error::new(Code::Unauthenticated, "the answer's signature is missing, wrong or old", hint));
        }
        let SignedAnswer { approval, approve, scope } = parse_json(body)?;
        self.answer(Caller::webhook(), approval, approve.then(|| scope.unwrap_or(Scope::Once))).await
    }
}
