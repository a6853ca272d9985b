//! MCP on standard input and output, for one local user.

use std::{sync::Arc, time::Duration};

use gateway::{Gateway, Principal};
use protocol::{
    json::Document,
    mcp::{Fault, Message, code},
};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    sync::{Semaphore, mpsc},
    task::JoinSet,
};

use super::{BACKLOG, Client, Mcp, id_of, listen::Subscription};

const MAX_AT_ONCE: usize = 256;
/// How long requests may still take once the input has ended.
const FINISH_WITHIN: Duration = Duration::from_secs(30);

/// The next line, or `None` at the end. Of one that is too long, only enough is kept to show that.
async fn next_line(input: &mut (impl AsyncBufRead + Unpin), limit: usize) -> Option<Vec<u8>> {
    let (mut line, mut rest) = (Vec::new(), Vec::new());
    input.take(limit as u64 + 2).read_until(b'\n', &mut line).await.ok().filter(|read| *read > 0)?;
    while line.len() > limit && !line.ends_with(b"\n") && !rest.ends_with(b"\n") {
        rest.clear();
        input.take(1 << 16).read_until(b'\n', &mut rest).await.ok().filter(|read| *read > 0)?;
    }
    Some(line)
}

async fn write_lines(mut lines: mpsc::Receiver<String>) -> std::io::Result<()> {
    let mut output = BufWriter::new(tokio::io::stdout());
    while let Some(line) = lines.recv().await {
        output.write_all((line.replace(['\n', '\r'], " ") + "\n").as_bytes()).await?;
        if lines.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}

fn read(gateway: &Gateway, line: Vec<u8>) -> Result<Document, Fault> {
    let limits = gateway.snapshot().config.file.limits;
    if line.trim_ascii_end().len() > limits.request.0 {
        return Err(Fault::new(code::INVALID_REQUEST, crate::body::too_large(limits.request.0)));
    }
    Document::from_bytes(line, limits.depth).map_err(|error| super::unreadable(&error))
}

/// Serves until the input ends or the gateway begins to stop.
pub fn serve(gateway: &Arc<Gateway>, principal: Principal) -> futures_util::future::BoxFuture<'_, ()> {
    Box::pin(answer_lines(gateway, principal))
}

async fn answer_lines(gateway: &Arc<Gateway>, principal: Principal) {
    let (mcp, principal, (out, lines)) = (Mcp::new(gateway), Arc::new(principal), mpsc::channel(BACKLOG * 4));
    let (writer, turns) = (tokio::spawn(write_lines(lines)), Arc::new(Semaphore::new(MAX_AT_ONCE)));
    let (mut input, mut known) = (
        BufReader::with_capacity(1 << 16, tokio::io::stdin()),
        Client { session: Some(String::new()), ..Client::SILENT },
    );
    // Listeners never end by themselves, so they aren't waited for.
    let (mut requests, mut listeners) = (JoinSet::new(), JoinSet::new());
    while let Some(Some(line)) = gateway
        .stopping
        .run_until_cancelled(next_line(&mut input, gateway.snapshot().config.file.limits.request.0))
        .await
    {
        while requests.try_join_next().or_else(|| listeners.try_join_next()).is_some() {}
        if line.trim_ascii().is_empty() {
            continue;
        }
        let read = read(gateway, line).map_err(|fault| fault.respond(None)).and_then(|document| {
            let client =
                Message::read(document.root()).and_then(|message| Client::of(&message, None, || Ok(known.clone())));
            Ok((client.map_err(|fault| fault.respond(id_of(document.root())))?, document))
        });
        let (client, document) = match read {
            Ok(read) => read,
            Err(response) => {
                drop(out.send(response).await);
                continue;
            }
        };
        let (method, mcp, principal, out) = (
            document.root().text("method").unwrap_or_default().into_owned(),
            mcp.clone(),
            principal.clone(),
            out.clone(),
        );
        match method.as_str() {
            "initialize" => known = client.clone(),
            "notifications/initialized" => {
                let uris = mcp.sessions.uris(&principal.caller, &client);
                listeners.spawn(async move { mcp.follow(&principal, &Subscription::of_session(uris), &out).await });
                continue;
            }
            _ => {}
        }
        // An answer or a cancellation may be what the running requests are waiting for, so it takes no turn.
        let turn = if id_of(document.root()).is_some() && !method.is_empty() {
            turns.clone().acquire_owned().await.ok()
        } else {
            None
        };
        if method == "subscriptions/listen" { &mut listeners } else { &mut requests }.spawn(async move {
            let taken =
                async { mcp.take(&principal, &client, Message::read(document.root())?, None, Some(&out)).await }.await;
            if let Some(response) = taken.unwrap_or_else(|fault| Some(fault.respond(id_of(document.root())))) {
                drop(out.send(response).await);
            }
            drop(turn);
        });
    }
    drop(tokio::time::timeout(FINISH_WITHIN, requests.join_all()).await);
    drop((listeners, out));
    drop(tokio::time::timeout(Duration::from_secs(2), writer).await);
}
