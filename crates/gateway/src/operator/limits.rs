//! Sizes and limits as the operator writes them: in the configuration, a command or a request.

use parse_size::{ByteSuffix, Config};

use crate::Quota;

/// The word for no limit.
pub const UNLIMITED: &str = "unlimited";

/// Reads a number of bytes, or a size such as `10GB`, `1TiB` or `1.5GiB`. Never zero.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    // A unit needs its `B`, because other programs disagree on whether `8M` is decimal or binary.
    const WITH_UNIT: Config = Config::new().with_byte_suffix(ByteSuffix::Require);

    let text = text.trim();
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    let with_unit = || WITH_UNIT.parse_size(unsigned.replace(char::is_whitespace, " "));
    match text.parse().or_else(|_| with_unit()) {
        Ok(bytes @ 1..) => Ok(bytes),
        Err(parse_size::Error::PosOverflow) => Err("that is too large"),
        _ => Err("write a positive number of bytes, or a size such as 8MiB, 1.5GiB or 10GB"),
    }
}

/// Reads a whole number, a size if the quota counts bytes, or `unlimited`, which gives `None`.
pub fn parse_limit(quota: Quota, text: &str) -> Result<Option<u64>, &'static str> {
    let limit = match (text.trim(), text.trim().parse()) {
        (UNLIMITED, _) => None,
        (_, Ok(number)) => Some(number),
        _ if quota.is_size() => Some(parse_size(text)?),
        _ => return Err(r#"write a whole number or "unlimited""#),
    };
    quota.check(limit).map(|()| limit)
}

/// The quota with this name, or a complaint that lists them all.
pub fn parse_quota(name: &str) -> Result<Quota, String> {
    Quota::named(name).ok_or_else(|| {
        let names = Vec::from_iter(Quota::ALL.iter().map(|quota| quota.name())).join(", ");
        format!("unknown key {name:?}; the quotas are {names}")
    })
}
