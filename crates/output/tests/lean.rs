//! What the lean form makes of each kind of output.

use stockade_output::{Collector, DEFAULT_BUDGET, Excerpts};

fn collect(budget: usize, raw: bool, stdout: impl AsRef<[u8]>) -> Excerpts {
    let mut collector = Collector::new(budget, raw);
    collector.stdout(stdout.as_ref());
    collector.excerpts()
}

fn lean(stdout: impl AsRef<[u8]>) -> String {
    collect(DEFAULT_BUDGET, false, stdout).stdout
}

fn numbered(what: &str, count: usize) -> String {
    (0..count).map(|n| format!("{what}{n}\n")).collect()
}

fn random_bytes(seed: u64, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn no_output_gives_nothing() {
    assert_eq!(Collector::new(DEFAULT_BUDGET, false).excerpts(), Excerpts::default());
}

#[test]
fn escapes_go_and_text_stays() {
    assert_eq!(lean("\x1b[1;32mok\x1b[0m\tdone  \r\n\x1b]0;title\x07£1\u{9b}"), "ok\tdone  \n£1");
    assert_eq!(lean("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x1b\\ \x1b(B\x1b[?25h\x1b[2 q!"), "link !");
}

#[test]
fn an_unfinished_escape_does_not_swallow_later_lines() {
    for start in ["\x1b", "\x1b]", "\x1bPq", "\x1b_", "\x1b["] {
        assert_eq!(lean(format!("a\n{start}\nFAILED\n")), "a\n\nFAILED\n");
    }
}

#[test]
fn a_redrawn_line_shows_its_last_state_without_padding() {
    for (raw, shown) in [
        ("10% waiting\r\x1b[K100%\nend", "100%\nend"),
        ("10% waiting\r100%       \n", "100%\n"),
        ("waiting\x1b[2K\x1b[Gdone\n", "done\n"),
        ("working |\x08/\x08-\x08 \n", "working\n"),
        ("abcdef\x1b[3G\x1b[2P", "abef"),
        ("abcdef\x1b[3G\x1b[2@X", "abX cdef"),
        ("abcdef\x1b[3G\x1b[2X", "ab  ef"),
        ("abcdef\x1b[3G\x1b[1K", "   def"),
        ("=\x1b[4b>\x1b[2Cx\x1b[3Dy", "=====>y x"),
        ("step \x1b[s1/2\x1b[u2/2\n", "step 2/2\n"),
    ] {
        assert_eq!(lean(raw), shown, "{raw:?}");
    }
}

#[test]
fn several_redrawn_lines_show_their_last_state() {
    for (raw, shown) in [
        ("pull\na 1%\nb 1%\n\x1b[2A\x1b[2Ka done\n\x1b[2Kb done\n", "pull\na done\nb done\n"),
        ("a 1%\nb 1%\n\x1b[2Fa 9%\x1b[2Eend\n", "a 9%\nb 1%\nend\n"),
        ("a 1%\nb 1%\n\x1b[2A\ra 9%", "a 9%\nb 1%\n"),
        ("log\n\x1b7a\nb\nc\n\x1b8\x1b[Jdone\n", "log\ndone\n"),
        ("log\na\nb\x1b[2K\x1b[1A\x1b[2K\x1b[G", "log\n"),
        ("a\nc\n\x1b[A\x1b[Lb\x1b[2E", "a\nb\nc\n"),
        ("a\nb\nc\n\x1b[3A\x1b[2M", "c\n"),
    ] {
        assert_eq!(lean(raw), shown, "{raw:?}");
    }
}

#[test]
fn only_recent_lines_can_be_redrawn() {
    assert_eq!(lean(numbered("", 1000) + "\x1b[999A\x1b[J"), numbered("", 873));
}

#[test]
fn clearing_the_screen_loses_nothing() {
    for clear in ["\x1b[H\x1b[2J\x1b[3J", "\x1b[H\x1b[J", "\x1b[2J\x1b[1;1H", "\x1bc"] {
        assert_eq!(lean(format!("one\n{clear}two\n{clear}three\n{clear}")), "one\ntwo\nthree\n", "{clear:?}");
    }
}

#[test]
fn a_full_screen_program_leaves_its_last_frame() {
    let frames = "\x1b[Hload 1  \x1b[K\r\ninit\x1b[J\x1b[Hload 2  \x1b[K\r\ninit\x1b[J\r\n";
    assert_eq!(lean(format!("before\n{frames}after\n")), "before\nload 2\ninit\nafter\n");
    let frames = "\x1b[?1049h\x1b[2Jold\x1b[2J\x1b[2;3Hnew\x1b[3;1Hlast";
    assert_eq!(lean(format!("before\n{frames}\x1b[2J\x1b[?1049lafter\n")), "before\n  new\nlast\nafter\n");
    assert_eq!(lean(frames), "  new\nlast\n");
}

#[test]
fn a_status_line_overwrites_no_output() {
    let raw: String = (0..50).map(|n| format!("line {n}\n\x1b7\x1b[24;0fProgress: {n}\x1b8")).collect();
    assert_eq!(lean(raw), numbered("line ", 50) + "Progress: 49\n");
}

#[test]
fn a_few_bytes_cannot_ask_for_much_output() {
    for sequence in
        ["\x1b[9999Cx\n", "\x1b[9999Bx", "\x1b[2J\x1b[999;999Hx", "x\x1b[9999b", "x\r\x1b[9999@\n", "\x1b[999Lx"]
    {
        for count in [1, 2000] {
            let length = collect(usize::MAX, false, sequence.repeat(count)).stdout.len();
            assert!(length < 4096 + 4 * sequence.len() * count, "{sequence:?} gave {length} bytes");
        }
    }
}

#[test]
fn only_long_runs_are_folded() {
    assert_eq!(lean("a\n".repeat(10)), "a\n".repeat(10));
    assert_eq!(lean("a\n".repeat(5000) + "b\n"), "a\n[the line above came 4999 more times]\nb\n");
    assert_eq!(lean("\x1b[31ma\r\n".repeat(11) + "a"), "a\n[the line above came 10 more times]\na");
}

#[test]
fn long_output_is_cut_at_line_ends() {
    let cut = collect(64, false, numbered("", 1000));
    assert_eq!(cut.stdout, "0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n[3854 bytes left out]\n996\n997\n998\n999\n");
    assert_eq!(cut.truncated, 3854);
}

#[test]
fn a_flood_on_one_stream_does_not_crowd_out_the_other() {
    let mut collector = Collector::new(100, false);
    collector.stdout(numbered("", 10_000).as_bytes());
    collector.stderr(b"error: no\n");
    let Excerpts { stdout, stderr, .. } = collector.excerpts();
    assert!(stdout.starts_with("0\n1\n") && stdout.ends_with("9998\n9999\n") && stdout.len() > 75, "{stdout}");
    assert_eq!(stderr, "error: no\n");
}

#[test]
fn failures_are_kept_from_among_logged_errors() {
    let noise = numbered("ERROR no route, attempt ", 5000);
    for failure in [
        "____ test_sum ____\n",
        "E   assert 1 == 2\nE    +  where 1 = f()\n",
        "FAILED tests/test_a.py::test_sum - assert 1 == 2\n",
        "FAIL: test_sum (tests.Sums.test_sum)\n",
        "test sums::one ... FAILED\n",
        "thread 'sums::one' panicked at src/lib.rs:3:5:\nwrong sum\n",
        "--- FAIL: TestSum (0.00s)\n    sum_test.go:9: got 1, want 2\n",
        "  ● sums › adds\n\n    expect(received).toBe(expected)\n",
        "not ok 3 - adds\n",
        "error[E0308]: mismatched types\n --> src/lib.rs:3:5\n",
        "sum.c:3:5: error: expected ';'\n",
        "json.decoder.JSONDecodeError: Expecting value\n",
        "/usr/bin/ld: main.o: undefined reference to `sum'\n",
    ] {
        let kept = lean(format!("{noise}{failure}{noise}"));
        assert!(kept.contains(failure) && kept.len() <= DEFAULT_BUDGET, "{failure}");
    }
}

#[test]
fn a_long_diff_does_not_crowd_out_the_next_failure() {
    let (noise, diff) = (numbered("", 5000), numbered("E     - item ", 5000));
    let kept = lean(format!("{noise}E   first\n{diff}{noise}E   second\n{noise}"));
    assert!(kept.contains("E   first\n") && kept.contains("E   second\n"));
}

#[test]
fn binary_output_becomes_a_mark() {
    let utf16: Vec<u8> = "some text ".repeat(99).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let samples =
        [vec![0; 1 << 20], vec![0xff; 99], vec![0, 1, 2, 3], b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0".into(), utf16];
    for bytes in samples.into_iter().chain((0..20).map(|seed| random_bytes(seed, 10_000))) {
        let stdout = format!("[{} bytes of binary output]\n", bytes.len());
        let expected = Excerpts { stdout, truncated: bytes.len() as u64, binary: true, ..Excerpts::default() };
        assert_eq!(collect(DEFAULT_BUDGET, false, bytes), expected);
    }
}

#[test]
fn text_around_binary_output_stays() {
    let (zeros, between) = ("\0".repeat(5000), numbered("", 2000));
    let mark = "[5000 bytes of binary output]\n";
    assert_eq!(lean(format!("start\n{zeros}{between}{zeros}done\n")), format!("start\n{mark}{between}{mark}done\n"));
}

#[test]
fn nearly_plain_text_is_not_binary() {
    for (bytes, shown) in [
        (&b"d\xe9j\xe0 \xe9t\xe9\n"[..], "d\u{fffd}j\u{fffd} \u{fffd}t\u{fffd}\n"),
        (b"one \xff byte\x01\n", "one \u{fffd} byte\n"),
        (b"cut \xe6\xbc", "cut \u{fffd}"),
        (b".\0./a\0./a/b c\0", ".\n./a\n./a/b c\n"),
    ] {
        assert_eq!(collect(DEFAULT_BUDGET, false, bytes), Excerpts { stdout: shown.into(), ..Excerpts::default() });
    }
    assert_eq!(lean(numbered("./", 1000).replace('\n', "\0")), numbered("./", 1000));
}

#[test]
fn raw_output_is_exact_unless_it_is_invalid() {
    let text = "\x1b[1ma\r\0\0\0\0".to_owned() + &"b\n".repeat(50);
    assert_eq!(collect(DEFAULT_BUDGET, true, &text), Excerpts { stdout: text, ..Excerpts::default() });
    let replaced = Excerpts { stdout: "a\u{fffd}b".into(), binary: true, ..Excerpts::default() };
    assert_eq!(collect(DEFAULT_BUDGET, true, b"a\xffb"), replaced);
}

#[test]
fn skipped_bytes_are_marked_with_the_characters_they_split() {
    for raw in [false, true] {
        let mut collector = Collector::new(DEFAULT_BUDGET, raw);
        collector.stderr(b"a\xe6");
        collector.skip_stderr(60);
        collector.skip_stderr(38);
        collector.stderr(b"\xa9b\n");
        collector.skip_stdout(0);
        let expected =
            Excerpts { stderr: "a\n[100 bytes left out]\nb\n".into(), truncated: 100, ..Excerpts::default() };
        assert_eq!(collector.excerpts(), expected);
    }
}

#[test]
fn a_cut_counts_the_skipped_bytes_inside_it() {
    let mut collector = Collector::new(64, false);
    for _ in 0..2000 {
        collector.stdout(numbered("", 100).as_bytes());
        collector.skip_stdout(710);
    }
    collector.stdout(numbered("", 100).as_bytes());
    let Excerpts { stdout, truncated, .. } = collector.excerpts();
    let mark = format!("[{truncated} bytes left out]\n");
    assert!(stdout.contains(&mark), "{stdout}");
    assert_eq!(truncated as usize + stdout.len() - mark.len(), 2_000_290);
}
