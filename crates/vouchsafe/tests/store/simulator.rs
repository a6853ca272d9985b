//! One seeded schedule: an agent, people, two nodes and a network around the real state machine and ledger.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::{Digest, Time};
use rules::catalog::Effect;
use rules::gates::{Cause, Gate, Yes};
use rules::operation::{Effects, Event, Evidence, Finding, Operation, Outcome, State, Verdict, Work};
use rules::screening::Checked;
use rules::{Code, Refusal};
use store::ledger::{self, Admission, Admitted, Start};
use store::{Session, Tx};

use crate::auditor::Auditor;
use crate::backend::Backend;
use crate::proposal::{amount, prepare, refund};

/// A mistake that is planted to show that the auditor can catch it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    NotFoundIsNotApplied,
    RefusedResendFails,
    LimitsOutsideTransaction,
}

/// A node, and how many times it had crashed when it took the work up.
type Life = (usize, u32);

#[derive(Clone)]
struct Request {
    operation: String,
    amount: u64,
    key: String,
    send: u32,
    is_resend: bool,
    is_refused: bool,
    from: Life,
}

enum Task {
    Propose(u64),
    Admit(Life, Box<Admission>),
    /// `asked` is from before the transaction that gave the work.
    Work {
        node: Life,
        operation: Box<Operation>,
        work: Work,
        asked: Time,
    },
    Apply(Life, String, Box<Event>),
    Arrive(Request),
    Settle(Request),
    Crash(usize),
    Wake,
    Person(String),
}

struct Simulator<'a> {
    session: &'a mut Session,
    seed: u64,
    flaw: Option<Flaw>,
    random: fastrand::Rng,
    now: Time,
    queue: BTreeMap<(Time, usize), Task>,
    queued: usize,
    crashes: [u32; 2],
    effect: Effect,
    backend: Backend,
    auditor: Auditor,
    /// Each operation's state and due time, as last committed.
    known: BTreeMap<String, (State, Option<Time>)>,
}

pub fn run(session: &mut Session, seed: u64, flaw: Option<Flaw>) -> Result<Vec<State>, String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut simulator = Simulator {
        effect: if random.u8(..3) == 0 { Effect::Critical } else { Effect::Write },
        backend: Backend::new(&mut random),
        now: Time(1_800_000_000_000),
        queue: BTreeMap::new(),
        queued: 0,
        crashes: [0; 2],
        auditor: Auditor::default(),
        known: BTreeMap::new(),
        session,
        seed,
        flaw,
        random,
    };
    // Equal amounts are retries, and the others are rewordings.
    for _ in 0..simulator.random.u8(2..5) {
        let (amount, within) = ([60, 60, 45, 30][simulator.random.usize(..4)], [30, 8000][simulator.random.usize(..2)]);
        simulator.within(within, Task::Propose(amount));
    }
    for node in 0..simulator.random.usize(..3) {
        simulator.within(5000, Task::Crash(node));
    }
    while let Some(((at, _), task)) = simulator.queue.pop_first().filter(|_| simulator.queued < 5000) {
        simulator.now = at;
        simulator.carry_out(task);
    }
    // A proposal may have been replaced inside another's transaction, so the last word is the store's.
    for id in std::mem::take(&mut simulator.known).into_keys() {
        let stored = simulator.write(|tx| ledger::get(tx, &id)).unwrap();
        simulator.auditor.report(&id, stored.state);
    }
    simulator.auditor.verdict()
}

fn evidence() -> Evidence {
    Evidence { outcome: Some(Outcome::Result(Checked::own(&"Paid.".into()))), ..Evidence::default() }
}

