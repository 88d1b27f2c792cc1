//! The upgrade on the API's port.

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use super::*;

/// Asks for an upgrade, and returns the head of the answer.
async fn upgrade(server: &Server, target: &str, token: &str) -> (TcpStream, String) {
    let mut socket = TcpStream::connect(server.api.trim_start_matches("http://"))
        .await
        .unwrap();
    let request = format!(
        "GET {target} HTTP/1.1\r\nHost: bus\r\nOrigin: https://anywhere.example\r\nUpgrade: websocket\r\n\
         Connection: keep-alive, Upgrade\r\nSec-WebSocket-Version: 13\r\n\
         Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\
         Authorization: Bearer {token}\r\nCookie: token={token}\r\n\r\n"
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(within("the answer", socket.read_u8()).await.unwrap());
    }
    (socket, String::from_utf8(head).unwrap().to_lowercase())
}

async fn send_frame(socket: &mut TcpStream, text: &str) {
    let length = u16::try_from(text.len()).unwrap().to_be_bytes();
    let frame = [&[0x82, 0xfe], &length[..], &[0; 4], text.as_bytes()].concat();
    socket.write_all(&frame).await.unwrap();
}

async fn binary_frame(socket: &mut TcpStream) -> String {
    assert_eq!(within("a frame", socket.read_u8()).await.unwrap(), 0x82);
    let length = match socket.read_u8().await.unwrap() {
        126 => socket.read_u16().await.unwrap(),
        short => short.into(),
    };
    let mut payload = vec![0; length.into()];
    socket.read_exact(&mut payload).await.unwrap();
    String::from_utf8(payload).unwrap()
}

#[tokio::test]
async fn each_answer_of_the_login_is_a_frame_and_only_connect_carries_the_token() {
    let server = Server::builder()
        .args(["--nats-websocket", "--cors-origins", "none"])
        .start()
        .await;
    let token = server.tenant().token;
    let (mut socket, head) = upgrade(&server, "/", "").await;
    assert!(
        head.starts_with("http/1.1 101") && head.contains("s3pplmbitxaq9kygzzhzrbk+xoo="),
        "{head}"
    );
    assert!(!head.contains("deflate"));
    let info = binary_frame(&mut socket).await;
    assert!(
        info.starts_with("INFO {") && info.ends_with("}\r\n") && !info.contains("tls_required")
    );
    send_frame(
        &mut socket,
        &format!("CONNECT {}\r\nPING\r\n", json!({"auth_token": token})),
    )
    .await;
    assert_eq!(
        [
            binary_frame(&mut socket).await,
            binary_frame(&mut socket).await
        ],
        ["+OK\r\n", "PONG\r\n"]
    );

    let (mut socket, _) = upgrade(&server, &format!("/?token={token}"), &token).await;
    binary_frame(&mut socket).await;
    send_frame(&mut socket, "CONNECT {}\r\nPING\r\n").await;
    assert_eq!(
        binary_frame(&mut socket).await,
        "-ERR 'Authorization Violation'\r\n"
    );
    assert!(
        !upgrade(&server, "/v1/mq/info", &token)
            .await
            .1
            .contains(" 101 ")
    );
}

#[tokio::test]
async fn without_the_flag_there_is_no_upgrade() {
    let (server, acme) = start_with("").await;
    assert!(!upgrade(&server, "/", &acme.token).await.1.contains(" 101 "));
}
