//! Wildcards, in time that is at worst the product of the two lengths.

/// Whether `pattern` matches all of `text`. An item for which `is_any` holds stands for any run of items.
pub(crate) fn matches<P, T>(
    pattern: &[P],
    text: &[T],
    is_any: impl Fn(&P) -> bool,
    fits: impl Fn(&P, &T) -> bool,
) -> bool {
    // Only the latest wildcard ever needs to take more.
    let (mut at, mut read, mut retry) = (0, 0, None);
    while let Some(item) = text.get(read) {
        match pattern.get(at) {
            Some(wanted) if is_any(wanted) => (at, retry) = (at + 1, Some((at + 1, read))),
            Some(wanted) if fits(wanted, item) => (at, read) = (at + 1, read + 1),
            _ => {
                let Some((after, from)) = retry else { return false };
                (at, read, retry) = (after, from + 1, Some((after, from + 1)));
            }
        }
    }
    pattern.iter().skip(at).all(is_any)
}

/// `*` stands for any text.
pub(crate) fn matches_text(pattern: &str, text: &str) -> bool {
    matches(pattern.as_bytes(), text.as_bytes(), |byte| *byte == b'*', |a, b| a == b)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_recursion(pattern: &[u8], text: &[u8]) -> bool {
        match pattern.split_first() {
            None => text.is_empty(),
            Some((b'*', rest)) => (0..=text.len()).any(|skip| by_recursion(rest, &text[skip..])),
            Some((first, rest)) => text.first() == Some(first) && by_recursion(rest, &text[1..]),
        }
    }

    #[test]
    fn it_agrees_with_trying_every_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut word = || (0..rng.usize(..7)).filter_map(|_| rng.choice(['a', 'b', '*'])).collect::<String>();
            let (pattern, text) = (word(), word());
            assert_eq!(matches_text(&pattern, &text), by_recursion(pattern.as_bytes(), text.as_bytes()));
        }
    }
}
