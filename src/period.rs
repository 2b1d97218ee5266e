//! The flags that bound a report in time.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use stockade_api::units::parse_duration;

#[derive(clap::Args)]
pub struct Period {
    /// A time such as 2026-07-29 or 2026-07-29T14:00, in UTC unless it has an offset; or how long ago, such as 2h or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<Timestamp>,
    /// The same for the end
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<Timestamp>,
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(parse_duration(text).ok()?).ok();
    text.parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .ok_or("give a time such as 2026-07-29T14:00, or an age such as 2h".into())
}
