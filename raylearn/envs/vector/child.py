"""The program that a `ProcessHost` runs."""

from contextlib import suppress

from raylearn.envs.vector.hosts import CLOSE_SECONDS, HAS_CORE
from raylearn.envs.vector.remote import RemoteGroup
from raylearn.process.child import DisconnectedError, Listener, ParentLink


def main() -> None:
    parent = ParentLink()
    parent.end_with_parent(CLOSE_SECONDS)  # an env that is not stuck gets to close
    listener = Listener([parent], spins=HAS_CORE in parent.arguments)
    remote = RemoteGroup()
    with suppress(DisconnectedError):
        while listener.wait():
            parent.send(remote.serve(parent.receive()))
    if remote.group is not None:
        remote.group.close()


if __name__ == "__main__":
    main()
