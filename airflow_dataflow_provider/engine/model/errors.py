"""The errors that a flow raises."""

from __future__ import annotations


class DataflowError(Exception):
    """Base of every error of this package.

    Row values belong in `detail`. It is part of the message but not of `summary`, which is stored for the UI.
    """

    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(f"{summary} {detail}" if detail else summary)
        self.summary = summary
        self.detail = detail


class InvalidFlow(DataflowError):
    """The flow cannot run as it is written."""


class ComponentFailed(DataflowError):
    """A component failed while the flow ran. The cause is chained."""

    component: str = ""


class FlowCancelled(DataflowError):
    """The run was cancelled before it published."""


class WaitTimeout(DataflowError):
    """What a wait names did not fire in time."""


class ColumnError(DataflowError):
    """An input lacks a column that a component needs, or has it with a type that cannot serve."""


class Halt(BaseException):
    """Unwinds a thread whose run has failed. Not an `Exception`, so that users' handlers let it pass."""


def blame(name: str, error: BaseException, advice: str = "") -> DataflowError:
    """The error with which a run fails when the component `name` raises `error`."""
    if isinstance(error, DataflowError):
        summary, detail = error.summary, error.detail
    else:
        summary, detail = f"{type(error).__name__}:", str(error)
    kind = type(error) if isinstance(error, InvalidFlow | WaitTimeout) else ComponentFailed
    blamed = kind(f"{name} failed: {summary}", f"{detail} {advice}".strip())
    if isinstance(blamed, ComponentFailed):
        blamed.component = name
    # A plain DataflowError's text is already in the message, so chain to its own cause if it has one.
    blamed.__cause__ = error.__cause__ or error if type(error) is DataflowError else error
    return blamed
