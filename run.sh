#!/usr/bin/env bash
# Runs the application. It needs Python 3.11 or newer, and makes its own virtual environment.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

usage() {
  cat <<'END'
Usage: ./run.sh COMMAND

  demo             start the services, run the client, and stop
  services_start   start the orchestrator, the environment and the agents; Ctrl-C stops them
  client_start     start a trial, let it run, and terminate it
  build            install, and generate typed _pb2 modules for editors
  test [ARG...]    run the tests; --slow adds those that take minutes

ORCHESTRATOR_PORT, ENVIRONMENT_PORT and AGENT_PORT move the ports from 9000, 9001 and 9002.
PYTHON chooses the interpreter.
END
}

python=.venv/bin/python
services=(
  "orchestrator=orchestrator.main:${ORCHESTRATOR_PORT:-9000}"
  "environment=environment_service.main:${ENVIRONMENT_PORT:-9001}"
  "agents=agent_service.main:${AGENT_PORT:-9002}"
)

find_python() {
  for candidate in ${PYTHON:-python3 python python3.14 python3.13 python3.12 python3.11}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "error: Python 3.11 or newer is needed. Set PYTHON to one." >&2
  return 1
}

# Installs a requirements file, again only when it has changed or the folder has moved.
install() {
  local wanted stamp=".venv/installed-$1" pins=() system
  wanted=$(pwd -P; cat "$1" pyproject.toml constraints.txt 2>/dev/null | cksum || true)
  [[ -x $python && $(cat "$stamp" 2>/dev/null) == "$wanted" ]] && return
  system=$(find_python)
  [[ -f constraints.txt ]] && pins=(--constraint constraints.txt)
  echo "Installing $1 into .venv..." >&2
  # The lock makes a second terminal wait for the first one's install.
  "$system" - "$1" ${pins[@]+"${pins[@]}"} <<'END'
import fcntl, os, subprocess, sys, venv
os.makedirs(".venv", exist_ok=True)
with open(".venv/lock", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not (os.path.exists(".venv/bin/python") and os.path.exists(".venv/bin/pip")):
        venv.create(".venv", with_pip=True, symlinks=True)
    pip = [".venv/bin/python", "-m", "pip", "install", "--disable-pip-version-check", "--requirement", *sys.argv[1:]]
    done = subprocess.run(pip, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    sys.exit(done.stdout if done.returncode else 0)
END
  echo "$wanted" >"$stamp"
}

case ${1:-} in
  demo)
    install requirements.txt
    exec "$python" -m trialyard supervise "${services[@]}" --then client.main ;;
  services_start)
    install requirements.txt
    exec "$python" -m trialyard supervise "${services[@]}" ;;
  client_start)
    install requirements.txt
    exec "$python" -m client.main ;;
  build)
    install requirements.txt
    "$python" -m grpc_tools.protoc --proto_path=protos --python_out=protos --pyi_out=protos protos/*.proto
    echo "Built. For the trialyard command, run: source .venv/bin/activate" ;;
  test)
    install requirements.txt
    install requirements-test.txt
    exec "$python" -m pytest "${@:2}" ;;
  help | -h | --help)
    usage ;;
  *)
    usage >&2
    exit 2 ;;
esac
