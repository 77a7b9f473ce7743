//! JSON Schemas of the contract's messages, read from its descriptors so that they cannot drift from it.

use prost::Message as _;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};
use serde_json::{Map, Value, json};

use crate::error::{Error, Reason, Result};
use crate::proto::DESCRIPTORS;

// The field numbers in `descriptor.proto` that make up the path to a comment.
const MESSAGES: i32 = 4;
const ENUMS: i32 = 5;
const SERVICES: i32 = 6;
const MEMBERS: i32 = 2;

/// The files of `baton.v1`.
pub(super) struct Contract(Vec<FileDescriptorProto>);

pub(super) struct Rpc<'a> {
    pub(super) service: &'a str,
    pub(super) name: &'a str,
    pub(super) comment: String,
    pub(super) input: &'a str,
    pub(super) output: &'a str,
    pub(super) streams: bool,
}

impl Contract {
    pub(super) fn read() -> Result<Contract> {
        let set =
            FileDescriptorSet::decode(DESCRIPTORS).map_err(|why| Error::new(Reason::Internal, why.to_string()))?;
        Ok(Contract(set.file.into_iter().filter(|file| file.package() == "baton.v1").collect()))
    }

    pub(super) fn rpcs(&self) -> impl Iterator<Item = Rpc<'_>> {
        let services = self.0.iter().flat_map(|file| (0..).zip(&file.service).map(move |each| (file, each)));
        services.flat_map(|(file, (at, service))| {
            (0..).zip(&service.method).map(move |(index, method)| Rpc {
                service: service.name(),
                name: method.name(),
                comment: comment(file, &[SERVICES, at, MEMBERS, index]),
                input: short(method.input_type()),
                output: short(method.output_type()),
                streams: method.server_streaming(),
            })
        })
    }

    /// The schema of the message or enum with this name.
    pub(super) fn schema(&self, name: &str) -> Option<Value> {
        self.0.iter().find_map(|file| {
            if let Some((at, message)) = (0..).zip(&file.message_type).find(|(_, each)| each.name() == name) {
                return Some(message_schema(file, at, message));
            }
            let (at, enumeration) = (0..).zip(&file.enum_type).find(|(_, each)| each.name() == name)?;
            let mut description = comment(file, &[ENUMS, at]) + "\n";
            for (index, value) in (0..).zip(&enumeration.value) {
                description += &format!("\n- `{}`: {}", value.name(), comment(file, &[ENUMS, at, MEMBERS, index]));
            }
            let names: Vec<_> = enumeration.value.iter().map(|value| value.name()).collect();
            Some(json!({"type": "string", "enum": names, "description": description}))
        })
    }
}

pub(super) fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn message_schema(file: &FileDescriptorProto, at: i32, message: &DescriptorProto) -> Value {
    let mut properties = Map::new();
    for (index, field) in (0..).zip(&message.field) {
        let comment = comment(file, &[MESSAGES, at, MEMBERS, index]);
        let mut schema = value_schema(field, &comment);
        // Every map in the contract is one of strings.
        if message.nested_type.iter().any(|entry| entry.name() == short(field.type_name())) {
            schema = json!({"type": "object", "additionalProperties": {"type": "string"}});
        } else if field.label() == Label::Repeated {
            schema = json!({"type": "array", "items": schema});
        }
        schema["description"] = comment.into();
        properties.insert(field.json_name().to_owned(), schema);
    }
    let mut description = comment(file, &[MESSAGES, at]);
    for oneof in (0..).take(message.oneof_decl.len()) {
        let members = message.field.iter().filter(|field| field.oneof_index == Some(oneof) && !field.proto3_optional());
        let names: Vec<_> = members.map(|field| format!("`{}`", field.json_name())).collect();
        if !names.is_empty() {
            description += &format!(" At most one of {} is set.", names.join(", "));
        }
    }
    json!({"type": "object", "description": description, "properties": properties})
}

fn value_schema(field: &FieldDescriptorProto, comment: &str) -> Value {
    match (field.r#type(), field.type_name()) {
        (Type::String, _) if comment.starts_with("JSON object") => json!({"type": "object"}),
        (Type::String, _) if comment.starts_with("JSON") => json!({}),
        (Type::String, _) => json!({"type": "string"}),
        (Type::Bytes, _) => json!({"type": "string", "contentEncoding": "base64"}),
        (Type::Bool, _) => json!({"type": "boolean"}),
        (Type::Float | Type::Double, _) => json!({"type": "number"}),
        (Type::Uint64, _) => json!({"type": "string", "pattern": "^[0-9]+$"}),
        (_, ".google.protobuf.Timestamp") => json!({"type": "string", "format": "date-time"}),
        (_, ".google.protobuf.Duration") => json!({"type": "string", "pattern": r"^[0-9]+(\.[0-9]{1,9})?s$"}),
        (Type::Message | Type::Enum, name) => reference(short(name)),
        (Type::Uint32, _) => json!({"type": "integer", "minimum": 0, "maximum": u32::MAX}),
        // The signed numbers are sizes and codes.
        _ => json!({"type": "integer", "format": "int32", "minimum": 0, "maximum": i32::MAX}),
    }
}

fn short(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn comment(file: &FileDescriptorProto, path: &[i32]) -> String {
    let mut locations = file.source_code_info.iter().flat_map(|info| &info.location);
    let text = locations.find(|location| location.path == path).map_or("", |location| location.leading_comments());
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
