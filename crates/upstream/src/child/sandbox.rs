//! The Linux sandbox: namespaces for the network, processes and mounts, Landlock for files, and seccomp for sockets.

use std::{
    collections::BTreeMap,
    fs, io,
    net::{Ipv4Addr, Shutdown, TcpListener},
    os::{
        fd::AsRawFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules,
};
use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_bind_recursive, mount_change},
    net::{AddressFamily, SendFlags, SocketType},
    process::{Resource, Rlimit, WaitOptions, getgid, getuid, setrlimit},
    thread::{CapabilitySet, CapabilitySets, UnshareFlags},
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{Grants, Plan, proxy};

/// Processes and threads together.
const MAX_TASKS: u64 = 512;
const SYSTEM: [&str; 11] = [
    "/usr",
    "/lib",
    "/lib64",
    "/lib32",
    "/bin",
    "/sbin",
    "/nix/store",
    "/proc",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/dev/urandom",
];
/// `/etc` also holds secrets, so only these parts of it count as the system.
const ETC: [&str; 22] = [
    "ssl/certs",
    "ssl/openssl.cnf",
    "ssl/cert.pem",
    "pki/tls/certs",
    "pki/ca-trust",
    "ca-certificates",
    "hosts",
    "resolv.conf",
    "nsswitch.conf",
    "passwd",
    "group",
    "localtime",
    "timezone",
    "ld.so.cache",
    "alternatives",
    "gitconfig",
    "mime.types",
    "os-release",
    "fonts",
    "debian_version",
    "protocols",
    "services",
];
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/shm"];

/// The warden's part: moves into new namespaces and covers what must stay hidden.
pub(super) fn isolate(plan: &Plan, grants: &Grants) -> io::Result<()> {
    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    let spaces = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC;
    #[expect(
        unsafe_code,
        reason = "it is unsafe only with the flag that unshares file descriptors, which is not among these"
    )]
    unsafe { rustix::thread::unshare_unsafe(spaces) }
        .map_err(|error| io::Error::other(format!("user namespaces are not available: {error}")))?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    hide(plan, grants)?;
    bring_up_loopback()?;
    // The first process inside needs this one capability, to mount its own /proc.
    let held = rustix::thread::capabilities(None)?;
    rustix::thread::set_capabilities(None, CapabilitySets { inheritable: CapabilitySet::SYS_ADMIN, ..held })?;
    Ok(rustix::thread::configure_capability_in_ambient_set(CapabilitySet::SYS_ADMIN, true)?)
}

/// Landlock can't take a path out of a granted one, so mounts do.
fn hide(plan: &Plan, grants: &Grants) -> io::Result<()> {
    let empty =
        |path: &Path| mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"size=64m,mode=700");
    let writable: Vec<_> = grants.write.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let hidden: Vec<PathBuf> = grants.hidden.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let mut pinned: Vec<_> = hidden
        .iter()
        .flat_map(|path| path.ancestors().skip(1))
        .filter(|above| writable.iter().any(|granted| above.starts_with(granted) && above != granted))
        .collect();
    pinned.sort();
    pinned.dedup();
    // A mount point can't be renamed, so the folder that holds our config can't be swapped for another.
    pinned.iter().try_for_each(|folder| mount_bind_recursive(*folder, *folder))?;
    let (home, place) = (fs::File::open(&plan.home)?, plan.home.canonicalize()?);
    for path in hidden.iter().filter(|path| path.exists()) {
        if path.is_dir() { empty(path)? } else { mount_bind("/dev/null", path)? }
    }
    fs::create_dir_all(&place)?;
    mount_bind(format!("/proc/self/fd/{}", home.as_raw_fd()), &place)?;
    Ok(Some(Path::new("/dev/shm")).filter(|shared| shared.is_dir()).map_or(Ok(()), empty)?)
}

/// Sends the kernel a netlink request that sets the "up" flag on interface 1.
fn bring_up_loopback() -> io::Result<()> {
    let header = [
        32u32.to_ne_bytes().as_slice(),
        &libc::RTM_NEWLINK.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
    ]
    .concat();
    let link = [0, 1, libc::IFF_UP, libc::IFF_UP].map(i32::to_ne_bytes).concat();
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    Ok(rustix::net::send(&socket, &[header, link].concat(), SendFlags::empty()).map(drop)?)
}

