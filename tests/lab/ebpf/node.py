"""What the scenarios do on the lab's node, and how they watch it from a pod."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from queries import LOST
from services import Object, is_ready

HERE = Path(__file__).resolve().parent
MANIFESTS = HERE.parents[2] / "manifests"
CLUSTER_IP, LINK_LOCAL = "10.96.0.10", "169.254.20.10"
AGENT_LABEL = "app.kubernetes.io/name=nodens"
CLIENT_COMMAND = "sleep 987654321"
# As in the other tests on this cluster. The old agent is then stopped as soon as the new one is ready.
NO_WAITS = "listSpread=0,rollout.minReadySeconds=0"
PATIENCE = 120


class StepFailed(Exception):
    """The scenario cannot go on."""


def attempt(*command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)


def run(*command: str | Path, stdin: str = "") -> str:
    result = attempt(*command, stdin=stdin)
    if result.returncode:
        raise StepFailed(f"`{' '.join(map(str, command))}` failed: {result.stdout}{result.stderr}")
    return result.stdout


def kubectl(*arguments: str, stdin: str = "") -> str:
    return run("kubectl", "--namespace", "kube-system", *arguments, stdin=stdin)


def helm(verb: str, *arguments: str | Path) -> list[str | Path]:
    return ["helm", verb, "nodens", *arguments, "--namespace", "kube-system", "--timeout", f"{PATIENCE}s"]


def nodens(*arguments: str) -> subprocess.CompletedProcess[str]:
    return attempt(os.environ["NODENS"], *arguments)


def eventually(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise StepFailed(f"timed out waiting until {what}")
        time.sleep(0.5)


def pid_of(command: str) -> int:
    """The node has a pid namespace of its own, so this sees only the lab's processes."""
    return int(run("pgrep", "--oldest", "--full", f"^{command}"))


@dataclass
class Answers:
    """Who answered each query, for each way of asking."""

    ways: dict[str, list[str]] = field(default_factory=dict)

    def lost(self) -> list[int]:
        return [answers.count(LOST) for answers in self.ways.values()]

    def servers(self) -> set[str]:
        return {who for answers in self.ways.values() for who in answers}

    def __str__(self) -> str:
        def story(answers: list[str]) -> str:
            return ", ".join(f"{len(list(run))} {who}" for who, run in itertools.groupby(answers))

        return "\n".join(f"{way}: {story(answers)}" for way, answers in self.ways.items())


@contextmanager
def load(server: str) -> Iterator[Answers]:
    """Queries from the client pod's network while the block runs. The answers are filled in when it ends."""
    answers = Answers()
    network = f"--net=/proc/{pid_of(CLIENT_COMMAND)}/ns/net"
    # A client that waited for a CPU would count answers as late.
    command = ["nice", "-n", "-15", "nsenter", network, sys.executable, str(HERE / "queries.py"), server]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdout
        client.stdout.readline()
        try:
            yield answers
        finally:
            printed, _ = client.communicate()
    if client.returncode:
        raise StepFailed("queries.py failed")
    answers.ways = json.loads(printed)


def sample(server: str) -> Answers:
    with load(server) as answers:
        return answers


def await_answers(server: str, who: str) -> None:
    eventually(f"{who} answers every query at {server}", lambda: sample(server).servers() == {who})


def set_up(image: Path) -> None:
    run("ctr", "--namespace", "k8s.io", "images", "import", image)
    kubectl("apply", "-f", "-", stdin=kubectl("kustomize", "--load-restrictor", "LoadRestrictionsNone", str(HERE)))
    run("kubectl", "run", "client", "--image", "localhost/busybox:test", "--command", "--", *CLIENT_COMMAND.split())
    run("kubectl", "wait", "pod/client", "--for", "condition=Ready", "--timeout", f"{PATIENCE}s")


def listed(kind: str, *flags: str) -> list[Object]:
    items: list[Object] = json.loads(kubectl("get", kind, *flags, "--output", "json"))["items"]
    return items


def agents() -> list[Object]:
    return listed("pods", "--selector", AGENT_LABEL)


def state() -> str:
    """The pods, their status and their logs, for the report of a failure."""
    logs = attempt("kubectl", "--namespace", "kube-system", "logs", "--selector", AGENT_LABEL, "--prefix")
    return kubectl("get", "pods") + nodens("status").stdout + logs.stdout


def redirects() -> dict[str, str]:
    """The version of each redirect policy, by its name."""
    policies = listed("ciliumlocalredirectpolicies")
    return {policy["metadata"]["name"]: policy["metadata"]["resourceVersion"] for policy in policies}


def await_rollout() -> None:
    kubectl("rollout", "status", "daemonset/nodens", "--timeout", f"{PATIENCE}s")
    eventually("one pod is left", lambda: len(agents()) == 1)


def install(values: str, *overrides: str) -> None:
    flags = ",".join([NO_WAITS, *overrides])
    run(*helm("install", MANIFESTS / "chart", "--values", MANIFESTS / "values" / values, "--set", flags))
    await_rollout()


def upgrade(override: str) -> None:
    # The install has checked the settings, and they stay the same.
    run(*helm("upgrade", MANIFESTS / "chart", "--reuse-values", "--set", f"checkSettings=false,{override}"))
    await_rollout()


def roll_out() -> None:
    old = agents()[0]["metadata"]["name"]
    upgrade(f"podAnnotations.replaces={old}")
    if agents()[0]["metadata"]["name"] == old:
        raise StepFailed("the upgrade did not replace the agent")


def uninstall() -> None:
    run(*helm("uninstall", "--ignore-not-found"))
    eventually("the agent has gone", lambda: not agents())


def restarts(pod: Object) -> int:
    return int(pod["status"]["containerStatuses"][0]["restartCount"])


@contextmanager
def killed_agent() -> Iterator[None]:
    """Kills the supervisor, and with it the container. At the block's end, it waits until the agent is back."""
    before = restarts(agents()[0])
    os.kill(pid_of("/bin/nodens serve"), signal.SIGKILL)
    yield
    eventually("the agent is back", lambda: restarts(pod := agents()[0]) > before and is_ready(pod))


def sample_without_agent(server: str) -> Answers:
    """The kubelet is paused meanwhile, so that it cannot restart the agent first."""
    kubelet = pid_of("kubelet ")
    os.kill(kubelet, signal.SIGSTOP)
    with ExitStack() as stack:
        try:
            stack.enter_context(killed_agent())
            eventually("the agent has ended", lambda: attempt("pgrep", "--exact", "nodens").returncode == 1)
            return sample(server)
        finally:
            os.kill(kubelet, signal.SIGCONT)
