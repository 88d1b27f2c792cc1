use super::*;

fn org(name: &str) -> Org {
    buslane_bus::org(name).expect("valid")
}

fn aimed_at(target: Target) -> TriggerSettings {
    TriggerSettings {
        topic: TopicName::new("jobs").ok(),
        target: Some(target),
        ..TriggerSettings::default()
    }
}

fn host(url: &str, api_key: Option<&str>) -> TriggerSettings {
    aimed_at(Target {
        api_key: api_key.map(str::to_owned),
        workflow_id: Some("flow".to_owned()),
        ..Target::new(TargetKind::OpenWop, url)
    })
}

fn made(settings: &TriggerSettings, cipher: &Cipher) -> Record {
    let name = TriggerName::new("t").expect("valid");
    let mut record = Record::new(&name, settings).expect("complete");
    record
        .change(&org("acme"), settings, cipher)
        .expect("valid");
    record
}

#[test]
fn secrets_open_only_for_their_trigger_under_their_key() {
    let cipher = Cipher::new(&[1; 32]);
    let record = made(&host("https://a.test/hunter1", Some("hunter2")), &cipher);
    let config = record.config;
    let sealed = BASE64_STANDARD.decode(&config.sealed).expect("base64");
    assert!(!String::from_utf8_lossy(&sealed).contains("hunter"));
    let open = cipher.open(&org("acme"), &config).expect("readable");
    assert_eq!(open.api_key.as_deref(), Some("hunter2"));

    assert!(cipher.open(&org("globex"), &config).is_none());
    assert!(Cipher::new(&[2; 32]).open(&org("acme"), &config).is_none());
    let id = Id(config.id.0 ^ 1);
    assert!(
        cipher
            .open(&org("acme"), &Config { id, ..config })
            .is_none()
    );
}

#[test]
fn a_credential_never_follows_a_trigger_to_another_host() {
    let (cipher, acme) = (Cipher::new(&[1; 32]), org("acme"));
    let mut record = made(&host("https://a.test", Some("key")), &cipher);
    for elsewhere in ["https://b.test", "http://a.test", "https://a.test:444"] {
        let moved = record
            .clone()
            .change(&acme, &host(elsewhere, None), &cipher);
        assert!(moved.is_err(), "{elsewhere}");
    }
    let beneath = host("https://a.test/api", None);
    record.change(&acme, &beneath, &cipher).expect("same host");
    let open = |record: &Record| cipher.open(&acme, &record.config).expect("readable");
    assert_eq!(open(&record).api_key.as_deref(), Some("key"));

    let mut hook = Target::new(TargetKind::Webhook, "https://a.test");
    hook.headers = Some([("x-key".to_owned(), "key".to_owned())].into());
    let secret = record
        .change(&acme, &aimed_at(hook), &cipher)
        .expect("valid");
    assert!(secret.is_some() && open(&record).api_key.is_none());
    for (url, headers) in [("https://a.test/other", 1), ("https://b.test", 0)] {
        let moved = aimed_at(Target::new(TargetKind::Webhook, url));
        assert_eq!(record.change(&acme, &moved, &cipher), Ok(None));
        assert_eq!(open(&record).headers.len(), headers);
        assert_eq!(open(&record).signing_secret, secret);
    }
}

#[test]
fn a_record_of_the_first_release_opens() {
    let stored = r#"{"version":1,"config":{"id":9789631463214889989,"topic":"jobs","group":"t",
        "kind":"openwop","workflow_id":"flow","concurrency":8,"timeout_ms":30000,"backoff_ms":1000,
        "settle":"manual","paused":false,"sealed":
        "0hVvPAmDly7UrO4H+n7UUPNX12T5E+aTKYx6WQ/My52n6hLoAq25bbpnwCnS6Cf2JFnq+//eRAdEY5irhjomGoaszamJs6SKmtNZU34mGbZmauWVoyLcjvwHog1r+JysOL/Wq9+fKrWDLr4lXEAS9rDYvA=="},
        "made_group":7,"host_version":"v2","status":{"state":"failing","last_error":["down",5]},
        "deleted":false}"#;
    let record: Record = serde_json::from_str(stored).expect("readable");
    assert_eq!(record.host_version, Some(Version::V2));
    let secrets = Cipher::new(&[1; 32]).open(&org("acme"), &record.config);
    assert_eq!(secrets.expect("readable").url, "https://a.test/hunter1");
}

#[test]
fn a_record_stays_version_1_until_it_uses_what_the_first_release_does_not_know() {
    let (cipher, acme) = (Cipher::new(&[1; 32]), org("acme"));
    let hook = aimed_at(Target::new(TargetKind::Webhook, "https://a.test"));
    let plain = made(&hook, &cipher).config;
    let stored = serde_json::to_value(&plain).expect("JSON");
    let fields = stored.as_object().expect("an object").len();
    assert_eq!((plain.version(), fields), (1, 11));

    let mut config = plain.clone();
    (config.set_start(None, Some(StartAt::New), 5)).expect("a new trigger");
    assert_eq!(config.version(), 2);

    let mut config = plain;
    for (overlap_until, version) in [(Some(5), 2), (None, 1)] {
        (config.rotate(&acme, &cipher, "whsec_AA==", overlap_until)).expect("a webhook");
        let secrets = cipher.open(&acme, &config).expect("readable");
        assert_eq!(secrets.previous_secret.is_some(), overlap_until.is_some());
        assert_eq!(config.version(), version);
    }
}
