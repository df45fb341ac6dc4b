use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::json;

use super::*;

fn document() -> ListStartupsResponse {
    let mut startups = vec![Startup::from(&sample::ready(1)), Startup::from(&sample::starting(2)), Startup::default()];
    startups[0].advice.push(Advice { summary: "Probe more often".into(), saving_seconds: 3.5, ..Advice::default() });
    ListStartupsResponse { startups }
}

#[test]
fn json_is_what_the_descriptor_prescribes() {
    let pool = DescriptorPool::decode(DESCRIPTORS).unwrap();
    let descriptor = pool.get_message_by_name("podspan.v1.ListStartupsResponse").unwrap();
    let message = DynamicMessage::decode(descriptor, &*document().encode_to_vec()).unwrap();
    let options = SerializeOptions::new().skip_default_fields(false);
    let prescribed = message.serialize_with_options(serde_json::value::Serializer, &options).unwrap();

    assert_eq!(serde_json::to_value(document()).unwrap(), prescribed);
    assert_eq!(serde_json::from_value::<ListStartupsResponse>(prescribed).unwrap(), document());
}

#[test]
fn a_running_step_has_the_contracts_names_and_no_end() {
    let startup = serde_json::to_value(Startup::from(&sample::starting(0))).unwrap();
    let expected = json!({
        "id": "000000000000000d", "parentId": "000000000000000c", "kind": "wait.probe", "subject": "app",
        "attempt": 1, "count": 1, "outcome": "running", "reason": "", "message": "", "start": "2026-12-25T11:40:26.286017Z",
        "criticalSeconds": 4.0, "source": "containerd", "uncertaintySeconds": 0.005, "attributes": {},
    });
    assert_eq!(startup["currentStep"], expected);
    assert_eq!(startup.get("end"), None);
    assert_eq!(startup["advice"], json!([]));
}

#[test]
fn unknown_fields_are_ignored_and_bad_times_refused() {
    let read = serde_json::from_value::<Startup>;
    let startup = read(json!({"novel": [1], "start": "1970-01-01T01:00:01.5+01:00", "end": null})).unwrap();
    let start = prost_types::Timestamp { seconds: 1, nanos: 500_000_000 };
    assert_eq!(startup, Startup { start: Some(start), ..Startup::default() });
    assert!(read(json!({"start": "yesterday"})).is_err());
}

#[test]
fn a_startup_under_way_says_why_until_an_attempt_succeeds() {
    assert_eq!(Startup::from(&sample::starting(1)).reason, "");
    let mut startup = sample::starting(1);
    startup.steps.truncate(9);
    startup.steps[8].end = None;
    (startup.steps[4].failure, startup.steps[4].count) = (startup.steps[7].failure.clone(), 4);
    startup.steps[7].failure.as_mut().unwrap().message = "slow down".into();
    let Startup { reason, message, sandbox_failures, .. } = Startup::from(&startup);
    assert_eq!((&*reason, &*message, sandbox_failures), ("rate_limited", "slow down", 4));
}
