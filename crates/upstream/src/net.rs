//! Connects to a host, optionally only at a public address.

use std::{io, net::IpAddr};

use tokio::net::{TcpStream, lookup_host};

/// Whether an address is on the public internet, rather than this machine, a private network or a metadata service.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_special =
                matches!(v4.octets(), [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]);
            !(v4.is_private() || v4.is_loopback() || v4.is_link_local() || is_special)
        }
        // Only global unicast, without the ranges that tunnel to an IPv4 address.
        IpAddr::V6(v6) => {
            matches!(v6.segments(), [0x2000..0x4000, ..]) && !matches!(v6.segments(), [0x2002, ..] | [0x2001, 0, ..])
        }
    }
}

/// The address that is checked is the one that is connected to, so a name can't change in between.
pub(crate) async fn connect(host: &str, port: u16, public_only: bool) -> io::Result<TcpStream> {
    let addresses: Vec<_> = lookup_host((host.trim_matches(['[', ']']), port)).await?.collect();
    if public_only && addresses.iter().any(|address| !is_public(address.ip())) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is at a private address"));
    }
    let stream = TcpStream::connect(addresses.as_slice()).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
