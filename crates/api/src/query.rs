//! Query strings. Paths in them are any bytes, which form decoders would turn into other, valid text.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// These are left percent-encoded, for [`crate::files::RawPath`] to read.
const PATHS: [&str; 3] = ["path", "to", "after"];

pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    percent_encode(bytes.as_ref(), NON_ALPHANUMERIC).to_string()
}

fn is_path(pair: &str) -> bool {
    pair.split_once('=').is_some_and(|(name, _)| PATHS.contains(&name))
}

pub fn parse<T: DeserializeOwned>(query: &str) -> Result<T> {
    let hint = "see /openapi.json for this route's parameters";
    let protect = |pair: &str| if is_path(pair) { pair.replace('%', "%25") } else { pair.into() };
    let query = query.split('&').map(protect).collect::<Vec<_>>().join("&");
    if percent_decode_str(&query).decode_utf8().is_err() {
        return Err(Error::invalid("the query is not UTF-8", hint));
    }
    serde_urlencoded::from_str(&query)
        .map_err(|error| Error::invalid(format!("in the query: {:.300}", error.to_string()), hint))
}

pub fn encode(parameters: &impl Serialize) -> Result<String> {
    let query = serde_urlencoded::to_string(parameters).map_err(Error::internal)?;
    let restore = |pair: &str| if is_path(pair) { pair.replace("%25", "%") } else { pair.into() };
    Ok(query.split('&').map(restore).collect::<Vec<_>>().join("&"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::{Move, RawPath};

    #[test]
    fn any_path_passes_through_a_query() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut path =
                || RawPath((0..rng.usize(..9)).filter_map(|_| rng.choice(*b"%25+ &=/a\xc3\xa9\xff")).collect());
            let sent = Move { path: path(), to: path(), user: Some("%ff &".into()), overwrite: None };
            let got: Move = parse(&encode(&sent).unwrap()).unwrap();
            assert_eq!((got.path, got.to, got.user), (sent.path, sent.to, sent.user));
        }
        let typed: Move = parse("path=a+b%2Bc&to=100%").unwrap();
        assert_eq!([typed.path.0, typed.to.0], [b"a b+c".to_vec(), b"100%".to_vec()]);
    }
}
