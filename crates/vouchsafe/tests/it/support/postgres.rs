//! A PostgreSQL cluster of a test's own, which takes only TLS.

use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
};

use super::{free_port, skip, tls::Certificates};

/// PostgreSQL won't run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    programs: PathBuf,
    folder: tempfile::TempDir,
    pub url: String,
}

fn owner() -> Option<u32> {
    rustix::process::getuid().is_root().then_some(NOBODY)
}

impl Postgres {
    /// `None`, with a note, where PostgreSQL isn't installed.
    pub fn start() -> Option<Self> {
        let debian = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten()
            .map(|version| version.path().join("bin"));
        let Some(programs) = debian
            .chain(std::env::split_paths(&std::env::var_os("PATH")?))
            .find(|folder| folder.join("initdb").exists())
        else {
            skip("PostgreSQL is not installed", false);
            return None;
        };
        let (folder, port, certificates) = (tempfile::tempdir().unwrap(), free_port(), Certificates::new());
        let url = format!(
            "postgres://vouchsafe@localhost:{port}/postgres?sslmode=verify-full&sslrootcert={}/ca.pem",
            folder.path().display()
        );
        chown(folder.path(), owner(), owner()).unwrap();
        let cluster = Self { programs, folder, url };
        cluster.run("initdb", &["--username=vouchsafe", "--auth=trust", "--no-sync", "--encoding=UTF8"]);
        let settings =
            format!("port = {port}\nlisten_addresses = 'localhost'\nunix_socket_directories = ''\nssl = on\n");
        let files = [
            ("ca.pem", certificates.authority.as_str()),
            ("data/server.crt", &certificates.cert),
            ("data/server.key", &certificates.key),
            ("data/postgresql.auto.conf", &settings),
            ("data/pg_hba.conf", "hostssl all all all trust\n"),
        ];
        for (path, text) in files.map(|(name, text)| (cluster.folder.path().join(name), text)) {
            fs::write(&path, text)
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o600)))
                .and_then(|()| chown(&path, owner(), owner()))
                .unwrap();
        }
        cluster.resume();
        Some(cluster)
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.args(["-D", "data"]).args(arguments).current_dir(self.folder.path());
        owner().map(|nobody| command.uid(nobody).gid(nobody));
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let output = self.command(program, arguments).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Stops it as a crash would.
    pub fn halt(&self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }

    pub fn resume(&self) {
        self.run("pg_ctl", &["start", "--log=log"]);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        drop(self.command("pg_ctl", &["stop", "--mode=immediate"]).output());
    }
}