impl Simulator<'_> {
    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    fn at(&mut self, time: Time, task: Task) {
        self.queued += 1;
        self.queue.insert((time.max(self.now), self.queued), task);
    }

    fn within(&mut self, millis: u64, task: Task) {
        let time = self.now + Duration::from_millis(self.random.u64(..=millis));
        self.at(time, task);
    }

    /// A node's next step. Before any of them it may be paused, for longer than a lease, or crash.
    fn soon(&mut self, task: Task) {
        if self.one_in(25) {
            let node = self.random.usize(..2);
            self.within(0, Task::Crash(node));
        }
        let pause = if self.one_in(8) { 30_000 } else { 20 };
        self.within(pause, task);
    }

    fn any_node(&mut self) -> Life {
        let node = self.random.usize(..2);
        (node, self.crashes[node])
    }

    fn write<T>(&mut self, work: impl FnOnce(&mut Tx<'_>) -> store::Result<T>) -> T {
        self.session.fixed_time = Some(self.now);
        self.session.write(work).unwrap()
    }

    fn gates(&self) -> Vec<Gate> {
        Vec::from_iter((self.effect == Effect::Critical).then(|| Gate::confirm(Cause::Tool, "")))
    }

    fn carry_out(&mut self, task: Task) {
        match task {
            Task::Admit(node, _) | Task::Work { node, .. } | Task::Apply(node, ..)
                if self.crashes[node.0] != node.1 => {}
            Task::Crash(node) => self.crashes[node] += 1,
            Task::Propose(amount) => self.propose(amount),
            Task::Admit(node, admission) => match self.write(|tx| ledger::admit(tx, *admission)) {
                Admitted::Opened(operation, effects) => self.committed(node, operation, effects),
                Admitted::Joined(earlier) | Admitted::Duplicate(earlier) => {
                    self.auditor.report(&earlier.id, earlier.state)
                }
                Admitted::Blocked(_) | Admitted::Refused(_) => {}
            },
            Task::Work { node, operation, work, asked } => self.work(node, &operation, work, asked),
            Task::Apply(node, id, event) => self.apply(node, &id, *event),
            Task::Arrive(request) => self.arrive(request),
            Task::Settle(request) => {
                if self.backend.settle(&request.key, self.random.bool(), self.now) {
                    self.auditor.effect(&request.operation, request.amount);
                }
            }
            Task::Wake if self.known.values().all(|(_, due)| due.is_none_or(|due| self.now < due)) => {}
            Task::Wake => {
                for id in self.write(|tx| ledger::due(tx, 100)) {
                    let node = self.any_node();
                    self.apply(node, &id, Event::Wake);
                }
            }
            Task::Person(id) => self.answer(id),
        }
    }

    fn propose(&mut self, amount: u64) {
        let mut operation = refund(self.seed, self.queued, amount, self.effect, self.now);
        self.queued += 1;
        if self.flaw == Some(Flaw::LimitsOutsideTransaction) {
            if self.write(|tx| ledger::weigh_now(tx, &operation)).is_err() {
                return;
            }
            operation.demands[0].room = "1000000".parse().unwrap();
        }
        let (gates, node) = (self.gates(), self.any_node());
        let first = gates.is_empty().then(|| prepare(&operation, self.backend.recovery));
        self.soon(Task::Admit(node, Box::new(Admission { operation, gates, on_purpose: false, first })));
    }

    fn apply(&mut self, node: Life, id: &str, event: Event) {
        let (operation, applied) = self.write(|tx| ledger::apply(tx, id, event, false));
        self.committed(node, operation, applied.unwrap_or_default());
    }

    fn committed(&mut self, node: Life, operation: Operation, effects: Effects) {
        let (state, due) = (operation.state, operation.due);
        self.auditor.report(&operation.id, state);
        let (was, was_due) = self.known.insert(operation.id.clone(), (state, due)).unzip();
        if let Some(due) = due.filter(|_| was_due != Some(due)) {
            let lag = Duration::from_millis(self.random.u64(..3000));
            self.at(due + lag, Task::Wake);
        }
        if matches!(state, State::Pending | State::Stuck) && was != Some(state) && !self.one_in(6) {
            self.within(4000, Task::Person(operation.id.clone()));
        }
        if let Some(work) = effects.work {
            self.soon(Task::Work { node, operation: Box::new(operation), work, asked: self.now });
        }
    }

    /// What the gateway's driver does with each kind of work.
    fn work(&mut self, node: Life, operation: &Operation, work: Work, asked: Time) {
        let (id, after, recovery) = (operation.id.clone(), operation.moves, self.backend.recovery);
        let event = match work {
            Work::Start => {
                let (demands, first) = (operation.demands.clone(), Some(prepare(operation, recovery)));
                let start = Start { after, resources: Vec::new(), demands, gates: self.gates(), first };
                let (operation, applied) = self.write(|tx| ledger::start(tx, &id, start));
                return self.committed(node, operation, applied.unwrap_or_default());
            }
            Work::Advance if operation.cursor() > 0 => Event::Finish { after, outcome: evidence().outcome.unwrap() },
            Work::Advance => Event::Send { after, prepared: Box::new(prepare(operation, recovery)) },
            Work::Unwind { .. } => Event::Abort { after, failure: Refusal::plain(Code::Denied, "It has no undo.") },
            Work::Send { number } => return self.send(node, operation, number, asked + recovery.timeout),
            Work::Lookup => {
                let (action, voids) = (operation.open_action().unwrap(), self.one_in(3));
                let finding = match self.backend.look_up(&action.key, voids) {
                    _ if self.one_in(6) => Finding::Nothing,
                    None if self.flaw == Some(Flaw::NotFoundIsNotApplied) => Finding::NotApplied,
                    found => found.unwrap_or(Finding::Nothing),
                };
                Event::Found { last_send: action.last_send(), finding, evidence: evidence() }
            }
        };
        self.soon(Task::Apply(node, id, Box::new(event)));
    }

    fn send(&mut self, from: Life, operation: &Operation, send: u32, deadline: Time) {
        let action = operation.send(send).unwrap().0;
        let request = Request {
            operation: operation.id.clone(),
            amount: amount(operation),
            key: action.key.clone(),
            is_resend: action.sends.len() > 1,
            is_refused: self.one_in(6),
            send,
            from,
        };
        if deadline <= self.now || self.one_in(12) {
            return self.reply(&request, Verdict::NotSent);
        }
        // The driver stops waiting at the deadline, and still takes a reply that comes later.
        let silence = Event::Reply { send, verdict: Verdict::Lost, evidence: Evidence::default() };
        self.at(deadline, Task::Apply(from, operation.id.clone(), Box::new(silence)));
        let is_doubled = self.backend.recovery.resend_within.is_some() && self.one_in(5);
        for _ in 0..u8::from(!self.one_in(5)) + u8::from(is_doubled) {
            // A request is on its way for no longer than the step's time-out, which resend windows allow for.
            let travel = if self.one_in(3) { 2000 } else { 20 };
            self.within(travel, Task::Arrive(request.clone()));
        }
        if self.one_in(6) {
            self.reply(&request, Verdict::Lost);
        }
    }

    fn arrive(&mut self, request: Request) {
        let may_defer = self.one_in(5);
        let (verdict, paid) = match request.is_refused {
            true => (Verdict::Refused, false),
            false => self.backend.write(&request.key, may_defer, self.now),
        };
        paid.then(|| self.auditor.effect(&request.operation, request.amount));
        (verdict == Verdict::Accepted).then(|| self.within(8000, Task::Settle(request.clone())));
        for _ in 0..[0, 0, 1, 1, 1, 2][self.random.usize(..6)] {
            self.reply(&request, verdict);
        }
    }

    fn reply(&mut self, request: &Request, verdict: Verdict) {
        let mut events = vec![Event::Reply { send: request.send, verdict, evidence: evidence() }];
        if self.flaw == Some(Flaw::RefusedResendFails) && request.is_resend && verdict == Verdict::Refused {
            events.push(Event::Found { last_send: request.send, finding: Finding::Failed, evidence: evidence() });
        }
        events
            .into_iter()
            .for_each(|event| self.soon(Task::Apply(request.from, request.operation.clone(), event.into())));
    }

    /// The user's yes or no, or an operator who looks at the backend once it is at rest. The operator can't see a
    /// paused node that may yet send.
    fn answer(&mut self, id: String) {
        let is_about =
            |task: &Task| matches!(task, Task::Arrive(request) | Task::Settle(request) if request.operation == id);
        let (by, is_busy) = (String::new(), self.queue.values().any(is_about));
        let (state, _) = self.known[&id];
        let event = match state {
            State::Stuck if is_busy => return self.within(4000, Task::Person(id)),
            State::Stuck => Event::Resolve { succeeded: self.auditor.has_effect(&id), by, note: String::new() },
            _ if self.one_in(8) => Event::No { by },
            _ => Event::Yes {
                yes: Yes { by, confirms: true, roles: Vec::new(), at: self.now },
                digest: Digest::default(),
            },
        };
        let node = self.any_node();
        self.apply(node, &id, event);
    }
}
