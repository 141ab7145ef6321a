"""Sends a request in a form that the server accepts, and remembers the forms that it has refused."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import trialyard as ty
from trialyard.agents.backends.base import Backend, Fields, Forms, Kind, Request, RequestError, Wrapper
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.outages import CONTENT_FILTER, PromptTooLong
from trialyard.agents.backends.providers.apis.base import CAPS, Api
from trialyard.agents.backends.providers.apis.reasoning import without_reasoning, without_stale_reasoning
from trialyard.agents.backends.providers.failures import (
    blames,
    blames_cap,
    blames_form,
    blames_reasoning,
    is_about_changed_history,
    lower_cap,
    mentions,
)
from trialyard.agents.backends.providers.traits import STRIKES, Traits, traits_of, with_renamed
from trialyard.agents.text.conversation import Chat, estimate_tokens

_USUAL_CONTEXTS = (2048, 4096, 8192, 16384, 32768)


class Adapting(Wrapper):
    """Tries a request's forms in order, until the server accepts one.

    It raises RequestError only for a failure that may pass, and ty.Unavailable for any other. Of what it learns about
    the server, only a refusal outlasts the trial.
    """

    def __init__(self, inner: Backend, api: Api, chosen_fields: Collection[str]) -> None:
        """Wraps a backend. `chosen_fields` names the fields of a request that the user has set."""
        super().__init__(inner)
        self._api = api
        self._chosen_fields = chosen_fields
        self._strikes = Counter[str]()  # by form: how often it met a server error while another form worked

    async def complete(self, request: Request) -> Completion:
        traits = traits_of(request.turn.seat, self.name)
        forms = self._forms_to_try(request.forms, traits)
        refused: list[str] = []
        server_errors: dict[str, RequestError] = {}
        for form in forms:
            try:
                completion = await self._try(request, form, traits)
            except RequestError as error:
                _raise_if_final(error, request.forms[form], self._chosen_fields, is_last=len(refused) + 1 == len(forms))
                if error.kind is Kind.REFUSED:
                    refused.append(form)
                elif error.kind is Kind.SERVER_ERROR and request.attempt:
                    # A first server error may be chance. Only one in a retry suggests that the form is at fault.
                    server_errors[form] = error
                else:
                    raise
            else:
                # This form has worked, which shows that the earlier ones failed because of their form.
                self._note_refusals({name: request.forms[name] for name in refused}, traits)
                self._strikes.update(list(server_errors))
                return completion
        raise list(server_errors.values())[-1]

    def _forms_to_try(self, forms: Forms, traits: Traits) -> list[str]:
        """Returns the names of the forms that are not known to fail, or all the names if that leaves none."""
        promising = []
        for form, fields in forms.items():
            if self._strikes[form] >= STRIKES:
                continue
            if traits.refused and _shape_of(form, fields) in traits.refused:
                continue
            promising.append(form)
        return promising or list(forms)

    def _note_refusals(self, refused: Forms, traits: Traits) -> None:
        """Remembers refused forms for all trials, or for this trial alone if the model's own words were in them."""
        for form, fields in refused.items():
            if any("tool_calls" in message for message in fields["messages"]):  # the model's own call may be at fault
                self._strikes[form] = STRIKES
            else:
                traits.refused.add(_shape_of(form, fields))

    async def _try(self, request: Request, form: str, traits: Traits) -> Completion:
        """Sends one form. Renames, lowers or leaves out what the user did not choose, if the server wants that."""
        fields = request.forms[form]
        renamed = dict(traits.renamed)
        needed_cap = self._api.needed_cap(fields)
        cap = min(needed_cap, traits.most_tokens or needed_cap)
        messages = without_stale_reasoning(fields) if traits.binds_reasoning else fields["messages"]
        while True:
            sent = with_renamed(fields | {"messages": messages} | ({"max_tokens": cap} if cap else {}), renamed)
            try:
                completion = await self._inner.complete(replace(request, forms={form: sent}))
            except RequestError as error:
                if lower := lower_cap(error, cap):
                    cap, holds_for_any_prompt = lower
                    if holds_for_any_prompt:
                        traits.most_tokens = cap
                elif blames_reasoning(error) and messages != without_reasoning(messages):
                    messages = self._with_less_reasoning(sent, error, traits)
                elif "max_tokens" in sent and mentions(error, "max_completion_tokens"):
                    renamed["max_tokens"] = "max_completion_tokens"
                elif unwanted := self._unwanted_field(sent, error):
                    renamed[unwanted] = None
                else:
                    raise
            else:
                traits.renamed |= renamed
                if "seed" in renamed:
                    traits.warn_of_no_seed(self.name)
                if _is_prompt_cut(completion):
                    traits.warn_once("context", _context_warning(self.name, completion))
                return completion

    def _unwanted_field(self, sent: Fields, error: RequestError) -> str | None:
        """Returns a field that a refusal mentions, and that Trialyard has added and can do without."""
        added = [name for name in ("seed", *self._api.usual_fields) if name in sent and name not in self._chosen_fields]
        return next((name for name in added if mentions(error, name)), None)

    def _with_less_reasoning(self, sent: Fields, error: RequestError, traits: Traits) -> Chat:
        """Returns a request's messages without the reasoning that the server has refused."""
        if is_about_changed_history(error):
            traits.binds_reasoning = True
            if (messages := without_stale_reasoning(sent)) != sent["messages"]:
                return messages
        advice = f"'{self.name}' has refused its own earlier reasoning, so it is asked without that"
        traits.warn_once("reasoning", f"{advice}. {error.detail}")
        return without_reasoning(sent["messages"])


