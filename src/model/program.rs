//! Which component a container runs.

use serde_json::Value;

use super::workload::Component;
use super::{launcher, pod};

/// By its program, which may follow the launcher's three words and hyperkube. A label is not enough:
/// a component's helper may share it.
pub(crate) fn component_port(container: &Value) -> Option<(Component, u16)> {
    let is_launched = pod::command_line(container).nth(1) == Some(launcher::ARGUMENT);
    let programs = pod::command_line(container).skip(if is_launched { 3 } else { 0 }).take(2);
    let component =
        programs.filter_map(|word| word.rsplit('/').next()).find_map(Component::named)?;
    let port = pod::flag(container, "secure-port");
    Some((component, port.map_or(Some(component.default_port()), |port| port.parse().ok())?))
}
