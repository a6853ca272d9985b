//! Writes `layout.txt` for the build script: how the names begin of the functions that serving runs, in groups
//! with an empty line between them.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{
    cases::READ,
    rig::{Load, Rig},
    support::{BINARY, Output},
};

/// How many bytes of other code a line may take along, to keep the list short.
const SLACK: i64 = 400;
/// The most that a function costs when it is left where it is.
const STRAY: i64 = 48 << 10;

/// A Rust symbol ends in a hash, which differs from one build to the next.
fn stem(symbol: &str) -> &str {
    symbol
        .get(..symbol.len().saturating_sub(17))
        .filter(|stem| stem.starts_with("_ZN") && stem.ends_with("17h"))
        .unwrap_or(symbol)
}

/// The shortest starts of names that cover the functions in callgrind's profile, a line each.
fn cover(profile: &str, table: &str) -> String {
    let ran: HashSet<_> = profile.lines().filter_map(|line| line.strip_prefix("fn=")?.split('\'').next()).collect();
    let symbols = Vec::from_iter(table.lines().filter_map(|line| match Vec::from_iter(line.split(' '))[..] {
        [address, size, "t" | "T", name] => Some((address, i64::from_str_radix(size, 16).unwrap(), name)),
        _ => None,
    }));
    // Functions that were merged have several names.
    let addresses: HashSet<_> =
        symbols.iter().filter(|(.., name)| ran.contains(name)).map(|(address, ..)| address).collect();
    // Every instance of a generic function has the same stem, so one that ran may not be worth moving them all.
    let mut gains = HashMap::<_, i64>::new();
    for (address, size, name) in &symbols {
        *gains.entry(stem(name)).or_default() += if addresses.contains(address) { STRAY } else { -size };
    }
    let hot: HashSet<_> = gains.into_iter().filter(|(_, gain)| *gain > 0).map(|(stem, _)| stem).collect();
    let mut cold = Vec::from_iter(
        symbols.iter().filter(|(.., name)| !hot.contains(stem(name))).map(|(_, size, name)| (*name, *size)),
    );
    cold.sort_unstable();
    let takes_little = |start: &&str| {
        let later = &cold[cold.partition_point(|(name, _)| name < start)..];
        later.iter().take_while(|(name, _)| name.starts_with(start)).map(|(_, size)| size).sum::<i64>() <= SLACK
    };
    let starts: BTreeSet<_> = hot
        .iter()
        .map(|name| (1..name.len()).map(|length| &name[..length]).find(takes_little).unwrap_or(name))
        .collect();
    starts.iter().flat_map(|start| [start, "\n"]).collect()
}

pub async fn write(rig: &Rig) {
    let mut prepared = READ.prepare(rig).await;
    let valgrind = "valgrind --quiet --tool=callgrind --demangle=no --compress-strings=no --callgrind-out-file=ran";
    prepared.world.launcher = valgrind.split(' ').map(str::to_owned).collect();
    let (world, load) = (&prepared.world, &prepared.load);
    let (node, table) =
        (world.serve().await, Output::of(world.program(&["nm", "--print-size", BINARY]), "").await.ok());
    let (mut profiles, mut groups) = (String::new(), Vec::<String>::new());
    // Starting and reading come first, and last long enough for each background worker to have had its turn.
    for (tools, seconds) in [(&["small"][..], 35), (&["save", "large", ""], 3)] {
        for tool in tools {
            rig.measure(&Load { tool: tool.to_string(), ..load.clone() }, &node.child, seconds).await;
        }
        Output::of(world.program(&["callgrind_control", "--dump", &node.child.id().unwrap().to_string()]), "")
            .await
            .ok();
        profiles += &world.read(&format!("ran.{}", groups.len() + 1));
        let known: HashSet<_> = groups.iter().flat_map(|group| group.lines()).collect();
        let group =
            cover(&profiles, &table).split_inclusive('\n').filter(|line| !known.contains(line.trim())).collect();
        groups.push(group);
    }
    std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/layout.txt"), groups.join("\n")).unwrap();
    println!("Wrote layout.txt. The next release build uses it.");
}
