"""What a cluster's nodes have room for."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray

from raylearn.runtime.calls import Placement
from raylearn.runtime.ray.head import answers
from raylearn.runtime.ray.releases import is_tested_release

NO_CPUS = "no node has any CPUs, and a node with num-cpus 0 is kept free"


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def address_of(node: Mapping[str, Any]) -> tuple[str, int]:
    return node["NodeManagerAddress"], node["NodeManagerPort"]


def has_room(placement: Placement, node_id: str) -> bool:
    """Ray's public functions tell only what a node has in all, so on an untested release that counts as free."""
    if is_tested_release():
        from raylearn.runtime.ray import internals

        free = internals.free_resources(node_id)
    else:
        free = next((node["Resources"] for node in live_nodes() if node["NodeID"] == node_id), {})
    return shortfall_of([placement], free) is None


def unreachable_nodes() -> list[str]:
    """Ray itself takes a minute or more to give up a node that is cut off."""
    nodes = live_nodes()
    with ThreadPoolExecutor(64) as pool:
        have_answered = pool.map(lambda node: answers(*address_of(node)), nodes)
        silent = [node["NodeID"] for node, has_answered in zip(nodes, have_answered) if not has_answered]
    if len(silent) == len(nodes):  # this process is outside their network
        return []
    return silent


def vital_addresses() -> list[tuple[str, int]]:
    """The addresses of the head and of this node's raylet, as far as they answer. A driver needs both."""
    context = ray.get_runtime_context()
    host, _, port = context.gcs_address.rpartition(":")
    own = [address_of(node) for node in live_nodes() if node["NodeID"] == context.get_node_id()]
    return [address for address in [(host.strip("[]"), int(port)), *own] if answers(*address)]


def nodes_to_keep_free(placement: Placement, nodes: Sequence[dict[str, Any]]) -> list[str]:
    """Those without CPUs, such as KubeRay's head, unless only they have what the actor reserves."""
    bare = [node for node in nodes if not node["Resources"].get("CPU")]
    fitting = [node for node in nodes if shortfall_of([placement], node["Resources"]) is None]
    needs_bare = placement.resources and fitting and all(node in bare for node in fitting)
    if needs_bare:
        return []
    return [node["NodeID"] for node in bare]


def avoiding(node_ids: Sequence[str]) -> dict[str, Any]:
    """Returns the options that keep an actor off these nodes."""
    if not node_ids:
        return {}
    return {"label_selector": {"ray.io/node-id": f"!in({','.join(node_ids)})"}}


def on_working_nodes(placement: Placement) -> dict[str, Any]:
    return avoiding(nodes_to_keep_free(placement, live_nodes()))


def cluster_shortfall(placements: Sequence[Placement]) -> str | None:
    """What the cluster lacks now to host these too."""
    nodes = live_nodes()
    if placements and len(nodes_to_keep_free(placements[0], nodes)) == len(nodes):
        return NO_CPUS
    for placement in placements:
        if all(shortfall_of([placement], node["Resources"]) for node in nodes):
            most = {name: max(node["Resources"].get(name, 0) for node in nodes) for name in placement.resources}
            return f"one actor needs {_amounts(placement.resources)}, and nodes have at most {_amounts(most)}"
    if not any(placement.resources for placement in placements):
        return None
    return shortfall_of(placements, ray.available_resources())


def shortfall_of(placements: Iterable[Placement], free: Mapping[str, float]) -> str | None:
    needed: Counter[str] = Counter()
    for placement in placements:
        needed.update(placement.resources)
    short = {name: amount for name, amount in needed.items() if amount > free.get(name, 0) + 1e-6}
    if not short:
        return None
    had = {name: free.get(name, 0) for name in short}
    return f"the actors need {_amounts(short)}, and Ray has {_amounts(had)} free"


def _amounts(resources: Mapping[str, float]) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in resources.items())
