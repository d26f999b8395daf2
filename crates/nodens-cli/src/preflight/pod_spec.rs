//! The flags and the environment of a pod's containers.

use serde_json::Value;

use crate::objects::{items, text};

/// The values of a flag in a pod's containers, however it is written, even in a shell's command.
pub(super) fn flag_values<'a>(pod: &'a Value, flag: &str) -> Vec<&'a str> {
    let containers = items(&pod["containers"]);
    containers
        .flat_map(|it| container_flag_values(it, flag))
        .collect()
}

pub(super) fn container_flag_values<'a>(container: &'a Value, flag: &str) -> Vec<&'a str> {
    let arguments = items(&container["command"]).chain(items(&container["args"]));
    let words: Vec<_> = arguments
        .flat_map(|argument| text(argument).split([' ', '=', '\n']))
        .filter(|word| !word.is_empty())
        .collect();
    let is_flag = |word: &str| word.starts_with('-') && word.trim_start_matches('-') == flag;
    let pairs = words.windows(2).filter(|pair| is_flag(pair[0]));
    pairs.flat_map(|pair| pair[1].split(',')).collect()
}

pub(super) fn env_value<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let mut variables = items(&pod["containers"]).flat_map(|container| items(&container["env"]));
    variables.find(|variable| variable["name"] == name)?["value"].as_str()
}

/// Of a pod or a node.
pub(super) fn is_ready(object: &Value) -> bool {
    let mut conditions = items(&object["status"]["conditions"]);
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub(super) fn pod_of(daemon_set: &Value) -> &Value {
    &daemon_set["spec"]["template"]["spec"]
}
