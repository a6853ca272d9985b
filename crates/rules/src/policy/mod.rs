//! Cedar policy. Permits and plain forbids decide first; forbids marked `@confirm` or `@approve` then add gates.

mod load;
mod rule;
mod shape;

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

use cedar_policy::{
    Authorizer, Context, Decision, Entities, Entity, EntityId, EntityTypeName, EntityUid, PolicySet, Request, Response,
    RestrictedExpression,
};
pub use load::{Fault, Policies, Subject};
use protocol::json::{Value, json};
use rule::{Reads, Rule};
use serde::{Deserialize, Serialize};
pub use shape::Shape;

use crate::{
    Caller, Code, Refusal,
    catalog::Tool,
    gates::{Cause, Gate},
};

/// The most combinations of listed resources for which one call is decided.
const MAX_COMBINATIONS: usize = 1000;

/// The policies that can apply to some tool, shared between the tools to which the same ones apply.
#[derive(Debug)]
struct Rules {
    rules: Vec<Arc<Rule>>,
    deciding: PolicySet,
    gating: PolicySet,
    reads: Reads,
    /// Nothing but unconditional permits: the answer is known.
    open: bool,
}

/// One tool's share of the policy.
#[derive(Debug)]
pub struct Slice {
    rules: Arc<Rules>,
    /// The types of `context`, as far as the rules read it.
    context: Shape,
    fixed: OnceLock<Result<Fixed, String>>,
}

/// What is the same in every request for one tool.
#[derive(Debug)]
struct Fixed {
    action: EntityUid,
    resource: EntityUid,
    user_type: EntityTypeName,
    entities: Entities,
}

/// The facts of each record that a call names, by kind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts(pub Vec<(String, Vec<protocol::json::Exact>)>);

pub struct Question<'a> {
    pub caller: &'a Caller,
    pub arguments: &'a Value,
    pub environment: &'a str,
    pub tainted: bool,
    pub facts: &'a Facts,
}

fn uid(kind: &str, id: &str) -> Result<EntityUid, String> {
    Ok(EntityUid::from_type_name_and_id(kind.parse().map_err(|_| "a type name is invalid")?, EntityId::new(id)))
}

/// Keeps Cedar's own errors, which may hold a value, out of the audit log.
fn unusable<E>(_: E) -> String {
    "Cedar could not take the request".to_owned()
}

fn denied(message: Option<&str>, reason: impl Into<String>) -> Refusal {
    Refusal::new(Code::Denied, message.unwrap_or("Policy does not allow this call."), reason)
}

impl Slice {
    pub fn has_gates(&self) -> bool {
        !self.rules.gating.is_empty()
    }

    pub fn reads_taint(&self) -> bool {
        self.rules.reads.below("context").is_some_and(|context| context.below("tainted").is_some())
    }

    /// The gates that policy adds, or why it refuses. Any error in evaluation refuses.
    pub fn decide(&self, tool: &Tool, question: &Question<'_>) -> Result<Vec<Gate>, Refusal> {
        if self.rules.open {
            return Ok(Vec::new());
        }
        let fail = |reason: String| denied(None, reason);
        let fixed = self.fixed.get_or_init(|| self.fix(tool)).as_ref().map_err(|reason| fail(reason.clone()))?;
        let caller = question.caller;
        let principal = EntityUid::from_type_name_and_id(fixed.user_type.clone(), EntityId::new(&caller.user));
        let with_user = self.rules.reads.below("principal").filter(|reads| reads.has_fields()).map(|reads| {
            let user = json!({ "id": caller.user, "tenant": caller.tenant, "workspace": caller.workspace, "roles": caller.roles, "agent": caller.agent });
            fixed.entities.clone().add_entities([entity(principal.clone(), &user, reads)?], None).map_err(unusable)
        });
        let with_user = with_user.transpose().map_err(fail)?;
        let entities = with_user.as_ref().unwrap_or(&fixed.entities);

        let mut gates = Vec::new();
        for context in self.contexts(question)? {
            let context = Context::from_pairs(context).map_err(unusable).map_err(fail)?;
            let request = Request::new(principal.clone(), fixed.action.clone(), fixed.resource.clone(), context, None)
                .map_err(unusable)
                .map_err(fail)?;
            let (decision, matched) =
                self.matched(&Authorizer::new().is_authorized(&request, &self.rules.deciding, entities))?;
            if decision == Decision::Deny {
                let names: Vec<_> = matched.iter().map(|rule| rule.name.as_str()).collect();
                let reason = if names.is_empty() {
                    "no policy permits it".to_owned()
                } else {
                    format!("forbidden by {}", names.join(", "))
                };
                return Err(denied(matched.iter().find_map(|rule| rule.message.as_deref()), reason));
            }
            if self.has_gates() {
                for rule in self.matched(&Authorizer::new().is_authorized(&request, &self.rules.gating, entities))?.1 {
                    let why = rule.message.clone().unwrap_or_else(|| format!("The policy {} asks for it.", rule.name));
                    let asked = rule.needs.iter().map(|need| Gate {
                        need: need.clone(),
                        cause: Cause::Policy,
                        why: why.clone(),
                        lasts: rule.lasts,
                    });
                    gates.extend(asked.filter(|gate| !gates.contains(gate)).collect::<Vec<_>>());
                }
            }
        }
        Ok(gates)
    }

