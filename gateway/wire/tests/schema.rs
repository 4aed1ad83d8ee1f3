//! Generates the types of `../proto`, and checks that `src/schema/generated` has them.
//!
//! They are kept in the repository so that a first build need not compile a Protobuf compiler.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use prost_types::FieldDescriptorProto as Field;
use prost_types::field_descriptor_proto::Type;

#[test]
fn the_generated_types_are_those_of_the_proto_files() {
    let (kept, fresh) = (Path::new("src/schema/generated"), tempfile::tempdir().unwrap());
    if std::env::var_os("WRITE_SCHEMA").is_some() {
        generate(kept).unwrap();
    }
    generate(fresh.path()).unwrap();
    assert!(files_in(kept) == files_in(fresh.path()), "run this test with WRITE_SCHEMA=1");
}

fn files_in(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
}

/// The types of the API and of clients get a JSON form too.
fn generate(folder: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let files = protox::compile(["handover.proto", "proxy.proto", "status.proto"], ["../proto"])?;
    let mut config = prost_build::Config::new();
    config.btree_map(["."]).bytes(["."]).out_dir(folder);
    for oneof in ["Push.body", "Reply.body"] {
        config.field_attribute(oneof, "#[serde(flatten)]");
    }
    for file in files.file.iter().filter(|file| [API, CLIENT].contains(&file.package())) {
        let package = format!(".{}", file.package());
        config.type_attribute(&package, "#[derive(serde::Serialize, serde::Deserialize)]");
        config.message_attribute(&package, "#[serde(default)]");
        config.enum_attribute(&package, r#"#[serde(rename_all = "snake_case")]"#);
        for message in &file.message_type {
            let is_in_oneof =
                |field: &&Field| field.oneof_index.is_some() && !field.proto3_optional();
            for field in message.field.iter().filter(|field| !is_in_oneof(field)) {
                let path = format!("{package}.{}.{}", message.name(), field.name());
                config.field_attribute(&path, format!("#[serde({})]", json(&path, field.r#type())));
                // A batch may hold 200,000 of these, each with one field set.
                if ["Command", "Reply"].contains(&message.name()) && field.r#type() == Type::Message
                {
                    config.boxed(&path);
                }
            }
        }
    }
    Ok(config.compile_fds(files)?)
}

/// How a field is read and written in JSON.
fn json(path: &str, kind: Type) -> String {
    let is = |names: &[&str]| names.iter().any(|name| path.contains(name));
    let skip = match () {
        _ if is(&["api.Publication.data"]) => {
            let write = "doorbell_core::json::payload::data_or_base64";
            return format!(r#"flatten, skip_deserializing, serialize_with = "{write}""#);
        }
        // A client has no say in who else is in its channels, so it gets the rest of the message.
        _ if is(&["client.ClientInfo.conn_info", "client.ClientInfo.chan_info"]) => {
            r#", skip_serializing_if = "doorbell_core::json::payload::is_not_json""#
        }
        _ if is(WRITTEN_WHEN_ZERO) && !is(&[".partial"]) => "",
        _ => r#", skip_serializing_if = "doorbell_core::json::is_default""#,
    };
    match kind {
        Type::Bytes => format!(r#"with = "doorbell_core::json::payload"{skip}"#),
        _ => format!(r#"deserialize_with = "doorbell_core::json::nullable"{skip}"#),
    }
}

const API: &str = "centrifugal.centrifugo.api";
const CLIENT: &str = "doorbell.client";
const WRITTEN_WHEN_ZERO: &[&str] = &[
    ".BatchResponse.",
    ".ChannelsResult.",
    ".ClientInfo.client",
    ".ClientInfo.user",
    ".Connection.channels",
    ".ConnectionsResult.",
    ".JournalResult.",
    ".UserStatus.connections",
    ".UserStatus.online",
    ".HistoryResult.",
    ".NodeResult.",
    ".PresenceResult.",
    ".PresenceStatsResult.",
];
