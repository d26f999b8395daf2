#!/usr/bin/env python3
"""Checks nodens under the stand-in, and counts lost queries. scripts/test-ebpf runs this on the lab's node."""

import argparse
import json
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import bpf
import node
from node import CLUSTER_IP, LINK_LOCAL, Answers
from queries import AGENT, CLUSTER_DNS, LOST, WAYS


@dataclass
class Report:
    """Prints what one scenario finds. A failed expectation does not end the scenario."""

    title: str
    rounds: int
    failed: bool = False

    def say(self, text: str) -> None:
        print(f"{self.title}: {text}", flush=True)

    def fail(self, text: str, evidence: object) -> None:
        self.failed = True
        self.say(f"FAILED: {text}\n{textwrap.indent(str(evidence).rstrip(), '    ')}")

    def expect(self, holds: bool, expectation: str, evidence: object) -> None:
        if not holds:
            self.fail(f"expected that {expectation}", evidence)

    def count(self, event: str, answers: Answers) -> None:
        lost = ", ".join(f"{count} {way}" for count, way in zip(answers.lost(), WAYS, strict=True))
        self.say(f"{event} lost {lost}, of {len(answers.ways[WAYS[0]])} each")

    def expect_no_loss(self, event: str, answers: Answers) -> None:
        self.count(event, answers)
        self.expect(LOST not in answers.servers(), f"{event} loses no query", answers)


def roll_out(report: Report, server: str) -> None:
    with node.load(server) as answers:
        node.roll_out()
        node.await_answers(server, AGENT)
    report.expect_no_loss("a rollout", answers)


def kill(report: Report, server: str) -> None:
    with node.load(server) as answers:
        with node.killed_agent():
            pass
        node.await_answers(server, AGENT)
    report.count("a kill", answers)
    report.expect(answers.servers() != {AGENT}, "the client notices a kill", answers)


def install_redirected(report: Report) -> None:
    with node.load(CLUSTER_IP) as answers:
        node.install("cilium.yaml")
        node.await_answers(CLUSTER_IP, AGENT)
    report.expect_no_loss("the install", answers)
    status = node.nodens("status")
    report.expect(status.returncode == 0, "`status` passes", status.stdout + status.stderr)


def uninstall_redirected(report: Report) -> None:
    with node.load(CLUSTER_IP) as answers:
        node.uninstall()
        node.await_answers(CLUSTER_IP, CLUSTER_DNS)
    report.expect_no_loss("the uninstall", answers)


def helm_test() -> tuple[bool, str]:
    """Whether it passes, and what it prints."""
    result = node.attempt(*node.helm("test", "--logs"))
    phase = node.kubectl("get", "pod/nodens-test", "--output", "jsonpath={.status.phase}")
    if phase not in ("Succeeded", "Failed"):
        raise node.StepFailed(f"the pod of `helm test` is {phase}: {result.stderr}")
    printed = node.kubectl("logs", "nodens-test") + result.stderr
    node.kubectl("delete", "pod/nodens-test")
    return result.returncode == 0, printed


def fails_open_column() -> str:
    status = node.nodens("status")
    if "FAILS-OPEN" not in status.stdout:
        raise node.StepFailed(f"`status` printed no table: {status.stdout}{status.stderr}")
    headings, row = status.stdout.splitlines()[:2]
    return row[headings.index("FAILS-OPEN") :].split()[0]


def preflight(report: Report) -> None:
    """`preflight` picks the pod network, with or without kube-proxy."""
    result = node.nodens("preflight", "--output", "json")
    passes = result.returncode == 0 and json.loads(result.stdout)["values"].get("network") == "pod"
    report.expect(passes, "`preflight` passes, and picks `network: pod`", result.stdout + result.stderr)


def redirect(report: Report) -> None:
    """On the pod network, the chart brings its own redirect policy, and only a kill loses queries."""
    install_redirected(report)
    report.expect(list(node.redirects()) == ["nodens"], "the chart makes the policy `nodens`", node.redirects())
    passes, printed = helm_test()
    report.expect(passes, "`helm test` passes", printed)
    for _ in range(report.rounds):
        roll_out(report, CLUSTER_IP)
        kill(report, CLUSTER_IP)
    uninstall_redirected(report)
    report.expect(not node.redirects(), "the uninstall removes the policy", node.redirects())