    /// Cedar skips a policy that errors, even a forbid, so its errors are looked at first.
    fn matched(&self, response: &Response) -> Result<(Decision, Vec<&Rule>), Refusal> {
        let rules = || self.rules.rules.iter().map(|rule| &**rule);
        if let Some(cedar_policy::AuthorizationError::PolicyEvaluationError(error)) =
            response.diagnostics().errors().next()
        {
            let name = rules().find(|rule| rule.policy.id() == error.policy_id()).map_or("", |rule| &rule.name);
            return Err(denied(None, format!("the policy {name} could not be evaluated")));
        }
        let reasons: Vec<_> = response.diagnostics().reason().collect();
        Ok((response.decision(), rules().filter(|rule| reasons.contains(&rule.policy.id())).collect()))
    }

    /// One context for each combination of the records that the rules read, so each listed record must pass.
    fn contexts(&self, question: &Question<'_>) -> Result<Vec<Vec<(String, RestrictedExpression)>>, Refusal> {
        let Some(reads) = self.rules.reads.below("context") else { return Ok(vec![Vec::new()]) };
        let convert = |name: &str, value: &Value| {
            let converted = reads.below(name).map(|reads| self.context.field(name).convert(value, reads, name));
            converted.transpose().map(|value| value.map(|value| (name.to_owned(), value))).map_err(|path| match path.strip_prefix("args.") {
                Some(argument) => Refusal::new(
                    Code::InvalidArguments,
                    format!("`{argument}` can't be checked exactly. It may have at most 4 decimal places and 14 digits before the point."),
                    "policy can't hold an argument exactly",
                ),
                None => denied(None, format!("policy can't hold a fact of {name} as its declared type")),
            })
        };
        let shared = [
            ("args", question.arguments),
            ("environment", &Value::from(question.environment)),
            ("tainted", &Value::from(question.tainted)),
        ];
        let mut contexts = vec![
            shared
                .into_iter()
                .filter_map(|(name, value)| convert(name, value).transpose())
                .collect::<Result<Vec<_>, _>>()?,
        ];
        for (kind, records) in
            question.facts.0.iter().filter(|(kind, records)| reads.below(kind).is_some() && !records.is_empty())
        {
            if contexts.len() * records.len() > MAX_COMBINATIONS {
                return Err(Refusal::plain(
                    Code::InvalidArguments,
                    "This call names too many records to check at once.",
                ));
            }
            let facts = records
                .iter()
                .filter_map(|record| convert(kind, &record.0).transpose())
                .collect::<Result<Vec<_>, _>>()?;
            contexts = contexts
                .iter()
                .flat_map(|context| facts.iter().map(|fact| [context.as_slice(), std::slice::from_ref(fact)].concat()))
                .collect();
        }
        Ok(contexts)
    }

    fn fix(&self, tool: &Tool) -> Result<Fixed, String> {
        let (action, group, resource) =
            (uid("Action", &tool.name)?, uid("Action", tool.effect.as_str())?, uid("Tool", &tool.name)?);
        let attributes = json!({
            "version": tool.version, "label": tool.label, "risk": tool.risk, "upstreams": tool.upstreams,
            "third_party": tool.targets.iter().any(|target| target.third_party),
        });
        let entities = [
            Entity::new_no_attrs(action.clone(), HashSet::from([group])),
            entity(resource.clone(), &attributes, &Reads::ALL)?,
        ];
        let entities = Entities::from_entities(entities, None).map_err(unusable)?;
        Ok(Fixed { action, resource, user_type: "User".parse().map_err(unusable)?, entities })
    }
}

fn entity(uid: EntityUid, attributes: &Value, reads: &Reads) -> Result<Entity, String> {
    Entity::new(uid, Shape::Any.fields(attributes, reads, "")?.into_iter().collect(), HashSet::new()).map_err(unusable)
}
