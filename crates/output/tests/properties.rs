//! What holds for any output.

use fastrand::Rng;
use stockade_output::{Collector, Excerpts};

const TEXT: &[&str] =
    &["é", "漢", "🙂", "£", "a", " ", "\t", "\n", "word ", "E   no\n", "error: x\n", "ERROR", "not ok 1"];
const CONTROLS: &[&str] = &[
    "\r",
    "\r\n",
    "\x08",
    "\x07",
    "\0",
    "\x01",
    "\x18",
    "\u{9c}",
    "\x1b",
    "\x1b[",
    "\x1b]0;",
    "\x1bP",
    "\x1b7",
    "\x1b8",
    "\x1bM",
    "\x1bD",
    "\x1bc",
    "\x1b[?1049h",
    "\x1b[?1049l",
    "\x1b[H",
    "\x1b[9;9H",
    "\x1b[31m",
];

fn text(rng: &mut Rng) -> String {
    let piece = TEXT[rng.usize(..TEXT.len())];
    match rng.u8(..60) {
        0 => piece.repeat(rng.usize(..3000)),
        1 => (0..rng.usize(..400)).map(|n| format!("{piece}{n} \n")).collect(),
        _ => piece.into(),
    }
}

fn anything(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..rng.usize(..80) {
        match rng.u8(..60) {
            0 => bytes.extend((0..rng.usize(..700)).map(|_| rng.u8(..))),
            1 => bytes.push(rng.u8(0x80..)),
            2..12 => bytes.extend(CONTROLS[rng.usize(..CONTROLS.len())].bytes()),
            12..24 => {
                let count = [0, 1, 2, 5, 130, 3000, 99_999][rng.usize(..7)];
                let action = char::from(b"ABCDEFGHJKLMPX@bdsu"[rng.usize(..19)]);
                bytes.extend(format!("\x1b[{count}{action}").bytes());
            }
            _ => bytes.extend(text(rng).bytes()),
        }
    }
    bytes
}

/// Skips `gap` bytes between the parts, and divides each into chunks of the lengths that `step` gives.
fn collect(budget: usize, raw: bool, parts: &[&[u8]], gap: u64, mut step: impl FnMut() -> usize) -> Excerpts {
    let mut collector = Collector::new(budget, raw);
    for (index, mut rest) in parts.iter().copied().enumerate() {
        collector.skip_stdout(if index > 0 { gap } else { 0 });
        while !rest.is_empty() {
            let chunk;
            (chunk, rest) = rest.split_at(step().min(rest.len()));
            collector.stdout(chunk);
        }
    }
    collector.excerpts()
}

/// The text before a mark, the mark's count, and the text after it.
fn split_at_mark<'a>(text: &'a str, what: &str) -> Option<(&'a str, usize, &'a str)> {
    let (front, after) = text.split_once(what)?;
    let (before, count) = front.rsplit_once('[')?;
    Some((before, count.parse().ok()?, after))
}

fn cases() -> impl Iterator<Item = (u64, Rng)> {
    (0..400).map(|seed| (seed, Rng::with_seed(seed)))
}

#[test]
fn chunking_changes_nothing_and_the_budget_holds() {
    for (seed, mut rng) in cases() {
        let (first, second) = (anything(&mut rng), anything(&mut rng));
        let budget = [rng.usize(..100), rng.usize(..3000), usize::MAX][rng.usize(..3)];
        let (raw, gap, longest) = (rng.u8(..5) == 0, [0, 7, u64::MAX][rng.usize(..3)], [1, 9, 999][rng.usize(..3)]);
        let whole = collect(budget, raw, &[&first, &second], gap, || usize::MAX);
        assert_eq!(collect(budget, raw, &[&first, &second], gap, || rng.usize(..=longest)), whole, "seed {seed}");
        assert!(whole.stdout.len() <= budget.max(40), "seed {seed}");
        assert!(raw || !whole.stdout.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "seed {seed}");
    }
}

#[test]
fn plain_text_is_exact_once_unfolded() {
    for (seed, mut rng) in cases() {
        let plain: String = (0..rng.usize(..80)).map(|_| text(&mut rng)).collect();
        let lean = collect(usize::MAX, false, &[plain.as_bytes()], 0, || rng.usize(..5000)).stdout;
        let (mut unfolded, mut previous) = (String::new(), "");
        for line in lean.split_inclusive('\n') {
            let count =
                line.strip_prefix("[the line above came ").and_then(|rest| rest.split(' ').next()?.parse().ok());
            unfolded += &count.map_or(line.into(), |count| previous.repeat(count));
            previous = line;
        }
        assert_eq!(unfolded, plain, "seed {seed}");
    }
}

#[test]
fn a_cut_keeps_each_piece_in_its_place_and_counts_the_rest() {
    for (seed, mut rng) in cases() {
        let (plain, raw): (String, _) = ((0..rng.usize(..200)).map(|_| text(&mut rng)).collect(), rng.bool());
        let whole = collect(usize::MAX, raw, &[plain.as_bytes()], 0, || usize::MAX).stdout;
        let cut = collect(rng.usize(..4000), raw, &[plain.as_bytes()], 0, || usize::MAX);
        let (mut rest, mut remainders, mut left_out) = (cut.stdout.as_str(), vec![whole.as_str()], 0);
        while let Some((kept, count, after)) = split_at_mark(rest, " bytes left out]\n") {
            // The newline before a mark may be the text's or the mark's own.
            let readings = [kept, kept.strip_suffix('\n').unwrap_or(kept)];
            let next = remainders.iter().flat_map(|text| readings.map(|kept| text.strip_prefix(kept)?.get(count..)));
            remainders = next.flatten().collect();
            (rest, left_out) = (after, left_out + count as u64);
        }
        assert!(remainders.contains(&rest), "seed {seed}");
        assert_eq!(left_out, cut.truncated, "seed {seed}");
    }
}

#[test]
fn raw_output_is_the_standard_lossy_decoding() {
    for (seed, mut rng) in cases() {
        let bytes = anything(&mut rng);
        let raw = collect(usize::MAX, true, &[&bytes], 0, || rng.usize(..9));
        assert_eq!(raw.stdout, String::from_utf8_lossy(&bytes), "seed {seed}");
        assert_eq!(raw.binary, str::from_utf8(&bytes).is_err(), "seed {seed}");
    }
}
