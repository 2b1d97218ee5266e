//! Runs real programs under a terminal, and counts the tokens of their output before and after.
//!
//! `--nocapture` shows the figures.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod index;
mod terminal;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use stockade_output::{Collector, DEFAULT_BUDGET};
use terminal::in_terminal;

/// 100 Mbit/s. Over a link of no finite speed, a download's bar would be drawn once.
const LINK_BYTES_PER_S: u32 = 12_500_000;

#[test]
fn pip_install_takes_half_the_tokens() {
    let Some(fixtures) = fixtures() else { return };
    in_own_network(|| {
        let home = tempfile::tempdir().unwrap();
        let index = index::serve(fixtures.join("wheels"), LINK_BYTES_PER_S);
        let venv = home.path().join("venv");
        assert!(
            Command::new(interpreter()).args(["-m", "venv", "--without-pip"]).arg(&venv).status().unwrap().success()
        );
        let mut pip = python(&venv.join("bin/python"), &fixtures, home.path());
        pip.env("PIP_CONFIG_FILE", "/dev/null").env("PIP_INDEX_URL", index).env("PIP_ROOT_USER_ACTION", "ignore");
        pip.env("PIP_DISABLE_PIP_VERSION_CHECK", "1").args([
            "-m",
            "pip",
            "install",
            "--no-compile",
            "flask",
            "pandas",
            "requests",
        ]);
        let lean = assert_halved("pip install", &in_terminal(pip, 0));
        assert_kept(&lean, &["Collecting pandas", "Collecting numpy", "Successfully installed", "flask-3"]);
    });
}

#[test]
fn cargo_build_takes_half_the_tokens() {
    // These are among this crate's own dependencies, so they are at hand offline.
    let project = rust_project("anyhow = '1'\nfastrand = '2'\nregex = '1'\ntempfile = '3'\n", "pub fn f() {}\n");
    let lean = assert_halved("cargo build", &in_terminal(cargo(project.path(), "build"), 0));
    assert_kept(&lean, &["Compiling regex v", "Compiling shop v", "Finished"]);
    assert!(!lean.contains("Building"), "{lean}");
}

#[test]
fn pytest_takes_half_the_tokens() {
    let Some(fixtures) = fixtures() else { return };
    let lean = assert_halved("pytest", &pytest(&fixtures, include_str!("test_shop.py"), &[]));
    assert_kept(&lean, &["test_discount_is_taken_before_tax", "a coupon must lower the tax", "1 failed"]);
}

#[test]
fn a_pytest_failure_survives_noise_on_both_sides() {
    let Some(fixtures) = fixtures() else { return };
    let tests = "import atexit, logging\n\
                 def noise():\n    for n in range(3000): logging.error('retry %d', n)\n\
                 def test_first():\n    noise()\n\
                 def test_needle():\n    noise(); assert 1 + 1 == 3, 'the sum is off'\n\
                 def test_last():\n    noise()\n\
                 atexit.register(lambda: [print('ERROR: closing', n) for n in range(3000)])\n";
    let lean = lean(&pytest(&fixtures, tests, &["-s", "-o", "log_cli=true"]), DEFAULT_BUDGET);
    assert_kept(
        &lean,
        &["bytes left out]", "FAILED test_shop.py::test_needle", "E       AssertionError: the sum is off"],
    );
}

#[test]
fn a_cargo_test_failure_survives_noise_on_both_sides() {
    let tests = r#"fn noise() { (0..3000).for_each(|n| println!("error: retry {n}")) }
        #[test] fn a() { noise() }
        #[test] fn needle() { assert_eq!(1 + 1, 3, "the sum is off") }
        #[test] fn z() { noise() }"#;
    let project = rust_project("", tests);
    let mut test = cargo(project.path(), "test");
    test.args(["--lib", "--", "--nocapture", "--test-threads=1"]);
    let lean = lean(&in_terminal(test, 101), DEFAULT_BUDGET);
    assert_kept(&lean, &["bytes left out]", "thread 'needle'", "the sum is off\n  left: 2\n right: 3\n"]);
}

