//! Every field of a pod's spec that `run` accepts. What is not listed is refused, so a misspelt field or one from a
//! later Kubernetes cannot be dropped in silence.

use serde_json::{Map, Value, json};

use self::Rule::{Amount, Honoured, Ignored, LeftOut, Nested, OneOf, OnlyIf, Preset};
use super::documents::nulls_as_empty;
use super::{Refusals, indexed};
use crate::convert::quantity;

/// Field names, separated by spaces, and the rule for them.
type Shape = &'static [(&'static str, Rule)];

enum Rule {
    Honoured,
    /// Makes no difference to a startup on a lone node.
    Ignored,
    /// Honoured, and given this JSON if it is absent.
    Preset(&'static str),
    /// Only these values are honoured.
    OneOf(&'static str),
    /// Only the first values are honoured. With one of the second, the field is left out.
    OnlyIf(&'static str, &'static str),
    /// Needs a cluster or a kubelet, and so is left out with a warning.
    LeftOut,
    /// A quantity, which YAML may have read as a number.
    Amount,
    /// An object, or a list of them.
    Nested(Shape),
}

const POD: Shape = &[
    ("containers initContainers", Nested(CONTAINER)),
    ("volumes", Nested(VOLUME)),
    ("securityContext", Nested(POD_SECURITY)),
    ("securityContext", Preset("{}")),
    ("restartPolicy", OneOf("Always OnFailure Never")),
    ("restartPolicy", Preset(r#""Always""#)),
    ("terminationGracePeriodSeconds", Preset("30")),
    ("hostNetwork hostPID hostIPC shareProcessNamespace", Preset("false")),
    ("hostname subdomain runtimeClassName", Honoured),
    ("serviceAccountName", Preset(r#""default""#)),
    ("hostAliases", Nested(&[("ip hostnames", Honoured)])),
    ("dnsPolicy", OneOf("ClusterFirst ClusterFirstWithHostNet Default None")),
    ("dnsPolicy", Preset(r#""ClusterFirst""#)),
    ("dnsConfig", Nested(&[("nameservers searches", Honoured), ("options", Nested(NAME_AND_VALUE))])),
    ("imagePullSecrets", Nested(NAME)),
    ("resourceClaims", Nested(&[("name resourceClaimName resourceClaimTemplateName", Honoured)])),
    ("hostUsers", OnlyIf("true", "false")),
    ("setHostnameAsFQDN", OnlyIf("false", "true")),
    ("os", Nested(&[("name", OneOf("linux"))])),
    ("resources readinessGates activeDeadlineSeconds ephemeralContainers hostnameOverride", LeftOut),
    ("affinity nodeName nodeSelector overhead preemptionPolicy priority priorityClassName", Ignored),
    ("schedulerName schedulingGates tolerations topologySpreadConstraints workloadRef", Ignored),
    ("automountServiceAccountToken enableServiceLinks serviceAccount", Ignored),
];

const NAME: Shape = &[("name", Honoured)];
const NAME_AND_VALUE: Shape = &[("name value", Honoured)];

const CONTAINER: Shape = &[
    ("name image command args workingDir", Honoured),
    ("stdin stdinOnce tty", Preset("false")),
    ("imagePullPolicy", OneOf("Always IfNotPresent Never")),
    ("restartPolicy", OneOf("Always OnFailure Never")),
    ("restartPolicyRules", Nested(RESTART_RULE)),
    ("env", Nested(&[("name value", Honoured), ("valueFrom", Nested(VALUE_FROM))])),
    ("envFrom", Nested(&[("prefix", Honoured), ("configMapRef secretRef", Nested(&[("name optional", Honoured)]))])),
    ("ports", Nested(PORT)),
    ("resources", Nested(&[("limits requests", Nested(AMOUNTS)), ("claims", Nested(&[("name request", Honoured)]))])),
    ("resources", Preset("{}")),
    ("volumeMounts", Nested(MOUNT)),
    ("startupProbe readinessProbe livenessProbe", Nested(PROBE)),
    ("lifecycle", Nested(&[("postStart preStop", Nested(HOOK)), ("stopSignal", LeftOut)])),
    ("volumeDevices", LeftOut),
    ("securityContext", Nested(CONTAINER_SECURITY)),
    ("resizePolicy terminationMessagePath terminationMessagePolicy", Ignored),
];

const RESTART_RULE: Shape = &[
    ("action", OneOf("Restart RestartAllContainers")),
    ("exitCodes", Nested(&[("operator", OneOf("In NotIn")), ("values", Honoured)])),
];

const VALUE_FROM: Shape = &[
    ("configMapKeyRef secretKeyRef", Nested(&[("name key optional", Honoured)])),
    ("fieldRef", Nested(FIELD)),
    ("resourceFieldRef", Nested(RESOURCE_FIELD)),
];
const FIELD: Shape = &[("fieldPath", Honoured), ("apiVersion", Ignored)];
const RESOURCE_FIELD: Shape =
    &[("containerName resource", Honoured), ("divisor", Amount), ("divisor", Preset(r#""0""#))];

const AMOUNTS: Shape = &[("cpu memory", Amount), ("ephemeral-storage", Ignored)];

const PORT: Shape = &[
    ("name containerPort hostPort hostIP", Honoured),
    ("protocol", OneOf("TCP UDP SCTP")),
    ("protocol", Preset(r#""TCP""#)),
];

const MOUNT: Shape = &[
    ("name mountPath subPath", Honoured),
    ("readOnly", Preset("false")),
    ("mountPropagation", OneOf("None HostToContainer Bidirectional")),
    ("recursiveReadOnly", OnlyIf("Disabled", "Enabled IfPossible")),
];

const PROBE: Shape = &[
    ("exec", Nested(EXEC)),
    ("httpGet", Nested(HTTP)),
    ("tcpSocket", Nested(&[("host port", Honoured)])),
    ("grpc", Nested(&[("port service", Honoured)])),
    ("initialDelaySeconds", Preset("0")),
    ("periodSeconds", Preset("10")),
    ("timeoutSeconds successThreshold", Preset("1")),
    ("failureThreshold", Preset("3")),
    ("terminationGracePeriodSeconds", Honoured),
];
const HOOK: Shape = &[("exec", Nested(EXEC)), ("httpGet", Nested(HTTP)), ("sleep", Nested(&[("seconds", Honoured)]))];
const EXEC: Shape = &[("command", Honoured)];
const HTTP: Shape = &[
    ("host port", Honoured),
    ("path", Preset(r#""/""#)),
    ("scheme", OneOf("HTTP HTTPS")),
    ("scheme", Preset(r#""HTTP""#)),
    ("httpHeaders", Nested(NAME_AND_VALUE)),
];

const POD_SECURITY: Shape = &[
    ("runAsUser runAsGroup runAsNonRoot fsGroup supplementalGroups", Honoured),
    ("fsGroupChangePolicy", OneOf("Always OnRootMismatch")),
    ("supplementalGroupsPolicy", OnlyIf("Merge", "Strict")),
    ("sysctls", Nested(NAME_AND_VALUE)),
    ("seccompProfile appArmorProfile", Nested(PROFILE)),
    ("seLinuxOptions", Nested(SELINUX)),
    ("seLinuxChangePolicy windowsOptions", Ignored),
];
const CONTAINER_SECURITY: Shape = &[
    ("runAsUser runAsGroup runAsNonRoot privileged readOnlyRootFilesystem allowPrivilegeEscalation", Honoured),
    ("capabilities", Nested(&[("add drop", Honoured)])),
    ("procMount", OnlyIf("Default", "Unmasked")),
    ("seccompProfile appArmorProfile", Nested(PROFILE)),
    ("seLinuxOptions", Nested(SELINUX)),
    ("windowsOptions", Ignored),
];
const PROFILE: Shape = &[("type", OneOf("RuntimeDefault Unconfined Localhost")), ("localhostProfile", Honoured)];
const SELINUX: Shape = &[("user role type level", Honoured)];

const VOLUME: Shape = &[
    ("name", Honoured),
    (
        "emptyDir",
        Nested(&[("medium", OnlyIf("Memory", "HugePages HugePages-2Mi HugePages-1Gi")), ("sizeLimit", Amount)]),
    ),
    ("hostPath", Nested(&[("path", Honoured), ("type", OneOf(HOST_PATH_TYPES))])),
    ("configMap", Nested(&[("name optional", Honoured), ("items", Nested(KEY)), DEFAULT_MODE])),
    ("secret", Nested(&[("secretName optional", Honoured), ("items", Nested(KEY)), DEFAULT_MODE])),
    ("downwardAPI", Nested(&[("items", Nested(DOWNWARD_FILE)), DEFAULT_MODE])),
    ("projected", Nested(&[("sources", Nested(PROJECTION)), DEFAULT_MODE])),
    ("csi", Nested(&[("driver fsType readOnly volumeAttributes", Honoured), ("nodePublishSecretRef", Nested(NAME))])),
];
const HOST_PATH_TYPES: &str = "Directory DirectoryOrCreate File FileOrCreate Socket CharDevice BlockDevice";
/// 0644.
const DEFAULT_MODE: (&str, Rule) = ("defaultMode", Preset("420"));
const KEY: Shape = &[("key path mode", Honoured)];
const DOWNWARD_FILE: Shape =
    &[("path mode", Honoured), ("fieldRef", Nested(FIELD)), ("resourceFieldRef", Nested(RESOURCE_FIELD))];
const PROJECTION: Shape = &[
    ("configMap secret", Nested(&[("name optional", Honoured), ("items", Nested(KEY))])),
    ("downwardAPI", Nested(&[("items", Nested(DOWNWARD_FILE))])),
];

/// Leaves in a pod's spec only what is honoured, with its defaults.
pub fn sift(spec: &mut Value, path: &str, refusals: &mut Refusals) {
    sift_nested(spec, POD, path, refusals);
}

/// A value of the wrong type is left for the typed decoding to report.
fn sift_nested(value: &mut Value, shape: Shape, path: &str, refusals: &mut Refusals) {
    match value {
        Value::Object(fields) => sift_fields(fields, shape, path, refusals),
        Value::Array(items) => {
            indexed(path.to_owned(), items).for_each(|(path, item)| sift_nested(item, shape, &path, refusals));
        }
        _ => {}
    }
}

fn sift_fields(fields: &mut Map<String, Value>, shape: Shape, path: &str, refusals: &mut Refusals) {
    fields.retain(|name, value| {
        if value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty) {
            return false;
        }
        let is_extended = shape[0].0 == AMOUNTS[0].0 && (name.contains('/') || name.starts_with("hugepages-"));
        let rule = shape.iter().find(|(names, _)| is_among(name, names)).map(|(_, rule)| rule);
        let rule = rule.or(is_extended.then_some(&LeftOut));
        keeps(rule, value, &format!("{path}.{}", name.escape_debug()), refusals)
    });
    for (names, rule) in shape {
        let Preset(json) = rule else { continue };
        for name in names.split(' ') {
            fields.entry(name).or_insert_with(|| json.parse().expect("a preset is JSON"));
        }
    }
}

fn keeps(rule: Option<&Rule>, value: &mut Value, path: &str, refusals: &mut Refusals) -> bool {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let why = match rule {
        Some(Honoured | Preset(_)) => {
            nulls_as_empty(value);
            return true;
        }
        Some(Ignored) => return false,
        Some(LeftOut) if *value == json!({}) => return false,
        Some(OnlyIf(_, others)) if is_among(&text(value), others) => {
            return keeps(Some(&LeftOut), value, path, refusals);
        }
        Some(LeftOut) => {
            refusals.warn(path, "needs a cluster or a kubelet, so it is left out");
            return false;
        }
        Some(Nested(shape)) => {
            sift_nested(value, shape, path, refusals);
            return true;
        }
        Some(OneOf(choices) | OnlyIf(choices, _)) if is_among(&text(value), choices) => return true,
        Some(OneOf(choices) | OnlyIf(choices, _)) => {
            format!("{value} is not supported; use {}", choices.replace(' ', " or "))
        }
        Some(Amount) => match quantity::canonical(&text(value)) {
            Some(amount) => {
                *value = amount.into();
                return true;
            }
            None => format!("{value} is not a quantity such as 250m or 64Mi"),
        },
        None => "misspelt, or from a later Kubernetes than podspan knows; correct or remove it".to_owned(),
    };
    refusals.add(path, why);
    false
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}
