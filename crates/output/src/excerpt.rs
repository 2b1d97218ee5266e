use std::collections::VecDeque;

/// The head and the tail of a stream.
pub struct Excerpt {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Excerpt {
    pub fn new(budget: usize) -> Self {
        Self { half: budget.div_ceil(2), head: Vec::new(), tail: VecDeque::new(), total: 0 }
    }

    /// The length of the whole stream.
    pub fn len(&self) -> usize {
        self.total.try_into().unwrap_or(usize::MAX)
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (front, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(front);
        let rest = &rest[rest.len().saturating_sub(self.half)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(self.half));
        self.tail.extend(rest);
    }

    /// At most `budget` bytes, around a mark where the rest was; and how many bytes that is.
    pub fn text(self, budget: usize) -> (String, u64) {
        let mut kept = self.head;
        kept.extend(self.tail);
        if self.total <= budget as u64 {
            return (String::from_utf8_lossy(&kept).into(), 0);
        }
        let (mut head, mut tail) = (&kept[..budget / 2], &kept[kept.len() - budget.div_ceil(2)..]);
        // Both cuts may fall inside a character.
        head = &head[..head.len() - head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len())];
        tail = &tail[tail.iter().take(3).take_while(|byte| *byte & 0xc0 == 0x80).count()..];
        let cut = self.total - (head.len() + tail.len()) as u64;
        let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
        (format!("{head}\n[{cut} bytes left out]\n{tail}"), cut)
    }
}
