#!/usr/bin/env bash
# `make image`: builds the Dockerfile, and runs the demo in it as the chart's pod would run.
# `make push-image` passes --push, which then pushes it to REGISTRY under the tag that the chart expects.
# BUILD_FLAGS goes to the build command, as for a proxy's CA.
set -euo pipefail
cd "$(dirname "$0")/.."

name=labelprop:$(sed -n 's/^__version__ = "\(.*\)"/\1/p' labelprop/version.py)
image=${IMAGE:-$name}
push=${1:-}
if [[ $push ]]; then
  if [[ -z ${REGISTRY:-} ]]; then
    echo "error: say where to push the image, as in: make push-image REGISTRY=registry.example.com/you" >&2
    exit 2
  fi
  image=$REGISTRY/$name
fi
user=$(sed -n 's/^USER //p' Dockerfile)

# A docker client is often installed with no engine behind it, so each is asked whether it works.
find_engine() {
  for engine in docker podman buildah; do
    "$engine" info >/dev/null 2>&1 && echo "$engine" && return
  done
  echo "error: make image needs docker, podman or buildah, and none of them answers." >&2
  return 1
}
engine=${ENGINE:-$(find_engine)}

case $engine in
docker)
  run() { docker run --rm --read-only --user "$user" --entrypoint "$1" "$image" "${@:2}"; }
  ;;
podman)
  run() { podman run --rm --read-only --read-only-tmpfs=false --user "$user" --entrypoint "$1" "$image" "${@:2}"; }
  ;;
buildah)
  # It has no --read-only. So root remounts the container's own root, and then becomes the user.
  run() (
    container=$(buildah from --pull=never "$image")
    trap 'buildah rm "$container" >/dev/null' EXIT
    buildah run --user 0 --cap-add CAP_SYS_ADMIN,CAP_SYS_CHROOT "$container" -- \
      sh -c 'mount -o remount,bind,ro / && exec /usr/sbin/chroot --userspec="$0" / "$@"' "$user" "$@"
  )
  ;;
*)
  echo "error: ENGINE must be docker, podman or buildah." >&2
  exit 2
  ;;
esac

read -ra flags <<<"${BUILD_FLAGS:-}"
"$engine" build --tag "$image" ${BASE:+--build-arg "BASE=$BASE"} ${flags[@]+"${flags[@]}"} .

run python -c '
import importlib.util, os
assert os.getuid() != 0, "it runs as root"
assert os.statvfs("/").f_flag & os.ST_RDONLY, "the root is writable"
assert os.path.exists(importlib.util.find_spec("json").cached), "the standard library has no bytecode"
'
run labelprop demo
echo "$image works as user $user on a read-only root."
if [[ $push ]]; then
  "$engine" push "$image"
fi
