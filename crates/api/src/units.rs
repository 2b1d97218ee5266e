//! Sizes and durations as people type them.

use std::time::Duration;

const MIB: f64 = 1024.0 * 1024.0;

/// Reads `512M`, `512MiB` or `2g` as bytes. Every unit is a power of 1024.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let bad = || format!("`{text}` is not a size; write it like 512M, 512MiB or 2g");
    let (number, unit) = split_number(text.trim()).ok_or_else(bad)?;
    let scale = match unit.trim().to_ascii_lowercase().as_str() {
        "" => return Err(format!("`{text}` has no unit; write it like {}M", text.trim())),
        "b" => 1.0,
        "k" | "kb" | "ki" | "kib" => 1024.0,
        "m" | "mb" | "mi" | "mib" => MIB,
        "g" | "gb" | "gi" | "gib" => MIB * 1024.0,
        "t" | "tb" | "ti" | "tib" => MIB * MIB,
        _ => return Err(bad()),
    };
    let bytes = (number * scale).ceil();
    if bytes < u64::MAX as f64 { Ok(bytes as u64) } else { Err(format!("`{text}` is too large")) }
}

/// Reads a size as whole mebibytes, rounded up.
pub fn parse_mib(text: &str) -> Result<u64, String> {
    parse_bytes(text).map(|bytes| bytes.div_ceil(1 << 20))
}

/// Reads `30`, `30s`, `500ms`, `5m` or `1h30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let bad = || format!("`{text}` is not a duration; write it like 30, 30s, 5m or 1h30m");
    let lower = text.trim().to_ascii_lowercase();
    let (mut rest, mut seconds) = (lower.as_str(), 0.0);
    loop {
        let first = rest.len() == lower.len();
        let (number, tail) = split_number(rest).ok_or_else(bad)?;
        let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        seconds += number
            * match unit.trim() {
                "" if first && tail.is_empty() => 1.0,
                "ms" => 0.001,
                "s" => 1.0,
                "m" => 60.0,
                "h" => 3600.0,
                "d" => 86400.0,
                _ => return Err(bad()),
            };
        rest = tail;
        if rest.is_empty() {
            return Duration::try_from_secs_f64(seconds).map_err(|_| format!("`{text}` is too long"));
        }
    }
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((digits.parse().ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_every_spelling() {
        for (text, mib) in [("512M", 512), ("512MiB", 512), ("2g", 2048), (" 1.5 GB ", 1536), ("1k", 1)] {
            assert_eq!(parse_mib(text), Ok(mib), "{text}");
        }
        for text in ["", "512", "-1g", "1,5g", "g", "1x", "1e3m", "99999999999999999999t"] {
            assert!(parse_mib(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_add_their_parts() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..1000 {
            let (h, m, s) = (rng.u64(..100), rng.u64(..100), rng.u64(..100));
            assert_eq!(parse_duration(&format!("{h}h{m}m{s}s")), Ok(Duration::from_secs(h * 3600 + m * 60 + s)));
            assert_eq!(parse_duration(&s.to_string()), Ok(Duration::from_secs(s)));
        }
        for text in ["", "1h30", "-5", "m", "5 5", "1w", "nan", "1.2.3s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn errors_quote_the_input() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..20_000 {
            let text: String =
                (0..rng.usize(0..8)).filter_map(|_| rng.choice("019. mhsgGéİ-".chars().collect::<Vec<_>>())).collect();
            for error in [parse_bytes(&text).err(), parse_duration(&text).err()].into_iter().flatten() {
                assert!(error.contains(&text), "{error}");
            }
        }
    }
}
