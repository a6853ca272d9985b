//! What an expression reads, and whether it does arithmetic.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
};

fn children(node: &IdedExpr) -> Vec<&IdedExpr> {
    match &node.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Comprehension(each) => {
            vec![&each.iter_range, &each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
        }
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(pair) => vec![&pair.key, &pair.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}

/// The names of `a.b['c']`, if that is all the expression is.
pub(super) fn path(node: &IdedExpr) -> Option<Vec<String>> {
    let (base, field) = match &node.expr {
        Expr::Ident(name) => return Some(vec![name.clone()]),
        Expr::Select(select) if !select.test => (&*select.operand, select.field.clone()),
        Expr::Call(call) if call.func_name == operators::INDEX => match call.args.as_slice() {
            [base, IdedExpr { expr: Expr::Literal(LiteralValue::String(key)), .. }] => (base, key.inner().to_owned()),
            _ => return None,
        },
        _ => return None,
    };
    Some([path(base)?, vec![field]].concat())
}

pub(super) fn paths(root: &IdedExpr) -> Vec<Vec<String>> {
    let references = root.references();
    let (mut found, mut open) = (Vec::new(), vec![root]);
    while let Some(node) = open.pop() {
        let tested = match &node.expr {
            Expr::Select(select) => path(&select.operand).map(|base| [base, vec![select.field.clone()]].concat()),
            _ => path(node),
        };
        match tested {
            Some(path) if path.first().is_some_and(|name| references.has_variable(name)) => found.push(path),
            Some(_) => {}
            None => open.extend(children(node)),
        }
    }
    found.sort();
    found.dedup();
    found
}

fn is_arithmetic(call: &CallExpr) -> bool {
    let joins = |operand: &IdedExpr| matches!(operand.expr, Expr::List(_) | Expr::Literal(LiteralValue::String(_)));
    let operators = [operators::ADD, operators::SUBSTRACT, operators::MULTIPLY, operators::DIVIDE];
    operators.contains(&call.func_name.as_str()) && !call.args.iter().any(joins)
}

/// Whether arithmetic that passes `test` can reach the value other than through a comparison or an exact function.
fn reaches(node: &IdedExpr, test: &dyn Fn(&CallExpr) -> bool) -> bool {
    let ends =
        ["minor", "fixed", operators::LESS, operators::LESS_EQUALS, operators::GREATER, operators::GREATER_EQUALS];
    match &node.expr {
        Expr::Call(call) if ends.contains(&call.func_name.as_str()) => false,
        Expr::Call(call) if test(call) => true,
        _ => children(node).into_iter().any(|child| reaches(child, test)),
    }
}

pub(super) fn computes(node: &IdedExpr) -> bool {
    reaches(node, &|call| is_arithmetic(call) || call.func_name == "double")
}

/// Arithmetic that is sure to be on doubles, or that a conversion would hide from the check on the value.
pub(super) fn multiplies_doubles(node: &IdedExpr) -> bool {
    let is_double = |operand: &IdedExpr| match &operand.expr {
        Expr::Literal(literal) => matches!(literal, LiteralValue::Double(_)),
        Expr::Call(call) => call.func_name == "double",
        _ => false,
    };
    let on_paths = |call: &CallExpr| is_arithmetic(call) && call.args.iter().all(|operand| path(operand).is_some());
    reaches(node, &|call| {
        let converts = ["int", "uint", "string"].contains(&call.func_name.as_str());
        (is_arithmetic(call) && call.args.iter().any(is_double))
            || (converts && call.args.iter().any(|inner| reaches(inner, &on_paths)))
    })
}
