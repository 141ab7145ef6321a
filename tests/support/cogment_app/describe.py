"""Writes the descriptors of the SDK's API to standard output."""

import importlib
import sys

from google.protobuf.descriptor_pb2 import FileDescriptorSet

files = FileDescriptorSet()
ORCHESTRATOR = ("agent", "common", "datalog", "environment", "hooks", "orchestrator")
for name in (*ORCHESTRATOR, "directory", "model_registry", "trial_datastore"):
    importlib.import_module(f"cogment.api.{name}_pb2").DESCRIPTOR.CopyToProto(files.file.add())
sys.stdout.buffer.write(files.SerializeToString())
