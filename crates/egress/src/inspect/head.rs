//! A request's head: what rules see of it, and the form in which it is sent on.

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Version};
use stockade_policy::{Host, allow_flag};

/// They are about one hop. The proxy has a connection of its own to the far end, and its own framing.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authorization",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
    "expect",
];
/// Some servers take the method, or the path, from these.
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];

/// Whether it names the connection's host, and no other, wherever it names one.
pub fn is_for(head: &Parts, host: &Host, port: u16) -> bool {
    let is_same = |authority: Authority| {
        let rest = authority.as_str().strip_prefix(authority.host());
        authority.host().parse().as_ref() == Ok(host)
            && rest.is_some_and(|it| it.is_empty() || it == format!(":{port}"))
    };
    let mut headers = head.headers.get_all(header::HOST).iter();
    head.uri.authority().cloned().is_none_or(is_same)
        && headers.all(|it| Authority::try_from(it.as_bytes()).is_ok_and(is_same))
}

/// Servers that turn headers into variables cannot tell `_` from `-`.
fn is_among(name: &HeaderName, names: &[&str]) -> bool {
    name.as_str().starts_with('x') && names.contains(&name.as_str().replace(['_', '.'], "-").as_str())
}

pub fn methods(head: &Parts) -> Vec<String> {
    let headers =
        head.headers.iter().filter(|(name, _)| is_among(name, &METHOD_OVERRIDES)).map(|(_, value)| value.as_bytes());
    let in_query = head.uri.query().unwrap_or_default().split(['&', ';']).filter_map(|pair| pair.split_once('='));
    // PHP drops spaces before a name, and reads a dot in it as `_`.
    let names_method = |key: &str| {
        percent_encoding::percent_decode_str(key)
            .decode_utf8_lossy()
            .trim_start_matches([' ', '+'])
            .replace('.', "_")
            .eq_ignore_ascii_case("_method")
    };
    let in_query = in_query.filter(|(key, _)| names_method(key)).map(|(_, value)| value);
    let mut methods = vec![head.method.to_string()];
    for named in headers.chain(in_query.map(str::as_bytes)).flat_map(|list| list.split(|byte| *byte == b',')) {
        let method = percent_encoding::percent_decode(named.trim_ascii()).decode_utf8_lossy().to_ascii_uppercase();
        if !methods.contains(&method) && methods.len() <= 2 {
            methods.push(method);
        }
    }
    methods
}

pub fn wants_websocket(head: &Parts) -> bool {
    head.method == Method::GET
        && head.version == Version::HTTP_11
        && head.headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Whether the body has no transfer coding but the one that the HTTP library undoes.
pub fn is_plainly_framed(headers: &HeaderMap) -> bool {
    headers.get_all(header::TRANSFER_ENCODING).iter().all(|coding| coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
}

pub fn drop_hop_headers(headers: &mut HeaderMap, is_websocket: bool) {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let listed =
        headers.get_all(header::CONNECTION).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let listed: Vec<HeaderName> = listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if is_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Gives it a whole URL, from which its `Host` is then written. `path` takes the place of its own.
pub fn prepare(head: &mut Parts, (host, port, is_tls): (&Host, u16, bool), path: Option<&str>) -> Option<()> {
    let is_websocket = wants_websocket(head);
    drop_hop_headers(&mut head.headers, is_websocket);
    if head.headers.get(header::TE).is_some_and(|codings| codings != "trailers") {
        head.headers.remove(header::TE);
    }
    let overrides = head.headers.keys().filter(|name| path.is_some() && is_among(name, &PATH_OVERRIDES));
    for name in overrides.cloned().chain([header::HOST, header::MAX_FORWARDS]).collect::<Vec<_>>() {
        head.headers.remove(name);
    }
    // HTTP/2 may send each cookie by itself, and HTTP/1.1 may not.
    let cookies: Vec<&[u8]> = head.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        head.headers.insert(header::COOKIE, HeaderValue::try_from(cookies.join(&b"; "[..])).ok()?);
    }
    let ((scheme, usual_port), authority) =
        (if is_tls { ("https", ":443") } else { ("http", ":80") }, allow_flag(host, port));
    let authority = authority.strip_suffix(usual_port).unwrap_or(&authority);
    let query = head.uri.query().map_or(String::new(), |query| format!("?{query}"));
    head.uri = format!("{scheme}://{authority}{}{query}", path.unwrap_or(head.uri.path())).parse().ok()?;
    head.version = Version::HTTP_11;
    Some(())
}
