//! Nothing here opens a socket or asks a resolver: the guard is given stand-ins for both.

use futures_util::FutureExt as _;

use super::*;

const MACHINE: [&str; 2] = ["10.0.0.7", "93.184.0.7"];

fn org(name: &str) -> Org {
    buslane_bus::org(name).expect("valid")
}

fn guard(allowed: &[&str], own: &[&str]) -> Guard {
    let allow = |range: &&str| Allowance::for_all(range.parse().expect("a range"));
    Guard {
        allowed: Vec::from_iter(allowed.iter().map(allow)).into(),
        own: own.iter().map(|own| own.parse().expect("valid")).collect(),
        is_of_this_machine: |ip| MACHINE.contains(&ip.to_string().as_str()),
    }
}

fn forbids(guard: &Guard, host: &str) -> bool {
    let url = parse_url(&format!("http://{host}/")).expect("a URL");
    guard.plainly_forbids(&org("acme"), &url)
}

/// What may be dialled when the resolver gives `answer`.
fn dialled(guard: &Guard, url: &str, answer: &[&str]) -> Result<Vec<String>, Unreachable> {
    let ips = answer.iter().map(|ip| ip.parse().expect("an address"));
    let resolve = |_| std::future::ready(Ok(ips.collect()));
    let (acme, url) = (org("acme"), parse_url(url).expect("a URL"));
    let addresses = guard.addresses(&acme, &url, resolve).now_or_never();
    let addresses = addresses.expect("no wait")?;
    Ok(addresses.iter().map(SocketAddr::to_string).collect())
}

#[test]
fn what_is_not_public_is_forbidden_however_it_is_written() {
    let hosts = "0.0.0.0 0.1.2.3 10.0.0.1 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 \
        127.255.0.9 168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 \
        192.88.99.1 192.168.1.1 198.18.0.1 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 \
        240.0.0.1 255.255.255.255 0 2130706433 0x7f000001 0177.0.0.1 127.1 127.0.0.1. %31%30.0.0.1 \
        ①②⑦.0.0.1 localhost LOCALHOST localhost. a.b.localhost [::] [::1] [::ffff:127.0.0.1] \
        [::ffff:a9fe:a9fe] [::10.0.0.1] [::ffff:0:10.0.0.1] [64:ff9b::10.0.0.1] [64:ff9b:1::1] \
        [100::1] [2001::1] [2001:db8::1] [2002:7f00:1::] [3fff::1] [fc00::1] [fd00:ec2::254] \
        [fe80::1] [fec0::1] [ff02::1]";
    for host in hosts.split_whitespace() {
        assert!(forbids(&guard(&[], &[]), host), "{host}");
    }
}

#[test]
fn the_addresses_next_to_those_ranges_are_public() {
    let hosts = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 \
        128.0.0.0 169.255.0.0 172.15.255.255 172.32.0.0 192.169.0.0 198.20.0.0 223.255.255.255 \
        [::ffff:11.0.0.1] [64:ff9b::11.0.0.1] [2001:200::1] [2a00::1] localhost.example";
    for host in hosts.split_whitespace() {
        assert!(!forbids(&guard(&[], &[]), host), "{host}");
    }
}

#[test]
fn an_allowance_opens_only_its_range_to_only_its_orgs() {
    let mut guard = guard(&["10.1.0.0/16", "192.168.0.5"], &[]);
    let range = "fd00::/8".parse().expect("a range");
    guard.allowed.get_mut().extend([
        Allowance::for_orgs(range, vec![org("acme")]),
        Allowance::for_orgs("127.0.0.0/8".parse().expect("a range"), vec![org("acme2")]),
    ]);
    for host in ["10.1.2.3", "[::ffff:10.1.2.3]", "192.168.0.5", "[fd00::1]"] {
        assert!(!forbids(&guard, host), "{host}");
    }
    for host in ["10.2.0.1", "192.168.0.6", "127.0.0.1", "localhost"] {
        assert!(forbids(&guard, host), "{host}");
    }
    for range in ["", "10.0.0.0/33", "10/8", "example.com", "10.0.0.0/8,"] {
        assert!(range.parse::<Network>().is_err(), "{range}");
    }
}

#[test]
fn no_allowance_opens_the_servers_own_ports() {
    let own = ["127.0.0.1:9090", "0.0.0.0:8000", "10.0.0.9:4222"];
    let guard = guard(&["0.0.0.0/0", "::/0"], &own);
    let forbidden = "127.0.0.1:9090 127.0.0.2:9090 localhost:9090 [::1]:9090 [::ffff:7f00:1]:9090 \
        127.0.0.1:8000 10.0.0.7:8000 93.184.0.7:8000 10.0.0.9:4222 0.0.0.0:9090 0.0.0.0:1 [::]:1";
    for host in forbidden.split_whitespace() {
        assert!(forbids(&guard, host), "{host}");
    }
    for host in ["127.0.0.1:9091", "10.0.0.8:8000", "10.0.0.7:9090"] {
        assert!(!forbids(&guard, host), "{host}");
    }
    let by_name = dialled(&guard, "http://self.test:8000", &["10.0.0.7"]);
    assert_eq!(by_name, Err(Unreachable::Forbidden));
}

#[test]
fn a_name_is_judged_by_each_answer_it_gives() {
    let (guard, url) = (guard(&[], &[]), "https://hook.test/in");
    assert!(!forbids(&guard, "hook.test"));
    let public = Ok(vec!["11.0.0.1:443".to_owned()]);
    assert_eq!(dialled(&guard, url, &["11.0.0.1"]), public);
    let mixed = ["10.0.0.1", "::ffff:11.0.0.1", "::1"];
    assert_eq!(dialled(&guard, url, &mixed), public);
    for rebound in ["127.0.0.1", "169.254.169.254", "::ffff:10.0.0.1"] {
        let outcome = dialled(&guard, url, &[rebound]);
        assert_eq!(outcome, Err(Unreachable::Forbidden), "{rebound}");
    }
    assert_eq!(dialled(&guard, url, &[]), Err(Unreachable::Unresolved));
    let many = dialled(&guard, url, &["11.0.0.1"; 100]);
    assert_eq!(many.map(|addresses| addresses.len()), Ok(MAX_ADDRESSES));
}

#[test]
fn localhost_is_loopback_whatever_a_resolver_would_say() {
    let outcome = dialled(
        &guard(&["127.0.0.1"], &[]),
        "http://localhost:7",
        &["11.0.0.1"],
    );
    assert_eq!(outcome, Ok(vec!["127.0.0.1:7".to_owned()]));
}

#[test]
fn a_url_is_http_without_credentials_and_its_refusal_quotes_nothing() {
    let long = format!("http://hunter2.test/{}", "a".repeat(MAX_URL_BYTES));
    let refused = "hunter2 //hunter2.test ftp://hunter2.test file:///hunter2 gopher://hunter2.test \
        http://me:hunter2@a.test http://hunter2@a.test http://a.test:0/hunter2 http://[hunter2]";
    let others = [&*long, "http://a.test/hunter2\r\nHost: b", "http://", ""];
    for url in refused.split_whitespace().chain(others) {
        let refusal = parse_url(url).expect_err(url).to_string();
        assert!(refusal.starts_with("target.url") && !refusal.contains("hunter2"));
    }
}
