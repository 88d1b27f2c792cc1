//! Flags, variables and the configuration file.

use super::taken_port;
use crate::harness::*;

/// Each source names a different taken port, so the refusal tells which source won.
#[tokio::test]
async fn a_flag_beats_its_variables_which_beat_the_file() {
    for (flag, key, variable) in [
        ("--port", "port", "PORT"),
        ("--ops-port", "ops_port", "OPS_PORT"),
    ] {
        let held = [
            taken_port().await,
            taken_port().await,
            taken_port().await,
            taken_port().await,
        ];
        let [in_file, plain, prefixed, in_flag] = held.each_ref().map(|(_, port)| port.as_str());
        let prefixed_variable = format!("BUSLANE_{variable}");

        let file = Server::builder()
            .config(format!("{key} = {in_file}"))
            .env(&prefixed_variable, "");
        let with_plain = file.clone().env(variable, plain);
        let with_link = with_plain
            .clone()
            .env(&prefixed_variable, "tcp://127.0.0.1:1");
        let with_prefixed = with_plain.clone().env(&prefixed_variable, prefixed);
        let with_flag = with_prefixed.clone().args([flag, in_flag]);
        for (builder, winner) in [
            (file, in_file),
            (with_plain, plain),
            (with_link, plain),
            (with_prefixed, prefixed),
            (with_flag, in_flag),
        ] {
            let log = builder.refusal().await;
            assert!(
                log.contains(&format!("127.0.0.1:{winner} ")),
                "{winner}: {log}"
            );
        }
    }
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "# Settings\nlog_level = 'warn'\ndata_dir = 'é data'\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let forms = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.trim_end().replace('_', "-").into_bytes(),
    ];
    for form in forms {
        let builder = Server::builder().embedded().file("own.toml", form);
        let server = builder.env("BUSLANE_CONFIG", "own.toml").start().await;
        assert!(server.directory().join("é data/store").is_dir());
    }
}

