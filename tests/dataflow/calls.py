"""Telling the local runtime's calls apart, for tests that choose the order of the answers."""

from raylearn.runtime.local import LocalRuntime


class RecordedCalls:
    """The class of the actor and the name of the method, for each call that is made from now on."""

    def __init__(self, monkeypatch):
        self.roles, self.methods = {}, {}
        local_call = LocalRuntime.call

        def recording_call(runtime, actor, method, *arguments):
            call = local_call(runtime, actor, method, *arguments)
            self.roles[call] = type(actor._component).__name__
            self.methods[call] = method.__name__
            return call

        monkeypatch.setattr(LocalRuntime, "call", recording_call)
