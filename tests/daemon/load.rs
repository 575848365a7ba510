//! What one node asks of the apiserver. `--nocapture` shows the figures.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use crate::fake_api::{Call, Fault};
use crate::node::Node;

/// Each has one Secret and one token.
const PARENTS: usize = 10;
/// One for the pods, and one for each Secret.
const WATCHES: usize = 1 + PARENTS;

fn calls_during(node: &Node, name: &str, time: Duration) -> impl Fn(Call) -> usize + use<> {
    let before = node.api.cluster().calls.len();
    sleep(time);
    let mut counts = BTreeMap::new();
    for call in &node.api.cluster().calls[before..] {
        *counts.entry(*call).or_default() += 1;
    }
    println!("{name}, {time:?}: {counts:?}");
    move |call| counts.get(&call).copied().unwrap_or_default()
}

#[test]
#[ignore = "counts for eight minutes"]
fn requests_at_rest_in_an_outage_and_after_it() {
    let node = Node::new();
    for index in 0..PARENTS {
        node.add_parent(&format!("web{index}"), "key");
    }
    let _daemon = node.start();
    let start = calls_during(&node, "first start", Duration::from_secs(30));
    let rest = calls_during(&node, "at rest", Duration::from_mins(5));
    node.api.set_fault(Some(Fault::Refuses(500)));
    let early = calls_during(&node, "the start of an outage", Duration::from_secs(65));
    let late = calls_during(&node, "later in the outage", Duration::from_mins(1));
    node.api.set_fault(None);
    let back = calls_during(&node, "when the API returns", Duration::from_secs(30));

    assert_eq!(start(Call::Token), PARENTS);
    assert!(rest(Call::GetNode) <= 26 && rest(Call::List) == WATCHES);
    assert_eq!((rest(Call::Write), rest(Call::Token)), (0, 0));
    assert!(early(Call::GetNode) <= 170 && late(Call::GetNode) <= 16);
    assert_eq!((late(Call::List), late(Call::Watch)), (0, 0));
    assert_eq!((back(Call::List), back(Call::Watch)), (WATCHES, WATCHES));
}
