"""What a node does at each transition of ROS's lifecycle. rclpy has the state machine and its services."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.lifecycle import ManagedEntity, TransitionCallbackReturn

from tt_policy_nodes.errors import PolicyNodesError
from tt_policy_nodes.nodes.diagnostics import Level
from tt_policy_nodes.nodes.host import Node
from tt_policy_nodes.ros.host import LiveHost
from tt_policy_nodes.ros.loading import Loader

_CONFIGURED_AGAIN = "This node has been cleaned up and configured again, so autostart is ignored. Call ~/enable."


class ManagedNode(ManagedEntity):
    """The node's logic exists from configure to cleanup."""

    def __init__(self, node_class: type[Node], host: LiveHost, loader: Loader) -> None:
        self.host, self._node_class, self._loader = host, node_class, loader
        self._node: Node | None = None
        self._has_run = False
        host.is_active = False
        host.node.add_managed_entity(self)
        (service,) = [each for each in host.node.services if each.srv_type is ChangeState]
        service.callback = partial(self._change_state, service.callback)

    def load(self) -> None:
        """On the main thread. The device is not started, since it captures all models at once."""
        self._node = self._node_class(self.host, self.host.parameters, self._loader.open())
        self._loader.users.add(self.host)

    def begin(self) -> None:
        """Go to the initial state. A node that is to be configured has been loaded, so that an error ends the start."""
        state = self.host.parameters["initial_state"]
        if state != "unconfigured":
            self.host.node.trigger_configure()
        if state == "active":
            self.host.node.trigger_activate()
        else:
            self.host.log.info(f"The node is {state}, and waits for a call of ~/change_state.")

    def close(self) -> None:
        node, self._node = self._node, None
        if node is not None:
            node.close()

    def on_configure(self, state: Any) -> Any:
        return self._attempt("configure", self._configure)

    def on_activate(self, state: Any) -> Any:
        self._has_run = True
        return self._attempt("activate", partial(self.host.set_active, True))

    def on_deactivate(self, state: Any) -> Any:
        return self._attempt("deactivate", partial(self.host.set_active, False))

    def on_cleanup(self, state: Any) -> Any:
        return self._attempt("clean up", self._clean_up)

    def on_shutdown(self, state: Any) -> Any:
        return self._attempt("shut down", self._clean_up)

    def _configure(self) -> None:
        def load_and_warm_up() -> None:
            self.load()
            self._loader.open().start()
            self._loader.watch()

        if self._node is None:
            try:
                self._loader.on_main_thread(load_and_warm_up)
            except PolicyNodesError:
                self._clean_up()
                raise
        self.host.log.info(f"Ready on {self._loader.open().description}")

    def _clean_up(self) -> None:
        self.host.set_active(False)
        self.close()
        self.host.forget_node()
        if self._has_run:
            self.host.autostart_refusal = _CONFIGURED_AGAIN
        self._loader.on_main_thread(partial(self._loader.leave, self.host))

    def _attempt(self, verb: str, step: Callable[[], None]) -> Any:
        """rclpy would drop an exception without a word."""
        if self.host.failure is None:
            try:
                step()
            except PolicyNodesError as error:
                self.host.log.error(f"Could not {verb}. {error}")
                self.host.diagnose("lifecycle", Level.ERROR, f"Could not {verb}. {error}")
                return TransitionCallbackReturn.FAILURE
            except Exception as error:
                self.host.fail(error)
        return TransitionCallbackReturn.FAILURE if self.host.failure else TransitionCallbackReturn.SUCCESS

    def _change_state(self, change: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        """rclpy raises for a transition that the state does not have, which would end the node."""
        try:
            return change(request, response)
        except rclpy_implementation.RCLError:
            self.host.log.warning(f"The node's state has no transition {request.transition.id}.")
            return response
