"""A datalog's sample as the datastore serves it, and the part of one that a reader asks for."""

from collections import defaultdict
from typing import Any

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.rewards import mean_of
from trialyard.cogment.trial_info import CogmentTrialInfo
from trialyard.errors import InputError

NO_MORE_SAMPLES = "no-more-samples"  # our own header on AddSample, so that no reader waits for an end that never came
_ENVIRONMENT = -1
_FIELD = "STORED_TRIAL_SAMPLE_FIELD_"


def stored_sample(trial: CogmentTrialInfo, logged: cog.DatalogSample) -> cog.StoredTrialSample:
    info, seen = logged.info, logged.observations
    sample = cog.StoredTrialSample(
        tick_id=info.tick_id, timestamp=info.timestamp, state=info.state, payloads=seen.observations
    )
    seats = {actor.name: seat for seat, actor in enumerate(trial.params.actors)}
    actors = [sample.actor_samples.add(actor=seat) for seat in range(len(trial.params.actors))]
    if max(len(seen.actors_map), len(logged.actions)) > len(actors):
        raise InputError(f"the sample of tick {info.tick_id} has more actors than its trial")

    def keep(payload: bytes) -> int:
        sample.payloads.append(payload)
        return len(sample.payloads) - 1

    for actor, place in zip(actors, seen.actors_map, strict=False):
        if not 0 <= place < len(seen.observations):
            raise InputError(f"the sample of tick {info.tick_id} has no observation {place}")
        actor.observation = place
    for actor, action in zip(actors, logged.actions, strict=False):
        actor.action = keep(action.content)
    sources = defaultdict[int, list[cog.RewardSource]](list)
    for reward in logged.rewards:
        for source in reward.sources:
            user_data = keep(source.user_data.SerializeToString()) if source.HasField("user_data") else None
            for seat in trial.receivers(reward.receiver_name):
                sources[seat].append(source)
                entry = actors[seat].received_rewards.add(
                    sender=seats.get(source.sender_name, _ENVIRONMENT), receiver=seat, reward=source.value,
                    confidence=source.confidence, user_data=user_data,
                )  # fmt: skip
                if entry.sender != _ENVIRONMENT:
                    actors[entry.sender].sent_rewards.append(entry)
    for seat, received in sources.items():
        actors[seat].reward = mean_of(received)
    for message in logged.messages:
        sender, payload = seats.get(message.sender_name, _ENVIRONMENT), keep(message.payload.SerializeToString())
        is_for_environment = message.receiver_name == (trial.params.environment.name or "env")
        for seat in [_ENVIRONMENT] if is_for_environment else trial.receivers(message.receiver_name):
            sent = cog.StoredTrialActorSampleMessage(sender=sender, receiver=seat, payload=payload)
            if seat != _ENVIRONMENT:
                actors[seat].received_messages.append(sent)
            if sender != _ENVIRONMENT:
                actors[sender].sent_messages.append(sent)
    return sample


class Selection:
    def __init__(self, request: cog.RetrieveSamplesRequest, params: cog.TrialParams) -> None:
        wanted = request.actor_names, request.actor_classes, request.actor_implementations
        self._left_out = {
            seat
            for seat, one in enumerate(params.actors)
            for names, name in zip(wanted, (one.name, one.actor_class, one.implementation), strict=True)
            if names and name not in names
        }
        self._cleared = [
            name.removeprefix(_FIELD).lower()
            for name, number in cog.StoredTrialSampleField.items()
            if number and request.selected_sample_fields and number not in request.selected_sample_fields
        ]

    def apply(self, sample: cog.StoredTrialSample) -> None:
        if not (self._left_out or self._cleared):
            return
        used = set[int]()
        for place in reversed(range(len(sample.actor_samples))):
            actor: Any = sample.actor_samples[place]
            if actor.actor in self._left_out:
                del sample.actor_samples[place]
                continue
            for name in self._cleared:
                actor.ClearField(name)
            used |= {getattr(actor, name) for name in ("observation", "action") if actor.HasField(name)}
            used |= {
                one.user_data for one in (*actor.received_rewards, *actor.sent_rewards) if one.HasField("user_data")
            }
            used |= {one.payload for one in (*actor.received_messages, *actor.sent_messages)}
        for place in set(range(len(sample.payloads))) - used:
            sample.payloads[place] = b""  # the others keep their places
