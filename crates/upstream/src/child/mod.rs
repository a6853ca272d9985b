//! Local servers. Each runs under a warden, a copy of our own program that sets up the sandbox and ends the whole
//! process group when the gateway goes, even by `kill -9`.

mod program;
mod proxy;
#[cfg(target_os = "linux")]
mod sandbox;
mod warden;

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
pub use warden::run_if_asked;

use crate::mcp::Notify;

/// What comes before a process's last lines of standard error, in the reason why it failed.
pub const LAST_WORDS: &str = "; it last printed: ";

/// Variables that say where things are, and hold no secret.
pub const INHERITED: [&str; 9] = [
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grants {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Globs of `host` or `host:port`.
    pub network: Vec<String>,
    pub memory: u64,
    /// Never reachable, even inside a granted path.
    pub hidden: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Values to keep out of what we quote of its standard error.
    pub secrets: Vec<String>,
    pub folder: PathBuf,
    /// Its private home. Without a sandbox it has the user's own.
    pub home: PathBuf,
    pub sandbox: Option<Grants>,
}

/// What the warden is told.
#[derive(Debug, Serialize, Deserialize)]
struct Plan {
    gateway: u32,
    argv: Vec<String>,
    folder: PathBuf,
    home: PathBuf,
    sandbox: Option<Grants>,
    /// The socket of the gateway's proxy.
    proxy: Option<PathBuf>,
}

pub(crate) struct Child {
    warden: tokio::process::Child,
    _proxy: Option<proxy::Proxy>,
}

impl Child {
    pub(crate) fn spawn(
        launch: &Launch,
        notify: Notify,
    ) -> Result<(Self, ChildStdin, ChildStdout, ChildStderr), String> {
        let inherited = INHERITED
            .iter()
            .chain(launch.sandbox.is_none().then_some(&["HOME", "USER", "TMPDIR"]).into_iter().flatten());
        let mut env: Vec<_> =
            inherited.filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))).collect();
        let path = launch
            .env
            .iter()
            .chain(&env)
            .find(|(name, _)| name == "PATH")
            .map(|(_, path)| path.clone())
            .unwrap_or_default();
        let (mut argv, mut sandbox, mut proxy) = (launch.argv.clone(), launch.sandbox.clone(), None);
        let name = argv.first_mut().ok_or("its command is empty")?;
        let program = program::find(name, &path, &launch.folder)
            .ok_or_else(|| format!("the command {name} was not found; install it, or give its full path"))?;
        *name = program.display().to_string();
        if let Some(grants) = &mut sandbox {
            std::fs::create_dir_all(launch.home.join("tmp"))
                .map_err(|error| format!("its home can't be made: {error}"))?;
            grants.read.extend(program::files(&program, &argv, &path, &launch.folder));
            grants.read.extend(
                env.iter()
                    .filter(|(name, _)| name.contains("CERT") || name.contains("CA_"))
                    .map(|(_, path)| PathBuf::from(path)),
            );
            env.extend(
                [("HOME", launch.home.clone()), ("TMPDIR", launch.home.join("tmp"))]
                    .map(|(name, path)| (name.to_owned(), path.display().to_string())),
            );
            if !grants.network.is_empty() {
                proxy = Some(
                    proxy::Proxy::start(&grants.network, notify)
                        .map_err(|error| format!("its proxy can't be started: {error}"))?,
                );
                env.extend(
                    ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"]
                        .map(|name| (name.to_owned(), format!("http://127.0.0.1:{}", proxy::PORT))),
                );
                env.push(("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned()));
            }
        }
        let plan = Plan {
            gateway: std::process::id(),
            argv,
            folder: launch.folder.clone(),
            home: launch.home.clone(),
            sandbox,
            proxy: proxy.as_ref().map(proxy::Proxy::socket),
        };
        let mut command = Command::new(own_program());
        command.arg(warden::WARDEN).arg(serde_json::to_string(&plan).map_err(|error| error.to_string())?);
        // The server's variables pass under a prefix, so that one such as LD_PRELOAD acts only inside the sandbox.
        command
            .env_clear()
            .envs(env.iter().chain(&launch.env).map(|(name, value)| (format!("{}{name}", warden::PASSED), value)));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut warden = command.spawn().map_err(|error| format!("it can't be started: {error}"))?;
        let streams = (warden.stdin.take(), warden.stdout.take(), warden.stderr.take());
        let (Some(input), Some(output), Some(errors)) = streams else {
            return Err("its streams are missing".to_owned());
        };
        Ok((Self { warden, _proxy: proxy }, input, output, errors))
    }

    /// Its input has been closed. It gets a moment to leave by itself.
    pub(crate) async fn stop(mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            if tokio::time::timeout(Duration::from_millis(500), self.warden.wait()).await.is_ok() {
                return;
            }
            self.signal(signal);
        }
        drop(self.warden.wait().await);
    }

    fn signal(&self, signal: Signal) {
        // The id is there only until the warden has been waited for, so it can't be another process's.
        if let Some(group) = self.warden.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, signal);
        }
    }
}

/// Runs a shell that only prints a word, in a sandbox with no grants.
pub async fn try_sandbox() -> Result<(), String> {
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let (argv, sandbox) = (
        ["/bin/sh", "-c", "echo confined >&2"].map(str::to_owned).to_vec(),
        Some(Grants { memory: 1 << 30, ..Grants::default() }),
    );
    let launch = Launch {
        argv,
        env: Vec::new(),
        secrets: Vec::new(),
        folder: folder.path().to_owned(),
        home: folder.path().join("home"),
        sandbox,
    };
    let ((child, _input, _output, mut errors), mut said) =
        (Child::spawn(&launch, std::sync::Arc::new(drop))?, String::new());
    drop(tokio::io::AsyncReadExt::read_to_string(&mut errors, &mut said).await);
    child.stop().await;
    if said.trim() == "confined" { Ok(()) } else { Err(said.trim().to_owned()) }
}

/// On Linux this names the running program even after an upgrade has replaced its file.
fn own_program() -> PathBuf {
    Some(Path::new("/proc/self/exe").to_owned())
        .filter(|path| path.exists())
        .or_else(|| std::env::current_exe().ok())
        .unwrap_or_default()
}
