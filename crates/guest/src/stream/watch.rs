use std::time::Instant;

use stockade_wire::{Event, Failure, FailureKind, Kind};

use super::Outlet;
use crate::output::{Arena, Position, offsets};
use crate::process::Process;

/// Room for the largest `Skip` frame.
const LEAST_ROOM: usize = 128;

/// Sends a process's output, and then how it ended.
pub struct Watch {
    pub at: Position,
    pub moved: Instant,
    until: Option<Position>,
    announced: bool,
}

impl Watch {
    pub fn new(at: Position, until: Option<Position>) -> Self {
        Self { at, moved: Instant::now(), until, announced: false }
    }

    pub fn pump(&mut self, process: &Process, arena: &mut Arena, outlet: &mut Outlet) -> Option<Event> {
        if !self.announced {
            let Some(started) = &process.started else { return process.end.clone() };
            outlet.announce(started);
            self.announced = true;
        }
        let (output, until) = (&process.output, self.until.unwrap_or([u64::MAX; 2]));
        if outlet.room() >= LEAST_ROOM {
            let kept = output.kept_from(self.at);
            let next = [0, 1].map(|which| kept[which].min(until[which]).max(self.at[which]));
            if next != self.at {
                outlet.send(Kind::Skip, &serde_json::to_vec(&offsets(next)).unwrap_or_default());
                self.at = next;
            } else if let Some((which, bytes)) = output.read(self.at, until, arena) {
                if bytes.is_empty() {
                    return Some(Event::Failed(Failure::new(FailureKind::Other, "cannot read the kept output")));
                }
                // Under a backlog there is room for a keystroke, not for a flood in small pieces.
                if bytes.len() <= outlet.room() {
                    outlet.send([Kind::Stdout, Kind::Stderr][which], bytes);
                    (self.at[which], self.moved) = (self.at[which] + bytes.len() as u64, Instant::now());
                }
            }
        }
        let is_through = (0..2).all(|which| self.at[which] >= output.end()[which].min(until[which]));
        is_through.then(|| self.until.map_or_else(|| process.end.clone(), |_| Some(Event::Done))).flatten()
    }
}
