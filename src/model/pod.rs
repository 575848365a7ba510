//! Lenient access to a pod held as JSON. A typed round trip would drop the fields of newer clusters.

use serde_json::Value;

use crate::model::keys;

/// The items of a list, or none if the value is anything else.
pub(crate) fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map(Vec::as_slice).unwrap_or_default().iter()
}

/// The items of an object's list. Unlike indexing, this adds no field that is absent.
pub(crate) fn items_mut<'a>(object: &'a mut Value, list: &str) -> std::slice::IterMut<'a, Value> {
    object.get_mut(list).and_then(Value::as_array_mut).map(|all| all.iter_mut()).unwrap_or_default()
}

/// A string, or the empty one, which is how the API reads an absent string.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(crate) fn namespace(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default")
}

pub(crate) fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub(crate) fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub(crate) fn service_account(pod: &Value) -> &str {
    let names = ["serviceAccountName", "serviceAccount"].map(|field| text(&pod["spec"][field]));
    names.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
}

pub(crate) fn is_true(value: &str) -> bool {
    matches!(value, "true" | "True" | "TRUE")
}

pub(crate) fn is_mirror(pod: &Value) -> bool {
    annotation(pod, keys::MIRROR).is_some()
}

/// It has neither ended nor been deleted.
pub(crate) fn is_live(pod: &Value) -> bool {
    let has_ended = matches!(text(&pod["status"]["phase"]), "Failed" | "Succeeded");
    !has_ended && pod["metadata"]["deletionTimestamp"].is_null()
}

/// A pod's or a Node's condition of this type, or null.
pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

/// Its reference to the owner that would replace it.
pub(crate) fn controller(pod: &Value) -> Option<&Value> {
    items(&pod["metadata"]["ownerReferences"]).find(|owner| owner["controller"] == true)
}

pub(crate) fn opts_in(pod: &Value) -> bool {
    keys::OPT_IN.iter().filter_map(|key| annotation(pod, key)).any(is_true)
}

/// An opt-in annotation whose value is neither true nor `false`, as key and value.
pub(crate) fn near_miss(pod: &Value) -> Option<(&'static str, &str)> {
    let mut values = keys::OPT_IN.into_iter().filter_map(|key| Some((key, annotation(pod, key)?)));
    values.find(|(_, value)| !opts_in(pod) && *value != "false")
}

/// Init containers, sidecars and ordinary containers.
pub(crate) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["initContainers"]).chain(items(&pod["spec"]["containers"]))
}

/// Every container of a pod's spec.
pub(crate) fn containers_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    containers_by_field(spec).map(|(_, container)| container)
}

/// The same, each with the field that messages call it by.
pub(crate) fn containers_by_field(spec: &mut Value) -> impl Iterator<Item = (String, &mut Value)> {
    let fields = spec.as_object_mut().into_iter().flatten();
    let lists = fields.filter(|(list, _)| matches!(list.as_str(), "containers" | "initContainers"));
    lists.flat_map(|(list, containers)| {
        let containers = containers.as_array_mut().into_iter().flatten();
        containers
            .map(move |container| (format!("spec.{list}[{}]", text(&container["name"])), container))
    })
}

pub(crate) fn command_line(container: &Value) -> impl Iterator<Item = &str> {
    items(&container["command"]).chain(items(&container["args"])).map(text)
}

/// The value of a container's `--name=value` or `--name value`. A bare `--name` is `true`.
pub(crate) fn flag<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    let words: Vec<&str> = command_line(container).collect();
    words.iter().enumerate().rev().find_map(|(index, word)| {
        match word.strip_prefix("--")?.strip_prefix(name)? {
            "" => {
                words.get(index + 1).copied().filter(|next| !next.starts_with('-')).or(Some("true"))
            }
            rest => rest.strip_prefix('='),
        }
    })
}

/// A port given as a number, or by the name that the container declares for it.
pub(crate) fn port_number(container: &Value, port: &Value) -> Option<u16> {
    let number = match port {
        Value::String(name) => {
            &items(&container["ports"]).find(|port| text(&port["name"]) == name)?["containerPort"]
        }
        number => number,
    };
    number.as_u64()?.try_into().ok()
}

/// Of an init container.
pub(crate) fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

/// Whether the pod is only ready once the daemon has seen it serve.
pub(crate) fn has_gate(spec: &Value) -> bool {
    items(&spec["readinessGates"]).any(is_gate)
}

pub(crate) fn is_gate(gate: &Value) -> bool {
    gate["conditionType"] == keys::SERVES_GATE
}
