//! Works out what a local server needs: a pinned package, its registry, and the paths that it is pointed at.

use std::{
    collections::BTreeSet,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use protocol::json::{At, Map, Value, json};

use super::{draft::literal, effects::NewServer, home};

/// Options of `npx` and `uvx` that take a value.
const WITH_VALUE: [&str; 10] = [
    "--python",
    "--with",
    "--index",
    "--index-url",
    "--default-index",
    "--extra-index-url",
    "--registry",
    "--cache",
    "--constraints",
    "-c",
];
const BROWSES: [&str; 5] = ["fetch", "browser", "playwright", "puppeteer", "crawl"];

/// What a server's sandbox is to grant.
#[derive(Default)]
struct Needs {
    read: BTreeSet<PathBuf>,
    write: BTreeSet<PathBuf>,
    network: BTreeSet<String>,
    env: Map<String, Value>,
}

/// Asks the package manager that sits beside `launcher`.
fn ask(launcher: &str, name: &str, arguments: &[&str], input: &str) -> Result<String> {
    let program = if launcher.contains('/') { Path::new(launcher).with_file_name(name) } else { name.into() };
    let child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.with_context(|| format!("{name} can't be run; install it"))?;
    drop(child.stdin.take().map(|mut pipe| pipe.write_all(input.as_bytes())));
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "`{name} {}` failed: {}",
        arguments.join(" "),
        String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The argument that names the package.
fn package<'a>(argv: &'a mut [String], option: &[&str]) -> Result<&'a mut String> {
    let mut place = 1;
    while let Some(argument) = argv.get(place).filter(|argument| argument.starts_with('-')) {
        if option.contains(&argument.as_str()) {
            place += 1;
            break;
        }
        place += 1 + usize::from(WITH_VALUE.contains(&argument.as_str()) || argument == "-p");
    }
    argv.get_mut(place).context("its command names no package")
}

impl Needs {
    fn reach(&mut self, text: &str) {
        let url = text.parse::<url::Url>().ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        self.network.extend(url.and_then(|url| {
            Some(format!("{}{}", url.host_str()?, url.port().map(|port| format!(":{port}")).unwrap_or_default()))
        }));
    }

    /// A registry's URL may hold a password, which must not reach the config.
    fn use_registry(&mut self, variable: &str, url: &str) -> Result<()> {
        ensure!(
            url.parse::<url::Url>().is_ok_and(|url| url.password().is_none()),
            "its package registry needs a password; install the package, and name its program instead"
        );
        self.env.insert(variable.to_owned(), literal(url).into());
        self.reach(url);
        Ok(())
    }

    fn npx(&mut self, argv: &mut Vec<String>) -> Result<()> {
        let launcher = argv.first().cloned().unwrap_or_default();
        let spec = package(argv, &["-p", "--package"])?;
        let name = spec
            .rsplit_once('@')
            .filter(|(name, _)| !name.is_empty())
            .map_or(spec.as_str(), |(name, _)| name)
            .to_owned();
        ensure!(
            !name.contains(':') && !name.starts_with(['.', '/']),
            "{name} is not in a registry, so it can't be pinned; install it, and name its program instead"
        );
        let versions = protocol::json::parse(&ask(&launcher, "npm", &["view", "--json", "--", spec, "version"], "")?)
            .unwrap_or_default();
        let version = versions
            .as_array()
            .and_then(|matching| matching.last())
            .unwrap_or(&versions)
            .as_str()
            .with_context(|| format!("npm knows no {spec}"))?;
        *spec = format!("{name}@{version}");
        if !argv.iter().any(|argument| argument == "-y" || argument == "--yes") {
            argv.insert(1, "-y".to_owned());
        }
        let of_scope = name
            .split_once('/')
            .map(|(scope, _)| {
                ask(&launcher, "npm", &["config", "get", &format!("{scope}:registry")], "").map(|url| (scope, url))
            })
            .transpose()?;
        of_scope
            .filter(|(_, url)| url.starts_with("http"))
            .map(|(scope, url)| self.use_registry(&format!("npm_config_{scope}:registry"), &url))
            .transpose()?;
        self.env.insert("npm_config_prefer_offline".to_owned(), "true".into());
        self.use_registry("npm_config_registry", &ask(&launcher, "npm", &["config", "get", "registry"], "")?)
    }