#[tokio::test]
async fn a_wrong_setting_is_refused_with_its_location() {
    for (toml, cause) in [
        ("\nprot = 1", r#"buslane.toml: line 2: unknown key "prot""#),
        ("[server]\nport = 1", r#"line 1: unknown key "server""#),
        ("config = 'other.toml'", r#"unknown key "config""#),
        ("\n\nport = 70000", "line 3: invalid value '70000'"),
        ("port = [1, 2]", "port cannot be of type array"),
        ("replicas = 0", "invalid value '0'"),
        ("log_level = 'verbose'", "a level is"),
        ("bus_allow_anonymous = 'perhaps'", "invalid value 'perhaps'"),
        ("data_dir = 'a'\ndata-dir = 'b'", "is set twice"),
        ("host = 'a'\nport 1", "line 2"),
    ] {
        let log = Server::builder().config(toml).refusal().await;
        assert!(log.contains(cause), "{toml}: {log}");
    }
    let log = Server::builder()
        .env("BUSLANE_OPS_PORT", "http")
        .refusal()
        .await;
    assert!(
        log.contains("BUSLANE_OPS_PORT: invalid value 'http'"),
        "{log}"
    );
    let log = Server::builder()
        .args(["--config", "gone.toml"])
        .refusal()
        .await;
    assert!(log.contains("cannot read gone.toml"), "{log}");
}

#[tokio::test]
async fn a_mistake_deep_in_the_file_is_given_its_own_line() {
    let orgs: String = (0..200)
        .map(|number| format!("[quotas.orgs.o{number}]\ntopics = 1\n"))
        .collect();
    let target = "[[trigger_targets]]\nallow = ['10.0.0.0/8']\norgs = ['*']\n";
    for toml in [
        format!("{orgs}[quotas.orgs.x]\ntopics = 1\ndisk_bytes = '1 lot' #!"),
        format!("{orgs}[quotas.orgs.x]\ntopics = -1 #!\nstreams = 1"),
        format!("{orgs}[quotas.orgs.x]\ntopcs = 1 #!"),
        format!("{orgs}[quotas.orgs.'a.b'] #!\ntopics = 1"),
        format!("{orgs}[quotas.orgs]\nx = 1 #!"),
        format!("{orgs}[quotas]\ntriggers = 1001 #!"),
        format!("{target}[[trigger_targets]]\norgs = ['a']\nallow = [\n'10.0.0.1',\n'x', #!\n]"),
        format!("{target}[[trigger_targets]]\nallow = ['10.0.0.1']\norgs = [] #!"),
        format!("{target}[[trigger_targets]] #!\nallow = ['10.0.0.1']"),
        "allow_target = [\n'10.0.0.1',\n'x', #!\n]".to_owned(),
        "[[issuers]]\nissuer = 'a'\n[[issuers]]\nissuer = 'b'\norgs = 'c' #!".to_owned(),
        "[backends.a]\nkind = 'nats'\n[backends.b]\nkind = 'nats'\nurl = 1 #!".to_owned(),
    ] {
        let marked = toml.lines().position(|line| line.ends_with("#!")).unwrap();
        let log = Server::builder().config(&toml).refusal().await;
        assert!(
            log.contains(&format!("line {}: ", marked + 1)),
            "{toml}\n{log}"
        );
    }
}

#[tokio::test]
async fn a_mistake_that_shows_only_in_use_is_given_its_file_and_line() {
    let issuer = "[[issuers]]\nissuer = 'a'\naudiences = ['b']\njwks_url = 'http://127.0.0.1:1'";
    let nats = "kind = 'nats'\norgs = ['a']";
    for toml in [
        "max_disk = '1MiB' #!".to_owned(),
        "max_disk = '1GiB'\nmax-payload = '100MiB' #!".to_owned(),
        "max_payload = 0 #!".to_owned(),
        "replicas = 3 #!".to_owned(),
        "bus_user = 'ops' #!".to_owned(),
        "bus_token = 'env:BUSLANE_UNSET' #!".to_owned(),
        "bus_host = '0.0.0.0' #!".to_owned(),
        "bus_url = 'nats://127.0.0.1:1' #!".to_owned(),
        "tls_key = 'key.pem'\ntls_cert = 'gone.pem' #!".to_owned(),
        "signing_key = 'buslane.toml' #!".to_owned(),
        format!("{issuer}\norgs = ['*']\norg_claim = 'tenant' #!"),
        format!("{issuer}\norgs = ['*']\naudience_claim = 'azp' #!"),
        format!("{issuer}\norg = 'a'\norgs = ['a', 'a.b'] #!"),
        format!("{issuer}\norgs = ['a']\norg = 'a.b' #!"),
        "[[issuers]] #!\nissuer = 'a'".to_owned(),
        "[[issuers]]\nissuer = 'a'\naudiences = ['b']\norg = 'c'\njwks_file = 'gone' #!".to_owned(),
        format!("[backends.a]\n{nats}\nurl = 'env:BUSLANE_UNSET' #!"),
        format!("[backends.a]\n{nats}\nurl = 'nats://127.0.0.1:1'\nmax_message_bytes = 0 #!"),
        format!("[backends.a] #!\n{nats}"),
    ] {
        let toml = format!("server_name = 'east'\n{toml}");
        let marked = toml.lines().position(|line| line.ends_with("#!")).unwrap();
        let log = Server::builder().embedded().config(&toml).refusal().await;
        let place = format!("buslane.toml: line {}: ", marked + 1);
        assert!(log.contains(&place), "{toml}\n{log}");
    }
}

#[tokio::test]
async fn the_file_is_not_blamed_for_a_value_that_beat_it() {
    let builder = || Server::builder().embedded().config("max_disk = '1GiB'");
    for builder in [
        builder().args(["--max-disk", "1MiB"]),
        builder().env("BUSLANE_MAX_DISK", "1MiB"),
    ] {
        let log = builder.refusal().await;
        assert!(log.contains("max_disk") && !log.contains("line 1"), "{log}");
    }
}

#[tokio::test]
async fn settings_that_cannot_work_together_are_refused() {
    for (args, cause) in [
        ("--replicas 3", "--replicas needs --bus-url"),
        ("--bus-creds user.creds", "--bus-creds needs --bus-url"),
        ("--bus-tls-ca ca.pem", "--bus-tls-ca needs --bus-url"),
        (
            "--bus-user ops",
            "--bus-user and --bus-password go together",
        ),
        ("--tls-key key.pem", "--tls-cert and --tls-key go together"),
        (
            "--bus-url nats://127.0.0.1:1",
            "--bus-url needs --signing-key",
        ),
        ("--bus-url= --signing-key key", "--bus-url is empty"),
        ("--bus-token=", "--bus-token is empty"),
        ("--bus-token env:BUSLANE_UNSET", "BUSLANE_UNSET is not set"),
        ("--bus-token file:gone", "--bus-token: cannot read gone"),
    ] {
        let log = Server::builder()
            .embedded()
            .args(args.split(' '))
            .refusal()
            .await;
        assert!(log.contains(cause), "{args}: {log}");
    }
}

#[tokio::test]
async fn no_error_quotes_a_secret() {
    for toml in [
        "bus_token = 'hunter2",
        "bus_token = hunter2",
        "bus_token = ['hunter2']",
        "bus_tokn = 'hunter2'",
        "signing_key = 'key'\nbus_url = 'nats://ops:hunter2@127.0.0.1:1'",
        "signing_key = 'key'\nbus_url = 'nats://ops:hunter2@127.0.0.1:port'",
        "signing_key = 'key'\nbus_url = 'nats://ops:hunter2,x@127.0.0.1:1'",
        "signing_key = 'key'\nbus_url = 'gopher://hunter2@127.0.0.1:1'",
    ] {
        let builder = Server::builder().embedded().args(["--log-level", "trace"]);
        let log = builder.config(toml).refusal().await;
        assert!(log.contains("error: ") && !log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
async fn node_settings_are_applied() {
    let config = "server_name = 'east'\nmax_payload = '256KiB'";
    let server = Server::builder().embedded().config(config).start().await;
    let info = server.nats().await.server_info();
    assert_eq!((&*info.server_name, info.max_payload), ("east", 256 << 10));
}

#[tokio::test]
async fn a_size_reads_the_same_in_a_flag_a_variable_and_the_file() {
    let builder = || Server::builder().embedded();
    for (builder, expected) in [
        (builder().args(["--max-payload", "1.5MiB"]), 3 << 19),
        (builder().env("BUSLANE_MAX_PAYLOAD", "1.5MiB"), 3 << 19),
        (builder().config("max_payload = '2MB'"), 2_000_000),
    ] {
        let server = builder.start().await;
        assert_eq!(server.nats().await.server_info().max_payload, expected);
    }
    let quotas = "[quotas]\ndisk_bytes = '1TiB'\nmemory_bytes = '10GB'";
    let server = builder().config(quotas).start().await;
    let limits = server.tenant().get("/v1/usage").await.expect(200)["limits"].take();
    assert_eq!(limits["disk_bytes"], 1_u64 << 40);
    assert_eq!(limits["memory_bytes"], 10_000_000_000_u64);
}
