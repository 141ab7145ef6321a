"""Trials between environments and actors, over gRPC. Names load on first use, which keeps the import quick."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
    from trialyard.evaluation.reporting.report import AgentReport as AgentReport
    from trialyard.evaluation.reporting.report import Estimate as Estimate
    from trialyard.evaluation.reporting.report import Evaluation as Evaluation
    from trialyard.evaluation.reporting.report import GroupReport as GroupReport
    from trialyard.evaluation.reporting.report import NoResult as NoResult
    from trialyard.evaluation.reporting.report import PairingReport as PairingReport
    from trialyard.evaluation.reporting.report import ScoreReport as ScoreReport
    from trialyard.evaluation.reporting.report import Tally as Tally
    from trialyard.evaluation.reporting.report import TaskAgentReport as TaskAgentReport
    from trialyard.evaluation.reporting.report import TaskReport as TaskReport
    from trialyard.evaluation.runner import evaluate as evaluate
    from trialyard.launch.connection import connect as connect
    from trialyard.launch.connection import embedded as embedded
    from trialyard.launch.orchestrator import Orchestrator as Orchestrator
    from trialyard.launch.orchestrator import orchestrate as orchestrate
    from trialyard.launch.service import Service as Service
    from trialyard.launch.service import serve as serve
    from trialyard.launch.targets import game as game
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

_EXPORTS = {
    "agents.llm.react": "ReActActor",
    "agents.llm.text": "LLMActor",
    "agents.text_actor": "TextActor",
    "training.gymnasium": "GymnasiumEnv GymnasiumVectorEnv",
    "training.mapping": "ArrayMapping",
    "training.sb3": "SB3VecEnv",
    "training.pettingzoo": "AECEnv ParallelEnv",
    "training.text": "TextEnv",
    "client.blocking": "BlockingClient BlockingTrialHandle BlockingWeightsClient",
    "client.weights": "WeightsClient",
    "weights": "Weights WeightsInfo",
    "client.client": "Client TrialHandle",
    "client.history": "Attempt Invalid Note Tick",
    "client.results": "ActorResult ServiceInfo Timing TrialInfo TrialResult",
    "datasets.decisions": "Decision decisions",
    "datasets.episodes": "Episode episodes",
    "datasets.export": "export",
    "evaluation.reporting.report": "AgentReport Estimate Evaluation GroupReport NoResult PairingReport ScoreReport Tally "
    "TaskAgentReport TaskReport",
    "evaluation.runner": "evaluate",
    "errors": "AccessError ContractError Error InputError LimitError NotFoundError StoreError UnreachableError",
    "launch.connection": "connect embedded",
    "launch.targets": "game",
    "launch.orchestrator": "Orchestrator orchestrate",
    "service.actor": "Actor BatchActor Ending Forfeit PastTurn Reply Seat Turn Unavailable Unreadable",
    "core.events": "SeatName",
    "service.environment": "Environment Step Trial",
    "launch.service": "Service serve",
    "service.text_game": "TextGame",
    "service.threads": "threaded",
    "spec.params": "TrialParams",
    "spec.participants": "ActorParams EnvironmentParams",
    "spec.pool": "Pool",
    "spec.spaces.space": "Space",
    "spec.spec": "ActorClass Spec",
    "wire.security": "Security",
    "values": "End EndReason Feedback Message Opaque Opinion Outcome TrialState",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
_NEED_EXTRAS = ("datasets.episodes", "training.gymnasium", "training.mapping", "training.pettingzoo", "training.sb3")

if not TYPE_CHECKING:
    # `import *` must work without the extras.
    __all__ = sorted(name for name, module in _HOMES.items() if module not in _NEED_EXTRAS)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'trialyard' has no attribute '{name}'")
        globals()[name] = value = getattr(importlib.import_module(f"trialyard.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
