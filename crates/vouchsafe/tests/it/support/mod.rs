//! The real binary in a folder of its own, for tests and benchmarks.

pub mod issuer;
pub mod postgres;
pub mod tls;

use std::{
    fs,
    io::Write,
    net::TcpListener,
    path::PathBuf,
    process::Stdio,
    sync::atomic::{AtomicU16, Ordering::Relaxed},
    time::{Duration, Instant},
};

use eval::client::{Endpoint, Host};
use protocol::json::Value;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

pub const BINARY: &str = env!("CARGO_BIN_EXE_vouchsafe");
pub const KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

/// A port below the range that the kernel hands out, so nothing takes it between a stop and a restart.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let start = (std::process::id() % 12) as u16 * 1000;
    (0..)
        .map(|_| 20_000 + (start + NEXT.fetch_add(1, Relaxed)) % 12_000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Says that a test was skipped, past the harness's capture. In CI, all that isn't `optional` must be there.
pub fn skip(why: &str, optional: bool) {
    assert!(optional || std::env::var_os("VOUCHSAFE_PEERS").is_none(), "{why}");
    std::io::stderr()
        .write_all(format!("skipped {}: {why}\n", std::thread::current().name().unwrap_or_default()).as_bytes())
        .unwrap();
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened: {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub fn parse(text: &str) -> Value {
    protocol::json::parse(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Output {
    pub async fn of(mut command: Command, input: &str) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut pipe = child.stdin.take().unwrap();
        let (_, output) = tokio::join!(async move { pipe.write_all(input.as_bytes()).await }, child.wait_with_output());
        let (output, text) = (output.unwrap(), |bytes| String::from_utf8_lossy(bytes).into_owned());
        Self { status: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}\n{}", self.out, self.err);
        self.out
    }

    /// It exited with 1, and said this.
    #[track_caller]
    pub fn fails_with(self, words: &str) {
        assert!(
            self.status == 1 && (self.err.contains(words) || self.out.contains(words)),
            "expected `{words}` from {self:#?}"
        );
    }
}

pub struct World {
    pub folder: tempfile::TempDir,
    pub port: u16,
    pub env: Vec<(String, String)>,
    /// What each server's command line starts with, such as `taskset`.
    pub launcher: Vec<String>,
    /// The same for every other command.
    pub prefix: Vec<String>,
}

impl World {
    pub fn new(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let env = ["HOME", "XDG_CONFIG_HOME"]
            .map(|name| (name.to_owned(), folder.path().join("home").display().to_string()))
            .to_vec();
        let world = Self { folder, port: free_port(), env, launcher: Vec::new(), prefix: Vec::new() };
        world.configure(config);
        world
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn configure(&self, config: &str) {
        self.write("vouchsafe.yaml", &format!("listen: 127.0.0.1:${{PORT}}\n{config}"));
    }

    /// Adds top-level settings.
    pub fn add(&self, settings: &str) {
        self.write("vouchsafe.yaml", &format!("{}\n{settings}\n", self.read("vouchsafe.yaml")));
    }

    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{name} has no `{from}`");
        self.write(name, &self.read(name).replace(from, to));
    }

    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), value.to_owned()));
    }

    pub fn use_database(&mut self, url: &str) {
        self.add(&format!("database: {url}"));
        self.set_env("VOUCHSAFE_KEY", KEY);
    }

    pub fn program(&self, argv: &[&str]) -> Command {
        let mut command = Command::new(argv[0]);
        command
            .args(&argv[1..])
            .current_dir(self.folder.path())
            .env("PORT", self.port.to_string())
            .envs(self.env.clone())
            .kill_on_drop(true);
        command
    }

    pub async fn run_with(&self, arguments: &[&str], input: &str) -> Output {
        let argv: Vec<_> =
            self.prefix.iter().map(String::as_str).chain([BINARY]).chain(arguments.iter().copied()).collect();
        Output::of(self.program(&argv), input).await
    }

    /// The line is split at spaces.
    pub async fn run(&self, line: &str) -> Output {
        self.run_with(&line.split_whitespace().collect::<Vec<_>>(), "").await
    }

    pub async fn json(&self, line: &str) -> Value {
        let output = self.run(&format!("{line} --json")).await;
        protocol::json::parse(&output.out).unwrap_or_else(|_| panic!("{output:#?}"))
    }

    /// `who` is a user's name, and then any options of `token`.
    pub async fn token(&self, who: &str) -> String {
        self.run(&format!("token --user {who}")).await.ok().trim().to_owned()
    }

    pub fn spawn(&self, port: u16) -> Node {
        let argv: Vec<_> = self.launcher.iter().map(String::as_str).chain([BINARY, "serve"]).collect();
        let log = self.path(&format!("{port}.log"));
        let errors = fs::File::options().create(true).append(true).open(&log).unwrap();
        Node {
            child: self.program(&argv).env("PORT", port.to_string()).stderr(errors).spawn().unwrap(),
            url: format!("http://127.0.0.1:{port}"),
            port,
            log,
        }
    }

    pub async fn serve_on(&self, port: u16) -> Node {
        self.spawn(port).ready().await
    }

    pub async fn serve(&self) -> Node {
        self.serve_on(self.port).await
    }

    pub async fn host(&self, node: &Node, who: &str) -> Host {
        Host::new(&node.url, &self.token(who).await).unwrap()
    }
}

/// A running `vouchsafe serve`. It is killed when it is dropped.
pub struct Node {
    pub child: Child,
    pub url: String,
    pub port: u16,
    log: PathBuf,
}

impl Drop for Node {
    fn drop(&mut self) {
        std::thread::panicking()
            .then(|| eprintln!("the log of {}:\n{}", self.url, protocol::text::clip(&self.log(), 3000)));
    }
}

impl Node {
    pub async fn ready(mut self) -> Self {
        until("the server is ready", async || {
            assert!(self.child.try_wait().unwrap().is_none(), "the server stopped");
            let asked = Endpoint::new(&format!("{}/readyz", self.url))
                .unwrap()
                .ask(http::Method::GET, &[], String::new(), Duration::from_secs(5))
                .await;
            asked.is_ok_and(|(status, _)| status == 200)
        })
        .await;
        self
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    /// Asks it to stop, and gives whether it then exited cleanly.
    pub async fn stop(mut self) -> bool {
        kill_process(Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap(), Signal::TERM).unwrap();
        self.child.wait().await.unwrap().success()
    }

    /// A GET, or with a body a POST.
    pub async fn api(&self, token: &str, path: &str, body: Option<Value>) -> (u16, Value) {
        let (method, body) =
            body.map_or((http::Method::GET, String::new()), |body| (http::Method::POST, body.to_string()));
        Endpoint::new(&format!("{}{path}", self.url))
            .unwrap()
            .ask(method, &[("authorization", &format!("Bearer {token}"))], body, Duration::from_secs(60))
            .await
            .unwrap()
    }
}
