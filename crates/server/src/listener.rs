//! Accepts connections, with TLS if the config has it, and follows a reload to another address or certificate.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use config::Config;
use futures_util::future::BoxFuture;
use gateway::Gateway;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{front::Front, stall::Impatient};

/// Also how long an idle connection is kept. It is above load balancers' usual minute, so they close first.
const HEAD_WITHIN: Duration = Duration::from_secs(65);
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
const FINISH_WITHIN: Duration = Duration::from_secs(25);

pub struct Server {
    gateway: Arc<Gateway>,
    config: Arc<Config>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
}

async fn listen(address: &str) -> io::Result<TcpListener> {
    let address =
        tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

fn cannot_listen(address: &str, error: &io::Error) -> String {
    format!("Can't listen on {address}: {error}. Stop what is using it, or set another `listen` in the config.")
}

fn acceptor(config: &Config) -> Result<Option<TlsAcceptor>, String> {
    let Some(files) = &config.file.tls else { return Ok(None) };
    let load = || -> Result<_, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_file_iter(config.resolve(&files.cert))?.collect::<Result<_, _>>()?;
        let builder = rustls::ServerConfig::builder_with_provider(upstream::tls::provider())
            .with_safe_default_protocol_versions()?;
        Ok(builder
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(config.resolve(&files.key))?)?)
    };
    let unusable = |error| {
        format!(
            "`tls` needs a PEM certificate in {} and its key in {}: {error}.",
            files.cert.display(),
            files.key.display()
        )
    };
    Ok(Some(Arc::new(load().map_err(unusable)?).into()))
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, front: Arc<Front>, watcher: Watcher) {
    let service = service_fn(move |request| {
        let front = front.clone();
        // Boxed, or an idle connection would keep room for it.
        Box::pin(async move { Ok::<_, Infallible>(front.respond(request).await) })
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(128 << 10);
    drop(watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await);
}

impl Server {
    /// With `or_any_port`, an address that is taken gives way to a free port on this machine.
    pub async fn bind(gateway: &Arc<Gateway>, or_any_port: bool) -> Result<Self, String> {
        let config = gateway.snapshot().config.clone();
        let (tls, address) = (acceptor(&config)?, &config.file.listen);
        let listener = match listen(address).await {
            Err(_) if or_any_port => listen("127.0.0.1:0").await,
            bound => bound,
        };
        let server = Self {
            listener: listener.map_err(|error| cannot_listen(address, &error))?,
            gateway: gateway.clone(),
            config,
            tls,
        };
        server.announce();
        Ok(server)
    }

    /// Users' own spelling of the address is kept, unless the port is not the one that they wrote.
    fn announce(&self) {
        let (written, bound) = (&self.config.file.listen, self.listener.local_addr().ok());
        let other = bound.filter(|bound| !written.ends_with(&format!(":{}", bound.port())));
        self.gateway.set_bound_address(other.map_or_else(|| written.clone(), |bound| bound.to_string()));
    }

    async fn follow_reload(&mut self) -> Result<(), String> {
        let config = self.gateway.snapshot().config.clone();
        let before = std::mem::replace(&mut self.config, config.clone());
        if !Arc::ptr_eq(&before, &config) {
            self.tls = acceptor(&config)?;
        }
        if before.file.listen != config.file.listen {
            self.listener =
                listen(&config.file.listen).await.map_err(|error| cannot_listen(&config.file.listen, &error))?;
            self.announce();
        }
        Ok(())
    }

    /// Serves until the gateway begins to stop, and then answers the requests that are under way.
    pub fn run(self) -> BoxFuture<'static, ()> {
        // An unboxed future is compiled in the crate that polls it, and this one holds the whole call path.
        Box::pin(self.accept_until_stopped())
    }

    async fn accept_until_stopped(mut self) {
        let (front, connections) = (Arc::new(Front::new(&self.gateway, Instant::now())), GracefulShutdown::new());
        let (mut changes, stopping) = (self.gateway.changes(), self.gateway.stopping.clone());
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                _ = changes.recv() => {
                    self.follow_reload().await.unwrap_or_else(|why| tracing::error!("{why}"));
                    continue;
                }
                () = stopping.cancelled() => break,
            };
            let Ok((stream, _)) =
                accepted.inspect_err(|error| tracing::warn!("A connection was not accepted: {error}"))
            else {
                sleep(Duration::from_millis(250)).await;
                continue;
            };
            drop(stream.set_nodelay(true));
            let (stream, front, watcher) = (Impatient::new(stream), front.clone(), connections.watcher());
            match self.tls.clone() {
                None => tokio::spawn(converse(stream, front, watcher)),
                Some(tls) => tokio::spawn(async move {
                    if let Ok(Ok(stream)) = timeout(HANDSHAKE_WITHIN, tls.accept(stream)).await {
                        converse(stream, front, watcher).await;
                    }
                }),
            };
        }
        drop(self.listener);
        drop(timeout(FINISH_WITHIN, connections.shutdown()).await);
    }
}
