"""Pods that go wrong in the ways that people complain of, and innocent ones that look like them."""

from crowd import pod

SERVE = "exec httpd -f -p 8080"
# 0.6 s of CPU however fast the processor is. Fields 14 and 15 are the shell's user and system time, in ticks of 10 ms.
WORK = (
    "measure() { read -r stat </proc/self/stat; set -- $stat; ticks=$((${14} + ${15})); }; "
    "measure; enough=$((ticks + 60)); while [ $ticks -lt $enough ]; do measure; done"
)
HOG = "dd if=/dev/zero of=/dev/null bs=48M count=1"
TCP = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
HTTP = {"httpGet": {"port": 8080, "path": "/ready"}, "periodSeconds": 1}
SMALL = {"limits": {"memory": "32Mi"}}
TENTH_OF_A_CORE = {"limits": {"cpu": "100m"}}


def app(script: str, **fields: object) -> dict:
    """A container that is ready once port 8080 is open, unless the fields say otherwise."""
    return {"command": ["sh", "-c", script], "readinessProbe": TCP, **fields}


def answering(response: str, after: int = 0) -> str:
    """A script that serves /cgi-bin/health."""
    program = f"#!/bin/sh\\nsleep {after}\\necho {response}\\necho\\n"
    return f"mkdir /tmp/cgi-bin; cd /tmp; printf '{program}' >cgi-bin/health; chmod +x cgi-bin/health; {SERVE}"


CGI = {"httpGet": {"port": 8080, "path": "/cgi-bin/health"}, "periodSeconds": 1}
LATE_ANSWER = app(answering("Status: 200 OK", after=2), readinessProbe=CGI)
LATE_EXEC = app("sleep inf", readinessProbe={"exec": {"command": ["sleep", "2"]}, "periodSeconds": 1})
EAGER_LIVENESS = app(f"sleep 8; {SERVE}", livenessProbe=TCP)
EAGER_STARTUP = app(f"sleep 8; {SERVE}", startupProbe=TCP)
TOO_SMALL = app(f"{HOG} && {SERVE}", resources=SMALL)
THROTTLED = app(f"{WORK}; {SERVE}", resources=TENTH_OF_A_CORE)

# Each with its first finding, which must come within 15 s of the container's start.
HOPELESS_PROBES = [
    ("probe_wrong_port", pod("wrong-port", container=app("exec httpd -f -p 9090"))),
    ("probe_loopback_only", pod("loopback", container=app("exec httpd -f -p 127.0.0.1:8080"))),
    ("probe_port_undeclared", pod("undeclared", container=app(SERVE, readinessProbe={"tcpSocket": {"port": "web"}}))),
    ("probe_timeout", pod("late-answer", container=LATE_ANSWER)),
    ("probe_timeout", pod("late-exec", container=LATE_EXEC)),
    ("probe_http_status", pod("wrong-path", container=app(SERVE, readinessProbe=HTTP | {"periodSeconds": 10}))),
    ("probe_http_status", pod("unhealthy", container=app(answering("Status: 503 Busy"), readinessProbe=CGI))),
]

SCRATCH = {"volumeMounts": [{"name": "scratch", "mountPath": "/x"}]}
ENDINGS = [
    ("liveness_kill", pod("eager-liveness", container=EAGER_LIVENESS)),
    ("startup_probe_kill", pod("eager-startup", container=EAGER_STARTUP)),
    ("out_of_memory", pod("too-small", container=TOO_SMALL)),
    ("out_of_memory", pod("lost-child", container=app(f"{HOG}; sleep 2; {SERVE}", resources=SMALL))),
    ("crash_loop", pod("crashing", container=app("exit 3"))),
    ("crash_loop", pod("own-137", container=app("sleep 1; exit 137", livenessProbe=TCP | {"failureThreshold": 30}))),
    ("crashed_after_ready", pod("ready-once", container={"command": ["sh", "-c", "sleep 5; exit 1"]})),
    ("command_missing", pod("no-command", container={"command": ["/absent"]})),
    ("image_missing", pod("no-image", image="localhost:5000/app:missing")),
    ("deadline_exceeded", pod("overdue", container=app("sleep inf"), activeDeadlineSeconds=5)),
]
EVICTED = pod(
    "evicted",
    container=app("dd if=/dev/zero of=/x/big bs=1M count=8; sleep inf", **SCRATCH),
    volumes=[{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}],
)

INNOCENT = [
    pod("sleeps", container=app(f"sleep 14; {SERVE}", resources=TENTH_OF_A_CORE)),
    pod("admin-port-first", container=app(f"httpd -p 9090; sleep 5; {SERVE}")),
    pod("set-up-on-loopback", container=app(f"timeout 3 httpd -f -p 127.0.0.1:8080; sleep 1; {SERVE}")),
    pod("within-its-memory", container=app(f"{HOG}; sleep 2; {SERVE}", resources={"limits": {"memory": "128Mi"}})),
    pod("short-job", container={"command": ["sleep", "3"]}, restartPolicy="Never"),
]
