use std::io::Write;
use std::process::{Command, Stdio};

use stockade_api::{PREFIX, Result};

use crate::{connect, print};

#[derive(clap::Args)]
pub struct Args {
    /// Only print the link, which is good once, for a minute
    #[arg(long)]
    print: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let mut url = connect::client()?.dashboard_link().await?.url;
        match (connect::variable("STOCKADE_URL").as_deref().map(str::trim), url.find("/dashboard/")) {
            (Some(base), Some(path)) if base.starts_with("http") => {
                url.replace_range(..path, base.trim_end_matches('/').trim_end_matches(PREFIX));
            }
            (Some(_), _) => {
                print::note("the port is on the server's host: forward it with `ssh -L`, then open this link");
                return print::line(url);
            }
            _ => {}
        }
        if !self.print && open(&url).is_none() {
            print::note("no browser was started; open this link within a minute");
        }
        print::line(url)
    }
}

/// Other users can read a program's arguments, so the browser is given a private file that leads to the link.
fn open(url: &str) -> Option<()> {
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(|name| connect::variable(name).is_some());
    let usual = if cfg!(target_os = "macos") { Some("open") } else { has_screen.then_some("xdg-open") };
    let browser = connect::variable("BROWSER").or(usual.map(String::from))?;
    // A browser that is a snap reads nothing hidden and nothing in /tmp.
    let home = std::env::home_dir()?;
    let folder = Some(home.join("snap")).filter(|it| it.is_dir()).map_or_else(std::env::temp_dir, |_| home);
    let mut page = tempfile::Builder::new().prefix("stockade-dashboard-").suffix(".html").tempfile_in(folder).ok()?;
    write!(page, r#"<!doctype html><meta http-equiv="refresh" content="0; url={}">"#, url.replace('"', "%22")).ok()?;
    let quiet =
        |command: &mut Command| command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
    quiet(Command::new(browser.split(':').next()?).arg(page.path()))?;
    quiet(Command::new("sh").args(["-c", r#"sleep 60; rm -f "$0""#]).arg(page.keep().ok()?.1)).map(drop)
}
