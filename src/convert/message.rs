//! Shortens messages. Runtimes put the cause last, and some plugins bury it in the middle.

use std::ops::Range;

use crate::lifecycle::fact::{MESSAGE_GAP, MESSAGE_LIMIT};
use crate::lifecycle::reason;

/// What is kept of a long message's start, and before and after the phrase that gives its reason.
const HEAD: usize = 140;
const BEFORE_THE_CAUSE: usize = 60;
const FROM_THE_CAUSE: usize = 130;

/// At most [`MESSAGE_LIMIT`] bytes of a text: its start and its end.
pub fn cut(text: &str) -> String {
    cut_around(text, None)
}

/// The same for the error of a step of this kind. What is left gives the reason that the whole does.
pub fn cut_error(step: &str, message: &str) -> String {
    cut_around(message, (message.len() > MESSAGE_LIMIT).then(|| reason::find(step, message).1).flatten())
}

fn cut_around(text: &str, cause: Option<usize>) -> String {
    if text.len() <= MESSAGE_LIMIT {
        return text.to_owned();
    }
    let tail = |used: usize| text.len() - (MESSAGE_LIMIT - used - MESSAGE_GAP.len())..text.len();
    let pieces = match cause.filter(|&at| at < tail(HEAD).start + BEFORE_THE_CAUSE) {
        None => vec![0..HEAD, tail(HEAD)],
        Some(at) if at <= HEAD + BEFORE_THE_CAUSE => {
            let head = HEAD.max(at + FROM_THE_CAUSE);
            vec![0..head, tail(head)]
        }
        Some(at) => {
            let middle = at - BEFORE_THE_CAUSE..at + FROM_THE_CAUSE;
            let mut tail = tail(HEAD + MESSAGE_GAP.len() + middle.len());
            tail.start = tail.start.max(middle.end);
            vec![0..HEAD, middle, tail]
        }
    };
    pieces.into_iter().map(|piece| whole_words(text, piece)).collect::<Vec<_>>().join(MESSAGE_GAP)
}

/// A part of a name could pass for a phrase, so a word that is cut is left out.
fn whole_words(text: &str, Range { start, end }: Range<usize>) -> &str {
    let mut piece = &text[text.ceil_char_boundary(start)..text.floor_char_boundary(end)];
    if let Some((_, rest)) = piece.split_once(' ').filter(|_| start > 0) {
        piece = rest;
    }
    match piece.rsplit_once(' ') {
        Some((rest, _)) if end < text.len() => rest,
        _ => piece,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lifecycle::kind::{PULL, SANDBOX};
    use crate::lifecycle::reason::*;

    /// An error as a runtime wraps it: the image's name again and again, and then the cause.
    fn of_a_pull(cause: &str) -> String {
        let image = format!("registry.example.com/denied/forbidden-fruit@sha256:{}", "0".repeat(64));
        format!("Failed to pull image \"{image}\": {}{cause}", format!("cannot resolve {image}: ").repeat(4))
    }

    /// As Multus's daemon wraps it: the request, the cause, and the network's configuration.
    fn of_a_network(cause: &str) -> String {
        let (request, settings) = ("Args:\"K8S_POD_NAME=web\" ".repeat(30), "{\"type\":\"shim\"} ".repeat(30));
        format!("Failed to create pod sandbox: {request}adding to network \"blue\": {cause}: StdinData: {settings}")
    }

    #[test]
    fn a_long_error_keeps_its_reason_and_the_words_that_show_it() {
        let refused = "no anonymous token from https://registry.example.com/token: 401 Unauthorized";
        let pulls = [
            ("the HEAD request got 403 Forbidden", IMAGE_DENIED),
            ("failed to fetch oauth token: status 403 Forbidden", IMAGE_DENIED),
            ("no match for platform in manifest: not found", IMAGE_INVALID),
            ("429 Too Many Requests - Server message: toomanyrequests", IMAGE_RATE_LIMITED),
            ("short name mode is enforcing, and web:1 is ambiguous", IMAGE_INVALID),
            ("no image found in image index for architecture \"arm64\"", IMAGE_INVALID),
            ("unexpected HTTP status: 502 Bad Gateway", REGISTRY_UNREACHABLE),
            ("unexpected status: 503 Service Unavailable", REGISTRY_UNREACHABLE),
            ("(a mirror said: [manifest unknown]): unauthorized", IMAGE_DENIED),
            ("the disk is full", PULL_FAILED),
        ];
        let networks = [
            ("add cmd: failed to assign an IP address to container", NO_ADDRESSES),
            ("Assigned 0 out of 1 requested IPv4 addresses", NO_ADDRESSES),
            ("postIpamFailure  range is full", NO_ADDRESSES),
            ("postIpamFailure \"range is full\"", NO_ADDRESSES),
            ("AllocateIPConfig failed: not enough IPs available", NO_ADDRESSES),
            ("Could not allocate IP in range", NO_ADDRESSES),
            ("cannot find a network-attachment-definition (blue)", SOURCE_MISSING),
            ("the link eth9 is down", NETWORK_FAILED),
        ];
        let lists = [
            (PULL, format!("[{}, {}]", of_a_pull("not found"), of_a_pull(refused)), "not found", IMAGE_MISSING),
            (PULL, format!("[{}, {}]", of_a_pull(refused), of_a_pull("not found")), "not found", IMAGE_MISSING),
        ];
        let pulls = pulls.map(|(cause, reason)| (PULL, of_a_pull(cause), cause, reason));
        let networks = networks.map(|(cause, reason)| (SANDBOX, of_a_network(cause), cause, reason));
        for (step, message, cause, reason) in pulls.into_iter().chain(networks).chain(lists) {
            let kept = cut_error(step, &message);
            assert!(message.len() > MESSAGE_LIMIT && kept.len() <= MESSAGE_LIMIT, "{kept}");
            assert!(kept.starts_with(&message[..20]) && kept.contains(cause), "{kept}");
            assert_eq!(classify(step, &kept), reason, "{kept}");
        }
    }

    #[test]
    fn a_cause_is_kept_wherever_it_stands() {
        for filler in ["é ", "x.io/denied/is-a-name ", "ü"] {
            for (before, after) in (0..400).flat_map(|before| [0, 20, 400].map(|after| (before, after))) {
                let message = format!("{} manifest unknown {}", filler.repeat(before), filler.repeat(after));
                let kept = cut_error(PULL, &message);
                assert!(kept.len() <= MESSAGE_LIMIT && classify(PULL, &kept) == IMAGE_MISSING, "{kept}");
            }
        }
    }
}
