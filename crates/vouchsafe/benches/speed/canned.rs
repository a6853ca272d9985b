//! An upstream that costs as little as it can. Its path says how it behaves: `/mcp/TOOLS`, with `sse` or `legacy` in
//! place of `mcp` for those transports, or `/records/NAME` for REST.

use std::{
    collections::HashMap,
    io::{BufRead, Write},
    sync::LazyLock,
};

use protocol::json::{Document, Value, json};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

const NAMES: [&str; 5] = ["small", "large", "string", "save", "slow"];

fn records(count: usize) -> Value {
    let (mut random, words) =
        (fastrand::Rng::with_seed(7), ["kettle", "teapot", "saucer", "filter", "grinder", "whisk"]);
    let record = |_| json!({ "id": format!("ord_{:08x}", random.u32(..)), "title": format!("{} {}", words[random.usize(..6)], words[random.usize(..6)]), "count": random.u32(..500), "price": random.u32(..99_999) as f64 / 100.0, "open": random.bool() });
    json!({ "owner": "alice", "items": (0..count).map(record).collect::<Vec<_>>() })
}

static VALUES: LazyLock<HashMap<&str, String>> =
    LazyLock::new(|| [("small", 12), ("large", 3160)].map(|(name, count)| (name, records(count).to_string())).into());

static RESULTS: LazyLock<HashMap<&str, String>> = LazyLock::new(|| {
    let result = |text: &str, value: &str| {
        format!(
            r#"{{"resultType":"complete","content":[{{"type":"text","text":{}}}],"structuredContent":{value}}}"#,
            json!(text)
        )
    };
    let (small, prose) = (
        result(&VALUES["small"], &VALUES["small"]),
        "The kettle's \"quick boil\" took 2 min 40 s, see https://example.com/k?id=17 for the token count.\n"
            .repeat(10_500),
    );
    [
        ("small", small.clone()),
        ("save", small),
        ("large", result("3160 records", &VALUES["large"])),
        ("string", result(&prose, r#"{"owner":"alice","items":[]}"#)),
    ]
    .into()
});

fn tools(count: usize) -> String {
    let item = json!({ "type": "object", "properties": { "id": { "type": "string" }, "title": { "type": "string" }, "count": { "type": "integer" }, "price": { "type": "number" }, "open": { "type": "boolean" } }, "required": ["id", "title"] });
    let input = json!({ "type": "object", "properties": { "id": { "type": "string", "maxLength": 64 }, "limit": { "type": "integer", "minimum": 1 } }, "required": ["id", "limit"] });
    let output = json!({ "type": "object", "properties": { "items": { "type": "array", "items": item } }, "required": ["items"] });
    let tool = |place: usize| json!({ "name": NAMES.get(place).map_or_else(|| format!("tool_{place}"), ToString::to_string), "description": format!("Lists the records of shelf {place}."), "inputSchema": input, "outputSchema": output });
    json!({ "resultType": "complete", "ttlMs": 60_000, "cacheScope": "private", "tools": (0..count).map(tool).collect::<Vec<_>>() }).to_string()
}

/// Made once for all connections, or a gateway's start would be timed with the making of it.
fn list(count: usize) -> &'static str {
    static LISTS: LazyLock<parking_lot::Mutex<HashMap<usize, &str>>> = LazyLock::new(Default::default);
    LISTS.lock().entry(count).or_insert_with(|| tools(count).leak())
}

/// Appends the response, if the message has one. Returns false for the tool that never answers.
fn respond(kind: &str, count: usize, message: Vec<u8>, out: &mut Vec<u8>) -> bool {
    let message = Document::from_bytes(message, 64).unwrap_or_default();
    let (Some(id), Some(method)) = (message.root().get("id"), message.root().text("method")) else { return true };
    let (member, value) = match (&*method, kind) {
        ("tools/call", _) => match RESULTS.get(&*message.root().get("params").unwrap().text("name").unwrap()) {
            Some(result) => ("result", result.as_str()),
            None => return false,
        },
        ("tools/list", _) => ("result", list(count)),
        ("server/discover", "mcp" | "sse") => (
            "result",
            r#"{"resultType":"complete","ttlMs":60000,"cacheScope":"private","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}"#,
        ),
        ("initialize", _) => (
            "result",
            r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"canned","version":"1"}}"#,
        ),
        ("ping", _) => ("result", "{}"),
        _ => ("error", r#"{"code":-32601,"message":"Method not found"}"#),
    };
    let (before, after) = if kind == "sse" { ("data: ", "\n\n") } else { ("", "") };
    [before, r#"{"jsonrpc":"2.0","id":"#, id.raw(), ",\"", member, "\":", value, "}", after]
        .iter()
        .for_each(|part| out.extend(part.as_bytes()));
    true
}

async fn converse(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
    let (mut input, mut body, mut out) = (Vec::with_capacity(8192), Vec::new(), Vec::new());
    loop {
        stream.read_buf(&mut input).await.ok().filter(|read| *read > 0)?;
        let Some((head, rest)) = str::from_utf8(&input).ok()?.split_once("\r\n\r\n") else { continue };
        let length = head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(name, _)| name.eq_ignore_ascii_case("content-length"))
            .map_or(0, |(_, length)| length.parse().unwrap());
        if rest.len() < length {
            continue;
        }
        let mut path = head.split(' ').nth(1)?.split(['/', '?']).skip(1);
        let (kind, name) = (path.next()?, path.next().unwrap_or_default());
        if kind == "records" {
            body.extend(VALUES[name].as_bytes());
        } else if !respond(kind, name.parse().unwrap_or(10), rest.into(), &mut body) {
            input.clear();
            continue;
        }
        let status = if !body.is_empty() {
            "200 OK"
        } else if head.starts_with("POST") {
            "202 Accepted"
        } else {
            "405 Method Not Allowed"
        };
        let (media, session) = (
            if kind == "sse" { "text/event-stream" } else { "application/json" },
            if kind == "legacy" { "mcp-session-id: canned\r\n" } else { "" },
        );
        write!(out, "HTTP/1.1 {status}\r\ncontent-type: {media}\r\n{session}content-length: {}\r\n\r\n", body.len())
            .ok()?;
        out.append(&mut body);
        stream.write_all(&out).await.and(stream.flush().await).ok()?;
        input.clear();
        out.clear();
    }
}

/// Gives its port.
pub async fn start(tls: Option<TlsAcceptor>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            match tls.clone() {
                None => tokio::spawn(converse(stream)),
                Some(tls) => tokio::spawn(async move { converse(tls.accept(stream).await.ok()?).await }),
            };
        }
    });
    port
}

pub fn on_stdio() {
    crate::rig::pin(1);
    let mut output = std::io::stdout().lock();
    for line in std::io::stdin().lock().split(b'\n').map_while(Result::ok) {
        let mut out = Vec::new();
        respond("mcp", 10, line, &mut out);
        out.extend((!out.is_empty()).then_some(b'\n'));
        Write::write_all(&mut output, &out).unwrap();
    }
}

pub fn acceptor(own: &crate::support::tls::Certificates) -> TlsAcceptor {
    let (cert, key) = (
        CertificateDer::from_pem_slice(own.cert.as_bytes()).unwrap(),
        PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap(),
    );
    let builder = rustls::ServerConfig::builder_with_provider(upstream::tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    std::sync::Arc::new(builder.with_no_client_auth().with_single_cert(vec![cert], key).unwrap()).into()
}
