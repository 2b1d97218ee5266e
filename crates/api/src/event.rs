//! What a stream carries.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::{Approval, CollectedFile, Denial, Error, Exception, Offsets, Outcome, ProcessId, RichResult, SandboxId};

/// One line of a stream: `started` first, and `exit`, `running` or `error` last. Skip types that you do not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ExecEvent {
    Started {
        sandbox: SandboxId,
        process: ProcessId,
        /// As seen inside the sandbox; 0 if it was killed before its program began.
        pid: i32,
    },
    Stdout(Piece),
    Stderr(Piece),
    /// So many bytes of each output are no longer kept.
    Skipped(Offsets),
    Result(RichResult),
    Exception(Exception),
    File(CollectedFile),
    Denied(Denial),
    /// Something waits for an answer. If it is the command itself, this comes before `started`.
    Approval(Box<Approval>),
    Exit(Outcome),
    /// A stream that does not follow its process has given all the output so far.
    Running,
    Error {
        error: Error,
    },
}

/// A part of one output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Piece {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Chunk>,
    /// In place of `data`, if text was asked for: whole characters, with U+FFFD for bytes that are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The offset from which to resume this output.
    pub next: u64,
}

impl Piece {
    pub fn exact(bytes: Bytes, next: u64) -> Self {
        Self { data: Some(Chunk(bytes)), text: None, next }
    }

    pub fn into_bytes(self) -> Bytes {
        self.data.map_or_else(|| self.text.unwrap_or_default().into(), |data| data.0)
    }
}

impl ExecEvent {
    /// The event as a line of JSON.
    pub fn to_line(&self) -> Vec<u8> {
        let (kind, data, next) = match self {
            Self::Stdout(Piece { data: Some(data), text: None, next }) => ("stdout", data, next),
            Self::Stderr(Piece { data: Some(data), text: None, next }) => ("stderr", data, next),
            // Events hold only strings, numbers and lists, which always serialise.
            _ => return [serde_json::to_vec(self).unwrap_or_default(), vec![b'\n']].concat(),
        };
        // Base64 needs no escapes, and looking for them would take longer than all else that the server does with it.
        let mut line = Vec::with_capacity(data.0.len() / 3 * 4 + 80);
        line.extend(format!(r#"{{"type":"{kind}","data":""#).bytes());
        base64_simd::STANDARD.encode_append(&data.0, &mut line);
        line.extend(format!("\",\"next\":{next}}}\n").bytes());
        line
    }

    /// Reads a line of exact output as [`Self::to_line`] writes it, much faster than a JSON parser does.
    pub fn from_output_line(line: &[u8]) -> Option<Self> {
        let (output, rest): (fn(Piece) -> Self, _) = match line.strip_prefix(br#"{"type":"stdout","data":""#) {
            Some(rest) => (Self::Stdout, rest),
            None => (Self::Stderr, line.strip_prefix(br#"{"type":"stderr","data":""#)?),
        };
        let (data, next) = rest.strip_suffix(b"}")?.split_at(rest.iter().rposition(|&byte| byte == b':')?);
        let data = base64_simd::STANDARD.decode_to_vec(data.strip_suffix(br#"","next""#)?).ok()?;
        Some(output(Piece::exact(data.into(), std::str::from_utf8(next.get(1..)?).ok()?.parse().ok()?)))
    }
}

/// Exact bytes, in base64.
#[derive(Clone, Debug, PartialEq, ToSchema)]
#[schema(value_type = String, format = Byte)]
pub struct Chunk(pub Bytes);

impl Serialize for Chunk {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&base64_simd::STANDARD.encode_to_string(&self.0))
    }
}

impl<'de> Deserialize<'de> for Chunk {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] std::borrow::Cow<'a, str>);
        let Text(text) = Text::deserialize(deserializer)?;
        Ok(Self(base64_simd::STANDARD.decode_to_vec(&*text).map_err(serde::de::Error::custom)?.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_the_events_json() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let piece = Piece::exact((0..rng.usize(..100)).map(|_| rng.u8(..)).collect(), rng.u64(..));
            let event = if rng.bool() { ExecEvent::Stdout(piece) } else { ExecEvent::Stderr(piece) };
            assert_eq!(event.to_line(), (serde_json::to_string(&event).unwrap() + "\n").as_bytes());
            assert_eq!(serde_json::from_slice::<ExecEvent>(&event.to_line()).unwrap(), event);
            let mut line = event.to_line().trim_ascii_end().to_vec();
            assert_eq!(ExecEvent::from_output_line(&line), Some(event));
            line.remove(rng.usize(..line.len()));
            assert!(ExecEvent::from_output_line(&line).is_none_or(|read| {
                serde_json::from_slice::<ExecEvent>(&line).ok().is_none_or(|parsed| parsed == read)
            }));
        }
    }
}
