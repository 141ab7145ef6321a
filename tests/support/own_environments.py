"""Virtual environments for packages whose pins clash with ours. Run this to install them all."""

import fcntl
import subprocess
import sys
import venv
from pathlib import Path

# Each list is one `pip install`.
INSTALLS = {
    # Its own pins do not install on Python 3.11, but it runs on these.
    "cogment-sdk": [
        [
            "grpcio==1.86.1",
            "grpcio-tools==1.86.0",
            "protobuf==7.37.1",
            "prometheus-client==0.8.0",
            "psutil",
            "pyyaml",
            "click",
            "typing_extensions",
        ],
        ["--no-deps", "--ignore-requires-python", "cogment==2.10.1"],
    ],
    # It needs MCP 1. Its server runs without Gradio, which is most of its size.
    "openenv": [["fastapi", "fastmcp==3.4.17", "uvicorn", "websockets", "requests"], ["--no-deps", "openenv==0.10.0"]],
}


def python_for(name):
    home = Path(sys.prefix) / name
    home.mkdir(exist_ok=True)
    with (home / "installed").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if repr(INSTALLS[name]) not in stamp.read():
            venv.create(home, symlinks=True)
            for wanted in INSTALLS[name]:
                pip = sys.executable, "-m", "pip", "--python", home / "bin/python"
                subprocess.run([*pip, "install", "--quiet", "--no-compile", *wanted], check=True)
            stamp.write(repr(INSTALLS[name]))
    return home / "bin/python"


if __name__ == "__main__":
    for name in INSTALLS:
        python_for(name)
