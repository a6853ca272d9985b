//! A pin covers a definition, not behaviour. Probes check that, and suspend a tool while they fail.

use std::{collections::HashMap, sync::Arc};

use config::Probe;
use parking_lot::Mutex;
use protocol::Time;
use rules::{Topic, expr::Scope};
use store::{
    audit::{Event, Kind},
    id,
};

use crate::{
    Gateway,
    call::{Permit, Relay, Unscreened},
    serving::Edition,
};

/// When each probe is next due, and whether it failed the last time.
type Schedule = Arc<Mutex<HashMap<String, (Time, bool)>>>;

fn name(probe: &Probe) -> String {
    format!("{} {:?} {}", probe.call.target.label(), probe.call.request(&Scope::default()).ok(), probe.expect.source())
}

impl Gateway {
    pub(super) async fn run_probes(self: Arc<Self>, schedule: Schedule) {
        let (edition, now) = (self.serving.load().live.clone(), id::now());
        let probes: Vec<_> = edition.snapshot.probes.iter().map(|probe| (name(probe), probe)).collect();
        let mut known = schedule.lock();
        known.retain(|name, _| probes.iter().any(|(own, _)| own == name));
        for (name, probe) in &probes {
            let (due, _) = known.entry(name.clone()).or_default();
            if *due <= now {
                *due = Time::NEVER;
                tokio::spawn(self.clone().probe(edition.clone(), (*probe).clone(), schedule.clone()));
            }
        }
        for link in edition.links.values() {
            let failed = probes.iter().filter(|(name, probe)| {
                probe.call.target.upstream == link.name && known.get(name).is_some_and(|(_, failed)| *failed)
            });
            let failing = failed.map(|(_, probe)| probe.call.target.name.clone()).collect();
            if *link.failing.read() != failing {
                *link.failing.write() = failing;
                self.lists_changed();
            }
        }
    }

    async fn probe(self: Arc<Self>, edition: Arc<Edition>, probe: Arc<Probe>, schedule: Schedule) {
        let sent = match probe.call.request(&Scope::default()) {
            Ok(request) => {
                self.clone().execute(edition, Permit::read(&probe.call, request, None, Relay::default())).await
            }
            Err(refusal) => Unscreened::NotSent(refusal),
        };
        // An upstream that can't be reached has shown no behaviour, good or bad.
        let fails = if let Unscreened::Answered(reply, _) = sent {
            Some(!probe.expect.holds(&Scope::default().judging(&reply)))
        } else {
            None
        };
        let (target, now) = (probe.call.target.label(), id::now());
        let mut known = schedule.lock();
        let Some((due, failed)) = known.get_mut(&name(&probe)) else { return };
        *due = now + probe.every;
        if let Some(fails) = fails.filter(|fails| fails != failed) {
            *failed = fails;
            self.journal.record_now(
                Event::new(Kind::Probe, now)
                    .with(|body| body.text("what", &target).text("outcome", if fails { "suspended" } else { "ok" })),
            );
            let text = format!(
                "A probe of {target} no longer holds (`{}`), so what calls it is suspended.",
                probe.expect.source()
            );
            fails.then(|| self.alert(Topic::Changed, &format!("{target} {}", now.0 / 60_000), None, text));
        }
    }
}
