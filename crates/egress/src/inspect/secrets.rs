//! Puts a secret's value in its placeholder's place, in the one field that it is declared for.

use base64_simd::STANDARD;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use stockade_policy::{Host, Target};

use crate::{Credential, Header};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A shorter piece of base64 would turn up by chance.
const MIN_ENCODED: usize = 8;

/// The ways in which a server is likely to give the value back.
pub(super) fn forms(value: &str) -> Vec<Vec<u8>> {
    let json = serde_json::to_string(value).unwrap_or_default();
    let json = json.get(1..json.len().saturating_sub(1)).unwrap_or_default();
    let mut forms =
        vec![value.into(), utf8_percent_encode(value, RESERVED).to_string(), json.into(), json.replace('/', "\\/")];
    // In base64 it can start at three places in a group. The characters at its edges depend on its neighbours.
    for before in 0..3 {
        let encoded = STANDARD.encode_to_string([&[0; 2][..before], value.as_bytes()].concat());
        let own = encoded.get((before * 8).div_ceil(6)..(before + value.len()) * 8 / 6);
        forms.extend(own.filter(|own| own.len() >= MIN_ENCODED).map(String::from));
    }
    forms.into_iter().map(String::into_bytes).collect()
}

impl Header {
    /// One with a hidden part goes only over TLS.
    pub(super) fn put(&self, head: &mut Parts, is_tls: bool) {
        if let (Ok(name), Ok(mut value)) =
            (header::HeaderName::try_from(&self.name), HeaderValue::try_from(&self.value))
            && (is_tls || self.hidden.is_empty())
        {
            value.set_sensitive(true);
            head.headers.insert(name, value);
        }
    }
}

impl Credential {
    pub(super) fn is_bound_to(&self, host: &Host, port: u16) -> bool {
        self.binding.hosts.iter().any(|bound| Target::parse(bound).is_ok_and(|bound| bound.covers(host, port)))
    }

    /// Whether the placeholder was there.
    pub(super) fn fill(&self, head: &mut Parts) -> bool {
        match (&self.binding.header, &self.binding.query) {
            (Some(name), _) => self.fill_header(head, name),
            (None, Some(name)) => self.fill_query(head, name),
            (None, None) => false,
        }
    }

    /// So that a link which repeats the query can be followed.
    pub(super) fn swap(&self) -> Option<(String, String)> {
        self.binding
            .query
            .as_ref()
            .map(|name| (format!("{name}={}", self.escaped()), format!("{name}={}", self.placeholder)))
    }

    fn escaped(&self) -> String {
        utf8_percent_encode(&self.value, RESERVED).to_string()
    }

    /// Only the first, so that a request cannot be made to grow without bound.
    fn replace(&self, text: &str, value: &str) -> Option<String> {
        text.contains(&self.placeholder).then(|| text.replacen(&self.placeholder, value, 1))
    }

    fn fill_header(&self, head: &mut Parts, name: &str) -> bool {
        let Ok(header::Entry::Occupied(mut entry)) = head.headers.try_entry(name) else { return false };
        let in_basic = |text: &str| {
            let (scheme, encoded) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let pair = String::from_utf8(base64_simd::forgiving_decode_to_vec(encoded.as_bytes()).ok()?).ok()?;
            Some(format!("{scheme} {}", STANDARD.encode_to_string(self.replace(&pair, &self.value)?)))
        };
        entry.iter_mut().any(|value| {
            let filled =
                value.to_str().ok().and_then(|text| self.replace(text, &self.value).or_else(|| in_basic(text)));
            let Some(filled) = filled.and_then(|text| HeaderValue::try_from(text).ok()) else { return false };
            *value = filled;
            // HTTP/2 then keeps it out of its table, where guesses would show in the length of later requests.
            value.set_sensitive(true);
            true
        })
    }

    fn fill_query(&self, head: &mut Parts, name: &str) -> bool {
        let url = head.uri.to_string();
        let Some((start, query)) = url.split_once('?') else { return false };
        let mut pairs: Vec<String> = query.split('&').map(String::from).collect();
        // Some servers also split at `;`, which would make another parameter of what follows.
        let filled = |pair: &str| {
            let (key, value) = pair.split_once('=').filter(|(key, _)| percent_decode_str(key).eq(name.bytes()))?;
            Some(format!("{key}={}", self.replace(value, &self.escaped()).filter(|_| !value.contains(';'))?))
        };
        pairs.iter_mut().any(|pair| filled(pair).map(|filled| *pair = filled).is_some())
            && format!("{start}?{}", pairs.join("&")).parse().map(|url| head.uri = url).is_ok()
    }
}
