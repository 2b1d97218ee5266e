//! A repository on the host, and a sandbox that has it for its workspace.

use super::Stockade;

pub const GIT: &str = "git -c user.name=test -c user.email=test@test.test";

impl Stockade {
    /// Makes the repository `project` with what `script` writes, and commits it.
    pub fn make_project(&self, script: &str) {
        self.on_host(&format!(
            "mkdir project; cd project; git init -qb main; {script}; git add .; {GIT} commit -qm first"
        ));
    }

    /// A sandbox named `w` on `project`, in which `script` has run.
    pub fn work(&self, options: &[&str], script: &str) {
        self.create(&[&["--name", "w", "--workspace", "project"], options].concat());
        self.ok(&["exec", "w", "--", "bash", "-ec", script]);
    }

    /// Every path in a folder but git's own, with its kind and mode, and its content or target.
    pub fn picture(&self, folder: &str) -> String {
        let all = "find . -name .git -prune -o";
        self.on_host(&format!(
            "cd {folder}; {{ {all} -printf '%p %y %m %l\\n'; {all} -type f -exec sha256sum {{}} +; }} | LC_ALL=C sort"
        ))
    }
}