/// The first process's part: starts the server with no privilege, and returns when it ends.
pub(super) fn run(plan: &Plan, grants: &Grants, mut server: Command) -> io::Result<()> {
    mount("proc", "/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?;
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    if let Some(socket) = plan.proxy.clone() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, proxy::PORT))?;
        thread::spawn(move || listener.incoming().flatten().for_each(|inside| drop(bridge(inside, &socket))));
    }
    let caps = [(Resource::Data, grants.memory), (Resource::Nproc, MAX_TASKS), (Resource::Core, 0)];
    let cap = |(resource, most): (Resource, u64)| {
        let most = Some(rustix::process::getrlimit(resource).maximum.map_or(most, |hard| hard.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })
    };
    // They are set after the fork, because this process's own allocator has reserved more than a small cap.
    #[expect(unsafe_code, reason = "the closure makes only system calls, and neither allocates nor locks")]
    unsafe {
        server.pre_exec(move || Ok(caps.into_iter().try_for_each(cap)?));
    }
    // These restrictions bind only this thread and what it starts, so the bridge can still reach the proxy.
    restrict_files(plan, grants).map_err(|error| io::Error::other(format!("Landlock is not available: {error}")))?;
    restrict_calls().map_err(|error| io::Error::other(format!("seccomp is not available: {error}")))?;
    let server = match server.spawn() {
        Ok(server) => server.id(),
        Err(error) => {
            eprintln!(
                "its command can't be run inside the sandbox ({error}); grant what it needs under `sandbox.read`"
            );
            return Ok(());
        }
    };
    while rustix::process::wait(WaitOptions::empty())?
        .is_none_or(|(ended, _)| ended.as_raw_pid().cast_unsigned() != server)
    {}
    Ok(())
}

fn bridge(inside: std::net::TcpStream, socket: &Path) -> io::Result<()> {
    let outside = UnixStream::connect(socket)?;
    let (mut from_inside, mut to_outside, mut from_outside, mut to_inside) =
        (inside.try_clone()?, outside.try_clone()?, outside, inside);
    let pump = || thread::Builder::new().stack_size(128 << 10);
    pump().spawn(move || (io::copy(&mut from_inside, &mut to_outside), to_outside.shutdown(Shutdown::Write)))?;
    pump().spawn(move || (io::copy(&mut from_outside, &mut to_inside), to_inside.shutdown(Shutdown::Both))).map(drop)
}

fn restrict_files(plan: &Plan, grants: &Grants) -> Result<(), landlock::RulesetError> {
    // Before its third version, Landlock lets any readable file be emptied.
    let abi = ABI::V3;
    let system = SYSTEM.iter().map(PathBuf::from).chain(ETC.iter().map(|part| Path::new("/etc").join(part)));
    let writable = DEVICES.iter().map(PathBuf::from).chain([plan.home.clone()]).chain(grants.write.iter().cloned());
    let rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?
        .create()?;
    let rules =
        rules.add_rules(path_beneath_rules(system.chain(grants.read.iter().cloned()), AccessFs::from_read(abi)))?;
    rules.add_rules(path_beneath_rules(writable, AccessFs::from_all(abi)))?.restrict_self().map(drop)
}

/// Unix sockets are found by path, whatever the network, and lead to services such as Docker's.
fn restrict_calls() -> Result<(), Box<dyn std::error::Error>> {
    let when = |argument, test, value: i32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value.cast_unsigned().into())
    };
    let other_family =
        [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| when(0, SeccompCmpOp::Ne, family));
    let datagram_pair = |kind| SeccompRule::new(vec![when(1, SeccompCmpOp::MaskedEq(0xf), kind)?]);
    let mut refused = BTreeMap::from([
        (libc::SYS_socket, vec![SeccompRule::new(other_family.into_iter().collect::<Result<_, _>>()?)?]),
        (libc::SYS_socketpair, vec![datagram_pair(libc::SOCK_DGRAM)?, datagram_pair(libc::SOCK_RAW)?]),
    ]);
    refused.extend(
        [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]
            .map(|call| (call, Vec::new())),
    );
    // The x32 calls are the same ones under other numbers.
    refused.extend(
        refused
            .clone()
            .into_iter()
            .filter(|_| cfg!(target_arch = "x86_64"))
            .map(|(call, rules)| (call | 0x4000_0000, rules)),
    );
    let filter = SeccompFilter::new(
        refused,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM.cast_unsigned()),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
