use stockade_api::{ExecEvent, Piece};

use crate::utf8::unfinished_length;

/// Moves the edges between a stream's pieces so that none falls inside a character. No byte changes.
#[derive(Default)]
pub struct WholeCharacters {
    /// For each output, the start of a character and the offset after it.
    held: [(Vec<u8>, u64); 2],
}

const OUTPUTS: [fn(Piece) -> ExecEvent; 2] = [ExecEvent::Stdout, ExecEvent::Stderr];

impl WholeCharacters {
    pub fn pass(&mut self, event: ExecEvent) -> Vec<ExecEvent> {
        let (which, piece) = match event {
            ExecEvent::Stdout(piece) => (0, piece),
            ExecEvent::Stderr(piece) => (1, piece),
            ExecEvent::Skipped(bytes) => return self.release([bytes.stdout > 0, bytes.stderr > 0], event),
            ExecEvent::Exit(_) => return self.release([true; 2], event),
            _ => return vec![event],
        };
        let (held, next) = &mut self.held[which];
        *next = piece.next;
        let mut bytes = piece.into_bytes();
        if !held.is_empty() {
            bytes = [&held[..], &bytes].concat().into();
        }
        *held = bytes.split_off(bytes.len() - unfinished_length(&bytes)).into();
        let piece = Piece::exact(bytes.clone(), next.saturating_sub(held.len() as u64));
        if bytes.is_empty() { Vec::new() } else { vec![OUTPUTS[which](piece)] }
    }

    /// The rest of these outputs' characters will never come.
    fn release(&mut self, outputs: [bool; 2], then: ExecEvent) -> Vec<ExecEvent> {
        let held =
            self.held.iter_mut().zip(OUTPUTS).zip(outputs).filter(|(((held, _), _), ends)| *ends && !held.is_empty());
        held.map(|(((held, next), output), _)| output(Piece::exact(std::mem::take(held).into(), *next)))
            .chain([then])
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_decode_as_the_whole_does_and_their_offsets_hold() {
        let parts: [&[u8]; 6] = [b"a", "é".as_bytes(), "漢".as_bytes(), "🙂".as_bytes(), b"\xff", b"\xf0\x9f"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let whole: Vec<u8> = (0..rng.usize(..12)).filter_map(|_| rng.choice(parts)).flatten().copied().collect();
            let (mut edges, mut sent, mut events) = (WholeCharacters::default(), 0, Vec::new());
            for chunk in whole.chunks(rng.usize(1..6)) {
                sent += chunk.len() as u64;
                events.extend(edges.pass(ExecEvent::Stdout(Piece::exact(chunk.to_vec().into(), sent))));
            }
            events.extend(edges.pass(ExecEvent::Exit(Default::default())));
            let (mut bytes, mut text) = (Vec::new(), String::new());
            for event in events {
                let ExecEvent::Stdout(piece) = event else { continue };
                bytes.extend(piece.clone().into_bytes());
                assert_eq!(piece.next, bytes.len() as u64);
                text += &String::from_utf8_lossy(&piece.into_bytes());
            }
            assert_eq!((&bytes, text), (&whole, String::from_utf8_lossy(&whole).into()));
        }
    }
}
