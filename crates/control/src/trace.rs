//! W3C trace context: an operation is a span of its caller's trace.

use std::time::Duration;

use jiff::Timestamp;
use stockade_api::{Name, SandboxId};

use crate::Caller;
use crate::operation::Operation;

#[derive(Clone, Debug)]
pub struct Trace {
    pub id: String,
    parent: String,
    is_sampled: bool,
}

/// It holds nothing that a sandbox or a request wrote.
pub struct Span {
    pub trace_id: String,
    pub id: String,
    pub parent: Option<String>,
    pub operation: String,
    pub kind: &'static str,
    pub project: Name,
    pub actor: String,
    pub sandbox: Option<SandboxId>,
    pub outcome: String,
    pub is_error: bool,
    pub ended_at: Timestamp,
    pub took: Duration,
}

impl Caller {
    /// A header that is not valid is passed over, as the specification asks.
    pub fn in_trace(self, traceparent: Option<&str>) -> Self {
        Self { trace: traceparent.and_then(parse), ..self }
    }
}

fn parse(header: &str) -> Option<Trace> {
    let mut parts = header.trim().split('-');
    let mut hex = |length| {
        parts.next().filter(|it| it.len() == length && it.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f')))
    };
    let (version, id, parent, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_set = |text: &str| text.contains(|it| it != '0');
    let is_valid = version != "ff" && (version != "00" || parts.next().is_none()) && is_set(id) && is_set(parent);
    let is_sampled = u8::from_str_radix(flags, 16).ok()? & 1 == 1;
    is_valid.then(|| Trace { id: id.into(), parent: parent.into(), is_sampled })
}

impl Operation {
    fn span_id(&self) -> &str {
        &self.intent.id[self.intent.id.len().saturating_sub(16)..]
    }

    /// For what runs beneath it.
    pub fn traceparent(&self) -> Option<String> {
        self.trace.as_ref().map(|it| format!("00-{}-{}-{:02x}", it.id, self.span_id(), u8::from(it.is_sampled)))
    }

    /// Nothing if its caller's trace is not sampled.
    pub fn span(&self, outcome: &str, is_error: bool) -> Option<Span> {
        let (intent, trace) = (&self.intent, self.trace.as_ref());
        trace.is_none_or(|it| it.is_sampled).then(|| Span {
            trace_id: trace.map_or_else(|| format!("{:0>32}", intent.id), |it| it.id.clone()),
            id: self.span_id().into(),
            parent: trace.map(|it| it.parent.clone()),
            operation: intent.id.clone(),
            kind: intent.kind,
            project: intent.project.clone(),
            actor: intent.actor.clone(),
            sandbox: intent.sandbox.clone(),
            outcome: outcome.into(),
            is_error,
            ended_at: Timestamp::now(),
            took: self.began.elapsed(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_header_is_taken() {
        let valid = format!("00-{:032x}-{:016x}-01", 0xab, 7);
        assert!(parse(&valid).unwrap().is_sampled && parse(&format!("1{}-more", &valid[1..])).is_some());
        for bad in
            [valid.to_uppercase(), valid.replace("ab", "00"), format!("ff{}", &valid[2..]), format!("{valid}-more")]
        {
            assert!(parse(&bad).is_none(), "{bad}");
        }
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..500 {
            let mut changed = valid.clone();
            changed.insert(random.usize(1..valid.len()), random.char(..));
            assert!(parse(&changed).is_none(), "{changed}");
        }
    }
}
