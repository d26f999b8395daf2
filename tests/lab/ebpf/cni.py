#!/usr/bin/env python3
"""A CNI plugin that runs after `ptp`, and attaches the stand-in's programs to the new pod's link."""

import json
import os
import sys

import bpf


def main() -> None:
    bpf.require_the_lab()
    command = os.environ["CNI_COMMAND"]
    if command == "VERSION":
        print(json.dumps({"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}))
    # DEL has nothing to do: the programs go with the link, and the address's next pod overwrites its entry.
    elif command == "ADD":
        result = json.load(sys.stdin)["prevResult"]
        host, pod = result["interfaces"]
        bpf.attach_to_link(host["name"])
        bpf.add_pod(result["ips"][0]["address"].split("/")[0], host["name"], pod["mac"], host["mac"])
        print(json.dumps(result))


if __name__ == "__main__":
    main()
