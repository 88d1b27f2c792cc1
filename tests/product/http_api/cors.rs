//! What a page on another origin is told. `tests/browser` has a real one.

use super::*;

const APP: &str = "https://app.example.com";
const ALLOW_ORIGIN: &str = "access-control-allow-origin";

async fn preflight(server: &Server, origin: &str, path: &str) -> Reply {
    let request = (server.anonymous().request(Method::OPTIONS, path))
        .header("Origin", origin)
        .header("Access-Control-Request-Method", "PUT")
        .header("Access-Control-Request-Headers", "authorization,if-match");
    Reply::of(request).await
}

async fn from(origin: &str, caller: &Client, method: Method, path: &str) -> Reply {
    Reply::of(caller.request(method, path).header("Origin", origin)).await
}

fn header<'a>(reply: &'a Reply, name: &str) -> &'a str {
    let value = reply.headers.get(name);
    value.map_or("", |value| value.to_str().unwrap())
}

#[tokio::test]
async fn any_origin_may_call_and_can_read_every_refusal() {
    let (server, acme) = kv::start_with_bucket(json!({})).await;
    for path in [kv::KEY, "/v1/queue/publish", "/v1/no-such-thing"] {
        let reply = preflight(&server, APP, path).await;
        assert_eq!((reply.status, header(&reply, ALLOW_ORIGIN)), (204, "*"));
        assert!(header(&reply, "access-control-allow-methods").contains("PUT"));
        let allowed = header(&reply, "access-control-allow-headers");
        assert_eq!(allowed, "authorization,if-match");
    }
    let (acme, nobody) = (&acme.0, &server.anonymous());
    for (caller, method, path, status) in [
        (acme, Method::PUT, kv::KEY, 200),
        (acme, Method::POST, "/v1/queue/publish", 400),
        (nobody, Method::GET, kv::KEY, 401),
        (nobody, Method::GET, "/v1/no-such-thing", 404),
        (nobody, Method::OPTIONS, kv::KEY, 405),
        (acme, Method::DELETE, "/v1/kv/settings/k?revision=9", 412),
    ] {
        let reply = from(APP, caller, method, path).await;
        assert_eq!((reply.status, header(&reply, ALLOW_ORIGIN)), (status, "*"));
        let exposed = header(&reply, "access-control-expose-headers");
        assert!(exposed.contains("ETag") && exposed.contains("Retry-After"));
        assert_eq!(header(&reply, "access-control-allow-credentials"), "");
    }
    assert_eq!(header(&acme.get(kv::KEY).await, ALLOW_ORIGIN), "");

    // The ops port needs no token, so no page may read it.
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let metrics = http.build().unwrap().get(format!("{}/metrics", server.ops));
    let metrics = Reply::of(metrics.header("Origin", APP)).await;
    assert_eq!((metrics.status, header(&metrics, ALLOW_ORIGIN)), (200, ""));
}

#[tokio::test]
async fn a_list_of_origins_comes_from_a_flag_a_variable_or_the_file() {
    let list = "HTTPS://App.Example.com:443/, capacitor://localhost";
    for builder in [
        Server::builder().args(["--cors-origins", list]),
        Server::builder().env("BUSLANE_CORS_ORIGINS", list),
        Server::builder().config(format!("cors_origins = ['{APP}', 'capacitor://localhost']")),
    ] {
        let server = builder.start().await;
        for origin in [APP, "capacitor://localhost"] {
            let reply = preflight(&server, origin, "/v1/token").await;
            assert_eq!((reply.status, header(&reply, ALLOW_ORIGIN)), (204, origin));
            let reply = from(origin, &server.anonymous(), Method::GET, "/v1/token").await;
            assert_eq!((reply.status, header(&reply, ALLOW_ORIGIN)), (401, origin));
            assert_eq!(header(&reply, "vary"), "Origin");
        }
        for other in ["http://app.example.com", &format!("{APP}.test"), "null"] {
            let reply = preflight(&server, other, "/v1/token").await;
            assert_eq!(header(&reply, ALLOW_ORIGIN), "");
            assert_refused(reply, 403, "cors_origins");
        }
        // As the console calls it.
        let reply = from(&server.api, &server.tenant(), Method::POST, "/v1/token").await;
        assert_eq!((reply.status, header(&reply, ALLOW_ORIGIN)), (200, ""));
    }
}

#[tokio::test]
async fn an_empty_list_allows_no_origin_and_a_bad_one_stops_start_up() {
    for builder in [
        Server::builder().args(["--cors-origins", "none"]),
        Server::builder().config("cors_origins = []"),
    ] {
        let server = builder.start().await;
        preflight(&server, APP, "/v1/token").await.expect(403);
    }
    for bad in [
        "app.example.com",
        "localhost:3000",
        "https://app.example.com/path",
        "https://*.example.com",
        "https://user@example.com",
        "null",
        "",
    ] {
        let said = Server::builder().args(["--cors-origins", bad]).refusal();
        assert!(said.await.contains("an origin with no path"), "{bad}");
    }
}
