//! What a sandbox was refused lately, and what would allow it.

use std::collections::VecDeque;

use parking_lot::Mutex;
use stockade_api::Denial;
use stockade_policy::{Host, Remedy, RequestPath, Verdict, Visit};

use crate::Egress;

/// A result names no more than this.
const KEPT: usize = 16;

#[derive(Default)]
pub struct Denials(Mutex<VecDeque<(u64, Denial)>>);

/// As much of it as there is: a look-up has no port, and a connection no request.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub host: &'a Host,
    pub port: Option<u16>,
    pub request: Option<(&'a str, &'a RequestPath)>,
}

impl Attempt<'_> {
    pub fn visit(&self, is_refused: bool) -> Visit {
        let (method, path) = self.request.map(|(method, path)| (format!("{method:.32}"), path.normal().into())).unzip();
        Visit { is_refused, host: self.host.to_string(), port: self.port, method, path, secret: None }
    }
}

impl Denials {
    /// For [`Self::since`].
    pub fn mark(&self) -> u64 {
        self.0.lock().back().map_or(0, |(number, _)| *number)
    }

    pub fn since(&self, mark: u64) -> Vec<Denial> {
        self.0.lock().iter().filter(|(number, _)| *number > mark).map(|(_, denial)| denial.clone()).collect()
    }

    fn push(&self, attempt: Attempt, reason: String, Remedy { allow, rule }: Remedy) -> Denial {
        let Visit { host, port, method, path, .. } = attempt.visit(true);
        let (path, rule) = (path.map(|path| format!("{path:.200}")), rule.filter(|rule| rule.len() < 600));
        let (denial, mut denials) = (Denial { host, port, method, path, reason, allow, rule }, self.0.lock());
        let number = denials.back().map_or(1, |(number, _)| number + 1);
        denials.retain(|(_, earlier)| *earlier != denial);
        if denials.len() == KEPT {
            denials.pop_front();
        }
        denials.push_back((number, denial.clone()));
        denial
    }
}

impl Egress {
    pub(crate) async fn deny(&self, attempt: Attempt<'_>, verdict: &Verdict) -> Denial {
        let remedy = verdict.remedy(attempt.host, attempt.port, attempt.request);
        let denial = self.denials.push(attempt, verdict.reason(), remedy);
        self.note(attempt.visit(true)).await;
        if let Some(recording) = self.attest_refusal(&denial) {
            recording.await;
        }
        denial
    }

    /// For what no rule would change.
    pub(crate) fn refuse(&self, attempt: Attempt, reason: impl Into<String>) -> Denial {
        let denial = self.denials.push(attempt, reason.into(), Remedy::default());
        self.attest_refusal(&denial).map(tokio::spawn);
        denial
    }
}
