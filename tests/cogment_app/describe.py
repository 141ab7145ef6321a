"""Writes the descriptors of the SDK's orchestrator-facing API to standard output."""

import sys

from cogment.api import agent_pb2, common_pb2, datalog_pb2, environment_pb2, hooks_pb2, orchestrator_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorSet

files = FileDescriptorSet()
for module in (agent_pb2, common_pb2, datalog_pb2, environment_pb2, hooks_pb2, orchestrator_pb2):
    module.DESCRIPTOR.CopyToProto(files.file.add())
sys.stdout.buffer.write(files.SerializeToString())
