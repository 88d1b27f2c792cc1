//! `buslane token show`.

use super::Session;
use crate::table::{Column, View, plain, timestamp};

const VIEW: View = View {
    key: "tokens",
    columns: &[
        Column("org", "/org", plain),
        Column("scopes", "/scopes", plain),
        Column("prefix", "/prefix", plain),
        Column("expires", "/expiresAt", timestamp),
    ],
    details: &[],
    when_empty: "",
};

#[derive(clap::Args)]
pub(crate) struct Options {}

pub(super) async fn run(session: &Session, _: Options) -> anyhow::Result<()> {
    let Session { api, format } = session;
    VIEW.one(*format, &api.having("org", api.get(&["token"]).await?)?)
}
