//! Folds long runs of one line into the line and a count.

/// Fewer repeats are kept, since a mark would save little.
const FOLD_FROM: u64 = 10;
/// A longer line is never folded.
const MAX_LINE: usize = 8192;

#[derive(Default)]
pub struct Fold {
    /// The last line that was passed on, with its newline. Empty if that line cannot be folded.
    previous: String,
    /// How often it has come again since.
    repeats: u64,
    unfinished: String,
    /// The unfinished line is too long, and is passed on as it comes.
    is_overlong: bool,
}

impl Fold {
    pub fn push(&mut self, text: &str, emit: &mut impl FnMut(&str)) {
        let (first, rest) = text.split_at(memchr::memchr(b'\n', text.as_bytes()).map_or(text.len(), |end| end + 1));
        let (lines, last) = rest.split_at(memchr::memrchr(b'\n', rest.as_bytes()).map_or(0, |end| end + 1));
        self.continue_line(first, emit);
        self.whole_lines(lines, emit);
        self.continue_line(last, emit);
    }

    pub fn flush(&mut self, emit: &mut impl FnMut(&str)) {
        self.end_run(emit);
        emit(&self.unfinished);
        *self = Self::default();
    }

    fn continue_line(&mut self, part: &str, emit: &mut impl FnMut(&str)) {
        if self.is_overlong || self.unfinished.len() + part.len() > MAX_LINE {
            self.flush(emit);
            emit(part);
            self.is_overlong = !part.ends_with('\n');
            return;
        }
        self.unfinished.push_str(part);
        if part.ends_with('\n') {
            let line = std::mem::take(&mut self.unfinished);
            self.whole_lines(&line, emit);
        }
    }

    fn whole_lines(&mut self, mut text: &str, emit: &mut impl FnMut(&str)) {
        while !text.is_empty() {
            let repeats = count_repeats(&self.previous, text);
            self.repeats += repeats as u64;
            text = &text[repeats * self.previous.len()..];
            if text.is_empty() {
                return;
            }
            self.end_run(emit);
            let (length, last) = distinct_lines(text);
            emit(&text[..length]);
            self.previous.clear();
            self.previous.push_str(if last.len() <= MAX_LINE { last } else { "" });
            text = &text[length..];
        }
    }

    fn end_run(&mut self, emit: &mut impl FnMut(&str)) {
        match std::mem::take(&mut self.repeats) {
            repeats @ FOLD_FROM.. => emit(&format!("[the line above came {repeats} more times]\n")),
            repeats => (0..repeats).for_each(|_| emit(&self.previous)),
        }
    }
}

/// How many times over `text` starts with `line`.
fn count_repeats(line: &str, text: &str) -> usize {
    let Some(rest) = text.strip_prefix(line).filter(|_| !line.is_empty()) else { return 0 };
    // A run is a stretch that equals itself shifted by one line.
    1 + text.bytes().zip(rest.bytes()).take_while(|(one, other)| one == other).count() / line.len()
}

/// The length of the lines before the first repeat, and the last of them.
fn distinct_lines(text: &str) -> (usize, &str) {
    let (bytes, mut last) = (text.as_bytes(), 0..0);
    for end in memchr::memchr_iter(b'\n', bytes) {
        let line = last.end..end + 1;
        if bytes[line.clone()] == bytes[last.clone()] {
            break;
        }
        last = line;
    }
    (last.end, &text[last])
}
