//! Which files make up a server's own program: itself, its interpreter, and where they are installed.

use std::{
    fs,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

const INTERPRETERS: [&str; 9] = ["python", "node", "deno", "bun", "ruby", "perl", "sh", "bash", "java"];
/// Folders in which a version manager keeps only programs.
const MANAGERS: [&str; 5] = [".pyenv", ".nvm", ".asdf", ".volta", "mise"];

pub(super) fn find(name: &str, path: &str, folder: &Path) -> Option<PathBuf> {
    let is_program =
        |file: &PathBuf| file.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0);
    if name.contains('/') {
        return Some(folder.join(name)).filter(is_program);
    }
    std::env::split_paths(path).map(|place| place.join(name)).find(is_program)
}

fn named(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn files(program: &Path, argv: &[String], path: &str, folder: &Path) -> Vec<PathBuf> {
    let is_interpreter =
        INTERPRETERS.contains(&named(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    let script = argv.iter().skip(1).find(|argument| !argument.starts_with('-')).map(|argument| folder.join(argument));
    let mut open: Vec<_> =
        script.filter(|script| is_interpreter && script.is_file()).into_iter().chain([program.to_owned()]).collect();
    let mut found = Vec::new();
    while let Some(file) = open.pop().filter(|_| found.len() < 64) {
        if !found.contains(&file) {
            open.extend(file.canonicalize().into_iter().chain(interpreter(&file, path, folder)));
            found.extend(installation(&file));
            found.push(file);
        }
    }
    found
}

fn interpreter(script: &Path, path: &str, folder: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    fs::File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?).lines().next()?.to_owned();
    find(line.split_whitespace().find(|word| !word.ends_with("/env") && !word.starts_with('-'))?, path, folder)
}

fn installation(file: &Path) -> Vec<PathBuf> {
    let mut found: Vec<_> = file
        .ancestors()
        .filter(|above| named(above) == "node_modules" || MANAGERS.contains(&named(above)))
        .map(Path::to_owned)
        .collect();
    let home = std::env::home_dir().unwrap_or_default();
    let project = file.ancestors().skip(1).take(3).find(|above| {
        ["package.json", "pyproject.toml", "pyvenv.cfg"].iter().any(|marker| above.join(marker).is_file())
    });
    found.extend(project.filter(|project| !home.starts_with(project)).map(Path::to_owned));
    if let Some(prefix) = file.parent().filter(|bin| named(bin) == "bin").and_then(Path::parent) {
        found.extend(["bin", "lib", "libexec"].map(|part| prefix.join(part)));
    }
    found
}
