//! A line on standard error that shows how far a transfer has come, if that is a terminal.

use std::convert::Infallible;
use std::io::{IsTerminal, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use stockade_client::Progress;

const REDRAW: Duration = Duration::from_millis(100);

pub async fn show<T>(progress: &Progress, work: impl Future<Output = T>) -> T {
    if !std::io::stderr().is_terminal() {
        return work.await;
    }
    let began = Instant::now();
    let draw = |end: &str| {
        let (done, total) = (progress.done.load(Relaxed), progress.total.load(Relaxed));
        if done > 0 {
            let _ = write!(std::io::stderr(), "{}{end}", line(done, total, began));
        }
    };
    let redraw = async {
        loop {
            tokio::time::sleep(REDRAW).await;
            draw("");
        }
    };
    let result = tokio::select! {
        result = work => result,
        never = redraw => match never as Infallible {},
    };
    draw("\n");
    result
}

/// It takes the place of the line that the cursor is on.
pub fn line(done: u64, total: u64, began: Instant) -> String {
    let percent = (u128::from(done.min(total)) * 100).checked_div(total.into());
    let bar = percent.map_or(String::new(), |it| format!("[{:<20}] {it}%  ", "#".repeat(it as usize / 5)));
    let rate = (done as f64 / began.elapsed().as_secs_f64().max(REDRAW.as_secs_f64())) as u64;
    format!("\r\x1b[K{bar}{}  {}/s", size(done), size(rate))
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", (bytes >> 10) as f64 / 1024.0),
        _ => format!("{:.2} GiB", (bytes >> 20) as f64 / 1024.0),
    }
}
