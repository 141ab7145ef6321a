"""Converts a datalog's sample to the form that the datastore serves, and cuts it down to what a reader asks for."""

from collections import defaultdict
from typing import Any

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.rewards import mean_of
from trialyard.cogment.trial_info import CogmentTrialInfo
from trialyard.errors import InputError

NO_MORE_SAMPLES = "no-more-samples"  # our own header on AddSample, so that no reader waits for an end that never came
_ENVIRONMENT = -1  # as a sender or a receiver, where an actor has its seat's index
_FIELD_PREFIX = "STORED_TRIAL_SAMPLE_FIELD_"


def stored_sample(trial: CogmentTrialInfo, logged: cog.DatalogSample) -> cog.StoredTrialSample:
    """Returns a datalog's sample in the datastore's form, which is arranged by actor.

    Observations, actions and other payloads are kept in one list, to which the actors' parts refer by index.
    """
    info = logged.info
    seen = logged.observations
    sample = cog.StoredTrialSample(
        tick_id=info.tick_id, timestamp=info.timestamp, state=info.state, payloads=seen.observations
    )
    seats = {actor.name: seat for seat, actor in enumerate(trial.params.actors)}
    actors = [sample.actor_samples.add(actor=seat) for seat in range(len(trial.params.actors))]
    if max(len(seen.actors_map), len(logged.actions)) > len(actors):
        raise InputError(f"the sample of tick {info.tick_id} has more actors than its trial")

    def keep(payload: bytes) -> int:
        """Adds a payload to the sample, and returns its index."""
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
                    sender=seats.get(source.sender_name, _ENVIRONMENT),
                    receiver=seat,
                    reward=source.value,
                    confidence=source.confidence,
                    user_data=user_data,
                )
                if entry.sender != _ENVIRONMENT:
                    actors[entry.sender].sent_rewards.append(entry)
    for seat, received in sources.items():
        actors[seat].reward = mean_of(received)
    for message in logged.messages:
        sender = seats.get(message.sender_name, _ENVIRONMENT)
        payload = keep(message.payload.SerializeToString())
        is_for_environment = message.receiver_name == (trial.params.environment.name or "env")
        receivers = [_ENVIRONMENT] if is_for_environment else trial.receivers(message.receiver_name)
        for seat in receivers:
            sent = cog.StoredTrialActorSampleMessage(sender=sender, receiver=seat, payload=payload)
            if seat != _ENVIRONMENT:
                actors[seat].received_messages.append(sent)
            if sender != _ENVIRONMENT:
                actors[sender].sent_messages.append(sent)
    return sample


class Selection:
    """The actors and the fields that a reader asks for, in one trial's samples. An empty filter asks for all."""

    def __init__(self, request: cog.RetrieveSamplesRequest, params: cog.TrialParams) -> None:
        self._left_out_seats = {seat for seat, actor in enumerate(params.actors) if not _is_wanted(actor, request)}
        self._cleared_fields: list[str] = []
        if request.selected_sample_fields:
            for name, number in cog.StoredTrialSampleField.items():
                if number and number not in request.selected_sample_fields:  # 0 is the enum's UNKNOWN
                    self._cleared_fields.append(name.removeprefix(_FIELD_PREFIX).lower())

    def apply(self, sample: cog.StoredTrialSample) -> None:
        """Removes the other actors and fields from a sample, and empties the payloads that only they used."""
        if not (self._left_out_seats or self._cleared_fields):
            return
        used_payloads = set[int]()
        for place in reversed(range(len(sample.actor_samples))):  # backwards, since it deletes as it goes
            actor: Any = sample.actor_samples[place]
            if actor.actor in self._left_out_seats:
                del sample.actor_samples[place]
                continue
            for name in self._cleared_fields:
                actor.ClearField(name)
            if actor.HasField("observation"):
                used_payloads.add(actor.observation)
            if actor.HasField("action"):
                used_payloads.add(actor.action)
            for reward in (*actor.received_rewards, *actor.sent_rewards):
                if reward.HasField("user_data"):
                    used_payloads.add(reward.user_data)
            for message in (*actor.received_messages, *actor.sent_messages):
                used_payloads.add(message.payload)
        for index in set(range(len(sample.payloads))) - used_payloads:
            sample.payloads[index] = b""  # it is not removed, so that the others keep their indices


def _is_wanted(actor: cog.ActorParams, request: cog.RetrieveSamplesRequest) -> bool:
    """Returns whether an actor passes the request's filters on names, classes and implementations."""
    filters = (
        (request.actor_names, actor.name),
        (request.actor_classes, actor.actor_class),
        (request.actor_implementations, actor.implementation),
    )
    return all(not allowed or value in allowed for allowed, value in filters)
