//! The daemon's flags as bootkube's checkpointer took them: with one dash or two, and with those of
//! glog and klog, which are accepted and ignored.

use std::ffi::OsString;

const LOGGING_SWITCHES: [&str; 6] = [
    "add_dir_header",
    "alsologtostderr",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];
const LOGGING_OPTIONS: [&str; 9] = [
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "log_link",
    "logbuflevel",
    "stderrthreshold",
    "v",
    "vmodule",
];

/// Rewrites a command line for clap. One with a subcommand is left as it is.
pub(super) fn translate(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = arguments.into_iter().peekable();
    let mut translated: Vec<OsString> = arguments.next().into_iter().collect();
    if arguments.peek().is_some_and(|first| !first.as_encoded_bytes().starts_with(b"-")) {
        return translated.into_iter().chain(arguments).collect();
    }
    while let Some(argument) = arguments.next() {
        let flag = argument.to_str().and_then(|word| word.strip_prefix('-')).unwrap_or_default();
        let flag = flag.strip_prefix('-').unwrap_or(flag);
        let name = flag.split('=').next().unwrap_or_default();
        // An empty kubeconfig was bootkube's way to ask for the default.
        if LOGGING_SWITCHES.contains(&name) || flag == "kubeconfig=" {
            continue;
        }
        if LOGGING_OPTIONS.contains(&name) {
            arguments.next_if(|_| name == flag);
        } else if name.len() > 1 && name.starts_with(char::is_alphabetic) {
            translated.push(format!("--{flag}").into());
        } else {
            translated.push(argument);
        }
    }
    translated
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> String {
        translate(line.split(' ').map(OsString::from)).join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn one_dash_becomes_two() {
        let line = "checkpoint -lock-file=/l -kubeconfig /k --checkpoint-grace-period -5m -h";
        let expected = "checkpoint --lock-file=/l --kubeconfig /k --checkpoint-grace-period -5m -h";
        assert_eq!(translated(line), expected);
    }

    #[test]
    fn logging_flags_go_with_their_values_and_nothing_else() {
        let line = "checkpoint -v 4 -logtostderr -lock-file /l --v=2 -alsologtostderr=false -V";
        assert_eq!(translated(line), "checkpoint --lock-file /l -V");
    }

    #[test]
    fn a_subcommand_keeps_its_short_flags() {
        assert_eq!(translated("checkpoint status -ojson"), "checkpoint status -ojson");
    }
}
