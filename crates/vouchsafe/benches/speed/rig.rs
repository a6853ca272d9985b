//! What is measured has core 0. The load and the upstream share core 1.

use std::{fs, process::Stdio, time::Duration};

use protocol::{
    json::{At, json},
    mcp::{self, meta},
};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CpuSet, sched_setaffinity},
};
use tokio::process::Child;

use crate::{
    Options, canned,
    support::{Output, World, free_port, tls::Certificates, until},
};

pub const ON_CORE_0: [&str; 3] = ["taskset", "-c", "0"];

pub fn pin(core: usize) {
    let mut cores = CpuSet::new();
    cores.set(core);
    sched_setaffinity(None, &cores).unwrap();
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Nanoseconds on a core, over all of a process's threads.
pub fn cpu(child: &Child) -> u64 {
    let threads = fs::read_dir(format!("/proc/{}/task", child.id().unwrap())).unwrap().flatten();
    threads
        .filter_map(|thread| {
            fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
        })
        .sum()
}

pub fn megabytes(child: &Child) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id().unwrap())).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.trim_end_matches("kB").trim().parse::<f64>().ok())
        .unwrap()
        * 1024.0
        / 1e6
}

/// What wrk sends.
#[derive(Clone)]
pub struct Load {
    pub url: String,
    /// A tool, or empty for `tools/list`.
    pub tool: String,
    pub is_legacy: bool,
    pub connections: usize,
    pub tokens: Vec<String>,
}

impl Load {
    pub fn message(&self) -> (Vec<String>, String) {
        let (method, id) = (
            if self.tool.is_empty() { "tools/list" } else { "tools/call" },
            if self.tool == "save" { "NONCE---------------" } else { "small" },
        );
        let mut params = if self.tool.is_empty() {
            json!({})
        } else {
            json!({ "name": self.tool, "arguments": { "id": id, "limit": 20 } })
        };
        let mut headers = [
            "Content-Type: application/json",
            "Accept: application/json, text/event-stream",
            "Authorization: Bearer TOKEN",
        ]
        .map(str::to_owned)
        .to_vec();
        if self.is_legacy {
            headers.extend(
                ["MCP-Protocol-Version: 2025-11-25", "Mcp-Session-Id: 2025-11-25.e.0123456789abcdef"]
                    .map(str::to_owned),
            );
        } else {
            params.set("_meta", json!({ meta::VERSION: "2026-07-28", meta::CAPABILITIES: {}, meta::CLIENT: { "name": "wrk", "version": "4" } }));
            headers.extend([
                "MCP-Protocol-Version: 2026-07-28".to_owned(),
                format!("Mcp-Method: {method}"),
                format!("Mcp-Name: {}", self.tool),
            ]);
        }
        (headers, mcp::request("1", method, &params.to_string()))
    }
}

#[derive(Debug, Clone)]
pub struct Measured {
    pub calls: f64,
    pub rate: f64,
    /// CPU time for each call, in microseconds.
    pub cost: f64,
    pub latency: f64,
    pub megabytes: f64,
    /// Replies that were not the result, and requests that got none.
    pub wrong: f64,
    pub broken: f64,
    pub sample: String,
}

pub struct Rig {
    pub options: Options,
    pub upstream: u16,
    pub secure_upstream: u16,
    pub certificates: Certificates,
    pub nginx: Child,
    pub nginx_port: u16,
    pub scratch: World,
}

impl Rig {
    pub async fn start(options: Options) -> Self {
        pin(1);
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        let (certificates, scratch, nginx_port) = (Certificates::new(), World::new(""), free_port());
        let (upstream, secure_upstream) =
            (canned::start(None).await, canned::start(Some(canned::acceptor(&certificates))).await);
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .join(" ");
        let proxy = "proxy_pass http://canned; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_buffer_size 64k; proxy_buffers 32 64k;";
        let http = format!(
            "access_log off; {temporary} keepalive_requests 100000000; upstream canned {{ server 127.0.0.1:{upstream}; keepalive 256; keepalive_requests 100000000; }}"
        );
        scratch.write("nginx.conf", &format!("daemon off; master_process off; pid nginx.pid; events {{}} http {{ {http} server {{ listen 127.0.0.1:{nginx_port}; location / {{ {proxy} }} }} }}"));
        scratch.write("load.lua", include_str!("load.lua"));
        let prefix = scratch.path("").display().to_string();
        let nginx = scratch
            .program(&[&ON_CORE_0[..], &["nginx", "-p", &prefix, "-c", "nginx.conf", "-e", "stderr"]].concat())
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        until("nginx listens", async || std::net::TcpStream::connect(("127.0.0.1", nginx_port)).is_ok()).await;
        Self { options, upstream, secure_upstream, certificates, nginx, nginx_port, scratch }
    }

    /// One run. The time that a process spends catching up afterwards counts too.
    pub async fn run(&self, load: &Load, process: &Child, seconds: u64) -> Measured {
        let ((headers, body), folder) = (load.message(), World::new(""));
        [("headers.txt", headers.join("\n")), ("body.json", body), ("tokens.txt", load.tokens.join("\n"))]
            .iter()
            .for_each(|(name, text)| folder.write(name, text));
        let (script, before) = (self.scratch.path("load.lua").display().to_string(), cpu(process));
        let line = format!(
            "wrk -t1 -c{} -d{seconds}s --timeout 30s -s {script} {} -- {} {:08x}",
            load.connections,
            load.url,
            if load.tool.is_empty() { "required" } else { "]}" },
            fastrand::u32(..)
        );
        let printed = Output::of(folder.program(&line.split(' ').collect::<Vec<_>>()), "").await.ok();
        let (megabytes, mut spent) = (megabytes(process), cpu(process));
        for _ in 0..100 {
            tokio::time::sleep(Duration::from_millis(150)).await;
            if std::mem::replace(&mut spent, cpu(process)) + 3_000_000 > spent {
                break;
            }
        }
        let after = |word: &str| printed.lines().find_map(|line| line.strip_prefix(word)).unwrap();
        let [calls, micros, latency, wrong, broken] =
            after("RESULT ").split(' ').map(|number| number.parse().unwrap()).collect::<Vec<f64>>()[..]
        else {
            panic!("{printed}")
        };
        Measured {
            calls,
            rate: calls / micros * 1e6,
            cost: spent.saturating_sub(before) as f64 / calls / 1000.0,
            latency,
            megabytes,
            wrong,
            broken,
            sample: after("SAMPLE").to_owned(),
        }
    }

    /// A run in which every reply must be the result.
    pub async fn measure(&self, load: &Load, process: &Child, seconds: u64) -> Measured {
        let measured = self.run(load, process, seconds).await;
        assert!(measured.calls > 0.0 && measured.wrong + measured.broken == 0.0, "{measured:?}");
        measured
    }

    /// Runs each in turn, round after round, and gives each one's runs.
    pub async fn interleave<const N: usize>(&self, runs: [(&Load, &Child); N]) -> [Vec<Measured>; N] {
        let mut all = std::array::from_fn(|_| Vec::new());
        for round in 0..=self.options.rounds {
            for ((load, process), measured) in runs.iter().zip(&mut all) {
                let run = self
                    .measure(
                        load,
                        process,
                        if round == 0 { self.options.seconds.div_ceil(2) } else { self.options.seconds },
                    )
                    .await;
                measured.extend((round > 0).then_some(run));
            }
        }
        all
    }
}
