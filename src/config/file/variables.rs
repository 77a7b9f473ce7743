//! `${VAR}` and `${VAR:-default}`. They are expanded in the parsed tree, so a variable can never add a key.

use std::env::VarError;

use super::Environment;
use super::tree::{Node, Value};
use crate::config::check::{Checked, Key};

pub(super) fn expand(root: &mut Node, environment: Environment<'_>) -> Checked {
    visit(root, Key::default(), environment)
}

fn visit(node: &mut Node, key: Key, environment: Environment<'_>) -> Checked {
    match &mut node.value {
        Value::Scalar { text, .. } if text.contains("${") => {
            *text = substitute(text, environment).map_err(|message| key.problem(message))?;
            if text.is_empty() {
                node.value = Value::Empty;
            }
            Ok(())
        }
        Value::List(items) => {
            items.iter_mut().enumerate().try_for_each(|(index, item)| visit(item, key.at(index), environment))
        }
        Value::Map(entries) => entries.iter_mut().try_for_each(|(name, node)| visit(node, key.at(name), environment)),
        Value::Scalar { .. } | Value::Empty => Ok(()),
    }
}

fn substitute(mut rest: &str, environment: Environment<'_>) -> Result<String, String> {
    const MALFORMED: &str =
        "expected ${VAR} or ${VAR:-default}, with no variable in the default; write $${ for a plain ${";
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        out.push_str(before);
        if before.ends_with('$') {
            out.push('{');
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or(MALFORMED)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') || inside.contains("${") {
            return Err(MALFORMED.into());
        }
        match (environment(name), default) {
            (Ok(value), _) if !value.is_empty() => out.push_str(&value),
            (Err(VarError::NotUnicode(_)), _) => return Err(format!("the variable {name} is not UTF-8 text")),
            (_, Some(default)) => out.push_str(default),
            // An empty secret is a deployment mistake, and could turn a check off.
            (found, None) => {
                let state = if found.is_ok() { "empty" } else { "not set" };
                return Err(format!("the variable {name} is {state}; set it, or write ${{{name}:-default}}"));
            }
        }
        rest = after;
    }
    Ok(out + rest)
}