def _shape_of(form: str, fields: Fields) -> str:
    """Returns the key of a refusal: the form with its tools or schema, since another game's may well be accepted."""
    return repr([form, fields.get("tools"), fields.get("response_format")])


def _raise_if_final(error: RequestError, fields: Fields, chosen: Collection[str], *, is_last: bool) -> None:
    """Raises ty.Unavailable for a failure that neither another form nor another try can mend.

    `chosen` names the fields that the user has set. `is_last` says that every other form has been refused.
    """
    if error.kind is Kind.TOO_LONG:
        chosen_caps = [name for name in CAPS if name in chosen and type(fields[name]) is int]
        for name in chosen_caps:
            if fields[name] > estimate_tokens(fields["messages"]) and blames_cap(error, fields[name]):
                advice = f"the model has no room for {name}={fields[name]}: lower that option"
                raise PromptTooLong(error.detail, ty.Unavailable(f"{advice}. {error.detail}", permanent=True))
        raise PromptTooLong(error.detail)
    if error.kind is Kind.FILTERED:
        raise ty.Unavailable(error.detail, cause=CONTENT_FILTER)
    # An option that is refused only beside tools or a schema may still be accepted in another form.
    if is_last or not blames_form(error):
        for name in chosen:
            if blames(error, name):
                advice = f"the model does not take {name}={fields[name]}: change that option, or leave it out"
                raise ty.Unavailable(f"{advice}. {error.detail}", permanent=True)
    if error.kind is Kind.PERMANENT or (error.kind is Kind.REFUSED and is_last):
        raise ty.Unavailable(error.detail, permanent=True)


def _is_prompt_cut(completion: Completion) -> bool:
    """Returns whether the server seems to have cut the prompt to its context, as Ollama does without a word.

    Its count of tokens then falls far short of our estimate, or just fills a context of a usual size.
    """
    counted = completion.input_tokens
    estimated = estimate_tokens(without_reasoning(completion.prompt))  # a server may leave old reasoning out
    fills_context = any(size - 8 <= counted <= size for size in _USUAL_CONTEXTS)
    return estimated - counted > 500 and (counted < 0.6 * estimated or fills_context)


def _context_warning(model: str, completion: Completion) -> str:
    return (
        f"The server of '{model}' counted {completion.input_tokens:,} tokens in a prompt of about "
        f"{estimate_tokens(completion.prompt):,}, so it may be cutting prompts to its context. Raise that "
        "(OLLAMA_CONTEXT_LENGTH, for Ollama), or lower history_tokens"
    )
