//! Takes Stockade's credentials out of a request, so that the program in the sandbox never sees one.

use axum::http::header::{AUTHORIZATION, COOKIE, REFERER, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Request};
use stockade_api::{ApiKey, Error, Result};

/// Names the query parameter, and the cookie that stands in for it afterwards.
pub const TOKEN: &str = "stockade_token";
/// For a request whose `Authorization` is meant for the program.
const KEY_HEADER: &str = "stockade-key";
const TOKEN_HEADER: &str = "stockade-token";
/// Where E2B's clients put a token for a sandbox's ports.
pub const TRAFFIC_HEADER: &str = "e2b-traffic-access-token";
/// Each costs a check of its signature.
const MAX_TOKENS: usize = 8;

pub struct Credentials {
    pub key: Option<String>,
    /// From the query and from a header.
    pub tokens: Vec<String>,
    pub cookies: Vec<String>,
}

impl Credentials {
    pub fn take_from<B>(request: &mut Request<B>) -> Result<Self> {
        let (query, mut tokens) = without_token(request.uri().query().unwrap_or_default().as_bytes(), b'&');
        let has_query = if tokens.is_empty() { request.uri().query().is_some() } else { !query.is_empty() };
        let target = [request.uri().path().as_bytes(), if has_query { b"?" } else { b"" }, &query].concat();
        *request.uri_mut() =
            target.try_into().map_err(|_| Error::invalid("the URL has no path", "start it with `/`"))?;

        let headers = request.headers_mut();
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).trim().to_owned();
        let mut key = headers.get(KEY_HEADER).map(text);
        tokens.extend([TOKEN_HEADER, TRAFFIC_HEADER].into_iter().filter_map(|name| headers.get(name).map(text)));
        key = key.or_else(|| headers.get_all(AUTHORIZATION).iter().find_map(key_in));
        let with_key: Vec<HeaderName> =
            headers.iter().filter(|(_, value)| key_in(value).is_some()).map(|it| it.0.clone()).collect();
        with_key.into_iter().for_each(|name| rewrite(headers, name, |value| key_in(&value).is_none().then_some(value)));
        let mut cookies = Vec::new();
        rewrite(headers, COOKIE, |value| {
            let (rest, found) = without_token(value.as_bytes(), b';');
            cookies.extend(found);
            HeaderValue::from_bytes(rest.trim_ascii()).ok().filter(|rest| !rest.is_empty())
        });
        rewrite(headers, REFERER, |value| (!text(&value).contains(TOKEN)).then_some(value));
        let own: Vec<HeaderName> = headers
            .keys()
            .filter(|name| ["stockade-", "e2b-"].iter().any(|start| name.as_str().starts_with(start)))
            .cloned()
            .collect();
        own.iter().for_each(|name| drop(headers.remove(name)));
        tokens.truncate(MAX_TOKENS);
        cookies.truncate(MAX_TOKENS);
        Ok(Self { key, tokens, cookies })
    }
}

/// A key by itself, after a scheme, or as either half of Basic credentials.
fn key_in(value: &HeaderValue) -> Option<String> {
    let (scheme, word) = value.to_str().ok().map(|text| text.trim().rsplit_once(' ').unwrap_or(("", text)))?;
    let basic =
        scheme.trim().eq_ignore_ascii_case("basic").then(|| base64_simd::forgiving_decode_to_vec(word.as_bytes()).ok());
    let text = basic.flatten().map_or(word.into(), |decoded| String::from_utf8_lossy(&decoded).into_owned());
    text.split(':').find(|part| ApiKey::parse(part).is_some()).map(String::from)
}

/// The list without the token's pairs, and their values.
fn without_token(list: &[u8], separator: u8) -> (Vec<u8>, Vec<String>) {
    let value = |pair: &[u8]| {
        let value = pair.trim_ascii().strip_prefix(TOKEN.as_bytes())?.strip_prefix(b"=")?;
        Some(String::from_utf8_lossy(value).into_owned())
    };
    let pairs = || list.split(move |byte| *byte == separator);
    (
        pairs().filter(|pair| value(pair).is_none()).collect::<Vec<_>>().join(&separator),
        pairs().filter_map(value).collect(),
    )
}

fn rewrite(headers: &mut HeaderMap, name: HeaderName, change: impl FnMut(HeaderValue) -> Option<HeaderValue>) {
    let values: Vec<HeaderValue> = headers.get_all(&name).iter().cloned().filter_map(change).collect();
    headers.remove(&name);
    for value in values {
        headers.append(&name, value);
    }
}

/// For this host alone, and out of its scripts' reach.
pub fn cookie(token: &str, expires_s: i64, is_secure: bool) -> Option<HeaderValue> {
    let (age, secure) = (expires_s - jiff::Timestamp::now().as_second(), if is_secure { "; Secure" } else { "" });
    format!("{TOKEN}={token}; Max-Age={age}; Path=/; HttpOnly; SameSite=Lax{secure}").try_into().ok()
}

/// The program may set any cookie but ours.
pub fn protect_cookie(headers: &mut HeaderMap) {
    rewrite(headers, SET_COOKIE, |value| {
        (!value.as_bytes().trim_ascii().starts_with(TOKEN.as_bytes())).then_some(value)
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_credential_goes_and_all_else_stays() {
        let (mut rng, key) = (fastrand::Rng::with_seed(1), "stk_0123456789abcdef0123456789abcdef");
        for _ in 0..2000 {
            let pairs: Vec<&str> = (0..rng.usize(1..5))
                .filter_map(|_| rng.choice(["a=1", "b", "x_stockade_token=2", "stockade_token=T"]))
                .collect();
            let others: Vec<&str> = pairs.iter().copied().filter(|pair| !pair.ends_with('T')).collect();
            let mut request = Request::get(format!("http://host/p?{}", pairs.join("&")))
                .header(COOKIE, pairs.join("; "))
                .header(AUTHORIZATION, format!("bearer  {key}"))
                .header(AUTHORIZATION, "Basic abc")
                .header(REFERER, "http://host/?stockade_token=T")
                .header("Stockade-Port", "1")
                .header("X-API-Key", key)
                .header(AUTHORIZATION, format!("Basic {}", base64_simd::STANDARD.encode_to_string(format!("{key}:"))))
                .body(())
                .unwrap();
            let taken = Credentials::take_from(&mut request).unwrap();
            assert_eq!(
                (taken.key.unwrap(), taken.tokens.len(), &taken.tokens),
                (key.into(), pairs.len() - others.len(), &taken.cookies)
            );
            assert_eq!(request.uri().to_string(), format!("/p?{}", others.join("&")).trim_end_matches('?'));
            let left: Vec<&str> = [AUTHORIZATION, COOKIE]
                .iter()
                .flat_map(|name| request.headers().get_all(name))
                .map(|it| it.to_str().unwrap())
                .collect();
            assert_eq!(
                (left.join("; "), left.len()),
                ([&["Basic abc"], &others[..]].concat().join("; "), request.headers().len())
            );
        }
    }
}
