#!/usr/bin/env python3
"""CPU time for an answer under speed.py's busy load: under DNS policies or a Corefile, and while every query fails.

A real API server has 1,000 namespaces of 100 tenants, 1,000 Services, and 100 pods on the agent's node. Each
tenant has a policy that allows 100 outside names. The client is one of those pods. Each figure is the median
of its ratio to a row measured in the same round.
NODENS_RELEASED may name the binary of an earlier release, to be measured in the same run.
Needs cc, nsd, dnspython and what scale.py needs.
"""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import speed
from harness import PORT, Samples, arguments, serve
from scale import Api, control_plane
from synthetic import Object, objects

TENANTS, NAMESPACES, ALLOWED = 100, 1000, 100
CLIENT = "127.1.0.1"
COREFILE = speed.HERE.parent / "corefiles/stock/kubeadm"
# The server, the questions, and the row that it is held to.
ROWS = {
    "cached": ("plain", "cached", "cached"),
    "cached, released": ("released", "cached", "cached"),
    "cached, with policies": ("policies", "cached", "cached"),
    "cached, with a Corefile": ("corefile", "cached", "cached"),
    "denied": ("policies", "denied", "cached"),
    "cluster": ("plain", "cluster", "cluster"),
    "cluster, released": ("released", "cluster", "cluster"),
    "cluster, with policies": ("policies", "cluster", "cluster"),
    "cluster, with a Corefile": ("corefile", "cluster", "cluster"),
    "unreachable": ("plain", "unreachable", "cached"),
    "unreachable, released": ("released", "unreachable", "unreachable"),
    "refused": ("plain", "refused", "cached"),
    "refused, released": ("released", "refused", "refused"),
}


def fill(api: Api) -> None:
    def namespace(n: int) -> Object:
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"ns-{n}", "labels": {"tenant": f"t{n // 10}"}}}

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: api.send("POST", namespace(n)), range(NAMESPACES)))
        list(pool.map(lambda item: api.send("POST", item), (o for o in objects(speed.SERVICES) if o["kind"] != "Namespace")))
    for n in range(TENANTS):
        api.send("POST", {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": f"ns-{n * 10}"}})
        pod: Object = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app", "namespace": f"ns-{n * 10}"},
                       "spec": {"nodeName": "here", "containers": [{"name": "app", "image": "none"}]}}
        api.send("POST", pod)
        api.send("PUT", {**pod, "status": {"phase": "Running", "podIP": f"127.1.0.{n + 1}"}}, "/status")


def settings(work: Path, has_policies: bool) -> str:
    def policy(n: int) -> Object:
        outside = [f"*.set-{i}.t{n}.example.test" if i % 2 else f"host-{i}.t{n}.example.test" for i in range(ALLOWED - 1)]
        return {"select": f"tenant=t{n}", "cluster": {"same-label": "tenant"}, "outside": [*outside, "*.api.example.test"]}

    policies = {"policies": {f"t{n}": policy(n) for n in range(TENANTS)}} if has_policies else {}
    return speed.write(work / "settings.yaml", json.dumps({"routes": {"down.test": ["127.0.0.1:9"], "closed.test": "refuse"}, **policies}))


def cost_us(binary: str, server: str, stem: str, work: Path) -> float:
    command = serve(binary, work, "--kubeconfig", str(work / "kubeconfig"), "--watch-pods", "here",
                    "--upstream", f"127.0.0.1:{speed.UPSTREAM}", "--config", settings(work, server == "policies"))
    if server == "corefile":  # A stock Corefile sends none of these names to CoreDNS, so none need run.
        command += ["--corefile", str(COREFILE), "--cluster-dns", "127.0.0.1:9"]
    must_fail = stem in ("unreachable", "refused")
    with speed.running(command, 0, work) as process:
        speed.await_answer(PORT, "service-1.ns-0.svc.cluster.local")
        speed.offer(PORT, work / stem, "busy", 0.5, must_fail)
        before = speed.cpu_seconds(process.pid)
        answered = speed.offer(PORT, work / stem, "busy", 1, must_fail)
        return (speed.cpu_seconds(process.pid) - before) / answered * 1e6


def main() -> None:
    args, samples = arguments(__doc__, rounds=15), Samples()
    released = os.environ.get("NODENS_RELEASED")
    os.environ["LOAD_SOURCE"] = CLIENT
    os.sched_setaffinity(0, {1})
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fill(stack.enter_context(control_plane(work)))
        speed.build(work, "load")
        speed.write_questions(work)
        for stem, zone in (("unreachable", "down.test"), ("refused", "closed.test"), ("denied", "other.example.test")):
            speed.write_queries(work / f"{stem}.bin", ((f"host-{n}.{zone}", "A") for n in range(1000)))
        speed.start_upstream(stack, work)
        for _ in range(args.rounds):
            costs = {}
            for row, (server, stem, other) in ROWS.items():
                binary = released if server == "released" else args.nodens
                if binary:
                    costs[row] = cost_us(binary, server, stem, work)
                    samples.add(row, {"us": costs[row], f"times {other}": costs[row] / costs[other]})
    samples.report()


if __name__ == "__main__":
    main()
