//! Small edits to a pod held as JSON, whose fields are known to have their types.

use serde_json::Value;

const HANDLERS: [&str; 5] = [
    "/livenessProbe",
    "/readinessProbe",
    "/startupProbe",
    "/lifecycle/postStart",
    "/lifecycle/preStop",
];

/// Each probe and hook that connects to a port.
pub(super) fn for_each_action(container: &mut Value, mut visit: impl FnMut(&mut Value)) {
    for handler in HANDLERS {
        for action in ["httpGet", "tcpSocket"] {
            if let Some(action) = container.pointer_mut(&format!("{handler}/{action}")) {
                visit(action);
            }
        }
    }
}

pub(super) fn remove(object: &mut Value, field: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(field);
    }
}

/// Filters a list, and removes it if nothing is left.
pub(super) fn retain(object: &mut Value, list: &str, keep: impl Fn(&Value) -> bool) {
    if let Some(Value::Array(items)) = object.get_mut(list) {
        items.retain(keep);
        if items.is_empty() {
            remove(object, list);
        }
    }
}
