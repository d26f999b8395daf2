#!/usr/bin/env python3
"""Enforces the cluster's NetworkPolicies on the lab's node, once, in the places where Calico does.

That is in iptables, after Services have been translated: a jump at the top of INPUT for what pods send to
their node, and one at the top of FORWARD. It is a stand-in, and knows only IPv4 and numbered ports. Run it
again after a change. With `off` it removes its rules.
"""

import json
import subprocess
import sys
from typing import Any

Object = dict[str, Any]
JUMP = "-m comment --comment cali:stand-in -j policies"


def objects(kind: str) -> list[Object]:
    listed: Object = json.loads(subprocess.check_output(["kubectl", "get", kind, "-A", "-o", "json"]))
    return list(listed["items"])


def selects(selector: Object, item: Object) -> bool:
    labels = item["metadata"].get("labels", {})
    for one in selector.get("matchExpressions", []):
        holds = labels.get(one["key"]) in one["values"] if "values" in one else one["key"] in labels
        if holds != (one["operator"] in ("In", "Exists")):
            return False
    return bool(selector.get("matchLabels", {}).items() <= labels.items())


def addresses(peer: Object, namespace: str, pods: list[Object], namespaces: list[Object]) -> list[str]:
    if "ipBlock" in peer:
        if peer["ipBlock"].get("except"):
            sys.exit("enforce.py does not know `except`")
        return [cidr for cidr in [peer["ipBlock"]["cidr"]] if ":" not in cidr]
    names = [namespace]
    if "namespaceSelector" in peer:
        names = [one["metadata"]["name"] for one in namespaces if selects(peer["namespaceSelector"], one)]
    chosen = (pod for pod in pods if pod["metadata"]["namespace"] in names and selects(peer.get("podSelector", {}), pod))
    return [pod["status"]["podIP"] for pod in chosen]


def rules() -> list[str]:
    namespaces = objects("namespaces")
    running = (pod for pod in objects("pods") if pod["status"]["phase"] == "Running")
    pods = [pod for pod in running if "podIP" in pod["status"] and not pod["spec"].get("hostNetwork")]
    allowed, denied = [], []
    for policy in objects("networkpolicies"):
        spec, namespace = policy["spec"], policy["metadata"]["namespace"]
        for chain, key, own, other in (("egress", "to", "-s", "-d"), ("ingress", "from", "-d", "-s")):
            if chain.title() not in spec["policyTypes"]:
                continue
            for subject in addresses({"podSelector": spec["podSelector"]}, namespace, pods, namespaces):
                denied.append(f"-A {chain} {own} {subject} -j DROP")
                for rule in spec.get(chain, []):
                    peers = rule.get(key, [{"ipBlock": {"cidr": "0.0.0.0/0"}}])
                    ports = [f"-p {port['protocol']} --dport {port['port']}" for port in rule.get("ports", [])]
                    for address in (one for peer in peers for one in addresses(peer, namespace, pods, namespaces)):
                        allowed += [f"-A {chain} {own} {subject} {other} {address} {port} -j RETURN" for port in ports or [""]]
    return allowed + denied


def main() -> None:
    present = subprocess.check_output(["iptables", "-S"], text=True)
    lines = [":policies - [0:0]", ":egress - [0:0]", ":ingress - [0:0]"]
    lines += [f"-D {chain} {JUMP}" for chain in ("INPUT", "FORWARD") if "-j policies" in present]
    if sys.argv[1:] == ["off"]:
        lines += ["-X policies", "-X egress", "-X ingress"]
    else:
        lines += ["-A policies -m conntrack --ctstate ESTABLISHED -j RETURN", "-A policies -j egress", "-A policies -j ingress"]
        lines += rules() + [f"-I {chain} {JUMP}" for chain in ("INPUT", "FORWARD")]
    script = "\n".join(["*filter", *lines, "COMMIT\n"])
    subprocess.run(["iptables-restore", "--noflush"], input=script, text=True, check=True)


if __name__ == "__main__":
    main()
