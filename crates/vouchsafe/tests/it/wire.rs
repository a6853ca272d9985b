//! HTTP by hand, for what a well-behaved client wouldn't send, and for reading a stream as it comes.

use std::time::Duration;

use protocol::{
    json::{At, Value, json},
    mcp::{self, meta},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Node, parse};

pub struct Wire {
    stream: TcpStream,
    seen: Vec<u8>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

fn events(text: &str) -> Vec<Value> {
    text.split_inclusive('\n').filter_map(|line| line.strip_prefix("data: ")?.strip_suffix('\n')).map(parse).collect()
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    /// Each JSON-RPC message in it, whether or not it is a stream.
    pub fn messages(&self) -> Vec<Value> {
        if self.header("content-type") == "text/event-stream" { events(&self.body) } else { vec![parse(&self.body)] }
    }

    pub fn json(&self) -> Value {
        self.messages().pop().unwrap()
    }

    pub fn outcome(&self) -> eval::client::Outcome {
        eval::client::Outcome(self.json().get("result").unwrap_or_else(|| panic!("{self:?}")).clone())
    }
}

impl Wire {
    /// `line` is a method and a path. HTTP/1.0 spares the reader chunks.
    pub async fn open(port: u16, line: &str, headers: &[(&str, &str)], body: &str) -> Self {
        let (mut stream, length) = (TcpStream::connect(("127.0.0.1", port)).await.unwrap(), body.len().to_string());
        let host = format!("127.0.0.1:{port}");
        let usual = [("host", host.as_str()), ("content-length", &length)]
            .into_iter()
            .filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let head: String =
            headers.iter().copied().chain(usual).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        drop(stream.write_all(format!("{line} HTTP/1.0\r\n{head}\r\n{body}").as_bytes()).await);
        Self { stream, seen: Vec::new() }
    }

    async fn more(&mut self) -> bool {
        tokio::time::timeout(Duration::from_secs(60), self.stream.read_buf(&mut self.seen))
            .await
            .unwrap()
            .is_ok_and(|read| read > 0)
    }

    /// The first event with this method.
    pub async fn event(&mut self, method: &str) -> Value {
        loop {
            if let Some(event) = events(&String::from_utf8_lossy(&self.seen))
                .into_iter()
                .find(|event| event.text("method") == Some(method))
            {
                return event;
            }
            assert!(self.more().await, "no {method} came: {}", String::from_utf8_lossy(&self.seen));
        }
    }

    pub async fn has_begun(&mut self) -> bool {
        self.more().await
    }

    pub async fn reply(mut self) -> Reply {
        while self.more().await {}
        let text = String::from_utf8(self.seen).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }
}

pub async fn fetch(port: u16, line: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    Wire::open(port, line, headers, body).await.reply().await
}

/// An MCP client of either era.
#[derive(Clone)]
pub struct Peer {
    pub port: u16,
    pub token: String,
    pub capabilities: Value,
    /// Empty for 2026-07-28.
    pub session: String,
    pub extra: Vec<(&'static str, String)>,
}

impl Peer {
    pub fn modern(node: &Node, token: &str) -> Self {
        Self {
            port: node.port,
            token: format!("Bearer {token}"),
            capabilities: json!({}),
            session: String::new(),
            extra: Vec::new(),
        }
    }

    pub async fn legacy(node: &Node, token: &str, revision: &str, capabilities: Value) -> Self {
        let (peer, params) = (
            Self::modern(node, token),
            json!({ "protocolVersion": revision, "capabilities": capabilities, "clientInfo": { "name": "test", "version": "1" } }),
        );
        let reply = peer.post(&[], &mcp::request("0", "initialize", &params.to_string())).await.reply().await;
        assert_eq!(reply.json()["result"]["protocolVersion"], revision);
        Self { session: reply.header("mcp-session-id").to_owned(), ..peer }
    }

    pub async fn open(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Wire {
        let own = [
            ("authorization", self.token.as_str()),
            ("content-type", "application/json"),
            ("mcp-session-id", &self.session),
        ];
        let all = own
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .chain(self.extra.iter().map(|(name, value)| (*name, value.as_str())))
            .chain(headers.iter().copied());
        Wire::open(self.port, line, &all.collect::<Vec<_>>(), body).await
    }

    pub async fn post(&self, headers: &[(&str, &str)], body: &str) -> Wire {
        self.open("POST /mcp", headers, body).await
    }

    pub async fn send(&self, method: &str, mut params: Value) -> Wire {
        if !self.session.is_empty() {
            return self.post(&[], &mcp::request("1", method, &params.to_string())).await;
        }
        params["_meta"][meta::VERSION] = "2026-07-28".into();
        params["_meta"][meta::CAPABILITIES] = self.capabilities.clone();
        let headers = [
            ("mcp-protocol-version", "2026-07-28"),
            ("mcp-method", method),
            ("mcp-name", params.text("name").or(params.text("uri")).unwrap_or_default()),
        ];
        self.post(&headers, &mcp::request("1", method, &params.to_string())).await
    }

    pub async fn ask(&self, method: &str, params: Value) -> Reply {
        self.send(method, params).await.reply().await
    }

    pub async fn call(&self, name: &str, arguments: &Value) -> Reply {
        self.ask("tools/call", json!({ "name": name, "arguments": arguments })).await
    }

    /// A legacy client's response to a request of the gateway's.
    pub async fn answer(&self, request: &Value, result: Value) {
        assert_eq!(
            self.post(&[], &mcp::response(&request["id"].to_string(), &result.to_string())).await.reply().await.status,
            202
        );
    }
}
