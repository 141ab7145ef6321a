"""Gathers all of the generated protobuf messages under one short name, as in `pb.Frame`."""

from trialyard.v1.orchestrator_pb2 import *  # noqa: F403
from trialyard.v1.service_pb2 import *  # noqa: F403
from trialyard.v1.spec_pb2 import *  # noqa: F403
from trialyard.v1.trial_pb2 import *  # noqa: F403
