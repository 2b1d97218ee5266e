//! A command's output, through the terminal and into a result. The first byte chooses the budget.
#![no_main]

use libfuzzer_sys::fuzz_target;
use stockade_fuzz::Pieces;
use stockade_output::{Collector, DEFAULT_BUDGET, Excerpts};

/// A budget too small for a mark is exceeded.
const LONGEST_MARK: usize = 40;

fuzz_target!(|bytes: &[u8]| {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let budget = [0, 41, 100, 300, 1000, DEFAULT_BUDGET][usize::from(*choice) % 6];
    for raw in [false, true] {
        let whole = collect(budget, raw, [bytes].into_iter());
        assert_eq!(collect(budget, raw, Pieces::new(bytes)), whole, "the result depends on how output is divided");
        assert!(whole.stdout.len() <= budget.max(LONGEST_MARK), "{whole:?}");
        if !raw {
            assert!(!whole.stdout.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{whole:?}");
        } else if whole.truncated == 0 {
            assert_eq!(whole.stdout, String::from_utf8_lossy(bytes));
        }
    }
});

fn collect<'a>(budget: usize, raw: bool, pieces: impl Iterator<Item = &'a [u8]>) -> Excerpts {
    let mut collector = Collector::new(budget, raw);
    pieces.for_each(|piece| collector.stdout(piece));
    collector.excerpts()
}
