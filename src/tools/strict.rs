//! Schemas in the strict form, which a model API guarantees that its model keeps to, and the calls that come of them.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

/// How an argument that may be left out is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Optional {
    /// As required, and perhaps null. OpenAI takes no other.
    Nullable,
    AsItIs,
}

/// The schema with every object closed, and with the rules that some API refuses moved into descriptions. `None` if a
/// value may be anything, or an object may have any keys: the strict form cannot say that.
pub(super) fn schema(loose: &Value, optional: Optional) -> Option<Value> {
    let (mut kept, mut rules) = (Map::new(), Map::new());
    for (keyword, value) in loose.as_object()? {
        let (keyword, value) = match keyword.as_str() {
            "type" | "enum" | "const" | "title" | "description" => (keyword.as_str(), value.clone()),
            "$ref" if value.as_str()?.matches('/').count() <= 2 && !value.as_str()?.starts_with("#/properties") => {
                // A reference may have nothing beside it.
                ("anyOf", json!([{"$ref": value}]))
            }
            "items" => ("items", schema(value, optional)?),
            "anyOf" | "oneOf" => {
                ("anyOf", value.as_array()?.iter().map(|branch| schema(branch, optional)).collect::<Option<_>>()?)
            }
            "properties" | "$defs" | "definitions" => {
                let each = value.as_object()?.iter().map(|(name, it)| Some((name.clone(), schema(it, optional)?)));
                (keyword.as_str(), Value::Object(each.collect::<Option<_>>()?))
            }
            "additionalProperties" if value.is_object() => return None,
            "$ref" | "allOf" | "patternProperties" | "prefixItems" => return None,
            "additionalProperties" | "required" | "$schema" | "$id" | "$comment" => continue,
            _ => {
                rules.insert(keyword.clone(), value.clone());
                continue;
            }
        };
        if kept.insert(keyword.into(), value).is_some() {
            return None;
        }
    }
    if !rules.is_empty() {
        let about = loose["description"].as_str().unwrap_or_default();
        kept.insert("description".into(), format!("{about} {}", Value::Object(rules)).trim_start().into());
    }
    if !kept.contains_key("type") && !kept.contains_key("anyOf") {
        kept.insert("type".into(), implied_type(loose)?.into());
    }
    let mut strict = Value::Object(kept);
    if has_type(&strict, "object") {
        close(&mut strict, loose, optional)?;
    }
    (!has_type(&strict, "array") || strict.get("items").is_some()).then_some(strict)
}

fn implied_type(schema: &Value) -> Option<&'static str> {
    let is_words = schema["enum"].as_array().is_some_and(|values| values.iter().all(Value::is_string));
    match schema.get("properties") {
        Some(_) => Some("object"),
        None => (is_words || schema["const"].is_string()).then_some("string"),
    }
}

fn close(strict: &mut Value, loose: &Value, optional: Optional) -> Option<()> {
    let properties = strict.as_object_mut()?.entry("properties").or_insert(json!({})).as_object_mut()?;
    if properties.is_empty() && loose["additionalProperties"] != false {
        return None;
    }
    let mut required = Vec::new();
    for (name, property) in properties {
        if !requires(loose, name) {
            if optional == Optional::AsItIs {
                continue;
            }
            let description = property.as_object_mut()?.remove_entry("description");
            *property = json!({"anyOf": [property, {"type": "null"}]});
            property.as_object_mut()?.extend(description);
        }
        required.push(name.clone());
    }
    strict["required"] = required.into();
    strict["additionalProperties"] = false.into();
    Some(())
}

pub(super) fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || schema["type"].as_array().is_some_and(|all| all.iter().any(|kind| kind == name))
}

fn requires(schema: &Value, name: &str) -> bool {
    schema["required"].as_array().is_some_and(|all| all.iter().any(|required| required == name))
}

/// The schema and the branches and references in it, any of which may describe the same value.
pub(super) fn with_branches<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let (mut all, mut next) = (vec![schema], 0);
    while let Some(schema) = all.get(next).copied() {
        let referred = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
        let branches = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array());
        for branch in branches.flatten().chain(referred) {
            // References may form a cycle.
            if !all.iter().any(|known| std::ptr::eq(*known, branch)) {
                all.push(branch);
            }
        }
        next += 1;
    }
    all
}

/// Arguments without their null members, but for those that `schema` requires and lets be null. No number is rounded.
pub(super) fn without_nulls(json: &str, schema: &Value) -> String {
    pruned(json, &with_branches(schema, schema), schema)
}

fn pruned<'a>(json: &str, schemas: &[&'a Value], root: &'a Value) -> String {
    let below = |inner: &dyn Fn(&'a Value) -> Option<&'a Value>| {
        let mut all: Vec<_> =
            schemas.iter().filter_map(|it| inner(it)).flat_map(|it| with_branches(it, root)).collect();
        all.sort_by_key(|it| std::ptr::from_ref(*it));
        all.dedup_by_key(|it| std::ptr::from_ref(*it));
        all
    };
    if schemas.is_empty() {
        json.to_owned()
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        let inner = below(&|schema| schema.get("items"));
        format!("[{}]", items.iter().map(|item| pruned(item.get(), &inner, root)).collect::<Vec<_>>().join(","))
    } else if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        let kept = members.iter().filter_map(|(name, value)| {
            let inner = below(&|schema| schema["properties"].get(name));
            let may_be_null =
                schemas.iter().any(|schema| requires(schema, name)) && inner.iter().any(|it| has_type(it, "null"));
            (value.get() != "null" || may_be_null)
                .then(|| format!("{}:{}", json!(name), pruned(value.get(), &inner, root)))
        });
        format!("{{{}}}", kept.collect::<Vec<_>>().join(","))
    } else {
        json.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_object_is_closed_and_an_optional_member_may_be_null() {
        let stop = json!({"properties": {"nights": {"type": "integer", "minimum": 1}}});
        let loose = json!({"properties": {"stops": {"type": "array", "items": stop}}, "required": ["stops"]});
        let nights = json!({"anyOf": [{"type": "integer"}, {"type": "null"}], "description": r#"{"minimum":1}"#});
        assert_eq!(
            schema(&loose, Optional::Nullable).unwrap()["properties"]["stops"]["items"],
            json!({"type": "object", "properties": {"nights": nights}, "required": ["nights"], "additionalProperties": false})
        );
        assert_eq!(schema(&loose, Optional::AsItIs).unwrap()["properties"]["stops"]["items"]["required"], json!([]));
    }

    #[test]
    fn a_free_value_has_no_strict_form() {
        let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
        for free in [json!({}), json!(true), json!({"type": "object"}), json!({"type": "array"}), map] {
            assert_eq!(schema(&json!({"properties": {"a": free}}), Optional::Nullable), None, "{free}");
        }
    }

    #[test]
    fn only_a_null_that_the_schema_asks_for_stays() {
        let properties =
            json!({"end": {"type": ["string", "null"]}, "next": {"type": "array", "items": {"$ref": "#"}}});
        let schema = json!({"properties": properties, "required": ["end"]});
        assert_eq!(
            without_nulls(
                r#"{"end":null,"n":123456789012345678901234567890,"next":[{"end":null,"next":null}]}"#,
                &schema
            ),
            r#"{"end":null,"n":123456789012345678901234567890,"next":[{"end":null}]}"#
        );
    }
}
