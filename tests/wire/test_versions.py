"""A client and an orchestrator of different versions are kept apart, and a service works with either."""

import grpc
import pytest
from helpers import TABLE, One, play

import trialyard as ty
from trialyard import pb


@pytest.mark.parametrize(("theirs", "shown"), [(0, 1), (3, 3)])
async def test_a_client_refuses_another_version_and_a_service_does_not(
    orchestrator, remote, monkeypatch, theirs, shown
):
    monkeypatch.setattr("trialyard.orchestrator.requests.API_VERSION", theirs)
    with pytest.raises(ty.InputError, match=f"speaks version {shown} .* speaks version 2"):
        async with ty.connect(orchestrator.address):
            pass
    async with ty.Service(actors={"one": One}, orchestrator=orchestrator.address):
        result, _ = await play(remote, TABLE.with_actors("service:one"))
    assert result.end.reason == "completed"


async def test_a_client_that_makes_no_check_is_told_both_versions(orchestrator):
    method = "/trialyard.v1.Orchestrator/ListServices"
    async with grpc.aio.insecure_channel(orchestrator.address) as channel:
        with pytest.raises(grpc.aio.AioRpcError, match=r"speaks version 2 .* the client version 1"):
            await channel.unary_unary(method)(b"")
        reply = await channel.unary_unary(method)(b"", metadata=[("trialyard-api", "2")])
    assert pb.ServiceList.FromString(reply).api_version == 2
