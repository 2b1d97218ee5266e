use super::{Stockade, binary, success, wait_for};

/// A tmux server of the test's own, with one window that runs `sh`.
pub struct Tmux<'a>(&'a Stockade, String);

impl<'a> Tmux<'a> {
    pub fn start(stockade: &'a Stockade) -> Self {
        let tmux = Self(stockade, format!("tmux-{}.sock", fastrand::u64(..)));
        tmux.run(&["new-session", "-d", "-x", "100", "-y", "30", "PS1='host> ' sh"]);
        tmux.shows("host>");
        tmux
    }

    pub fn run(&self, arguments: &[&str]) -> String {
        let mut tmux = self.0.program("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S", &self.1]).args(arguments).env("SHELL", "/bin/sh").env("S", binary());
        success(tmux.env_remove("TMUX").output().unwrap())
    }

    pub fn types(&self, line: &str) {
        self.run(&["send-keys", "-l", &format!("{line}\r")]);
    }

    #[track_caller]
    pub fn shows(&self, wanted: &str) -> String {
        let mut screen = String::new();
        wait_for(&format!("the screen shows {wanted:?}"), || {
            let now = self.run(&["capture-pane", "-p", "-J"]);
            if now != screen {
                println!(
                    "{}\n----",
                    now.lines().map(str::trim_end).filter(|line| line.len() > 1).collect::<Vec<_>>().join("\n")
                );
            }
            screen = now;
            screen.contains(wanted)
        });
        screen
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.0.program("tmux").args(["-S", &self.1, "kill-server"]).output();
    }
}
