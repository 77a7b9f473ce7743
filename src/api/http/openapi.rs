//! The OpenAPI document: the table of routes, described by the contract's own comments.

use serde_json::{Map, Value, json};

use super::routes::{ROUTES, Route};
use super::schemas::{Contract, Rpc, reference};
use crate::error::Result;
use crate::tools::ToolFormat;

const ABOUT: &str = "Hands work to AI agents that speak A2A, and streams back everything that they do.\n\n\
    JSON follows the proto3 mapping of `baton.v1`, except that embedded JSON is plain JSON. Fields that hold their \
    default value are left out, and requests may spell field names in snake_case too.";

const STREAM: &str = "Server-sent events. Each `data` holds one such message, and each `id` is an event's sequence. \
    A broken handoff ends with an event named `error`, whose data is an `ErrorResponse`.";

pub(super) fn document() -> Result<Value> {
    let contract = Contract::read()?;
    let mut paths = json!({});
    for route in ROUTES {
        let mut operation = match contract.rpcs().find(|rpc| rpc.name == route.operation) {
            Some(rpc) => describe_rpc(route, &rpc, &contract),
            None => json!({"tags": ["Gateway"]}),
        };
        add_what_only_http_has(route, &mut operation);
        operation["operationId"] = route.operation.into();
        operation["responses"]["default"] = response("The call failed.", reference("ErrorResponse"));
        paths[route.path][route.method.as_str().to_lowercase()] = operation;
    }
    let mut schemas = Map::from_iter([("ErrorResponse".to_owned(), error_schema())]);
    add_referenced(&paths, &contract, &mut schemas);
    Ok(json!({
        "openapi": "3.1.0",
        "info": {"title": "Baton", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT},
        "paths": paths,
        // Credentials are needed only where the gateway's config asks for them.
        "security": [{}, {"bearer": []}],
        "components": {"schemas": schemas, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }))
}

fn describe_rpc(route: &Route, rpc: &Rpc<'_>, contract: &Contract) -> Value {
    let mut input = contract.schema(rpc.input).unwrap_or_default();
    let mut fields = input["properties"].as_object().cloned().unwrap_or_default();
    let mut parameters = Vec::new();
    if let Some((name, field)) = route.parameter().and_then(|(_, name, _)| fields.remove_entry(name)) {
        parameters.push(parameter("path", &name, field));
    }
    let success = match rpc.streams {
        true => json!({"description": STREAM, "content": {"text/event-stream": {"schema": reference(rpc.output)}}}),
        false => response("Done.", reference(rpc.output)),
    };
    let mut operation = json!({"tags": [rpc.service], "description": rpc.comment, "responses": {"200": success}});
    if route.method == http::Method::GET {
        parameters.extend(fields.into_iter().map(|(name, field)| parameter("query", &name, field)));
    } else if !fields.is_empty() {
        input["properties"] = fields.into();
        input["title"] = format!("{}Body", rpc.name).into();
        operation["requestBody"] = json!({"required": true, "content": {"application/json": {"schema": input}}});
    }
    operation["parameters"] = parameters.into();
    operation
}

fn add_what_only_http_has(route: &Route, operation: &mut Value) {
    let text = |description: &str| json!({"type": "string", "description": description});
    let mut add = |parameter| operation["parameters"].as_array_mut().map(|all| all.push(parameter));
    match route.operation {
        "WatchDelegation" => {
            let mut id = text("Takes the place of `afterSequence`.");
            id["pattern"] = "^[0-9]*$".into();
            add(parameter("header", "Last-Event-ID", id));
            add(parameter("query", "ticket", text("From `:ticket`, in place of credentials.")));
            operation["responses"]["204"] = json!({"description": "It has ended, and you have seen every event."});
        }
        "ListTools" => {
            let description =
                "Return every tool as a definition for this API, not a page of `Tool`. It takes no paging.";
            add(parameter(
                "query",
                "format",
                json!({"type": "string", "enum": ToolFormat::NAMES, "description": description}),
            ));
            let description = "With `format`: write the definitions in strict form.";
            add(parameter("query", "strict", json!({"type": "boolean", "description": description})));
            let definitions = json!({"type": "array", "items": {"type": "object"}});
            let definitions =
                json!({"title": "ToolDefinitions", "type": "object", "properties": {"tools": definitions}});
            operation["responses"]["200"] =
                response("Done.", json!({"anyOf": [reference("ListToolsResponse"), definitions]}));
        }
        "GetGateway" => {
            let properties = json!({
                "version": text("Baton's version."),
                "grpcAddress": text("`listen.public_grpc`, or else where the gRPC listener is bound."),
                "traceUrl": text("A link to a trace, with `{trace_id}` in place of its id. Absent unless configured."),
                "caller": text("The caller that you are. Absent on a gateway with no callers."),
                "user": text("The end user that your token names, if it does."),
                "admin": {"type": "boolean", "description": "You are an administrator."},
                "temporary": {"type": "boolean", "description": "It forgets all work when it stops, as the demo does."},
            });
            operation["description"] = "Describes the gateway.".into();
            operation["responses"]["200"] = response("Done.", json!({"type": "object", "properties": properties}));
        }
        "TicketToChat" | "TicketToWatch" => super::tickets::describe(route.operation == "TicketToChat", operation),
        "GetOpenApi" => {
            operation["description"] = "Returns this document.".into();
            operation["responses"]["200"] = response("Done.", json!({"type": "object"}));
        }
        _ => {}
    }
}

fn parameter(place: &str, name: &str, mut schema: Value) -> Value {
    let description = schema.as_object_mut().and_then(|schema| schema.remove("description"));
    json!({"in": place, "name": name, "required": place == "path", "description": description, "schema": schema})
}

fn response(description: &str, schema: Value) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schema}}})
}

fn error_schema() -> Value {
    let error = json!({
        "type": "object",
        "required": ["code", "status", "reason", "message", "metadata"],
        "properties": {
            "code": {"type": "integer", "description": "The HTTP status."},
            "status": {"type": "string", "description": "The name of the gRPC code, such as `UNAVAILABLE`."},
            "reason": {"type": "string", "description": "A stable name for the cause, such as `AGENT_UNREACHABLE`."},
            "message": {"type": "string", "description": "What went wrong, for people."},
            "metadata": {
                "type": "object",
                "additionalProperties": {"type": "string"},
                "description": "The `agent`, `delegation_id` and `task_id`, where known.",
            },
        },
    });
    json!({"type": "object", "description": "Why a call failed.", "required": ["error"], "properties": {"error": error}})
}

/// Adds the schemas that `value` refers to, and those that they refer to.
fn add_referenced(value: &Value, contract: &Contract, schemas: &mut Map<String, Value>) {
    let name = value["$ref"].as_str().and_then(|path| path.rsplit('/').next());
    if let Some(name) = name.filter(|name| !schemas.contains_key(*name))
        && let Some(schema) = contract.schema(name)
    {
        schemas.insert(name.to_owned(), schema.clone());
        add_referenced(&schema, contract, schemas);
    }
    let members = value.as_object().into_iter().flat_map(Map::values);
    members.chain(value.as_array().into_iter().flatten()).for_each(|inner| add_referenced(inner, contract, schemas));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rpc_that_the_gateway_serves_has_a_route() {
        let contract = Contract::read().unwrap();
        let served: Vec<_> = contract.rpcs().filter(|rpc| rpc.service != "InternalAgent").collect();
        assert!(served.len() >= 12);
        for rpc in served {
            assert!(ROUTES.iter().any(|route| route.operation == rpc.name), "{} has no route", rpc.name);
        }
    }
}
