"""Trialyard runs trials between environments and actors, over gRPC or in one process, and records them.

A trial is one game from its start to its end. This plays one, with no servers:

    import trialyard as ty

    with ty.embedded() as client:
        result = client.start(ty.game("tictactoe").with_actors("random", "minimax")).result()
        print(result.end, [actor.outcome for actor in result.actors])

Where to look next, as in `help(ty.Actor)`:

    Write a game          Environment and Step, or TextGame for a game of strings
    Write a task          ToolGame and tool, and Sandbox for an agent's commands
    Write a player        Actor and Turn, BatchActor for a batched policy, TextActor for an agent asked in words
    Describe a trial      game, TrialParams, Spec
    Run trials            embedded or connect, which give a Client or a BlockingClient
    Read what happened    TrialResult, Tick
    Compare agents        evaluate, and compare and score for stored runs
    Train                 GymnasiumEnv, ParallelEnv, AECEnv, TextEnv, Pool, and curves to see how it went
    Make datasets         decisions, episodes, export
    Run servers           serve, orchestrate, Security
    Handle errors         Error

The names in this module are the public API, and all submodules are internal. Each name is imported when it is first
used, which keeps `import trialyard` quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trialyard.agents.harness.harness import Harness as Harness
    from trialyard.agents.harness.task import HarnessTask as HarnessTask
    from trialyard.agents.llm.react import ReActActor as ReActActor
    from trialyard.agents.llm.text import LLMActor as LLMActor
    from trialyard.agents.text_actor import TextActor as TextActor
    from trialyard.client.blocking import BlockingClient as BlockingClient
    from trialyard.client.blocking import BlockingTrialHandle as BlockingTrialHandle
    from trialyard.client.blocking import BlockingWeightsClient as BlockingWeightsClient
    from trialyard.client.client import Client as Client
    from trialyard.client.client import TrialHandle as TrialHandle
    from trialyard.client.history import Attempt as Attempt
    from trialyard.client.history import Invalid as Invalid
    from trialyard.client.history import Note as Note
    from trialyard.client.history import Tick as Tick
    from trialyard.client.results import ActorResult as ActorResult
    from trialyard.client.results import ServiceInfo as ServiceInfo
    from trialyard.client.results import Timing as Timing
    from trialyard.client.results import TrialInfo as TrialInfo
    from trialyard.client.results import TrialResult as TrialResult
    from trialyard.client.weights import WeightsClient as WeightsClient
    from trialyard.core.events import SeatName as SeatName
    from trialyard.datasets.curves.drawing import curves as curves
    from trialyard.datasets.curves.results import Curve as Curve
    from trialyard.datasets.curves.results import CurvePoint as CurvePoint
    from trialyard.datasets.decisions import Decision as Decision
    from trialyard.datasets.decisions import decisions as decisions
    from trialyard.datasets.episodes import Episode as Episode
    from trialyard.datasets.episodes import episodes as episodes
    from trialyard.datasets.export import export as export
    from trialyard.errors import AccessError as AccessError
    from trialyard.errors import ContractError as ContractError
    from trialyard.errors import Error as Error
    from trialyard.errors import InputError as InputError
    from trialyard.errors import LimitError as LimitError
    from trialyard.errors import NotFoundError as NotFoundError
    from trialyard.errors import StoreError as StoreError
    from trialyard.errors import UnreachableError as UnreachableError
    from trialyard.evaluation.comparing.report import ChangedTask as ChangedTask
    from trialyard.evaluation.comparing.report import ComparedRun as ComparedRun
    from trialyard.evaluation.comparing.report import RunComparison as RunComparison
    from trialyard.evaluation.comparing.runner import compare as compare
    from trialyard.evaluation.reporting.report import AgentReport as AgentReport
    from trialyard.evaluation.reporting.report import Estimate as Estimate
    from trialyard.evaluation.reporting.report import Evaluation as Evaluation
    from trialyard.evaluation.reporting.report import GameScores as GameScores
    from trialyard.evaluation.reporting.report import GroupReport as GroupReport
    from trialyard.evaluation.reporting.report import NamedScore as NamedScore
    from trialyard.evaluation.reporting.report import NoResult as NoResult
    from trialyard.evaluation.reporting.report import PairingReport as PairingReport
    from trialyard.evaluation.reporting.report import Rescoring as Rescoring
    from trialyard.evaluation.reporting.report import ScoreReport as ScoreReport
    from trialyard.evaluation.reporting.report import Tally as Tally
    from trialyard.evaluation.reporting.report import TaskAgentReport as TaskAgentReport
    from trialyard.evaluation.reporting.report import TaskReport as TaskReport
    from trialyard.evaluation.rescoring.runner import score as score
    from trialyard.evaluation.rescoring.stored_game import StoredGame as StoredGame
    from trialyard.evaluation.runner import evaluate as evaluate
    from trialyard.runtime.connection import connect as connect
    from trialyard.runtime.connection import embedded as embedded
    from trialyard.runtime.names.targets import game as game
    from trialyard.runtime.orchestrator import Orchestrator as Orchestrator
    from trialyard.runtime.orchestrator import orchestrate as orchestrate
    from trialyard.runtime.service import Service as Service
    from trialyard.runtime.service import serve as serve
    from trialyard.service.actor import Actor as Actor
    from trialyard.service.actor import BatchActor as BatchActor
    from trialyard.service.actor import Ending as Ending
    from trialyard.service.actor import Forfeit as Forfeit
    from trialyard.service.actor import PastTurn as PastTurn
    from trialyard.service.actor import Reply as Reply
    from trialyard.service.actor import Seat as Seat
    from trialyard.service.actor import Turn as Turn
    from trialyard.service.actor import Unavailable as Unavailable
    from trialyard.service.actor import Unreadable as Unreadable
    from trialyard.service.environment import Environment as Environment
    from trialyard.service.environment import Step as Step
    from trialyard.service.environment import Trial as Trial
    from trialyard.service.text_game import TextGame as TextGame
    from trialyard.service.threads import threaded as threaded
    from trialyard.service.tools.functions import ToolError as ToolError
    from trialyard.service.tools.functions import tool as tool
    from trialyard.service.tools.game import ToolGame as ToolGame
    from trialyard.service.tools.sandbox.program import SandboxedProgram as SandboxedProgram
    from trialyard.service.tools.sandbox.sandbox import CommandResult as CommandResult
    from trialyard.service.tools.sandbox.sandbox import Sandbox as Sandbox
    from trialyard.spec.params import TrialParams as TrialParams
    from trialyard.spec.participants import ActorParams as ActorParams
    from trialyard.spec.participants import EnvironmentParams as EnvironmentParams
    from trialyard.spec.pool import Pool as Pool
    from trialyard.spec.spaces.space import Space as Space
    from trialyard.spec.spec import ActorClass as ActorClass
    from trialyard.spec.spec import Spec as Spec
    from trialyard.training.gymnasium import GymnasiumEnv as GymnasiumEnv
    from trialyard.training.gymnasium import GymnasiumVectorEnv as GymnasiumVectorEnv
    from trialyard.training.mapping import ArrayMapping as ArrayMapping
    from trialyard.training.pettingzoo import AECEnv as AECEnv
    from trialyard.training.pettingzoo import ParallelEnv as ParallelEnv
    from trialyard.training.sb3 import SB3VecEnv as SB3VecEnv
    from trialyard.training.text import TextEnv as TextEnv
    from trialyard.values import End as End
    from trialyard.values import EndReason as EndReason
    from trialyard.values import Feedback as Feedback
    from trialyard.values import Message as Message
    from trialyard.values import Opaque as Opaque
    from trialyard.values import Opinion as Opinion
    from trialyard.values import Outcome as Outcome
    from trialyard.values import TrialState as TrialState
    from trialyard.weights import Weights as Weights
    from trialyard.weights import WeightsInfo as WeightsInfo
    from trialyard.wire.security import Security as Security

# The module that defines each public name. The imports above say the same to editors and type checkers.
_MODULES = {
    "AECEnv": "training.pettingzoo",
    "AccessError": "errors",
    "Actor": "service.actor",
    "ActorClass": "spec.spec",
    "ActorParams": "spec.participants",
    "ActorResult": "client.results",
    "AgentReport": "evaluation.reporting.report",
    "ArrayMapping": "training.mapping",
    "Attempt": "client.history",
    "BatchActor": "service.actor",
    "BlockingClient": "client.blocking",
    "BlockingTrialHandle": "client.blocking",
    "BlockingWeightsClient": "client.blocking",
    "ChangedTask": "evaluation.comparing.report",
    "Client": "client.client",
    "ComparedRun": "evaluation.comparing.report",
    "CommandResult": "service.tools.sandbox.sandbox",
    "ContractError": "errors",
    "Curve": "datasets.curves.results",
    "CurvePoint": "datasets.curves.results",
    "Decision": "datasets.decisions",
    "End": "values",
    "EndReason": "values",
    "Ending": "service.actor",
    "Environment": "service.environment",
    "EnvironmentParams": "spec.participants",
    "Episode": "datasets.episodes",
    "Error": "errors",
    "Estimate": "evaluation.reporting.report",
    "Evaluation": "evaluation.reporting.report",
    "Feedback": "values",
    "Forfeit": "service.actor",
    "GameScores": "evaluation.reporting.report",
    "GroupReport": "evaluation.reporting.report",
    "GymnasiumEnv": "training.gymnasium",
    "GymnasiumVectorEnv": "training.gymnasium",
    "InputError": "errors",
    "Invalid": "client.history",
    "Harness": "agents.harness.harness",
    "HarnessTask": "agents.harness.task",
    "LLMActor": "agents.llm.text",
    "LimitError": "errors",
    "Message": "values",
    "NamedScore": "evaluation.reporting.report",
    "NoResult": "evaluation.reporting.report",
    "NotFoundError": "errors",
    "Note": "client.history",
    "Opaque": "values",
    "Opinion": "values",
    "Orchestrator": "runtime.orchestrator",
    "Outcome": "values",
    "PairingReport": "evaluation.reporting.report",
    "ParallelEnv": "training.pettingzoo",
    "PastTurn": "service.actor",
    "Pool": "spec.pool",
    "ReActActor": "agents.llm.react",
    "Reply": "service.actor",
    "Rescoring": "evaluation.reporting.report",
    "RunComparison": "evaluation.comparing.report",
    "SB3VecEnv": "training.sb3",
    "Sandbox": "service.tools.sandbox.sandbox",
    "SandboxedProgram": "service.tools.sandbox.program",
    "ScoreReport": "evaluation.reporting.report",
    "Seat": "service.actor",
    "SeatName": "core.events",
    "Security": "wire.security",
    "Service": "runtime.service",
    "ServiceInfo": "client.results",
    "Space": "spec.spaces.space",
    "Spec": "spec.spec",
    "Step": "service.environment",
    "StoreError": "errors",
    "StoredGame": "evaluation.rescoring.stored_game",
    "Tally": "evaluation.reporting.report",
    "TaskAgentReport": "evaluation.reporting.report",
    "TaskReport": "evaluation.reporting.report",
    "TextActor": "agents.text_actor",
    "TextEnv": "training.text",
    "TextGame": "service.text_game",
    "Tick": "client.history",
    "Timing": "client.results",
    "ToolError": "service.tools.functions",
    "ToolGame": "service.tools.game",
    "Trial": "service.environment",
    "TrialHandle": "client.client",
    "TrialInfo": "client.results",
    "TrialParams": "spec.params",
    "TrialResult": "client.results",
    "TrialState": "values",
    "Turn": "service.actor",
    "Unavailable": "service.actor",
    "UnreachableError": "errors",
    "Unreadable": "service.actor",
    "Weights": "weights",
    "WeightsClient": "client.weights",
    "WeightsInfo": "weights",
    "compare": "evaluation.comparing.runner",
    "connect": "runtime.connection",
    "curves": "datasets.curves.drawing",
    "decisions": "datasets.decisions",
    "embedded": "runtime.connection",
    "episodes": "datasets.episodes",
    "evaluate": "evaluation.runner",
    "export": "datasets.export",
    "game": "runtime.names.targets",
    "orchestrate": "runtime.orchestrator",
    "score": "evaluation.rescoring.runner",
    "serve": "runtime.service",
    "threaded": "service.threads",
    "tool": "service.tools.functions",
}
_NEED_EXTRAS = ("datasets.episodes", "training.gymnasium", "training.mapping", "training.pettingzoo", "training.sb3")

if not TYPE_CHECKING:
    # `import *` must work without the extras.
    __all__ = sorted(name for name, module in _MODULES.items() if module not in _NEED_EXTRAS)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'trialyard' has no attribute '{name}'")
        module = importlib.import_module(f"trialyard.{_MODULES[name]}")
        value = getattr(module, name)
        globals()[name] = value  # later look-ups find it without this function
        return value

    def __dir__() -> list[str]:
        return __all__
