//! A tool's JSON Schema, compiled as it is read, so that a bad one is refused with the config.

use std::fmt;
use std::sync::Arc;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde::Deserialize;
use serde_json::Value;

/// The compiler needs an address for the schema. Nothing is ever fetched.
const ADDRESS: &str = "baton:///input_schema";
/// The most faults that one message lists, and the most bytes for each.
const MAX_FAULTS: usize = 8;
const MAX_FAULT_SIZE: usize = 300;

/// The JSON Schema of a tool's arguments.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Schema(Arc<Compiled>);

struct Compiled {
    json: Value,
    schemas: Schemas,
    root: SchemaIndex,
}

impl TryFrom<Value> for Schema {
    type Error = String;

    fn try_from(mut json: Value) -> Result<Schema, String> {
        let is_object =
            json.as_object_mut().is_some_and(|keys| keys.entry("type").or_insert("object".into()) == "object");
        if !is_object {
            return Err("must be a JSON Schema with `type: object`, since models pass named arguments".into());
        }
        let mut compiler = Compiler::new();
        // The default loader would follow a `$ref` into the file system.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.enable_format_assertions();
        let mut schemas = Schemas::new();
        compiler.add_resource(ADDRESS, json.clone()).map_err(|error| error.to_string())?;
        let root = compiler.compile(ADDRESS, &mut schemas).map_err(|error| match error {
            boon::CompileError::ValidationError { src, .. } => format!("is not a valid JSON Schema: {}", explain(&src)),
            boon::CompileError::LoadUrlError { .. } | boon::CompileError::UnsupportedUrlScheme { .. } => {
                "refers to another document; put what it needs under `$defs`".into()
            }
            error => format!("is not a valid JSON Schema: {error}"),
        })?;
        Ok(Schema(Arc::new(Compiled { json, schemas, root })))
    }
}

impl Schema {
    pub(crate) fn json(&self) -> &Value {
        &self.0.json
    }

    pub(crate) fn declares(&self, property: &str) -> bool {
        self.0.json["properties"].get(property).is_some()
    }

    /// Says what is wrong with `value`, and where, if it does not fit.
    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        self.0.schemas.validate(value, self.0.root).map_err(|error| explain(&error))
    }
}

fn explain(error: &ValidationError<'_, '_>) -> String {
    fn gather(error: &ValidationError<'_, '_>, faults: &mut Vec<String>) {
        if faults.len() >= MAX_FAULTS {
            return;
        }
        // Where one of several branches would do, the faults under it are alternatives.
        if error.causes.is_empty() || matches!(error.kind, boon::ErrorKind::AnyOf | boon::ErrorKind::OneOf(_)) {
            let place = error.instance_location.to_string();
            let mut fault =
                if place.is_empty() { error.kind.to_string() } else { format!("at {place}: {}", error.kind) };
            fault.truncate(fault.floor_char_boundary(MAX_FAULT_SIZE));
            faults.push(fault);
        }
        error.causes.iter().for_each(|cause| gather(cause, faults));
    }
    let mut faults = Vec::new();
    gather(error, &mut faults);
    faults.join("; ")
}

impl PartialEq for Schema {
    fn eq(&self, other: &Schema) -> bool {
        self.json() == other.json()
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json().fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_cannot_reach_outside_itself() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "{}").unwrap();
        let outside = json!({"$ref": url::Url::from_file_path(file.path()).unwrap()});
        assert!(Schema::try_from(outside).unwrap_err().contains("another document"));
        let inside = json!({"$defs": {"n": {"type": "integer"}}, "properties": {"n": {"$ref": "#/$defs/n"}}});
        let fault = Schema::try_from(inside).unwrap().check(&json!({"n": "1"})).unwrap_err();
        assert_eq!(fault, "at /n: want integer, but got string");
    }

    #[test]
    fn a_schema_that_no_model_could_use_is_refused() {
        assert!(Schema::try_from(json!({"type": "string"})).unwrap_err().contains("type: object"));
        let misspelt = json!({"properties": {"n": {"type": "strng"}}});
        assert!(Schema::try_from(misspelt).unwrap_err().contains("/properties/n/type"));
    }
}
