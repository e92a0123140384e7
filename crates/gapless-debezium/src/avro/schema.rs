//! An Avro schema, reduced to what it takes to walk a datum.

use std::collections::BTreeMap;

use serde_json::Value;

/// An index into [`Schema::types`], since named types may refer to themselves.
pub(super) type TypeId = usize;

pub(super) enum Type {
    Null,
    Boolean,
    Integer,
    Float,
    Double,
    Bytes,
    Fixed(usize),
    String,
    /// The symbols as JSON strings.
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    /// Each field's name as `"name":`, and its type.
    Record(Vec<(String, TypeId)>),
}

#[derive(Default)]
pub(crate) struct Schema {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
    names: BTreeMap<String, TypeId>,
}

impl Schema {
    /// Adds a schema's types and makes it the root, so the schemas that it refers to come first.
    pub fn add(&mut self, schema: &Value) -> Result<(), String> {
        self.root = self.read(schema, "")?;
        Ok(())
    }

    fn push(&mut self, new: Type) -> TypeId {
        self.types.push(new);
        self.types.len() - 1
    }

    fn read(&mut self, schema: &Value, namespace: &str) -> Result<TypeId, String> {
        let new = match schema {
            Value::String(name) => match name.as_str() {
                "null" => Type::Null,
                "boolean" => Type::Boolean,
                "int" | "long" => Type::Integer,
                "float" => Type::Float,
                "double" => Type::Double,
                "bytes" => Type::Bytes,
                "string" => Type::String,
                _ => {
                    let known = self
                        .names
                        .get(&full_name(name, namespace))
                        .or(self.names.get(name));
                    return known
                        .copied()
                        .ok_or_else(|| format!("it names the unknown type `{name}`"));
                }
            },
            Value::Array(branches) => Type::Union(
                branches
                    .iter()
                    .map(|branch| self.read(branch, namespace))
                    .collect::<Result<_, _>>()?,
            ),
            Value::Object(_) => match schema["type"].as_str() {
                Some("array") => Type::Array(self.read(&schema["items"], namespace)?),
                Some("map") => Type::Map(self.read(&schema["values"], namespace)?),
                Some(kind @ ("record" | "error" | "enum" | "fixed")) => {
                    return self.read_named(kind, schema, namespace);
                }
                _ => return self.read(&schema["type"], namespace),
            },
            _ => return Err("it lacks a type".into()),
        };
        Ok(self.push(new))
    }

    fn read_named(
        &mut self,
        kind: &str,
        schema: &Value,
        namespace: &str,
    ) -> Result<TypeId, String> {
        let lacks = |member: &str| format!("its {kind} has no `{member}`");
        let list = |member: &str| schema[member].as_array().ok_or_else(|| lacks(member));
        let name = schema["name"].as_str().ok_or_else(|| lacks("name"))?;
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace));
        let id = self.push(Type::Null);
        self.names.insert(name.clone(), id);
        self.types[id] = match kind {
            "enum" => Type::Enum(list("symbols")?.iter().map(Value::to_string).collect()),
            "fixed" => Type::Fixed(schema["size"].as_u64().ok_or_else(|| lacks("size"))? as usize),
            _ => {
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let fields = list("fields")?.iter().map(|field| {
                    field["name"].as_str().ok_or_else(|| lacks("name"))?;
                    Ok((
                        format!("{}:", field["name"]),
                        self.read(&field["type"], namespace)?,
                    ))
                });
                Type::Record(fields.collect::<Result<_, String>>()?)
            }
        };
        Ok(id)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.into()
    } else {
        format!("{namespace}.{name}")
    }
}
