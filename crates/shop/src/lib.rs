//! The demo's backend: a shop's REST API and a carrier's MCP server, with faults that can be switched on.

mod carrier;
pub mod mcp;
mod records;
mod rest;
mod tokens;
pub mod web;

use std::{io, sync::Arc};

pub use carrier::{PLANTED, TRACK};
use parking_lot::Mutex;
pub use records::Records;
pub use rest::Faults;
use tokio::sync::watch;

/// The support agent's files, each under its name.
pub const EXAMPLE: [(&str, &str); 5] = [
    ("vouchsafe.yaml", include_str!("../example/vouchsafe.yaml")),
    ("policy.cedar", include_str!("../example/policy.cedar")),
    ("shop.openapi.yaml", include_str!("../example/shop.openapi.yaml")),
    ("endpoints.yaml", include_str!("../example/endpoints.yaml")),
    ("tasks.yaml", include_str!("../example/tasks.yaml")),
];

/// Where the example's config expects the shop and the carrier.
pub const ADDRESSES: [&str; 2] = ["127.0.0.1:7701", "127.0.0.1:7702"];

pub struct Shop {
    pub records: Mutex<Records>,
    pub faults: Mutex<Faults>,
    /// The description of the carrier's tool.
    pub description: watch::Sender<String>,
    keys: tokens::Keys,
}

/// Both servers. They stop when this is dropped.
pub struct Running {
    pub shop: Arc<Shop>,
    pub rest: web::Server,
    pub carrier: web::Server,
}

impl Running {
    pub async fn start([rest, carrier]: [&str; 2]) -> io::Result<Self> {
        let shop = Arc::new(Shop {
            records: Mutex::new(Records::seeded()),
            faults: Mutex::default(),
            description: watch::Sender::new(TRACK.to_owned()),
            keys: tokens::Keys::default(),
        });
        let (for_rest, for_carrier) = (shop.clone(), shop.clone());
        let rest = web::Server::start(rest, move |request| for_rest.clone().answer(request)).await?;
        let carrier =
            web::Server::start(carrier, move |request| std::future::ready(Some(for_carrier.carrier(&request)))).await?;
        Ok(Self { shop, rest, carrier })
    }

    /// One of the example's files, pointing at these servers wherever they listen.
    pub fn localise(&self, text: &str) -> String {
        let [rest, carrier] = ADDRESSES;
        text.replace(rest, &self.rest.address.to_string()).replace(carrier, &self.carrier.address.to_string())
    }

    pub fn write_example(&self, folder: &std::path::Path) -> io::Result<()> {
        EXAMPLE.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), self.localise(text)))
    }
}
