//! Leads one stream through the stages.

use crate::binary::{Part, Sieve};
use crate::excerpt::{Excerpt, Omission};
use crate::fold::Fold;
use crate::terminal::Terminal;
use crate::utf8::{Decoder, Piece, REPLACEMENT, is_continuation};

/// The most input that is in the stages at once.
const BATCH: usize = 64 * 1024;

pub struct Stream {
    decoder: Decoder,
    /// Absent for raw output.
    sieve: Option<Sieve>,
    text: Text,
    gap: Option<Gap>,
}

/// Skipped bytes that have no mark yet.
struct Gap {
    bytes: u64,
    /// How many more bytes could belong to a character that began in the gap.
    stragglers: usize,
}

/// The stages that see only text.
struct Text {
    terminal: Terminal,
    fold: Fold,
    excerpt: Excerpt,
    lost_binary: bool,
}

impl Stream {
    pub fn new(budget: usize, raw: bool) -> Self {
        let excerpt = Excerpt::new(budget, !raw);
        let text = Text { terminal: Terminal::default(), fold: Fold::default(), excerpt, lost_binary: false };
        Self { decoder: Decoder::default(), sieve: (!raw).then(Sieve::default), text, gap: None }
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        if let Some(gap) = &mut self.gap {
            let count = bytes.iter().take(gap.stragglers).take_while(|byte| is_continuation(**byte)).count();
            (gap.bytes, gap.stragglers) = (gap.bytes.saturating_add(count as u64), gap.stragglers - count);
            bytes = &bytes[count..];
        }
        for batch in bytes.chunks(BATCH) {
            self.mark_gap();
            self.decoder.push(batch, |piece| self.text.decoded(self.sieve.as_mut(), piece));
            self.text.pass_on();
        }
    }

    pub fn skip(&mut self, bytes: u64) {
        if bytes > 0 {
            let before = self.gap.take().map_or(self.decoder.abandon() as u64, |gap| gap.bytes);
            self.gap = Some(Gap { bytes: before.saturating_add(bytes), stragglers: 3 });
        }
    }

    /// Also says whether the stream had binary data.
    pub fn finish(mut self) -> (Excerpt, bool) {
        self.mark_gap();
        let unfinished = self.decoder.abandon();
        if unfinished > 0 {
            self.text.decoded(self.sieve.as_mut(), Piece::Invalid(unfinished));
        }
        self.flush();
        (self.text.excerpt, self.text.lost_binary)
    }

    fn mark_gap(&mut self) {
        if let Some(gap) = self.gap.take() {
            self.flush();
            self.text.excerpt.omit(Omission::LeftOut, gap.bytes);
        }
    }

    fn flush(&mut self) {
        if let Some(sieve) = &mut self.sieve {
            sieve.flush(&mut |part| self.text.sieved(part));
            self.text.flush();
        }
    }
}

impl Text {
    fn decoded(&mut self, sieve: Option<&mut Sieve>, piece: Piece) {
        match (sieve, piece) {
            (Some(sieve), piece) => sieve.push(piece, &mut |part| self.sieved(part)),
            (None, Piece::Valid(text)) => self.excerpt.push(text),
            (None, Piece::Invalid(_)) => {
                self.lost_binary = true;
                self.excerpt.push(REPLACEMENT);
            }
        }
    }

    fn sieved(&mut self, part: Part) {
        match part {
            Part::Text(text) => self.terminal.push(text),
            Part::Binary(bytes) => {
                self.flush();
                self.lost_binary = true;
                self.excerpt.omit(Omission::Binary, bytes);
            }
        }
    }

    fn pass_on(&mut self) {
        self.terminal.drain(|text| self.fold.push(text, &mut |text| self.excerpt.push(text)));
    }

    fn flush(&mut self) {
        self.terminal.flush();
        self.pass_on();
        self.fold.flush(&mut |text| self.excerpt.push(text));
    }
}
