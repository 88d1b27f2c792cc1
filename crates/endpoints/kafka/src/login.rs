//! SASL: finding the token in PLAIN's and OAUTHBEARER's message. No I/O.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    OAuthBearer,
}

impl Mechanism {
    pub(crate) const NAMES: [&str; 2] = ["PLAIN", "OAUTHBEARER"];

    pub(crate) fn named(name: &str) -> Option<Self> {
        let mut all = Self::NAMES
            .into_iter()
            .zip([Self::Plain, Self::OAuthBearer]);
        all.find(|(known, _)| *known == name)
            .map(|(_, mechanism)| mechanism)
    }

    /// Names and extensions are ignored, because only the token names the org.
    pub(crate) fn token(self, message: &[u8]) -> Option<&str> {
        let message = str::from_utf8(message).ok()?;
        match self {
            Self::Plain => message.splitn(3, '\0').nth(2),
            Self::OAuthBearer => {
                let value = message
                    .split('\u{1}')
                    .find_map(|it| it.strip_prefix("auth="))?;
                let (scheme, token) = value.split_once(' ')?;
                scheme.eq_ignore_ascii_case("Bearer").then_some(token)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_token_is_read() {
        assert_eq!(Mechanism::Plain.token(b"other\0user\0token"), Some("token"));
        let bearer = b"n,a=other,\x01trace=1\x01auth=Bearer token\x01\x01";
        assert_eq!(Mechanism::OAuthBearer.token(bearer), Some("token"));
        assert_eq!(
            (
                Mechanism::Plain.token(bearer),
                Mechanism::OAuthBearer.token(b"\0a\0b")
            ),
            (None, None)
        );
    }
}
