//! What kind of error a probe or a start had. The text may quote a command or the workload's output, but its kind is
//! no secret.

use crate::lifecycle::fact::ErrorClass;

/// For the text after `Readiness probe failed: `. The kubelet's own words come first and last.
pub fn of_probe(text: &str) -> Option<ErrorClass> {
    if let Some(status) = text.strip_prefix("HTTP probe failed with statuscode: ") {
        return status.get(..3)?.parse().ok().map(ErrorClass::Status);
    }
    let timed_out = text.starts_with("timeout: health rpc did not complete");
    // What follows the quoted URL is the HTTP client's error.
    let error = text.strip_prefix("Get \"").and_then(|_| text.rsplit_once("\": ")).map(|(_, error)| error);
    let error = error.or(text.starts_with("dial tcp ").then_some(text)).unwrap_or_default();
    match () {
        () if text.starts_with("command timed out") => Some(ErrorClass::CommandTimedOut),
        () if error.ends_with("connection refused") => Some(ErrorClass::Refused),
        // A connection that is never made was dropped on its way, and more time would not help.
        () if error.contains("dial tcp ") => None,
        () if timed_out || error.contains("Client.Timeout") || error.contains("deadline exceeded") => {
            Some(ErrorClass::TimedOut)
        }
        () => None,
    }
}

/// For the runtime's error as it starts a container or an exec. The same words about a mount mean something else.
pub fn of_start(text: &str) -> Option<ErrorClass> {
    // CRI-O passes on runc's line of log, in which the quotes are escaped.
    let (_, error) =
        ["exec: \"", "exec: \\\"", "executable file `"].into_iter().find_map(|sign| text.split_once(sign))?;
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| error.contains(phrase));
    match () {
        () if says(&["not found in $PATH", "no such file or directory"]) => Some(ErrorClass::NotFound),
        () if says(&["permission denied", "is a directory", "exec format error"]) => Some(ErrorClass::NotExecutable),
        () => None,
    }
}

#[cfg(test)]
mod tests {
    use super::ErrorClass::*;
    use super::*;

    #[test]
    fn a_probes_error_is_known_by_the_kubelets_words_alone() {
        for (text, class) in [
            ("HTTP probe failed with statuscode: 503", Some(Status(503))),
            (r#"Get "http://10.0.0.2:80/": dial tcp 10.0.0.2:80: connect: connection refused"#, Some(Refused)),
            ("dial tcp 10.0.0.2:80: connect: connection refused", Some(Refused)),
            (
                r#"Get "http://10.0.0.2/": context deadline exceeded (Client.Timeout exceeded while awaiting headers)"#,
                Some(TimedOut),
            ),
            (r#"command timed out: "check" timed out after 1s"#, Some(CommandTimedOut)),
            ("dial tcp 10.0.0.2:80: i/o timeout", None),
            (r#"timeout: failed to connect service "10.0.0.2:80" within 1s: context deadline exceeded"#, None),
            (r#"Get "http://10.0.0.2/deadline exceeded": EOF"#, None),
            ("psql: connection refused", None),
        ] {
            assert_eq!(of_probe(text), class, "{text}");
        }
    }

    #[test]
    fn a_missing_command_is_told_from_a_missing_mount() {
        for (text, class) in [
            (r#"unable to start container process: exec: "run": executable file not found in $PATH"#, Some(NotFound)),
            (r#"exec: "/run": stat /run: no such file or directory"#, Some(NotFound)),
            ("executable file `run` not found in $PATH", Some(NotFound)),
            (r#"exec: "/etc/hosts": permission denied"#, Some(NotExecutable)),
            (r#"error mounting "/a" to rootfs at "/b": no such file or directory"#, None),
        ] {
            assert_eq!(of_start(text), class, "{text}");
        }
    }

    #[test]
    fn a_missing_command_is_found_in_a_line_of_log() {
        let line =
            r#"container create failed: level=error msg="create failed: exec: \"/x\": no such file or directory""#;
        assert_eq!(of_start(line), Some(NotFound));
    }
}
