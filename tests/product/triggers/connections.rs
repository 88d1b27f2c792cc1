//! Targets that close their connections.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::*;

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";
const IDLE_TIMEOUT: &str = "HTTP/1.1 408 Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// Accepts some calls on each connection, and closes it at the moment when the next one arrives.
struct ClosingTarget {
    webhook: Value,
    accepted: Arc<Mutex<Vec<u64>>>,
    cut_off: Arc<AtomicUsize>,
    _serving: AbortOnDropHandle<()>,
}

impl ClosingTarget {
    async fn start(calls_accepted: usize, last_words: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (accepted, cut_off) = (
            Arc::<Mutex<Vec<u64>>>::default(),
            Arc::<AtomicUsize>::default(),
        );
        let records = (accepted.clone(), cut_off.clone());
        let serving = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (mut socket, (accepted, cut_off)) = (BufReader::new(socket), records.clone());
                tokio::spawn(async move {
                    for _ in 0..calls_accepted {
                        let number = read_call(&mut socket).await?;
                        accepted.lock().unwrap().push(number);
                        socket.write_all(OK.as_bytes()).await.ok()?;
                    }
                    read_call(&mut socket).await?;
                    cut_off.fetch_add(1, Ordering::SeqCst);
                    socket.write_all(last_words.as_bytes()).await.ok()
                });
            }
        });
        Self {
            webhook: json!({"kind": "webhook", "url": url}),
            accepted,
            cut_off,
            _serving: AbortOnDropHandle::new(serving),
        }
    }
}

/// The number that a call carries, or `None` if the connection ends first.
async fn read_call(socket: &mut BufReader<TcpStream>) -> Option<u64> {
    let (mut line, mut length) = (String::new(), 0);
    while line != "\r\n" {
        line.clear();
        (socket.read_line(&mut line).await.ok()).filter(|read| *read > 0)?;
        if let Some(digits) = line.strip_prefix("content-length:") {
            length = digits.trim().parse().unwrap();
        }
    }
    let mut body = vec![0; length];
    socket.read_exact(&mut body).await.ok()?;
    serde_json::from_slice::<Value>(&body).unwrap()["payload"].as_u64()
}

#[tokio::test]
async fn a_call_on_a_stale_connection_is_repeated_on_a_new_one_and_not_counted() {
    let (server, _) = start().await;
    for last_words in ["", IDLE_TIMEOUT] {
        let (owner, target) = (
            Owner(server.tenant()),
            ClosingTarget::start(1, last_words).await,
        );
        owner.trigger(target.webhook.clone(), json!({})).await;
        owner.change_group(json!({"maxDeliveries": 1})).await;
        owner.publish(0..200).await;
        owner.await_drained().await;

        let mut accepted = target.accepted.lock().unwrap().clone();
        accepted.sort_unstable();
        assert_eq!(accepted, Vec::from_iter(0..200));
        assert!(target.cut_off.load(Ordering::SeqCst) > 0);
        assert!(owner.dead_letters().await.is_empty());
    }
}

#[tokio::test]
async fn a_target_that_hangs_up_on_a_new_connection_fails_the_delivery() {
    let ((_server, owner), target) = (start().await, ClosingTarget::start(0, "").await);
    owner.trigger(target.webhook.clone(), json!({})).await;
    owner.change_group(json!({"maxDeliveries": 2})).await;
    owner.publish(0..1).await;
    owner.await_drained().await;
    assert_eq!(target.cut_off.load(Ordering::SeqCst), 2);
    assert_eq!(owner.dead_letters().await.len(), 1);
}
