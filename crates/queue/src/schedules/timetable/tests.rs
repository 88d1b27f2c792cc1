use proptest::prelude::*;

use super::*;

fn timetable(line: &str, name: &str) -> Result<Timetable> {
    let timetable = Timetable::parse(line, zone(name)?)?;
    timetable.check_fires().map(|()| timetable)
}

/// `time` is in UTC, without seconds.
fn at(time: &str) -> u64 {
    let time: Timestamp = format!("{time}:00Z").parse().expect("a time");
    time.as_millisecond().unsigned_abs()
}

#[track_caller]
fn assert_ticks(line: &str, zone: &str, times: &[&str]) {
    let timetable = timetable(line, zone).expect("valid");
    for pair in times.windows(2) {
        let (from, next) = (at(pair[0]), at(pair[1]));
        for time in [from, from.midpoint(next), next - 1] {
            assert_eq!(timetable.next_after(time), Some(next), "{line} {pair:?}");
        }
    }
}

#[test]
fn a_skipped_time_fires_once_just_after_the_gap() {
    let new_york = ["2027-03-13T07:45", "2027-03-14T07:00", "2027-03-15T06:00"];
    for line in ["0 2 * * *", "*/15 2 * * *", "0,45 2 * * *"] {
        assert_ticks(line, "America/New_York", &new_york);
    }
    let hourly = ["2027-03-14T06:00", "2027-03-14T07:00", "2027-03-14T08:00"];
    assert_ticks("@hourly", "America/New_York", &hourly);
    let sydney = ["2027-10-01T16:30", "2027-10-02T16:00", "2027-10-03T15:30"];
    assert_ticks("30 2 * * *", "Australia/Sydney", &sydney);
    // The gap is half an hour here, and begins at midnight in Chile.
    let lord_howe = ["2027-10-01T15:45", "2027-10-02T15:30", "2027-10-03T15:15"];
    assert_ticks("15 2 * * *", "Australia/Lord_Howe", &lord_howe);
    let santiago = ["2025-09-06T04:00", "2025-09-07T04:00", "2025-09-08T03:00"];
    assert_ticks("@daily", "America/Santiago", &santiago);
}

#[test]
fn a_repeated_time_fires_once_if_it_is_fixed_and_otherwise_twice() {
    let berlin = ["2027-10-30T00:30", "2027-10-31T00:30", "2027-11-01T01:30"];
    assert_ticks("30 2 * * *", "Europe/Berlin", &berlin);
    let list = ["2027-10-30T12:30", "2027-10-31T00:30", "2027-10-31T13:30"];
    assert_ticks("30 2,14 * * *", "Europe/Berlin", &list);
    let sydney = ["2027-04-02T15:00", "2027-04-03T15:00", "2027-04-04T16:00"];
    assert_ticks("0 2 * * *", "Australia/Sydney", &sydney);
    let hourly = ["2027-04-03T15:00", "2027-04-03T16:00", "2027-04-03T17:00"];
    assert_ticks("0 * * * *", "Australia/Sydney", &hourly);
}

#[test]
fn the_usual_forms_parse() {
    let from = "2027-01-01T00:00";
    for (line, next) in [
        ("0 9 * * mon-fri", "2027-01-01T09:00"),
        ("0 0 9 ? * 7", "2027-01-03T09:00"),
        (" 5/20 * * * * ", "2027-01-01T00:05"),
        ("0 0 L FEB *", "2027-02-28T00:00"),
        ("0 0 13 * 1", "2027-01-04T00:00"),
        ("0 0 * * 5#2", "2027-01-08T00:00"),
        ("0 0 29 2 *", "2028-02-29T00:00"),
        ("0 0 29 2 +SUN", "2032-02-29T00:00"),
        ("@Weekly", "2027-01-03T00:00"),
    ] {
        assert_ticks(line, "utc", &[from, next]);
    }
    for (period, seconds) in [("90s", 90), ("1h30m", 5400), ("2d", 172_800)] {
        let every = timetable(&format!("@every {period}"), "UTC").expect("valid");
        assert_eq!(every.next_after(7001), Some(7000 + seconds * 1000));
    }
}

#[test]
fn a_refusal_says_why() {
    let long = format!("{}1 * * * *", "1,".repeat(200));
    for (line, zone, cause) in [
        ("0 0 30 2 *", "UTC", "never fires"),
        ("0 0 31 4,6 *", "UTC", "never fires"),
        ("", "UTC", "five fields"),
        ("* * * *", "UTC", "has 4"),
        ("0 0 0 1 1 * 2030", "UTC", "has 7"),
        ("61 * * * *", "UTC", "out of bounds"),
        ("*/0 * * * *", "UTC", "zero"),
        ("* * * * ſun", "UTC", "ASCII"),
        (long.as_str(), "UTC", "256"),
        ("@reboot", "UTC", "@hourly"),
        ("@every", "UTC", "90s"),
        ("@every 0s", "UTC", "90s"),
        ("@every -5s", "UTC", "90s"),
        ("@every 1500ms", "UTC", "whole seconds"),
        ("@every 367d", "UTC", "366d"),
        ("@every 1 month", "UTC", "366d"),
        ("@daily", "Mars/Olympus", "Mars/Olympus"),
        ("@daily", "Etc/Unknown", "timezone"),
        ("@daily", "", "timezone"),
    ] {
        let refusal = timetable(line, zone).err().map(|error| error.to_string());
        let says_why = refusal.as_ref().is_some_and(|text| text.contains(cause));
        assert!(says_why, "{line}: {refusal:?}");
    }
}

proptest! {
    #[test]
    fn the_latest_tick_is_the_one_that_stepping_reaches(
        line in prop::sample::select(vec!["*/7 1-3 * * *", "30 2 * * *", "1,2 0 * * * *", "@every 77m"]),
        start in prop::sample::select(vec!["2027-03-27T00:00", "2027-10-30T00:00"]),
        late in 0..3 * 86_400_000_u64,
    ) {
        let timetable = timetable(line, "Europe/Berlin").expect("valid");
        let due = timetable.next_after(at(start)).expect("a tick");
        let ticks = std::iter::successors(Some(due), |tick| timetable.next_after(*tick));
        let stepped = ticks.take_while(|tick| *tick <= due + late).last();
        prop_assert_eq!(Some(timetable.latest(due, due + late)), stepped);
    }

    #[test]
    fn a_line_is_refused_or_fires(line in "([*0-9LW?#/,+-]{1,4} |\\* |\\* ){5,6}") {
        if let Ok(timetable) = timetable(&line, "Europe/Berlin") {
            let now = at("2027-01-01T00:00");
            prop_assert!(timetable.next_after(now) > Some(now));
        }
    }
}
