"""Which backends each Service has, given the cluster's objects."""

from dataclasses import dataclass
from typing import Any, NamedTuple

Object = dict[str, Any]


class Address(NamedTuple):
    ip: str
    port: int
    protocol: str


@dataclass
class Cluster:
    services: list[Object]
    slices: list[Object]
    pods: list[Object]
    redirects: list[Object]

    def backends(self) -> dict[Address, list[Address]]:
        """A redirect comes first. While it has no pods, the Service keeps its own."""
        return {
            Address(service["spec"]["clusterIP"], port["port"], port["protocol"]): sorted(
                self.redirected(service, port)
                or self.endpoints(service, port, "ready")
                or self.endpoints(service, port, "serving")
            )
            for service in self.services
            # This leaves out headless Services, and those of IPv6.
            if "." in service["spec"].get("clusterIP", "")
            for port in service["spec"]["ports"]
        }

    def endpoints(self, service: Object, port: Object, condition: str) -> set[Address]:
        owner = {"kubernetes.io/service-name": service["metadata"]["name"]}
        return {
            Address(endpoint["addresses"][0], target["port"], target["protocol"])
            for slice_ in select(self.slices, service["metadata"]["namespace"], owner)
            if slice_["addressType"] == "IPv4"
            for target in slice_.get("ports") or []
            if target.get("name", "") == port.get("name", "")
            for endpoint in slice_.get("endpoints") or []
            if endpoint["conditions"].get(condition)
        }

    def redirected(self, service: Object, port: Object) -> set[Address]:
        """A redirect takes every pod that is Ready, even one that is terminating."""
        name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
        found: set[Address] = set()
        for redirect in select(self.redirects, namespace, {}):
            matcher, backend = redirect["spec"]["redirectFrontend"]["serviceMatcher"], redirect["spec"]["redirectBackend"]
            if (matcher["serviceName"], matcher["namespace"]) == (name, namespace):
                found.update(
                    Address(pod["status"]["podIP"], int(target["port"]), target["protocol"])
                    for pod in select(self.pods, namespace, backend["localEndpointSelector"]["matchLabels"])
                    if is_ready(pod)
                    for target in backend["toPorts"]
                    if (target["name"], target["protocol"]) == (port.get("name"), port["protocol"])
                )
        return found


def select(objects: list[Object], namespace: str, labels: dict[str, str]) -> list[Object]:
    return [
        item
        for item in objects
        if item["metadata"]["namespace"] == namespace and labels.items() <= item["metadata"].get("labels", {}).items()
    ]


def is_ready(pod: Object) -> bool:
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return "podIP" in pod["status"] and conditions.get("Ready") == "True"
