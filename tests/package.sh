#!/usr/bin/env bash
# Installs podspan from a git URL (the last commit) and from its packaged crate, and tries each one's demo
# outside the checkout.
set -euo pipefail

checkout=$(dirname "$(dirname "$(readlink -f "$0")")")
cd "$checkout"
target=$(readlink -f "${CARGO_TARGET_DIR:-target}")
scratch=$(mktemp -d)
demo=
trap '[ -z "$demo" ] || kill "$demo" 2>/dev/null; rm -rf "$scratch"' EXIT

# try NAME SOURCE...: the checkout's target folder is used so that dependencies are not built again.
try() {
    local name=$1 api=
    shift
    # Cargo would take the build of the checkout for this one.
    cargo clean --quiet --manifest-path "$checkout/Cargo.toml" --target-dir "$target" --package podspan
    cargo install --debug --locked --target-dir "$target" --root "$scratch/$name" "$@"
    # The metrics get another address, so that the API's URL can be told apart in the output.
    "$scratch/$name/bin/podspan" demo --api-listen 127.0.0.1:0 --metrics-listen 127.0.0.2:0 >"$name.log" 2>&1 &
    demo=$!
    for _ in $(seq 100); do
        sleep 0.2
        api=$(grep -oE 'http://127\.0\.0\.1:[0-9]+' "$name.log" | sed -n 1p) && break
    done
    if ! grep -q 'critical path' "$name.log" || ! curl --fail -sS --noproxy '*' "$api/api/v1/startups" |
        jq -e 'any(.startups[]; .outcome == "ready" and (.steps | length > 0))' >/dev/null; then
        cat "$name.log" >&2
        echo "the demo from $name did not draw and serve a startup" >&2
        exit 1
    fi
    kill "$demo"
    demo=
    echo "the demo from $name works"
}

version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')
cargo package --locked --no-verify --allow-dirty
tar -xzf "$target/package/podspan-$version.crate" -C "$scratch"
commit=$(git rev-parse HEAD)

cd "$scratch"
try git --git "file://$checkout" --rev "$commit" podspan
try crate --path "podspan-$version"
