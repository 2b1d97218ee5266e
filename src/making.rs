//! Shows on standard error how a pull or a build goes.

use std::io::{IsTerminal, Write};
use std::time::Instant;

use stockade_api::{Result, Template, TemplateEvent};
use stockade_client::Making;

use crate::{print, progress};

pub async fn follow(making: Making) -> Result<Template> {
    let (mut download, mut is_mid_line) = (None, false);
    let show = |event| {
        let is_in_bar = download.is_some();
        let fresh_line = if is_mid_line { "\n" } else { "" };
        let text = match event {
            TemplateEvent::Progress { done_bytes, total_bytes } if std::io::stderr().is_terminal() => {
                let line = progress::line(done_bytes, total_bytes, *download.get_or_insert_with(Instant::now));
                let end = download.take_if(|_| done_bytes == total_bytes).map_or("", |_| "\n");
                format!("{}{line}{end}", if is_in_bar { "" } else { fresh_line })
            }
            TemplateEvent::Step { line, text, cached } => {
                format!("{fresh_line}[line {line}] {}{}\n", print::inert(&text), if cached { " (cached)" } else { "" })
            }
            TemplateEvent::Log { text } if !text.is_empty() => text,
            TemplateEvent::Denied(denial) => {
                format!("{fresh_line}stockade: the network refused {}\n", print::inert(&denial.to_string()))
            }
            _ => return,
        };
        is_mid_line = !text.ends_with('\n');
        let _ = std::io::stderr().write_all(text.as_bytes());
    };
    let made = making.finish(show).await;
    if is_mid_line {
        let _ = writeln!(std::io::stderr());
    }
    made
}