fn lean(raw: &[u8], budget: usize) -> String {
    let mut collector = Collector::new(budget, false);
    collector.stdout(raw);
    collector.excerpts().stdout
}

/// The text that is judged is not cut, so nothing is gained by leaving information out.
fn assert_halved(name: &str, raw: &[u8]) -> String {
    let count = |text: &str| tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len();
    let (whole, cut) = (lean(raw, usize::MAX), lean(raw, DEFAULT_BUDGET));
    let (before, after, after_cut) = (count(&String::from_utf8_lossy(raw)), count(&whole), count(&cut));
    let ratio = after as f64 / before as f64;
    println!("{name}: {before} tokens raw, {after} lean ({ratio:.2}), {after_cut} within the default budget");
    assert!(2 * after.max(after_cut) <= before, "{whole}");
    cut
}

fn assert_kept(lean: &str, wanted: &[&str]) {
    for text in wanted {
        assert!(lean.contains(text), "{text:?} is not in:\n{lean}");
    }
}

fn pytest(fixtures: &Path, tests: &str, options: &[&str]) -> Vec<u8> {
    let project = tempfile::tempdir().unwrap();
    fs::write(project.path().join("test_shop.py"), tests).unwrap();
    let mut pytest = python(&interpreter(), fixtures, project.path());
    pytest.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1").args(["-m", "pytest"]).args(options);
    in_terminal(pytest, 1)
}

/// What `python3` leads to, which may be by a shim that needs this environment.
fn interpreter() -> PathBuf {
    let output = Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().into()
}

fn python(interpreter: &Path, fixtures: &Path, home: &Path) -> Command {
    let mut python = Command::new(interpreter);
    python.env_clear().env("HOME", home).env("PYTHONPATH", fixtures.join("tools")).current_dir(home);
    python.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"));
    python
}

fn rust_project(dependencies: &str, source: &str) -> tempfile::TempDir {
    let project = tempfile::tempdir().unwrap();
    let package = "[package]\nname = 'shop'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n";
    fs::write(project.path().join("Cargo.toml"), format!("{package}[dependencies]\n{dependencies}")).unwrap();
    fs::write(project.path().join("lib.rs"), source).unwrap();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/../../Cargo.lock"), project.path().join("Cargo.lock")).unwrap();
    project
}

fn cargo(project: &Path, action: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Not `CI`, for one, which turns the progress bar off.
    let needed = ["PATH", "HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"];
    cargo.env_clear().envs(std::env::vars_os().filter(|(name, _)| needed.iter().any(|needed| name == needed)));
    cargo.current_dir(project).args([action, "--offline", "--jobs=2", "--target-dir=target"]);
    cargo
}

fn fixtures() -> Option<PathBuf> {
    let folder = std::env::var_os("STOCKADE_TEST_TOKENS").map(PathBuf::from);
    if folder.is_none() {
        skip("set STOCKADE_TEST_TOKENS to what scripts/token-fixtures prints");
    }
    folder
}

/// Runs the current test again in a network namespace with loopback and no route out.
fn in_own_network(test: impl FnOnce()) {
    const MARK: &str = "STOCKADE_TEST_IN_NAMESPACES";
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let unshare = || {
        let mut unshare = Command::new("unshare");
        unshare.arg("--net").args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
        unshare.args(["sh", "-c", r#"PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@""#, "sh"]);
        unshare
    };
    if !unshare().arg("true").status().is_ok_and(|status| status.success()) {
        return skip("`unshare` and `ip` could not make a network namespace");
    }
    let mut again = unshare();
    again.arg(std::env::current_exe().unwrap()).env(MARK, "1");
    let output = again.args(["--nocapture", "--exact", std::thread::current().name().unwrap()]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
    report.lines().filter(|line| line.contains(" tokens raw")).for_each(|line| println!("{line}"));
}

fn skip(why: &str) {
    // Written past the harness's capture, so that it shows.
    let line = format!("skipped {}: {why}\n", std::thread::current().name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}
