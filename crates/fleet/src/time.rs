//! Times as users give them.

use jiff::civil::{DateTime, Time};
use jiff::{Span, SpanRelativeTo, Timestamp, Unit, ZonedDateTime};

use crate::Error;

pub(crate) const DAY: u32 = 86400;

/// In seconds since 1970, as are all times here.
pub fn now() -> u32 {
    clamped(Timestamp::now())
}

fn clamped(time: Timestamp) -> u32 {
    time.as_second().clamp(0, u32::MAX.into()) as u32
}

pub fn in_utc(time: u32, format: &str) -> String {
    Timestamp::from_second(time.into()).unwrap_or_default().strftime(format).to_string()
}

/// Such as `90s` or `1d12h`.
pub fn parse_seconds(text: &str) -> Result<u32, Error> {
    let unit = (Unit::Second, SpanRelativeTo::days_are_24_hours());
    let seconds = text.parse::<Span>().and_then(|span| span.total(unit)).ok();
    let is_fit = |it: &f64| it.fract() == 0.0 && (1.0..=f64::from(u32::MAX)).contains(it);
    seconds.filter(is_fit).map(|seconds| seconds as u32).ok_or_else(|| {
        Error::Refused("give a whole number of seconds with a unit, as in 30s, 5m, 2h or 7d".into())
    })
}

pub fn parse_time(text: &str) -> Result<u32, Error> {
    resolve(text.trim(), &ZonedDateTime::now()).map(clamped).ok_or_else(|| {
        Error::Refused(
            "give a time such as 03:15, '2026-03-01 03:15', 2026-03-01T03:15Z, @1772334900 or 2h (ago)"
                .into(),
        )
    })
}

fn resolve(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let local =
        |time: DateTime| Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    // Without a colon, a year or a bare number would pass for a time of day.
    let time_of_day = text.parse::<Time>().ok().filter(|_| text.contains(':'));
    if text == "now" {
        Some(now.timestamp())
    } else if let Some(seconds) = text.strip_prefix('@') {
        Timestamp::from_second(seconds.parse().ok()?).ok()
    } else if let Ok(exact) = text.parse() {
        Some(exact)
    } else if let Ok(time) = text.parse() {
        local(time)
    } else if let Some(time) = time_of_day {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b':');
        let day = if time <= now.time() { now.date() } else { now.date().yesterday().ok()? };
        local(day.to_datetime(time)).filter(|_| is_plain)
    } else {
        Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_time_is_read() {
        let now = "2026-03-02T09:00+02:00[+02:00]".parse().unwrap();
        for (given, meant) in [
            ("now", "2026-03-02T07:00:00Z"),
            ("03:15", "2026-03-02T01:15:00Z"),
            ("23:00:30", "2026-03-01T21:00:30Z"),
            ("2026-03-01", "2026-02-28T22:00:00Z"),
            ("2026-03-01 03:15", "2026-03-01T01:15:00Z"),
            ("2026-03-01T03:15Z", "2026-03-01T03:15:00Z"),
            ("@86400", "1970-01-02T00:00:00Z"),
            ("90m", "2026-03-02T05:30:00Z"),
            ("1d ago", "2026-03-01T07:00:00Z"),
        ] {
            assert_eq!(resolve(given, &now).unwrap().to_string(), meant, "{given}");
        }
        for wrong in ["", "12", "2026", "03:15+05:00", "last night"] {
            assert_eq!(resolve(wrong, &now), None, "{wrong}");
        }
    }
}
