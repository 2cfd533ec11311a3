"""The subprocess that calls Ray on behalf of the driver.

Ray installs signal handlers, writes to the terminal, and exits its process when the head node is
lost. The gateway isolates the driver from all three, and killing it releases every Ray resource.
"""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any
from unittest import mock

import ray
from ray._private import state
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.workers.ray.messages import ClusterState, NodeInfo, RpcRequest, RpcResponse
from tuner.workers.ray.node_agent import NodeAgent
from tuner.workers.subprocesses import Connection

POLL_INTERVAL_SECONDS = 0.5
MAX_STARTUP_POLLS = 40  # after these, the pool starts without the nodes that have not responded
MAX_CONCURRENT_CALLS = 1000
LOCAL_OBJECT_STORE_BYTES = 2**30  # it holds only messages in transit, such as checkpoints


@contextmanager
def disable_dashboard() -> Iterator[None]:
    """Keep a head node that starts in this block from starting a dashboard process.

    `include_dashboard=False` still starts one, which queries cloud metadata servers even with usage
    statistics disabled. Ray has no setting that prevents it.
    """
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


def run_gateway(address: str, backend: str, hang_timeout: float, connection: Connection) -> None:
    options: dict[str, Any] = {"log_to_driver": False}
    if address == "local":
        options |= {"include_dashboard": False, "object_store_memory": LOCAL_OBJECT_STORE_BYTES}
    with disable_dashboard():
        ray.init(address, **options)
    gateway = Gateway(backend, hang_timeout, connection)
    threading.Thread(target=gateway.forward_requests, daemon=True).start()
    gateway.monitor_nodes()


class AgentHandle:
    """Creates and monitors a node's `NodeAgent`, which reserves the node's free CPUs and GPUs."""

    _node_ids = itertools.count()

    def __init__(
        self, ray_node: dict[str, Any], resources: dict[str, float], *agent_arguments: object
    ) -> None:
        self.node_id = next(self._node_ids)
        self.name = f"Ray node {ray_node['NodeManagerHostname']}"
        self.node_info: NodeInfo | None = None
        self.incompatibility: str | None = None
        self.is_killed = False
        core_count, gpu_count = int(resources["CPU"]), int(resources.get("GPU", 0))
        actor_class: Any = ray.remote(NodeAgent)
        self.actor = actor_class.options(
            num_cpus=core_count,
            num_gpus=gpu_count,
            max_concurrency=MAX_CONCURRENT_CALLS,
            scheduling_strategy=NodeAffinitySchedulingStrategy(ray_node["NodeID"], soft=False),
        ).remote(*agent_arguments)
        self._pending_call = self.actor.describe_node.remote(core_count, gpu_count > 0)
        self._missed_poll_count = 0

    def check_health(self, max_missed_polls: float) -> None:
        """Collect the result of `describe_node` or `ping`; kill an actor that fails or hangs."""
        if not ray.wait([self._pending_call], timeout=0)[0]:
            self._missed_poll_count += 1
            if self.node_info and self._missed_poll_count > max_missed_polls:
                self.kill_actor()
            return
        try:
            description = ray.get(self._pending_call)
        except RayError as error:
            self.kill_actor()
            if not self.node_info:
                self.incompatibility = _get_last_line(error)
            return
        if description:
            node_version, hardware = description
            if node_version != version("catdog-tune"):
                self.incompatibility = f"it has catdog-tune {node_version}"
                self.kill_actor()
                return
            self.node_info = NodeInfo(self.node_id, self.name, hardware)
        self._pending_call, self._missed_poll_count = self.actor.ping.remote(), 0

    def kill_actor(self) -> None:
        self.is_killed = True
        ray.kill(self.actor)


class Gateway:
    def __init__(self, backend: str, hang_timeout: float, connection: Connection) -> None:
        self._backend, self._hang_timeout, self._connection = backend, hang_timeout, connection
        self._agents: dict[str, AgentHandle] = {}  # keyed by Ray's NodeID

    def monitor_nodes(self) -> None:
        """Keep an agent on each node, and send the driver each change of the `ClusterState`."""
        sent_state = None
        for poll_count in itertools.count():
            self._update_agents()
            agents = self._agents.values()
            cluster_state = ClusterState(
                tuple(a.node_info for a in agents if a.node_info and not a.is_killed),
                tuple((a.name, a.incompatibility) for a in agents if a.incompatibility),
            )
            all_responded = all(agent.node_info or agent.incompatibility for agent in agents)
            is_started = sent_state or all_responded or poll_count >= MAX_STARTUP_POLLS
            if is_started and cluster_state != sent_state:
                self._connection.send(sent_state := cluster_state)
            time.sleep(POLL_INTERVAL_SECONDS)

    def forward_requests(self) -> None:
        while request := self._connection.receive():
            threading.Thread(target=self._forward_request, args=(request,), daemon=True).start()

    def _update_agents(self) -> None:
        for agent in self._agents.values():
            if not agent.is_killed:
                agent.check_health(self._hang_timeout / POLL_INTERVAL_SECONDS)
        ray_state: Any = state  # private and untyped, but no public API has free resources by node
        live_nodes = {node["NodeID"]: node for node in ray_state.nodes() if node["Alive"]}
        agents = {
            ray_id: agent
            for ray_id, agent in self._agents.items()
            if ray_id in live_nodes and (agent.incompatibility or not agent.is_killed)
        }
        for ray_id, resources in ray_state.available_resources_per_node().items():
            if ray_id in live_nodes and ray_id not in agents and resources.get("CPU", 0) >= 1:
                agents[ray_id] = AgentHandle(
                    live_nodes[ray_id], resources, self._backend, self._hang_timeout
                )
        self._agents = agents

    def _forward_request(self, request: RpcRequest) -> None:
        response = RpcResponse(request.id, is_disconnected=True)
        for agent in self._agents.values():
            if agent.node_id == request.node_id:
                try:
                    object_ref = getattr(agent.actor, request.method).remote(*request.arguments)
                    response = RpcResponse(request.id, ray.get(object_ref))
                except RayTaskError as error:
                    response = RpcResponse(request.id, error_message=_get_last_line(error))
                except RayError:
                    agent.kill_actor()
        self._connection.send(response)


def _get_last_line(error: Exception) -> str:
    return str(error).strip().splitlines()[-1]
