use super::{Stockade, success};

impl Stockade {
    /// Runs Python that has the functions of `images.py`, in the test's folder.
    #[track_caller]
    pub fn make_images(&self, code: &str) {
        let code = format!(
            "{}\n{}",
            include_str!("images.py"),
            code.lines().map(str::trim_start).collect::<Vec<_>>().join("\n")
        );
        success(self.program("/usr/bin/python3").args(["-c", &code]).output().unwrap());
    }

    /// Standard output of shell text on the host, which must succeed.
    #[track_caller]
    pub fn on_host(&self, script: &str) -> String {
        success(self.program("sh").args(["-ec", script]).env("TMPDIR", self.path("")).output().unwrap())
    }

    /// How many layers, images and drafts are stored.
    pub fn stored_images(&self) -> [usize; 3] {
        ["layers", "records", "drafts"]
            .map(|folder| self.data().join("images").join(folder).read_dir().unwrap().count())
    }
}
