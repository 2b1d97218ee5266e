//! Puts an approval into words. The sandbox chose much of it, so nothing in them is left for a terminal to act on.

use stockade_api::{Approval, Payload, Subject};

use crate::print::inert;

const HEADLINE: usize = 100;

/// One line, marked if it is cut.
pub fn headline(approval: &Approval) -> String {
    let text = inert(&match &approval.subject {
        Subject::Request { method, url, body, .. } if body.size_bytes > 0 => {
            format!("{method} {url} with {} bytes", body.size_bytes)
        }
        Subject::Request { method, url, .. } => format!("{method} {url}"),
        Subject::Connection { host, port } => format!("a connection to {host}:{port}"),
        Subject::Command { command, .. } => command.clone(),
        Subject::Promotion { review, commit: Some(commit), .. } => {
            format!("the commits up to {commit:.12} of review {review:.12}")
        }
        Subject::Promotion { review, count, .. } => {
            format!("{} of review {review:.12}", crate::review::count(*count as usize))
        }
    });
    if text.chars().count() > HEADLINE { format!("{text:.HEADLINE$} [cut]") } else { text }
}

/// Whatever the sandbox wrote has a margin, so that it cannot pass for the rest.
pub fn describe(approval: &Approval) -> Vec<String> {
    let Approval { id, project, sandbox, rule, covers, .. } = approval;
    let mut lines =
        vec![format!("Approval {id}, for sandbox {sandbox} in project {project}"), format!("Held by {rule}")];
    lines.push(format!("\"Always\" would allow {covers}"));
    match &approval.subject {
        Subject::Request { method, url, headers, body, secrets } => {
            lines.extend(secrets.iter().map(|name| format!("The secret `{name}` will take its placeholder's place")));
            lines.extend(["Request:".into(), format!("  | {method} {url}")]);
            lines.extend(headers.iter().map(|(name, value)| format!("  | {name}: {value}")));
            lines.extend(content("Body", body));
        }
        Subject::Connection { host, port } => {
            lines.push(format!(
                "A connection to {host}:{port}. It has not begun as HTTP, and may carry anything, unseen"
            ));
        }
        Subject::Promotion { review, paths, released, .. } => {
            lines.push(format!("The promotion of {}", headline(approval)));
            lines.push(format!("`stockade diff {sandbox} --review {review:.12} --patch` shows its files"));
            lines.extend(released.iter().map(|path| format!("Although it is held back: {path}")));
            lines.extend(paths.iter().map(|path| format!("  | {path}")));
        }
        Subject::Command { command, cwd, user, env, stdin, open_stdin } => {
            lines.extend(open_stdin.then(|| "Its input stays open, and what it is sent later is not shown".into()));
            lines.extend(["Command:".into()].into_iter().chain(quoted(command)));
            lines.extend(
                cwd.iter().map(|cwd| format!("In: {cwd}")).chain(user.iter().map(|user| format!("As: {user}"))),
            );
            lines.extend(env.iter().map(|(name, value)| format!("With: {name}={value}")));
            lines.extend(content("Input", stdin));
        }
    }
    lines.iter().map(|line| inert(line)).collect()
}

fn content(what: &str, payload: &Payload) -> Vec<String> {
    let heading = (payload.size_bytes > 0).then(|| format!("{what}, {} bytes:", payload.size_bytes));
    let bytes =
        payload.data.iter().flat_map(|data| data.0.chunks(64)).map(|part| format!("  | {}", part.escape_ascii()));
    heading.into_iter().chain(payload.text.iter().flat_map(|text| quoted(text))).chain(bytes).collect()
}

fn quoted(text: &str) -> impl Iterator<Item = String> {
    text.split_terminator('\n').map(|line| format!("  | {line}"))
}
