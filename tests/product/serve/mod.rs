//! `buslane serve` as an operator meets it.

mod connections;
mod crash;
mod guarded_ports;
mod reload;
mod settings;
mod start;
mod stop;

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

/// A port that nothing else can bind while the listener lives.
async fn taken_port() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    (listener, port)
}

/// Opens a bare connection to the API and sends `text`.
async fn send_raw(server: &Server, text: &str) -> TcpStream {
    let (_, address) = server.api.split_once("://").unwrap();
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

/// All that the server sends until it closes or resets the connection.
async fn read_to_close(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    within("the server to hang up", socket.read_to_end(&mut bytes))
        .await
        .ok();
    String::from_utf8_lossy(&bytes).into_owned()
}
