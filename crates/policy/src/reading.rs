//! What servers may make of a path. Each has some habits, in an order of its own, and one may stand behind another.

use std::collections::BTreeSet;

/// A byte, or [`BOUNDARY`], which a decoded slash is not until a habit makes it one.
type Unit = u16;
/// Gives nothing where it plainly changes nothing.
type Habit = fn(&[Unit]) -> Option<Vec<Unit>>;

const BOUNDARY: Unit = 256;
const DOT: Unit = b'.' as Unit;
/// On the forms that one path may take, and on their lengths together.
const MAX_FORMS: usize = 512;
const MAX_UNITS: usize = 1 << 18;

/// All but decoding.
const HABITS: [Habit; 6] = [
    |path| split_at(path, b'/'),
    |path| split_at(path, b'\\'),
    drop_parameters,
    |path| path.iter().position(|unit| *unit == 0).map(|end| path[..end].to_vec()),
    |path| resolve(path, true),
    |path| resolve(path, false),
];

/// Decoded segments, of which none is empty or `.`. One may be `..`, since not every server resolves it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reading(Vec<Unit>);

impl Reading {
    /// After any habits in any order, decoding among them. Nothing if there are too many.
    pub fn all(path: &str) -> Option<Vec<Self>> {
        let units: Vec<Unit> = path.bytes().map(|byte| if byte == b'/' { BOUNDARY } else { byte.into() }).collect();
        if !path.contains(['%', '\\', ';', '\0']) {
            return Some(vec![Self::new(&units)]);
        }
        let (mut waiting, mut seen, mut size) = (vec![(!path.contains('%'), units)], BTreeSet::new(), 0);
        while let Some(form) = waiting.pop() {
            if seen.contains(&form) {
                continue;
            }
            let (is_decoded, units) = &form;
            size += units.len();
            if seen.len() == MAX_FORMS || size > MAX_UNITS {
                return None;
            }
            waiting.push((true, decode(units)));
            waiting.extend(HABITS.iter().filter_map(|habit| Some((*is_decoded, habit(units)?))));
            seen.insert(form);
        }
        let decoded = seen.iter().filter(|(is_decoded, _)| *is_decoded);
        Some(decoded.map(|(_, units)| Self::new(units)).collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub fn segments(&self) -> Vec<Vec<u8>> {
        let bytes = |segment: &[Unit]| segment.iter().map(|unit| *unit as u8).collect();
        segments(&self.0).filter(|segment| !segment.is_empty()).map(bytes).collect()
    }

    fn new(path: &[Unit]) -> Self {
        Self(segments(path).filter(|segment| !matches!(segment, [] | [DOT])).collect::<Vec<_>>().join(&BOUNDARY))
    }
}

fn segments(path: &[Unit]) -> impl Iterator<Item = &[Unit]> {
    path.split(|unit| *unit == BOUNDARY)
}

fn decode(mut path: &[Unit]) -> Vec<Unit> {
    let digit = |at: usize, units: &[Unit]| char::from_u32((*units.get(at)?).into())?.to_digit(16);
    let mut decoded = Vec::with_capacity(path.len());
    while let [first, rest @ ..] = path {
        let escape = if *first == Unit::from(b'%') { digit(0, rest).zip(digit(1, rest)) } else { None };
        decoded.push(escape.map_or(*first, |(high, low)| (high * 16 + low) as Unit));
        path = if escape.is_some() { &rest[2..] } else { rest };
    }
    decoded
}

fn split_at(path: &[Unit], byte: u8) -> Option<Vec<Unit>> {
    let byte = Unit::from(byte);
    path.contains(&byte).then(|| path.iter().map(|unit| if *unit == byte { BOUNDARY } else { *unit }).collect())
}

fn drop_parameters(path: &[Unit]) -> Option<Vec<Unit>> {
    let mark = Unit::from(b';');
    let names = segments(path).filter_map(|segment| segment.split(|unit| *unit == mark).next());
    path.contains(&mark).then(|| names.collect::<Vec<_>>().join(&BOUNDARY))
}

/// Unless it `merges_slashes` first, a server lets `..` remove an empty segment.
fn resolve(path: &[Unit], merges_slashes: bool) -> Option<Vec<Unit>> {
    segments(path).find(|segment| *segment == [DOT, DOT])?;
    let mut kept: Vec<&[Unit]> = Vec::new();
    for segment in segments(path) {
        match segment {
            [DOT, DOT] => drop(kept.pop()),
            [DOT] => {}
            [] if merges_slashes => {}
            _ => kept.push(segment),
        }
    }
    Some(kept.join(&BOUNDARY))
}