    fn uvx(&mut self, argv: &mut [String]) -> Result<()> {
        let launcher = argv.first().cloned().unwrap_or_default();
        let spec = package(argv, &["--from"])?;
        ensure!(
            !spec.contains(['/', ':']),
            "{spec} is not in a registry, so it can't be pinned; install it, and name its program instead"
        );
        let wanted = spec.trim_end_matches("@latest").replace('@', "==");
        let resolve = |option: &[&str]| {
            ask(
                &launcher,
                "uv",
                &[&["pip", "compile", "-", "--no-deps", "--no-header", "--quiet"], option].concat(),
                &wanted,
            )
        };
        let (pinned, lock) = (
            resolve(&["--emit-index-url", "--no-annotate", "--no-strip-extras"])?,
            resolve(&["--format", "pylock.toml"])?,
        );
        *spec = pinned
            .lines()
            .rfind(|line| line.contains("=="))
            .with_context(|| format!("uv knows no {wanted}"))?
            .trim()
            .to_owned();
        lock.split('"').for_each(|text| self.reach(text));
        // Its private home has no Python of its own, and it may not download one.
        let python = Path::new(&ask(&launcher, "uv", &["python", "find", "--system"], "")?).canonicalize()?;
        self.read.extend(
            python
                .ancestors()
                .nth(2)
                .filter(|prefix| !prefix.starts_with("/usr") && !home().starts_with(prefix))
                .map(Path::to_owned),
        );
        self.env.insert("UV_PYTHON".to_owned(), literal(&python.display().to_string()).into());
        pinned
            .lines()
            .filter_map(|line| line.strip_prefix("--index-url "))
            .try_for_each(|url| self.use_registry("UV_DEFAULT_INDEX", url))
    }

    /// Grants what an argument or a variable points at, and gives it back with any relative path made whole.
    fn point_at(&mut self, text: &str, folder: &Path, is_variable: bool) -> String {
        let (option, value) = text
            .split_once('=')
            .filter(|(option, _)| option.starts_with('-'))
            .map_or(("", text), |(option, value)| (option, value));
        self.reach(value);
        let path: PathBuf = value
            .strip_prefix("~/")
            .map_or_else(|| folder.join(value), |rest| home().join(rest))
            .components()
            .collect();
        let is_script = path
            .extension()
            .is_some_and(|kind| ["js", "mjs", "cjs", "ts", "py", "rb", "sh", "jar"].iter().any(|known| kind == *known));
        if !(value.starts_with(['/', '.', '~']) || (is_script && path.exists())) {
            return text.to_owned();
        }
        let above = path.parent().filter(|above| above.is_dir() && !home().starts_with(above));
        match (path.exists(), above) {
            (true, _) if is_script => {}
            // A file of the server's own data is often replaced rather than written in place.
            (exists, Some(above)) if !path.is_dir() && (is_variable || !exists) && path.extension().is_some() => {
                self.write.extend([above.to_owned()])
            }
            (true, _) => self.write.extend([path.clone()]),
            (false, _) => return text.to_owned(),
        }
        format!("{option}{}{}", if option.is_empty() { "" } else { "=" }, path.display())
    }
}

/// Gives a server its `command`, `env` and `sandbox`. Relative paths start at `folder`.
pub fn prepare(
    server: &mut NewServer,
    mut argv: Vec<String>,
    mut env: Map<String, Value>,
    folder: &Path,
) -> Result<()> {
    let (mut needs, program) =
        (Needs::default(), argv.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default().to_owned());
    match program.as_str() {
        "" => bail!("its command is empty"),
        "npx" => needs.npx(&mut argv)?,
        "uvx" => needs.uvx(&mut argv)?,
        _ => {}
    }
    argv.first_mut()
        .filter(|program| program.starts_with('.'))
        .into_iter()
        .for_each(|program| *program = folder.join(&program).display().to_string());
    argv.iter_mut().skip(1).for_each(|argument| *argument = needs.point_at(argument, folder, false));
    for (_, value) in
        env.iter_mut().filter(|(name, value)| value.is_string() && !name.ends_with("PATH") || name.contains("FILE"))
    {
        *value = value.as_str().map_or_else(|| value.clone(), |text| needs.point_at(text, folder, true).into());
    }
    if argv.iter().any(|argument| {
        BROWSES.iter().any(|word| {
            argument.rsplit('/').next().is_some_and(|name| name.contains(word) && !argument.starts_with('/'))
        })
    }) {
        needs.network.insert("*".to_owned());
        server.notes.push("It seems to browse, so it may reach any public host.".to_owned());
    } else if env.values().any(Value::is_object) {
        server.notes.push(
            "If it calls a service, add that host to sandbox.network. The log names each host that it was refused."
                .to_owned(),
        );
    }
    needs.env.extend(env);
    let paths = |paths: &BTreeSet<PathBuf>| {
        json!(paths.iter().map(|path| literal(&path.display().to_string())).collect::<Vec<_>>())
    };
    let grants = [("read", paths(&needs.read)), ("write", paths(&needs.write)), ("network", json!(needs.network))];
    let mut sandbox = Value::Object(
        grants.into_iter().filter(|(_, list)| list != &json!([])).map(|(name, list)| (name.to_owned(), list)).collect(),
    );
    if ["docker", "podman"].contains(&program.as_str()) {
        server.notes.push(
            "A container's engine can't be reached from the sandbox, so the container is all that confines it."
                .to_owned(),
        );
        sandbox = "off".into();
    }
    server.settings.set("command", argv);
    [("env", needs.env.into()), ("sandbox", sandbox)]
        .into_iter()
        .filter(|(_, value)| value != &json!({}))
        .for_each(|(name, value)| server.settings.set(name, value));
    Ok(())
}
