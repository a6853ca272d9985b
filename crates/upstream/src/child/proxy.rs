//! The only way out of a sandbox's network: an HTTP proxy that reaches the listed hosts and reports each try.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use globset::{GlobBuilder, GlobMatcher};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::Semaphore,
    task::JoinHandle,
};
use url::{Position, Url};

use crate::{
    mcp::{Notice, Notify},
    net,
};

/// Where the sandbox's first process listens, inside the sandbox's own network.
pub(super) const PORT: u16 = 3128;
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD: u64 = 64 << 10;

struct Rule {
    host: GlobMatcher,
    /// `None` is 80 and 443.
    port: Option<u16>,
    /// A wildcard never leads to a private address: only a host that is named in full can.
    is_exact: bool,
}

pub(super) struct Proxy {
    folder: tempfile::TempDir,
    task: JoinHandle<()>,
}

impl Proxy {
    pub(super) fn start(hosts: &[String], notify: Notify) -> io::Result<Self> {
        let rule = |entry: &String| {
            let (host, port) = entry
                .rsplit_once(':')
                .and_then(|(host, port)| Some((host, Some(port.parse().ok()?))))
                .unwrap_or((entry, None));
            let glob = GlobBuilder::new(host.trim_matches(['[', ']']))
                .case_insensitive(true)
                .build()
                .map_err(io::Error::other)?;
            Ok(Rule { host: glob.compile_matcher(), port, is_exact: !host.contains(['*', '?', '{']) })
        };
        let rules: Arc<[Rule]> = hosts.iter().map(rule).collect::<io::Result<_>>()?;
        let folder = tempfile::Builder::new()
            .prefix("vouchsafe-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()?;
        let (listener, slots) =
            (UnixListener::bind(folder.path().join("proxy"))?, Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let task = tokio::spawn(async move {
            while let (Ok(slot), Ok((client, _))) = (slots.clone().acquire_owned().await, listener.accept().await) {
                let (rules, notify) = (rules.clone(), notify.clone());
                tokio::spawn(async move { (serve(client, &rules, &notify).await, slot) });
            }
        });
        Ok(Self { folder, task })
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.folder.path().join("proxy")
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn read_head(client: &mut BufReader<UnixStream>) -> io::Result<Vec<String>> {
    let (mut limited, mut head) = (client.take(MAX_HEAD), Vec::new());
    loop {
        let mut line = String::new();
        if limited.read_line(&mut line).await? == 0 || line.trim().is_empty() {
            return Ok(head);
        }
        head.push(line);
    }
}

async fn serve(client: UnixStream, rules: &[Rule], notify: &Notify) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let head = tokio::time::timeout(Duration::from_secs(10), read_head(&mut client)).await??;
    let mut words = head.first().map_or("", String::as_str).split_whitespace();
    let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let is_tunnel = method == "CONNECT";
    let url = Url::parse(&if is_tunnel { format!("https://{target}") } else { target.to_owned() })
        .map_err(io::Error::other)?;
    let (host, port) =
        (url.host_str().unwrap_or_default().trim_matches(['[', ']']), url.port_or_known_default().unwrap_or(0));
    let matching: Vec<_> = rules
        .iter()
        .filter(|rule| rule.host.is_match(host) && rule.port.map_or(matches!(port, 80 | 443), |listed| listed == port))
        .collect();
    let connected = match matching.as_slice() {
        [] => Err(io::ErrorKind::PermissionDenied.into()),
        _ => {
            tokio::time::timeout(
                Duration::from_secs(10),
                net::connect(host, port, !matching.iter().any(|rule| rule.is_exact)),
            )
            .await?
        }
    };
    let allowed = !connected.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
    notify(Notice::Reached { host: format!("{host}:{port}"), allowed });
    let Ok(mut server) = connected else {
        let status = if allowed { "502 Bad Gateway" } else { "403 Not under sandbox.network" };
        return client
            .write_all(format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").as_bytes())
            .await;
    };
    if is_tunnel {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        let is_kept = |line: &&String| {
            !["proxy-", "connection:", "host:"].iter().any(|name| line.to_ascii_lowercase().starts_with(name))
        };
        let headers: String = head.iter().skip(1).filter(is_kept).map(String::as_str).collect();
        let (path, authority) =
            (&url[Position::BeforePath..Position::AfterQuery], &url[Position::BeforeHost..Position::AfterPort]);
        server
            .write_all(
                format!("{method} {path} HTTP/1.1\r\nhost: {authority}\r\nconnection: close\r\n{headers}\r\n")
                    .as_bytes(),
            )
            .await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