def no_redirect(report: Report) -> None:
    """Without a policy, pods bypass the agent, and both `status` and `helm test` say so."""
    node.install("cilium.yaml", "redirect=false")
    report.expect(not node.redirects(), "the chart makes no policy", node.redirects())
    answers = node.sample(CLUSTER_IP)
    report.expect(answers.servers() == {CLUSTER_DNS}, "CoreDNS answers", answers)
    status = node.nodens("status")
    says_so = status.returncode == 1 and "No redirect" in status.stdout
    report.expect(says_so, '`status` prints "No redirect", and exits with 1', status.stdout + status.stderr)
    passes, printed = helm_test()
    report.expect(not passes, "`helm test` fails", printed)


def by_hand(report: Report) -> None:
    """A policy that was made by hand keeps working, under the name of the chart's own or under another."""
    policy = (node.HERE / "redirect-by-hand.yaml").read_text()
    for name in "nodens", "local-dns":
        node.kubectl("create", "-f", "-", stdin=policy.replace("{name: nodens,", f"{{name: {name},"))
        before = node.redirects()
        install_redirected(report)
        roll_out(report, CLUSTER_IP)
        report.expect(node.redirects() == before, f"the chart leaves `{name}` alone, and adds none", node.redirects())
        uninstall_redirected(report)
        report.expect(node.redirects() == before, f"the uninstall leaves `{name}` alone", node.redirects())
        node.kubectl("delete", "ciliumlocalredirectpolicies", "--all")


def host(report: Report) -> None:
    """On the host's network, pods reach the agent, and nothing claims that the node fails open unless it does."""
    node.install("link-local.yaml")
    node.await_answers(LINK_LOCAL, AGENT)
    with node.load(LINK_LOCAL) as meanwhile:
        passes, printed = helm_test()
    report.expect(meanwhile.servers() == {AGENT}, "the agent answers throughout `helm test`", meanwhile)
    claim = fails_open_column()

    answers = node.sample_without_agent(LINK_LOCAL)
    fails_open = answers.servers() == {CLUSTER_DNS}
    report.say(f"without an agent: {', '.join(sorted(answers.servers()))}; FAILS-OPEN: {claim}; "
               f"`helm test` {'passes' if passes else 'fails'}")
    report.expect(AGENT not in answers.servers(), "a dead agent does not answer", answers)
    report.expect(fails_open or claim != "yes", "`status` says yes only if the node fails open", answers)
    report.expect(passes == fails_open, "`helm test` passes exactly if the node fails open", f"{printed}\n{answers}")

    node.await_answers(LINK_LOCAL, AGENT)
    for _ in range(report.rounds):
        roll_out(report, LINK_LOCAL)
        kill(report, LINK_LOCAL)
    node.upgrade("teardown=true")


SCENARIOS: dict[str, Callable[[Report], None]] = {
    "preflight": preflight,
    "redirect": redirect,
    "no-redirect": no_redirect,
    "by-hand": by_hand,
    "host": host,
}


def play(scenario: Callable[[Report], None], report: Report) -> None:
    try:
        node.await_answers(CLUSTER_IP, CLUSTER_DNS)
        scenario(report)
        node.uninstall()
    except node.StepFailed as error:
        report.fail("it could not go on", f"{error}\n{node.state()}")
        raise SystemExit("The node is in an unknown state, so this mode's other scenarios are left out.") from None
    report.say("FAILED" if report.failed else "passed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", required=True, help="the name of the stand-in's mode, for the report")
    parser.add_argument("--image", type=Path, required=True)
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    arguments = parser.parse_args()
    bpf.require_the_lab()
    node.set_up(arguments.image)
    failed = False
    for name in arguments.scenarios:
        report = Report(f"{arguments.mode} {name}", arguments.rounds)
        play(SCENARIOS[name], report)
        failed |= report.failed
    sys.exit(failed)


if __name__ == "__main__":
    main()
