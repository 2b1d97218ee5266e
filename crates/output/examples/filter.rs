//! Prints the lean form of standard input, and on standard error how quickly it was made.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use stockade_output::{Collector, DEFAULT_BUDGET};

fn main() -> io::Result<()> {
    let mut collector = Collector::new(DEFAULT_BUDGET, false);
    let (mut buffer, mut bytes, mut busy) = (vec![0; 64 * 1024], 0, Duration::ZERO);
    while let length @ 1.. = io::stdin().read(&mut buffer)? {
        let start = Instant::now();
        collector.stdout(&buffer[..length]);
        (bytes, busy) = (bytes + length, busy + start.elapsed());
    }
    print!("{}", collector.excerpts().stdout);
    eprintln!("{bytes} bytes at {:.0} MB/s", bytes as f64 / busy.as_secs_f64() / 1e6);
    Ok(())
}
