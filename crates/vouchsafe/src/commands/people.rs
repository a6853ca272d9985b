//! Tokens, the kill switch, marks and users' secrets.

use std::{io::Read, time::Duration};

use anyhow::Result;
use gateway::{Gateway, Person, Purpose};
use protocol::json::json;
use rules::Caller;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

use super::Context;
use crate::{
    cli::{Audience, Secret, Switch, Taint},
    out::{self, say},
};

pub async fn token(context: &Context, caller: &Caller, audience: Audience, lasts: Duration) -> Result<()> {
    let audience = if audience == Audience::Api { gateway::Audience::Api } else { gateway::Audience::Agent };
    let token = Gateway::issue_token(&gateway::open_store(&context.load()?).await?.keys(), caller, audience, lasts)?;
    context.print(&json!({ "token": token, "id": gateway::auth::token_id(&token) }), |_| say!("{token}"));
    Ok(())
}

pub async fn switch(context: &Context, Switch { kind, name }: Switch, revoked: bool) -> Result<()> {
    let switching = context.with_gateway(async |gateway| {
        let switched = gateway.revoke(&Person::operator(), kind, &name, revoked).await?;
        let user = name.rsplit('/').next().unwrap_or_default().to_owned();
        let search = gateway::audit::Search { user, limit: Some(1), ..Default::default() };
        if revoked
            && kind == store::catalog::Revocable::User
            && gateway.search(&Person::operator(), &search).await?.is_empty()
        {
            out::hint(format!("The audit log has never seen {name}. Check the spelling."));
        }
        Ok(switched)
    });
    let (name, expired) = switching.await?;
    context.print(&json!({ "kind": kind, "name": name, "revoked": revoked, "expired": expired }), |_| match revoked {
        true => say!(
            "The {kind} {name} is revoked; {} expired. `vouchsafe restore {kind} {name}` lifts it.",
            out::count(expired, "waiting operation")
        ),
        false => say!("The {kind} {name} is restored."),
    });
    Ok(())
}

pub async fn taint(context: &Context, taint: Taint) -> Result<()> {
    let person = Person::operator();
    match taint {
        Taint::Show(who) => {
            let marks = context
                .open_for(Purpose::Records, async |gateway| Ok(gateway.marks(&person, &who.caller()).await?))
                .await?;
            let rows = marks.iter().map(|one| {
                [
                    one.kind.clone(),
                    one.conversation.replace('\n', " "),
                    one.mark.tool.clone(),
                    one.mark.request.clone(),
                    one.expires.readable(),
                ]
            });
            context.print(&marks, |_| out::table(&["mark", "agent", "set by", "id", "until"], rows, "No marks."));
        }
        Taint::Clear(who) => {
            let cleared = context
                .open_for(Purpose::Records, async |gateway| Ok(gateway.clear_marks(&person, &who.caller()).await?))
                .await?;
            context.print(&json!({ "cleared": cleared }), |_| say!("Cleared {}.", out::count(cleared, "mark")));
        }
    }
    Ok(())
}

/// A terminal doesn't show what is typed.
fn read_secret(name: &str) -> Result<String> {
    let (input, mut text) = (std::io::stdin(), String::new());
    let Ok(usual) = tcgetattr(&input) else {
        return Ok(input
            .take(32 << 10)
            .read_to_string(&mut text)
            .map(|_| text.trim_start_matches('\u{feff}').trim().to_owned())?);
    };
    let mut silent = usual.clone();
    silent.local_modes = (usual.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    tcsetattr(&input, OptionalActions::Now, &silent)?;
    text = out::ask(&format!("{name}:"));
    Ok(tcsetattr(&input, OptionalActions::Now, &usual).map(|()| text)?)
}

pub async fn secret(context: &Context, secret: Secret) -> Result<()> {
    match secret {
        Secret::Set { upstream, name, who } => {
            context
                .with_gateway(async |gateway| {
                    Ok(gateway.set_secret(&who.caller(), &upstream, &name, &read_secret(&name)?).await?)
                })
                .await?;
            say!("{name} is kept, encrypted, for {upstream}.");
        }
        Secret::Forget { upstream, who } => {
            context.with_gateway(async |gateway| Ok(gateway.disconnect(&who.caller(), &upstream).await?)).await?;
            say!("The user's credentials for {upstream} are forgotten.");
        }
    }
    Ok(())
}
