//! Has the linker put the code that a serving gateway runs in one place. Linux maps a program 64 KB at a time, so
//! the same code, scattered, keeps nearly all of the binary resident. The benchmark writes `layout.txt`.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=layout.txt");
    let setting = |name| env::var(name).unwrap_or_default();
    // Not every linker takes a script, so one who has chosen a linker or flags gets that linker's own layout.
    let is_usual = setting("CARGO_ENCODED_RUSTFLAGS").is_empty() && setting("RUSTC_LINKER").is_empty();
    if is_usual && setting("PROFILE") == "release" && setting("TARGET").ends_with("-linux-gnu") {
        let sections = |name: &str| format!(".text.{name}* .text.unlikely.{name}*\n");
        let group = |names: &str| format!("*({})\n", names.lines().map(sections).collect::<String>());
        let groups: String = include_str!("layout.txt").split("\n\n").map(group).collect();
        let script = Path::new(&setting("OUT_DIR")).join("layout.ld");
        fs::write(&script, format!("SECTIONS {{ .text.serving : {{ {groups} }} }} INSERT BEFORE .text;"))?;
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    }
    Ok(())
}
